"""From one operation a statement to lines for people: dead values go, and values used once move inline."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from circuitc.backends.source.language import ATOM, Form, Language

MEMORY = "memory"  # stands for every array, since any two may overlap
ARRAY = "array"  # the type of an argument that is always written in its place
_LONGEST_INLINE = 60


@dataclass(frozen=True)
class Statement:
    """With a `result` it defines a value and has no other effect. Without, `form` is a whole line."""

    form: Form
    operands: tuple[str | Form, ...]  # the names of values and variables, or literals
    depth: int
    result: str | None = None
    type: str = ""
    reads: frozenset[str] = frozenset()  # what may change later: variables, or MEMORY
    writes: str | None = None


class _Expression(NamedTuple):
    text: str
    tightness: int
    reads: frozenset[str]
    line: int  # where it is defined, unless it moves


def render(statements: Sequence[Statement], language: Language) -> list[str]:
    live, uses = _live(statements)
    lines: list[tuple[Statement, str] | None] = []
    movable: dict[str, _Expression] = {}
    for statement in live:
        if lines and statement.depth != live[len(lines) - 1].depth:
            movable.clear()
        texts, reads = [], statement.reads
        for position, operand in enumerate(statement.operands):
            if isinstance(operand, Form):
                text, tightness = operand.text, operand.tightness
            elif operand in movable:
                text, tightness, own, line = movable.pop(operand)
                lines[line], reads = None, reads | own
            else:
                text, tightness = operand, ATOM
            needed = statement.form.others if position else statement.form.first
            texts.append(text if tightness >= needed else f"({text})")
        text = statement.form.text.format(*texts)
        is_short = len(text) <= _LONGEST_INLINE or statement.type == ARRAY
        if statement.result and uses[statement.result] == 1 and is_short:
            movable[statement.result] = _Expression(text, statement.form.tightness, reads, len(lines))
        if statement.writes:
            movable = {name: own for name, own in movable.items() if statement.writes not in own.reads}
        lines.append((statement, text))
    return [_line(*line, language) for line in lines if line]


def _live(statements: Sequence[Statement]) -> tuple[list[Statement], Counter[str | Form]]:
    live, uses = [], Counter[str | Form]()
    for statement in reversed(statements):
        if statement.result is None or uses[statement.result]:
            live.append(statement)
            uses.update(statement.operands)
    return live[::-1], uses


def _line(statement: Statement, text: str, language: Language) -> str:
    if statement.result:
        text = f"{language.declared(statement.result, statement.type)} = {text}{language.end}"
    return "    " * statement.depth + text
