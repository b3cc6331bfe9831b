"""The store's weights and receipts.

A receipt is kept for ever, so it holds no figure that depends on the rows. Those of the present release lie
beside the weights, and the next release overwrites them. Each receipt's hash covers the one before it.
"""

import hmac
import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from circuitc.removal.accounting.account import State
from circuitc.removal.store.database import DamageError, Database
from circuitc.removal.store.description import Description

_WEIGHTS, _FIGURES = 0, 1
_PRIVATE = ("spent", "budget", "noise_scale", "bounds")
_NOT_KEPT = ("unknown", "lookalikes", "dry_run", "draws", "skipped")


class Figures(NamedTuple):
    spent: float
    budget: float
    noise_scale: float
    draws: int  # from a seed
    revision: int  # counts the changes, so that another process knows to read again
    release: int  # the number of the receipt that made the present release
    erasure_owed: bool  # whether the working state still bears the trace of removed rows
    rows: int
    removed_ids: int
    seal: int = 0  # the checksum of the last receipt and of the exports


def figures(database: Database) -> Figures:
    now = Figures(*np.frombuffer(database.get("weights", _FIGURES), "<f8").tolist())
    whole: dict[str, Any] = {name: int(getattr(now, name)) for name in Figures._fields[3:]}
    return now._replace(**{**whole, "erasure_owed": bool(now.erasure_owed)})


def state(database: Database, width: int) -> State:
    weights = np.frombuffer(database.get("weights", _WEIGHTS), "<f8").reshape(3, -1, width).copy()
    now = figures(database)
    return State(weights[0], weights[1], weights[2], now.spent, now.budget, now.noise_scale)


def write_state(database: Database, state: State, anew: bool = False) -> None:
    """Overwrite the weights; or with `anew`, put in others that may have another shape."""
    if anew:
        database.renew("weights")
    weights = np.array([state.released, state.working, state.perturbation], "<f8")
    database.put("weights", _WEIGHTS, weights.tobytes())


def write_figures(database: Database, figures: Figures) -> None:
    """The last step of every change."""
    database.put("weights", _FIGURES, np.array(figures._replace(seal=_seal(database)), "<f8").tobytes())


def require_sealed(database: Database) -> None:
    if figures(database).seal != _seal(database):
        raise DamageError(database.path, "its last receipt or its count of exports fails its checksum")


def _seal(database: Database) -> int:
    last = database.execute("SELECT number, json FROM receipts ORDER BY number DESC").fetchone()
    return zlib.crc32(
        json.dumps([last, database.column("SELECT receipt FROM exports ORDER BY 1")], default=repr).encode()
    )


def record(database: Database, receipt: Mapping[str, Any], described: Description) -> int:
    """Keep what is public of a receipt, and give its number."""
    entry = {
        name: None if name in _PRIVATE else value for name, value in receipt.items() if name not in _NOT_KEPT
    }
    if described.options.accounting == "paper" and entry["event"] in ("remove", "add", "update", "replay"):
        entry["retrained"] = None  # it tells that the rows were costly ones
    return append(database, entry, described.key)


def append(database: Database, entry: Mapping[str, Any], key: str) -> int:
    last = database.column("SELECT json FROM receipts ORDER BY number DESC LIMIT 1")
    text = json.dumps({**entry, "hash": _link(json.loads(last[0])["hash"] if last else "", entry, key)})
    return database.execute("INSERT INTO receipts (json) VALUES (?)", text).lastrowid or 0


def _link(before: str, entry: Mapping[str, Any], key: str) -> str:
    """It is keyed, so that a person who is handed one cannot test guesses at who else was removed."""
    public = {name: value for name, value in entry.items() if name not in (*_PRIVATE, "hash")}
    text = f"receipt {before} {json.dumps(public, sort_keys=True)}"
    return hmac.digest(bytes.fromhex(key), text.encode(), "sha256").hex()


def first_broken(receipts: Sequence[Any], key: str) -> int | None:
    """The number of the first receipt that does not follow from those before it."""
    before = ""
    for number, entry in enumerate(receipts, 1):
        if not isinstance(entry, dict) or entry.get("hash") != (before := _link(before, entry, key)):
            return number
    return None


def _entry(text: Any) -> dict[str, Any]:
    """A damaged one is empty, which breaks the chain."""
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError):
        return {}


def receipts(database: Database, key: str) -> list[dict[str, Any]]:
    entries = list(map(_entry, database.column("SELECT json FROM receipts ORDER BY number")))
    if number := first_broken(entries, key):
        raise DamageError(database.path, f"the chain of receipts breaks at number {number}")
    return [*entries[:-1], last_receipt(database)]


def last_receipt(database: Database) -> dict[str, Any]:
    now, receipt = (
        figures(database),
        json.loads(database.value("SELECT json FROM receipts ORDER BY number DESC")),
    )
    return {**receipt, "spent": now.spent, "budget": now.budget, "noise_scale": now.noise_scale}


def checked_receipt(database: Database, number: int, key: str) -> dict[str, Any]:
    query = "SELECT json FROM receipts WHERE number IN (?, ?) ORDER BY number"
    before, entry = [{}, {}, *map(_entry, database.column(query, number - 1, number))][-2:]
    if entry.get("hash") != _link(before.get("hash", ""), entry, key):
        raise DamageError(database.path, f"the chain of receipts breaks at number {number}")
    return entry


def requested(receipt: Mapping[str, Any]) -> list[str]:
    """The ids whose deletion a receipt records."""
    return [*receipt["ids"], *receipt.get("remembered", ())]


def arrivals(receipt: Mapping[str, Any]) -> int:
    """How many row numbers a request used up. An update's rows keep those that they had."""
    return 0 if receipt["event"] == "update" else receipt["added_rows"] + receipt.get("skipped_rows", 0)


def removed(receipts: Iterable[Mapping[str, Any]]) -> dict[str, int]:
    """The ids that are removed now, each with the number of its receipt."""
    numbers: dict[str, int] = {}
    for number, receipt in enumerate(receipts, 1):
        for id_ in numbers.keys() & receipt["added"]:
            del numbers[id_]
        numbers.update(dict.fromkeys(requested(receipt), number))
    return numbers


def exported(database: Database, key: str) -> dict[str, Any]:
    """The guarantee of all the exported releases together, by adding up theirs."""
    entries = [
        checked_receipt(database, number, key) for number in database.column("SELECT receipt FROM exports")
    ]
    return {
        "exported_releases": len(entries),
        "composed_epsilon": sum((entry["epsilon"] for entry in entries), 0.0),
        "composed_delta": min(1.0, sum((entry["delta"] for entry in entries), 0.0)),
    }
