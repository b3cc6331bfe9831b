"""Rows of cells as a spreadsheet shows them: finding the header, and naming the columns."""

import collections
import contextlib
import math
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from circuitc.extras import require
from circuitc.ir.errors import FormatError
from circuitc.tables.table import EXACT_DIGITS, Mixed, as_text, folded

SAMPLE_ROWS = 60


class Header(NamedTuple):
    names_found: int
    width: int
    position: int


def find_header(sample: Sequence[Sequence[str]], expected: Sequence[str]) -> Header:
    """The header among a table's first rows that are not blank, where a title may come before it."""
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in sample]
    width = collections.Counter(reversed(filled)).most_common(1)[0][0]
    wanted = set(map(folded, expected))
    found = [len(wanted.intersection(map(folded, cells))) for cells in sample]
    # A header may lack the name of an index column. A title has fewer cells still.
    wide = [i for i, count in enumerate(filled) if count >= max(width - 1, min(width, 2))]
    candidates = wide if any(found[i] for i in wide) or not any(found) else range(len(sample))
    position = max(candidates, key=found.__getitem__)
    return Header(found[position], filled[position], position)


def named_columns(names: Sequence[str], columns: Iterable[Any], source: str) -> list[tuple[str, Any]]:
    """Arrow columns with their names. One without a name may be empty, or may number the rows."""
    named = []
    for position, (name, values) in enumerate(zip(names, columns)):
        if name.strip():
            named.append((name, values))
        elif isinstance(values, Mixed) or not _is_filler(list(map(as_text, values.to_pylist())), position):
            raise FormatError(f"{source}: column {position + 1} has values but no name; give it one")
    return named


def is_indexed(names: Sequence[str], columns: Sequence[Any]) -> bool:
    """Whether the first column has no name, and numbers the rows in another way than from 0."""
    if not columns or names[0].strip():
        return False
    cells = list(map(as_text, columns[0].to_pylist()))
    return any(cells) and cells != list(map(str, range(len(cells))))


def _is_filler(cells: list[str], position: int) -> bool:
    if position == 0 and all(map(str.isdecimal, cells)):  # pandas' index, of rows in any order
        return True
    return not any(cells) or any(cells == [str(i + first) for i in range(len(cells))] for first in (0, 1))


def column_of(cells: Sequence[Any]) -> Any:
    """Cells that each have their own type. Numbers stay numbers, so that no decimal mark applies to them."""
    arrow = require("pyarrow", "tables")
    filled = [None if cell == "" else cell for cell in cells]
    kinds = set(map(type, filled)) - {type(None)}
    if not kinds & {int, float}:
        return _texts(filled if kinds == {str} else list(map(as_text, filled)))
    if kinds <= {int, float}:
        # Whole numbers that Arrow cannot hold exactly stay text, since they may be ids.
        with contextlib.suppress(OverflowError, arrow.ArrowInvalid):
            return arrow.array(filled, arrow.int64() if kinds == {int} else arrow.float64())
    return Mixed(_texts(list(map(_shown, filled))), _texts(list(map(_without_mark, filled))))


def _texts(cells: list[Any]) -> Any:
    arrow = require("pyarrow", "tables")
    try:
        return arrow.array(cells, arrow.string())
    except UnicodeEncodeError as error:
        raise FormatError(f"a cell is not Unicode text: {error}") from None


def _shown(cell: Any) -> str:
    return f"{cell:E}" if isinstance(cell, float) and abs(cell) >= 10**EXACT_DIGITS else as_text(cell)


def _without_mark(cell: Any) -> str:
    """1.234 as 1234e-3."""
    if not isinstance(cell, float) or not math.isfinite(cell):
        return as_text(cell)
    negative, digits, exponent = Decimal(repr(cell)).as_tuple()
    return f"{'-' * negative}{''.join(map(str, digits))}e{exponent}"
