"""SymPy's functions, as formulas in gates. A condition is 1 where it holds and 0 elsewhere."""

import functools
import math
from collections.abc import Callable
from typing import Any

import sympy
from sympy.codegen import cfunctions, numpy_nodes
from sympy.functions.elementary.piecewise import ExprCondPair

from circuitc.ir import formulas
from circuitc.ir.gates.term import Formula, Term
from circuitc.ir.gates.transcendental import digamma


def _gate(name: str) -> Formula:
    return lambda first, *others: first.gate(name, *others)


def _folded(join: Callable[[Term, Term], Term]) -> Formula:
    return lambda *terms: functools.reduce(join, terms)


def _of_reciprocal(name: str) -> Formula:
    return lambda x: x.gate("reciprocal").gate(name)


def _reciprocal_of(name: str) -> Formula:
    return lambda x: x.gate(name).gate("reciprocal")


def _not(holds: Term) -> Term:
    return holds.gate("select", 0, 1)


def _piecewise(*values_and_conditions: Term) -> Term:
    """NaN where no condition holds."""
    result = values_and_conditions[0].number(math.nan)
    for value, holds in zip(values_and_conditions[-2::-2], values_and_conditions[::-2]):
        always = holds.value is holds.number(1).value
        result = value if always else holds.gate("select", value, result)
    return result


_SAME_NAME = ("exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "erf", "erfc", "floor")
_INVERSES = ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
_RECIPROCALS = {"csc": "sin", "sec": "cos", "cot": "tan", "csch": "sinh", "sech": "cosh", "coth": "tanh"}

FUNCTIONS: dict[Any, Formula] = {
    **{getattr(sympy, name): _gate(name) for name in _SAME_NAME},
    **{getattr(sympy, f"a{name}"): _gate(f"arc{name}") for name in _INVERSES},
    **{getattr(sympy, name): _reciprocal_of(other) for name, other in _RECIPROCALS.items()},
    **{getattr(sympy, f"a{name}"): _of_reciprocal(f"arc{other}") for name, other in _RECIPROCALS.items()},
    **{
        getattr(cfunctions, name): _gate(name)
        for name in ("log1p", "expm1", "log2", "log10", "exp2", "hypot")
    },
    cfunctions.Sqrt: _gate("sqrt"),
    cfunctions.fma: lambda x, y, z: x * y + z,
    numpy_nodes.logaddexp: _gate("logaddexp"),
    sympy.sinc: formulas.sinc,
    sympy.re: _gate("real"),
    sympy.im: _gate("imag"),
    sympy.conjugate: _gate("conj"),
    sympy.arg: lambda z: z.gate("imag").gate("arctan2", z.gate("real")),
    sympy.loggamma: _gate("gammaln"),
    sympy.digamma: digamma,
    sympy.gamma: lambda x: formulas.gamma_ratio([x]),
    sympy.factorial: lambda n: formulas.gamma_ratio([n + 1]),
    sympy.beta: lambda a, b: formulas.gamma_ratio([a, b], [a + b]),
    sympy.binomial: lambda n, k: formulas.gamma_ratio([n + 1], [k + 1, n - k + 1]),
    sympy.UnevaluatedExpr: lambda x: x,
    # These need an order.
    sympy.Abs: _gate("abs"),
    sympy.sign: formulas.sign,
    sympy.Heaviside: lambda x, at_zero: x.gate("equals", 0).gate("select", at_zero, x.gate("step")),
    sympy.Max: _folded(_gate("maximum")),
    sympy.Min: _folded(lambda a, b: -(-a).gate("maximum", -b)),
    sympy.ceiling: lambda x: -(-x).gate("floor"),
    sympy.frac: lambda x: x - x.gate("floor"),
    sympy.Mod: formulas.remainder,
    sympy.Piecewise: _piecewise,
    sympy.Lt: _gate("below"),
    sympy.Le: _gate("at_most"),
    sympy.Gt: lambda a, b: b.gate("below", a),
    sympy.Ge: lambda a, b: b.gate("at_most", a),
    sympy.Eq: _gate("equals"),
    sympy.Ne: lambda a, b: _not(a.gate("equals", b)),
    sympy.KroneckerDelta: lambda i, j, *_: i.gate("equals", j),
    sympy.Not: _not,
    sympy.And: _folded(lambda a, b: a.gate("select", b, 0)),
    sympy.Or: _folded(lambda a, b: a.gate("select", 1, b)),
    sympy.Xor: _folded(lambda a, b: a.gate("select", _not(b), b)),
    sympy.Implies: lambda a, b: a.gate("select", b, 1),
    sympy.ITE: _gate("select"),
}


def operands_of(part: Any) -> list[Any]:
    """What the formula for `part` takes. The pairs of a Piecewise are laid end to end."""
    return [
        own for argument in part.args for own in (argument if type(argument) is ExprCondPair else [argument])
    ]
