"""The smooth gates of one operand."""

import math
from fractions import Fraction
from typing import Any

from circuitc.ir.gates import recurrences
from circuitc.ir.gates.record import Gate
from circuitc.ir.gates.recurrences import RSQRT_2, RSQRT_PI
from circuitc.ir.gates.term import Term

_HALF = Fraction(1, 2)


def _sigmoid(xp: Any, x: Any) -> Any:
    negative = x.real < 0
    small = xp.exp(xp.where(negative, x, -x))
    return xp.where(negative, small, 1) / (1 + small)


def _softplus(xp: Any, x: Any) -> Any:
    negative = x.real < 0
    return xp.where(negative, 0, x) + xp.log1p(xp.exp(xp.where(negative, x, -x)))


def _normal_cdf(x: Term) -> Term:
    return _HALF * (RSQRT_2 * x).gate("erf") + _HALF


def _gelu_slope(x: Term) -> Term:
    return _normal_cdf(x) + x * (RSQRT_2 * RSQRT_PI * (-_HALF * (x * x)).gate("exp"))


def _sech_squared(x: Term) -> Term:
    return 4 * recurrences.sigmoid_slope(x + x)


def _real_linear(name: str, mixes: Any, transpose: str, sympy: Any) -> Gate:
    """On a real number such a gate gives that number, or zero."""
    (keeps, _), _ = mixes
    return Gate(
        name,
        (None,),
        spelling=lambda x: x if keeps else x.number(0),
        arrays=lambda xp, x: sum(
            unit * sign * part
            for unit, row in zip((1, 1j), mixes)
            for sign, part in zip(row, (x.real, x.imag))
            if sign
        ),
        sympy=sympy,
        mixes=mixes,
        transpose=transpose,
    )


GATES = (
    Gate(
        "reciprocal",
        (lambda x: -(x.gate("reciprocal") * x.gate("reciprocal")),),
        arrays=lambda xp, x: 1 / x,
        ball=lambda x: 1 / x,
        sympy=lambda sympy, x: 1 / x,
        recurrence=recurrences.reciprocal,
    ),
    Gate("sqrt", (lambda x: _HALF * x.gate("rsqrt"),), recurrence=recurrences.sqrt, domain=(0, math.inf)),
    Gate(
        "rsqrt",
        (lambda x: -_HALF * (x.gate("rsqrt") * x.gate("rsqrt") * x.gate("rsqrt")),),
        arrays=lambda xp, x: 1 / xp.sqrt(x),
        in_floats=lambda x: x.gate("sqrt").gate("reciprocal"),
        in_complex=lambda x: x.gate("sqrt").gate("reciprocal"),
        sympy=lambda sympy, x: 1 / sympy.sqrt(x),
        recurrence=recurrences.rsqrt,
        domain=(0, math.inf),
        falls=True,
    ),
    Gate("exp", (lambda x: x.gate("exp"),), recurrence=recurrences.exp, image=(0, math.inf)),
    Gate("log", (lambda x: x.gate("reciprocal"),), recurrence=recurrences.log, domain=(0, math.inf)),
    Gate(
        "sin",
        (lambda x: x.gate("cos"),),
        recurrence=recurrences.wave(lambda x: x.gate("cos")),
        image=(-1, 1),
        crest=0.5,
    ),
    Gate(
        "cos",
        (lambda x: -x.gate("sin"),),
        recurrence=recurrences.wave(lambda x: -x.gate("sin")),
        image=(-1, 1),
        crest=0.0,
    ),
    Gate("erf", (recurrences.erf_slope,), recurrence=recurrences.erf, image=(-1, 1)),
    Gate("tanh", (lambda x: x.gate("sech_squared"),), recurrence=recurrences.tanh, image=(-1, 1)),
    Gate(
        "sigmoid",
        (recurrences.sigmoid_slope,),
        arrays=_sigmoid,
        ball=lambda x: 1 / (1 + (-x).exp()),
        sympy=lambda sympy, x: 1 / (1 + sympy.exp(-x)),
        recurrence=recurrences.sigmoid,
        image=(0, 1),
    ),
    Gate(
        "softplus",
        (lambda x: x.gate("sigmoid"),),
        arrays=_softplus,
        ball=lambda x: x + (-x).exp().log1p() if x > 0 else x.exp().log1p(),
        sympy=lambda sympy, x: sympy.log(1 + sympy.exp(x)),
        recurrence=recurrences.softplus,
        image=(0, math.inf),
    ),
    Gate(
        "gelu",
        (_gelu_slope,),
        spelling=lambda x: x * _normal_cdf(x),
        composite=True,
        arrays=lambda xp, x: x * xp.erfc(-x / math.sqrt(2)) / 2,
        ball=lambda x: x * (-x / type(x)(2).sqrt()).erfc() / 2,
        sympy=lambda sympy, x: x * (1 + sympy.erf(x / sympy.sqrt(2))) / 2,
    ),
    # The slope of tanh, which keeps its accuracy where tanh has rounded to ±1.
    Gate(
        "sech_squared",
        (lambda x: -2 * (x.gate("tanh") * x.gate("sech_squared")),),
        spelling=lambda x: 1 - x.gate("tanh") * x.gate("tanh"),
        arrays=lambda xp, x: 4 * _sigmoid(xp, 2 * x) * _sigmoid(xp, -2 * x),
        in_floats=_sech_squared,
        in_complex=_sech_squared,
        ball=lambda x: x.sech() ** 2,
        sympy=lambda sympy, x: 1 - sympy.tanh(x) ** 2,
    ),
    Gate("arctan", (lambda x: (1 + x * x).gate("reciprocal"),), library="atan", image=(-1.5708, 1.5708)),
    # 1 at zero, and 0 elsewhere. It steps the slopes of a power around their removable singularities.
    Gate(
        "at_zero",
        (None,),
        spelling=lambda x: x.number(0),
        arrays=lambda xp, x: x == 0,
        in_floats=lambda x: x.gate("select", 0, 1),
        in_complex=lambda x: x.gate("select", 0, 1),
        ball=lambda x: 0 * x,
        sympy=lambda sympy, x: sympy.Integer(0),
    ),
    # 1 where the real part is above 0. With it, a pivot can be chosen among complex numbers too.
    Gate(
        "positive",
        (None,),
        spelling=lambda x: x.number(0).gate("below", x),
        arrays=lambda xp, x: x.real > 0,
        in_floats=lambda x: x.number(0).gate("below", x),
        in_complex=lambda z: z.gate("maximum", 0).gate("select", 1, 0),
        sympy=lambda sympy, x: sympy.Heaviside(sympy.re(x), 0),
    ),
    _real_linear("real", ((1, 0), (0, 0)), "real", lambda sympy, x: sympy.re(x)),
    _real_linear("imag", ((0, 1), (0, 0)), "imag_adjoint", lambda sympy, x: sympy.im(x)),
    _real_linear("imag_adjoint", ((0, 0), (-1, 0)), "imag", lambda sympy, x: -sympy.I * sympy.re(x)),
    _real_linear("conj", ((1, 0), (0, -1)), "conj", lambda sympy, x: sympy.conjugate(x)),
)
