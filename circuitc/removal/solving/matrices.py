"""The d × d matrices of a model. They are caches: any of them can be dropped and built again."""

import math

import numpy as np
from scipy import sparse

from circuitc.removal.solving import costs, symmetric
from circuitc.removal.solving.kernels import ROUNDOFF
from circuitc.removal.solving.objective import UPWARDS, Objective
from circuitc.removal.solving.rows import Rows
from circuitc.removal.solving.subspace import Subspace

MAX_MATRIX_ENTRIES = 1 << 25  # over all heads; a larger problem is solved without whole Hessians
_FEW_ROWS = 8  # sparse rows, which are then quicker as dense ones
_SPARSE_ROWS_AT_ONCE = 1 << 14
_REVISIONS_PER_INVERSE = 3
# In passes over the rows: the most that Hessians may cost if removals are to keep them, and the most that one
# removal spends on building them.
_MOST_PASSES, _PASSES_AT_ONCE = 40, 4
_MOST_PASSES_OF_MANY_ROWS = 200  # these can spare a pass for a hundred removals in a row


class Moment:
    """Σ cᵢxᵢxᵢᵀ over the remaining rows, for factors c ≥ 0. It starts with all of them 0."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.factors = np.zeros(rows.capacity)
        self.matrix = symmetric.zeros(rows.width)
        self.trace = 0.0  # of every term ever added, whatever its sign
        self._terms = 0

    @staticmethod
    def of(rows: Rows, factors: np.ndarray) -> "Moment":
        moment, used = Moment(rows), np.flatnonzero(factors * rows.alive)
        moment.set_factors(used, factors[used])
        return moment

    def set_factors(self, indices: np.ndarray, factors: np.ndarray) -> None:
        gaps = factors - self.factors[indices]
        for sign in (1.0, -1.0):
            self._add(indices[sign * gaps > 0], sign * gaps[sign * gaps > 0], sign)
        self.trace += float(np.abs(gaps) @ self.rows.lengths[indices] ** 2)
        self._terms += len(indices)
        self.factors[indices] = factors

    def drop(self, indices: np.ndarray) -> None:
        """Take out rows that are about to be erased."""
        self._add(indices, self.factors[indices], -1.0)
        self.factors[indices] = 0

    def _add(self, indices: np.ndarray, factors: np.ndarray, sign: float) -> None:
        rows = self.rows
        size = _SPARSE_ROWS_AT_ONCE if rows.sparse else symmetric.ROWS_AT_ONCE
        for start in range(0, len(indices), size):
            chosen = indices[start : start + size]
            x = rows.dense(chosen) if len(chosen) <= _FEW_ROWS else rows.features[chosen]
            symmetric.add_outer_products(self.matrix, x, factors[start : start + size], sign)

    def revise(self, factors: np.ndarray, count: int) -> None:
        """Take on the `count` factors that are most out of date."""
        gaps = np.abs(factors - self.factors) * self.rows.lengths
        order = np.argsort(gaps / np.sqrt(self.factors + curvature_floor(self.factors)))
        used = np.sort(order[-count:])
        self.set_factors(used, factors[used])

    def resize(self) -> None:
        """Follow rows that have grown in number or in width."""
        self.factors = self.rows.padded(self.factors)
        self.matrix = symmetric.extended(self.matrix, self.rows.width, 0.0)

    @property
    def error(self) -> float:
        """In the 2-norm, at least the matrix's rounding, with its downdates and one product."""
        return (self._terms + self.rows.capacity + 2 * self.rows.width + 8) * ROUNDOFF * self.trace

    @property
    def outdated(self) -> bool:
        """Whether most of what was added up has been taken out again, leaving its rounding."""
        return float(self.factors @ self.rows.lengths**2) < self.trace / 4


