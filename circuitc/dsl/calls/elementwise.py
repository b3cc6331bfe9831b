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


def _times_logarithm(name: str, neutral: int, x: Operand, y: Operand) -> Tensor:
    """Zero times an infinite or undefined logarithm is zero. Elsewhere it keeps its slope."""
    x, y = asarray(x), asarray(y)
    return x * gate(name, where((x == 0) & ((y <= neutral - 1) | (y == math.inf)), neutral, y))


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
    expit=functools.partial(gate, "sigmoid"),
    log_expit=lambda x: -gate("softplus", -x),
    logit=lambda x: gate("log", x) - gate("log1p", -x),
    ndtr=lambda x: gate("erfc", x * -RSQRT_2) / 2,
    xlogy=functools.partial(_times_logarithm, "log", 1),
    xlog1py=functools.partial(_times_logarithm, "log1p", 0),
    entr=lambda x: where(asarray(x) < 0, -math.inf, -_times_logarithm("log", 1, x, x)),
    **dict.fromkeys(["deg2rad", "radians"], lambda x: x * (math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda x: x * (180 / math.pi)),
)


@traces("rel_entr")
def rel_entr(x: Operand, y: Operand) -> Tensor:
    x, y = asarray(x), asarray(y)
    # The quotient keeps its accuracy near 1, and the difference where the quotient would overflow.
    ratio = x / y
    is_moderate = (ratio > 1e-30) & (ratio < 1e30)
    logarithm = where(is_moderate, gate("log", ratio), gate("log", x) - gate("log", y))
    logarithm = where((ratio > 0.5) & (ratio < 2), gate("log1p", (x - y) / y), logarithm)
    edge = where((x != x) | (y != y), math.nan, where((x == 0) & (y >= 0), 0, math.inf))
    return where((x > 0) & (y > 0), x * logarithm, edge)


@traces("betaln")
def betaln(a: Operand, b: Operand) -> Tensor:
    """For a large argument, Stirling's series gives log Γ(b) − log Γ(a + b), whose terms would cancel."""
    a, b = asarray(a), asarray(b)
    a, b = where(a < b, a, b), where(a < b, b, a)

    def tail(x: Tensor) -> Tensor:
        inverse, total = 1 / x, asarray(0)
        for term in ("1/1188", "-1/1680", "1/1260", "-1/360", "1/12"):
            total = total * inverse * inverse + Fraction(term)
        return total * inverse

    far = a - (b - Fraction(1, 2)) * gate("log1p", a / b) - a * gate("log", a + b) + (tail(b) - tail(a + b))
    is_far = (b > 30) & (a + b > 30) & (b < math.inf)
    return gate("gammaln", a) + where(is_far, far, gate("gammaln", b) - gate("gammaln", a + b))


@traces("cbrt")
def cbrt(x: Tensor) -> Tensor:
    """A step of Newton's method mends the rounding of the exponent."""
    root = where(x < 0, -1, 1) * abs(x) ** Fraction(1, 3)
    return where((x == 0) | (abs(x) == math.inf), root, root + (x / (root * root) - root) / 3)


@traces("sinc")
def sinc(x: Operand) -> Tensor:
    return traced(build.formula(formulas.sinc, (asarray(x) * math.pi).node))
