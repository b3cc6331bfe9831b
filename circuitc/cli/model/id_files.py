"""Files of ids, and the file of the key that hashes them."""

import re
import sys
from pathlib import Path

from circuitc.ir.errors import InputError
from circuitc.removal.store.store import ModelStore
from circuitc.tables.decoding import decode
from circuitc.tables.json_rows import is_json
from circuitc.tables.reading import is_binary_table, parse_table, read_table, unpacked
from circuitc.tables.table import folded, is_rounded

_HEADER_LINES = 10
_DELIMITER = re.compile("[,;\t|]")


def read_key(path: Path | None) -> bytes | None:
    return None if path is None else path.read_bytes().rstrip(b"\r\n")


def read_ids(source: str, store: ModelStore, remember: bool) -> list[str]:
    """A table's id column if it has one, and otherwise a whole line for each id.

    A line of several cells is no id to `remember`, since the person's rows would never match it.
    """
    is_folder = source != "-" and Path(source).is_dir()
    content = b"" if is_folder else sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    content = unpacked(content, source)
    numbered = store.description.numbered
    name = "row" if numbered else store.description.id or "id"
    if is_folder or is_binary_table(content) or is_json(decode(content, source).encode(errors="replace")):
        table = read_table(source) if is_folder else parse_table(content, source, [name])
        if numbered and name not in table:
            raise _not_row_numbers(source, table.names[0])
        return table.ids(name, missing=False)
    lines = [line.strip() for line in decode(content, source).rstrip("\x1a").splitlines() if line.strip()]
    ids = [line[1:-1].replace('""', '"') if re.fullmatch('".*"', line) else line for line in lines]
    for position, line in enumerate(lines[:_HEADER_LINES]):
        if folded(name) in (folded(cell.strip(' "')) for cell in _DELIMITER.split(line)):
            if lost := [id_ for id_ in ids[:position] if id_ in store]:
                raise InputError(
                    f"{source}: the id {lost[0]!r} comes before the header {line!r}; move one of them"
                )
            return parse_table(content, source, [name]).ids(name, missing=False)
    if numbered and (strangers := [id_ for id_ in ids if not id_.isdecimal() and id_ not in store]):
        raise _not_row_numbers(source, strangers[0])
    for id_ in ids:
        cells = [cell.strip(' "') for cell in _DELIMITER.split(id_)]
        if (len(cells) > 1 or is_rounded(id_)) and not _is_known(id_, store):
            if len(cells) == 1:
                raise InputError(f"{source}: {id_!r} has lost its last digits; export the ids as text")
            if remember or any(_is_known(cell, store) for cell in cells):
                raise InputError(
                    f"{source}: the line {id_!r} has several cells; keep only the ids, or add a header that "
                    f"calls their column {name!r}. Nothing was changed"
                )
    return ids


def _is_known(id_: str, store: ModelStore) -> bool:
    """Whether the id has rows, or was removed."""
    try:
        return id_ in store or bool(store.receipt_for(id_))
    except InputError:
        return False


def _not_row_numbers(source: str, found: str) -> InputError:
    return InputError(
        f"{source} holds {found!r}, but the store was fitted without --id, so its ids are row numbers, "
        "and these may be other rows' numbers; nothing was changed. Fit again with --id, or if they are row "
        "numbers, call their column 'row'"
    )
