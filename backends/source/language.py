"""What differs between the languages that source is written in: spellings, and nothing else.

Types have NumPy's names, such as "float64", "uint32" and "bool".
"""

import abc
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# How tightly an expression holds together. An operand that is looser than its place gets parentheses.
LOOSE, SUM, PRODUCT, UNARY, ATOM = range(5)

# The result of a function that may fail, beside the codes of `backends.status`.
OUTSIDE_GUARD = 3
NOT_REDUCED = 4


class Form(NamedTuple):
    """An expression with numbered gaps, and the tightness that its first and its other operands need."""

    text: str
    tightness: int = ATOM
    first: int = LOOSE
    others: int = LOOSE


def infix(operator: str) -> Form:
    """The languages rank comparisons and bit operations differently, so those never mix unbracketed."""
    text = f"{{0}} {operator} {{1}}"
    if operator in ("+", "-"):
        return Form(text, SUM, SUM, PRODUCT)
    if operator in ("*", "/", "%"):
        return Form(text, PRODUCT, PRODUCT, UNARY)
    return Form(text, LOOSE, UNARY, UNARY)


def call(function: str, arity: int) -> Form:
    return Form(f"{function}({', '.join(f'{{{n}}}' for n in range(arity))})")


def quoted(text: str) -> str:
    """A user's text as a Python string literal, which is also inert in a comment of either language."""
    return '"' + re.sub(r"[^A-Za-z0-9_. \[\](),=+-]", lambda match: _escaped(ord(match[0])), text) + '"'


def _escaped(code: int) -> str:
    return f"\\u{code:04x}" if code < 2**16 else f"\\U{code:08x}"


def listed(items: Iterable[str], indent: str = "") -> str:
    """The items between commas: on one line if they are few, and else on indented lines of their own."""
    items = list(items)
    if sum(len(item) + 2 for item in items) <= 80:
        return ", ".join(items)
    lines = [f"{indent}   "]
    for item in items:
        if len(lines[-1]) + len(item) > 100:
            lines.append(f"{indent}   ")
        lines[-1] += f" {item},"
    return "\n".join(["", *lines])[:-1] + f"\n{indent}"


class Parameter(NamedTuple):
    """A flat array."""

    name: str
    type: str
    is_written: bool = False


class Function(NamedTuple):
    """All of a function but its name, so that equal ones are written once."""

    parameters: tuple[Parameter, ...]
    lines: tuple[str, ...]
    can_fail: bool  # it then returns a fault's code, or 0
    # A "reduction" may add its terms in any order. An "entry" is for users to call.
    role: str = "kernel"
    summary: str = ""


class Language(abc.ABC):
    name: str
    most_operations: int  # beyond this, its compilers take too long
    end = ""  # of a statement
    close: tuple[Form, ...] = ()  # the lines that end a block
    select: Form

    @abc.abstractmethod
    def literal(self, number: float, type: str) -> Form: ...

    @abc.abstractmethod
    def convert(self, type: str) -> Form: ...

    @abc.abstractmethod
    def function(self, name: str, type: str, arity: int) -> Form | None:
        """A function of C's maths library; `quotient`, `remainder` or `high_word`; perhaps an intrinsic."""

    @abc.abstractmethod
    def complex_function(self, name: str) -> Form | None:
        """The complex form of such a function, from a real and an imaginary part."""

    @abc.abstractmethod
    def complex_parts(self) -> tuple[Form, Form]: ...

    @abc.abstractmethod
    def shifted(self, array: str, offset: str) -> str:
        """The array that starts `offset` words into another."""

    def table(self, name: str) -> str:
        """A global array, as an argument."""
        return name

    @abc.abstractmethod
    def declared(self, name: str, type: str) -> str:
        """What stands left of the first assignment to a variable."""

    @abc.abstractmethod
    def loop(self, index: str, step: int) -> Form:
        """The first line of a loop from a start up to a stop."""

    @abc.abstractmethod
    def when(self) -> Form:
        """The first line of a block that runs on a condition."""

    @abc.abstractmethod
    def return_if(self, code: str) -> Form:
        """A line that returns `code` on a condition."""

    @abc.abstractmethod
    def define(self, name: str, function: Function) -> str: ...

    @abc.abstractmethod
    def helpers(self) -> dict[str, str]:
        """The definitions of the functions that forms call, by name."""

    def used_helpers(self, definitions: Sequence[str]) -> list[str]:
        called = set(re.findall(r"\b(\w+)\(", "\n".join(definitions)))
        return [text for name, text in self.helpers().items() if name in called]
