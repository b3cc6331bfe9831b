"""Which groups of units a sketch retrains without."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from circuitc.deletion.predicting.coherence import Coherence, count_sketch, folded, normalised
from circuitc.deletion.storing.design import CLUSTER, HALF, NEIGHBOURS
from circuitc.deletion.streams import GROUP_STREAM
from circuitc.ir.errors import InputError
from circuitc.training.training import Training
from circuitc.training.units import Units

_SMALLEST_CLUSTER = 4
_CLEAR_GAP = 0.05  # in cosine
_BLOCK = 2**22  # numbers of a column that are copied at once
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
    """A context's "group_names" name the values of some columns, and its "vocabulary" spells out tokens."""
    given = context.get("group_names")
    names = given.get(path) if isinstance(given, Mapping) else None
    if isinstance(names, list) and 0 <= value < len(names):
        return str(names[value])
    vocabulary = context.get("vocabulary")
    if is_array and isinstance(vocabulary, str | list) and 0 <= value < len(vocabulary):
        token = str(vocabulary[value])
        return f"contains {token if token.isalnum() else repr(token)}"
    column = path.partition(".")[2] or "the row"
    return f"{'column ' * column[0].isdigit()}{column} {'holds' if is_array else 'is'} {value}"


def choose_groups(
    named: list[np.ndarray],
    coherence: Coherence | None,
    count: int,
    seed: int,
    training: Training | None = None,
) -> list[Group]:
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
        traits = unit_traits(training) if training and training.source.columns else None
        found = (Group(CLUSTER, own) for own in clusters(coherence.directions, traits, generator))
        add(found, len(chosen) + round(_CLUSTER_SHARE * (count - len(chosen))))
    parents = [group.positions for group in chosen]
    add(itertools.islice(sets_between(named, parents, coherence, generator), 4 * count), count)
    return chosen


def unit_traits(training: Training) -> np.ndarray:
    """Each unit's data as a short vector, in which every column has the same weight."""
    from scipy.sparse import csr_array

    rows = np.arange(len(training.unit_of_row))
    shares = 1 / np.bincount(training.unit_of_row)[training.unit_of_row]
    means, blocks = csr_array((shares, (training.unit_of_row, rows))), []
    for column in training.source.columns.values():
        table = column.reshape(len(rows), column.size // len(rows))
        if table.dtype.kind == "i" and table.size:
            codes = np.unique(table, return_inverse=True)[1].reshape(table.shape)
            pairs = (codes[:, :-1] + 1) * (codes.max() + 1) + codes[:, 1:]  # of neighbouring tokens
            terms = np.unique(np.hstack([codes, pairs]), return_inverse=True)[1].reshape(-1)
            holds = csr_array((np.ones(terms.size, bool), (rows.repeat(terms.size // len(rows)), terms)))
            block = means @ (holds @ count_sketch(holds.shape[1]).T).toarray()
        else:
            parts = np.array_split(table, 1 + table.size // _BLOCK)
            block = means @ np.concatenate(
                [folded(np.nan_to_num(part, posinf=0, neginf=0)) for part in parts]
            )
        block = block[:, np.ptp(block, axis=0) > 0]
        block -= block.mean(axis=0)
        blocks.append(block / (np.linalg.norm(block) or 1))
    return folded(np.hstack(blocks))


def clusters(
    directions: np.ndarray, traits: np.ndarray | None, generator: np.random.Generator
) -> Iterator[np.ndarray]:
    """Sets of units that move the model the same way, the most distinct first.

    The last rows of a group matter most, but the others stand in for them so well that their effects may not
    show where they belong. So each node of the tree is redrawn by what its members' data have in common.
    """
    nodes = _tree_nodes(directions, generator)
    return nodes if traits is None else map(functools.partial(_sharpened, _whitened(traits)), nodes)


def _whitened(traits: np.ndarray) -> np.ndarray:
    """Unit rows, in which no direction counts for much more than an average one."""
    centred = traits - traits.mean(axis=0)
    covariance = centred.T @ centred
    ridge = np.trace(covariance) / max(len(covariance), 1) or 1
    factor = np.linalg.cholesky(covariance + ridge * np.eye(len(covariance)))
    return normalised(np.linalg.solve(factor, centred.T).T).astype(np.float32, order="C")


def _sharpened(traits: np.ndarray, members: np.ndarray) -> np.ndarray:
    """The units nearest to the members' mean, down to the widest gap in their likeness to it."""
    for _ in range(2):
        likeness = traits @ traits[members].sum(axis=0)
        likeness[members] -= (traits[members] ** 2).sum(axis=1)  # no unit vouches for itself
        ranking = np.argsort(-likeness, kind="stable")
        fewest = max(len(members) // 2, _SMALLEST_CLUSTER)
        gaps = -np.diff(likeness[ranking[fewest - 1 : min(2 * len(members) + 4, len(traits) // 2) + 1]])
        members = np.sort(ranking[: fewest + gaps.argmax()])
    return members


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
