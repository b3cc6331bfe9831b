"""Splits an element-wise series kernel into what the lanes share and what they do not.

A gate's Taylor coefficients come from the constant term alone, through a long chain of scalar work
that would stall the vector unit at every element. So the body is emitted twice. The first stage keeps
only the shared work, vectorised along the tensor's axis, and leaves on the stack whatever the lanes
need. The second keeps only the lanes' work. The two kinds of value are told apart by their widths.
"""

import contextlib
from collections.abc import Iterator

from circuitc.backends.cpu.builder import LLVMBuilder, Module
from circuitc.backends.rings.builder import Index, Value

CHUNK = 64  # elements that pass through the first stage before the second begins

_DROPPED = "%dropped"


class StagedBuilder(LLVMBuilder):
    def __init__(self, module: Module, lanes: int) -> None:
        super().__init__(module)
        self.lanes = lanes
        self.shared_width = lanes // 2
        self._dropped_width: int | None = None
        self._position: Index = 0
        self._slots: list[Value] = []
        self._crossed: dict[Value, Value] = {}

    @contextlib.contextmanager
    def stage(self, shared: bool, position: Index) -> Iterator[None]:
        """Emit one stage, for the element at `position` in its chunk."""
        self._dropped_width = self.lanes if shared else self.shared_width
        self._position, self._crossed = position, {}
        with self._scope():
            yield
        self._dropped_width = None

    def effect(self, text: str, word: str, width: int = 1) -> Value:
        if width == self._dropped_width or _DROPPED in text:
            return Value(f"{_DROPPED}{self.fresh()}", word, width)
        return super().effect(text, word, width)

    def store(self, value: Value, pointer: Value, mask: Value | None = None) -> None:
        if value.width != self._dropped_width:
            super().store(value, pointer, mask)

    def widen(self, value: Value, width: int) -> Value:
        if (value.width, width) != (self.shared_width, self.lanes):
            return super().widen(value, width)
        if value not in self._crossed:
            self._crossed[value] = self._hand_over(value, len(self._crossed))
        return self._crossed[value]

    def _hand_over(self, value: Value, number: int) -> Value:
        """Both stages meet the same values in the same order, so a count names the slot."""
        if value.word == "i1":
            return self.cast("trunc", self._hand_over(self.cast("zext", value, "i64"), number), "i1")
        if number == len(self._slots):
            self._slots.append(self.allocate(value.word, CHUNK))
        place = self.offset(self._slots[number], value.word, self._position)
        self.store(value, place)
        if self._dropped_width == self.lanes:
            return self.effect("", value.word, self.lanes)
        return self.widen(self.load(place, value.word), self.lanes)
