"""How many scalar values are held at once."""

import functools
from collections import Counter

from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.ops import NESTED, VIEWS


def peak_live(circuit: Circuit) -> int:
    """The peak when nodes run in their stored order, and each is freed after its last reader.

    Inputs count from the start. Constants, control values and views take no room.
    """

    @functools.cache
    def peak(current: Circuit, owns_inputs: bool) -> int:
        owner: dict[Node, Node] = {}
        last_read: dict[Node, int] = {}
        results: Counter[Node] = Counter()
        for position, node in enumerate(current.nodes):
            if node.op in VIEWS:
                owner[node] = owner.get(node.operands[0], node.operands[0])
            elif node.op == "output":
                results[node.operands[0]] += room(node, owns_inputs)
            else:
                for operand in node.operands:
                    last_read[owner.get(operand, operand)] = position
        for node in current.outputs:
            last_read[owner.get(node, node)] = len(current.nodes)
        freed = [0] * (len(current.nodes) + 1)
        for node, position in last_read.items():
            freed[position] += room(node, owns_inputs)
        highest = live = sum(room(node, owns_inputs) for node in current.inputs if node in last_read)
        for node, released in zip(current.nodes, freed):
            if node.op in NESTED:
                live += results[node]
                highest = max(highest, live + peak(node.attrs.body, False))
            elif node.operands and node.op != "output" and node.op not in VIEWS:
                live += room(node, owns_inputs)
                highest = max(highest, live)
            live -= released
        return highest

    def room(node: Node, owns_inputs: bool) -> int:
        if node.control or not (node.operands or (owns_inputs and node.op == "input")):
            return 0
        return node.size if node.shape else 1

    return peak(circuit, True)
