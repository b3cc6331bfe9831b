"""The gates that are not smooth. They need an order, and in a series the constant term chooses the piece."""

import operator
from collections.abc import Callable
from typing import Any

from circuitc.ir.gates.record import Gate
from circuitc.ir.gates.term import Term


def _comparison(name: str, holds: Callable[[Any, Any], Any], relation: str) -> Gate:
    """The ring's 1 where it holds, and else 0, as it is beside a NaN."""
    return Gate(
        name,
        (None, None),
        smooth=False,
        arrays=lambda xp, a, b: holds(a, b),
        sympy=lambda sympy, a, b: sympy.Piecewise((1, getattr(sympy, relation)(a, b)), (0, True)),
    )


def truncated(x: Term) -> Term:
    return x.gate("below", 0).gate("select", -(-x).gate("floor"), x.gate("floor"))


def _parity(x: Term) -> Term:
    return x.gate("floor") - 2 * (x.gate("floor") / 2).gate("floor")


GATES = (
    Gate(
        "relu",
        (lambda x: x.gate("step"),),
        smooth=False,
        arrays=lambda xp, x: xp.maximum(x, 0),
        in_floats=lambda x: x.gate("maximum", 0),
        sympy=lambda sympy, x: sympy.Max(x, 0),
    ),
    Gate(
        "abs",
        (lambda x: x.gate("step") - (-x).gate("step"),),
        smooth=False,
        library="fabs",
        sympy=lambda sympy, x: sympy.Abs(x),
    ),
    # 1 where x > 0, and 0 elsewhere. A NaN stays one.
    Gate(
        "step",
        (None,),
        smooth=False,
        arrays=lambda xp, x: xp.where(x > 0, 1, xp.maximum(x, 0)),
        sympy=lambda sympy, x: sympy.Heaviside(x, 0),
    ),
    Gate("floor", (None,), smooth=False),
    # The remainder with the sign of x, which in floats is exact.
    Gate(
        "fmod",
        (lambda x, y: x.number(1), lambda x, y: -truncated(x / y)),
        smooth=False,
        spelling=lambda x, y: x - truncated(x / y) * y,
        sympy=lambda sympy, x, y: sympy.sign(x) * sympy.Mod(sympy.Abs(x), sympy.Abs(y)),
    ),
    # The floor of x / y as one gate, which the integers have too.
    Gate(
        "floor_divide",
        (None, None),
        smooth=False,
        spelling=lambda x, y: (x / y).gate("floor"),
        in_floats=lambda x, y: (x / y).gate("floor"),
        arrays=lambda xp, x, y: x // y,
        sympy=lambda sympy, x, y: sympy.floor(x / y),
    ),
    # The lowest bit of the floor. In a prime field, that of the residue: with it a witness finds its bits.
    Gate(
        "parity",
        (None,),
        smooth=False,
        spelling=_parity,
        in_floats=_parity,
        arrays=lambda xp, x: x // 1 % 2,
        sympy=lambda sympy, x: sympy.floor(x) - 2 * sympy.floor(x / 2),
    ),
    _comparison("below", operator.lt, "Lt"),
    _comparison("at_most", operator.le, "Le"),
    _comparison("equals", operator.eq, "Eq"),
)
