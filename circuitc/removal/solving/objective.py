"""L(w) = Σ weight·ℓ(wᵀx, y) + (λn/2)‖w‖² + bᵀw: its gradient, and how far rounding can have moved that."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from circuitc.ir.errors import NumericalError
from circuitc.removal.solving import kernels
from circuitc.removal.solving.kernels import EXTENDED_ROUNDOFF, ROUNDOFF
from circuitc.removal.solving.losses import ProvedLoss, Softmax
from circuitc.removal.solving.rows import Rows

# Covers the rounding of the bounds themselves, which are sums and products of positive terms.
UPWARDS = 1 + 2.0**-22
_EXTENDED_ROWS = 512


def norm(array: np.ndarray) -> float:
    return float(np.sqrt(np.vdot(array, array)))


class Iterate(NamedTuple):
    """The objective at `w`. The arrays after `rounding` have an entry for each row and head."""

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

    @property
    def of_rows(self) -> list[np.ndarray]:
        return [self.scores, self.slopes, self.curvatures, self.gradient_errors, self.curvature_errors]


Point = Iterate  # its name in pickles of version 1


class Objective:
    def __init__(self, loss: ProvedLoss, rows: Rows, lam: float, fixed_ridge: float = 0.0) -> None:
        self.loss = loss
        self.rows = rows
        self.lam = lam
        self.fixed_ridge = fixed_ridge
        self.coupled = isinstance(loss, Softmax)
        self.perturbation: np.ndarray | None = None
        self.extended = False  # work in extended precision, which is slow, to round less

    @property
    def ridge(self) -> float:
        return self.lam * self.rows.mass + self.fixed_ridge

    def at(self, w: np.ndarray) -> Iterate:
        rows = self.rows
        if self.extended:
            total, parts = self._extended_sweep(w)
        elif rows.native:
            total, parts = self._sweep(w)
        else:
            scores = rows.project(w)
            parts = [scores, *self.terms(scores, rows.lengths[:, None] * self._slack(w))]
            total = rows.combine(parts[1])
        gradient = total + self.ridge * w
        last_sums = norm(total) + self.ridge * norm(w)
        if self.perturbation is not None:
            gradient += self.perturbation
            last_sums += norm(self.perturbation)
        rounding = norm(np.ones(rows.capacity) @ parts[3]) + 6 * ROUNDOFF * last_sums
        if not np.isfinite(rounding + norm(gradient)):
            raise NumericalError("the gradient overflowed")
        return Iterate(w, gradient, rounding, *parts)

    def terms(self, scores: np.ndarray, slack: np.ndarray) -> list[np.ndarray]:
        """The last four arrays of an `Iterate`, from scores that are off by at most `slack`."""
        rows = self.rows
        kernel = kernels.pointwise(self.loss, rows.chunk, rows.heads, rows.compiled)
        inputs, depth = (scores, rows.labels, rows.weights, rows.lengths, slack), rows.capacity + 2.0
        return _joined(
            [kernel(*(part[chunk] for part in inputs), depth) for chunk in self._chunks(rows.chunk)]
        )

    def terms_of(self, w: np.ndarray, indices: np.ndarray) -> list[np.ndarray]:
        """What `at(w).of_rows` holds for a few rows."""
        rows = self.rows
        padded = np.resize(indices, 1 << (len(indices) - 1).bit_length())  # few sizes, so few circuits
        scores, lengths = rows.project(w, padded), rows.lengths[padded]
        kernel = kernels.pointwise(self.loss, len(padded), rows.heads, compiled=False)
        slack = lengths[:, None] * self._slack(w)
        parts = kernel(scores, rows.labels[padded], rows.weights[padded], lengths, slack, 2.0)
        return [part[: len(indices)] for part in (scores, *parts)]

    def by_problem(self, of_heads: np.ndarray) -> np.ndarray:
        """Sums over the heads that are coupled. Others are separate problems that share their passes."""
        return of_heads.sum(axis=0, keepdims=True) if self.coupled else of_heads

    def bend(self, curvatures: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """How the slopes change, to first order, when the scores move."""
        if self.coupled:
            totals = np.maximum(curvatures.sum(axis=1), 1e-300)
            moves = moves - (np.einsum("nk,nk->n", curvatures, moves) / totals)[:, None]
        return curvatures * moves

    def hessian_times(self, curvatures: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return self.rows.combine(self.bend(curvatures, self.rows.project(vectors))) + self.ridge * vectors

    def _slack(self, w: np.ndarray) -> np.ndarray:
        """For each head, at least the rounding of the score of a row of length 1."""
        return self._spread(np.linalg.norm(w, axis=1) * ((self.rows.terms + 1) * ROUNDOFF))

    def _spread(self, slack: np.ndarray) -> np.ndarray:
        """In a softmax, the rounding of each score reaches every slope."""
        return np.zeros_like(slack) + 2 * slack.max(axis=-1, keepdims=True) if self.coupled else slack

    def _chunks(self, size: int) -> list[slice]:
        return [slice(start, start + size) for start in range(0, self.rows.capacity, size)]

    def _sweep(self, w: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        rows, chunks = self.rows, self._chunks(self.rows.chunk)
        # A softmax depends only on the differences of its scores, and its slopes add up to 0. So the last
        # head need not meet the rows.
        moving = w[:-1] - w[-1] if self.coupled else w
        kernel = kernels.sweep(self.loss, rows.chunk, rows.width, rows.heads)
        inputs = rows.features, rows.labels, rows.weights, rows.lengths
        slack, depth = np.resize(self._slack(moving), rows.heads), rows.chunk + len(chunks) + rows.heads + 2.0
        results = [kernel(*(part[chunk] for part in inputs), moving, slack, depth) for chunk in chunks]
        total = np.sum([gradient for gradient, *_ in results], axis=0)
        parts = _joined([parts for _, *parts in results])
        if self.coupled:
            total = np.vstack([total, -total.sum(axis=0)])
            parts[3][:, -1] = parts[3] @ np.ones(rows.heads)
        return total, parts

    def _extended_sweep(self, w: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        rows, wide, chunks = self.rows, w.T.astype(np.longdouble), self._chunks(_EXTENDED_ROWS)
        total, parts = np.zeros_like(wide), np.empty((5, rows.capacity, rows.heads))
        for chunk in chunks:
            x = rows.features[chunk].copy()  # SciPy's abs sorts a matrix in place
            scores = x @ wide
            slack = self._spread(abs(x) @ np.abs(w.T) * (rows.terms * EXTENDED_ROUNDOFF))
            kernel = kernels.pointwise(self.loss, *scores.shape, compiled=False, extended=True)
            of_rows = (part[chunk] for part in (rows.labels, rows.weights, rows.lengths))
            results = kernel(scores, *of_rows, slack, _EXTENDED_ROWS + len(chunks) + 2.0)
            total += x.T @ results[0]
            parts[:, chunk] = [scores, *results]
        return total.T.astype(np.float64, order="C"), list(parts)


def _joined(chunks: list[Sequence[np.ndarray]]) -> list[np.ndarray]:
    return list(chunks[0] if len(chunks) == 1 else map(np.concatenate, zip(*chunks)))
