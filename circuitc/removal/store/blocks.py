"""Some rows as bytes: a header, the ids as JSON, and then an array for each of their other parts.

Numbers are kept in the narrowest of three little-endian types that holds a whole array exactly. The first is
fixed-point, and holds the features of an encoded table, a class's position and the usual weights.
"""

import itertools
import json
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from circuitc.removal.model.problem import Examples
from circuitc.removal.solving.pieces import Pieces

_UNIT = 2.0**-12
_TYPES = tuple(map(np.dtype, ("<i2", "<f4", "<f8", "<u2", "<u4")))
_HEADER = struct.Struct(
    "<4Q5B"
)  # the lengths of the ids' text, the rows, the columns and the values; five types


class Block(NamedTuple):
    ids: list[str]
    targets: np.ndarray
    weights: np.ndarray
    sizes: np.ndarray  # how many values each row has
    columns: np.ndarray  # empty for dense rows
    values: np.ndarray

    @staticmethod
    def all_of(examples: Examples) -> Iterator["Block"]:
        pieces, end = Pieces.of(examples.features), 0
        for piece in pieces.read():
            rows = slice(end, end := end + piece.shape[0])
            if pieces.sparse:
                parts = np.diff(piece.indptr), piece.indices, piece.data
            else:
                parts = np.full(len(piece), piece.shape[1]), np.zeros(0, int), piece.ravel()
            targets, weights = (
                np.asarray(part[rows], float) for part in (examples.targets, examples.weights)
            )
            yield Block(list(examples.ids[rows]), targets, weights, *parts)

    @staticmethod
    def from_bytes(data: memoryview) -> "Block":
        text, rows, columns, values, *types = _HEADER.unpack_from(data)
        start = _HEADER.size + text
        ids, arrays = json.loads(bytes(data[_HEADER.size : start])), []
        for count, kind in zip((rows, rows, rows, columns, values), types):
            arrays.append(np.frombuffer(data, _TYPES[kind], count, start))
            start += arrays[-1].nbytes
        return Block(ids, *arrays)

    def as_bytes(self) -> bytes:
        text = json.dumps(self.ids, separators=(",", ":")).encode()
        arrays = [*map(_narrowed, self[1:3]), *map(_as_counts, self[3:5]), _narrowed(self.values)]
        lengths = len(text), len(self.ids), len(self.columns), len(self.values)
        header = _HEADER.pack(*lengths, *(_TYPES.index(array.dtype) for array in arrays))
        return b"".join([header, text, *(array.tobytes() for array in arrays)])

    def matrix(self, width: int, is_sparse: bool) -> Any:
        if not is_sparse:
            return widened(self.values).reshape(len(self.ids), width)
        starts = np.r_[0, np.cumsum(self.sizes)].astype(np.int32)
        return sparse.csr_array(
            (widened(self.values), self.columns.astype(np.int32), starts), (len(self.ids), width)
        )

    def without(self, ids: set[str]) -> "Block":
        kept = np.array([id_ not in ids for id_ in self.ids], bool)
        entries = np.repeat(kept, self.sizes)
        return Block(
            list(itertools.compress(self.ids, kept)),
            *(part[kept] for part in self[1:4]),
            *(part[entries[: len(part)]] for part in self[4:]),
        )

    def cut(self, most: int) -> Iterator["Block"]:
        """Into blocks that each take as many rows as fit in `most` values, where a row costs one more."""
        starts = np.r_[0, np.cumsum(self.sizes, dtype=int)]
        costs, first = starts + np.arange(len(starts)), 0
        while first < len(self.ids):
            last = max(first + 1, int(costs.searchsorted(costs[first] + most, "right")) - 1)
            rows, entries = slice(first, last), slice(starts[first], starts[last])
            yield Block(
                self.ids[rows], *(part[rows] for part in self[1:4]), *(part[entries] for part in self[4:])
            )
            first = last


def joined(blocks: Sequence[Block]) -> Block:
    ids, targets, weights, sizes, columns, values = zip(*blocks)
    return Block(
        list(itertools.chain(*ids)),
        _joined_numbers(targets),
        _joined_numbers(weights),
        np.concatenate(sizes),
        np.concatenate(columns),
        _joined_numbers(values),
    )


def widened(numbers: np.ndarray) -> np.ndarray:
    return numbers * _UNIT if numbers.dtype == _TYPES[0] else numbers.astype(np.float64, copy=False)


def _joined_numbers(parts: Sequence[np.ndarray]) -> np.ndarray:
    alike = len({part.dtype for part in parts}) == 1
    return np.concatenate(parts if alike else list(map(widened, parts)))


def _narrowed(numbers: np.ndarray) -> np.ndarray:
    if numbers.dtype == _TYPES[0]:
        return numbers
    with np.errstate(over="ignore", invalid="ignore"):
        for narrow in ((numbers / _UNIT).astype(_TYPES[0]), numbers.astype(_TYPES[1])):
            if np.array_equal(widened(narrow), numbers):
                return narrow
    return numbers.astype(_TYPES[2])


def _as_counts(counts: np.ndarray) -> np.ndarray:
    return counts.astype(_TYPES[3] if counts.max(initial=0) < 1 << 16 else _TYPES[4])
