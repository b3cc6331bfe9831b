"""Data movement as a change of strides, with nothing copied."""

from dataclasses import replace

from circuitc.backends.kernels.lengths import shared_axes
from circuitc.backends.kernels.steps import Constant, Operand, Repeat, View, restrided
from circuitc.ir.node import Node
from circuitc.ir.ops import Shape


def viewed(node: Node, source: Operand) -> Operand | None:
    """Where a broadcast, transpose, slice or reshape of `source` lies; None if it needs a copy."""
    if isinstance(source, Constant):
        return source
    if node.op == "slice":
        return shifted(source, node.attrs.axis, node.attrs.start)
    if node.op == "reshape":
        strides = _reshaped_strides(node.operands[0].shape, source.strides, node.shape)
        return None if strides is None else replace(source, strides=strides)
    origin = {new: old for old, new in shared_axes(node, 0).items()}
    return restrided(source, [origin.get(axis) for axis in range(len(node.shape))])


def shifted(view: View, axis: int, start: int) -> View:
    return replace(view, offset=view.offset + start * view.strides[axis])


def current_row(view: View, loop: Repeat) -> View:
    """The entry along the first axis at the step that `loop` has reached."""
    return replace(view, strides=view.strides[1:], moving=(*view.moving, (loop, view.strides[0])))


def _reshaped_strides(old: Shape, strides: tuple[int, ...], new: Shape) -> tuple[int, ...] | None:
    if 0 in old:
        return (0,) * len(new)
    runs: list[tuple[int, int]] = []  # stretches of evenly spaced elements: (count, stride)
    for size, stride in zip(old, strides):
        if runs and runs[-1][1] == size * stride:
            runs[-1] = (runs[-1][0] * size, stride)
        elif size > 1:
            runs.append((size, stride))
    result = []
    for size in reversed(new):
        if size == 1:
            result.append(0)
            continue
        count, stride = runs.pop()
        if count % size:
            return None
        result.append(stride)
        if count > size:
            runs.append((count // size, stride * size))
    return tuple(reversed(result))
