"""Replace calls by their bodies."""

import functools
from collections.abc import Callable

from circuitc.ir.circuit import Circuit
from circuitc.ir.nested import with_body
from circuitc.ir.node import Node
from circuitc.ir.traverse import rebuild, rewrite


def inline(circuit: Circuit, keep: Callable[[Circuit], bool] = lambda body: False) -> Circuit:
    """Inline every call, inside loops too, except those whose inlined body `keep` accepts."""

    @functools.cache
    def process(current: Circuit) -> Circuit:
        results: dict[Node, list[Node]] = {}

        def rule(node: Node, operands: tuple[Node, ...]) -> Node:
            if node.op == "output" and node.operands[0] in results:
                return results[node.operands[0]][node.attrs.position]
            if node.op not in ("call", "scan"):
                return rebuild(node, operands)
            body = process(node.attrs.body)
            if node.op == "scan" or keep(body):
                return with_body(node, operands, body)
            results[node] = body.apply(operands)
            return node

        return current.with_outputs(rewrite(current.outputs, rule)) if current.bodies else current

    return process(circuit)
