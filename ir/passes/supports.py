"""Keeps a branch that was not chosen out of the gradient.

There the adjoint is zero, but a slope may be NaN, and so would their product be. So an adjoint that comes
through a `mask` or a `select` carries a *support*: a value of its shape, which is 0 wherever the entry
reaches no output. A support is a control value for as long as only integer masks made it.
"""

from collections.abc import Sequence

from circuitc.ir import build
from circuitc.ir.node import Node, make
from circuitc.ir.ops import ELEMENTWISE
from circuitc.ir.passes.pullbacks import RULES, row_sum, unreduce

Support = Node | None  # None: every entry counts

CHOOSING = frozenset({"mask", "select"})


def only(value: Node, support: Support) -> Node:
    """`value` within the support, and zero outside it."""
    if support is None:
        return value
    if support.control:
        return build.mask(value, support)
    return build.gate("select", support, as_ring(value), build.full(0, support))


def as_ring(node: Node) -> Node:
    return make("lift", (node,)) if node.control else node


def _ones(support: Node) -> Node:
    """The same support in zeros and ones, which can be added up."""
    return only(build.full(1, support), support)


def union(first: Node, second: Node) -> Node:
    return build.negated(only(build.negated(first), build.negated(second)))


class Supports:
    """Remembers the two halves of each choice, which together are the whole again."""

    def __init__(self) -> None:
        self._halves: dict[Node, tuple[Support, Node, bool]] = {}

    def either(self, first: Support, second: Support) -> Support:
        if first is None or second is None or first is second:
            return first and second
        if first in self._halves and second in self._halves:
            whole, condition, side = self._halves[first]
            if self._halves[second] == (whole, condition, not side):
                return whole
        return union(first, second)

    def pull_back(self, node: Node, adjoint: Node, position: int, support: Support) -> tuple[Node, Support]:
        """What the operand's adjoint gains, and the support of that."""
        if node.op == "contract" and support is not None:
            return _contract(node, adjoint, position, support)
        amount = RULES[node.op](node, adjoint, position)
        if node.op in CHOOSING:
            return amount, self._half(node, position, support)
        assert support is not None
        if node.op in ELEMENTWISE:
            return amount if node.op in ("add", "sub", "neg") else only(amount, support), support
        if node.op == "max":
            return only(amount, unreduce(node, support)), unreduce(node, support)
        if node.op in ("softmax", "log_softmax"):
            # Past an integer mask these rows are a sequence's padding, which must be finite.
            rows = None if support.control else row_sum(_ones(support))
            return only(amount, rows), rows
        adds_up = node.op in ("broadcast", "gather")
        return amount, RULES[node.op](node, _ones(support) if adds_up else support, position)

    def _half(self, node: Node, position: int, whole: Support) -> Node:
        if node.op == "select":
            condition, side = node.operands[0], position == 1
            chosen = condition if side else build.negated(condition)
        else:
            chosen = node.operands[1]
            is_negation = chosen.op == "equal" and build.uniform_value(chosen.operands[1]) == 0
            condition, side = (chosen.operands[0], False) if is_negation else (chosen, True)
        half = only(chosen, whole)
        self._halves[half] = whole, condition, side
        return half


def _contract(node: Node, adjoint: Node, position: int, support: Node) -> tuple[Node, Support]:
    labels, other = node.attrs, 1 - position
    own, others = (_projected(support, labels.result, node.operands[n], labels[n]) for n in (position, other))
    factor = only(node.operands[other], others)
    return only(build.contract(adjoint, factor, labels.result, labels[other], labels[position]), own), own


def _projected(support: Node, labels: Sequence[int], operand: Node, own: Sequence[int]) -> Node:
    """The entries of a contraction's operand that reach the support of its result."""
    shared = [label for label in labels if label in own]
    reached = build.reduce("sum", _ones(support), [n for n, label in enumerate(labels) if label not in own])
    ordered = build.transpose(reached, [shared.index(label) for label in own if label in shared])
    shape = tuple(size if label in shared else 1 for label, size in zip(own, operand.shape))
    return build.broadcast(build.reshape(ordered, shape), operand.shape)
