"""Replace calls by their bodies."""

import functools
from collections.abc import Callable

from circuitc.ir.circuit import Circuit
from circuitc.ir.nested import with_body
from circuitc.ir.node import Node
from circuitc.ir.ops import NESTED
from circuitc.ir.traverse import rebuild, rewrite


def inline(circuit: Circuit, keep: Callable[[Circuit], bool] = lambda body: False) -> Circuit:
    """Inline every call, inside loops too, except those whose inlined body `keep` accepts."""

    @functools.cache
    def process(current: Circuit) -> Circuit:
        results: dict[Node, list[Node]] = {}

        def rule(node: Node, operands: tuple[Node, ...]) -> Node:
            if node.op == "output" and node.operands[0] in results:
                return results[node.operands[0]][node.attrs.position]
            if node.op not in NESTED:
                return rebuild(node, operands)
            body = process(node.attrs.body)
            if node.op != "call" or keep(body):
                return with_body(node, operands, body)
            results[node] = body.apply(operands)
            return node

        return current.with_outputs(rewrite(current.outputs, rule)) if current.bodies else current

    return process(circuit)


def inlined_size(circuit: Circuit, weight: Callable[[Node], int] = lambda node: 1) -> int:
    """The weight of all the nodes that `inline` could give. A loop's body counts once."""
    sizes: dict[Circuit, int] = {}
    for body in [*circuit.bodies_first(), circuit]:
        sizes[body] = sum(
            sizes[node.attrs.body] if node.op in NESTED else weight(node) for node in body.nodes
        )
    return sizes[circuit]
