"""How alike the units of a deletion are, seen in their effects on the model."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from circuitc.training.units import Deletion

WIDTH = 512  # the most numbers in a unit's signature


def folded(vectors: np.ndarray) -> np.ndarray:
    """Rows shortened to `WIDTH` entries by a count sketch, which keeps inner products on average."""
    length = vectors.shape[1]
    return np.array(vectors) if length <= WIDTH else (count_sketch(length) @ vectors.T).T


@functools.lru_cache(maxsize=1)
def count_sketch(length: int) -> Any:
    from scipy.sparse import csc_array

    generator = np.random.RandomState(0)  # whose stream never changes
    signs = generator.choice(np.array([-1, 1], np.float32), length)
    return csc_array((signs, (generator.permutation(length) % WIDTH, np.arange(length))), (WIDTH, length))


def normalised(vectors: np.ndarray) -> np.ndarray:
    """Rows of length 1, or 0."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


class Likeness(NamedTuple):
    """`cosine` is the mean over distinct pairs, above that of all pairs, or 0 if it is below.

    `coherence` is the same in standard deviations of random sets of that size.
    """

    cosine: float = 0.0
    coherence: float = 0.0


class Coherence:
    """`signatures` has a row for each unit, which points the way that deleting it moves the model."""

    def __init__(self, signatures: np.ndarray) -> None:
        self.directions = normalised(signatures.astype(np.float64))
        self._centred = self.directions - self.directions.mean(axis=0)
        self._squares = (self._centred**2).sum(axis=1)
        pairs = max(len(signatures) * (len(signatures) - 1), 1)
        self._mean = -self._squares.sum() / pairs
        self._mean_square = (
            ((self._centred.T @ self._centred) ** 2).sum() - self._squares @ self._squares
        ) / pairs

    def __call__(self, deletion: Deletion) -> Likeness:
        positions, amounts = deletion.positions, np.abs(deletion.amounts)
        total, weights = amounts @ self._centred[positions], amounts * amounts
        pairs = amounts.sum() ** 2 - weights.sum()
        excess = total @ total - weights @ self._squares[positions] - self._mean * pairs
        variance = 2 * self._mean_square * (weights.sum() ** 2 - weights @ weights)
        if pairs <= 0 or variance <= 1e-18:
            return Likeness()
        coherence = float(excess) / math.sqrt(variance)
        return Likeness(max(float(excess / pairs), 0.0), coherence)

    def neighbours(self, position: int, count: int) -> np.ndarray:
        """The units that are most like one, in order of position."""
        return np.sort(np.argsort(-(self.directions @ self.directions[position]), kind="stable")[:count])
