"""NumPy's indexing rules, in terms of slices, gathers and scatters."""

import math
from typing import Any

import numpy as np

from circuitc.dsl import lookup
from circuitc.dsl.arithmetic import choose
from circuitc.dsl.convert import Traced, broadcast_together, holds_traced, kind_of, to_node, to_positions
from circuitc.ir import build
from circuitc.ir.errors import IndexRangeError, ShapeError, TraceError
from circuitc.ir.node import Node, make
from circuitc.ir.ops import Shape

# What a key says about one axis. None is a new axis of length 1, and so is a boolean, which then indexes it.
Entry = None | bool | int | slice | np.ndarray | Node

NO_SHAPE = (
    "a traced mask cannot pick entries, because the result's shape would depend on its values; "
    "keep the shape with cc.where(mask, x, 0), or use mask.astype(int) for the positions 0 and 1"
)
ONE_VALUE = (
    "how many entries a traced mask picks depends on the values, so they all take one value; "
    "write x[...] = cc.where(mask, values, x)"
)


def index(node: Node, key: Any) -> Node:
    return _indexed(node, *_parsed(key, node.shape))


def take(node: Node, positions: Any, axis: int) -> Node:
    """Booleans count as the positions 0 and 1 here, as in `numpy.take`."""
    entry = _array_entry(positions)
    return _gathered(node, {axis: _positions(entry, node.shape[axis])}, in_place=True)


def added(node: Node, key: Any, values: Node) -> Node:
    """`node` with `values` added at `key`. A position that is named twice gains twice."""
    targets = index(_numbered(node.shape), key)
    values = fitted(values, targets.shape)
    if not targets.control:
        return build.reshape(
            lookup.updated(_flat(node), _flat(targets), _flat(values), replace=False), node.shape
        )
    return build.add(node, _scattered(values, targets, node.shape))


def replaced(node: Node, key: Any, values: Node) -> Node:
    """`node` with `values` at `key`. Where a position is named twice, the last value stays."""
    entries, in_place = _parsed(key, node.shape)
    targets = _indexed(_numbered(node.shape), entries, in_place)
    values = fitted(values, targets.shape)
    if not targets.control:
        return build.reshape(
            lookup.updated(_flat(node), _flat(targets), _flat(values), replace=True), node.shape
        )
    if not any(isinstance(entry, Node) for entry in entries):
        sources = np.arange(node.size).reshape(node.shape)
        sources[key] = node.size + np.arange(values.size).reshape(values.shape)
        both = build.concat([_flat(node), _flat(values)], 0)
        return build.gather(both, build.table(sources, control=True))
    stays = build.broadcast(_is_last(node.shape, entries, in_place), targets.shape)
    untouched = build.logical_not(_scattered(stays, targets, node.shape))
    return build.add(build.mask(node, untouched), _scattered(build.mask(values, stays), targets, node.shape))


def replaced_where(node: Node, mask: Node, values: Node) -> Node:
    """`node[mask] = values`, for a traced mask. Each place gets the same values."""
    rank = len(mask.shape)
    if math.prod(values.shape[: max(len(values.shape) - len(node.shape) + rank, 0)]) != 1:
        raise TraceError(ONE_VALUE)
    return chosen_where(node, mask, build.broadcast(fitted(values, node.shape[rank:]), node.shape))


def chosen_where(node: Node, mask: Node, values: Node) -> Node:
    """`node[mask] = values[mask]`."""
    rank = len(mask.shape)
    if mask.shape != node.shape[:rank]:
        raise IndexRangeError(f"a boolean mask of shape {mask.shape} does not fit shape {node.shape}")
    spread = build.broadcast(build.reshape(mask, mask.shape + (1,) * (len(node.shape) - rank)), node.shape)
    return choose(spread, values, node)


def is_basic(key: Any) -> bool:
    """Whether NumPy gives a view for this key."""
    parts = key if isinstance(key, tuple) else (key,)
    return all(may_be_basic(part) and not isinstance(part, Traced) for part in parts)


