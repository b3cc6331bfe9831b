"""A circuit as one tape, run by the tape interpreter or by code compiled from it."""

import ctypes
import math
from collections.abc import Sequence

import numpy as np

from circuitc.backends.cpu.flat import driver
from circuitc.backends.cpu.flat.compiled import load_compiled
from circuitc.backends.cpu.flat.driver import BlockShape
from circuitc.backends.cpu.flat.jitted import run_jitted, run_without_waiting
from circuitc.backends.cpu.flat.tape import load_interpreter
from circuitc.backends.cpu.host import host
from circuitc.backends.engine import RUN, Engine, Entry, Port, encodes_in_place
from circuitc.backends.memory import aligned_empty, memory_bytes
from circuitc.backends.rings.base import Ring
from circuitc.backends.rings.builder import WORD_BYTES, WORD_DTYPES
from circuitc.backends.rings.floats import Float64
from circuitc.backends.status import FAULT, new_status, raise_fault
from circuitc.backends.tapes.listing import listing
from circuitc.backends.tapes.lowering import lower
from circuitc.backends.tapes.scheduling import FEW_SLOTS, Tape, schedule
from circuitc.backends.threads import run_on_threads
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import LimitError

# Compiling and interpreting both take time in proportion to the tape's length, so compiled code repays
# itself after a number of points that does not depend on the circuit.
CALLS_BEFORE_COMPILING = 20_000
POINTS_BEFORE_COMPILING = 2_000_000
_LONGEST_COMPILED_FOR_CALLS = 200_000
_LONGEST_COMPILED_FOR_BATCHES = 50_000

# Up to this many gates, running the loops in Python spares a first use the wait for Numba.
_PYTHON_GATES = 10_000

_PIECE_WORK = 2**26  # instructions × points in one native call, between which Ctrl-C is seen
_THREAD_WORK = 2**23  # less than this is not worth a thread
_CACHED_BYTES = 2**24  # blocks shrink as far as two vectors, if that keeps a thread's slots within this
_ARENA_BYTES = 2**28  # otherwise long blocks hide the memory's latency best, within this


class _Kernel:
    """Machine code for one blocks, with the scratch memory of calls that have ended."""

    def __init__(self, program: "FlatProgram", blocks: BlockShape, compiled: bool) -> None:
        ring, words = program.ring, program.words
        self.tape = tape = program.tape_for(compiled)
        slots = np.concatenate([np.arange(sum(node.size for node in program.circuit.inputs)), tape.outputs])
        self.rows = (slots[:, None] * words + np.arange(words)).astype(np.int32)
        self.blocks = blocks
        self.arena_bytes = tape.slots * blocks.slot_words * WORD_BYTES[ring.word]
        if self.arena_bytes > _CACHED_BYTES and self.arena_bytes > memory_bytes():
            raise LimitError(
                f"{program.circuit.name} needs {self.arena_bytes / 2**30:.1f} GiB to run in {ring}"
            )
        if compiled:
            self._library = load_compiled(blocks, tape)
        else:
            opcodes = frozenset(np.flatnonzero(np.bincount(tape.code[:, 0])).tolist())
            prefetch = tape.slots > FEW_SLOTS and blocks.lanes > 1 and words <= 2
            self._library = load_interpreter(blocks, opcodes, prefetch)
        self.address = self._library.address("run")
        self.run = RUN(self.address)
        self.idle: list[_Frame] = []


class _Frame:
    """The memory of one native call. It can be used again, but by one thread at a time."""

    def __init__(self, program: "FlatProgram", kernel: _Kernel) -> None:
        tape, sizes = kernel.tape, program.sizes
        self.status = new_status()
        self.arena = aligned_empty((kernel.arena_bytes,), np.uint8)
        header = [0, 1, len(program.circuit.inputs), len(sizes), len(tape.code)]
        self.job = np.array([*header, *(number for size in sizes for number in (size, size))], np.int64)
        tables = [self.job, kernel.rows, tape.code, program.constants]
        self.pointers = np.array([table.ctypes.data for table in tables] + [0] * len(sizes), np.int64)
        self.addresses = [
            ctypes.c_void_p(own.ctypes.data) for own in (self.status, self.pointers, self.arena)
        ]
        self.staged: list[np.ndarray] = []

    def raise_fault(self) -> None:
        code, self.status[FAULT] = int(self.status[FAULT]), 0
        raise_fault(code)


