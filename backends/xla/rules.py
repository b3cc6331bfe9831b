"""One rule for each op, from JAX arrays to JAX arrays."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from circuitc.backends.rings import Ring
from circuitc.backends.rings.complexes import Complex128, Complexified
from circuitc.backends.status import CHECK_CODES, DIVISION_BY_ZERO, INDEX_OUT_OF_RANGE
from circuitc.backends.xla.arrays import LIBRARY
from circuitc.ir.circuit import Circuit
from circuitc.ir.gates import GATES
from circuitc.ir.idle import idling
from circuitc.ir.node import Node
from circuitc.ir.ops import Loop
from circuitc.ir.passes.composite import EXPANSIONS, expansion


def numbers_in(ring: Ring, numbers: np.ndarray) -> np.ndarray:
    """Constants as elements. In a real computation with complex directions, what is real stays real."""
    elements = ring.constants(numbers)
    return elements.real if isinstance(ring, Complexified) and not elements.imag.any() else elements


class Tracing:
    """Runs a circuit on JAX's tracers. `fault` is the code of the first fault so far, or 0."""

    def __init__(self, ring: Ring, tables: Mapping[Node, Array]) -> None:
        self.ring = ring
        self.tables = tables
        self.fault = jnp.zeros((), np.int32)

    def run(self, circuit: Circuit, arguments: Sequence[Array]) -> list[Array]:
        values: dict[Node, Any] = dict(zip(circuit.inputs, arguments, strict=True))
        compared = {own for node in circuit.nodes if node.op in ("max", "maximum") for own in node.operands}
        for node in circuit.nodes:
            if node.op != "input":
                values[node] = RULES[node.op](self, node, *(values[operand] for operand in node.operands))
            if node in compared:
                values[node] = _rounded(values[node])
        return [values[node] for node in circuit.outputs]

    def constants(self, node: Node, numbers: np.ndarray) -> Array:
        return jnp.asarray(numbers.astype(np.int64) if node.control else numbers_in(self.ring, numbers))

    def fail_if(self, conditions: Array, code: int) -> None:
        self.fault = jnp.where((self.fault == 0) & conditions.any(), np.int32(code), self.fault)


def _rounded(x: Array) -> Array:
    """`x`, in a form that XLA cannot fuse into a sum that reads it.

    A gradient finds the largest entry by max(x) − x = 0, which fails if x is a product left unrounded.
    XLA drops an `optimization_barrier` before it fuses.
    """
    return jnp.where(x == 0, 0, x)


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda run, node, *operands: function(*operands)


def _table(run: Tracing, node: Node) -> Array:
    return run.tables[node] if node in run.tables else run.constants(node, node.attrs.table.array)


def _gate(run: Tracing, node: Node, *operands: Array) -> Array:
    if node.op not in Complex128().gates:
        operands = tuple(operand.real for operand in operands)
    dtype = jnp.result_type(*operands)
    if dtype.kind == "c":  # −0 becomes +0, so that a point on a branch cut gets its principal value
        operands = tuple(lax.complex(x.real, jnp.where(x.imag == 0, 0, x.imag)) for x in operands)
    return jnp.broadcast_to(jnp.asarray(GATES[node.op].on_arrays(LIBRARY, *operands), dtype), node.shape)


def _ordered(run: Tracing, values: Array) -> Array:
    """The result of comparing real parts, in the ring's type."""
    return values if isinstance(run.ring, Complexified) else values.astype(run.ring.dtype)


def _contract(run: Tracing, node: Node, left: Array, right: Array) -> Array:
    first, second, result = map(list, node.attrs)
    # A GPU would otherwise round the factors of a float32 product to fewer bits.
    return jnp.einsum(left, first, right, second, result, precision=lax.Precision.HIGHEST)


def _positions(run: Tracing, node: Node, index: Array, size: int) -> tuple[Any, ...]:
    run.fail_if((index < 0) | (index >= size), INDEX_OUT_OF_RANGE)
    return (*np.indices(index.shape, sparse=True)[: node.attrs.batch], index)


def _gather(run: Tracing, node: Node, source: Array, index: Array) -> Array:
    positions = _positions(run, node, index, source.shape[node.attrs.batch])
    return source.at[positions].get(mode="clip") if source.size else jnp.zeros(node.shape, source.dtype)


