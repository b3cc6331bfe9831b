"""A finished system: its outputs tied to their wires, and its constraints as sparse rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from circuitc.ir.errors import Source
from circuitc.proofs.linear import Constraints, Linear, Terms

_BLOCK_TERMS = 2**18


class Rows(NamedTuple):
    """The sums A, B and C of some constraints, one after another."""

    lengths: np.ndarray  # three for each constraint
    wires: np.ndarray  # for each term
    coefficients: np.ndarray  # for each term, a position in `Matrices.coefficients`


class Matrices(NamedTuple):
    prime: int
    rows: Rows
    coefficients: np.ndarray
    labels: list[tuple[Source | None, str]]  # a line and a kind of constraint
    row_labels: np.ndarray  # for each constraint, a position in `labels`

    def blocks(self) -> Iterator[Rows]:
        """The constraints a few at a time, so that what is made of them takes little memory."""
        lengths, wires, coefficients = self.rows
        ends = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)[2::3]])
        starts = np.unique(np.searchsorted(ends[:-1], np.arange(0, ends[-1], _BLOCK_TERMS))).tolist()
        for first, last in zip(starts, [*starts[1:], len(ends) - 1]):
            terms = slice(ends[first], ends[last])
            yield Rows(lengths[3 * first : 3 * last].astype(np.int64), wires[terms], coefficients[terms])

    def hold(self, witness: np.ndarray) -> bool:
        for lengths, wires, coefficients in self.blocks():
            running = np.cumsum(
                np.append(np.zeros(1, object), self.coefficients[coefficients] * witness[wires])
            )
            ends = np.cumsum(lengths)
            left, right, product = ((running[ends] - running[ends - lengths]) % self.prime).reshape(-1, 3).T
            if ((left * right - product) % self.prime).any():
                return False
        return True


def finish(
    system: Constraints, outputs: Sequence[Linear], lines: Sequence[Source | None]
) -> tuple[Matrices, np.ndarray]:
    """The matrices, and for each new wire that is left, its site, entry and slot. Outputs start at wire 1.

    A product that only one output reads gives way to that output, which then needs no constraint.
    """
    sums = []
    for output, system.line in zip(outputs, lines):
        sums.append(system.terms_of(output))
    readers = Counter(wire for terms in sums for wire in terms)
    makers = _unread_products(system)
    coefficients, labels = list(system.coefficients), list(system.labels)
    starts = np.concatenate([[0], np.cumsum(system.lengths, dtype=np.int64)])

    def stored(position: int) -> Terms:
        terms = range(starts[position], starts[position + 1])
        return {system.term_wires[at]: coefficients[system.term_coefficients[at]] for at in terms}

    dead_rows, dead_wires = [], []
    for wire, (terms, system.line) in enumerate(zip(sums, lines), 1):
        product = next((own for own in terms if makers[own] >= 0 and readers[own] == 1), None)
        if product is None:
            system.constrain("output", terms, {0: 1}, {wire: 1})
            continue
        row, inverse = int(makers[product]), pow(terms[product], -1, system.prime)
        solved = system.merged({wire: inverse, product: 1}, terms, -inverse)
        system.line, kind = labels[system.row_labels[row]]
        system.constrain(kind, stored(3 * row), stored(3 * row + 1), solved)
        dead_rows.append(row)
        dead_wires.append(product)

    lengths = np.asarray(system.lengths)
    is_live_row, is_live_wire = np.ones(len(system.row_labels), bool), np.ones(system.wire_count, bool)
    is_live_row[dead_rows] = is_live_wire[dead_wires] = False
    is_live_term = np.repeat(np.repeat(is_live_row, 3), lengths)
    numbers = (np.cumsum(is_live_wire) - 1).astype(np.uint32)
    rows = Rows(
        lengths[np.repeat(is_live_row, 3)],
        numbers[np.asarray(system.term_wires)[is_live_term]],
        np.asarray(system.term_coefficients)[is_live_term],
    )
    matrices = Matrices(
        system.prime,
        rows,
        np.array(list(system.coefficients), object),
        list(system.labels),
        np.asarray(system.row_labels)[is_live_row],
    )
    return matrices, np.asarray(system.origins).reshape(-1, 3)[is_live_wire[system.reserved :]]


def _unread_products(system: Constraints) -> np.ndarray:
    """For each wire, the product constraint that makes it if no other holds it, and else −1."""
    wires = np.asarray(system.term_wires)
    is_product = np.array([kind == "product" for _, kind in system.labels], bool)
    rows = np.flatnonzero(is_product[np.asarray(system.row_labels)])
    makers = np.full(system.wire_count, -1)
    makers[wires[np.cumsum(system.lengths, dtype=np.int64)[3 * rows + 2] - 1]] = rows
    return np.where(np.bincount(wires, minlength=system.wire_count) == 1, makers, -1)
