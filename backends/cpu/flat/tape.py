"""The tape interpreter: generated once for a ring, it runs any tape, a block of points an instruction."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from circuitc.backends.cpu import jit
from circuitc.backends.cpu.builder import LLVMBuilder, Module
from circuitc.backends.cpu.cache import is_builtin
from circuitc.backends.cpu.flat.driver import BlockShape, Slots, body_parameters, module_text
from circuitc.backends.cpu.host import Host, host
from circuitc.backends.rings.builder import WORD_BYTES, Value
from circuitc.backends.tapes.instructions import GATES, decode, opcode
from circuitc.backends.tapes.scheduling import COLUMNS

_CACHE_LINE = 64

# A tape that uses one opcode of a family gets them all, so that most circuits share one interpreter.
_ADDITIVE = frozenset(
    {opcode(name, constants) for name in ("add", "mul") for constants in (0, 2)}
    | {opcode("mul_add", constants) for constants in (0, 2, 4, 6)}
    | {opcode("square"), opcode("copy", 1)}
)
_SUBTRACTIVE = frozenset(
    {opcode(name, constants) for name in ("mul_sub", "sub_mul") for constants in (0, 2, 4, 6)}
    | {opcode("sub", constants) for constants in (0, 1, 2)}
    | {opcode("neg")}
)


def load_interpreter(blocks: BlockShape, opcodes: frozenset[int], prefetch: bool) -> jit.Library:
    if _is_short(blocks):
        opcodes |= _ADDITIVE | (_SUBTRACTIVE if opcodes & _SUBTRACTIVE else frozenset())
    return _load(blocks, opcodes, prefetch, host())


@functools.lru_cache(maxsize=64)
def _load(blocks: BlockShape, opcodes: frozenset[int], prefetch: bool, processor: Host) -> jit.Library:
    def generate() -> tuple[str, dict[str, Any]]:
        return module_text(blocks, lambda module: [_define(module, blocks, sorted(opcodes), prefetch)]), {}

    return jit.load(repr((blocks, sorted(opcodes), prefetch)) if is_builtin(blocks.ring) else None, generate)


def _is_short(blocks: BlockShape) -> bool:
    """Whether the ring's sums and products are a few machine instructions."""
    return blocks.ring.parts * blocks.ring.block == 1


class _SwitchBuilder(LLVMBuilder):
    def switch(self, selector: Value, cases: Sequence[int]) -> Iterator[int]:
        """Yields each case while its code is being written. The selector must be one of them."""
        after, never = self.fresh("after"), self.fresh("never")
        labels = [self.fresh("case") for _ in cases]
        targets = " ".join(f"{selector.word} {case}, label %{label}" for case, label in zip(cases, labels))
        self.line(f"switch {selector}, label %{never} [{targets}]")
        for case, label in zip(cases, labels):
            self.label(label)
            with self._scope():
                yield case
            self.line(f"br label %{after}")
        self.label(never)
        self.line("unreachable")
        self.label(after)


def _define(module: Module, blocks: BlockShape, opcodes: Sequence[int], prefetch: bool) -> str:
    builder, ring = _SwitchBuilder(module), blocks.ring
    arena, code, length, constants = body_parameters(builder)
    slots = Slots(blocks, builder)

    def address(row: Value, column: int, constant: bool = False) -> Value:
        number = builder.cast("zext", builder.load(builder.offset(row, "i32", column), "i32"), "i64")
        base, words = (constants, ring.parts * ring.block) if constant else (arena, blocks.slot_words)
        return builder.offset(base, ring.word, builder.times(number, words))

    with builder.loop(0, length, carried=[code]) as loop:
        (row,) = loop.values
        if prefetch:
            ahead = address(row, 5)
            hints = [builder.const("i32", hint) for hint in (0, 3, 1)]  # to read, into every cache, data
            for start in range(0, blocks.slot_words * WORD_BYTES[ring.word], _CACHE_LINE):
                line = builder.offset(ahead, "i8", start)
                builder.line(builder.declare("void", "llvm.prefetch.p0", [line, *hints]))
        for case in builder.switch(builder.load(row, "i32"), opcodes):
            instruction, fixed = decode(case)
            result = address(row, 1)
            sources = [address(row, 2 + n, constant) for n, constant in enumerate(fixed)]
            shared = [slots.load(source, True) if own else None for source, own in zip(sources, fixed)]
            for lane in _lanes(builder, blocks, unroll=_is_short(blocks) and instruction.name not in GATES):
                operands = [
                    element or slots.load(builder.offset(source, ring.word, lane))
                    for element, source in zip(shared, sources)
                ]
                slots.store(
                    instruction.emit(slots.arithmetic, *operands), builder.offset(result, ring.word, lane)
                )
        loop.values = [builder.offset(row, "i32", COLUMNS)]
    return module.define("tape", builder)


def _lanes(builder: LLVMBuilder, blocks: BlockShape, unroll: bool) -> Iterator[Value | int]:
    """The first lane of each vector of a block."""
    if unroll:
        yield from range(0, blocks.lanes, blocks.width)
    else:
        with builder.loop(0, blocks.lanes, blocks.width) as loop:
            yield loop.index
