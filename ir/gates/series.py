"""Every gate on truncated power series, whatever holds their coefficients."""

import abc
import functools
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from circuitc.ir.gates import GATES
from circuitc.ir.gates.term import Algebra, Number, Term, run


class SeriesRules(abc.ABC):
    """A subclass is an `Algebra` of series. It supplies sums, products and the abstract methods here."""

    base: Any  # the algebra of the coefficients

    @property
    @abc.abstractmethod
    def base_gates(self) -> frozenset[str]: ...

    @abc.abstractmethod
    def first(self, series: Any) -> Any:
        """The constant term."""

    @abc.abstractmethod
    def termwise(self, first: Any, linear: Callable[..., Any] | None = None, *operands: Any) -> Any:
        """The series that starts with `first`. Its other terms are `linear` of the operands', or zero."""

    @abc.abstractmethod
    def analytic(self, name: str, operand: Any) -> Any:
        """A smooth gate of one operand, from its Taylor coefficients."""

    def evaluate(self, op: str, *operands: Any) -> Any:
        own: Any = self
        base, gate, firsts = self.base, GATES.get(op), [self.first(operand) for operand in operands]
        if op == "by_order":
            return self.termwise(
                base.evaluate(op, *firsts), lambda *pair: base.evaluate(op, *pair), *operands
            )
        if gate and gate.spelling and (gate.composite or op not in self.base_gates):
            return run(gate.spelling, own, *operands)
        if gate and gate.smooth and gate.arity == 1 and not gate.spelling:
            return self.analytic(op, *operands)
        value = base.evaluate(op, *firsts)
        if op == "select":
            return self.termwise(value, lambda a, b: base.evaluate(op, firsts[0], a, b), *operands[1:])
        if op == "maximum" and "below" in self.base_gates:
            second_wins = functools.cache(lambda: base.evaluate("below", *firsts))
            return self.termwise(value, lambda a, b: base.evaluate("select", second_wins(), b, a), *operands)
        if gate and gate.mixes:
            return self.termwise(value, lambda term: base.evaluate(op, term), *operands)
        if not (gate and any(gate.slopes)):
            return self.termwise(value)
        if not gate.smooth and gate.arity == 1:
            slope = functools.cache(lambda: run(gate.slopes[0], base, *firsts))  # type: ignore[arg-type]
            return self.termwise(value, lambda term: base.mul(slope(), term), *operands)
        if op == "pow" and not isinstance(base, SeriesRules):
            return self.termwise(value, lambda term: base.mul(value, term), self._relative_power(*operands))
        formula = gate.near or gate.spelling
        assert formula is not None
        if gate.homogeneous is None:
            return self.termwise(value, lambda term: term, run(formula, own, *operands))
        length = base.evaluate("hypot", *firsts)
        scale = base.add(length, base.evaluate("at_zero", length))

        def shrunk(term: Any) -> Any:
            return base.evaluate("div", term, scale)

        result = run(formula, own, *(self.termwise(shrunk(a), shrunk, x) for a, x in zip(firsts, operands)))
        return self.termwise(value, lambda term: base.mul(scale, term) if gate.homogeneous else term, result)

    def _relative_power(self, x: Any, y: Any) -> Any:
        """x^y over its constant term: exp(y·log(x/x₀) + (y − y₀)·log x₀).

        A term that is zero stays zero, so a negative base or a constant zero gives no NaN.
        """
        own: Any = self
        base, start = self.base, self.first(x)
        zero = base.constant(0)
        ratio = self.termwise(
            base.constant(1), lambda t: base.evaluate("select", t, base.evaluate("div", t, start), zero), x
        )
        shift = self.termwise(
            zero, lambda t: base.evaluate("select", t, base.mul(t, base.evaluate("log", start)), zero), y
        )
        return self.analytic("exp", own.add(own.mul(y, self.analytic("log", ratio)), shift))


