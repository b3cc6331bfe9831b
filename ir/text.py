"""Reading the text form that `str(circuit)` writes. Nothing in the text is ever evaluated."""

import json
import math
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import CircuitError, FormatError, InputError, TraceError
from circuitc.ir.fields import FIELDS, from_fields
from circuitc.ir.guard import Guard, version_1_guard
from circuitc.ir.node import Node, bulk_allocation
from circuitc.ir.ops import NESTED, Type
from circuitc.ir.printing import RESERVED, VERSION

T = TypeVar("T")

MAX_NESTING = 50

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|#.*|[^\s"#()\[\]{},=:]+|\S')
_INTEGER = r"[+-]?(?:0x[0-9a-f]+|[0-9]+)"
_EXACT = re.compile(rf"({_INTEGER})(?:/({_INTEGER}))?")
_TABLE_TYPES: dict[str, tuple[type, ...]] = {
    "int64": (int,),
    "float64": (int, float),
    "complex128": (int, float, complex),
    "object": (int, Fraction, float, complex),
}


def parse(text: str) -> Circuit:
    """The circuit that `text` describes. A mistake raises `FormatError` with its line number.

    Parameters
    ----------
    text : str
        As `str(circuit)` writes it.

    Returns
    -------
    Circuit

    Examples
    --------
    >>> circuit = cc.trace(lambda x: x * x + 1, x=(3,))
    >>> cc.parse(str(circuit)) == circuit
    True
    """
    if not isinstance(text, str):
        raise TraceError(f"parse needs the text of a circuit, not {type(text).__name__}")
    reader = _Reader(text)
    try:
        with bulk_allocation():
            return reader.file()
    except CircuitError as error:
        raise FormatError(f"line {reader.line}: {error}") from None


def _shown(token: str) -> str:
    return repr(token[:40]) if token else "the end of the line"


def _number(token: str) -> build.Number:
    try:
        if exact := _EXACT.fullmatch(token):
            top, *bottom = (int(part, 16 if "x" in part else 10) for part in exact.groups() if part)
            return Fraction(top, *bottom) if bottom else top
        value = complex(token) if token.endswith("j") and token != "j" else float(token)
    except (ValueError, ZeroDivisionError):
        raise InputError(f"{_shown(token)} is neither a number nor defined above") from None
    if "inf" not in token and "inf" in repr(value):
        raise InputError(f"{_shown(token)} is too large for a float; write inf, or an integer")
    return value


