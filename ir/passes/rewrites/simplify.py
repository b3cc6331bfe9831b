"""Local rewrites: constant folding, identities, and merging a·b with b·a."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from circuitc.ir import build
from circuitc.ir.build import uniform_value
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node, attribute, find, make
from circuitc.ir.ops import ELEMENTWISE, OPS, VIEWS
from circuitc.ir.passes.rewrites.folding import FOLDABLE, fold, residue
from circuitc.ir.passes.rewrites.guards import CANCEL, MODULAR, NUMBERS, ROUND, Context
from circuitc.ir.traverse import rebuild

_MAX_TABLE = 10_000


class Rewrite(NamedTuple):
    name: str
    guards: frozenset[str]
    apply: Callable[[Node, Context], Node | None]


RULES: dict[str, list[Rewrite]] = {op: [] for op in OPS}


def _rule(name: str, ops: str | frozenset[str], *guards: str) -> Callable[[Callable], Callable]:
    def register(function: Callable[[Node, Context], Node | None]) -> Callable:
        for op in ops.split() if isinstance(ops, str) else ops:
            RULES[op].append(Rewrite(name, frozenset(guards), function))
        return function

    return register


def _beside(node: Node, value: int) -> Node | None:
    """The other operand, if one is the constant `value`."""
    left, right = node.operands
    return left if uniform_value(right) == value else right if uniform_value(left) == value else None


@_rule("fold constants", FOLDABLE, NUMBERS)
def _fold(node: Node, context: Context) -> Node | None:
    values = [value for operand in node.operands if (value := uniform_value(operand)) is not None]
    result = fold(node.op, values, context) if len(values) == len(node.operands) else None
    return None if result is None or node.control else build.full(result, node)


@_rule("fold tables", "add sub mul neg reciprocal div", NUMBERS)
def _fold_tables(node: Node, context: Context) -> Node | None:
    if node.control or not 0 < node.size <= _MAX_TABLE:
        return None
    columns = []
    for operand in node.operands:
        value = uniform_value(operand)
        if value is None and operand.op != "table":
            return None
        columns.append(
            [value] * node.size if value is not None else operand.attrs.table.array.ravel().tolist()
        )
    results = [fold(node.op, list(values), context) for values in zip(*columns)]
    if None in results:
        return None
    floats = all(isinstance(result, float) for result in results)
    return build.table(np.array(results, float if floats else object).reshape(node.shape))


@_rule("reduce a constant", "const", MODULAR)
def _reduce_constant(node: Node, context: Context) -> Node | None:
    return None if node.control else build.const(residue(node.attrs.value, context))


@_rule("x + 0", "add")
def _add_zero(node: Node, _: Context) -> Node | None:
    return _beside(node, 0)


@_rule("x − 0", "sub")
def _subtract_zero(node: Node, _: Context) -> Node | None:
    left, right = node.operands
    return left if uniform_value(right) == 0 else build.neg(right) if uniform_value(left) == 0 else None


@_rule("x ± −y", "add sub")
def _add_negation(node: Node, _: Context) -> Node | None:
    left, right = node.operands
    if right.op == "neg":
        return (build.sub if node.op == "add" else build.add)(left, right.operands[0])
    return build.sub(right, left.operands[0]) if left.op == "neg" and node.op == "add" else None


@_rule("x − x", "sub", CANCEL)
def _subtract_itself(node: Node, _: Context) -> Node | None:
    return build.full(0, node) if node.operands[0] is node.operands[1] else None


@_rule("±1·x", "mul", NUMBERS)
def _times_unit(node: Node, _: Context) -> Node | None:
    negated = _beside(node, -1)
    return _beside(node, 1) or (negated and build.neg(negated))


@_rule("0·x", "mul contract", CANCEL)
def _times_zero(node: Node, _: Context) -> Node | None:
    return _beside(node, 0) and build.full(0, node)


@_rule("−x·−y", "mul")
def _two_negations(node: Node, _: Context) -> Node | None:
    left, right = node.operands
    return build.mul(left.operands[0], right.operands[0]) if left.op == right.op == "neg" else None


@_rule("−−x", "neg")
def _double_negation(node: Node, _: Context) -> Node | None:
    (inner,) = node.operands
    return inner.operands[0] if inner.op == "neg" else None


@_rule("−(x − y)", "neg")
def _negated_difference(node: Node, _: Context) -> Node | None:
    (inner,) = node.operands
    return build.sub(*inner.operands[::-1]) if inner.op == "sub" else None


@_rule("1/(1/x)", "reciprocal", ROUND, CANCEL)
def _double_reciprocal(node: Node, _: Context) -> Node | None:
    (inner,) = node.operands
    return inner.operands[0] if inner.op == "reciprocal" else None


@_rule("even gate of −x", "abs cos")
def _even(node: Node, _: Context) -> Node | None:
    (inner,) = node.operands
    return build.gate(node.op, inner.operands[0]) if inner.op == "neg" else None


@_rule("idempotent gate", "abs relu step")
def _idempotent(node: Node, _: Context) -> Node | None:
    return node.operands[0] if node.operands[0].op == node.op else None


@_rule("known mask", "mask")
def _known_mask(node: Node, _: Context) -> Node | None:
    value, keep = map(uniform_value, node.operands)
    return build.full(0, node) if 0 in (value, keep) else None if keep is None else node.operands[0]


@_rule("known condition", "select", NUMBERS)
def _known_condition(node: Node, _: Context) -> Node | None:
    condition = uniform_value(node.operands[0])
    return None if condition is None else node.operands[1 if condition else 2]


@_rule("known index", "lift")
def _known_index(node: Node, _: Context) -> Node | None:
    value = uniform_value(node.operands[0])
    return None if value is None else build.full(value, node)


@_rule("compute before broadcasting", ELEMENTWISE)
def _before_broadcast(node: Node, _: Context) -> Node | None:
    if any(operand.op != "broadcast" for operand in node.operands) or not node.size:
        return None
    small = [operand.operands[0] for operand in node.operands]
    shape = np.broadcast_shapes(*(operand.shape for operand in small))
    if shape == node.shape:
        return None
    return build.broadcast(make(node.op, tuple(build.broadcast(n, shape) for n in small)), node.shape)


@_rule("view of a constant", VIEWS)
def _view_of_constant(node: Node, _: Context) -> Node | None:
    (inner,) = node.operands
    if (value := uniform_value(inner)) is not None:
        return build.full(value, node)
    if inner.op != "table" or node.op == "broadcast" or node.size > _MAX_TABLE:
        return None
    array = inner.attrs.table.array
    if node.op == "slice":
        return build.table(
            array.take(range(node.attrs.start, node.attrs.stop), node.attrs.axis), node.control
        )
    return build.table(getattr(array, node.op)(node.attrs), node.control)


@_rule("view of a view", "reshape transpose")
def _view_of_view(node: Node, _: Context) -> Node | None:
    (inner,) = node.operands
    if inner.op != node.op:
        return None
    if node.op == "reshape":
        return build.reshape(inner, node.shape)
    return build.transpose(inner.operands[0], [inner.attrs[axis] for axis in node.attrs])


@_rule("slice of a join", "slice")
def _slice_of_join(node: Node, _: Context) -> Node | None:
    (inner,), (axis, start, stop) = node.operands, node.attrs
    for piece in inner.operands if inner.op == "concat" and inner.attrs == (axis,) else ():
        if start >= 0 and stop <= piece.shape[axis]:
            return build.slice_(piece, axis, start, stop)
        start, stop = start - piece.shape[axis], stop - piece.shape[axis]
    return None


_BINARY = frozenset({"add", "sub", "mul"})
# A rule for a binary gate matches only on equal operands, or on an operand with one of these ops.
_TRIGGERS = frozenset({"const", "table", "neg", *VIEWS})


def _may_match(left: Node, right: Node) -> bool:
    if left.op in _TRIGGERS and right.op in _TRIGGERS:
        return True
    special = left if left.op in _TRIGGERS else right
    return special.attrs.value in (0, 1, -1) if special.op == "const" else special.op in _TRIGGERS


def simplify(circuit: Circuit, context: Context) -> Circuit:
    rules = {op: [rule for rule in row if rule.guards <= context.guards] for op, row in RULES.items()}
    settled: set[Node] = set()

    def settle(node: Node) -> Node:
        """Recurses only into the few nodes that one rule has just made."""
        if node in settled:
            return node
        operands = node.operands
        if not settled.issuperset(operands):
            node = rebuild(node, tuple(map(settle, operands)))
            operands = node.operands
        plain = node.op in _BINARY and operands[0] is not operands[1]
        if not plain or _may_match(*operands):
            for rule in rules[node.op]:
                result = rule.apply(node, context)
                if result is not None and result is not node:
                    context.applied[rule.name] += 1
                    return settle(attribute(result, node.source))
        if plain and node.op != "sub" and (twin := find(node.op, operands[::-1])) in settled:
            context.applied["commute"] += 1
            return twin
        settled.add(node)
        return node

    changed: dict[Node, Node] = {}
    for old in circuit.nodes:
        new = settle(rebuild(old, tuple(map(changed.get, old.operands, old.operands))))
        if new is not old:
            changed[old] = new
    return circuit.with_outputs(changed.get(node, node) for node in circuit.outputs)
