"""Spreadsheet workbooks: xlsx, and also xls and ods."""

import io
from collections.abc import Sequence
from typing import Any

from circuitc.extras import require
from circuitc.ir.errors import FormatError
from circuitc.tables.grid import SAMPLE_ROWS, column_of, find_header, is_indexed, named_columns
from circuitc.tables.table import Table, as_text

Sheet = list[tuple[int, list[Any]]]  # the rows that are not blank, each with its number


def read_workbook(content: bytes, source: str, expected: Sequence[str], decimal: str | None) -> Table:
    """The only sheet that holds anything, or the only one with the expected columns."""
    sheets = _sheets(content, source)
    if not sheets:
        raise FormatError(f"{source} is empty")
    headers = {
        name: find_header([list(map(as_text, cells)) for _, cells in rows[:SAMPLE_ROWS]], expected)
        for name, rows in sheets.items()
    }
    most = max(header.names_found for header in headers.values())
    chosen, *rivals = (name for name, header in headers.items() if header.names_found == most)
    if rivals:
        raise FormatError(f"{source}: it could be any of the sheets {[chosen, *rivals]}; save one alone")
    (_, names), *rows = sheets[chosen][headers[chosen].position :]
    rows = [(line, cells) for line, cells in rows if cells != names]
    names, columns = list(map(as_text, names)), list(map(column_of, zip(*(cells for _, cells in rows))))
    named = named_columns(names, columns, source)
    return Table(source, named, [line for line, _ in rows], decimal, indexed=is_indexed(names, columns))


def _sheets(content: bytes, source: str) -> dict[str, Sheet]:
    calamine = require("python_calamine", "tables")
    sheets = {}
    try:
        with calamine.CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
            for name in book.sheet_names:
                rows = enumerate(book.get_sheet_by_name(name).to_python(skip_empty_area=False), start=1)
                sheets[name] = [(line, cells) for line, cells in rows if any(map(as_text, cells))]
    except calamine.CalamineError as error:
        raise FormatError(f"{source} is a damaged or locked workbook: {error}") from None
    return {name: rows for name, rows in sheets.items() if rows}
