"""The loops of an element-wise kernel."""

from circuitc.backends.native.frame import Frame, Point
from circuitc.backends.native.lower import sources
from circuitc.backends.native.steps import Map, operands_of, views_in


def emit_map(kernel: Map, frame: Frame) -> None:
    def body(point: Point) -> None:
        frame.builder.active = point.mask
        values = {}
        for node in [*kernel.nodes, *(node for node, _ in kernel.writes)]:
            # Reading as late as possible keeps few values in registers.
            for source in [node] if node in kernel.reads else sources(node):
                if source not in values:
                    values[source] = frame.read(kernel.reads[source], point)
            if node not in values:
                values[node] = frame.emit(node, [values[source] for source in sources(node)])
        for node, view in kernel.writes:
            value = values[node]
            if kernel.accumulate:
                value = frame.arithmetic(node.control).add(frame.read(view, point), value)
            frame.write(view, point, value)

    axes = list(range(len(kernel.extents)))
    if not axes or not _vectorises(kernel, frame):
        frame.nest(axes, frame.origin, body)
        return
    last = axes.pop()
    width = frame.width_along(last)

    def vectors(point: Point) -> None:
        for start, stop, masked in frame.vector_spans(last, width):
            with frame.builder.loop(start, stop, width) as loop:
                body(frame.vector_at(point, last, loop.index, width, masked))

    frame.nest(axes, frame.origin, vectors)


def _vectorises(kernel: Map, frame: Frame) -> bool:
    indices = views_in([view.lookup.index for view in views_in(operands_of(kernel)) if view.lookup])
    return (
        frame.width_along(-1) > 1
        and all(view.strides[-1] == 1 for _, view in kernel.writes)
        and all(index.strides[-1] == 0 for index in indices)
    )
