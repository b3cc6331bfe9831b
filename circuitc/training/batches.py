"""Which rows each training step sees."""

from dataclasses import dataclass

import numpy as np

from circuitc.checks import whole_number
from circuitc.ir.errors import LimitError

MAX_VISITS = 10**8  # rows × epochs; the schedule is a table of that many entries


@dataclass(frozen=True)
class Schedule:
    """For each step, its row numbers and each one's share of the loss. Padding has a share of 0."""

    rows: np.ndarray
    shares: np.ndarray
    seed: int

    def keys(self) -> np.ndarray:
        """An odd 64-bit integer for each place, which depends on the seed, the step and the row alone."""
        steps = np.arange(len(self.rows), dtype=np.uint64)[:, None]
        mixed = _mixed(
            _mixed(_mixed(np.full_like(steps, self.seed % 2**64)) + steps) + self.rows.astype(np.uint64)
        )
        return mixed.view(np.int64) | 1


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
