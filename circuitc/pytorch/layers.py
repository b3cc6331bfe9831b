"""The rules for PyTorch's layers. Each has the parameters of the ATen operator that it stands for."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from circuitc import nn
from circuitc.dsl import lookup, step
from circuitc.dsl.convert import kind_of
from circuitc.dsl.functions import asarray, einsum, where
from circuitc.dsl.tensor import Tensor, traced
from circuitc.ir import build
from circuitc.ir.errors import UnsupportedError
from circuitc.ir.node import Node
from circuitc.ir.ops import VIEWS
from circuitc.ir.traverse import rebuild
from circuitc.pytorch.layouts import last_as_channels, moved_last, permuted

Optional = Tensor | None

_HIDING = -1e30  # a score this low gets no weight in a softmax
_LEAST_CHANCE = math.exp(-100)


def picked_along(x: Any, index: Any, axis: int) -> Any:
    """NumPy's `take_along_axis`, whose annotations allow no traced values."""
    return np.take_along_axis(x, index, axis)


def stop_gradient(x: Tensor) -> Tensor:
    return x if x.node.control or kind_of(x) != "f" else traced(build.gate("stop_gradient", x.node))


def overwritten(old: Tensor, new: Tensor) -> Tensor:
    """The new numbers, whose gradient goes to the old tensor, as after a write under `no_grad`."""
    return stop_gradient(new) + (old - stop_gradient(old))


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
    return last_as_channels(result)


def batch_norm(
    x: Tensor, weight: Optional, bias: Optional, mean: Optional, variance: Optional, *rest: Any
) -> list[Tensor]:
    """The result, and then the running statistics if it moves any. `rest` is training, momentum and eps."""
    (training, momentum, eps), running = rest, [own for own in (mean, variance) if own is not None]
    if not training:
        return [_normalised(x, running, weight, bias, eps)]
    # Instance norm comes as the batch norm of one row, whose channels are those of all the rows.
    with contextlib.nullcontext() if len(x) == step.batch_rows() else step.during(None):
        centre, spread, count = step.batch_statistics(moved_last(x, 1), x.ndim - 1)
        moved = step.moved_statistics(running, centre, spread, count, momentum) if running else []
    return [_normalised(x, [centre, spread], weight, bias, eps), *map(stop_gradient, moved)]


def _hidden(node: Node, limit: float) -> Node | None:
    """If `node` holds only zeros and scores that hide an entry, a control value for those up to `limit`."""
    value = build.uniform_value(node)
    if value is not None or node.op == "table":
        scores = node.attrs.table.array if value is None else np.asarray(value, float)
        is_mask = ((scores == 0) | (scores <= _HIDING)).all()
        return build.broadcast(build.table(scores <= limit, control=True), node.shape) if is_mask else None
    if node.op not in (*VIEWS, "add", "mask"):
        return None
    operands = [operand if operand.control else _hidden(operand, limit) for operand in node.operands]
    return None if None in operands else rebuild(node, tuple(filter(None, operands)))


def softmax(x: Tensor, axis: int, *_: Any) -> Tensor:
    """An infinite score has no series and no polynomial, so it becomes the softmax's own mask."""
    hidden = _hidden(x.node.operands[1], _HIDING) if x.node.op == "add" else None
    if hidden is None:
        return nn.softmax(x, axis)
    # The heads share one mask, which is best compared before it is spread over them.
    is_shared = hidden.op == "broadcast" and hidden.operands[0].shape[-1:] == x.shape[-1:] and axis == -1
    scores, visible = Tensor(x.node.operands[0]), Tensor(hidden.operands[0] if is_shared else hidden) == 0
    infinite = _hidden(x.node.operands[1], -math.inf)
    if infinite is hidden or infinite is None:
        return nn.softmax(scores, axis, visible)
    # A finite score that low swamps the true one, so a row of nothing else is attended to evenly. PyTorch
    # still passes a gradient to that row's scores.
    seen = np.any(visible, axis, keepdims=True)
    return nn.softmax(
        scores - where(seen, 0, stop_gradient(scores)), axis, visible | (~seen & (Tensor(infinite) == 0))
    )


def safe_softmax(x: Tensor, axis: int, *_: Any) -> Tensor:
    """A row that is wholly hidden gives zeros."""
    if x.node.op != "add" or _hidden(x.node.operands[1], _HIDING) is not None:
        return softmax(x, axis)
    seen = np.any(x > -math.inf, axis, keepdims=True)
    return where(seen, nn.softmax(where(seen, x, 0), axis), 0)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Optional = None,
    scale: float | None = None,
) -> list[Tensor]:
    """With dropout, PyTorch spells attention out in other operators."""
    if key.shape[-3] != query.shape[-3]:
        key, value = (own.repeat(query.shape[-3] // own.shape[-3], -3) for own in (key, value))
    scores = einsum("...td,...ud->...tu", query, key) * (
        1 / math.sqrt(query.shape[-1]) if scale is None else scale
    )
    if is_causal:
        causal = np.triu(np.full(scores.shape[-2:], -math.inf), 1)
        attn_mask = asarray(causal) if attn_mask is None else attn_mask + causal
    weights = nn.softmax(scores) if attn_mask is None else safe_softmax(scores + attn_mask, -1)
    return [einsum("...tu,...ud->...td", weights, value)]


def reduced(losses: Tensor, reduction: int, total: Any = None) -> Tensor:
    """`reduction` is 0 for none, 1 for the mean and 2 for the sum."""
    total = losses.size if total is None else total
    return losses if reduction == 0 else losses.sum() / total if reduction == 1 else losses.sum()


def log_softmax(x: Tensor, axis: int, *_: Any) -> Tensor:
    back = np.argsort([*np.delete(np.arange(x.ndim), axis), axis % x.ndim]).tolist()
    return permuted(nn.log_softmax(moved_last(x, axis)), back)


def negative_log_likelihood(
    logs: Tensor, target: Tensor, weight: Optional, reduction: int, ignore_index: int
) -> list[Tensor]:
    counts = (target != ignore_index).astype(int)
    index = target * counts
    picked = traced(lookup.gather(moved_last(logs, min(logs.ndim - 1, 1)).node, index.node, index.ndim))
    factors = counts if weight is None else weight[index] * counts
    return [reduced(-picked * factors, reduction, factors.sum())]


def binary_cross_entropy(x: Tensor, target: Tensor, weight: Optional = None, reduction: int = 1) -> Tensor:
    """A logarithm stops at −100, so that a saturated sigmoid leaves no infinity."""
    low, high = (where(own > _LEAST_CHANCE, np.log(own), -100) for own in (1 - x, x))
    losses = (target - 1) * low - target * high
    return reduced(losses if weight is None else losses * weight, reduction)
