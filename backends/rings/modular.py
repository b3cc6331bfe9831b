"""Native arithmetic modulo a prime below 2⁶⁴. Vectors multiply 32-bit limbs, as every SIMD unit can."""

from circuitc.backends.rings.base import Element, Ring, WordArithmetic
from circuitc.backends.rings.builder import Builder, Value, with_vectors
from circuitc.backends.status import DIVISION_BY_ZERO

_LOW = 2**32 - 1
GOLDILOCKS = 2**64 - 2**32 + 1
MERSENNE_61 = 2**61 - 1


class ModularArithmetic(WordArithmetic):
    """A word holds its element times `RADIX`, fully reduced."""

    WORD = "i64"
    RADIX = 1

    def __init__(self, ring: Ring, builder: Builder, modulus: int) -> None:
        super().__init__(ring, builder)
        self.modulus = modulus
        self.p = builder.const(self.WORD, modulus)

    def op(self, instruction: str, left: Value, right: Value | int) -> Value:
        operand = right if isinstance(right, Value) else self.builder.const(left.word, right)
        return self.builder.binary(instruction, left, operand)

    def below(self, left: Value, right: Value) -> Value:
        return self.builder.compare("icmp ult", left, right)

    def reduced(self, value: Value) -> Value:
        """For a value below 2p. If it is below p, the difference wraps around and is the larger."""
        return self.builder.intrinsic("umin", value, self.op("sub", value, self.p))

    def add_words(self, left: Value, right: Value) -> Value:
        if self.modulus < 2**63:
            return self.reduced(self.op("add", left, right))
        return self.sub_words(left, self.op("sub", self.p, right))

    def sub_words(self, left: Value, right: Value) -> Value:
        difference = self.op("sub", left, right)
        wrapped = self.op("add", difference, self.p)
        if self.modulus < 2**63:
            return self.builder.intrinsic("umin", difference, wrapped)
        return self.builder.select(self.below(left, right), wrapped, difference)

    def limbs(self, value: Value) -> tuple[Value, Value]:
        return self.op("and", value, _LOW), self.op("lshr", value, 32)

    def wide_product(self, left: Value, right: Value) -> tuple[Value, Value]:
        """The low and the high word of a 128-bit product."""
        op, cast = self.op, self.builder.cast
        if left.width == right.width == 1:
            product = op("mul", cast("zext", left, "i128"), cast("zext", right, "i128"))
            return cast("trunc", product, "i64"), cast("trunc", op("lshr", product, 64), "i64")
        (a0, a1), (b0, b1) = self.limbs(left), self.limbs(right)
        lowest, carry = self.limbs(op("mul", a0, b0))
        middle, first_carry = self.limbs(op("add", op("mul", a1, b0), carry))
        middle = op("add", op("mul", a0, b1), middle)
        high = op("add", op("add", op("mul", a1, b1), first_carry), op("lshr", middle, 32))
        return op("or", op("shl", middle, 32), lowest), high

    def lift(self, integer: Value) -> Element:
        builder = self.builder
        if self.modulus < 2**63:
            integer = self.op("srem", integer, self.modulus)
        negative = builder.compare("icmp slt", integer, builder.const("i64", 0))
        residue = builder.select(negative, self.op("add", integer, self.modulus), integer)
        word = residue if self.WORD == "i64" else builder.cast("trunc", residue, self.WORD)
        return (word,) if self.RADIX == 1 else self.mul((word,), self.constant(self.RADIX))

    def gate(self, name: str, operand: Element) -> Element:
        word = operand[0] or self.zero_word()
        return self._parity(word) if name == "parity" else self._reciprocal(word)

    def _parity(self, word: Value) -> Element:
        """A product with the word 1 takes an element out of Montgomery form."""
        residue = word if self.RADIX == 1 else self.mul_words(word, self.builder.const(self.WORD, 1))
        is_odd = self.builder.compare("icmp ne", self.op("and", residue, 1), self.zero_word())
        return self.choose(is_odd, self.constant(1), self.zero)

    def _reciprocal(self, base: Value) -> Element:
        """The power p − 2."""
        builder, exponent = self.builder, self.modulus - 2
        builder.fail_if(builder.compare("icmp eq", base, self.zero_word()), DIVISION_BY_ZERO)
        (one,) = self.constant(1)
        assert one is not None
        with builder.loop(0, exponent.bit_length(), carried=[builder.widen(one, base.width), base]) as loop:
            product, square = loop.values
            bit = builder.cast("trunc", self.op("lshr", builder.const("i64", exponent), loop.index), "i1")
            product = builder.select(bit, self.mul_words(product, square), product)
            loop.values = [product, self.mul_words(square, square)]
        return (loop.values[0],)


