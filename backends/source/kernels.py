"""A `Map` or a `Reduce` as a function of plain loops, which the language's compiler may vectorise."""

import contextlib
import string
from collections.abc import Callable, Iterator, Sequence

from circuitc.backends.kernels.facts import ZERO, Facts
from circuitc.backends.kernels.lower import is_polynomial
from circuitc.backends.kernels.steps import Buffer, Constant, Extent, Map, Operand, Reduce, View, written
from circuitc.backends.rings.base import Element, Ring
from circuitc.backends.rings.builder import Index, Value
from circuitc.backends.rings.floats import NumPyRing
from circuitc.backends.rings.series import scalars_of
from circuitc.backends.source.frame import Frame, Storage, Terms
from circuitc.backends.source.language import Function, Language
from circuitc.backends.status import INDEX_OUT_OF_RANGE
from circuitc.ir.node import Node

_SHORTEST_ROW = 8  # a shorter loop gains nothing from vectors


class Kernel(Frame):
    """Its arrays are parameters, so that steps of the same form share one function.

    `spare(size, facts)` gives a buffer that is free while the step runs.
    """

    def __init__(
        self,
        step: Map | Reduce,
        ring: Ring,
        language: Language,
        storage_of: Callable[[Buffer], Storage],
        spare: Callable[[int, Facts], Buffer],
    ) -> None:
        super().__init__(ring, language)
        self.step = step
        self.arguments: dict[str, View] = {}  # what the caller passes for each parameter
        self._storage_of = storage_of
        self._arrays: dict[tuple, str] = {}
        self._spare = spare
        self._indices: dict[int, Value] = {}
        self._counts = [self._count(extent) for extent in step.extents]

    def write(self) -> tuple[str, Function]:
        """What kind of function it is, and the function."""
        step = self.step
        if isinstance(step, Map):
            with self._loops(range(len(step.extents))):
                self._entry(step, {})
            kind = "scatter" if step.accumulate else "map" if step.nodes else "copy"
            return kind, self.function(_summary(step.nodes))
        axis = _row_axis(step)
        if axis is None:
            self._reduce(step)
        else:
            self._reduce_by_rows(step, axis)
        after = f"then {_summary(step.epilogue[1].nodes)}" if step.epilogue else ""
        reorders = step.op != "max" and isinstance(scalars_of(self.ring.ring), NumPyRing)
        return step.op, self.function(after, "reduction" if reorders else "kernel")

    @contextlib.contextmanager
    def _loops(self, axes: Sequence[int]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for axis in axes:
                self._indices[axis] = stack.enter_context(self.builder.loop(0, self._counts[axis])).index
            yield
        for axis in axes:
            del self._indices[axis]

    def _count(self, extent: Extent) -> Index:
        if extent.limit is None:
            return extent.size
        builder, length = self.builder, self.integer(self._read(extent.limit))
        length = builder.intrinsic("smin", length, builder.index(extent.size // max(extent.scale, 1)))
        return builder.multiple(extent.scale, builder.intrinsic("smax", length, builder.index(0)))

    def _place(self, view: View) -> tuple[Storage, Terms]:
        """Where the current element of `view` is. An axis whose loop is not open stands at 0."""
        number = len(self._arrays)
        name = string.ascii_lowercase[number] if number < 8 else f"a{number}"
        name = self._arrays.setdefault((view.buffer, view.offset, view.moving), name)
        self.arguments[name] = view
        terms = [(index, view.strides[axis]) for axis, index in self._indices.items()]
        if view.lookup is not None:
            builder, index = self.builder, self.integer(self._read(view.lookup.index))
            below = builder.compare("icmp slt", index, builder.index(0))
            above = builder.compare("icmp sge", index, builder.index(view.lookup.bound))
            builder.fail_if(builder.binary("or", below, above), INDEX_OUT_OF_RANGE)
            terms.append((index, view.lookup.stride))
        return self._storage_of(view.buffer)._replace(array=name, start=0), terms

    def _read(self, operand: Operand) -> Element:
        if isinstance(operand, Constant):
            return self.arithmetic(operand.control).constant(operand.value)
        return self.load(*self._place(operand))

    def _write(self, view: View, value: Element, accumulate: bool = False) -> None:
        storage, terms = self._place(view)
        if accumulate:
            value = self.arithmetic(view.buffer.control).add(self.load(storage, terms), value)
        self.store(storage, value, terms)

    def _entry(self, step: Map, values: dict[Node, Element]) -> None:
        for view, value in written(step, self._read, self.emit, values):
            self._write(view, value, step.accumulate)

    def _reduce(self, step: Reduce) -> None:
        facts, builder = step.result.buffer.facts, self.builder
        arithmetic = self.arithmetic(step.result.buffer.control)

        def stored(element: Element) -> list[Value]:
            return [part or arithmetic.zero_word() for part, fact in zip(element, facts) if fact != ZERO]

        with self._loops(range(step.kept)):
            start = arithmetic.zero
            if step.op == "max":
                first = self._read(step.operands[0])
                start = arithmetic.maximum(first, first)
            variables = [builder.variable(part) for part in stored(start)]
            supply = iter(variables)
            total = tuple(None if fact == ZERO else next(supply) for fact in facts)
            with self._loops(range(step.kept, len(step.extents))):
                builder.assign(variables, stored(self._with_term(step, total)))
            self._finish(step, total)

    def _reduce_by_rows(self, step: Reduce, axis: int) -> None:
        """A row of totals along `axis` grows together, so that the innermost loop reads memory in order."""
        strides = tuple(int(own == axis) for own in range(len(step.extents)))
        row = View(self._spare(step.extents[axis].size, step.result.buffer.facts), strides)
        with self._loops([own for own in range(step.kept) if own != axis]):
            with self._loops([axis]):
                self._write(row, self.ring.zero)
            with self._loops([*range(step.kept, len(step.extents)), axis]):
                self._write(row, self._with_term(step, self._read(row)))
            with self._loops([axis]):
                self._finish(step, self._read(row))

    def _with_term(self, step: Reduce, total: Element) -> Element:
        arithmetic = self.arithmetic(step.result.buffer.control)
        first, *others = map(self._read, step.operands)
        if step.op == "contract":
            return arithmetic.fma(first, others[0], total)
        return (arithmetic.add if step.op == "sum" else arithmetic.maximum)(total, first)

    def _finish(self, step: Reduce, total: Element) -> None:
        if step.epilogue is None:
            self._write(step.result, total)
        else:
            self._entry(step.epilogue[1], {step.epilogue[0]: total})


def _row_axis(step: Reduce) -> int | None:
    """An axis of the result along which the operands lie in order, if they do not along the terms."""
    views = [operand for operand in step.operands if isinstance(operand, View)]

    def is_in_order(axis: int) -> bool:
        return step.extents[axis].size >= _SHORTEST_ROW and all(view.strides[axis] <= 1 for view in views)

    last = len(step.extents) - 1
    if step.op == "max" or step.result.buffer.control or last < step.kept or is_in_order(last):
        return None
    return next((axis for axis in reversed(range(step.kept)) if is_in_order(axis)), None)


def _summary(nodes: Sequence[Node]) -> str:
    return ", ".join(dict.fromkeys("a polynomial" if is_polynomial(node) else node.op for node in nodes))
