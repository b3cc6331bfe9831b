"""One kernel's function: its parameters, its loops, and how it reads and writes elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from circuitc.backends.cpu.builder import LLVMBuilder
from circuitc.backends.cpu.host import Host
from circuitc.backends.kernels.elementwise import Emitter
from circuitc.backends.kernels.facts import UNIFORM, VARYING, ZERO
from circuitc.backends.kernels.steps import (
    Constant,
    Extent,
    Map,
    Operand,
    Reduce,
    View,
    operands_of,
    views_in,
)
from circuitc.backends.rings.base import Element, Ring
from circuitc.backends.rings.builder import WORD_BYTES, Index, Value
from circuitc.backends.status import INDEX_OUT_OF_RANGE

_LONG_KERNEL = 2**28  # operations
_LONG_TURN = 2**8


@dataclass(frozen=True)
class Target:
    """What code is generated for."""

    ring: Ring
    lanes: int
    host: Host

    def word(self, view: View) -> tuple[str, int]:
        """The LLVM type of a view's words, and how many make one uniform part."""
        return ("i64", 1) if view.buffer.control else (self.ring.word, self.ring.block)

    def element_words(self, view: View, fact: int) -> int:
        """The distance between neighbouring elements in the uniform or the varying region."""
        return self.word(view)[1] if fact == UNIFORM else view.facts.count(VARYING) * self.lanes


@dataclass(frozen=True)
class Place:
    """A place in a kernel's loops. It covers `width` neighbouring indices along `axis`, less any masked off.

    Each index is a loop variable plus a constant, kept apart so that the constant folds into the address.
    """

    indices: tuple[Index, ...]
    shifts: tuple[int, ...]
    axis: int | None = None
    width: int = 1
    mask: Value | None = None

    def at(self, axis: int, index: Index) -> Place:
        return replace(self, indices=(*self.indices[:axis], index, *self.indices[axis + 1 :]))


