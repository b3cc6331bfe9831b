"""The rules for PyTorch's layers. Each has the parameters of the ATen operator that it stands for."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from circuitc import nn
from circuitc.dsl import dispatch, step
from circuitc.dsl.functions import arange, asarray, einsum
from circuitc.dsl.tensor import Tensor, traced
from circuitc.ir import build
from circuitc.ir.errors import UnsupportedError
from circuitc.ir.node import Node
from circuitc.ir.ops import VIEWS
from circuitc.ir.traverse import rebuild
from circuitc.pytorch.layouts import channels_first, channels_last, moved_last, permuted

Optional = Tensor | None

_HIDING = -1e30  # a score this low gets no weight in a softmax


def stop_gradient(x: Tensor) -> Tensor:
    return x if x.node.control else traced(build.gate("stop_gradient", x.node))


def linear(x: Tensor, weight: Tensor, bias: Optional = None) -> Tensor:
    return nn.linear(x, weight, bias) if weight.ndim == 2 else x @ weight + (0 if bias is None else bias)


def embedding(
    weight: Tensor, indices: Tensor, padding_idx: int = -1, by_frequency: bool = False, *_: Any
) -> Tensor:
    if by_frequency:
        raise UnsupportedError("aten.embedding with scale_grad_by_freq")
    rows = nn.embedding(indices, weight)
    if padding_idx < 0 or weight.node.op == "table":
        return rows
    is_padding = (indices == padding_idx).astype(float)[..., None]
    return rows * (1 - is_padding) + stop_gradient(rows) * is_padding


def layer_norm(
    x: Tensor,
    shape: Sequence[int],
    weight: Optional = None,
    bias: Optional = None,
    eps: float = 1e-5,
    *_: Any,
) -> Tensor:
    rows = x.reshape(*x.shape[: x.ndim - len(shape)], -1)
    gain, shift = (None if own is None else own.ravel() for own in (weight, bias))
    return nn.layer_norm(rows, gain, shift, eps).reshape(x.shape)


def group_norm(
    x: Tensor, weight: Optional, bias: Optional, rows: int, channels: int, size: int, groups: int, eps: float
) -> list[Tensor]:
    result = nn.layer_norm(x.reshape(rows, groups, -1), eps=eps).reshape(rows, channels, size)
    result = result if weight is None else result * weight[:, None]
    return [(result if bias is None else result + bias[:, None]).reshape(x.shape)]


def _normalised(
    x: Tensor, statistics: Sequence[Tensor], weight: Optional, bias: Optional, eps: float
) -> Tensor:
    last = moved_last(x, 1)
    result = step.normalised(last, statistics[0], statistics[1], weight, bias, eps, last.ndim - 1)
    return permuted(result, [0, x.ndim - 1, *range(1, x.ndim - 1)])


def batch_norm_in_eval(
    x: Tensor, weight: Optional, bias: Optional, mean: Tensor, variance: Tensor, momentum: float, eps: float
) -> list[Tensor]:
    return [_normalised(x, [mean, variance], weight, bias, eps)]


def batch_norm(x: Tensor, weight: Optional, bias: Optional, *rest: Any) -> list[Optional]:
    """`rest` is the running mean and variance, if there are any, then `training`, `momentum` and `eps`."""
    *running, training, momentum, eps = rest
    if not training:
        return [_normalised(x, running, weight, bias, eps), None, None, *running]
    # Instance norm comes as the batch norm of one row, whose channels are those of all the rows.
    with step.during(None) if len(x) == 1 and not running else contextlib.nullcontext():
        mean, variance, count = step.batch_statistics(moved_last(x, 1), x.ndim - 1)
    moved = step.moved_statistics(running, mean, variance, count, momentum) if running else []
    return [_normalised(x, [mean, variance], weight, bias, eps), None, None, *moved]


def dropout(x: Tensor, rate: float, train: bool | None) -> Tensor:
    return x if train is False else nn.dropout(x, rate)


def bernoulli(x: Tensor, p: float | None = None) -> Tensor:
    """Outside training it is its mean, which makes dropout of whole channels do nothing."""
    if p is None:
        raise UnsupportedError("aten.bernoulli with a tensor of probabilities")
    return step.kept_at_random(x.shape, p) if step.is_training() else np.full_like(x, p, float)  # type: ignore[return-value]


def _pair(values: Sequence[int]) -> tuple[int, int]:
    return values[0], values[-1]


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Optional,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    if transposed or weight.ndim > 4:
        raise UnsupportedError(f"aten.convolution, {'transposed' if transposed else 'in three dimensions'}")
    if weight.ndim == 3:
        flat = x[:, :, None], weight[:, :, None], bias, [1, *stride], [0, *padding], [1, *dilation]
        return convolution(*flat, False, output_padding, groups)[:, :, 0]
    geometry = _pair(stride), _pair(padding), _pair(dilation)
    return channels_first(nn.conv2d(channels_last(x), channels_last(weight), bias, *geometry, groups))


def _pooled(result: Tensor, x: Tensor) -> Tensor:
    return channels_first(result) if x.ndim == 4 else channels_first(result)[0]


def max_pool2d(
    x: Tensor,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Tensor:
    if set(dilation) != {1}:
        raise UnsupportedError("aten.max_pool2d with dilation")
    margins = []
    for length, window, move, before in zip(x.shape[-2:], _pair(size), _pair(stride or size), _pair(padding)):
        extra = -(length + 2 * before - window) % move if ceil_mode else 0
        margins.append((before, before + extra if before + extra < window else before))
    pooled = nn.max_pool2d(channels_last(x), _pair(size), _pair(stride or size), (margins[0], margins[1]))
    return _pooled(pooled, x)


def avg_pool2d(
    x: Tensor,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    if ceil_mode or divisor_override:
        raise UnsupportedError("aten.avg_pool2d with ceil_mode or divisor_override")
    geometry = _pair(size), _pair(stride or size), _pair(padding)
    result = nn.avg_pool2d(channels_last(x), *geometry)
    if not count_include_pad:
        result = result / nn.avg_pool2d(np.ones((*x.shape[-2:], 1)), *geometry)
    return _pooled(result, x)


def adaptive_avg_pool2d(x: Tensor, size: Sequence[int]) -> Tensor:
    def shares(old: int, new: int) -> np.ndarray:
        bins = np.arange(new)[:, None]
        inside = (bins * old // new <= np.arange(old)) & (np.arange(old) < -(-(bins + 1) * old // new))
        return inside / inside.sum(axis=1, keepdims=True)

    rows, columns = map(shares, x.shape[-2:], size)
    return _pooled(einsum("bhwc,ih,jw->bijc", channels_last(x), rows, columns), x)


def _hidden(node: Node) -> Node | None:
    """If `node` holds only zeros and scores that hide an entry, a control value that is 0 at the zeros."""
    value = build.uniform_value(node)
    if value is not None or node.op == "table":
        scores = node.attrs.table.array if value is None else np.asarray(value, float)
        is_mask = ((scores == 0) | (scores <= _HIDING)).all()
        return build.broadcast(build.table(scores != 0, control=True), node.shape) if is_mask else None
    if node.op not in (*VIEWS, "add", "mask"):
        return None
    operands = [operand if operand.control else _hidden(operand) for operand in node.operands]
    return None if None in operands else rebuild(node, tuple(filter(None, operands)))


def _without_additive_mask(scores: Tensor) -> tuple[Tensor, Optional]:
    """An infinite score has no series and no polynomial, so it becomes the softmax's own mask."""
    hidden = _hidden(scores.node.operands[1]) if scores.node.op == "add" else None
    return (scores, None) if hidden is None else (Tensor(scores.node.operands[0]), Tensor(hidden) == 0)


