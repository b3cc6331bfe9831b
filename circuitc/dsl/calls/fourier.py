"""`numpy.fft`, by Cooley and Tukey's method. In a prime field it is the number-theoretic transform."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from circuitc.dsl import complex_parts
from circuitc.dsl.calls.movement import along, flip, moveaxis, pad, roll
from circuitc.dsl.convert import Operand, to_axes, to_axis, to_ring
from circuitc.dsl.dispatch import CALLS, traces
from circuitc.dsl.functions import asarray, broadcast_to, concatenate, einsum, rsqrt, stack
from circuitc.dsl.tensor import Tensor, gate, traced
from circuitc.ir.errors import InputError, LimitError, ShapeError

_RADIX = 4
_FEWEST_TO_FOLD = 8  # columns with the same twiddle factors, which then join the small transform's matrix
LARGEST_FACTOR = 2048  # a prime factor of the length takes a square matrix of that size


def _radix(length: int) -> int:
    small = [factor for factor in range(2, _RADIX + 1) if length % factor == 0]
    if small:
        return small[-1]
    factor = next((own for own in range(5, math.isqrt(length) + 1) if length % own == 0), length)
    if factor > LARGEST_FACTOR:
        raise LimitError(
            f"a transform's length may have prime factors up to {LARGEST_FACTOR:,}, not {factor:,}; pad it "
            "with n=scipy.fft.next_fast_len(length)"
        )
    return factor


def _stages(values: Tensor, sign: int, stage: Callable[[Tensor, np.ndarray, np.ndarray], Tensor]) -> Tensor:
    """Stockham's order, for `values` of shape (..., n). Each stage takes (..., radix, rest, done) to
    (..., rest, radix, done), given the exponents of its small transform and of its twiddle factors.
    """
    *outer, length = values.shape
    rest, done = length, 1
    while rest > 1:
        radix = _radix(rest)
        rest //= radix
        small = sign * np.outer(np.arange(radix), np.arange(radix)) * (length // radix) % length
        twiddles = sign * np.outer(np.arange(rest), np.arange(radix)) * done % length
        values = stage(values.reshape(*outer, radix, rest, done), small, twiddles[:, :, None])
        done *= radix
    return values.reshape(*outer, length)


def _in_pairs(pair: Tensor, sign: int) -> Tensor:
    """For real and imaginary parts, of shape (rows, 2, n)."""
    length, one = pair.shape[-1], gate("cos", 0).real  # which intervals widen, to hold the true cosines

    def wave(exponents: np.ndarray) -> np.ndarray:
        quarters, rest = np.divmod(4 * exponents, length)  # so that 0 and ±1 are exact
        angle = rest * (2 * np.arctan(np.longdouble(1)) / length)
        unit = (np.cos(angle).astype(float) + 1j * np.sin(angle).astype(float)) * np.array([1, 1j, -1, -1j])[
            quarters
        ]
        return np.array([[unit.real, -unit.imag], [unit.imag, unit.real]])

    def stage(values: Tensor, small: np.ndarray, twiddles: np.ndarray) -> Tensor:
        if values.shape[-1] >= max(_FEWEST_TO_FOLD, len(small)):
            return einsum("pqrkj,bqjrd->bprkd", one * wave((small + twiddles) % length), values)
        mixed, turn = einsum("pqjk,bqjrd->bprkd", one * wave(small), values), wave(twiddles)
        real, imaginary = (broadcast_to(mixed[:, part : part + 1], mixed.shape) * one for part in (0, 1))
        return real * turn[:, 0] + imaginary * turn[:, 1] if len(twiddles) > 1 else mixed

    return _stages(pair, sign, stage)


def _in_field(rows: Tensor, sign: int) -> Tensor:
    def stage(values: Tensor, small: np.ndarray, twiddles: np.ndarray) -> Tensor:
        if values.shape[-1] >= max(_FEWEST_TO_FOLD, len(small)):
            return einsum("rkj,bjrd->brkd", gate("unity", small + twiddles, rows.shape[-1]), values)
        mixed = einsum("jk,bjrd->brkd", gate("unity", small, rows.shape[-1]), values)
        return mixed * gate("unity", twiddles, rows.shape[-1]) if len(twiddles) > 1 else mixed

    return _stages(rows, sign, stage)


def _resized(value: Tensor, length: int) -> Tensor:
    """Cut, or padded with zeros, along the last axis."""
    if not isinstance(length, int | np.integer) or length < 1:
        raise ShapeError(f"a transform needs a length of at least 1, not {length!r}")
    missing = max(length - value.shape[-1], 0)
    return pad(value[..., :length], [(0, 0)] * (value.ndim - 1) + [(0, missing)])


def _last(a: Operand, axis: int) -> Tensor:
    value = traced(to_ring(a))
    return moveaxis(value, to_axis(axis, value.ndim), -1)


def _transform(
    sign: int, a: Operand, n: int | None = None, axis: int = -1, norm: str | None = None
) -> Tensor:
    if norm not in (None, "backward", "ortho", "forward"):
        raise InputError(f'the norm of a transform is "backward", "ortho" or "forward", not {norm!r}')
    value = _last(a, axis)
    value = _resized(value, value.shape[-1] if n is None else n)
    length = value.shape[-1]
    real, imaginary = (
        Tensor(own).reshape(value.size // length, length) for own in complex_parts.parts(value.node)
    )
    # As in `by_order`, each way's operands pass through the gate, so that its derivatives go when it does.
    pair = _in_pairs(gate("by_order", stack([real, imaginary], 1), 0), sign)
    residues = _in_field(gate("by_order", 0, real), sign)
    results = [gate("by_order", pair[:, 0], residues), gate("by_order", pair[:, 1], 0)]
    if norm == "ortho":
        results = [part * rsqrt(length) for part in results]
    elif (norm == "forward") == (sign < 0):
        results = [part * Fraction(1, length) for part in results]
    whole = traced(complex_parts.joined(*(part.reshape(value.shape).node for part in results)))
    return moveaxis(whole, -1, axis)


fft, ifft = functools.partial(_transform, -1), functools.partial(_transform, 1)


def _requiring_order(value: Tensor) -> Tensor:
    """Half of a spectrum is enough only where numbers have conjugates, and this refuses other rings."""
    return value * gate("cos", 0)


@traces("fft.rfft")
def rfft(a: Operand, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    whole = fft(_requiring_order(asarray(a).real), n, axis, norm)
    return along(whole, axis, slice(whole.shape[axis] // 2 + 1))


@traces("fft.irfft")
def irfft(a: Operand, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    half = _last(a, axis)
    length = 2 * (half.shape[-1] - 1) if n is None else n
    half = _resized(half, length // 2 + 1 if length > 0 else length)
    whole = concatenate([half, flip(half[..., 1 : (length + 1) // 2], -1).conj()], -1)
    return moveaxis(_requiring_order(ifft(whole, norm=norm).real), -1, axis)


def _sizes(
    value: Tensor, s: Sequence[int] | None, axes: Sequence[int] | None
) -> list[tuple[int | None, int]]:
    chosen = to_axes(range(-len(s), 0) if axes is None and s is not None else axes, value.ndim)
    if s is not None and len(s) != len(chosen):
        raise ShapeError(f"a transform over {len(chosen)} axes got {len(s)} lengths")
    return [
        (None if s is None else value.shape[axis] if s[n] == -1 else s[n], axis)
        for n, axis in enumerate(chosen)
    ]


def _over_axes(
    each: Callable[..., Tensor],
    last: Callable[..., Tensor],
    a: Operand,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
) -> Tensor:
    """`last` is the transform of the last axis, which comes first on the way to a spectrum."""
    value = asarray(a)
    *others, final = _sizes(value, s, axes)
    steps = [*((each, own) for own in others), (last, final)]
    for transform, (length, axis) in steps[:: -1 if each is fft else 1]:
        value = transform(value, length, axis, norm)
    return value


def _over_two(
    each: Any, last: Any, a: Operand, s: Any = None, axes: Any = (-2, -1), norm: Any = None
) -> Tensor:
    return _over_axes(each, last, a, s, axes, norm)


def _shift(sign: int, x: Tensor, axes: Any = None) -> Tensor:
    chosen = to_axes(axes, x.ndim)
    return roll(x, [sign * (x.shape[axis] // 2) for axis in chosen], chosen)


CALLS.update({"fft.fft": fft, "fft.ifft": ifft})
CALLS.update({"fft.fftshift": functools.partial(_shift, 1), "fft.ifftshift": functools.partial(_shift, -1)})
for _name, _each in (("fft", fft), ("ifft", ifft), ("rfft", fft), ("irfft", ifft)):
    CALLS[f"fft.{_name}n"] = functools.partial(_over_axes, _each, CALLS[f"fft.{_name}"])
    CALLS[f"fft.{_name}2"] = functools.partial(_over_two, _each, CALLS[f"fft.{_name}"])
