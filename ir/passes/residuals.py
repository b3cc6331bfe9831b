"""Lets the gradient of a call read what the call itself worked out, so that neither has to be inlined."""

import functools
import math

from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node, make
from circuitc.ir.traverse import dependents, rebuild, rewrite, topological

_FEWEST_TERMS = 32  # a shorter sum is quicker to work out again than to keep


def share_residuals(circuit: Circuit) -> Circuit:
    """Each call also gives the costly values that its pullback would otherwise compute again."""
    calls = [node for node in circuit.nodes if node.op == "call"]
    by_name = {(node.attrs.body.name, node.operands[:1]): [] for node in calls}  # type: ignore[var-annotated]
    for node in calls:
        by_name[node.attrs.body.name, node.operands[:1]].append(node)
    forward_of: dict[Node, Node] = {}
    for node in calls:
        for earlier in by_name.get((node.attrs.body.name.removesuffix("_grad"), node.operands[:1]), []):
            is_its_own = node.operands[: len(earlier.operands)] == earlier.operands and earlier is not node
            if is_its_own and earlier not in forward_of and _split(earlier.attrs.body, node.attrs.body):
                forward_of[node] = earlier
    bodies = {own: _split(own.attrs.body, node.attrs.body) for node, own in forward_of.items()}
    forward_of = {
        node: own
        for node, own in forward_of.items()
        if bodies[own] is _split(own.attrs.body, node.attrs.body)
    }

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
def _split(body: Circuit, pullback: Circuit) -> tuple[Circuit, Circuit, list[int]] | tuple[()]:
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
        return ()
    names = {node: build.input_(f"a{len(pullback.inputs) + n}", node.shape) for n, node in enumerate(kept)}
    backward = Circuit(
        [*pullback.inputs, *names.values()], rewrite(pullback.outputs, replace=names), pullback.name
    )
    own = rewrite(kept, replace=dict(zip(pullback.inputs, body.inputs)))
    outputs = [*body.outputs, *(node for node in own if node not in body.outputs)]
    return body.with_outputs(outputs), backward, list(map(outputs.index, own))
