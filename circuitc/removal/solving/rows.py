"""The training rows in memory. A removed row is overwritten with zeros and keeps its place."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from circuitc.backends.memory import aligned_empty, memory_bytes
from circuitc.ir.errors import LimitError
from circuitc.removal.solving.kernels import BLOCK_ROWS
from circuitc.removal.solving.pieces import ENTRIES_AT_ONCE, Pieces

NATIVE_ENTRIES = 1 << 19  # a smaller table is not worth compiling a pass for
_COMPILED_SCORES = 2048  # nor are fewer scores worth compiling their loss for
_CALLS, _MOST_ENTRIES, _MOST_ROWS = 4, 1 << 22, 1 << 15
_SAMPLE_ROWS = 1 << 14
# Bytes at the peak of a fit: for each row and head, for each weight, and for a row's id and bookkeeping.
_SCORE_BYTES, _WEIGHT_BYTES, _ROW_BYTES = 160, 96, 150


def require_memory(features: Pieces, heads: int) -> None:
    count, width = features.shape
    of_rows = features.entries * (12 if features.sparse else 8) + count * (heads * _SCORE_BYTES + _ROW_BYTES)
    needed = of_rows + heads * width * _WEIGHT_BYTES
    if needed > memory_bytes():
        raise LimitError(
            f"{count:,} rows, {width:,} features and {heads:,} scores a row need about {needed / 1e9:.3g} "
            f"GB, and there are {memory_bytes() / 1e9:.3g} GB; use fewer rows, columns or classes, or a "
            "smaller width"
        )


class Rows:
    """A private copy of the features, dense or CSR, with a label and a weight for each row and head.

    `masses` are the rows' sample weights. With `compact`, sparse rows keep only the columns that some row
    uses, commonest first. The minimiser is 0 in the others.
    """

    def __init__(
        self,
        features: Any,
        labels: np.ndarray,
        weights: np.ndarray,
        intercept: bool,
        masses: np.ndarray | None = None,
        compact: bool = False,
    ) -> None:
        features = Pieces.of(features)
        count, self.given = features.shape
        self.heads = labels.shape[1]
        self.full_width = self.given + intercept
        self.sparse = features.sparse
        self.columns = np.zeros(0, np.intp) if compact and self.sparse else None
        self.native = not self.sparse and count * self.full_width >= NATIVE_ENTRIES
        self.compiled = self.native or count * self.heads >= _COMPILED_SCORES
        # A kernel takes one chunk of rows a call. Calls are dear, and so is compiling for each new size.
        if self.native:
            blocks = min(count / _CALLS, _MOST_ENTRIES / self.full_width) / BLOCK_ROWS
            self.chunk = _rounded_up(blocks, bits=6) * BLOCK_ROWS
        else:
            self.chunk = _rounded_up(min(count, _MOST_ROWS), bits=3) if self.compiled else count
        self.count = self.used = self.capacity = 0  # the rows that remain; places taken; places in all
        self.terms = 0 if self.sparse else self.full_width  # the most entries in a row
        self.features: Any = (sparse.csr_array if self.sparse else np.zeros)((0, self.width))
        self.labels, self.weights = np.zeros((2, 0, self.heads))
        self.lengths, self.masses = np.zeros((2, 0))
        self.alive = np.zeros(0, bool)
        self.weighted = False
        self.append(features, labels, weights, np.ones(count) if masses is None else masses)

    @property
    def width(self) -> int:
        return self.full_width if self.columns is None else len(self.columns)

    @property
    def entries(self) -> int:
        return self.features.nnz if self.sparse else self.features.size

    @property
    def stride(self) -> int:
        """Of a sample that is enough for a rough Hessian. It is 1 unless sparse rows are very many."""
        return max(1, self.count // max(_SAMPLE_ROWS, 8 * self.width)) if self.sparse else 1

    def append(
        self, features: Any, labels: np.ndarray, weights: np.ndarray, masses: np.ndarray
    ) -> np.ndarray:
        """Take in more rows, and give their places."""
        places = slice(self.used, self.used + len(labels))
        if places.stop > self.capacity:
            self._grow(places.stop)
        pieces = Pieces.of(features)
        squares = self._append_sparse(pieces) if self.sparse else self._append_dense(pieces)
        self.lengths[places], self.masses[places], self.alive[places] = np.sqrt(squares), masses, True
        self.labels[places], self.weights[places] = labels, weights
        self.weighted |= bool((masses != 1).any())
        self.used = places.stop
        self._recount(len(labels))
        return np.arange(places.start, places.stop)

    def _grow(self, needed: int) -> None:
        if not self.compiled:
            self.chunk = needed + self.capacity // 4
        self.capacity = -(-needed // self.chunk) * self.chunk
        self.labels, self.weights, self.lengths, self.masses, self.alive = map(
            self.padded, (self.labels, self.weights, self.lengths, self.masses, self.alive)
        )
        if not self.sparse:
            grown = aligned_empty((self.capacity, self.width), np.float64)
            grown[: self.used], grown[self.used :] = self.features[: self.used], 0
            self.features = grown

    def padded(self, array: np.ndarray) -> np.ndarray:
        """An array with an entry for each place, from one that was made when there were fewer."""
        return np.concatenate([array, np.zeros((self.capacity - len(array), *array.shape[1:]), array.dtype)])

    def _append_dense(self, pieces: Pieces) -> np.ndarray:
        end = self.used
        for piece in pieces.read():
            start, end = end, end + piece.shape[0]
            self.features[start:end, : self.given] = piece.toarray() if pieces.sparse else piece
        block = self.features[self.used : end]
        block[:, self.given :] = 1
        return np.einsum("nd,nd->n", block, block)

    def _append_sparse(self, pieces: Pieces) -> np.ndarray:
        old, extra = self.features, self.full_width - self.given
        first = end = int(old.indptr[self.used])
        most = first + pieces.entries + extra * pieces.shape[0]
        kind = np.int32 if max(most, self.full_width) < 2**31 else np.int64
        data, indices = (
            _with_room(old.data, first, most, np.float64),
            _with_room(old.indices, first, most, kind),
        )
        starts, squares, uses = [old.indptr[: self.used + 1]], [], np.zeros(self.full_width, int)
        for piece in pieces.read():
            parts = [piece, np.ones((piece.shape[0], extra))]
            new = sparse.hstack(list(map(sparse.csr_array, parts)), "csr", np.float64)
            new.eliminate_zeros()
            data[end : end + new.nnz], indices[end : end + new.nnz] = new.data, new.indices
            starts.append(end + new.indptr[1:].astype(kind))
            end += new.nnz
            uses += np.bincount(new.indices, minlength=self.full_width)
            new.data **= 2
            squares.append(new.sum(axis=1))
            self.terms = max(self.terms, int(np.diff(new.indptr).max()))
        self._place_columns(indices[first:end], uses)
        starts.append(np.full(self.capacity - self.used - pieces.shape[0], end))
        arrays = data[:end], indices[:end], np.concatenate(starts).astype(kind)
        self.features = sparse.csr_array(arrays, (self.capacity, self.width))
        self._transposed = self.features.T  # it shares the arrays
        return np.concatenate(squares)

    def _place_columns(self, indices: np.ndarray, uses: np.ndarray) -> None:
        """Give a place to each column that is new, and renumber the entries."""
        if self.columns is None:
            return
        uses[-1] += 1  # so that there is a column even if every row is empty
        uses[self.columns] = 0
        fresh = np.flatnonzero(uses)
        self.columns = np.concatenate([self.columns, fresh[np.argsort(-uses[fresh], kind="stable")]])
        places = np.empty(self.full_width, indices.dtype)
        places[self.columns] = np.arange(self.width)
        for part in np.array_split(indices, 1 + len(indices) // ENTRIES_AT_ONCE):
            part[:] = places.take(part)

    def _recount(self, change: int) -> None:
        self.count += change
        self.mass = math.fsum(self.masses.tolist()) if self.weighted else float(self.count)

    def narrowed(self, w: np.ndarray) -> np.ndarray:
        """Weights for the columns in use, from weights for all."""
        return w if self.columns is None else w.take(self.columns, axis=1)

    def widened(self, w: np.ndarray) -> np.ndarray:
        if self.columns is None:
            return w
        wide = np.zeros((self.heads, self.full_width))
        wide[:, self.columns] = w
        return wide

    def as_given(self, indices: np.ndarray) -> Any:
        """A copy of some rows, in the columns that they came in."""
        chosen = self.features[indices]
        if self.columns is not None:
            parts = chosen.data, self.columns[chosen.indices], chosen.indptr
            chosen = sparse.csr_array(parts, (len(indices), self.full_width))
        return chosen[:, : self.given]

    def dense(self, indices: Any) -> np.ndarray:
        chosen = self._chosen(indices)
        return chosen if type(chosen) is np.ndarray else chosen.toarray()

    def project(self, vectors: np.ndarray, indices: np.ndarray | None = None) -> np.ndarray:
        """xᵢᵀv for each of `vectors`, over all rows or the given ones."""
        return self._chosen(indices) @ vectors.T

    def combine(self, factors: np.ndarray, indices: np.ndarray | None = None) -> np.ndarray:
        """Σ cᵢxᵢ for each column c of `factors`, over all rows or the given ones."""
        if self.sparse and indices is None:
            return (self._transposed @ factors).T.copy()
        features = self._chosen(indices)
        return factors.T @ features if type(features) is np.ndarray else (features.T @ factors).T.copy()

    def _chosen(self, indices: np.ndarray | None) -> Any:
        if indices is None:
            return self.features
        if self.sparse and len(indices) == 1:  # SciPy's indexing would take longer than the whole removal
            stored = slice(*self.features.indptr[indices[0] : indices[0] + 2])
            return np.bincount(self.features.indices[stored], self.features.data[stored], self.width)[None]
        return self.features[indices]

    def retract(self, indices: np.ndarray) -> None:
        """Undo the last `append`."""
        self.erase(indices)
        self.used -= len(indices)

    def erase(self, indices: np.ndarray) -> Callable[[], None]:
        """Overwrite rows, and give a function that puts them back."""
        places = [
            (part, indices) for part in (self.labels, self.weights, self.lengths, self.masses, self.alive)
        ]
        if self.sparse:
            starts = self.features.indptr
            stored = np.concatenate([np.arange(starts[row], starts[row + 1]) for row in indices])
            places += [(self.features.data, stored), (self.features.indices, stored)]
        else:
            places.append((self.features, indices))
        saved = [part[where] for part, where in places]
        for part, where in places:
            part[where] = 0
        self._recount(-len(indices))

        def restore() -> None:
            for (part, where), values in zip(places, saved):
                part[where] = values
            self._recount(len(indices))

        return restore


def _with_room(array: np.ndarray, kept: int, size: int, kind: type) -> np.ndarray:
    """An array of some size that starts as `array` does. Room is left over, so most appends copy nothing."""
    whole = array.base
    if not isinstance(whole, np.ndarray) or whole.dtype != kind or len(whole) < size:
        whole = np.empty(size + size // 16, kind)
        whole[:kept] = array[:kept]
    return whole[:size]


def _rounded_up(size: float, bits: int) -> int:
    """The next whole number that has so few significant bits."""
    step = 1 << max(0, math.ceil(size).bit_length() - bits)
    return math.ceil(size / step) * step
