"""Calls that sum or multiply along axes."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from circuitc.dsl import functions
from circuitc.dsl.calls.movement import along, flat_or_whole, moveaxis, ones_like, pad
from circuitc.dsl.convert import Axis, Operand, to_axes, to_axis
from circuitc.dsl.dispatch import CALLS, require_no_out, traces
from circuitc.dsl.functions import asarray, broadcast_to, concatenate
from circuitc.dsl.tensor import Tensor
from circuitc.dsl.tracing import scan
from circuitc.ir.errors import ShapeError, TraceError


def _numbers(value: Operand, dtype: Any = None, out: None = None) -> Tensor:
    """Booleans count as 0 and 1."""
    require_no_out(out)
    value = asarray(value) if dtype is None else asarray(value).astype(dtype)
    return 1 * value


def rows_first(value: Tensor, axis: Axis, keepdims: bool = False) -> Tensor:
    """The reduced axes merged into a first one. The rest have the shape of the result."""
    axes = sorted(to_axes(axis, value.ndim))
    others = [own for own in range(value.ndim) if own not in axes]
    kept = [1 if own in axes else value.shape[own] for own in (range(value.ndim) if keepdims else others)]
    return value.transpose(axes + others).reshape(math.prod(value.shape[own] for own in axes), *kept)


@traces("sum")
def total(
    a: Operand, axis: Axis = None, dtype: Any = None, out: None = None, keepdims: bool = False
) -> Tensor:
    require_no_out(out)
    return asarray(a).sum(axis, keepdims, dtype=dtype)


@traces("mean")
def mean(
    a: Operand, axis: Axis = None, dtype: Any = None, out: None = None, keepdims: bool = False
) -> Tensor:
    require_no_out(out)
    return asarray(a).mean(axis, keepdims, dtype=dtype)


@traces("prod")
def prod(
    a: Operand, axis: Axis = None, dtype: Any = None, out: None = None, keepdims: bool = False
) -> Tensor:
    """By halves, so that the depth is logarithmic and the gradient needs no division."""
    factors = rows_first(_numbers(a, dtype, out), axis, keepdims)
    if not len(factors):
        return ones_like(factors, shape=factors.shape[1:])
    while len(factors) > 1:
        half, odd = divmod(len(factors), 2)
        products = factors[:half] * factors[half : 2 * half]
        factors = concatenate([products, factors[-1:]]) if odd else products
    return factors[0]


def accumulated(join: Callable[[Tensor, Tensor], Tensor], a: Operand, axis: int | None) -> Tensor:
    value, axis = flat_or_whole(a, axis)
    rows = moveaxis(value, axis, 0)
    if len(rows) < 2:
        return value

    def accumulate(total: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
        total = join(total, row)
        return total, total

    return moveaxis(concatenate([rows[:1], scan(accumulate, rows[0], rows[1:])[1]]), 0, axis)


@traces("cumsum")
def cumsum(a: Operand, axis: int | None = None, dtype: Any = None, out: None = None) -> Tensor:
    return accumulated(Tensor.__add__, _numbers(a, dtype, out), axis)


@traces("cumprod")
def cumprod(a: Operand, axis: int | None = None, dtype: Any = None, out: None = None) -> Tensor:
    # A loop carries no more than 64 bits of an index, so the products are taken in the ring.
    return accumulated(Tensor.__mul__, _numbers(a, dtype, out).astype(float), axis)


def _cumulative(
    running: Callable[..., Tensor],
    start: int,
    x: Operand,
    *,
    axis: int | None = None,
    dtype: Any = None,
    include_initial: bool = False,
) -> Tensor:
    if axis is None and asarray(x).ndim > 1:
        raise ShapeError("a cumulative sum or product of a matrix needs an axis")
    result = running(x, axis, dtype)
    widths = [
        (int(include_initial and own == to_axis(axis or 0, result.ndim)), 0) for own in range(result.ndim)
    ]
    return pad(result, widths, constant_values=start)


CALLS["cumulative_sum"] = functools.partial(_cumulative, cumsum, 0)
CALLS["cumulative_prod"] = functools.partial(_cumulative, cumprod, 1)


@traces("var")
def var(
    a: Operand, axis: Axis = None, dtype: Any = None, out: None = None, ddof: int = 0, keepdims: bool = False
) -> Tensor:
    if dtype is not None and np.dtype(dtype).kind in "biu":
        raise TraceError(f"a variance cannot be taken in {np.dtype(dtype)}; leave out the dtype")
    value = _numbers(a, dtype, out)
    count = math.prod(value.shape[own] for own in to_axes(axis, value.ndim))
    if count <= ddof:
        raise ShapeError(f"a variance with ddof={ddof} needs more than {ddof} entries, got {count}")
    deviations = value - value.mean(axis, keepdims=True)
    return (deviations * deviations.conj()).real.sum(axis, keepdims) / (count - ddof)


@traces("std")
def std(
    a: Operand, axis: Axis = None, dtype: Any = None, out: None = None, ddof: int = 0, keepdims: bool = False
) -> Tensor:
    return functions.sqrt(var(a, axis, dtype, out, ddof, keepdims))


@traces("average")
def average(
    a: Operand, axis: Axis = None, weights: Operand | None = None, *, keepdims: bool = False
) -> Tensor:
    value = asarray(a)
    if weights is None:
        return value.mean(axis, keepdims)
    weights = asarray(weights)
    if weights.shape != value.shape:
        if not isinstance(axis, int) or weights.shape != (value.shape[to_axis(axis, value.ndim)],):
            raise ShapeError(f"weights of shape {weights.shape} do not fit axis {axis} of {value.shape}")
        weights = weights.reshape(-1, *[1] * (value.ndim - 1 - to_axis(axis, value.ndim)))
    return (value * weights).sum(axis, keepdims) / broadcast_to(weights, value.shape).sum(axis, keepdims)


@traces("cov")
def cov(m: Operand, *, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Tensor:
    value = asarray(m)
    if value.ndim not in (1, 2):
        raise ShapeError(f"numpy.cov needs a vector or a matrix, not shape {value.shape}")
    rows = value[None] if value.ndim == 1 else value if rowvar else value.T
    deviations = rows - rows.mean(1, keepdims=True)
    lost = ddof if ddof is not None else 0 if bias else 1
    return (deviations @ deviations.T.conj() / (rows.shape[1] - lost)).squeeze()


@traces("corrcoef")
def corrcoef(x: Operand, *, rowvar: bool = True) -> Tensor:
    covariance = cov(x, rowvar=rowvar)
    if not covariance.ndim:
        return covariance / covariance
    scales = functions.rsqrt(covariance.diagonal())
    return covariance * scales * scales[:, None]


@traces("gradient")
def gradient(f: Tensor, spacing: Operand = 1, *, axis: Axis = None) -> Tensor | tuple[Tensor, ...]:
    """Central differences, and one-sided ones at the ends."""
    if asarray(spacing).ndim:
        raise TraceError(
            "numpy.gradient is traced for one even spacing; the nearest call for others is numpy.diff"
        )
    slopes = []
    for own in to_axes(axis, f.ndim):
        if f.shape[own] < 2:
            raise ShapeError(f"numpy.gradient needs two entries along axis {own} of shape {f.shape}")
        rows = moveaxis(f, own, 0)
        steps = [rows[1:2] - rows[:1], (rows[2:] - rows[:-2]) / 2, rows[-1:] - rows[-2:-1]]
        slopes.append(moveaxis(concatenate(steps), 0, own) / spacing)
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@traces("diff")
def diff(
    a: Operand, n: int = 1, axis: int = -1, prepend: Operand | None = None, append: Operand | None = None
) -> Tensor:
    value = asarray(a)
    if n < 0:
        raise ShapeError(f"the order of a difference is 0 or more, not {n}")
    if n and (prepend is not None or append is not None):
        edge = list(value.shape)
        edge[to_axis(axis, value.ndim)] = 1
        parts = [asarray(part) for part in (prepend, value, append) if part is not None]
        value = concatenate([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = along(value, axis, slice(1, None)), along(value, axis, slice(-1))
        value = later != earlier if value.dtype == np.bool_ else later - earlier
    return value


@traces("trapezoid")
def trapezoid(y: Operand, x: Operand | None = None, dx: Operand = 1, axis: int = -1) -> Tensor:
    heights = moveaxis(_numbers(y), axis, -1)
    if x is not None:
        dx = diff(x) if asarray(x).ndim == 1 else moveaxis(diff(x, axis=axis), axis, -1)
    return ((heights[..., 1:] + heights[..., :-1]) * dx).sum(-1) * Fraction(1, 2)


CALLS["add.reduce"] = lambda array, axis=0, keepdims=False: total(array, axis, keepdims=keepdims)
CALLS["multiply.reduce"] = lambda array, axis=0, keepdims=False: prod(array, axis, keepdims=keepdims)
CALLS["logaddexp.reduce"] = lambda array, axis=0, keepdims=False: functions.logsumexp(array, axis, keepdims)
CALLS["add.accumulate"] = lambda array, axis=0: cumsum(array, axis)
CALLS["multiply.accumulate"] = lambda array, axis=0: cumprod(array, axis)
