"""The real and imaginary parts of what is computed from a Fourier transform, without complex numbers.

A transform gives re + i·im. Asking a later value for its parts, its size or its transform works the steps
between out on such pairs, so a circuit whose results are real runs in a real ring.
"""

import weakref

import numpy as np

from circuitc.ir import build
from circuitc.ir.build import add, gate, mul, neg, sub
from circuitc.ir.node import Node
from circuitc.ir.ops import VIEWS
from circuitc.ir.traverse import rebuild

Pair = tuple[Node, Node]

_transforms: weakref.WeakKeyDictionary[Node, Pair] = weakref.WeakKeyDictionary()
_LINEAR = VIEWS | {"add", "sub", "neg", "sum", "concat", "gather", "scatter", "mask", "stop_gradient"}
_SPLIT = _LINEAR | {"mul", "contract", "div", "reciprocal", "select", "conj", "exp", "log"}
_real: weakref.WeakSet[Node] = weakref.WeakSet()  # those found to have no parts, which are not searched again


def joined(real: Node, imaginary: Node) -> Node:
    """real + i·imaginary. In a prime field, the first is the whole value."""
    node = gate("by_order", add(real, build.scale(1j, imaginary)), real)
    _transforms[node] = real, imaginary
    return node


def transformed_parts(node: Node) -> Pair | None:
    """The parts of a complex value that comes from a transform. None for any other."""
    if not _transforms or node.control:
        return None
    order = _since_transforms(node)
    pair = _split(order).get(node)
    return pair if any(own in _transforms for own in order) else None


def parts(node: Node) -> Pair:
    return _split(_since_transforms(node)).get(node) or _by_gates(node)


def _since_transforms(node: Node) -> list[Node]:
    """What `node` is computed from, operands first, back to the transforms and to what cannot be split."""
    order: dict[Node, None] = {}
    pending = [node]
    while pending:
        top = pending[-1]
        operands = top.operands if top.op in _SPLIT and top not in _real else ()
        missing = [own for own in operands if own not in order]
        pending += missing
        if not missing:
            order[pending.pop()] = None
    return list(order)


def _by_gates(node: Node) -> Pair:
    return gate("real", node), gate("imag", node)


def _split(order: list[Node]) -> dict[Node, Pair]:
    """The parts of each node that a complex constant reaches."""
    known: dict[Node, Pair] = {}
    for node in order:
        if node in _transforms:
            known[node] = _transforms[node]
        elif node.op in ("const", "table"):
            numbers = np.asarray(node.attrs.value if node.op == "const" else node.attrs.table.array)
            if numbers.dtype.kind == "c":
                known[node] = build.table(numbers.real), build.table(numbers.imag)
        elif node.op in _SPLIT and any(operand in known for operand in node.operands):
            pairs = [
                known.get(own) or ((own, own) if own.control else _by_gates(own)) for own in node.operands
            ]
            known[node] = _rule(node, *pairs)
        if node not in known:
            _real.add(node)
    return known


def _rule(node: Node, *pairs: Pair) -> Pair:
    (a, b), (c, d) = pairs[0], pairs[-1]
    if node.op in _LINEAR:
        real, imaginary = (rebuild(node, own) for own in zip(*pairs))
        return real, imaginary
    match node.op:
        case "mul" | "contract":
            ac, bd, ad, bc = (rebuild(node, own) for own in ((a, c), (b, d), (a, d), (b, c)))
            return sub(ac, bd), add(ad, bc)
        case "div" | "reciprocal":
            size = gate("hypot", c, d)  # whose square may be out of range
            c, d = (gate("div", gate("div", part, size), size) for part in (c, neg(d)))
            return (sub(mul(a, c), mul(b, d)), add(mul(a, d), mul(b, c))) if node.op == "div" else (c, d)
        case "select":
            (a, b), condition = pairs[1], node.operands[0]
            return gate("select", condition, a, c), gate("select", condition, b, d)
        case "conj":
            return a, neg(b)
        case "exp":
            return mul(gate("exp", a), gate("cos", b)), mul(gate("exp", a), gate("sin", b))
    assert node.op == "log"
    return gate("log", gate("hypot", a, b)), gate("arctan2", b, a)
