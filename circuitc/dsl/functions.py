"""The DSL's functions. Each takes traced values, numbers or arrays, and follows NumPy's of the same name."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from circuitc.dsl import contraction, indexing, tensor
from circuitc.dsl.convert import alike, broadcast_together, same_shape, to_axes, to_index, to_node, to_ring
from circuitc.dsl.source import names_line
from circuitc.dsl.tensor import Axis, Tensor, traced
from circuitc.ir import build
from circuitc.ir.errors import ShapeError
from circuitc.ir.node import make


@names_line
def asarray(value: Any) -> Tensor:
    """A constant, or a nested list of traced values, as one traced value."""
    return value if isinstance(value, Tensor) else traced(to_node(value))


@names_line
def asindex(value: Any) -> Tensor:
    """Constant integers as an index: something to gather with, compare or count in."""
    return Tensor(to_index(value))


@names_line
def zeros(shape: int | Sequence[int]) -> Tensor:
    return broadcast_to(0, shape)


def arange(length: int) -> Tensor:
    """The indices 0 to length − 1."""
    return Tensor(build.iota(length))


@names_line
def broadcast_to(value: Any, shape: int | Sequence[int]) -> Tensor:
    return traced(build.broadcast(to_node(value), tuple(int(size) for size in np.atleast_1d(shape))))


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
    nodes = same_shape(_some(values))
    return traced(build.stack(nodes, to_axes(axis, len(nodes[0].shape) + 1)[0]))


@names_line
def concatenate(values: Sequence[Any], axis: int = 0) -> Tensor:
    nodes = _some(values)
    return traced(build.concat(nodes, to_axes(axis, len(nodes[0].shape))[0]))


def _some(values: Sequence[Any]) -> list[Any]:
    nodes = alike(list(values))
    if not nodes:
        raise ShapeError("there is nothing to join")
    return nodes


@names_line
def gather(value: Any, indices: Any, axis: int = 0) -> Tensor:
    """The entries at `indices` along `axis`, as `numpy.take` gives them."""
    node = to_node(value)
    return traced(indexing.take(node, indices, to_axes(axis, len(node.shape))[0]))


@names_line
def where(mask: Any, chosen: Any, otherwise: Any) -> Tensor:
    """`chosen` where the integer `mask` is not 0, and `otherwise` elsewhere."""
    keep, first, second = broadcast_together([to_index(mask), *alike([chosen, otherwise])])
    result = build.mask(first, keep)
    if build.uniform_value(second) != 0:
        result = build.add(result, build.mask(second, build.logical_not(keep)))
    return traced(result)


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


def _dot(left: Any, right: Any) -> Tensor:
    left, right = asarray(left), asarray(right)
    if not left.ndim or not right.ndim:
        return left * right
    if right.ndim > 2:
        raise ShapeError("numpy.dot is traced for a vector or matrix on the right; use cc.einsum")
    return left @ right


tensor.NUMPY_FUNCTIONS.update(
    {
        np.add: lambda a, b: tensor.elementwise("add", a, b),
        np.subtract: lambda a, b: tensor.elementwise("sub", a, b),
        np.multiply: lambda a, b: tensor.elementwise("mul", a, b),
        np.less: lambda a, b: tensor.integer_op("less", a, b),
        np.greater: lambda a, b: tensor.integer_op("less", b, a),
        np.less_equal: lambda a, b: tensor.integer_op("less", b, a, negate=True),
        np.greater_equal: lambda a, b: tensor.integer_op("less", a, b, negate=True),
        np.equal: lambda a, b: tensor.integer_op("equal", a, b),
        np.not_equal: lambda a, b: tensor.integer_op("equal", a, b, negate=True),
        np.bitwise_and: lambda a, b: asindex(a) & b,
        np.bitwise_or: lambda a, b: asindex(a) | b,
        np.divide: tensor.divide,
        np.power: tensor.power,
        np.matmul: tensor.matmul,
        np.negative: lambda x: -x,
        np.square: lambda x: x * x,
        np.dot: _dot,
        np.outer: lambda a, b: einsum("i,j->ij", asarray(a).ravel(), asarray(b).ravel()),
        np.shape: lambda x: x.shape,
        np.ndim: lambda x: x.ndim,
        **{
            getattr(np, function.__name__): function
            for function in (
                *(exp, log, sqrt, reciprocal, sin, cos, tanh, abs, maximum, minimum, max, sum, mean),
                *(stack, concatenate, reshape, transpose, broadcast_to, where, einsum),
            )
        },
    }
)