class Binary(ModularArithmetic):
    """Modulo 2, which has no Montgomery form."""

    WORD = "i32"

    def mul_words(self, left: Value, right: Value) -> Value:
        return self.op("and", left, right)


class Montgomery32(ModularArithmetic):
    """For an odd prime below 2³¹."""

    WORD = "i32"
    RADIX = 2**32

    def mul_words(self, left: Value, right: Value) -> Value:
        builder, width = self.builder, max(left.width, right.width)
        if width % 2:
            wide = self._cancelled(*(builder.cast("zext", value, "i64") for value in (left, right)))
            signed = builder.cast("trunc", self.op("lshr", wide, 32), "i32")
        else:
            # Even and odd lanes are multiplied where they lie, as the halves of 64-bit lanes.
            vectors = with_vectors(builder, self.ring)
            limbs = [self.limbs(vectors.reinterpret(builder.widen(x, width), "i64")) for x in (left, right)]
            even, odd = (vectors.reinterpret(self._cancelled(a, b), "i32") for a, b in zip(*limbs))
            uppers = [at for lane in range(0, width, 2) for at in (lane + 1, width + lane + 1)]
            signed = vectors.shuffle(even, uppers, odd)
        return builder.intrinsic("umin", signed, self.op("add", signed, self.p))

    def _cancelled(self, left: Value, right: Value) -> Value:
        """The product, less the multiple of p that makes its low half zero."""
        product = self.op("mul", left, right)
        multiple = self.op("mul", self.op("and", product, _LOW), pow(self.modulus, -1, 2**32))
        return self.op("sub", product, self.op("mul", self.op("and", multiple, _LOW), self.modulus))


class Montgomery64(ModularArithmetic):
    """For any odd prime."""

    RADIX = 2**64

    def mul_words(self, left: Value, right: Value) -> Value:
        low, high = self.wide_product(left, right)
        multiple = self.op("mul", low, pow(self.modulus, -1, 2**64))
        return self.sub_words(high, self.wide_product(multiple, self.p)[1])


class Mersenne61(ModularArithmetic):
    """2⁶¹ is 1, so the bits from 61 up are added to the ones below."""

    def mul_words(self, left: Value, right: Value) -> Value:
        return self.reduced(self._folded(self._product(left, right)))

    def fma_words(self, left: Value, right: Value, addend: Value) -> Value:
        return self.reduced(self._folded(self.op("add", self._product(left, right), addend)))

    def _folded(self, value: Value) -> Value:
        return self.op("add", self.op("and", value, self.p), self.op("lshr", value, 61))

    def _product(self, left: Value, right: Value) -> Value:
        """A value below 2⁶³ that is congruent to the product."""
        op = self.op
        if left.width == right.width == 1:
            low, high = self.wide_product(left, right)
            return op("add", self._folded(low), op("shl", high, 3))
        (a0, a1), (b0, b1) = self.limbs(left), self.limbs(right)
        middle = op("add", op("mul", a0, b1), op("mul", a1, b0))
        rotated = op("add", op("lshr", middle, 29), op("and", op("shl", middle, 32), self.p))
        return op("add", op("add", op("shl", op("mul", a1, b1), 3), rotated), self._folded(op("mul", a0, b0)))


class Goldilocks(ModularArithmetic):
    """2⁶⁴ is 2³² − 1, and 2⁹⁶ is −1."""

    def mul_words(self, left: Value, right: Value) -> Value:
        op = self.op
        low, high = self.wide_product(left, right)
        third, fourth = self.limbs(high)
        first, second = self.sub_words(low, fourth), op("sub", op("shl", third, 32), third)
        total = op("add", first, second)
        return self.reduced(self.builder.select(self.below(total, second), op("add", total, _LOW), total))


def reduction_for(modulus: int) -> type[ModularArithmetic]:
    special = {2: Binary, MERSENNE_61: Mersenne61, GOLDILOCKS: Goldilocks}
    return special.get(modulus, Montgomery32 if modulus < 2**31 else Montgomery64)
