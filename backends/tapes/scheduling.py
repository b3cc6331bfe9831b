"""From gates to a tape: fused instructions, in an order that keeps few values alive, each given a slot."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from circuitc.backends.tapes import loops
from circuitc.backends.tapes.instructions import (
    ADD,
    CONSTANT,
    CONSTANT_BITS,
    INPUT,
    MUL,
    MUL_ADD,
    MUL_SUB,
    NEG,
    SQUARE,
    SUB,
    SUB_MUL,
)
from circuitc.backends.tapes.lowering import NONE, Gates
from circuitc.ir.build import Number

COLUMNS = 6
FEW_SLOTS = 4000  # these stay in the processor's caches without prefetching


class Tape(NamedTuple):
    """The entries of the inputs lie in the first slots, and are never overwritten."""

    code: np.ndarray  # a row for each instruction: opcode, result, three operands, a slot to prefetch
    outputs: np.ndarray  # the slot of every entry of every output
    slots: int
    depth: int  # the longest chain of instructions
    constants: list[Number]


def schedule(gates: Gates, in_runs: bool, run: Callable[..., int] = operator.call) -> Tape:
    """`in_runs` is for the interpreter: it gathers instructions of one opcode, and plans prefetches.

    `run(loop, *arrays)` calls each function of `loops`, and may compile it first.
    """
    kinds, operands = gates.kinds.copy(), gates.operands.copy()

    def zeros(*rows: int) -> np.ndarray:
        return np.zeros((*rows, len(kinds)), np.int32)

    def count_uses() -> np.ndarray:
        uses = zeros()
        run(loops.count_uses, operands, gates.outputs, uses)
        return uses

    _absorb_negations(kinds, operands)
    _fuse(kinds, operands, count_uses())

    is_constant = np.append(kinds == CONSTANT, False)  # NONE reads the last entry
    swapped = np.isin(kinds, (ADD, MUL, MUL_ADD, MUL_SUB, SUB_MUL)) & is_constant[operands[:, 0]]
    operands[swapped, :2] = operands[swapped, 1::-1]

    # Only computed values take part in scheduling, and each counts once for each of its users.
    needs = np.where(np.append(kinds >= 0, False)[operands], operands, np.int32(NONE))
    needs[needs[:, 1] == needs[:, 0], 1] = NONE
    needs[(needs[:, 2] == needs[:, 0]) | (needs[:, 2] == needs[:, 1]), 2] = NONE
    wanted, order = ((count_uses() > 0) & (kinds >= 0)).astype(np.int32), zeros()
    # A gate of constants alone, such as a gradient's −1, would hold its many readers back until its turn.
    wanted[(is_constant[operands] | (operands == NONE)).all(axis=1)] *= 2
    order = order[: run(loops.order_gates, needs, wanted, gates.outputs, order, zeros(6))]
    opcodes = kinds << CONSTANT_BITS
    for position in range(3):
        opcodes |= is_constant[operands[:, position]].astype(np.int32) << position
    if in_runs and len(order):
        classes = (np.cumsum(np.bincount(opcodes[order]) > 0) - 1)[opcodes[order]]
        phases = np.zeros(len(kinds), np.int64)
        run(loops.assign_phases, needs, order, classes, phases)
        order = order[np.argsort(phases[order], kind="stable")]

    inputs, places = int((kinds == INPUT).sum()), zeros()
    depth = run(loops.assign_slots, needs, order, gates.outputs, places, zeros(3))
    slots = inputs + int(places.max()) + 1
    places += inputs
    places[:inputs] = np.arange(inputs)
    places[is_constant[:-1]] = np.arange(len(gates.constants))

    code = np.zeros((len(order), COLUMNS), np.int32)
    code[:, 0], code[:, 1] = opcodes[order], places[order]
    code[:, 2:5] = np.append(places, np.int32(0))[operands[order]]
    if in_runs and slots > FEW_SLOTS:
        run(loops.plan_prefetches, code, np.zeros(slots, np.int32))
    return Tape(code, places[gates.outputs], slots, int(depth), gates.constants)


def _absorb_negations(kinds: np.ndarray, operands: np.ndarray) -> None:
    """−a + b becomes b − a, and a − (−b) becomes a + b."""
    swapped = (kinds == ADD) & (kinds[operands[:, 0]] == NEG)
    operands[swapped, :2] = operands[swapped, 1::-1]
    rows = np.flatnonzero(np.isin(kinds, (ADD, SUB)) & (kinds[operands[:, 1]] == NEG))
    operands[rows, 1] = operands[operands[rows, 1], 0]
    kinds[rows] = ADD + SUB - kinds[rows]


def _fuse(kinds: np.ndarray, operands: np.ndarray, uses: np.ndarray) -> None:
    """A product that only one sum reads becomes part of it. Of two, the later one does."""
    is_product = (kinds == MUL) & (uses == 1)
    sums = np.flatnonzero(np.isin(kinds, (ADD, SUB)) & (uses > 0))
    left, right = operands[sums, 0], operands[sums, 1]
    takes_right = is_product[right] & ~(is_product[left] & (left > right))
    for chosen, product, other, subtracting in (
        (takes_right, right, left, SUB_MUL),
        (is_product[left] & ~takes_right, left, right, MUL_SUB),
    ):
        rows = sums[chosen]
        operands[rows, :2], operands[rows, 2] = operands[product[chosen], :2], other[chosen]
        kinds[rows] = np.where(kinds[rows] == ADD, MUL_ADD, subtracting)
    squares = (kinds == MUL) & (operands[:, 0] == operands[:, 1])
    kinds[squares], operands[squares, 1] = SQUARE, NONE
