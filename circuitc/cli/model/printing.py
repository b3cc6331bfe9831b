"""Results as lines for people, as JSON and as CSV."""

import csv
import io
import json
import re
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import Any

_HIDDEN_WHEN_ZERO = ("added_rows", "dry_run", "hashed_ids", "replaced_rows", "ridge")
_MOST_ADDED_IDS = 10  # for people; JSON has them all


def show(arguments: Namespace, result: dict[str, Any]) -> None:
    print(json.dumps(result) if arguments.json else as_lines(result))


def as_lines(result: dict[str, Any]) -> str:
    lines = []
    for key, value in result.items():
        if value in (None, []) or (key in _HIDDEN_WHEN_ZERO and not value):
            continue
        if key == "rows" and not value and result.get("added"):  # it counts removed rows
            continue
        if key == "added" and len(value) > _MOST_ADDED_IDS:
            lines.append(
                f"{key:<16} {_word(value[:_MOST_ADDED_IDS])} and {len(value) - _MOST_ADDED_IDS:,} more"
            )
        elif key == "columns":
            lines += [f"{'column':<16} {_word(name)}: {kind}" for name, kind in value.items()]
        elif key == "erasure_owed" and value:
            lines.append(f"{'erasure owed':<16} yes: complete it with `circuitc model rebuild`")
        else:
            lines.append(f"{key.replace('_', ' '):<16} {_word(value)}")
    return "\n".join(lines)


def _word(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{_word(key)} {_word(entry)}" for key, entry in value.items())
    if isinstance(value, list):
        return ", ".join(map(_word, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return text if text.isprintable() else repr(text)


def as_csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def as_grid(rows: Sequence[dict[str, Any]]) -> str:
    """Aligned columns, without those that are empty throughout."""
    keys = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    cells = [[key.replace("_", " ") for key in keys], *([_word(row[key]) for key in keys] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)


def _inert(cell: Any) -> Any:
    """Keep a spreadsheet from reading text as a formula."""
    risky = (
        isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) and not re.fullmatch(r"[+-][\d.]+", cell)
    )
    return f"'{cell}" if risky else cell
