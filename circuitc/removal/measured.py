"""`measured` accounting: keep the gradient small, and add fresh noise to each release.

docs/removal-proofs.md has the proof.
"""

import math
from collections.abc import Callable

import numpy as np

from circuitc.removal.account import FRESH_SHARE, Account, State
from circuitc.removal.noise import hidden_shift
from circuitc.removal.objective import Point, norm
from circuitc.removal.solver import minimise
from circuitc.removal.tracker import Tracker

_SCORE_NOISE = 0.03  # the default deviation of a typical score, on a scale where a margin is 1
_MAX_STEPS = 12


class Measured(Account):
    def forget(self) -> None:
        super().forget()
        self.tracker: Tracker | None = None

    def fit(self, perturbation: np.ndarray | None = None) -> State:
        self.forget()
        if perturbation is not None:
            self.objective.perturbation = perturbation
        scale = self._noise_scale()
        fresh = FRESH_SHARE * self._tolerance(scale)
        return self._release(self._anchor(minimise(self.hessians, self.origin, fresh, fresh)), scale)

    def retrain(self, state: State) -> State:
        # The release stands: another would only be a second draw to average with it.
        fresh = self.fit(state.perturbation)
        return fresh._replace(released=state.released) if state.noise_scale else fresh

    def remove(self, state: State, indices: np.ndarray, erase: Callable[[], None]) -> State:
        tracker = self._drop(indices, erase)
        scale = self._noise_scale()
        budget = (1 - FRESH_SHARE) * self._tolerance(scale)
        if tracker is not None and tracker.residual > budget and self.hessians.moments:
            # If the drift calls for a pass anyway, step on until one pass will do.
            self._step(tracker, lambda now: now.residual <= budget or norm(now.gradient) <= budget / 4)
        if tracker is None or not tracker.residual <= budget:
            start = state.working if tracker is None else self._restart(tracker, state)
            tracker = self._anchor(minimise(self.hessians, start, budget, budget), refresh=True)
        return self._release(tracker, scale)

    def _drop(self, indices: np.ndarray, erase: Callable[[], None]) -> Tracker | None:
        if self.tracker is not None:
            self.tracker.drop(indices)
        for moment in self.hessians.moments:
            moment.drop(indices)
        erase()
        return self.tracker

    def _step(self, tracker: Tracker, enough: Callable[[Tracker], bool]) -> None:
        for _ in range(_MAX_STEPS):
            before = norm(tracker.gradient)
            tracker.step()
            if enough(tracker) or not norm(tracker.gradient) < before / 2:
                return
            self.hessians.count_step()

    def _restart(self, tracker: Tracker, state: State) -> np.ndarray:
        """Where the steps led, unless a poor inverse sent them far astray."""
        return tracker.w if norm(tracker.w - state.working) <= norm(state.working) else state.working

    def _anchor(self, point: Point, refresh: bool = False) -> Tracker:
        if refresh and self.tracker is not None:
            self.hessians.revise_if_due(point.curvatures)
        self.tracker = Tracker(self.hessians, point)
        return self.tracker

    def _release(self, tracker: Tracker, scale: float) -> State:
        budget = (1 - FRESH_SHARE) * self._tolerance(scale)
        released = tracker.w + self.noise(scale)
        return State(released, tracker.w, self.objective.perturbation, tracker.residual, budget, scale)

    def _tolerance(self, scale: float) -> float:
        """τ + τ₀: the residuals of a removal and of a fresh fit, which the noise hides together."""
        dimension = self.rows.heads * self.rows.width
        return (
            hidden_shift(self.settings.epsilon, self.settings.delta, dimension) * scale * self.objective.ridge
        )

    def _noise_scale(self) -> float:
        """A function of the remaining rows alone, so that a retraining would choose the same."""
        if self.settings.sigma is not None:
            return self.settings.sigma
        rows = self.rows
        square = float(rows.lengths @ rows.lengths) / rows.count or 1.0
        # Under heavy regularisation the scores shrink, and the noise must shrink with them.
        score = _SCORE_NOISE * min(1.0, square / (100 * self.objective.lam))
        if self.objective.certificate.labels is None:
            labels = rows.labels[rows.alive]
            deviations = np.abs(labels - np.median(labels))
            score *= float(np.median(deviations) or deviations.mean() or abs(labels.max()) or 1) / 10
        return score / math.sqrt(square)


class Exact(Measured):
    """For a quadratic loss the Newton step is exact, so there is nothing to hide but rounding."""

    _ROOM = 16  # the budget, as a multiple of the rounding of one pass over the remaining rows

    @property
    def guarantee(self) -> tuple[float, float]:
        return 0.0, 0.0

    def fit(self, perturbation: np.ndarray | None = None) -> State:
        self.forget()
        if perturbation is not None:
            self.objective.perturbation = perturbation
        return self._solved(self.origin)

    def remove(self, state: State, indices: np.ndarray, erase: Callable[[], None]) -> State:
        tracker = self._drop(indices, erase)
        if tracker is None or not self.hessians.moments:
            return self._solved(state.working)
        budget = self._ROOM * norm(tracker.anchor.gradient_errors.sum(axis=0))
        self._step(tracker, lambda now: norm(now.gradient) <= budget * 1e-5)
        if tracker.residual <= budget and norm(tracker.w - tracker.anchor.w) <= norm(tracker.w) / 2:
            return State(tracker.w, tracker.w, state.perturbation, tracker.residual, budget, 0.0)
        return self._solved(self._restart(tracker, state))

    def _solved(self, start: np.ndarray) -> State:
        point = minimise(self.hessians, start, 0.0, None)
        self._anchor(point)
        budget = self._ROOM * point.rounding
        return State(point.w, point.w, self.objective.perturbation, point.residual, budget, 0.0)
