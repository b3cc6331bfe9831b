"""The compiled tier: a tape as straight-line vector code, in functions short enough to compile quickly."""

from collections.abc import Sequence

from circuitc.backends.cpu import jit
from circuitc.backends.cpu.builder import LLVMBuilder, Module
from circuitc.backends.cpu.flat.driver import BlockShape, Slots, body_parameters, module_text
from circuitc.backends.cpu.flat.instructions import decode
from circuitc.backends.cpu.flat.scheduling import Tape
from circuitc.backends.rings.base import Element
from circuitc.backends.rings.builder import WORD_BYTES, Value

CHUNK = 250  # instructions in a function, for one-word rings; more compile slower and run no faster


class _InOrderBuilder(LLVMBuilder):
    """The tape's order is already good. Volatile accesses spare LLVM its quadratic search for another."""

    def load(self, pointer: Value, word: str, width: int = 1, mask: Value | None = None) -> Value:
        assert mask is None
        kind = Value("", word, width).type
        return self.effect(f"load volatile {kind}, {pointer}, align {WORD_BYTES[word]}", word, width)

    def store(self, value: Value, pointer: Value, mask: Value | None = None) -> None:
        assert mask is None
        self.line(f"store volatile {value}, {pointer}, align {WORD_BYTES[value.word]}")


def load_compiled(blocks: BlockShape, tape: Tape) -> jit.Library:
    text = module_text(blocks, lambda module: _define_chunks(module, blocks, tape))
    return jit.load(None, lambda: (text, {}), optimise=False)


def _define_chunks(module: Module, blocks: BlockShape, tape: Tape) -> list[str]:
    rows = tape.code.tolist()
    length = max(CHUNK // blocks.ring.parts**2, 8)
    needed = set(tape.outputs.tolist())
    names = []
    for start in reversed(range(0, len(rows), length)):
        chunk = rows[start : start + length]
        names.append(_define_chunk(module, blocks, tape, chunk, _escaping(chunk, needed)))
    return names[::-1]


def _escaping(chunk: Sequence[list[int]], needed: set[int]) -> list[bool]:
    """Which results are read after the chunk. Turns `needed` into the slots that are read from it on."""
    later = set(needed)
    escapes = []
    for code, result, *operands in reversed(chunk):
        escapes.append(result in later)
        later.discard(result)
        needed.discard(result)
        needed.update([slot for slot, constant in zip(operands, decode(code)[1]) if not constant])
    return escapes[::-1]


def _define_chunk(
    module: Module, blocks: BlockShape, tape: Tape, chunk: Sequence[list[int]], escapes: Sequence[bool]
) -> str:
    builder = _InOrderBuilder(module)
    arena = body_parameters(builder)[0]
    slots = Slots(blocks, builder)
    held: dict[int, Element] = {}
    constants: dict[int, Element] = {}

    def address(slot: int) -> Value:
        return builder.offset(arena, blocks.ring.word, slot * blocks.slot_words)

    def read(number: int, constant: bool) -> Element:
        if constant:
            if number not in constants:
                constants[number] = slots.arithmetic.constant(tape.constants[number])
            return constants[number]
        if number not in held:
            held[number] = slots.load(address(number))
        return held[number]

    for (code, result, *operands), escaping in zip(chunk, escapes):
        instruction, fixed = decode(code)
        held[result] = instruction.emit(slots.arithmetic, *map(read, operands, fixed))
        if escaping:
            slots.store(held[result], address(result))
    return module.define("chunk", builder)
