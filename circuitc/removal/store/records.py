"""The rows on disk. A record is a row's features, its target and its sample weight, as little-endian float64.

A sparse row's features are its values and then their columns. Records lie end to end in `blocks`, and
`owners` says where each one is. A removed one is all zeros until `rewrite` closes its gap.
"""

import sqlite3

import numpy as np
from scipy import sparse

from circuitc.removal.model.problem import Examples
from circuitc.removal.store.database import PAGE, Database

_BLOCK_ENTRIES = 1 << 15
_TAIL = 2  # the target and the weight
_REMAINING = "owners WHERE id NOT IN (SELECT id FROM removed)"


def append(database: Database, examples: Examples) -> None:
    features, targets, ids, weights = examples
    is_sparse = sparse.issparse(features)
    sizes = _TAIL + (2 * np.diff(features.indptr) if is_sparse else np.full(len(ids), features.shape[1]))
    number = database.value("SELECT count(*) FROM blocks")
    firsts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // _BLOCK_ENTRIES, prepend=-1)).tolist()
    for rows in map(slice, firsts, [*firsts[1:], None]):
        ends = np.cumsum(sizes[rows])
        if is_sparse:
            block, part = np.empty(ends[-1]), features[rows]
            values, columns = _sparse_places(ends - sizes[rows], sizes[rows])
            block[values], block[columns] = part.data, part.indices
            block[ends - 2], block[ends - 1] = targets[rows], weights[rows]
        else:
            block = np.column_stack([features[rows], targets[rows], weights[rows]])
        database.add_array("blocks", number, block)
        places = zip(ids[rows], [number] * len(ends), (ends - sizes[rows]).tolist(), sizes[rows].tolist())
        database.connection.executemany("INSERT INTO owners VALUES (?, ?, ?, ?)", places)
        number += 1


def rewrite(database: Database, examples: Examples) -> None:
    """Leave no gaps. A gap tells a removed row's size, and its rank if the table was sorted."""
    database.renew("blocks", "owners")
    append(database, examples)


def erase(database: Database, id_: str, receipt: int) -> None:
    database.execute("INSERT INTO removed VALUES (?, ?)", id_, receipt)
    places = database.execute("SELECT block, start, size FROM owners WHERE id = ?", id_).fetchall()
    for block, start, size in places:
        database.overwrite("blocks", block, start, np.zeros(size))


def readmit(database: Database, id_: str) -> None:
    """Let an id own rows again if it was removed. Those that it had stay erased."""
    if database.execute("DELETE FROM removed WHERE id = ?", id_).rowcount:
        database.execute("DELETE FROM owners WHERE id = ?", id_)


def count(database: Database, id_: str | None = None) -> int:
    """The number of remaining rows, or of those of one id."""
    if id_ is None:
        return database.value(f"SELECT count(*) FROM {_REMAINING}")
    return database.value(f"SELECT count(*) FROM {_REMAINING} AND id = ?", id_)


def read(database: Database, width: int, is_sparse: bool) -> tuple[Examples, bool]:
    """The remaining rows, and whether there is nothing but zeros between them."""
    owners = database.execute(
        f"SELECT id, block, start, size FROM {_REMAINING} ORDER BY block, start"
    ).fetchall()
    blocks, starts, sizes = np.array([place for _, *place in owners], int).reshape(-1, 3).T
    wrong = (sizes < _TAIL) | (sizes % 2 != 0) if is_sparse else sizes != width + _TAIL
    lengths = database.column(f"SELECT (length(data) - {PAGE}) / 8 FROM blocks ORDER BY number")
    if (
        not owners
        or wrong.any()
        or blocks.max() >= len(lengths)
        or (starts + sizes > np.take(lengths, blocks)).any()
    ):
        raise sqlite3.DatabaseError("the rows and their ids do not match")
    ends = np.cumsum(sizes)
    entries, done, clean = np.empty(ends[-1]), 0, True
    for number in range(len(lengths)):
        block, rows = (
            database.read_array("blocks", number).ravel(),
            slice(*blocks.searchsorted([number, number + 1])),
        )
        if sizes[rows].sum() < len(block):
            kept = block[_ranges(starts[rows], sizes[rows])]
            block, clean = kept, clean and np.count_nonzero(kept) == np.count_nonzero(block)
        entries[done : done + len(block)] = block
        done += len(block)
    if is_sparse:
        values, columns = (entries[places] for places in _sparse_places(ends - sizes, sizes))
        if not ((columns >= 0) & (columns < width)).all():
            raise sqlite3.DatabaseError("a row has a column that the model lacks")
        row_starts = np.r_[0, np.cumsum((sizes - _TAIL) // 2)]
        features = sparse.csr_array((values, columns.astype(int), row_starts), (len(owners), width))
    else:
        features = entries.reshape(len(owners), -1)[:, :width]
    return Examples(features, entries[ends - 2], [id_ for id_, *_ in owners], entries[ends - 1]), clean


def _sparse_places(starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the values of some sparse records lie, and where their columns do."""
    counts = (sizes - _TAIL) // 2
    return _ranges(starts, counts), _ranges(starts + counts, counts)


def _ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
