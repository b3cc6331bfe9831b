"""The store's file format and its transactions.

SQLite may leave stale copies of a record behind when it rebalances a tree, even with `secure_delete`. It
never moves overflow pages. So whatever must be erasable lies in blobs that start with a page of padding,
which pushes the rest onto overflow pages, and is only ever overwritten in place.
"""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from circuitc.ir.errors import CircuitError, FormatError, InputError

APPLICATION_ID = int.from_bytes(b"ccrm")
VERSION = 1
PAGE = 4096
_BLOCK_BYTES = 1 << 20
_WAIT_SECONDS = 600

_SCHEMA = (
    "CREATE TABLE description (json TEXT NOT NULL)",
    # Little-endian float64. In `blocks` a record is a row's features and then its target.
    "CREATE TABLE blocks (number INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE weights (number INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE owners (row INTEGER PRIMARY KEY, id TEXT NOT NULL)",
    "CREATE INDEX rows_by_id ON owners (id)",
    "CREATE TABLE receipts (number INTEGER PRIMARY KEY, json TEXT NOT NULL)",
    "CREATE TABLE removed (id TEXT PRIMARY KEY, receipt INTEGER NOT NULL)",
)


class StoreError(CircuitError, OSError):
    """The store could not be read or written. It is as it was before."""


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise InputError(f"there is no store at {path}; make one with `circuitc model fit`")
        with self._translating():
            uri = f"{path.resolve().as_uri()}?mode=rw"
            self.connection = sqlite3.connect(uri, _WAIT_SECONDS, isolation_level=None, uri=True)
            # A commit deletes the rollback journal with its old pages. A write-ahead log would linger.
            for pragma in (
                "secure_delete = ON",
                "synchronous = EXTRA",
                "temp_store = MEMORY",
                "trusted_schema = OFF",
            ):
                self.connection.execute(f"PRAGMA {pragma}")

    @classmethod
    @contextlib.contextmanager
    def creating(cls, path: Path) -> Iterator["Database"]:
        """A new file, for its owner alone, that is a store once the block has ended."""
        require_free(path)
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        try:
            with contextlib.closing(cls(path)) as database:
                database.connection.execute(f"PRAGMA page_size = {PAGE}")
                database.connection.execute("PRAGMA auto_vacuum = NONE")
                with database._transaction("IMMEDIATE"):
                    marks = (f"PRAGMA application_id = {APPLICATION_ID}", f"PRAGMA user_version = {VERSION}")
                    for statement in (*marks, *_SCHEMA):
                        database.connection.execute(statement)
                    yield database
        except BaseException:
            for leftover in (path, Path(f"{path}-journal")):
                leftover.unlink(missing_ok=True)
            raise

    def close(self) -> None:
        self.connection.close()

    @contextlib.contextmanager
    def transaction(self, write: bool = False) -> Iterator[None]:
        """Writers take turns, each waiting for the one before."""
        if write:
            with self.transaction():  # a foreign file is refused before anything is written to it
                pass
            with self._translating():
                self.connection.execute("PRAGMA journal_mode = DELETE")
        with self._transaction("IMMEDIATE" if write else "DEFERRED"):
            if self.value("PRAGMA application_id") != APPLICATION_ID:
                raise FormatError(f"{self.path} is not a circuitc model store, or its fit did not finish")
            if (version := self.value("PRAGMA user_version")) != VERSION:
                raise FormatError(
                    f"{self.path} is a model store of version {version}; this circuitc reads {VERSION}"
                )
            yield

    @contextlib.contextmanager
    def _transaction(self, kind: str) -> Iterator[None]:
        with self._translating():
            self.connection.execute(f"BEGIN {kind}")
            try:
                yield
                self.connection.execute("COMMIT")
            finally:
                self.connection.rollback()

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise StoreError(f"{self.path}: {error}; the store is unchanged") from None
        except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
            raise FormatError(f"{self.path} is damaged, or is not a circuitc model store: {error}") from None

    def value(self, query: str, *parameters: Any) -> Any:
        found = self.connection.execute(query, parameters).fetchone()
        if found is None:
            raise sqlite3.DatabaseError("a record is missing")
        return found[0]

    def column(self, query: str, *parameters: Any) -> list[Any]:
        return [value for (value,) in self.connection.execute(query, parameters)]

    def description(self) -> dict[str, Any]:
        return json.loads(self.value("SELECT json FROM description"))

    def last_receipt(self) -> dict[str, Any]:
        return json.loads(self.value("SELECT json FROM receipts ORDER BY number DESC"))

    def add_array(self, table: str, number: int, array: np.ndarray) -> None:
        data = bytes(PAGE) + array.astype("<f8").tobytes()
        self.connection.execute(f"INSERT INTO {table} VALUES (?, ?)", (number, data))

    def read_array(self, table: str, number: int, width: int) -> np.ndarray:
        data = self.value(f"SELECT data FROM {table} WHERE number = ?", number)
        if len(data) <= PAGE or (len(data) - PAGE) % (8 * width):
            raise sqlite3.DatabaseError(f"an array in {table} has the wrong size")
        return np.frombuffer(data, "<f8", offset=PAGE).reshape(-1, width)

    def overwrite(self, table: str, number: int, first_row: int, array: np.ndarray) -> None:
        with self.connection.blobopen(table, "data", number) as blob:
            blob.seek(PAGE + 8 * first_row * array.shape[-1])
            blob.write(array.astype("<f8").tobytes())

    def records(self, width: int) -> tuple[np.ndarray, list[str], np.ndarray]:
        """Every record, erased ones too; each one's id; and whether it remains."""
        ids = self.column("SELECT id FROM owners ORDER BY row")
        removed = set(self.column("SELECT id FROM removed"))
        records, size = np.empty((len(ids), width)), block_rows(width)
        for start in range(0, len(ids), size):
            block = self.read_array("blocks", start // size, width)
            if len(block) != len(records[start : start + size]):
                raise sqlite3.DatabaseError("the rows and their ids differ in number")
            records[start : start + size] = block
        return records, ids, np.array([id_ not in removed for id_ in ids])


def block_rows(width: int) -> int:
    return max(1, _BLOCK_BYTES // (8 * width))


def require_free(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and may hold receipts; delete it or choose another name")
