"""What the proofs need to know about each analytic gate of one operand.

It all follows from the gate's record. The commonest gates have tighter bounds, worked out by hand.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from circuitc.ir.balls import Ball, above, ball, below, working_precision
from circuitc.ir.errors import InputError
from circuitc.ir.gates import GATES
from circuitc.ir.polynomials.slopes import largest_on_box


class Ellipse(NamedTuple):
    """A Bernstein ellipse. It reaches from `left` to `right`, and `height` from the real axis."""

    rho: Ball
    left: Ball
    right: Ball
    height: Ball

    @property
    def farthest(self) -> Ball:
        return abs(self.left).max(abs(self.right)) + self.height

    @property
    def nearest(self) -> Ball:
        """At most the distance from 0, or NaN if the ellipse may meet the imaginary axis."""
        return self.left if self.left > 0 else -self.right if self.right < 0 else ball(math.nan)


class Function(NamedTuple):
    value: Callable[[Ball], Ball]
    # At least |f| within an ellipse, and not finite where f may fail to be analytic there.
    modulus: Callable[[Ellipse], Ball]
    # At least |f′| between two points.
    slope: Callable[[Ball, Ball], Ball]
    # On a range that is symmetric about 0, the parity of the Chebyshev terms past the linear one.
    parity: int | None = None


def _erf_modulus(height: Ball) -> Ball:
    """Go along the real axis, and then up, where |erf′| ≤ 2/√π · exp(y²)."""
    return 1 + 2 / ball(0).pi().sqrt() * height * (height * height).exp()


def _tanh_modulus(region: Ellipse, divisor: int = 1) -> Ball:
    """For tanh(z / divisor), from |tanh(x + iy)|² = (sinh²x + sin²y) / (sinh²x + cos²y).

    The poles lie on the imaginary axis, from ±iπ/2 outwards.
    """
    height = region.height / divisor
    return 1 / height.cos() if 2 * height < ball(0).pi() else (region.nearest / divisor).coth()


def _sigmoid_modulus(region: Ellipse) -> Ball:
    return (1 + _tanh_modulus(region, 2)) / 2


def _gelu_modulus(region: Ellipse) -> Ball:
    return region.farthest * (1 + _erf_modulus(region.height / ball(2).sqrt())) / 2


def _log_modulus(region: Ellipse) -> Ball:
    return abs(region.nearest.log()) + abs(region.farthest.log()) + 2


def _at_most(bound: str) -> Callable[[Ball, Ball], Ball]:
    return lambda low, high: ball(bound)


def _function(name: str) -> Function:
    def modulus(region: Ellipse) -> Ball:
        middle, reach = (region.left + region.right) / 2, (region.right - region.left) / 2 + region.height
        slope = largest_on_box(name, region.left, region.right, region.height)
        return abs(GATES[name].on_balls(middle)) + reach * slope

    derived = Function(GATES[name].on_balls, modulus, lambda a, b: largest_on_box(name, a, b, ball(0)))
    return Function(derived.value, *_BY_HAND[name]) if name in _BY_HAND else derived


_sigmoid, _softplus = GATES["sigmoid"].on_balls, GATES["softplus"].on_balls

# The modulus, the slope, and any parity.
_BY_HAND: dict[str, tuple] = {
    "reciprocal": (lambda e: 1 / e.nearest, lambda a, b: 1 / (a * a).min(b * b)),
    "sqrt": (lambda e: (e.farthest + e.nearest).sqrt(), lambda a, b: a.rsqrt() / 2),
    "rsqrt": (lambda e: e.nearest.rsqrt(), lambda a, b: a.rsqrt() / a / 2),
    "exp": (lambda e: e.right.exp(), lambda a, b: b.exp()),
    "log": (_log_modulus, lambda a, b: 1 / a),
    "sin": (lambda e: e.height.cosh(), _at_most("1"), 1),
    "cos": (lambda e: e.height.cosh(), _at_most("1"), 0),
    "erf": (lambda e: _erf_modulus(e.height), _at_most("1.129"), 1),
    "tanh": (_tanh_modulus, _at_most("1"), 1),
    "sigmoid": (_sigmoid_modulus, _at_most("0.25"), 1),
    "softplus": (lambda e: _softplus(e.right) + e.height * _sigmoid_modulus(e), lambda a, b: _sigmoid(b), 0),
    # The slope is largest at √2, where it is 1.1289.
    "gelu": (_gelu_modulus, _at_most("1.129"), 0),
}

# The other gates are spelled in these.
FUNCTIONS = {
    name: _function(name)
    for name, gate in GATES.items()
    if name in _BY_HAND or (gate.smooth and gate.arity == 1 and not gate.spelling)
}

SINGULAR_AT_ZERO = frozenset({"reciprocal", *(name for name in FUNCTIONS if GATES[name].domain[0] == 0)})


class DomainError(InputError):
    """A gate's range holds a pole, or a point where the gate is not defined."""


def smooth_stretch(gate: str, point: float) -> tuple[float, float]:
    """The singular points on either side of `point`, or the ends of the gate's domain."""
    if gate == "reciprocal":
        return (-math.inf, 0) if point < 0 else (0, math.inf)
    if gate not in GATES:
        return -math.inf, math.inf
    if (pole := GATES[gate].pole) is None:
        return GATES[gate].domain
    before = math.floor(point / math.pi - pole) + pole
    return math.pi * before, math.pi * (before + 1)


def require_domain(gate: str, low: float, high: float) -> None:
    first, last = smooth_stretch(gate, low)
    if first < low and high < last:
        return
    if gate in SINGULAR_AT_ZERO:
        singular, side = 0.0, "on one side of 0" if gate == "reciprocal" else "above 0"
    else:
        singular, side = last if first < low else first, f"strictly between {first:.6g} and {last:.6g}"
    raise DomainError(
        f"the input of {gate} lies in [{low:.6g}, {high:.6g}], and {gate} is singular at {singular:.6g}; a "
        f"polynomial can follow it on any range {side}, so narrow its range or add a constant to it"
    )


def image(gate: str, low: float, high: float) -> tuple[float, float]:
    """An interval that holds the gate's values on [low, high]."""
    record = GATES[gate]
    if record.crest is not None:
        return float(record.image[0]), float(record.image[1])
    turns = [record.valley] if record.valley is not None and low < record.valley < high else []
    with working_precision():
        ends = [record.on_balls(ball(x)) for x in (low, high, *turns)]
        least, most = min(map(below, ends)), max(map(above, ends))
    # The other gates are monotone. GELU falls to −0.16997 at −0.7518, and then rises.
    return (-0.17 if gate == "gelu" and low < -0.75 and high > -0.76 else least), most


@functools.lru_cache(maxsize=1024)
def largest_slope(gate: str, low: float, high: float) -> float:
    with working_precision():
        return above(FUNCTIONS[gate].slope(ball(low), ball(high)))
