"""The plan of a run: buffers, views of them, and the kernels and loops that fill them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import overload

from circuitc.backends.kernels.facts import Facts, uniform_only
from circuitc.backends.kernels.lower import sources
from circuitc.backends.rings.base import Element
from circuitc.ir.build import Number
from circuitc.ir.errors import Source
from circuitc.ir.node import Node
from circuitc.ir.ops import Shape


@dataclass(eq=False)
class Buffer:
    """Memory for `size` elements.

    Uniform parts lie in planes, [part][element], so that a tensor axis can be vectorised. Varying
    parts lie apart from them as [element][part][lane]. Parts known to be zero take no room.
    """

    size: int
    facts: Facts
    control: bool
    slot: int | None = None  # the caller's buffer of this number, or else a place in the arena
    offset: int = 0


@dataclass(frozen=True)
class Constant:
    value: Number
    control: bool


@dataclass(frozen=True)
class View:
    """Elements of a buffer. The strides are per axis of a tensor or, in a kernel, per loop."""

    buffer: Buffer
    strides: tuple[int, ...]
    offset: int = 0
    moving: tuple[tuple[Repeat, int], ...] = ()  # enclosing loops, and the stride for a step of each
    lookup: Lookup | None = None
    is_uniform: bool = False  # whether it sees the uniform parts alone

    @property
    def facts(self) -> Facts:
        return uniform_only(self.buffer.facts) if self.is_uniform else self.buffer.facts


@dataclass(frozen=True)
class Lookup:
    """A further offset, of `stride` times an index that is read from memory and checked against `bound`."""

    index: View | Constant
    stride: int
    bound: int


Operand = View | Constant


@dataclass(frozen=True)
class Extent:
    """A loop of `size` turns, or of `scale` × `limit` where a length is known only at run time."""

    size: int
    limit: Operand | None = None
    scale: int = 1


@dataclass(eq=False)
class Map:
    """For every point of `extents`: read, compute `nodes`, and write (or add to) the targets."""

    extents: list[Extent]
    reads: dict[Node, Operand]
    nodes: list[Node]
    writes: list[tuple[Node, View]]
    accumulate: bool = False
    source: Source | None = None


@dataclass(eq=False)
class Reduce:
    """`sum`, `max` or `contract`. The first `kept` extents index the result, and the rest its terms.

    For `solve`, the last two extents are the right-hand sides and the unknowns.
    With an `epilogue`, the result is that node of that map, and is never stored.
    With `shared`, an earlier kernel has put the result's constant term there.
    """

    op: str
    extents: list[Extent]
    kept: int
    operands: list[Operand]
    result: View
    total: Facts  # of the running total
    epilogue: tuple[Node, Map] | None = None
    shared: View | None = None
    source: Source | None = None


@dataclass(eq=False)
class Repeat:
    """With a `flag`, a step at which all that it reads is 0 runs `idle` instead, or else ends the loop."""

    length: int
    reverse: bool
    name: str
    steps: list[Step] = field(default_factory=list)
    source: Source | None = None
    flag: Map | None = None
    idle: list[Step] | None = None


Step = Map | Reduce | Repeat


@dataclass
class Plan:
    steps: list[Step]
    main: Repeat | None  # the loop that gives the first output. A caller may run just some of its steps
    externals: list[Buffer]  # the inputs, then the outputs, then the tables
    arena_bytes: int


def dense_strides(shape: Shape) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@overload
def restrided(operand: View, axes: Sequence[int | None]) -> View: ...
@overload
def restrided(operand: Operand, axes: Sequence[int | None]) -> Operand: ...
def restrided(operand: Operand, axes: Sequence[int | None]) -> Operand:
    """`operand` with the strides of `axes`, in that order. None is an axis that it does not move along."""
    if isinstance(operand, Constant):
        return operand
    lookup = operand.lookup and replace(operand.lookup, index=restrided(operand.lookup.index, axes))
    return replace(
        operand, strides=tuple(0 if n is None else operand.strides[n] for n in axes), lookup=lookup
    )


def views_in(operands: Sequence[Operand | None]) -> Iterator[View]:
    """The views among `operands`, with those that their lookups read."""
    for operand in operands:
        if isinstance(operand, View):
            yield operand
            yield from views_in([operand.lookup.index] if operand.lookup else [])


def operands_of(kernel: Map | Reduce) -> list[Operand]:
    if isinstance(kernel, Reduce):
        results = operands_of(kernel.epilogue[1]) if kernel.epilogue else [kernel.result]
        return [*kernel.operands, *results, *filter(None, [kernel.shared])]
    return [*kernel.reads.values(), *(view for _, view in kernel.writes)]


def written(
    kernel: Map,
    read: Callable[[Operand], Element],
    emit: Callable[[Node, list[Element]], Element],
    values: dict[Node, Element],
) -> list[tuple[View, Element]]:
    """What a map writes at one point, and where. `values` holds what has been computed already."""
    for node in [*kernel.nodes, *(node for node, _ in kernel.writes)]:
        if node in values:
            continue
        # Reading as late as possible keeps few values in registers.
        for source in [node] if node in kernel.reads else sources(node):
            if source not in values:
                values[source] = read(kernel.reads[source])
        if node not in values:
            values[node] = emit(node, [values[source] for source in sources(node)])
    return [(view, values[node]) for node, view in kernel.writes]


def merged(kernel: Map | Reduce) -> Map | Reduce:
    """The same kernel without loops of one turn, and with loops joined where memory is contiguous."""
    views = list(views_in(operands_of(kernel)))
    kept = kernel.kept if isinstance(kernel, Reduce) else len(kernel.extents)
    axes: list[int] = []
    extents: list[Extent] = []
    for axis, extent in enumerate(kernel.extents):
        if extent == Extent(1):
            continue
        joins = bool(axes) and extent.limit is None and (axes[-1] < kept) == (axis < kept)
        if joins and all(view.strides[axes[-1]] == view.strides[axis] * extent.size for view in views):
            axes.pop()
            outer = extents.pop()
            extent = Extent(
                outer.size * extent.size, outer.limit, outer.scale * extent.size if outer.limit else 1
            )
        axes.append(axis)
        extents.append(extent)

    if isinstance(kernel, Map):
        return restrided_map(kernel, extents, axes)
    operands = [restrided(operand, axes) for operand in kernel.operands]
    epilogue = kernel.epilogue and (kernel.epilogue[0], restrided_map(kernel.epilogue[1], extents, axes))
    result = restrided(kernel.result, axes)
    shared, kept = kernel.shared and restrided(kernel.shared, axes), sum(axis < kept for axis in axes)
    return Reduce(kernel.op, extents, kept, operands, result, kernel.total, epilogue, shared)


def restrided_map(kernel: Map, extents: list[Extent], axes: Sequence[int | None]) -> Map:
    reads = {node: restrided(operand, axes) for node, operand in kernel.reads.items()}
    writes = [(node, restrided(view, axes)) for node, view in kernel.writes]
    return Map(extents, reads, kernel.nodes, writes, kernel.accumulate)


def work(steps: Sequence[Step]) -> int:
    """About how many ring operations `steps` take, padding included."""
    total = 0
    for step in steps:
        if isinstance(step, Repeat):
            total += step.length * work(step.steps)
        else:
            each = len(step.nodes) + 1 if isinstance(step, Map) else 1
            if isinstance(step, Reduce) and step.op == "solve":
                each = step.extents[-1].size ** 2 // step.extents[-2].size + step.extents[-1].size
            total += each * math.prod(extent.size for extent in step.extents)
    return total