class _Reader:
    """Reads one line at a time; `tokens` holds the rest of the current one, last token first."""

    def __init__(self, text: str) -> None:
        self.lines: Iterator[tuple[int, str]] = enumerate(re.split(r"\r\n?|\n", text.lstrip("\ufeff")), 1)
        self.line = 1
        self.version = VERSION
        self.tokens: list[str] = []
        self.bodies: dict[str, Circuit] = {}
        self.nesting: dict[Circuit, int] = {}
        self.values: dict[str, Node] = {}

    def next_line(self) -> bool:
        if self.tokens:
            raise InputError(f"expected the end of the line, got {_shown(self.peek())}")
        for number, line in self.lines:
            self.tokens = _TOKEN.findall(line)[::-1]
            if self.tokens and self.tokens[0][0] == "#":
                del self.tokens[0]
            if self.tokens:
                self.line = number
                return True
        return False

    def need_line(self, what: str) -> None:
        if not self.next_line():
            raise InputError(f"the text ends before {what}")

    def peek(self) -> str:
        return self.tokens[-1] if self.tokens else ""

    def take(self) -> str:
        return self.tokens.pop() if self.tokens else ""

    def accept(self, token: str) -> bool:
        return self.peek() == token and bool(self.take())

    def expect(self, token: str) -> None:
        found = self.take()
        if found != token:
            raise InputError(f"expected {_shown(token)}, got {_shown(found)}")

    def items(self, read: Callable[[], T], end: str) -> list[T]:
        """Items with commas between them, up to and including `end`."""
        found = []
        while self.peek() != end:
            found.append(read())
            if not self.accept(","):
                break
        self.expect(end)
        return found

    def file(self) -> Circuit:
        if not (self.next_line() and self.accept("circuitc")):
            raise InputError("this is not a circuit: its text must start with 'circuitc 1'")
        if (version := self.take()) not in map(str, range(1, VERSION + 1)):
            raise InputError(
                f"the text form has version {_shown(version)}; this circuitc reads 1 to {VERSION}"
            )
        self.version = int(version)
        self.need_line("the circuit")
        while self.accept("body"):
            label = self.take()
            if not label.startswith("@") or label in self.bodies:
                raise InputError(f"a body needs a new label such as @0, got {_shown(label)}")
            self.bodies[label] = self.block()
            self.need_line("the circuit")
        self.expect("circuit")
        circuit = self.block()
        if self.next_line():
            raise InputError(f"expected nothing after the circuit, got {_shown(self.peek())}")
        return circuit

    def block(self) -> Circuit:
        name, self.values = self.name(), {}
        self.expect("(")
        inputs = self.items(self.input, ")")
        guard = self.guard(name, inputs)
        self.expect("{")
        self.need_line("'return'")
        while not self.accept("return"):
            self.statement()
            self.need_line("'return'")
        circuit = Circuit(inputs, self.items(self.operand, ""), name, guard)
        if any(node.op in NESTED for node in circuit.outputs):
            raise InputError("a whole call or scan cannot be returned; read its results with output")
        self.nesting[circuit] = 1 + max((self.nesting[body] for body in circuit.bodies), default=0)
        if self.nesting[circuit] > MAX_NESTING:
            raise InputError(f"bodies are nested more than {MAX_NESTING} deep")
        self.need_line("'}'")
        self.expect("}")
        return circuit

    def guard(self, name: str, inputs: list[Node]) -> Guard | None:
        if self.version == 1:
            return version_1_guard(name, [node.attrs.name for node in inputs])
        if not self.accept("guard"):
            return None
        gate = self.name()
        self.expect("[")
        ends: list[Any] = self.numbers()
        if len(ends) != 2 or not all(type(end) is float for end in ends) or not inputs or inputs[0].control:
            raise InputError("a guard bounds a first input that is no index, as in: guard exp [-1.0, 1.0]")
        return Guard(gate, *ends)

    def name(self) -> str:
        token = self.take()
        if token.startswith('"'):
            try:
                return json.loads(token)
            except ValueError:
                raise InputError(f"{_shown(token)} is not a complete quoted name") from None
        if not token.replace(".", "_").isidentifier() or token[0] == "." or token in RESERVED:
            raise InputError(f"expected a name, got {_shown(token)}; put an unusual name in double quotes")
        return token

    def key(self) -> str:
        """What a value is filed under. The quote keeps an input named "3" apart from the number."""
        return self.take() if self.peek().startswith("%") else '"' + self.name()

    def define(self, key: str, node: Node) -> Node:
        if key in self.values:
            raise InputError(_shown(key.removeprefix('"')) + " is defined twice")
        self.values[key] = node
        return node

    def type_(self) -> Type | None:
        if not self.accept(":"):
            return None
        control = self.accept("index")
        if control and self.peek() != "[":
            return (), True
        self.expect("[")
        shape: list[Any] = self.numbers()
        if not all(type(size) is int and 0 <= size < 2**63 for size in shape):
            raise InputError("a shape is a list of whole numbers")
        return tuple(shape), control

    def numbers(self) -> list[build.Number]:
        return self.items(lambda: _number(self.take()), "]")

    def input(self) -> Node:
        name = self.name()
        shape, control = self.type_() or ((), False)
        return self.define(
            '"' + name, from_fields("input", (), {"name": name, "shape": shape, "index": control})
        )

    def operand(self) -> Node:
        if self.peek().startswith('"'):
            key = self.key()
            if key not in self.values:
                raise InputError(f"{_shown(key[1:])} is not defined above")
            return self.values[key]
        token = self.take()
        if token == "index":
            self.expect("(")
            node = from_fields("const", (), {"value": _number(self.take()), "index": True})
            self.expect(")")
            return node
        if token.startswith("%"):
            known = self.values.get(token)
        else:
            known = self.values.get('"' + token) if token.isidentifier() or "." in token else None
        ambiguous = token in RESERVED or token[:1] in "+-.0123456789"
        return known if known is not None and not ambiguous else build.const(_number(token))

    def field(self) -> Any:
        token = self.take()
        if token == "[":
            return self.numbers()
        if token.startswith("@"):
            if token not in self.bodies:
                raise InputError(f"the body {_shown(token)} is not defined above")
            return self.bodies[token]
        if token in ("true", "false"):
            return token == "true"
        return token if token in _TABLE_TYPES else _number(token)

    def statement(self) -> None:
        key, declared = self.key(), self.type_()
        self.expect("=")
        op = self.take()
        self.expect("(")
        operands: list[Node] = []
        fields: dict[str, Any] = {}

        def argument() -> None:
            if self.tokens[-2:-1] != ["="]:
                operands.append(self.operand())
                return
            name = self.take()
            if name in fields or name not in (("type", "values") if op == "table" else FIELDS.get(op, ())):
                raise InputError(f"{_shown(op)} does not take {_shown(name)} here")
            self.expect("=")
            fields[name] = self.field()

        self.items(argument, ")")
        if op in ("input", "const"):
            raise InputError("inputs are listed after the circuit's name, and constants are written in place")
        node = from_fields(op, operands, _table_fields(declared, fields) if op == "table" else fields)
        if declared not in (None, node.type):
            raise InputError(
                f"{op} gives {'an index of ' * node.control}shape {node.shape}, not what is declared"
            )
        self.define(key, node)


def _table_fields(declared: Type | None, fields: dict[str, Any]) -> dict[str, Any]:
    dtype, values = fields.get("type"), fields.get("values")
    if declared is None or not isinstance(dtype, str) or not isinstance(values, list):
        raise InputError("a table is written as %0: [2] = table(type=float64, values=[0.5, 1.0])")
    shape, control = declared
    if len(values) != math.prod(shape):
        raise InputError(f"{len(values)} values do not fill a table of shape {shape}")
    if not all(isinstance(value, _TABLE_TYPES[dtype]) for value in values):
        raise InputError(f"a value of the table is not of type {dtype}")
    try:
        return {"values": np.array(values, dtype).reshape(shape), "index": control}
    except (OverflowError, ValueError):
        raise InputError(f"the table is too large for {dtype}") from None
