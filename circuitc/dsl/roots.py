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
    value: Tensor  # the function's, there
    step: Tensor  # Newton's, from there
    scales: Tensor  # of the equations, there
    move: Tensor  # which led there
    share: Tensor  # of the step, to try next
    is_close: Tensor  # whether the step is within the tolerance
    is_noise: Tensor  # whether rounding keeps it from shrinking


def _exceeds(left: Any, right: Any) -> Tensor:
    """False beside a NaN. Complex numbers have this gate too."""
    return gate("positive", asarray(left) - right)


def _is_finite(x: Tensor) -> Tensor:
    return _exceeds(np.inf, size_of(x).sum())


def _any(flags: Tensor) -> Tensor:
    return where(flags.sum(), 1, 0)


def _is_within(x: Tensor, limits: Tensor) -> Tensor:
    return 1 - _any(_exceeds(size_of(x), limits))


def _digits(share: int) -> Tensor:
    """The ring's precision to the power 1 / `share`, which is a power of 2."""
    if share > 1:
        return gate("sqrt", _digits(share // 2))
    one = stop_gradient(1)  # which no pass folds, so that the ring rounds the sum
    return where((one + 2.0**-30) - one, 2.0**-52, 2.0**-23)


def _is_lower(value: Tensor, state: _Search, size: Callable[[Tensor], Tensor]) -> Tensor:
    before, after = size(state.value).sum(), size(value).sum()
    return _exceeds(before * (1 - 1e-4 * state.share), after)


def _is_noise(state: _Search, slopes: Tensor) -> Tensor:
    """Whether only rounding can be why a step, at whose end the Jacobian is `slopes`, lowered nothing."""
    size = size_of(state.step)
    is_small = _exceeds(_digits(2) * size_of(state.x).sum() + 1024 * _digits(1), size.sum())
    bend = _digits(4) * (size_of(slopes) @ (size + _digits(4) * size.sum()))
    is_straight = _is_within(slopes @ state.step - state.value, bend) * _exceeds(state.share, 0.75)
    # Near a multiple root the function bends at every length.
    is_stalled = _exceeds(_STALLED, state.share) * _is_within(size, _digits(2) * size_of(state.x))
    return _any(is_small * is_straight * _is_finite(slopes) + is_stalled) * _is_finite(state.value)


def _newton(linearised: Linearised, guess: Tensor, max_steps: int) -> _Search:
    def newton(state: _Search) -> _Search:
        move = state.share * state.step
        x = state.x - move
        value, slopes = linearised(x)
        residual = size_of(value).sum()
        step = where(residual, _solved(slopes, value[:, None])[:, 0], 0)
        is_usable = where(residual, _is_finite(step) * _is_finite(slopes), 1)
        is_lower = _is_lower(value, state, size_of)
        is_noise = where(is_lower, 0, _is_noise(state, slopes))
        if len(x) > 1:  # an equation in large units must not drown the others
            when_scaled = _is_lower(value, state, lambda own: where(own, size_of(own) / state.scales, 0))
            is_lower = where(is_lower, 1, when_scaled * (1 - is_noise))
        scales = size_of(slopes) @ (size_of(x) + size_of(step))
        is_close = _is_within(step, _digits(2) * _digits(4) * size_of(x))
        taken = _Search(x, value, step, scales, move, asarray(1), is_close, asarray(0))
        shortened = state._replace(share=where(is_noise, state.share, state.share / 2), is_noise=is_noise)
        return _Search(*(where(is_lower * is_usable, new, old) for new, old in zip(taken, shortened)))

    def is_going(state: _Search) -> Tensor:
        return traced(where(state.is_close + state.is_noise, 0, _exceeds(state.share, _SHORTEST)).node, "b")

    zeros, no = asarray(np.zeros(guess.shape, int)), asarray(0)
    start = _Search(guess, zeros + np.inf, zeros, zeros + 1, zeros, asarray(1), no, no)
    return bounded_loop(is_going, newton, start, max_steps)[1]


def _search(linearised: Linearised, guess: Tensor, max_steps: int) -> tuple[Tensor, Tensor, Tensor]:
    """The root, whether it was missed, and whether the Jacobian is singular there."""
    last = _newton(linearised, guess, max_steps)
    root = last.x - last.share * last.step
    # A multiple root at 0 is approached by halves, and never to a relative tolerance.
    is_zero = _is_within(size_of(last.x) + size_of(last.step), _digits(1) * size_of(guess).sum())
    is_zero *= _is_finite(last.value) * _exceeds(last.share, 0.5)

    # Rounding can stop the approach to a multiple root early. The last move then shows what is left.
    is_creeping = _exceeds(_digits(4) * size_of(guess - root).sum(), size_of(last.move).sum())
    uneven = np.sqrt(1 + np.arange(len(root)) / len(root))  # so that no symmetry hides a change
    doubt = _digits(2) * uneven * root - last.step
    value, slopes = linearised(root)
    nearby_value, nearby_slopes = linearised(root + doubt + where(is_creeping, last.move, 0))

    # Steps are short beside a pole too, but there the function falls away from the point.
    is_pole = _exceeds(size_of(value).sum(), size_of(nearby_value).sum()) * _exceeds(
        size_of(slopes).sum(), 2 * size_of(nearby_slopes).sum()
    )
    is_found = _any(last.is_close * (1 - is_pole) + last.is_noise + is_zero)

    # This measure of the Jacobian's change does not depend on the units of equations or unknowns.
    change = size_of(_solved(slopes, nearby_slopes - slopes))
    return root, 1 - is_found, 1 - _exceeds(0.125**2, (change * change.T).sum())
