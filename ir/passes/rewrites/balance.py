"""Regrouping long sums and products into shallow trees."""

import heapq

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node, attribute, make
from circuitc.ir.ops import LEAVES, VIEWS
from circuitc.ir.passes.rewrites.guards import Context
from circuitc.ir.traverse import rebuild, use_counts

_FAMILY = {"add": "add", "sub": "add", "mul": "mul"}
_FREE = LEAVES | VIEWS | {"concat", "output"}


def rebalance(circuit: Circuit, context: Context) -> Circuit:
    """Always join the two members that are ready first, which gives each chain its least depth."""
    uses = use_counts(circuit.nodes, circuit.outputs)
    inner = {
        operand
        for node in circuit.nodes
        for operand in node.operands
        if node.op in _FAMILY and _FAMILY.get(operand.op) == _FAMILY[node.op] and uses[operand] == 1
    }
    new: dict[Node, Node] = {}
    depths: dict[Node, int] = {}
    for node in circuit.nodes:
        if node in inner:
            continue
        if inner.isdisjoint(node.operands):
            new[node] = rebuild(node, tuple([new[operand] for operand in node.operands]))
            deepest = max((depths[operand] for operand in node.operands), default=0)
            depths[node] = deepest + (node.op not in _FREE)
            continue
        context.applied["rebalance"] += 1
        members = _members(node, inner)
        queue = [(depths[old], serial, new[old], sign) for serial, (old, sign) in enumerate(members)]
        heapq.heapify(queue)
        while len(queue) > 1:
            _, serial, first, first_sign = heapq.heappop(queue)
            depth, _, second, second_sign = heapq.heappop(queue)
            if first_sign == second_sign:
                joined = make(_FAMILY[node.op], (first, second))
            else:
                joined = build.sub(first, second) if first_sign > 0 else build.sub(second, first)
            heapq.heappush(queue, (depth + 1, serial, joined, max(first_sign, second_sign)))
        # The leftmost member is positive, and so is whatever it joins: the total needs no negation.
        depths[node], new[node] = queue[0][0], attribute(queue[0][2], node.source)
    return circuit.with_outputs(new[node] for node in circuit.outputs)


def _members(top: Node, inner: set[Node]) -> list[tuple[Node, int]]:
    members, pending = [], [(top, 1)]
    while pending:
        node, sign = pending.pop()
        if node is top or node in inner:
            pending += [(node.operands[1], -sign if node.op == "sub" else sign), (node.operands[0], sign)]
        else:
            members.append((node, sign))
    return members
