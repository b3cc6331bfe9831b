"""The few places of a large circuit where regrouping may still gain, cut out as a circuit of their own."""

from collections import Counter
from typing import NamedTuple

from circuitc.ir.circuit import Circuit
from circuitc.ir.nested import placeholder
from circuitc.ir.node import Node
from circuitc.ir.traverse import rebuild, use_counts

_SUMS = frozenset({"add", "sub", "neg"})
_ARITHMETIC = _SUMS | {"mul"}
_REACH = 4  # levels of operands that go with each place
_LARGEST_SHARE = 0.1


class Focus(NamedTuple):
    """`part` computes the nodes `results` of `whole` from its nodes `arguments`."""

    whole: Circuit
    part: Circuit
    arguments: list[Node]
    results: list[Node]

    def replaced_by(self, part: Circuit) -> Circuit:
        improved = dict(zip(self.results, part.outputs))
        argument_of = dict(zip(part.inputs, self.arguments))
        changed: dict[Node, Node] = {}
        placed: dict[Node, Node] = {}

        def place(top: Node) -> Node:
            # An improved result reads no argument that the old one did not, so all of them are settled.
            pending = [top]
            while pending:
                node = pending[-1]
                if missing := [operand for operand in node.operands if operand not in placed]:
                    pending += missing
                elif pending.pop() in argument_of:
                    placed[node] = changed.get(argument_of[node], argument_of[node])
                else:
                    placed[node] = rebuild(node, tuple([placed[operand] for operand in node.operands]))
            return placed[top]

        for node in self.whole.nodes:
            if node in improved:
                new = place(improved[node])
            else:
                new = rebuild(node, tuple(map(changed.get, node.operands, node.operands)))
            if new is not node:
                changed[node] = new
        return self.whole.with_outputs(changed.get(node, node) for node in self.whole.outputs)


def focus(circuit: Circuit) -> Focus | None:
    """None if such places are not few."""
    uses = use_counts(circuit.nodes, circuit.outputs)
    level = inside = {node for node in circuit.nodes if node.op in _ARITHMETIC and _may_gain(node, uses)}
    for _ in range(_REACH):
        level = {operand for node in level for operand in node.operands if operand.op in _ARITHMETIC} - inside
        inside = inside | level
    # What reads those nodes may have something to share with them.
    order = [
        node
        for node in circuit.nodes
        if node in inside or (node.op in _ARITHMETIC and not inside.isdisjoint(node.operands))
    ]
    if len(order) > _LARGEST_SHARE * len(circuit.nodes):
        return None
    inside = set(order)
    read_inside = use_counts(order, [])
    results = [node for node in order if uses[node] > read_inside[node]]
    names = {
        node: placeholder(*node.type) for node in read_inside if node not in inside and node.op != "const"
    }
    copies = dict(names)
    for node in order:
        copies[node] = rebuild(node, tuple(map(copies.get, node.operands, node.operands)))
    return Focus(circuit, Circuit(names.values(), map(copies.__getitem__, results)), list(names), results)


def _may_gain(node: Node, uses: Counter[Node]) -> bool:
    """Whether it has two constant factors, more than two terms, or two terms with a factor in common."""
    first, second = node.operands[0], node.operands[-1]
    if node.op == "mul":
        constant, other = (first, second) if first.op == "const" else (second, first)
        return (
            constant.op == "const" and other.op == "mul" and any(own.op == "const" for own in other.operands)
        )
    if (first.op in _SUMS and uses[first] == 1) or (second.op in _SUMS and uses[second] == 1):
        return True
    factors = (first, *first.operands) if first.op == "mul" else (first,)
    return second in factors or (second.op == "mul" and any(own in factors for own in second.operands))
