"""Reads a value from memory again at each use, where the registers cannot hold it beside the totals.

Left to itself, LLVM reads it once and spills the totals, which puts a store and a load in their chains.
Volatile loads keep their order, so both operands are read in this way or neither is.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator

from circuitc.backends.cpu.builder import LLVMBuilder, Module
from circuitc.backends.rings.builder import WORD_BYTES, Value

_KEPT = 2  # the latest reads of each operand serve again, such as the two parts of a complex number


class ReloadingBuilder(LLVMBuilder):
    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._operand: int | None = None
        self._origins: dict[Value, tuple[int, Value]] = {}  # the operand that a value is of, and its pointer
        self._latest: dict[int, dict[Value, Value]] = defaultdict(dict)

    @contextlib.contextmanager
    def reloading(self, operand: int | None) -> Iterator[None]:
        """What is loaded here is read where it is used, which must come before any store to it."""
        self._operand = operand
        yield
        self._operand = None

    def load(self, pointer: Value, word: str, width: int = 1, mask: Value | None = None) -> Value:
        value = super().load(pointer, word, width, mask)  # LLVM drops it if every use reads again
        if self._operand is not None and mask is None:
            self._origins[value] = self._operand, pointer
        return value

    def widen(self, value: Value, width: int) -> Value:
        """Every operand of arithmetic passes through here."""
        if width == 1 or value not in self._origins:
            return super().widen(value, width)
        operand, pointer = self._origins[value]
        latest = self._latest[operand]
        if value not in latest:
            text = f"load volatile {value.type}, {pointer}, align {WORD_BYTES[value.word]}"
            latest[value] = self.effect(text, value.word, value.width)
            if len(latest) > _KEPT:
                del latest[next(iter(latest))]
        return super().widen(latest[value], width)
