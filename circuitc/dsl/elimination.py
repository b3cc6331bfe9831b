"""Determinants and linear systems of one square matrix, with pivoting and without any comparison."""

from typing import NamedTuple

import numpy as np

from circuitc.dsl.functions import asarray, concatenate, stop_gradient, where
from circuitc.dsl.tensor import Tensor, gate
from circuitc.dsl.tracing import scan

_FEW_ROWS = 6  # for more, it pays to skip the work that only a singular matrix needs

# With pivoting. These compare only through the gate `positive`, which complex numbers have too.


def size_of(x: Tensor) -> Tensor:
    """|real part| + |imaginary part|, as a constant."""
    real, imaginary = (where(gate("positive", part), part, -part) for part in (x.real, x.imag))
    return stop_gradient(real + imaginary)


def unless_noise(pivot: Tensor, bound: Tensor, steps: int) -> Tensor:
    """Zero in place of a pivot that is only what rounding left of terms of size `bound`.

    Whether a share of it changes `bound` asks the ring for its own precision. The slope stays.
    """
    is_real = gate("positive", (bound + size_of(pivot) / (4 * steps)) - bound)
    return where(is_real, pivot, pivot - stop_gradient(pivot))


def _largest(sizes: Tensor) -> Tensor:
    """1 at the largest entry and 0 elsewhere, by a tournament."""
    numbers = np.arange(sizes.size)
    best, places = sizes.ravel(), asarray(numbers)
    while len(best) > 1:
        half = (len(best) + 1) // 2
        later_wins = gate("positive", best[-half:] - best[:half])
        best, places = (where(later_wins, own[-half:], own[:half]) for own in (best, places))
    return where(places - numbers, 0, 1).reshape(sizes.shape)


class _Remaining(NamedTuple):
    matrix: Tensor  # and any right-hand sides beside it
    bounds: Tensor  # each entry's rounding error is about this times the ring's precision
    rows: Tensor  # 0 for a row that is used up; the others alternate between 1 and −1
    columns: Tensor


class _Step(NamedTuple):
    pivot: Tensor
    sign: Tensor  # of the pivot's cofactor
    row: Tensor
    column: Tensor  # 1 at the pivot's column


def _eliminate(matrix: Tensor, leaves_zeros: bool = False) -> tuple[Tensor, _Step, Tensor]:
    """Gaussian elimination with complete pivoting. Of a singular matrix, the zero pivots then come last.

    It gives what is left of the matrix, the steps, and with `leaves_zeros` each pivot's row as a 1. A zero
    pivot then eliminates nothing.
    """
    order = len(matrix)

    def pick(chosen: Tensor, values: Tensor) -> Tensor:
        return where(chosen[:, None], values, 0).sum(0)

    def larger(first: Tensor, second: Tensor) -> Tensor:
        return where(gate("positive", second - first), second, first)

    def without(signs: Tensor, chosen: Tensor) -> Tensor:
        return where(chosen, 0, where(np.tri(order, dtype=int) @ chosen, -signs, signs))

    def eliminate(left: _Remaining, _: None) -> tuple[_Remaining, tuple[_Step, Tensor | None]]:
        square = left.matrix[:, :order]
        chosen = _largest(where(left.rows[:, None] * left.columns, size_of(square), -1))
        at_row, at_column = chosen.sum(1), chosen.sum(0)
        row, column = pick(at_row, left.matrix), pick(at_column, square.T)
        pivot = unless_noise(where(chosen, square, 0).sum(), where(chosen, left.bounds, 0).sum(), order)
        factors = column / where(pivot, pivot, 1)
        factors = where(pivot, factors, 0) if leaves_zeros else factors
        # An entry inherits the rounding of the pivot's row and column. No factor is much above 1.
        down, across = size_of(factors)[:, None], size_of(row[:order] / where(pivot, pivot, 1))
        bounds = larger(left.bounds, down * pick(at_row, left.bounds))
        bounds = larger(bounds, pick(at_column, bounds.T)[:, None] * across)
        following = _Remaining(
            left.matrix - factors[:, None] * row,
            bounds + down * size_of(row[:order]),
            without(left.rows, at_row),
            without(left.columns, at_column),
        )
        step = _Step(pivot, (left.rows @ at_row) * (left.columns @ at_column), row, at_column)
        return following, (step, at_row if leaves_zeros else None)

    signs = asarray((-1) ** np.arange(order))
    start = _Remaining(matrix, size_of(matrix[:, :order]), signs, signs)
    last, (steps, rows) = scan(eliminate, start, length=order)
    return last.matrix, steps, rows


