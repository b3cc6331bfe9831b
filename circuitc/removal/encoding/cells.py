"""What each cell of a table holds. That is decided by the cell alone, and by what the user declared."""

import collections
import dataclasses
import math
import re
import statistics
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from circuitc.extras import require
from circuitc.ir.errors import InputError
from circuitc.tables import Table, numerals
from circuitc.tables.dates import parse_date
from circuitc.tables.table import MISSING, NO_NUMBER, as_text, folded

NUMERIC = ("number", "money", "percentage")
KINDS = (*NUMERIC, "date", "yes/no", "category", "text", "ignore")
_WORDS = ("category", "text")
SHORT_WORDS = 3  # a cell of more words is text, and not a category
_EMPTY = {*MISSING, "?", "-", "–", "—"}
_ANSWERS = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
_BITS = {"true": "1", "false": "0"}  # for a column that held numbers in the fit
_LETTERS = {"y": "yes", "t": "yes", "n": "no", "f": "no"}
_ALL_ANSWERS = {
    **_ANSWERS,
    **_LETTERS,
    "1": "yes",
    "0": "no",
    "1.0": "yes",
    "0.0": "no",
}  # in a column of them
_TRAILING_MINUS = re.compile(r"\d[\d.,' ]{2,}-")  # as ledgers write it; a grade such as 2- is shorter
_DIGIT = re.compile(r"\d")
_TELLING_CELLS = 10  # fewer categories may all be numbers or dates by chance
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|SEK|NOK|DKK|PLN|kr\.?)"
_MONEY = re.compile(rf"(?P<sign>[-+−]?)\s*{_CURRENCY}\s*(?P<after>.+)|(?P<before>.+?)\s*{_CURRENCY}")


@dataclasses.dataclass(frozen=True)
class Column:
    """How a column is read. A kind that was not declared says which cells are stray, or are answers."""

    kind: str | None = None
    declared: bool = False
    range: Sequence[float] | None = None  # of numbers, which then get an even grid
    order: str | None = None  # of dates: whether "day" or "month" comes first
    dotted: str = "day"  # the same for dates such as 01.02.2024, which only a declaration changes

    @property
    def reads_numbers(self) -> bool:
        return self.kind in NUMERIC or not (self.declared or self.kind == "yes/no")

    @staticmethod
    def of(name: str, declaration: Any) -> "Column":
        """From a schema's entry, which is a kind or a mapping with one."""
        fields = dict(declaration) if isinstance(declaration, Mapping) else {"kind": declaration}
        kind, limits, order = (fields.pop(key, None) for key in ("kind", "range", "order"))
        kind = folded(kind) if isinstance(kind, str) else kind
        kind = kind or ("number" if limits is not None else "date" if order else None)
        rules = {
            f"its kind is one of {', '.join(KINDS)}": kind in KINDS,
            "it has only a kind, a range and an order": not fields,
            "a range is two rising numbers": limits is None or (kind in NUMERIC and _is_range(limits)),
            "the order of a date is day or month": order is None
            or (kind, order in ("day", "month")) == ("date", True),
        }
        for rule, holds in rules.items():
            if not holds:
                raise InputError(f"the schema gives {declaration!r} for the column {name!r}, but {rule}")
        return Column(kind, True, limits and [float(limit) for limit in limits], order, order or "day")


def _is_range(limits: Any) -> bool:
    pair = isinstance(limits, list | tuple) and len(limits) == 2
    return pair and all(isinstance(x, int | float) for x in limits) and 0 < limits[1] - limits[0] < math.inf


class Cells(NamedTuple):
    """A column's cells. Each row has a number or else NaN, and the code of any other cell."""

    numbers: np.ndarray
    codes: np.ndarray
    others: list[Any]  # a date or folded text; "" for an empty cell; or None for a number
    column: Column  # with the kind and the order that were found


def read_cells(table: Table, columns: Mapping[str, Column], lenient: bool = False) -> dict[str, Cells]:
    """Read the columns, and refuse a cell that does not fit its column's kind.

    If it is `lenient`, a full stop after a cell is ignored, and Y and N, or T and F, are found to be answers.
    """
    plain, texts, written = {}, {}, {}
    for name, column in columns.items():
        values = table.spelled(name)
        if column.reads_numbers and (numbers := _plain_numbers(values)) is not None:
            plain[name] = numbers
            if numerals.is_text(values):
                written[table.find(name)] = values
        else:
            texts[name] = _Texts(table, name, column, lenient)
            if texts[name].is_mostly_numbers:
                written[table.find(name)] = texts[name].bare.take(texts[name].codes)
    # After a dollar or a pound sign the decimal mark is a point, whatever the other columns have.
    pointed = {table.find(name) for name, text in texts.items() if text.is_pointed}
    marks = table.settle_marks(written, pointed & set(written))
    cells = {}
    for name, column in columns.items():
        own = table.find(name)
        mark = marks.get(own) or table.decimal_marks.get(own) or table.declared_decimal
        if name in plain and (own not in written or mark == "."):
            cells[name] = _number_cells(table, name, column, plain[name])
        else:
            text = texts.get(name) or _Texts(table, name, column, lenient)
            voters = {name: values for name, values in written.items() if name not in pointed}
            cells[name] = text.cells(mark or ("." if own in pointed else _commonest(marks, voters, table)))
    table.refuse_sums((name, found.numbers) for name, found in cells.items() if found.column.kind in NUMERIC)
    return cells


