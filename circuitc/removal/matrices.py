"""The d × d matrices of a model. They are caches: any of them can be dropped and built again."""

import math

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import blas, lapack

from circuitc.removal import kernels
from circuitc.removal.objective import ROUNDOFF, UPWARDS, Objective
from circuitc.removal.rows import CHUNK_ENTRIES, Rows

MAX_MATRIX_ENTRIES = 1 << 25  # over all heads; a larger problem is solved without matrices
_ROWS_AT_ONCE = 1024
_SAMPLE_ROWS_PER_COLUMN = 2
_REVISIONS_PER_INVERSE = 3
# Costs count entries read from memory. BLAS does about this many multiply-adds in the time of one.
_FLOPS_PER_ENTRY = 12


class Moment:
    """Σ cᵢxᵢxᵢᵀ over the remaining rows, for factors c ≥ 0."""

    def __init__(self, rows: Rows, factors: np.ndarray) -> None:
        self.rows = rows
        self.factors = factors * rows.alive
        self.matrix = np.zeros((rows.width, rows.width))
        self.trace = 0.0  # of every term ever added, whatever its sign
        self._terms = 0
        self._add(np.flatnonzero(self.factors), self.factors, np.add)

    def _add(self, used: np.ndarray, factors: np.ndarray, operation: np.ufunc) -> None:
        rows, size = self.rows, _block(self.rows)
        kernel = kernels.moment(size, rows.width, rows.native)
        for start in range(0, len(used), size):
            chosen = used[start : start + size]
            padded = np.resize(chosen, size)
            part = kernel(rows.dense(padded), factors[padded] * (np.arange(size) < len(chosen)))
            operation(self.matrix, part, out=self.matrix)
        self.trace += float(factors[used] @ rows.lengths[used] ** 2)
        self._terms += len(used)

    def revise(self, factors: np.ndarray, count: int) -> None:
        """Take on the `count` factors that have risen most, and as many that have fallen most."""
        gaps = (factors - self.factors) * self.rows.alive
        order = np.argsort(gaps * self.rows.lengths / np.sqrt(self.factors + curvature_floor(self.factors)))
        for sign, operation, ranked in ((1, np.add, order[-count:]), (-1, np.subtract, order[:count])):
            used = np.sort(ranked[sign * gaps[ranked] > 0])
            self._add(used, sign * gaps, operation)
            self.factors[used] = factors[used]

    @property
    def error(self) -> float:
        """In the 2-norm, at least the matrix's rounding, with its downdates and one product."""
        return (self._terms + self.rows.capacity + 2 * self.rows.width + 8) * ROUNDOFF * self.trace

    @property
    def outdated(self) -> bool:
        """Whether most of what was added up has been taken out again, leaving its rounding."""
        return self.factors @ self.rows.lengths**2 < self.trace / 2

    def drop(self, indices: np.ndarray) -> None:
        """Take out rows that are about to be erased."""
        used = indices[self.factors[indices] > 0]
        for start in range(0, len(used), _ROWS_AT_ONCE):
            chosen = used[start : start + _ROWS_AT_ONCE]
            scaled = self.rows.dense(chosen) * np.sqrt(self.factors[chosen, None])
            if len(chosen) == 1:
                blas.dger(-1.0, scaled[0], scaled[0], a=self.matrix.T, overwrite_a=True)
            else:
                self.matrix -= scaled.T @ scaled
        self.factors[indices] = 0

    def inverse(self, ridge: float) -> np.ndarray:
        """Near (matrix + ridge·I)⁻¹. No bound relies on how near."""
        while True:
            shifted = self.matrix.copy()
            shifted.flat[:: len(shifted) + 1] += ridge
            factor, failed = lapack.dpotrf(shifted.T, lower=True, overwrite_a=True)
            if not failed:
                break
            ridge = max(16 * ridge, 2 * ROUNDOFF * self.trace)
        lower = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
        inverse = np.ascontiguousarray(lower.T + lower)
        inverse.flat[:: len(inverse) + 1] /= 2
        return inverse


