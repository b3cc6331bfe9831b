"""The entries of a sparse Jacobian, from one sweep for each colour of its columns or of its rows.

Columns that share no row can be found by one forward sweep, and rows that share no column by one reverse
sweep. A few full rows would give every column a colour of its own, so those are swept in reverse.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node, make
from circuitc.ir.passes.batch import apply_batched
from circuitc.ir.passes.gradient import backpropagate
from circuitc.ir.passes.prune import prune
from circuitc.ir.passes.sparsity import dependencies

# Of a reverse sweep against a forward one: it pads and adds up where the other only slices.
_REVERSE_COST = 1.5


class Entries(NamedTuple):
    """A vector of the entries that may not be zero, row by row, and where each goes."""

    values: Node
    rows: np.ndarray
    columns: np.ndarray
    shape: tuple[int, int]


def sparse_entries(circuit: Circuit, variables: Sequence[Node], symmetric: bool = False) -> Entries:
    """Of the Jacobian of all outputs by all `variables`. A gradient's is `symmetric`."""
    shape = sum(node.size for node in circuit.outputs), sum(node.size for node in variables)
    by_row = dependencies(circuit, variables)
    rows = np.repeat(np.arange(shape[0]), [len(own) for own in by_row])
    columns = np.fromiter(itertools.chain.from_iterable(by_row), int, len(rows))
    if symmetric:
        # The graph may show an entry on one side only, and then it is zero on both.
        both = np.isin(columns * shape[0] + rows, rows * shape[0] + columns)
        rows, columns = rows[both], columns[both]
    if not len(rows):
        return Entries(build.broadcast(build.const(0), (0,)), rows, columns, shape)
    find = _symmetric_values if symmetric else _values
    return Entries(find(circuit, variables, rows, columns, shape), rows, columns, shape)


def _values(
    circuit: Circuit, variables: Sequence[Node], rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> Node:
    in_reverse = _fullest(rows, shape[0])[rows]
    by_column = _colours(columns[~in_reverse], rows[~in_reverse], shape[1])
    by_row = _colours(rows[in_reverse], columns[in_reverse], shape[0])
    affordable = (by_column.max() + by_row.max() + 2) / _REVERSE_COST
    if np.bincount(columns).max() < affordable:
        every_row = _colours(rows, columns, shape[0])
        if every_row.max() + 1 < affordable:
            in_reverse, by_row = np.ones(len(rows), bool), every_row
    swept, places = [], np.zeros(len(rows), int)
    if not in_reverse.all():
        swept.append(_swept(circuit.inputs, *_forward(circuit, variables), by_column))
        places = by_column[columns] * shape[0] + rows
    if in_reverse.any():
        start = sum(node.size for node in swept)
        swept.append(_swept(circuit.inputs, *_reverse(circuit, variables), by_row))
        places = np.where(in_reverse, start + by_row[rows] * shape[1] + columns, places)
    return build.gather(build.concat(swept, 0), build.table(places, control=True))


def _symmetric_values(
    circuit: Circuit, variables: Sequence[Node], rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> Node:
    """Each full row is read from its column, which has a colour to itself. Mirrored entries are one value."""
    full = _fullest(rows, shape[0])
    plain = ~full[rows] & ~full[columns]
    colours = _colours(columns[plain], rows[plain], shape[0])
    colours[full] = colours.max() + 1 + np.arange(full.sum())
    lower, upper = np.minimum(rows, columns), np.maximum(rows, columns)
    seeded, read = np.where(full[upper], upper, lower), np.where(full[upper], lower, upper)
    swept = _swept(circuit.inputs, *_reverse(circuit, variables), colours)
    return build.gather(swept, build.table(colours[seeded] * shape[0] + read, control=True))


def _fullest(rows: np.ndarray, count: int) -> np.ndarray:
    """The rows that are worth a sweep each. The others need as many as the fullest of them has entries."""
    lengths = np.bincount(rows, minlength=count)
    order = np.argsort(-lengths, kind="stable")
    sweeps = np.arange(count + 1) + np.append(lengths[order], 0)
    return np.isin(np.arange(count), order[: np.argmin(sweeps)])


def _colours(items: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Greedily, a colour for each of `count` items that none in its groups has; −1 if it is in none."""
    order, colours = np.argsort(items, kind="stable"), np.full(count, -1)
    taken = [0] * (groups.max(initial=0) + 1)  # a bit for each colour
    for item, pairs in itertools.groupby(
        zip(items[order].tolist(), groups[order].tolist()), lambda pair: pair[0]
    ):
        own, forbidden = [group for _, group in pairs], 0
        for group in own:
            forbidden |= taken[group]
        lowest_free = ~forbidden & (forbidden + 1)
        colours[item] = lowest_free.bit_length() - 1
        for group in own:
            taken[group] |= lowest_free
    return colours


def _reverse(circuit: Circuit, variables: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """Seeds like the outputs, and the products of the Jacobian's transpose with them."""
    seeds = [nested.placeholder(node.shape) for node in circuit.outputs]
    return seeds, backpropagate(circuit.outputs, seeds, variables)[1]


def _forward(circuit: Circuit, variables: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The reverse sweep is linear in its seeds, so reversing it again gives the Jacobian's own products."""
    unread, gradients = _reverse(circuit, variables)
    seeds = [nested.placeholder(node.shape) for node in variables]
    products = Circuit(unread, backpropagate(gradients, seeds, unread)[1])
    return seeds, products.apply([build.full(0, node) for node in unread])


def _swept(inputs: Iterable[Node], seeds: list[Node], products: list[Node], colours: np.ndarray) -> Node:
    """The products for each colour in turn, as one vector. A seed is 1 in the entries of its colour."""
    count, units = int(colours.max()) + 1, []
    for seed, own in zip(seeds, np.split(colours, np.cumsum([seed.size for seed in seeds]))):
        shape = (count, *seed.shape)
        wanted = build.broadcast(build.reshape(build.iota(count), (count, *[1] * len(seed.shape))), shape)
        has_it = make(
            "equal", (build.broadcast(build.table(own.reshape(seed.shape), control=True), shape), wanted)
        )
        units.append(build.mask(build.broadcast(build.const(1), shape), has_it))
    results = apply_batched(prune(Circuit([*inputs, *seeds], products)), [*inputs, *units], count)
    joined = build.concat([build.reshape(node, (count, node.size // count)) for node in results], 1)
    return build.reshape(joined, (joined.size,))
