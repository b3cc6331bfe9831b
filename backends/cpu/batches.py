"""A batch on the tensor tier, with points moved into lanes and back by native code, a vector at a time."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from circuitc.backends.cpu import jit
from circuitc.backends.cpu.builder import STATUS, LLVMBuilder, Module
from circuitc.backends.cpu.flat import driver
from circuitc.backends.cpu.flat.driver import BlockShape
from circuitc.backends.cpu.program import LONG_RUN, Program, lanes_for
from circuitc.backends.engine import RUN
from circuitc.backends.kernels.facts import UNIFORM, VARYING
from circuitc.backends.memory import aligned_empty
from circuitc.backends.rings.builder import WORD_DTYPES
from circuitc.backends.status import FAULT, new_status, raise_fault
from circuitc.backends.threads import run_on_threads
from circuitc.ir.circuit import Circuit
from circuitc.ir.ops import VIEWS
from circuitc.ir.traverse import dependents

_LARGE_TENSOR = 2**12  # entries
_THREAD_WORK = 2**20  # less than this is not worth a thread


def _define_move_of_one(module: Module, blocks: BlockShape, inward: bool) -> str:
    """Between one point, whose elements are whole, and a plane for each part."""
    builder, word, parts = LLVMBuilder(module), blocks.ring.word, blocks.ring.parts
    arena, rows, array = (builder.parameter("ptr") for _ in range(3))
    size, stride, point, _ = (builder.parameter("i64") for _ in range(4))
    planes = builder.offset(arena, word, builder.cast("zext", builder.load(rows, "i32"), "i64"))
    elements = builder.offset(array, word, builder.binary("mul", point, stride))
    count, widest = builder.binary("udiv", size, builder.index(parts)), lanes_for(blocks.ring)
    whole = builder.binary("and", count, builder.index(-widest))
    for start, stop, width in ((builder.index(0), whole, widest), (whole, count, 1)):
        with builder.loop(start, stop, width) as loop:
            outer = builder.offset(elements, word, builder.times(loop.index, parts))
            inner = [
                builder.offset(planes, word, builder.plus(builder.times(count, part), loop.index))
                for part in range(parts)
            ]
            if inward:
                words = builder.load(outer, word, width * parts)
                for part, place in enumerate(inner):
                    builder.store(builder.shuffle(words, range(part, width * parts, parts)), place)
            else:
                vectors = [builder.load(place, word, width) for place in inner]
                builder.store(
                    builder.vector([builder.lane(own, n) for n in range(width) for own in vectors]), outer
                )
    return module.define("move", builder)


@functools.lru_cache(maxsize=16)
def _mover(blocks: BlockShape) -> jit.Library:
    """The tapes' loop over blocks. In place of constants it gets a program's function and its arguments."""

    def define_call(module: Module) -> list[str]:
        builder = LLVMBuilder(module)
        table = driver.body_parameters(builder)[-1]
        function, pointers, arena = (builder.load(builder.offset(table, "ptr", n), "ptr") for n in range(3))
        builder.return_if(builder.is_cancelled())
        builder.line(f"call void {function.name}({STATUS}, {pointers}, {arena})")
        return [module.define("call", builder)]

    text = driver.module_text(blocks, define_call, _define_move_of_one if blocks.lanes == 1 else None)
    return jit.load(None, lambda: (text, {}))


def fills_lanes(program: Program) -> bool:
    """Whether every part of every output is stored for each point."""
    own = VARYING if program.lanes > 1 else UNIFORM
    is_indexed = any(node.control for node in program.circuit.outputs)
    return not is_indexed and all(set(facts) == {own} for facts in program.output_facts)


def fills_vectors_alone(circuit: Circuit, batched: Sequence[bool]) -> bool:
    """Whether one point's tensors are so large that several side by side would only leave the cache."""
    if any(node.op in ("scan", "gather", "scatter") for node in circuit.walk(special=True)):
        return False
    varying = dependents(circuit.nodes, (node for node, varies in zip(circuit.inputs, batched) if varies))
    stored = [node for node in circuit.special_nodes if node.op not in VIEWS]
    own = max((node.size for node in stored if node in varying), default=0)
    shared = max((node.size for node in stored if node not in varying), default=0)
    return own >= _LARGE_TENSOR and 2 * own >= shared  # lanes would read what they share once for all


def run_batch(
    program: Program, arguments: Sequence[np.ndarray], batched: Sequence[bool], count: int, threads: int
) -> list[np.ndarray]:
    """For a program that `fills_lanes`, and whose varying inputs are the `batched` ones.

    The arguments and the results are machine words.
    """
    circuit, ring, lanes = program.circuit, program.ring, program.lanes
    word, mover = WORD_DTYPES[ring.word], _mover(BlockShape(ring, lanes, 1))
    run = RUN(mover.address("run"))
    inputs = [array for array, varies in zip(arguments, batched) if varies]
    results = [np.empty((count, *node.shape, ring.parts), word) for node in circuit.outputs]
    shared = [
        None if varies else np.ascontiguousarray(array.reshape(-1, array.shape[-1]).T)
        for array, varies in zip(arguments, batched)
    ] + [None] * len(results)
    sizes = [array.size // count for array in inputs + results]
    offsets = np.cumsum([0, *sizes])
    rows = np.arange(offsets[-1] + 1, dtype=np.int32)

    def run_piece(points: range, status: np.ndarray) -> None:
        staged = aligned_empty((len(rows), lanes), word)
        arena = aligned_empty((program.arena_bytes,), np.uint8)
        starts = iter(staged.ctypes.data + staged.strides[0] * offsets)
        # Each tensor has two pointers: to what the lanes share, and to what varies.
        regions = [(next(starts),) * 2 if own is None else (own.ctypes.data, 0) for own in shared]
        regions += [(table.uniform.ctypes.data, table.varying.ctypes.data) for table in program.tables]
        pointers = np.array(regions, np.int64)
        call = np.array([program.address, pointers.ctypes.data, arena.ctypes.data], np.int64)
        job = np.array(
            [points.start, points.stop, len(inputs), len(sizes), 0, *np.repeat(sizes, 2)], np.int64
        )
        tables = np.array([own.ctypes.data for own in (job, rows, rows, call, *inputs, *results)], np.int64)
        run(status.ctypes.data, tables.ctypes.data, staged.ctypes.data)
        raise_fault(int(status[FAULT]))

    work = (program.work + len(rows) + 1) * ring.parts
    threads = max(1, min(threads, work * count // _THREAD_WORK))
    if threads == 1 and work * count <= LONG_RUN:
        run_piece(range(count), new_status())
    else:
        piece = lanes * math.ceil(count / threads / lanes)
        pieces = [range(start, min(start + piece, count)) for start in range(0, count, piece)]
        for _ in run_on_threads(run_piece, pieces, threads):
            pass
    return results
