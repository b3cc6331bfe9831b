"""Finds a circuit's analytic gates, and puts replacements in their place."""

import math
from collections.abc import Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.gates.term import Term
from circuitc.ir.guard import Guard
from circuitc.ir.nested import rewrite_everywhere
from circuitc.ir.node import Node
from circuitc.ir.ops import OPS, Kind
from circuitc.ir.passes.composite import spell_out
from circuitc.ir.passes.inline import inline
from circuitc.ir.polynomials.functions import FUNCTIONS, SINGULAR_AT_ZERO, smooth_stretch
from circuitc.ir.polynomials.guards import guarded_call
from circuitc.ir.polynomials.replacement import Replacement, Request
from circuitc.ir.polynomials.softmax import Row, approximate_softmax
from circuitc.ir.polynomials.unary import approximate
from circuitc.ir.traverse import rebuild


class Choice(NamedTuple):
    guard: Guard
    replacement: Replacement


def gates_of(circuit: Circuit) -> list[Node]:
    return list(dict.fromkeys(node for node in circuit.walk() if OPS[node.op].kind is Kind.ANALYTIC))


def _half_angle(y: Term, x: Term) -> Term:
    """arctan2 everywhere but on its cut, where the divisor is zero."""
    return 2 * (y * ((x * x + y * y).gate("sqrt") + x).gate("reciprocal")).gate("arctan")


def prepare(circuit: Circuit) -> Circuit:
    """Each use of a function gets gates, and so ranges, of its own. A reciprocal of a root is one gate."""

    # The gates are shared with other traces, and from here on they are to name this circuit's lines.
    for gate in gates_of(circuit):
        gate.source = circuit.line_of(gate)

    def rule(node: Node, operands: tuple[Node, ...]) -> Node:
        if node.op == "reciprocal" and operands[0].op == "sqrt":
            return build.gate("rsqrt", operands[0].operands[0])
        if node.op == "arctan2":
            return build.formula(_half_angle, *operands)
        is_empty_gate = OPS[node.op].kind is Kind.ANALYTIC and not node.size
        return operands[0] if is_empty_gate else rebuild(node, operands)

    return rewrite_everywhere(
        inline(spell_out(circuit, keep=FUNCTIONS), keep=lambda body: not gates_of(body)), rule
    )


def choose(gate: Node, low: float, high: float, request: Request) -> Choice:
    if gate.op in ("softmax", "log_softmax"):
        row = Row(gate.shape[-1], len(gate.operands) == 2, low, high)
        return Choice(Guard(gate.op, low, high), approximate_softmax(gate.op, row, request))
    return Choice(Guard(gate.op, low, high), approximate(gate.op, low, high, request))


def tidy(gate: str, low: float, high: float) -> tuple[float, float]:
    """A range a little wider, with short decimal ends. The room also absorbs float64's rounding."""
    width = max(high - low, 1e-3 * max(-low, high), 1e-6 * (gate not in SINGULAR_AT_ZERO))

    def moved(end: float, direction: int) -> float:
        scale = min(width, *(abs(end - singular) for singular in smooth_stretch(gate, end)))
        step = Decimal(1).scaleb(math.floor(math.log10(scale)) - 2)
        beyond = Decimal(end + direction * 1e-6 * scale)
        return float(beyond.quantize(step, ROUND_CEILING if direction > 0 else ROUND_FLOOR, Context())) + 0.0

    return moved(low, -1), moved(high, 1)


def substitute(circuit: Circuit, choices: Mapping[Node, Choice]) -> Circuit:
    def rule(node: Node, operands: tuple[Node, ...]) -> Node:
        if node not in choices:
            return rebuild(node, operands)
        return guarded_call(node, operands, choices[node].guard, choices[node].replacement.emit)

    result = rewrite_everywhere(circuit, rule)
    result.remember_lines()
    return result


def with_exact_constants(circuit: Circuit) -> Circuit:
    """Each finite float as the fraction that it is."""

    def rule(node: Node, operands: tuple[Node, ...]) -> Node:
        if node.op == "const" and isinstance(node.attrs.value, float) and math.isfinite(node.attrs.value):
            return build.const(Fraction(node.attrs.value))
        if (
            node.op == "table"
            and (array := node.attrs.table.array).dtype.kind == "f"
            and np.isfinite(array).all()
        ):
            return build.table(np.frompyfunc(Fraction, 1, 1)(array))
        return rebuild(node, operands)

    return rewrite_everywhere(circuit, rule)