class FlatProgram(Engine):
    """`tier` is "tape", "compiled", or None to start on the tape and compile once that pays."""

    def __init__(self, circuit: Circuit, ring: Ring, tier: str | None) -> None:
        super().__init__(circuit, ring)
        self.tier = tier or "tape"
        self._adaptive = tier is None
        self._gates = lower(circuit)
        self._tapes: dict[bool, Tape] = {}
        self.tape = tape = self.tape_for(compiled=tier == "compiled")
        self.constants = ring.encode(ring.constants(np.array(tape.constants, object)))
        self._in_place = encodes_in_place(ring)
        self.words = ring.parts * ring.block
        self._nodes = circuit.inputs + circuit.outputs
        self.sizes = [node.size * self.words for node in self._nodes]
        self._kernels: dict[tuple[BlockShape, bool, str], _Kernel] = {}
        self._single: _Kernel | None = None
        self._calls = self._points = 0

    def tape_for(self, compiled: bool) -> Tape:
        if compiled not in self._tapes:
            run = run_jitted if len(self._gates.kinds) > _PYTHON_GATES else run_without_waiting
            self._tapes[compiled] = schedule(self._gates, in_runs=not compiled, run=run)
        return self._tapes[compiled]

    @property
    def source(self) -> str:
        return listing(self.circuit, self.tape)

    def point(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        self._calls = calls = self._calls + 1
        kernel = self._single
        if kernel is None or calls == CALLS_BEFORE_COMPILING:
            kernel = self._single = self._kernel_for_calls(calls >= CALLS_BEFORE_COMPILING)
        try:
            frame = kernel.idle.pop()
        except IndexError:
            frame = self._staged_frame(kernel)
        # Copying one point is quicker than asking NumPy for an address.
        for buffer, array in zip(
            frame.staged, arguments if self._in_place else map(self.ring.encode, arguments)
        ):
            buffer[...] = array
        kernel.run(*frame.addresses)
        results = [buffer.copy() for buffer in frame.staged[len(arguments) :]]
        if frame.status[FAULT]:
            frame.raise_fault()
        kernel.idle.append(frame)
        return results if self._in_place else [self.ring.decode(words) for words in results]

    def batch(
        self,
        arguments: Sequence[np.ndarray],
        batched: Sequence[bool],
        count: int,
        threads: int,
        spare: Sequence[np.ndarray] | None,
    ) -> list[np.ndarray]:
        kernel = self._kernel_for_batch(count)
        inputs = [self.ring.encode(array) for array in arguments]
        if self._in_place:
            results = list(spare or self.empty_results(count))
        else:
            dtype = WORD_DTYPES[self.ring.word]
            results = [np.empty((count, *node.shape, self.words), dtype) for node in self.circuit.outputs]
        addresses = [array.ctypes.data for array in inputs + results]
        strides = [size * varies for size, varies in zip(self.sizes, batched)]

        def run_piece(points: range, status: object = None) -> None:
            try:
                frame = kernel.idle.pop()
            except IndexError:
                frame = _Frame(self, kernel)
            frame.job[driver.START], frame.job[driver.STOP] = points.start, points.stop
            frame.job[driver.JOB_HEADER + 1 :: 2][: len(strides)] = strides
            frame.pointers[driver.TABLES :] = addresses
            kernel.run(*frame.addresses)
            frame.raise_fault()
            kernel.idle.append(frame)

        work = (len(self.tape.code) * self.words + sum(self.sizes) // self.words + 1) * self.words
        threads = max(1, min(threads, work * count // _THREAD_WORK))
        lanes = kernel.blocks.lanes
        piece = lanes * math.ceil(min(_PIECE_WORK / work, count / threads) / lanes)
        pieces = [range(start, min(start + piece, count)) for start in range(0, count, piece)]
        for _ in map(run_piece, pieces) if threads == 1 else run_on_threads(run_piece, pieces, threads):
            pass
        return results if self._in_place else [self.ring.decode(words) for words in results]

    def entry(self) -> Entry:
        # Native callers cannot be moved to compiled code later, and are there to make many calls.
        kernel = self._kernel_for_calls(often=True)
        self._entry_frame = _Frame(self, kernel)
        offsets = tuple(range(self.words))
        ports = [Port(driver.TABLES + n, offsets, self.words) for n in range(len(self._nodes))]
        return Entry(kernel.address, kernel.arena_bytes, self._entry_frame.pointers, ports)

    def _staged_frame(self, kernel: _Kernel) -> _Frame:
        frame, ring = _Frame(self, kernel), self.ring
        tail, dtype = (
            (ring.element_shape, ring.dtype) if self._in_place else ((self.words,), WORD_DTYPES[ring.word])
        )
        frame.staged = [np.empty(node.shape + tail, dtype) for node in self._nodes]
        frame.pointers[driver.TABLES :] = [buffer.ctypes.data for buffer in frame.staged]
        return frame

    def _kernel_for_calls(self, often: bool) -> _Kernel:
        pays = often and self.words <= 2 and len(self.tape.code) <= _LONGEST_COMPILED_FOR_CALLS
        return self._kernel(
            BlockShape(self.ring, 1, 1), pays if self._adaptive else self.tier == "compiled", "calls"
        )

    def _kernel_for_batch(self, count: int) -> _Kernel:
        ring, tape = self.ring, self.tape
        self._points += count
        # Other rings spend their time in arithmetic, which is no quicker compiled.
        pays = isinstance(ring, Float64) and len(tape.code) <= _LONGEST_COMPILED_FOR_BATCHES
        compiled = (
            pays and self._points >= POINTS_BEFORE_COMPILING if self._adaptive else self.tier == "compiled"
        )
        vector_bytes = host().vector_bytes
        width = 1 if ring.block > 1 else vector_bytes // WORD_BYTES[ring.word]
        if compiled:
            # A long chain leaves the processor waiting, unless several vectors go through it together.
            narrow = self.words == 1 and len(tape.code) < 3 * tape.depth
            return self._kernel(BlockShape(ring, width * (4 if narrow else 1), 1), True, "batches")
        vectors = 1 if ring.block > 1 else 8 if self.words <= 2 else 2
        one_vector = tape.slots * self.words * vector_bytes
        room = _CACHED_BYTES if 2 * one_vector <= _CACHED_BYTES else _ARENA_BYTES
        while vectors > 1 and (vectors * one_vector > room or count * 4 <= vectors * width):
            vectors //= 2
        return self._kernel(BlockShape(ring, width, vectors), False, "batches")

    def _kernel(self, blocks: BlockShape, compiled: bool, use: str) -> _Kernel:
        key = (blocks, compiled, use)
        if key not in self._kernels:
            self._kernels[key] = _Kernel(self, blocks, compiled)
            self.tier = "compiled" if compiled else self.tier
        return self._kernels[key]
