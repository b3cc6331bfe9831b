"""The DSL's functions. Each takes traced values, numbers or arrays, and follows NumPy's of the same name."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from circuitc.dsl import contraction, indexing
from circuitc.dsl.convert import (
    Axis,
    alike,
    broadcast_together,
    common_kind,
    kind_of,
    same_shape,
    to_axis,
    to_index,
    to_node,
    to_ring,
)
from circuitc.dsl.source import names_line
from circuitc.dsl.tensor import Tensor, traced
from circuitc.ir import build
from circuitc.ir.errors import ShapeError
from circuitc.ir.node import make


@names_line
def asarray(value: Any) -> Tensor:
    """A constant, or a nested list of traced values, as one traced value."""
    return value if isinstance(value, Tensor) else traced(to_node(value), kind_of(value))


@names_line
def asindex(value: Any) -> Tensor:
    """Constant integers as an index: something to gather with, compare or count in."""
    return traced(to_index(value), kind_of(value))


@names_line
def zeros(shape: int | Sequence[int]) -> Tensor:
    return broadcast_to(0, shape)


def arange(length: int) -> Tensor:
    """The indices 0 to length − 1."""
    return Tensor(build.iota(length))


@names_line
def broadcast_to(value: Any, shape: int | Sequence[int]) -> Tensor:
    return traced(
        build.broadcast(to_node(value), tuple(int(size) for size in np.atleast_1d(shape))), kind_of(value)
    )


def reshape(value: Any, shape: int | Sequence[int]) -> Tensor:
    return asarray(value).reshape(shape)


def transpose(value: Any, axes: Sequence[int] | None = None) -> Tensor:
    return asarray(value).transpose(axes)


def sum(value: Any, axis: Axis = None, keepdims: bool = False) -> Tensor:
    return asarray(value).sum(axis, keepdims)


def mean(value: Any, axis: Axis = None, keepdims: bool = False) -> Tensor:
    return asarray(value).mean(axis, keepdims)


def max(value: Any, axis: Axis = None, keepdims: bool = False) -> Tensor:
    return asarray(value).max(axis, keepdims)


@names_line
def stack(values: Sequence[Any], axis: int = 0) -> Tensor:
    values = list(values)
    nodes = same_shape(_some(values))
    return traced(build.stack(nodes, to_axis(axis, len(nodes[0].shape) + 1)), common_kind(values))


@names_line
def concatenate(values: Sequence[Any], axis: int | None = 0) -> Tensor:
    values = list(values)
    nodes = _some(values)
    if axis is None:
        nodes, axis = [build.reshape(node, (node.size,)) for node in nodes], 0
    return traced(build.concat(nodes, to_axis(axis, len(nodes[0].shape))), common_kind(values))


def _some(values: Sequence[Any]) -> list[Any]:
    nodes = alike(values)
    if not nodes:
        raise ShapeError("there is nothing to join")
    return nodes


@names_line
def gather(value: Any, indices: Any, axis: int | None = 0) -> Tensor:
    """The entries at `indices` along `axis`, as `numpy.take` gives them."""
    node = to_node(value)
    if axis is None:
        node, axis = build.reshape(node, (node.size,)), 0
    return traced(indexing.take(node, indices, to_axis(axis, len(node.shape))), kind_of(value))


@names_line
def where(mask: Any, chosen: Any, otherwise: Any) -> Tensor:
    """`chosen` where the integer `mask` is not 0, and `otherwise` elsewhere."""
    keep, first, second = broadcast_together([to_index(mask), *alike([chosen, otherwise])])
    result = build.mask(first, keep)
    if build.uniform_value(second) != 0:
        result = build.add(result, build.mask(second, build.logical_not(keep)))
    return traced(result, common_kind([chosen, otherwise]))


@names_line
def einsum(subscripts: str, *operands: Any) -> Tensor:
    return traced(contraction.einsum(subscripts, [to_ring(operand) for operand in operands]))


@names_line
def maximum(left: Any, right: Any) -> Tensor:
    return traced(make("maximum", broadcast_together([to_ring(left), to_ring(right)])))


def minimum(left: Any, right: Any) -> Tensor:
    return -maximum(-asarray(left), -asarray(right))


def unary(name: str, summary: str) -> Callable[[Any], Tensor]:
    def function(x: Any) -> Tensor:
        return traced(build.gate(name, to_ring(x)))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return names_line(function)


exp = unary("exp", "e to the power x.")
log = unary("log", "The natural logarithm.")
sqrt = unary("sqrt", "The square root.")
rsqrt = unary("rsqrt", "1 / sqrt(x), as one gate.")
reciprocal = unary("reciprocal", "1 / x.")
sin = unary("sin", "The sine.")
cos = unary("cos", "The cosine.")
erf = unary("erf", "The error function.")
tanh = unary("tanh", "The hyperbolic tangent.")
abs = unary("abs", "The absolute value. It is not smooth.")
