"""Goldschmidt's iteration for 1/x and Newton's for 1/√x, scaled to a range.

Let y be the estimate of x^(−1/power), and u = y · x^(1/power), which should be 1. In both iterations a
step takes u to u · (a − b · u^power). So following an interval of u through the steps proves the error,
and following a Taylor series with interval coefficients proves those of the derivatives.
"""

import itertools
import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from circuitc.ir.balls import (
    UNIT_ROUNDOFF,
    Ball,
    BallSeries,
    above,
    ball,
    derivative_sizes,
    series,
    working_precision,
)
from circuitc.ir.build import mul, neg, sub
from circuitc.ir.node import Node
from circuitc.ir.polynomials.replacement import (
    Replacement,
    Request,
    UnreachableError,
    constant,
    cost_of,
    times,
)

EXPONENTS = {"reciprocal": -1.0, "rsqrt": -0.5, "sqrt": 0.5}

# The first step loses about as many digits as the ratio of u's ends has, and later steps repair that.
_WIDEST = 1e12
LEAST_ERROR = 16 * UNIT_ROUNDOFF


@dataclass(frozen=True)
class Iteration:
    """Starts from the constant y = `start`. After the steps, u lies between the exact balls `low` and `high`.

    Its methods need `working_precision`.
    """

    power: int
    start: float
    steps: tuple[tuple[float, float], ...]
    low: Ball
    high: Ball

    @classmethod
    def begin(cls, power: int, low: float, high: float) -> "Iteration":
        least, most = ball(low).root(power), ball(high).root(power)
        if not most < _WIDEST * least:
            raise UnreachableError(
                f"float64 can iterate only where the ends are within a factor of {_WIDEST**power:g}"
            )
        start = float(2 / (least + most))
        return cls(power, start, (), (start * least).lower(), (start * most).upper())

    @property
    def error(self) -> float:
        """The relative error."""
        return max(above(1 - self.low), above(self.high - 1))

    def scaled(self) -> "Iteration":
        """One more step, which gives both ends one value and centres the new interval on 1."""
        low, high = self.low, self.high
        balance = low + high if self.power == 1 else low * low + low * high + high * high
        least, most = self._image(balance, 1, low, high)
        return self._then(float(2 * balance / (least + most)), float(2 / (least + most)))

    def plain(self) -> "Iteration":
        """One more step, which squares the error, and so shrinks the derivatives' too."""
        return self._then(1 + 1 / self.power, 1 / self.power)

    def until(self, error: float, derivatives: int = 0) -> "Iteration":
        """Steps to a relative error of at most `error`, and two plain ones more for derivatives."""
        current = self
        while current.error > max(min(error, 0.25) if derivatives else error, LEAST_ERROR):
            current = current.scaled()
        return current.plain().plain() if derivatives else current

    def _then(self, a: float, b: float) -> "Iteration":
        low, high = self._image(a, b, self.low, self.high)
        if not low > 0:
            raise UnreachableError("float64 cannot iterate on so wide a range")
        return replace(self, steps=(*self.steps, (a, b)), low=low, high=high)

    def _image(self, a: Ball, b: Ball, low: Ball, high: Ball) -> tuple[Ball, Ball]:
        """A step is concave for u > 0, so it is least at an end, and greatest there or at its peak."""
        peak = (ball(a) / b / (self.power + 1)).root(self.power)
        first, last, top = (u * (a - b * u**self.power) for u in (low, high, peak))
        most = first.max(last) if peak < low or peak > high else top
        return first.min(last).lower(), most.upper()

    def follow(self, low: Ball, high: Ball, tail: BallSeries) -> tuple[Ball, BallSeries]:
        """u after the steps, as a ball and the rest of its series, from those of x^(1/power)."""
        low, high, tail = (self.start * low).lower(), (self.start * high).upper(), tail * ball(self.start)
        for a, b in self.steps:
            first, last = (a - (self.power + 1) * (b * u**self.power) for u in (low, high))
            curved = tail * tail if self.power == 1 else tail * tail * (tail + 3 * low.union(high))
            tail = tail * first.union(last) - curved * ball(b)
            low, high = self._image(a, b, low, high)
        return low.union(high), tail

    def emit(self, x: Node) -> Node:
        return self._goldschmidt(x) if self.power == 1 else self._newton(x)

    def _goldschmidt(self, x: Node) -> Node:
        y, u = constant(self.start, x), times(self.start, x)
        for a, b in self.steps:
            factor = sub(constant(a, x), times(b, u))
            y, u = mul(y, factor), mul(u, factor)
        return y

    def _newton(self, x: Node) -> Node:
        y = constant(self.start, x)
        for a, b in self.steps:
            y = sub(times(a, y), mul(times(b, mul(x, y)), mul(y, y)))
        return y


