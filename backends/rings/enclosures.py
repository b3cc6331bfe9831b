"""Proved enclosures of the transcendental gates over an interval, from Arb's ball arithmetic."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple


class _Gate(NamedTuple):
    ball: Callable[[Any], Any]
    least: float
    most: float
    crest: float | None = None  # a wave is 1 at π·(crest + 2k), and −1 halfway between; the others increase


_GATES = {
    "exp": _Gate(lambda x: x.exp(), 0.0, math.inf),
    "log": _Gate(lambda x: x.log(), -math.inf, math.inf),
    "erf": _Gate(lambda x: x.erf(), -1.0, 1.0),
    "tanh": _Gate(lambda x: x.tanh(), -1.0, 1.0),
    "sigmoid": _Gate(lambda x: 1 / (1 + (-x).exp()), 0.0, 1.0),
    "softplus": _Gate(lambda x: x + (-x).exp().log1p() if x > 0 else x.exp().log1p(), 0.0, math.inf),
    "sin": _Gate(lambda x: x.sin(), -1.0, 1.0, crest=0.5),
    "cos": _Gate(lambda x: x.cos(), -1.0, 1.0, crest=0.0),
}
TRANSCENDENTAL = tuple(_GATES)


def enclose(name: str, lower: float, upper: float) -> tuple[float, float]:
    """Floats around every value of the gate from `lower` to `upper`, or NaN outside its domain."""
    from flint import arb

    gate = _GATES[name]
    if math.isnan(lower) or math.isnan(upper) or (name == "log" and lower < 0):
        return math.nan, math.nan
    at_lower, at_upper = (_floats(gate, gate.ball(arb(end))) for end in (lower, upper))
    if gate.crest is None:
        return at_lower[0], at_upper[1]
    if not upper - lower < 7:
        return gate.least, gate.most
    first, last = (arb(end) / arb.pi() - gate.crest for end in (lower, upper))

    def may_hold(offset: int) -> bool:
        """Whether first ≤ 2k + offset ≤ last might hold for an integer k."""
        return not ((first - offset) / 2).lower().ceil() > ((last - offset) / 2).upper()

    return (
        gate.least if may_hold(1) else min(at_lower[0], at_upper[0]),
        gate.most if may_hold(0) else max(at_lower[1], at_upper[1]),
    )


def _floats(gate: _Gate, ball: Any) -> tuple[float, float]:
    """Each end is stepped outwards, and falls back on the gate's range unless Arb confirms it."""
    if not ball.is_finite():
        return gate.least, gate.most
    lower, upper = (
        math.nextafter(float(ball.lower()), -math.inf),
        math.nextafter(float(ball.upper()), math.inf),
    )
    return (
        max(lower, gate.least) if ball >= lower else gate.least,
        min(upper, gate.most) if ball <= upper else gate.most,
    )
