"""Moving work out of loops."""

from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node, attribute
from circuitc.ir.ops import Loop
from circuitc.ir.passes.rewrites.guards import Context
from circuitc.ir.traverse import rebuild


def hoist(circuit: Circuit, context: Context) -> Circuit:
    """Compute once what is the same in every step."""

    def rule(node: Node, operands: tuple[Node, ...]) -> Node | list[Node]:
        # A loop of no steps never runs its body, so nothing in it may run outside.
        if node.op == "scan" and node.attrs.length:
            return [attribute(own, node.source) for own in _hoisted(node.attrs, operands, context)]
        return rebuild(node, operands)

    return nested.rewrite_nested(circuit, rule)


def _hoisted(loop: Loop, operands: tuple[Node, ...], context: Context) -> list[Node]:
    """The loop's results. Tracing the body again leaves outside whatever no carry or entry reaches."""
    body = loop.body
    initial, sequences, invariants = nested.split_operands(loop, operands)
    moving = [i for i in range(loop.carries) if body.outputs[i] is not body.inputs[i]]
    repeated = [_repeated_entry(sequence) for sequence in sequences]
    context.applied["unchanged carry"] += loop.carries - len(moving)
    context.applied["repeated entry"] += len(sequences) - repeated.count(None)

    def with_moving(values: list[Node]) -> list[Node]:
        by_position = dict(zip(moving, values))
        return [by_position.get(position, start) for position, start in enumerate(initial)]

    def step(carries: list[Node], entries: list[Node]) -> tuple[list[Node], list[Node]]:
        fresh = iter(entries)
        outputs = body.apply(
            [*with_moving(carries), *(same or next(fresh) for same in repeated), *invariants]
        )
        return [outputs[position] for position in moving], outputs[loop.carries :]

    read = [sequence for sequence, same in zip(sequences, repeated) if same is None]
    final, stacked = nested.scan(
        step, [initial[i] for i in moving], read, loop.length, loop.reverse, body.name
    )
    return with_moving(final) + stacked


def _repeated_entry(sequence: Node) -> Node | None:
    if sequence.op != "broadcast":
        return None
    (entry,) = sequence.operands
    if len(entry.shape) == len(sequence.shape):
        if entry.shape[0] != 1:
            return None
        entry = build.reshape(entry, entry.shape[1:])
    return build.broadcast(entry, sequence.shape[1:])
