"""Which groups of units a sketch retrains without."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from circuitc.deletion.predicting.coherence import Coherence
from circuitc.deletion.storing.design import CLUSTER, HALF, NEIGHBOURS
from circuitc.deletion.streams import GROUP_STREAM
from circuitc.ir.errors import InputError
from circuitc.training.training import Training
from circuitc.training.units import Units

_SMALLEST_CLUSTER = 4
_CLEAR_GAP = 0.05  # in cosine
_MOST_LEAVES = 4096  # linkage takes the square of this in time and memory
_CLUSTER_SHARE = 0.7  # of the lanes that named groups leave


class Group(NamedTuple):
    origin: int
    positions: np.ndarray


def declared_groups(groups: Mapping[str, Any] | None, units: Units) -> dict[str, np.ndarray]:
    """The positions of each of the user's groups."""
    if not isinstance(groups, Mapping | None):
        raise InputError(f"groups is a dict from each group's name to its ids, not {type(groups).__name__}")
    found = {}
    for name, ids in (groups or {}).items():
        try:
            positions, amounts = units.deletion(ids)
        except InputError as error:
            raise type(error)(f"in the group {name!r}: {error}") from None
        if not len(positions):
            raise InputError(f"the group {name!r} is empty")
        if (amounts != 1).any():
            raise InputError(f"the group {name!r} has fractions; a group is a list of ids, or a mask")
        if str(name) in found:
            raise InputError(f"two groups are called {str(name)!r}")
        found[str(name)] = np.sort(positions)
    return found


def value_groups(training: Training, most: int) -> dict[str, np.ndarray]:
    """For each value of each integer column, the units that have it: a class, or a token.

    Columns with few values come first, and within a column the common values.
    """
    count, columns = training.units.count, []
    for path, column in training.source.columns.items():
        if column.dtype.kind == "i" and column.size:
            values, codes = np.unique(column, return_inverse=True)
            pairs = np.unique(codes.reshape(len(column), -1) * count + training.unit_of_row[:, None])
            columns.append((path, values, pairs, column.ndim > 1))

    def named() -> Iterator[tuple[str, np.ndarray]]:
        for path, values, pairs, is_array in sorted(columns, key=lambda column: len(column[1])):
            bounds = np.searchsorted(pairs, np.arange(len(values) + 1) * count)
            sizes = np.diff(bounds)
            for code in np.argsort(-sizes, kind="stable"):
                if 1 < sizes[code] < count:
                    name = _named(training.layout.context, path, int(values[code]), is_array)
                    yield name, pairs[bounds[code] : bounds[code + 1]] % count

    return dict(itertools.islice(named(), most))


def _named(context: Mapping[str, Any], path: str, value: int, is_array: bool) -> str:
    """A context's "vocabulary" spells out the tokens in arrays."""
    vocabulary = context.get("vocabulary")
    if is_array and isinstance(vocabulary, str | list) and 0 <= value < len(vocabulary):
        return f"contains {vocabulary[value]}"
    return f"{path} {'holds' if is_array else 'is'} {value}"


def choose_groups(named: list[np.ndarray], coherence: Coherence | None, count: int, seed: int) -> list[Group]:
    """Up to `count` groups: the named ones, clusters, and then sets that lie between those."""
    chosen = [Group(origin, positions) for origin, positions in enumerate(named)]
    seen = {group.positions.tobytes() for group in chosen}

    def add(groups: Iterable[Group], limit: int) -> None:
        for group in groups:
            if len(chosen) >= limit:
                return
            if group.positions.tobytes() not in seen:
                seen.add(group.positions.tobytes())
                chosen.append(group)

    generator = np.random.default_rng([seed, GROUP_STREAM])
    if coherence and len(chosen) < count:
        found = (Group(CLUSTER, positions) for positions in clusters(coherence.directions, generator))
        add(found, len(chosen) + round(_CLUSTER_SHARE * (count - len(chosen))))
    parents = [group.positions for group in chosen]
    add(itertools.islice(sets_between(named, parents, coherence, generator), 4 * count), count)
    return chosen


