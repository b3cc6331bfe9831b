"""The tensor tier."""

import ctypes
import functools
from collections.abc import Callable, Sequence

import numpy as np

from circuitc.backends.cpu.batches import fills_lanes, fills_vectors_alone, run_batch
from circuitc.backends.cpu.lapack import has_lapack
from circuitc.backends.cpu.program import (
    LARGEST_IDLE_ARENA,
    LONG_RUN,
    Program,
    cached_program,
    evaluate_batch,
    lanes_for,
)
from circuitc.backends.engine import RUN, Engine, Entry, Port, encodes_in_place
from circuitc.backends.kernels.facts import CONTROL, UNIFORM, VARYING, ZERO, Facts
from circuitc.backends.kernels.lower import pivots
from circuitc.backends.memory import aligned_empty
from circuitc.backends.plain_words import in_plain_words
from circuitc.backends.rings import PrimeField, Ring
from circuitc.backends.rings.builder import WORD_DTYPES
from circuitc.backends.status import FAULT, new_status, raise_fault
from circuitc.ir.circuit import Circuit
from circuitc.ir.lazy import cached_property
from circuitc.ir.node import Node
from circuitc.ir.passes.small_loops import with_scalar_loops

_MOST_STAGED_BYTES = 2**18  # beyond this, copying a point costs more than finding its addresses


class _Frame:
    """The memory of one short call, with every address worked out. One thread uses it at a time."""

    def __init__(self, engine: "Looped") -> None:
        entry, circuit = engine.entry(), engine.circuit
        nodes = circuit.inputs + circuit.outputs
        self.status = new_status()
        self.pointers = entry.pointers
        self.arena = aligned_empty((entry.arena_bytes,), np.uint8)
        self.staged = []
        for node, port in zip(nodes, entry.ports):
            ring = engine.ring_of(node)
            self.staged.append(aligned_empty((node.size,), ring.dtype).reshape(node.shape))
            self.pointers[port.pointer] = self.staged[-1].ctypes.data
        self.results = self.staged[len(circuit.inputs) :]
        self.run = RUN(entry.address)
        self.addresses = [
            ctypes.c_void_p(own.ctypes.data) for own in (self.status, self.pointers, self.arena)
        ]


def _converts_itself(ring: Ring) -> bool:
    """Native code enters and leaves Montgomery's form far more quickly than NumPy."""
    return isinstance(ring, PrimeField) and ring.parts == 1 and ring.radix != 1


def _batch_program(circuit: Circuit, ring: Ring, batched: tuple[bool, ...]) -> Program | None:
    """The program for `run_batch`, unless the batch needs the more general way."""
    if ring.block > 1 or any(varies and node.control for node, varies in zip(circuit.inputs, batched)):
        return None
    if has_lapack(ring) and any(map(pivots, circuit.bodies_first())):
        return None
    lanes = 1 if fills_vectors_alone(circuit, batched) else lanes_for(ring)
    facts = tuple(
        CONTROL if node.control else (VARYING if varies and lanes > 1 else UNIFORM,) * ring.parts
        for node, varies in zip(circuit.inputs, batched)
    )
    circuit = in_plain_words(circuit, ring.radix) if _converts_itself(ring) else circuit
    program = cached_program(with_scalar_loops(circuit), ring, lanes, facts)
    return program if fills_lanes(program) else None


class Looped(Engine):
    tier = "tensor"

    @cached_property
    def program(self) -> Program:
        return self._program_for(1, None)

    @cached_property
    def _program_for(self) -> Callable[[int, tuple[Facts, ...] | None], Program]:
        return functools.cache(functools.partial(cached_program, with_scalar_loops(self.circuit), self.ring))

    @property
    def source(self) -> str:
        return self.program.source

    def point(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        if not self._is_short:
            return self.program.evaluate(arguments)
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = _Frame(self)
        for buffer, array in zip(frame.staged, arguments):
            buffer[...] = array
        frame.run(*frame.addresses)
        if frame.status[FAULT]:
            raise_fault(int(frame.status[FAULT]))
        results = [buffer.copy() for buffer in frame.results]
        self._idle.append(frame)
        return results

    @cached_property
    def _idle(self) -> list[_Frame]:
        return []

    @cached_property
    def _is_short(self) -> bool:
        program, nodes = self.program, self.circuit.inputs + self.circuit.outputs
        if self.ring.parts > 1 or not encodes_in_place(self.ring) or (ZERO,) in program.output_facts:
            return False
        return (
            8 * sum(node.size for node in nodes) <= _MOST_STAGED_BYTES
            and program.work <= LONG_RUN
            and program.arena_bytes <= LARGEST_IDLE_ARENA
        )

    def batch(
        self,
        arguments: Sequence[np.ndarray],
        batched: Sequence[bool],
        count: int,
        threads: int,
        spare: Sequence[np.ndarray] | None,
    ) -> list[np.ndarray]:
        program = self._for_batches(tuple(batched))
        if program is not None:
            words = [self._encode(node, array) for node, array in zip(self.circuit.inputs, arguments)]
            return list(map(self._decode, run_batch(program, words, batched, count, threads)))
        return evaluate_batch(self.circuit, self.ring, arguments, batched, threads, self._program_for)

    @cached_property
    def _for_batches(self) -> Callable[[tuple[bool, ...]], Program | None]:
        return functools.cache(functools.partial(_batch_program, self.circuit, self.ring))

    def _encode(self, node: Node, elements: np.ndarray) -> np.ndarray:
        if _converts_itself(self.ring) and not node.control:
            return np.ascontiguousarray(elements[..., None], WORD_DTYPES[self.ring.word])
        return np.ascontiguousarray(self.ring_of(node).encode(elements))

    def _decode(self, words: np.ndarray) -> np.ndarray:
        return (
            words[..., 0].astype(self.ring.dtype) if _converts_itself(self.ring) else self.ring.decode(words)
        )

    def entry(self) -> Entry:
        """Each tensor has two pointers. The second is for what varies between lanes, and is unused here."""
        program, ports = self.program, list[Port]()
        for node, facts in zip(
            self.circuit.inputs + self.circuit.outputs, program.input_facts + program.output_facts
        ):
            stored = np.cumsum([fact != ZERO for fact in facts]) - 1
            offsets = tuple(-1 if fact == ZERO else int(n) * node.size for fact, n in zip(facts, stored))
            ports.append(Port(2 * len(ports), offsets, 1))
        tables = [region.ctypes.data for table in program.tables for region in table[1:]]
        return Entry(
            program.address, program.arena_bytes, np.array([0] * 2 * len(ports) + tables, np.int64), ports
        )
