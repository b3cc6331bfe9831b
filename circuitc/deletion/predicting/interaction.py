"""What deleting units together adds to the sum of their own effects.

benchmarks/groups.py scores each part of the model by taking it away.
"""

from typing import NamedTuple, Protocol

import numpy as np

from circuitc.deletion.predicting.coherence import Likeness
from circuitc.deletion.predicting.effects import Sums
from circuitc.deletion.predicting.stored import StoredSets
from circuitc.training.units import Deletion

_FADING = 10  # how fast a group's interaction fades as some of its units stay
_BACKGROUND = 1e-3  # the weight of a set that shares no unit with the deletion


class Evidence(NamedTuple):
    """The stored sets, with their `sums` and true `changes` as [set, entry], and `Effects.typical`."""

    stored: StoredSets
    sums: Sums
    changes: np.ndarray
    typical: np.ndarray


class Model(Protocol):
    def __call__(self, deletion: Deletion, sums: Sums, likeness: Likeness) -> tuple[np.ndarray, np.ndarray]:
        """A deletion's interaction, and the part of it that is in doubt."""

    def held_out(self) -> np.ndarray:
        """Each stored set's interaction, were neither it nor its twins stored."""


class Interaction:
    """Similar units stand in for each other, so each matters more once the others are gone.

    With S the sum of the effects, the model is I = κ·(pairs + S·I). For each deletion, κ is fitted to the
    stored retrainings, weighted by their overlap with it and by how much they move the measurement.
    """

    def __init__(self, evidence: Evidence) -> None:
        stored, sums, changes, _ = evidence
        self._stored, self._sums, self._interactions = stored, sums, changes - sums.effects
        interactions, pairs, causes = self._interactions, sums.pairs, self._causes()
        relevance, self._kin = self._relevance(changes), (stored.cosines * (stored.sizes - 1))[:, None]
        # The sign keeps the fit's denominator positive.
        summands = (
            np.sign(causes) * interactions,
            np.abs(causes),
            np.abs(pairs),
            self._kin * np.abs(sums.effects),
        )
        self._summands = np.hstack([relevance * values for values in summands])
        # A curved measurement makes even unlike units interact, and then random sets follow their pairs.
        random = ~stored.is_group
        weighted = relevance[random] * interactions[random]
        self._curved = (
            ratio((np.sign(pairs[random]) * weighted).sum(axis=0), np.abs(weighted).sum(axis=0)) ** 2
        )

    def __call__(self, deletion: Deletion, sums: Sums, likeness: Likeness) -> tuple[np.ndarray, np.ndarray]:
        stored, amounts = self._stored, np.abs(deletion.amounts)
        shared, total = stored.shared(deletion), amounts.sum()
        kin = likeness.cosine * (total - amounts @ amounts / total) if total else 0.0
        overlaps = stored.overlaps(deletion, shared)
        fitted = self._fitted(sums, kin, self._weights(overlaps))
        if deletion.amounts.min() < 0:
            return fitted, fitted
        inherited, rows = self._inherited(shared / stored.sizes)
        # The units that stay may stand in for the whole group, and other units may matter more without it.
        doubt = (1 - overlaps[rows] * (shared / stored.sizes)[rows] ** _FADING) * inherited
        is_larger = np.abs(inherited) > np.abs(fitted)
        return np.where(is_larger, inherited, fitted), np.where(is_larger, doubt, fitted)

    def held_out(self) -> np.ndarray:
        return self._fitted(self._sums, self._kin, self._stored.held_out_weights(self._weights))

    @staticmethod
    def _weights(overlaps: np.ndarray) -> np.ndarray:
        return overlaps * overlaps + _BACKGROUND

    def _causes(self) -> np.ndarray:
        return self._sums.pairs + self._sums.effects * self._interactions

    def _relevance(self, changes: np.ndarray) -> np.ndarray:
        """Up to 1, for a set whose effects pull one way and account for its change."""
        return ratio(np.abs(self._sums.pairs), self._sums.squares + self._sums.effects**2 + changes**2)

    def _fitted(self, sums: Sums, kin: np.ndarray | float, weights: np.ndarray) -> np.ndarray:
        """For one deletion, or for several on a first axis. `kin` is a unit's summed cosine with the rest."""
        totals, entries = weights @ self._summands, sums.effects.shape[-1]
        interactions, causes, pairs, standing_in = (
            totals[..., i * entries : (i + 1) * entries] for i in range(4)
        )
        # The model has a pole, so it may amplify no more than the stored sets did.
        fitted = self._solved(ratio(interactions, causes), sums, np.minimum(ratio(pairs, causes), 1))
        # Large effects make many pairs, but only units that are alike stand in for each other.
        return fitted * self._share(
            ratio(kin * np.abs(sums.effects) * pairs, standing_in * np.abs(sums.pairs))
        )

    def _solved(self, strength: np.ndarray, sums: Sums, floor: np.ndarray) -> np.ndarray:
        return ratio(strength * sums.pairs, np.maximum(1 - strength * sums.effects, floor))

    def _share(self, alike: np.ndarray) -> np.ndarray:
        return np.clip(alike, self._curved, 1)

    def _inherited(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The most that is left of any set's interaction when these `shares` of it go, and that set's row."""
        held = np.append(
            np.flatnonzero(shares > 0.5), shares.argmax()
        )  # of the others next to nothing is left
        left = shares[held, None] ** _FADING * self._interactions[held]
        largest = np.abs(left).argmax(axis=0)
        return left[largest, np.arange(len(largest))], held[largest]


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
