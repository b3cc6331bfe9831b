"""The smooth gates of two operands."""

import math
from typing import NoReturn

from circuitc.ir.errors import UnsupportedError
from circuitc.ir.gates.record import Gate
from circuitc.ir.gates.term import Term


def _power_by_base(x: Term, y: Term) -> Term:
    return y * (x + x.gate("at_zero") * y.gate("at_zero")).gate("pow", y - 1)


def _power_by_exponent(x: Term, y: Term) -> Term:
    return x.gate("pow", y) * (x + x.gate("at_zero")).gate("log")


def _angle_from_start(y: Term, x: Term) -> Term:
    x0, y0 = x.gate("stop_gradient"), y.gate("stop_gradient")
    return ((y * x0 - x * y0) / (x * x0 + y * y0)).gate("arctan")


def _length_or_one(x: Term, y: Term) -> Term:
    length = x.gate("hypot", y)
    return length + length.gate("at_zero")


def _over_square(top: Term, x: Term, y: Term) -> Term:
    return top / x.gate("hypot", y) / x.gate("hypot", y)


def _logaddexp(x: Term, y: Term) -> Term:
    gap = x.gate("equals", y).gate("select", 0, (x - y).gate("abs"))  # equal infinities have none
    return x.gate("maximum", y) + (-gap).gate("softplus")


def _not_in_sympy(*_: object) -> NoReturn:
    raise UnsupportedError("a Fourier transform depends on the ring, and has no one form in SymPy")


GATES = (
    Gate(
        "div",
        (lambda x, y: y.gate("reciprocal"), lambda x, y: -(x / y / y)),
        spelling=lambda x, y: x * y.gate("reciprocal"),
        arrays=lambda xp, x, y: x / y,
        ball=lambda x, y: x / y,
        sympy=lambda sympy, x, y: x / y,
    ),
    Gate(
        "pow",
        (_power_by_base, _power_by_exponent),
        spelling=lambda x, y: (y * x.gate("log")).gate("exp"),
        arrays=lambda xp, x, y: xp.power(x, y),
        ball=lambda x, y: x**y,
        sympy=lambda sympy, x, y: x**y,
    ),
    Gate(
        "arctan2",
        (lambda y, x: _over_square(x, x, y), lambda y, x: -_over_square(y, x, y)),
        real_only=True,
        library="atan2",
        near=_angle_from_start,
        homogeneous=0,
        ball=lambda y, x: type(y).atan2(y, x),
    ),
    Gate(
        "hypot",
        (lambda x, y: x / _length_or_one(x, y), lambda x, y: y / _length_or_one(x, y)),
        real_only=True,
        spelling=lambda x, y: (x * x + y * y).gate("sqrt"),
        homogeneous=1,
        ball=lambda x, y: (x * x + y * y).sqrt(),
        sympy=lambda sympy, x, y: sympy.sqrt(x**2 + y**2),
        image=(0, math.inf),
    ),
    Gate(
        "logaddexp",
        (lambda x, y: (x - y).gate("sigmoid"), lambda x, y: (y - x).gate("sigmoid")),
        real_only=True,
        spelling=lambda x, y: y + (x - y).gate("softplus"),
        in_floats=_logaddexp,
        ball=lambda x, y: x.max(y) + (-abs(x - y)).exp().log1p(),
        sympy=lambda sympy, x, y: sympy.log(sympy.exp(x) + sympy.exp(y)),
    ),
    # (k, n): the kth power of a primitive nth root of unity, of constants. Only a prime field has this gate,
    # which it replaces by its values before it runs.
    Gate("unity", (None, None), real_only=True, sympy=_not_in_sympy),
    # Two ways to one value: see passes/by_order.py. It has a rule of its own for adjoints.
    Gate(
        "by_order",
        (lambda first, second: first.number(1), lambda first, second: first.number(0)),
        spelling=lambda first, second: first,
        composite=True,
        arrays=lambda xp, first, second: first,
        ball=lambda first, second: first,
        sympy=lambda sympy, first, second: first,
    ),
)