class Hessians:
    """Each head's Hessian at some earlier point, with an inverse.

    They are rebuilt once the work done with the old ones, or with none, has cost as much as rebuilding.
    So a single request never pays for them, and a long run of requests does not go without.
    """

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.moments: list[Moment] = []
        self.inverses: list[np.ndarray] = []
        self.work = 0.0
        self.revisions = 0

    @property
    def affordable(self) -> bool:
        rows = self.objective.rows
        return rows.heads * rows.width**2 <= MAX_MATRIX_ENTRIES

    def count_sweep(self) -> None:
        rows = self.objective.rows
        self.work += rows.entries * (1 + rows.heads / 4) * (4 if rows.sparse else 1) + CHUNK_ENTRIES

    def count_step(self) -> None:
        rows = self.objective.rows
        self.work += 2 * rows.heads * rows.width**2

    def refresh_if_due(self, curvatures: np.ndarray) -> bool:
        """Whether there are new inverses. The first may come from a sample of the rows, without Hessians."""
        rows = self.objective.rows
        full = np.count_nonzero(rows.weights) / rows.heads
        sample = _SAMPLE_ROWS_PER_COLUMN * rows.width
        if self._is_due(full):
            self.refresh(curvatures)
        elif not self.inverses and 2 * sample < full and self._is_due(sample):
            sampled = (Moment(rows, _sampled(column, rows.lengths, sample)) for column in curvatures.T)
            self.inverses = [moment.inverse(self.objective.ridge) for moment in sampled]
        else:
            return False
        return True

    def revise_if_due(self, curvatures: np.ndarray) -> None:
        """Most of the Hessians' staleness lies in a few rows, so mending those gains most of a rebuild."""
        rows = self.objective.rows
        count = _block(rows) * max(1, round(rows.count / (12 * _block(rows))))
        if self.refresh_if_due(curvatures) or not self.moments or not self._is_due(6 * count):
            return
        if any(moment.outdated for moment in self.moments):
            return self.refresh(curvatures)
        for moment, column in zip(self.moments, curvatures.T):
            moment.revise(column, count)
        self.work, self.revisions = 0.0, self.revisions + 1
        if self.revisions % _REVISIONS_PER_INVERSE == 0:
            self.inverses = [moment.inverse(self.objective.ridge) for moment in self.moments]

    def _is_due(self, rows_per_head: float) -> bool:
        rows = self.objective.rows
        flops = rows.heads * (rows_per_head + rows.width) * rows.width**2 / 2
        return self.affordable and self.work >= flops / _FLOPS_PER_ENTRY

    def refresh(self, curvatures: np.ndarray) -> None:
        self.clear()
        moments = [Moment(self.objective.rows, column) for column in curvatures.T]
        self.moments, self.inverses = moments, [moment.inverse(self.objective.ridge) for moment in moments]

    def clear(self) -> None:
        self.moments, self.inverses, self.work = [], [], 0.0

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return np.array([inverse @ vector for inverse, vector in zip(self.inverses, vectors)])

    def newton(self, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The step against `gradient`, and the gradient that these Hessians predict after it."""
        rows = self.objective.rows
        kernel = kernels.newton(rows.width, rows.native)
        heads = zip(self.inverses, self.moments, gradient)
        results = [kernel(inverse, moment.matrix, self.objective.ridge, g) for inverse, moment, g in heads]
        return np.array([step for step, _ in results]), np.array([after for _, after in results])


def curvature_floor(curvatures: np.ndarray) -> np.ndarray:
    """For each head, a positive number that is negligible beside its typical curvature."""
    return 1e-4 * curvatures.mean(axis=0) + 1e-100


def _block(rows: Rows) -> int:
    size = max(CHUNK_ENTRIES // rows.width, _ROWS_AT_ONCE)
    return size if rows.native else min(size, rows.capacity)


def _sampled(curvatures: np.ndarray, lengths: np.ndarray, size: int) -> np.ndarray:
    """Factors for about `size` rows that stand in for all, taken evenly by their share of the trace."""
    shares = curvatures * lengths**2
    chances = np.minimum(1, shares * size / (shares.sum() or 1))
    taken = np.diff(np.floor(np.cumsum(chances)), prepend=0) > 0
    return np.where(taken, curvatures, 0) / np.where(taken, chances, 1)


def largest_eigenvalue(matrix: np.ndarray, error: float) -> float:
    """An upper bound, for a symmetric matrix that is within `error` of a positive semidefinite one."""
    size = len(matrix)
    computed = linalg.eigvalsh(matrix, subset_by_index=(size - 1, size - 1), check_finite=False)[0]
    # LAPACK's eigenvalues are exact for a matrix within a small multiple of size² roundings of the given one.
    return (abs(computed) * (1 + 16 * size**2 * ROUNDOFF) + error) * UPWARDS


def spectral_norm_bound(rows: Rows) -> float:
    """At least ‖X‖₂, without a d × d matrix."""
    frobenius = float(rows.lengths @ rows.lengths)
    if rows.capacity <= _ROWS_AT_ONCE:
        gram = rows.features @ rows.features.T
        error = (rows.entries if rows.sparse else rows.width) * ROUNDOFF * frobenius
        return math.sqrt(largest_eigenvalue(gram.toarray() if rows.sparse else gram, error))
    features = rows.features
    if rows.sparse:
        sizes = sparse.csr_array((np.abs(features.data), features.indices, features.indptr), features.shape)
    else:
        sizes = np.abs(features)
    # Collatz–Wielandt: for A = |X|ᵀ|X| and any v > 0, ‖X‖₂² ≤ ‖A‖₂ ≤ max (Av)ᵢ/vᵢ.
    vector, best = np.ones(rows.width), frobenius
    for _ in range(12):
        product = sizes.T @ (sizes @ vector)
        best = min(best, float((product / vector).max()))
        vector = product / (product.max() or 1) + 1e-9
    return math.sqrt(best) * UPWARDS
