"""The smooth gates of two operands."""

from circuitc.ir.gates.record import Gate
from circuitc.ir.gates.term import Term


def _power_by_base(x: Term, y: Term) -> Term:
    return y * (x + x.gate("at_zero") * y.gate("at_zero")).gate("pow", y - 1)


def _power_by_exponent(x: Term, y: Term) -> Term:
    return x.gate("pow", y) * (x + x.gate("at_zero")).gate("log")


def _angle_from_start(y: Term, x: Term) -> Term:
    x0, y0 = x.gate("stop_gradient"), y.gate("stop_gradient")
    return ((y * x0 - x * y0) / (x * x0 + y * y0)).gate("arctan")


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
        (lambda y, x: x / (x * x + y * y), lambda y, x: -(y / (x * x + y * y))),
        library="atan2",
        near=_angle_from_start,
        ball=lambda y, x: type(y).atan2(y, x),
    ),
)
