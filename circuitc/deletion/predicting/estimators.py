"""Estimates of one Taylor order, from its values along random complex directions.

`values` is [direction, entry]. An estimator gives, for a deletion, the term and its sampling variance.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from circuitc.training.units import Deletion

Estimator = Callable[[Deletion], tuple[np.ndarray, np.ndarray]]

_GROUPS = 8  # of the median of means
# Least squares removes this share of an order's squared error: equations over unknowns. An order
# that would gain less is left out. The choice depends on neither the deletion nor the draw.
_USEFUL_SHARE = 0.1
_LARGEST_SYSTEM = 2**25
_BLOCK = 2**21  # the most numbers that are copied out of the directions at once


def paper_estimator(directions: np.ndarray, order: int, values: np.ndarray, robust: bool) -> Estimator:
    """Gunn's unbiased estimate from each direction, combined by the mean or the median of means."""
    count, units = directions.shape
    weighted = float(math.comb(units + order - 1, order)) * values

    def estimate(deletion: Deletion) -> tuple[np.ndarray, np.ndarray]:
        overlaps = directions[:, deletion.positions].conj() @ deletion.amounts
        samples = (overlaps[:, None] ** order * weighted).real
        variance = samples.var(axis=0, ddof=1) / count if count > 1 else np.full(samples.shape[1], np.inf)
        if not robust:
            return samples.mean(axis=0), variance
        means = [group.mean(axis=0) for group in np.array_split(samples, min(_GROUPS, count))]
        return np.median(means, axis=0), variance * np.pi / 2

    return estimate


def unknowns(units: int, order: int, own_known: bool) -> int:
    return math.comb(units + order - 1, order) - units * own_known


def is_worth_solving(directions: int, units: int, order: int, own_known: bool) -> bool:
    count = unknowns(units, order, own_known)
    if order == 1 or count == 0:
        return count > 0
    return 2 * directions >= _USEFUL_SHARE * count and 2 * directions * count <= _LARGEST_SYSTEM


def least_squares(directions: np.ndarray, order: int, own_known: bool) -> "LeastSquares | ManyUnits":
    if order == 1 and directions.shape[1] >= 4 * len(directions):
        return ManyUnits(directions)
    return LeastSquares(directions, order, own_known)


class LeastSquares:
    """The Taylor tensor of least Frobenius norm that fits the values.

    The tensor is real, so each complex direction gives two equations. With as many equations as
    unknowns the fit is exact. With fewer it is the truth's projection on a random subspace, and the
    part not seen is taken to be as large in each dimension as the part that was.
    """

    def __init__(self, directions: np.ndarray, order: int, own_known: bool) -> None:
        self.units = directions.shape[1]
        self.order = order
        if order == 1:
            features = directions
        else:
            every = np.array(list(itertools.combinations_with_replacement(range(self.units), order)))
            self.monomials = every[every[:, 0] != every[:, -1]] if own_known else every
            # A monomial stands for as many entries of the tensor as its indices have orderings.
            ranks = np.tril(self.monomials[:, :, None] == self.monomials[:, None, :]).sum(axis=2)
            self.scales = np.sqrt(math.factorial(order) / ranks.prod(axis=1))
            features = self._features(directions)
        left, singular, right = np.linalg.svd(_as_real(features), full_matrices=False)
        kept = singular > singular[0] * 1e-12
        self.solver = (left[:, kept] / singular[kept]).T
        self.basis = np.ascontiguousarray(right[kept].T)

    def _features(self, points: np.ndarray) -> np.ndarray:
        return self.scales * math.prod(points[..., column] for column in self.monomials.T)

    def tensor(self, values: np.ndarray) -> np.ndarray:
        return self.basis @ (self.solver @ _as_real(values))

    def estimator(self, values: np.ndarray) -> Estimator:
        tensor = self.tensor(values)
        dimensions, seen = self.basis.shape
        per_dimension = (tensor * tensor).sum(axis=0) / seen

        def estimate(deletion: Deletion) -> tuple[np.ndarray, np.ndarray]:
            rows, amounts = deletion
            if self.order > 1:
                features = self._features(deletion.dense(self.units))
                rows = np.flatnonzero(features)
                amounts = features[rows]
            unseen = 0.0
            if seen < dimensions:
                projection = amounts @ self.basis[rows]
                unseen = max(amounts @ amounts - projection @ projection, 0.0)
            return amounts @ tensor[rows], unseen * per_dimension

        return estimate


class ManyUnits:
    """`LeastSquares` at order 1, for at least twice as many units as equations.

    The equations are then nearly orthogonal, so their Gram matrix loses no accuracy, and nothing of the
    size of the directions is made.
    """

    def __init__(self, directions: np.ndarray) -> None:
        from scipy.linalg import cholesky
        from scipy.linalg.blas import dsyrk

        self.directions = directions
        count = 2 * len(directions)
        gram, width = np.zeros((count, count), order="F"), max(_BLOCK // count, 1)
        for start in range(0, directions.shape[1], width):
            block = _as_real(directions[:, start : start + width])
            gram = dsyrk(1.0, block.T, 1.0, gram, trans=True, overwrite_c=True)
        self.factor = cholesky(gram, overwrite_a=True, check_finite=False)

    def tensor(self, values: np.ndarray) -> np.ndarray:
        from scipy.linalg import cho_solve

        real, imaginary = np.split(cho_solve((self.factor, False), _as_real(values), check_finite=False), 2)
        return ((real - 1j * imaginary).T @ self.directions).real.T

    def estimator(self, values: np.ndarray) -> Estimator:
        from scipy.linalg import solve_triangular

        tensor, width = self.tensor(values), max(_BLOCK // len(self.factor), 1)
        per_dimension = (tensor * tensor).sum(axis=0) / len(self.factor)

        def estimate(deletion: Deletion) -> tuple[np.ndarray, np.ndarray]:
            rows, amounts = deletion
            if len(rows) <= width:
                overlaps = self.directions[:, rows] @ amounts
            else:
                overlaps = self.directions @ deletion.dense(len(tensor)).astype(complex)
            projection = solve_triangular(self.factor, _as_real(overlaps), trans="T", check_finite=False)
            return amounts @ tensor[rows], max(
                amounts @ amounts - projection @ projection, 0.0
            ) * per_dimension

        return estimate


def _as_real(values: np.ndarray) -> np.ndarray:
    """Two real equations for each complex one."""
    return np.concatenate([values.real, values.imag])
