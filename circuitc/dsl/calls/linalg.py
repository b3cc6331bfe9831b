"""`numpy.linalg`. Leading axes are a stack of matrices."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from circuitc.dsl import elimination
from circuitc.dsl.calls.movement import diagonal
from circuitc.dsl.calls.reductions import prod, rows_first
from circuitc.dsl.convert import Axis, Operand, to_axes
from circuitc.dsl.dispatch import CALLS, traces
from circuitc.dsl.functions import arange, asarray, broadcast_to, log, sqrt, where
from circuitc.dsl.tensor import Tensor, traced
from circuitc.dsl.tracing import scan, vmap
from circuitc.ir import build, nested, solves
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import LimitError, ShapeError, TraceError
from circuitc.ir.node import Node
from circuitc.ir.passes.by_order import by_order

# A gradient keeps the matrix of every step of the elimination.
LARGEST_ORDER = 512
FEWEST_FOR_LAPACK = 16  # rows. Smaller systems are quicker side by side, in the lanes of a vector


def square_matrices(value: Operand, name: str, largest: float = LARGEST_ORDER) -> Tensor:
    matrix = asarray(value).astype(float)
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2] or not matrix.shape[-1]:
        raise ShapeError(f"{name} needs square matrices with entries, not shape {matrix.shape}")
    if matrix.shape[-1] > largest:
        raise LimitError(f"{name} is traced up to {largest} rows, not {matrix.shape[-1]:,}")
    return matrix


def for_each(function: Callable[..., Tensor], *matrices: Tensor) -> Tensor:
    stack = np.broadcast_shapes(*(matrix.shape[:-2] for matrix in matrices))
    for _ in stack:
        function = vmap(function)
    return function(*(broadcast_to(matrix, stack + matrix.shape[-2:]) for matrix in matrices))


def _either(pivoting: Callable[..., Tensor], plain: Callable[..., Tensor], *matrices: Tensor) -> Tensor:
    first, second = (
        lambda *nodes, way=way: for_each(way, *map(Tensor, nodes)).node for way in (pivoting, plain)
    )
    return traced(by_order(first, second, [matrix.node for matrix in matrices]))


@traces("linalg.det")
def det(a: Operand) -> Tensor:
    return _either(
        elimination.determinant_by_pivots,
        elimination.determinant_by_products,
        square_matrices(a, "numpy.linalg.det"),
    )


@traces("linalg.slogdet")
def slogdet(a: Operand) -> tuple[Tensor, Tensor]:
    pivots = for_each(elimination.signed_pivots, square_matrices(a, "numpy.linalg.slogdet"))
    return prod(np.sign(pivots), -1), log(abs(pivots)).sum(-1)


def _solve_by_adjugate(matrix: Tensor, sides: Tensor) -> Tensor:
    return elimination.adjugate(matrix) @ sides * (1 / elimination.determinant_by_products(matrix))


@traces("linalg.solve")
def solve(a: Operand, b: Operand) -> Tensor:
    matrix, sides = square_matrices(a, "numpy.linalg.solve"), asarray(b).astype(float)
    if sides.shape[-2:][:1] != matrix.shape[-1:]:
        raise ShapeError(f"cannot solve matrices of shape {matrix.shape} for a right side of {sides.shape}")
    if sides.ndim == 1:
        return solve(matrix, sides[:, None])[..., 0]
    if matrix.shape[-1] < FEWEST_FOR_LAPACK:
        return _either(elimination.solve_by_pivots, _solve_by_adjugate, matrix, sides)
    stack = np.broadcast_shapes(matrix.shape[:-2], sides.shape[:-2])
    operands = [broadcast_to(own, stack + own.shape[-2:]).node for own in (matrix, sides)]
    return traced(
        by_order(
            _known_solve, lambda *nodes: for_each(_solve_by_adjugate, *map(Tensor, nodes)).node, operands
        )
    )


def _known_solve(*operands: Node) -> Node:
    inputs = [build.input_(name, node.shape) for name, node in zip("ab", operands)]
    solution = for_each(elimination.solve_by_pivots, *map(Tensor, inputs))
    return nested.call(Circuit(inputs, [solution.node], solves.NAME), operands)[0]


@traces("linalg.inv")
def inv(a: Operand) -> Tensor:
    matrix = square_matrices(a, "numpy.linalg.inv")
    return solve(matrix, np.eye(matrix.shape[-1], dtype=int))


def _cholesky(matrix: Tensor) -> Tensor:
    """Column by column, from the lower triangle alone."""
    order, bounds = len(matrix), elimination.size_of(diagonal(matrix))

    def eliminate(rest: Tensor, at: Tensor) -> tuple[Tensor, Tensor]:
        pivot = elimination.unless_noise(rest[at, at].real, bounds[at], order)
        column = where(arange(order) >= at, rest[:, at] / sqrt(pivot), 0)
        return rest - column[:, None] * column.conj(), column

    return scan(eliminate, matrix, np.arange(order))[1].T


@traces("linalg.cholesky")
def cholesky(a: Operand) -> Tensor:
    return for_each(_cholesky, square_matrices(a, "numpy.linalg.cholesky"))


@traces("linalg.matrix_power")
def matrix_power(a: Operand, n: int) -> Tensor:
    matrix = inv(a) if n < 0 else square_matrices(a, "numpy.linalg.matrix_power")
    if n == 0:
        return broadcast_to(np.eye(matrix.shape[-1], dtype=int), matrix.shape)
    result = matrix
    for bit in bin(abs(n))[3:]:
        result = result @ result @ matrix if bit == "1" else result @ result
    return result


@traces("linalg.norm")
def norm(x: Operand, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Tensor:
    value = asarray(x).astype(float)
    axes = to_axes(axis, value.ndim)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        return sqrt((value * value.conj()).real.sum(axes, keepdims))
    if len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):
        sums = abs(value).sum(axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
        return sums.max(axes, keepdims) if ord > 0 else sums.min(axes, keepdims=keepdims)
    if len(axes) != 1 or isinstance(ord, str):
        raise TraceError(
            f"numpy.linalg.norm cannot be traced with ord={ord!r} over {len(axes)} axes; for a matrix, the "
            'nearest that can are "fro", 1 and inf'
        )
    if math.isinf(ord):
        return abs(value).max(axes, keepdims) if ord > 0 else abs(value).min(axes, keepdims=keepdims)
    if ord == 0:
        return (value != 0).sum(axes, keepdims).astype(float)
    return (abs(value) ** ord).sum(axes, keepdims) ** (1 / ord)


CALLS["linalg.vector_norm"] = lambda x, axis=None, keepdims=False, ord=2: norm(
    rows_first(asarray(x), axis, keepdims), ord, 0
)
CALLS["linalg.matrix_norm"] = lambda x, keepdims=False, ord="fro": norm(x, ord, (-2, -1), keepdims)
