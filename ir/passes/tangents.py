"""Forward mode: a series of degree 1, with the gradient's own slopes where a series would choose others."""

import functools
from collections.abc import Mapping

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.gates import GATES
from circuitc.ir.gates.series import Terms
from circuitc.ir.node import Node
from circuitc.ir.passes import pullbacks
from circuitc.ir.passes.series import apply_to_series
from circuitc.ir.traverse import rebuild


def tangents(circuit: Circuit, directions: Mapping[Node, Node]) -> tuple[list[Node], list[Node]]:
    """The outputs, and their derivatives as some inputs move along `directions`."""
    results = apply_to_series(circuit, 1, [(node, directions.get(node)) for node in circuit.inputs], _RULES)
    return [value for value, _ in results], [slope or build.full(0, value) for value, slope in results]


def _gate(_: object, node: Node, *operands: Terms) -> Terms:
    """A gate scales a tangent as it scales an adjoint."""
    value = rebuild(node, tuple(terms[0] for terms in operands))
    gains = [
        pullbacks.RULES[node.op](value, tangent, position)
        for position, (_, tangent) in enumerate(operands)
        if tangent and pullbacks.has_slope(value, position)
    ]
    return value, functools.reduce(build.add, gains) if gains else None


def _max(_: object, node: Node, operand: Terms) -> Terms:
    """The mean over the entries that tie."""
    value = rebuild(node, operand[:1])
    shares = pullbacks.RULES["max"](value, build.full(1, value), 0)
    chosen = build.gate("select", shares, build.mul(shares, operand[1]), build.full(0, shares))
    return value, build.reduce("sum", chosen, node.attrs)


_RULES = {name: _gate for name, gate in GATES.items() if not gate.mixes and name != "by_order"} | {
    "max": _max
}
