"""Series of high degree in native code. Each part of an element is one long vector of coefficients.

Sums are inline. Products and gates are functions with loops, defined once in a module.
"""

from collections.abc import Callable, Hashable, Sequence

from circuitc.backends.rings.base import Arithmetic, Element, Ring
from circuitc.backends.rings.builder import WORD_BYTES, Builder, Value, VectorBuilder, with_vectors
from circuitc.backends.rings.recurrences import OWN_RECURRENCES, Recurrence
from circuitc.ir.build import Number
from circuitc.ir.gates import GATES
from circuitc.ir.gates.series import SeriesRules
from circuitc.ir.gates.term import run

Pattern = tuple[bool, ...]  # which parts are not known to be zero


def _pattern(element: Element) -> Pattern:
    return tuple(part is not None for part in element)


class LongSeriesArithmetic(SeriesRules, Arithmetic):
    """Coefficients past the degree pad the vectors. They hold higher terms, which never reach lower ones."""

    builder: VectorBuilder

    def __init__(self, ring: Ring, base: Arithmetic, degree: int) -> None:
        super().__init__(ring, with_vectors(base.builder, ring))
        self.base = base
        self.degree = degree
        self.width = min(self.builder.vector_bytes // WORD_BYTES[ring.word], ring.block)

    def zero_word(self) -> Value:
        return self.builder.widen(self.base.zero_word(), self.ring.block)

    def constant(self, value: Number) -> Element:
        return self.termwise(self.base.constant(value))

    def lift(self, integer: Value) -> Element:
        return self.termwise(self.base.lift(integer))

    def add(self, left: Element, right: Element) -> Element:
        return self._widened(self.base.add(left, right))

    def sub(self, left: Element, right: Element) -> Element:
        return self._widened(self.base.sub(left, right))

    def neg(self, operand: Element) -> Element:
        return self._widened(self.base.neg(operand))

    def maximum(self, left: Element, right: Element) -> Element:
        return self.evaluate("maximum", left, right)

    def mul(self, left: Element, right: Element) -> Element:
        return self.fma(left, right, self.zero)

    def fma(self, left: Element, right: Element, addend: Element) -> Element:
        if not (any(left) and any(right)):
            return addend
        patterns = _pattern(left), _pattern(right)
        result = self._product_pattern(*patterns, _pattern(addend))
        name = self._function(("product", *patterns, result), lambda inner: inner._product(*patterns, result))
        start = tuple((part or self.zero_word()) if needed else None for part, needed in zip(addend, result))
        return self._call(name, [start, left, right], result)

    def gate(self, name: str, operand: Element) -> Element:
        return self.evaluate(name, operand)

    @property
    def base_gates(self) -> frozenset[str]:
        return self.base.ring.gates

    def termwise(
        self, first: Element, linear: Callable[..., Element] | None = None, *operands: Element
    ) -> Element:
        rest = self._widened(linear(*operands)) if linear and any(map(any, operands)) else self.zero
        return tuple(
            (start or others)
            and self.builder.with_lane(others or self.zero_word(), 0, start or self.base.zero_word())
            for start, others in zip(first, rest)
        )

    def analytic(self, name: str, operand: Element) -> Element:
        if name == "rsqrt":
            return self.analytic("reciprocal", self.analytic("sqrt", operand))
        if name in OWN_RECURRENCES:
            return self._recur(name, operand)
        slope = GATES[name].long_slope or GATES[name].slopes[0]
        assert slope is not None
        return self._recur(name, operand, run(slope, self, operand))

    # Calling shared functions

    def _widened(self, element: Element) -> Element:
        return tuple(part and self.builder.widen(part, self.ring.block) for part in element)

    def first(self, series: Element) -> Element:
        return tuple(part and self.builder.lane(part, 0) for part in series)

    def _function(self, key: Hashable, write: Callable[["LongSeriesArithmetic"], None]) -> str:
        return self.builder.subroutine("series", (self.ring, key), lambda inner: write(self._in(inner)))

    def _in(self, builder: Builder) -> "LongSeriesArithmetic":
        inner = self.ring.arithmetic(builder)
        assert isinstance(inner, LongSeriesArithmetic)
        return inner

    def _product_pattern(self, *patterns: Pattern) -> Pattern:
        """Which parts a running sum of products can fill, found by writing one into a scratch function."""
        base = self._in(self.builder.scratch()).base
        left, right, total = (
            tuple(Value(f"%{base.builder.fresh()}", self.ring.word) if own else None for own in pattern)
            for pattern in patterns
        )
        return _pattern(base.fma(left, right, total))

    def _call(self, name: str, operands: Sequence[Element], result: Pattern) -> Element:
        """The operands lie one after another in one buffer, and the result takes the place of the first."""
        # A spare vector at the front lets the product read a little before any part.
        block, word = self.ring.block, self.ring.word
        space = self.builder.allocate(word, self.width + len(operands) * self.ring.parts * block)
        buffer = self.builder.offset(space, word, self.width)
        for position, operand in enumerate(operands):
            self._store(operand, self._operand(buffer, position), 0)
        self.builder.call(name, [buffer])
        return self._load(buffer, 0, block, result)

    def _operand(self, buffer: Value, position: int) -> Value:
        return self.builder.offset(buffer, self.ring.word, position * self.ring.parts * self.ring.block)

    def _load(self, series: Value, order: Value | int, width: int, pattern: Pattern) -> Element:
        builder, word = self.builder, self.ring.word
        start = builder.offset(series, word, order)
        return tuple(
            builder.load(builder.offset(start, word, n * self.ring.block), word, width) if own else None
            for n, own in enumerate(pattern)
        )

    def _store(self, element: Element, series: Value, order: Value | int) -> None:
        start = self.builder.offset(series, self.ring.word, order)
        for n, part in enumerate(element):
            if part is not None:
                self.builder.store(part, self.builder.offset(start, self.ring.word, n * self.ring.block))

    def _is_constant(self, series: Value, pattern: Pattern, count: int) -> Value:
        """Whether the `count` coefficients after the first are zero, as in a table's entries."""
        builder, result = self.builder, self.builder.const("i1", 1)
        equal = "fcmp oeq" if self.ring.word in ("double", "float") else "icmp eq"
        for part in filter(None, self._load(series, 1, count, pattern)):
            zeros = builder.compare(equal, part, self.base.zero_word())
            result = builder.binary("and", result, builder.all_lanes(zeros))
        return result

    # The shared functions

    def _product(self, left: Pattern, right: Pattern, result: Pattern) -> None:
        builder, width = self.builder, self.width
        buffer = builder.parameter("ptr")
        total, a, b = ((self._operand(buffer, n), own) for n, own in enumerate((result, left, right)))
        for factor, other in ((a, b), (b, a)):
            # The first few coefficients settle it for most series, which saves reading the rest.
            with (
                builder.when(self._is_constant(*factor, 4)),
                builder.when(self._is_constant(*factor, self.degree)),
            ):
                first = self._load(factor[0], 0, 1, factor[1])
                with builder.loop(0, self.ring.block, width) as loop:
                    terms, old = (self._load(at, loop.index, width, own) for at, own in (other, total))
                    self._store(self.base.fma(first, terms, old), total[0], loop.index)
                builder.return_if(builder.const("i1", 1))
        vectors = self.degree // width + 1
        tile = max(1, min((builder.registers - 4) // (2 * self.ring.parts), 8, vectors))
        if vectors % tile:
            self._product_tile(total, a, b, 0, vectors % tile)
        with builder.loop(vectors % tile * width, vectors * width, tile * width) as loop:
            self._product_tile(total, a, b, loop.index, tile)

    def _product_tile(
        self,
        total: tuple[Value, Pattern],
        left: tuple[Value, Pattern],
        right: tuple[Value, Pattern],
        start: Value | int,
        tile: int,
    ) -> None:
        """Sums `tile` vectors of the product in registers, from the coefficient `start` on.

        Coefficient u + s of `left`, with u a multiple of the width, meets `right` shifted up by s.
        """
        builder, base, width, word = self.builder, self.base, self.width, self.ring.word

        def flat(elements: Sequence[Element]) -> list[Value]:
            return [part for element in elements for part in element if part is not None]

        def nested(values: Sequence[Value]) -> list[Element]:
            supply = iter(values)
            return [tuple(next(supply) if own else None for own in total[1]) for _ in range(tile)]

        def meet(
            sums: list[Element], shifted: Value, order: Value | int, at: Value, first: int
        ) -> list[Element]:
            """Adds one vector of the shifted series, at `order`, to the sums from `first` on."""
            terms = self._load(shifted, order, width, right[1])
            factors = [self._load(at, n * width, 1, left[1]) for n in range(tile - first)]
            return sums[:first] + [base.fma(a, terms, old) for a, old in zip(factors, sums[first:])]

        sums = [self._load(total[0], builder.plus(start, n * width), width, total[1]) for n in range(tile)]
        lanes = builder.vector([builder.index(lane) for lane in range(width)])
        with builder.loop(0, width, carried=flat(sums)) as shift:
            shifted = builder.offset(right[0], word, builder.times(shift.index, -1))
            low = builder.offset(left[0], word, shift.index)
            # The lowest vector starts before the series does, so its first lanes must stay out of the sums.
            old, inside = nested(shift.values), builder.compare("icmp sge", lanes, shift.index)
            new = meet(old, shifted, 0, builder.offset(low, word, start), 0)
            kept = [builder.select(inside, a, b) for a, b in zip(flat(new), flat(old))]
            with builder.loop(width, builder.plus(start, 1), width, carried=kept) as middle:
                at = builder.offset(low, word, builder.plus(start, builder.times(middle.index, -1)))
                middle.values = flat(meet(nested(middle.values), shifted, middle.index, at, 0))
            sums = nested(middle.values)
            for n in range(1, tile):
                sums = meet(sums, shifted, builder.plus(start, n * width), low, n)
            shift.values = flat(sums)
        for n, element in enumerate(nested(shift.values)):
            self._store(element, total[0], builder.plus(start, n * width))

    def _recur(self, name: str, *operands: Element) -> Element:
        patterns = [_pattern(operand) for operand in operands]

        def write(inner: LongSeriesArithmetic) -> None:
            builder, buffer = inner.builder, inner.builder.parameter("ptr")
            result, *series = (inner._operand(buffer, n) for n in range(1 + len(operands)))
            point = inner._load(series[0], 0, 1, patterns[0])
            value = inner.base.gate(name, point)
            inner._store(value, result, 0)
            builder.return_if(inner._is_constant(series[0], patterns[0], self.degree))
            recurrence = Recurrence(inner.base, self.degree, self.width, name, point, value)
            with builder.loop(1, self.degree + 1) as loop:
                # The second operand is the gate's derivative, of which order k needs the coefficient k − 1.
                orders = (loop.index, builder.plus(loop.index, -1))
                known = [inner._load(at, order, 1, own) for at, order, own in zip(series, orders, patterns)]
                inner._store(recurrence.step(loop.index, *known), result, loop.index)

        function = self._function((name, *patterns), write)
        zeros = (self.zero_word(),) * self.ring.parts
        return self._call(function, [zeros, *operands], _pattern(zeros))
