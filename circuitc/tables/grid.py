"""Rows of cells as a spreadsheet shows them: finding the header, and naming the columns."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from circuitc.ir.errors import FormatError
from circuitc.tables.table import as_text, folded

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
        elif not _is_filler(list(map(as_text, values.to_pylist()))):
            raise FormatError(f"{source}: column {position + 1} has values but no name; give it one")
    return named


def _is_filler(cells: list[str]) -> bool:
    return not any(cells) or any(cells == [str(i + first) for i in range(len(cells))] for first in (0, 1))
