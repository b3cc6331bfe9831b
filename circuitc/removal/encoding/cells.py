"""What each cell of a table holds. That is decided by the cell alone, and by what the user declared."""

import collections
import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from circuitc.extras import require
from circuitc.ir.errors import InputError
from circuitc.tables import Table, numerals
from circuitc.tables.dates import parse_date
from circuitc.tables.table import MISSING, as_text, folded

NUMERIC = ("number", "money", "percentage")
KINDS = (*NUMERIC, "date", "yes/no", "category", "text", "ignore")
SHORT_WORDS = 3  # a cell of more words is text, and not a category
_EMPTY = {*MISSING, "?", "-", "–", "—"}
_ANSWERS = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
_DECLARED_ANSWERS = {**_ANSWERS, **dict.fromkeys("yt1", "yes"), **dict.fromkeys("nf0", "no")}
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|SEK|NOK|DKK|PLN|kr\.?)"
_MONEY = re.compile(rf"(?P<sign>[-+−]?)\s*{_CURRENCY}\s*(?P<after>.+)|(?P<before>.+?)\s*{_CURRENCY}")


@dataclasses.dataclass(frozen=True)
class Column:
    """How a column is read. A kind that was not declared changes no feature: it only catches stray cells."""

    kind: str | None = None
    declared: bool = False
    range: Sequence[float] | None = None  # of numbers, which then get an even grid
    order: str | None = None  # of dates: whether "day" or "month" comes first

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
        return Column(kind, True, limits and [float(limit) for limit in limits], order)


def _is_range(limits: Any) -> bool:
    pair = isinstance(limits, list | tuple) and len(limits) == 2
    return pair and all(isinstance(x, int | float) for x in limits) and 0 < limits[1] - limits[0] < math.inf


class Cells(NamedTuple):
    """A column's distinct cells. Those that are numbers have a value, and the others NaN."""

    codes: np.ndarray  # of each row's cell
    kinds: list[str | None]  # None for an empty cell
    numbers: np.ndarray
    others: dict[int, Any]  # a date or folded text, for each cell that is neither a number nor empty
    column: Column  # with the kind and the order that were found


def read_cells(table: Table, columns: Mapping[str, Column]) -> dict[str, Cells]:
    """Read the columns, and refuse a cell that does not fit its column's kind."""
    texts, cells = {}, {}
    for name, column in columns.items():
        values = table.typed_numbers(name) if column.kind in NUMERIC or not column.declared else None
        if values is None:
            texts[name] = _Texts(table, name, column)
        else:
            numbers, codes = np.unique(values, return_inverse=True)
            kinds = np.where(
                np.isfinite(numbers), "number", np.where(np.isnan(numbers), np.array(None), "category")
            )
            cells[name] = Cells(codes, kinds.tolist(), numbers, {}, column)
    # After a dollar or a pound sign the decimal mark is a point, whatever the other columns have.
    pointed = {
        name for name, text in texts.items() if any(cell.startswith(("$", "£")) for cell in text.distinct)
    }
    voters = {
        n: text.bare.take(text.codes)
        for n, text in texts.items()
        if text.is_mostly_numbers and n not in pointed
    }
    decimal = table.decimal_mark(voters)
    for name, text in texts.items():
        cells[name] = text.cells(table.declared_decimal or "." if name in pointed else decimal)
    return {name: _checked(table, name, cells[name]) for name in columns}


