"""The loops of an element-wise kernel."""

from dataclasses import replace

from circuitc.backends.cpu.builder import LLVMBuilder, Module
from circuitc.backends.cpu.frame import Frame, Place, Target
from circuitc.backends.cpu.staging import CHUNK, StagedBuilder
from circuitc.backends.kernels.facts import VARYING
from circuitc.backends.kernels.lower import is_polynomial
from circuitc.backends.kernels.steps import Map, View, operands_of, views_in, written
from circuitc.backends.rings.base import Element
from circuitc.ir.gates import CHECKS
from circuitc.ir.node import Node
from circuitc.ir.ops import OPS, Kind


def emit_map(kernel: Map, target: Target, module: Module) -> Frame:
    builder = StagedBuilder(module, target.lanes) if _is_staged(kernel, target) else LLVMBuilder(module)
    frame = Frame(kernel, target, builder)
    axes = list(range(len(kernel.extents)))
    if isinstance(builder, StagedBuilder):
        frame.nest(axes[:-1], frame.origin, lambda point: _stages(kernel, frame, builder, point))
    elif (across := _transposed_axis(kernel, frame)) is not None:
        others = [axis for axis in axes[:-1] if axis != across]
        frame.nest(others, frame.origin, lambda point: _squares(kernel, frame, point, across))
    elif axes and frame.width_along(-1) > 1 and _vectorises(kernel):
        frame.nest(axes[:-1], frame.origin, lambda point: _vectors(kernel, frame, point))
    else:
        frame.nest(axes, frame.origin, lambda point: emit_entry(kernel, frame, point, {}))
    return frame


def emit_entry(kernel: Map, frame: Frame, point: Place, values: dict[Node, Element]) -> None:
    """The kernel's work at one point. `values` holds what is already in registers."""
    frame.builder.active = point.mask
    for view, value in written(kernel, lambda operand: frame.read(operand, point), frame.emit, values):
        if kernel.accumulate:
            value = frame.arithmetic(view.buffer.control).add(frame.read(view, point), value)
        frame.write(view, point, value)


def _vectors(kernel: Map, frame: Frame, point: Place) -> None:
    axis, width = len(kernel.extents) - 1, frame.width_along(-1)
    for start, stop, masked in frame.vector_spans(axis, width):
        with frame.builder.loop(start, stop, width) as loop:
            emit_entry(kernel, frame, frame.vector_at(point, axis, loop.index, width, masked), {})


def _transposed_axis(kernel: Map, frame: Frame) -> int | None:
    """In a copy that transposes, the axis along which the source is contiguous."""
    if kernel.nodes or kernel.accumulate or len(kernel.writes) != 1 or frame.free_width == 1:
        return None
    source, target = operands_of(kernel)
    if not (isinstance(source, View) and isinstance(target, View)) or source.lookup or target.lookup:
        return None
    if source.facts != target.facts or 1 not in source.strides[:-1] or target.strides[-1] != 1:
        return None
    axis = source.strides.index(1)
    sides = kernel.extents[axis], kernel.extents[-1]
    return axis if all(side.limit is None and side.size >= frame.free_width for side in sides) else None


def _squares(kernel: Map, frame: Frame, point: Place, across: int) -> None:
    """Squares of a vector's width are turned over in registers. The last ones overlap those before."""
    builder, width, last = frame.builder, frame.free_width, len(kernel.extents) - 1
    source, target = operands_of(kernel)
    assert isinstance(source, View) and isinstance(target, View)
    word, _ = frame.target.word(source)
    with (
        builder.loop(0, frame.counts[last], width) as outer,
        builder.loop(0, frame.counts[across], width) as inner,
    ):
        for axis, loop in ((last, outer), (across, inner)):
            latest = builder.index(kernel.extents[axis].size - width)
            point = point.at(axis, builder.intrinsic("smin", loop.index, latest))
        for (_, origin), (_, goal) in zip(frame.addresses(source, point), frame.addresses(target, point)):
            if origin and goal:
                starts = [builder.offset(origin, word, n * source.strides[last]) for n in range(width)]
                rows = builder.transposed([builder.load(start, word, width) for start in starts])
                for n, row in enumerate(rows):
                    builder.store(row, builder.offset(goal, word, n * target.strides[across]))


def _stages(kernel: Map, frame: Frame, builder: StagedBuilder, point: Place) -> None:
    axis, width = len(kernel.extents) - 1, builder.shared_width
    whole, count = frame.spans(axis, width)
    with builder.loop(0, count, CHUNK) as chunk:
        left = builder.binary("sub", builder.index(count), chunk.index)
        size = builder.intrinsic("smin", left, builder.index(CHUNK))
        with builder.loop(0, size, width) as loop:
            vector = frame.vector_at(
                point, axis, builder.plus(chunk.index, loop.index), width, whole != count
            )
            with builder.stage(shared=True, position=loop.index):
                emit_entry(kernel, frame, vector, {})
        with builder.loop(0, size) as loop, builder.stage(shared=False, position=loop.index):
            entry = replace(point.at(axis, builder.plus(chunk.index, loop.index)), axis=axis, width=width)
            emit_entry(kernel, frame, entry, {})


def _vectorises(kernel: Map) -> bool:
    indices = views_in([view.lookup.index for view in views_in(operands_of(kernel)) if view.lookup])
    return all(view.strides[-1] == 1 for _, view in kernel.writes) and all(
        index.strides[-1] == 0 for index in indices
    )


def _is_staged(kernel: Map, target: Target) -> bool:
    """Whether gates are applied to floating-point series whose constant terms the lanes share."""
    all_facts = [view.buffer.facts for view in views_in(operands_of(kernel))]
    return (
        target.lanes >= 4
        and target.ring.word in ("double", "float")
        and bool(kernel.extents)
        and any(OPS[node.op].kind is Kind.ANALYTIC or is_polynomial(node) for node in kernel.nodes)
        and not any(node.op in ("floordiv", "mod", *CHECKS) for node in kernel.nodes)  # their checks branch
        and any(VARYING in facts for facts in all_facts)
        and all(VARYING not in facts[:1] for facts in all_facts)
        and _vectorises(kernel)
    )
