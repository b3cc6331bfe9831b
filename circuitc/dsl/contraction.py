"""Matrix products and einsum, in terms of the two-operand contraction."""

from collections.abc import Sequence

import numpy as np

from circuitc.ir import build
from circuitc.ir.errors import ShapeError
from circuitc.ir.node import Node

Labels = list[str | int]  # a letter, or a broadcast axis counted from the right


def matmul(left: Node, right: Node) -> Node:
    if not left.shape or not right.shape:
        raise ShapeError(f"@ needs vectors or matrices, got shapes {left.shape} and {right.shape}; use *")
    inner = right.shape[-2:][0]
    if left.shape[-1] != inner:
        raise ShapeError(
            f"cannot multiply shapes {left.shape} @ {right.shape}: the inner lengths {left.shape[-1]} and "
            f"{inner} must be equal; transpose or reshape one side"
        )
    rows, columns = "i" * (len(left.shape) > 1), "j" * (len(right.shape) > 1)
    return einsum(f"...{rows}k,...k{columns}->...{rows}{columns}", [left, right])


def einsum(subscripts: str, operands: Sequence[Node]) -> Node:
    """Operands are contracted from left to right."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(operands) or not all(
        c.isalpha() for c in "".join([*terms, output]).replace("...", "")
    ):
        raise ShapeError(f"the subscripts {subscripts!r} do not describe {len(operands)} operands")
    labelled = [(node, _labels(term, len(node.shape))) for node, term in zip(operands, terms)]
    sizes: dict[str | int, int] = {}
    for node, labels in labelled:
        for label, size in zip(labels, node.shape):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                raise ShapeError(f"in {subscripts!r}, an axis of {sizes[label]} meets one of {size}")
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    spare = sum(isinstance(label, int) for label in sizes) if "..." in output else 0
    result = _labels(output, len(output.replace("...", "")) + spare)
    if len(set(result)) < len(result) or not set(result) <= set(sizes):
        raise ShapeError(f"the result of {subscripts!r} repeats a label, or has one that no operand has")

    (node, labels), *rest = (_simplified(node, labels, sizes) for node, labels in labelled)
    while rest:
        (other, other_labels), *rest = rest
        later = {*result, *(label for _, own in rest for label in own)}
        node, labels = _summed(node, labels, later | set(other_labels))
        other, other_labels = _summed(other, other_labels, later | set(labels))
        kept = [label for label in dict.fromkeys(labels + other_labels) if label in later] if rest else result
        node, labels = build.contract(node, other, labels, other_labels, kept), kept
    node, labels = _summed(node, labels, set(result))
    return build.transpose(node, map(labels.index, result))


def _labels(term: str, rank: int) -> Labels:
    before, ellipsis, after = term.partition("...")
    spare = rank - len(before) - len(after)
    if spare < 0 or (spare and not ellipsis):
        raise ShapeError(f"the subscripts {term!r} do not fit a value with {rank} axes")
    return [*before, *range(spare, 0, -1), *after]


def _simplified(node: Node, labels: Labels, sizes: dict[str | int, int]) -> tuple[Node, Labels]:
    """Drop the axes of length 1 that broadcast, and take the diagonal where a label repeats."""
    labels = [label for label, size in zip(labels, node.shape) if size == sizes[label]]
    node = build.reshape(node, tuple(sizes[label] for label in labels))
    distinct = list(dict.fromkeys(labels))
    if distinct != labels:
        positions = np.arange(node.size).reshape(node.shape)
        diagonal = np.einsum(positions, list(map(distinct.index, labels)), list(range(len(distinct))))
        node = build.gather(build.reshape(node, (node.size,)), build.table(diagonal, control=True))
    return node, distinct


def _summed(node: Node, labels: Labels, keep: set[str | int]) -> tuple[Node, Labels]:
    axes = [axis for axis, label in enumerate(labels) if label not in keep]
    return build.reduce("sum", node, axes), [label for label in labels if label in keep]