def signed_pivots(matrix: Tensor) -> Tensor:
    """Their product is the determinant."""
    _, steps, _ = _eliminate(matrix)
    return steps.pivot * steps.sign


def determinant_by_pivots(matrix: Tensor) -> Tensor:
    """The block that zero pivots leave is zero, but its derivatives are not, and must not be divided by."""
    rest, steps, rows = _eliminate(matrix, leaves_zeros=True)
    is_zero = where(steps.pivot, 0, 1)
    in_block = (is_zero @ rows)[:, None] * (is_zero @ steps.column)
    places = rows.T @ ((1 - is_zero)[:, None] * steps.column)  # the other pivots, which give the sign
    is_singular = where(is_zero.sum(), 1, 0)
    block = _bird(where(in_block, rest - stop_gradient(rest), places), is_singular)
    factors = where(is_singular, where(is_zero, 1, steps.pivot), steps.pivot * steps.sign)
    return factors.prod() * where(is_singular, block, 1)


def _bird(matrix: Tensor, is_needed: Tensor) -> Tensor:
    """The determinant by Bird's method, which is one loop of n products of matrices."""
    order = len(matrix)

    def step(carry: tuple[Tensor, Tensor], _: None) -> tuple[tuple[Tensor, Tensor], None]:
        needed, x = carry
        following = (
            np.triu(x, 1) - np.diag(np.triu(np.ones((order, order), int), 1) @ x.diagonal())
        ) @ matrix
        return (needed, where(needed, following, x) if order > _FEW_ROWS else following), None

    return (-1) ** (order - 1) * scan(step, (is_needed, matrix), length=order - 1)[0][1][0, 0]


def solve_by_pivots(matrix: Tensor, sides: Tensor) -> Tensor:
    order = len(matrix)

    def substitute(solution: Tensor, step: _Step) -> tuple[Tensor, None]:
        found = (step.row[order:] - step.row[:order] @ solution) / step.pivot
        return where(step.column[:, None], found, solution), None

    _, steps, _ = _eliminate(concatenate([matrix, sides], 1))
    return scan(substitute, asarray(np.zeros(sides.shape, int)), steps, reverse=True)[0]


def solve_written_out(matrix: Tensor, sides: Tensor) -> Tensor:
    """With partial pivoting and no loop, for a few unknowns."""
    rows, order = list(concatenate([matrix, sides], 1)), len(matrix)
    for done in range(order):  # each row has lost its first `done` entries
        for later in range(done + 1, order):
            first, second = rows[done], rows[later]
            swaps = gate("positive", size_of(second[0]) - size_of(first[0]))
            rows[done], rows[later] = where(swaps, second, first), where(swaps, first, second)
        rows[done] = pivot_row = rows[done][1:] / rows[done][0]
        rows[done + 1 :] = [row[1:] - row[0] * pivot_row for row in rows[done + 1 :]]
    found: list[Tensor] = []
    for row in reversed(rows):
        found.insert(0, row[len(found) :] - sum(row[n] * known for n, known in enumerate(found)))
    return asarray(found)


# Without comparisons


def adjugate(matrix: Tensor) -> Tensor:
    """By Cayley and Hamilton, from the characteristic polynomial."""
    identity = np.eye(len(matrix), dtype=int)

    def horner(total: Tensor, coefficient: Tensor) -> tuple[Tensor, None]:
        return matrix @ total + coefficient * identity, None

    return (-1) ** (len(matrix) - 1) * scan(horner, identity, _characteristic(matrix)[1:-1])[0]


def determinant_by_products(matrix: Tensor) -> Tensor:
    return (-1) ** len(matrix) * _characteristic(matrix)[-1]


def _characteristic(matrix: Tensor) -> Tensor:
    """The coefficients of det(tI − matrix) from the highest, by Berkowitz's method, which never divides."""
    coefficients = concatenate([[1], -matrix[0, :1]])
    for done in range(1, len(matrix)):
        block, row = matrix[:done, :done], matrix[done, :done]

        def walk(column: Tensor, _: None, block: Tensor = block, row: Tensor = row) -> tuple[Tensor, Tensor]:
            return block @ column, row @ column

        walks = scan(walk, matrix[:done, done], length=done)[1]
        factors = concatenate([[1], -matrix[done, done : done + 1], -walks, [0]])
        gaps = np.arange(done + 2)[:, None] - np.arange(done + 1)
        coefficients = factors[np.maximum(gaps, -1)] @ coefficients
    return coefficients
