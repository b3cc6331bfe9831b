"""From a circuit to scalar gates, by interpreting it over a ring whose elements are gate numbers."""

import array
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from circuitc.backends.interpreter import RULES, Interpreter
from circuitc.backends.rings.base import ALL_GATES, Ring
from circuitc.backends.tapes.instructions import CONSTANT, COPY, INPUT, NUMBERS
from circuitc.ir.build import Number
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import CircuitError, located
from circuitc.ir.node import Node, bulk_allocation
from circuitc.ir.ops import ELEMENTWISE, NESTED
from circuitc.ir.passes.inline import inline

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
        results = _Lowering(recorder).run(inline(circuit), arguments)
    outputs = np.concatenate([np.empty(0, np.int64), *(result.ravel() for result in results)])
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


class _Recorder(Ring):
    def __init__(self, inputs: int) -> None:
        self.rows = array.array("i", (INPUT, NONE, NONE, NONE)) * inputs
        self.numbers: dict[int, Number] = {}
        self._gates: dict[tuple[type, Any], int] = {}
        self.zero = int(self.constant(0))

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int64)

    @property
    def gates(self) -> frozenset[str]:
        return ALL_GATES

    def record(self, kind: int, *operands: np.ndarray) -> np.ndarray:
        shape, first = np.broadcast_shapes(*(operand.shape for operand in operands)), len(self.rows) // 4
        rows = np.full((*shape, 4), NONE, np.int32)
        rows[..., 0] = kind
        for column, entries in enumerate(operands, 1):
            rows[..., column] = entries
        self.rows.frombytes(rows.tobytes())
        return np.arange(first, len(self.rows) // 4).reshape(shape)

    def constant(self, value: Number) -> np.ndarray:
        # The text of an inexact number keeps 0.0 and -0.0 apart.
        key = (type(value), repr(value) if isinstance(value, float | complex) else value)
        if key not in self._gates:
            self._gates[key] = len(self.rows) // 4
            self.numbers[self._gates[key]] = value
            self.rows.extend((CONSTANT, NONE, NONE, NONE))
        return np.asarray(self._gates[key])

    def add(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The gradient of one entry of a vector is padded with zeros, which must cost nothing."""
        left, right = np.broadcast_arrays(left, right)
        result = np.where(left == self.zero, right, left)
        both = (left != self.zero) & (right != self.zero)
        result[both] = self.record(NUMBERS["add"], left[both], right[both])
        return result

    def sub(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        left, right = np.broadcast_arrays(left, right)
        result, needed = left.copy(), right != self.zero
        result[needed] = self.record(NUMBERS["sub"], left[needed], right[needed])
        return result

    def mul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self.record(NUMBERS["mul"], left, right)

    def neg(self, operand: np.ndarray) -> np.ndarray:
        return self.record(NUMBERS["neg"], operand)

    def evaluate(self, op: str, *operands: np.ndarray) -> np.ndarray:
        return self.record(NUMBERS[op], *operands)

    def maximum(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self.record(NUMBERS["maximum"], left, right)

    def total(self, terms: np.ndarray) -> np.ndarray:
        return self.total_by_halves(terms)


class _Lowering(Interpreter):
    """Records scalar + − × without NumPy, and leaves every other op to the interpreter's rules."""

    ring: _Recorder

    def run(self, circuit: Circuit, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        rows = self.ring.rows
        values: dict[Node, Any] = {
            node: _unwrapped(argument) for node, argument in zip(circuit.inputs, arguments, strict=True)
        }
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
                operands = [_wrapped(values[operand]) for operand in node.operands]
                try:
                    result = RULES[node.op](self, node, *operands)
                except CircuitError as error:
                    raise type(error)(located(node.source, str(error))) from None
                values[node] = result if node.op in NESTED else _unwrapped(np.asarray(result, np.int64))
        return [_wrapped(values[node]) for node in circuit.outputs]


def _unwrapped(value: np.ndarray) -> Any:
    return value if value.ndim else int(value)


def _wrapped(value: Any) -> Any:
    return np.asarray(value, np.int64) if isinstance(value, int) else value
