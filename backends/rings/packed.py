"""A wide prime field on whole 64-bit words, for witnesses: one point at a time, and results as bytes.

Limbs of 29 bits suit vectors. Outside them a processor multiplies 64 bits at once, and LLVM writes the
carries of long integers well. The words of a residue are also just what a witness file holds.
"""

import functools
from dataclasses import dataclass

import numpy as np

from circuitc.backends.rings.base import Arithmetic, Element, Ring
from circuitc.backends.rings.builder import Builder, Value
from circuitc.backends.rings.fields import PrimeField
from circuitc.backends.rings.limbs import LimbArithmetic, Limbs


@dataclass(frozen=True)
class PackedField(PrimeField):
    """For a prime above 2⁶⁴. It takes integers, and gives the little-endian bytes of each result × `radix`.

    So a circuit that is to give plain residues ends in a product by 1 ÷ `radix`.
    """

    @property
    def parts(self) -> int:
        return -(-self.modulus.bit_length() // 64)

    @property
    def radix(self) -> int:
        return 1 << 64 * self.parts

    def arithmetic(self, builder: Builder) -> Arithmetic:
        return _PackedArithmetic(self, builder, self.modulus)

    def encode(self, elements: np.ndarray) -> np.ndarray:
        size, radix, prime = 8 * self.parts, self.radix, self.modulus
        packed = [(residue * radix % prime).to_bytes(size, "little") for residue in elements.ravel().tolist()]
        return np.frombuffer(bytearray().join(packed), np.uint64).reshape(*elements.shape, self.parts)

    def decode(self, words: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(words).view(f"V{8 * self.parts}")[..., 0]


class _PackedArithmetic(LimbArithmetic):
    """The words hold an element times the radix, fully reduced."""

    def __init__(self, ring: Ring, builder: Builder, modulus: int) -> None:
        super().__init__(ring, builder, modulus)
        self.count = ring.parts
        self.sum_bits = 64 * -(-(modulus.bit_length() + 1) // 64)  # enough for 2p

    def _op(self, instruction: str, left: Value, right: Value | int) -> Value:
        operand = right if isinstance(right, Value) else self.builder.const(left.word, right)
        return self.builder.binary(instruction, left, operand)

    def _literal(self, number: int) -> list[Value]:
        return [self.builder.const("i64", (number >> 64 * n) % 2**64) for n in range(self.count)]

    def _joined(self, words: Limbs, bits: int) -> Value:
        longs = [self.builder.cast("zext", word, f"i{bits}") for word in words]
        shifted = [self._op("shl", long, 64 * n) for n, long in enumerate(longs)]
        return functools.reduce(functools.partial(self._op, "or"), shifted)

    def _split(self, long: Value) -> tuple[Value, ...]:
        return tuple(
            self.builder.cast("trunc", self._op("lshr", long, 64 * n), "i64") for n in range(self.count)
        )

    def _below_p(self, long: Value) -> tuple[Value, ...]:
        """For a number below 2p."""
        is_small = self.builder.compare("icmp ult", long, self.builder.const(long.word, self.modulus))
        return self._chosen(is_small, self._split(long), self._split(self._op("sub", long, self.modulus)))

    def _reduced(self, columns: Limbs) -> tuple[Value, ...]:
        return tuple(columns)

    def add(self, left: Element, right: Element) -> Element:
        a, b = (self._joined(self._limbs(own), self.sum_bits) for own in (left, right))
        return self._below_p(self._op("add", a, b))

    def sub(self, left: Element, right: Element) -> Element:
        a, b = (self._joined(self._limbs(own), self.sum_bits) for own in (left, right))
        return self._below_p(self._op("sub", self._op("add", a, self.modulus), b))

    def _product(self, *factors: Limbs) -> tuple[Value, ...]:
        """Each round adds the product by one word, and the multiple of p that makes the lowest word zero."""
        op, cast, long = self._op, self.builder.cast, f"i{self.sum_bits + 64}"
        left, total = self._joined(factors[0], self.sum_bits + 64), self.builder.const(long, 0)
        for word in factors[-1]:
            total = op("add", total, op("mul", left, cast("zext", word, long)))
            multiple = op("mul", cast("trunc", total, "i64"), pow(-self.modulus, -1, 2**64))
            total = op("lshr", op("add", total, op("mul", cast("zext", multiple, long), self.modulus)), 64)
        return self._below_p(cast("trunc", total, f"i{self.sum_bits}"))

    def lift(self, integer: Value) -> Element:
        signed = self.builder.cast("sext", integer, f"i{self.sum_bits}")
        return self.mul(self._below_p(self._op("add", signed, self.modulus)), self.constant(self.ring.radix))

    def is_zero(self, element: Element) -> Value:
        ones = functools.reduce(functools.partial(self._op, "or"), self._limbs(element))
        return self.builder.compare("icmp eq", ones, self.zero_word())
