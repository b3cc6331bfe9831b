"""Bringing a store of version 1 or 2 up to date. Its release, rows, ids and receipts all stay."""

import dataclasses
import itertools
import json
import sqlite3
from typing import Any

import numpy as np
from scipy import sparse

from circuitc.removal.accounting.account import State
from circuitc.removal.model.problem import Examples
from circuitc.removal.store import ledger
from circuitc.removal.store.database import PAGE, VERSION, Database, ReadOnlyError
from circuitc.removal.store.description import Description
from circuitc.removal.store.records import Records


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
        described = Description(**json.loads(database.value("SELECT json FROM description")))
        receipts = list(map(json.loads, database.column("SELECT json FROM receipts ORDER BY number")))
        removed = set(database.column("SELECT id FROM removed"))
        weights = _array(database, "weights", 0, described.full_width).reshape(3, -1, described.full_width)
        if version == 1:
            ids = database.column("SELECT id FROM owners ORDER BY row")
            parts = [_rows_of_version_1(database, ids, removed, described.width)]
            figures = _figures_of_version_1(described, receipts)
            for receipt in receipts:
                receipt.update(added=[], added_rows=len(ids) if receipt["event"] == "fit" else 0, caveats=[])
            numbered = described.id is None and ids == list(map(str, range(len(ids))))
            described = dataclasses.replace(described, numbered=numbered, uncounted_releases=len(receipts))
            database.renew("exports")
        else:
            parts, figures = (
                _rows_of_version_2(database, described),
                _array(database, "weights", 1, 7)[0].tolist(),
            )
        if set(ledger.removed(receipts)) != removed:
            raise sqlite3.DatabaseError("the receipts and the list of removed ids differ")
        for table in ("owners", "removed"):
            database.execute(f"DROP TABLE {table}")
        database.renew("blocks", "receipts")
        for part in parts:
            Records(database).append(part)
        for receipt in receipts:
            if version == 1:
                ledger.record(database, receipt, described)
            else:
                ledger.append(database, receipt, described.key)
        described.write(database)
        ledger.write_state(database, State(weights[0], weights[1], weights[2], *figures[:3]), anew=True)
        counts = [sum(len(part.ids) for part in parts), len(removed)]
        ledger.write_figures(database, ledger.Figures(*figures, *counts))
        database.execute(f"PRAGMA user_version = {VERSION}")


def _array(database: Database, table: str, number: int, width: int = 1) -> np.ndarray:
    """Both versions kept arrays of float64 after a page of padding, without a checksum."""
    data = database.value(f"SELECT data FROM {table} WHERE number = ?", number)
    if len(data) <= PAGE or (len(data) - PAGE) % (8 * width):
        raise sqlite3.DatabaseError(f"an array in {table} has the wrong size")
    return np.frombuffer(data, "<f8", offset=PAGE).reshape(-1, width)


def _rows_of_version_1(database: Database, ids: list[str], removed: set[str], width: int) -> Examples:
    """A record was a row's features and its target, and a removed one kept its place."""
    numbers = database.column("SELECT number FROM blocks ORDER BY number")
    rows = np.concatenate([_array(database, "blocks", number, width + 1) for number in numbers])
    if len(rows) != len(ids):
        raise sqlite3.DatabaseError("the rows and their ids differ in number")
    rows = rows[[id_ not in removed for id_ in ids]]
    return Examples(rows[:, :-1], rows[:, -1], [id_ for id_ in ids if id_ not in removed], np.ones(len(rows)))


def _figures_of_version_1(described: Description, receipts: list[dict[str, Any]]) -> list[Any]:
    """The first seven of `ledger.Figures`, which are those that version 2 had."""
    last = receipts[-1]
    draws = 0 if described.seed is None else last["draws"]
    sizes = last["spent"], last["budget"], last["noise_scale"]
    return [*sizes, draws, len(receipts), len(receipts), last["event"] == "remove"]


def _rows_of_version_2(database: Database, described: Description) -> list[Examples]:
    """A record was a row's values, if they were sparse their columns, its target and its weight."""
    query = "SELECT block, id, start, size FROM owners WHERE id NOT IN (SELECT id FROM removed) ORDER BY 1, 3"
    parts = []
    for number, places in itertools.groupby(database.execute(query).fetchall(), lambda place: place[0]):
        block, (_, ids, starts, sizes) = _array(database, "blocks", number).ravel(), zip(*places)
        records = [block[start : start + size] for start, size in zip(starts, sizes)]
        try:
            features = _features_of_version_2([record[:-2] for record in records], described)
            targets, weights = np.transpose([record[-2:] for record in records])
        except ValueError as error:
            raise sqlite3.DatabaseError(f"the rows and their ids do not match: {error}") from None
        parts.append(Examples(features, targets, ids, weights))
    return parts


def _features_of_version_2(records: list[np.ndarray], described: Description) -> Any:
    if not described.sparse:
        return np.reshape(records, (len(records), described.width))
    values, columns = np.hstack([record.reshape(2, -1) for record in records])
    starts = np.cumsum([0, *(len(record) // 2 for record in records)])
    features = sparse.csr_array((values, columns.astype(int), starts), (len(records), described.width))
    features.check_format()
    return features
