"""Symmetric matrices, of which only the lower triangle is kept, in Fortran's order. That halves the work."""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import blas, lapack

from circuitc.removal.solving import costs
from circuitc.removal.solving.kernels import ROUNDOFF
from circuitc.removal.solving.objective import UPWARDS

ROWS_AT_ONCE = 1024
_SINGLE_RANGE = 1e5


def zeros(size: int) -> np.ndarray:
    return np.zeros((size, size), order="F")


def add_outer_products(matrix: np.ndarray, x: Any, factors: np.ndarray, sign: float = 1.0) -> None:
    """Add or subtract Σ cᵢxᵢxᵢᵀ in place, for factors c ≥ 0. The rows `x` may be overwritten."""
    count, width = x.shape
    if count == 1 and not sparse.issparse(x):
        blas.dsyr(sign * factors[0], x[0], lower=True, a=matrix, overwrite_a=True)
    elif sparse.issparse(x) and costs.sparse_outer_product(x.nnz / max(count, 1)) < costs.dense_outer_product(
        width
    ):
        matrix += (x.T @ (sparse.diags_array(sign * factors) @ x)).toarray().T
    else:
        for start in range(0, count, ROWS_AT_ONCE):
            part = slice(start, start + ROWS_AT_ONCE)
            scaled = x[part].toarray() if sparse.issparse(x) else x[part]
            scaled *= np.sqrt(factors[part])[:, None]
            blas.dsyrk(sign, scaled.T, beta=1.0, c=matrix, lower=True, overwrite_c=True)


def times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    if matrix.dtype == np.float32:
        size = np.abs(vector).max() or 1.0  # so that the vector is within float32's range
        return size * blas.ssymv(1.0, matrix, vector / size, lower=True).astype(np.float64)
    return blas.dsymv(1.0, matrix, vector, lower=True)


def whole(matrix: np.ndarray) -> np.ndarray:
    return np.tril(matrix) + np.tril(matrix, -1).T


def extended(matrix: np.ndarray, size: int, diagonal: float) -> np.ndarray:
    """The matrix with more rows and columns, which hold `diagonal` and otherwise zeros."""
    if size == len(matrix):
        return matrix
    larger = np.eye(size, order="F") * diagonal
    larger[: len(matrix), : len(matrix)] = matrix
    return larger


def inverse(matrix: np.ndarray, ridge: float) -> np.ndarray:
    """Near (matrix + ridge·I)⁻¹. No bound relies on how near."""
    while True:
        shifted = matrix.copy(order="F")
        shifted[np.diag_indices(len(shifted))] += ridge
        factor, failed = lapack.dpotrf(shifted, lower=True, overwrite_a=True)
        if not failed:
            return lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
        ridge = max(16 * ridge, 2 * ROUNDOFF * float(np.trace(matrix)))


def quickened(inverse: np.ndarray, ridge: float, largest: float) -> np.ndarray:
    """The inverse in float32, which is read faster, if eigenvalues from `ridge` to `largest` allow that."""
    tame = 1 / _SINGLE_RANGE < ridge < _SINGLE_RANGE and largest < _SINGLE_RANGE * ridge
    return inverse.astype(np.float32) if tame else inverse


def largest_eigenvalue(matrix: np.ndarray, error: float) -> float:
    """An upper bound, for a matrix that is within `error` of a positive semidefinite one."""
    size = len(matrix)
    computed = linalg.eigvalsh(matrix, subset_by_index=(size - 1, size - 1), check_finite=False)[0]
    # LAPACK's eigenvalues are exact for a matrix within a small multiple of size² roundings of the given one.
    return (abs(computed) * (1 + 16 * size**2 * ROUNDOFF) + error) * UPWARDS