def picks_rows(key: Any) -> bool:
    """Whether a basic key leaves no gaps between the entries."""
    return isinstance(key, int | np.integer) or (isinstance(key, slice) and key.step in (None, 1))


def may_be_basic(part: Any) -> bool:
    """A traced scalar may stand for an integer, or for an array without axes."""
    if isinstance(part, Traced):
        return not part.node.shape
    return part is Ellipsis or (isinstance(part, int | np.integer | slice | None) and type(part) is not bool)


def _flat(node: Node) -> Node:
    return build.reshape(node, (node.size,))


def _numbered(shape: Shape) -> Node:
    return build.reshape(build.iota(math.prod(shape)), shape)


def fitted(values: Node, shape: Shape) -> Node:
    while len(values.shape) > len(shape) and values.shape[0] == 1:
        values = build.reshape(values, values.shape[1:])
    return build.broadcast(values, shape)


def _scattered(values: Node, targets: Node, shape: Shape) -> Node:
    return build.reshape(build.scatter(_flat(values), _flat(targets), math.prod(shape)), shape)


def _is_last(shape: Shape, entries: list[Entry], in_place: bool) -> Node:
    """Whether no later entry of the key's arrays names the same position. Sliced axes get length 1."""
    reading = [entry for entry in entries if not isinstance(entry, bool | None)]
    cells = tuple(1 if isinstance(entry, slice) else size for entry, size in zip(reading, shape))
    whole = [slice(None) if isinstance(entry, slice) else entry for entry in entries]
    named = _indexed(_numbered(cells), whole, in_place)
    pairs = (named.size, named.size)
    rows, order = (build.broadcast(_flat(n), pairs) for n in (named, _numbered(named.shape)))
    same = make("equal", (rows, build.transpose(rows, (1, 0))))
    later = make("less", (build.transpose(order, (1, 0)), order))
    return build.reshape(build.logical_not(build.reduce("sum", build.mul(same, later), [1])), named.shape)


def _parsed(key: Any, shape: Shape) -> tuple[list[Entry], bool]:
    """One entry for each axis, and whether the arrays among them stand side by side in the key."""
    parts = [_checked(part) for part in (key if isinstance(key, tuple) else (key,))]
    spare = len(shape) - sum(map(_axes_read, parts))
    ellipses = sum(part is Ellipsis for part in parts)
    if spare < 0 or ellipses > 1:
        raise ShapeError(f"too many indices for shape {shape}")
    entries: list[Entry] = []
    axis = 0
    for part in parts if ellipses else [*parts, Ellipsis]:
        if part is Ellipsis:
            entries += [slice(None)] * spare
            axis += spare
        elif isinstance(part, np.ndarray) and part.dtype == bool:
            if part.shape != shape[axis : axis + part.ndim]:
                raise IndexRangeError(
                    f"a boolean mask of shape {part.shape} does not fit shape {shape} from axis {axis} on"
                )
            entries += np.nonzero(part)
        else:
            entries.append(part)
        axis += _axes_read(part)
    # An ellipsis parts two arrays even where it stands for no axis.
    places = [i for i, part in enumerate(parts) if not (part is Ellipsis or isinstance(part, slice | None))]
    return entries, not places or places[-1] - places[0] == len(places) - 1


def _checked(part: Any) -> Any:
    if part is None or part is Ellipsis or type(part) in (int, bool, slice):
        return part
    if holds_traced(part) and kind_of(part) == "b":
        raise TraceError(NO_SHAPE)
    entry = _array_entry(part)
    return entry.item() if isinstance(entry, np.ndarray) and not entry.ndim else entry


def _array_entry(part: Any) -> np.ndarray | Node:
    if holds_traced(part):
        return to_positions(part)
    if isinstance(part, list | tuple | range):
        to_node(part)  # refuses rows of different lengths
    array = np.asarray(part)
    if array.size == 0 and not isinstance(part, np.ndarray):
        return array.astype(np.int64)
    if array.dtype.kind not in "biu":
        raise TraceError(f"cannot index with {part!r}; use integers, slices or arrays of integers")
    return array


