"""The spellings of C99."""

import math

from circuitc.backends import complex_erf
from circuitc.backends.source.language import (
    ATOM,
    LOOSE,
    UNARY,
    Form,
    Function,
    Language,
    Parameter,
    call,
    infix,
    listed,
)

_TYPES = {"float64": "double", "float32": "float", "complex128": "double complex", "bool": "int"}
_SUFFIXES = {"float32": "f", "uint64": "ULL", "uint32": "U"}

# The functions of C99's <complex.h> and <math.h>.
_WAVES = {"sin", "cos", "tan", "sinh", "cosh", "tanh"}
_COMPLEX = {"exp", "log", "sqrt", *_WAVES, *(f"a{name}" for name in _WAVES)}
_REAL = {
    *_COMPLEX,
    *("atan2", "cbrt", "erf", "erfc", "exp2", "expm1", "hypot", "lgamma", "log10", "log1p", "log2", "pow"),
    *("ceil", "copysign", "fabs", "floor", "fma", "fmax", "fmin", "fmod", "rint", "round", "tgamma", "trunc"),
}

_HIGH_WORD = """/* The upper 64 bits of a product. */
static uint64_t high_word(uint64_t a, uint64_t b)
{
    uint64_t low = 0xFFFFFFFF;
    uint64_t first = (a >> 32) * (b & low) + ((a & low) * (b & low) >> 32);
    uint64_t second = (a & low) * (b >> 32) + (first & low);
    return (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32);
}"""

_COMPLEX_OF = """/* Unlike real + imaginary * I, this keeps infinities and the signs of zeros. */
static double complex complex_of(double real, double imaginary)
{
    union { double parts[2]; double complex whole; } number = {{real, imaginary}};
    return number.whole;
}"""

_COMPLEX_ERF = """/* The Maclaurin series near zero, and elsewhere Weideman's rational approximation. */
static double complex complex_erf(double complex z)
{{
    static const double series[] = {{{near}}};
    static const double rational[] = {{{far}}};
    double sign = creal(z) < 0 ? -1 : 1;
    double complex total = 0, inverse = 1 / ({scale} + sign * z);
    if (cabs(z) < {radius}) {{
        for (size_t n = 0; n < sizeof series / sizeof *series; n++) total = total * (z * z) + series[n];
        return z * total;
    }}
    for (size_t n = 0; n < sizeof rational / sizeof *rational; n++)
        total = total * (({scale} - sign * z) * inverse) + rational[n];
    return sign * (1 - cexp(-z * z) * (2 * total * inverse + {factor}) * inverse);
}}"""


def c_type(type: str) -> str:
    return _TYPES.get(type, f"{type}_t")


def declaration(parameter: Parameter, restrict: bool = False) -> str:
    access = "" if parameter.is_written else "const "
    return f"{access}{c_type(parameter.type)} *{'restrict ' if restrict else ''}{parameter.name}"


class C(Language):
    name = "C"
    most_operations = 2_000_000
    end = ";"
    close = (Form("}}"),)
    select = Form("{0} ? {1} : {2}", LOOSE, UNARY, LOOSE + 1)

    def literal(self, number: float, type: str) -> Form:
        if math.isfinite(number):
            text = (
                "INT64_MIN"
                if (number, type) == (-(2**63), "int64")
                else repr(number) + _SUFFIXES.get(type, "")
            )
        else:
            text = "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
        return Form(text, UNARY if text.startswith("-") else ATOM)

    def convert(self, type: str) -> Form:
        return Form(f"({c_type(type)}){{0}}", UNARY, UNARY)

    def function(self, name: str, type: str, arity: int) -> Form | None:
        if "int" in type:
            return {"quotient": infix("/"), "remainder": infix("%"), "high_word": call(name, 2)}.get(name)
        return call(name + _SUFFIXES.get(type, ""), arity) if name in _REAL else None

    def complex_function(self, name: str) -> Form | None:
        function = "complex_erf" if name == "erf" else f"c{name}"
        return Form(f"{function}(complex_of({{0}}, {{1}}))") if name == "erf" or name in _COMPLEX else None

    def complex_parts(self) -> tuple[Form, Form]:
        return call("creal", 1), call("cimag", 1)

    def shifted(self, array: str, offset: str) -> str:
        return f"{array} + {offset}"

    def declared(self, name: str, type: str) -> str:
        return f"{c_type(type)} {name}"

    def loop(self, index: str, step: int) -> Form:
        onward = f"{index}++" if step == 1 else f"{index} += {step}"
        return Form(f"for (int64_t {index} = {{0}}; {index} < {{1}}; {onward}) {{{{", others=UNARY)

    def when(self) -> Form:
        return Form("if ({0}) {{")

    def return_if(self, code: str) -> Form:
        return Form(f"if ({{0}}) return {code};")

    def define(self, name: str, function: Function) -> str:
        # No word that a function writes is reached through two of its arrays.
        parameters = listed([declaration(own, restrict=True) for own in function.parameters]) or "void"
        comment = f"/* {function.summary} */\n" if function.summary else ""
        header = f"{comment}static {'int' if function.can_fail else 'void'} {name}({parameters})\n{{"
        lines = [*function.lines, "return 0;"] if function.can_fail else function.lines
        return "\n    ".join([header, *lines]) + "\n}"

    def helpers(self) -> dict[str, str]:
        erf = _COMPLEX_ERF.format(
            near=listed(map(repr, complex_erf.near_coefficients()), "    "),
            far=listed(map(repr, complex_erf.far_coefficients()), "    "),
            radius=complex_erf.NEAR,
            scale=complex_erf.SCALE,
            factor=1 / math.sqrt(math.pi),
        )
        return {"high_word": _HIGH_WORD, "complex_of": _COMPLEX_OF, "complex_erf": erf}


C99 = C()
