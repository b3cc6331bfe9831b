"""Exact arithmetic on functions (p + q·√Q) / d of one variable, whose polynomials are rational."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from flint import arb, arb_poly, fmpq, fmpq_poly

from circuitc.ir.passes.certify.errors import UnprovedError

MAX_DEGREE = 200
ZERO, ONE, VARIABLE = fmpq_poly([]), fmpq_poly([1]), fmpq_poly([0, 1])


def rational(value: float | Fraction) -> fmpq:
    return fmpq(*Fraction(value).as_integer_ratio())


def fraction(value: fmpq) -> Fraction:
    return Fraction(int(value.p), int(value.q))


def midpoint(ball: arb) -> Fraction:
    mantissa, exponent = ball.mid().man_exp()
    return int(mantissa) * Fraction(2) ** int(exponent)


def rounded_up(ball: arb) -> float:
    """A float that no point of the ball exceeds."""
    value = float(ball.upper())
    return value if arb(value) >= ball else math.nextafter(value, math.inf)


def real_roots(polynomial: fmpq_poly, positive: bool = False) -> list[arb]:
    """Disjoint balls, in order, that hold one real root each and all of them together."""
    # FLINT proves which roots are real, and gives those an imaginary part of exactly 0.
    found: list[Any] = polynomial.complex_roots()
    roots = [root.real for root, _ in found if root.imag.is_zero()]
    return sorted((root for root in roots if not (positive and root <= 0)), key=midpoint)


def between(roots: list[arb], positive: bool) -> list[Fraction]:
    """A point in each interval that `roots` cut the line, or its positive half, into."""
    points = [midpoint(root) for root in roots]
    if not points:
        return [Fraction(int(positive))]
    inner = [(left + right) / 2 for left, right in itertools.pairwise(points)]
    first = points[0] / 2 if positive else points[0] - abs(points[0]) - 1
    samples = [first, *inner, points[-1] + abs(points[-1]) + 1]
    for root, left, right in zip(roots, samples, samples[1:]):
        if not arb(rational(left)) < root < arb(rational(right)):
            raise UnprovedError("two roots are too close to tell apart")
    return samples


@dataclass(frozen=True, eq=False)
class Algebraic:
    """(p + q·√radicand) / d in lowest terms. The radicand is positive everywhere, and 0 when q is."""

    p: fmpq_poly
    q: fmpq_poly
    d: fmpq_poly
    radicand: fmpq_poly

    @staticmethod
    def of(p: fmpq_poly, q: fmpq_poly = ZERO, d: fmpq_poly = ONE, radicand: fmpq_poly = ZERO) -> Algebraic:
        if max(p.degree(), q.degree(), d.degree()) > MAX_DEGREE:
            raise UnprovedError(f"its derivatives reach a degree above {MAX_DEGREE}")
        common = p.gcd(q).gcd(d) * d.leading_coefficient()
        return Algebraic(p // common, q // common, d // common, ZERO if q.is_zero() else radicand)

    @staticmethod
    def constant(value: float | Fraction) -> Algebraic:
        return Algebraic.of(fmpq_poly([rational(value)]))

    def is_zero(self) -> bool:
        return self.p.is_zero() and self.q.is_zero()

    def polynomial(self) -> fmpq_poly | None:
        return self.p if self.q.is_zero() and self.d.is_one() else None

    def __neg__(self) -> Algebraic:
        return Algebraic(-self.p, -self.q, self.d, self.radicand)

    def __add__(self, other: Algebraic) -> Algebraic:
        p, q = self.p * other.d + other.p * self.d, self.q * other.d + other.q * self.d
        return Algebraic.of(p, q, self.d * other.d, self._radicand_with(other))

    def __mul__(self, other: Algebraic) -> Algebraic:
        radicand = self._radicand_with(other)
        p, q = self.p * other.p + self.q * other.q * radicand, self.p * other.q + self.q * other.p
        return Algebraic.of(p, q, self.d * other.d, radicand)

    def inverse(self) -> Algebraic:
        if self.q.is_zero():
            return Algebraic.of(self.d, ZERO, self.p)
        return Algebraic.of(self.p * self.d, -self.q * self.d, self.norm(), self.radicand)

    def norm(self) -> fmpq_poly:
        """A polynomial that is 0 wherever this function's numerator is."""
        if self.q.is_zero():
            return self.p
        product = self.p * self.p - self.q * self.q * self.radicand
        if product.is_zero():
            raise UnprovedError("it takes the root of a perfect square")
        return product

    def at(self, x: arb) -> arb:
        p, q, d, radicand = (arb_poly(part.coeffs())(x) for part in (self.p, self.q, self.d, self.radicand))
        return (p + q * radicand.sqrt()) / d

    def limit_at_infinity(self, side: int) -> arb | None:
        """The magnitude of the limit towards `side`·∞, or None if it is infinite."""
        if self.is_zero():
            return arb(0)
        degree, size = self._growth(side)
        degree -= self.d.degree()
        return None if degree > 0 else arb(0) if degree < 0 else abs(size)

    def _growth(self, side: int) -> tuple[int, arb]:
        """The numerator's leading term, as a degree and a coefficient whose sign may be either."""
        plain = self.p.leading_coefficient() * side ** max(self.p.degree(), 0)
        if self.q.is_zero():
            return self.p.degree(), arb(plain)
        factor, square = self.q.leading_coefficient() * side ** self.q.degree(), self.radicand
        root, degree = (
            factor * arb(square.leading_coefficient()).sqrt(),
            self.q.degree() + square.degree() // 2,
        )
        if degree != self.p.degree():
            return (degree, root) if degree > self.p.degree() else (self.p.degree(), arb(plain))
        if plain * factor > 0 or plain**2 != factor**2 * square.leading_coefficient():
            return degree, plain + root
        # The leading terms cancel, so they add up in the conjugate: divide the norm by that.
        return self.norm().degree() - degree, arb(self.norm().leading_coefficient() / (2 * plain))

    def _radicand_with(self, other: Algebraic) -> fmpq_poly:
        return other.radicand if self.q.is_zero() else self.radicand
