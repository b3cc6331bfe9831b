"""The interaction model of sketch files of version 2, which must predict as they always did.

Nothing else uses it, and it must not change. Files of version 1 have no interaction model.
"""

import numpy as np

from circuitc.deletion.predicting.coherence import Likeness
from circuitc.deletion.predicting.effects import Sums
from circuitc.deletion.predicting.interaction import Evidence, ratio
from circuitc.training.units import Deletion

_RANDOM_COHERENCE = 3.0  # a set below this gets no fitted interaction
_MOSTLY = 0.6  # the least share of a stored set that passes on its interaction


class Version2Interaction:
    """I = κ·(pairs + S·I/2), shrunk by the units' cosine, and blended with a nearly equal set's."""

    def __init__(self, evidence: Evidence) -> None:
        stored, sums, changes, typical = evidence
        interactions, pairs = changes - sums.effects, np.abs(sums.pairs)
        self._stored, self._sums, self._interactions = stored, sums, interactions
        self._cosines = np.where(stored.coherences > _RANDOM_COHERENCE, stored.cosines, 0)[:, None]
        causes = sums.pairs + 0.5 * sums.effects * interactions
        relevance = ratio(pairs, sums.squares + sums.effects**2 + changes**2 + typical)
        summands = (np.sign(causes) * interactions, np.abs(causes), pairs, pairs * self._cosines)
        self._summands = np.hstack([relevance * values for values in summands])

    def __call__(self, deletion: Deletion, sums: Sums, likeness: Likeness) -> tuple[np.ndarray, np.ndarray]:
        shared, fitted = self._stored.shared(deletion), np.zeros_like(sums.effects)
        if likeness.coherence > _RANDOM_COHERENCE:
            fitted = self._fitted(sums, likeness.cosine, _weights(self._stored.overlaps(deletion, shared)))
        shares = shared / self._stored.sizes
        weights, held = shares**10, np.flatnonzero(shares > _MOSTLY)
        if not len(held) or deletion.amounts.min() <= 0:
            return fitted, fitted
        rows = held[np.abs(weights[held, None] * self._interactions[held]).argmax(axis=0)]
        inherited, own = (
            values[rows, np.arange(len(rows))] for values in (self._interactions, self._sums.effects)
        )
        weight = np.where(np.abs(inherited) > 2 * np.abs(sums.effects - own), weights[rows], 0)
        blended = fitted + weight * (inherited - fitted)
        return blended, (1 - weight) * blended

    def held_out(self) -> np.ndarray:
        return self._fitted(self._sums, self._cosines, self._stored.held_out_weights(_weights))

    def _fitted(self, sums: Sums, cosine: np.ndarray | float, weights: np.ndarray) -> np.ndarray:
        interactions, causes, pairs, alike = np.split(weights @ self._summands, 4, axis=-1)
        strength, floor = ratio(interactions, causes), np.minimum(ratio(pairs, causes), 1)
        fitted = ratio(strength * sums.pairs, np.maximum(1 - 0.5 * strength * sums.effects, floor))
        return fitted * np.clip(ratio(cosine * pairs, alike), 0, 1)


def _weights(overlaps: np.ndarray) -> np.ndarray:
    return overlaps * overlaps / (1.001 - overlaps) + 1e-3
