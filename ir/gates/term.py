"""Formulas that are written once, and then run on nodes, on arrays of ring elements, or into native code."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import Any, Protocol

Number = int | Fraction | float | complex


class Algebra(Protocol):
    """Whatever has a circuit's element-wise operations."""

    def constant(self, value: Number, /) -> Any: ...
    def add(self, left: Any, right: Any, /) -> Any: ...
    def sub(self, left: Any, right: Any, /) -> Any: ...
    def mul(self, left: Any, right: Any, /) -> Any: ...
    def neg(self, operand: Any, /) -> Any: ...

    def evaluate(self, op: str, /, *operands: Any) -> Any:
        """A gate, or `maximum`, `select` or `stop_gradient`."""


class Term:
    """A value of an algebra, with Python's operators."""

    __slots__ = ("algebra", "value")

    def __init__(self, algebra: Algebra, value: Any) -> None:
        self.algebra = algebra
        self.value = value

    def number(self, value: Number) -> Term:
        return Term(self.algebra, self.algebra.constant(value))

    def _own(self, other: Term | Number) -> Any:
        return other.value if isinstance(other, Term) else self.algebra.constant(other)

    def gate(self, op: str, *others: Term | Number) -> Term:
        return Term(self.algebra, self.algebra.evaluate(op, self.value, *map(self._own, others)))

    def __add__(self, other: Term | Number) -> Term:
        return Term(self.algebra, self.algebra.add(self.value, self._own(other)))

    def __sub__(self, other: Term | Number) -> Term:
        return Term(self.algebra, self.algebra.sub(self.value, self._own(other)))

    def __mul__(self, other: Term | Number) -> Term:
        return Term(self.algebra, self.algebra.mul(self.value, self._own(other)))

    def __truediv__(self, other: Term | Number) -> Term:
        return self.gate("div", other)

    def __radd__(self, other: Number) -> Term:
        return self.number(other) + self

    def __rsub__(self, other: Number) -> Term:
        return self.number(other) - self

    def __rmul__(self, other: Number) -> Term:
        return self.number(other) * self

    def __rtruediv__(self, other: Number) -> Term:
        return self.number(other) / self

    def __neg__(self) -> Term:
        return Term(self.algebra, self.algebra.neg(self.value))


Formula = Callable[..., Term]


def run(formula: Formula, algebra: Algebra, *operands: Any) -> Any:
    return formula(*(Term(algebra, operand) for operand in operands)).value


class _Names:
    """An algebra whose values are the sets of gates that made them."""

    def constant(self, value: Number) -> frozenset[str]:
        return frozenset()

    def neg(self, operand: frozenset[str]) -> frozenset[str]:
        return operand

    def add(self, left: frozenset[str], right: frozenset[str]) -> frozenset[str]:
        return left | right

    sub = mul = add

    def evaluate(self, op: str, *operands: frozenset[str]) -> frozenset[str]:
        return frozenset({op}).union(*operands)


def gates_used(formula: Formula, arity: int) -> frozenset[str]:
    return run(formula, _Names(), *[frozenset()] * arity)
