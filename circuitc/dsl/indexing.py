"""NumPy's indexing rules, in terms of slices and gathers."""

from typing import Any

import numpy as np

from circuitc.dsl.convert import Traced, broadcast_together, to_index
from circuitc.ir import build
from circuitc.ir.errors import IndexRangeError, ShapeError, TraceError
from circuitc.ir.node import Node


def index(node: Node, key: Any) -> Node:
    entries = _normalised(key if isinstance(key, tuple) else (key,), node.shape)
    has_arrays = any(isinstance(entry, Traced | np.ndarray) for entry in entries)
    arrays: dict[int, Node] = {}
    axis = 0
    for entry in entries:
        if entry is None:
            node = build.reshape(node, (*node.shape[:axis], 1, *node.shape[axis:]))
        elif isinstance(entry, slice):
            node = _sliced(node, axis, entry)
        elif has_arrays:
            arrays[axis] = _positions(entry, node.shape[axis])
        else:
            node = build.select(node, axis, int(_wrapped(np.asarray(entry), node.shape[axis])))
            continue
        axis += 1
    return _gathered(node, arrays) if arrays else node


def take(node: Node, positions: Any, axis: int) -> Node:
    return _gathered(node, {axis: _positions(positions, node.shape[axis])})


def _normalised(key: tuple[Any, ...], shape: tuple[int, ...]) -> list[Any]:
    """The key with its ellipsis spelled out, and lists and boolean masks as arrays of positions."""
    entries: list[Any] = []
    for entry in key:
        if isinstance(entry, list | tuple | range | np.ndarray):
            array = np.asarray(entry)
            entries += np.nonzero(array) if array.dtype == bool else [array]
        elif entry is None or entry is Ellipsis or isinstance(entry, slice | Traced | int | np.integer):
            entries.append(entry)
        else:
            raise TraceError(f"cannot index with {entry!r}; use integers, slices or arrays of integers")
    spare = len(shape) - sum(entry is not None and entry is not Ellipsis for entry in entries)
    ellipses = [position for position, entry in enumerate(entries) if entry is Ellipsis]
    if spare < 0 or len(ellipses) > 1:
        raise ShapeError(f"too many indices for shape {shape}")
    if ellipses:
        entries[ellipses[0] : ellipses[0] + 1] = [slice(None)] * spare
    return entries


def _wrapped(positions: np.ndarray, size: int) -> np.ndarray:
    outside = (positions < -size) | (positions >= size)
    if outside.any():
        raise IndexRangeError(f"index {positions[outside].flat[0]} is outside an axis of length {size}")
    return np.where(positions < 0, positions + size, positions)


def _positions(entry: Any, size: int) -> Node:
    if isinstance(entry, Traced) or np.asarray(entry).dtype.kind not in "iu":
        return to_index(entry)
    return to_index(_wrapped(np.asarray(entry, np.int64), size))


def _sliced(node: Node, axis: int, entry: slice) -> Node:
    if any(isinstance(bound, Traced) for bound in (entry.start, entry.stop, entry.step)):
        raise TraceError(
            "a slice needs fixed bounds; for a sequence's true length keep the padding, "
            "and use cc.where(cc.arange(n) < length, x, 0) or the length= argument in cc.nn"
        )
    positions = range(*entry.indices(node.shape[axis]))
    if not positions:
        return build.slice_(node, axis, 0, 0)
    if positions.step == 1:
        return build.slice_(node, axis, positions.start, positions.stop)
    return take(node, np.array(positions), axis)


def _gathered(node: Node, arrays: dict[int, Node]) -> Node:
    axes = list(arrays)
    indices = broadcast_together(list(arrays.values()))
    rank = len(indices[0].shape)
    node = build.transpose(node, axes + [axis for axis in range(len(node.shape)) if axis not in arrays])
    for position, positions in enumerate(indices):
        node = build.gather(node, positions, batch=rank if position else 0)
    # As in NumPy, the new axes replace indexed ones that are adjacent, and otherwise come first.
    before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    order = [*range(rank, rank + before), *range(rank), *range(rank + before, len(node.shape))]
    return build.transpose(node, order)
