"""The Taylor coefficients of each analytic gate at a point, in any arithmetic."""

from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import Any, Protocol

from circuitc.ir.build import Number
from circuitc.ir.passes.composite import RSQRT_PI


class Algebra(Protocol):
    """A `Ring` on arrays, or an `Arithmetic` on native values."""

    def constant(self, value: Number, /) -> Any: ...
    def add(self, left: Any, right: Any, /) -> Any: ...
    def mul(self, left: Any, right: Any, /) -> Any: ...
    def neg(self, operand: Any, /) -> Any: ...
    def gate(self, name: str, operand: Any, /) -> Any: ...


def taylor_coefficients(algebra: Algebra, gate: str, point: Any, degree: int) -> list[Any]:
    """The coefficients of t⁰ to t^degree in gate(point + t)."""
    terms = [algebra.gate(gate, point)]
    for order in range(1, degree + 1):
        terms.append(_NEXT[gate](algebra, point, terms, order))
    return terms


def _scaled(algebra: Algebra, factor: Number, value: Any) -> Any:
    return algebra.mul(algebra.constant(factor), value)


def _power(algebra: Algebra, exponent: Fraction, inverse: Any, terms: list[Any], order: int) -> Any:
    return algebra.mul(terms[-1], _scaled(algebra, (exponent - order + 1) / order, inverse))


def _log(algebra: Algebra, x: Any, terms: list[Any], order: int) -> Any:
    if order == 1:
        return algebra.gate("reciprocal", x)
    return algebra.mul(terms[-1], _scaled(algebra, Fraction(1 - order, order), terms[1]))


def _wave(slope: Callable[[Algebra, Any], Any]) -> Callable[[Algebra, Any, list[Any], int], Any]:
    return lambda algebra, x, terms, order: (
        slope(algebra, x) if order == 1 else _scaled(algebra, Fraction(-1, order * (order - 1)), terms[-2])
    )


def _erf(algebra: Algebra, x: Any, terms: list[Any], order: int) -> Any:
    """From y″ = −2x·y′."""
    if order == 1:
        return _scaled(algebra, 2 * RSQRT_PI, algebra.gate("exp", algebra.neg(algebra.mul(x, x))))
    result = _scaled(algebra, Fraction(-2, order), algebra.mul(x, terms[-1]))
    if order == 2:
        return result
    return algebra.add(result, _scaled(algebra, Fraction(4 - 2 * order, order * (order - 1)), terms[-2]))


def _square_term(algebra: Algebra, terms: list[Any]) -> Any:
    """The last known coefficient of the series' square."""
    return reduce(algebra.add, map(algebra.mul, terms, reversed(terms)))


def _tanh(algebra: Algebra, x: Any, terms: list[Any], order: int) -> Any:
    """From y′ = 1 − y²."""
    result = _scaled(algebra, Fraction(-1, order), _square_term(algebra, terms))
    return algebra.add(algebra.constant(1), result) if order == 1 else result


def _sigmoid(algebra: Algebra, x: Any, terms: list[Any], order: int) -> Any:
    """From y′ = y − y²."""
    return _scaled(
        algebra, Fraction(1, order), algebra.add(terms[-1], algebra.neg(_square_term(algebra, terms)))
    )


def _softplus(algebra: Algebra, x: Any, terms: list[Any], order: int) -> Any:
    """The integral of the sigmoid."""
    if order == 1:
        return algebra.gate("sigmoid", x)
    slopes = [_scaled(algebra, k, terms[k]) for k in range(1, order)]
    return _scaled(algebra, Fraction(1, order), _sigmoid(algebra, x, slopes, order - 1))


_NEXT: dict[str, Callable[[Algebra, Any, list[Any], int], Any]] = {
    "reciprocal": lambda a, x, terms, order: a.neg(a.mul(terms[-1], terms[0])),
    "sqrt": lambda a, x, terms, order: _power(a, Fraction(1, 2), a.gate("reciprocal", x), terms, order),
    "rsqrt": lambda a, x, terms, order: _power(a, Fraction(-1, 2), a.mul(terms[0], terms[0]), terms, order),
    "exp": lambda a, x, terms, order: _scaled(a, Fraction(1, order), terms[-1]),
    "log": _log,
    "sin": _wave(lambda a, x: a.gate("cos", x)),
    "cos": _wave(lambda a, x: a.neg(a.gate("sin", x))),
    "erf": _erf,
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "softplus": _softplus,
}
