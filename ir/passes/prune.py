"""Remove the carries, results and operands of calls and scans that nothing reads."""

from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node, make
from circuitc.ir.ops import NESTED, Loop
from circuitc.ir.traverse import rebuild, rewrite


def prune(circuit: Circuit) -> Circuit:
    if not circuit.bodies:
        return circuit
    # Going backwards, a loop is trimmed before the loops that feed it learn what is read of them.
    needed = set(circuit.outputs)
    read: dict[Node, set[int]] = {}
    trimmed: dict[Node, tuple[Circuit, list[int], list[int]]] = {}
    for node in reversed(circuit.nodes):
        if node not in needed:
            continue
        if node.op in NESTED:
            trimmed[node] = _trim(node, read[node])
            needed.update(node.operands[position] for position in trimmed[node][1])
            continue
        if node.op == "output":
            read.setdefault(node.operands[0], set()).add(node.attrs.position)
        needed.update(node.operands)

    def rule(node: Node, operands: tuple[Node, ...]) -> Node:
        if node not in needed:
            return node
        if node.op == "output":
            return make("output", operands, (trimmed[node.operands[0]][2].index(node.attrs.position),))
        if node.op not in NESTED:
            return rebuild(node, operands)
        body, inputs, _ = trimmed[node]
        kept = tuple(operands[position] for position in inputs)
        if node.op != "scan":
            return make(node.op, kept, (body,))
        loop: Loop = node.attrs
        carries = sum(position < loop.carries for position in inputs)
        sequences = sum(position < loop.carries + loop.sequences for position in inputs) - carries
        return make("scan", kept, (body, carries, sequences, loop.length, loop.reverse))

    return circuit.with_outputs(rewrite(circuit.outputs, rule))


def _trim(node: Node, read: set[int]) -> tuple[Circuit, list[int], list[int]]:
    """The body cut down to what is read, with the positions of the inputs and outputs that remain."""
    body = node.attrs.body
    if node.op == "root":  # its derivatives read the whole body
        return prune(body), list(range(len(body.inputs))), [0]
    carries = node.attrs.carries if node.op == "scan" else 0
    while True:
        outputs = sorted(read)
        smaller = prune(body.with_outputs(body.outputs[position] for position in outputs))
        used = set(smaller.nodes)
        inputs = [i for i, value in enumerate(body.inputs) if value in used or (i < carries and i in read)]
        live_carries = {position for position in inputs if position < carries}
        if live_carries <= read:
            guard = body.guard if inputs[:1] == [0] else None
            kept = Circuit((body.inputs[i] for i in inputs), smaller.outputs, body.name, guard)
            return kept, inputs, outputs
        read = read | live_carries
