"""What the proofs need to know about each analytic gate of one operand."""

import math
from collections.abc import Callable
from typing import NamedTuple

from circuitc.ir.errors import InputError
from circuitc.ir.polynomials.balls import Ball, above, ball, below, working_precision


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


def _sigmoid(x: Ball) -> Ball:
    return 1 / (1 + (-x).exp())


def _softplus(x: Ball) -> Ball:
    return x.exp().log1p()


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


def _gelu(x: Ball) -> Ball:
    return x * (-x / ball(2).sqrt()).erfc() / 2


def _gelu_modulus(region: Ellipse) -> Ball:
    return region.farthest * (1 + _erf_modulus(region.height / ball(2).sqrt())) / 2


def _log_modulus(region: Ellipse) -> Ball:
    return abs(region.nearest.log()) + abs(region.farthest.log()) + 2


def _at_most(bound: str) -> Callable[[Ball, Ball], Ball]:
    return lambda low, high: ball(bound)


FUNCTIONS: dict[str, Function] = {
    "reciprocal": Function(lambda x: 1 / x, lambda e: 1 / e.nearest, lambda a, b: 1 / (a * a).min(b * b)),
    "sqrt": Function(
        lambda x: x.sqrt(), lambda e: (e.farthest + e.nearest).sqrt(), lambda a, b: a.rsqrt() / 2
    ),
    "rsqrt": Function(lambda x: x.rsqrt(), lambda e: e.nearest.rsqrt(), lambda a, b: a.rsqrt() / a / 2),
    "exp": Function(lambda x: x.exp(), lambda e: e.right.exp(), lambda a, b: b.exp()),
    "log": Function(lambda x: x.log(), _log_modulus, lambda a, b: 1 / a),
    "sin": Function(lambda x: x.sin(), lambda e: e.height.cosh(), _at_most("1"), parity=1),
    "cos": Function(lambda x: x.cos(), lambda e: e.height.cosh(), _at_most("1"), parity=0),
    "erf": Function(lambda x: x.erf(), lambda e: _erf_modulus(e.height), _at_most("1.129"), parity=1),
    "tanh": Function(lambda x: x.tanh(), _tanh_modulus, _at_most("1"), parity=1),
    "sigmoid": Function(_sigmoid, _sigmoid_modulus, _at_most("0.25"), parity=1),
    "softplus": Function(
        _softplus,
        lambda e: _softplus(e.right) + e.height * _sigmoid_modulus(e),
        lambda a, b: _sigmoid(b),
        parity=0,
    ),
    # The slope is largest at √2, where it is 1.1289.
    "gelu": Function(_gelu, _gelu_modulus, _at_most("1.129"), parity=0),
}

SINGULAR_AT_ZERO = frozenset({"reciprocal", "sqrt", "rsqrt", "log"})


class DomainError(InputError):
    """A gate's range holds a pole, or a point where the gate is not defined."""


def require_domain(gate: str, low: float, high: float) -> None:
    if gate not in SINGULAR_AT_ZERO or low > 0 or (gate == "reciprocal" and high < 0):
        return
    side = "on one side of 0" if gate == "reciprocal" else "above 0"
    raise DomainError(
        f"the input of {gate} lies in [{low:.6g}, {high:.6g}], and {gate} is singular at 0; a polynomial "
        f"can follow it on any range {side}, so narrow its range or add a constant to it"
    )


def image(gate: str, low: float, high: float) -> tuple[float, float]:
    """An interval that holds the gate's values on [low, high]."""
    if gate in ("sin", "cos"):
        return -1.0, 1.0
    with working_precision():
        ends = [FUNCTIONS[gate].value(ball(x)) for x in (low, high)]
        least, most = min(map(below, ends)), max(map(above, ends))
    # The other gates are monotone. GELU falls to −0.16997 at −0.7518, and then rises.
    return (-0.17 if gate == "gelu" and low < -0.75 and high > -0.76 else least), most


def largest_slope(gate: str, low: float, high: float) -> float:
    with working_precision():
        return above(FUNCTIONS[gate].slope(ball(low), ball(high)))
