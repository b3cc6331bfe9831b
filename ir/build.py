"""Constructors for nodes. They drop data movement that does nothing, and leave arithmetic as written."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction

import numpy as np

from circuitc.ir.gates.term import Formula, run
from circuitc.ir.gates.term import Number as Number
from circuitc.ir.node import Node, make
from circuitc.ir.ops import Shape
from circuitc.ir.table import Table
from circuitc.ir.traverse import viewed


def input_(name: str, shape: Shape = (), control: bool = False) -> Node:
    return make("input", (), (name, shape, control))


def const(value: Number, control: bool = False) -> Node:
    if control:
        return make("const", (), (value, "control"))
    if isinstance(value, int | Fraction):
        return make("const", (), (value.numerator if value.denominator == 1 else value, "exact"))
    value = math.nan if value != value else complex(value) if isinstance(value, complex) else float(value)
    return make("const", (), (value, repr(value)))


def table(array: np.ndarray, control: bool = False) -> Node:
    if array.ndim == 0:
        return const(Table(array).array.item(), control)
    return make("table", (), (Table(array), control))


def iota(length: int) -> Node:
    return table(np.arange(length), control=True)


def full(value: Number, like: Node) -> Node:
    return broadcast(const(value, like.control), like.shape)


def uniform_value(node: Node) -> Number | None:
    """The constant that fills `node`, if it is a constant or a view of one."""
    node = viewed(node)
    return node.attrs.value if node.op == "const" else None


def add(left: Node, right: Node) -> Node:
    return make("add", (left, right))


def sub(left: Node, right: Node) -> Node:
    return make("sub", (left, right))


def mul(left: Node, right: Node) -> Node:
    return make("mul", (left, right))


def neg(operand: Node) -> Node:
    return make("neg", (operand,))


def scale(factor: Number, operand: Node) -> Node:
    return mul(full(factor, operand), operand)


def gate(name: str, operand: Node, *others: Node) -> Node:
    """A gate of `ir.gates`, or `maximum`, `select` or `stop_gradient`, on operands of one shape."""
    return make(name, (operand, *others))


class Nodes:
    """The algebra of ring values of one shape."""

    add = staticmethod(add)
    sub = staticmethod(sub)
    mul = staticmethod(mul)
    neg = staticmethod(neg)
    evaluate = staticmethod(gate)

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def constant(self, value: Number) -> Node:
        return broadcast(const(value), self.shape)


def formula(of_terms: Formula, *operands: Node) -> Node:
    return run(of_terms, Nodes(operands[0].shape), *operands)


def mask(operand: Node, keep: Node) -> Node:
    return make("mask", (operand, keep))


def logical_not(keep: Node) -> Node:
    return make("equal", (keep, full(0, keep)))


def negated(mask: Node) -> Node:
    """1 where `mask` is 0, and 0 elsewhere, for an index or a ring value."""
    return logical_not(mask) if mask.control else gate("select", mask, full(0, mask), full(1, mask))


def power(base: Node, exponent: int) -> Node:
    """`base` to a power of at least 0, by squaring and multiplying."""
    if exponent == 0:
        return full(1, base)
    result = base
    for bit in bin(exponent)[3:]:
        result = mul(result, result)
        if bit == "1":
            result = mul(result, base)
    return result


def reduce(op: str, operand: Node, axes: Iterable[int], keepdims: bool = False) -> Node:
    """`sum` or `max` over `axes`."""
    axes = tuple(sorted(axes))
    result = make(op, (operand,), axes) if axes else operand
    if keepdims:
        return reshape(result, tuple(1 if axis in axes else n for axis, n in enumerate(operand.shape)))
    return result


def spread(op: str, operand: Node, axes: Iterable[int]) -> Node:
    """A reduction, broadcast back to the operand's shape."""
    return broadcast(reduce(op, operand, axes, keepdims=True), operand.shape)


def contract(left: Node, right: Node, *labels: Sequence[object]) -> Node:
    """An einsum of two operands; `labels` names the axes of left, right and the result."""
    numbers: dict[object, int] = {}
    attrs = tuple(tuple(numbers.setdefault(label, len(numbers)) for label in group) for group in labels)
    return make("contract", (left, right), attrs)


def broadcast(operand: Node, shape: Shape) -> Node:
    if operand.shape == shape:
        return operand
    result = make("broadcast", (operand,), shape)
    return make("broadcast", operand.operands, shape) if operand.op == "broadcast" else result


def reshape(operand: Node, shape: Shape) -> Node:
    if operand.op == "reshape":
        operand = operand.operands[0]
    return operand if operand.shape == shape else make("reshape", (operand,), shape)


def transpose(operand: Node, order: Iterable[int]) -> Node:
    order = tuple(order)
    return operand if order == tuple(range(len(operand.shape))) else make("transpose", (operand,), order)


def move_axis(operand: Node, old: int, new: int) -> Node:
    order = [axis for axis in range(len(operand.shape)) if axis != old]
    order.insert(new, old)
    return transpose(operand, order)


def slice_(operand: Node, axis: int, start: int, stop: int) -> Node:
    if (start, stop) == (0, operand.shape[axis]):
        return operand
    return make("slice", (operand,), (axis, start, stop))


def select(operand: Node, axis: int, position: int) -> Node:
    """The entry at `position` along `axis`, without that axis."""
    shape = operand.shape[:axis] + operand.shape[axis + 1 :]
    return reshape(slice_(operand, axis, position, position + 1), shape)


def concat(operands: Sequence[Node], axis: int) -> Node:
    result = make("concat", tuple(operands), (axis,))
    return operands[0] if len(operands) == 1 else result


def stack(operands: Sequence[Node], axis: int = 0) -> Node:
    return concat([reshape(node, (*node.shape[:axis], 1, *node.shape[axis:])) for node in operands], axis)


def gather(source: Node, index: Node, batch: int = 0) -> Node:
    return make("gather", (source, index), (batch,))


def scatter(updates: Node, index: Node, size: int, batch: int = 0) -> Node:
    return make("scatter", (updates, index), (batch, size))


def outputs_of(parent: Node) -> list[Node]:
    """Every result of a call or a scan."""
    return [make("output", (parent,), (position,)) for position in range(len(parent.attrs.body.outputs))]
