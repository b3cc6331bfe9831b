"""Rings without rounding: the integers, the fractions, and the integers modulo 2⁶⁴."""

import abc
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from circuitc.backends.rings.base import ALL_GATES, ANALYTIC_GATES, Arithmetic, Element, Ring, WordArithmetic
from circuitc.backends.rings.builder import Builder, Value
from circuitc.ir.build import Number
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import CircuitError, NumericalError, TraceError, UnsupportedError
from circuitc.ir.formulas import in_whole_numbers
from circuitc.ir.gates import CHECKS, GATES
from circuitc.ir.gates.record import NUMPY
from circuitc.ir.nested import rewrite_everywhere


class ExactRing(Ring):
    """Takes integers and fractions of any size, and never lets one pass through a float."""

    @abc.abstractmethod
    def element(self, value: int | Fraction) -> int | Fraction:
        """The element that an exact number stands for."""

    def from_machine_integers(self, integers: np.ndarray) -> np.ndarray:
        """`element`, for an array of one of NumPy's integer types."""
        return self._each(integers.astype(object))

    def _each(self, numbers: np.ndarray) -> np.ndarray:
        elements = [self.element(_plain(number)) for number in numbers.flat]
        return np.array(elements, self.dtype).reshape(numbers.shape)

    def constant(self, value: Number) -> np.ndarray:
        if not isinstance(value, int | Fraction):
            raise UnsupportedError(
                f"the {type(value).__name__} constant {value} is not in {self}; "
                "write an integer or a fractions.Fraction"
            )
        return np.array(self.element(value), self.dtype)

    def constants(self, numbers: np.ndarray) -> np.ndarray:
        if numbers.dtype.kind in "iu":
            return self.from_machine_integers(numbers)
        return super().constants(numbers)

    def asarray(self, values: Any, name: str) -> np.ndarray:
        array = np.asarray(values)
        if array.dtype.kind in "biu":
            return self.from_machine_integers(array)
        # NumPy rounds a list to floats when it mixes signed integers with ones past 2⁶³.
        array = np.asarray(values, object)
        for entry in array.flat:
            if not isinstance(entry, int | np.integer | Fraction) and not _is_integer_array(entry):
                raise TraceError(
                    f"argument {name!r} holds {type(entry).__name__} values, but {self} takes integers "
                    "and fractions"
                )
        try:
            return self._each(array)
        except CircuitError as error:
            raise type(error)(f"argument {name!r}: {error}") from None

    def add(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.asarray(np.add(left, right), self.dtype)

    def sub(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.asarray(np.subtract(left, right), self.dtype)

    def mul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.asarray(np.multiply(left, right), self.dtype)

    def neg(self, operand: np.ndarray) -> np.ndarray:
        return self.sub(self.constant(0), operand)

    def total(self, terms: np.ndarray) -> np.ndarray:
        return self.total_by_halves(terms)


def _is_integer_array(entry: Any) -> bool:
    """Whether this is an array without axes, such as an evaluator returns, that holds an exact number."""
    return isinstance(entry, np.ndarray) and not entry.ndim and isinstance(entry.item(), int | Fraction)


def _plain(number: Any) -> int | Fraction:
    return number.item() if isinstance(number, np.generic | np.ndarray) else number


class _OrderedRing(ExactRing):
    """Python's own numbers, which compare and round exactly."""

    def gate(self, name: str, operand: np.ndarray) -> np.ndarray:
        if name == "reciprocal" and (operand == 0).any():
            raise NumericalError(f"division by zero in {self}")
        return self._on_arrays(name, operand)

    def binary_gate(self, name: str, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        if name == "floor_divide" and (right == 0).any():
            raise NumericalError(f"division by zero in {self}")
        return self._on_arrays(name, left, right)

    def _on_arrays(self, name: str, *operands: np.ndarray) -> np.ndarray:
        # With an axis, NumPy keeps to objects. A bare integer would be taken for a machine word.
        return self._each(
            np.asarray(GATES[name].on_arrays(NUMPY, *(own[None] for own in operands)), object)[0, ...]
        )

    def maximum(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.asarray(np.maximum(left, right), object)


@dataclass(frozen=True)
class Integers(_OrderedRing):
    """Python's integers, of any size. They run in the interpreter.

    Examples
    --------
    >>> int(cc.compile(cc.trace(lambda x: x**30, x=()), cc.rings.Integers())(10)) == 10**30
    True
    """

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(object)

    @property
    def gates(self) -> frozenset[str]:
        return ALL_GATES - ANALYTIC_GATES - {"fmod", *CHECKS}

    def prepared(self, circuit: Circuit) -> Circuit:
        """`//` and `%` are traced in a form that is exact in floats, and whose steps leave the integers."""
        has_quotients = any(node.op == "fmod" for node in circuit.walk(special=True))
        return super().prepared(rewrite_everywhere(circuit, in_whole_numbers) if has_quotients else circuit)

    def element(self, value: int | Fraction) -> int:
        if value.denominator != 1:
            raise UnsupportedError(f"{value} is not in {self}; use cc.rings.Rationals()")
        return value.numerator


@dataclass(frozen=True)
class Rationals(_OrderedRing):
    """Python's fractions. They run in the interpreter.

    Examples
    --------
    >>> print(cc.compile(cc.trace(lambda x: 1 / x + 1, x=()), cc.rings.Rationals())(3))
    4/3
    """

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(object)

    @property
    def gates(self) -> frozenset[str]:
        return (ALL_GATES - ANALYTIC_GATES - {"fmod", *CHECKS}) | {"reciprocal"}

    def element(self, value: int | Fraction) -> Fraction:
        return Fraction(value)


@dataclass(frozen=True)
class UInt64(ExactRing):
    """The integers modulo 2⁶⁴: unsigned machine words that wrap around.

    Examples
    --------
    >>> int(cc.compile(cc.trace(lambda x: x * x + 5, x=()), cc.rings.UInt64())(2**32))
    5
    """

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint64)

    @property
    def word(self) -> str:
        return "i64"

    def element(self, value: int | Fraction) -> int:
        if value.denominator % 2 == 0:
            raise NumericalError(f"{value} is not in {self}, where even numbers have no inverse")
        return value.numerator * pow(value.denominator, -1, 2**64) % 2**64

    def from_machine_integers(self, integers: np.ndarray) -> np.ndarray:
        return integers.astype(np.uint64, copy=False)

    def arithmetic(self, builder: Builder) -> Arithmetic:
        return WrappingArithmetic(self, builder)


class WrappingArithmetic(WordArithmetic):
    def add_words(self, left: Value, right: Value) -> Value:
        return self.builder.binary("add", left, right)

    def sub_words(self, left: Value, right: Value) -> Value:
        return self.builder.binary("sub", left, right)

    def mul_words(self, left: Value, right: Value) -> Value:
        return self.builder.binary("mul", left, right)

    def lift(self, integer: Value) -> Element:
        return (integer,)
