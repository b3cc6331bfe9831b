"""Recognises x · rsqrt(c · Σx² + ε), whose entries are at most 1/√c however large x is."""

import math
from fractions import Fraction
from typing import NamedTuple

from circuitc.ir import build
from circuitc.ir.node import Node


class Norm(NamedTuple):
    value: Node
    root: Node
    axes: tuple[int, ...]
    weight: Fraction


def as_norm(product: Node) -> Norm | None:
    left, right = product.operands
    return _match(left, right) or _match(right, left)


def _match(value: Node, factor: Node) -> Norm | None:
    node = factor.operands[0] if factor.op == "broadcast" else factor
    shape = (1,) * (len(value.shape) - len(node.shape)) + node.shape
    root = node.operands[0] if node.op == "reshape" else node
    if root.op != "rsqrt":
        return None
    node, weight, offset = root.operands[0], Fraction(1), Fraction(0)
    while node.op in ("reshape", "add", "mul"):
        if node.op == "reshape":
            node = node.operands[0]
            continue
        constants = [_real_constant(operand) for operand in node.operands]
        position = int(constants[0] is None)
        if (constant := constants[position]) is None:
            return None
        weight, offset = (
            (weight * constant, offset) if node.op == "mul" else (weight, offset + weight * constant)
        )
        node = node.operands[1 - position]
    if node.op != "sum" or node.operands[0].op != "mul" or node.operands[0].operands != (value, value):
        return None
    # Each entry must meet the root of its own row.
    is_aligned = shape == tuple(1 if axis in node.attrs else size for axis, size in enumerate(value.shape))
    return Norm(value, root, node.attrs, weight) if is_aligned and weight > 1e-300 and offset >= 0 else None


def _real_constant(node: Node) -> Fraction | None:
    value = build.uniform_value(node)
    if value is None or isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return Fraction(value)
