"""Circuits for exact forms, which do not overflow and which bound their own rounding.

The derivative of log(1 + exp(s)), as written, is ∞/∞ at s = 800. Its form is u/(1 + u), and with u = a/b for
a, b ≤ 1 that is a/(a + b), which is right for every s.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from flint import fmpq_poly

from circuitc.ir import build
from circuitc.ir.build import add, const, gate, mul, sub
from circuitc.ir.node import Node
from circuitc.ir.passes.certify.algebra import Algebraic, fraction
from circuitc.ir.passes.certify.forms import Chart, Terms

# Twice float64's unit roundoff. The spare factor covers the terms of second order.
_ROUNDOFF = Fraction(1, 2**52)
_EXP_ROUNDINGS = 4


@dataclass(frozen=True)
class Rounded:
    """A computed value whose error is at most `roundings` × roundoff × `size`, and `size` ≥ |value|."""

    value: Node
    size: Node
    roundings: int

    @staticmethod
    def constant(number: Fraction) -> Rounded:
        return Rounded(const(number), const(abs(number)), int(float(number) != number))

    @property
    def error(self) -> Node:
        return build.scale(self.roundings * _ROUNDOFF, self.size)

    def __add__(self, other: Rounded) -> Rounded:
        roundings = max(self.roundings, other.roundings) + 1
        return Rounded(add(self.value, other.value), add(self.size, other.size), roundings)

    def __mul__(self, other: Rounded) -> Rounded:
        if const(1) in (self.value, other.value):
            return other if self.value is const(1) else self
        return Rounded(
            mul(self.value, other.value), mul(self.size, other.size), self.roundings + other.roundings + 1
        )

    def gate(self, name: str) -> Rounded:
        """`reciprocal` or `sqrt`: neither enlarges a relative error."""
        result = gate(name, self.value)
        if self.size is self.value:
            return Rounded(result, result, self.roundings + 1)
        relative = mul(self.size, gate("reciprocal", self.value))
        return Rounded(result, gate("abs", mul(result, relative)), self.roundings + 1)


def evaluate(form: Terms, chart: Chart, t: Node) -> Rounded:
    """The form at `t`. The rounding of rate·t + offset is left out: it is as if t had moved a little."""
    variable = Rounded(t, gate("abs", t), 0)
    parts = [
        _product([_function(term, chart, variable), *[variable] * power]) for (power, _), term in form.items()
    ]
    return _sum(parts)


def select(cases: Sequence[tuple[Fraction | None, Node]], label: Node) -> Node:
    """The case that belongs to `label`."""
    if len({node for _, node in cases}) == 1:
        return cases[0][1]
    matches = [sub(const(1), gate("step", gate("abs", sub(label, const(value or 0))))) for value, _ in cases]
    return functools.reduce(add, (mul(match, node) for match, (_, node) in zip(matches, cases)))


def _function(function: Algebraic, chart: Chart, t: Rounded) -> Rounded:
    if chart.exponential:
        exponent = build.scale(chart.rate, t.value)
        exponent = add(exponent, const(chart.offset)) if chart.offset else exponent
        small, above = gate("exp", build.neg(gate("abs", exponent))), gate("step", exponent)
        below = sub(const(1), above)
        a, b = (
            Rounded(x, x, _EXP_ROUNDINGS)
            for x in (add(above, mul(below, small)), add(below, mul(above, small)))
        )
    else:
        a, b = t, Rounded.constant(Fraction(1))
    degree = max(part.degree() for part in (function.p, function.q, function.d, function.radicand))

    def polynomial(part: fmpq_poly) -> Rounded:
        terms = [(power, fraction(c)) for power, c in enumerate(part.coeffs()) if c != 0]
        return _sum([_product([Rounded.constant(c), *[a] * k, *[b] * (degree - k)]) for k, c in terms])

    numerator = polynomial(function.p)
    if not function.q.is_zero():
        numerator = numerator + polynomial(function.q) * polynomial(function.radicand).gate("sqrt")
    return numerator if degree == 0 else numerator * polynomial(function.d).gate("reciprocal")


def _sum(parts: Sequence[Rounded]) -> Rounded:
    return functools.reduce(operator.add, parts) if parts else Rounded.constant(Fraction(0))


def _product(parts: Sequence[Rounded]) -> Rounded:
    return functools.reduce(operator.mul, parts)
