"""y = gate(x) for a long series, one coefficient at a time, from the gate's differential equation.

D is z·d/dz, which multiplies coefficient k by k. Each step is one or two vectorised inner products.
"""

from circuitc.backends.rings.base import Arithmetic, Element
from circuitc.backends.rings.builder import Index, Value, with_vectors
from circuitc.ir.gates import GATES
from circuitc.ir.gates.term import run

# Any other gate is the integral of its slope, which is worked out first.
OWN_RECURRENCES = frozenset({"reciprocal", "log", "sqrt", "exp", "sin", "cos", "tanh", "sigmoid"})


class _Terms:
    """The coefficients known so far, forwards and backwards. The unknown ones are zero."""

    def __init__(self, base: Arithmetic, degree: int, width: int, first: Element) -> None:
        self.builder = builder = with_vectors(base.builder, base.ring)
        word = base.ring.word
        self.base, self.degree, self.width = base, degree, width
        self.length = (degree // width + 2) * width
        self.forwards = builder.allocate(word, 2 * base.ring.parts * self.length)
        self.backwards = builder.offset(self.forwards, word, base.ring.parts * self.length)
        with builder.loop(0, 2 * base.ring.parts * self.length, width) as loop:
            builder.store(
                builder.widen(base.zero_word(), width), builder.offset(self.forwards, word, loop.index)
            )
        self.set(0, first)

    def _places(self, start: Value, position: Index) -> list[Value]:
        builder, ring = self.builder, self.base.ring
        first = builder.offset(start, ring.word, position)
        return [builder.offset(first, ring.word, part * self.length) for part in range(ring.parts)]

    def _from_end(self, order: Index) -> Index:
        return self.builder.plus(self.builder.times(order, -1), self.degree)

    def set(self, order: Index, element: Element) -> None:
        for start, position in ((self.forwards, order), (self.backwards, self._from_end(order))):
            for part, place in zip(element, self._places(start, position)):
                if part is not None:
                    self.builder.store(part, place)

    def times(self, other: "_Terms", order: Value) -> Element:
        """Coefficient `order` of the product, as far as the two are known."""
        base, builder, width = self.base, self.builder, self.width
        zeros = [builder.widen(base.zero_word(), width)] * base.ring.parts
        with builder.loop(0, builder.plus(order, 1), width, carried=zeros) as loop:
            mirrored = builder.plus(self._from_end(order), loop.index)
            left, right = (
                tuple(builder.load(place, base.ring.word, width) for place in places)
                for places in (
                    self._places(self.forwards, loop.index),
                    self._places(other.backwards, mirrored),
                )
            )
            # Only the addition waits for the turn before.
            loop.values = list(filter(None, base.add(tuple(loop.values), base.mul(left, right))))
        total: Element = tuple(loop.values)
        while width > 1:
            width //= 2
            low, high = (
                tuple(part and builder.shuffle(part, range(start, start + width)) for part in total)
                for start in (0, width)
            )
            total = base.add(low, high)
        return total


class Recurrence:
    """Made before the loop over the orders; `step` is the loop's body."""

    def __init__(
        self, base: Arithmetic, degree: int, width: int, gate: str, point: Element, value: Element
    ) -> None:
        self.base, self.gate, self.value = base, gate, value
        self.builder = with_vectors(base.builder, base.ring)
        # `slope` is the gate's derivative along the series, or for the logarithm, Dy.
        slope = self.factor = base.zero
        match gate:
            case "reciprocal":
                self.factor = base.neg(value)
            case "log":
                self.factor = base.gate("reciprocal", point)
            case "sqrt":
                self.factor = base.gate("reciprocal", base.add(value, value))
            case "sin" | "cos" | "tanh" | "sigmoid":
                slope = run(GATES[gate].slopes[0], base, point)  # type: ignore[arg-type]
        # With x₀ left out, `x` serves as x or as Dx.
        self.x, self.y, self.slope = (_Terms(base, degree, width, own) for own in (base.zero, value, slope))

    def step(self, order: Value, term: Element, derivative: Element | None = None) -> Element:
        """y's coefficient of this order, from x's. A `derivative` is the slope's coefficient before it."""
        base, x, y, slope = self.base, self.x, self.y, self.slope
        count = base.lift(order)

        def over_order(element: Element) -> Element:
            return base.mul(element, base.gate("reciprocal", count))

        x.set(order, term if self.gate in ("reciprocal", "log") else base.mul(count, term))
        if derivative is not None:
            slope.set(self.builder.plus(order, -1), derivative)
        match self.gate:
            case "reciprocal":  # x·y = 1
                result = base.mul(self.factor, x.times(y, order))
            case "sqrt":  # y·y = x
                result = base.mul(self.factor, base.sub(term, y.times(y, order)))
            case "log":  # x·Dy = Dx
                scaled = base.mul(self.factor, base.sub(base.mul(count, term), x.times(slope, order)))
                slope.set(order, scaled)
                result = over_order(scaled)
            case _:  # Dy = slope·Dx
                result = over_order(x.times(y if self.gate == "exp" else slope, order))
        y.set(order, result)
        match self.gate:
            case "sin" | "cos":
                slope.set(order, base.neg(over_order(x.times(y, order))))
            case "tanh":
                slope.set(order, base.neg(y.times(y, order)))
            case "sigmoid":
                slope.set(order, base.sub(result, y.times(y, order)))
        return result
