"""JSON lines, or one JSON array, in which each object is a row."""

import io
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from circuitc.extras import require
from circuitc.ir.errors import FormatError
from circuitc.tables.grid import column_of
from circuitc.tables.table import Mixed, Table

_BATCH_ROWS = 1 << 14


def is_json(content: bytes) -> bool:
    """Even under a line that is not JSON, so that the error can name that line."""
    return re.match(rb'\s*((#|//|```).*\s*)?(\[\s*)?\{\s*"', content) is not None


def read_json(content: bytes, source: str, decimal: str | None) -> Table:
    """Arrow's reader would turn text that looks like a date into one, and refuses columns of mixed types."""
    is_array = re.match(rb"\s*\[", content) is not None
    records = _array(content, source) if is_array else _lines(content, source)
    lines: list[int] = []
    pieces: dict[str, list[Any]] = {}
    while batch := list(itertools.islice(records, _BATCH_ROWS)):
        rows = [row for _, row in batch]
        if not all(isinstance(row, dict) for row in rows):
            raise FormatError(f'{source}: each row must be an object, such as {{"name": 1}}')
        for name in dict.fromkeys(itertools.chain(pieces, *rows)):
            if name not in pieces:
                pieces[name] = [[None] * len(lines)] if lines else []
            pieces[name].append(_compact([row.get(name) for row in rows]))
        lines += [line for line, _ in batch]
    columns = [(name, _joined(parts)) for name, parts in pieces.items()]
    return Table(source, columns, None if is_array else lines, decimal)


def _lines(content: bytes, source: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(content), "utf-8"), start=1):
        if line.strip(" \t\n\x1a"):
            yield number, _parsed(line, f"{source}, line {number}")


def _array(content: bytes, source: str) -> Iterator[tuple[int, Any]]:
    return enumerate(_parsed(content, source))


def _parsed(text: str | bytes, place: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{place} is not whole JSON: {error}") from None


def _compact(cells: list[Any]) -> Any:
    """An Arrow array if the cells are of one type, and otherwise the list."""
    column = column_of(cells)
    return cells if isinstance(column, Mixed) else column


def _joined(parts: list[Any]) -> Any:
    if len({getattr(part, "type", None) for part in parts}) == 1 and not isinstance(parts[0], list):
        return require("pyarrow", "tables").chunked_array(parts)
    return column_of(
        [cell for part in parts for cell in (part if isinstance(part, list) else part.to_pylist())]
    )
