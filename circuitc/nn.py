"""Neural-network layers as plain functions. A weight matrix has one row for each output."""

import math

from circuitc.dsl import functions, lookup
from circuitc.dsl.convert import Operand, to_axes, to_index, to_positions, to_ring
from circuitc.dsl.functions import arange, asarray, einsum, logsumexp, reciprocal, rsqrt, tanh, where
from circuitc.dsl.images import avg_pool2d, conv2d, max_pool2d
from circuitc.dsl.source import names_line
from circuitc.dsl.step import batch_norm, batch_weights, dropout
from circuitc.dsl.tensor import Tensor, traced
from circuitc.ir import build
from circuitc.ir.errors import ShapeError
from circuitc.ir.node import make

__all__ = [
    "avg_pool2d",
    "batch_norm",
    "batch_weights",
    "causal_attention",
    "conv2d",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "logsumexp",
    "max_pool2d",
    "relu",
    "rms_norm",
    "sigmoid",
    "softmax",
    "softplus",
    "tanh",
]

gelu = functions.unary("gelu", "x·Φ(x), with the exact normal distribution function.", 1.954, "cc.nn")
sigmoid = functions.unary("sigmoid", "1 / (1 + exp(−x)).", 0.881, "cc.nn")
softplus = functions.unary("softplus", "log(1 + exp(x)).", 2.127, "cc.nn")
relu = functions.unary("relu", "max(x, 0), whose slope at 0 is 0.", 2.0, "cc.nn")


@names_line
def linear(x: Operand, weight: Operand, bias: Operand | None = None) -> Tensor:
    """x·weightᵀ + bias, over the last axis of x.

    Parameters
    ----------
    x : array_like of shape (..., inputs)
    weight : array_like of shape (outputs, inputs)
    bias : array_like of shape (outputs,), optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.nn.linear(cc.zeros((5, 3)), np.ones((2, 3)))
    Tensor(shape=(5, 2))
    """
    x, weight = asarray(x), asarray(weight)
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ShapeError(
            f"linear needs x of shape (..., inputs) and a weight of shape (outputs, inputs), "
            f"got {x.shape} and {weight.shape}"
        )
    result = einsum("...i,oi->...o", x, weight)
    return result if bias is None else result + bias


def embedding(tokens: Operand, table: Operand) -> Tensor:
    """The rows of `table` that `tokens` name.

    Parameters
    ----------
    tokens : array_like of integers
    table : array_like of shape (vocabulary, width)

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.nn.embedding([4, 0, 4], np.ones((5, 2)))
    Tensor(shape=(3, 2))
    """
    return functions.gather(table, tokens)


def rms_norm(x: Operand, gain: Operand | None = None, eps: float = 1e-5) -> Tensor:
    """x / sqrt(mean(x²) + eps) over the last axis, times `gain`.

    Parameters
    ----------
    x : array_like
    gain : array_like, optional
    eps : float

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.compile(cc.trace(cc.nn.rms_norm, x=(2,)))([3, -3]).round(3).tolist()
    [1.0, -1.0]
    """
    x = asarray(x)
    result = x * rsqrt((x * x).mean(-1, keepdims=True) + eps)
    return result if gain is None else result * gain


def layer_norm(
    x: Operand, gain: Operand | None = None, bias: Operand | None = None, eps: float = 1e-5
) -> Tensor:
    """x brought to mean 0 and variance 1 over the last axis, times `gain`, plus `bias`.

    Parameters
    ----------
    x : array_like
    gain, bias : array_like, optional
    eps : float
        Added to the variance.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.compile(cc.trace(cc.nn.layer_norm, x=(2,)))([1, 5]).round(3).tolist()
    [-1.0, 1.0]
    """
    x = asarray(x)
    result = rms_norm(x - x.mean(-1, keepdims=True), gain, eps)
    return result if bias is None else result + bias


