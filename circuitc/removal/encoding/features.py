"""Features for a table's rows, from constants alone. Each feature has a name, which is hashed to a column."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from circuitc.checks import whole_number
from circuitc.ir.errors import FormatError, InputError, LimitError
from circuitc.removal.encoding.cells import SHORT_WORDS, Cells, Column, read_cells
from circuitc.removal.solving.pieces import ENTRIES_AT_ONCE, Pieces
from circuitc.tables import Table
from circuitc.tables.table import folded

WIDTH = 1 << 12
_WIDEST = 1 << 24


class _Grid(NamedTuple):
    """Knots for a number's logarithm."""

    step: float
    scale: float
    zero: float = 0.0  # the number that 0 is placed at
    zero_scale: float | None = None


class _Design(NamedTuple):
    grids: tuple[_Grid, ...]  # the coarse one carries the trend
    # Two zigzags a quarter of a period apart, so that one is straight wherever values lie close together.
    wave: _Grid | None = None
    unit: float | None = None  # every value is a multiple of this, so that a store keeps it in two bytes


# Stored weights depend on every constant and name below, so a change to one is a new version.
_VERSIONS = {
    1: _Design((_Grid(0.5, 1.0), _Grid(4.0, 4.0))),
    # In the trend 0 lies near 1, or the zeros of counts and pixels would outweigh their other values.
    2: _Design((_Grid(0.25, 0.3, zero_scale=0.6), _Grid(4.0, 6.0, zero=0.5)), _Grid(1 / 24, 0.28), 2.0**-12),
}
_SCALE = 0.5  # of each cell's features
_LEAST = 1e-15  # below this the grid runs evenly through 0
_RANGE_LENGTH = 8  # a declared range takes the place of so much of the logarithm
_YEAR_STEPS = (1, 8)
_WORD = re.compile(r"\w+")

Slot = tuple[np.ndarray, np.ndarray]  # for each row, the place of one feature and its value