def _axes_read(part: Any) -> int:
    if part is None or part is Ellipsis or isinstance(part, bool):
        return 0
    return part.ndim if isinstance(part, np.ndarray) and part.dtype == bool else 1


def _indexed(node: Node, entries: list[Entry], in_place: bool) -> Node:
    has_arrays = any(isinstance(entry, bool | np.ndarray | Node) for entry in entries)
    arrays: dict[int, Node] = {}
    axis = 0
    for entry in entries:
        if entry is None or isinstance(entry, bool):
            node = build.reshape(node, (*node.shape[:axis], 1, *node.shape[axis:]))
            if entry is not None:
                arrays[axis] = build.iota(int(entry))
        elif isinstance(entry, slice):
            node = _sliced(node, axis, entry)
        elif isinstance(entry, int) and not has_arrays:
            size = node.shape[axis]
            if not -size <= entry < size:
                raise _outside(entry, size)
            node = build.select(node, axis, entry % size)
            continue
        else:
            arrays[axis] = _positions(entry, node.shape[axis])
        axis += 1
    return _gathered(node, arrays, in_place) if arrays else node


def _outside(position: int, size: int) -> IndexRangeError:
    return IndexRangeError(f"index {position} is outside an axis of length {size}")


def _positions(entry: int | np.ndarray | Node, size: int) -> Node:
    if isinstance(entry, Node):
        return entry
    positions = np.asarray(entry)
    outside = (positions < -size) | (positions >= size)
    if np.any(outside):
        raise _outside(positions[outside].flat[0], size)
    positions = positions.astype(np.int64)
    return build.table(np.where(positions < 0, positions + size, positions), control=True)


def _sliced(node: Node, axis: int, entry: slice) -> Node:
    if any(isinstance(bound, Traced) for bound in (entry.start, entry.stop, entry.step)):
        raise TraceError(
            "a slice needs fixed bounds; for a sequence's true length keep the padding, "
            "and use cc.where(cc.arange(n) < length, x, 0) or the length= argument in cc.nn"
        )
    try:
        positions = range(*entry.indices(node.shape[axis]))
    except (TypeError, ValueError) as error:
        raise TraceError(f"cannot index with {entry}: {error}") from None
    if not positions:
        return build.slice_(node, axis, 0, 0)
    if positions.step == 1:
        return build.slice_(node, axis, positions.start, positions.stop)
    return take(node, np.array(positions), axis)


def _merged(node: Node, indices: tuple[Node, ...]) -> tuple[Node, tuple[Node, ...]]:
    """The indexed axes as one, where picking along the first alone would give more than there was."""
    lengths = node.shape[: len(indices)]
    if len(indices) == 1 or indices[0].size <= lengths[0] or not all(index.control for index in indices):
        return node, indices
    flat = build.full(0, indices[0])
    for index, length in zip(indices, lengths):
        checked = build.gather(build.iota(length), index)  # each keeps its own range check
        flat = build.add(build.scale(length, flat), checked)
    return build.reshape(node, (math.prod(lengths), *node.shape[len(indices) :])), (flat,)


def _gathered(node: Node, arrays: dict[int, Node], in_place: bool) -> Node:
    """The new axes replace the indexed ones if `in_place`, and otherwise come first."""
    axes = list(arrays)
    indices = broadcast_together(list(arrays.values()))
    rank = len(indices[0].shape)
    node = build.transpose(node, axes + [axis for axis in range(len(node.shape)) if axis not in arrays])
    node, indices = _merged(node, indices)
    for position, positions in enumerate(indices):
        node = lookup.gather(node, positions, batch=rank if position else 0)
    before = axes[0] if in_place else 0
    order = [*range(rank, rank + before), *range(rank), *range(rank + before, len(node.shape))]
    return build.transpose(node, order)