class Frame(Emitter):
    builder: LLVMBuilder

    def __init__(self, kernel: Map | Reduce, target: Target, builder: LLVMBuilder) -> None:
        super().__init__(target.ring, builder)
        self.target = target
        self.extents = kernel.extents
        self._cost = len(kernel.nodes) + 1 if isinstance(kernel, Map) else 1
        self.origin = Place((0,) * len(kernel.extents), (0,) * len(kernel.extents))
        # Pointers and lengths are parameters, so that nodes of the same form share one function.
        self.arguments: list[tuple[View, int] | Extent] = []
        self._pointers: dict[tuple[View, int], Value] = {}
        views = list(views_in(operands_of(kernel)))
        for key in dict.fromkeys((view, fact) for view in views for fact in (UNIFORM, VARYING)):
            if key[1] in key[0].facts:
                self._pointers[key] = self.builder.parameter("ptr")
                self.arguments.append(key)
        self.counts: list[Index] = []
        for extent in kernel.extents:
            self.counts.append(extent.size if extent.limit is None else self.builder.parameter("i64"))
            self.arguments += [] if extent.limit is None else [extent]
        lanes_used = target.ring.block > 1 or any(VARYING in view.facts for view in views)
        # Where the lanes are idle, they can run along a tensor axis.
        self.free_width = 1 if lanes_used else target.host.vector_bytes // WORD_BYTES[target.ring.word]

    def width_along(self, axis: int) -> int:
        return min(self.free_width, 1 << max(self.extents[axis].size - 1, 0).bit_length())

    def pointer(self, view: View, fact: int = UNIFORM) -> Value:
        return self._pointers[view, fact]

    # Loops

    def spans(self, axis: int, step: int, start: Index = 0, stop: Index | None = None) -> tuple[Index, Index]:
        """Where the whole steps end on `axis`, and where it ends."""
        stop = self.counts[axis] if stop is None else stop
        if isinstance(stop, int) and isinstance(start, int):
            return stop - (stop - start) % step, stop
        extent, builder = self.extents[axis], self.builder
        if step == 1 or (extent.size if extent.limit is None else extent.scale) % step == 0:
            return stop, stop
        left = builder.binary("urem", builder.index(stop), builder.index(step))
        return builder.binary("sub", builder.index(stop), left), stop

    def vector_at(self, point: Place, axis: int, index: Index, width: int, masked: bool) -> Place:
        mask = None
        if masked:
            builder = self.builder
            numbers = Value(f"<{', '.join(f'i32 {lane}' for lane in range(width))}>", "i32", width)
            left = builder.binary("sub", builder.index(self.counts[axis]), builder.index(index))
            left = builder.intrinsic("smin", left, builder.index(width))
            mask = builder.compare("icmp slt", numbers, builder.cast("trunc", left, "i32"))
        return replace(point.at(axis, index), axis=axis, width=width, mask=mask)

    def vector_spans(self, axis: int, width: int) -> Iterator[tuple[Index, Index, bool]]:
        """Ranges that cover `axis` in vectors, and whether each needs a mask. A short axis gets one range."""
        whole, stop = self.spans(axis, width)
        if whole != stop and self.extents[axis].size <= 4 * width:
            yield 0, stop, True
            return
        yield 0, whole, False
        if whole != stop:
            yield whole, stop, True

    def poll(self, inner_axes: Iterable[int]) -> None:
        """In a kernel that runs long, let Ctrl-C end it at this turn of a loop around `inner_axes`."""
        cost = (self.target.ring.parts * self.target.ring.block) ** 2 * self._cost
        turn = math.prod(self.extents[axis].size for axis in inner_axes)
        if (
            math.prod(extent.size for extent in self.extents) * cost > _LONG_KERNEL
            and turn * cost > _LONG_TURN
        ):
            self.builder.return_if(self.builder.is_cancelled())

    def nest(self, axes: Sequence[int], point: Place, body: Callable[[Place], None]) -> None:
        if not axes:
            body(point)
            return
        with self.builder.loop(0, self.counts[axes[0]]) as loop:
            self.poll(range(axes[0] + 1, len(self.extents)))
            self.nest(axes[1:], point.at(axes[0], loop.index), body)

    # Memory

    def addresses(self, view: View, point: Place) -> Iterator[tuple[int, Value | None]]:
        """For each part, its fact and where it is."""
        builder, (word, block) = self.builder, self.target.word(view)
        element: Index = 0
        for index, stride in zip(point.indices, view.strides):
            element = builder.plus(element, builder.times(index, stride))
        if view.lookup is not None:
            index = self.integer(self.read(view.lookup.index, point))
            outside = builder.compare("icmp uge", index, builder.index(view.lookup.bound))
            builder.fail_if(outside, INDEX_OUT_OF_RANGE)
            safe = builder.select(outside, builder.index(0), index)
            element = builder.plus(element, builder.times(safe, view.lookup.stride))
        shift = sum(shift * stride for shift, stride in zip(point.shifts, view.strides))
        for part, fact in enumerate(view.facts):
            if fact == ZERO:
                yield fact, None
                continue
            words = self.target.element_words(view, fact)
            spacing = view.buffer.size * block if fact == UNIFORM else self.target.lanes
            base = builder.offset(self.pointer(view, fact), word, builder.times(element, words))
            yield (
                fact,
                builder.offset(base, word, shift * words + view.facts[:part].count(fact) * spacing),
            )

    def read(self, operand: Operand, point: Place) -> Element:
        if isinstance(operand, Constant):
            return self.arithmetic(operand.control).constant(operand.value)
        word, block = self.target.word(operand)
        stride = 0 if point.axis is None else operand.strides[point.axis]

        def load(fact: int, address: Value) -> Value:
            if stride == 0 or fact == VARYING:
                return self.builder.load(address, word, self.target.lanes if fact == VARYING else block)
            if stride == 1:
                return self.builder.load(address, word, point.width, point.mask)
            return self.builder.load_strided(address, word, point.width, stride, point.mask)

        return tuple(address and load(fact, address) for fact, address in self.addresses(operand, point))

    def write(self, view: View, point: Place, element: Element) -> None:
        zero = self.arithmetic(view.buffer.control).zero_word()
        for (fact, address), part in zip(self.addresses(view, point), element):
            if address is not None:
                width = self.target.lanes if fact == VARYING else point.width * self.target.word(view)[1]
                self.builder.store(self.builder.widen(part or zero, width), address, point.mask)