def iterate(gate: str, low: float, high: float, request: Request) -> Replacement:
    """An iteration whose absolute error meets the request's tolerance."""
    if high < 0:
        mirrored = iterate(gate, -high, -low, request)
        return replace(mirrored, emit=lambda x: neg(mirrored.emit(neg(x))))
    assert request.tolerance is not None
    exponent, power = EXPONENTS[gate], 1 if gate == "reciprocal" else 2
    with working_precision(request.derivatives):
        first = Iteration.begin(power, low, high)
        largest = above(ball(high if exponent > 0 else low) ** exponent)
        reachable = 2 * LEAST_ERROR * largest
        if request.tolerance < reachable:
            raise UnreachableError("float64 rounds by more", reachable)
        iteration = first.until(request.tolerance / largest * (1 - 1e-9), request.derivatives)
        error = above(ball(iteration.error) * largest)
        errors = (error, *_derivative_errors(iteration, exponent, low, high, request.derivatives))

    def emit(x: Node) -> Node:
        return mul(x, iteration.emit(x)) if gate == "sqrt" else iteration.emit(x)

    steps = len(iteration.steps)
    # Newton's last step forgets earlier rounding, and Goldschmidt's steps each add their own.
    rounding = UNIT_ROUNDOFF * (
        largest * (8 + 2 * steps * (power == 1)) + 64 * error * (high / low) ** (1 / power)
    )
    degree = ((power + 1) ** steps - 1) // power + (gate == "sqrt")
    method = f"{steps} {'Goldschmidt' if power == 1 else 'Newton'} steps"
    return Replacement(method, degree, cost_of(emit), errors, rounding, emit)


def _derivative_errors(
    iteration: Iteration, exponent: float, low: float, high: float, order: int
) -> list[float]:
    """The error is (u − 1) · x^exponent. Intervals stay tight on short pieces of the range."""
    if not order:
        return []
    inner = np.geomspace(low, high, 16 + math.ceil(4 * math.log2(high / low)))[1:-1].clip(low, high)
    bounds = []
    for start, stop in itertools.pairwise(sorted([low, *inner.tolist(), high])):
        root = _power_terms(1 / iteration.power, start, stop, order)
        ends = (ball(x).root(iteration.power) for x in (start, stop))
        u, tail = iteration.follow(next(ends), next(ends), series([0, *root[1:]]))
        error = (tail + (u - 1)) * series(_power_terms(exponent, start, stop, order))
        bounds.append(derivative_sizes(error, order)[1:])
    return np.max(bounds, axis=0).tolist()


def _power_terms(exponent: float, low: float, high: float, order: int) -> list[Ball]:
    """Balls that hold the Taylor coefficients of x^exponent at every point of [low, high]."""
    terms, binomial = [], Fraction(1)
    for k in range(order + 1):
        powers = (ball(low) ** (exponent - k)).union(ball(high) ** (exponent - k))
        terms.append(powers * binomial.numerator / binomial.denominator)
        binomial *= (Fraction(exponent) - k) / (k + 1)
    return terms
