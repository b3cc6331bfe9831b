"""Sums and products of any length, in which order and grouping are not yet chosen."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from circuitc.ir.ops import Shape
from circuitc.ir.passes.rewrites.polynomials import Coefficient

# A coefficient, and the items that it multiplies.
Term = tuple[Coefficient, tuple[int, ...]]
# The members of a sum or product, each with its sign. In a product every sign is 1.
Row = dict[int, int]

# In a long row, an item is paired with this many neighbours only, which keeps the search linear.
_WINDOW = 12


class Terms:
    """Numbered items: ("power", atom, exponent), ("const", value, shape), ("add", row), ("mul", row)."""

    def __init__(self) -> None:
        self.items: list[tuple[Any, ...]] = []
        self._numbers: dict[tuple[Any, ...], int] = {}

    def item(self, *key: Any) -> int:
        number = self._numbers.setdefault(key, len(self.items))
        if number == len(self.items):
            self.items.append((key[0], dict(key[1])) if key[0] in ("add", "mul") else key)
        return number

    def signed_item(self, term: Term, shape: Shape) -> tuple[int, int]:
        coefficient, factors = term
        if abs(coefficient) != 1 or not factors:
            factors = (*factors, self.item("const", abs(coefficient), shape))
        item = factors[0] if len(factors) == 1 else self.item("mul", tuple([(f, 1) for f in sorted(factors)]))
        return item, -1 if coefficient < 0 else 1

    def total(self, terms: Sequence[Term], shape: Shape) -> Term:
        """The sum. Terms whose coefficients have one magnitude share one multiplication by it."""
        if len(terms) <= 1:
            return terms[0] if terms else (0, ())
        groups: dict[Coefficient, list[Term]] = {}
        for coefficient, factors in terms:
            groups.setdefault(max(coefficient, -coefficient), []).append(
                (-1 if coefficient < 0 else 1, factors)
            )
        least = min(groups)
        if len(groups) > 1 and least > 1 and all(type(n) is int and n % least == 0 for n in groups):
            sign, factors = self.total([(value // least, factors) for value, factors in terms], shape)
            return sign * least, factors
        if len(groups) > 1:
            parts = groups.pop(1, [])
            for magnitude, group in groups.items():
                sign, factors = self.total(group, shape)
                parts.append((sign * magnitude, factors))
            return self._sum(parts, 1, shape)
        ((magnitude, group),) = groups.items()
        return self._sum(group, magnitude, shape)

    def _sum(self, terms: Iterable[Term], factor: Coefficient, shape: Shape) -> Term:
        """A sum and its negative are one item: the first member always has the sign 1."""
        row = sorted([self.signed_item(term, shape) for term in terms])
        lead = row[0][1]
        return factor * lead, (self.item("add", tuple([(item, sign * lead) for item, sign in row])),)

    def gates(self, kind: str) -> int:
        """About how many gates the items of `kind` take."""
        found = [item for item in self.items if item[0] == kind]
        return sum(item[2] > 1 if kind == "power" else len(item[1]) - 1 for item in found)

    def share_pairs(self, kind: str) -> int:
        """While two members meet in several rows of `kind`, make the commonest pair an item."""
        rows: list[Row] = [item[1] for item in self.items if item[0] == kind]
        occurrences = Counter(itertools.chain.from_iterable(rows))
        holders: dict[tuple[int, int, int], list[Row]] = {}
        for row in rows:
            common = [member for member in row if occurrences[member] > 1]
            for position, first in enumerate(common):
                for second in common[position + 1 : position + 1 + _WINDOW]:
                    holders.setdefault((first, second, row[first] * row[second]), []).append(row)
        queue = [(-len(found), pair) for pair, found in holders.items() if len(found) > 1]
        heapq.heapify(queue)
        shared = 0
        while queue:
            promised, pair = heapq.heappop(queue)
            first, second, sign = pair
            found = holders[pair] = [row for row in holders[pair] if first in row and second in row]
            if len(found) < -promised:
                if len(found) > 1:
                    heapq.heappush(queue, (-len(found), pair))
                continue
            joined = len(self.items)
            self.items.append((kind, {first: 1, second: sign}))
            shared += 1
            fresh: dict[tuple[int, int, int], list[Row]] = {}
            for row in found:
                lead = row.pop(first)
                del row[second]
                for other in itertools.islice(reversed(row), _WINDOW):
                    fresh.setdefault((other, joined, row[other] * lead), []).append(row)
                row[joined] = lead
            for pair, found in fresh.items():
                if len(found) > 1:
                    holders[pair] = found
                    heapq.heappush(queue, (-len(found), pair))
        return shared
