"""`measured` accounting: keep the gradient small, and add fresh noise to each release.

docs/removal-proofs.md has the proof.
"""

import math
from collections.abc import Callable

import numpy as np

from circuitc.removal.accounting.account import FRESH_SHARE, Account, State
from circuitc.removal.accounting.noise import hidden_shift
from circuitc.removal.solving.objective import Iterate, norm
from circuitc.removal.solving.solver import minimise
from circuitc.removal.solving.tracker import Tracker

# The default deviation of a typical score, on a scale where a margin is 1. Many heads take less than one,
# as their margins are finer. A softmax has no steps between passes, and takes enough for one pass to do.
_NOISE_OF_ONE_HEAD, _NOISE_OF_MANY, _NOISE_OF_SOFTMAX = 0.07, 0.025, 0.1
_MAX_STEPS = 12


class Measured(Account):
    def forget(self) -> None:
        super().forget()
        self.tracker: Tracker | None = None

    def fit(self, perturbation: np.ndarray | None = None) -> State:
        self.forget()
        self.objective.perturbation = perturbation
        scale = self._noise_scale()
        fresh = FRESH_SHARE * self._tolerance(scale)
        # A small problem goes further at no cost, so that its weights do not depend on the solver's path.
        point = minimise(self.hessians, self.origin, fresh if self.rows.compiled else fresh * 1e-6, fresh)
        if not self.hessians.worth_keeping:
            self.hessians.refresh_rough(point.curvatures)  # or some removal would have to
        self.tracker = Tracker(self.hessians, point)
        return self._release(self.tracker, scale)

    def retrain(self, state: State) -> State:
        # The release stands: another would only be a second draw to average with it.
        fresh = self.fit(self.objective.perturbation)
        return state._replace(working=fresh.working, spent=fresh.spent) if state.noise_scale else fresh

    def cleared(self, state: State) -> State:
        return self.retrain(state)

    def remove(self, state: State, indices: np.ndarray, erase: Callable[[], None]) -> State:
        if self.tracker is not None:
            self.tracker.drop(indices)
        self.hessians.drop(indices)
        erase()
        return self._settle(self.rows.narrowed(state.working))

    def add(self, state: State, indices: np.ndarray) -> State:
        rows, tracker = self.rows, self.tracker
        if tracker is not None and (len(tracker.anchor.scores), tracker.w.shape[1]) == rows.features.shape:
            tracker.add(indices)
        else:
            self.tracker = None
            self.hessians.resize()
        return self._settle(rows.narrowed(state.working))

    def _settle(self, before: np.ndarray) -> State:
        """Bring the residual back within the budget, after the rows have changed."""
        tracker, scale = self.tracker, self._noise_scale()
        budget = (1 - FRESH_SHARE) * self._tolerance(scale)
        if tracker is not None and not tracker.is_within(budget) and self.hessians.moments:
            # If the drift calls for a pass anyway, step on until one pass will do.
            self._step(tracker, lambda now: norm(now.gradient) <= budget / 4 or now.is_within(budget))
        if tracker is None or not tracker.is_within(budget):
            tracker = self._anchor(minimise(self.hessians, self._restart(before), budget, budget))
        return self._release(tracker, scale)

    def _step(self, tracker: Tracker, enough: Callable[[Tracker], bool]) -> None:
        for _ in range(_MAX_STEPS):
            before = norm(tracker.gradient)
            tracker.step()
            if enough(tracker) or not norm(tracker.gradient) < before / 2:
                return

    def _restart(self, before: np.ndarray) -> np.ndarray | Iterate:
        """Where the steps led, unless a poor inverse sent them far astray."""
        tracker = self.tracker
        if tracker is None or not norm(tracker.w - before) <= norm(before):
            return before
        # A huge row leaves its rounding behind, which would hide the rest of the gradient.
        return tracker.position if tracker.rounding < norm(tracker.gradient) / 16 else tracker.w

    def _anchor(self, point: Iterate) -> Tracker:
        self.hessians.maintain(point.curvatures)
        self.tracker = Tracker(self.hessians, point)
        return self.tracker

    def _release(self, tracker: Tracker, scale: float) -> State:
        return self._state(tracker, (1 - FRESH_SHARE) * self._tolerance(scale), scale)

    def _state(self, tracker: Tracker, budget: float, scale: float) -> State:
        working, perturbation = self.rows.widened(tracker.w), self.objective.perturbation
        released = working + self.noise(scale) if scale else working
        if perturbation is None:
            perturbation = np.zeros(working.shape)
        return State(released, working, perturbation, tracker.residual, budget, scale)

    def _tolerance(self, scale: float) -> float:
        """τ + τ₀: the residuals of a removal and of a fresh fit, which the noise hides together."""
        dimension = self.rows.heads * self.rows.full_width
        shift = hidden_shift(self.settings.epsilon, self.settings.delta, dimension)
        return shift * scale * self.objective.ridge

    def _noise_scale(self) -> float:
        """A function of the remaining rows alone, so that a retraining would choose the same."""
        if self.settings.sigma is not None:
            return self.settings.sigma
        rows = self.rows
        weighted = rows.masses * rows.lengths if rows.weighted else rows.lengths
        square = float(weighted @ rows.lengths) / rows.mass or 1.0
        score = _NOISE_OF_ONE_HEAD if rows.heads == 1 else _NOISE_OF_MANY
        if self.objective.coupled:
            score = _NOISE_OF_SOFTMAX
        # Under heavy regularisation the scores shrink, and the noise must shrink with them.
        score *= min(1.0, square / (100 * self.objective.lam))
        if self.objective.loss.labels is None:
            score *= _spread(rows.labels[rows.alive], rows.masses[rows.alive]) / 10
        # Rounded down to a power of √2: two exact scales in a row would give away the removed row's length.
        return 2 ** (math.floor(2 * math.log2(score / math.sqrt(square))) / 2)


def _spread(labels: np.ndarray, masses: np.ndarray) -> float:
    """The median absolute deviation, or where that is 0 some other measure of the labels' size."""
    weights = None if (masses == 1).all() else np.broadcast_to(masses[:, None], labels.shape)

    def median(values: np.ndarray) -> float:
        return float(np.quantile(values, 0.5, method="inverted_cdf", weights=weights))

    deviations = np.abs(labels - median(labels))
    return median(deviations) or float(np.average(deviations, weights=weights)) or abs(median(labels)) or 1.0


class Exact(Measured):
    """For a quadratic loss the Newton step is exact, so there is nothing to hide but rounding."""

    _ROOM = 16  # the budget, as a multiple of the rounding of one pass over the remaining rows

    def fit(self, perturbation: np.ndarray | None = None) -> State:
        self.forget()
        self.objective.perturbation = perturbation
        return self._solved(self.origin)

    def _settle(self, before: np.ndarray) -> State:
        tracker = self.tracker
        if tracker is None or not self.hessians.moments:
            return self._solved(before)
        budget = self._ROOM * norm(tracker.anchor.gradient_errors.sum(axis=0))
        self._step(tracker, lambda now: norm(now.gradient) <= budget * 1e-5)
        if tracker.residual <= budget and norm(tracker.w - tracker.anchor.w) <= norm(tracker.w) / 2:
            return self._state(tracker, budget, 0.0)
        return self._solved(self._restart(before))

    def _solved(self, start: np.ndarray | Iterate) -> State:
        point = minimise(self.hessians, start, 0.0, None)
        return self._state(self._anchor(point), self._ROOM * point.rounding, 0.0)
