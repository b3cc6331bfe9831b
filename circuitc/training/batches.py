"""Which rows each training step sees."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from circuitc.checks import whole_number
from circuitc.ir.errors import LimitError

MAX_VISITS = 10**8  # rows × epochs; the schedule is a table of that many entries


@dataclass(frozen=True)
class Schedule:
    """For each batch, its row numbers and each one's share of the step's loss. Padding has a share of 0.

    `ends` marks the batches after which the optimiser steps. The gradients of the others wait for it.
    """

    rows: np.ndarray
    shares: np.ndarray
    ends: np.ndarray
    seed: int = 0

    def keys(self, batches: range) -> np.ndarray:
        """An odd 64-bit integer for each place, which depends on the seed, the batch and the row alone."""
        steps = np.arange(batches.start, batches.stop, dtype=np.uint64)[:, None]
        rows = self.rows[batches.start : batches.stop].astype(np.uint64)
        mixed = _mixed(_mixed(_mixed(np.full_like(steps, self.seed % 2**64)) + steps) + rows)
        return mixed.view(np.int64) | 1


def step_ends(lengths: Sequence[int], accumulate: int) -> np.ndarray:
    """For epochs of these many batches: every `accumulate`-th batch ends a step, and so does the last."""
    counts = [np.arange(1, length + 1) for length in lengths]
    return np.concatenate([(own % accumulate == 0) | (own == len(own)) for own in counts])


def shares_of_terms(terms: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For each batch, 1 over the number of terms in its whole step."""
    steps = np.cumsum(ends) - ends
    return 1 / np.maximum(np.bincount(steps, terms), 1)[steps]


def _mixed(words: np.ndarray) -> np.ndarray:
    """SplitMix64's output function."""
    words = words + 0x9E3779B97F4A7C15
    words = (words ^ words >> 30) * 0xBF58476D1CE4E5B9
    words = (words ^ words >> 27) * 0x94D049BB133111EB
    return words ^ words >> 31


@dataclass(frozen=True)
class Batches:
    """`epochs` passes over the rows, `size` at a time. With a `seed`, each pass is shuffled anew.

    A pass's last batch may be short. Each step's loss is the mean over the rows that it has.

    Parameters
    ----------
    size : int
    epochs : int
    seed : int, optional
        It also seeds dropout.

    Examples
    --------
    >>> cc.Batches(size=2, epochs=2).schedule(3)[0].tolist()
    [[0, 1], [2, 2], [0, 1], [2, 2]]
    """

    size: int = 1
    epochs: int = 1
    seed: int | None = None

    def __post_init__(self) -> None:
        whole_number("the batch size", self.size)
        whole_number("epochs", self.epochs)
        if self.seed is not None:
            whole_number("the shuffling seed", self.seed, least=0)

    def schedule(self, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """For each step, its row numbers and each one's share of the loss. Padding has a share of 0."""
        if rows * self.epochs > MAX_VISITS:
            raise LimitError(
                f"{rows} rows for {self.epochs} epochs is past the limit of {MAX_VISITS:,} visits"
            )
        size = min(self.size, rows)
        padding = -rows % size
        # NumPy promises that RandomState's stream never changes, so a seed names one schedule for good.
        generator = None if self.seed is None else np.random.RandomState(np.random.MT19937(self.seed))
        orders = [
            np.arange(rows) if generator is None else generator.permutation(rows) for _ in range(self.epochs)
        ]
        present = (np.arange(rows + padding) < rows).reshape(-1, size)
        shares = np.tile(present / present.sum(axis=1, keepdims=True), (self.epochs, 1))
        return np.pad(orders, ((0, 0), (0, padding)), mode="edge").reshape(-1, size), shares
