"""The native loop that both tiers share: move a block of points into slots, run them, move results out.

The exported function is `run(status, pointers, arena)`. The arena is a row of `lanes` words for each part
of each slot. `pointers` holds the four tables below, then the inputs, then the outputs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from circuitc.backends.cpu.builder import LLVMBuilder, Module
from circuitc.backends.rings.base import Arithmetic, Element, Ring
from circuitc.backends.rings.builder import Value

# The tables, in order:
#   the job, in int64: the words named below, then for each array its words a point and its stride
#   the rows, in int32: the arena's row for each word of a point, through all the arrays
#   the tape, in int32
#   the constants, in the ring's words
TABLES = 4

START, STOP, INPUTS, ARRAYS, LENGTH, JOB_HEADER = range(6)


class BlockShape(NamedTuple):
    ring: Ring
    width: int  # points in a vector
    vectors: int  # vectors in a block

    @property
    def lanes(self) -> int:
        return self.width * self.vectors

    @property
    def slot_words(self) -> int:
        return self.ring.parts * self.ring.block * self.lanes


class Slots:
    """Reads and writes elements in the arena, within one function."""

    def __init__(self, blocks: BlockShape, builder: LLVMBuilder) -> None:
        arithmetic = blocks.ring.arithmetic(builder)
        assert arithmetic is not None
        self.arithmetic: Arithmetic = arithmetic
        self.blocks = blocks
        self.builder = builder

    def load(self, address: Value, shared: bool = False) -> Element:
        """A `shared` element has one copy for all lanes."""
        ring = self.blocks.ring
        width, lanes = (1, 1) if shared else (self.blocks.width, self.blocks.lanes)
        places = (self.builder.offset(address, ring.word, n * ring.block * lanes) for n in range(ring.parts))
        return tuple(self.builder.load(place, ring.word, width * ring.block) for place in places)

    def store(self, element: Element, address: Value) -> None:
        ring, builder = self.blocks.ring, self.builder
        for n, part in enumerate(element):
            value = builder.widen(part or self.arithmetic.zero_word(), self.blocks.width * ring.block)
            builder.store(value, builder.offset(address, ring.word, n * ring.block * self.blocks.lanes))


def module_text(
    blocks: BlockShape,
    define_body: Callable[[Module], Sequence[str]],
    define_move: Callable[[Module, BlockShape, bool], str] | None = None,
) -> str:
    """`define_body` gives the functions to call in turn, each with (arena, code, length, constants)."""
    module = Module()
    body = define_body(module)
    move_in, move_out = ((define_move or _define_move)(module, blocks, inward) for inward in (True, False))
    builder = LLVMBuilder(module)
    pointers, arena = builder.parameter("ptr"), builder.parameter("ptr")
    job, rows, code, constants = (_read(builder, pointers, "ptr", table) for table in range(TABLES))
    start, stop, inputs, arrays, length = (_read(builder, job, "i64", word) for word in range(JOB_HEADER))

    def move(function: str, first: Value, end: Value, own_rows: Value, point: Value) -> Value:
        last = builder.binary("sub", stop, builder.index(1))
        with builder.loop(first, end, carried=[own_rows]) as loop:
            entry = builder.offset(job, "i64", builder.times(loop.index, 2))
            size, stride = (_read(builder, entry, "i64", JOB_HEADER + n) for n in range(2))
            array = _read(builder, pointers, "ptr", builder.plus(loop.index, TABLES))
            # An argument that all points share stays in its slots from the first block on.
            varies = builder.compare("icmp ne", stride, builder.index(0))
            with builder.when(builder.binary("or", varies, builder.compare("icmp eq", point, start))):
                builder.call(function, [arena, loop.values[0], array, size, stride, point, last])
            loop.values = [builder.offset(loop.values[0], "i32", size)]
        return loop.values[0]

    with builder.loop(start, stop, blocks.lanes) as block:
        output_rows = move(move_in, builder.index(0), inputs, rows, block.index)
        for function in body:
            builder.call(function, [arena, code, length, constants])
        move(move_out, inputs, arrays, output_rows, block.index)
    module.define("run", builder, export=True)
    return str(module)


def body_parameters(builder: LLVMBuilder) -> list[Value]:
    return [builder.parameter(word) for word in ("ptr", "ptr", "i64", "ptr")]


def _read(builder: LLVMBuilder, table: Value, word: str, position: Value | int) -> Value:
    return builder.load(builder.offset(table, word, position), word)


def _define_move(module: Module, blocks: BlockShape, inward: bool) -> str:
    """Transposes between an array's points and the arena's rows. Spare lanes repeat the last point."""
    builder, word, width = LLVMBuilder(module), blocks.ring.word, blocks.width
    arena, rows, array = (builder.parameter("ptr") for _ in range(3))
    size, stride, first, last = (builder.parameter("i64") for _ in range(4))

    def row(position: Value | int, lane: Value) -> Value:
        number = builder.cast("zext", _read(builder, rows, "i32", position), "i64")
        return builder.offset(arena, word, builder.plus(builder.times(number, blocks.lanes), lane))

    def copy(outer: Sequence[Value], inner: Sequence[Value]) -> None:
        sources, targets = (outer, inner) if inward else (inner, outer)
        vectors = [builder.load(source, word, width) for source in sources]
        for vector, target in zip(builder.transposed(vectors), targets):
            builder.store(vector, target)

    with builder.loop(0, blocks.lanes, width) as group:
        lane = group.index
        point = builder.index(builder.plus(first, lane))
        contiguous = builder.binary(
            "and",
            builder.compare("icmp eq", stride, builder.index(1)),
            builder.compare("icmp sle", builder.index(builder.plus(point, width - 1)), last),
        )
        with builder.when(contiguous):
            copy([builder.offset(array, word, point)], [row(0, lane)])
        with builder.when(builder.binary("xor", contiguous, builder.const("i1", 1))):
            numbers = (
                builder.intrinsic("smin", builder.index(builder.plus(point, n)), last) for n in range(width)
            )
            points = [
                builder.offset(array, word, builder.binary("mul", number, stride)) for number in numbers
            ]
            tiled = builder.binary("and", size, builder.index(-width))
            with builder.loop(0, tiled, width) as tile:
                copy(
                    [builder.offset(own, word, tile.index) for own in points],
                    [row(builder.plus(tile.index, n), lane) for n in range(width)],
                )
            with builder.loop(tiled, size) as rest:
                places = [builder.offset(own, word, rest.index) for own in points]
                if inward:
                    vector = builder.vector([builder.load(place, word) for place in places])
                    builder.store(vector, row(rest.index, lane))
                else:
                    vector = builder.load(row(rest.index, lane), word, width)
                    for n, place in enumerate(places):
                        builder.store(builder.lane(vector, n), place)
    return module.define("move", builder)
