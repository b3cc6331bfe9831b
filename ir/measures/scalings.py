"""Tells the products with a constant from the others."""

import functools

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.nested import placeholder, with_body
from circuitc.ir.node import Node
from circuitc.ir.ops import NESTED
from circuitc.ir.traverse import dependents, rebuild, rewrite


def without_scalings(circuit: Circuit) -> Circuit:
    """A circuit that is only to be measured: each product with a constant has become another gate.

    A constant is whatever no input reaches. What a loop carries is taken to be no constant.
    """

    @functools.cache
    def process(current: Circuit, varies: tuple[bool, ...]) -> Circuit:
        varying = dependents(current.nodes, [node for node, flag in zip(current.inputs, varies) if flag])

        def rule(node: Node, operands: tuple[Node, ...]) -> Node:
            if node.op in NESTED:
                carries = node.attrs.carries if node.op == "scan" else 0
                flags = tuple(n < carries or operand in varying for n, operand in enumerate(node.operands))
                return with_body(node, operands, process(node.attrs.body, flags))
            if node.control or node.op not in ("mul", "contract") or varying.issuperset(node.operands):
                return rebuild(node, operands)
            # Nodes that differ must not merge. A settled circuit has no `by_order` of its own.
            if node.op == "mul":
                return build.gate("by_order", *operands)
            left, right = (build.reduce("sum", own, range(len(own.shape))) for own in operands)
            return build.broadcast(build.add(build.add(left, right), placeholder(())), node.shape)

        return current.with_outputs(rewrite(current.outputs, rule))

    return process(circuit, (True,) * len(circuit.inputs))