def _commonest(marks: Mapping[str, str], voters: Mapping[str, Any], table: Table) -> str:
    """The decimal mark for the few numbers in a column of other cells."""
    return statistics.mode(marks[name] for name in voters) if voters else table.decimal_mark({})


def _plain_numbers(values: Any) -> np.ndarray | None:
    """A column of numbers, or of Python's spelling of them and empty cells. This spares a look at each."""
    if not numerals.is_text(values):
        return numerals.cast(values) if numerals.is_numeric(values) else None
    arrow, compute = require("pyarrow", "tables"), require("pyarrow.compute", "tables")
    return numerals.cast(compute.if_else(compute.is_in(values, arrow.array(_EMPTY)), None, values))


def _number_cells(table: Table, name: str, column: Column, numbers: np.ndarray) -> Cells:
    empty = np.isnan(numbers)
    if column.kind is None:
        column = dataclasses.replace(column, kind="category" if empty.all() else "number")
    strays = ~empty if column.kind == "date" else np.isinf(numbers)
    if strays.any():
        raise _stray(table, int(strays.argmax()), name, column)
    _warn_if_changed(table, name, column, "number", int((~empty).sum()))
    return Cells(numbers, empty.view(np.uint8), [None, ""], column)


class _Texts:
    def __init__(self, table: Table, name: str, column: Column, lenient: bool) -> None:
        self.table, self.name, self.column, self.lenient = table, name, column, lenient
        wanted = column.kind in NUMERIC or not column.declared
        self.codes, self.distinct = table.distinct(name, spelled=column.reads_numbers)
        if lenient:
            self.distinct = [
                text[:-1] if text.endswith(".") and text[-2:-1].isalpha() else text for text in self.distinct
            ]
        if column.kind == "number" and all(folded(text) in _BITS or text in _EMPTY for text in self.distinct):
            self.distinct = [_BITS.get(folded(text), text) for text in self.distinct]
        self.counts = np.bincount(self.codes)
        self.amounts = list(map(_amount, self.distinct))
        self.is_pointed = any(cell.startswith(("$", "£")) for cell in self.distinct)
        digits = [text if wanted and _DIGIT.search(text) else "" for _, text, _ in self.amounts]
        self.bare = require("pyarrow", "tables").array(digits)
        self.numbers = {mark: np.full(len(digits), np.nan) for mark in ".,"}
        if any(digits):
            self.numbers = {mark: numerals.parse(self.bare, mark) for mark in ".,"}
        self.filled = np.array([text not in _EMPTY for text in self.distinct])
        self.readable = np.isfinite(np.fmin(*self.numbers.values()))  # with one mark or the other
        self.is_mostly_numbers = self._is_mostly(self.readable)

    def _is_mostly(self, chosen: np.ndarray) -> bool:
        return bool(2 * self.counts[chosen].sum() > self.counts[self.filled].sum())

    def cells(self, decimal: str) -> Cells:
        numbers = self.numbers[decimal] * [factor for *_, factor in self.amounts]
        column = dataclasses.replace(self.column, order=self.column.order or self._order(numbers))
        if self.is_mostly_numbers and not self._is_mostly(np.isfinite(numbers)):
            row = int((self.readable & np.isnan(numbers))[self.codes].argmax())
            raise InputError(
                f"{self.table.place(row, self.name)}: {self.distinct[self.codes[row]]!r} is no number with "
                f"the decimal mark {decimal!r}; name the right one (--decimal), or write all columns alike"
            )
        read = self._read(numbers, column)
        if column.kind is None:
            column = dataclasses.replace(column, kind=self._usual_kind(read))
            if column.kind == "yes/no" or not NO_NUMBER.isdisjoint(self.distinct):
                read = self._read(numbers, column)
        kinds, others = map(list, zip(*read))
        fitting = {None, *NUMERIC} if column.kind in NUMERIC else {None, column.kind}
        strict = column.declared or column.kind in (*NUMERIC, "date")
        strays = np.array([strict and kind not in fitting for kind in kinds]) | np.isinf(numbers)
        if strays.any():
            raise _stray(self.table, int(strays[self.codes].argmax()), self.name, column)
        if self.column.kind is not None and not strict:
            _warn_if_changed(
                self.table, self.name, column, self._usual_kind(read), self.counts[self.filled].sum()
            )
        numbers[[other is not None for other in others]] = np.nan
        has_numbers = not np.isnan(numbers).all()
        of_rows = numbers[self.codes] if has_numbers else np.broadcast_to(np.nan, len(self.codes))
        return Cells(of_rows, self.codes, others, column)

    def _read(self, numbers: np.ndarray, column: Column) -> list[tuple[str | None, Any]]:
        """Each distinct cell's kind, which is None if it is empty, and its entry in `Cells.others`."""
        read: list[tuple[str | None, Any]] = []
        for text, number, (kind, *_) in zip(self.distinct, numbers.tolist(), self.amounts):
            if column.kind == "yes/no" and (answer := _ALL_ANSWERS.get(folded(text))):
                read.append(("yes/no", answer))
            elif math.isfinite(number):
                read.append((kind, None))
            elif text in _EMPTY or (text in NO_NUMBER and column.kind in (*NUMERIC, "date")):
                read.append((None, ""))
            else:
                read.append(_other(text, column))
        return read

    def _usual_kind(self, read: list[tuple[str | None, Any]]) -> str:
        """The kind of most cells, which no single row decides."""
        counts: collections.Counter[str] = collections.Counter()
        lettered = 0
        for (kind, value), count in zip(read, self.counts.tolist()):
            if kind is not None:
                counts[kind] += count
                lettered += count * (value in _LETTERS)
        if self.lenient and lettered and lettered + counts["yes/no"] > 0.9 * counts.total():
            return "yes/no"
        for family in (NUMERIC, ("date",), ("yes/no",), ("text",)):
            if 2 * sum(counts[kind] for kind in family) > counts.total():
                return max(family, key=counts.__getitem__)
        return "category"

    def _order(self, numbers: np.ndarray) -> str | None:
        """The one order in which the dates are all real ones, if it matters."""
        if self.column.declared and self.column.kind != "date":
            return None
        readings = {
            code: (parse_date(text, "day"), parse_date(text, "month"))
            for code, text in enumerate(self.distinct)
            if text[:1].isdigit() and not text[:4].isdigit() and math.isnan(numbers[code])
        }
        differing = {code: pair for code, pair in readings.items() if pair[0] != pair[1]}
        if not differing:
            return None
        by_day, by_month = (sum(pair[side] is not None for pair in differing.values()) for side in (0, 1))
        if by_day != by_month and max(by_day, by_month) == len(differing):
            return "day" if by_day > by_month else "month"
        code = min(differing)
        raise InputError(
            f"{self.table.place(int(np.argmax(self.codes == code)), self.name)}: the column does not settle "
            f"whether {self.distinct[code]!r} has its day or month first; say which in a schema (--schema), "
            f'as in "{self.name}" = {{order = "day"}}'
        )


