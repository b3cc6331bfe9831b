"""The training rows in memory. A removed row is overwritten with zeros and keeps its place."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from circuitc.backends.memory import aligned_empty
from circuitc.ir.errors import InputError
from circuitc.removal.kernels import BLOCK_ROWS

CHUNK_ENTRIES = 1 << 19  # a smaller table is not worth compiling for; a kernel takes twice this at once


class Rows:
    """A private copy of the features, dense or CSR, with a label and a weight for each row and head."""

    def __init__(self, features: Any, labels: np.ndarray, weights: np.ndarray, intercept: bool) -> None:
        self.count, given = features.shape
        self.width = given + intercept
        self.heads = labels.shape[1]
        self.sparse = sparse.issparse(features)
        self.native = not self.sparse and self.count * self.width >= CHUNK_ENTRIES
        self.chunk = max(1, 2 * CHUNK_ENTRIES // (self.width * BLOCK_ROWS)) * BLOCK_ROWS
        self.capacity = -(-self.count // self.chunk) * self.chunk if self.native else self.count
        self.features: Any
        if self.sparse:
            parts = [features, np.ones((self.count, 1))] if intercept else [features]
            self.features = sparse.hstack(list(map(sparse.csr_array, parts)), "csr", np.float64).copy()
            self.features.sum_duplicates()
            self.entries = self.features.nnz
            self.terms = int(np.diff(self.features.indptr).max())
            with np.errstate(over="ignore"):
                squares = self.features.power(2).sum(axis=1)
        else:
            self.features = aligned_empty((self.capacity, self.width), np.float64)
            self.features[self.count :] = 0
            self.features[: self.count, :given] = features
            self.features[: self.count, given:] = 1
            self.entries, self.terms = self.features.size, self.width
            squares = np.einsum("nd,nd->n", self.features, self.features)
        if not (squares < 1e120).all():
            row = int(np.argmin(squares < 1e120))
            raise InputError(f"row {row} holds NaN or infinity, or is longer than 1e60")
        if not (np.abs(labels) < 1e60).all():
            raise InputError("a label is NaN or infinite, or beyond 1e60")
        self.lengths = np.sqrt(squares)
        self.labels, self.weights = (self._padded(part) for part in (labels, weights))
        self.alive = np.arange(self.capacity) < self.count

    def _padded(self, columns: np.ndarray) -> np.ndarray:
        return np.concatenate([columns, np.zeros((self.capacity - self.count, self.heads))])

    def dense(self, indices: Any) -> np.ndarray:
        return self.features[indices].toarray() if self.sparse else self.features[indices]

    def project(self, vectors: np.ndarray) -> np.ndarray:
        """xᵢᵀv for each row and each of `vectors`."""
        return self.features @ vectors.T

    def combine(self, factors: np.ndarray, indices: np.ndarray | None = None) -> np.ndarray:
        """Σ cᵢxᵢ for each column c of `factors`, over all rows or the given ones."""
        features = self.features if indices is None else self.features[indices]
        return (features.T @ factors).T if self.sparse else factors.T @ features

    def erase(self, indices: np.ndarray) -> Callable[[], None]:
        """Overwrite rows, and give a function that puts them back."""
        places = [(part, indices) for part in (self.labels, self.weights, self.lengths, self.alive)]
        if self.sparse:
            starts = self.features.indptr
            stored = np.concatenate([np.arange(starts[row], starts[row + 1]) for row in indices])
            places += [(self.features.data, stored), (self.features.indices, stored)]
        else:
            places.append((self.features, indices))
        saved = [part[where] for part, where in places]
        for part, where in places:
            part[where] = 0
        self.count -= len(indices)

        def restore() -> None:
            for (part, where), values in zip(places, saved):
                part[where] = values
            self.count += len(indices)

        return restore
