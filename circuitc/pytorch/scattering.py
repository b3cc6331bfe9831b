"""The rules that write to, or choose, entries by their indices: scatters, bags and sorting."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from circuitc.dsl.functions import arange, asarray, broadcast_to, einsum, gather, stack, where, zeros
from circuitc.dsl.tensor import Tensor
from circuitc.ir import build
from circuitc.ir.errors import UnsupportedError
from circuitc.pytorch import layers
from circuitc.pytorch.images import first_maximum
from circuitc.pytorch.layouts import key_along

_MOST_PICKED = 8  # up to which topk takes the largest in turn, and does not sort


def _places(x: Tensor, axis: int, index: Tensor) -> tuple[Any, ...]:
    grid = list(np.ix_(*map(np.arange, index.shape)))
    return (*grid[: axis % x.ndim], index, *grid[axis % x.ndim + 1 :])


def _fitted(source: Any, index: Tensor) -> Tensor:
    source = asarray(source)
    return source[tuple(map(slice, index.shape))] if source.ndim else broadcast_to(source, index.shape)


def scatter(x: Tensor, axis: int, index: Tensor, source: Any, reduce: str | None = None) -> Tensor:
    if reduce:
        return scatter_reduce(x, axis, index, source, {"add": "sum", "multiply": "prod"}[reduce])
    return x.at[_places(x, axis, index)].set(_fitted(source, index))


def scatter_reduce(
    x: Tensor, axis: int, index: Tensor, source: Any, reduce: str = "sum", include_self: bool = True
) -> Tensor:
    axis, source = axis % x.ndim, _fitted(source, index)
    places = _places(x, axis, index)
    if reduce == "sum" and include_self:
        return x.at[places].add(source)
    counts = zeros(x.shape).at[places].add(np.ones(index.shape))
    if reduce in ("sum", "mean"):
        total = (x if include_self else zeros(x.shape)).at[places].add(source)
        total = total / np.maximum(counts + include_self, 1) if reduce == "mean" else total
    elif index.shape[:axis] + index.shape[axis + 1 :] != x.shape[:axis] + x.shape[axis + 1 :]:
        raise UnsupportedError(f"aten.scatter_reduce by {reduce}, into a part of the other axes")
    else:  # every source is compared with every place
        neutral = {"amax": -math.inf, "amin": math.inf, "prod": 1}[reduce]
        hits = np.expand_dims(index, axis + 1) == arange(x.shape[axis]).reshape(
            -1, *[1] * (x.ndim - axis - 1)
        )
        entries = where(hits, np.expand_dims(source, axis + 1), neutral)
        own = x
        if not include_self:  # PyTorch's gradient counts an entry that it left out among those that tie
            ties = reduce != "prod" and x == getattr(np, reduce)(entries, axis)
            own = where(ties, layers.stop_gradient(x), neutral)
        total = getattr(np, reduce)(np.concatenate([np.expand_dims(own, axis), entries], axis), axis)
    return total if include_self else where(counts > 0, total, x)


def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> list[Tensor]:
    """`mode` is 0 for the sum, 1 for the mean and 2 for the maximum."""
    count, rows = len(offsets) - include_last_offset, layers.embedding(weight, indices, -1, by_frequency)
    bags = (arange(len(indices))[:, None] >= offsets[:count]).astype(int).sum(1) - 1
    counted = (indices != padding_idx).astype(int)
    sizes = zeros((count,)).at[bags].add(counted)[:, None]
    if mode == 2:
        members = (bags[:, None] == arange(count)) & (counted[:, None] > 0)
        return [where(sizes > 0, first_maximum(where(members[..., None], rows[:, None], -math.inf), 0), 0)]
    factors = counted if per_sample_weights is None else per_sample_weights * counted
    total = zeros((count, weight.shape[1])).at[bags].add(rows * factors[:, None])
    return [total / np.maximum(sizes, 1) if mode else total]


def sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> list[Tensor]:
    order: Any = np.argsort(layers.stop_gradient(-x if descending else x), dim)
    return [layers.picked_along(x, order, dim), order]


def topk(x: Tensor, count: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Tensor]:
    """Of entries that tie, the first is taken."""
    dim %= x.ndim
    if not 0 < count <= _MOST_PICKED:
        order = sort(x, dim, largest)[1][key_along(x, dim, slice(count))]
        return [layers.picked_along(x, order, dim), order]
    keys, picks = layers.stop_gradient((x if largest else -x).astype(float)), []
    free: Any = np.ones(x.shape, bool)
    positions = arange(x.shape[dim]).reshape(-1, *[1] * (x.ndim - dim - 1))
    for _ in range(count):
        wins = (keys == where(free, keys, -math.inf).max(dim, keepdims=True)) & free
        picks.append(np.argmax(wins, dim))
        free = (positions != np.expand_dims(picks[-1], dim)) & free
    order = stack(picks, dim)
    return [layers.picked_along(x, order, dim), order]


def _histogram(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    if min == max:
        raise UnsupportedError("aten.histc without a range")
    inner = np.linspace(min, max, bins + 1)[1:-1]
    places = (x.reshape(-1, 1) >= inner).astype(int).sum(1)
    return ((places[:, None] == arange(bins)) & ((x >= min) & (x <= max)).reshape(-1, 1)).astype(float).sum(0)


def _grouped_product(x: Tensor, weights: Tensor, offs: Tensor | None = None, *rest: Any) -> Tensor:
    """Each run of rows by a matrix of its own. Every row meets every matrix, and keeps one result."""
    if offs is None or (x.ndim, weights.ndim) != (2, 3) or any(own is not None for own in rest):
        raise UnsupportedError("aten._grouped_mm of anything but runs of rows")
    groups = (arange(len(x))[:, None] >= offs).astype(int).sum(1)
    chosen = (groups[:, None] == arange(len(weights))).astype(float)
    return einsum("ngo,ng->no", einsum("ni,gio->ngo", x, weights), chosen)


def _put(x: Tensor, places: Tensor, new: Tensor, accumulate: bool = False) -> Tensor:
    entries = x.ravel().at[places.ravel()]
    return (entries.add if accumulate else entries.set)(new.ravel()).reshape(x.shape)


def _unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    windows = np.arange(0, x.shape[axis] - size + 1, step)[:, None] + np.arange(size)
    return np.moveaxis(gather(x, windows, axis), axis % x.ndim + 1, -1)  # type: ignore[type-var]


def _entries(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    """A constant index goes as an array, since it may be a mask, or count from the end."""
    entries: list[Any] = []
    for index in indices:
        fixed = None if index is None else _constant_in(index)
        if fixed is not None and fixed.dtype == bool:
            entries += np.nonzero(fixed)
        elif fixed is not None and (fixed < 0).any():
            entries.append(np.where(fixed < 0, fixed + x.shape[len(entries)], fixed))
        else:
            entries.append(slice(None) if index is None else index)
    return tuple(entries)


def _constant_in(index: Tensor) -> np.ndarray | None:
    node = index.node
    entries: Any = node.attrs.table.array if node.op == "table" else build.uniform_value(node)
    return None if entries is None else np.broadcast_to(entries, index.shape).astype(index.dtype)


def _index_put(x: Tensor, indices: Sequence[Tensor | None], new: Tensor, accumulate: bool = False) -> Tensor:
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype == bool and new.size == 1:
        spread = mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))
        return where(spread, x + new.reshape(()) if accumulate else new.reshape(()), x)
    entries = x.at[_entries(x, indices)]
    return entries.add(new) if accumulate else entries.set(new)


def _gather(x: Tensor, axis: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    reached = tuple(slice(None if own == axis % x.ndim else size) for own, size in enumerate(index.shape))
    return layers.picked_along(x[reached], index, axis)


RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["index", "_unsafe_index"], lambda x, indices: x[_entries(x, indices)]),
    **dict.fromkeys(["index_put", "_unsafe_index_put"], _index_put),
    "index_select": lambda x, axis, index: gather(x, index.ravel(), axis),
    "index_add": lambda x, axis, index, new, alpha=1: x.at[key_along(x, axis, index)].add(alpha * new),
    "gather": _gather,
    "take": lambda x, places: gather(x.ravel(), places),
    "put": _put,
    "unfold": _unfold,
    "scatter": scatter,
    "scatter_add": scatter_reduce,
    "scatter_reduce": scatter_reduce,
    **dict.fromkeys(["_embedding_bag", "_embedding_bag_forward_only"], embedding_bag),
    "sort": sort,
    "topk": topk,
    "histc": _histogram,
    **dict.fromkeys(
        ["_grouped_mm", "grouped_mm_fallback"], _grouped_product
    ),  # the second is transformers' own
}
