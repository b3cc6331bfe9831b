"""The rest of NumPy's smooth functions, and SciPy's erfc and gammaln."""

import math
from fractions import Fraction

from circuitc.ir.gates import recurrences
from circuitc.ir.gates.record import Gate
from circuitc.ir.gates.term import Term

_HALF = Fraction(1, 2)

# Far past float64's precision, so that a ring that rounds outwards still encloses the true values.
PI = Fraction("3.1415926535897932384626433832795028841972")
LOG_2 = Fraction("0.6931471805599453094172321214581765680755")
LOG_10 = Fraction("2.3025850929940456840179914546843642076011")

# B₂ₖ / 2k, for the asymptotic series of the digamma function. From 12 on, the next term is below 10⁻¹⁹.
_DIGAMMA_TERMS = [
    Fraction(term)
    for term in (
        "1/12",
        "-1/120",
        "1/252",
        "-1/240",
        "1/132",
        "-691/32760",
        "1/12",
        "-3617/8160",
        "43867/14364",
    )
]
_DIGAMMA_START = 12


def digamma(x: Term) -> Term:
    """In simpler gates, which then give every higher derivative of gammaln."""
    negative = x.gate("below", 0)
    reflected = negative.gate("select", 1 - x, x)
    far = reflected + _DIGAMMA_START
    inverse = far.gate("reciprocal")
    tail = x.number(0)
    for term in reversed(_DIGAMMA_TERMS):
        tail = (tail + term) * (inverse * inverse)
    result = far.gate("log") - _HALF * inverse - tail
    for step in reversed(range(_DIGAMMA_START)):
        result = result - (reflected + step).gate("reciprocal")
    angle = PI * negative.gate("select", x - (x + _HALF).gate("floor"), _HALF)
    return negative.gate("select", result - PI * angle.gate("cos") / angle.gate("sin"), result)


def _one_plus_square(x: Term) -> Term:
    return 1 + x * x


def _square(x: Term) -> Term:
    return x * x


def _arcsin_slope(x: Term) -> Term:
    return ((1 - x) * (1 + x)).gate("rsqrt")


def _complex_log1p(z: Term) -> Term:
    """The quotient undoes the rounding of 1 + z."""
    kept = (1 + z) - 1
    return kept.gate("select", (1 + z).gate("log") * (z / kept), z)


def _complex_expm1(z: Term) -> Term:
    # Further left the value is −1, and the two factors would be 0 and infinite.
    half = _HALF * (z.gate("maximum", -100) + 1j * z.gate("imag"))
    return 2 * (half.gate("exp") * half.gate("sinh"))


def _logarithm(base: int, log_of_base: Fraction) -> Gate:
    return Gate(
        f"log{base}",
        (lambda x: 1 / log_of_base * x.gate("reciprocal"),),
        in_complex=lambda z: 1 / log_of_base * z.gate("log"),
        ball=lambda x: x.log() / type(x)(base).log(),
        sympy=lambda sympy, x: sympy.log(x, base),
        domain=(0, math.inf),
    )


GATES = (
    Gate(
        "tan",
        (lambda x: _one_plus_square(x.gate("tan")),),
        long_slope=lambda x: _square(x.gate("cos").gate("reciprocal")),
        pole=0.5,
    ),
    Gate(
        "sinh",
        (lambda x: x.gate("cosh"),),
        recurrence=recurrences.wave(lambda x: x.gate("cosh"), sign=1),
        long_slope=lambda x: _HALF * (x.gate("exp") + (-x).gate("exp")),
    ),
    Gate(
        "cosh",
        (lambda x: x.gate("sinh"),),
        recurrence=recurrences.wave(lambda x: x.gate("sinh"), sign=1),
        long_slope=lambda x: x.gate("sinh"),
        image=(1, math.inf),
        valley=0.0,
    ),
    Gate("arcsin", (_arcsin_slope,), library="asin", domain=(-1, 1), image=(-1.5708, 1.5708)),
    Gate(
        "arccos",
        (lambda x: -_arcsin_slope(x),),
        library="acos",
        domain=(-1, 1),
        image=(0, 3.1416),
        falls=True,
    ),
    Gate("arcsinh", (lambda x: x.gate("hypot", 1).gate("reciprocal"),), library="asinh"),
    Gate(
        "arccosh",
        (lambda x: (x - 1).gate("rsqrt") * (x + 1).gate("rsqrt"),),
        library="acosh",
        domain=(1, math.inf),
        image=(0, math.inf),
    ),
    Gate("arctanh", (lambda x: ((1 - x) * (1 + x)).gate("reciprocal"),), library="atanh", domain=(-1, 1)),
    Gate(
        "log1p",
        (lambda x: (1 + x).gate("reciprocal"),),
        in_complex=_complex_log1p,
        sympy=lambda sympy, x: sympy.log(1 + x),
        domain=(-1, math.inf),
    ),
    Gate(
        "expm1",
        (lambda x: x.gate("exp"),),
        in_complex=_complex_expm1,
        sympy=lambda sympy, x: sympy.exp(x) - 1,
        image=(-1, math.inf),
    ),
    _logarithm(2, LOG_2),
    _logarithm(10, LOG_10),
    Gate(
        "exp2",
        (lambda x: LOG_2 * x.gate("exp2"),),
        in_complex=lambda z: (LOG_2 * z).gate("exp"),
        ball=lambda x: 2**x,
        sympy=lambda sympy, x: 2**x,
        long_slope=lambda x: LOG_2 * (LOG_2 * x).gate("exp"),
        image=(0, math.inf),
    ),
    Gate(
        "erfc",
        (lambda x: -recurrences.erf_slope(x),),
        in_complex=lambda z: 1 - z.gate("erf"),
        image=(0, 2),
        falls=True,
    ),
    # log |Γ(x)|. Intervals, polynomials and SymPy follow it above 0.
    Gate(
        "gammaln",
        (digamma,),
        real_only=True,
        library="lgamma",
        ball_slope=lambda z: z.digamma(),
        sympy=lambda sympy, x: sympy.loggamma(x),
        domain=(0, math.inf),
        valley=1.4616321449683623,
    ),
)
