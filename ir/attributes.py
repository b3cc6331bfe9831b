"""The attributes of the ops that have several, or one with a name.

`sum` and `max` hold their axes, `broadcast` and `reshape` their shape, and `transpose` its order, each as
a plain tuple.
"""

from __future__ import annotations

from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from circuitc.ir.circuit import Circuit
    from circuitc.ir.table import Table


class Input(NamedTuple):
    name: str
    shape: tuple[int, ...]
    control: bool


class Const(NamedTuple):
    value: int | Fraction | float | complex
    tag: str  # keeps 1, 1.0 and the index 1 apart


class Tabled(NamedTuple):
    table: Table
    control: bool


class Contraction(NamedTuple):
    """The einsum labels of the axes of each operand, and of the result."""

    left: tuple[int, ...]
    right: tuple[int, ...]
    result: tuple[int, ...]


class Slice(NamedTuple):
    axis: int
    start: int
    stop: int


class Concat(NamedTuple):
    axis: int


class Gather(NamedTuple):
    """result[b, i, r] = source[b, index[b, i], r], where b spans `batch` axes."""

    batch: int


class Scatter(NamedTuple):
    """From zero, result[b, index[b, i], r] += updates[b, i, r]. The indexed axis has `size` entries."""

    batch: int
    size: int


class Call(NamedTuple):
    body: Circuit


class Loop(NamedTuple):
    """The attributes of `scan`.

    Its operands, and the body's inputs, are the carries, then the sequences, then the invariants.
    The body gives the next carries, then the values to stack along a new first axis.
    """

    body: Circuit
    carries: int
    sequences: int
    length: int
    reverse: bool


class Output(NamedTuple):
    position: int
