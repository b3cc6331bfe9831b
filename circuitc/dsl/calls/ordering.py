"""Calls that search or sort along an axis. They need a ring with an order, and put NaN where NumPy does."""

from typing import Any

import numpy as np

from circuitc.dsl.calls.movement import flat_or_whole, moveaxis
from circuitc.dsl.calls.piecewise import truth
from circuitc.dsl.calls.reductions import accumulated, rows_first
from circuitc.dsl.convert import Axis, Operand, kind_of
from circuitc.dsl.dispatch import CALLS, require_no_out, traces
from circuitc.dsl.functions import arange, asarray, broadcast_to, gather, maximum, minimum, where
from circuitc.dsl.tensor import Tensor, traced
from circuitc.dsl.tracing import scan
from circuitc.ir.errors import ShapeError


@traces("max", "amax")
def largest(a: Operand, axis: Axis = None, out: None = None, keepdims: bool = False) -> Tensor:
    require_no_out(out)
    return asarray(a).max(axis, keepdims)


@traces("min", "amin")
def smallest(a: Operand, axis: Axis = None, out: None = None, keepdims: bool = False) -> Tensor:
    return traced((-largest(-asarray(a).astype(float), axis, out, keepdims)).node, kind_of(a))


@traces("ptp")
def ptp(a: Operand, axis: Axis = None, out: None = None, keepdims: bool = False) -> Tensor:
    return largest(a, axis, out, keepdims) - smallest(a, axis, out, keepdims)


@traces("argmax")
def argmax(a: Operand, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> Tensor:
    rows = rows_first(asarray(a), axis, keepdims)
    positions = arange(len(rows)).reshape(-1, *[1] * (rows.ndim - 1))
    return smallest(where((rows == largest(rows, 0, out)) | (rows != rows), positions, len(rows)), 0)


@traces("argmin")
def argmin(a: Operand, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> Tensor:
    return argmax(-asarray(a).astype(float), axis, out, keepdims=keepdims)


@traces("count_nonzero")
def count_nonzero(a: Operand, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return truth(a).sum(axis, keepdims)


@traces("any")
def any_true(a: Operand, axis: Axis = None, out: None = None, keepdims: bool = False) -> Tensor:
    require_no_out(out)
    return count_nonzero(a, axis, keepdims=keepdims) > 0


@traces("all")
def all_true(a: Operand, axis: Axis = None, out: None = None, keepdims: bool = False) -> Tensor:
    return ~any_true(~truth(a), axis, out, keepdims)


CALLS["maximum.reduce"] = lambda array, axis=0, keepdims=False: largest(array, axis, keepdims=keepdims)
CALLS["minimum.reduce"] = lambda array, axis=0, keepdims=False: smallest(array, axis, keepdims=keepdims)
CALLS["maximum.accumulate"] = lambda array, axis=0: accumulated(maximum, array, axis)
CALLS["minimum.accumulate"] = lambda array, axis=0: accumulated(minimum, array, axis)


def _before(first: Tensor, second: Tensor) -> Tensor:
    """The order of sorting, in which NaN comes last."""
    return (first < second) | ((second != second) & (first == first))


def _network(length: int) -> np.ndarray:
    """For each stage of a bitonic sort, the lower and the upper position of the pair that each entry is in.

    Every pair puts its smaller entry first, so one that reaches past the end can be left out.
    """
    own, flips = np.arange(length), []
    for level in range(1, (length - 1).bit_length() + 1):
        flips += [2**level - 1, *(2**bit for bit in reversed(range(level - 1)))]
    partners = own ^ np.array(flips, np.int64)[:, None]
    partners = np.where(partners < length, partners, own)
    return np.stack([np.minimum(own, partners), np.maximum(own, partners), partners], axis=1)


def _sorted(a: Operand, axis: int | None, with_positions: bool) -> Tensor:
    value, axis = flat_or_whole(a, axis)
    rows = moveaxis(value, axis, 0)
    counting = broadcast_to(arange(len(rows)).reshape(-1, *[1] * (rows.ndim - 1)), rows.shape)

    def stage(columns: list[Tensor], pairs: Tensor) -> tuple[list[Tensor], None]:
        (lower, upper, partner), keys = pairs, columns[0]
        swap = _before(keys[upper], keys[lower])
        if with_positions:
            swap |= ~_before(keys[lower], keys[upper]) & (columns[1][upper] < columns[1][lower])
        return [where(swap, column[partner], column) for column in columns], None

    columns = [column.astype(float) for column in ([rows, counting] if with_positions else [rows])]
    if len(rows) > 1:
        columns, _ = scan(stage, columns, _network(len(rows)))
    return traced(moveaxis(columns[-1], 0, axis).node, "i" if with_positions else kind_of(a))


@traces("sort")
def sort(a: Operand, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Tensor:
    return _sorted(a, axis, with_positions=False)


@traces("argsort")
def argsort(
    a: Operand, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Tensor:
    """Always stable."""
    return _sorted(a, axis, with_positions=True)


@traces("median")
def median(a: Operand, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    rows = sort(rows_first(asarray(a), axis, keepdims), 0)
    middle = rows[(len(rows) - 1) // 2 : len(rows) // 2 + 1].mean(0)
    return where(rows[-1] == rows[-1], middle, rows[-1])


@traces("quantile")
def quantile(a: Operand, q: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    rows, shares = sort(rows_first(asarray(a), axis, keepdims), 0), np.asarray(q, float)
    if not ((shares >= 0) & (shares <= 1)).all():
        raise ShapeError(f"a quantile lies from 0 to 1, and a percentile from 0 to 100; got {q} of 1")
    places = shares * (len(rows) - 1)
    lower, upper = rows[np.floor(places).astype(int)], rows[np.ceil(places).astype(int)]
    between = lower + (upper - lower) * (places % 1).reshape(shares.shape + (1,) * (rows.ndim - 1))
    return where(rows[-1] == rows[-1], between, rows[-1])


@traces("percentile")
def percentile(a: Operand, q: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return quantile(a, np.asarray(q, float) / 100, axis, keepdims=keepdims)


@traces("nansum")
def nansum(a: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return where(a == a, a, 0).sum(axis, keepdims)


@traces("nanmean")
def nanmean(a: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return nansum(a, axis, keepdims=keepdims) / (a == a).sum(axis, keepdims)


@traces("searchsorted")
def searchsorted(a: Operand, v: Operand, side: str = "left") -> Tensor:
    edges, points = asarray(a), asarray(v)[..., None]
    if edges.ndim != 1 or side not in ("left", "right"):
        raise ShapeError(f'searchsorted needs a vector and "left" or "right", got {edges.shape} and {side!r}')
    return (_before(edges, points) if side == "left" else ~_before(points, edges)).sum(-1)


@traces("interp")
def interp(
    x: Operand, xp: Operand, fp: Operand, left: Operand | None = None, right: Operand | None = None
) -> Tensor:
    x, knots, heights = asarray(x), asarray(xp), asarray(fp)
    if knots.ndim != 1 or knots.shape != heights.shape or len(knots) < 2:
        raise ShapeError(
            f"interp needs two vectors of one length from 2 up, got {knots.shape} and {heights.shape}"
        )
    piece = searchsorted(knots[1:-1], x, "right")
    x0, x1, y0, y1 = (gather(values, piece + step) for values in (knots, heights) for step in (0, 1))
    inside = where(x == x1, y1, y0 + (y1 - y0) / (x1 - x0) * (x - x0))
    inside = where(x > knots[-1], heights[-1] if right is None else right, inside)
    return where(x < knots[0], heights[0] if left is None else left, inside)
