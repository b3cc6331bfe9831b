"""How many scalar gates each node stands for."""

import functools
import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.ops import EVALUATED, INTEGER, LEAVES, NESTED, VIEWS
from circuitc.ir.smooth_softmax import SOFTMAXES, body_of

ARITHMETIC = frozenset({"add", "sub", "mul", "neg", *EVALUATED})
WITH_BODY = NESTED | SOFTMAXES


class Cost(NamedTuple):
    """The gates of one node, as (kind, count), and the longest chain of them."""

    gates: tuple[tuple[str, int], ...] = ()
    depth: int = 0


def _tree(kind: str, results: int, terms: int) -> Cost:
    joins = max(terms - 1, 0)
    return Cost(((kind, results * joins),), joins.bit_length())


def _reduction(kind: str) -> Callable[[Node, bool], Cost]:
    return lambda node, _: _tree(kind, node.size, math.prod(node.operands[0].shape[a] for a in node.attrs))


def _contract(node: Node, _: bool) -> Cost:
    left, _right, result = node.attrs
    terms = math.prod(size for label, size in zip(left, node.operands[0].shape) if label not in result)
    sums = _tree("add", node.size, terms)
    return Cost((("mul", node.size * terms), *sums.gates), sums.depth + 1)


def _gather(node: Node, varying: bool) -> Cost:
    return _tree("add", node.size, node.operands[0].shape[node.attrs.batch]) if varying else Cost()


def _scatter(node: Node, varying: bool) -> Cost:
    updates, index = node.operands
    sums = _tree("add", node.size, math.prod(index.shape[node.attrs.batch :]))
    return sums if varying else Cost((("add", updates.size),), sums.depth)


# (node, whether its index depends on an input) -> cost. Such an index turns into a sum of masked terms.
COSTS: dict[str, Callable[[Node, bool], Cost]] = {
    **dict.fromkeys([*LEAVES, *VIEWS, *INTEGER, "concat", "mask", "lift", "output"], lambda node, _: Cost()),
    **dict.fromkeys(ARITHMETIC, lambda node, _: Cost(((node.op, node.size),), 1)),
    "sum": _reduction("add"),
    "max": _reduction("maximum"),
    "contract": _contract,
    "gather": _gather,
    "scatter": _scatter,
}


def varying_indices(circuit: Circuit, inputs_vary: bool) -> set[Node]:
    """The gathers, scatters, calls and scans that read a control value which an input may change."""
    varying = {node for node in circuit.inputs if node.control and inputs_vary}
    readers = set()
    for node in circuit.nodes if varying else ():
        if not varying.isdisjoint(node.operands):
            if node.control or node.op in NESTED:
                varying.add(node)
            if node.op in NESTED or (node.op in ("gather", "scatter") and node.operands[1] in varying):
                readers.add(node)
    return readers


class Count(NamedTuple):
    gates: Counter[str]
    work: int  # what flattening has to visit: gates, control arithmetic, and entries that are only moved


def count(circuit: Circuit) -> Count:
    """At least the gates of the flat circuit, where equal gates merge and unread entries vanish."""

    @functools.cache
    def visit(current: Circuit, inputs_vary: bool) -> Count:
        readers = varying_indices(current, inputs_vary)
        gates: Counter[str] = Counter()
        scalars, work = [], 0
        for node in current.nodes:
            if node.op in ARITHMETIC and not (node.shape or node.control):
                scalars.append(node.op)
            elif node.op in WITH_BODY:
                inner = visit(body_of(node), node in readers)
                times = node.attrs.length if node.op == "scan" else 1
                gates.update({kind: times * number for kind, number in inner.gates.items()})
                work += times * (inner.work + 1)
            else:
                cost = dict(COSTS[node.op](node, node in readers).gates)
                gates.update({} if node.control else cost)
                free = node.op in VIEWS or (node.op == "input" and current is not circuit)
                work += 1 if free and node.op != "reshape" else max(node.size, sum(cost.values()))
        gates.update(scalars)
        return Count(+gates, work + len(scalars))

    gates, work = visit(circuit, True)
    unread = set(circuit.inputs).difference(circuit.nodes)
    return Count(gates, work + sum(node.size for node in (*unread, *circuit.outputs)))
