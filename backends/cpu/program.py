"""A tensor circuit compiled for one ring."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from circuitc.backends.cpu import jit, packing
from circuitc.backends.cpu.builder import LLVMBuilder, Module
from circuitc.backends.cpu.cache import is_builtin
from circuitc.backends.cpu.codegen import generate
from circuitc.backends.cpu.frame import Target
from circuitc.backends.cpu.host import host
from circuitc.backends.cpu.lapack import has_lapack
from circuitc.backends.cpu.listing import listing
from circuitc.backends.cpu.packing import Packed
from circuitc.backends.kernels.facts import CONTROL, UNIFORM, VARYING, Facts, Inference, holds_complex
from circuitc.backends.kernels.lengths import is_counting
from circuitc.backends.kernels.lower import lower, pivots
from circuitc.backends.kernels.plan import make_plan
from circuitc.backends.kernels.steps import Plan, work
from circuitc.backends.kernels.windows import spacing
from circuitc.backends.memory import aligned_empty, cache_while_small, from_one_block, memory_bytes
from circuitc.backends.rings.base import Ring
from circuitc.backends.rings.builder import WORD_BYTES
from circuitc.backends.rings.indices import INDICES
from circuitc.backends.status import FAULT, FIRST_STEP, LAST_STEP, new_status, raise_fault
from circuitc.backends.threads import run_on_threads
from circuitc.ir.circuit import Circuit
from circuitc.ir.digest import digest
from circuitc.ir.errors import LimitError, our_fault
from circuitc.ir.node import Node
from circuitc.ir.ops import Shape
from circuitc.ir.passes.packing import bounds_of

_RUN_MANY = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, ctypes.c_int64)

# A run with more operations than this goes to a thread, where Ctrl-C can stop it.
LONG_RUN = 10**8
# A larger one is given back after each run, which takes far longer than touching it anew.
LARGEST_IDLE_ARENA = 2**26


def lanes_for(ring: Ring) -> int:
    """How many points or directions fill one of this processor's vectors."""
    return 1 if ring.block > 1 else host().vector_bytes // WORD_BYTES[ring.word]


def _is_stacked(node: Node) -> bool:
    loop = node.operands[0] if node.op == "output" else node
    return loop.op == "scan" and node.attrs.position >= loop.attrs.carries