def _amount(text: str) -> tuple[str, str, float]:
    """A cell's kind if it is a number; the number as written; and its factor."""
    sign = 1.0
    if text.startswith("(") and text.endswith(")"):  # as accountants write a loss
        sign, text = -1.0, text[1:-1]
    elif _TRAILING_MINUS.fullmatch(text):
        sign, text = -1.0, text[:-1]
    if text.endswith("%"):
        return "percentage", text[:-1], sign / 100
    if money := _MONEY.fullmatch(text):
        return "money", money["before"] or money["sign"] + money["after"], sign
    return "number", text, sign


def _other(text: str, column: Column) -> tuple[str, Any]:
    plain, declared = folded(text), column.kind if column.declared else None
    if declared in _WORDS:
        return declared, plain
    if plain in _ANSWERS:
        return "yes/no", _ANSWERS[plain]
    if date := parse_date(text, column.order or "day", column.dotted):
        return "date", date
    return "text" if len(plain.split()) > SHORT_WORDS else "category", plain


def _stray(table: Table, row: int, name: str, column: Column) -> InputError:
    return InputError(
        f"{table.place(row, name)}: {as_text(table.cell(row, name))!r} does not fit the column's kind, "
        f"{column.kind}; correct it, or give the column another kind in a schema (--schema), "
        f'as in "{name}" = "category"'
    )


def _warn_if_changed(table: Table, name: str, column: Column, found: str, filled: int) -> None:
    """A model ignores cells that it never met, so a column that is now written otherwise is lost."""
    if column.kind == "yes/no":
        changed = found != "yes/no" and filled > 0
    else:
        changed = column.kind in _WORDS and found not in _WORDS and filled >= _TELLING_CELLS
    if changed:
        warnings.warn(
            f"in {table.source}, the column {name!r} mostly holds cells of the kind {found}, but in the fit "
            f"its kind was {column.kind}; the model knows nothing of cells that it has not met",
            stacklevel=1,
        )