class _Texts:
    def __init__(self, table: Table, name: str, column: Column) -> None:
        self.table, self.name, self.column = table, name, column
        self.codes, self.distinct = table.distinct(name)
        self.amounts = list(map(_amount, self.distinct))
        wanted = column.kind in NUMERIC or not column.declared
        digits = [text if wanted and any(map(str.isdigit, text)) else "" for _, text, _ in self.amounts]
        self.bare = require("pyarrow", "tables").array(digits)
        self.numbers = {mark: np.full(len(digits), np.nan) for mark in ".,"}
        if any(digits):
            self.numbers = {mark: numerals.parse(self.bare, mark) for mark in ".,"}
        self.filled = np.array([text not in _EMPTY for text in self.distinct])
        self.readable = np.isfinite(np.fmin(*self.numbers.values()))  # with one mark or the other
        self.is_mostly_numbers = self._is_mostly(self.readable)

    def _is_mostly(self, chosen: np.ndarray) -> bool:
        return bool(2 * chosen[self.codes].sum() > self.filled[self.codes].sum())

    def cells(self, decimal: str) -> Cells:
        numbers = self.numbers[decimal] * [factor for *_, factor in self.amounts]
        column = dataclasses.replace(self.column, order=self.column.order or self._order(numbers))
        if self.is_mostly_numbers and not self._is_mostly(np.isfinite(numbers)):
            row = int((self.readable & np.isnan(numbers))[self.codes].argmax())
            raise InputError(
                f"{self.table.place(row, self.name)}: {self.distinct[self.codes[row]]!r} is no number with "
                f"the decimal mark {decimal!r}; name the right one (--decimal), or write all columns alike"
            )
        kinds: list[str | None] = []
        others = {}
        for code, text in enumerate(self.distinct):
            if math.isfinite(numbers[code]):
                kinds.append(self.amounts[code][0])
            elif self.filled[code]:
                kind, others[code] = _other(text, column)
                kinds.append(kind)
            else:
                kinds.append(None)
        return Cells(self.codes, kinds, numbers, others, column)

    def _order(self, numbers: np.ndarray) -> str | None:
        """The one order in which the dates are all real ones, if it matters."""
        if self.column.declared and self.column.kind != "date":
            return None
        readings = {
            code: (parse_date(text, "day"), parse_date(text, "month"))
            for code, text in enumerate(self.distinct)
            if text[:1].isdigit() and math.isnan(numbers[code])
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
    if text.endswith("%"):
        return "percentage", text[:-1], sign / 100
    if money := _MONEY.fullmatch(text):
        return "money", money["before"] or money["sign"] + money["after"], sign
    return "number", text, sign


def _other(text: str, column: Column) -> tuple[str, Any]:
    plain, declared = folded(text), column.kind if column.declared else None
    if declared in ("category", "text"):
        return declared, plain
    answers = _DECLARED_ANSWERS if declared == "yes/no" else _ANSWERS
    if plain in answers:
        return "yes/no", answers[plain]
    if date := parse_date(text, column.order or "day"):
        return "date", date
    return "text" if len(plain.split()) > SHORT_WORDS else "category", plain


def _checked(table: Table, name: str, cells: Cells) -> Cells:
    column = cells.column
    if column.kind is None:
        column = dataclasses.replace(column, kind=_usual_kind(cells))
    strict = column.declared or column.kind in (*NUMERIC, "date")
    fitting = {None, *NUMERIC} if column.kind in NUMERIC else {None, column.kind}
    strays = np.array([strict and kind not in fitting for kind in cells.kinds]) | np.isinf(cells.numbers)
    if strays.any():
        row = int(strays[cells.codes].argmax())
        raise InputError(
            f"{table.place(row, name)}: {as_text(table.cell(row, name))!r} does not fit the column's kind, "
            f"{column.kind}; correct it, or give the column another kind in a schema (--schema), "
            f'as in "{name}" = "category"'
        )
    return cells._replace(column=column)


def _usual_kind(cells: Cells) -> str:
    """The kind of most cells, which no single row decides."""
    counts: collections.Counter[str] = collections.Counter()
    for kind, count in zip(cells.kinds, np.bincount(cells.codes).tolist()):
        if kind is not None:
            counts[kind] += count
    for family in (NUMERIC, ("date",), ("yes/no",), ("text",)):
        if 2 * sum(counts[kind] for kind in family) > counts.total():
            return max(family, key=counts.__getitem__)
    return "category"