def softmax(x: Tensor, axis: int, *_: Any) -> Tensor:
    scores, visible = _without_additive_mask(x)
    return nn.softmax(scores, axis, visible)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Optional = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if enable_gqa:
        key, value = (own.repeat(query.shape[-3] // own.shape[-3], -3) for own in (key, value))
    scores = einsum("...td,...ud->...tu", query, key) * (scale or 1 / math.sqrt(query.shape[-1]))
    visible = arange(key.shape[-2]) <= arange(query.shape[-2])[:, None] if is_causal else None
    if attn_mask is not None and attn_mask.node.control:
        visible = attn_mask
    elif attn_mask is not None:
        added = np.where(attn_mask, 0, -math.inf) if attn_mask.dtype == bool else attn_mask
        scores, visible = _without_additive_mask(scores + added)
    return einsum("...tu,...ud->...td", nn.dropout(nn.softmax(scores, mask=visible), dropout_p), value)


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    weight: Optional = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    """`reduction` is 0 for none, 1 for the mean and 2 for the sum."""
    axis = min(logits.ndim - 1, 1)
    logs = nn.log_softmax(moved_last(logits, axis))
    weighted = logs if weight is None else logs * weight
    if target.ndim < logits.ndim:
        counts = (target != ignore_index).astype(int)
        index = target * counts
        picked = dispatch.apply("take_along_axis", (weighted, index[..., None], -1), {})
        losses = -picked[..., 0] * counts
        total = counts.sum() if weight is None else (weight[index] * counts).sum()
    else:
        counts, total = asarray(1), asarray(target.size // logs.shape[-1])
        losses = -(weighted * moved_last(target, axis)).sum(-1)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * weighted.mean(-1) * counts
    return losses if reduction == 0 else losses.sum() / total if reduction == 1 else losses.sum()
