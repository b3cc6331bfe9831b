"""Following the gradient through removals, additions and Newton steps, without a pass over the rows.

Let a be the anchor, where the last pass was made, u = w − a, and H = Σ cᵢxᵢxᵢᵀ the cached Hessian. This
holds ∇L(a) + (H + λn)u, and the drift, which bounds its distance from ∇L(w). See docs/removal-proofs.md.
"""

import numpy as np

from circuitc.ir.lazy import cached_property
from circuitc.ir.passes.certify import Certificate
from circuitc.removal.solving.kernels import ROUNDOFF
from circuitc.removal.solving.matrices import Hessians, curvature_floor
from circuitc.removal.solving.objective import UPWARDS, Iterate, norm


class Tracker:
    def __init__(self, hessians: Hessians, anchor: Iterate) -> None:
        self.hessians = hessians
        self.objective = hessians.objective
        self.rows = self.objective.rows
        self.anchor = anchor
        self.w = anchor.w
        self.gradient = anchor.gradient
        self.rounding = anchor.rounding
        self._known_drift: float | None = 0.0
        self._pushed = np.zeros_like(anchor.w)  # Hu

    @property
    def residual(self) -> float:
        """At least the norm of the true gradient at `w`."""
        return (norm(self.gradient) + self.rounding + self.drift) * UPWARDS

    @property
    def drift(self) -> float:
        if self._known_drift is None:
            self._known_drift = self._drift()
        return self._known_drift

    def is_within(self, budget: float) -> bool:
        return norm(self.gradient) <= budget and self.residual <= budget  # the drift takes longer to find

    @property
    def position(self) -> Iterate | np.ndarray:
        """Where a solve can start. Until the first step, what the anchor holds for each row is still true."""
        if self.w is self.anchor.w:
            return self.anchor._replace(gradient=self.gradient, rounding=self.rounding)
        return self.w

    def drop(self, indices: np.ndarray) -> None:
        """Take out rows that are about to be erased. Call it before the Hessians drop them."""
        # The very slopes that the pass added are taken out, so their own errors cancel.
        self._count(indices, -1.0)
        for part in self.anchor.of_rows:
            part[indices] = 0

    def add(self, indices: np.ndarray) -> None:
        """Take in new rows, as if the anchor's pass had met them, and give them to the Hessians."""
        anchor = self.anchor
        for part, values in zip(anchor.of_rows, self.objective.terms_of(anchor.w, indices)):
            part[indices] = values
        for moment, column in zip(self.hessians.moments, anchor.curvatures[indices].T):
            moment.set_factors(indices, column)
        self._count(indices, 1.0)
        self.rounding += norm(anchor.gradient_errors[indices].sum(axis=0))
        vars(self).pop("_sums", None)
        if self.w is not anchor.w:
            self._known_drift = None

    def _count(self, indices: np.ndarray, sign: float) -> None:
        """Add some rows' terms to the gradient, or subtract them."""
        anchor, lengths = self.anchor, self.rows.lengths[indices]
        slopes = anchor.slopes[indices]
        sizes = np.abs(slopes)
        if self.w is not anchor.w:
            moved = self.w - anchor.w
            curvatures = np.stack([moment.factors[indices] for moment in self.hessians.moments], axis=1)
            gained = curvatures * self.rows.project(moved, indices)
            self._pushed += sign * self.rows.combine(gained, indices)
            slopes = slopes + gained
            sizes = sizes + curvatures * lengths[:, None] * norm(moved)
        ridge = self.rows.masses[indices].sum() * self.objective.lam
        self.gradient = self.gradient + sign * (self.rows.combine(slopes, indices) + ridge * self.w)
        magnitude = norm(lengths @ sizes) + ridge * norm(self.w) + norm(self.gradient)
        self.rounding += (len(indices) + self.rows.terms + 8) * ROUNDOFF * magnitude

    def step(self) -> None:
        """A Newton step with the cached Hessians."""
        moments, ridge, before = self.hessians.moments, self.objective.ridge, self.gradient
        step, self.gradient = self.hessians.newton(before)
        self.w = self.w + step
        self._pushed += self.gradient - before - ridge * step
        largest = max(moment.trace for moment in moments) + ridge
        error = max(moment.error for moment in moments) + 4 * ROUNDOFF * largest
        # Adding the step to w rounds too, which moves w by a little more or less than the step.
        self.rounding += error * norm(step) + ROUNDOFF * (4 * norm(before) + largest * norm(self.w))
        self._known_drift = None

    def _drift(self) -> float:
        certificate, moved = self.objective.loss, self.w - self.anchor.w
        assert isinstance(certificate, Certificate)  # coupled heads have no Hessians to step with
        staleness, floor, longest, cubes = self._sums
        length = np.linalg.norm(moved, axis=1)
        energy = np.abs(np.einsum("kd,kd->k", moved, self._pushed)) + 4 * self.rounding * length  # ≥ uᵀHu
        linear = staleness * np.sqrt(energy + floor * length**2)
        reach = longest * length
        with np.errstate(over="ignore", invalid="ignore"):
            local = certificate.K * np.exp(certificate.K * reach) * (longest * energy + reach * linear)
        return norm(linear + np.fmin(local, certificate.M * cubes * length**2) / 2)

    @cached_property
    def _sums(self) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
        """What the drift needs of the rows. Removing some only lowers these, so they are summed once."""
        cached = np.stack([moment.factors for moment in self.hessians.moments], axis=1)
        gaps = np.abs(self.anchor.curvatures - cached) + self.anchor.curvature_errors
        kappa, lengths = curvature_floor(cached), self.rows.lengths
        staleness = np.sqrt(lengths**2 @ (gaps**2 / (cached + kappa)))
        return staleness, kappa * (lengths @ lengths), float(lengths.max()), lengths**3 @ self.rows.weights
