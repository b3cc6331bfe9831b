"""Complex numbers, as a real and an imaginary part."""

from dataclasses import dataclass

import numpy as np

from circuitc.backends.rings.base import ANALYTIC_GATES, Arithmetic, Element
from circuitc.backends.rings.builder import Builder, Value
from circuitc.backends.rings.floats import Float64, FloatArithmetic, NumPyRing
from circuitc.ir.build import Number


@dataclass(frozen=True)
class Complex128(NumPyRing):
    """Double-precision complex numbers. Gates take their principal values."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.complex128)

    @property
    def gates(self) -> frozenset[str]:
        return ANALYTIC_GATES

    @property
    def parts(self) -> int:
        return 2

    def arithmetic(self, builder: Builder) -> Arithmetic:
        return ComplexArithmetic(self, builder)


@dataclass(frozen=True)
class Complexified(Complex128):
    """For a real computation perturbed in complex directions: a gate of a known real stays real.

    So the logarithm of a negative real is NaN, as it is in the computation itself.
    """

    def arithmetic(self, builder: Builder) -> Arithmetic:
        return ComplexifiedArithmetic(self, builder)


class ComplexArithmetic(Arithmetic):
    def __init__(self, ring: Complex128, builder: Builder) -> None:
        super().__init__(ring, builder)
        self.real = FloatArithmetic(Float64(), builder)

    def constant(self, value: Number) -> Element:
        number = complex(self.ring.constant(value))
        return self.real.constant(number.real) + (self.real.constant(number.imag) if number.imag else (None,))

    def add(self, left: Element, right: Element) -> Element:
        return self.real.add(left[:1], right[:1]) + self.real.add(left[1:], right[1:])

    def sub(self, left: Element, right: Element) -> Element:
        return self.real.sub(left[:1], right[:1]) + self.real.sub(left[1:], right[1:])

    def neg(self, operand: Element) -> Element:
        return self.real.neg(operand[:1]) + self.real.neg(operand[1:])

    def mul(self, left: Element, right: Element) -> Element:
        return self.fma(left, right, self.zero)

    def fma(self, left: Element, right: Element, addend: Element) -> Element:
        real, a, b, c, d = self.real, left[:1], left[1:], right[:1], right[1:]
        first, second = real.fma(a, c, addend[:1]), real.fma(a, d, addend[1:])
        # Subtracting the product, and not adding a negated one, lets LLVM use one fused instruction.
        return real.sub(first, real.mul(b, d)) + real.fma(b, c, second)

    def lift(self, integer: Value) -> Element:
        return (*self.real.lift(integer), None)

    def maximum(self, left: Element, right: Element) -> Element:
        return (*self.real.maximum(left[:1], right[:1]), None)

    def gate(self, name: str, operand: Element) -> Element:
        x, y = (part or self.zero_word() for part in operand)
        match name:
            case "reciprocal":
                return self._reciprocal(x, y)
            case "rsqrt":
                return self.gate("reciprocal", self.gate("sqrt", operand))
            case "sigmoid" | "softplus":
                return self._logistic(name, (x, y))
        return self.builder.complex_library(name, x, y)

    def _reciprocal(self, x: Value, y: Value) -> Element:
        # Dividing twice by the modulus cannot overflow where dividing by its square would.
        modulus = self.builder.library("hypot", x, y)
        real, imaginary = (
            self.builder.binary("fdiv", self.builder.binary("fdiv", part, modulus), modulus)
            for part in (x, y)
        )
        return (real, *self.real.neg((imaginary,)))

    def _logistic(self, name: str, z: tuple[Value, Value]) -> Element:
        negative = self.builder.compare("fcmp olt", z[0], self.zero_word())

        def choose(chosen: Element, otherwise: Element) -> Element:
            zero = self.zero_word()
            return tuple(
                self.builder.select(negative, a or zero, b or zero) for a, b in zip(chosen, otherwise)
            )

        small = self.gate("exp", choose(z, self.neg(z)))
        total = self.add(self.constant(1), small)
        if name == "sigmoid":
            return self.mul(choose(small, self.constant(1)), self.gate("reciprocal", total))
        return self.add(choose(self.zero, z), self.gate("log", total))


class ComplexifiedArithmetic(ComplexArithmetic):
    """Sums of products take three real multiplications a term, not four.

    That mixes the rounding errors of the real and imaginary parts, which along a random direction are
    of one size. A total is (real, imaginary, what both of them still lack).
    """

    def gate(self, name: str, operand: Element) -> Element:
        return super().gate(name, operand) if operand[1] else (*self.real.gate(name, operand[:1]), None)

    @property
    def empty_total(self) -> Element:
        return (None,) * 3

    def accumulate(self, left: Element, right: Element, total: Element) -> Element:
        if not all(left + right):
            return self.fma(left, right, total[:2]) + total[2:]
        real, a, b, c, d = self.real, left[:1], left[1:], right[:1], right[1:]
        return (
            real.sub(total[:1], real.mul(b, real.add(c, d)))
            + real.fma(a, real.sub(d, c), total[1:2])
            + real.fma(real.add(a, b), c, total[2:])
        )

    def settle(self, total: Element) -> Element:
        return self.add(total[:2], total[2:] * 2)
