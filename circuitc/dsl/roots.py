"""Roots by a damped Newton's method. Their derivatives do not go through its steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from circuitc import pytree
from circuitc.dsl.calls.linalg import solve
from circuitc.dsl.convert import to_ring
from circuitc.dsl.elimination import size_of, solve_written_out
from circuitc.dsl.functions import asarray, concatenate, stop_gradient, where
from circuitc.dsl.loops import bounded_loop
from circuitc.dsl.sharing import scope
from circuitc.dsl.source import names_line
from circuitc.dsl.tensor import Tensor, gate, traced
from circuitc.dsl.tracing import name_of
from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import ShapeError
from circuitc.ir.passes import implicit
from circuitc.ir.passes.derivatives import jacobian_blocks

_FEW_UNKNOWNS = 6  # up to here, elimination is written out without a loop
_STALLED = 2.0**-10  # no step longer than this share of Newton's has lowered the residual
_SHORTEST = 2.0**-60

Linearised = Callable[[Tensor], tuple[Tensor, Tensor]]


@names_line
def find_root(function: Callable[[Any], Any], guess: Any, *, max_steps: int = 200) -> Any:
    """The x with `function(x) = 0`, to the ring's precision.

    Its derivatives, of every order and in series, come from the implicit function theorem. A call raises
    an `ArithmeticError` if no root is found, or if it needs a derivative and the Jacobian is singular there.

    Parameters
    ----------
    function : callable
        It takes a value like `guess`, and returns as many numbers. It may read other traced values.
    guess : array_like or pytree
        Where Newton's method starts. The root has no derivative by it.
    max_steps : int
        How often `function` may be evaluated.

    Returns
    -------
    Tensor or pytree
        Like `guess`.

    Examples
    --------
    >>> cube_root = cc.trace(lambda a: cc.find_root(lambda x: x**3 - a, 1.0), a=())
    >>> [round(float(value), 12) for value in cc.compile(cc.value_and_grad(cube_root))(8)]
    [2.0, 0.083333333333]
    """
    shapes = [to_ring(leaf).shape for leaf in pytree.leaves(guess)]
    start = _joined(guess)

    def apart(x: Tensor) -> Any:
        ends = np.cumsum([0, *(int(np.prod(shape)) for shape in shapes)]).tolist()
        return pytree.rebuild(
            guess, (x[a:b].reshape(own).copy() for a, b, own in zip(ends, ends[1:], shapes))
        )

    unknowns = nested.placeholder(start.shape)
    with scope():
        residual = _joined(function(apart(Tensor(unknowns))))
    if residual.size != start.size or not start.size:
        raise ShapeError(
            f"find_root needs as many equations as unknowns, and at least one; the function gives "
            f"{residual.size} numbers for {start.size}"
        )
    equations, parameters = nested.enclose([unknowns], [residual.node], name_of(function), named=True)
    (slopes,) = jacobian_blocks(equations, equations.outputs, equations.inputs[:1])
    linear = equations.with_outputs([*equations.outputs, slopes])
    constants = [own if own.control else build.gate("stop_gradient", own) for own in parameters]

    def linearised(x: Tensor) -> tuple[Tensor, Tensor]:
        value, matrix = linear.apply([x.node, *constants])
        return Tensor(value), Tensor(matrix)

    found, is_missed, is_singular = _search(linearised, stop_gradient(start), max_steps)
    is_found = gate("unless_rootless", is_missed)
    is_regular = gate("unless_singular", is_singular * is_found)
    operands = [(found * is_found).node, *parameters, is_regular.node]
    root = Tensor(implicit.root(_root_body(linear), operands))
    traced(root.node.operands[0])  # notes the user's line
    return apart(root)


def _joined(tree: Any) -> Tensor:
    parts = [traced(to_ring(leaf)).ravel() for leaf in pytree.leaves(tree)]
    return concatenate(parts) if parts else asarray(np.zeros(0))


def _root_body(linear: Circuit) -> Circuit:
    residual, slopes = linear.outputs
    is_regular = build.input_("is regular")  # a check, which runs only if the inverse is read
    inverse = _solved(Tensor(slopes), asarray(np.eye(residual.size, dtype=int)))
    return Circuit([*linear.inputs, is_regular], [residual, (inverse * Tensor(is_regular)).node], linear.name)


def _solved(matrix: Tensor, sides: Tensor) -> Tensor:
    return solve_written_out(matrix, sides) if len(matrix) <= _FEW_UNKNOWNS else solve(matrix, sides)


class _Search(NamedTuple):
    x: Tensor  # the best point so far
    residual: Tensor  # its size there
    step: Tensor  # Newton's, from there
    share: Tensor  # of that step, to try next
    is_found: Tensor


def _exceeds(left: Any, right: Any) -> Tensor:
    """False beside a NaN. Complex numbers have this gate too."""
    return gate("positive", asarray(left) - right)


def _is_finite(x: Tensor) -> Tensor:
    return _exceeds(np.inf, size_of(x).sum())


def _any(flags: Tensor) -> Tensor:
    return where(flags.sum(), 1, 0)


def _search(linearised: Linearised, guess: Tensor, max_steps: int) -> tuple[Tensor, Tensor, Tensor]:
    """The root, whether it was missed, and whether the Jacobian is singular there."""
    one = stop_gradient(1)  # which no pass folds, so that the ring rounds the sum
    precision = where((one + 2.0**-30) - one, 2.0**-52, 2.0**-23)
    half_digits = gate("sqrt", precision)
    tolerance = half_digits * gate("sqrt", half_digits)

    def newton(state: _Search) -> _Search:
        x = state.x - state.share * state.step
        value, slopes = linearised(x)
        residual = size_of(value).sum()
        step = where(residual, _solved(slopes, value[:, None])[:, 0], 0)
        is_usable = where(residual, _is_finite(step) * _is_finite(slopes), 1)
        is_better = _exceeds(state.residual * (1 - 1e-4 * state.share), residual) * is_usable
        is_close = 1 - _any(_exceeds(size_of(step), tolerance * size_of(x)))
        # Rounding can keep a step from shrinking further. It then lowers the residual at no length.
        noise = half_digits * size_of(state.x).sum() + 1024 * precision
        is_noise = _exceeds(_STALLED, state.share) * _exceeds(noise, size_of(state.step).sum())
        is_noise *= _is_finite(state.residual)
        return _Search(
            where(is_better, x, state.x),
            where(is_better, residual, state.residual),
            where(is_better, step, state.step),
            where(is_better, 1, state.share / 2),
            where(is_better, is_close, is_noise),
        )

    def is_going(state: _Search) -> Tensor:
        return where(state.is_found, 0, _exceeds(state.share, _SHORTEST))

    start = _Search(guess, asarray(np.inf), asarray(np.zeros(guess.shape, int)), asarray(1), asarray(0))
    _, last = bounded_loop(lambda state: traced(is_going(state).node, "b"), newton, start, max_steps)
    # A multiple root at 0 is approached by halves, and never to a relative tolerance.
    is_zero = _exceeds(precision * size_of(guess).sum(), (size_of(last.x) + size_of(last.step)).sum())
    is_zero *= _is_finite(last.residual) * _exceeds(last.share, 0.5)
    root = last.x - last.share * last.step

    # The Jacobian counts as singular if it changes by a good part of itself within the root's uncertainty.
    slopes, nearby = (linearised(x)[1] for x in (root, root * (1 + half_digits) - last.step))
    change = size_of(_solved(slopes, nearby - slopes)).sum()
    return root, 1 - _any(last.is_found + is_zero), 1 - _exceeds(0.125, change)
