"""Intervals from the errors on stored retrainings, and the limits of what those can vouch for."""

import math
from typing import NamedTuple

import numpy as np

from circuitc.deletion.predicting.stored import StoredSets

# Errors are heavy-tailed and the calibration sets are few, so a 95% interval aims higher.
_COVERAGE = 0.975
_NEIGHBOURS = 79  # the calibration sets that are most like the deletion; the second largest error is the mark
_RANDOM_PULL, _RANDOM_COHERENCE = 10.0, 3.0  # a set below both passes for a random one
_CHANCE_COHERENCE = 6.0  # random sets stay below this, so it raises no alarm even if none stored comes near
_PULL_MARGIN = 2.0  # the error's scale grows with the pull, so an interval holds somewhat past the sets' own
_PULL_WEIGHT = 1.5  # in the distance between two sets


class Scales(NamedTuple):
    """The size of an error up to a factor, were the deletion a random set, and were it a group."""

    random: np.ndarray
    group: np.ndarray


class Calibration:
    """`errors` are those of the stored sets when held out, and `pulls` their `Sums.pull`, as [set, entry]."""

    def __init__(self, stored: StoredSets, errors: np.ndarray, scales: Scales, pulls: np.ndarray) -> None:
        self._stored = stored
        self._pulls = pulls
        with np.errstate(divide="ignore", invalid="ignore"):
            self._scores = Scales(*(np.where(errors > 0, errors / scale, 0) for scale in scales))
        self._places = np.log(stored.sizes), _level(stored.coherences), _PULL_WEIGHT * np.log1p(pulls)
        self._random_multipliers: dict[int, np.ndarray] = {}
        self._limits: dict[int, tuple[float, np.ndarray]] = {}

    def reach(self, size: int, coherence: float, pull: np.ndarray, scales: Scales) -> np.ndarray:
        """The half-width of the interval."""
        reach = _product(scales.random, self._random_multiplier(size))
        is_group = (pull > _RANDOM_PULL) | (coherence > _RANDOM_COHERENCE)
        if is_group.any() and self._stored.is_group.any():
            return np.where(
                is_group, _product(scales.group, self._group_multiplier(size, coherence, pull)), reach
            )
        return reach

    def _random_multiplier(self, size: int) -> np.ndarray:
        """From the random sets nearest in size."""
        if size not in self._random_multipliers:
            distances = np.abs(np.log(self._stored.sizes[~self._stored.is_group] / max(size, 1)))
            nearest = np.argsort(distances, kind="stable")[:_NEIGHBOURS]
            self._random_multipliers[size] = _quantile(self._scores.random[nearest])
        return self._random_multipliers[size]

    def _group_multiplier(self, size: int, coherence: float, pull: np.ndarray) -> np.ndarray:
        """From the sets of any kind that are nearest in size, coherence and pull."""
        sizes, levels, pulls = self._places
        shared = (sizes - math.log(size)) ** 2 + (levels - _level(coherence)) ** 2
        distances = shared[:, None] + (pulls - _PULL_WEIGHT * np.log1p(pull)) ** 2
        nearest = np.argpartition(distances, min(len(sizes), _NEIGHBOURS) - 1, axis=0)[:_NEIGHBOURS]
        return _quantile(self._scores.group[nearest, np.arange(len(pull))])

    def limits(self, size: int) -> tuple[float, np.ndarray]:
        """The most coherence, and for each entry pull, that the sets of up to twice the size vouch for."""
        if size not in self._limits:
            comparable = self._stored.sizes <= 2 * size + 4
            self._limits[size] = (
                self._stored.coherences[comparable].max(initial=_CHANCE_COHERENCE),
                (_PULL_MARGIN * self._pulls[comparable]).max(axis=0, initial=_RANDOM_PULL),
            )
        return self._limits[size]


def _quantile(scores: np.ndarray) -> np.ndarray:
    """The split-conformal one, along the first axis."""
    return np.sort(scores, axis=0)[min(math.ceil(_COVERAGE * (len(scores) + 1)), len(scores)) - 1]


def _product(scale: np.ndarray, multiplier: np.ndarray) -> np.ndarray:
    return np.multiply(scale, multiplier, out=np.zeros_like(scale), where=scale > 0)


def _level(coherence: np.ndarray | float) -> np.ndarray:
    """Coherence on a scale like that of the logarithm of a size, and 0 for most random sets."""
    return np.log(np.maximum(coherence, 2) / 2)
