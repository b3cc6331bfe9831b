"""The builder protocol, writing the statements of one function in Numba's Python or in C.

Rings ask for LLVM's instructions, whose integers have no sign. Here a value has a type, with or without
one, and is converted where an instruction needs the other.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NoReturn

import numpy as np

from circuitc.backends.rings.builder import Index, LoopState, Value
from circuitc.backends.source.language import ATOM, PRODUCT, SUM, UNARY, Form, Language, infix
from circuitc.backends.source.statements import ARRAY, MEMORY, Statement, render
from circuitc.ir.errors import UnsupportedError

TYPES = {"double": "float64", "float": "float32", "i64": "uint64", "i32": "uint32", "i1": "bool"}
_SIGNED = {"i64": "int64", "i32": "int32"}

_OPERATORS = {
    "fadd": "+",
    "fsub": "-",
    "fmul": "*",
    "fdiv": "/",
    "add": "+",
    "sub": "-",
    "mul": "*",
    "urem": "%",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shl": "<<",
    "lshr": ">>",
    "ashr": ">>",
}
_DIVISIONS = {"sdiv": "quotient", "srem": "remainder"}
_ORDERS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_RELATIONS = {
    "icmp eq": "==",
    "icmp ne": "!=",
    "fcmp oeq": "==",
    "fcmp une": "!=",
    **{f"{kind}{name}": sign for kind in ("icmp u", "icmp s", "fcmp o") for name, sign in _ORDERS.items()},
}
# The comparison under which each of these gives its first operand. A NaN is passed on.
_EXTREMES = {
    "umin": "icmp ult",
    "umax": "icmp ugt",
    "smin": "icmp slt",
    "smax": "icmp sgt",
    "minimum": "fcmp olt",
    "maximum": "fcmp ogt",
}
# The types that each cast reads and gives: with a sign or without.
_CASTS = {
    **dict.fromkeys(["zext", "trunc", "uitofp", "fptoui", "fpext", "fptrunc"], False),
    **dict.fromkeys(["sext", "sitofp", "fptosi"], True),
}
_MULTIPLY_ADD = "fmuladd"


class SourceBuilder:
    """Every value is a scalar. A fault returns its code from the function at once."""

    def __init__(self, language: Language) -> None:
        self.language = language
        self.can_fail = False
        self._statements: list[Statement] = []
        self._depth = 0
        self._numbers = itertools.count(1)
        self._types: dict[str, str] = {}
        self._literals: dict[str, float] = {}
        self._variables: set[str] = set()
        self._wide: dict[str, tuple[Value, Value | None]] = {}  # 128-bit values, as a low and a high word
        self._known: dict[tuple, Value] = {}
        self._epoch = 0  # loads are shared within one

    def lines(self) -> tuple[str, ...]:
        return tuple(render(self._statements, self.language))

    def fresh(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._numbers)}"

    # Statements

    def named(self, name: str, word: str, type: str) -> Value:
        """A value that the surrounding text defines, such as a parameter."""
        self._types[name] = type
        return Value(name, word)

    def _type(self, value: Value) -> str:
        return self._types.get(value.name) or TYPES[value.word]

    def _as(self, value: Value, type: str) -> str | Form:
        """An operand of this type. A literal is simply written in it."""
        if value.name in self._literals:
            number = self._literals[value.name]
            if type.startswith("int") and number >= 2 ** (np.iinfo(type).bits - 1):
                number -= 2 ** np.iinfo(type).bits
            return self.language.literal(number, type)
        if self._type(value) == type:
            return value.name
        return self._pure(self.language.convert(type), [value.name], value.word, type).name

    def _pure(
        self, form: Form, operands: Sequence[str | Form], word: str, type: str, loads: bool = False
    ) -> Value:
        key = (form, *operands, type, loads and self._epoch + 1)
        if key not in self._known:
            value = self._known[key] = self.named(self.fresh(), word, type)
            reads = frozenset(
                [name for name in operands if name in self._variables] + ([MEMORY] if loads else [])
            )
            self._statements.append(Statement(form, tuple(operands), self._depth, value.name, type, reads))
        return self._known[key]

    def _apply(self, form: Form, type: str, *values: Value) -> Value:
        return self._pure(form, [self._as(value, type) for value in values], values[0].word, type)

    def line(self, text: str, *operands: str | Form, writes: str | None = None) -> None:
        self._statements.append(Statement(Form(text), operands, self._depth, writes=writes))

    def _refuse(self, operation: str) -> NoReturn:
        raise UnsupportedError(
            f'{self.language.name} source has no {operation}; cc.compile(circuit, ring, tier="tensor") has it'
        )

    # Values

    def const(self, word: str, number: float) -> Value:
        if word in ("double", "float"):
            with np.errstate(over="ignore"):
                number = float(np.dtype(TYPES[word]).type(number))
        else:
            number = int(number) % 2 ** int(word[1:])
        value = Value(f"#{word} {number!r}", word)
        self._literals[value.name] = number
        return value

    def index(self, value: Index) -> Value:
        return self.const("i64", value) if isinstance(value, int) else value

    def widen(self, value: Value, width: int) -> Value:
        if width != 1:
            self._refuse("vectors")
        return value

    def binary(self, instruction: str, left: Value, right: Value) -> Value:
        name = instruction.split()[0]
        if left.word == "i128":
            return self._wide_binary(name, left, right)
        if name in _DIVISIONS:
            result = self._call(_DIVISIONS[name], _SIGNED[left.word], left, right)
        elif name in _OPERATORS:
            type = _SIGNED[left.word] if name == "ashr" else TYPES[left.word]
            result = self._apply(infix(_OPERATORS[name]), type, left, right)
        else:
            self._refuse(f"instruction {name}")
        # Numba works out 32-bit integers in 64 bits.
        return (
            self._apply(self.language.convert("uint32"), self._type(result), result)
            if left.word == "i32"
            else result
        )

    def negate(self, value: Value) -> Value:
        return self._apply(Form("-{0}", UNARY, ATOM), TYPES[value.word], value)

    def compare(self, instruction: str, left: Value, right: Value) -> Value:
        if instruction not in _RELATIONS:
            self._refuse(f"comparison {instruction}")
        relation = _RELATIONS[instruction]
        if instruction.startswith("icmp") and left == right:  # a C compiler would warn of it
            return self.const("i1", relation in ("==", "<=", ">="))
        if instruction in ("icmp eq", "icmp ne"):
            type = self._type(left)
        else:
            type = _SIGNED[left.word] if instruction.startswith("icmp s") else TYPES[left.word]
        return self._pure(infix(relation), [self._as(left, type), self._as(right, type)], "i1", "bool")

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        type = self._type(otherwise if chosen.name in self._literals else chosen)
        operands = [self._as(condition, "bool"), self._as(chosen, type), self._as(otherwise, type)]
        return self._pure(self.language.select, operands, chosen.word, type)

    def cast(self, instruction: str, value: Value, word: str) -> Value:
        if instruction == "zext" and word == "i128":
            return self._from_halves(value, None)
        if instruction == "trunc" and value.word == "i128":
            value = self._wide[value.name][0]
        if instruction not in _CASTS:
            self._refuse(f"cast {instruction}")
        if word == value.word:
            return value
        if word == "i1":
            return self.compare(
                "icmp ne", self.binary("and", value, self.const(value.word, 1)), self.const(value.word, 0)
            )
        types = TYPES | _SIGNED if _CASTS[instruction] else TYPES
        return self._pure(
            self.language.convert(types[word]), [self._as(value, types[value.word])], word, types[word]
        )

    def intrinsic(self, name: str, *arguments: Value) -> Value:
        if name == _MULTIPLY_ADD:
            left, right, addend = arguments
            return self.binary("fadd", addend, self.binary("fmul", left, right))
        if name not in _EXTREMES:
            return self.library(name, *arguments)
        first, second = arguments
        type = _SIGNED[first.word] if name.startswith("s") else TYPES[first.word]
        if form := self.language.function(name, type, 2):
            return self._apply(form, type, first, second)
        wins = self.compare(_EXTREMES[name], first, second)
        if first.word in ("double", "float"):
            wins = self.binary("or", wins, self.compare("fcmp une", first, first))
        return self.select(wins, first, second)

    def library(self, name: str, *arguments: Value) -> Value:
        return self._call(name, TYPES[arguments[0].word], *arguments)

    def _call(self, name: str, type: str, *arguments: Value) -> Value:
        form = self.language.function(name, type, len(arguments)) or self._refuse(f"function {name}")
        return self._apply(form, type, *arguments)

    def complex_library(self, name: str, real: Value, imaginary: Value) -> tuple[Value, Value]:
        form = self.language.complex_function(name) or self._refuse(f"complex {name}")
        whole = self._pure(form, [self._as(part, "float64") for part in (real, imaginary)], "", "complex128")
        first, second = (
            self._pure(part, [whole.name], "double", "float64") for part in self.language.complex_parts()
        )
        return first, second

    def _from_halves(self, low: Value, high: Value | None) -> Value:
        value = Value(self.fresh(), "i128")
        self._wide[value.name] = low, high
        return value

    def _wide_binary(self, name: str, left: Value, right: Value) -> Value:
        """Neither language has 128-bit integers. Rings use them for the full product of two words."""
        low, high = self._wide[left.name]
        if name == "lshr" and high and self._literals.get(right.name) == 64:
            return self._from_halves(high, None)
        if name != "mul" or high or right.name not in self._wide or self._wide[right.name][1]:
            self._refuse(f"128-bit {name}")
        other = self._wide[right.name][0]
        return self._from_halves(
            self.binary("mul", low, other), self._call("high_word", "uint64", low, other)
        )

    # Addresses and memory

    def position(self, terms: Sequence[tuple[Value, int]], start: int) -> tuple[str, list[str | Form]]:
        """The text of start + Σ stride·index, with a gap for each operand."""
        moving = [(index, stride) for index, stride in terms if stride]
        parts = [f"{{{n}}}" if stride == 1 else f"{stride} * {{{n}}}" for n, (_, stride) in enumerate(moving)]
        if start or not parts:
            parts.append(str(start))
        return " + ".join(parts), [self._as(index, "int64") for index, _ in moving]

    def difference(self, number: int, index: Value) -> Value:
        """Of a loop's index, which cannot overflow."""
        return self._pure(Form(f"{number} - {{0}}", SUM, PRODUCT), [index.name], "i64", "int64")

    def multiple(self, number: int, count: Value) -> Value:
        form = Form(f"{number} * {{0}}", PRODUCT, UNARY)
        return count if number == 1 else self._pure(form, [self._as(count, "int64")], "i64", "int64")

    def load(self, array: str, terms: Sequence[tuple[Value, int]], start: int, word: str, type: str) -> Value:
        text, operands = self.position(terms, start)
        return self._pure(Form(f"{array}[{text}]", ATOM, UNARY, UNARY), operands, word, type, loads=True)

    def store(
        self, array: str, terms: Sequence[tuple[Value, int]], start: int, value: Value, type: str
    ) -> None:
        text, operands = self.position(terms, start)
        text = f"{array}[{text}] = {{{len(operands)}}}{self.language.end}"
        # An index is a name or a conversion, and so needs no parentheses.
        self.line(text, *operands, self._as(value, type), writes=MEMORY)
        self._epoch += 1

    def shifted(self, array: str, terms: Sequence[tuple[Value, int]], start: int) -> Value:
        """An argument for the next call."""
        text, operands = self.position(terms, start)
        form = Form(array if text == "0" else self.language.shifted(array, text), ATOM, UNARY, UNARY)
        value = Value(self.fresh(), "ptr")
        self._statements.append(Statement(form, tuple(operands), self._depth, value.name, ARRAY))
        return value

    # Control flow

    def call(self, name: str, arguments: Sequence[Value], can_fail: bool) -> None:
        operands = [array.name for array in arguments]
        text = f"{name}({', '.join(f'{{{n}}}' for n in range(len(operands)))})"
        self._epoch += 1
        if not can_fail:
            self.line(text + self.language.end, *operands, writes=MEMORY)
            return
        fault = self.fresh("fault")
        self.line(
            f"{self.language.declared(fault, 'int32')} = {text}{self.language.end}", *operands, writes=MEMORY
        )
        self.line(self.language.return_if(fault).text, fault)
        self.can_fail = True

    def fail_if(self, condition: Value, code: int) -> None:
        self.line(self.language.return_if(str(code)).text, self._as(condition, "bool"))
        self.can_fail = True

    def variable(self, start: Value) -> Value:
        type = self._type(start)
        variable = self.named(self.fresh("s"), start.word, type)
        self._variables.add(variable.name)
        self.line(
            f"{self.language.declared(variable.name, type)} = {{0}}{self.language.end}", self._as(start, type)
        )
        return variable

    def assign(self, variables: Sequence[Value], values: Sequence[Value]) -> None:
        """All at once. It must be the last statement of a loop's body."""
        changed = [(old, new) for old, new in zip(variables, values, strict=True) if old != new]
        operands = [
            self._as(self.variable(new) if new in variables else new, self._type(old)) for old, new in changed
        ]
        for (old, _), operand in zip(changed, operands):
            self.line(f"{old.name} = {{0}}{self.language.end}", operand, writes=old.name)

    @contextlib.contextmanager
    def loop(
        self, start: Index, stop: Index, step: int = 1, carried: Sequence[Value] = ()
    ) -> Iterator[LoopState]:
        variables = [self.variable(value) for value in carried]
        index = self.named(f"i{self._depth}", "i64", "int64")
        bounds = [self._as(self.index(bound), "int64") for bound in (start, stop)]
        self._statements.append(Statement(self.language.loop(index.name, step), tuple(bounds), self._depth))
        outer, state = dict(self._known), LoopState(index, list(variables))
        self._depth += 1
        self._epoch += 1
        yield state
        self.assign(variables, state.values)
        self._depth -= 1
        self._known, state.values = outer, variables
        for line in self.language.close:
            self.line(line.text)

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        self.line(self.language.when().text, self._as(condition, "bool"))
        outer = dict(self._known)
        self._depth += 1
        yield
        self._depth -= 1
        self._known = outer
        for line in self.language.close:
            self.line(line.text)
