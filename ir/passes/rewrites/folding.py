"""Arithmetic on constants. A fold gives None where the gate must stay."""

import cmath
import functools
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from circuitc.ir.build import Number
from circuitc.ir.gates import GATES
from circuitc.ir.gates.record import NUMPY, Gate
from circuitc.ir.passes.rewrites.guards import ROUND, Context

_MAX_BITS = 4096
_RING: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg")},
    "reciprocal": lambda x: Fraction(1) / x,
    "div": lambda x, y: Fraction(1) * x / y,
}
_EXACT: dict[str, Callable[..., Any]] = {
    "relu": lambda x: max(x, 0),
    "abs": abs,
    "step": lambda x: int(x > 0),
    "floor": math.floor,
    "maximum": max,
    "below": lambda a, b: int(a < b),
    "at_most": lambda a, b: int(a <= b),
    "equals": lambda a, b: int(a == b),
}


def _in_floats(gate: Gate, *values: Number) -> float:
    with np.errstate(all="ignore"):
        return float(gate.on_arrays(NUMPY, *(np.float64(float(x)) for x in values)))  # type: ignore[arg-type]


# Which operand of `by_order` counts is for the ring to say.
_REAL = {
    name: functools.partial(_in_floats, gate)
    for name, gate in GATES.items()
    if not (gate.mixes or gate.fault) and name not in ("by_order", "unity")
} | _EXACT
FOLDABLE = frozenset(_RING | _REAL)


def fold(op: str, values: list[Number], context: Context) -> Number | None:
    """The gate's value, unless it is undefined, not finite or huge, or rounds where that is not allowed."""
    try:
        if not all(map(_is_moderate, values)):
            return None
        if ROUND not in context.guards:
            exact = op in _RING and all(map(_is_single, values))
            if not (exact and _is_single(_RING[op](*map(Fraction, values)))):  # type: ignore[arg-type]
                return None
        result = (_RING.get(op) or _REAL[op])(*values)
    except (ArithmeticError, ValueError, TypeError):
        return None
    return residue(result, context) if _is_moderate(result) else None


def residue(value: Number, context: Context) -> Number:
    """The equal constant nearest to zero, if the circuit is for one prime field."""
    modulus = context.modulus
    if modulus is None or not isinstance(value, int | Fraction) or value.denominator % modulus == 0:
        return value
    reduced = value.numerator * pow(value.denominator, -1, modulus) % modulus
    return reduced - modulus if 2 * reduced > modulus else reduced


def _is_moderate(value: Number) -> bool:
    if isinstance(value, int | Fraction):
        return max(abs(value.numerator), value.denominator).bit_length() <= _MAX_BITS
    return cmath.isfinite(value)


def _is_single(value: Number) -> bool:
    """Whether every floating-point ring holds `value` exactly."""
    return (
        not isinstance(value, complex)
        and -(2**127) < value < 2**127
        and float(np.float32(float(value))) == value
    )
