"""CSV and its relatives: finding the delimiter, and reading the records."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from circuitc.extras import require
from circuitc.ir.errors import FormatError
from circuitc.tables.grid import SAMPLE_ROWS, find_header, is_indexed, named_columns
from circuitc.tables.table import Table

_DELIMITERS = "\t;,|"
_SAMPLE_BYTES = _CHUNK_BYTES = 1 << 22
_BLANK = " \t\u00a0\x1a"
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


Batch = tuple[Any, list[Any]]  # each row's line, and an Arrow array for each column


def read_delimited(content: bytes, source: str, expected: Sequence[str], decimal: str | None) -> Table:
    """The content is UTF-8."""
    csv.field_size_limit(max(csv.field_size_limit(), min(len(content), _LONGEST_CELL)))
    sample = content[:_SAMPLE_BYTES].decode(errors="ignore")
    layout = max((_layout(sample, mark, expected) for mark in _DELIMITERS), key=lambda found: found[:4])
    records = _records(content, 0, 1, layout.delimiter, source)
    _, names = next(itertools.islice(records, layout.header, None), (0, []))
    if not names:
        raise FormatError(f"{source} is empty")
    # A bare carriage return ends a line too, which the count of lines above the rows would miss.
    if len(content) > _CHUNK_BYTES and "\r" not in sample.replace("\r\n", "")[:-1]:
        first_line, _ = next(records, (0, []))
        batches = (
            list(_regular_batches(content, first_line, names, layout.delimiter, source)) if first_line else []
        )
    else:
        batches = list(_batches(records, names, content, source))
    arrow = require("pyarrow", "tables")
    pieces = [
        arrow.chunked_array([columns[position] for _, columns in batches], arrow.string())
        for position in range(len(names))
    ]
    lines: Any = np.concatenate([np.zeros(0, int), *(lines for lines, _ in batches)])
    named, usual = named_columns(names, pieces, source), "," if layout.delimiter == ";" else "."
    return Table(source, named, lines, decimal, usual, indexed=is_indexed(names, pieces))


def _regular_batches(
    content: bytes, line: int, names: list[str], delimiter: str, source: str
) -> Iterator[Batch]:
    """From some line on. Arrow reads a long file ten times as fast, as far as each line is one plain row."""
    start = sum(map(len, itertools.islice(io.BytesIO(content), line - 1)))
    while start < len(content):
        end = content.find(b"\n", start + _CHUNK_BYTES) + 1 or len(content)
        columns = _regular_columns(content[start:end], names, delimiter)
        if columns is None:
            yield from _batches(_records(content, start, line, delimiter, source), names, content, source)
            return
        yield line + np.arange(len(columns[0])), columns
        start, line = end, line + len(columns[0])


def _regular_columns(chunk: bytes, names: list[str], delimiter: str) -> list[Any] | None:
    """None unless the csv module would give the same rows."""
    arrow, reader, compute = (require(f"pyarrow{part}", "tables") for part in ("", ".csv", ".compute"))
    chunk = chunk if chunk.endswith(b"\n") else chunk + b"\n"
    lines = chunk.count(b"\n")
    if chunk.count(b"\r") != chunk.count(b"\r\n"):
        return None
    numbers = list(map(str, range(len(names))))
    if b' "' in chunk and re.search(rb'(?m)(^|%s) +"' % re.escape(delimiter.encode()), chunk):
        return None
    try:
        table = reader.read_csv(
            arrow.BufferReader(chunk),
            reader.ReadOptions(use_threads=False, block_size=len(chunk) + 1, column_names=numbers),
            reader.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            reader.ConvertOptions(column_types=dict.fromkeys(numbers, arrow.string())),
        )
    except arrow.ArrowInvalid:
        return None
    columns = [column.chunk(0) for column in table.combine_chunks().columns] if len(table) else []
    if len(table) != lines or "\n" in columns[-1][-1].as_py():
        return None
    suspects = np.arange(len(table))  # rows that may be blank, or may repeat the header
    for name, column in zip(names, columns):
        cells = compute.utf8_trim(column.take(suspects), _BLANK)
        suspects = suspects[np.asarray(compute.is_in(cells, arrow.array(["", name.strip(_BLANK)])))]
    if suspects.size:
        return None
    return [compute.ascii_ltrim(column, " ") for column in columns] if b" " in chunk else columns


def _batches(
    records: Iterator[tuple[int, list[str]]], names: list[str], content: bytes, source: str
) -> Iterator[Batch]:
    arrow, short, last = require("pyarrow", "tables"), [], 0
    width = max((position for position, name in enumerate(names, 1) if name.strip()), default=0)
    while batch := list(itertools.islice(records, _BATCH_CELLS // len(names) + 1)):
        short += [line for line, cells in batch if len(cells) < width]
        last = batch[-1][0]
        rows = [(line, _fitted(cells, len(names), f"{source}, line {line}")) for line, cells in batch]
        if rows := [
            (line, cells) for line, cells in rows if cells != names
        ]:  # joined files repeat the header
            columns = zip(*(cells for _, cells in rows))
            yield [line for line, _ in rows], [arrow.array(column, arrow.string()) for column in columns]
    if short == [last] and not content.endswith((b"\n", b"\r")):
        raise FormatError(
            f"{source}, line {last}: the file ends before this row has its {width} values, so it may have "
            "been cut off; copy it again, or complete the row"
        )
    if short:
        others = f" and {len(short) - 1} more" if len(short) > 1 else ""
        warnings.warn(
            f"{source}, line {short[0]}{others}: there are fewer than {width} values, so the last columns "
            "count as empty",
            stacklevel=1,
        )


def _reader(lines: Any, delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _is_blank(cells: list[str]) -> bool:
    return not any(cell.strip(_BLANK) for cell in cells)


def _records(
    content: bytes, start: int, number: int, delimiter: str, source: str
) -> Iterator[tuple[int, list[str]]]:
    """The records that are not blank, each with its first line. The line `number` begins at `start`."""
    file = io.BytesIO(content)
    file.seek(start)
    taken: list[str] = []

    def lines() -> Iterator[str]:
        # With a blank line at the end, a quote that the last record leaves open takes two lines too.
        for line in itertools.chain(io.TextIOWrapper(file, "utf-8", newline=""), ["\n"]):
            taken.append(line)
            yield line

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
    records = _reader(io.StringIO(text, newline=""), delimiter)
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