class Program:
    """`facts` says what is known of each input; by default every part is present and there is one lane."""

    def __init__(
        self, circuit: Circuit, ring: Ring, lanes: int = 1, facts: Sequence[Facts] | None = None
    ) -> None:
        ring.check(circuit)
        self.circuit = circuit
        self.ring = ring
        self.lanes = lanes
        self.input_facts = list(facts or [(UNIFORM,) * self.ring_of(node).parts for node in circuit.inputs])
        # Lanes that span several of the processor's vectors leave it fewer registers.
        spanned = max(lanes * WORD_BYTES[ring.word] // host().vector_bytes, 1)
        self._target = Target(ring, lanes, host()._replace(registers=host().registers // spanned))
        self._table_nodes = list(dict.fromkeys(node for node in circuit.walk() if node.op == "table"))
        bounds = [(size, circuit.inputs.index(node)) for size, node in bounds_of(circuit).items()]
        key = repr((ring, lanes, self.input_facts, bounds, self._structure())) if is_builtin(ring) else None
        with our_fault(circuit.name, circuit.first_line()):
            self._library = jit.load(key, self._generate)
        metadata = self._library.metadata
        self.arena_bytes: int = metadata["arena_bytes"]
        self.work: int = metadata["work"]
        external = [tuple(own) for own in metadata["facts"]][len(circuit.inputs) :]
        self.output_facts: list[Facts] = external[: len(circuit.outputs)]
        self.tables = [
            packing.pack_constants(self.ring_of(node), node.attrs.table.array, own)
            for node, own in zip(self._table_nodes, external[len(circuit.outputs) :])
        ]
        self.address = self._library.address("run")
        self._run_many = _RUN_MANY(self._library.address("run_many"))
        self._idle_arenas: list[np.ndarray] = []
        needed = self.arena_bytes + self.output_bytes
        if needed > memory_bytes():
            raise LimitError(
                f"{circuit.name} needs {needed / 2**30:.1f} GiB to run in {ring}, "
                f"and this machine has {memory_bytes() / 2**30:.1f} GiB"
            )

    def ring_of(self, node: Node) -> Ring:
        return INDICES if node.control else self.ring

    def _bytes(self, node: Node, facts: Facts) -> int:
        ring = self.ring_of(node)
        words = facts.count(UNIFORM) * ring.block + facts.count(VARYING) * self.lanes
        return node.size * words * WORD_BYTES[ring.word]

    @property
    def output_bytes(self) -> int:
        return sum(map(self._bytes, self.circuit.outputs, self.output_facts))

    @property
    def source(self) -> str:
        """The generated loops, written for people."""
        return listing(self._plan(), self.circuit, self._target)

    @property
    def llvm(self) -> str:
        return self._generate()[0]

    def evaluate(self, arguments: Sequence[np.ndarray], steps: range | None = None) -> list[np.ndarray]:
        """The outputs at one point, as `interpret` gives them."""
        inputs = [
            packing.pack_uniform(self.ring_of(node), array)
            for node, array in zip(self.circuit.inputs, arguments)
        ]
        return [array[0, ...] for array in self.unpack(self.run(inputs, steps=steps))]

    def unpack(self, outputs: Sequence[Packed]) -> list[np.ndarray]:
        """Each output as an array of shape (groups..., lanes, *shape)."""
        return [
            packing.unpack(self.ring_of(node), own, node.shape)
            for node, own in zip(self.circuit.outputs, outputs)
        ]

    def run(
        self,
        inputs: Sequence[Packed],
        groups: Shape = (),
        status: np.ndarray | None = None,
        steps: range | None = None,
    ) -> list[Packed]:
        """Run once, or `groups[0]` times with each input that has a first axis moving along it.

        `steps` limits the loop that gives the first output to some of its steps.
        Whoever passes `status` handles Ctrl-C.
        """
        count = groups[0] if groups else 1
        if status is None:
            if self.work * count * self.ring.parts * self.ring.block > LONG_RUN:
                ((_, outputs),) = run_on_threads(
                    lambda _, own: self.run(inputs, groups, own, steps), [None], 1
                )
                return outputs
            status = new_status()
        assert [packed.facts for packed in inputs] == self.input_facts
        # A last step of 0 means all of them, so an empty range is given as 1 to 1.
        status[FIRST_STEP], status[LAST_STEP] = (
            (0, 0) if steps is None else (steps.start, steps.stop) if steps else (1, 1)
        )
        outputs = self._empty_outputs(groups)
        regions = [region for packed in (*inputs, *outputs, *self.tables) for region in packed[1:]]
        table = np.array(
            [
                [region.ctypes.data for region in regions],
                [region.strides[0] * (region.ndim > 3) for region in regions],
            ],
            np.int64,
        )
        try:
            arena = self._idle_arenas.pop()
        except IndexError:
            arena = aligned_empty((self.arena_bytes,), np.uint8)
        pointers = table.ctypes.data
        self._run_many(status.ctypes.data, pointers, arena.ctypes.data, pointers + table.strides[0], count)
        if self.arena_bytes <= LARGEST_IDLE_ARENA:
            self._idle_arenas.append(arena)
        raise_fault(int(status[FAULT]))
        return outputs

    def _empty_outputs(self, groups: Shape) -> list[Packed]:
        """What loops stack, such as a training's history, lies in one block."""
        outputs = list(zip(self.circuit.outputs, self.output_facts))
        stacked = [self._bytes(node, facts) for node, facts in outputs if _is_stacked(node)]
        shared = (
            from_one_block(sum(stacked) * math.prod(groups), len(stacked) * 2) if stacked else aligned_empty
        )
        return [
            packing.empty(
                self.ring_of(node),
                facts,
                node.size,
                self.lanes,
                groups,
                shared if _is_stacked(node) else aligned_empty,
            )
            for node, facts in outputs
        ]

    def _plan(self) -> Plan:
        return make_plan(
            lower(self.circuit, solves=has_lapack(self.ring) and self.lanes == 1),
            self._table_nodes,
            self.input_facts,
            Inference(self.ring, self.lanes, LLVMBuilder(Module())),
        )

    def _generate(self) -> tuple[str, dict[str, Any]]:
        plan = self._plan()
        facts = [buffer.facts for buffer in plan.externals]
        metadata = {"arena_bytes": plan.arena_bytes, "work": work(plan.steps), "facts": facts}
        return generate(plan, self._target), metadata

    def _structure(self) -> str:
        """A digest that leaves out what tables hold, so that new data needs no new code."""
        numbers = {node: position for position, node in enumerate(self._table_nodes)}
        return digest(
            self.circuit,
            lambda node: (numbers[node], node.type, is_counting(node), holds_complex(node), spacing(node)),
        )


@cache_while_small(lambda program: program.arena_bytes)
def cached_program(
    circuit: Circuit, ring: Ring, lanes: int = 1, facts: tuple[Facts, ...] | None = None
) -> Program:
    return Program(circuit, ring, lanes, facts)


def evaluate_batch(
    circuit: Circuit,
    ring: Ring,
    arguments: Sequence[np.ndarray],
    batched: Sequence[bool],
    threads: int = 1,
    program_for: Callable[[int, tuple[Facts, ...]], Program] | None = None,
) -> list[np.ndarray]:
    """The outputs for each point along the first axis of the `batched` arguments, with points in lanes."""
    rings = [INDICES if node.control else ring for node in circuit.inputs]
    (count,) = {len(array) for array, varies in zip(arguments, batched) if varies}
    # Lanes share their indices, so points with indices of their own run one at a time. So does LAPACK.
    is_indexed = any(varies and node.control for node, varies in zip(circuit.inputs, batched))
    is_solved = has_lapack(ring) and any(map(pivots, circuit.bodies_first()))
    lanes = 1 if is_indexed or is_solved else lanes_for(ring)
    facts = tuple(
        CONTROL if node.control else (VARYING if varies and lanes > 1 else UNIFORM,) * ring.parts
        for node, varies in zip(circuit.inputs, batched)
    )
    program = program_for(lanes, facts) if program_for else cached_program(circuit, ring, lanes, facts)
    shared = [
        None if varies else packing.pack_uniform(own, array)
        for own, array, varies in zip(rings, arguments, batched)
    ]
    results = [
        np.empty((count, *node.shape, *program.ring_of(node).element_shape), program.ring_of(node).dtype)
        for node in circuit.outputs
    ]

    def job(points: slice, status: np.ndarray) -> None:
        size = points.stop - points.start
        inputs = [
            same
            or (
                packing.pack_points(own, array[points], lanes)
                if lanes > 1
                else packing.pack_uniform(own, array[points], (size,))
            )
            for same, own, array in zip(shared, rings, arguments)
        ]
        for result, array in zip(results, program.unpack(program.run(inputs, (-(-size // lanes),), status))):
            result[points] = array.reshape(array.shape[0] * lanes, *array.shape[2:])[:size]

    # Pieces small enough to be repacked within the cache, and at least one for each thread.
    point_bytes = (
        1
        + program.output_bytes // lanes
        + sum(array[:1].nbytes for array, varies in zip(arguments, batched) if varies)
    )
    piece = lanes * max(1, min(2**20 // (point_bytes * lanes), -(-count // (lanes * threads))))
    pieces = [slice(start, min(start + piece, count)) for start in range(0, count, piece)]
    total = program.work * count * ring.parts * ring.block
    if total > LONG_RUN or (threads > 1 and total > LONG_RUN // 100):
        for _ in run_on_threads(job, pieces, threads):
            pass
    else:
        for points in pieces:
            job(points, new_status())
    return results
