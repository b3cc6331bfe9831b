"""Proved enclosures of the transcendental gates over intervals, from Arb's ball arithmetic."""

import itertools
import math
from typing import Any

from circuitc.ir.gates import GATES
from circuitc.ir.gates.record import Gate

Ends = tuple[float, float]

_NAN = math.nan, math.nan
_PI_ABOVE = math.nextafter(math.pi, math.inf)

# The other smooth gates are correctly rounded, or are spelled out.
TRANSCENDENTAL = tuple(
    name
    for name, gate in GATES.items()
    if name in ("pow", "hypot", "logaddexp")
    or (gate.smooth and not gate.spelling and name not in ("reciprocal", "sqrt", "rsqrt"))
)


def enclose(name: str, *ends: float) -> Ends:
    """Floats around every value of the gate, given each operand's two ends; or NaN outside its domain."""
    gate = GATES[name]
    if any(map(math.isnan, ends)):
        return _NAN
    if gate.arity == 2:
        return _OF_TWO[name](gate, (ends[0], ends[1]), (ends[2], ends[3]))
    lower, upper = ends[:2]
    if lower < gate.domain[0] or upper > gate.domain[1]:
        return _NAN
    at_lower, at_upper = _at(gate, lower), _at(gate, upper)
    if gate.pole is not None and _may_hold(lower, upper, gate.pole, 1):
        return gate.image
    if gate.crest is not None:
        return _wave(gate, lower, upper, _hull([at_lower, at_upper]))
    if gate.valley is not None and lower < gate.valley < upper:
        return _at(gate, gate.valley)[0], max(at_lower[1], at_upper[1])
    if gate.falls or (gate.valley is not None and upper <= gate.valley):
        return at_upper[0], at_lower[1]
    return at_lower[0], at_upper[1]


def _hull(enclosures: list[Ends]) -> Ends:
    return min(lower for lower, _ in enclosures), max(upper for _, upper in enclosures)


def _may_hold(lower: float, upper: float, phase: float, period: int) -> bool:
    """Whether π·(phase + period·k) might lie between the ends, for an integer k."""
    from flint import arb

    if not upper - lower < 7:
        return True
    first, last = ((arb(end) / arb.pi() - phase) / period for end in (lower, upper))
    return not first.lower().ceil() > last.upper()


def _wave(gate: Gate, lower: float, upper: float, at_ends: Ends) -> Ends:
    assert gate.crest is not None
    trough, crest = (_may_hold(lower, upper, gate.crest + offset, 2) for offset in (1, 0))
    return gate.image[0] if trough else at_ends[0], gate.image[1] if crest else at_ends[1]


def _power(gate: Gate, base: Ends, exponent: Ends) -> Ends:
    """On either side of a base of 0, a power is monotone in each operand."""
    if base[0] < 0 and not (exponent[0] == exponent[1] and exponent[0].is_integer()):
        return _NAN
    bases = [*base, 0.0] if base[0] < 0 < base[1] else base
    corners = [
        (1.0, 1.0) if y == 0 else (0.0, 0.0) if x == 0 and y > 0 else _at(gate, x, y)
        for x, y in itertools.product(bases, exponent)
    ]
    return _hull(corners)


def _angle(gate: Gate, y: Ends, x: Ends) -> Ends:
    """A box that keeps off the cut is seen between two of its corners."""
    if x[0] <= 0 and y[0] <= 0 <= y[1]:
        return -_PI_ABOVE, _PI_ABOVE
    lower, upper = _hull([_at(gate, *corner) for corner in itertools.product(y, x)])
    return max(lower, -_PI_ABOVE), min(upper, _PI_ABOVE)


def _length(gate: Gate, x: Ends, y: Ends) -> Ends:
    sizes = [(max(lower, -upper, 0.0), max(-lower, upper)) for lower, upper in (x, y)]
    return _rising(gate, *sizes)


def _rising(gate: Gate, x: Ends, y: Ends) -> Ends:
    return _at(gate, x[0], y[0])[0], _at(gate, x[1], y[1])[1]


_OF_TWO = {"pow": _power, "arctan2": _angle, "hypot": _length, "logaddexp": _rising}


def _at(gate: Gate, *point: float) -> Ends:
    """Each end is stepped outwards, and falls back on the gate's image unless Arb confirms it."""
    from flint import arb

    ball: Any = gate.on_balls(*map(arb, point))
    least, most = gate.image
    if not ball.is_finite():
        return least, most
    lower = math.nextafter(float(ball.lower()), -math.inf)
    upper = math.nextafter(float(ball.upper()), math.inf)
    return max(lower, least) if ball >= lower else least, min(upper, most) if ball <= upper else most
