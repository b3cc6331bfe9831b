"""Complex numbers, as a real and an imaginary part."""

import functools
from dataclasses import dataclass

import numpy as np

from circuitc.backends.rings.base import ANALYTIC_GATES, REAL_GATES, Arithmetic, Element
from circuitc.backends.rings.builder import Builder, Value
from circuitc.backends.rings.floats import Float32, Float64, FloatArithmetic, NumPyRing
from circuitc.ir.build import Number
from circuitc.ir.gates import CHECKS, GATES
from circuitc.ir.gates.term import run


@dataclass(frozen=True)
class Complex128(NumPyRing):
    """Double-precision complex numbers. Gates take their principal values.

    Examples
    --------
    >>> complex(cc.compile(cc.trace(cc.sqrt, x=()), cc.rings.Complex128())(-4))
    2j
    """

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.complex128)

    @property
    def gates(self) -> frozenset[str]:
        return ANALYTIC_GATES - {name for name, gate in GATES.items() if gate.real_only} | {"select", *CHECKS}

    def _on_arrays(self, name: str, *operands: np.ndarray) -> np.ndarray:
        if name not in Complex128().gates:
            return super()._on_arrays(name, *(operand.real for operand in operands))
        # Adding zero turns −0 into +0, so that a point on a branch cut gets its principal value.
        return super()._on_arrays(name, *(operand + 0j for operand in operands))

    @property
    def parts(self) -> int:
        return 2

    def arithmetic(self, builder: Builder) -> Arithmetic:
        return ComplexArithmetic(self, builder)


@dataclass(frozen=True)
class Complexified(Complex128):
    """For a real computation perturbed in complex directions: a gate of a known real stays real.

    So the logarithm of a negative real is NaN, as it is in the computation itself, and real parts choose
    between pieces.
    """

    single: bool = False  # two float32 in place of two float64

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.complex64 if self.single else np.complex128)

    @property
    def word(self) -> str:
        return "float" if self.single else "double"

    @property
    def gates(self) -> frozenset[str]:
        return REAL_GATES

    def arithmetic(self, builder: Builder) -> Arithmetic:
        return ComplexifiedArithmetic(self, builder)


class ComplexArithmetic(Arithmetic):
    def __init__(self, ring: Complex128, builder: Builder) -> None:
        super().__init__(ring, builder)
        self.real = FloatArithmetic(Float32() if ring.word == "float" else Float64(), builder)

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
        gate, zero = GATES[name], self.zero_word()
        x, y = (part or zero for part in operand)
        if gate.mixes:
            return tuple(self._signed_part(signs, operand) for signs in gate.mixes)
        if gate.in_complex:
            return run(gate.in_complex, self, operand)
        if name == "reciprocal":
            return self._reciprocal(x, y)
        if name in ("sigmoid", "softplus"):
            return self._logistic(name, (x, y))
        # Adding zero turns −0 into +0, so that a point on a branch cut gets its principal value.
        x, y = (self.builder.binary("fadd", part, zero) for part in (x, y))
        if self.ring.word == "double":
            return self.builder.complex_library(gate.library or name, x, y)
        x, y = (self.builder.cast("fpext", part, "double") for part in (x, y))
        wide = self.builder.complex_library(gate.library or name, x, y)
        return tuple(self.builder.cast("fptrunc", part, "float") for part in wide)

    def _signed_part(self, signs: tuple[int, int], operand: Element) -> Value | None:
        for sign, part in zip(signs, operand):
            if sign:
                return part if sign > 0 else self.real.neg((part,))[0]
        return None

    def binary_gate(self, name: str, left: Element, right: Element) -> Element:
        if name == "div":
            return self._quotient(left, right)
        # At a base of zero, exp(y·log x) is NaN, and the real power of 0 is right.
        at_zero = (*self.real.binary_gate("pow", self.real.zero, right[:1]), None)
        return self.select(left, self.gate("exp", self.mul(right, self.gate("log", left))), at_zero)

    def _quotient(self, top: Element, bottom: Element) -> Element:
        """Smith's method: it does not overflow, and a real divisor divides each part exactly."""
        real, builder = self.real, self.builder
        sizes = (builder.intrinsic("fabs", part or self.zero_word()) for part in bottom)
        turned = builder.compare("fcmp olt", *sizes)
        top, bottom = (self.choose(turned, z[1:] + real.neg(z[:1]), z) for z in (top, bottom))
        ratio = real.binary_gate("div", bottom[1:], bottom[:1])
        scale = real.fma(bottom[1:], ratio, bottom[:1])
        first, second = real.fma(top[1:], ratio, top[:1]), real.sub(top[1:], real.mul(top[:1], ratio))
        return real.binary_gate("div", first, scale) + real.binary_gate("div", second, scale)

    def select(self, condition: Element, chosen: Element, otherwise: Element) -> Element:
        holds = self.real.is_not_zero(condition[:1])
        if condition[1]:
            holds = self.builder.binary("or", holds, self.real.is_not_zero(condition[1:]))
        return self.choose(holds, chosen, otherwise)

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
        choose = functools.partial(self.choose, negative)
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
        if operand[1] and GATES[name].smooth and not GATES[name].real_only:
            return super().gate(name, operand)
        return (*self.real.gate(name, operand[:1]), None)

    def binary_gate(self, name: str, left: Element, right: Element) -> Element:
        if (left[1] or right[1]) and name in ("div", "pow"):
            return super().binary_gate(name, left, right)
        return (*self.real.binary_gate(name, left[:1], right[:1]), None)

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
