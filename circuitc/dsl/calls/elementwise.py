"""Smooth calls that work entry by entry."""

import functools
import math
from fractions import Fraction

from circuitc.dsl import tensor
from circuitc.dsl.convert import Operand, to_ring
from circuitc.dsl.dispatch import CALLS, traces
from circuitc.dsl.functions import asarray, where
from circuitc.dsl.tensor import Tensor, gate, traced
from circuitc.ir import build, formulas
from circuitc.ir.gates.recurrences import RSQRT_2
from circuitc.ir.gates.transcendental import digamma

_GATES = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp", "sqrt", "hypot", "reciprocal"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
    *("real", "imag", "erf", "erfc", "gammaln"),
)
CALLS.update({name: functools.partial(gate, name) for name in _GATES})
CALLS.update(
    add=functools.partial(tensor.elementwise, "add"),
    subtract=functools.partial(tensor.elementwise, "sub"),
    multiply=functools.partial(tensor.elementwise, "mul"),
    divide=tensor.divide,
    power=tensor.power,
    float_power=lambda x1, x2: asarray(x1).astype(float) ** x2,
    negative=lambda x: -x,
    positive=lambda x: x,
    square=lambda x: x**2,
    conjugate=functools.partial(gate, "conj"),
    angle=lambda z: gate("arctan2", z.imag, z.real),
    gamma=lambda x: traced(build.formula(lambda own: formulas.gamma_ratio([own]), to_ring(x))),
    psi=lambda x: traced(build.formula(digamma, to_ring(x))),
    betaln=lambda a, b: gate("gammaln", a) + gate("gammaln", b) - gate("gammaln", asarray(a) + b),
    expit=functools.partial(gate, "sigmoid"),
    log_expit=lambda x: -gate("softplus", -x),
    logit=lambda x: gate("log", x) - gate("log1p", -x),
    ndtr=lambda x: gate("erfc", x * -RSQRT_2) / 2,
    xlogy=lambda x, y: x * gate("log", where(asarray(x) == 0, 1, y)),
    **dict.fromkeys(["deg2rad", "radians"], lambda x: x * (math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda x: x * (180 / math.pi)),
)


@traces("cbrt")
def cbrt(x: Tensor) -> Tensor:
    """A step of Newton's method mends the rounding of the exponent."""
    root = where(x < 0, -1, 1) * abs(x) ** Fraction(1, 3)
    return where((x == 0) | (abs(x) == math.inf), root, root + (x / (root * root) - root) / 3)


@traces("sinc")
def sinc(x: Operand) -> Tensor:
    return traced(build.formula(formulas.sinc, (asarray(x) * math.pi).node))
