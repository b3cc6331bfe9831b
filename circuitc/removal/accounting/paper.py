"""`paper` accounting: Algorithm 2 of Guo, Goldstein, Hannun and van der Maaten (ICML 2020)."""

import math
from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from circuitc.ir.passes.certify import Certificate
from circuitc.removal.accounting.account import FRESH_SHARE, Account, State
from circuitc.removal.accounting.noise import hidden_shift
from circuitc.removal.accounting.receipts import Bounds
from circuitc.removal.solving import kernels, symmetric
from circuitc.removal.solving.kernels import ROUNDOFF
from circuitc.removal.solving.matrices import Moment, spectral_norm_bound
from circuitc.removal.solving.objective import UPWARDS, Iterate, norm
from circuitc.removal.solving.solver import minimise

_NARROW = 1024  # past this width, conjugate gradients beat a Hessian unless the rows are dense and many
_GROUPS_AT_ONCE = 128


class Paper(Account):
    def forget(self) -> None:
        super().forget()
        self.gram: Moment | None = None

    @property
    def _certificate(self) -> Certificate:
        assert isinstance(self.objective.loss, Certificate)  # `Settings` refuses a softmax
        return self.objective.loss

    @property
    def _direct(self) -> bool:
        rows = self.rows
        return self.hessians.affordable and rows.width <= max(_NARROW, 0 if rows.sparse else rows.capacity)

    def fit(self, perturbation: np.ndarray | None = None) -> State:
        # σ may not depend on the rows: b must have one distribution with the removed row and without it.
        sigma = self.settings.sigma or min(0.1, 1000 * self.objective.lam)
        if perturbation is not None and self.settings.sigma is None:
            sigma = norm(perturbation) / math.sqrt(perturbation.size) or sigma
        return self._train(sigma, self.noise(sigma) if perturbation is None else perturbation)

    def retrain(self, state: State) -> State:
        return self._train(state.noise_scale, self.noise(state.noise_scale))

    def cleared(self, state: State) -> State:
        """Take for b what makes the release the exact minimiser. What was spent is lost, so it is all."""
        self.forget()
        self.objective.perturbation = None
        self.objective.perturbation = -self.objective.at(state.released).gradient
        return State(*state[:2], self.objective.perturbation, state.budget, state.budget, state.noise_scale)

    def add(self, state: State, indices: np.ndarray) -> State:
        self.forget()
        point = self.objective.at(state.working)
        change, rounding = self._change(point, indices)
        return self._newton(state, point, -change, rounding, self._worst_case(indices, self.rows.mass))

    def remove(self, state: State, indices: np.ndarray, erase: Callable[[], None]) -> State:
        point = self.objective.at(state.working)
        change, rounding = self._change(point, indices)
        worst_case = self._worst_case(indices, np.delete(self.rows.masses, indices).sum())
        if self.gram is not None:
            self.gram.drop(indices)
        erase()
        point.curvatures[indices] = 0
        return self._newton(state, point, change, rounding, worst_case)

    def _change(self, point: Iterate, indices: np.ndarray) -> tuple[np.ndarray, float]:
        """Δ for some rows, and at least its rounding."""
        change = self.removed_gradient(point.w, point.slopes, indices)
        sizes = norm(self.rows.lengths[indices] @ np.abs(point.slopes[indices])) + norm(change)
        return change, norm(point.gradient_errors[indices].sum(0)) + (2 * len(indices) + 8) * ROUNDOFF * sizes

    def _newton(
        self, state: State, point: Iterate, change: np.ndarray, rounding: float, worst_case: float
    ) -> State:
        """The step for a gradient that has fallen by `change`, or a retraining if it would cost too much."""
        w = point.w + self._solve(point.curvatures, change)
        step = w - point.w
        moves = np.abs(self.rows.project(step))
        moves += (self.rows.terms + 2) * ROUNDOFF * norm(step) * self.rows.lengths[:, None]
        corollary, taylor = (norm(part) * UPWARDS for part in self._remainders(step, moves, self._spectral()))
        bounds = Bounds(worst_case, corollary, taylor)
        error = rounding + self._solve_error(point, change, step, moves)
        spent = math.nextafter(state.spent + getattr(bounds, self.settings.bound) + error * UPWARDS, math.inf)
        if spent <= state.budget:
            return state._replace(released=w, working=w, spent=spent, retrained=False, bounds=bounds)
        return self.retrain(state)._replace(retrained=True, bounds=bounds)

    def costs(self, state: State, groups: list[np.ndarray]) -> np.ndarray:
        """The bound for each group, with the Hessian of all rows; for one row, it is corrected for that."""
        point, rows = self.objective.at(state.working), self.rows
        if not self._direct:  # only ‖v‖ ≤ ‖Δ‖/(λn) comes cheaply
            step, spectral = super().costs(state, groups) / self.objective.ridge, self._spectral()
            factor = self._gamma if self.settings.bound == "corollary" else self._certificate.M / 2
            return factor * rows.lengths.max() * (spectral * step) ** 2
        self.hessians.refresh(point.curvatures)
        inverses = list(map(symmetric.whole, self.hessians.inverses))
        squares, spectral = np.zeros(len(groups)), self._spectral()
        for start in range(0, len(groups), _GROUPS_AT_ONCE):
            batch = groups[start : start + _GROUPS_AT_ONCE]
            changes = np.array([self.removed_gradient(point.w, point.slopes, group) for group in batch])
            firsts, single = [group[0] for group in batch], np.array([len(group) == 1 for group in batch])
            x = rows.dense(firsts)
            for head, inverse in enumerate(inverses):
                steps, lever, c = (
                    changes[:, head] @ inverse,
                    x @ inverse,
                    point.curvatures[firsts, head] * single,
                )
                remaining = np.maximum(1 - c * np.sum(lever * x, axis=1), ROUNDOFF)
                steps += lever * (c * np.sum(steps * x, axis=1) / remaining)[:, None]  # Sherman–Morrison
                moves = np.abs(rows.project(steps))
                for column, group in enumerate(batch):
                    moves[group, column] = 0
                bounds = self._remainders(steps, moves, spectral, head)
                squares[start : start + len(batch)] += bounds[self.settings.bound == "taylor"] ** 2
        return np.sqrt(squares)

    def _train(self, sigma: float, perturbation: np.ndarray) -> State:
        self.forget()
        self.objective.perturbation = perturbation
        epsilon, delta = self.settings.epsilon, self.settings.delta
        exact = sigma * hidden_shift(epsilon, delta, perturbation.size)
        budget = (1 - FRESH_SHARE) * exact
        if delta > 0:  # the paper's budget comes from an analysis for ε ≤ 1, and can pass the exact one
            budget = min(budget, sigma * epsilon / math.sqrt(2 * math.log(1.5 / delta)))
        point = minimise(self.hessians, self.origin, budget * 1e-12, FRESH_SHARE * budget)
        return State(point.w, point.w, perturbation, point.residual, budget, sigma)

    def _solve(self, curvatures: np.ndarray, change: np.ndarray) -> np.ndarray:
        if self._direct:
            self.hessians.refresh(curvatures)
            step, left = self.hessians.newton(-change)
            return step + self.hessians.newton(left)[0]

        def product(vector: np.ndarray) -> np.ndarray:
            return self.objective.hessian_times(curvatures, vector.reshape(change.shape)).ravel()

        hessian = LinearOperator((change.size, change.size), product, dtype=np.float64)
        return cg(hessian, change.ravel(), rtol=1e-10, maxiter=2000)[0].reshape(change.shape)

    def _solve_error(self, point: Iterate, change: np.ndarray, step: np.ndarray, moves: np.ndarray) -> float:
        """At least ‖Hv − Δ‖, for the true Hessian on the remaining rows."""
        rows = self.rows
        left = norm(self.objective.hessian_times(point.curvatures, step) - change)
        largest = float((rows.lengths**2 @ point.curvatures).max()) + self.objective.ridge
        rounding = (rows.capacity + rows.terms + 8) * ROUNDOFF * largest * norm(step)
        return left + rounding + norm(rows.lengths @ (point.curvature_errors * moves))

    @property
    def _gamma(self) -> float:
        return max(self.settings.gamma, self._certificate.M)

    def _remainders(
        self, steps: np.ndarray, moves: np.ndarray, spectral: float, head: int | None = None
    ) -> list[np.ndarray]:
        weights = (
            self.rows.weights if head is None else np.broadcast_to(self.rows.weights[:, [head]], moves.shape)
        )
        kernel = kernels.remainder(self._certificate, *moves.shape)
        lipschitz = self._gamma * self.rows.lengths.max()
        return kernel(moves, weights, np.linalg.norm(steps, axis=1), spectral, lipschitz)

    def _spectral(self) -> float:
        if not self._direct:
            return spectral_norm_bound(self.rows)
        if self.gram is None or self.gram.outdated:
            self.gram = Moment.of(self.rows, np.ones(self.rows.capacity))
        return math.sqrt(symmetric.largest_eigenvalue(self.gram.matrix, self.gram.error))

    def _worst_case(self, indices: np.ndarray, mass: float) -> float:
        rows, C = self.rows, self._certificate.C
        size = float(rows.lengths.max()) ** 5 * float(rows.weights.max()) ** 3 * math.sqrt(rows.heads)
        ratio = len(indices) * C / self.objective.lam
        return 4 * self._gamma * ratio * ratio * size / float(mass) if size else 0.0
