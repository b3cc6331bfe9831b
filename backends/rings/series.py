"""Truncated power series over another ring."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from circuitc.backends.rings.base import Arithmetic, Element, Ring
from circuitc.backends.rings.builder import WORD_BYTES, Builder, Value
from circuitc.backends.rings.floats import Float64
from circuitc.backends.rings.long_series import LongSeriesArithmetic
from circuitc.ir.build import Number
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError
from circuitc.ir.gates.series import Coefficients, SeriesRules, Terms, compose, convolve, taylor_coefficients
from circuitc.ir.ops import Shape

HIGHEST_UNROLLED = 8  # above this degree, native code loops over the coefficients


@dataclass(frozen=True)
class Series(SeriesRules, Ring):
    """Power series in z, cut off after a degree. Arrays gain an axis of coefficients, z⁰ first.

    Parameters
    ----------
    degree : int
        The highest power of z that is kept.
    base : Ring, optional
        The ring of the coefficients, by default `Float64()`.

    Examples
    --------
    >>> cc.compile(cc.trace(cc.exp, x=()), cc.rings.Series(2))([0, 1, 0])
    array([1. , 1. , 0.5])
    """

    degree: int
    base: Ring = field(default_factory=Float64)

    def __post_init__(self) -> None:
        if isinstance(self.degree, bool) or not isinstance(self.degree, int | np.integer) or self.degree < 0:
            raise InputError(f"the degree of a series is a whole number of at least 0, not {self.degree!r}")
        if not isinstance(self.base, Ring):
            raise InputError(f"the base of a series is a ring such as cc.rings.Float64(), not {self.base!r}")
        object.__setattr__(self, "degree", int(self.degree))

    @property
    def dtype(self) -> np.dtype:
        return self.base.dtype

    @property
    def element_shape(self) -> Shape:
        return (self.degree + 1, *self.base.element_shape)

    @property
    def order(self) -> int:
        return self.degree + self.base.order

    def prepared(self, circuit: Circuit) -> Circuit:
        return self.base.prepared(circuit)

    @property
    def gates(self) -> frozenset[str]:
        return self.base.gates

    @property
    def base_gates(self) -> frozenset[str]:
        return self.base.gates

    def _terms(self, array: np.ndarray) -> Terms:
        moved = np.moveaxis(array, -len(self.element_shape), 0)
        return tuple(moved[order, ...] for order in range(self.degree + 1))

    def _joined(self, terms: Sequence[np.ndarray]) -> np.ndarray:
        """A series from its first coefficients."""
        padded = [*terms, *[self.base.constant(0)] * (self.degree + 1 - len(terms))]
        arrays = np.broadcast_arrays(*(np.asarray(term, self.dtype) for term in padded))
        return np.stack(arrays, axis=-len(self.element_shape))

    def _convolved(
        self, left: np.ndarray, right: np.ndarray, product: Callable[..., np.ndarray]
    ) -> np.ndarray:
        a, b = self._terms(left), self._terms(right)
        return self._joined(Coefficients(self.base, self.degree).convolve(product, a, b))

    def asarray(self, values: Any, name: str) -> np.ndarray:
        return self.base.asarray(values, name)

    def constant(self, value: Number) -> np.ndarray:
        return self._joined([self.base.constant(value)])

    def constants(self, numbers: np.ndarray) -> np.ndarray:
        return self._joined([self.base.constants(numbers)])

    def add(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self.base.add(left, right)

    def neg(self, operand: np.ndarray) -> np.ndarray:
        return self.base.neg(operand)

    def total(self, terms: np.ndarray) -> np.ndarray:
        return self.base.total(terms)

    def mul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self._convolved(left, right, self.base.mul)

    def contract(self, left: np.ndarray, right: np.ndarray, labels: Sequence[Sequence[int]]) -> np.ndarray:
        return self._convolved(left, right, lambda a, b: self.base.contract(a, b, labels))

    def first(self, series: np.ndarray) -> np.ndarray:
        return self._terms(series)[0]

    def termwise(
        self, first: np.ndarray, linear: Callable[..., np.ndarray] | None = None, *operands: np.ndarray
    ) -> np.ndarray:
        rest = [self._terms(operand)[1:] for operand in operands]
        return self._joined([first, *(map(linear, *rest) if linear else ())])

    def gate(self, name: str, operand: np.ndarray) -> np.ndarray:
        return self.evaluate(name, operand)

    def analytic(self, name: str, operand: np.ndarray) -> np.ndarray:
        return self._joined(Coefficients(self.base, self.degree).analytic(name, self._terms(operand)))

    def maximum(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self.evaluate("maximum", left, right)

    @property
    def word(self) -> str:
        return self.base.word

    @property
    def parts(self) -> int:
        return self.base.parts * (1 if self.degree > HIGHEST_UNROLLED else self.degree + 1)

    @property
    def block(self) -> int:
        """The coefficients of a long series, padded to whole vectors of any processor."""
        step = 64 // WORD_BYTES[self.word]
        return (self.degree // step + 1) * step if self.degree > HIGHEST_UNROLLED else 1

    @property
    def radix(self) -> int:
        return self.base.radix

    def encode(self, elements: np.ndarray) -> np.ndarray:
        words = self.base.encode(elements)
        if self.block > 1:
            padded = np.empty((*words.shape[:-2], self.parts, self.block), words.dtype)
            padded[..., : self.degree + 1] = words.swapaxes(-1, -2)
            padded[..., self.degree + 1 :] = self.base.encode(self.base.constant(0))[:, None]
            words = padded
        return words.reshape(*words.shape[:-2], self.parts * self.block)

    def decode(self, words: np.ndarray) -> np.ndarray:
        if self.block > 1:
            by_part = words.reshape(*words.shape[:-1], self.parts, self.block)
            return self.base.decode(by_part[..., : self.degree + 1].swapaxes(-1, -2))
        return self.base.decode(words.reshape(*words.shape[:-1], self.degree + 1, self.base.parts))

    def arithmetic(self, builder: Builder) -> Arithmetic | None:
        base = self.base.arithmetic(builder)
        if base is None or self.base.block > 1:
            return None
        return (
            LongSeriesArithmetic(self, base, self.degree) if self.block > 1 else SeriesArithmetic(self, base)
        )


def scalars_of(ring: Ring) -> Ring:
    """The ring of the innermost coefficients."""
    while isinstance(ring, Series):
        ring = ring.base
    return ring


class SeriesArithmetic(SeriesRules, Arithmetic):
    """Unrolled over the coefficients, so that each can be a known zero, a scalar or a vector."""

    def __init__(self, ring: Series, base: Arithmetic) -> None:
        super().__init__(ring, base.builder)
        self.base = base
        self.degree = ring.degree

    def _terms(self, element: Element) -> list[Element]:
        step = len(element) // (self.degree + 1)
        return [element[start : start + step] for start in range(0, len(element), step)]

    def _joined(self, terms: Sequence[Element]) -> Element:
        parts = tuple(part for term in terms for part in term)
        return parts + self.zero[len(parts) :]

    def zero_word(self) -> Value:
        return self.base.zero_word()

    def constant(self, value: Number) -> Element:
        return self._joined([self.base.constant(value)])

    def lift(self, integer: Value) -> Element:
        return self._joined([self.base.lift(integer)])

    def add(self, left: Element, right: Element) -> Element:
        return self._joined(list(map(self.base.add, self._terms(left), self._terms(right))))

    def sub(self, left: Element, right: Element) -> Element:
        return self._joined(list(map(self.base.sub, self._terms(left), self._terms(right))))

    def neg(self, operand: Element) -> Element:
        return self._joined(list(map(self.base.neg, self._terms(operand))))

    def mul(self, left: Element, right: Element) -> Element:
        return self._square(left) if left == right else self.fma(left, right, self.zero)

    def fma(self, left: Element, right: Element, addend: Element) -> Element:
        return self._convolve(self.base.fma, left, right, addend)

    @property
    def empty_total(self) -> Element:
        return self.base.empty_total * (self.degree + 1)

    def accumulate(self, left: Element, right: Element, total: Element) -> Element:
        return self._convolve(self.base.accumulate, left, right, total)

    def settle(self, total: Element) -> Element:
        return self._joined(list(map(self.base.settle, self._terms(total))))

    def _convolve(
        self, step: Callable[..., Element], left: Element, right: Element, start: Element
    ) -> Element:
        # The outer loop is over `right`, whose own work is then the more likely to be shared.
        terms = map(self._terms, (right, left, start))
        return self._joined(convolve(lambda b, a, total: step(a, b, total), *terms))

    def _square(self, operand: Element) -> Element:
        """Each mixed product is computed once, with one factor doubled."""
        base, a, totals = self.base, self._terms(operand), self._terms(self.zero)
        for i in range(self.degree // 2 + 1):
            totals[2 * i] = base.fma(a[i], a[i], totals[2 * i])
            for j in range(i + 1, self.degree + 1 - i):
                totals[i + j] = base.fma(base.add(a[i], a[i]), a[j], totals[i + j])
        return self._joined(totals)

    def maximum(self, left: Element, right: Element) -> Element:
        return self.evaluate("maximum", left, right)

    def gate(self, name: str, operand: Element) -> Element:
        return self.evaluate(name, operand)

    @property
    def base_gates(self) -> frozenset[str]:
        return self.base.ring.gates

    def first(self, series: Element) -> Element:
        return self._terms(series)[0]

    def termwise(
        self, first: Element, linear: Callable[..., Element] | None = None, *operands: Element
    ) -> Element:
        rest = [
            linear(*terms) if linear and any(map(any, terms)) else self.base.zero
            for terms in zip(*(self._terms(operand)[1:] for operand in operands))
        ]
        return self._joined([first, *rest])

    def analytic(self, name: str, operand: Element) -> Element:
        point, *rest = self._terms(operand)
        degree = self.degree if any(any(term) for term in rest) else 0
        return self._compose(taylor_coefficients(self.base, name, point, degree), operand)

    def apply(self, function: Callable[[Arithmetic, Element], Element], operand: Element) -> Element:
        """Expand the function once at the constant term, if that is shared by the lanes, and compose."""
        point, *rest = self._terms(operand)
        if _widest(point) >= _widest(self._joined(rest)):
            return function(self, operand)
        return self._compose(
            self._terms(function(self, self._joined([point, self.base.constant(1)]))), operand
        )

    def _compose(self, coefficients: Sequence[Element], operand: Element) -> Element:
        return compose(self, coefficients, self._joined([self.base.zero, *self._terms(operand)[1:]]))


def _widest(element: Element) -> int:
    return max((part.width for part in element if part is not None), default=0)
