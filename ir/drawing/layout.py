"""A layered layout: boxes in rows, with each long edge given a lane through the rows that it crosses."""

import itertools
import statistics
from collections.abc import Sequence
from typing import NamedTuple

_GAP = 14
_SWEEPS = 8


class Placement(NamedTuple):
    """Places are the boxes, then the bends of long edges."""

    rows: list[int]
    centres: list[float]
    routes: list[list[int]]  # the places along each edge
    width: float


def lay_out(box_widths: Sequence[float], edges: Sequence[tuple[int, int]]) -> Placement:
    """Edges are sorted by their ends, and go from lower numbers to higher ones."""
    rows, widths = _rows(len(box_widths), edges), list(box_widths)
    routes = []
    bends: dict[tuple[int, int], int] = {}  # edges from one box share a lane
    for start, end in edges:
        crossed = range(rows[start] + 1, rows[end])
        for row in crossed:
            if bends.setdefault((start, row), len(rows)) == len(rows):
                rows.append(row)
                widths.append(0)
        routes.append([start, *(bends[start, row] for row in crossed), end])
    above: list[set[int]] = [set() for _ in rows]
    below: list[set[int]] = [set() for _ in rows]
    for upper, lower in itertools.chain.from_iterable(map(itertools.pairwise, routes)):
        above[lower].add(upper)
        below[upper].add(lower)
    layers: list[list[int]] = [[] for _ in range(max(rows, default=0) + 1)]
    for place, row in enumerate(rows):
        layers[row].append(place)
    centres = [0.0] * len(rows)
    around = [upper | lower for upper, lower in zip(above, below)]
    for sweep, neighbours in enumerate([above, below] * _SWEEPS + [around] * _SWEEPS):
        for layer in layers[:: -1 if sweep % 2 else 1]:
            wishes = {p: statistics.fmean(centres[n] for n in neighbours[p] or [p]) for p in layer}
            layer.sort(key=wishes.__getitem__)
            for place, centre in zip(layer, _spread([wishes[p] for p in layer], [widths[p] for p in layer])):
                centres[place] = centre
    left = min((centre - width / 2 for centre, width in zip(centres, widths)), default=0)
    right = max((centre + width / 2 for centre, width in zip(centres, widths)), default=0)
    return Placement(rows, [centre - left for centre in centres], routes, right - left)


def _rows(count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    """Each box goes just above its first reader, so inputs and constants sit where they are used."""
    rows = [0] * count
    for start, end in edges:
        rows[end] = max(rows[end], rows[start] + 1)
    readers: list[list[int]] = [[] for _ in rows]
    for start, end in edges:
        readers[start].append(end)
    for box in reversed(range(count)):
        rows[box] = min((rows[reader] - 1 for reader in readers[box]), default=rows[box])
    return rows


def _spread(wishes: list[float], widths: list[float]) -> list[float]:
    """The nearest centres that keep the order and do not overlap: crowded neighbours move as one run."""
    offsets = list(
        itertools.accumulate(((a + b) / 2 + _GAP for a, b in itertools.pairwise(widths)), initial=0.0)
    )
    runs: list[tuple[float, int]] = []
    for wish, offset in zip(wishes, offsets):
        total, size = wish - offset, 1
        while runs and runs[-1][0] / runs[-1][1] > total / size:
            earlier, members = runs.pop()
            total, size = total + earlier, size + members
        runs.append((total, size))
    shifts = [total / size for total, size in runs for _ in range(size)]
    return [shift + offset for shift, offset in zip(shifts, offsets)]
