"""For each op without a body, what an operand's adjoint gains from the result's."""

from collections.abc import Callable

from circuitc.ir import build
from circuitc.ir.build import full, gate, mul, neg, sub
from circuitc.ir.gates import GATES
from circuitc.ir.node import Node, make
from circuitc.ir.ops import INTEGER, LEAVES, with_axis

# (node, its adjoint, an operand's position) -> what that operand's adjoint gains
Pullback = Callable[[Node, Node, int], Node]


def _times(adjoint: Node, factor: Node) -> Node:
    return factor if adjoint.op in ("const", "broadcast") and _is_one(adjoint) else mul(adjoint, factor)


def _is_one(node: Node) -> bool:
    return build.uniform_value(node) == 1


def has_slope(node: Node, position: int) -> bool:
    record = GATES.get(node.op)
    if record is not None:
        return bool(record.slopes[position] or record.transpose)
    return node.op != "stop_gradient" and (node.op, position) != ("select", 0)


def _gate(node: Node, adjoint: Node, position: int) -> Node:
    record = GATES[node.op]
    if record.transpose:
        return gate(record.transpose, adjoint)
    slope = record.slopes[position]
    assert slope is not None
    return _times(adjoint, build.formula(slope, *node.operands))


def _select(node: Node, adjoint: Node, position: int) -> Node:
    branches = (adjoint, full(0, node)) if position == 1 else (full(0, node), adjoint)
    return gate("select", node.operands[0], *branches)


def unreduce(node: Node, value: Node) -> Node:
    shape = node.operands[0].shape
    kept = tuple(1 if axis in node.attrs else size for axis, size in enumerate(shape))
    return build.broadcast(build.reshape(value, kept) if value.shape else value, shape)


def _contract(node: Node, adjoint: Node, position: int) -> Node:
    other = 1 - position
    return build.contract(
        adjoint, node.operands[other], node.attrs.result, node.attrs[other], node.attrs[position]
    )


def _broadcast(node: Node, adjoint: Node, _: int) -> Node:
    old = node.operands[0].shape
    padded = (1,) * (len(node.shape) - len(old)) + old
    axes = [axis for axis, size in enumerate(padded) if size != node.shape[axis]]
    return build.reshape(build.reduce("sum", adjoint, axes), old)


def _slice(node: Node, adjoint: Node, _: int) -> Node:
    axis, start, stop = node.attrs
    before, after = (
        [build.broadcast(build.const(0, adjoint.control), with_axis(node.shape, axis, size))] if size else []
        for size in (start, node.operands[0].shape[axis] - stop)
    )
    return build.concat([*before, adjoint, *after], axis)


def _concat(node: Node, adjoint: Node, position: int) -> Node:
    (axis,) = node.attrs
    start = sum(operand.shape[axis] for operand in node.operands[:position])
    return build.slice_(adjoint, axis, start, start + node.operands[position].shape[axis])


def _gather(node: Node, adjoint: Node, _: int) -> Node:
    (source, index), (batch,) = node.operands, node.attrs
    return build.scatter(adjoint, index, source.shape[batch], batch)


def row_sum(value: Node) -> Node:
    return build.spread("sum", value, [len(value.shape) - 1])


def _softmax(node: Node, adjoint: Node, _: int) -> Node:
    return mul(node, sub(adjoint, row_sum(mul(adjoint, node))))


def _log_softmax(node: Node, adjoint: Node, _: int) -> Node:
    if len(node.operands) == 2:
        adjoint = build.mask(adjoint, node.operands[1])
    return sub(adjoint, mul(make("softmax", node.operands), row_sum(adjoint)))


def _maximum(node: Node, adjoint: Node, position: int) -> Node:
    second_wins = gate("step", sub(node.operands[1], node.operands[0]))
    return _times(adjoint, second_wins if position else sub(full(1, node), second_wins))


def _max(node: Node, adjoint: Node, _: int) -> Node:
    """Entries that tie share the adjoint."""
    (x,) = node.operands
    wins = sub(full(1, x), gate("step", sub(unreduce(node, node), x)))
    return mul(wins, unreduce(node, mul(adjoint, gate("reciprocal", build.reduce("sum", wins, node.attrs)))))


def _by_order(node: Node, adjoint: Node, position: int) -> Node:
    zero = full(0, adjoint)
    return gate("by_order", zero, adjoint) if position else gate("by_order", adjoint, zero)


def _nothing(node: Node, adjoint: Node, position: int) -> Node:
    return full(0, node.operands[position])


RULES: dict[str, Pullback] = {
    **dict.fromkeys([*LEAVES, *INTEGER, "lift", "stop_gradient"], _nothing),
    "add": lambda node, adjoint, _: adjoint,
    "sub": lambda node, adjoint, position: neg(adjoint) if position else adjoint,
    "neg": lambda node, adjoint, _: neg(adjoint),
    "mul": lambda node, adjoint, position: _times(adjoint, node.operands[1 - position]),
    "sum": lambda node, adjoint, _: unreduce(node, adjoint),
    "contract": _contract,
    "broadcast": _broadcast,
    "reshape": lambda node, adjoint, _: build.reshape(adjoint, node.operands[0].shape),
    "transpose": lambda node, adjoint, _: build.transpose(
        adjoint, map(node.attrs.index, range(len(node.attrs)))
    ),
    "slice": _slice,
    "concat": _concat,
    "gather": _gather,
    "scatter": lambda node, adjoint, _: build.gather(adjoint, node.operands[1], node.attrs.batch),
    "mask": lambda node, adjoint, _: build.mask(adjoint, node.operands[1]),
    **dict.fromkeys(GATES, _gate),
    "select": _select,
    "by_order": _by_order,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "maximum": _maximum,
    "max": _max,
}
