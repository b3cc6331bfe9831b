"""Walking and rewriting graphs, without recursion."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from circuitc.ir.node import Node, attribute, bulk_allocation, make
from circuitc.ir.ops import VIEWS

Rule = Callable[[Node, tuple[Node, ...]], Node]


def topological(outputs: Iterable[Node]) -> list[Node]:
    """Every node that `outputs` depend on, operands first. Bodies of calls and scans are not entered."""
    order: list[Node] = []
    seen: set[Node] = set()
    # A None on the stack says that the node below it has had its operands visited.
    pending: list[Node | None] = list(reversed(list(outputs)))
    while pending:
        node = pending.pop()
        if node is None:
            order.append(pending.pop())  # type: ignore[arg-type]
        elif node not in seen:
            seen.add(node)
            operands = node.operands
            if len(operands) != 2:
                pending += (node, None, *operands[::-1])
            elif operands[0] in seen and operands[1] in seen:  # much the commonest case
                order.append(node)
            else:
                pending += (node, None, operands[1], operands[0])
    return order


def viewed(node: Node) -> Node:
    """The node that a chain of views looks at."""
    while node.op in VIEWS:
        node = node.operands[0]
    return node


def dependents(order: Iterable[Node], roots: Iterable[Node]) -> set[Node]:
    """`roots`, and the nodes of a topological `order` that depend on them."""
    found = set(roots)
    for node in order:
        if not found.isdisjoint(node.operands):
            found.add(node)
    return found


def use_counts(order: Iterable[Node], outputs: Iterable[Node]) -> Counter[Node]:
    """How often each node is read, as an operand or as an output."""
    uses = Counter(outputs)
    uses.update(itertools.chain.from_iterable([node.operands for node in order]))
    return uses


def rebuild(node: Node, operands: tuple[Node, ...]) -> Node:
    """The same op on new operands: the rule that changes nothing."""
    return node if operands == node.operands else make(node.op, operands, node.attrs, node.source)


def rewrite(
    outputs: Sequence[Node], rule: Rule = rebuild, replace: Mapping[Node, Node] | None = None
) -> list[Node]:
    """Rebuild a graph from the leaves up: `rule` gets each old node with its new operands.

    Nodes in `replace` are swapped as they are, all at once.
    """
    new = dict(replace or {})
    with bulk_allocation():
        for node in topological(outputs):
            if node not in new:
                result = rule(node, tuple([new[operand] for operand in node.operands]))
                new[node] = result if result.source is not None else attribute(result, node.source)
    return [new[node] for node in outputs]