def clusters(directions: np.ndarray, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """Sets of units that move the model the same way, the most distinct first.

    The last rows of a group matter most, and linkage often misses one. So three rankings take turns: the
    tree's nodes by how they stand out, sharpened nodes by the gap around them, and the nodes by size.
    """
    nodes = list(_tree_nodes(directions, generator))
    found = [_sharpened(directions, node) for node in nodes]
    ranked = sorted(found, key=lambda own: -own[1] * np.sqrt(len(own[0])))
    for node, (sharpened, gap), large in zip(nodes, ranked, sorted(nodes, key=len, reverse=True)):
        yield node
        if gap >= _CLEAR_GAP:
            yield sharpened
        yield large


def _sharpened(directions: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, float]:
    """The units nearest to the members' mean, down to the widest gap in their cosines; and that gap."""
    gap = 0.0
    for _ in range(2):
        total = directions[members].sum(axis=0)
        likeness = directions @ total
        likeness[members] -= (directions[members] ** 2).sum(axis=1)  # no unit vouches for itself
        ranking = np.argsort(-likeness, kind="stable")
        fewest = max(len(members) // 2, _SMALLEST_CLUSTER)
        gaps = -np.diff(likeness[ranking[fewest - 1 : min(2 * len(members) + 4, len(directions) // 2) + 1]])
        members = np.sort(ranking[: fewest + gaps.argmax()])
        gap = float(gaps.max() / (np.linalg.norm(total) or 1))
    return members, gap


def _tree_nodes(directions: np.ndarray, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """The nodes of an average-linkage tree by cosine, those first that stand out most from their parents."""
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    units = len(directions)
    if units < 2 * _SMALLEST_CLUSTER:
        return
    leaves = directions if units <= _MOST_LEAVES else directions[generator.permutation(units)[:_MOST_LEAVES]]
    # Of many units a sample makes the tree, and each other unit joins the leaf that it is most like.
    leaf_of_unit = np.arange(units)
    if units > _MOST_LEAVES:
        blocks = np.array_split(directions, units // 1024)
        leaf_of_unit = np.concatenate([(block @ leaves.T).argmax(axis=1) for block in blocks])
    tree = linkage(np.maximum(1 - squareform(leaves @ leaves.T, checks=False), 0), "average")
    children, count = tree[:, :2].astype(int), len(leaves)
    # On a log scale of cosines, since a loose group stands out by being unlike the rest.
    heights = -np.log(np.maximum(1 - np.concatenate([np.zeros(count), tree[:, 2]]), 0) + _CLEAR_GAP)
    sizes, gaps = np.bincount(leaf_of_unit, minlength=len(heights)), np.zeros(len(heights))
    for node, pair in enumerate(children, start=count):
        sizes[node], gaps[pair] = sizes[pair].sum(), heights[node] - heights[pair]
    for node in np.argsort(-gaps * np.sqrt(sizes), kind="stable").tolist():
        if _SMALLEST_CLUSTER <= sizes[node] <= units / 2:
            below = [node]
            for member in below:
                below.extend(children[member - count] if member >= count else ())
            yield np.flatnonzero(np.isin(leaf_of_unit, below))


def sets_between(
    named: list[np.ndarray],
    groups: list[np.ndarray],
    coherence: Coherence | None,
    generator: np.random.Generator,
) -> Iterator[Group]:
    """Endless coherent sets: random halves of named groups and of any, and the neighbours of random units."""
    families = [large for own in (named, groups) if (large := [g for g in own if len(g) >= 4])]
    units = len(coherence.directions) if coherence else 0
    while families or units >= 4:
        for family in families:
            sizes = np.sqrt([len(group) for group in family])
            parent = family[generator.choice(len(family), p=sizes / sizes.sum())]
            yield Group(HALF, np.sort(generator.permutation(parent)[: len(parent) // 2]))
            if coherence and units >= 4:
                yield _neighbourhood(coherence, units, generator)
        if coherence and not families:
            yield _neighbourhood(coherence, units, generator)


def _neighbourhood(coherence: Coherence, units: int, generator: np.random.Generator) -> Group:
    smallest, largest = min(8, units // 4 + 1), min(max(units // 10, 16), units // 2)
    size = round(smallest * (largest / smallest) ** generator.random())
    return Group(NEIGHBOURS, coherence.neighbours(int(generator.integers(units)), size))