def _scatter(run: Tracing, node: Node, updates: Array, index: Array) -> Array:
    positions, zeros = _positions(run, node, index, node.attrs.size), jnp.zeros(node.shape, updates.dtype)
    return zeros.at[positions].add(updates, mode="drop") if node.size else zeros


def _divided(function: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    def rule(run: Tracing, node: Node, left: Array, right: Array) -> Array:
        run.fail_if(right == 0, DIVISION_BY_ZERO)
        return function(left, right)

    return rule


def _lift(run: Tracing, node: Node, index: Array) -> Array:
    return index.astype(numbers_in(run.ring, np.zeros(())).dtype)


def _check(run: Tracing, node: Node, operand: Array) -> Array:
    run.fail_if(operand != 0, CHECK_CODES[node.op])
    return jnp.ones_like(operand)


def _scan(run: Tracing, node: Node, *operands: Array) -> list[Array]:
    loop: Loop = node.attrs
    end = loop.carries + loop.sequences

    def step(state: tuple[list[Array], Array], entries: Sequence[Array]) -> tuple[Any, list[Array]]:
        inner = Tracing(run.ring, run.tables)
        carries, inner.fault = state
        outputs = inner.run(loop.body, [*carries, *entries, *operands[end:]])
        following = [new.astype(jnp.result_type(old, new)) for old, new in zip(carries, outputs)]
        return (following, inner.fault), outputs[loop.carries :]

    initial, sequences = list(operands[: loop.carries]), operands[loop.carries : end]
    # A carry that starts real and turns complex must be complex from the start.
    while isinstance(run.ring, Complexified):
        entries = [jax.ShapeDtypeStruct(own.shape[1:], own.dtype) for own in sequences]
        (following, _), _ = jax.eval_shape(step, (initial, run.fault), entries)
        if all(old.dtype == new.dtype for old, new in zip(initial, following)):
            break
        initial = [old.astype(new.dtype) for old, new in zip(initial, following)]
    idle = idling(loop)
    if idle and idle.is_final and not sequences:
        _, (final, run.fault) = lax.while_loop(
            lambda state: (state[0] < loop.length) & (state[1][0][idle.flag] != 0).any(),
            lambda state: (state[0] + 1, step(state[1], ())[0]),
            (0, (initial, run.fault)),
        )
        return final
    (final, run.fault), stacked = lax.scan(step, (initial, run.fault), sequences, loop.length, loop.reverse)
    return final + stacked


RULES: dict[str, Callable[..., Any]] = {
    "const": lambda run, node: run.constants(node, np.array(node.attrs.value, object)),
    "table": _table,
    **{op: _plain(getattr(operator, op)) for op in ("add", "sub", "mul", "neg")},
    "sum": lambda run, node, x: x.sum(node.attrs),
    "max": lambda run, node, x: _ordered(run, x.real.max(node.attrs)),
    "maximum": lambda run, node, a, b: _ordered(run, jnp.maximum(a.real, b.real)),
    "contract": _contract,
    "broadcast": lambda run, node, x: jnp.broadcast_to(x, node.shape),
    "reshape": lambda run, node, x: x.reshape(node.shape),
    "transpose": lambda run, node, x: x.transpose(node.attrs),
    "slice": lambda run, node, x: lax.slice_in_dim(
        x, node.attrs.start, node.attrs.stop, axis=node.attrs.axis
    ),
    "concat": lambda run, node, *arrays: jnp.concatenate(arrays, node.attrs.axis),
    "gather": _gather,
    "scatter": _scatter,
    "mask": _plain(lambda value, keep: jnp.where(keep != 0, value, 0)),
    "lift": _lift,
    "less": _plain(lambda a, b: (a < b).astype(np.int64)),
    "equal": _plain(lambda a, b: (a == b).astype(np.int64)),
    "floordiv": _divided(jnp.floor_divide),
    "mod": _divided(jnp.mod),
    "select": _plain(lambda condition, a, b: jnp.where(condition != 0, a, b)),
    "stop_gradient": _plain(lambda x: x),
    **dict.fromkeys(GATES, _gate),
    **dict.fromkeys(CHECK_CODES, _check),
    **dict.fromkeys(EXPANSIONS, lambda run, node, *operands: run.run(expansion(node), operands)[0]),
    "call": lambda run, node, *operands: run.run(node.attrs.body, operands),
    "scan": _scan,
    "output": lambda run, node, results: results[node.attrs.position],
}
