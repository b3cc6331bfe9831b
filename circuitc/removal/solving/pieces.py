"""A matrix that comes a few rows at a time, so that it is never in memory twice."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

ENTRIES_AT_ONCE = 1 << 20


class Pieces(NamedTuple):
    shape: tuple[int, int]
    entries: int  # at least the number that are stored
    sparse: bool
    read: Callable[[], Iterator[Any]]  # gives arrays, or CSR arrays in which no column comes twice in a row

    @staticmethod
    def of(features: Any) -> "Pieces":
        if isinstance(features, Pieces):
            return features
        is_sparse, count = sparse.issparse(features), features.shape[0]
        step = max(1, ENTRIES_AT_ONCE * count // max(1, features.size))

        def read() -> Iterator[Any]:
            for start in range(0, count, step):
                piece = features[start : start + step]
                if is_sparse:
                    piece = sparse.csr_array(piece, dtype=float, copy=True)
                    piece.sum_duplicates()
                yield piece

        return Pieces(features.shape, features.size, is_sparse, read)

    def whole(self) -> Any:
        return sparse.vstack(list(self.read()), "csr") if self.sparse else np.concatenate(list(self.read()))

    def chosen(self, kept: np.ndarray) -> "Pieces":
        """The rows at which a mask is true."""

        def read() -> Iterator[Any]:
            end = 0
            for piece in self.read():
                start, end = end, end + piece.shape[0]
                if kept[start:end].any():
                    yield piece[kept[start:end]]

        if kept.all():
            return self
        count = int(kept.sum())
        return Pieces((count, self.shape[1]), min(self.entries, count * self.shape[1]), self.sparse, read)
