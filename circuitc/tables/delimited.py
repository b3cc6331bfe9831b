"""CSV and its relatives: finding the encoding, the delimiter and the header."""

import codecs
import collections
import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from circuitc.extras import require
from circuitc.ir.errors import FormatError
from circuitc.tables.table import Table, folded

_DELIMITERS = "\t;,|"
_SAMPLE_RECORDS = 60
_BATCH_CELLS = 1 << 20


class _Layout(NamedTuple):
    """A way to read the file. The greatest is the most plausible."""

    names_found: int
    has_columns: bool
    regularity: float
    width: int
    header: int
    delimiter: str


def decode(content: bytes, source: str) -> str:
    """Text as Unicode editors or Windows save it."""
    try:
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return content.decode("utf-16")
        if b"\0" not in content:
            try:
                return content.decode("utf-8-sig")
            except UnicodeDecodeError:
                return content.decode("cp1252")
    except UnicodeDecodeError:
        pass
    raise FormatError(f"{source} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")


def read_delimited(path: Path, expected: Sequence[str], decimal: str | None) -> Table:
    text = decode(path.read_bytes(), str(path))
    layouts = [_layout(text, delimiter, expected) for delimiter in _DELIMITERS]
    layout = max(layouts, key=lambda candidate: candidate[:4])
    records = itertools.islice(_records(text, layout.delimiter, str(path)), layout.header, None)
    _, names = next(records, (0, []))
    if not names:
        raise FormatError(f"{path} is empty")
    arrow = require("pyarrow", "tables")
    lines: list[int] = []
    pieces: list[list[Any]] = [[] for _ in names]
    while batch := list(itertools.islice(records, _BATCH_CELLS // len(names) + 1)):
        rows = [(line, _fitted(cells, len(names), f"{path}, line {line}")) for line, cells in batch]
        rows = [(line, cells) for line, cells in rows if cells != names]  # joined files repeat the header
        lines += [line for line, _ in rows]
        for piece, column in zip(pieces, zip(*(cells for _, cells in rows))):
            piece.append(arrow.array(column, arrow.string()))
    columns = []
    for position, (name, piece) in enumerate(zip(names, pieces)):
        values = arrow.chunked_array(piece, arrow.string())
        if name.strip():
            columns.append((name, values))
        elif not _is_filler([cell.strip() for cell in values.to_pylist()]):
            raise FormatError(f"{path}: column {position + 1} has values but no name; give it one")
    return Table(str(path), columns, lines, decimal, "," if layout.delimiter == ";" else ".")


def _records(text: str, delimiter: str, source: str) -> Iterator[tuple[int, list[str]]]:
    """The records that are not blank, each with its line."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cell.strip(" \t\u00a0\x1a") for cell in cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise FormatError(f"{source}, line {reader.line_num}: {error}; is a quote left open?") from None


def _layout(text: str, delimiter: str, expected: Sequence[str]) -> _Layout:
    try:
        sample = [c for _, c in itertools.islice(_records(text[: 1 << 22], delimiter, ""), _SAMPLE_RECORDS)]
    except FormatError:
        sample = []
    if not sample:
        return _Layout(0, False, 0, 0, 0, delimiter)
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in sample]
    width = collections.Counter(reversed(filled)).most_common(1)[0][0]
    wanted = set(map(folded, expected))
    found = [len(wanted.intersection(map(folded, cells))) for cells in sample]
    # A header may lack the name of an index column. A title has fewer cells still.
    wide = [i for i, count in enumerate(filled) if count >= max(width - 1, min(width, 2))]
    header = max(
        wide if any(found[i] for i in wide) or not any(found) else range(len(sample)), key=found.__getitem__
    )
    body = sample[header:]
    regularity = sum(len(cells) == len(body[0]) for cells in body) / len(sample)
    return _Layout(found[header], filled[header] > 1, regularity, filled[header], header, delimiter)


def _fitted(cells: list[str], width: int, place: str) -> list[str]:
    if len(cells) == width:
        return cells
    if any(cell.strip() for cell in cells[width:]):
        raise FormatError(
            f"{place} has {len(cells)} values under a header of {width}; quote any that hold a delimiter"
        )
    return (cells + [""] * width)[:width]


def _is_filler(cells: list[str]) -> bool:
    """Whether a column without a name is empty, or only numbers the rows."""
    return not any(cells) or any(cells == [str(i + first) for i in range(len(cells))] for first in (0, 1))
