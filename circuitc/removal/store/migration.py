"""Bringing a store of version 1 up to date. Its release, rows, ids and receipts all stay."""

import dataclasses
import json
import sqlite3

import numpy as np

from circuitc.removal.accounting.account import State
from circuitc.removal.model.problem import Examples
from circuitc.removal.store import ledger, records
from circuitc.removal.store.database import VERSION, Database, ReadOnlyError
from circuitc.removal.store.description import Description


def bring_up_to_date(database: Database) -> None:
    with database.transaction() as version:
        if version == VERSION:
            return
    try:
        _migrate(database)
    except ReadOnlyError:
        database.move_to_memory()
        _migrate(database)
        database.execute("PRAGMA query_only = ON")


def _migrate(database: Database) -> None:
    with database.transaction(write=True) as version:
        if version == VERSION:  # another process came first
            return
        described = Description.read(database)
        ids = database.column("SELECT id FROM owners ORDER BY row")
        receipts = list(map(json.loads, database.column("SELECT json FROM receipts ORDER BY number")))
        records.rewrite(database, _remaining_rows(database, ids, described.width))
        _move_the_ledger(database, described, receipts, len(ids))
        numbered = described.id is None and ids == list(map(str, range(len(ids))))
        dataclasses.replace(described, numbered=numbered, uncounted_releases=len(receipts)).write(database)
        database.execute(f"PRAGMA user_version = {VERSION}")


def _remaining_rows(database: Database, ids: list[str], width: int) -> Examples:
    """A record was a row's features and its target, and a removed one kept its place."""
    removed = set(database.column("SELECT id FROM removed"))
    numbers = database.column("SELECT number FROM blocks ORDER BY number")
    rows = np.concatenate([database.read_array("blocks", number, width + 1) for number in numbers])
    if len(rows) != len(ids):
        raise sqlite3.DatabaseError("the rows and their ids differ in number")
    rows = rows[[id_ not in removed for id_ in ids]]
    return Examples(rows[:, :-1], rows[:, -1], [id_ for id_ in ids if id_ not in removed], np.ones(len(rows)))


def _move_the_ledger(database: Database, described: Description, receipts: list[dict], rows: int) -> None:
    last, width = receipts[-1], described.width + described.options.fit_intercept
    released, working, perturbation = database.read_array("weights", 0, width).reshape(3, -1, width)
    state = State(released, working, perturbation, last["spent"], last["budget"], last["noise_scale"])
    figures = ledger.Figures(
        state.spent,
        state.budget,
        state.noise_scale,
        draws=0 if described.seed is None else last["draws"],
        revision=len(receipts),
        release=len(receipts),
        erasure_owed=last["event"] == "remove",
    )
    ledger.write(database, state, figures, anew=True)
    database.renew("receipts", "exports")
    for receipt in receipts:
        added = {"added": [], "added_rows": rows if receipt["event"] == "fit" else 0, "caveats": []}
        ledger.record(database, {**receipt, **added}, described.options.accounting)
