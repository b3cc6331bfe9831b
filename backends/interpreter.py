"""The plain interpreter: one NumPy operation for each node. Everything else is tested against it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from circuitc.backends.rings.base import Ring
from circuitc.backends.rings.indices import INDICES
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import CircuitError, IndexRangeError, NumericalError, located
from circuitc.ir.idle import idling
from circuitc.ir.node import Node
from circuitc.ir.ops import EVALUATED, NESTED, Loop
from circuitc.ir.passes.composite import EXPANSIONS, expansion

# Called with each node that has operands, and their values, just before it is evaluated.
Observer = Callable[[Node, Sequence[Any]], None]


def interpret(
    circuit: Circuit, ring: Ring, arguments: Sequence[np.ndarray], observe: Observer | None = None
) -> list[np.ndarray]:
    """The outputs at one point. Arguments are arrays of ring elements, or of int64 for indices."""
    circuit = ring.settled(circuit)
    ring.check(circuit)
    with np.errstate(all="ignore"):
        return Interpreter(ring, observe).run(circuit, arguments)


class Interpreter:
    def __init__(self, ring: Ring, observe: Observer | None = None) -> None:
        self.ring = ring
        self.observe = observe

    def ring_of(self, node: Node) -> Ring:
        return INDICES if node.control else self.ring

    def run(self, circuit: Circuit, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        values: dict[Node, Any] = dict(zip(circuit.inputs, arguments, strict=True))
        for node in circuit.nodes:
            if node.op == "input":
                continue
            operands = [values[operand] for operand in node.operands]
            if self.observe is not None and operands:
                self.observe(node, operands)
            if node.op in NESTED:
                values[node] = RULES[node.op](self, node, *operands)
                continue
            try:
                values[node] = np.asarray(RULES[node.op](self, node, *operands), self.ring_of(node).dtype)
            except CircuitError as error:
                raise type(error)(located(circuit.line_of(node), str(error))) from None
        return [values[node] for node in circuit.outputs]


def _in_ring(method: str) -> Callable[..., np.ndarray]:
    return lambda run, node, *operands: getattr(run.ring_of(node), method)(*operands)


def _full_shape(run: Interpreter, node: Node) -> tuple[int, ...]:
    return node.shape + run.ring_of(node).element_shape


def _reduced_first(run: Interpreter, node: Node, array: np.ndarray) -> np.ndarray:
    """The array with the reduced axes merged into a first one."""
    count = math.prod(array.shape[axis] for axis in node.attrs)
    return np.moveaxis(array, node.attrs, range(len(node.attrs))).reshape(count, *_full_shape(run, node))


def _max(run: Interpreter, node: Node, array: np.ndarray) -> np.ndarray:
    terms = _reduced_first(run, node, array)
    return functools.reduce(run.ring.maximum, (terms[i, ...] for i in range(len(terms))), terms[0, ...])


def _positions(node: Node, index: np.ndarray, size: int) -> tuple[np.ndarray, ...]:
    """NumPy indices for the batch axes and the indexed axis of a gather or scatter."""
    outside = (index < 0) | (index >= size)
    if outside.any():
        raise IndexRangeError(f"index {index[outside].flat[0]} is outside an axis of length {size}")
    return (*np.indices(index.shape, sparse=True)[: node.attrs.batch], index)


def _gather(run: Interpreter, node: Node, source: np.ndarray, index: np.ndarray) -> np.ndarray:
    return source[_positions(node, index, source.shape[node.attrs.batch])]


def _scatter(run: Interpreter, node: Node, updates: np.ndarray, index: np.ndarray) -> np.ndarray:
    ring = run.ring_of(node)
    result = np.array(np.broadcast_to(ring.constant(0), _full_shape(run, node)), ring.dtype)
    positions = np.broadcast_arrays(*_positions(node, index, node.attrs.size))
    for at in np.ndindex(index.shape):
        target: Any = (*(int(axis[at]) for axis in positions), ...)
        result[target] = ring.add(result[target], updates[(*at, ...)])
    return result


def _mask(run: Interpreter, node: Node, value: np.ndarray, keep: np.ndarray) -> np.ndarray:
    ring = run.ring_of(node)
    kept = (keep != 0).reshape(keep.shape + (1,) * len(ring.element_shape))
    return np.where(kept, value, np.asarray(ring.constant(0), ring.dtype))


def _evaluate(run: Interpreter, node: Node, *operands: np.ndarray) -> np.ndarray:
    result, shape = np.asarray(run.ring.evaluate(node.op, *operands)), _full_shape(run, node)
    return result if result.shape == shape else np.broadcast_to(result, shape)  # a spelling may be a constant


def _divided(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    def rule(run: Interpreter, node: Node, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        if (right == 0).any():
            raise NumericalError("an index is divided by zero")
        return function(left, right)

    return rule


def _composite(run: Interpreter, node: Node, *operands: np.ndarray) -> np.ndarray:
    return Interpreter(run.ring).run(expansion(node), operands)[0]


def _is_zero(run: Interpreter, node: Node, value: np.ndarray) -> bool:
    return bool(np.all(value == run.ring_of(node).constant(0)))


def _scan(run: Interpreter, node: Node, *operands: np.ndarray) -> list[np.ndarray]:
    loop: Loop = node.attrs
    end, idle = loop.carries + loop.sequences, idling(loop)
    carries = list(operands[: loop.carries])
    stacked = [
        np.empty((loop.length, *_full_shape(run, result)), run.ring_of(result).dtype)
        for result in loop.body.outputs[loop.carries :]
    ]
    for step in range(loop.length)[:: -1 if loop.reverse else 1]:
        entries = [sequence[step, ...] for sequence in operands[loop.carries : end]]
        arguments = [*carries, *entries, *operands[end:]]
        if idle and _is_zero(run, loop.body.inputs[idle.flag], arguments[idle.flag]):
            if idle.is_final:
                break
            outputs = carries + run.run(loop.body.with_outputs(idle.results), arguments)
        else:
            outputs = run.run(loop.body, arguments)
        carries = outputs[: loop.carries]
        for array, result in zip(stacked, outputs[loop.carries :]):
            array[step, ...] = result
    return carries + stacked


RULES: dict[str, Callable[..., Any]] = {
    "const": lambda run, node: run.ring_of(node).constant(node.attrs.value),
    "table": lambda run, node: run.ring_of(node).constants(node.attrs.table.array),
    **{op: _in_ring(op) for op in ("add", "sub", "mul", "neg")},
    "sum": lambda run, node, x: run.ring_of(node).total(_reduced_first(run, node, x)),
    "max": _max,
    "contract": lambda run, node, a, b: run.ring.contract(a, b, node.attrs),
    "broadcast": lambda run, node, x: np.broadcast_to(x, _full_shape(run, node)),
    "reshape": lambda run, node, x: x.reshape(_full_shape(run, node)),
    "transpose": lambda run, node, x: x.transpose(*node.attrs, *range(len(node.attrs), x.ndim)),
    "slice": lambda run, node, x: x[
        (slice(None),) * node.attrs.axis + (slice(node.attrs.start, node.attrs.stop),)
    ],
    "concat": lambda run, node, *arrays: np.concatenate(arrays, node.attrs.axis),
    "gather": _gather,
    "scatter": _scatter,
    "mask": _mask,
    "lift": lambda run, node, x: run.ring.constants(x),
    "less": lambda run, node, a, b: a < b,
    "equal": lambda run, node, a, b: a == b,
    "floordiv": _divided(np.floor_divide),
    "mod": _divided(np.mod),
    **dict.fromkeys(EVALUATED, _evaluate),
    **dict.fromkeys(EXPANSIONS, _composite),
    "call": lambda run, node, *operands: run.run(node.attrs.body, operands),
    "scan": _scan,
    "output": lambda run, node, results: results[node.attrs.position],
}
