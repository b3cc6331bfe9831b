"""From a circuit to scalar gates, numbered in rows of an array."""

import array
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from circuitc.backends.tapes.instructions import CONSTANT, COPY, INPUT, NUMBERS
from circuitc.ir.build import Number
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import NumericalError, located
from circuitc.ir.node import Node, bulk_allocation
from circuitc.ir.ops import ELEMENTWISE, NESTED
from circuitc.ir.passes.composite import EXPANSIONS, expansion
from circuitc.ir.passes.inline import inline
from circuitc.ir.passes.scalars import INTEGER_OPERATORS, RULES, Entries, Unroller

NONE = -1  # in place of an operand
_BINARY = {name: NUMBERS[name] for name in ("add", "sub", "mul")}


class Gates(NamedTuple):
    """Gates in an order that can run. The entries of the inputs come first."""

    kinds: np.ndarray  # an instruction's number, INPUT or CONSTANT
    operands: np.ndarray  # three for each gate
    outputs: np.ndarray  # the gate of every entry of every output
    constants: list[Number]  # in the order of their gates


def lower(circuit: Circuit) -> Gates:
    """The circuit must have no index inputs: indices are worked out here, once."""
    recorder = _Recorder(sum(node.size for node in circuit.inputs))
    starts = np.cumsum([0, *(node.size for node in circuit.inputs)])
    arguments = [np.arange(a, b).reshape(n.shape) for n, a, b in zip(circuit.inputs, starts, starts[1:])]
    with bulk_allocation():
        # Inlining merges a call with the copy of it that its gradient recomputes.
        results = recorder.run(inline(circuit), arguments)
    outputs = np.concatenate([np.empty(0, np.int64), *(np.ravel(result) for result in results)])
    fixed = np.isin(outputs, list(recorder.numbers))
    outputs[fixed] = recorder.record(COPY, outputs[fixed])
    rows = np.frombuffer(recorder.rows, np.int32).reshape(-1, 4)
    return Gates(
        rows[:, 0].copy(), rows[:, 1:].copy(), outputs.astype(np.int32), [*recorder.numbers.values()]
    )


def unrolled_size(circuit: Circuit) -> int:
    """About how many gates `lower` would record, by formula."""
    sizes: dict[Circuit, int] = {}
    for current in [*circuit.bodies_first(), circuit]:
        scalars = len(current.nodes) - len(current.special_nodes)
        sizes[current] = scalars + sum(_size(node, sizes) for node in current.special_nodes)
    return sizes[circuit]


def _size(node: Node, bodies: dict[Circuit, int]) -> int:
    if node.op in NESTED:
        return bodies[node.attrs.body] * (node.attrs.length if node.op == "scan" else 1)
    if node.op == "contract":
        lengths = dict(
            zip(node.attrs.left + node.attrs.right, node.operands[0].shape + node.operands[1].shape)
        )
        return 2 * math.prod(lengths.values())
    if node.op in ("sum", "max", "scatter", "softmax", "log_softmax"):
        return max(node.operands[0].size, node.size)
    return node.size if node.op in ELEMENTWISE or node.op in ("input", "table", "concat", "gather") else 0


class _Recorder(Unroller):
    """A ring value is the number of its gate, and an index is the integer itself."""

    dtype = np.int64

    def __init__(self, inputs: int) -> None:
        self.rows = array.array("i", (INPUT, NONE, NONE, NONE)) * inputs
        self.numbers: dict[int, Number] = {}
        self._gates: dict[tuple[type, Any], int] = {}
        self.zero = self.constant(0, control=False)

    def run(self, circuit: Circuit, arguments: Sequence[Entries]) -> list[Entries]:
        rows = self.rows
        values: dict[Node, Any] = dict(zip(circuit.inputs, map(_unwrapped, arguments), strict=True))
        for node in circuit.nodes:
            kind = _BINARY.get(node.op)
            if kind is not None and not (node.shape or node.control):
                left, right = node.operands
                values[node] = len(rows) >> 2
                rows.extend((kind, values[left], values[right], NONE))
            elif node.op == "neg" and not (node.shape or node.control):
                values[node] = len(rows) >> 2
                rows.extend((NUMBERS["neg"], values[node.operands[0]], NONE, NONE))
            elif node.op != "input":
                values[node] = _unwrapped(RULES[node.op](self, node, *(values[own] for own in node.operands)))
        return [values[node] for node in circuit.outputs]

    def record(self, kind: int, *operands: np.ndarray) -> np.ndarray:
        shape, first = np.broadcast_shapes(*(operand.shape for operand in operands)), len(self.rows) // 4
        rows = np.full((*shape, 4), NONE, np.int32)
        rows[..., 0] = kind
        for column, entries in enumerate(operands, 1):
            rows[..., column] = entries
        self.rows.frombytes(rows.tobytes())
        return np.arange(first, len(self.rows) // 4).reshape(shape)

    def constant(self, value: Any, control: bool) -> int:
        if control:
            return value
        # The text of an inexact number keeps 0.0 and -0.0 apart.
        key = (type(value), repr(value) if isinstance(value, float | complex) else value)
        if key not in self._gates:
            self._gates[key] = len(self.rows) // 4
            self.numbers[self._gates[key]] = value
            self.rows.extend((CONSTANT, NONE, NONE, NONE))
        return self._gates[key]

    def apply(self, op: str, node: Node, *operands: Entries) -> Entries:
        arrays = [self.array(entries) for entries in operands]
        if op == "mask":
            return np.where(arrays[1] != 0, arrays[0], self.constant(0, node.control))
        if op == "lift":
            entries = [self.constant(number, control=False) for number in arrays[0].ravel().tolist()]
            return self.array(entries).reshape(node.shape)
        if node.control:
            if op in ("floordiv", "mod") and not arrays[1].all():
                raise NumericalError(located(node.source, "an index is divided by zero"))
            with np.errstate(over="ignore"):
                return self.array(INTEGER_OPERATORS[op](*arrays))
        if op in EXPANSIONS:
            return self.run(expansion(node), arrays)[0]
        return self._sum(op, *arrays) if op in ("add", "sub") else self.record(NUMBERS[op], *arrays)

    def _sum(self, op: str, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The gradient of one entry of a vector is padded with zeros, which must cost nothing."""
        left, right = np.broadcast_arrays(left, right)
        takes_right = (left == self.zero) & (op == "add")
        result, needed = np.where(takes_right, right, left), (right != self.zero) & ~takes_right
        result[needed] = self.record(NUMBERS[op], left[needed], right[needed])
        return result

    def softmax(self, node: Node) -> Circuit:
        return expansion(node)

    def known(self, index: np.ndarray) -> np.ndarray:
        return index


def _unwrapped(value: Any) -> Any:
    """A scalar as Python's integer, which the rows take most quickly."""
    return int(value) if isinstance(value, np.ndarray | np.integer) and not value.ndim else value
