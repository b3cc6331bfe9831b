"""The DSL's functions. Each takes traced values, numbers or arrays, and follows NumPy's of the same name."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from circuitc.dsl import arithmetic, contraction, indexing, tensor
from circuitc.dsl.convert import (
    Axis,
    Operand,
    alike,
    broadcast_together,
    common_kind,
    constant_kind,
    holds_traced,
    kind_of,
    same_shape,
    to_axes,
    to_axis,
    to_index,
    to_node,
    to_ring,
)
from circuitc.dsl.source import names_line
from circuitc.dsl.tensor import Tensor, traced
from circuitc.ir import build
from circuitc.ir.errors import ShapeError
from circuitc.ir.node import Node, make
from circuitc.ir.passes.by_order import by_order


@names_line
def asarray(value: Operand) -> Tensor:
    """A constant, or a nested list of traced values, as one traced value.

    Parameters
    ----------
    value : number, array, Tensor or nested list of those

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.asarray([[1, 2, 3], cc.zeros(3)])
    Tensor(shape=(2, 3))
    """
    return value if isinstance(value, Tensor) else traced(to_node(value), constant_kind(value))


@names_line
def asindex(value: Operand) -> Tensor:
    """Constant integers as an index: something to gather with, compare or count in.

    Parameters
    ----------
    value : integer or array of integers

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.asindex([2, 0, 1])
    Tensor(index, shape=(3,))
    """
    return traced(to_index(value), kind_of(value))


@names_line
def zeros(shape: int | Sequence[int]) -> Tensor:
    """The ring's zero in every entry.

    Parameters
    ----------
    shape : int or tuple of int

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.zeros((2, 3))
    Tensor(shape=(2, 3))
    """
    return broadcast_to(0, shape).copy()


def arange(length: int) -> Tensor:
    """The indices 0 to length − 1.

    Parameters
    ----------
    length : int

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.compile(cc.trace(lambda n: cc.arange(4) < n, n=cc.Index()))(3).tolist()
    [1, 1, 1, 0]
    """
    return Tensor(build.iota(length))


@names_line
def broadcast_to(value: Operand, shape: int | Sequence[int]) -> Tensor:
    """`value`, repeated along new first axes and along its axes of length 1.

    Parameters
    ----------
    value : array_like
    shape : int or tuple of int

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.broadcast_to([1, 2, 3], (2, 3))
    Tensor(shape=(2, 3))
    """
    sizes = tuple(int(size) for size in np.atleast_1d(shape))
    result = traced(build.broadcast(to_node(value), sizes), constant_kind(value))
    return value.maybe_viewed_by(result, True) if isinstance(value, Tensor) and value.shape else result


def reshape(value: Operand, shape: int | Sequence[int]) -> Tensor:
    """The same entries in another shape, row by row.

    Parameters
    ----------
    value : array_like
    shape : int or tuple of int
        One length may be −1, and is then worked out.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.reshape(cc.zeros(6), (2, -1))
    Tensor(shape=(2, 3))
    """
    return asarray(value).reshape(shape)


def transpose(value: Operand, axes: Sequence[int] | None = None) -> Tensor:
    """The axes in another order.

    Parameters
    ----------
    value : array_like
    axes : tuple of int, optional
        By default they are reversed.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.transpose(cc.zeros((2, 3)))
    Tensor(shape=(3, 2))
    """
    return asarray(value).transpose(axes)


def _reduction(name: str, summary: str, of_one_and_three: float) -> Callable[..., Tensor]:
    def function(value: Operand, axis: Axis = None, keepdims: bool = False) -> Tensor:
        return getattr(asarray(value), name)(axis, keepdims)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"""{summary}

    Parameters
    ----------
    value : array_like
    axis : int or tuple of int, optional
        By default every axis.
    keepdims : bool
        Whether those axes stay, with length 1.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> float(cc.compile(cc.trace(cc.{name}, value=(2,)))([1, 3]))
    {of_one_and_three}
    """
    return function


sum = _reduction("sum", "The sum along axes.", 4.0)
mean = _reduction("mean", "The mean along axes.", 2.0)
max = _reduction("max", "The largest entry along axes. Entries that tie share the gradient.", 3.0)


@names_line
def logsumexp(value: Operand, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """log Σ exp(value), without overflow. Entries of −∞ take no part.

    Parameters
    ----------
    value : array_like
    axis : int or tuple of int, optional
        By default every axis.
    keepdims : bool
        Whether those axes stay, with length 1.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> round(float(cc.compile(cc.trace(cc.logsumexp, value=(2,)))([1000, 1000])), 4)
    1000.6931
    """
    value = Tensor(to_ring(value))
    axes = to_axes(axis, value.ndim)
    others = [own for own in range(value.ndim) if own not in axes]
    kept = [1 if own in axes else value.shape[own] for own in (range(value.ndim) if keepdims else others)]
    rows = value.transpose([*others, *axes]).reshape(*kept, math.prod(value.shape[own] for own in axes))
    if not rows.shape[-1]:
        return broadcast_to(-math.inf, kept)

    def shifted(node: Node) -> Node:
        peak = stop_gradient(Tensor(node)).max(-1)
        peak = where(abs(peak) < math.inf, peak, 0)
        return (log(exp(Tensor(node) - peak[..., None]).sum(-1)) + peak).node

    def by_softmax(node: Node) -> Node:
        return (Tensor(node) - Tensor(make("log_softmax", (node,))))[..., 0].node

    return traced(by_order(shifted, by_softmax, [rows.node]))


@names_line
def stack(values: Iterable[Operand], axis: int = 0) -> Tensor:
    """Values of one shape, joined along a new axis.

    Parameters
    ----------
    values : iterable of array_like
    axis : int
        Where the new axis goes.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.stack([cc.zeros(3), [1, 2, 3]], axis=1)
    Tensor(shape=(3, 2))
    """
    values = list(values)
    nodes = same_shape(_some(values))
    return traced(build.stack(nodes, to_axis(axis, len(nodes[0].shape) + 1)), common_kind(values))


@names_line
def concatenate(values: Iterable[Operand], axis: int | None = 0) -> Tensor:
    """Values joined along an axis that they have.

    Parameters
    ----------
    values : iterable of array_like
    axis : int or None
        With None, each is flattened first.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.concatenate([cc.zeros(3), [1, 2]])
    Tensor(shape=(5,))
    """
    values = list(values)
    nodes = _some(values)
    if axis is None:
        nodes, axis = [build.reshape(node, (node.size,)) for node in nodes], 0
    return traced(build.concat(nodes, to_axis(axis, len(nodes[0].shape))), common_kind(values))


def _some(values: Sequence[Operand]) -> list[Node]:
    nodes = alike(values)
    if not nodes:
        raise ShapeError("there is nothing to join")
    return nodes


@names_line
def gather(value: Operand, indices: Operand, axis: int | None = 0) -> Tensor:
    """The entries at `indices` along `axis`, as `numpy.take` gives them.

    Parameters
    ----------
    value : array_like
        Use this to index a constant array with a traced index.
    indices : array_like of integers
    axis : int or None
        With None, `value` is flattened first.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> float(cc.compile(cc.trace(lambda i: cc.gather([10, 20, 30], i), i=cc.Index()))(2))
    30.0
    """
    node = to_node(value)
    if axis is None:
        node, axis = build.reshape(node, (node.size,)), 0
    return traced(indexing.take(node, indices, to_axis(axis, len(node.shape))), constant_kind(value))


@names_line
def where(mask: Operand, chosen: Operand, otherwise: Operand) -> Tensor:
    """Choose entry by entry. What is not chosen reaches neither the value nor a gradient, even as NaN.

    Parameters
    ----------
    mask : array_like
        A constant or an index works in every ring. A comparison of values needs a ring with an order.
    chosen, otherwise : array_like
        The result where `mask` is not 0, and where it is.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.compile(cc.trace(lambda x: cc.where(x > 0, cc.sqrt(x), 0), x=(2,)))([4, -1]).tolist()
    [2.0, 0.0]
    """
    condition = to_node(
        mask if holds_traced(mask) or kind_of(mask) != "f" else np.asarray(mask) != 0, index=True
    )
    nodes = broadcast_together([condition, *alike([chosen, otherwise])])
    return traced(arithmetic.choose(*nodes), common_kind([chosen, otherwise]))


@names_line
def einsum(subscripts: str, *operands: Operand) -> Tensor:
    """A sum of products in Einstein's notation. The operands are contracted from left to right.

    Parameters
    ----------
    subscripts : str
        As for `numpy.einsum`.
    *operands : array_like

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.einsum("ij,kj->ik", cc.zeros((2, 3)), cc.zeros((4, 3)))
    Tensor(shape=(2, 4))
    """
    return traced(contraction.einsum(subscripts, [to_ring(operand) for operand in operands]))


@names_line
def maximum(left: Operand, right: Operand) -> Tensor:
    """The larger of each pair of entries, or NaN if one is. At a tie the gradient goes to `left`.

    Parameters
    ----------
    left, right : array_like

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.compile(cc.trace(lambda x: cc.maximum(x, 2), x=(2,)))([1, 3]).tolist()
    [2.0, 3.0]
    """
    first, second = broadcast_together(alike([left, right]))
    if first.control:
        return traced(
            arithmetic.choose(make("less", (first, second)), second, first), common_kind([left, right])
        )
    return traced(make("maximum", (first, second)), common_kind([left, right]))


@names_line
def minimum(left: Operand, right: Operand) -> Tensor:
    """The smaller of each pair of entries, or NaN if one is. At a tie the gradient goes to `left`.

    Parameters
    ----------
    left, right : array_like

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.compile(cc.trace(lambda x: cc.minimum(x, 2), x=(2,)))([1, 3]).tolist()
    [1.0, 2.0]
    """
    first, second = (Tensor(node) for node in alike([left, right]))
    result = where(second < first, second, first) if first.node.control else -maximum(-first, -second)
    return traced(result.node, common_kind([left, right]))


def unary(name: str, summary: str, at_two: float, module: str = "cc") -> Callable[[Operand], Tensor]:
    """The public function for a gate. Its example shows the value at 2."""

    def function(x: Operand) -> Tensor:
        return tensor.gate(name, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"""{summary}

    Parameters
    ----------
    x : array_like

    Returns
    -------
    Tensor

    Examples
    --------
    >>> round(float(cc.compile(cc.trace({module}.{name}, x=()))(2)), 3)
    {at_two}
    """
    return function


exp = unary("exp", "e to the power x.", 7.389)
log = unary("log", "The natural logarithm.", 0.693)
sqrt = unary("sqrt", "The square root.", 1.414)
rsqrt = unary("rsqrt", "1 / sqrt(x), as one gate.", 0.707)
reciprocal = unary("reciprocal", "1 / x.", 0.5)
sin = unary("sin", "The sine.", 0.909)
cos = unary("cos", "The cosine.", -0.416)
erf = unary("erf", "The error function.", 0.995)
tanh = unary("tanh", "The hyperbolic tangent.", 0.964)
abs = unary("abs", "The absolute value, whose slope at 0 is 0.", 2.0)
stop_gradient = unary(
    "stop_gradient", "x as a constant: it has no gradient, and no higher terms in a series.", 2.0
)
