"""Minimising the objective: L-BFGS on top of the cached inverses, or for sparse rows conjugate gradients."""

import collections
import functools
from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from circuitc.ir.errors import NumericalError
from circuitc.removal.solving.matrices import Hessians
from circuitc.removal.solving.objective import Iterate, Objective, norm

_MEMORY = 20
_MAX_ITERATIONS = 20_000
_PATIENCE = 500  # iterations without a new least residual
_NEWTON_PATIENCE = 100
_FORCING = 0.05  # the share of the gradient that conjugate gradients may leave
_MAX_PRODUCTS = 100

History = collections.deque[tuple[np.ndarray, np.ndarray, np.ndarray]]


def minimise(hessians: Hessians, start: np.ndarray | Iterate, goal: float, required: float | None) -> Iterate:
    """Go on until the residual is at most `goal`, or is mere rounding, and then insist on `required`.

    With None for `required`, the residual must be mere rounding.
    """
    objective = hessians.objective
    history: History = collections.deque(maxlen=_MEMORY)
    hessians.solving = 0.0
    point = start if isinstance(start, Iterate) else objective.at(start)
    hessians.count_sweep()
    previous, least, waited = np.inf, np.inf, 0
    for _ in range(_MAX_ITERATIONS):
        size = norm(point.gradient)
        least, waited = (size, 0) if size < least else (least, waited + 1)
        if point.residual <= goal or waited > (_NEWTON_PATIENCE if hessians.moments else _PATIENCE):
            break
        if objective.extended and required is not None and point.residual <= required:
            break
        # Newton's last steps are nearly free, but each solve by conjugate gradients costs many passes.
        negligible = point.rounding / 16 if _by_gradients(hessians) else 0
        if previous / 2 <= size <= point.rounding or size <= negligible:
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
        if _by_gradients(hessians):
            # For a quadratic loss one step can go all the way, until rounding has the upper hand.
            enough = max(point.rounding / 64, 1e-12 * size) if objective.loss.exact else _FORCING * size
            direction = _conjugate_gradients(hessians, point, min(size / 2, max(goal / 2, enough)))
        else:
            direction = _direction(hessians, point, history)
        following = _step(hessians, point, direction, least)
        moved, changed = following.w - point.w, following.gradient - point.gradient
        history.append((moved, changed, _ratio(np.ones(1), _dot(objective, moved, changed))))
        point, previous = following, size
    limit = 4 * point.rounding if required is None else required
    if point.residual > limit:
        cause = "float64 cannot resolve" if objective.extended else "the optimiser did not reach"
        raise NumericalError(
            f"{cause} the residual of {limit:.3g} that the certificate needs (it stands at "
            f"{point.residual:.3g})"
        )
    return point


def _by_gradients(hessians: Hessians) -> bool:
    """With very many rows, a product with the Hessian costs nearly as much as a pass, and gains less."""
    return hessians.rows.sparse and hessians.rows.stride == 1 and hessians.rough is not None


def _dot(objective: Objective, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For each problem, as a column."""
    return objective.by_problem(np.einsum("kd,kd->k", left, right)[:, None])


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    usable = bottom > 1e-290
    return np.where(usable, top, 0) / np.where(usable, bottom, 1)


def _direction(hessians: Hessians, point: Iterate, history: History) -> np.ndarray:
    objective = hessians.objective
    vector, shares = -point.gradient, []
    for moved, changed, scale in reversed(history):
        shares.append(scale * _dot(objective, moved, vector))
        vector = vector - shares[-1] * changed
    if hessians.can_solve:
        vector = hessians.solve(vector)
    else:
        safe = (
            1
            / (objective.ridge + objective.by_problem(objective.rows.lengths**2 @ point.curvatures))[:, None]
        )
        moved, changed, _ = history[-1] if history else (safe * 0,) * 3
        vector = vector * np.maximum(
            safe, _ratio(_dot(objective, moved, changed), _dot(objective, changed, changed))
        )
    for (moved, changed, scale), share in zip(history, reversed(shares)):
        vector = vector + (share - scale * _dot(objective, changed, vector)) * moved
    return vector


def _conjugate_gradients(hessians: Hessians, point: Iterate, tolerance: float) -> np.ndarray:
    """Near Newton's step. On sparse rows, a product with the Hessian costs a small part of a pass."""
    shape, square = point.w.shape, (point.w.size, point.w.size)

    def operator(times: Callable[[np.ndarray], np.ndarray]) -> LinearOperator:
        return LinearOperator(square, lambda vector: times(vector.reshape(shape)).ravel(), dtype=np.float64)

    hessian = operator(functools.partial(hessians.objective.hessian_times, point.curvatures))
    step, _ = cg(
        hessian,
        -point.gradient.ravel(),
        rtol=0,
        atol=tolerance,
        maxiter=_MAX_PRODUCTS,
        M=operator(hessians.solve),
        callback=lambda _: hessians.count_sweep(1 / 2),
    )
    return step.reshape(shape)


def _step(hessians: Hessians, point: Iterate, direction: np.ndarray, least: float) -> Iterate:
    """The whole step if it halves the least gradient so far or lowers the objective; or else a part."""
    objective = hessians.objective
    trial = objective.at(point.w + direction)
    hessians.count_sweep()
    if norm(trial.gradient) <= least / 2:
        return trial
    start, end = (_dot(objective, p.gradient, direction)[:, 0] for p in (point, trial))
    # A slope within the gradient's rounding says nothing.
    lengths = np.sqrt(_dot(objective, direction, direction)[:, 0])
    settled = end <= np.maximum(-start / 1024, point.rounding * lengths / 8)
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

    def __init__(self, objective: Objective, point: Iterate, direction: np.ndarray) -> None:
        self.objective, self.point = objective, point
        self.moves = objective.rows.project(direction)
        self.start = _dot(objective, point.gradient, direction)[:, 0]
        self.ridge = objective.ridge * _dot(objective, direction, direction)[:, 0]

    def at(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and second derivative, for each problem."""
        objective, moves = self.objective, self.moves
        slopes, curvatures, *_ = objective.terms(self.point.scores + lengths * moves, np.zeros_like(moves))
        gained = _dot(objective, (slopes - self.point.slopes).T, moves.T)[:, 0]
        bent = _dot(objective, objective.bend(curvatures, moves).T, moves.T)[:, 0]
        return self.start + gained + lengths * self.ridge, bent + self.ridge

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
