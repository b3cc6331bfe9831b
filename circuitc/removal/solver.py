"""Minimising the objective: L-BFGS on top of the cached Hessians, or Newton's method when they are new."""

import collections

import numpy as np

from circuitc.ir.errors import NumericalError
from circuitc.removal.matrices import Hessians
from circuitc.removal.objective import Objective, Point, norm

_MEMORY = 20
_MAX_ITERATIONS = 20_000
_PATIENCE = 500  # iterations without a new least residual
_NEWTON_PATIENCE = 100

History = collections.deque[tuple[np.ndarray, np.ndarray, np.ndarray]]


def minimise(hessians: Hessians, start: np.ndarray, goal: float, required: float | None) -> Point:
    """Go on until the residual is at most `goal`, or is mere rounding, and then insist on `required`.

    With None for `required`, the residual must be mere rounding.
    """
    objective = hessians.objective
    history: History = collections.deque(maxlen=_MEMORY)
    point = objective.at(start)
    hessians.count_sweep()
    previous, least, waited = np.inf, np.inf, 0
    for _ in range(_MAX_ITERATIONS):
        size = norm(point.gradient)
        least, waited = (size, 0) if size < least else (least, waited + 1)
        if point.residual <= goal or waited > (_NEWTON_PATIENCE if hessians.moments else _PATIENCE):
            break
        if objective.extended and required is not None and point.residual <= required:
            break
        if previous / 2 <= size <= point.rounding or size == 0:
            if required is None or point.residual <= required:
                break
            if not objective.extended:
                objective.extended = True
                point, least = objective.at(point.w), np.inf
                history.clear()
            elif point.rounding > required:
                break
        if hessians.refresh_if_due(point.curvatures):
            history.clear()
        following = _step(hessians, point, _direction(hessians, point, history))
        moved, changed = following.w - point.w, following.gradient - point.gradient
        history.append((moved, changed, _ratio(np.ones(1), _dot(moved, changed))))
        point, previous = following, size
    limit = 4 * point.rounding if required is None else required
    if point.residual > limit:
        cause = "float64 cannot resolve" if objective.extended else "the optimiser did not reach"
        raise NumericalError(
            f"{cause} the residual of {limit:.3g} that the certificate needs (it stands at "
            f"{point.residual:.3g}); raise lam or sigma, or divide large columns by constants"
        )
    return point


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For each head, as a column. The heads are separate problems that share their passes over the rows."""
    return np.einsum("kd,kd->k", left, right)[:, None]


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    usable = bottom > 1e-290
    return np.where(usable, top, 0) / np.where(usable, bottom, 1)


def _direction(hessians: Hessians, point: Point, history: History) -> np.ndarray:
    objective = hessians.objective
    vector, shares = -point.gradient, []
    for moved, changed, scale in reversed(history):
        shares.append(scale * _dot(moved, vector))
        vector = vector - shares[-1] * changed
    if hessians.inverses:
        vector = hessians.solve(vector)
    else:
        safe = 1 / (objective.ridge + objective.rows.lengths**2 @ point.curvatures)[:, None]
        moved, changed, _ = history[-1] if history else (safe * 0,) * 3
        vector = vector * np.maximum(safe, _ratio(_dot(moved, changed), _dot(changed, changed)))
    for (moved, changed, scale), share in zip(history, reversed(shares)):
        vector = vector + (share - scale * _dot(changed, vector)) * moved
    return vector


def _step(hessians: Hessians, point: Point, direction: np.ndarray) -> Point:
    """The whole step if that lowers the objective, and otherwise a part of it."""
    objective = hessians.objective
    trial = objective.at(point.w + direction)
    hessians.count_sweep()
    start, end = (_dot(p.gradient, direction)[:, 0] for p in (point, trial))
    # A slope within the gradient's rounding says nothing.
    settled = end <= np.maximum(-start / 1024, point.rounding * np.linalg.norm(direction, axis=1) / 8)
    if settled.all():
        return trial
    line = _Line(objective, point, direction)
    # The slope rises along the line, so its values at ½ and 1 bound the change of the objective.
    settled |= line.at(np.full(len(start), 0.5))[0] + end < 0
    if settled.all():
        return trial
    hessians.count_sweep()
    return objective.at(point.w + np.where(settled, 1, line.search(start, settled))[:, None] * direction)


class _Line:
    """The objective along a direction. The scores are linear there, so a search reads no more rows."""

    def __init__(self, objective: Objective, point: Point, direction: np.ndarray) -> None:
        self.objective, self.point = objective, point
        self.moves = objective.rows.project(direction)
        self.start = _dot(point.gradient, direction)[:, 0]
        self.ridge = objective.ridge * _dot(direction, direction)[:, 0]

    def at(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and second derivative, for each head."""
        slopes, curvatures, *_ = self.objective.derivatives(self.point.scores + lengths * self.moves)
        gained = ((slopes - self.point.slopes) * self.moves).sum(axis=0)
        return self.start + gained + lengths * self.ridge, (curvatures * self.moves**2).sum(0) + self.ridge

    def search(self, start: np.ndarray, settled: np.ndarray) -> np.ndarray:
        """A length below 1 at which the slope is still negative, and nearly all of it is gone."""
        low, high = np.zeros(len(start)), np.ones(len(start))
        lengths, done = high / 2, settled | (start >= 0)
        for _ in range(100):
            slope, curvature = self.at(lengths)
            low = np.where(~done & (slope <= 0), lengths, low)
            high = np.where(slope > 0, lengths, high)
            done = done | ((start / 50 <= slope) & (slope <= 0)) | (high - low <= 1e-12 * high)
            if done.all():
                break
            newton = lengths - _ratio(slope - start / 100, curvature)
            halved = np.where(low > 0, (low + high) / 2, high / 8)
            lengths = np.where((low < newton) & (newton < high), newton, halved)
        return low
