"""A rough inverse of the Hessian, for problems whose whole Hessian would cost too much.

Real rows lie near a small subspace: the leading directions of dense rows, or the commonest columns of sparse
ones. The Hessian is inverted there. Elsewhere it is little more than the ridge, and a diagonal stands for it.
No bound relies on any of this.
"""

import itertools
from typing import Any

import numpy as np
from scipy import linalg, sparse

from circuitc.removal.solving import costs, symmetric
from circuitc.removal.solving.objective import Objective
from circuitc.removal.solving.rows import Rows

_DENSE_RANK_OF_ONE_HEAD, _DENSE_RANK, _SPARSE_RANK = 48, 128, 512
_SAMPLED_RANK = 1024
_MAX_ENTRIES = 1 << 23
_MOST_COUPLED_HEADS = 32  # each pair of classes has a block
_PAIRS_PER_ROW = 8
_CROSS_ENTRIES = 8  # for each entry of the rows
_STALE = 0.1


class Subspace:
    def __init__(self, objective: Objective, curvatures: np.ndarray, earlier: "Subspace | None") -> None:
        rows, ridge = objective.rows, objective.ridge
        self.objective = objective
        self.rank = _rank(objective)
        self.traces = curvatures * rows.lengths[:, None] ** 2
        self.basis: np.ndarray | None = None  # None stands for the first columns
        self.concentration = 0.0
        self.cross: Any = None
        features, lengths = rows.features, rows.lengths
        if (stride := rows.stride) > 1:
            sample = np.flatnonzero(rows.alive)[::stride]
            features, lengths, curvatures = features[sample], lengths[sample], stride * curvatures[sample]
        if rows.sparse or self.rank == rows.width:
            inside = features[:, : self.rank]
        else:
            known = earlier and (earlier.basis, earlier.concentration)
            self.basis, self.concentration = known or _leading(rows, self.rank)
            inside = rows.features @ self.basis
        own = _own_curvatures(objective, curvatures)
        if _is_joint(objective):
            self.inverses = [symmetric.inverse(_softmax_hessian(inside, curvatures), ridge)]
        else:
            self.inverses = [symmetric.inverse(_moment(inside, column), ridge) for column in own.T]
        largest = float((lengths**2 @ own).max())
        self.inverses = [symmetric.quickened(inverse, ridge, largest) for inverse in self.inverses]
        if rows.sparse:
            self.diagonal = ridge + (features.copy().power(2).T @ own).T
            self.cross = None if objective.coupled else _cross(features, self.rank, own)
        else:
            outside = np.maximum(rows.lengths**2 - np.einsum("nr,nr->n", inside, inside), 0)
            self.diagonal = ridge + self.concentration * (outside @ own)[:, None]

    @staticmethod
    def cost(objective: Objective) -> float:
        rows, rank = objective.rows, _rank(objective)
        projection = 0 if rows.sparse else costs.multiplications(rows.entries * rank)
        if _is_joint(objective):
            terms, inverses = _PAIRS_PER_ROW * rows.count, costs.inverse(rows.heads * rank)
        else:
            terms, inverses = rows.heads * rows.count, rows.heads * costs.inverse(rank)
        return projection + terms / rows.stride * costs.outer_product(rows, rank) + inverses

    def is_stale(self, curvatures: np.ndarray) -> bool:
        traces = curvatures * self.objective.rows.lengths[:, None] ** 2
        return np.abs(traces - self.traces).sum() > _STALE * traces.sum()

    def resize(self) -> None:
        """Follow rows that have grown in number or in width."""
        rows = self.objective.rows
        self.traces = rows.padded(self.traces)
        if rows.sparse:
            missing = ((0, 0), (0, rows.width - self.diagonal.shape[1]))
            self.diagonal = np.pad(self.diagonal, missing, constant_values=self.objective.ridge)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        if not self.objective.coupled:
            return self._solve(vectors)
        # A softmax is flat along a change that all the heads share.
        shared = vectors.mean(axis=0)
        solved = self._solve(vectors - shared)
        return solved + (shared / self.objective.ridge - solved.mean(axis=0))

    def _solve(self, vectors: np.ndarray) -> np.ndarray:
        result = vectors / self.diagonal
        if self.basis is not None:
            inside = vectors @ self.basis
            return result + (self._solve_inside(inside) - inside / self.diagonal) @ self.basis.T
        result[:, : self.rank] = self._solve_inside(vectors[:, : self.rank])
        if self.cross is not None:  # symmetric Gauss–Seidel: from the common columns to the rare, and back
            heads, inside = len(vectors), result[:, : self.rank]
            rare = slice(self.rank, self.rank + self.cross.shape[1] // heads)
            result[:, rare] -= (self.cross.T @ inside.ravel()).reshape(heads, -1) / self.diagonal[:, rare]
            inside -= self._solve_inside((self.cross @ result[:, rare].ravel()).reshape(heads, -1))
        return result

    def _solve_inside(self, inside: np.ndarray) -> np.ndarray:
        parts = zip(self.inverses, inside.reshape(len(self.inverses), -1))
        return np.reshape([symmetric.times(inverse, part) for inverse, part in parts], inside.shape)


def _cross(features: Any, rank: int, curvatures: np.ndarray) -> Any:
    """Each head's block of the Hessian between the common columns and the rare ones, if that is sparse."""
    common, rare = features[:, :rank], features[:, rank:]
    if not 0 < np.diff(common.indptr).astype(float) @ np.diff(rare.indptr) <= _CROSS_ENTRIES * features.nnz:
        return None
    return sparse.block_diag(
        [common.T @ (sparse.diags_array(column) @ rare) for column in curvatures.T], "csr"
    )


def _is_joint(objective: Objective) -> bool:
    return objective.coupled and objective.rows.heads <= _MOST_COUPLED_HEADS


def _rank(objective: Objective) -> int:
    rows = objective.rows
    wanted = _SPARSE_RANK if rows.sparse else _DENSE_RANK if rows.heads > 1 else _DENSE_RANK_OF_ONE_HEAD
    wanted = _SAMPLED_RANK if rows.stride > 1 else wanted
    blocks = 2 * rows.heads**2 if _is_joint(objective) else rows.heads
    return max(1, min(wanted, rows.width, int((_MAX_ENTRIES / blocks) ** 0.5)))


def _leading(rows: Rows, rank: int) -> tuple[np.ndarray, float]:
    """Near the rows' leading directions; and the share of the rest that lies along one row's own rest."""
    sample = rows.features[: rows.used : max(1, rows.count // rank**2)]  # a finer subspace needs more rows
    basis = np.random.default_rng(0).normal(size=(rows.width, rank))
    for _ in range(2):
        basis = linalg.qr(sample.T @ (sample @ basis), mode="economic", check_finite=False)[0]
    rest = sample[:: max(1, len(sample) // 256)]
    rest = rest - (rest @ basis) @ basis.T
    products = rest @ rest.T
    return basis, float(np.sum(np.tril(products, -1) ** 2) * 2 / (np.trace(products) ** 2 or 1))


def _own_curvatures(objective: Objective, curvatures: np.ndarray) -> np.ndarray:
    """The diagonal of each row's Hessian in its scores."""
    return curvatures * (1 - _shares(curvatures)) if objective.coupled else curvatures


def _shares(curvatures: np.ndarray) -> np.ndarray:
    return curvatures / np.maximum(curvatures.sum(axis=1, keepdims=True), 1e-300)


def _moment(inside: np.ndarray, factors: np.ndarray) -> np.ndarray:
    matrix, used = symmetric.zeros(inside.shape[1]), np.flatnonzero(factors)
    symmetric.add_outer_products(matrix, inside[used], factors[used])
    return matrix


def _softmax_hessian(inside: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """A row adds pₖpₗ(eₖ − eₗ)(eₖ − eₗ)ᵀ ⊗ xxᵀ for each pair of classes. Small products are sampled."""
    heads, rank = curvatures.shape[1], inside.shape[1]
    weighted, shares = curvatures.T.copy(), _shares(curvatures).T.copy()
    small = np.vdot(weighted, 1 - shares) / (8 * _PAIRS_PER_ROW * len(curvatures)) or 1.0
    hessian = np.zeros((heads, rank, heads, rank))
    for first, second in itertools.combinations(range(heads), 2):
        factors = weighted[first] * shares[second]
        taken = np.diff(np.floor(np.cumsum(np.minimum(1, factors / small))), prepend=0) > 0
        block = symmetric.whole(_moment(inside, taken * np.maximum(factors, small)))
        hessian[second, :, first] = -block
        hessian[first, :, first] += block
        hessian[second, :, second] += block
    return hessian.reshape(heads * rank, heads * rank)
