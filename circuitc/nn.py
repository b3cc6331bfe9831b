"""Neural-network layers as plain functions. A weight matrix has one row for each output."""

import math
from typing import Any

import numpy as np

from circuitc.dsl import functions
from circuitc.dsl.convert import to_axes, to_index, to_ring
from circuitc.dsl.functions import arange, asarray, einsum, rsqrt, tanh, where
from circuitc.dsl.source import names_line
from circuitc.dsl.tensor import Tensor, traced
from circuitc.ir import build
from circuitc.ir.errors import ShapeError
from circuitc.ir.node import make

__all__ = [
    "causal_attention",
    "conv2d",
    "cross_entropy",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "relu",
    "rms_norm",
    "sigmoid",
    "softmax",
    "softplus",
    "tanh",
]

gelu = functions.unary("gelu", "x·Φ(x), with the exact normal distribution function.")
sigmoid = functions.unary("sigmoid", "1 / (1 + exp(−x)).")
softplus = functions.unary("softplus", "log(1 + exp(x)).")
relu = functions.unary("relu", "max(x, 0). It is not smooth, so it cannot be sketched.")


@names_line
def linear(x: Any, weight: Any, bias: Any = None) -> Tensor:
    """x·weightᵀ + bias, over the last axis of x."""
    x, weight = asarray(x), asarray(weight)
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ShapeError(
            f"linear needs x of shape (..., inputs) and a weight of shape (outputs, inputs), "
            f"got {x.shape} and {weight.shape}"
        )
    result = einsum("...i,oi->...o", x, weight)
    return result if bias is None else result + bias


def embedding(tokens: Any, table: Any) -> Tensor:
    """The rows of `table` that `tokens` name."""
    return functions.gather(table, tokens)


def rms_norm(x: Any, gain: Any = None, eps: float = 1e-5) -> Tensor:
    """x / sqrt(mean(x²) + eps) over the last axis, times `gain`."""
    x = asarray(x)
    result = x * rsqrt((x * x).mean(-1, keepdims=True) + eps)
    return result if gain is None else result * gain


def layer_norm(x: Any, gain: Any = None, bias: Any = None, eps: float = 1e-5) -> Tensor:
    x = asarray(x)
    result = rms_norm(x - x.mean(-1, keepdims=True), gain, eps)
    return result if bias is None else result + bias


def _normalised(op: str, x: Any, axis: int, mask: Any) -> Tensor:
    operands = [to_ring(x)]
    if mask is not None:
        operands.append(build.broadcast(to_index(mask), operands[0].shape))
    rank = len(operands[0].shape)
    (axis,) = to_axes(axis, rank)
    result = make(op, tuple(build.move_axis(node, axis, rank - 1) for node in operands))
    return traced(build.move_axis(traced(result).node, rank - 1, axis))


@names_line
def softmax(x: Any, axis: int = -1, mask: Any = None) -> Tensor:
    """Entries where the integer `mask` is 0 take no part, and give 0."""
    return _normalised("softmax", x, axis, mask)


@names_line
def log_softmax(x: Any, axis: int = -1, mask: Any = None) -> Tensor:
    """Entries where the integer `mask` is 0 take no part, and give 0."""
    return _normalised("log_softmax", x, axis, mask)


@names_line
def causal_attention(query: Any, key: Any, value: Any, heads: int = 1, length: Any = None) -> Tensor:
    """Scaled dot-product attention on (positions, width); a position sees itself and earlier ones.

    With `length`, later positions are padding, and native code does no work for them.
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
def cross_entropy(logits: Any, targets: Any, length: Any = None) -> Tensor:
    """The mean of −log softmax(logits)[target]. With `length`, the mean of the first `length` rows."""
    logits, index = asarray(logits), to_index(targets)
    if not logits.ndim or index.shape != logits.shape[:-1] or (length is not None and logits.ndim != 2):
        raise ShapeError(
            "cross_entropy needs logits of shape (..., classes) and an integer target for each row, "
            f"and two axes of logits when a length is given; got {logits.shape} and {index.shape}"
        )
    chosen = traced(build.gather(log_softmax(logits).node, index, batch=logits.ndim - 1))
    if length is None:
        return -chosen.mean()
    return -where(arange(len(chosen)) < length, chosen, 0).sum() / length


@names_line
def conv2d(image: Any, kernel: Any, bias: Any = None, stride: int = 1) -> Tensor:
    """Cross-correlate (height, width, channels) with (outputs, rows, columns, channels), without padding."""
    image, kernel = asarray(image), asarray(kernel)
    fits = image.ndim == 3 and kernel.ndim == 4 and image.shape[2] == kernel.shape[3] and stride >= 1
    if not fits or kernel.shape[1] > image.shape[0] or kernel.shape[2] > image.shape[1]:
        raise ShapeError(
            "conv2d needs an image (height, width, channels), a kernel (outputs, rows, columns, channels) "
            f"no larger than it, and a positive stride; got {image.shape}, {kernel.shape} and {stride}"
        )
    pixels = np.arange(image.shape[0] * image.shape[1]).reshape(image.shape[:2])
    windows = np.lib.stride_tricks.sliding_window_view(pixels, kernel.shape[1:3])[::stride, ::stride]
    patches = image.reshape(-1, image.shape[2])[windows].reshape(*windows.shape[:2], -1)
    return linear(patches, kernel.reshape(len(kernel), -1), bias)
