"""Short recurrences for the Taylor coefficients of common gates. Each gives the next from those before."""

import functools
import operator
from fractions import Fraction

from circuitc.ir.gates.record import Recurrence
from circuitc.ir.gates.term import Formula, Term

# Far past float64's precision, so that a ring that rounds outwards still encloses the true values.
RSQRT_2 = Fraction("0.7071067811865475244008443621048490392848")
RSQRT_PI = Fraction("0.5641895835477562869480794515607725858441")


def reciprocal(x: Term, terms: list[Term], order: int) -> Term:
    return -(terms[-1] * terms[0])


def sqrt(x: Term, terms: list[Term], order: int) -> Term:
    return terms[-1] * (Fraction(3 - 2 * order, 2 * order) * x.gate("reciprocal"))


def rsqrt(x: Term, terms: list[Term], order: int) -> Term:
    return terms[-1] * (Fraction(1 - 2 * order, 2 * order) * (terms[0] * terms[0]))


def exp(x: Term, terms: list[Term], order: int) -> Term:
    return Fraction(1, order) * terms[-1]


def log(x: Term, terms: list[Term], order: int) -> Term:
    return x.gate("reciprocal") if order == 1 else terms[-1] * (Fraction(1 - order, order) * terms[1])


def wave(slope: Formula, sign: int = -1) -> Recurrence:
    """From y″ = sign·y."""
    return lambda x, terms, order: slope(x) if order == 1 else Fraction(sign, order * (order - 1)) * terms[-2]


def erf_slope(x: Term) -> Term:
    return 2 * RSQRT_PI * (-(x * x)).gate("exp")


def erf(x: Term, terms: list[Term], order: int) -> Term:
    """From y″ = −2x·y′."""
    if order == 1:
        return erf_slope(x)
    result = Fraction(-2, order) * (x * terms[-1])
    return result if order == 2 else result + Fraction(4 - 2 * order, order * (order - 1)) * terms[-2]


def _square_term(terms: list[Term]) -> Term:
    """The last known coefficient of the series' square."""
    return functools.reduce(operator.add, map(operator.mul, terms, reversed(terms)))


def tanh(x: Term, terms: list[Term], order: int) -> Term:
    """From y′ = 1 − y², which as it stands would cancel in the tails."""
    return x.gate("sech_squared") if order == 1 else Fraction(-1, order) * _square_term(terms)


def sigmoid_slope(x: Term) -> Term:
    return x.gate("sigmoid") * (-x).gate("sigmoid")


def sigmoid(x: Term, terms: list[Term], order: int) -> Term:
    """From y′ = y − y²."""
    return sigmoid_slope(x) if order == 1 else Fraction(1, order) * (terms[-1] - _square_term(terms))


def softplus(x: Term, terms: list[Term], order: int) -> Term:
    """The integral of the sigmoid."""
    if order == 1:
        return x.gate("sigmoid")
    return Fraction(1, order) * sigmoid(x, [k * terms[k] for k in range(1, order)], order - 1)
