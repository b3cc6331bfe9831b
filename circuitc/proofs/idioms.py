"""Patterns that a proof can take more cheaply, or bound more tightly, than their gates one by one."""

import math
from collections import defaultdict
from fractions import Fraction

from circuitc.ir import build, formulas
from circuitc.ir.circuit import Circuit
from circuitc.ir.idle import gated, idling
from circuitc.ir.nested import rewrite_everywhere, with_body
from circuitc.ir.node import Node
from circuitc.ir.ops import NESTED, VIEWS
from circuitc.ir.traverse import dependents, rebuild, rewrite

COMPARISONS = ("below", "at_most", "equals")
_DEPTH = 4


def with_plain_quotients(circuit: Circuit) -> Circuit:
    """`//` and `%` are traced as long formulas that are exact in floats. Here each takes one division."""
    quotients: dict[Node, Node] = {}
    remainders: dict[Node, Node] = {}
    for node in circuit.walk(special=True):
        if node.op == "fmod":
            quotients[build.formula(formulas.floor_quotient, *node.operands)] = node
            remainders[build.formula(formulas.remainder, *node.operands)] = node
    divided: dict[Node, tuple[Node, ...]] = {}

    def rule(node: Node, operands: tuple[Node, ...]) -> Node:
        if node.op == "fmod":
            divided[node] = operands
        if node not in quotients and node not in remainders:
            return rebuild(node, operands)
        x, y = divided[quotients.get(node) or remainders[node]]
        quotient = build.gate("floor_divide", x, y)
        return quotient if node in quotients else build.sub(x, build.mul(y, quotient))

    return rewrite_everywhere(circuit, rule) if quotients else circuit


def with_harmless_idle_steps(circuit: Circuit, flag: Node | None = None) -> Circuit:
    """A proof holds the steps after the end of a `while_loop` too. Here they divide by 1, and never by 0.

    `flag` is the input that is 0 when this body's results are thrown away.
    """
    varying = dependents(circuit.nodes, circuit.inputs) if flag else ()

    def rule(node: Node, operands: tuple[Node, ...]) -> Node:
        if flag and node.op == "reciprocal" and node in varying:
            return rebuild(node, (gated(flag, operands[0], build.full(1, node)),))
        if node.op not in NESTED or all(own.op != "reciprocal" for own in node.attrs.body.walk(special=True)):
            return rebuild(node, operands)
        body, idle = node.attrs.body, idling(node.attrs) if node.op == "scan" else None
        own_flag = body.inputs[idle.flag] if idle else None
        body = with_harmless_idle_steps(body, own_flag if own_flag and not own_flag.shape else None)
        if flag:
            passed = build.input_(f"running {len(body.inputs)}", (), flag.control)
            wider = Circuit([*body.inputs, passed], body.outputs, body.name, body.guard)
            body, operands = with_harmless_idle_steps(wider, passed), (*operands, flag)
        return with_body(node, operands, body)

    return circuit.with_outputs(rewrite(circuit.outputs, rule)) if flag or circuit.bodies else circuit


def is_count(node: Node) -> bool:
    """Whether this is a sum of comparisons, which is what a lookup by a value divides by."""
    while node.op in VIEWS or node.op == "sum":
        node = node.operands[0]
    return node.op in COMPARISONS


def kink_of(select: Node) -> float | None:
    """For where(u < v, a, b) with a − b = k·(u − v), as in a leaky ReLU: at least |k|.

    The branches then meet where the comparison turns, so taking the wrong one costs little.
    """
    condition, *branches = select.operands
    if condition.op not in COMPARISONS:
        return None
    gap, jump = _difference(*condition.operands), _difference(*branches)
    ratios = {jump[term] / gap[term] for term in gap} if gap.keys() == jump.keys() else set()
    return math.nextafter(abs(ratios.pop()), math.inf) if len(ratios) == 1 else None


def _difference(left: Node, right: Node) -> dict[Node | None, Fraction]:
    """left − right as a sum of multiples of nodes, and of 1, whose key is None."""
    terms: dict[Node | None, Fraction] = defaultdict(Fraction)
    pending = [(left, Fraction(1), _DEPTH), (right, Fraction(-1), _DEPTH)]
    while pending:
        node, factor, depth = pending.pop()
        numbers = [_number(operand) for operand in node.operands]
        if (value := _number(node)) is not None:
            terms[None] += factor * value
        elif depth and node.op in ("add", "sub", "neg"):
            signs = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}[node.op]
            pending += [(operand, sign * factor, depth - 1) for operand, sign in zip(node.operands, signs)]
        elif depth and node.op == "mul" and numbers != [None, None]:
            at = int(numbers[0] is None)
            pending.append((node.operands[1 - at], factor * (numbers[at] or 0), depth - 1))
        else:
            terms[node] += factor
    return {term: factor for term, factor in terms.items() if factor}


def _number(node: Node) -> Fraction | None:
    value = build.uniform_value(node)
    is_finite = isinstance(value, int | Fraction) or (isinstance(value, float) and math.isfinite(value))
    return Fraction(value) if is_finite else None  # type: ignore[arg-type]