class Hessians:
    """Each head's Hessian at some earlier point, with an inverse; or failing that, a rough inverse.

    A cache is built once the work done without it has cost as much as building it. So a single request
    never pays for one, and a long run of requests does not go without.
    """

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.rows = objective.rows
        self.rough: Subspace | None = None
        self.revisions = 0
        self.clear()

    def clear(self) -> None:
        self.moments: list[Moment] = []
        self.inverses: list[np.ndarray] = []
        self.unfinished: list[Moment] = []
        self.next_row = 0  # of the unfinished ones
        self.work = 0.0  # since the last cache was built
        self.solving = 0.0  # the part of it that the present solve has done

    @property
    def affordable(self) -> bool:
        return not self.objective.coupled and self.rows.heads * self.rows.width**2 <= MAX_MATRIX_ENTRIES

    @property
    def worth_keeping(self) -> bool:
        passes = _MOST_PASSES if self.rows.stride == 1 else _MOST_PASSES_OF_MANY_ROWS
        return self.affordable and self._cost(self.rows.count) <= passes * costs.sweep(self.rows)

    def _cost(self, count: int) -> float:
        rows = self.rows
        return rows.heads * (count * costs.outer_product(rows, rows.width) + costs.inverse(rows.width))

    def count_sweep(self, share: float = 1.0) -> None:
        self.work += share * costs.sweep(self.rows)
        self.solving += share * costs.sweep(self.rows)

    def refresh_if_due(self, curvatures: np.ndarray) -> bool:
        """Within a solve: whether there are new inverses."""
        if self.affordable and self.solving >= self._cost(self.rows.count):
            self.refresh(curvatures)
            return True
        # With very many rows, the first costs less than the passes that it spares even a single solve.
        first = self.rough is None and self.rows.stride > 1
        due = not self.moments and (first or self.work >= Subspace.cost(self.objective))
        return due and self.refresh_rough(curvatures)

    def refresh_rough(self, curvatures: np.ndarray) -> bool:
        if self.rough is not None and not self.rough.is_stale(curvatures):
            self.work = 0.0
            return False
        self.rough, self.work = Subspace(self.objective, curvatures, self.rough), 0.0
        return True

    def refresh(self, curvatures: np.ndarray) -> None:
        self.clear()
        self._adopt([Moment.of(self.rows, column) for column in curvatures.T])

    def maintain(self, curvatures: np.ndarray) -> None:
        """After a request that needed a pass: do a little towards Hessians that spare the next one."""
        if not self.worth_keeping:
            return
        if any(moment.outdated for moment in self.moments):
            self.clear()
        rows = self.rows
        row_cost = rows.heads * costs.outer_product(rows, rows.width)
        count = min(rows.capacity, math.ceil(_PASSES_AT_ONCE * costs.sweep(rows) / row_cost))
        if not self.moments:
            self._build_further(curvatures, count)
        elif self.work >= 3 * count * row_cost + rows.heads * costs.inverse(rows.width) + costs.REVISION:
            # Most of the staleness lies in a few rows, so mending those gains most of a rebuild.
            for moment, column in zip(self.moments, curvatures.T):
                moment.revise(column, count)
            self.work, self.revisions = 0.0, self.revisions + 1
            if self.revisions % _REVISIONS_PER_INVERSE == 0:
                self._adopt_for_steps(self.moments)

    def _build_further(self, curvatures: np.ndarray, count: int) -> None:
        rows = self.rows
        self.unfinished = self.unfinished or [Moment(rows) for _ in range(rows.heads)]
        indices = np.arange(self.next_row, min(self.next_row + count, rows.used))
        for moment, column in zip(self.unfinished, curvatures.T):
            moment.set_factors(indices, column[indices])
        self.next_row += len(indices)
        if self.next_row == rows.used:
            self._adopt_for_steps(self.unfinished)

    def _adopt(self, moments: list[Moment]) -> None:
        self.clear()
        self.inverses = [symmetric.inverse(moment.matrix, self.objective.ridge) for moment in moments]
        self.moments, self.rough = moments, None

    def _adopt_for_steps(self, moments: list[Moment]) -> None:
        self._adopt(moments)
        if not self.objective.loss.exact:
            pairs, ridge = zip(self.inverses, moments), self.objective.ridge
            self.inverses = [symmetric.quickened(inverse, ridge, moment.trace) for inverse, moment in pairs]

    def drop(self, indices: np.ndarray) -> None:
        for moment in self.moments + self.unfinished:
            moment.drop(indices)

    def resize(self) -> None:
        if not self.affordable:
            self.clear()
        for cache in (*self.moments, *self.unfinished, self.rough):
            if cache is not None:
                cache.resize()
        width, ridge = self.rows.width, self.objective.ridge
        self.inverses = [symmetric.extended(inverse, width, 1 / ridge) for inverse in self.inverses]

    @property
    def can_solve(self) -> bool:
        return bool(self.inverses) or self.rough is not None

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        if self.rough is not None:
            return self.rough.solve(vectors)
        return np.array([symmetric.times(inverse, vector) for inverse, vector in zip(self.inverses, vectors)])

    def newton(self, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The step against `gradient`, and the gradient that these Hessians predict after it."""
        step = self.solve(-gradient)
        pushed = [symmetric.times(moment.matrix, part) for moment, part in zip(self.moments, step)]
        return step, gradient + pushed + self.objective.ridge * step


def curvature_floor(curvatures: np.ndarray) -> np.ndarray:
    """For each head, a positive number that is negligible beside its typical curvature."""
    return 1e-4 * curvatures.mean(axis=0) + 1e-100


def spectral_norm_bound(rows: Rows) -> float:
    """At least ‖X‖₂, without a d × d matrix."""
    frobenius = float(rows.lengths @ rows.lengths)
    if rows.capacity <= symmetric.ROWS_AT_ONCE:
        gram = rows.features @ rows.features.T
        error = (rows.entries if rows.sparse else rows.width) * ROUNDOFF * frobenius
        return math.sqrt(symmetric.largest_eigenvalue(gram.toarray() if rows.sparse else gram, error))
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
