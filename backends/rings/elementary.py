"""exp, tanh and erf as branch-free vector code. The C library would take them one lane at a time.

Each is within 3 units in the last place.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from circuitc.backends.rings.builder import Builder, Value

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
# The same for single precision, where the second need only reach 4.
_SINGLE_ERF_NEAR = (
    1.12837917,
    -0.376126267,
    0.112835947,
    -0.026854212,
    0.00518908742,
    -8.01686429e-4,
    7.87587506e-5,
)
_SINGLE_ERF_FAR = (
    0.255395676,
    -0.42718599,
    0.241658202,
    -0.0789683061,
    0.00373237176,
    0.00681114013,
    -8.37975439e-4,
)


class _Precision(NamedTuple):
    integer: str  # the word of the same size
    fraction_bits: int
    bias: int
    ln2: tuple[float, float]  # the first piece ends in zeros, so its product with an exponent is exact
    exp_degree: int
    exp_range: tuple[float, float]  # beyond it, exp is 0 or infinite
    tanh_limit: float  # from here on tanh is 1
    erf_limit: float
    erf_near: Sequence[float]
    erf_far: Sequence[float]


_PRECISIONS = {
    "double": _Precision(
        integer="i64",
        fraction_bits=52,
        bias=1023,
        ln2=(0.6931471803691238, 1.9082149292705877e-10),
        exp_degree=13,
        exp_range=(-746, 710),
        tanh_limit=20,
        erf_limit=6,
        erf_near=_ERF_NEAR,
        erf_far=_ERF_FAR,
    ),
    "float": _Precision(
        integer="i32",
        fraction_bits=23,
        bias=127,
        ln2=(0.693359375, math.log(2) - 0.693359375),
        exp_degree=7,
        exp_range=(-105, 89),
        tanh_limit=10,
        erf_limit=4,
        erf_near=_SINGLE_ERF_NEAR,
        erf_far=_SINGLE_ERF_FAR,
    ),
}


def emit(builder: Builder, name: str, x: Value) -> Value:
    return FUNCTIONS[name](_Writer(builder, x.word), x)


class _Writer:
    def __init__(self, builder: Builder, word: str) -> None:
        self.builder = builder
        self.word = word
        self.precision = _PRECISIONS[word]

    def number(self, value: float) -> Value:
        return self.builder.const(self.word, value)

    def whole(self, value: int) -> Value:
        return self.builder.const(self.precision.integer, value)

    def polynomial(self, coefficients: Sequence[float], x: Value) -> Value:
        """Horner's rule on the even and the odd terms apart, which halves the chain of dependent steps."""
        square = self.builder.binary("fmul", x, x)
        halves = []
        for half in (coefficients[0::2], coefficients[1::2]):
            total = self.number(half[-1])
            for coefficient in half[-2::-1]:
                total = self.builder.intrinsic("fmuladd", total, square, self.number(coefficient))
            halves.append(total)
        return self.builder.intrinsic("fmuladd", halves[1], x, halves[0])

    def limited(self, x: Value, comparison: str, bound: float) -> Value:
        """NaN passes through."""
        is_beyond = self.builder.compare(f"fcmp {comparison}", x, self.number(bound))
        return self.builder.select(is_beyond, self.number(bound), x)

    def reduce(self, x: Value) -> tuple[Value, Value]:
        """The integer k and the small q for which exp(x) = 2^k · (1 + q)."""
        builder, precision = self.builder, self.precision
        # Adding this rounds to an integer, and leaves that integer in the low bits.
        rounder = self.number(1.5 * 2**precision.fraction_bits)
        shifted = builder.intrinsic("fmuladd", x, self.number(math.log2(math.e)), rounder)
        whole, rest = builder.binary("fsub", shifted, rounder), x
        for piece in precision.ln2:
            rest = builder.intrinsic("fmuladd", whole, self.number(-piece), rest)
        tail = self.polynomial([1 / math.factorial(k) for k in range(2, precision.exp_degree + 1)], rest)
        bits = (builder.cast("bitcast", value, precision.integer) for value in (shifted, rounder))
        exponent = builder.binary("sub", *bits)
        return exponent, builder.intrinsic("fmuladd", builder.binary("fmul", rest, rest), tail, rest)

    def power_of_two(self, exponent: Value) -> Value:
        biased = self.builder.binary("add", exponent, self.whole(self.precision.bias))
        bits = self.builder.binary("shl", biased, self.whole(self.precision.fraction_bits))
        return self.builder.cast("bitcast", bits, self.word)

    def exp(self, x: Value) -> Value:
        builder, (least, most) = self.builder, self.precision.exp_range
        exponent, small = self.reduce(self.limited(self.limited(x, "olt", least), "ogt", most))
        # In two factors, so that results near overflow and subnormal ones are right.
        half = builder.binary("ashr", exponent, self.whole(1))
        first, second = (self.power_of_two(part) for part in (half, builder.binary("sub", exponent, half)))
        return builder.binary("fmul", builder.intrinsic("fmuladd", small, first, first), second)

    def tanh(self, x: Value) -> Value:
        """m / (m + 2), where m = exp(2|x|) − 1 is found without cancellation."""
        builder = self.builder
        size = self.limited(builder.intrinsic("fabs", x), "ogt", self.precision.tanh_limit)
        exponent, small = self.reduce(builder.binary("fadd", size, size))
        scale = self.power_of_two(exponent)
        growth = builder.intrinsic("fmuladd", small, scale, builder.binary("fsub", scale, self.number(1)))
        quotient = builder.binary("fdiv", growth, builder.binary("fadd", growth, self.number(2)))
        return builder.intrinsic("copysign", quotient, x)

    def erf(self, x: Value) -> Value:
        builder, precision, one = self.builder, self.precision, self.number(1)
        # Spelled as the gate's derivative spells it, so that a series computes this exponential once.
        square = builder.binary("fmul contract", x, x)
        bell = self.exp(builder.negate(square))
        near = builder.binary("fmul", x, self.polynomial(precision.erf_near, square))
        size = self.limited(builder.intrinsic("fabs", x), "ogt", precision.erf_limit)
        ratio = builder.binary("fdiv", *(builder.binary(op, size, self.number(2)) for op in ("fsub", "fadd")))
        far = builder.binary(
            "fsub", one, builder.binary("fmul", bell, self.polynomial(precision.erf_far, ratio))
        )
        return builder.select(
            builder.compare("fcmp olt", size, one), near, builder.intrinsic("copysign", far, x)
        )


FUNCTIONS: dict[str, Callable[[_Writer, Value], Value]] = {
    "exp": _Writer.exp,
    "tanh": _Writer.tanh,
    "erf": _Writer.erf,
}
