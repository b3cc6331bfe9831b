"""Long sums in blocks. One running total in single precision stops growing once it dwarfs its terms."""

import math

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.nested import rewrite_everywhere
from circuitc.ir.node import Node
from circuitc.ir.traverse import rebuild

_LONG = 2**13  # terms
_BLOCK = 2**8


def in_blocks(circuit: Circuit) -> Circuit:
    if not any(map(_is_long, circuit.walk(special=True))):
        return circuit
    return rewrite_everywhere(
        circuit, lambda node, new: _split(node, new) if _is_long(node) else rebuild(node, new)
    )


def _summed(node: Node) -> list[tuple[int, ...]]:
    """The summed axes of each operand, in one order."""
    if node.op == "sum":
        return [node.attrs]
    labels = [label for label in node.attrs.left if label not in node.attrs.result]
    return [tuple(own.index(label) for label in labels) for own in node.attrs[:2]]


def _is_long(node: Node) -> bool:
    if node.control or node.op not in ("sum", "contract"):
        return False
    terms = math.prod(node.operands[0].shape[axis] for axis in _summed(node)[0])
    # A product of wide matrices is blocked already, and its partial sums would take much memory.
    return terms > _LONG and node.size * terms <= _BLOCK * max(own.size for own in node.operands) // 8


def _split(node: Node, operands: tuple[Node, ...]) -> Node:
    rows = [_terms_first(operand, axes) for operand, axes in zip(operands, _summed(node))]
    blocks, left = divmod(rows[0].shape[0], _BLOCK)

    def totals(start: int, count: int, length: int) -> Node:
        pieces = [
            build.reshape(
                build.slice_(own, 0, start, start + count * length), (count, length, *own.shape[1:])
            )
            for own in rows
        ]
        if node.op == "sum":
            return build.reduce("sum", pieces[0], [1])
        kept = node.attrs.result
        labels = [("block", "term", *(n for n in own if n in kept)) for own in node.attrs[:2]]
        return build.contract(pieces[0], pieces[1], *labels, ("block", *kept))

    total = build.reduce("sum", totals(0, blocks, _BLOCK), [0])
    total = _split(total, total.operands) if blocks > _BLOCK else total
    return build.add(total, build.reshape(totals(blocks * _BLOCK, 1, left), node.shape)) if left else total


def _terms_first(operand: Node, axes: tuple[int, ...]) -> Node:
    moved = build.transpose(operand, [*axes, *(n for n in range(len(operand.shape)) if n not in axes)])
    return build.reshape(moved, (math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :]))
