"""exp, tanh and erf as branch-free vector code. The C library would take them one lane at a time.

Each is within 3 units in the last place. Single precision goes through double.
"""

import math
from collections.abc import Callable, Sequence

from circuitc.backends.rings.builder import Builder, Value

# ln 2 in two pieces. The first ends in zeros, so its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2**52  # adding it rounds to an integer, and leaves that integer in the low bits

# Chebyshev fits by mpmath.chebyfit, lowest order first.
# erf(x)/x in x², for |x| ≤ 1:
_ERF_NEAR = (
    *(1.1283791670955126, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777),
    *(0.0052239776071164225, -0.0008548325975389692, 0.00012055294904839707, -1.492473690741966e-05),
    *(1.6447424703317362e-06, -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10),
)
# erfc(x)·exp(x²) in (x − 2)/(x + 2), for 1 ≤ x ≤ 6:
_ERF_FAR = (
    *(0.25539567631050575, -0.4271858474139579, 0.24165819424246987, -0.07897858101585253),
    *(0.00373289240349224, 0.006997461747753573, -0.0008471431980760424, -0.0009819773208131022),
    *(4.3554202452705896e-05, 0.00017436697232946864, 2.754312818566672e-05, -2.7647305443610053e-05),
    *(-1.4067532694582058e-05, 1.820143195975009e-06, 3.917059299925389e-06),
)


def emit(builder: Builder, name: str, x: Value) -> Value:
    if x.word == "float":
        return builder.cast("fptrunc", emit(builder, name, builder.cast("fpext", x, "double")), "float")
    return FUNCTIONS[name](builder, x)


def _polynomial(builder: Builder, coefficients: Sequence[float], x: Value) -> Value:
    """Horner's rule on the even and the odd terms apart, which halves the chain of dependent steps."""
    square = builder.binary("fmul", x, x)
    halves = []
    for half in (coefficients[0::2], coefficients[1::2]):
        total = builder.const("double", half[-1])
        for coefficient in half[-2::-1]:
            total = builder.intrinsic("fmuladd", total, square, builder.const("double", coefficient))
        halves.append(total)
    return builder.intrinsic("fmuladd", halves[1], x, halves[0])


def _limited(builder: Builder, x: Value, comparison: str, bound: float) -> Value:
    """NaN passes through."""
    return builder.select(
        builder.compare(f"fcmp {comparison}", x, builder.const("double", bound)),
        builder.const("double", bound),
        x,
    )


def _reduce(builder: Builder, x: Value) -> tuple[Value, Value]:
    """The integer k and the small q for which exp(x) = 2^k · (1 + q)."""
    shifted = builder.intrinsic(
        "fmuladd", x, builder.const("double", math.log2(math.e)), builder.const("double", _ROUNDER)
    )
    whole = builder.binary("fsub", shifted, builder.const("double", _ROUNDER))
    rest = builder.intrinsic("fmuladd", whole, builder.const("double", -_LN2_HIGH), x)
    rest = builder.intrinsic("fmuladd", whole, builder.const("double", -_LN2_LOW), rest)
    tail = _polynomial(builder, [1 / math.factorial(order) for order in range(2, 14)], rest)
    bits = (builder.cast("bitcast", value, "i64") for value in (shifted, builder.const("double", _ROUNDER)))
    return builder.binary("sub", *bits), builder.intrinsic(
        "fmuladd", builder.binary("fmul", rest, rest), tail, rest
    )


def _power_of_two(builder: Builder, exponent: Value) -> Value:
    biased = builder.binary("add", exponent, builder.index(1023))
    return builder.cast("bitcast", builder.binary("shl", biased, builder.index(52)), "double")


def _exp(builder: Builder, x: Value) -> Value:
    exponent, small = _reduce(builder, _limited(builder, _limited(builder, x, "olt", -746), "ogt", 710))
    # In two factors, so that results near overflow and subnormal ones are right.
    half = builder.binary("ashr", exponent, builder.index(1))
    first, second = (_power_of_two(builder, part) for part in (half, builder.binary("sub", exponent, half)))
    return builder.binary("fmul", builder.intrinsic("fmuladd", small, first, first), second)


def _tanh(builder: Builder, x: Value) -> Value:
    """m / (m + 2), where m = exp(2|x|) − 1 is found without cancellation."""
    size = _limited(builder, builder.intrinsic("fabs", x), "ogt", 20)
    exponent, small = _reduce(builder, builder.binary("fadd", size, size))
    scale = _power_of_two(builder, exponent)
    growth = builder.intrinsic(
        "fmuladd", small, scale, builder.binary("fsub", scale, builder.const("double", 1))
    )
    return builder.intrinsic(
        "copysign",
        builder.binary("fdiv", growth, builder.binary("fadd", growth, builder.const("double", 2))),
        x,
    )


def _erf(builder: Builder, x: Value) -> Value:
    # Spelled as the gate's derivative spells it, so that a series computes this exponential once.
    square = builder.binary("fmul contract", x, x)
    bell = _exp(builder, builder.negate(square))
    near = builder.binary("fmul", x, _polynomial(builder, _ERF_NEAR, square))
    size = _limited(builder, builder.intrinsic("fabs", x), "ogt", 6)
    ratio = builder.binary(
        "fdiv", *(builder.binary(op, size, builder.const("double", 2)) for op in ("fsub", "fadd"))
    )
    far = builder.binary(
        "fsub",
        builder.const("double", 1),
        builder.binary("fmul", bell, _polynomial(builder, _ERF_FAR, ratio)),
    )
    return builder.select(
        builder.compare("fcmp olt", size, builder.const("double", 1)),
        near,
        builder.intrinsic("copysign", far, x),
    )


FUNCTIONS: dict[str, Callable[[Builder, Value], Value]] = {"exp": _exp, "tanh": _tanh, "erf": _erf}
