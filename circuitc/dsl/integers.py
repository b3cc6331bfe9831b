"""Index arithmetic that needs care: results past 64 bits, and the bitwise operators."""

import math
import weakref
from typing import NamedTuple

import numpy as np

from circuitc.ir import build
from circuitc.ir.node import Node, make
from circuitc.ir.ops import VIEWS

_MOVES = VIEWS | {"concat", "gather", "mask"}
_POLYNOMIAL = _MOVES | {"add", "sub", "mul", "neg", "sum"}

# Looking a flag up in this table gives 1, and is an error where the flag is set.
_REFUSAL = build.table(np.array([1]), control=True)


class Range(NamedTuple):
    """Bounds on the entries of an index. They are a guess unless `proved`."""

    low: int
    high: int
    proved: bool

    @property
    def fits(self) -> bool:
        return self.low >= -(2**63) and self.high < 2**63


# The guess for an integer that arrives at run time: small multiples fit in 64 bits, and a square may not.
_UNKNOWN = Range(-(2**32), 2**32, proved=False)
_ranges: weakref.WeakKeyDictionary[Node, Range] = weakref.WeakKeyDictionary()


def _terms(node: Node) -> tuple[Node, ...]:
    """The operands whose entries reach the result, as opposed to those that say where they go."""
    if node.op in ("gather", "mask"):
        return node.operands[:1]
    return node.operands if node.op in _POLYNOMIAL or node.op in ("floordiv", "mod") else ()


def range_of(root: Node) -> Range:
    pending = [root]
    while pending:
        missing = [term for term in _terms(pending[-1]) if term not in _ranges]
        pending += missing
        if not missing and (node := pending.pop()) not in _ranges:
            _ranges[node] = _range(node, [_ranges[term] for term in _terms(node)])
    return _ranges[root]


def _range(node: Node, terms: list[Range]) -> Range:
    match node.op, terms:
        case "const", _:
            ends = [node.attrs.value]
        case "table", _:
            array = node.attrs.table.array
            ends = [int(array.min()), int(array.max())] if array.size else [0]
        case (("less" | "equal"), _):
            ends = [0, 1]
        case "mod", [_, divisor] if divisor.proved and divisor.fits and divisor.low > 0:
            return Range(0, divisor.high - 1, proved=True)
        case "floordiv", [a, divisor] if a.fits and divisor.proved and divisor.low > 0:
            ends = [end // by for end in a[:2] for by in divisor[:2]]
        case "add", [a, b]:
            ends = [a.low + b.low, a.high + b.high]
        case "sub", [a, b]:
            ends = [a.low - b.high, a.high - b.low]
        case "neg", [a]:
            ends = [-a.low, -a.high]
        case "mul", [a, b]:
            ends = [left * right for left in a[:2] for right in b[:2]]
        case "sum", [a]:
            ends = [end * math.prod(node.operands[0].shape[axis] for axis in node.attrs) for end in a[:2]]
        case "mask", [a]:
            ends = [0, a.low, a.high]
        case op, _ if op in _MOVES:
            ends = [end for term in terms for end in term[:2]]
        case _:
            return _UNKNOWN
    if min(ends) < -(2**64) or max(ends) > 2**64:
        return Range(-(2**64), 2**64, proved=False)
    return Range(min(ends), max(ends), all(term.proved for term in terms))


def is_binary(node: Node) -> bool:
    low, high, proved = range_of(node)
    return proved and low >= 0 and high <= 1


def lifted(root: Node) -> Node:
    """`root` as a ring value. Sums and products of indices that may pass 64 bits are redone in the ring."""
    if not root.control:
        return root
    values: dict[Node, Node] = {}
    pending = [root]
    while pending:
        node = pending[-1]
        if node.op not in _POLYNOMIAL or range_of(node).fits:
            values[pending.pop()] = make("lift", (node,))
        elif missing := [term for term in _terms(node) if term not in values]:
            pending += missing
        elif node.op == "mask" and node.operands[1].operands[:1] == (_REFUSAL,):
            values[pending.pop()] = values[node.operands[0]]
        else:
            terms = tuple(values[term] for term in _terms(node))
            values[pending.pop()] = make(
                node.op, terms + node.operands[len(terms) :], node.attrs, node.source
            )
    return values[root]


def power(base: Node, exponent: int) -> Node:
    """An index to a power. Past 64 bits it is right as a ring value, and an error as an integer."""
    result = build.power(base, exponent)
    bounds = range_of(result)
    if exponent < 2 or (bounds.proved and bounds.fits):
        return result
    largest = round(2 ** (63 / exponent))
    if largest**exponent >= 2**63:
        largest -= 1
    above = make("less", (build.full(largest, base), base))
    below = make("less", (base, build.full(-largest, base)))
    return build.mask(result, build.gather(_REFUSAL, build.add(above, below)))


def _by(op: str, left: Node, right: int) -> Node:
    return make(op, (left, build.full(right, left)))


def bitwise_and(left: Node, right: Node) -> Node:
    """In two's complement, for operands of one shape."""
    if is_binary(left) or is_binary(right):
        return build.mul(*(node if is_binary(node) else _by("mod", node, 2) for node in (left, right)))
    ranges = [range_of(left), range_of(right)]
    width = min([64] + [bounds.high.bit_length() for bounds in ranges if bounds.proved and bounds.low >= 0])
    # The last weight wraps to −2⁶³, which is what the sign bit is worth.
    weights = np.uint64(1) << np.arange(width, dtype=np.uint64)
    shape = (*left.shape, width)
    product = build.broadcast(build.table(weights.astype(np.int64), control=True), shape)
    divisors = build.table(np.minimum(weights, 2**63 - 1).astype(np.int64), control=True)
    for node in (left, right):
        spread = build.broadcast(build.reshape(node, (*node.shape, 1)), shape)
        bits = _by("mod", make("floordiv", (spread, build.broadcast(divisors, shape))), 2)
        if width == 64:
            sign = _by("less", build.reshape(node, (*node.shape, 1)), 0)
            bits = build.concat([build.slice_(bits, len(node.shape), 0, 63), sign], len(node.shape))
        product = build.mul(product, bits)
    return _wrapped(build.reduce("sum", product, [len(left.shape)]))


def bitwise_or(left: Node, right: Node) -> Node:
    if is_binary(left) and is_binary(right):
        return build.logical_not(build.mul(build.logical_not(left), build.logical_not(right)))
    return _wrapped(build.sub(build.add(left, right), bitwise_and(left, right)))


def bitwise_xor(left: Node, right: Node) -> Node:
    if is_binary(left) and is_binary(right):
        return build.logical_not(make("equal", (left, right)))
    return _wrapped(build.sub(build.add(left, right), build.scale(2, bitwise_and(left, right))))


def _wrapped(node: Node) -> Node:
    """Marks a sum that is meant modulo 2⁶⁴, so that `lifted` takes it whole."""
    return node if range_of(node).fits else _by("floordiv", node, 1)


def invert(node: Node) -> Node:
    """`~` on integers. An input may have been given booleans, so it counts as a mask and must hold 0 or 1."""
    if range_of(node).proved and not is_binary(node):
        return build.sub(build.full(-1, node), node)
    return build.gather(build.table(np.array([1, 0]), control=True), node)
