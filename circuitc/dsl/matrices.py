"""Two functions of `scipy.linalg`, which lets no other library's arrays in."""

import math
from fractions import Fraction

import numpy as np

from circuitc.dsl.calls.linalg import for_each, solve, square_matrices
from circuitc.dsl.convert import Operand
from circuitc.dsl.elimination import size_of
from circuitc.dsl.functions import arange, asarray, concatenate, stop_gradient, where
from circuitc.dsl.loops import bounded_loop
from circuitc.dsl.source import names_line
from circuitc.dsl.tensor import Tensor, gate, traced
from circuitc.dsl.tracing import scan
from circuitc.ir.errors import InputError, ShapeError

_BLOCK = 16  # rows that are substituted one by one. The rest is products of matrices
_DEGREE = 13
_WIDEST = 4.0  # the norm up to which Padé's approximant of that degree is within rounding; it is below 5.37
_MOST_HALVINGS = 64


@names_line
def solve_triangular(
    a: Operand, b: Operand, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Tensor:
    """The x with `a @ x = b`, from one triangle of `a`, as `scipy.linalg.solve_triangular` gives it.

    Parameters
    ----------
    a : array_like
        A square matrix, or a stack of them.
    b : array_like
        A vector, or matrices whose columns are right-hand sides.
    trans : {0, 1, 2, "N", "T", "C"}
        Whether to solve with `a`, its transpose, or its conjugate transpose.
    lower : bool
        Which triangle is read.
    unit_diagonal : bool
        Whether the diagonal counts as 1. Then nothing is divided, so every ring will do.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.compile(cc.trace(lambda b: cc.solve_triangular([[1, 1], [0, 2]], b), b=(2,)))([3, 4])
    array([1., 2.])
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise InputError(f'trans is 0, 1, 2, "N", "T" or "C", not {trans!r}')
    matrix, sides = square_matrices(a, "solve_triangular", math.inf), asarray(b).astype(float)
    if sides.shape[-2:][:1] != matrix.shape[-1:]:
        raise ShapeError(f"cannot solve matrices of shape {matrix.shape} for a right side of {sides.shape}")
    if sides.ndim == 1:
        return solve_triangular(matrix, sides[:, None], trans, lower, unit_diagonal)[..., 0].copy()
    if trans not in (0, "N"):
        matrix, lower = (matrix.mT if trans in (1, "T") else matrix.mT.conj()), not lower
    return for_each(lambda own, right: _substituted(own, right, bool(lower), unit_diagonal), matrix, sides)


def _substituted(matrix: Tensor, sides: Tensor, lower: bool, unit_diagonal: bool) -> Tensor:
    order = len(matrix)
    if order > _BLOCK:
        first, second = (slice(order // 2), slice(order // 2, None))[:: 1 if lower else -1]
        early = _substituted(matrix[first, first], sides[first], lower, unit_diagonal)
        rest = sides[second] - matrix[second, first] @ early
        late = _substituted(matrix[second, second], rest, lower, unit_diagonal)
        return concatenate([early, late] if lower else [late, early])

    def substitute(found: Tensor, entry: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        at, row, side = entry
        value = side - row @ found
        value = value if unit_diagonal else value / diagonal[at]
        return found + where((arange(order) == at)[:, None], value, 0), value

    diagonal, strict = matrix.diagonal(), np.tril(matrix, -1) if lower else np.triu(matrix, 1)
    return scan(substitute, np.zeros(sides.shape, int), (np.arange(order), strict, sides), reverse=not lower)[
        1
    ]


@names_line
def expm(a: Operand) -> Tensor:
    """The exponential of a matrix, by scaling and squaring, as `scipy.linalg.expm` gives it.

    Parameters
    ----------
    a : array_like
        A square matrix, or a stack of them. A norm above 2⁶⁶ raises an error when the circuit runs.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> cc.compile(cc.trace(cc.expm, a=(2, 2)))([[0, 1], [1, 0]]).round(4).tolist()
    [[1.5431, 1.1752], [1.1752, 1.5431]]
    """
    return for_each(_exponential, square_matrices(a, "expm"))


def _exponential(matrix: Tensor) -> Tensor:
    def is_positive(value: Tensor) -> Tensor:
        return traced(gate("positive", value).node, "b")

    column_sums = size_of(matrix).sum(0)
    is_endless, scale = bounded_loop(
        lambda scale: is_positive(gate("positive", column_sums * scale - _WIDEST).sum()),
        lambda scale: scale / 2,
        stop_gradient(1),
        _MOST_HALVINGS,
    )
    gain, identity = _pade(matrix * scale), np.eye(len(matrix), dtype=int)
    _, (_, result, _) = bounded_loop(
        lambda state: is_positive(1 - state[0]),
        lambda state: (2 * state[0], *_squared(*state[1:])),
        (scale, gain + identity, gain.diagonal()),
        _MOST_HALVINGS,
    )
    return result * gate("unless_huge", is_endless)


def _squared(power: Tensor, excess: Tensor) -> tuple[Tensor, Tensor]:
    """`excess` is the diagonal minus 1. It keeps the digits that scaling would round away beside that 1."""
    identity = np.eye(len(power), dtype=bool)
    square, across = power @ power, where(identity, 0, power)
    excess = excess * (2 + excess) + (across * across.T).sum(1)
    is_near_one = gate("positive", 0.5 - size_of(excess))
    diagonal = where(is_near_one, 1 + excess, square.diagonal())
    return where(identity, diagonal, square), where(is_near_one, excess, diagonal - 1)


def _pade(x: Tensor) -> Tensor:
    """exp(x) − I."""
    c = [Fraction(math.comb(_DEGREE, k), math.perm(2 * _DEGREE, k)) for k in range(_DEGREE + 1)]
    identity, x2 = np.eye(len(x), dtype=int), x @ x
    x4 = x2 @ x2
    x6 = x4 @ x2

    def half(c: list[Fraction]) -> Tensor:
        low = asarray(identity) * c[0] + x2 * c[1] + x4 * c[2] + x6 * c[3]
        return low + x6 @ (x2 * c[4] + x4 * c[5] + x6 * c[6])

    even, odd = half(c[::2]), x @ half(c[1::2])
    # A step of refinement gives back the small entries, which pivoting mixes with large ones.
    inverse = solve(even - odd, identity)
    first = inverse @ (2 * odd)
    return first + inverse @ (2 * odd - (even - odd) @ first)
