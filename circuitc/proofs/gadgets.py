"""What each gate costs: the constraints that pin its extra wires, and the hint that computes them.

`Gadgets` works on single values. A hint does the same on whole tensors, with gates that a prime field has,
and gives the gate's result and its *slots*: the values from which the wires are picked.
"""

from collections.abc import Callable, Hashable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from circuitc.backends.rings import PrimeField
from circuitc.ir import build, nested
from circuitc.ir.errors import ConvergenceError, LimitError, NumericalError, UnsupportedError
from circuitc.ir.gates import CHECKS
from circuitc.ir.node import Node
from circuitc.proofs.linear import Bounds, Constraints, Linear

_BIT = (0, 1)


class Gadgets(Constraints):
    def __init__(self, field: PrimeField, reserved: int) -> None:
        super().__init__(field, reserved)
        self.widths: dict[Hashable, int] = {}  # the most bits that a site's values have, beside the sign

    def neg(self, x: Linear) -> Linear:
        return self.sub(self.zero, x)

    def mul(self, left: Linear, right: Linear, slot: int = 0) -> Linear:
        bounds = self.product_bounds(left, right)
        if (factor := left.constant) is not None:
            return self.scaled(right, factor, bounds)
        if (factor := right.constant) is not None:
            return self.scaled(left, factor, bounds)
        factors = self.terms_of(left), self.terms_of(right)
        product = self.wire(slot, bounds)
        self.constrain("product", *factors, self.terms_of(product))
        return product

    def reciprocal(self, x: Linear) -> Linear:
        if x.constant == 0:
            raise NumericalError(f"division by zero in {self.field}")
        if x.constant is not None:
            return self.number(Fraction(1, x.constant))
        inverse = self.wire(0, None)
        self.constrain("inverse", self.terms_of(x), self.terms_of(inverse), {0: 1})
        return inverse

    def is_zero(self, x: Linear) -> Linear:
        if x.constant in _BIT:
            return self.zero if x.constant else self.one
        if x.bounds == _BIT:
            return self.sub(self.one, x)
        self.widths[self.place[0]] = self.prime.bit_length()
        if x.constant is not None:
            return self.zero
        terms, inverse, flag = self.terms_of(x), self.wire(0, None), self.wire(1, _BIT)
        opposite = self.sub(self.one, flag)
        self.constrain("one at zero", terms, self.terms_of(inverse), self.terms_of(opposite))
        self.constrain("zero elsewhere", terms, self.terms_of(flag), {})
        return flag

    def equals(self, left: Linear, right: Linear) -> Linear:
        return self.is_zero(self.sub(left, right))

    def select(self, condition: Linear, chosen: Linear, otherwise: Linear) -> Linear:
        gap = self.mul(self.is_zero(condition), self.sub(otherwise, chosen), slot=2)
        result, ends = self.add(chosen, gap), (chosen.bounds, otherwise.bounds)
        if ends[0] and ends[1]:
            result.bounds = min(ends[0][0], ends[1][0]), max(ends[0][1], ends[1][1])
        return result

    def ended(self, going: Linear) -> Linear:
        """A while_loop that is cut short has no witness."""
        if going.constant:
            raise ConvergenceError(CHECKS["unless_endless"])
        if going.constant is None:
            self.constrain("loop's end", self.terms_of(going), {0: 1}, {})
        return self.one

    def _bounds(self, x: Linear) -> Bounds:
        """Order has a meaning only for integers that are known not to wrap around the modulus."""
        if x.bounds is None:
            raise UnsupportedError(
                f"this compares or rounds a value that could be any element of the field, or overflow its "
                f"{self.prime.bit_length()} bits; give cc.r1cs ranges= for integer inputs, narrow them, or "
                "use cc.fixed_point for real ones"
            )
        self._need_bits(_width(x.bounds))
        return x.bounds

    def _need_bits(self, width: int) -> None:
        if 2 << width > self.prime:
            raise LimitError(
                f"this value may need {width + 1} bits, which could overflow a field of "
                f"{self.prime.bit_length()} bits; narrow the ranges, or take a larger field"
            )
        self.widths[self.place[0]] = max(width, self.widths.get(self.place[0], 0))

    def _boolean(self, kind: str, x: Linear) -> Linear:
        terms = self.terms_of(x)
        self.constrain(kind, terms, terms, terms)
        return Linear(x.terms, _BIT, x.parts)

    def _digits(self, x: Linear, count: int, rest: Linear, kind: str) -> list[Linear]:
        """The `count` bits of x − rest. The lowest is what the others leave, so no sum is constrained."""
        upper = [self._boolean(kind, self.wire(2 + at, _BIT)) for at in range(1, count)]
        for at, bit in enumerate(upper, 1):
            rest = self.add(rest, bit, 1 << at)
        return [self._boolean(f"lowest {kind}", self.sub(x, rest)), *upper]

    def bits(self, x: Linear) -> list[Linear]:
        low, high = self._bounds(x)
        width = _width((low, high))
        if x.bits is None and x.constant is not None:
            value = low + (x.constant - low) % self.prime
            x.bits = [self.number(value >> at & 1) for at in range(width + 1)]
        elif x.bits is None and not width:
            x.bits = [self.neg(x)]
        elif x.bits is None:
            is_open = low < 0 <= high
            sign = self._boolean("sign", self.wire(1, _BIT)) if is_open else self.number(int(high < 0))
            x.bits = [*self._digits(x, width, self.add(self.zero, sign, -1 << width), "bit"), sign]
        return x.bits

    def is_negative(self, x: Linear) -> Linear:
        low, high = self._bounds(x)
        return self.bits(x)[-1] if low < 0 <= high else self.number(int(high < 0))

    def below(self, left: Linear, right: Linear) -> Linear:
        return self.is_negative(self.sub(left, right))

    def relu(self, x: Linear) -> Linear:
        result = self.sub(x, self.mul(x, self.is_negative(x)))
        low, high = self._bounds(x)
        result.bounds = max(low, 0), max(high, 0)
        return result

    def abs(self, x: Linear) -> Linear:
        result = self.add(x, self.mul(x, self.is_negative(x)), -2)
        low, high = self._bounds(x)
        result.bounds = max(low, -high, 0), max(high, -low)
        return result

    def maximum(self, left: Linear, right: Linear) -> Linear:
        gap = self.sub(left, right)
        result = self.sub(left, self.mul(gap, self.is_negative(gap)))
        if left.bounds and right.bounds:
            result.bounds = max(left.bounds[0], right.bounds[0]), max(left.bounds[1], right.bounds[1])
        return result

    def shift(self, x: Linear, divisor: Linear) -> Linear:
        """The floor of x over a power of two. The result keeps its bits, so its sign costs nothing more."""
        count, (low, high), bits = (divisor.bounds or _BIT)[1].bit_length() - 1, self._bounds(x), self.bits(x)
        kept = bits[count:] or bits[-1:]
        result = self.add(self.zero, kept[-1], -1 << len(kept) - 1)
        for at, bit in enumerate(kept[:-1]):
            result = self.add(result, bit, 1 << at)
        result.bounds, result.bits = (low >> count, high >> count), kept
        return result

    def within(self, x: Linear, low: int, high: int) -> None:
        """The top bit weighs just what the others lack of high − low, so no other value has a witness."""
        width = max((high - low).bit_length() - 1, 0)
        self._need_bits(width)
        above = self.sub(x, self.number(low))
        if low == high:
            self.constrain("fixed value", self.terms_of(above), {0: 1}, {})
        elif not width:
            self._boolean("lowest range bit", above)
        else:
            top = self._boolean("top range bit", self.wire(0, _BIT))
            self._digits(above, width, self.add(self.zero, top, high - low + 1 - (1 << width)), "range bit")


