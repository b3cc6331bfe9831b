"""Lets the gradient of a call read what the call itself worked out, so that neither has to be inlined."""

import collections
import functools
import itertools
import math

from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node, make
from circuitc.ir.traverse import dependents, rebuild, rewrite, topological

_FEWEST_TERMS = 32  # a shorter sum is quicker to work out again than to keep


def share_residuals(circuit: Circuit) -> Circuit:
    """Each call also gives the costly values that its pullback would otherwise compute again."""
    calls = collections.defaultdict(list)  # by name and first operand
    forward_of: dict[Node, Node] = {}
    bodies: dict[Node, tuple[Circuit, Circuit, list[int]]] = {}
    for node in circuit.nodes:
        if node.op == "call":
            calls[node.attrs.body.name, node.operands[:1]].append(node)
    for node in itertools.chain(*calls.values()):
        for own in calls.get((node.attrs.body.name.removesuffix("_grad"), node.operands[:1]), []):
            is_its_own = own is not node and node.operands[: len(own.operands)] == own.operands
            if (
                is_its_own
                and {own, node}.isdisjoint([*bodies, *forward_of])
                and (split := _split(own.attrs.body, node.attrs.body))
            ):
                forward_of[node], bodies[own] = own, split

    def rule(node: Node, operands: tuple[Node, ...]) -> Node:
        if node in bodies:
            return make("call", operands, (bodies[node][0],))
        if node not in forward_of:
            return rebuild(node, operands)
        forward, backward, places = bodies[forward_of[node]]
        results = nested.call(forward, operands[: len(forward.inputs)])
        return make("call", (*operands, *(results[place] for place in places)), (backward,))

    return circuit.with_outputs(rewrite(circuit.outputs, rule)) if forward_of else circuit


def terms_of(contraction: Node) -> int:
    sizes = zip(contraction.attrs.left, contraction.operands[0].shape)
    return math.prod(size for label, size in sizes if label not in contraction.attrs.result)


@functools.lru_cache(maxsize=32)
def _split(body: Circuit, pullback: Circuit) -> tuple[Circuit, Circuit, list[int]] | None:
    """The body with more results, the pullback with more inputs, and the results that those inputs are."""
    later = dependents(pullback.nodes, pullback.inputs[len(body.inputs) :])
    costly = [
        node
        for node in pullback.nodes
        if node.op == "contract" and node not in later and terms_of(node) >= _FEWEST_TERMS
    ]
    stand_ins = {node: nested.placeholder(node.shape) for node in costly}
    read = set(topological(rewrite(pullback.outputs, replace=stand_ins)))
    kept = [node for node in costly if stand_ins[node] in read]
    if not kept or body.guard:
        return None
    names = {node: build.input_(f"a{len(pullback.inputs) + n}", node.shape) for n, node in enumerate(kept)}
    backward = Circuit(
        [*pullback.inputs, *names.values()], rewrite(pullback.outputs, replace=names), pullback.name
    )
    own = rewrite(kept, replace=dict(zip(pullback.inputs, body.inputs)))
    outputs = [*body.outputs, *(node for node in own if node not in body.outputs)]
    return body.with_outputs(outputs), backward, list(map(outputs.index, own))
