"""From effects and stored retrainings to the prediction for one deletion, with its interval."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from circuitc.deletion.predicting.coherence import Likeness
from circuitc.deletion.predicting.effects import Effects, Sums
from circuitc.deletion.predicting.interaction import Evidence, Interaction, Model
from circuitc.deletion.predicting.intervals import Calibration, Scales
from circuitc.deletion.predicting.stored import StoredSets
from circuitc.deletion.stability import AVERAGING
from circuitc.ir.errors import NumericalError
from circuitc.ir.lazy import cached_property
from circuitc.training.units import Deletion

ROUNDING = {"float64": 1e-9, "float32": 1e-5}  # of a measurement, by the precision of the training
_SINGLE_ROUNDING = 1e-6  # of the effects, where a sketch keeps them in float32
_UNCALIBRATED = "than anything calibrated; retrain, or declare the deletion in groups="
POOR_ERROR = 0.8  # predicting no change scores 1


class Correction(enum.Enum):
    """How the stored retrainings change a prediction. They always calibrate its interval."""

    NONE = enum.auto()
    STORED = enum.auto()  # a stored set gets its retrained value
    NEARBY = enum.auto()  # and any other set an estimate of its interaction


class Answer(NamedTuple):
    """With flat entries. `reach` is the half-width of the interval."""

    terms: np.ndarray
    stderr: np.ndarray
    reach: np.ndarray
    cautions: list[str]


@dataclass
class Predictor:
    """`retrained` is the measurement without each of the `stored` sets, [set, entry].

    A sketch of format version 1 has no `limits`, and keeps its effects in float64.
    """

    effects: Effects
    stored: StoredSets
    retrained: np.ndarray
    correction: Correction
    limits: bool
    roughness: str | None
    dtype: str
    model: Callable[[Evidence], Model] = Interaction

    def __post_init__(self) -> None:
        self.changes = self.retrained - self.effects.before
        self._sums = self.effects.stored_sums(self.stored)
        if self.correction is Correction.NEARBY:
            self._interaction = self.model(
                Evidence(self.stored, self._sums, self.changes, self.effects.typical)
            )

    @cached_property
    def _held_out(self) -> tuple[np.ndarray, Scales]:
        """For each stored set, the predicted change and the scale of its error."""
        stored, sums = self.stored, self._sums
        changes, variance = self.effects.stored_changes(stored)
        fitted = np.zeros_like(changes)
        if self.correction is Correction.NEARBY:
            fitted = self._interaction.held_out()
        return changes + fitted, self._scales(sums, variance, fitted)

    @property
    def held_out(self) -> np.ndarray:
        """The change that would be predicted for each stored set, were it not stored."""
        return self._held_out[0]

    @cached_property
    def _calibration(self) -> Calibration:
        sums, (predicted, scales) = self._sums, self._held_out
        rounding = ROUNDING[self.dtype] * np.abs(self.retrained) + self._single_rounding(sums, self.changes)
        excess = np.maximum(np.abs(predicted - self.changes) - rounding, 0)
        return Calibration(self.stored, excess, scales, sums.pull)

    def _scales(self, sums: Sums, variance: np.ndarray, fitted: np.ndarray) -> Scales:
        scale = self.effects.error_scale(sums, variance)
        if self.correction is not Correction.NEARBY:
            return Scales(scale, scale)
        # With the pairs' products fitted, what is left grows as the effects do, and not as their square.
        return Scales(scale, (np.sqrt(scale) if self.effects.exact_alone else scale) + np.abs(fitted))

    def _single_rounding(self, sums: Sums, change: np.ndarray) -> np.ndarray | float:
        return _SINGLE_ROUNDING * (np.sqrt(sums.sizes) + np.abs(change)) if self.limits else 0.0

    def random_error(self) -> float:
        """The error on the random stored sets: as they are, or with sizes evened out if that is lower."""
        random = ~self.stored.is_group
        missed, true = (self.held_out - self.changes)[random], self.changes[random]
        scale = np.sqrt(self.stored.sizes[random, None])
        return min(relative_error(missed, true), relative_error(missed / scale, true / scale))

    def random_squares(self) -> np.ndarray:
        """What the summed effects miss of the random stored sets' changes, and those, over all entries."""
        random = ~self.stored.is_group
        both = np.array([self._sums.effects - self.changes, self.changes])[:, random]
        return (both**2).sum(axis=2) @ (1 / self.stored.sizes[random])

    def _terms(
        self, deletion: Deletion, sums: Sums, likeness: Likeness
    ) -> tuple[np.ndarray, np.ndarray, Scales | None]:
        """The terms, their variance, and the scale of their error, which a stored retraining has not."""
        terms, variance = self.effects.terms(deletion)
        row = None if self.correction is Correction.NONE else self.stored.find(deletion)
        if row is not None:
            terms[-1] += self.retrained[row] - terms.sum(axis=0)
            return terms, np.zeros_like(variance), None
        doubt = np.zeros_like(variance)
        if self.correction is Correction.NEARBY and len(deletion.positions) > 1:
            interaction, doubt = self._interaction(deletion, sums, likeness)
            terms[-1] += interaction
        if not np.isfinite(terms).all():
            raise NumericalError("the prediction overflows: the downweights or the effects are too large")
        return terms, variance, self._scales(sums, variance, doubt)

    def estimate(self, deletion: Deletion) -> tuple[np.ndarray, list[str]]:
        """The terms and the warnings of `answer`, without the work of calibrating an interval."""
        terms, _, scale = self._terms(deletion, self.effects.sums(deletion), self.stored.likeness(deletion))
        caution = self.roughness or (None if scale is None else self._too_large(deletion))
        return terms, [caution] if caution else []

    def answer(self, deletion: Deletion) -> Answer:
        if not deletion.amounts.all():
            deletion = Deletion(*(values[deletion.amounts != 0] for values in deletion))
        effects, (positions, amounts) = self.effects, deletion
        sums, likeness = effects.sums(deletion), self.stored.likeness(deletion)
        terms, variance, scale = self._terms(deletion, sums, likeness)
        reach = ROUNDING[self.dtype] * np.abs(terms).sum(axis=0) + self._single_rounding(
            sums, terms[1:].sum(axis=0)
        )
        cautions: list[str] = []
        if scale is not None:
            pull = sums.pull
            reach += self._calibration.reach(len(positions), likeness.coherence, pull, scale)
            if effects.exact_alone:
                # The last own term stands for all higher orders, which is exact only at 0 and 1.
                doubt = np.abs(amounts ** effects.own.shape[1] * (1 - amounts))
                reach += doubt @ np.abs(effects.own[positions, -1])
            if self.limits and (row := self.stored.find(deletion)) is not None:
                reach = np.maximum(
                    reach, (1 + _SINGLE_ROUNDING) * np.abs(self.retrained[row] - terms.sum(axis=0))
                )
            cautions, beyond = self._past_limits(deletion, pull, likeness.coherence)
            reach = np.where(beyond, np.inf, reach)
        if self.roughness is not None:
            cautions, reach = [self.roughness], np.full_like(reach, np.inf)
        return Answer(terms, np.sqrt(variance + effects.seed_variance(deletion)), reach, cautions)

    def _too_large(self, deletion: Deletion) -> str | None:
        amounts = np.abs(deletion.amounts)
        if amounts.sum() > max(self.stored.members.shape[1] / 2, 1):
            return f"this deletion, of more than half of the data, is larger {_UNCALIBRATED}"
        if amounts.max(initial=0) > 1:
            return f"a downweight below −1 is a larger change {_UNCALIBRATED}"
        return None

    def _past_limits(self, deletion: Deletion, pull: np.ndarray, coherence: float) -> tuple[list[str], Any]:
        """What to warn of, and for which entries the interval is open."""
        if caution := self._too_large(deletion):
            return [caution], self.limits
        if not self.limits:
            return [], False
        most_coherent, strongest = self._calibration.limits(len(deletion.positions))
        if coherence > most_coherent:
            return [f"the deleted units are more alike {_UNCALIBRATED}"], True
        beyond = pull > strongest
        if beyond.any():
            return [f"the deleted units pull the measurement one way more {_UNCALIBRATED}"], beyond
        return [], False


def relative_error(missed: np.ndarray, true: np.ndarray) -> float:
    """‖missed‖ / ‖true change‖ over the sets on the first axis, the median over the entries."""
    norms = np.linalg.norm(missed, axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.median(np.where(norms > 0, norms / np.linalg.norm(true, axis=0), 0)))


def explains_little(error: float, seeds: int, exact_route: str | None = None) -> str | None:
    """`exact_route` says how to get exact influences, where these are estimated."""
    if error <= POOR_ERROR:
        return None
    advice = "more seeds may help" if seeds > 1 else AVERAGING
    return (
        f"the influences explain little of what retraining does: their error is {error:.2g}, where "
        f"predicting no change scores 1; {f'for exact ones, {exact_route}; ' if exact_route else ''}{advice}"
    )
