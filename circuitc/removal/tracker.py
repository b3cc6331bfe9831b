"""Following the gradient through removals and Newton steps, without a pass over the rows.

Let a be the anchor, where the last pass was made, u = w − a, and cᵢ the curvatures in the cached Hessian H.
By Taylor's theorem on each row, ∇L(w) differs from ∇L(a) + (H + λn)u by at most

    Σ ‖xᵢ‖·(|ℓ″ᵢ(a) − cᵢ|·|xᵢᵀu| + (M/2)(xᵢᵀu)²)  ≤  √(Σ ‖xᵢ‖(ℓ″ᵢ(a) − cᵢ)²)·√q + (M/2)·q,

where q = uᵀ(Σ ‖xᵢ‖xᵢxᵢᵀ)u. That takes O(d²), and removing rows only lowers both sums.
"""

import numpy as np

from circuitc.removal.matrices import Hessians, Moment
from circuitc.removal.objective import ROUNDOFF, UPWARDS, Point, norm


class Tracker:
    def __init__(self, hessians: Hessians, anchor: Point) -> None:
        self.hessians = hessians
        self.objective = hessians.objective
        self.rows = self.objective.rows
        self.anchor = anchor
        self.w = anchor.w
        self.gradient = anchor.gradient
        self.rounding = anchor.rounding
        self.drift = 0.0
        self._staleness: np.ndarray | None = None

    @property
    def residual(self) -> float:
        """At least the norm of the true gradient at `w`."""
        return (norm(self.gradient) + self.rounding + self.drift) * UPWARDS

    def drop(self, indices: np.ndarray) -> None:
        """Take out rows that are about to be erased. Call it before the Hessians drop them."""
        anchor, lengths = self.anchor, self.rows.lengths[indices]
        slopes = anchor.slopes[indices]
        sizes = np.abs(slopes)
        if self.w is not anchor.w:
            moved = self.w - anchor.w
            curvatures = np.stack([moment.factors[indices] for moment in self.hessians.moments], axis=1)
            slopes = slopes + curvatures * (self.rows.features[indices] @ moved.T)
            sizes = sizes + curvatures * lengths[:, None] * norm(moved)
        ridge = len(indices) * self.objective.lam
        self.gradient = self.gradient - self.rows.combine(slopes, indices) - ridge * self.w
        # The very slopes that the pass added are taken out, so their own errors cancel.
        magnitude = norm(lengths @ sizes) + ridge * norm(self.w) + norm(self.gradient)
        self.rounding += (len(indices) + self.rows.terms + 8) * ROUNDOFF * magnitude
        for part in anchor[3:]:
            part[indices] = 0

    def step(self, spread: Moment | None) -> None:
        """A Newton step with the cached Hessians. `spread` is Σ‖x‖xxᵀ, if it has been built."""
        moments, ridge = self.hessians.moments, self.objective.ridge
        before = norm(self.gradient)
        step, self.gradient = self.hessians.newton(self.gradient)
        self.w = self.w + step
        largest = max(moment.trace for moment in moments) + ridge
        error = max(moment.error for moment in moments) + 4 * ROUNDOFF * largest
        # Adding the step to w rounds too, which moves w by a little more or less than the step.
        self.rounding += error * norm(step) + ROUNDOFF * (4 * before + largest * norm(self.w))
        moved = self.w - self.anchor.w
        squares = np.einsum("kd,kd->k", moved, moved)
        if spread is None:
            q = squares * np.sum(self.rows.lengths**3)
        else:
            q = np.abs(np.einsum("kd,kd->k", moved @ spread.matrix, moved)) + spread.error * squares
        if self._staleness is None:
            cached = np.stack([moment.factors for moment in moments], axis=1)
            gaps = np.abs(self.anchor.curvatures - cached) + self.anchor.curvature_errors
            self._staleness = np.sqrt(self.rows.lengths @ gaps**2)
            self._third = self.objective.certificate.M * self.rows.weights.max()
        self.drift = norm(self._staleness * np.sqrt(q) + self._third / 2 * q)
