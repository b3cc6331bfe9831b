"""Calls that compare, choose or round, entry by entry. On values they need a ring with an order."""

import functools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from circuitc.dsl import functions, tensor
from circuitc.dsl.convert import Operand, kind_of
from circuitc.dsl.dispatch import CALLS, traces
from circuitc.dsl.functions import asarray, maximum, minimum, where
from circuitc.dsl.tensor import Tensor, compare, gate
from circuitc.ir.errors import ShapeError, TraceError


def truth(value: Operand) -> Tensor:
    return asarray(value).astype(bool)


def _logical(op: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Operand, Operand], Tensor]:
    return lambda x1, x2: op(truth(x1), truth(x2))


def _rounding(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: function(x) if kind_of(x) == "f" else x


def _nearest(x: Tensor) -> Tensor:
    """A half goes to the even neighbour."""
    lower = gate("floor", x)
    twice_the_rest, is_odd = 2 * (x - lower), 2 * gate("floor", lower / 2) != lower
    return lower + ((twice_the_rest > 1) | ((twice_the_rest == 1) & is_odd))


def _sign(x: Tensor) -> Tensor:
    return gate("step", x) - gate("step", -x) if kind_of(x) == "f" else (x > 0) - (x < 0)


CALLS.update(
    less=functools.partial(compare, "below"),
    less_equal=functools.partial(compare, "at_most"),
    greater=lambda x1, x2: compare("below", x2, x1),
    greater_equal=lambda x1, x2: compare("at_most", x2, x1),
    equal=functools.partial(compare, "equals"),
    not_equal=lambda x1, x2: ~compare("equals", x1, x2),
    isnan=lambda x: x != x,
    isinf=lambda x: abs(x) == math.inf,
    isfinite=lambda x: abs(x) < math.inf,
    logical_and=_logical(operator.and_),
    logical_or=_logical(operator.or_),
    logical_xor=_logical(operator.xor),
    logical_not=lambda x: ~truth(x),
    bitwise_and=functools.partial(tensor.bitwise, "and"),
    bitwise_or=functools.partial(tensor.bitwise, "or"),
    bitwise_xor=functools.partial(tensor.bitwise, "xor"),
    invert=operator.invert,
    left_shift=functools.partial(tensor.shifted, is_up=True),
    right_shift=functools.partial(tensor.shifted, is_up=False),
    floor_divide=functools.partial(tensor.floor_division, "floordiv"),
    remainder=functools.partial(tensor.floor_division, "mod"),
    divmod=lambda x1, x2: divmod(asarray(x1), x2),
    fmod=functools.partial(gate, "fmod"),
    floor=_rounding(lambda x: gate("floor", x)),
    ceil=_rounding(lambda x: -gate("floor", -x)),
    trunc=_rounding(lambda x: x.astype(int).astype(float)),
    rint=_rounding(_nearest),
    absolute=abs,
    fabs=functions.abs,
    sign=_sign,
    heaviside=lambda x1, x2: where(asarray(x1) == 0, x2, gate("step", x1)),
    maximum=maximum,
    minimum=minimum,
    fmax=lambda x1, x2: where((asarray(x1) >= x2) | (asarray(x2) != x2), x1, x2),
    fmin=lambda x1, x2: where((asarray(x1) <= x2) | (asarray(x2) != x2), x1, x2),
)


@traces("round", "around")
def rounded(a: Tensor, decimals: int = 0) -> Tensor:
    scale = 10 ** abs(decimals)
    if decimals < 0:
        return _nearest(gate("div", a, scale)) * scale
    return gate("div", _nearest(a * scale), scale) if decimals and kind_of(a) == "f" else CALLS["rint"](a)


@traces("copysign")
def copysign(x1: Operand, x2: Operand) -> Tensor:
    sign = asarray(x2).astype(float)
    return where((sign < 0) | (1 / sign < 0), -functions.abs(x1), functions.abs(x1))  # 1/x tells −0 from 0


@traces("signbit")
def signbit(x: Operand) -> Tensor:
    return copysign(1, x) < 0


@traces("where")
def choose(condition: Operand, x: Operand | None = None, y: Operand | None = None) -> Tensor:
    if x is None or y is None:
        raise TraceError(
            "numpy.where(mask) cannot be traced, because the result's shape would depend on the values; "
            "the nearest call that can is numpy.where(mask, a, b)"
        )
    return where(condition, x, y)


@traces("select")
def select(condlist: Sequence[Operand], choicelist: Sequence[Operand], default: Operand = 0) -> Tensor:
    if len(condlist) != len(choicelist):
        raise ShapeError(f"numpy.select got {len(condlist)} conditions and {len(choicelist)} choices")
    for condition, choice in zip(condlist[::-1], choicelist[::-1]):
        default = where(condition, choice, default)
    return asarray(default)


@traces("piecewise")
def piecewise(x: Operand, condlist: Any, funclist: Sequence[Any]) -> Tensor:
    """Each function gets the whole of x, so it must work entry by entry. The last true condition wins."""
    conditions = list(condlist) if isinstance(condlist, list | tuple) else [condlist]
    pieces = [piece(x) if callable(piece) else piece for piece in funclist]
    default = pieces.pop() if len(pieces) == len(conditions) + 1 else 0
    return functions.broadcast_to(select(conditions[::-1], pieces[::-1], default), asarray(x).shape)


@traces("nan_to_num")
def nan_to_num(
    x: Tensor, copy: bool = True, nan: float = 0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    largest = functions.stop_gradient(sys.float_info.max)  # which no pass folds, so that the ring rounds it
    largest = where(largest < math.inf, largest, float(np.finfo(np.float32).max))
    ends = largest if posinf is None else posinf, -largest if neginf is None else neginf
    result = select([x != x, x == math.inf, x == -math.inf], [nan, *ends], x)
    if copy or not x.shape:
        return result
    x[...] = result
    return x


@traces("clip")
def clip(
    a: Operand,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
) -> Tensor:
    for bound, limited in ((a_min, maximum), (min, maximum), (a_max, minimum), (max, minimum)):
        if bound is not None:
            a = limited(a, bound)
    return asarray(a)


@traces("isclose")
def isclose(a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8) -> Tensor:
    a, b = asarray(a), asarray(b)
    return (a == b) | ((abs(a - b) <= atol + rtol * abs(b)) & (abs(b) < math.inf))
