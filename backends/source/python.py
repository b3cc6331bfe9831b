"""The spellings of Python as Numba compiles it."""

import cmath
import math

import numpy as np

from circuitc.backends import complex_erf
from circuitc.backends.source.language import ATOM, LOOSE, UNARY, Form, Function, Language, call, listed

_MOST_LINKED = 24  # functions; see BY_ADDRESS below

_PRELUDE = '''import cmath
import math

import numpy as np
from numba import TypingError, cfunc, config, njit, types
from numba.extending import intrinsic

# Numba compiles an @njit function again within each of its callers, which takes too long in a large module.
# There, each kernel is compiled once, on import, and is called by its address.
BY_ADDRESS = {by_address}

# Kernels take pointers into flat arrays.
F64, F32, I64, U64, U32 = map(
    types.CPointer, (types.float64, types.float32, types.int64, types.uint64, types.uint32)
)
Fault = types.int32


def kernel(function, liberties=("contract",)):
    """Division by zero gives an infinity or a NaN, and a product may be fused with a sum."""
    options = dict(error_model="numpy", fastmath=set(liberties))
    if not (BY_ADDRESS and function.__annotations__) or config.DISABLE_JIT:
        return njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)
    parameters = dict(function.__annotations__)
    result = parameters.pop("return", types.void)
    return cfunc(result(*parameters.values()), **options)(function).ctypes


def reduction(function):
    """A kernel that may add its terms in any order."""
    return kernel(function, ("contract", "reassoc"))


@intrinsic
def _pointer(_, array, offset):
    if isinstance(array, types.Array) and array.layout != "C":
        raise TypingError("the arrays must be contiguous; pass a copy")

    def generate(context, builder, _, arguments):
        start = arguments[0]
        if isinstance(array, types.Array):
            start = context.make_array(array)(context, builder, start).data
        return builder.gep(start, [arguments[1]])

    return types.CPointer(array.dtype)(array, types.int64), generate


# at(array, n) points at array[n]. With NUMBA_DISABLE_JIT=1, a debugger can step through the kernels.
at = (lambda array, offset: array[offset:]) if config.DISABLE_JIT else _pointer'''

ENTRY = '@njit(error_model="numpy", nogil=True)'
_POINTERS = {"float64": "F64", "float32": "F32", "int64": "I64", "uint64": "U64", "uint32": "U32"}

_QUOTIENT = '''@kernel
def quotient(a, b):
    """Rounded towards zero."""
    return a // b + (a % b != 0 and (a < 0) != (b < 0))'''

_REMAINDER = '''@kernel
def remainder(a, b):
    """With the sign of `a`."""
    return a % b - (b if a % b != 0 and (a < 0) != (b < 0) else 0)'''

_HIGH_WORD = '''@kernel
def high_word(a, b):
    """The upper 64 bits of a product."""
    low, half = np.uint64(0xFFFFFFFF), np.uint64(32)
    first = (a >> half) * (b & low) + ((a & low) * (b & low) >> half)
    second = (a & low) * (b >> half) + (first & low)
    return (a >> half) * (b >> half) + (first >> half) + (second >> half)'''

_COMPLEX_ERF = '''ERF_NEAR = np.array([{near}])
ERF_FAR = np.array([{far}])


@kernel
def complex_erf(z):
    """The Maclaurin series near zero, and elsewhere Weideman's rational approximation."""
    total = 0j
    if abs(z) < {radius}:
        for coefficient in ERF_NEAR:
            total = total * (z * z) + coefficient
        return z * total
    sign = -1.0 if z.real < 0 else 1.0
    inverse = 1 / ({scale} + sign * z)
    for coefficient in ERF_FAR:
        total = total * (({scale} - sign * z) * inverse) + coefficient
    return sign * (1 - cmath.exp(-z * z) * (2 * total * inverse + 1 / math.sqrt(math.pi)) * inverse)'''