def _width(bounds: Bounds) -> int:
    """The least n with −2ⁿ ≤ low and high < 2ⁿ."""
    return max(bounds[1], ~bounds[0], 0).bit_length()


class Hint(NamedTuple):
    result: Node
    slots: list[Node]  # each has the result's shape, or is a stack of such tensors


class Hints:
    def __init__(self, prime: int, width: int) -> None:
        self.prime, self.width = prime, width

    def mul(self, left: Node, right: Node) -> Hint:
        return Hint(build.mul(left, right), [build.mul(left, right)])

    def reciprocal(self, x: Node) -> Hint:
        return Hint(build.gate("reciprocal", x), [build.gate("reciprocal", x)])

    def _is_zero(self, x: Node) -> Hint:
        """The power p − 2 is the inverse, and unlike `reciprocal` it takes 0."""
        if not self.width:  # x is only ever 0 or 1
            return Hint(build.sub(_ones(x), x), [x, x])

        def step(carries: list[Node], entries: list[Node]) -> tuple[list[Node], list[Node]]:
            is_set = build.broadcast(entries[0], x.shape)
            factor = build.add(build.mask(x, is_set), build.mask(_ones(x), build.logical_not(is_set)))
            return [build.mul(build.mul(carries[0], carries[0]), factor)], []

        exponent = np.array([int(digit) for digit in bin(self.prime - 2)[2:]])
        (inverse,), _ = nested.scan(step, [_ones(x)], [build.table(exponent, control=True)], len(exponent))
        flag = build.sub(_ones(x), build.mul(x, inverse))
        return Hint(flag, [inverse, flag])

    def equals(self, left: Node, right: Node) -> Hint:
        return self._is_zero(build.sub(left, right))

    def select(self, condition: Node, chosen: Node, otherwise: Node) -> Hint:
        flag, slots = self._is_zero(condition)
        gap = build.mul(flag, build.sub(otherwise, chosen))
        return Hint(build.add(chosen, gap), [*slots, gap])

    def ended(self, going: Node) -> Hint:
        return Hint(build.gate("unless_endless", going), [])

    def _halved(self, x: Node, count: int) -> tuple[Node, Node]:
        """For an x that is not negative: x >> count, and the stack of the bits that fall off."""

        def step(carries: list[Node], _: list[Node]) -> tuple[list[Node], list[Node]]:
            bit = build.gate("parity", carries[0])
            return [build.scale((self.prime + 1) // 2, build.sub(carries[0], bit))], [bit]

        (rest,), (bits,) = nested.scan(step, [x], [], count)
        return rest, bits

    def _sign(self, x: Node) -> Hint:
        """The slots are x where it is negative, the sign, and the bits."""
        top, bits = self._halved(build.add(x, build.full(1 << self.width, x)), self.width)
        sign = build.sub(_ones(x), top)
        return Hint(sign, [build.mul(x, sign), sign, bits])

    def below(self, left: Node, right: Node) -> Hint:
        return self._sign(build.sub(left, right))

    def relu(self, x: Node) -> Hint:
        slots = self._sign(x).slots
        return Hint(build.sub(x, slots[0]), slots)

    def abs(self, x: Node) -> Hint:
        slots = self._sign(x).slots
        return Hint(build.sub(x, build.scale(2, slots[0])), slots)

    def maximum(self, left: Node, right: Node) -> Hint:
        slots = self._sign(build.sub(left, right)).slots
        return Hint(build.sub(left, slots[0]), slots)

    def shift(self, x: Node, divisor: Node) -> Hint:
        slots, size = self._sign(x).slots, build.uniform_value(divisor)
        assert isinstance(size, int)
        count = min(size.bit_length() - 1, self.width)
        weights = build.table(np.array([1 << at for at in range(count)], object))
        axes = range(1, len(x.shape) + 1)
        dropped = build.contract(weights, build.slice_(slots[2], 0, 0, count), [0], [0, *axes], axes)
        return Hint(build.scale(Fraction(1, 1 << count), build.sub(x, dropped)) if count else x, slots)

    def within(self, x: Node, low: np.ndarray, high: np.ndarray) -> Hint:
        def table(of_length: Callable[[int], int]) -> Node:
            return build.table(np.asarray(np.frompyfunc(of_length, 1, 1)(high - low), object))

        def half(length: int) -> int:
            return 1 << max(length.bit_length() - 1, 0)

        above = build.sub(x, build.table(low))
        top = build.sub(_ones(x), self._sign(build.sub(above, table(half))).result)
        rest = build.sub(above, build.mul(top, table(lambda length: length + 1 - half(length))))
        return Hint(x, [top, top, self._halved(rest, self.width)[1]])  # the bits start at slot 2


def _ones(like: Node) -> Node:
    return build.full(1, like)


# From an op to its method, in both `Gadgets` and `Hints`.
METHODS = {
    **{op: op for op in ("mul", "reciprocal", "equals", "select", "below", "relu", "abs", "maximum")},
    "floor_divide": "shift",
    "unless_endless": "ended",
}
