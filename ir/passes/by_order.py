"""One function written in two ways: with comparisons for the rings that can make them, and without.

A determinant pivots in floats, and has no division in a finite field. Both ways are in the circuit, joined
by the gate `by_order`, until a ring is chosen.
"""

from collections.abc import Callable, Sequence

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.nested import rewrite_everywhere, transform_everywhere
from circuitc.ir.node import Node
from circuitc.ir.ops import NESTED
from circuitc.ir.passes.implicit import without_roots
from circuitc.ir.passes.prune import prune
from circuitc.ir.traverse import rebuild, rewrite

Way = Callable[..., Node]


def by_order(comparing: Way, plain: Way, operands: Sequence[Node]) -> Node:
    """The operands pass through the gate too, so that each way's derivatives go when that way does."""
    first = comparing(*(build.gate("by_order", node, build.full(0, node)) for node in operands))
    second = plain(*(build.gate("by_order", build.full(0, node), node) for node in operands))
    return build.gate("by_order", first, second)


def settle(circuit: Circuit, compares: bool, order: int = 0) -> Circuit:
    """The circuit with one of the two ways left. Its roots become plain ops, right up to that `order`."""
    plain = without_roots(circuit, order)
    circuit = circuit if plain is circuit else prune(plain)
    if not any(node.op == "by_order" for node in circuit.walk(special=True)):
        return circuit

    def rule(node: Node, operands: tuple[Node, ...]) -> Node:
        if node.op != "by_order":
            return rebuild(node, operands)
        return operands[0] if compares else operands[1]

    return prune(rewrite_everywhere(circuit, rule))


def without_pivot_masks(circuit: Circuit) -> Circuit:
    """Drop what a gradient keeps of the way with comparisons, once that way itself is gone.

    It chooses zero for adjoints that no pivot reached, lest they be NaN. An exact ring has no NaN.
    """
    comparing: set[Node] = set()

    def rule(node: Node, operands: tuple[Node, ...]) -> Node:
        if node.op == "select" and operands[0] in comparing and build.uniform_value(operands[2]) == 0:
            return operands[1]
        new = rebuild(node, operands)
        inner = new.attrs.body.walk(special=True) if node.op in NESTED else [node]
        if not comparing.isdisjoint(operands) or any(own.op == "positive" for own in inner):
            comparing.add(new)
        return new

    if not any(node.op == "positive" for node in circuit.walk(special=True)):
        return circuit
    return transform_everywhere(circuit, lambda body: prune(body.with_outputs(rewrite(body.outputs, rule))))
