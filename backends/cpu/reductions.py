"""The loops of a sum, a maximum or a contraction, with a tile of results held in registers."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from circuitc.backends.cpu.blas import as_blas_product, emit_blas
from circuitc.backends.cpu.builder import Module
from circuitc.backends.cpu.frame import Frame, Place, Target
from circuitc.backends.cpu.lapack import emit_solve
from circuitc.backends.cpu.maps import emit_entry
from circuitc.backends.cpu.reloading import ReloadingBuilder
from circuitc.backends.cpu.tiling import choose_tiling
from circuitc.backends.kernels.facts import VARYING, ZERO
from circuitc.backends.kernels.steps import Operand, Reduce, View
from circuitc.backends.memory import ALIGNMENT
from circuitc.backends.rings.base import Element
from circuitc.backends.rings.builder import Index, Value


def emit_reduce(kernel: Reduce, target: Target, module: Module) -> Frame:
    builder = ReloadingBuilder(module)
    frame = Frame(kernel, target, builder)
    if kernel.op == "solve":
        emit_solve(kernel, frame)
    elif product := as_blas_product(kernel, target):
        emit_blas(kernel, frame, product)
    else:
        _Reduction(kernel, frame, builder).emit()
    return frame


class _Reduction:
    def __init__(self, kernel: Reduce, frame: Frame, builder: ReloadingBuilder) -> None:
        self.kernel = kernel
        self.frame = frame
        self.builder = builder
        self.arithmetic = frame.arithmetic(kernel.result.buffer.control)
        self.tiling = choose_tiling(kernel, frame)
        # The operand with fewer entries in a tile goes last, where the ring shares work on it.
        self.operands = sorted(kernel.operands, key=lambda operand: -self._entries_in_tile(operand))
        self.inner_range: tuple[Index, Index | None] = (0, None)
        self.term_range: tuple[Value, Value] | None = None

    def _entries_in_tile(self, operand: Operand) -> int:
        tiles = self.tiling.tiles.items()
        return math.prod(size for axis, size in tiles if isinstance(operand, View) and operand.strides[axis])

    def emit(self) -> None:
        order, block, builder = self.tiling.order, self.tiling.block, self.builder
        if self.tiling.term_block:
            count = builder.index(self.frame.counts[self.kernel.kept])
            with builder.loop(0, count, self.tiling.term_block) as loop:
                end = builder.index(builder.plus(loop.index, self.tiling.term_block))
                self.term_range = loop.index, builder.intrinsic("smin", end, count)
                self._results(order, self.frame.origin, {})
            return
        if block is None:
            self._results(order, self.frame.origin, {})
            return
        count = builder.index(self.frame.counts[order[-1]])
        with builder.loop(0, count, block) as loop:
            self.inner_range = (
                loop.index,
                builder.intrinsic("smin", builder.index(builder.plus(loop.index, block)), count),
            )
            self._results(order, self.frame.origin, {})

    def _results(self, axes: Sequence[int], point: Place, shifts: dict[int, range]) -> None:
        """Loop over the result's `axes`. `shifts` are the tile's offsets along those already entered."""
        if not axes:
            self._tile(point, shifts)
            return
        frame, axis = self.frame, axes[0]
        width = self.tiling.width if axis == self.tiling.vector_axis else 1
        step = self.tiling.tiles.get(axis, 1) * width
        start, stop = self.inner_range if len(axes) == 1 else (0, None)
        if step == width > 1:
            spans = [(begin, end, width, masked) for begin, end, masked in frame.vector_spans(axis, width)]
        else:
            whole, stop = frame.spans(axis, step, start, stop)
            spans = [(start, whole, step, False)] + [(whole, stop, width, width > 1)] * (whole != stop)
        for begin, end, stride, masked in spans:
            with self.builder.loop(begin, end, stride) as loop:
                frame.poll([*axes[1:], *range(self.kernel.kept, len(self.kernel.extents))])
                inner = (
                    frame.vector_at(point, axis, loop.index, width, masked)
                    if width > 1
                    else point.at(axis, loop.index)
                )
                self._results(axes[1:], inner, {**shifts, axis: range(0, stride, width)})

    def _tile(self, point: Place, shifts: dict[int, range]) -> None:
        kernel, frame = self.kernel, self.frame
        # The axis with fewer steps varies fastest, so that its operand is the one held in registers.
        axes = sorted(shifts, key=lambda axis: -len(shifts[axis]))
        places = [dict(zip(axes, offsets)) for offsets in itertools.product(*(shifts[axis] for axis in axes))]
        initial: Element = (None,) * len(self.tiling.total)
        if kernel.op == "max":
            first = frame.read(kernel.operands[0], point)
            initial = self.arithmetic.maximum(first, first)
        terms = sorted(
            range(kernel.kept, len(kernel.extents)), key=lambda axis: axis == self.tiling.vector_axis
        )
        for place in places:
            self._prefetch(_moved(point, place))
        totals = self._terms(terms, point, places, [self._held(initial)] * len(places))
        for place, total in zip(places, totals):
            if self.tiling.own_form:
                total = self.arithmetic.settle(total)
            if self.tiling.vector_axis in terms:
                total = self._across_lanes(total)
            if self.term_range:
                is_first = self.builder.compare("icmp eq", self.term_range[0], self.builder.index(0))
                so_far = self.arithmetic.add(frame.read(kernel.result, _moved(point, place)), total)
                total = self.arithmetic.choose(is_first, total, so_far)
            if kernel.shared:
                shared = frame.read(kernel.shared, _moved(point, place))
                total = tuple(first or second for first, second in zip(shared, total))
            if kernel.epilogue is None:
                frame.write(kernel.result, _moved(point, place), total)
            else:
                node, finish = kernel.epilogue
                emit_entry(finish, frame, _moved(point, place), {node: total})

    def _prefetch(self, point: Place) -> None:
        """What the epilogue will read, such as a weight to update, arrives while the terms are summed."""
        reads = self.kernel.epilogue[1].reads.values() if self.kernel.epilogue else ()
        vectors_in_line = max(ALIGNMENT // self.builder.vector_bytes, 1)
        for view in reads:
            if isinstance(view, View) and view.lookup is None and VARYING in view.facts:
                parts = [own for fact, own in self.frame.addresses(view, point) if own and fact == VARYING]
                for address in parts[::vectors_in_line]:
                    self.builder.prefetch(address)

    def _held(self, element: Element) -> Element:
        """An accumulator: every part that the total has, at the width that it has inside the loop."""
        target, result = self.frame.target, self.kernel.result
        uniform_width = self.tiling.width * target.word(result)[1]
        zero = self.arithmetic.zero_word()
        return tuple(
            None
            if fact == ZERO
            else self.builder.widen(part or zero, target.lanes if fact == VARYING else uniform_width)
            for part, fact in zip(element, self.tiling.total)
        )

    def _terms(
        self, axes: Sequence[int], point: Place, places: list[dict[int, int]], totals: list[Element]
    ) -> list[Element]:
        if not axes:
            return self._accumulate(point, places, totals)
        frame, axis = self.frame, axes[0]
        width = self.tiling.width if axis == self.tiling.vector_axis else 1
        run = self.term_range if axis == self.kernel.kept else None
        spans = [(*run, False)] if run else frame.vector_spans(axis, width)
        for start, stop, masked in spans:
            with self.builder.loop(start, stop, width, _flat(totals)) as loop:
                if axes[1:]:
                    frame.poll(axes[1:])
                inner = (
                    frame.vector_at(point, axis, loop.index, width, masked)
                    if width > 1
                    else point.at(axis, loop.index)
                )
                following = _flat(self._terms(axes[1:], inner, places, _like(totals, loop.values)))
                if masked and inner.mask is not None:
                    following = [
                        self.builder.select(inner.mask, new, old) for new, old in zip(following, loop.values)
                    ]
                loop.values = following
            totals = _like(totals, loop.values)
        return totals

    def _accumulate(self, point: Place, places: list[dict[int, int]], totals: list[Element]) -> list[Element]:
        loaded: dict[tuple, Element] = {}
        following = []
        for place, total in zip(places, totals):
            values = []
            for position, operand in enumerate(self.operands):
                own = {
                    axis: n
                    for axis, n in place.items()
                    if isinstance(operand, View) and operand.strides[axis]
                }
                key = (operand, *own.items())
                if key not in loaded:
                    with self.builder.reloading(position if self.tiling.reloads else None):
                        loaded[key] = self.frame.read(operand, _moved(point, own))
                values.append(loaded[key])
            if self.kernel.op == "contract":
                following.append(self._with_product(values[0], values[1], total))
            else:
                following.append(self._held(self._combine(total, values[0])))
        return following

    def _with_product(self, left: Element, right: Element, total: Element) -> Element:
        step = self.arithmetic.accumulate if self.tiling.own_form else self.arithmetic.fma
        apart = self.tiling.apart
        chained = tuple(None if n in apart else part for n, part in enumerate(total))
        following = self._held(step(left, right, chained))
        if not apart:
            return following
        waiting = tuple(part if n in apart else None for n, part in enumerate(total))
        return self.arithmetic.add(waiting, following)

    def _combine(self, left: Element, right: Element) -> Element:
        return (self.arithmetic.maximum if self.kernel.op == "max" else self.arithmetic.add)(left, right)

    def _across_lanes(self, total: Element) -> Element:
        width = self.tiling.width
        while width > 1:
            halves = range(width // 2), range(width // 2, width)
            total = self._combine(
                *(tuple(part and self.builder.shuffle(part, half) for part in total) for half in halves)
            )
            width //= 2
        return total


def _moved(point: Place, place: dict[int, int]) -> Place:
    return replace(point, shifts=tuple(place.get(axis, 0) for axis in range(len(point.shifts))))


def _flat(elements: Sequence[Element]) -> list[Value]:
    return [part for element in elements for part in element if part is not None]


def _like(elements: Sequence[Element], values: Sequence[Value]) -> list[Element]:
    supply = iter(values)
    return [tuple(part and next(supply) for part in element) for element in elements]
