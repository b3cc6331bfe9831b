"""Calls that are sums of products, and so work in every ring."""

import functools
import string
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from circuitc.dsl import functions, tensor
from circuitc.dsl.calls.movement import diagonal, moveaxis, pad
from circuitc.dsl.convert import Operand, to_axes, to_ring
from circuitc.dsl.dispatch import CALLS, traces
from circuitc.dsl.functions import asarray, broadcast_to, stack
from circuitc.dsl.tensor import Tensor, traced
from circuitc.ir import build
from circuitc.ir.errors import ShapeError, TraceError

CALLS["matmul"] = tensor.matmul


@traces("einsum")
def einsum(subscripts: str, *operands: Operand, optimize: Any = False) -> Tensor:
    if not isinstance(subscripts, str):
        raise TraceError('numpy.einsum is traced with a string of subscripts, such as "ij,jk->ik"')
    return functions.einsum(subscripts, *operands)


@traces("tensordot")
def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Tensor:
    left, right = to_ring(a), to_ring(b)
    own, other = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    own, other = to_axes(own, len(left.shape)), to_axes(other, len(right.shape))
    if [left.shape[axis] for axis in own] != [right.shape[axis] for axis in other]:
        raise ShapeError(f"cannot sum axes {own} of shape {left.shape} against axes {other} of {right.shape}")
    first = list(string.ascii_lowercase[: len(left.shape)])
    second = list(string.ascii_uppercase[: len(right.shape)])
    for axis, partner in zip(own, other):
        second[partner] = first[axis]
    kept = [label for label in first + second if not (label in first and label in second)]
    return traced(build.contract(left, right, first, second, kept))


@traces("dot")
def dot(a: Operand, b: Operand) -> Tensor:
    a, b = asarray(a), asarray(b)
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@traces("inner")
def inner(a: Operand, b: Operand) -> Tensor:
    a, b = asarray(a), asarray(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@traces("vdot")
def vdot(a: Operand, b: Operand) -> Tensor:
    return asarray(a).ravel().conj() @ asarray(b).ravel()


@traces("vecdot")
def vecdot(x1: Operand, x2: Operand, axis: int = -1) -> Tensor:
    return (
        moveaxis(asarray(x1), axis, -1).conj()[..., None, :] @ moveaxis(asarray(x2), axis, -1)[..., None]
    )[..., 0, 0]


@traces("linspace")
def linspace(start: Operand, stop: Operand, num: int = 50, endpoint: bool = True) -> Tensor:
    intervals = max(num - 1 if endpoint else num, 1)
    shares = np.array([Fraction(step, intervals) for step in range(num)], object)
    shares = shares.reshape(num, *[1] * max(asarray(start).ndim, asarray(stop).ndim))
    return asarray(start) * (1 - shares) + asarray(stop) * shares


@traces("vander")
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    if x.ndim != 1:
        raise ShapeError(f"numpy.vander needs a vector, not shape {x.shape}")
    return x[:, None] ** np.arange(len(x) if N is None else N)[:: 1 if increasing else -1]


@traces("outer")
def outer(a: Operand, b: Operand) -> Tensor:
    return tensordot(asarray(a).ravel(), asarray(b).ravel(), 0)


def _pairwise(name: str, a: Operand, b: Operand) -> Tensor:
    a, b = asarray(a), asarray(b)
    return CALLS[name](a.reshape(a.shape + (1,) * b.ndim), b)


for _name in ("add", "subtract", "multiply"):
    CALLS[f"{_name}.outer"] = functools.partial(_pairwise, _name)


@traces("kron")
def kron(a: Operand, b: Operand) -> Tensor:
    a, b = asarray(a), asarray(b)
    rank = max(a.ndim, b.ndim)
    coarse, fine = ((1,) * (rank - value.ndim) + value.shape for value in (a, b))
    blocks = a.reshape([n for size in coarse for n in (size, 1)])
    entries = b.reshape([n for size in fine for n in (1, size)])
    return (blocks * entries).reshape([m * n for m, n in zip(coarse, fine)])


@traces("cross", "linalg.cross")
def cross(a: Operand, b: Operand, *, axis: int = -1) -> Tensor:
    u, v = (list(moveaxis(asarray(value), axis, 0)) for value in (a, b))
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    if not len(u) == len(v) == 3:
        raise ShapeError(f"a cross product needs two vectors of length 3, or of 2; got {len(u)} and {len(v)}")
    return stack([u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)], axis)


@traces("trace")
def trace(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return diagonal(a, offset, axis1, axis2).sum(-1)


@traces("polyval")
def polyval(p: Any, x: Operand) -> Tensor:
    """By Horner's rule, from the highest coefficient."""
    x = asarray(x).astype(float)
    coefficients = list(p)
    total = asarray(coefficients[0] if coefficients else 0).astype(float)
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return broadcast_to(total, np.broadcast_shapes(total.shape, x.shape))


@traces("convolve")
def convolve(a: Operand, v: Operand, mode: str = "full") -> Tensor:
    short, long = sorted((np.atleast_1d(asarray(value)) for value in (v, a)), key=len)
    if long.ndim != 1 or short.ndim != 1 or not len(short):
        raise ShapeError(f"a convolution needs two vectors with entries, got {long.shape} and {short.shape}")
    reach = len(short) - 1
    margins = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}
    if mode not in margins:
        raise ShapeError(f'the mode of a convolution is "full", "same" or "valid", not {mode!r}')
    padded = pad(long, margins[mode])
    return padded[np.arange(len(padded) - reach)[:, None] + np.arange(reach, -1, -1)] @ short


@traces("correlate")
def correlate(a: Operand, v: Operand, mode: str = "valid") -> Tensor:
    a, v = asarray(a), asarray(v).conj()
    return convolve(a, v[::-1], mode) if len(a) >= len(v) else convolve(v, a[::-1], mode)[::-1]


@traces("linalg.multi_dot")
def multi_dot(arrays: Sequence[Operand]) -> Tensor:
    return functools.reduce(dot, arrays[1:], asarray(arrays[0]))
