"""Linear combinations of wires, and the rank-one constraints A·B = C that are made of them."""

from __future__ import annotations

import itertools
from array import array
from collections import defaultdict
from collections.abc import Hashable
from fractions import Fraction

from circuitc.backends.rings import PrimeField
from circuitc.ir.errors import Source

Terms = dict[int, int]  # from a wire to its coefficient, which is never 0. Wire 0 holds 1.
Bounds = tuple[int, int]
# Where the witness finds a value: a site, which is a node or a range check, and an entry among its visits.
Place = tuple[Hashable, int]

LONG = 256  # a longer sum is not copied into the sums that contain it


class Linear:
    """A value, as a sum of wires. It costs no constraint."""

    __slots__ = ("bits", "bounds", "parts", "place", "terms", "was_read")

    def __init__(
        self, terms: Terms | None, bounds: Bounds | None, parts: tuple[tuple[int, Linear], ...] = ()
    ) -> None:
        self.terms = terms  # None for a long sum, which is kept as its `parts` and their factors
        self.parts = parts
        # In every satisfying witness the value is congruent to an integer within these bounds.
        self.bounds = bounds
        self.bits: list[Linear] | None = None  # once known: in two's complement, with the sign last
        self.place: Place | None = None
        self.was_read = False

    @property
    def constant(self) -> int | None:
        terms = self.terms
        if terms is None or len(terms) > 1:
            return None
        return terms.get(0) if terms else 0


class Constraints:
    """The constraints so far, packed in arrays, and for each new wire where the witness finds it."""

    def __init__(self, field: PrimeField, reserved: int) -> None:
        self.field, self.prime = field, field.modulus
        self.reserved = self.wire_count = reserved
        self.zero, self.one = self.number(0), self.number(1)
        self.has_long_sums = False
        # Set by the caller: what the next wires and constraints are made for.
        self.place: Place = (None, 0)
        self.line: Source | None = None
        # Equal coefficients, labels and sites share a number.
        self.coefficients: dict[int, int] = defaultdict(itertools.count().__next__)
        self.labels: dict[tuple[Source | None, str], int] = defaultdict(itertools.count().__next__)
        self.sites: dict[Hashable, int] = defaultdict(itertools.count().__next__)
        self.term_wires, self.term_coefficients = array("I"), array("I")
        self.lengths, self.row_labels = array("I"), array("I")  # three lengths for each constraint
        self.origins = array("q")  # three numbers for each new wire: its site, entry and slot

    def number(self, value: int | Fraction) -> Linear:
        residue = self.field.element(value)
        bounds = (value.numerator,) * 2 if value.denominator == 1 else None
        return Linear({0: residue} if residue else {}, bounds)

    def wire(self, slot: int, bounds: Bounds | None, place: Place | None = None) -> Linear:
        """A new wire. `slot` is its position among the values that its gadget's hint gives."""
        site, entry = place or self.place
        self.origins.extend((self.sites[site], entry, slot))
        self.wire_count += 1
        return Linear({self.wire_count - 1: 1}, bounds)

    def constrain(self, kind: str, left: Terms, right: Terms, product: Terms) -> None:
        for terms in (left, right, product):
            wires = sorted(terms)
            self.lengths.append(len(wires))
            self.term_wires.extend(wires)
            self.term_coefficients.extend([self.coefficients[terms[wire]] for wire in wires])
        self.row_labels.append(self.labels[self.line, kind])

    def bounded(self, low: int, high: int) -> Bounds | None:
        """Bounds past the modulus say nothing, and would only grow."""
        return (low, high) if -self.prime < low and high < self.prime else None

    def product_bounds(self, left: Linear, right: Linear) -> Bounds | None:
        if left.bounds is None or right.bounds is None:
            return None
        corners = [a * b for a in left.bounds for b in right.bounds]
        return self.bounded(max(min(corners), 0) if left is right else min(corners), max(corners))

    def add(self, left: Linear, right: Linear, factor: int = 1) -> Linear:
        """left + factor × right."""
        bounds = None
        if left.bounds and right.bounds:
            low, high = right.bounds if factor > 0 else right.bounds[::-1]
            bounds = self.bounded(left.bounds[0] + factor * low, left.bounds[1] + factor * high)
        if left.terms is None or right.terms is None or len(left.terms) + len(right.terms) > LONG:
            self.has_long_sums = True
            return Linear(None, bounds, ((1, left), (factor, right)))
        return Linear(self.merged(left.terms.copy(), right.terms, factor), bounds)

    def sub(self, left: Linear, right: Linear) -> Linear:
        return self.zero if left is right else self.add(left, right, -1)

    def scaled(self, value: Linear, factor: int, bounds: Bounds | None) -> Linear:
        if not factor:
            return self.zero
        if value.terms is None:
            return Linear(None, bounds, ((factor, value),))
        prime = self.prime
        return Linear({wire: own * factor % prime for wire, own in value.terms.items()}, bounds)

    def merged(self, total: Terms, terms: Terms, factor: int) -> Terms:
        """`total`, changed in place, plus factor × terms."""
        prime = self.prime
        for wire, own in terms.items():
            if coefficient := (total.get(wire, 0) + factor * own) % prime:
                total[wire] = coefficient
            else:
                total.pop(wire, None)
        return total

    def terms_of(self, value: Linear, may_cut: bool = True) -> Terms:
        """The terms of a value, which the caller must not change."""
        if value.terms is not None:
            return value.terms
        factors: dict[Linear, int] = defaultdict(int, {value: 1})
        total: Terms = {}
        for own in reversed(self._long_sums_in(value, may_cut)):
            own.was_read = own.was_read or may_cut
            for factor, part in own.parts:
                if part.terms is None:
                    factors[part] = (factors[part] + factor * factors[own]) % self.prime
                else:
                    self.merged(total, part.terms, factor * factors[own])
        if len(total) < LONG:
            value.terms, value.parts = total, ()
        return total

    def _long_sums_in(self, value: Linear, may_cut: bool) -> list[Linear]:
        """Each one after its parts. One that an earlier constraint holds too gets a wire instead."""
        order: list[Linear] = []
        seen: set[Linear] = set()
        pending = [(value, False)]
        while pending:
            own, is_finished = pending.pop()
            if is_finished:
                order.append(own)
            elif own.terms is None and own not in seen:
                seen.add(own)
                if may_cut and own.was_read and own.place and own is not value:
                    self._cut(own)
                else:
                    pending += [(own, True), *((part, False) for _, part in own.parts)]
        return order

    def _cut(self, value: Linear) -> None:
        """Without this, the n partial sums of a running total would take n² terms."""
        terms = self.terms_of(value, may_cut=False)
        if value.terms is None:
            value.terms, value.parts = self.terms_of(self.wire(0, None, value.place)), ()
            self.constrain("long sum", terms, {0: 1}, value.terms)
