"""The compiled tier: a tape as straight-line vector code, in functions short enough to compile quickly."""

from circuitc.backends.cpu import jit
from circuitc.backends.cpu.builder import LLVMBuilder, Module
from circuitc.backends.cpu.flat.driver import BlockShape, Slots, body_parameters, module_text
from circuitc.backends.rings.builder import WORD_BYTES, Value
from circuitc.backends.tapes.chunks import Chunk, chunks_of
from circuitc.backends.tapes.scheduling import Tape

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
    length = max(CHUNK // blocks.ring.parts**2, 8)
    return [_define_chunk(module, blocks, chunk) for chunk in chunks_of(tape, length)]


def _define_chunk(module: Module, blocks: BlockShape, chunk: Chunk) -> str:
    builder = _InOrderBuilder(module)
    arena = body_parameters(builder)[0]
    slots = Slots(blocks, builder)

    def address(slot: int) -> Value:
        return builder.offset(arena, blocks.ring.word, slot * blocks.slot_words)

    chunk.emit(
        slots.arithmetic,
        load=lambda slot: slots.load(address(slot)),
        store=lambda slot, element: slots.store(element, address(slot)),
    )
    return module.define("chunk", builder)
