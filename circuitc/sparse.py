"""Jacobians and Hessians that hold only the entries that may not be zero."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from circuitc.backends.rings import Ring
from circuitc.compiler import compile
from circuitc.derivatives import taking_functions
from circuitc.evaluation.evaluator import Evaluator
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import UnsupportedError
from circuitc.ir.passes.colouring import Entries
from circuitc.ir.passes.derivatives import Names, require_scalar, require_values, variables_of
from circuitc.ir.passes.prune import prune
from circuitc.ir.passes.sparse import sparse_derivative


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """A matrix of derivatives, as `cc.sparse_jacobian` and `cc.sparse_hessian` give it.

    Parameters
    ----------
    circuit : Circuit
        It takes the original inputs, and gives one vector: the entries of the pattern, row by row.
    pattern : scipy.sparse.csr_array of bool
        Where the matrix may not be zero.

    Examples
    --------
    >>> cc.sparse_jacobian(cc.trace(lambda x: x * x, x=(100,))).pattern.nnz
    100
    """

    circuit: Circuit
    pattern: csr_array

    def compile(self, ring: Ring | None = None, **options: Any) -> "SparseEvaluator":
        """A function of the circuit's inputs that gives a `csr_array`, or for a batch a list of them.

        `ring` and `options` are those of `cc.compile`.
        """
        if isinstance(ring, Ring) and (ring.element_shape or ring.dtype == object):
            raise UnsupportedError(
                f"SciPy's sparse arrays cannot hold elements of {ring}; compile the matrix's .circuit, "
                "whose entries go where its .pattern says"
            )
        return SparseEvaluator(compile(self.circuit, ring, **options), self.pattern.copy())


@dataclass(frozen=True, eq=False)
class SparseEvaluator:
    entries: Evaluator
    pattern: csr_array

    def __call__(self, /, *positional: Any, **keywords: Any) -> Any:
        values = self.entries(*positional, **keywords)
        return self._matrix(values) if values.ndim == 1 else list(map(self._matrix, values))

    def _matrix(self, values: np.ndarray) -> csr_array:
        matrix = copy.copy(self.pattern)  # the constructor's checks would take longer than many circuits
        # SciPy changes indices in place, as in `eliminate_zeros`, so each matrix gets its own.
        matrix.data, matrix.indices, matrix.indptr = values, matrix.indices.copy(), matrix.indptr.copy()
        return matrix


def _assembled(circuit: Circuit, entries: Entries, suffix: str) -> SparseMatrix:
    starts = np.searchsorted(entries.rows, np.arange(entries.shape[0] + 1))
    marks = np.ones(len(entries.rows), bool)
    pattern = csr_array((marks, entries.columns.astype(np.int32), starts.astype(np.int32)), entries.shape)
    result = Circuit(circuit.inputs, [entries.values], f"{circuit.name}_{suffix}").with_lines_of(circuit)
    return SparseMatrix(prune(result), pattern)


@taking_functions
def sparse_jacobian(circuit: Circuit, wrt: Names = None) -> SparseMatrix:
    """The Jacobian, at the cost of a few sweeps when most of it is zero.

    Parameters
    ----------
    circuit : Circuit
        The entries of its outputs, flattened and joined, are the rows.
    wrt : str or list of str, optional
        The inputs whose entries, flattened and joined, are the columns. By default all but the indices.

    Returns
    -------
    SparseMatrix
        With `circuit`, `pattern` and `compile()`.

    Examples
    --------
    >>> J = cc.sparse_jacobian(cc.trace(lambda x: x[1:] * x[:-1], x=(3,)))
    >>> J.compile()([1, 2, 3]).toarray().tolist()
    [[2.0, 1.0, 0.0], [0.0, 3.0, 2.0]]
    """
    variables = variables_of(circuit, wrt)
    require_values(circuit)
    return _assembled(circuit, sparse_derivative(circuit, variables, second=False), "sparse_jacobian")


@taking_functions
def sparse_hessian(circuit: Circuit, wrt: Names = None) -> SparseMatrix:
    """The Hessian, at the cost of a few sweeps when most of it is zero. Both triangles are there.

    Parameters
    ----------
    circuit : Circuit
        With one scalar output.
    wrt : str or list of str, optional
        The inputs whose entries, flattened and joined, are the rows and the columns. By default all but
        the indices.

    Returns
    -------
    SparseMatrix
        With `circuit`, `pattern` and `compile()`.

    Examples
    --------
    >>> H = cc.sparse_hessian(cc.trace(lambda x: x[0] * x[1] + x[2] ** 3, x=(3,)))
    >>> H.compile()([1, 2, 3]).toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 18.0]]
    """
    variables = variables_of(circuit, wrt)
    require_scalar(circuit, "sparse_hessian")
    return _assembled(circuit, sparse_derivative(circuit, variables, second=True), "sparse_hessian")
