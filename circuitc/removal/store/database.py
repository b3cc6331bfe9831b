"""The store's file and its transactions.

SQLite may leave stale copies of a record behind when it rebalances a tree, even with `secure_delete`. It
leaves none of an overflow page. So whatever must be erasable lies in blobs that start with a page of padding,
which pushes the rest onto overflow pages. Anything else is erased by dropping its whole table.
A checksum follows the padding, so it is erased with what it covers.
"""

import contextlib
import json
import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from circuitc.ir.errors import CircuitError, FormatError, InputError

APPLICATION_ID = int.from_bytes(b"ccrm")
VERSION = 3
PAGE = 4096
_WAIT_SECONDS = 600
# A commit deletes the rollback journal with its old pages. A write-ahead log would linger.
_PRAGMAS = (
    "secure_delete = ON",
    "synchronous = EXTRA",
    "fullfsync = ON",  # macOS leaves a plain sync in the drive's cache
    "temp_store = MEMORY",
    "trusted_schema = OFF",
)
# Errors that stop a commit before it takes effect. Any other may have come after.
_BEFORE_COMMIT = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_BUSY}

_TABLES = {
    "description": "(number INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    "blocks": "(number INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    "weights": "(number INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    "receipts": "(number INTEGER PRIMARY KEY, json TEXT NOT NULL)",
    "exports": "(receipt INTEGER PRIMARY KEY)",
}
_PARTS = {
    "description": "its settings have",
    "blocks": "block {} of its rows has",
    "weights": "its weights have",
}
_CHECKSUM_BYTES = 8  # so that the numbers after it are aligned
LARGEST_BLOB = 10**9 - 2 * PAGE  # SQLite's limit


class StoreError(CircuitError, OSError):
    """The store could not be read or written. The message says whether it may have changed."""


class ReadOnlyError(StoreError):
    """The file or its folder cannot be written."""


class DamageError(FormatError):
    """Some part of a store is not as it was written."""

    def __init__(self, path: Path, fault: str) -> None:
        super().__init__(path, fault)
        self.path, self.fault = path, fault

    def __str__(self) -> str:
        return (
            f"{self.path} is damaged: {self.fault}. Nothing was changed. Restore a backup, and bring the "
            "later removals over to it with `circuitc model replay`"
        )


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise InputError(f"there is no store at {path}; make one with `circuitc model fit`")
        self.closed = self._has_written = False
        self.changes = 0  # counts the writes, whether or not they were committed
        self._thread = threading.get_ident()
        with self._translating():
            uri = f"{path.resolve().as_uri()}?mode=rw"
            self.connection = sqlite3.connect(uri, timeout=0, isolation_level=None, uri=True)
            for pragma in _PRAGMAS:
                self.execute(f"PRAGMA {pragma}")

    @classmethod
    @contextlib.contextmanager
    def creating(cls, path: Path) -> Iterator["Database"]:
        """A new file, for its owner alone, that is a store once the block has ended."""
        require_free(path)
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        try:
            with contextlib.closing(cls(path)) as database:
                with database._translating():
                    database.execute(f"PRAGMA page_size = {PAGE}")
                    database.execute("PRAGMA auto_vacuum = FULL")  # free pages would measure the removed rows
                with database._transaction("IMMEDIATE"):
                    database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                    database.execute(f"PRAGMA user_version = {VERSION}")
                    database.renew(*_TABLES)
                    yield database
        except BaseException:
            for leftover in (path, Path(f"{path}-journal")):
                leftover.unlink(missing_ok=True)
            raise

    def close(self) -> None:
        if not self.closed:
            self._require_usable()
            self.connection.close()
            self.closed = True

    def move_to_memory(self) -> None:
        """Go on with a copy that is never saved."""
        copy = sqlite3.connect(":memory:", isolation_level=None)
        with self._translating(), contextlib.closing(self.connection):
            self.connection.backup(copy)
        self.connection = copy

    @contextlib.contextmanager
    def transaction(self, write: bool = False) -> Iterator[int]:
        """Gives the format's version. Writers take turns, each waiting for the one before."""
        if write and not self._has_written:
            with self.transaction():  # a foreign file is refused before anything is written to it
                pass
            with self._translating():
                self.execute("PRAGMA journal_mode = DELETE")
            self._has_written = True
        with self._transaction("IMMEDIATE" if write else "DEFERRED"):
            if self.value("PRAGMA application_id") != APPLICATION_ID:
                raise FormatError(f"{self.path} is not a circuitc model store, or its fit did not finish")
            if not 1 <= (version := self.value("PRAGMA user_version")) <= VERSION:
                raise FormatError(
                    f"{self.path} is a model store of version {version}; this circuitc reads up to {VERSION}"
                )
            yield version

    @contextlib.contextmanager
    def _transaction(self, kind: str) -> Iterator[None]:
        self._require_usable()
        with self._translating():
            try:
                self.execute(f"BEGIN {kind}")
                yield
                self._commit()
            finally:
                self.connection.rollback()

    def _commit(self) -> None:
        try:
            self.execute("COMMIT")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode in _BEFORE_COMMIT:
                raise
            raise StoreError(
                f"{self.path}: {error} while committing, so the outcome is unknown: the request took effect "
                "wholly or not at all. It is safe to retry a removal; before adding again, look at the status"
            ) from None

    def _require_usable(self) -> None:
        if self.closed:
            raise StoreError(f"the store {self.path} is closed; open it again")
        if threading.get_ident() != self._thread:
            raise StoreError(f"the store {self.path} was opened in another thread; open one in each thread")

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            read_only = _primary_code(error) in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)
            kind = ReadOnlyError if read_only else StoreError
            raise kind(f"{self.path}: {error}; the store is unchanged") from None
        except (sqlite3.DatabaseError, json.JSONDecodeError, UnicodeDecodeError) as error:
            raise FormatError(f"{self.path} is damaged, or is not a circuitc model store: {error}") from None

    def execute(self, statement: str, *parameters: Any) -> sqlite3.Cursor:
        """Waits for other processes here, since SQLite's own waiting cannot be interrupted."""
        deadline, pause = time.monotonic() + _WAIT_SECONDS, 0.001
        while True:
            try:
                return self.connection.execute(statement, parameters)
            except sqlite3.OperationalError as error:
                if _primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            time.sleep(pause)
            pause = min(2 * pause, 0.05)

    def value(self, query: str, *parameters: Any) -> Any:
        found = self.execute(query, *parameters).fetchone()
        if found is None:
            raise sqlite3.DatabaseError("a record is missing")
        return found[0]

    def column(self, query: str, *parameters: Any) -> list[Any]:
        return [value for (value,) in self.execute(query, *parameters)]

    def renew(self, *tables: str) -> None:
        """Make tables empty, with zeros over every page that they had."""
        self.changes += 1
        for table in tables:
            self.execute(f"DROP TABLE IF EXISTS {table}")
            self.execute(f"CREATE TABLE {table} {_TABLES[table]}")

    def put(self, table: str, number: int, content: bytes) -> None:
        data, self.changes = _checksum(table, number, content) + content, self.changes + 1
        if self.column(f"SELECT length(data) FROM {table} WHERE number = ?", number) == [PAGE + len(data)]:
            with self.connection.blobopen(table, "data", number) as blob:
                blob.seek(PAGE)
                blob.write(data)
        else:
            self.execute(f"INSERT OR REPLACE INTO {table} VALUES (?, ?)", number, bytes(PAGE) + data)

    def get(self, table: str, number: int) -> memoryview:
        found = self.column(f"SELECT CAST(data AS BLOB) FROM {table} WHERE number = ?", number)
        data = memoryview(found[0] if found and found[0] else b"")[PAGE:]
        if data[:_CHECKSUM_BYTES] != _checksum(table, number, data[_CHECKSUM_BYTES:]):
            raise DamageError(self.path, f"{_PARTS[table].format(number)} a wrong checksum")
        return data[_CHECKSUM_BYTES:]


def _checksum(table: str, number: int, content: bytes | memoryview) -> bytes:
    """It covers the content's place too."""
    return zlib.crc32(content, zlib.crc32(f"{table} {number}".encode())).to_bytes(_CHECKSUM_BYTES)


def _primary_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def require_free(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and may hold receipts; delete it or choose another name")


def is_database(path: str | os.PathLike[str]) -> bool:
    with open(path, "rb") as file:
        return file.read(6) == b"SQLite"
