"""All that the compiler knows about one gate."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from circuitc.ir.gates.term import Formula, Term

# (the point, the coefficients so far, the next order) -> that order's coefficient
Recurrence = Callable[[Term, list[Term], int], Term]


class _NumPy:
    """NumPy's functions, and SciPy's special ones, which are slow to import."""

    def __getattr__(self, name: str) -> Any:
        if hasattr(np, name):
            return getattr(np, name)
        import scipy.special

        return getattr(scipy.special, name)


NUMPY = _NumPy()


@dataclass(frozen=True)
class Gate:
    """Only `name` and `slopes` are needed where NumPy, C, Arb and SymPy all have a function of that name."""

    name: str
    # The derivative by each operand, as a formula of the operands. None is a slope of zero.
    slopes: tuple[Formula | None, ...]
    # A gate that is not smooth needs an ordered ring, and its slopes must be piecewise constant.
    smooth: bool = True
    real_only: bool = False  # whether it has no meaning on complex numbers, beyond its spelling

    # For a check: what has gone wrong if its operand is not 0.
    fault: str | None = None

    # Values

    # (array library, *arrays). The library is NumPy's or JAX's, with the special functions in it.
    arrays: Callable[..., Any] | None = None
    # The name that C, Arb and SymPy use, where it is not `name`.
    library: str | None = None
    # For native code where C has no such function: the value in other gates, on reals and on complex numbers.
    in_floats: Formula | None = None
    in_complex: Formula | None = None
    # (*balls) and (the module sympy, *expressions)
    ball: Callable[..., Any] | None = None
    sympy: Callable[..., Any] | None = None
    # The derivative on a complex ball, where `slopes` only comes within rounding of it.
    ball_slope: Callable[[Any], Any] | None = None
    # The same function in simpler gates, which may be less accurate or have a smaller domain. Whatever
    # lacks the gate itself uses this: exact rings, users' rings, polynomials and certificates.
    spelling: Formula | None = None
    # Whether every ring uses the spelling.
    composite: bool = False

    # Series. By default the Taylor coefficients follow from the slope, or else from the spelling.

    recurrence: Recurrence | None = None
    # For long series, a slope whose gates do not lead back to this one.
    long_slope: Formula | None = None
    # A formula that differs from the gate by a constant, near the constant terms of the operands.
    near: Formula | None = None
    # With 0 or 1, gate(s·x, s·y) is that power of s times gate(x, y). Scaling keeps squares in range.
    homogeneous: int | None = None
    # For a gate that is linear over the reals alone: the signs with which the result's real and imaginary
    # parts take the operand's two, and the gate that carries an adjoint back.
    mixes: tuple[tuple[int, int], tuple[int, int]] | None = None
    transpose: str | None = None

    # Intervals and polynomials. By default a gate rises.

    domain: tuple[float, float] = (-math.inf, math.inf)
    image: tuple[float, float] = (-math.inf, math.inf)
    falls: bool = False
    valley: float | None = None  # the gate falls up to here, and then rises
    crest: float | None = None  # a wave is 1 at π·(crest + 2k), and −1 halfway between
    pole: float | None = None  # the gate jumps from ∞ to −∞ at π·(pole + k)

    @property
    def arity(self) -> int:
        return len(self.slopes)

    def on_arrays(self, library: Any, *arrays: Any) -> Any:
        return self.arrays(library, *arrays) if self.arrays else getattr(library, self.name)(*arrays)

    def on_balls(self, *balls: Any) -> Any:
        return self.ball(*balls) if self.ball else getattr(balls[0], self.library or self.name)(*balls[1:])

    def in_sympy(self, *expressions: Any) -> Any:
        import sympy

        if self.sympy:
            return self.sympy(sympy, *expressions)
        return getattr(sympy, self.library or self.name)(*expressions)