@dataclasses.dataclass(frozen=True)
class Encoding:
    columns: dict[str, Column]
    width: int = WIDTH
    version: int = 1

    @staticmethod
    def fit(
        table: Table,
        names: Sequence[str],
        schema: Mapping[str, Any] | None = None,
        width: int = WIDTH,
        version: int = 1,
    ) -> tuple["Encoding", Pieces]:
        """The encoding of some columns, with the kinds that `schema` declares, and the table's features."""
        if version not in list(_VERSIONS):
            raise InputError(f"an encoding's version is one of {list(_VERSIONS)}, got {version!r}")
        if whole_number("width", width, least=1) > _WIDEST:
            raise LimitError(f"an encoding has at most {_WIDEST} features, got {width}")
        if not isinstance(schema, Mapping | None):
            raise InputError(f"a schema maps the names of columns to their kinds, got {schema!r}")
        declared = {table.find(str(name)): Column.of(name, entry) for name, entry in (schema or {}).items()}
        columns = {name: declared.get(name, Column()) for name in names}
        used = {name: column for name, column in columns.items() if column.kind != "ignore"}
        cells = read_cells(table, used, lenient=version > 1)
        if not cells:
            raise InputError(f"{table.source} has no column left for a feature")
        encoding = Encoding({name: found.column for name, found in cells.items()}, int(width), int(version))
        return encoding, encoding._features(cells)

    def transform(self, table: Table) -> Pieces:
        return self._features(read_cells(table, self.columns, lenient=self.version > 1))

    @property
    def kinds(self) -> dict[str, str]:
        """How each column is read, in words."""
        return {name: _in_words(column) for name, column in self.columns.items()}

    def as_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> "Encoding":
        if fields["version"] not in _VERSIONS:
            raise FormatError(f"this encoding is of version {fields['version']}, from a newer circuitc")
        columns = {name: Column(**entry) for name, entry in fields["columns"].items()}
        return Encoding(columns, fields["width"], fields["version"])

    def _features(self, cells: Mapping[str, Cells]) -> Pieces:
        """Each distinct cell that is not a number is encoded once, and a row is the sum of its cells."""
        design, count = _VERSIONS[self.version], len(next(iter(cells.values())).codes)
        parts = [self._of_others(name, found) for name, found in cells.items()]
        of_others, firsts = sparse.vstack(parts, "csr"), np.cumsum([0, *(part.shape[0] for part in parts)])
        numbers = {name: int(np.sum(~np.isnan(found.numbers))) for name, found in cells.items()}
        entries = 2 * sum(numbers.values()) * (len(design.grids) + bool(design.wave))
        entries += sum(
            int(np.diff(part.indptr)[found.codes].sum()) for part, found in zip(parts, cells.values())
        )
        step = max(1, ENTRIES_AT_ONCE * count // max(entries, 1))

        def read() -> Iterator[sparse.csr_array]:
            for rows in (slice(start, start + step) for start in range(0, count, step)):
                chosen = np.column_stack(
                    [first + found.codes[rows] for first, found in zip(firsts, cells.values())]
                )
                piece = _of_slots(chosen, np.ones(chosen.shape), firsts[-1]) @ of_others
                slots = [
                    slot
                    for name, found in cells.items()
                    if numbers[name]
                    for slot in self._of_numbers(name, found.numbers[rows], found.column.range)
                ]
                if slots:
                    places, values = map(np.column_stack, zip(*slots))
                    piece = piece + _of_slots(places, values, self.width)
                piece.sum_duplicates()
                if design.unit:
                    piece.data = np.round(piece.data / design.unit) * design.unit
                    piece.eliminate_zeros()
                yield piece

        return Pieces((count, self.width), entries, True, read)

    def _of_numbers(self, name: str, numbers: np.ndarray, limits: Sequence[float] | None) -> Iterator[Slot]:
        design, present = _VERSIONS[self.version], ~np.isnan(numbers)
        numbers = np.where(present, numbers, 0.0)
        positions, zeros = _position(numbers, limits), (numbers == 0) & (limits is None)
        for grid in design.grids:
            placed = np.where(zeros, _position(np.array(grid.zero), None), positions)
            scales = np.where(zeros, grid.zero_scale or grid.scale, grid.scale) * present
            yield from self._hats(name, f"knot/{grid.step}", placed / grid.step, scales)
        if design.wave and limits is None:
            turns = np.log(np.abs(numbers) + zeros) / (2 * design.wave.step)
            heights = _SCALE * design.wave.scale * np.sign(numbers)
            for phase in (0.25, 0.0):
                zigzag = 1 - 4 * np.abs(turns - phase - np.round(turns - phase))
                yield np.full(len(numbers), self._place(name, f"wave {phase}")), heights * zigzag

    def _hats(self, name: str, grid: str, positions: np.ndarray, scale: Any) -> Iterator[Slot]:
        """A position shares its weight between the two nearest knots, so a model is linear between them."""
        below = np.floor(positions)
        lowest = int(below.min())
        which = below.astype(int) - lowest
        places = np.zeros(which.max() + 2, np.int32)
        for knot in np.flatnonzero(np.convolve(np.bincount(which), [1, 1])).tolist():
            places[knot] = self._place(name, f"{grid} {lowest + knot}")
        yield places[which], _SCALE * scale * (below + 1 - positions)
        yield places[which + 1], _SCALE * scale * (positions - below)

    def _of_others(self, name: str, cells: Cells) -> sparse.csr_array:
        """A row for each of `cells.others`."""
        entries: list[tuple[int, int, float]] = []
        dates = {code: value for code, value in enumerate(cells.others) if isinstance(value, datetime)}
        if dates:
            years = np.array([date.toordinal() / 365.25 for date in dates.values()])
            for step in _YEAR_STEPS:
                for places, values in self._hats(name, f"years/{step}", years / step, 0.7):
                    entries += zip(dates, places.tolist(), values.tolist())
        for code, value in enumerate(cells.others):
            if value is not None:
                names = (
                    _date_parts(value)
                    if code in dates
                    else _words(value, cells.column)
                    if value
                    else ["empty"]
                )
                size = _SCALE * (0.4 if code in dates else len(names) ** -0.5)
                entries += [(code, self._place(name, feature), size) for feature in names]
        codes, places, values = np.array(entries).reshape(-1, 3).T
        shape = len(cells.others), self.width
        return sparse.csr_array((values, (codes.astype(np.int32), places.astype(np.int32))), shape)

    def _place(self, column: str, feature: str) -> int:
        return _hashed(column, feature) % self.width


def _of_slots(places: np.ndarray, values: np.ndarray, width: int) -> sparse.csr_array:
    starts = np.arange(0, places.size + 1, places.shape[1], dtype=np.int32)
    return sparse.csr_array((values.ravel(), places.ravel().astype(np.int32), starts), (len(places), width))


@functools.lru_cache(maxsize=1 << 14)
def _hashed(column: str, feature: str) -> int:
    name = f"{folded(column)}\0{feature}".encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(name, digest_size=8).digest())


def _position(numbers: np.ndarray, limits: Sequence[float] | None) -> np.ndarray:
    if limits is not None:
        low, high = limits
        return (np.clip(numbers, low, high) - low) * (_RANGE_LENGTH / (high - low))
    return np.sign(numbers) * (np.log(np.abs(numbers) + _LEAST) - np.log(_LEAST))


def _date_parts(date: datetime) -> list[str]:
    return [f"month {date.month}", f"weekday {date.weekday()}", f"hour {date.hour}"]


def _words(text: str, column: Column) -> list[str]:
    """The whole cell if it is short, and its words if it has several."""
    if column.declared and column.kind == "category":
        return [f"is {text}"]
    words = list(dict.fromkeys(_WORD.findall(text)))
    whole = [f"is {text}"] if len(words) <= SHORT_WORDS and words != [text] else []
    return whole + [f"is {word}" for word in words]


def _in_words(column: Column) -> str:
    limits = " from {:g} to {:g}".format(*column.range) if column.range else ""
    order = f", {column.order} first" if column.order else ""
    return f"{column.kind}{limits}{order}{' (declared)' if column.declared else ''}"
