"""A table's columns, read as text or as numbers."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from circuitc.ir.errors import InputError
from circuitc.tables import numerals

MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"})
_TOTAL = re.compile(r"(grand |sub)?(total[es]?|sum|summe|gesamt)\b", re.IGNORECASE)


def folded(name: str) -> str:
    """A column's name, whatever its case and padding."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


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
    ) -> None:
        self._implied = {name.strip() for name in implied}
        self.source = source
        self._lines = lines
        self.declared_decimal = decimal
        self._usual_decimal = usual_decimal
        self._columns: dict[str, Any] = {}
        for name, values in columns:
            if name.strip() in self._columns:
                raise InputError(f"{source} has two columns named {name.strip()!r}; rename one")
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
        values = [as_text(value) for value in self._columns[name].to_pylist()]
        if "" in values:
            raise InputError(f"{self.place(values.index(''), name)}: the value is missing")
        return values

    def labels(self, name: str) -> list[str]:
        """A column of class names. A mark for a missing value, such as NaN, is not one."""
        values = self.text(name)
        for row, value in enumerate(values):
            if value in MISSING - {"NA"}:  # North America, or Namibia
                raise InputError(f"{self.place(row, self.find(name))}: the value is missing")
        return values

    def numbers(self, names: Iterable[str]) -> np.ndarray:
        """Columns as a float64 matrix with a row for each of the table's. Every entry is finite."""
        chosen = [self.find(name) for name in names]
        matrix = np.empty((len(self), len(chosen)))
        written: dict[str, Any] = {}
        for position, name in enumerate(chosen):
            plain = numerals.cast(self._columns[name])
            if plain is None or numerals.is_text(self._columns[name]):
                written[name] = self._columns[name]
            if plain is not None:
                matrix[:, position] = plain
            elif not numerals.is_text(self._columns[name]):
                kind = self._columns[name].type
                raise InputError(f"{self.place(0, name)}: expected a number, got a value of type {kind}")
            else:
                matrix[:, position] = np.nan
        if written and ("," in (self.declared_decimal, self._usual_decimal) or np.isnan(matrix).any()):
            decimal = self.decimal_mark(written)
            for position, name in enumerate(chosen):
                if name in written:
                    matrix[:, position] = numerals.parse(written[name], decimal)
        self._require_finite(matrix, chosen)
        self.refuse_totals(matrix, chosen)
        return matrix

    def cell(self, row: int, name: str) -> Any:
        return self._columns[self.find(name)][row].as_py()

    def typed_numbers(self, name: str) -> np.ndarray | None:
        """A column that the file itself holds as numbers, with NaN for a missing one. None for any other."""
        values = self._columns[self.find(name)]
        return numerals.cast(values) if numerals.is_numeric(values) else None

    def distinct(self, name: str) -> tuple[np.ndarray, list[str]]:
        """Each row's position among the column's distinct cells, and those cells as text."""
        positions: dict[str, int] = {}
        cells = map(as_text, self._columns[self.find(name)].to_pylist())
        return np.array([positions.setdefault(cell, len(positions)) for cell in cells]), list(positions)

    def decimal_mark(self, columns: dict[str, Any]) -> str:
        """The mark that was declared, or else the one that these columns of text settle on."""
        if self.declared_decimal:
            return self.declared_decimal
        votes = {mark: sum(numerals.votes(values, mark) for values in columns.values()) for mark in ".,"}
        if any(votes.values()):
            return max(votes, key=votes.__getitem__)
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
            fault = "the value is missing" if value in MISSING else f"{value!r} is not a finite number"
            others = f" (the first of {bad.sum()} such values)" if bad.sum() > 1 else ""
            raise InputError(f"{self.place(row, names[position])}: {fault}{others}")

    def refuse_totals(self, matrix: np.ndarray, names: Sequence[str]) -> None:
        """A spreadsheet's last row of sums would otherwise be learned as one more example."""
        last = len(self) - 1
        if last < 2 or not any(_TOTAL.match(as_text(own[last].as_py())) for own in self._columns.values()):
            return
        sums = np.isclose(matrix[:last].sum(axis=0), matrix[last], rtol=1e-3) & (matrix[last] != 0)
        if sums.any():
            cell = self.place(last, names[sums.argmax()])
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
