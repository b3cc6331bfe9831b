"""Files of ids, and the file of the key that hashes them."""

import re
import sys
from pathlib import Path

from circuitc.ir.errors import InputError
from circuitc.removal.store.store import ModelStore
from circuitc.tables.decoding import decode
from circuitc.tables.reading import is_binary_table, parse_table
from circuitc.tables.table import folded

_HEADER_LINES = 10


def read_key(path: Path | None) -> bytes | None:
    return None if path is None else path.read_bytes().rstrip(b"\r\n")


def read_ids(source: str, store: ModelStore) -> list[str]:
    """A table's id column if it has one, and otherwise a whole line for each id."""
    content = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    numbered = store.description.numbered
    name = "row" if numbered else store.description.id or "id"
    if is_binary_table(content):
        table = parse_table(content, source, [name])
        if numbered and name not in table:
            raise _not_row_numbers(source, table.names[0])
        return table.text(name)
    lines = [line.strip() for line in decode(content, source).rstrip("\x1a").splitlines() if line.strip()]
    ids = [line[1:-1].replace('""', '"') if re.fullmatch('".*"', line) else line for line in lines]
    for position, line in enumerate(lines[:_HEADER_LINES]):
        if folded(name) in (folded(cell.strip(' "')) for cell in re.split("[,;\t|]", line)):
            if lost := [id_ for id_ in ids[:position] if id_ in store]:
                raise InputError(
                    f"{source}: the id {lost[0]!r} comes before the header {line!r}; move one of them"
                )
            return parse_table(content, source, [name]).text(name)
    if numbered and (strangers := [id_ for id_ in ids if not id_.isdecimal() and id_ not in store]):
        raise _not_row_numbers(source, strangers[0])
    return ids


def _not_row_numbers(source: str, found: str) -> InputError:
    return InputError(
        f"{source} holds {found!r}, but the store was fitted without --id, so its ids are row numbers, "
        "and these may be other rows' numbers; nothing was changed. Fit again with --id, or if they are row "
        "numbers, call their column 'row'"
    )
