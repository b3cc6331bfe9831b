"""Predictions scored against real retraining."""

from dataclasses import dataclass

import numpy as np

from circuitc.checks import whole_number
from circuitc.deletion.parts import VALIDATION_STREAM
from circuitc.deletion.prediction import Prediction
from circuitc.ir.errors import InputError
from circuitc.training.units import Deletion


@dataclass(frozen=True)
class Validation:
    """`predicted` and `retrained` have a row for each deleted set and a column for each measured entry."""

    before: np.ndarray
    predicted: np.ndarray
    retrained: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, prediction: Prediction, retrained: np.ndarray) -> "Validation":
        arrays = (prediction.before, prediction.after, retrained, *prediction.interval)
        before, *rest = (np.reshape(array, (len(retrained), -1)) for array in arrays)
        return cls(before[0], *rest)

    @property
    def error(self) -> float:
        """‖predicted − retrained‖ / ‖true change‖ over the sets, median over entries. No change scores 1."""
        missed = np.linalg.norm(self.predicted - self.retrained, axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(
                np.median(
                    np.where(missed > 0, missed / np.linalg.norm(self.retrained - self.before, axis=0), 0)
                )
            )

    @property
    def lds(self) -> float:
        """The mean Spearman correlation of predicted and retrained values. A constant column counts as 0."""
        from scipy.stats import rankdata

        first, second = (
            rankdata(values, axis=0) - (len(values) + 1) / 2 for values in (self.predicted, self.retrained)
        )
        lengths = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
        return float(np.mean((first * second).sum(axis=0) / np.where(lengths > 0, lengths, 1)))

    @property
    def coverage(self) -> float:
        """The share of retrained values that lie in their intervals."""
        return float(np.mean((self.low <= self.retrained) & (self.retrained <= self.high)))

    @property
    def width(self) -> float:
        """The intervals' median half-width, over the median error."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(
                np.median(self.high - self.low) / 2 / np.median(np.abs(self.predicted - self.retrained))
            )

    def __str__(self) -> str:
        sets = len(self.retrained)
        return f"error {self.error:.3f}, LDS {self.lds:.3f}, coverage {self.coverage:.1%} over {sets} sets"


def random_deletions(units: int, size: int, sets: int, seed: int) -> list[Deletion]:
    """Drawn apart from the sets that calibrate a sketch, whatever the seeds."""
    if whole_number("the size of a set", size) > units:
        raise InputError(f"cannot delete sets of {size} from {units} units")
    generator = np.random.default_rng([whole_number("the seed", seed, least=0), VALIDATION_STREAM, size])
    count = whole_number("the number of sets", sets, least=2)
    return [
        Deletion(np.sort(generator.choice(units, size, replace=False)), np.ones(size)) for _ in range(count)
    ]
