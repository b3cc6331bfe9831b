"""L(w) = Σ weight·ℓ(wᵀx, y) + (λn/2)‖w‖² + bᵀw: its gradient, and how far rounding can have moved that."""

from typing import NamedTuple

import numpy as np

from circuitc.ir.errors import NumericalError
from circuitc.ir.passes.certify import Certificate
from circuitc.removal import kernels
from circuitc.removal.rows import Rows

# A sum of k products is off by at most k·ROUNDOFF times the sum of their magnitudes, in any order.
ROUNDOFF = 1.01 * 2.0**-53
# Covers the rounding of the bounds themselves, which are sums and products of positive terms.
UPWARDS = 1 + 2.0**-22
_EXTENDED_ROUNDOFF = 1.01 * float(np.finfo(np.longdouble).eps) / 2
_POINTWISE_BLOCK = 1 << 12
_EXTENDED_ROWS = 512


def norm(array: np.ndarray) -> float:
    return float(np.sqrt(np.vdot(array, array)))


class Point(NamedTuple):
    """The objective at `w`. The arrays after the gradient have an entry for each row and head."""

    w: np.ndarray
    gradient: np.ndarray
    rounding: float  # at least the distance from `gradient` to the true one
    scores: np.ndarray
    slopes: np.ndarray  # weighted, as are the rest
    curvatures: np.ndarray
    gradient_errors: np.ndarray  # each row's share of `rounding`
    curvature_errors: np.ndarray

    @property
    def residual(self) -> float:
        """At least the norm of the true gradient."""
        return (norm(self.gradient) + self.rounding) * UPWARDS


class Objective:
    def __init__(self, certificate: Certificate, rows: Rows, lam: float) -> None:
        self.certificate = certificate
        self.rows = rows
        self.lam = lam
        self.perturbation = np.zeros((rows.heads, rows.width))
        self.extended = False  # work in extended precision, which is slow, to round less

    @property
    def ridge(self) -> float:
        return self.lam * self.rows.count

    def at(self, w: np.ndarray) -> Point:
        rows = self.rows
        lengths = rows.lengths[:, None]
        products = np.linalg.norm(w, axis=1) * lengths  # at least Σ|xⱼwⱼ|
        unit, size = ROUNDOFF, rows.chunk if rows.native else rows.capacity
        if self.extended:
            unit, size = _EXTENDED_ROUNDOFF, _EXTENDED_ROWS
            total, scores, products, *parts = self._extended_sweep(w)
        elif rows.sparse:
            scores = rows.project(w)
            parts = self.derivatives(scores)
            total = rows.combine(parts[0])
        else:
            total, scores, *parts = self._sweep(w, size)
        slopes, curvatures, slope_errors, curvature_errors = parts
        depth = size + rows.capacity // size + 2
        gradient = total + self.ridge * w + self.perturbation
        shifts = np.abs(scores) + np.abs(rows.labels) + self.certificate.shift
        score_errors = unit * (rows.terms * products + 5 * shifts)
        curvature_errors = curvature_errors + 2 * ROUNDOFF * np.abs(curvatures)
        curvature_errors += self.certificate.M * rows.weights * score_errors
        curvatures = np.maximum(curvatures, 0)
        slope_errors = slope_errors + score_errors * (curvatures + curvature_errors)
        errors = lengths * (slope_errors + unit * depth * np.abs(slopes))
        last_sums = norm(total) + self.ridge * norm(w) + norm(self.perturbation)
        rounding = norm(errors.sum(axis=0)) + 4 * ROUNDOFF * last_sums
        if not np.isfinite(rounding + norm(gradient)):
            raise NumericalError("the gradient overflowed; divide the features or labels by a constant")
        return Point(w, gradient, rounding, scores, slopes, curvatures, errors, curvature_errors)

    def derivatives(self, scores: np.ndarray) -> list[np.ndarray]:
        """The weighted ℓ′ and ℓ″ at `scores`, and bounds on their rounding."""
        flat = [part.ravel() for part in (scores, self.rows.labels, self.rows.weights)]
        size = min(scores.size, _POINTWISE_BLOCK)
        kernel = kernels.pointwise(self.certificate, size, size == _POINTWISE_BLOCK)
        parts = np.empty((4, scores.size))
        for start in range(0, scores.size, size):
            block = slice(min(start, scores.size - size), start + size)  # the last one overlaps
            parts[:, block] = kernel(*(part[block] for part in flat))
        return list(parts.reshape(4, *scores.shape))

    def hessian_times(self, curvatures: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return self.rows.combine(curvatures * self.rows.project(vectors)) + self.ridge * vectors

    def _sweep(self, w: np.ndarray, size: int) -> list[np.ndarray]:
        rows = self.rows
        kernel = kernels.sweep(self.certificate, size, rows.width, rows.heads, rows.native)
        total, parts = np.zeros_like(w), np.empty((5, rows.capacity, rows.heads))
        for start in range(0, rows.capacity, size):
            chunk = slice(start, start + size)
            gradient, *results = kernel(rows.features[chunk], rows.labels[chunk], rows.weights[chunk], w)
            total += gradient
            for part, result in zip(parts, results):
                part[chunk] = result
        return [total, *parts]

    def _extended_sweep(self, w: np.ndarray) -> list[np.ndarray]:
        rows, wide = self.rows, w.T.astype(np.longdouble)
        total, parts = np.zeros_like(wide), np.empty((6, rows.capacity, rows.heads))
        for start in range(0, rows.capacity, _EXTENDED_ROWS):
            chunk = slice(start, start + _EXTENDED_ROWS)
            x = rows.features[chunk]
            scores = x @ wide
            kernel = kernels.pointwise(self.certificate, scores.size, native=False, extended=True)
            results = kernel(*(part.ravel() for part in (scores, rows.labels[chunk], rows.weights[chunk])))
            total += x.T @ results[0].reshape(scores.shape)
            parts[:, chunk] = [scores, abs(x) @ np.abs(w.T), *np.reshape(results, (4, *scores.shape))]
        parts[4:] *= _EXTENDED_ROUNDOFF / ROUNDOFF  # the evaluator counts in roundings of float64
        return [total.T.astype(np.float64, order="C"), *parts]
