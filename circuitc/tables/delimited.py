"""CSV and its relatives: finding the delimiter, and reading the records."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from circuitc.extras import require
from circuitc.ir.errors import FormatError
from circuitc.tables.grid import SAMPLE_ROWS, find_header, named_columns
from circuitc.tables.table import Table

_DELIMITERS = "\t;,|"
_SAMPLE_CHARACTERS = 1 << 22
_BATCH_CELLS = 1 << 20
_LONGEST_CELL = 2**31 - 1  # the most that the csv module allows on every platform


class _Layout(NamedTuple):
    """A way to read the file. The greatest is the most plausible."""

    names_found: int
    has_columns: bool
    regularity: float
    width: int
    header: int
    delimiter: str


def read_delimited(text: str, source: str, expected: Sequence[str], decimal: str | None) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), _LONGEST_CELL)))
    layouts = [_layout(text, delimiter, expected) for delimiter in _DELIMITERS]
    layout = max(layouts, key=lambda candidate: candidate[:4])
    records = itertools.islice(_records(text, layout.delimiter, source), layout.header, None)
    _, names = next(records, (0, []))
    if not names:
        raise FormatError(f"{source} is empty")
    arrow = require("pyarrow", "tables")
    lines: list[int] = []
    pieces: list[list[Any]] = [[] for _ in names]
    while batch := list(itertools.islice(records, _BATCH_CELLS // len(names) + 1)):
        rows = [(line, _fitted(cells, len(names), f"{source}, line {line}")) for line, cells in batch]
        rows = [(line, cells) for line, cells in rows if cells != names]  # joined files repeat the header
        lines += [line for line, _ in rows]
        for piece, column in zip(pieces, zip(*(cells for _, cells in rows))):
            piece.append(arrow.array(column, arrow.string()))
    columns = named_columns(names, (arrow.chunked_array(piece, arrow.string()) for piece in pieces), source)
    return Table(source, columns, lines, decimal, "," if layout.delimiter == ";" else ".")


def _reader(lines: Any, delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _is_blank(cells: list[str]) -> bool:
    return not any(cell.strip(" \t\u00a0\x1a") for cell in cells)


def _records(text: str, delimiter: str, source: str) -> Iterator[tuple[int, list[str]]]:
    """The records that are not blank, each with its first line."""
    taken: list[str] = []

    def lines() -> Iterator[str]:
        # With a blank line at the end, a quote that the last record leaves open takes two lines too.
        for line in itertools.chain(io.StringIO(text, newline=""), ["\n"]):
            taken.append(line)
            yield line

    number = 1
    for cells in _reader(lines(), delimiter):
        if len(taken) > 1 and not _is_well_quoted(taken, delimiter):
            raise FormatError(
                f"{source}, line {number}: a quote is left open, and would swallow the lines after it; "
                'close it, or write a cell that starts with a quote as """5 inch"'
            )
        if not _is_blank(cells):
            yield number, cells
        number += len(taken)
        taken.clear()


def _is_well_quoted(lines: list[str], delimiter: str) -> bool:
    unpadded = [re.sub(rf'" +(?={re.escape(delimiter)}|\r|$)', '"', line) for line in lines]
    try:
        list(_reader(unpadded, delimiter, strict=True))
    except csv.Error:
        return False
    return True


def _layout(text: str, delimiter: str, expected: Sequence[str]) -> _Layout:
    records = _reader(io.StringIO(text[:_SAMPLE_CHARACTERS], newline=""), delimiter)
    sample = list(itertools.islice(itertools.filterfalse(_is_blank, records), SAMPLE_ROWS))
    if not sample:
        return _Layout(0, False, 0, 0, 0, delimiter)
    header = find_header(sample, expected)
    body = sample[header.position :]
    regularity = sum(len(cells) == len(body[0]) for cells in body) / len(sample)
    return _Layout(header.names_found, header.width > 1, regularity, header.width, header.position, delimiter)


def _fitted(cells: list[str], width: int, place: str) -> list[str]:
    if len(cells) == width:
        return cells
    if any(cell.strip() for cell in cells[width:]):
        raise FormatError(
            f"{place} has {len(cells)} values under a header of {width}; quote any that hold a delimiter"
        )
    return (cells + [""] * width)[:width]