def prelude(functions: int) -> str:
    """The imports and decorators of a module with so many functions."""
    return _PRELUDE.format(by_address=functions > _MOST_LINKED)


class Python(Language):
    name = "Numba"
    most_operations = 500_000
    select = Form("{1} if {0} else {2}", LOOSE, LOOSE, LOOSE + 1)

    def literal(self, number: float, type: str) -> Form:
        text = (
            repr(bool(number) if type == "bool" else number).replace("inf", "np.inf").replace("nan", "np.nan")
        )
        if type in ("float64", "int64", "bool"):
            return Form(text, UNARY if text.startswith("-") else ATOM)
        return Form(f"np.{type}({text})")

    def convert(self, type: str) -> Form:
        return call(f"np.{type}", 1)

    def function(self, name: str, type: str, arity: int) -> Form | None:
        if "int" in type:
            if name in ("umin", "umax", "smin", "smax"):
                return call(name[1:], arity)
            return call(name, arity) if name in ("quotient", "remainder", "high_word") else None
        if name == "remainder":  # NumPy's is another function than C's
            return None
        name = name.replace("tgamma", "gamma")
        # Numba compiles the functions of `math` more quickly, but those that round give integers.
        if name in _MATH:
            return call(f"math.{name}", arity)
        return call(f"np.{name}", arity) if isinstance(getattr(np, name, None), np.ufunc) else None

    def complex_function(self, name: str) -> Form | None:
        function = "complex_erf" if name == "erf" else f"np.{name}"
        return Form(f"{function}(complex({{0}}, {{1}}))") if name == "erf" or hasattr(cmath, name) else None

    def complex_parts(self) -> tuple[Form, Form]:
        return Form("{0}.real", ATOM, ATOM), Form("{0}.imag", ATOM, ATOM)

    def shifted(self, array: str, offset: str) -> str:
        return f"at({array}, {offset})"

    def table(self, name: str) -> str:
        return self.shifted(name, "0")

    def declared(self, name: str, type: str) -> str:
        return name

    def loop(self, index: str, step: int) -> Form:
        return Form(f"for {index} in range({{0}}, {{1}}{'' if step == 1 else f', {step}'}):")

    def when(self) -> Form:
        return Form("if {0}:")

    def return_if(self, code: str) -> Form:
        return Form(f"if {{0}}: return {code}")

    def define(self, name: str, function: Function) -> str:
        lines = [f'"""{function.summary}"""'] if function.summary else []
        if function.role == "entry":
            lines += [f"{own.name} = at({own.name}, 0)" for own in function.parameters]
        for line, following in zip(function.lines, [*function.lines[1:], ""]):
            indent = line[: -len(line.lstrip())]
            lines.append(line)
            if line.endswith(":") and not following.startswith(f"{indent} "):
                lines.append(f"{indent}    pass")
        if function.can_fail:
            lines.append("return 0")
        return "\n    ".join([_header(name, function), *(lines or ["pass"])])

    def helpers(self) -> dict[str, str]:
        erf = _COMPLEX_ERF.format(
            near=listed(map(repr, complex_erf.near_coefficients())),
            far=listed(map(repr, complex_erf.far_coefficients())),
            radius=complex_erf.NEAR,
            scale=complex_erf.SCALE,
        )
        return {"quotient": _QUOTIENT, "remainder": _REMAINDER, "high_word": _HIGH_WORD, "complex_erf": erf}


def _header(name: str, function: Function) -> str:
    if function.role == "entry":
        return f"{ENTRY}\ndef {name}({listed(own.name for own in function.parameters)}):"
    parameters = listed(f"{own.name}: {_POINTERS[own.type]}" for own in function.parameters)
    return f"@{function.role}\ndef {name}({parameters}){' -> Fault' if function.can_fail else ''}:"


_MATH = frozenset(dir(math)) - {"floor", "ceil", "trunc", "cbrt", "exp2", "fmod", "fma"}
PYTHON = Python()
