"""Prime fields. Callers see residues from 0 to p − 1; native code may hold them in Montgomery form."""

import functools
import itertools
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from circuitc.backends.rings import limbs
from circuitc.backends.rings.base import Arithmetic
from circuitc.backends.rings.builder import WORD_DTYPES, Builder
from circuitc.backends.rings.integers import ExactRing
from circuitc.backends.rings.modular import ModularArithmetic, reduction_for
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, NumericalError, UnsupportedError, located
from circuitc.ir.nested import rewrite_everywhere
from circuitc.ir.node import Node
from circuitc.ir.traverse import rebuild

_FEW = 200  # up to this many products, Python's integers are quicker than NumPy on limbs


@functools.lru_cache(maxsize=8)
def _powers_of_unity(modulus: int, length: int) -> np.ndarray:
    """The powers of 1/ω. The forward transform has negative exponents, and so multiplies by those of ω.

    ω is g^((p − 1)/n), for the least generator g of the field.
    """
    from flint import fmpz

    primes = [int(prime) for prime, _ in fmpz(modulus - 1).factor()]
    generator = next(
        g for g in range(1, modulus) if all(pow(g, (modulus - 1) // q, modulus) != 1 for q in primes)
    )
    inverse = pow(generator, (1 - modulus) // length, modulus)
    powers = itertools.accumulate(range(1, length), lambda power, _: power * inverse % modulus, initial=1)
    return np.array(list(powers), np.int64 if modulus < 2**63 else object)


@dataclass(frozen=True)
class PrimeField(ExactRing):
    """The integers modulo a prime. Below 2⁶⁴ elements are uint64, and above it Python's integers.

    Parameters
    ----------
    modulus : int
        The prime. Up to 384 bits the field runs in native code, and beyond in the interpreter.

    Examples
    --------
    >>> int(cc.compile(cc.trace(lambda x: 1 / x, x=()), cc.rings.PrimeField(7))(3))
    5
    """

    modulus: int

    def __post_init__(self) -> None:
        from flint import fmpz

        if isinstance(self.modulus, bool) or not isinstance(self.modulus, int | np.integer):
            raise InputError(f"the modulus of a prime field is an integer, not {self.modulus!r}")
        object.__setattr__(self, "modulus", int(self.modulus))
        # Baillie–PSW: exact below 2⁶⁴, and no composite above it is known to pass.
        if self.modulus < 2 or not fmpz(self.modulus).is_probable_prime():
            advice = "; use cc.rings.UInt64()" if self.modulus == 2**64 else ""
            raise InputError(f"the modulus {self.modulus} is not prime, so it gives no field{advice}")

    def __repr__(self) -> str:
        return f"PrimeField({self.modulus})"

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint64 if self.modulus < 2**64 else object)

    @property
    def gates(self) -> frozenset[str]:
        return frozenset({"reciprocal", "parity"})

    def prepared(self, circuit: Circuit) -> Circuit:
        def rule(node: Node, operands: tuple[Node, ...]) -> Node:
            if node.op != "unity":
                return rebuild(node, operands)
            exponents, length = operands[0], build.uniform_value(operands[1])
            if exponents.op not in ("table", "const") or not isinstance(length, int) or length < 1:
                raise UnsupportedError(located(node.source, "unity takes whole constants"))
            if (self.modulus - 1) % length:
                message = f"{self} has no transform of length {length}, which must divide {self.modulus - 1}"
                raise UnsupportedError(located(circuit.line_of(node), message))
            numbers = exponents.attrs.value if exponents.op == "const" else exponents.attrs.table.array
            return build.table(np.asarray(_powers_of_unity(self.modulus, length)[numbers % length]))

        has_transform = any(node.op == "unity" for node in circuit.walk(special=True))
        return rewrite_everywhere(circuit, rule) if has_transform else circuit

    def element(self, value: int | Fraction) -> int:
        if isinstance(value, int):
            return value % self.modulus
        if value.denominator % self.modulus == 0:
            raise NumericalError(f"{value} is a division by zero in {self}")
        return value.numerator * pow(value.denominator, -1, self.modulus) % self.modulus

    def asarray(self, values: Any, name: str) -> np.ndarray:
        if self.dtype == object and isinstance(values, np.ndarray) and values.dtype == object:
            numbers = values.ravel().tolist()
            if set(map(type, numbers)) == {int} and min(numbers) >= 0 and max(numbers) < self.modulus:
                return values
        return super().asarray(values, name)

    def from_machine_integers(self, integers: np.ndarray) -> np.ndarray:
        if self.dtype == object:
            return super().from_machine_integers(integers)
        words = integers.astype(np.uint64, copy=False)
        if integers.dtype.kind == "i" and integers.min(initial=0) < 0:
            negative = integers < 0
            sizes = np.asarray(np.where(negative, np.negative(words), words) % np.uint64(self.modulus))
            return np.where(negative, self.neg(sizes), sizes)
        return words if words.max(initial=0) < self.modulus else np.asarray(words % np.uint64(self.modulus))

    def add(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self.sub(left, super().sub(self._modulus, right))

    def sub(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        difference = super().sub(left, right)
        return np.where(left < right, super().add(difference, self._modulus), difference)

    def mul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        if self.modulus < 2**32:
            return np.asarray(np.multiply(left, right) % self._modulus)
        if self.dtype == object or left.size * right.size <= _FEW:
            return np.asarray(left.astype(object) * right.astype(object) % self.modulus, self.dtype)
        return self._montgomery(self._montgomery(left, right), self.constant(2**128))

    def gate(self, name: str, operand: np.ndarray) -> np.ndarray:
        if name == "parity":
            return np.asarray(operand % 2, self.dtype)
        if (operand == 0).any():
            raise NumericalError(f"division by zero in {self}")
        inverses = [pow(entry, -1, self.modulus) for entry in operand.ravel().tolist()]
        return np.array(inverses, self.dtype).reshape(operand.shape)

    @property
    def _modulus(self) -> np.ndarray:
        return np.array(self.modulus, self.dtype)

    def _montgomery(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """left × right ÷ 2⁶⁴."""
        multiple = np.multiply(np.multiply(left, right), np.uint64(pow(self.modulus, -1, 2**64)))
        return self.sub(_high_word(left, right), _high_word(multiple, self._modulus))

    @property
    def _reduction(self) -> type[ModularArithmetic]:
        return reduction_for(self.modulus)

    @property
    def _has_limbs(self) -> bool:
        return 64 < self.modulus.bit_length() <= limbs.MOST_BITS

    @property
    def word(self) -> str:
        return self._reduction.WORD

    @property
    def parts(self) -> int:
        return limbs.digit_count(self.modulus) if self._has_limbs else 1

    @property
    def radix(self) -> int:
        return 1 << limbs.BITS * self.parts if self._has_limbs else self._reduction.RADIX

    def arithmetic(self, builder: Builder) -> Arithmetic | None:
        if self._has_limbs:
            return limbs.LimbArithmetic(self, builder, self.modulus)
        return None if self.dtype == object else self._reduction(self, builder, self.modulus)

    def encode(self, elements: np.ndarray) -> np.ndarray:
        if self._has_limbs:
            return limbs.encode(elements.ravel().tolist(), self.modulus).reshape(*elements.shape, self.parts)
        if self.radix != 1:
            elements = self.mul(elements, self.constant(self.radix))
        return np.ascontiguousarray(elements[..., None], WORD_DTYPES[self.word])

    def decode(self, words: np.ndarray) -> np.ndarray:
        if self._has_limbs:
            return limbs.decode(words.reshape(-1, self.parts), self.modulus).reshape(words.shape[:-1])
        elements = words[..., 0].astype(np.uint64, copy=False)
        return elements if self.radix == 1 else self.mul(elements, self.constant(Fraction(1, self.radix)))


def _high_word(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The upper 64 bits of a product."""
    low = np.uint64(2**32 - 1)
    a0, a1, b0, b1 = left & low, left >> 32, right & low, right >> 32
    first = a1 * b0 + (a0 * b0 >> 32)
    second = a0 * b1 + (first & low)
    return a1 * b1 + (first >> 32) + (second >> 32)
