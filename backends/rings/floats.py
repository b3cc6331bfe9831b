"""IEEE floating point."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from circuitc.backends.rings import elementary
from circuitc.backends.rings.base import REAL_GATES, Arithmetic, Element, Ring, WordArithmetic
from circuitc.backends.rings.builder import Builder, Value, VectorBuilder
from circuitc.ir.build import Number
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import UnsupportedError
from circuitc.ir.gates import GATES
from circuitc.ir.gates.record import NUMPY
from circuitc.ir.gates.term import run
from circuitc.ir.passes.long_sums import in_blocks

_COMPARISONS = {"below": "fcmp olt", "at_most": "fcmp ole", "equals": "fcmp oeq"}


class NumPyRing(Ring):
    """A ring that is one of NumPy's inexact types."""

    def constant(self, value: Number) -> np.ndarray:
        if isinstance(value, complex) and self.dtype.kind != "c":
            raise UnsupportedError(f"the constant {value} is not in {self}; use cc.rings.Complex128()")
        try:
            return np.asarray(value if isinstance(value, complex) else float(value), self.dtype)
        except OverflowError:
            raise UnsupportedError(f"a constant of the circuit is too large for {self}") from None

    def constants(self, numbers: np.ndarray) -> np.ndarray:
        if np.can_cast(numbers.dtype, self.dtype, "same_kind"):
            return numbers.astype(self.dtype, copy=False)
        return super().constants(numbers)

    def add(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left + right

    def sub(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left - right

    def mul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left * right

    def neg(self, operand: np.ndarray) -> np.ndarray:
        return -operand

    def total(self, terms: np.ndarray) -> np.ndarray:
        return terms.sum(axis=0)

    def contract(self, left: np.ndarray, right: np.ndarray, labels: Sequence[Sequence[int]]) -> np.ndarray:
        large = left.size * right.size > 2**16
        return np.einsum(left, list(labels[0]), right, list(labels[1]), list(labels[2]), optimize=large)

    def gate(self, name: str, operand: np.ndarray) -> np.ndarray:
        return self._on_arrays(name, operand)

    def binary_gate(self, name: str, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self._on_arrays(name, left, right)

    def _on_arrays(self, name: str, *operands: np.ndarray) -> np.ndarray:
        return np.asarray(GATES[name].on_arrays(NUMPY, *operands), self.dtype)

    def maximum(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.maximum(left.real, right.real).astype(self.dtype)


@dataclass(frozen=True)
class Float64(NumPyRing):
    """Double precision. Native code may fuse a multiplication with an addition, and reorder sums.

    Examples
    --------
    >>> float(cc.compile(cc.trace(lambda x: x / 4, x=()), cc.rings.Float64())(1))
    0.25
    """

    @property
    def gates(self) -> frozenset[str]:
        return REAL_GATES

    def arithmetic(self, builder: Builder) -> Arithmetic:
        return FloatArithmetic(self, builder)


@dataclass(frozen=True)
class Float32(Float64):
    """Single precision.

    Examples
    --------
    >>> cc.compile(cc.trace(lambda x: x / 4, x=()), cc.rings.Float32())(1).dtype
    dtype('float32')
    """

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32)

    @property
    def word(self) -> str:
        return "float"

    def prepared(self, circuit: Circuit) -> Circuit:
        return in_blocks(super().prepared(circuit))


class FloatArithmetic(WordArithmetic):
    def add_words(self, left: Value, right: Value) -> Value:
        return self.builder.binary("fadd contract", left, right)

    def sub_words(self, left: Value, right: Value) -> Value:
        return self.builder.binary("fsub contract", left, right)

    def mul_words(self, left: Value, right: Value) -> Value:
        one = self._number(1)
        return (
            right
            if left == one
            else left
            if right == one
            else self.builder.binary("fmul contract", left, right)
        )

    def fma_words(self, left: Value, right: Value, addend: Value) -> Value:
        return self.builder.intrinsic("fmuladd", left, right, addend)

    def neg(self, operand: Element) -> Element:
        (x,) = operand
        return (None if x is None else self._negated(x),)

    def lift(self, integer: Value) -> Element:
        return (self.builder.cast("sitofp", integer, self.ring.word),)

    def maximum(self, left: Element, right: Element) -> Element:
        return (self.builder.intrinsic("maximum", left[0] or self.zero_word(), right[0] or self.zero_word()),)

    def gate(self, name: str, operand: Element) -> Element:
        return (self._gate(name, operand[0] or self.zero_word()),)

    def binary_gate(self, name: str, left: Element, right: Element) -> Element:
        builder, a, b = self.builder, left[0] or self.zero_word(), right[0] or self.zero_word()
        if name == "div":
            return (builder.binary("fdiv", a, b),)
        if name in _COMPARISONS:
            return self.choose(builder.compare(_COMPARISONS[name], a, b), self.constant(1), self.zero)
        return (self._from_record(name, a, b),)

    def is_not_zero(self, operand: Element) -> Value:
        return self.builder.compare("fcmp une", operand[0] or self.zero_word(), self.zero_word())

    def select(self, condition: Element, chosen: Element, otherwise: Element) -> Element:
        return self.choose(self.is_not_zero(condition), chosen, otherwise)

    def _from_record(self, name: str, *operands: Value) -> Value:
        gate = GATES[name]
        if gate.in_floats is None:
            return self.builder.library(gate.library or name, *operands)
        return run(gate.in_floats, self, *((operand,) for operand in operands))[0] or self.zero_word()

    def _number(self, value: float) -> Value:
        return self.builder.const(self.ring.word, value)

    def _negated(self, x: Value) -> Value:
        return self.builder.negate(x)

    def _gate(self, name: str, x: Value) -> Value:
        builder, zero, one = self.builder, self._number(0), self._number(1)
        match name:
            case "reciprocal":
                return builder.binary("fdiv", one, x)
            case "sqrt" | "abs" | "floor":
                return builder.intrinsic(GATES[name].library or name, x)
            case "step":
                otherwise = builder.select(builder.compare("fcmp ole", x, zero), zero, self._number(math.nan))
                return builder.select(builder.compare("fcmp ogt", x, zero), one, otherwise)
            case "sigmoid":
                small = self._gate("exp", self._negated(self._gate("abs", x)))
                numerator = builder.select(builder.compare("fcmp olt", x, zero), small, one)
                return builder.binary("fdiv", numerator, self.add_words(one, small))
            case "softplus":
                small = self._gate("exp", self._negated(self._gate("abs", x)))
                return self.add_words(self._gate("relu", x), builder.library("log1p", small))
        if name in elementary.FUNCTIONS and isinstance(builder, VectorBuilder):
            return elementary.emit(builder, name, x)
        return self._from_record(name, x)
