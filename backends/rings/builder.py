"""What a ring may ask of a target: a builder, which writes operations on machine words into one function.

Words, instructions and intrinsics have the names that LLVM gives them, on every target.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from circuitc.ir.errors import UnsupportedError

WORD_BYTES = {"double": 8, "float": 4, "i64": 8, "i32": 4}
WORD_DTYPES = {"double": np.float64, "float": np.float32, "i64": np.uint64, "i32": np.uint32}


class Value(NamedTuple):
    """A variable or a literal: `width` machine words of one type."""

    name: str
    word: str
    width: int = 1

    @property
    def type(self) -> str:
        return self.word if self.width == 1 else f"<{self.width} x {self.word}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


Index = Value | int


@dataclass
class LoopState:
    """Inside a loop, `values` are the carried values; assign the next ones. Afterwards they are the last."""

    index: Value
    values: list[Value]


class Builder(Protocol):
    """Every target has these. A scalar that meets a vector is widened to it."""

    def fresh(self, prefix: str = "v") -> str:
        """A name that nothing else in the function has."""

    def const(self, word: str, number: float) -> Value: ...

    def index(self, value: Index) -> Value:
        """A signed 64-bit integer."""

    def widen(self, value: Value, width: int) -> Value: ...

    def binary(self, instruction: str, left: Value, right: Value) -> Value:
        """A two-operand instruction such as `fadd`, `mul` or `lshr`. Flags may follow its name."""

    def negate(self, value: Value) -> Value:
        """A float with its sign turned."""

    def compare(self, instruction: str, left: Value, right: Value) -> Value:
        """A comparison such as `icmp ult` or `fcmp ogt`."""

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Value: ...

    def cast(self, instruction: str, value: Value, word: str) -> Value: ...

    def intrinsic(self, name: str, *arguments: Value) -> Value:
        """A function whose arguments and result share one type, such as `fmuladd` or `umin`."""

    def library(self, name: str, *arguments: Value) -> Value:
        """A function of the C maths library."""

    def complex_library(self, name: str, real: Value, imaginary: Value) -> tuple[Value, Value]:
        """The complex form of such a function, as `cexp` is of `exp`."""

    def fail_if(self, condition: Value, code: int) -> None:
        """Record `code` as the run's first fault if `condition` holds. The run goes on."""

    def loop(
        self, start: Index, stop: Index, step: int = 1, carried: Sequence[Value] = ()
    ) -> AbstractContextManager[LoopState]:
        """`for index in range(start, stop, step)`, with values carried from one turn to the next."""


@runtime_checkable
class VectorBuilder(Builder, Protocol):
    """A target with vectors, memory and subroutines. Long series and intervals need one."""

    @property
    def vector_bytes(self) -> int: ...

    @property
    def registers(self) -> int: ...

    def lane(self, value: Value, position: int) -> Value: ...

    def with_lane(self, vector: Value, position: int, value: Value) -> Value: ...

    def vector(self, lanes: Sequence[Value]) -> Value: ...

    def shuffle(self, value: Value, positions: Sequence[int], following: Value | None = None) -> Value:
        """The lanes at `positions`. Those of `following` are numbered after those of `value`."""

    def reinterpret(self, vector: Value, word: str) -> Value:
        """The same bits, as a vector of other words."""

    def all_lanes(self, condition: Value) -> Value: ...

    def plus(self, left: Index, right: Index) -> Index: ...

    def times(self, value: Index, factor: int) -> Index: ...

    def allocate(self, word: str, count: int) -> Value: ...

    def offset(self, pointer: Value, word: str, count: Index) -> Value: ...

    def load(self, pointer: Value, word: str, width: int = 1) -> Value: ...

    def store(self, value: Value, pointer: Value) -> None: ...

    def when(self, condition: Value) -> AbstractContextManager[None]: ...

    def return_if(self, condition: Value) -> None: ...

    def parameter(self, word: str) -> Value: ...

    def scratch(self) -> VectorBuilder:
        """A builder whose function is thrown away."""

    def subroutine(self, name: str, key: Hashable, write: Callable[[VectorBuilder], None]) -> str:
        """The name to `call` a function by. `write` fills it in, once for each key."""

    def call(self, name: str, arguments: Sequence[Value]) -> None: ...

    def call_back(self, name: str, arguments: Sequence[Value]) -> None:
        """Call a Python function that returns nothing. The target links `name` when it loads the code."""


def with_vectors(builder: Builder, user: object) -> VectorBuilder:
    if not isinstance(builder, VectorBuilder):
        raise UnsupportedError(f'{user} needs a target with vectors; use tier="tensor"')
    return builder
