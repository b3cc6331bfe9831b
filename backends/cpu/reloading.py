"""Reads a value from memory again at each use, where the registers cannot hold it beside the totals.

Left to itself, LLVM reads it once and spills the totals, which puts a store and a load in their chains.
"""

import contextlib
from collections.abc import Iterator

from circuitc.backends.cpu.builder import LLVMBuilder, Module
from circuitc.backends.rings.builder import WORD_BYTES, Value

_KEPT = 2  # the latest reads serve again, such as the two parts of a complex number


class ReloadingBuilder(LLVMBuilder):
    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._reloads = False
        self._pointers: dict[Value, Value] = {}
        self._latest: dict[Value, Value] = {}

    @contextlib.contextmanager
    def reloading(self, wanted: bool) -> Iterator[None]:
        """A vector that is loaded here is read again at each use, which must come before any store to it."""
        self._reloads = wanted
        yield
        self._reloads = False

    def load(self, pointer: Value, word: str, width: int = 1, mask: Value | None = None) -> Value:
        value = super().load(pointer, word, width, mask)  # LLVM drops it if every use reads again
        if self._reloads and width > 1 and mask is None:
            self._pointers[value] = pointer
        return value

    def widen(self, value: Value, width: int) -> Value:
        """Every operand of arithmetic passes through here."""
        if value not in self._pointers:
            return super().widen(value, width)
        if value not in self._latest:
            text = f"load volatile {value.type}, {self._pointers[value]}, align {WORD_BYTES[value.word]}"
            self._latest[value] = self.effect(text, value.word, value.width)
            self._latest = dict(list(self._latest.items())[-_KEPT:])
        return self._latest[value]
