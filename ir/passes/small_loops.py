"""A small loop that ends by itself, written in scalars, so that a whole step is one kernel in registers."""

from circuitc.ir import nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.idle import idling
from circuitc.ir.measures.gates import count
from circuitc.ir.node import Node
from circuitc.ir.passes.flatten import assembled, listed, picks, scalarize, shaped
from circuitc.ir.passes.inline import inline

_MOST_GATES = 1000
_MOST_ENTRIES = 32  # of the carries


def with_scalar_loops(circuit: Circuit) -> Circuit:
    if not any(map(_is_small, circuit.walk(special=True))):
        return circuit

    def rule(node: Node, operands: tuple[Node, ...]) -> Node | list[Node]:
        if _is_small(node):
            return _in_scalars(node, operands)
        return nested.with_body(node, operands, with_scalar_loops(node.attrs.body))

    return nested.rewrite_nested(circuit, rule)


def _is_small(node: Node) -> bool:
    idle = idling(node.attrs) if node.op == "scan" and not node.attrs.sequences else None
    if idle is None or not idle.is_final or node.operands[idle.flag].size != 1:
        return False
    body, carried = node.attrs.body, sum(own.size for own in node.operands[: node.attrs.carries])
    if carried > _MOST_ENTRIES or sum(own.size for own in body.inputs) > _MOST_GATES:
        return False
    has_indices = any(own.control for own in body.inputs)
    return not (has_indices or inline(body).bodies) and count(body).work <= _MOST_GATES


def _in_scalars(node: Node, operands: tuple[Node, ...]) -> list[Node]:
    loop = node.attrs
    initial, _, invariants = nested.split_operands(loop, operands)

    def grouped(scalars: list[Node]) -> list[Node]:
        supply = iter(scalars)
        return [shaped([next(supply) for _ in range(own.size)], own.shape) for own in initial]

    def step(carries: list[Node], _: list[Node]) -> tuple[list[Node], list[Node]]:
        outputs = scalarize(loop.body, [*grouped(carries), *map(picks, invariants)])
        return [entry for output in outputs for entry in listed(output)], []

    start = [entry for own in initial for entry in listed(picks(own))]
    final, _ = nested.scan(step, start, [], loop.length, name=loop.body.name)
    return list(map(assembled, grouped(final), initial))
