"""The store's weights and receipts.

A receipt is kept for ever, so it holds no figure that depends on the rows. Those of the present release lie
beside the weights, and the next release overwrites them.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from circuitc.removal.accounting.account import State
from circuitc.removal.store.database import Database

_WEIGHTS, _FIGURES = 0, 1
_PRIVATE = ("spent", "budget", "noise_scale", "bounds")
_NOT_KEPT = ("unknown", "lookalikes", "dry_run", "draws")


class Figures(NamedTuple):
    spent: float
    budget: float
    noise_scale: float
    draws: int  # from a seed
    revision: int  # counts the changes, so that another process knows to read again
    release: int  # the number of the receipt that made the present release
    erasure_owed: bool  # whether the working state still bears the trace of removed rows


def figures(database: Database) -> Figures:
    spent, budget, scale, *counts, owed = database.read_array("weights", _FIGURES, len(Figures._fields))[
        0
    ].tolist()
    draws, revision, release = map(int, counts)
    return Figures(spent, budget, scale, draws, revision, release, bool(owed))


def state(database: Database, width: int) -> State:
    released, working, perturbation = (
        database.read_array("weights", _WEIGHTS, width).reshape(3, -1, width).copy()
    )
    now = figures(database)
    return State(released, working, perturbation, now.spent, now.budget, now.noise_scale)


def write(database: Database, state: State, figures: Figures, anew: bool = False) -> None:
    """Overwrite the weights; or with `anew`, put in others that may have another shape."""
    weights = [state.released, state.working, state.perturbation]
    if anew:
        database.renew("weights")
        database.add_array("weights", _WEIGHTS, np.array(weights))
        database.add_array("weights", _FIGURES, np.array(figures))
    else:
        changing = weights if state.perturbation.any() else weights[:2]
        database.overwrite("weights", _WEIGHTS, 0, np.array(changing))
        database.overwrite("weights", _FIGURES, 0, np.array(figures))


def record(database: Database, receipt: Mapping[str, Any], accounting: str) -> int:
    """Keep what is public of a receipt, and give its number."""
    entry = {
        name: None if name in _PRIVATE else value for name, value in receipt.items() if name not in _NOT_KEPT
    }
    if accounting == "paper" and entry["event"] in ("remove", "add"):
        entry["retrained"] = None  # it tells that the rows were costly ones
    return database.execute("INSERT INTO receipts (json) VALUES (?)", json.dumps(entry)).lastrowid or 0


def receipts(database: Database) -> list[dict[str, Any]]:
    older = database.column("SELECT json FROM receipts ORDER BY number")[:-1]
    return [*map(json.loads, older), last_receipt(database)]


def last_receipt(database: Database) -> dict[str, Any]:
    now, receipt = (
        figures(database),
        json.loads(database.value("SELECT json FROM receipts ORDER BY number DESC")),
    )
    return {**receipt, "spent": now.spent, "budget": now.budget, "noise_scale": now.noise_scale}


def exported(database: Database) -> dict[str, Any]:
    """The guarantee of all the exported releases together, by adding up theirs."""
    query = "SELECT json FROM exports JOIN receipts ON number = receipt"
    entries = list(map(json.loads, database.column(query)))
    return {
        "exported_releases": len(entries),
        "composed_epsilon": sum((entry["epsilon"] for entry in entries), 0.0),
        "composed_delta": min(1.0, sum((entry["delta"] for entry in entries), 0.0)),
    }
