"""Turning what users write (numbers, arrays, lists, traced values) into nodes."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from circuitc.dsl.integers import lifted
from circuitc.dsl.sharing import Shared
from circuitc.ir import build
from circuitc.ir.errors import ShapeError, TraceError
from circuitc.ir.node import Node

Axis = int | Sequence[int] | None

_KINDS = {"b": "b", "i": "i", "u": "i"}


class Traced(Shared):
    """Holds a node. `Tensor` adds the operators."""

    __slots__ = ()

    @property
    def dtype(self) -> np.dtype:
        """bool, int64, or for ring values object: an array of that dtype can hold traced values."""
        return np.dtype(np.int64 if self.node.control else object)


# Whatever can stand for a value: a traced one, a number, an array, or nested lists of those.
Operand = Traced | build.Number | np.generic | np.ndarray | Sequence[Any]


def kind_of(value: Any) -> str:
    """NumPy's letter for the entries: "b" for booleans, "i" for integers, and "f" for anything else."""
    if isinstance(value, Traced):
        return _KINDS.get(value.dtype.kind, "f")
    if holds_traced(value):
        return common_kind(value.ravel().tolist() if isinstance(value, np.ndarray) else value)
    return _KINDS.get(np.asarray(value).dtype.kind, "f")


def constant_kind(value: Any) -> str:
    """As `kind_of`, but a constant such as 0 is a value like any other."""
    kind = kind_of(value)
    return "f" if kind == "i" and not holds_traced(value) else kind


def common_kind(values: Sequence[Any]) -> str:
    return max(map(kind_of, values), key="bif".index, default="f")


def holds_traced(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(isinstance(entry, Traced) for entry in value.flat)
    return isinstance(value, Traced) or (isinstance(value, list | tuple) and any(map(holds_traced, value)))


def to_node(value: Any, index: bool = False) -> Node:
    """The node for `value`. With `index`, plain integers become control values."""
    if isinstance(value, Traced):
        return value.node
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int):
        return build.const(int(value), control=index and -(2**63) <= value < 2**63)
    if isinstance(value, Fraction | float | complex):
        return build.const(value)
    if holds_traced(value):
        if not isinstance(value, np.ndarray):
            return build.stack(same_shape(alike(value)))
        entries = to_node(value.ravel().tolist())
        return build.reshape(entries, value.shape + entries.shape[1:])
    try:
        array = np.asarray(value)
    except ValueError:
        raise ShapeError("the rows of a constant have different lengths") from None
    if array.dtype.kind == "f" and isinstance(value, list | tuple):
        # NumPy rounds a list to floats when it mixes negative integers with ones past 2⁶³.
        exact = np.array(value, dtype=object)
        array = exact if exact.size and all(isinstance(entry, int) for entry in exact.flat) else array
    if array.dtype == object and all(isinstance(entry, build.Number) for entry in array.flat):
        return build.table(array)
    if array.dtype.kind not in "biufc":
        raise TraceError(f"expected a number, an array or a traced value, got {type(value).__name__}")
    return build.table(array, control=index and (array.dtype.kind in "biu" or array.size == 0))


def to_ring(value: Any) -> Node:
    return lifted(to_node(value))


def to_index(value: Any) -> Node:
    node = to_node(value, index=True)
    if not node.control:
        raise TraceError(
            "an index, mask or length must hold integers that no value decides; declare such an input as "
            "cc.Index(shape)"
        )
    return node


def to_positions(value: Any) -> Node:
    """An index, or integers that values decide."""
    return to_node(value) if holds_traced(value) and kind_of(value) != "f" else to_index(value)


def alike(values: Sequence[Any]) -> list[Node]:
    """Nodes that are all control values, if every traced one is and the rest are integers; else all ring."""
    traced = {position: to_node(value) for position, value in enumerate(values) if holds_traced(value)}
    index = bool(traced) and all(node.control for node in traced.values())
    nodes = [traced.get(position) or to_node(value, index) for position, value in enumerate(values)]
    if not index:
        return list(map(lifted, nodes))
    return nodes if all(node.control for node in nodes) else [to_ring(value) for value in values]


def same_shape(nodes: Sequence[Node]) -> Sequence[Node]:
    if len({node.shape for node in nodes}) > 1:
        raise ShapeError(f"cannot stack values of shapes {sorted({node.shape for node in nodes})}")
    return nodes


def broadcast_together(nodes: Sequence[Node]) -> tuple[Node, ...]:
    shapes = [node.shape for node in nodes]
    if len(set(shapes)) == 1:
        return tuple(nodes)
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(
            f"shapes {' and '.join(map(str, shapes))} do not broadcast: from the last axis, lengths must "
            "be equal or 1; reshape one, or add an axis with [:, None]"
        ) from None
    return tuple(build.broadcast(node, shape) for node in nodes)


def to_axes(axis: Axis, rank: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(rank))
    given = [int(axis)] if isinstance(axis, int | np.integer) else [int(entry) for entry in axis]
    if not all(-rank <= entry < rank for entry in given) or len({n % rank for n in given}) < len(given):
        raise ShapeError(f"axis {axis} does not fit a value with {rank} axes")
    return tuple(entry % rank for entry in given)


def to_axis(axis: int, rank: int) -> int:
    if not isinstance(axis, int | np.integer):
        raise ShapeError(f"expected one axis, got {axis!r}")
    return to_axes(axis, rank)[0]
