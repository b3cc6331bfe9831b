"""How one measurement responds to deletions: all that is left of a sketch once it is evaluated."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from circuitc.deletion.estimators import Estimator
from circuitc.deletion.prediction import Prediction, UnreliablePrediction, assemble
from circuitc.ir.errors import ShapeError
from circuitc.ir.ops import Shape
from circuitc.training.units import Deletion, Units

# Errors are heavy-tailed and the calibration sets are few, so a 95% interval aims higher.
_COVERAGE = 0.975
_NEIGHBOURS = 79  # calibration sets of the nearest sizes; with 79, the second largest error is the mark
_ROUNDING = 1e-9
_TRUNCATION = 0.1  # the variance that a cut-off series is first taken to miss, over the effect's square


class Response:
    """Predicts any deletion's effect on one measurement, in microseconds.

    `own` is [unit, order from 1, entry]: each unit's own terms, which add up. If `exact_alone`, a
    unit's terms sum to its true effect when it is deleted alone. `estimators` add the rest of an order.
    `effects` is each unit's effect alone, [unit, entry].
    """

    def __init__(
        self,
        units: Units,
        shape: Shape,
        before: np.ndarray,
        effects: np.ndarray,
        own: np.ndarray,
        exact_alone: bool,
        estimators: Mapping[int, Estimator],
        orders: int,
        method: str,
        roughness: str | None,
    ) -> None:
        self._units = units
        self._shape = shape
        self._before = before
        self._effects = effects
        self._own = own
        self._exact_alone = exact_alone
        self._estimators = estimators
        self._orders = orders
        self._method = method
        self._roughness = roughness
        self._typical = (effects * effects).mean(axis=0)
        self._powers = np.arange(1, own.shape[1] + 1)
        self._sizes = np.empty(0)
        self._retrained = self._scores = np.empty((0, len(before)))
        self._multipliers: dict[int, np.ndarray] = {}

    @property
    def effects(self) -> np.ndarray:
        """The predicted change from deleting each unit alone, with units on the first axis."""
        if self._roughness is not None:
            warnings.warn(self._roughness, UnreliablePrediction, stacklevel=2)
        return self._effects.reshape(len(self._effects), *self._shape).copy()

    def extremes(self, count: int = 10) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the units whose deletion raises the measurement most, and lowers it most."""
        if self._shape:
            raise ShapeError(f"units are ranked for one scalar measurement, not one of shape {self._shape}")
        effects = self.effects
        ranked = np.argsort(-effects, kind="stable")
        return ranked[effects[ranked] > 0][:count], ranked[effects[ranked] < 0][::-1][:count]

    def predict(self, delete: Any) -> Prediction:
        terms, stderr, reach, cautions = self._solve(self._units.deletion(delete))
        shape = self._shape
        return assemble(
            terms.reshape(len(terms), *shape),
            stderr.reshape(shape),
            reach.reshape(shape),
            self._method,
            cautions,
        )

    def _calibrate(self, deletions: Sequence[Deletion], retrained: np.ndarray) -> None:
        """Learn, from retrainings, by how much the true error tends to exceed `_error_scale`."""
        scores = []
        for deletion, truth in zip(deletions, retrained):
            terms, variance = self._terms(deletion)
            excess = np.maximum(np.abs(terms.sum(axis=0) - truth) - _ROUNDING * np.abs(truth), 0)
            with np.errstate(divide="ignore", invalid="ignore"):
                scores.append(np.where(excess > 0, excess / self._error_scale(deletion, variance), 0))
        self._sizes = np.array([len(deletion.positions) for deletion in deletions])
        self._scores = np.array(scores)
        self._retrained = retrained

    def _terms(self, deletion: Deletion) -> tuple[np.ndarray, np.ndarray]:
        terms = np.zeros((1 + self._orders, len(self._before)))
        terms[0] = self._before
        powers = deletion.amounts[:, None] ** self._powers
        terms[1 : 1 + len(self._powers)] = np.einsum("ur,ure->re", powers, self._own[deletion.positions])
        variance = np.zeros(len(self._before))
        for order, estimator in self._estimators.items():
            term, own_variance = estimator(deletion)
            terms[order] += term
            variance += own_variance
        return terms, variance

    def _error_scale(self, deletion: Deletion, variance: np.ndarray) -> np.ndarray:
        """The size of the error up to a factor. It is larger when the units' effects pull the same way."""
        amounts = deletion.amounts[:, None]
        effects = amounts * self._effects[deletion.positions]
        squares = effects * effects
        sizes = squares + amounts * amounts * self._typical
        spread, together = sizes.sum(axis=0), effects.sum(axis=0) ** 2
        if not self._exact_alone:
            return np.sqrt(variance + _TRUNCATION * (spread + together))
        # Only pairs of distinct units leave an error.
        pairs = np.maximum(spread * spread - (sizes * sizes).sum(axis=0), 0)
        return np.sqrt(pairs + (together - squares.sum(axis=0)) ** 2)

    def _multiplier(self, size: int) -> np.ndarray:
        """The split-conformal quantile of the scores of the sets nearest in size."""
        if size not in self._multipliers:
            nearest = np.argsort(np.abs(np.log(self._sizes / max(size, 1))), kind="stable")[:_NEIGHBOURS]
            rank = min(math.ceil(_COVERAGE * (len(nearest) + 1)), len(nearest))
            self._multipliers[size] = np.sort(self._scores[nearest], axis=0)[rank - 1]
        return self._multipliers[size]

    def _solve(self, deletion: Deletion) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[str]]:
        """The terms, the standard error, the interval's half-width, and what to warn of."""
        terms, variance = self._terms(deletion)
        positions, amounts = deletion
        scale = self._error_scale(deletion, variance)
        reach = _ROUNDING * np.abs(terms).sum(axis=0)
        reach += np.multiply(
            scale, self._multiplier(len(positions)), out=np.zeros_like(scale), where=scale > 0
        )
        if self._exact_alone:
            # The last own term stands for all higher orders, which is exact only at 0 and 1.
            reach += (amounts ** len(self._powers) * (1 - amounts)) @ np.abs(self._own[positions, -1])
        cautions = []
        if self._roughness is not None:
            cautions.append(self._roughness)
            reach = np.full_like(reach, np.inf)
        elif amounts.sum() > max(self._units.count / 2, 1):
            cautions.append(
                "more than half of the data is deleted, which is past what the interval was calibrated on"
            )
        return terms, np.sqrt(variance), reach, cautions
