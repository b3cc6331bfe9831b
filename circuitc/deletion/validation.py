"""Predictions scored against real retraining."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from circuitc.checks import whole_number
from circuitc.deletion.building.grouping import sets_between, value_groups
from circuitc.deletion.predicting.predictor import relative_error
from circuitc.deletion.predicting.stored import StoredSets
from circuitc.deletion.prediction import Prediction
from circuitc.deletion.streams import VALIDATION_STREAM
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError
from circuitc.training.measuring import measure
from circuitc.training.training import Training
from circuitc.training.units import Deletion

_FIRST_FRESH_SEED = 10**6  # past any that a sketch or an influence averages over
_MOST_VALUES = 256


@dataclass(frozen=True)
class Validation:
    """Predictions beside retrainings, as `Sketch.validate` gives them.

    Parameters
    ----------
    before : numpy.ndarray
        Each measured entry with all the data.
    predicted, retrained, low, high : numpy.ndarray
        With a row for each deleted set and a column for each entry. The interval's ends are NaN for
        dropped rows and fresh seeds, which it does not speak of.
    groups : Validation, optional
        The same for coherent sets.

    Examples
    --------
    >>> learner = cc.Learner(0.0, lambda m, x: (m - x) ** 2, np.arange(100.0), cc.optim.SGD(0.01))
    >>> cc.sketch(learner).validate(learner, lambda m: m, size=5).lds > 0.99
    True
    """

    before: np.ndarray
    predicted: np.ndarray
    retrained: np.ndarray
    low: np.ndarray
    high: np.ndarray
    groups: "Validation | None" = None

    @classmethod
    def of(cls, prediction: Prediction, retrained: np.ndarray) -> "Validation":
        arrays = (prediction.before, prediction.after, retrained, *prediction.interval)
        before, predicted, retrained, low, high = (np.reshape(own, (len(retrained), -1)) for own in arrays)
        return cls(before[0], predicted, retrained, low, high)

    @classmethod
    def of_dropped(cls, prediction: Prediction, before: np.ndarray, retrained: np.ndarray) -> "Validation":
        """The predicted changes start from `before`, the value under the fresh seeds."""
        changes, none = np.reshape(prediction.change, retrained.shape), np.full(retrained.shape, np.nan)
        return cls(before, before + changes, retrained, none, none)

    @property
    def error(self) -> float:
        """‖predicted − retrained‖ / ‖true change‖ over the sets, median over entries. No change scores 1."""
        return relative_error(self.predicted - self.retrained, self.retrained - self.before)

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
        if np.isnan(self.low).any():
            return np.nan
        return float(np.mean((self.low <= self.retrained) & (self.retrained <= self.high)))

    @property
    def open(self) -> float:
        """The share of the intervals that are infinite."""
        return float(np.mean(np.isinf(self.high)))

    @property
    def width(self) -> float:
        """The intervals' median half-width, over the median error."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(
                np.median(self.high - self.low) / 2 / np.median(np.abs(self.predicted - self.retrained))
            )

    def __str__(self) -> str:
        coverage = "rows dropped" if np.isnan(self.coverage) else f"coverage {self.coverage:.1%}"
        text = f"error {self.error:.3f}, LDS {self.lds:.3f}, {coverage} over {len(self.retrained)} sets"
        if (groups := self.groups) is not None:
            text += f"; on {len(groups.retrained)} groups, error {groups.error:.3f}"
            if not np.isnan(groups.coverage):
                text += f" and coverage {groups.coverage:.1%}, with {groups.open:.0%} of the intervals open"
        return text


def random_deletions(units: int, size: int, sets: int, seed: int) -> list[Deletion]:
    """Drawn apart from the sets that calibrate a sketch, whatever the seeds."""
    if whole_number("the size of a set", size) > units:
        raise InputError(f"cannot delete sets of {size} from {units} units")
    generator = np.random.default_rng([whole_number("the seed", seed, least=0), VALIDATION_STREAM, size])
    count = whole_number("the number of sets", sets, least=2)
    return [
        Deletion(np.sort(generator.choice(units, size, replace=False)), np.ones(size)) for _ in range(count)
    ]


def coherent_deletions(training: Training, stored: StoredSets, count: int, seed: int) -> list[Deletion]:
    """Up to `count` sets that the sketch does not hold: halves of groups, and neighbours of units."""
    values = list(value_groups(training, _MOST_VALUES).values()) if count else []
    groups = [stored.deletions[row].positions for row in np.flatnonzero(stored.is_listed)]
    generator = np.random.default_rng([seed, VALIDATION_STREAM, 0])
    drawn = itertools.islice(sets_between(values, groups, stored.coherence, generator), 4 * count)
    deletions = (Deletion(group.positions, np.ones(len(group.positions))) for group in drawn)
    return list(itertools.islice((own for own in deletions if stored.find(own) is None), count))


def retrain_weighted(
    training: Training, circuits: Sequence[Circuit], deletions: Sequence[Deletion], seeds: int
) -> np.ndarray:
    """What a sketch predicts: the mean over its own seeds, with each deleted row keeping its place."""
    trainings = (training.reseeded(seed) if seed else training for seed in range(seeds))
    return np.mean([own.retrain_many(circuits, deletions) for own in trainings], axis=0)


def retrain_dropped(
    training: Training, circuits: Sequence[Circuit], deletions: Sequence[Deletion], seeds: int
) -> tuple[np.ndarray, np.ndarray]:
    """With all the data, and [set, entry] without each set's rows. No two trainings share a seed."""
    fresh = itertools.count(_FIRST_FRESH_SEED)

    def values(dropped: np.ndarray | None) -> np.ndarray:
        models = (training.reseeded(next(fresh), dropped).trained for _ in range(seeds))
        return np.mean([np.hstack([measure(own, model) for own in circuits]) for model in models], axis=0)

    return values(None), np.array([values(deletion.positions) for deletion in deletions])