def _normalised(op: str, x: Operand, axis: int, mask: Operand | None) -> Tensor:
    if isinstance(mask, Tensor) and not mask.node.control:  # values decide it, so nothing can be skipped
        return where(mask, _normalised(op, where(mask, x, -math.inf), axis, None), 0)
    operands = [to_ring(x)]
    if mask is not None:
        operands.append(build.broadcast(to_index(mask), operands[0].shape))
    rank = len(operands[0].shape)
    (axis,) = to_axes(axis, rank)
    result = make(op, tuple(build.move_axis(node, axis, rank - 1) for node in operands))
    return traced(build.move_axis(traced(result).node, rank - 1, axis))


@names_line
def softmax(x: Operand, axis: int = -1, mask: Operand | None = None) -> Tensor:
    """exp(x) over its sum along an axis, without overflow.

    Parameters
    ----------
    x : array_like
    axis : int
    mask : array_like, optional
        Entries where it is 0 take no part, and give 0.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.compile(cc.trace(lambda x: cc.nn.softmax(x, mask=[1, 0, 1]), x=(3,)))([7, 9, 7]).tolist()
    [0.5, 0.0, 0.5]
    """
    return _normalised("softmax", x, axis, mask)


@names_line
def log_softmax(x: Operand, axis: int = -1, mask: Operand | None = None) -> Tensor:
    """The logarithm of the softmax, without overflow or underflow.

    Parameters
    ----------
    x : array_like
    axis : int
    mask : array_like, optional
        Entries where it is 0 take no part, and give 0.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.compile(cc.trace(cc.nn.log_softmax, x=(2,)))([0, -1000]).tolist()
    [0.0, -1000.0]
    """
    return _normalised("log_softmax", x, axis, mask)


@names_line
def causal_attention(
    query: Operand, key: Operand, value: Operand, heads: int = 1, length: Operand | None = None
) -> Tensor:
    """Scaled dot-product attention, in which a position sees itself and earlier ones.

    Parameters
    ----------
    query, key, value : array_like of shape (positions, width)
    heads : int
        It must divide the width.
    length : index, optional
        Later positions are padding, and native code does no work for them.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> x = cc.zeros((6, 4))
    >>> cc.nn.causal_attention(x, x, x, heads=2)
    Tensor(shape=(6, 4))
    """
    query, key, value = asarray(query), asarray(key), asarray(value)
    if query.ndim != 2 or not query.shape == key.shape == value.shape or heads < 1 or query.shape[1] % heads:
        raise ShapeError(
            f"attention needs three values of one shape (positions, width), with a width that {heads} "
            f"heads divide; got {query.shape}, {key.shape} and {value.shape}"
        )
    positions, width = query.shape
    query, key, value = (x.reshape(positions, heads, -1) for x in (query, key, value))
    time = arange(positions)
    visible = time <= time[:, None]
    if length is not None:
        visible = visible & (time < length)
    weights = softmax(einsum("thd,uhd->htu", query, key) / math.sqrt(width // heads), mask=visible)
    return einsum("htu,uhd->thd", weights, value).reshape(positions, width)


@names_line
def cross_entropy(logits: Operand, targets: Operand, length: Operand | None = None) -> Tensor:
    """The mean of −log softmax(logits)[target].

    Parameters
    ----------
    logits : array_like of shape (..., classes)
    targets : array_like of integers, of shape (...)
    length : index, optional
        Only the first `length` rows count.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> loss = cc.trace(cc.nn.cross_entropy, logits=(2,), targets=cc.Index())
    >>> round(float(cc.compile(loss)([0, 0], 1)), 3)
    0.693
    """
    logits, index = asarray(logits), to_positions(targets)
    if not logits.ndim or index.shape != logits.shape[:-1] or (length is not None and logits.ndim != 2):
        raise ShapeError(
            "cross_entropy needs logits of shape (..., classes) and an integer target for each row, "
            f"and two axes of logits when a length is given; got {logits.shape} and {index.shape}"
        )
    chosen = traced(lookup.gather(log_softmax(logits).node, index, batch=logits.ndim - 1))
    if length is None:
        return -chosen.mean()
    return -where(arange(len(chosen)) < length, chosen, 0).sum() * reciprocal(length)
