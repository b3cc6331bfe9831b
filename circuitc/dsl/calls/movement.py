"""Calls that arrange entries and do no arithmetic, so they work in every ring.

Where it can, NumPy's own function says what goes where, by running on positions in place of values.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from circuitc.dsl import functions
from circuitc.dsl.convert import Axis, Operand, holds_traced, to_axes, to_axis
from circuitc.dsl.dispatch import CALLS, traces
from circuitc.dsl.functions import asarray, asindex, broadcast_to, concatenate, gather, where
from circuitc.dsl.tensor import Tensor
from circuitc.ir.errors import ShapeError, TraceError


def _blank(value: Tensor) -> np.ndarray:
    """An array of the same shape that takes no memory."""
    return np.broadcast_to(False, value.shape)


def _same_kind(value: Operand) -> Any:
    """A constant stays an array, so that it can still join indices."""
    return asarray(value) if holds_traced(value) else np.asarray(value)


def along(value: Tensor, axis: int, key: Any) -> Tensor:
    """`value`, indexed on one axis."""
    return value[(slice(None),) * to_axis(axis, value.ndim) + (key,)]


def flat_or_whole(value: Operand, axis: int | None) -> tuple[Tensor, int]:
    """With no axis, NumPy works along the flattened array."""
    value = asarray(value)
    return (value.ravel(), 0) if axis is None else (value, to_axis(axis, value.ndim))


# New shapes and orders of axes


@traces("squeeze")
def squeeze(a: Tensor, axis: Any = None) -> Tensor:
    return a.reshape(np.squeeze(_blank(a), axis).shape)


@traces("expand_dims")
def expand_dims(a: Tensor, axis: Any = 0) -> Tensor:
    return a.reshape(np.expand_dims(_blank(a), axis).shape)


def _at_least(function: Callable[..., np.ndarray], *arrays: Operand) -> Any:
    results = tuple(value.reshape(function(_blank(value)).shape) for value in map(_same_kind, arrays))
    return results[0] if len(results) == 1 else results


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    CALLS[_function.__name__] = functools.partial(_at_least, _function)


def _reordered(function: Callable[..., np.ndarray], value: Tensor, *args: Any) -> Tensor:
    # Each axis is labelled by its length.
    return value.transpose(function(np.broadcast_to(False, range(value.ndim)), *args).shape)


@traces("moveaxis")
def moveaxis(a: Tensor, source: Axis, destination: Axis) -> Tensor:
    return _reordered(np.moveaxis, a, source, destination)


@traces("swapaxes")
def swapaxes(a: Tensor, axis1: int, axis2: int) -> Tensor:
    return _reordered(np.swapaxes, a, axis1, axis2)


@traces("broadcast_arrays")
def broadcast_arrays(*arrays: Operand) -> tuple[Tensor, ...]:
    shape = np.broadcast_shapes(*(asarray(value).shape for value in arrays))
    return tuple(broadcast_to(value, shape) for value in arrays)


@traces("meshgrid")
def meshgrid(*xi: Operand, indexing: str = "xy") -> tuple[Tensor, ...]:
    values = [asarray(value) for value in xi]
    blanks = np.meshgrid(*map(_blank, values), indexing=indexing, sparse=True)  # type: ignore[call-overload]
    return broadcast_arrays(*(value.reshape(blank.shape) for value, blank in zip(values, blanks)))


# Joining and splitting


@traces("hstack")
def hstack(tup: Sequence[Operand]) -> Tensor:
    parts = [_at_least(np.atleast_1d, value) for value in tup]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@traces("vstack")
def vstack(tup: Sequence[Operand]) -> Tensor:
    return concatenate([_at_least(np.atleast_2d, value) for value in tup], 0)


@traces("dstack")
def dstack(tup: Sequence[Operand]) -> Tensor:
    return concatenate([_at_least(np.atleast_3d, value) for value in tup], 2)


@traces("column_stack")
def column_stack(tup: Sequence[Operand]) -> Tensor:
    return concatenate([part.reshape(-1, 1) if part.ndim < 2 else part for part in map(_same_kind, tup)], 1)


@traces("block")
def block(arrays: list[Any]) -> Tensor:
    def depth(part: Any) -> int:
        return 1 + depth(part[0]) if isinstance(part, list) else 0

    def rank(part: Any) -> int:
        return max(map(rank, part)) if isinstance(part, list) else _same_kind(part).ndim

    def joined(part: Any) -> Any:
        if not isinstance(part, list):
            value = _same_kind(part)
            return value.reshape((1,) * (axes - value.ndim) + value.shape)
        if len(set(map(depth, part))) > 1:
            raise ShapeError("the lists of numpy.block must all be nested equally deep")
        return concatenate(list(map(joined, part)), -depth(part))

    axes = max(depth(arrays), rank(arrays))
    return joined(arrays)


def _split(
    function: Callable[..., Any], ary: Tensor, indices_or_sections: Any, axis: int = 0
) -> list[Tensor]:
    pieces = function(np.arange(ary.shape[to_axis(axis, ary.ndim)]), indices_or_sections)
    return [along(ary, axis, slice(piece[0], piece[-1] + 1) if piece.size else slice(0)) for piece in pieces]


CALLS.update(
    split=functools.partial(_split, np.split),
    array_split=functools.partial(_split, np.array_split),
    vsplit=lambda ary, indices_or_sections: _split(np.split, ary, indices_or_sections, 0),
    hsplit=lambda ary, indices_or_sections: _split(np.split, ary, indices_or_sections, min(ary.ndim - 1, 1)),
)


# Repeating, turning and picking


@traces("tile")
def tile(A: Tensor, reps: int | Sequence[int]) -> Tensor:
    counts = np.atleast_1d(reps).tolist()
    counts = [1] * (A.ndim - len(counts)) + counts
    shape = (1,) * (len(counts) - A.ndim) + A.shape
    parted = A.reshape([length for size in shape for length in (1, size)])
    copies = broadcast_to(parted, [length for pair in zip(counts, shape) for length in pair])
    return copies.reshape([count * size for count, size in zip(counts, shape)])


@traces("repeat")
def repeat(a: Operand, repeats: Any, axis: int | None = None) -> Tensor:
    value, axis = flat_or_whole(a, axis)
    return gather(value, np.repeat(np.arange(value.shape[axis]), _fixed(repeats, "repeats")), axis)


@traces("delete")
def delete(arr: Operand, obj: Any, axis: int | None = None) -> Tensor:
    value, axis = flat_or_whole(arr, axis)
    return gather(value, np.delete(np.arange(value.shape[axis]), _fixed(obj, "positions")), axis)


def _fixed(value: Any, what: str) -> Any:
    if holds_traced(value):
        raise TraceError(f"the {what} decide the result's shape, so they cannot be traced")
    return value


@traces("roll")
def roll(a: Operand, shift: Any, axis: Axis = None) -> Tensor:
    value = asarray(a)
    if axis is None:
        return roll(value.ravel(), shift, 0).reshape(value.shape)
    if isinstance(shift, Tensor) and isinstance(axis, int):
        size = value.shape[to_axis(axis, value.ndim)]
        return gather(value, (functions.arange(size) - shift) % size, axis)
    for steps, own in np.broadcast(shift, axis):
        cut = -steps % max(value.shape[to_axis(own, value.ndim)], 1)
        if cut:
            value = concatenate([along(value, own, slice(cut, None)), along(value, own, slice(cut))], own)
    return value


@traces("flip")
def flip(m: Tensor, axis: Axis = None) -> Tensor:
    axes = to_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if own in axes else 1) for own in range(m.ndim))]


@traces("rot90")
def rot90(m: Tensor, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Tensor:
    for _ in range(k % 4):
        m = swapaxes(flip(m, axes[1]), *axes)
    return m


@traces("take")
def take(a: Operand, indices: Operand, axis: int | None = None) -> Tensor:
    return gather(a, indices, axis)


@traces("take_along_axis")
def take_along_axis(arr: Operand, indices: Operand, axis: int | None = -1) -> Tensor:
    value, axis = flat_or_whole(arr, axis)
    if asarray(indices).ndim != value.ndim:
        raise ShapeError(f"take_along_axis needs indices with {value.ndim} axes, like the array")
    key: list[Any] = list(np.indices(value.shape, sparse=True))
    key[axis] = indices
    return value[tuple(key)]


@traces("pad")
def pad(array: Operand, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Tensor:
    value = asarray(array)
    widths = np.broadcast_to(_fixed(pad_width, "widths"), (value.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ShapeError(f"the widths of a padding are integers from 0 up, not {pad_width!r}")
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise TraceError(f"padding is traced for constant, edge, reflect, symmetric and wrap, not {mode!r}")
    fills = np.broadcast_to(np.array(constant_values, object), (value.ndim, 2))
    for axis in np.flatnonzero(widths.any(axis=1)).tolist():
        if mode != "constant":
            value = gather(value, np.pad(np.arange(value.shape[axis]), widths[axis], mode), axis)  # type: ignore[call-overload]
            continue
        before, after = (
            [_filled(value, fill, (*value.shape[:axis], width, *value.shape[axis + 1 :]))] if width else []
            for fill, width in zip(fills[axis], widths[axis].tolist())
        )
        value = concatenate([*before, value, *after], axis)
    return value


# Diagonals, triangles and fresh arrays


@traces("diagonal")
def diagonal(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    square = moveaxis(a, (axis1, axis2), (-2, -1))
    rows, columns = square.shape[-2:]
    positions = np.arange(rows * columns).reshape(rows, columns).diagonal(offset)
    return gather(square.reshape(*square.shape[:-2], rows * columns), positions, -1)


@traces("diag")
def diag(v: Tensor, k: int = 0) -> Tensor:
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ShapeError(f"numpy.diag needs a vector or a matrix, not shape {v.shape}")
    size = len(v) + abs(k)
    return _kept(np.eye(size, k=k, dtype=bool), pad(v, (max(k, 0), max(-k, 0))))


@traces("fill_diagonal")
def fill_diagonal(a: Tensor, val: Operand) -> None:
    if not isinstance(a, Tensor) or a.ndim != 2:
        raise TraceError("numpy.fill_diagonal is traced for a traced matrix; make one with cc.asarray")
    places, values = np.arange(min(a.shape)), asarray(val).ravel()
    a[places, places] = values[places % len(values)]


@traces("copyto")
def copyto(dst: Tensor, src: Operand, *, where: Operand = True) -> None:
    dst[...] = src if where is True else functions.where(where, src, dst)


@traces("tril")
def tril(m: Tensor, k: int = 0) -> Tensor:
    return _kept(np.tril(np.ones(m.shape[-2:], bool), k), m)


@traces("triu")
def triu(m: Tensor, k: int = 0) -> Tensor:
    return _kept(np.triu(np.ones(m.shape[-2:], bool), k), m)


def _kept(mask: np.ndarray, value: Tensor) -> Tensor:
    return where(mask, value, _filled(value, 0, ()))


def _filled(like: Tensor, fill: Any, shape: int | Sequence[int]) -> Tensor:
    """A constant of the same kind as `like`."""
    value = fill if isinstance(fill, Tensor) else asarray(fill)
    if like.dtype.kind in "bi" and not isinstance(fill, Tensor):
        number = like.dtype.type(fill)
        value = asindex(number) if like.node.control else asarray(number)
    elif like.dtype == np.object_:
        value = value.astype(float)
    return broadcast_to(value, shape)


@traces("full_like")
def full_like(a: Tensor, fill_value: Operand, dtype: Any = None, shape: Any = None) -> Tensor:
    like = a if dtype is None else asindex(0).astype(dtype)
    return _laid_out_like(a, _filled(like, fill_value, a.shape if shape is None else shape))


@traces("copy")
def copy(a: Tensor) -> Tensor:
    return _laid_out_like(a, a)


def _laid_out_like(a: Tensor, value: Tensor) -> Tensor:
    result = value.copy()
    result.is_dense = a.is_dense
    return result


@traces("zeros_like", "empty_like")
def zeros_like(a: Tensor, dtype: Any = None, shape: Any = None) -> Tensor:
    return full_like(a, 0, dtype, shape)


@traces("ones_like")
def ones_like(a: Tensor, dtype: Any = None, shape: Any = None) -> Tensor:
    return full_like(a, 1, dtype, shape)


CALLS.update(
    shape=lambda a: a.shape,
    ndim=lambda a: a.ndim,
    size=lambda a, axis=None: np.size(_blank(a), axis),
    astype=lambda x, dtype, copy=True: x.astype(dtype, copy),
    ravel=lambda a, order="C": a.ravel(order),
    reshape=lambda a, shape, order="C": a.reshape(shape, order=order),
    transpose=lambda a, axes=None: a.transpose(axes),
    matrix_transpose=lambda x: swapaxes(x, -1, -2),
    broadcast_to=lambda array, shape: broadcast_to(array, shape),
    concatenate=lambda arrays, axis=0: concatenate(arrays, axis),
    stack=lambda arrays, axis=0: functions.stack(arrays, axis),
    unstack=lambda x, axis=0: tuple(moveaxis(x, axis, 0)),
    flipud=lambda m: flip(m, 0),
    fliplr=lambda m: flip(m, 1),
    append=lambda arr, values, axis=None: concatenate([arr, values], axis),
)
