"""A tape as straight-line code, cut into functions that are short enough to compile quickly."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from circuitc.backends.rings.base import Arithmetic, Element
from circuitc.backends.tapes.instructions import decode
from circuitc.backends.tapes.scheduling import Tape
from circuitc.ir.build import Number


class Chunk(NamedTuple):
    rows: Sequence[list[int]]
    escapes: Sequence[bool]  # for each row, whether its result is read after the chunk
    constants: Sequence[Number]

    def emit(
        self, arithmetic: Arithmetic, load: Callable[[int], Element], store: Callable[[int, Element], None]
    ) -> None:
        """Each slot is loaded at most once, and only the results that escape are stored."""
        held: dict[int, Element] = {}
        constants: dict[int, Element] = {}

        def read(number: int, constant: bool) -> Element:
            if constant:
                if number not in constants:
                    constants[number] = arithmetic.constant(self.constants[number])
                return constants[number]
            if number not in held:
                held[number] = load(number)
            return held[number]

        for (code, result, *operands), escaping in zip(self.rows, self.escapes):
            instruction, fixed = decode(code)
            held[result] = instruction.emit(arithmetic, *map(read, operands, fixed))
            if escaping:
                store(result, held[result])


def chunks_of(tape: Tape, length: int) -> list[Chunk]:
    rows, needed = tape.code.tolist(), set(tape.outputs.tolist())
    pieces = [rows[start : start + length] for start in range(0, len(rows), length)]
    return [Chunk(piece, _escaping(piece, needed), tape.constants) for piece in reversed(pieces)][::-1]


def _escaping(rows: Sequence[list[int]], needed: set[int]) -> list[bool]:
    """Which results are read after these rows. Turns `needed` into the slots that are read from them on."""
    later = set(needed)
    escapes = []
    for code, result, *operands in reversed(rows):
        escapes.append(result in later)
        later.discard(result)
        needed.discard(result)
        needed.update([slot for slot, constant in zip(operands, decode(code)[1]) if not constant])
    return escapes[::-1]
