"""The scalar instructions, and what each means in a ring's `Arithmetic`."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from circuitc.backends.rings.base import Element
from circuitc.ir.ops import EVALUATED
from circuitc.ir.passes.composite import EXPANSIONS


class Instruction(NamedTuple):
    name: str
    arity: int
    text: str
    emit: Callable[..., Element]  # (arithmetic, *operands)


def _gate(name: str) -> Instruction:
    text = f"{name}({', '.join(['{}'] * EVALUATED[name])})"
    return Instruction(name, EVALUATED[name], text, lambda ring, *operands: ring.evaluate(name, *operands))


GATES = tuple(name for name in EVALUATED if name not in EXPANSIONS)

INSTRUCTIONS = (
    Instruction("add", 2, "{} + {}", lambda ring, a, b: ring.add(a, b)),
    Instruction("sub", 2, "{} - {}", lambda ring, a, b: ring.sub(a, b)),
    Instruction("mul", 2, "{} * {}", lambda ring, a, b: ring.mul(a, b)),
    Instruction("mul_add", 3, "{} * {} + {}", lambda ring, a, b, c: ring.fma(a, b, c)),
    Instruction("mul_sub", 3, "{} * {} - {}", lambda ring, a, b, c: ring.sub(ring.mul(a, b), c)),
    Instruction("sub_mul", 3, "{2} - {0} * {1}", lambda ring, a, b, c: ring.sub(c, ring.mul(a, b))),
    Instruction("square", 1, "{0} * {0}", lambda ring, a: ring.mul(a, a)),
    Instruction("neg", 1, "-{}", lambda ring, a: ring.neg(a)),
    Instruction("copy", 1, "{}", lambda ring, a: a),
    *map(_gate, GATES),
)
NUMBERS = {instruction.name: number for number, instruction in enumerate(INSTRUCTIONS)}
ADD, SUB, MUL, MUL_ADD, MUL_SUB, SUB_MUL, SQUARE, NEG, COPY = range(9)

# Values that no instruction computes.
INPUT, CONSTANT = -1, -2

# An opcode is an instruction's number, then a bit for each operand: whether it is a constant.
CONSTANT_BITS = 3


def opcode(name: str, constants: int = 0) -> int:
    return NUMBERS[name] << CONSTANT_BITS | constants


@functools.cache
def decode(code: int) -> tuple[Instruction, list[bool]]:
    """An opcode's instruction, and which of its operands are constants."""
    instruction = INSTRUCTIONS[code >> CONSTANT_BITS]
    return instruction, [bool(code >> position & 1) for position in range(instruction.arity)]
