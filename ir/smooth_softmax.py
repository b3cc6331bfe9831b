"""The softmaxes in smooth gates alone, for rings and passes that cannot take a maximum."""

import functools

from circuitc.ir import build
from circuitc.ir.build import add, gate, mask, mul, sub
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.ops import Type

SOFTMAXES = frozenset({"softmax", "log_softmax"})


def body_of(node: Node) -> Circuit:
    """The circuit that a call, a scan or a softmax applies to its operands."""
    if node.op in SOFTMAXES:
        return _expansion(node.op, tuple(operand.type for operand in node.operands))
    return node.attrs.body


@functools.lru_cache(maxsize=64)
def _expansion(op: str, types: tuple[Type, ...]) -> Circuit:
    inputs = [build.input_(f"a{i}", *type_) for i, type_ in enumerate(types)]
    keep = inputs[1] if len(inputs) == 2 else None

    def kept(value: Node) -> Node:
        return value if keep is None else mask(value, keep)

    x = kept(inputs[0])
    shifted = kept(sub(x, build.broadcast(_near_maximum(x, keep), x.shape)))
    terms = kept(gate("exp", shifted))
    total = build.reduce("sum", terms, [len(x.shape) - 1], keepdims=True)
    if op == "softmax":
        result = mul(terms, build.broadcast(gate("reciprocal", total), x.shape))
    else:
        result = sub(shifted, build.broadcast(gate("log", total), x.shape))
    return Circuit(inputs, [kept(result)], op)


def _near_maximum(x: Node, keep: Node | None) -> Node:
    """For each row, a value close to its largest kept entry. Any shift gives the same softmax.

    Pairs meet in a·σ(a − b) + b·σ(b − a), which is within 0.28 of the larger one. Unlike
    a + softplus(b − a), it does not round b away when a is a padding value such as −1e30.
    """
    axis = len(x.shape) - 1
    while (length := x.shape[axis]) > 1:
        half = length // 2
        parts = [(0, half), (half, 2 * half), (2 * half, length)]
        a, b, odd = (build.slice_(x, axis, *part) for part in parts)
        if keep is not None:
            has_a, has_b, has_odd = (build.slice_(keep, axis, *part) for part in parts)
            lacks_a, lacks_b = build.logical_not(has_a), build.logical_not(has_b)
            a, b = add(mask(a, has_a), mask(b, lacks_a)), add(mask(b, has_b), mask(a, lacks_b))
            keep = build.concat([build.logical_not(mul(lacks_a, lacks_b)), has_odd], axis)
        larger = add(mul(a, gate("sigmoid", sub(a, b))), mul(b, gate("sigmoid", sub(b, a))))
        x = build.concat([larger, odd], axis)
    return x
