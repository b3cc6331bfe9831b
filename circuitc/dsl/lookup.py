"""Gathering and scattering at positions that were worked out from values, as `argmax` gives them.

Such a position differs from point to point of a batch, so it is compared with every position of the axis.
One that is out of range gives NaN, or in fractions an error.
"""

import math

from circuitc.dsl.integers import lifted
from circuitc.ir import build
from circuitc.ir.errors import LimitError
from circuitc.ir.node import Node, make

MOST_COMPARISONS = 2**30


def _hits(positions: Node, size: int) -> Node:
    """A last axis of `size` entries, which is 1 at each position. Negative ones count from the end."""
    shape = (*positions.shape, size)
    if math.prod(shape) > MOST_COMPARISONS:
        raise LimitError(
            f"{positions.size:,} positions that depend on values, in an axis of {size:,}, take more than "
            f"{MOST_COMPARISONS:,} comparisons; pass them as a cc.Index input"
        )
    wrapped = build.formula(lambda at: at.gate("below", 0).gate("select", at + size, at), positions)
    each = build.broadcast(build.reshape(wrapped, (*positions.shape, 1)), shape)
    return build.gate("equals", each, build.broadcast(lifted(build.iota(size)), shape))


def _with_axes(node: Node, shape: tuple[int, ...]) -> Node:
    """Broadcast along new last axes."""
    return build.broadcast(build.reshape(node, node.shape + (1,) * (len(shape) - len(node.shape))), shape)


def _where(hits: Node, values: Node) -> Node:
    return build.gate("select", hits, values, build.full(0, values))


def gather(source: Node, positions: Node, batch: int) -> Node:
    """As `build.gather`, where `batch` is 0 or spans all axes of the positions."""
    if positions.control:
        return build.gather(source, positions, batch)
    axis, hits = len(positions.shape), _hits(positions, source.shape[batch])
    shape = hits.shape + source.shape[batch + 1 :]
    found = build.reduce(
        "sum", _where(_with_axes(hits, shape), build.broadcast(lifted(source), shape)), [axis]
    )
    return build.gate("div", found, _with_axes(build.reduce("sum", hits, [axis]), found.shape))


def updated(target: Node, positions: Node, values: Node, replace: bool) -> Node:
    """The vector `target`, with a vector of values added at the positions, or put there."""
    hits = _hits(positions, target.size)
    target, values = lifted(target), _with_axes(lifted(values), hits.shape)
    if replace:
        turns = _where(hits, _with_axes(lifted(build.iota(positions.size)), hits.shape))
        hits = _where(hits, build.gate("equals", turns, build.spread("max", turns, [0])))
        target = build.gate("select", build.reduce("sum", hits, [0]), build.full(0, target), target)
    result = build.add(target, build.reduce("sum", _where(hits, values), [0]))
    # The positions come from `gather`, so one that was out of range is NaN, and this passes that on.
    flaw = build.reduce("sum", make("stop_gradient", (build.sub(positions, positions),)), [0])
    return build.add(result, build.broadcast(flaw, result.shape))
