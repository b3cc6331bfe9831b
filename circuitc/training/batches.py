"""Which rows each training step sees."""

from dataclasses import dataclass

import numpy as np

from circuitc.checks import whole_number
from circuitc.ir.errors import LimitError

MAX_VISITS = 10**8  # rows × epochs; the schedule is a table of that many entries


@dataclass(frozen=True)
class Batches:
    """`epochs` passes over the rows, `size` at a time. With a `seed`, each pass is shuffled anew.

    A pass's last batch may be short. Each step's loss is the mean over the rows that it has.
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
