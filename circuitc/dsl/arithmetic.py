"""What Python's operators mean, as nodes. Integers stay indices for as long as every operand is one."""

from fractions import Fraction

import numpy as np

from circuitc.dsl import integers
from circuitc.dsl.convert import Operand, alike, broadcast_together, holds_traced, kind_of, to_node, to_ring
from circuitc.dsl.integers import lifted
from circuitc.ir import build, formulas
from circuitc.ir.errors import NumericalError, TraceError
from circuitc.ir.node import Node, make

# An array of floats up to this size counts as integers in an exponent. Longer products round too much.
_LARGEST_WHOLE_EXPONENT = 64


def gate(name: str, *operands: Operand) -> Node:
    return build.gate(name, *broadcast_together([to_ring(operand) for operand in operands]))


def _product(left: Node, right: Node) -> Node:
    return build.mul(*broadcast_together([left, right]))


def divide(left: Operand, right: Operand) -> Node:
    """Dividing by a number multiplies by its exact inverse, which keeps a polynomial a polynomial."""
    top, bottom = to_ring(left), to_ring(right)
    value = bottom.attrs.value if bottom.op == "const" else None
    if value == 0:
        raise NumericalError("division by the constant zero")
    if isinstance(value, int | Fraction) or (
        isinstance(value, float) and 2.0**-1022 <= abs(value) <= 2.0**1022
    ):
        return _product(top, build.const(1 / Fraction(value)))
    if type(left) is int and left == 1:
        return build.gate("reciprocal", bottom)
    return build.gate("div", *broadcast_together([top, bottom]))


def power(base: Operand, exponent: Operand) -> Node:
    constant = _constant(to_node(exponent))
    if isinstance(constant, np.ndarray) and _is_whole(constant):
        return _powers(to_ring(base), constant.astype(np.int64))
    if isinstance(constant, int) and constant >= 0:
        node = to_node(base)
        return integers.power(node, constant) if node.control else build.power(node, constant)
    return formulas.raised(*broadcast_together([to_ring(base), to_ring(exponent)]))


def _constant(node: Node) -> build.Number | np.ndarray | None:
    if node.op == "reshape" and (inner := _constant(node.operands[0])) is not None:
        return np.reshape(np.asarray(inner), node.shape)
    return node.attrs.value if node.op == "const" else node.attrs.table.array if node.op == "table" else None


def _is_whole(exponents: np.ndarray) -> bool:
    if exponents.dtype.kind == "f":
        return bool(
            np.all((np.abs(exponents) <= _LARGEST_WHOLE_EXPONENT) & (np.floor(exponents) == exponents))
        )
    return exponents.dtype.kind == "i"


def _powers(base: Node, exponents: np.ndarray) -> Node:
    """By squaring. An entry whose bit is clear takes a factor of 1, so a square that overflows is unread."""
    base, one = broadcast_together([base, build.broadcast(build.const(1), exponents.shape)])

    def where(keep: np.ndarray, chosen: Node, otherwise: Node) -> Node:
        return choose(build.broadcast(build.table(keep, control=True), base.shape), chosen, otherwise)

    if (exponents < 0).any():
        base = where(exponents < 0, build.gate("reciprocal", where(exponents < 0, base, one)), base)
    sizes = np.abs(exponents)
    result = where(sizes % 2, base, one)
    while (sizes := sizes // 2).any():
        base = build.mul(base, base)
        result = build.mul(result, where(sizes % 2, base, one))
    return result


def choose(condition: Node, chosen: Node, otherwise: Node) -> Node:
    """For nodes of one shape. A mask of indices works in every ring, and lets padding be skipped."""
    if not condition.control:
        return build.gate("select", condition, lifted(chosen), lifted(otherwise))
    result = build.mask(chosen, condition)
    if build.uniform_value(otherwise) == 0:
        return result
    return build.add(result, build.mask(otherwise, build.logical_not(condition)))


def compare(relation: str, left: Operand, right: Operand) -> Node:
    """`relation` is "below", "at_most" or "equals"."""
    first, second = broadcast_together(alike([left, right]))
    if not first.control:
        return build.gate(relation, first, second)
    if relation == "at_most":
        return build.logical_not(make("less", (second, first)))
    return make("less" if relation == "below" else "equal", (first, second))


def bitwise(op: str, left: Operand, right: Operand) -> Node:
    """`op` is "and", "or" or "xor"."""
    first, second = broadcast_together(alike([left, right]))
    kinds = [kind_of(left), kind_of(right)]
    if first.control:
        # A mask that came through a loop or a call has to show again that it holds only 0 and 1.
        first, second = (
            build.negated(build.negated(node)) if kind == "b" and not integers.is_binary(node) else node
            for node, kind in zip((first, second), kinds)
        )
        return {"and": integers.bitwise_and, "or": integers.bitwise_or, "xor": integers.bitwise_xor}[op](
            first, second
        )
    first, second = (_as_mask(value, node) for value, node in ((left, first), (right, second)))
    if op == "and":
        return choose(first, second, build.full(0, first))
    return choose(first, build.full(1, first) if op == "or" else build.negated(second), second)


def _as_mask(value: Operand, node: Node) -> Node:
    if kind_of(value) == "b":
        return node
    if holds_traced(value) and to_node(value).control:
        return build.broadcast(lifted(build.negated(integers.invert(to_node(value)))), node.shape)
    raise TraceError("&, |, ^ and ~ work on masks and on indices, not on values; write (a > 0) & (b > 0)")


def floor_division(op: str, left: Operand, right: Operand) -> Node:
    """`op` is "floordiv" or "mod"."""
    operands = broadcast_together(alike([left, right]))
    if operands[0].control:
        return make(op, operands)
    return build.formula(formulas.remainder if op == "mod" else formulas.floor_quotient, *operands)
