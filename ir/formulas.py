"""Functions that are compositions of gates, and that both the DSL and the SymPy reader offer."""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction

from circuitc.ir import build
from circuitc.ir.gates.term import Term
from circuitc.ir.gates.transcendental import PI
from circuitc.ir.node import Node
from circuitc.ir.traverse import rebuild


def raised(base: Node, exponent: Node) -> Node:
    """A constant whole exponent gives products, in any ring. Both have one shape."""
    value = build.uniform_value(exponent)
    if isinstance(value, int | Fraction) or (isinstance(value, float) and math.isfinite(value)):
        halves = 2 * Fraction(value)
        if halves % 2 == 0:
            return build.power(base if halves >= 0 else build.gate("reciprocal", base), abs(int(value)))
        # From 3/2 on, a product of roots would have no slope at 0.
        if halves % 2 == 1 and halves <= 1:
            return build.power(build.gate("sqrt" if halves > 0 else "rsqrt", base), abs(int(halves)))
    return build.gate("pow", base, exponent)


def sign(x: Term) -> Term:
    return x.gate("step") - (-x).gate("step")


def remainder(x: Term, y: Term) -> Term:
    """With the sign of y, as Python's % gives it."""
    rest = x.gate("fmod", y)
    signs_differ = y.gate("below", 0).gate("select", -rest, rest).gate("below", 0)
    return signs_differ.gate("select", rest + y, rest)


def floor_quotient(x: Term, y: Term) -> Term:
    return ((x - remainder(x, y)) / y + Fraction(1, 2)).gate("floor")


def in_whole_numbers(node: Node, operands: tuple[Node, ...]) -> Node:
    """A rule for `rewrite`, which spells `fmod` and `floor_quotient` with `floor_divide`."""
    if node.op == "fmod":
        x, y = operands
        return build.formula(
            lambda x, top, y: sign(x) * (top - y * top.gate("floor_divide", y)),
            x,
            build.gate("abs", x),
            build.gate("abs", y),
        )
    if node.op == "floor" and operands[0].op == "add":
        quotient, half = operands[0].operands
        if quotient.op == "div" and build.uniform_value(half) == Fraction(1, 2):
            x, y = quotient.operands
            return build.gate("floor_divide", build.add(build.add(x, x), y), build.add(y, y))
    return rebuild(node, operands)


def gamma_ratio(above: Sequence[Term], below: Sequence[Term] = ()) -> Term:
    """A product of gamma functions over another, through their logarithms."""
    logarithm = functools.reduce(Term.__add__, (x.gate("gammaln") for x in above))
    result = functools.reduce(Term.__sub__, (x.gate("gammaln") for x in below), logarithm).gate("exp")
    for x in (*above, *below):
        result = x.gate("below", 0).gate("select", sign((PI * x).gate("sin")), 1) * result
    return result


def sinc(x: Term) -> Term:
    """sin(x) / x. Near 0 a polynomial takes over, where the derivatives of the quotient would cancel."""
    series = x.number(1)
    for order in range(44, 0, -2):
        series = 1 - Fraction(1, order * (order + 1)) * (series * (x * x))
    return x.gate("abs").gate("below", 3).gate("select", series, x.gate("sin") / x)
