"""Features for a table's rows, from constants alone. Each feature has a name, which is hashed to a column."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np
from scipy import sparse

from circuitc.checks import whole_number
from circuitc.ir.errors import FormatError, InputError, LimitError
from circuitc.removal.encoding.cells import NUMERIC, SHORT_WORDS, Cells, Column, read_cells
from circuitc.tables import Table
from circuitc.tables.table import folded

WIDTH = 1 << 12
_WIDEST = 1 << 24
# Stored weights depend on every constant and name below, so a change to one is a new version.
_VERSION = 1
_SCALE = 0.5  # of each cell's features
# The step and the scale of two grids for a number's logarithm. The coarse one carries the trend.
_GRIDS = ((0.5, 1.0), (4.0, 4.0))
_LEAST = 1e-15  # below this the grid runs evenly through 0
_RANGE_LENGTH = 8  # a declared range takes the place of so much of the logarithm
_YEAR_STEPS = (1, 8)
_WORD = re.compile(r"\w+")


@dataclasses.dataclass(frozen=True)
class Encoding:
    columns: dict[str, Column]
    width: int = WIDTH

    @staticmethod
    def fit(
        table: Table, names: Sequence[str], schema: Mapping[str, Any] | None = None, width: int = WIDTH
    ) -> tuple["Encoding", sparse.csr_array]:
        """The encoding of some columns, with the kinds that `schema` declares, and the table's features."""
        if whole_number("width", width, least=1) > _WIDEST:
            raise LimitError(f"an encoding has at most {_WIDEST} features, got {width}")
        if not isinstance(schema, Mapping | None):
            raise InputError(f"a schema maps the names of columns to their kinds, got {schema!r}")
        declared = {table.find(str(name)): Column.of(name, entry) for name, entry in (schema or {}).items()}
        columns = {name: declared.get(name, Column()) for name in names}
        cells = read_cells(table, {name: c for name, c in columns.items() if c.kind != "ignore"})
        if not cells:
            raise InputError(f"{table.source} has no column left for a feature")
        if numeric := [name for name, found in cells.items() if found.column.kind in NUMERIC]:
            numbers = np.column_stack([cells[name].numbers[cells[name].codes] for name in numeric])
            table.refuse_totals(np.nan_to_num(numbers), numeric)
        encoding = Encoding({name: found.column for name, found in cells.items()}, int(width))
        return encoding, encoding._features(cells)

    def transform(self, table: Table) -> sparse.csr_array:
        return self._features(read_cells(table, self.columns))

    @property
    def kinds(self) -> dict[str, str]:
        """How each column is read, in words."""
        return {name: _in_words(column) for name, column in self.columns.items()}

    def as_json(self) -> dict[str, Any]:
        return {"version": _VERSION, **dataclasses.asdict(self)}

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> "Encoding":
        if fields["version"] != _VERSION:
            raise FormatError(f"this encoding is of version {fields['version']}, from a newer circuitc")
        return Encoding({name: Column(**entry) for name, entry in fields["columns"].items()}, fields["width"])

    def _features(self, cells: Mapping[str, Cells]) -> sparse.csr_array:
        """Each distinct cell is encoded once, and a row is the sum of its cells."""
        entries, choices, start = [], [], 0
        for name, found in cells.items():
            for codes, (features, which), values in _entries(found):
                places = np.array([_hashed(name, feature) % self.width for feature in features])
                entries.append((start + codes, places[which], _SCALE * values))
            choices.append(start + found.codes)
            start += len(found.kinds)
        codes, places, values = map(np.concatenate, zip(*entries))
        of_cells = sparse.csr_array((values, (codes, places)), (start, self.width))
        chosen = np.column_stack(choices)
        starts = np.arange(0, chosen.size + 1, len(choices))
        features = (
            sparse.csr_array((np.ones(chosen.size), chosen.ravel(), starts), (len(chosen), start)) @ of_cells
        )
        features.sort_indices()
        if features.nnz < 2**31:  # some of scikit-learn's solvers take no other indices
            features.indices, features.indptr = (
                part.astype(np.int32) for part in (features.indices, features.indptr)
            )
        return features


@functools.lru_cache(maxsize=1 << 12)
def _hashed(column: str, feature: str) -> int:
    name = f"{folded(column)}\0{feature}".encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(name, digest_size=8).digest())


# Cells' codes; the names of features, and which of them each entry has; and the entries' values.
Entries = tuple[np.ndarray, tuple[list[str], np.ndarray], np.ndarray]


def _entries(cells: Cells) -> Iterator[Entries]:
    numeric = np.flatnonzero(np.isfinite(cells.numbers))
    if numeric.size:
        positions = _position(cells.numbers[numeric], cells.column.range)
        for step, scale in _GRIDS:
            yield _hats(numeric, f"knot/{step}", positions / step, scale)
    dates = {code: value for code, value in cells.others.items() if isinstance(value, datetime)}
    if dates:
        years = np.array([date.toordinal() / 365.25 for date in dates.values()])
        for step in _YEAR_STEPS:
            yield _hats(np.array(list(dates)), f"years/{step}", years / step, 0.7)
    named = [(code, "empty", 1.0) for code, kind in enumerate(cells.kinds) if kind is None]
    for code, value in cells.others.items():
        features = _date_parts(value) if code in dates else _words(value, cells.column)
        named += [(code, feature, 0.4 if code in dates else len(features) ** -0.5) for feature in features]
    if named:
        codes, names, values = zip(*named)
        yield np.array(codes), (list(names), np.arange(len(names))), np.array(values)


def _position(numbers: np.ndarray, limits: Sequence[float] | None) -> np.ndarray:
    if limits is not None:
        low, high = limits
        return (np.clip(numbers, low, high) - low) * (_RANGE_LENGTH / (high - low))
    return np.sign(numbers) * (np.log(np.abs(numbers) + _LEAST) - np.log(_LEAST))


def _hats(codes: np.ndarray, grid: str, positions: np.ndarray, scale: float) -> Entries:
    """A position shares its weight between the two nearest knots, so a model is linear between them."""
    below = np.floor(positions)
    knots, which = np.unique(np.r_[below, below + 1].astype(int), return_inverse=True)
    names = [f"{grid} {knot}" for knot in knots.tolist()]
    return np.tile(codes, 2), (names, which), scale * np.r_[below + 1 - positions, positions - below]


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
