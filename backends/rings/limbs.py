"""Native arithmetic modulo a prime above 2⁶⁴, on limbs of 29 bits.

Each limb has a 64-bit word to itself. Every SIMD unit multiplies such limbs, and a word has room for a
whole column of products, so carries are passed on once, at the end.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from circuitc.backends.rings.base import Arithmetic, Element, Ring
from circuitc.backends.rings.builder import Builder, Value, VectorBuilder
from circuitc.backends.status import DIVISION_BY_ZERO
from circuitc.ir.build import Number

MOST_BITS = 384
BITS = 29
_MASK = 2**BITS - 1
_ROWS_IN_CACHE = 2048

Limbs = Sequence[Value]


def digit_count(modulus: int, bits: int = BITS) -> int:
    """Enough for 4p: then the product of two numbers below 2p, over the radix, is below 2p again."""
    return -(-(modulus.bit_length() + 2) // bits)


def encode(residues: Sequence[int], modulus: int) -> np.ndarray:
    """A row of limbs for each residue, in Montgomery form, the lowest limb first."""
    size = 2 * digit_count(modulus, 16)
    packed = b"".join([residue.to_bytes(size, "little") for residue in residues])
    digits = np.frombuffer(packed, "<u2").reshape(-1, size // 2)
    return _scaling(modulus, 16, BITS, 1).apply(digits, np.dtype(np.uint64))


def decode(rows: np.ndarray, modulus: int) -> np.ndarray:
    digits = _scaling(modulus, BITS, 16, -1).apply(rows.view(np.int64), np.dtype("<u2"))
    digits = np.ascontiguousarray(digits.view(np.uint8)[:, ::-1])  # the highest byte first
    packed = digits.view(f"V{digits.shape[1]}").ravel().tolist()
    return np.fromiter(map(int.from_bytes, packed), object, len(packed))


class _Scaling(NamedTuple):
    """Multiplies by a constant modulo p and changes the base, much faster than Python's integers would.

    Both are linear in the digits. A digit times a digit has 45 bits, so the sums are exact in floats.
    """

    images: np.ndarray  # column k: the new digits of what old digit k is worth
    shares: np.ndarray  # that worth, over p
    prime: np.ndarray  # the new digits of p, as a column
    bits: int  # of a new digit

    def apply(self, digits: np.ndarray, dtype: np.dtype) -> np.ndarray:
        result = np.empty((len(digits), len(self.images)), dtype)
        for start in range(0, len(digits), _ROWS_IN_CACHE):
            old = digits[start : start + _ROWS_IN_CACHE].T.astype(float, order="C")
            # The margin is above the rounding error, so a quotient is right or, rarely, 1 too large.
            quotients = np.floor(self.shares @ old + 2.0**-10)
            new = (self.images @ old - self.prime * quotients).astype(np.int64)
            negative = np.flatnonzero(self._carry(new) < 0)
            if negative.size:
                mended = new[:, negative] + self.prime.astype(np.int64)
                self._carry(mended)
                new[:, negative] = mended
            result[start : start + _ROWS_IN_CACHE] = new.T
        return result

    def _carry(self, columns: np.ndarray) -> np.ndarray:
        """Makes digits of the columns in place, and gives what is carried out of the last."""
        for lower, upper in itertools.pairwise(columns):
            upper += lower >> self.bits
        carried = columns[-1] >> self.bits
        columns &= 2**self.bits - 1
        return carried


@functools.lru_cache(maxsize=32)
def _scaling(modulus: int, old_bits: int, new_bits: int, power: int) -> _Scaling:
    """For the radix to the given power."""
    factor = pow(2, BITS * digit_count(modulus) * power, modulus)
    worths = [(factor << old_bits * k) % modulus for k in range(digit_count(modulus, old_bits))]
    shifts = [new_bits * k for k in range(digit_count(modulus, new_bits))]
    digits = np.array([[(n >> shift) % 2**new_bits for n in [*worths, modulus]] for shift in shifts], float)
    return _Scaling(digits[:, :-1], np.array([n / modulus for n in worths]), digits[:, -1:], new_bits)


class LimbArithmetic(Arithmetic):
    """The limbs hold an element times `ring.radix`, in Montgomery form, as a number below 2p."""

    def __init__(self, ring: Ring, builder: Builder, modulus: int) -> None:
        super().__init__(ring, builder)
        self.modulus = modulus
        self.count = digit_count(modulus)
        self._buffers: dict[int, Value] = {}

    def _op(self, instruction: str, left: Value, right: Value | int) -> Value:
        return self.builder.binary(instruction, left, self.builder.index(right))

    def _literal(self, number: int) -> list[Value]:
        return [self.builder.const("i64", number >> BITS * n & _MASK) for n in range(self.count)]

    def _limbs(self, element: Element) -> list[Value]:
        """All of one width, so that a result's limbs are too."""
        limbs = [part or self.zero_word() for part in element]
        width = max(limb.width for limb in limbs)
        return [self.builder.widen(limb, width) for limb in limbs]

    def constant(self, value: Number) -> Element:
        return tuple(self._literal(self.ring.constant(value).item() * self.ring.radix % self.modulus))

    def _carried(self, columns: Limbs) -> tuple[list[Value], Value]:
        """The limbs of a number given by columns, and whether it has more than they hold."""
        limbs, carry = [], self.zero_word()
        for column in columns:
            column = self._op("add", column, carry)
            limbs.append(self._op("and", column, _MASK))
            carry = self._op("lshr", column, BITS)
        return limbs, self.builder.compare("icmp ne", carry, self.zero_word())

    def _plus(self, left: Limbs, right: Limbs) -> list[Value]:
        return [self._op("add", a, b) for a, b in zip(left, right)]

    def _chosen(self, condition: Value, chosen: Limbs, otherwise: Limbs) -> tuple[Value, ...]:
        return tuple(self.builder.select(condition, a, b) for a, b in zip(chosen, otherwise))

    def _reduced(self, columns: Limbs) -> tuple[Value, ...]:
        """From below 2p to below p. Adding radix − p overflows the limbs just when it is p or more."""
        smaller, overflows = self._carried(self._plus(columns, self._literal(self.ring.radix - self.modulus)))
        return self._chosen(overflows, smaller, self._carried(columns)[0])

    def _nearly_reduced(self, columns: Limbs) -> tuple[Value, ...]:
        """From below 4p to below 2p. The top 20 bits give a quotient that is right, or 1 too small."""
        op, dropped = self._op, self.modulus.bit_length() - 20
        top = op("add", op("shl", columns[-1], BITS), columns[-2])
        top = op("and", op("lshr", top, dropped - BITS * (self.count - 2)), 2**32 - 1)
        quotient = op("and", op("lshr", op("mul", top, 2**40 // ((self.modulus >> dropped) + 1)), 40), _MASK)
        # Modulo the radix, adding a multiple of radix − p subtracts that multiple of p.
        multiple = [op("mul", quotient, limb) for limb in self._literal(self.ring.radix - self.modulus)]
        return tuple(self._carried(self._plus(columns, multiple))[0])

    def add(self, left: Element, right: Element) -> Element:
        if not any(left) or not any(right):
            return left if any(left) else right
        return self._nearly_reduced(self._plus(self._limbs(left), self._limbs(right)))

    def sub(self, left: Element, right: Element) -> Element:
        """Adds the two's complement, which overflows just when the difference is not negative."""
        if not any(right):
            return left
        columns = self._plus(self._limbs(left), [self._op("xor", limb, _MASK) for limb in self._limbs(right)])
        columns[0] = self._op("add", columns[0], 1)
        difference, overflows = self._carried(columns)
        wrapped, _ = self._carried(self._plus(columns, self._literal(2 * self.modulus)))
        return self._chosen(overflows, difference, wrapped)

    def neg(self, operand: Element) -> Element:
        return self.sub(self.zero, operand)

    def mul(self, left: Element, right: Element) -> Element:
        if not any(left) or not any(right):
            return self.zero
        factors = [self._limbs(factor) for factor in ([left] if left == right else [left, right])]
        if isinstance(self.builder, VectorBuilder):
            return self._called(self.builder, factors)
        return self._product(*factors)

    def _called(self, builder: VectorBuilder, factors: list[list[Value]]) -> Element:
        """A product is hundreds of instructions, so it is written once. It works in place in a buffer."""
        width, count = max(factor[0].width for factor in factors), self.count

        def store(writer: VectorBuilder, buffer: Value, limbs: Limbs) -> None:
            for position, limb in enumerate(limbs):
                writer.store(writer.widen(limb, width), writer.offset(buffer, "i64", position * width))

        def load(reader: VectorBuilder, buffer: Value, number: int) -> list[Value]:
            positions = range(number * count, (number + 1) * count)
            return [reader.load(reader.offset(buffer, "i64", n * width), "i64", width) for n in positions]

        def write(inner: VectorBuilder) -> None:
            buffer = inner.parameter("ptr")
            loaded = [load(inner, buffer, number) for number in range(len(factors))]
            store(inner, buffer, type(self)(self.ring, inner, self.modulus)._product(*loaded))

        if width not in self._buffers:
            self._buffers[width] = builder.allocate("i64", 2 * count * width)
        store(builder, self._buffers[width], [limb for factor in factors for limb in factor])
        name = builder.subroutine("product", ("limb product", self.ring, width, len(factors)), write)
        builder.call(name, [self._buffers[width]])
        return tuple(load(builder, self._buffers[width], 0))

    def _product(self, *factors: Limbs) -> tuple[Value, ...]:
        """The product of two factors, or the square of one, over the radix."""
        op, count, prime = self._op, self.count, self._literal(self.modulus)
        # The masks change nothing, but show the target that 32-bit products will do.
        a, b = ([op("and", limb, 2**32 - 1) for limb in factor] for factor in (factors[0], factors[-1]))
        columns = [self.zero_word()] * (2 * count)
        for i in range(count):
            doubled = op("and", op("add", a[i], a[i]), 2**32 - 1) if len(factors) == 1 else a[i]
            for j in range(i if len(factors) == 1 else 0, count):
                columns[i + j] = op("add", columns[i + j], op("mul", a[i] if i == j else doubled, b[j]))
            # This multiple of p makes the lowest column's limb zero.
            factor = pow(-self.modulus, -1, 2**BITS)
            multiple = op("and", op("mul", op("and", columns[i], 2**32 - 1), factor), _MASK)
            for j in range(count):
                columns[i + j] = op("add", columns[i + j], op("mul", multiple, prime[j]))
            columns[i + 1] = op("add", columns[i + 1], op("lshr", columns[i], BITS))
        return tuple(self._carried(columns[count:])[0])

    def _total(self, terms: Limbs) -> Value:
        total = terms[0]
        for term in terms[1:]:
            total = self._op("add", total, term)
        return total

    def lift(self, integer: Value) -> Element:
        builder, zero = self.builder, self.zero_word()
        negative = builder.compare("icmp slt", integer, zero)
        size = builder.select(negative, builder.binary("sub", zero, integer), integer)
        limbs = [self._op("and", self._op("lshr", size, shift), _MASK) for shift in range(0, 64, BITS)]
        element = self.mul((*limbs, *[zero] * (self.count - len(limbs))), self.constant(self.ring.radix))
        return self._chosen(negative, self._limbs(self.neg(element)), self._limbs(element))

    def is_zero(self, element: Element) -> Value:
        residue = self._reduced(self._limbs(element))
        return self.builder.compare("icmp eq", self._total(residue), self.zero_word())

    def differences_from_zero(self, operand: Element) -> list[Value]:
        """The limbs of p stand for zero too."""
        return [self.builder.binary("xor", self.is_zero(operand), self.builder.const("i1", 1))]

    def gate(self, name: str, operand: Element) -> Element:
        return self._parity(operand) if name == "parity" else self._reciprocal(operand)

    def _parity(self, operand: Element) -> Element:
        """A product with the limbs of 1 takes an element out of Montgomery form."""
        residue = self._reduced(self._limbs(self.mul(operand, tuple(self._literal(1)))))
        is_odd = self.builder.compare("icmp ne", self._op("and", residue[0], 1), self.zero_word())
        return self.choose(is_odd, self.constant(1), self.zero)

    def _reciprocal(self, operand: Element) -> Element:
        """The power p − 2, a word of the exponent at a time."""
        builder, count, square = self.builder, self.count, self._limbs(operand)
        builder.fail_if(self.is_zero(operand), DIVISION_BY_ZERO)
        power = [builder.widen(limb, square[0].width) for limb in self._limbs(self.constant(1))]
        exponent = self.modulus - 2
        while exponent:
            bits, turns = builder.const("i64", exponent % 2**63), min(exponent.bit_length(), 63)
            with builder.loop(0, turns, carried=power + square) as loop:
                power, square = loop.values[:count], loop.values[count:]
                bit = self._op("and", self._op("lshr", bits, loop.index), 1)
                is_set = builder.compare("icmp ne", bit, self.zero_word())
                product = self._limbs(self.mul(tuple(power), tuple(square)))
                squared = self._limbs(self.mul(tuple(square), tuple(square)))
                loop.values = [*self._chosen(is_set, product, power), *squared]
            power, square = loop.values[:count], loop.values[count:]
            exponent >>= 63
        return tuple(power)
