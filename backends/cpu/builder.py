"""Writes LLVM IR as text: values, loops, memory, and scalars that widen to vectors when they meet one."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from circuitc.backends.cpu.host import host
from circuitc.backends.rings.builder import WORD_BYTES, Index, LoopState, Value
from circuitc.backends.status import CANCEL


@dataclass
class Module:
    """Declarations and functions. Functions with the same text are defined once."""

    declarations: dict[str, None] = field(default_factory=dict)
    functions: dict[str, str] = field(default_factory=dict)  # text after the name -> name
    exported: set[str] = field(default_factory=set)
    subroutines: dict[Hashable, str] = field(default_factory=dict)

    def define(self, name: str, builder: LLVMBuilder, export: bool = False) -> str:
        """Add the function that `builder` holds, and return the name to call it by."""
        text = builder.text()
        if text not in self.functions:
            self.functions[text] = name if export else f"{name}_{len(self.functions)}"
        if export:
            self.exported.add(name)
        return self.functions[text]

    def __str__(self) -> str:
        definitions = [
            f"define {'' if name in self.exported else 'internal '}void @{name}{text}"
            for text, name in self.functions.items()
        ]
        # Without a frame pointer LLVM cannot align the stack, and each spilled vector straddles two lines.
        attributes = 'noinline nounwind "min-legal-vector-width"="512" "frame-pointer"="all"'
        return "\n".join([*self.declarations, "", *definitions, f"attributes #0 = {{ {attributes} }}", ""])


STATUS = Value("%status", "ptr")


class LLVMBuilder:
    """One void function. Its first parameter points at the status words, which `fail_if` writes."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.parameters = ["ptr %status"]
        self.active: Value | None = None  # which lanes hold real entries, where some may not
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._block = "entry"
        self._count = 0
        self._known: dict[str, Value] = {}

    @property
    def vector_bytes(self) -> int:
        return host().vector_bytes

    @property
    def registers(self) -> int:
        return host().registers

    def text(self) -> str:
        body = "\n".join(["entry:", *self._allocations, *self._lines, "  ret void"])
        return f"({', '.join(self.parameters)}) #0 {{\n{body}\n}}\n"

    def parameter(self, word: str) -> Value:
        value = Value(f"%p{len(self.parameters)}", word)
        self.parameters.append(str(value))
        return value

    def fresh(self, prefix: str = "v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def line(self, text: str) -> None:
        self._lines.append(f"  {text}")

    def label(self, name: str) -> None:
        self._lines.append(f"{name}:")
        self._block = name

    def effect(self, text: str, word: str, width: int = 1) -> Value:
        """An instruction with a result that is never shared with an earlier one."""
        value = Value(f"%{self.fresh()}", word, width)
        self._lines.append(f"  {value.name} = {text}")
        return value

    def pure(self, text: str, word: str, width: int = 1) -> Value:
        """An instruction without side effects, emitted once however often it is asked for."""
        value = self._known.get(text)
        if value is None:
            value = self._known[text] = self.effect(text, word, width)
        return value

    # Values

    @staticmethod
    def const(word: str, number: float) -> Value:
        if word in ("double", "float"):
            with np.errstate(over="ignore"):
                exact = float(np.float32(number)) if word == "float" else number
            return Value(f"0x{struct.unpack('<Q', struct.pack('<d', exact))[0]:016X}", word)
        return Value(str(int(number)), word)

    def widen(self, value: Value, width: int) -> Value:
        if value.width == width:
            return value
        assert value.width == 1, "vectors of different widths met"
        if not value.name.startswith("%"):
            return Value(f"splat ({value})", value.word, width)
        vector = f"<{width} x {value.word}>"
        first = self.pure(f"insertelement {vector} poison, {value}, i32 0", value.word, width)
        shuffle = f"shufflevector {first}, {vector} poison, <{width} x i32> zeroinitializer"
        return self.pure(shuffle, value.word, width)

    def _level(self, values: Sequence[Value]) -> list[Value]:
        width = max(value.width for value in values)
        return [self.widen(value, width) for value in values]

    def binary(self, instruction: str, left: Value, right: Value) -> Value:
        """Any two-operand instruction, such as `fadd`, `mul` or `lshr`."""
        left, right = self._level((left, right))
        return self.pure(f"{instruction} {left}, {right.name}", left.word, left.width)

    def negate(self, value: Value) -> Value:
        return self.pure(f"fneg {value}", value.word, value.width)

    def compare(self, instruction: str, left: Value, right: Value) -> Value:
        """A comparison such as `icmp ult` or `fcmp ogt`."""
        left, right = self._level((left, right))
        return self.pure(f"{instruction} {left}, {right.name}", "i1", left.width)

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        condition, chosen, otherwise = self._level((condition, chosen, otherwise))
        return self.pure(f"select {condition}, {chosen}, {otherwise}", chosen.word, chosen.width)

    def cast(self, instruction: str, value: Value, word: str) -> Value:
        return self.pure(f"{instruction} {value} to {value._replace(word=word).type}", word, value.width)

    def lane(self, value: Value, position: int) -> Value:
        return value if value.width == 1 else self.pure(f"extractelement {value}, i32 {position}", value.word)

    def with_lane(self, vector: Value, position: int, value: Value) -> Value:
        return self.pure(f"insertelement {vector}, {value}, i32 {position}", vector.word, vector.width)

    def reinterpret(self, vector: Value, word: str) -> Value:
        result = Value("", word, vector.width * WORD_BYTES[vector.word] // WORD_BYTES[word])
        return self.pure(f"bitcast {vector} to {result.type}", word, result.width)

    def all_lanes(self, condition: Value) -> Value:
        return self.pure(
            self.declare("i1", f"llvm.vector.reduce.and.{_mangle(condition)}", [condition]), "i1"
        )

    def any_lane(self, condition: Value) -> Value:
        if condition.width == 1:
            return condition
        return self.pure(self.declare("i1", f"llvm.vector.reduce.or.{_mangle(condition)}", [condition]), "i1")

    def vector(self, lanes: Sequence[Value]) -> Value:
        if len(lanes) == 1:
            return lanes[0]
        result = Value("poison", lanes[0].word, len(lanes))
        for position, value in enumerate(lanes):
            result = self.with_lane(result, position, value)
        return result

    def shuffle(self, value: Value, positions: Sequence[int], following: Value | None = None) -> Value:
        if len(positions) == 1:
            return self.lane(value, positions[0])
        order = f"<{len(positions)} x i32> <{', '.join(f'i32 {position}' for position in positions)}>"
        second = following or value._replace(name="poison")
        return self.pure(f"shufflevector {value}, {second}, {order}", value.word, len(positions))

    def transposed(self, rows: Sequence[Value]) -> list[Value]:
        """The columns of a square. Each round swaps one bit of a row's number with that of a lane's."""
        width = len(rows)
        for bit in (1 << n for n in range(width.bit_length() - 1)):
            rows = [
                self.shuffle(
                    rows[row & ~bit],
                    [(lane & ~bit | row & bit) + width * bool(lane & bit) for lane in range(width)],
                    rows[row | bit],
                )
                for row in range(width)
            ]
        return list(rows)

    # Calls

    def declare(self, result: str, name: str, arguments: Sequence[Value]) -> str:
        """Declare a function, and return the text of a call to it."""
        self.module.declarations[f"declare {result} @{name}({', '.join(a.type for a in arguments)})"] = None
        return f"call {result} @{name}({', '.join(map(str, arguments))})"

    def intrinsic(self, name: str, *arguments: Value) -> Value:
        """An LLVM intrinsic whose arguments and result share one type, such as `fmuladd` or `umin`."""
        level = self._level(arguments)
        first = level[0]
        return self.pure(self.declare(first.type, f"llvm.{name}.{_mangle(first)}", level), *first[1:])

    def library(self, name: str, *arguments: Value) -> Value:
        """A function of the C maths library, lane by lane."""
        level = self._level(arguments)
        word = level[0].word
        name += "f" if word == "float" else ""
        lanes = ([self.lane(value, lane) for value in level] for lane in range(level[0].width))
        return self.vector([self.pure(self.declare(word, name, scalars), word) for scalars in lanes])

    def complex_library(self, name: str, real: Value, imaginary: Value) -> tuple[Value, Value]:
        """The x86-64 and Arm ABIs pass a `double complex` as two doubles. C has no complex erf; SciPy has."""
        pair = "{double, double}"
        name, extra = ("circuitc_complex_erf", [self.const("i32", 0)]) if name == "erf" else (f"c{name}", [])
        results = [
            self.pure(self.declare(pair, name, [self.lane(real, n), self.lane(imaginary, n), *extra]), pair)
            for n in range(max(real.width, imaginary.width))
        ]
        first, second = (
            self.vector([self.pure(f"extractvalue {result}, {part}", "double") for result in results])
            for part in (0, 1)
        )
        return first, second

    def scratch(self) -> LLVMBuilder:
        return LLVMBuilder(Module())

    def subroutine(self, name: str, key: Hashable, write: Callable[[LLVMBuilder], None]) -> str:
        if key not in self.module.subroutines:
            inner = LLVMBuilder(self.module)
            write(inner)
            self.module.subroutines[key] = self.module.define(name, inner)
        return self.module.subroutines[key]

    def call_back(self, name: str, arguments: Sequence[Value]) -> None:
        self.line(self.declare("void", name, arguments))

    def call(self, name: str, arguments: Sequence[Value]) -> None:
        """Call a function of this module."""
        self.line(f"call void @{name}({', '.join(map(str, [STATUS, *arguments]))})")

    def fail_if(self, condition: Value, code: int) -> None:
        """Record `code` as the run's first fault if `condition` holds in any active lane. The run goes on."""
        if condition.width > 1 and self.active is not None:
            condition = self.binary("and", condition, self.active)
        with self.when(self.any_lane(condition)):
            earlier = self.load(STATUS, "i64")
            is_first = self.compare("icmp eq", earlier, self.index(0))
            self.store(self.select(is_first, self.index(code), earlier), STATUS)

    def status_word(self, word: int) -> Value:
        return self.effect(f"load volatile i64, {self.offset(STATUS, 'i64', word)}", "i64")

    def is_cancelled(self) -> Value:
        return self.compare("icmp ne", self.status_word(CANCEL), self.index(0))

    # Addresses and memory

    def index(self, value: Index) -> Value:
        return self.const("i64", value) if isinstance(value, int) else value

    def plus(self, left: Index, right: Index) -> Index:
        if isinstance(left, int):
            if isinstance(right, int):
                return left + right
            left, right = right, left
        return left if right == 0 else self.binary("add nsw", left, self.index(right))

    def times(self, value: Index, factor: int) -> Index:
        if isinstance(value, int):
            return value * factor
        return (
            0 if factor == 0 else value if factor == 1 else self.binary("mul nsw", value, self.index(factor))
        )

    def offset(self, pointer: Value, word: str, count: Index) -> Value:
        """The address `count` words after `pointer`."""
        return (
            pointer
            if count == 0
            else self.pure(f"getelementptr {word}, {pointer}, {self.index(count)}", "ptr")
        )

    def allocate(self, word: str, count: int) -> Value:
        """Stack space that lasts for the whole call."""
        pointer = Value(f"%{self.fresh()}", "ptr")
        self._allocations.append(f"  {pointer.name} = alloca [{count} x {word}], align 64")
        return pointer

    def load(self, pointer: Value, word: str, width: int = 1, mask: Value | None = None) -> Value:
        """Lanes outside `mask` are not read, and give zero bits."""
        zero = Value("zeroinitializer", word, width)
        if mask is None:
            return self.effect(f"load {zero.type}, {pointer}, align {WORD_BYTES.get(word, 8)}", word, width)
        arguments = [pointer, self.const("i32", WORD_BYTES[word]), mask, zero]
        return self.effect(
            self.declare(zero.type, f"llvm.masked.load.{_mangle(zero)}.p0", arguments), word, width
        )

    def prefetch(self, pointer: Value) -> None:
        """Ask for a cache line that will soon be read and written."""
        will_write, nearest_cache, is_data = (self.const("i32", number) for number in (1, 3, 1))
        self.line(self.declare("void", "llvm.prefetch.p0", [pointer, will_write, nearest_cache, is_data]))

    def load_strided(self, pointer: Value, word: str, width: int, stride: int, mask: Value | None) -> Value:
        if mask is None:
            return self.vector(
                [self.load(self.offset(pointer, word, n * stride), word) for n in range(width)]
            )
        offsets = ", ".join(f"i64 {lane * stride}" for lane in range(width))
        pointers = self.pure(f"getelementptr {word}, {pointer}, <{width} x i64> <{offsets}>", "ptr", width)
        zero = Value("zeroinitializer", word, width)
        arguments = [pointers, self.const("i32", WORD_BYTES[word]), mask, zero]
        name = f"llvm.masked.gather.{_mangle(zero)}.v{width}p0"
        return self.effect(self.declare(zero.type, name, arguments), word, width)

    def store(self, value: Value, pointer: Value, mask: Value | None = None) -> None:
        alignment = WORD_BYTES.get(value.word, 8)
        if mask is None:
            self.line(f"store {value}, {pointer}, align {alignment}")
        else:
            arguments = [value, pointer, self.const("i32", alignment), mask]
            self.line(self.declare("void", f"llvm.masked.store.{_mangle(value)}.p0", arguments))

    # Control flow

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        outer = len(self._known)
        yield
        while len(self._known) > outer:
            self._known.popitem()

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, after = self.fresh("then"), self.fresh("after")
        self.line(f"br {condition}, label %{body}, label %{after}")
        self.label(body)
        with self._scope():
            yield
        self.line(f"br label %{after}")
        self.label(after)

    @contextlib.contextmanager
    def block(self) -> Iterator[Callable[[], None]]:
        """Gives a function that jumps to the end of the block."""
        after = self.fresh("after")

        def leave() -> None:
            self.line(f"br label %{after}")
            self.label(self.fresh("unreached"))

        with self._scope():
            yield leave
        self.line(f"br label %{after}")
        self.label(after)

    def return_if(self, condition: Value) -> None:
        with self.when(condition):
            self.line("ret void")
            self.label(self.fresh("unreached"))

    @contextlib.contextmanager
    def loop(
        self, start: Index, stop: Index, step: int = 1, carried: Sequence[Value] = ()
    ) -> Iterator[LoopState]:
        """`for index in range(start, stop, step)`, with values carried from one turn to the next."""
        first, end = self.index(start), self.index(stop)
        if isinstance(start, int) and isinstance(stop, int) and len(range(start, stop, step)) == 1:
            yield LoopState(first, list(carried))
            return
        body, after = self.fresh("loop"), self.fresh("done")
        self.line(f"br {self.compare('icmp slt', first, end)}, label %{body}, label %{after}")
        before = self._block
        self.label(body)
        entering = [first, *carried]
        current = [value._replace(name=f"%{self.fresh()}") for value in entering]
        header = len(self._lines)
        state = LoopState(current[0], current[1:])
        with self._scope():
            yield state
            following = self.binary("add nsw", state.index, self.index(step))
            leaving = [following, *(self.widen(new, old.width) for new, old in zip(state.values, carried))]
            self.line(f"br {self.compare('icmp slt', following, end)}, label %{body}, label %{after}")
        merges = [
            f"phi {old.type} [{old.name}, %{before}], [{new.name}, %{self._block}]"
            for old, new in zip(entering, leaving, strict=True)
        ]
        self._lines[header:header] = [f"  {value.name} = {merge}" for value, merge in zip(current, merges)]
        self.label(after)
        state.values = [self.effect(merge, *old[1:]) for merge, old in zip(merges[1:], carried)]


def _mangle(value: Value) -> str:
    word = {"double": "f64", "float": "f32"}.get(value.word, value.word)
    return word if value.width == 1 else f"v{value.width}{word}"