def taylor_coefficients(algebra: Algebra, name: str, point: Any, degree: int) -> list[Any]:
    """The coefficients of t⁰ to t^degree in gate(point + t)."""
    gate, x = GATES[name], Term(algebra, point)
    terms = [x.gate(name)]
    if gate.recurrence is not None or degree == 0:
        for order in range(1, degree + 1):
            terms.append(gate.recurrence(x, terms, order))  # type: ignore[misc]
        return [term.value for term in terms]
    series = Coefficients(algebra, degree - 1)
    slope = run(gate.slopes[0], series, series.padded([point, algebra.constant(1)]))  # type: ignore[arg-type]
    integral = [
        algebra.constant(0) if term is None else algebra.mul(algebra.constant(Fraction(1, order)), term)
        for order, term in enumerate(slope, 1)
    ]
    return [terms[0].value, *integral]


def convolve(
    step: Callable[[Any, Any, Any], Any], left: Sequence[Any], right: Sequence[Any], start: Sequence[Any]
) -> list[Any]:
    """The terms of start + left × right, where `step(a, b, total)` adds a × b to a total."""
    totals = list(start)
    # Neighbouring products go to different totals, so that they do not wait for each other.
    for i, a in enumerate(left):
        for j, b in enumerate(right[: len(totals) - i]):
            totals[i + j] = step(a, b, totals[i + j])
    return totals


def compose(series: Any, coefficients: Sequence[Any], shift: Any) -> Any:
    """Σ coefficients[k] · shift^k, in an algebra of series that has `fma`. `shift` has no constant term."""
    powers, result = [None, shift], series.termwise(coefficients[0])
    for k in range(1, len(coefficients)):
        if k > 1:
            powers.append(series.mul(powers[k // 2], powers[k - k // 2]))
        result = series.fma(powers[k], series.termwise(coefficients[k]), result)
    return result


Terms = tuple[Any, ...]


class Coefficients(SeriesRules):
    """A series is a tuple of values of `base`, with None for each that is known to be zero."""

    def __init__(self, base: Algebra, degree: int) -> None:
        self.base = base
        self.degree = degree

    @property
    def base_gates(self) -> frozenset[str]:
        return frozenset(GATES)

    def padded(self, terms: Sequence[Any]) -> Terms:
        return (*terms, *[None] * self.degree)[: self.degree + 1]

    def _filled(self, term: Any) -> Any:
        return self.base.constant(0) if term is None else term

    def first(self, series: Terms) -> Any:
        return self._filled(series[0])

    def termwise(self, first: Any, linear: Callable[..., Any] | None = None, *operands: Terms) -> Terms:
        rest = [
            None
            if linear is None or all(term is None for term in terms)
            else linear(*map(self._filled, terms))
            for terms in list(zip(*operands))[1:]
        ]
        return self.padded([first, *rest])

    def constant(self, value: Number) -> Terms:
        return self.padded([self.base.constant(value)])

    def plus(self, left: Any, right: Any) -> Any:
        return right if left is None else left if right is None else self.base.add(left, right)

    def add(self, left: Terms, right: Terms) -> Terms:
        return tuple(map(self.plus, left, right))

    def sub(self, left: Terms, right: Terms) -> Terms:
        return tuple(
            a if b is None else self.base.neg(b) if a is None else self.base.sub(a, b)
            for a, b in zip(left, right)
        )

    def neg(self, operand: Terms) -> Terms:
        return tuple(None if term is None else self.base.neg(term) for term in operand)

    def mul(self, left: Terms, right: Terms) -> Terms:
        return self.convolve(self.base.mul, left, right)

    def fma(self, left: Terms, right: Terms, addend: Terms) -> Terms:
        return self.add(addend, self.mul(left, right))

    def convolve(self, product: Callable[[Any, Any], Any], left: Terms, right: Terms) -> Terms:
        def step(a: Any, b: Any, total: Any) -> Any:
            return total if a is None or b is None else self.plus(total, product(a, b))

        return tuple(convolve(step, left, right, [None] * (self.degree + 1)))

    def analytic(self, name: str, operand: Terms) -> Terms:
        shift = (None, *operand[1:])
        lowest = next((order for order, term in enumerate(shift) if term is not None), self.degree + 1)
        degree = self.degree // lowest
        return compose(self, taylor_coefficients(self.base, name, self.first(operand), degree), shift)
