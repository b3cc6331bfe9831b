"""Proved bounds on the distance from a function to a polynomial, and between their derivatives.

The function f is first replaced by a Chebyshev interpolant q of high degree, whose distance from f
follows from the size of f on a Bernstein ellipse. What is left, q − p, is a polynomial, and is bounded
from its values at equally spaced angles. All of it is done in ball arithmetic.
"""

import itertools
import math
from collections.abc import Callable, Sequence

from flint import acb

from circuitc.ir.balls import Ball, above, ball, magnitude, working_precision
from circuitc.ir.polynomials.functions import Ellipse

_DEGREES = [2**power for power in range(5, 13)]
_RADII = [1 + 2 ** (quarter / 4) for quarter in range(-48, 33)]
_NEGLIGIBLE = 2.0**-70
_SAMPLES_PER_DEGREE = 8  # which costs at most 1 / cos(π/16), or 2%


class Interpolant:
    """The Chebyshev interpolant of a function on [low, high]. `modulus` is as in `Function`."""

    def __init__(
        self, value: Callable[[Ball], Ball], modulus: Callable[[Ellipse], Ball], low: float, high: float
    ) -> None:
        with working_precision():
            middle, half = (ball(low) + high) / 2, (ball(high) - low) / 2
            self._half_width = half
            self._ellipses: list[tuple[Ball, Ball]] = []
            for rho in map(ball, _RADII):
                reach, height = half * (rho + 1 / rho) / 2, half * (rho - 1 / rho) / 2
                size = modulus(Ellipse(rho, middle - reach, middle + reach, height))
                if size.is_finite():
                    self._ellipses.append((rho, size))
                elif self._ellipses:
                    break  # a larger ellipse holds the same singular point
            scale = max(magnitude(value(x)) for x in (ball(low), middle, ball(high)))
            enough = (n for n in _DEGREES if self._remainder(n, 0) <= _NEGLIGIBLE * scale)
            self.degree = n = next(enough, _DEGREES[-1])
            values = [acb(value(middle + half * (ball(j) / n).cos_pi())) for j in range(n + 1)]
            spectrum = acb.dft(values + values[-2:0:-1])
            self.coefficients = [spectrum[k].real / (n if 0 < k < n else 2 * n) for k in range(n + 1)]
            self.remainder = self._remainder(n, 0)

    def _remainder(self, degree: int, order: int) -> float:
        """A bound on a derivative of f − q, on [−1, 1].

        The Chebyshev coefficients of f are at most 2Mρ⁻ᵏ. Each one past the degree counts twice, once as
        itself and once aliased, and Markov's inequality bounds the derivative of Tₖ by k^(2·order).
        The terms of that sum fall at least as fast as a geometric series.
        """
        first = ball(degree + 1)
        growth = (1 + 1 / first) ** (2 * order)
        bounds = [
            above(4 * size * first ** (2 * order) / rho ** (degree + 1) / (1 - growth / rho))
            for rho, size in self._ellipses
            if growth < rho
        ]
        return min(bounds, default=math.inf)

    def distances(self, polynomial: Sequence[float], order: int) -> tuple[float, ...]:
        """Bounds on |f − p| and its derivatives up to `order`, for p in Chebyshev coefficients."""
        with working_precision():
            pairs = itertools.zip_longest(self.coefficients, polynomial, fillvalue=0)
            difference = [ball(own) - other for own, other in pairs]
            bounds = []
            for k in range(order + 1):
                total = largest_value(difference) + self._remainder(self.degree, k)
                bounds.append(above(total / self._half_width**k))
                difference = _derivative(difference)
            return tuple(bounds)


def largest_value(coefficients: Sequence[Ball]) -> Ball:
    """A bound on a Chebyshev series over [−1, 1].

    Within an angle δ of its peak, a trigonometric polynomial of degree n keeps cos(nδ) of its height.
    """
    sizes = [magnitude(coefficient) for coefficient in coefficients]
    degree, dropped, allowance = len(sizes) - 1, ball(0), max(sizes) / 1000
    if allowance == math.inf:
        return ball(math.inf)
    while degree and dropped + sizes[degree] <= allowance:
        dropped, degree = dropped + sizes[degree], degree - 1
    angles = 1 << (_SAMPLES_PER_DEGREE * (degree + 1)).bit_length()
    padded = [*map(acb, coefficients[: degree + 1]), *[acb(0)] * (2 * angles - degree - 1)]
    peak = max(magnitude(value.real) for value in acb.dft(padded)[: angles + 1])
    return ball(peak) / (ball(degree) / (2 * angles)).cos_pi() + dropped


def _derivative(coefficients: Sequence[Ball]) -> list[Ball]:
    result = [ball(0)] * (len(coefficients) + 1)
    for k in range(len(coefficients) - 1, 0, -1):
        result[k - 1] = result[k + 1] + 2 * k * coefficients[k]
    return [result[0] / 2, *result[1 : len(coefficients) - 1]]
