"""Replace calls by their bodies."""

import functools
from collections.abc import Callable

from circuitc.ir.circuit import Circuit
from circuitc.ir.nested import rewrite_nested, with_body
from circuitc.ir.node import Node
from circuitc.ir.ops import NESTED


def inline(circuit: Circuit, keep: Callable[[Circuit], bool] = lambda body: False) -> Circuit:
    """Inline every call, inside loops too, except those whose inlined body `keep` accepts."""

    def rule(node: Node, operands: tuple[Node, ...]) -> Node | list[Node]:
        body = process(node.attrs.body)
        return with_body(node, operands, body) if node.op != "call" or keep(body) else body.apply(operands)

    process = functools.cache(lambda current: rewrite_nested(current, rule))
    return process(circuit)


def inlined_size(circuit: Circuit, weight: Callable[[Node], int] = lambda node: 1) -> int:
    """The weight of all the nodes that `inline` could give. A loop's body counts once."""
    sizes: dict[Circuit, int] = {}
    for body in [*circuit.bodies_first(), circuit]:
        sizes[body] = sum(
            sizes[node.attrs.body] if node.op in NESTED else weight(node) for node in body.nodes
        )
    return sizes[circuit]
