"""A table's columns, read as text or as numbers."""

import difflib
import re
import statistics
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from circuitc.extras import require
from circuitc.ir.errors import InputError
from circuitc.tables import numerals

MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"})
NO_NUMBER = frozenset({"None", "\\N", "<NA>", "NaT", "."})  # these are missing only among numbers or dates
EXACT_DIGITS = 15  # a spreadsheet keeps no more
_NO_NAME = (MISSING - {"NA"}) | {"\\N", "<NA>"}  # NA may be North America, or Namibia
_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d+")
_ROUND = re.compile(r"\d(\.\d{1,3})?e\+0\d")  # R writes 100000 as 1e+05, and loses nothing
_TOTAL = re.compile(r"(grand |sub)?(total[es]?|sum|summe|gesamt)\b", re.IGNORECASE)


def folded(name: str) -> str:
    """A column's name, whatever its case and padding."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_rounded(id_: str) -> bool:
    """Whether an id is written as a spreadsheet writes a number that is too long for it: 3.90E+16."""
    return _ROUNDED.fullmatch(id_) is not None and not _ROUND.fullmatch(id_)


class Mixed(NamedTuple):
    """A column in which numbers stand beside text."""

    shown: Any
    spelled: Any  # the same, but that its numbers are written without a decimal mark


class Table:
    """Named columns of one length. A name matches whatever its case and padding. `read_table` gives one.

    Parameters
    ----------
    source
        What messages call the table.
    columns
        Each column's name, with its values as an Arrow array.
    lines
        Each row's line, if the source has lines.
    decimal, usual_decimal
        The decimal mark if it is known, and the one to expect if it is not.
    implied
        Columns, such as a pandas RangeIndex, that are read only when they are asked for by name.
    indexed
        Whether the file had an index without a name, which is not the rows' numbers from 0.

    Examples
    --------
    >>> import pyarrow
    >>> from circuitc.tables import Table
    >>> Table("prices", [("Price", pyarrow.array(["1,5"]))]).numbers(["price"]).tolist()
    [[1.5]]
    """

    def __init__(
        self,
        source: str,
        columns: Sequence[tuple[str, Any]],
        lines: Sequence[int] | None = None,
        decimal: str | None = None,
        usual_decimal: str = ".",
        implied: Iterable[str] = (),
        indexed: bool = False,
    ) -> None:
        self.indexed = indexed
        self._implied = {name.strip() for name in implied}
        self.source = source
        self._lines = lines
        self.declared_decimal = decimal
        self._usual_decimal = usual_decimal
        self.decimal_marks: dict[str, str] = {}  # of columns: those that a model expects, and those found
        self._columns: dict[str, Any] = {}
        self._spelled: dict[str, Any] = {}
        for name, values in columns:
            if name.strip() in self._columns:
                raise InputError(f"{source} has two columns named {name.strip()!r}; rename one")
            if isinstance(values, Mixed):
                values, self._spelled[name.strip()] = values
            self._columns[name.strip()] = values
        if not self._columns or not len(self):
            raise InputError(f"{source} has no rows")

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def __contains__(self, name: str) -> bool:
        return name in self._columns or folded(name) in map(folded, self._columns)

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def find(self, name: str) -> str:
        """The table's own spelling of `name`."""
        if name.strip() in self._columns:
            return name.strip()
        matches = [own for own in self._columns if folded(own) == folded(name)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(f"in {self.source}, {name!r} could be any of the columns {matches}")
        near = difflib.get_close_matches(name, self.names, 3) if len(self._columns) > 12 else self.names
        hint = f"; it has {', '.join(map(repr, near or self.names[:12]))}"
        more = " and others" if len(self._columns) > 12 else ""
        raise InputError(f"{self.source} has no column {name!r}{hint}{more}")

    def names_except(self, *excluded: str | None) -> list[str]:
        """The other columns, such as the features beside a label and an id."""
        skipped = {self.find(name) for name in excluded if name is not None}
        return [name for name in self._columns if name not in skipped | self._implied]

    def text(self, name: str) -> list[str]:
        """A column without its padding. `007` stays `007`."""
        name = self.find(name)
        codes, distinct = self.distinct(name)
        values: list[str] = np.array(distinct, object)[codes].tolist()
        if "" in values:
            raise InputError(f"{self.place(values.index(''), name)}: the value is missing")
        return values

    def labels(self, name: str) -> list[str]:
        """A column of class names. A mark for a missing value, such as NaN, is not one."""
        return self._names(name, _NO_NAME)

    def ids(self, name: str, missing: bool = True) -> list[str]:
        """A column of ids, none of which has lost digits. With `missing`, a mark such as NULL is none."""
        values = self._names(name, _NO_NAME | {"None"}) if missing else self.text(name)
        column = self._columns[self.find(name)]
        if require("pyarrow", "tables").types.is_floating(column.type):
            numbers = np.abs(column.to_numpy(zero_copy_only=False))
            limit = min(10**EXACT_DIGITS, 2 ** (np.finfo(numbers.dtype).nmant + 1))
            rounded = np.flatnonzero(numbers.astype(float) >= limit).tolist()
        else:
            rounded = [row for row, value in enumerate(values) if "+" in value and is_rounded(value)]
        if rounded:
            raise InputError(
                f"{self.place(rounded[0], self.find(name))}: the id {values[rounded[0]]} is damaged, since a "
                "number so long loses its last digits; export the ids again, as text"
            )
        return values

    def _names(self, name: str, missing: frozenset[str]) -> list[str]:
        values, name = self.text(name), self.find(name)
        if not missing.isdisjoint(values):
            row = next(row for row, value in enumerate(values) if value in missing)
            raise InputError(f"{self.place(row, name)}: the value is missing ({values[row]})")
        if "NA" in values:
            message = "NA is taken as a name; if it marks a missing value, leave such rows out"
            warnings.warn(f"{self.place(values.index('NA'), name)}: {message}", stacklevel=1)
        return values

    def numbers(self, names: Iterable[str]) -> np.ndarray:
        """Columns as a float64 matrix with a row for each of the table's. Every entry is finite."""
        chosen = [self.find(name) for name in names]
        matrix = np.empty((len(self), len(chosen)))
        written: dict[str, Any] = {}
        for position, name in enumerate(chosen):
            plain = numerals.cast(self.spelled(name))
            if plain is None or numerals.is_text(self._columns[name]):
                written[name] = self.spelled(name)
            if plain is not None:
                matrix[:, position] = plain
            elif not numerals.is_text(self._columns[name]):
                kind = self._columns[name].type
                raise InputError(f"{self.place(0, name)}: expected a number, got a value of type {kind}")
            else:
                matrix[:, position] = np.nan
        marks = self.settle_marks(written)
        for position, name in enumerate(chosen):
            if name in written and (marks[name] == "," or np.isnan(matrix[:, position]).any()):
                matrix[:, position] = numerals.parse(written[name], marks[name])
        self._require_finite(matrix, chosen)
        self.refuse_totals(matrix, chosen)
        return matrix

    def cell(self, row: int, name: str) -> Any:
        return self._columns[self.find(name)][row].as_py()

    def typed_numbers(self, name: str) -> np.ndarray | None:
        """A column that the file itself holds as numbers, with NaN for a missing one. None for any other."""
        values = self._columns[self.find(name)]
        return numerals.cast(values) if numerals.is_numeric(values) else None

    def spelled(self, name: str) -> Any:
        """The Arrow array from which to read a column's numbers."""
        return self._spelled.get(self.find(name), self._columns[self.find(name)])

    def distinct(self, name: str, spelled: bool = False) -> tuple[np.ndarray, list[str]]:
        """Each row's position among the column's distinct cells, and those cells as text."""
        arrow = require("pyarrow", "tables")
        values = self.spelled(name) if spelled else self._columns[self.find(name)]
        codes = None
        if (
            numerals.is_text(values)
            or arrow.types.is_integer(values.type)
            or arrow.types.is_temporal(values.type)
        ):
            encoded = arrow.chunked_array(values if isinstance(values, arrow.ChunkedArray) else [values])
            encoded = encoded.dictionary_encode("encode").combine_chunks()
            codes, values = encoded.indices.to_numpy(), encoded.dictionary
        positions: dict[str, int] = {}
        found = np.array(
            [positions.setdefault(as_text(cell), len(positions)) for cell in values.to_pylist()], np.int32
        )
        return found if codes is None else found[codes], list(positions)

    def expect_marks(self, marks: Mapping[str, str]) -> None:
        """Read these columns' numbers as they were read when a model was fitted."""
        self.decimal_marks.update({self.find(name): mark for name, mark in marks.items() if name in self})

    def settle_marks(self, columns: Mapping[str, Any], pointed: Collection[str] = ()) -> dict[str, str]:
        """The decimal mark of some columns of text. Unless one is declared, `pointed` have a point."""
        expected = self.decimal_marks
        if self.declared_decimal:
            marks = dict.fromkeys(columns, self.declared_decimal)
        else:
            marks = dict.fromkeys(pointed, ".")
            # The marks that some column shows, and did not have in the fit.
            shown = (
                {name: numerals.shown_mark(values) for name, values in columns.items()} if expected else {}
            )
            new = {mark for name, mark in shown.items() if name not in pointed and mark != expected.get(name)}
            for name in filter(expected.__contains__, columns):
                other = "," if expected[name] == "." else "."
                if shown[name] == other or (other in new and shown[name] is None and name not in pointed):
                    self._refuse_ambiguous(name, columns[name], other)
                    marks[name] = other
                else:
                    marks[name] = expected[name]
            rest = {name: values for name, values in columns.items() if name not in marks}
            kept = [mark for name, mark in marks.items() if name not in pointed]
            marks |= dict.fromkeys(rest, self.decimal_mark(rest, statistics.mode(kept) if kept else None))
        if self.declared_decimal or any(map(numerals.has_marks, columns.values())):
            self.decimal_marks = {**marks, **expected}
        return marks

    def _refuse_ambiguous(self, name: str, values: Any, other: str) -> None:
        """Another mark than the fit's is taken only where no cell could be read in both ways."""
        if (row := numerals.first_ambiguous(values)) is not None:
            raise InputError(
                f"{self.place(row, name)}: the model was fitted with the decimal mark "
                f"{self.decimal_marks[name]!r}, but this file seems to have {other!r}, and "
                f"{values[row].as_py()!r} could be either; name the file's mark with --decimal"
            )

    def decimal_mark(self, columns: dict[str, Any], otherwise: str | None = None) -> str:
        """The mark that was declared, or else the one that these columns of text settle on."""
        if self.declared_decimal:
            return self.declared_decimal
        votes = {mark: sum(numerals.votes(values, mark) for values in columns.values()) for mark in ".,"}
        if any(votes.values()):
            return max(votes, key=votes.__getitem__)
        if otherwise:
            return otherwise
        usual = self._usual_decimal
        for name, values in columns.items():
            row = numerals.first_grouped(values, usual)
            if row is not None:
                raise InputError(
                    f"{self.place(row, name)}: the mark in {values[row].as_py()!r} could be a decimal mark "
                    "or could separate thousands; name the file's decimal mark with --decimal"
                )
        return usual

    def _require_finite(self, matrix: np.ndarray, names: Sequence[str]) -> None:
        bad = ~np.isfinite(matrix)
        if bad.any():
            row, position = divmod(int(bad.argmax()), len(names))
            value = as_text(self._columns[names[position]][row].as_py())
            fault = (
                "the value is missing"
                if value in MISSING | NO_NUMBER
                else f"{value!r} is not a finite number"
            )
            others = f" (the first of {bad.sum()} such values)" if bad.sum() > 1 else ""
            raise InputError(f"{self.place(row, names[position])}: {fault}{others}")

    def refuse_totals(self, matrix: np.ndarray, names: Sequence[str]) -> None:
        """A spreadsheet's last row of sums would otherwise be taken for one more example."""
        self.refuse_sums(dict(zip(names, matrix.T)).items())

    def refuse_sums(self, columns: Iterable[tuple[str, np.ndarray]]) -> None:
        last = len(self) - 1
        if last < 2 or not any(_TOTAL.match(as_text(own[last].as_py())) for own in self._columns.values()):
            return
        for name, numbers in columns:
            if numbers[last] != 0 and np.isclose(np.nansum(numbers[:last]), numbers[last], rtol=1e-3):
                cell = self.place(last, name)
                raise InputError(f"{cell}: this is the sum of the rows above; delete the row of totals")

    def place(self, row: int, name: str) -> str:
        line = "" if self._lines is None else f" (line {self._lines[row]})"
        return f"{self.source}, row {row + 1}{line}, column {name!r}"


def as_text(value: Any) -> str:
    """A cell as a spreadsheet shows it, without padding. A missing one is empty."""
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return (value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)).strip()
