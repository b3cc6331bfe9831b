"""A gather of evenly spaced windows, as convolution and pooling make, is a view and needs no copy."""

import numpy as np

from circuitc.ir.node import Node

# Tables with fewer axes are data, whose contents must not decide what code is generated.
_FEWEST_AXES = 3


def spacing(table: Node) -> tuple[int, ...] | None:
    """If a table of indices is evenly spaced along each axis: its first entry, and then each step."""
    if table.op != "table" or not table.control or len(table.shape) < _FEWEST_AXES or not table.size:
        return None
    array = table.attrs.table.array
    differences = [np.diff(array, axis=axis) for axis in range(array.ndim)]
    steps = [int(own.flat[0]) if own.size else 0 for own in differences]
    if min(steps) < 0 or any((own != step).any() for own, step in zip(differences, steps)):
        return None
    return int(array.flat[0]), *steps


def windows_of(node: Node) -> tuple[int, ...] | None:
    """For a gather or scatter of such windows: the first position, and the step along each index axis."""
    if node.op not in ("gather", "scatter"):
        return None
    index = node.operands[1]
    table = index.operands[0] if index.op == "broadcast" else index
    found = spacing(table)
    if found is None:
        return None
    length = node.operands[0].shape[node.attrs.batch] if node.op == "gather" else node.attrs.size
    if found[0] < 0 or table.attrs.table.array.flat[-1] >= length:
        return None
    return found[0], *[0] * (len(index.shape) - len(table.shape)), *found[1:]
