"""What the units' own effects say about a deletion."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from circuitc.deletion.predicting.estimators import Estimator
from circuitc.deletion.predicting.stored import StoredSets
from circuitc.ir.lazy import cached_property
from circuitc.training.units import Deletion

_TRUNCATION = 0.1  # the variance that a cut-off series is first taken to miss, over the effect's square


class Sums(NamedTuple):
    """Over the deleted units, for each entry. A *size* is an effect's square plus the typical square."""

    effects: np.ndarray
    squares: np.ndarray
    sizes: np.ndarray
    squared_sizes: np.ndarray

    @property
    def pairs(self) -> np.ndarray:
        """The sum of the products of the effects of distinct units."""
        return self.effects * self.effects - self.squares

    @property
    def pull(self) -> np.ndarray:
        """How much the effects pull the same way: about 1 for a random set, and at most its size."""
        return np.divide(self.effects**2, self.sizes, out=np.zeros_like(self.sizes), where=self.sizes > 0)


@dataclass
class Effects:
    """The Taylor terms of one measurement, with flat entries.

    `alone` is each unit's effect by itself, [unit, entry]. `own` is [unit, order from 1, entry]: each unit's
    own terms, which add up. If `exact_alone`, they sum to its true effect. `estimators` add the rest of an
    order. `deviations` is how far each seed's `alone` is from the mean, scaled to give a standard error.
    """

    before: np.ndarray
    alone: np.ndarray
    own: np.ndarray
    exact_alone: bool
    orders: int
    estimators: Mapping[int, Estimator] = field(default_factory=dict)
    deviations: np.ndarray | None = None

    @cached_property
    def typical(self) -> np.ndarray:
        """The mean square of a unit's effect."""
        return (self.alone * self.alone).mean(axis=0)

    def terms(self, deletion: Deletion) -> tuple[np.ndarray, np.ndarray]:
        """The terms from order 0, and their sampling variance."""
        positions, amounts = deletion
        terms = np.zeros((1 + self.orders, len(self.before)))
        terms[0] = self.before
        powers = amounts[:, None] ** np.arange(1, self.own.shape[1] + 1)
        terms[1 : 1 + self.own.shape[1]] = np.einsum("ur,ure->re", powers, self.own[positions])
        variance = np.zeros(len(self.before))
        for order, estimator in self.estimators.items():
            term, own_variance = estimator(deletion)
            terms[order] += term
            variance += own_variance
        return terms, variance

    def seed_variance(self, deletion: Deletion) -> np.ndarray | float:
        if self.deviations is None:
            return 0.0
        return ((deletion.amounts @ self.deviations[:, deletion.positions]) ** 2).sum(axis=0)

    def stored_changes(self, stored: StoredSets) -> tuple[np.ndarray, np.ndarray]:
        """For each stored set, the sum of the terms from order 1, and their variance."""
        if not self.estimators:
            changes = stored.totals(self.own.sum(axis=1))
            return changes, np.zeros_like(changes)
        terms, variances = zip(*map(self.terms, stored.deletions))
        return np.array(terms)[:, 1:].sum(axis=1), np.array(variances)

    def sums(self, deletion: Deletion) -> Sums:
        amounts = deletion.amounts[:, None]
        summands = _summands(amounts * self.alone[deletion.positions], amounts * amounts * self.typical)
        return Sums(*(values.sum(axis=0) for values in summands))

    def stored_sums(self, stored: StoredSets) -> Sums:
        return Sums(*map(stored.totals, _summands(self.alone, self.typical)))

    def error_scale(self, sums: Sums, variance: np.ndarray) -> np.ndarray:
        """The size of the error up to a factor. It is larger when the units' effects pull the same way."""
        if not self.exact_alone:
            return np.sqrt(variance + _TRUNCATION * (sums.sizes + sums.effects**2))
        # Only pairs of distinct units leave an error.
        return np.sqrt(np.maximum(sums.sizes**2 - sums.squared_sizes, 0) + sums.pairs**2)


def _summands(effects: np.ndarray, typical: np.ndarray) -> tuple[np.ndarray, ...]:
    squares = effects * effects
    sizes = squares + typical
    return effects, squares, sizes, sizes * sizes
