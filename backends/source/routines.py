"""A circuit as one function that calls others: kernels in loops, or for irregular circuits straight lines.

It takes the inputs, the outputs, the tables, and two scratch arrays, `work` and `indices`. All are flat.
"""

import contextlib
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from circuitc.backends import status
from circuitc.backends.kernels.facts import CONTROL, UNIFORM, ZERO, Facts, Inference
from circuitc.backends.kernels.lower import lower
from circuitc.backends.kernels.plan import make_plan
from circuitc.backends.kernels.steps import Buffer, Map, Reduce, Repeat, Step, View, work
from circuitc.backends.rings.base import Element, Ring
from circuitc.backends.rings.builder import WORD_BYTES, Value
from circuitc.backends.rings.series import scalars_of
from circuitc.backends.source.builder import TYPES, SourceBuilder
from circuitc.backends.source.frame import Frame, Functions, Storage, in_planes, side_by_side
from circuitc.backends.source.kernels import Kernel
from circuitc.backends.source.language import Function, Parameter
from circuitc.backends.tapes import lowering
from circuitc.backends.tapes.chunks import chunks_of
from circuitc.backends.tapes.scheduling import schedule
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.passes.inline import inlined_size

_CHUNK = 250  # scalar instructions in a function, for a ring of one word
_STAGE = 24  # calls of kernels in a function; Numba's time to compile one grows with their square

Positions = dict[Repeat, Value]  # the present step of each enclosing loop


@dataclass
class Routine:
    function: Function
    tables: list[np.ndarray] = field(default_factory=list)
    work: int = 0  # the words that each scratch array needs
    indices: int = 0
    operations: int = 0  # about how many one run takes


@dataclass(frozen=True)
class Request:
    """What to write, and how its caller holds the inputs."""

    circuit: Circuit
    ring: Ring
    facts: Sequence[Facts] | None = None  # of each input; by default no part is known to be zero
    spacing: int | None = None  # the words from one element of an input to the next, if more than its own
    watched: bool = False  # whether a last parameter holds the words of `backends.status`


def write_routine(request: Request, functions: Functions) -> Routine:
    return (_Straight if is_straight(request.circuit) else _Loops)(request, functions).write()


def is_straight(circuit: Circuit) -> bool:
    """Whether the circuit has no loop to keep, and its nodes hold too few gates each for loops to pay."""
    special = list(circuit.walk(special=True))
    if any(node.op == "scan" for node in special) or any(n.control for n in circuit.inputs + circuit.outputs):
        return False
    return lowering.unrolled_size(circuit) <= 8 * inlined_size(circuit)


class _Writer:
    def __init__(self, request: Request, functions: Functions) -> None:
        self.request = request
        self.functions = functions
        self.ring = request.ring
        self.builder = SourceBuilder(functions.language)
        self.whole: Facts = (UNIFORM,) * self.ring.parts
        inputs = request.circuit.inputs
        self.facts = request.facts or [CONTROL if node.control else self.whole for node in inputs]
        self.inputs = [
            side_by_side(f"in{n}", facts, node.control, None if node.control else request.spacing)
            for n, (node, facts) in enumerate(zip(inputs, self.facts))
        ]

    def routine(self, tables: list[np.ndarray], work: int, indices: int, steps: int) -> Routine:
        circuit, word = self.request.circuit, TYPES[self.ring.word]

        def arrays(prefix: str, nodes: Sequence[Node], is_written: bool) -> list[Parameter]:
            types = ["int64" if node.control else word for node in nodes]
            return [Parameter(f"{prefix}{n}", type, is_written) for n, type in enumerate(types)]

        parameters = [
            *arrays("in", circuit.inputs, False),
            *arrays("out", circuit.outputs, True),
            *(Parameter(f"table{n}", table.dtype.name) for n, table in enumerate(tables)),
            Parameter("work", word, is_written=True),
            Parameter("indices", "int64", is_written=True),
            *([Parameter("status", "int64", is_written=True)] if self.request.watched else []),
        ]
        function = Function(tuple(parameters), self.builder.lines(), can_fail=True)
        return Routine(function, tables, work, indices, steps * self.ring.parts)


class _Straight(_Writer):
    """Each slot of the tape is an element of `work`, but the inputs stay where they are."""

    def write(self) -> Routine:
        circuit = self.request.circuit
        tape = schedule(lowering.lower(circuit), in_runs=False)
        self.entries = [
            (storage, entry)
            for storage, node in zip(self.inputs, circuit.inputs)
            for entry in range(node.size)
        ]
        self.work = side_by_side("work", self.whole, control=False)
        length = max(_CHUNK // self.ring.parts**2, 8)
        for chunk in chunks_of(tape, length):
            frame = self._frame()
            chunk.emit(
                frame.ring, functools.partial(self._load, frame), functools.partial(self._store, frame)
            )
            self._call("gates", frame)
        results = [
            (side_by_side(f"out{n}", self.whole, control=False), entry)
            for n, node in enumerate(circuit.outputs)
            for entry in range(node.size)
        ]
        for start in range(0, len(results), length):
            frame = self._frame()
            for (storage, entry), slot in zip(results[start : start + length], tape.outputs[start:].tolist()):
                frame.store(storage, self._load(frame, slot), element=entry)
            self._call("results", frame)
        return self.routine([], (tape.slots - len(self.entries)) * self.ring.parts, 0, len(tape.code))

    def _frame(self) -> Frame:
        return Frame(self.ring, self.functions.language)

    def _load(self, frame: Frame, slot: int) -> Element:
        inputs = len(self.entries)
        storage, entry = self.entries[slot] if slot < inputs else (self.work, slot - inputs)
        return frame.load(storage, element=entry)

    def _store(self, frame: Frame, slot: int, value: Element) -> None:
        frame.store(self.work, value, element=slot - len(self.entries))

    def _call(self, kind: str, frame: Frame) -> None:
        function = frame.function()
        arguments = [Value(parameter.name, "ptr") for parameter in function.parameters]
        self.builder.call(self.functions.add(kind, function), arguments, function.can_fail)


class _Loops(_Writer):
    def write(self) -> Routine:
        circuit = lower(self.request.circuit)
        nodes = list(dict.fromkeys(node for node in circuit.walk() if node.op == "table"))
        inference = Inference(self.ring, 1, SourceBuilder(self.functions.language))
        plan = make_plan(circuit, nodes, self.facts, inference)
        first_table = len(plan.externals) - len(nodes)
        outputs, tables = plan.externals[len(self.inputs) : first_table], plan.externals[first_table:]
        storages = [
            *self.inputs,
            *(side_by_side(f"out{n}", own.facts, own.control) for n, own in enumerate(outputs)),
            *(in_planes(f"table{n}", 0, own.size, own.facts, own.control) for n, own in enumerate(tables)),
        ]
        self.storages = dict(zip(plan.externals, storages))
        self.arena_bytes = plan.arena_bytes
        self.indices = self.spare_words = 0
        self.main = plan.main if self.request.watched else None
        self.positions: Positions = {}
        self._steps(plan.steps)
        words = [self._table(node, buffer.facts) for node, buffer in zip(nodes, tables)]
        size = plan.arena_bytes // WORD_BYTES[self.ring.word] + self.spare_words
        return self.routine(words, size, self.indices, work(plan.steps))

    def _table(self, node: Node, facts: Facts) -> np.ndarray:
        numbers = node.attrs.table.array.reshape(-1)
        if node.control:
            return numbers.astype(np.int64)
        ring = scalars_of(self.ring)  # a series' higher terms are zero, and not stored
        words = ring.encode(ring.constants(numbers))
        return words[:, [part for part, fact in enumerate(facts) if fact != ZERO]].T.flatten()

    def _storage(self, buffer: Buffer) -> Storage:
        if buffer not in self.storages:
            # Indices have an array of their own, because C lets no memory change its type.
            array, start = "work", buffer.offset // WORD_BYTES[self.ring.word]
            if buffer.control:
                array, start = "indices", self.indices
                self.indices += buffer.size
            self.storages[buffer] = in_planes(array, start, buffer.size, buffer.facts, buffer.control)
        return self.storages[buffer]

    def _steps(self, steps: Sequence[Step]) -> None:
        kernels: list[Map | Reduce] = []
        for step in steps:
            if isinstance(step, Repeat):
                self._kernels(kernels)
                self._repeat(step)
                kernels = []
            else:
                kernels.append(step)
        self._kernels(kernels)

    def _kernels(self, kernels: Sequence[Map | Reduce]) -> None:
        if len(kernels) > _STAGE:
            self._stages(kernels)
            return
        for step in kernels:
            self._kernel(step, self.builder, self.positions)

    def _stages(self, kernels: Sequence[Map | Reduce]) -> None:
        """Functions take only arrays, so the loops' positions reach them through `indices`."""
        slots = dict(zip(self.positions, itertools.count(self.indices)))
        self.indices += len(slots)
        for repeat, slot in slots.items():
            self.builder.store("indices", [], slot, self.positions[repeat], "int64")
        for start in range(0, len(kernels), _STAGE):
            builder = SourceBuilder(self.functions.language)
            positions = {
                own: builder.load("indices", [], slot, "i64", "int64") for own, slot in slots.items()
            }
            arrays = {"indices": Parameter("indices", "int64")}
            for step in kernels[start : start + _STAGE]:
                for array in self._kernel(step, builder, positions):
                    if array.is_written or array.name not in arrays:
                        arrays[array.name] = array
            stage = Function(tuple(arrays.values()), builder.lines(), builder.can_fail)
            arguments = [Value(name, "ptr") for name in arrays]
            self.builder.call(self.functions.add("stage", stage), arguments, stage.can_fail)

    def _status(self, word: int) -> Value:
        return self.builder.load("status", [], word, "i64", "int64")

    def _repeat(self, repeat: Repeat) -> None:
        builder = self.builder
        start, stop = builder.index(0), builder.index(repeat.length)
        if repeat is self.main:
            start = self._status(status.FIRST_STEP)
            stop = builder.intrinsic("smin", self._status(status.LAST_STEP), stop)
        with builder.loop(start, stop) as loop:
            if self.request.watched:
                builder.fail_if(builder.compare("icmp ne", self._status(status.CANCEL), builder.index(0)), 0)
            backwards = builder.difference(repeat.length - 1, loop.index)
            self.positions[repeat] = backwards if repeat.reverse else loop.index
            if repeat.flag is not None:
                with builder.when(self._is_clear(repeat.flag)):
                    self._steps(repeat.idle or [])
                    builder.line(("break" if repeat.idle is None else "continue") + builder.language.end)
            self._steps(repeat.steps)
            del self.positions[repeat]
            if repeat is self.main:
                done = builder.binary("add", self._status(status.PROGRESS), builder.index(1))
                builder.store("status", [], status.PROGRESS, done, "int64")

    def _is_clear(self, flag: Map) -> Value:
        """Whether every entry is 0."""
        builder, ((node, view),) = self.builder, flag.reads.items()
        frame = Frame(self.ring, builder.language, builder)
        found = builder.variable(builder.const("i1", 0))
        with contextlib.ExitStack() as loops:
            indices = [loops.enter_context(builder.loop(0, extent.size)).index for extent in flag.extents]
            if isinstance(view, View):
                moving = [(self.positions[repeat], stride) for repeat, stride in view.moving]
                terms = [*moving, *zip(indices, view.strides)]
                entry = frame.load(self._storage(view.buffer), terms, view.offset)
            else:
                entry = frame.arithmetic(node.control).constant(view.value)
            so_far = found
            for differs in frame.arithmetic(node.control).differences_from_zero(entry):
                so_far = builder.binary("or", so_far, differs)
            builder.assign([found], [so_far])
        return builder.compare("icmp eq", found, builder.const("i1", 0))

    def _spare(self, size: int, facts: Facts) -> Buffer:
        """It lies after the plan's own buffers."""
        self.spare_words = max(self.spare_words, size * len(facts))
        return Buffer(size, facts, control=False, offset=self.arena_bytes)

    def _kernel(self, step: Map | Reduce, caller: SourceBuilder, positions: Positions) -> list[Parameter]:
        """Write the kernel and a call of it. The result is the caller's arrays that it uses."""
        kernel = Kernel(step, self.ring, self.functions.language, self._storage, self._spare)
        kind, function = kernel.write()
        if not function.can_fail and not any(parameter.is_written for parameter in function.parameters):
            return []
        views = [kernel.arguments[parameter.name] for parameter in function.parameters]
        arguments = [self._start(view, caller, positions) for view in views]
        caller.call(self.functions.add(kind, function), arguments, function.can_fail)
        return [
            parameter._replace(name=self._storage(view.buffer).array)
            for parameter, view in zip(function.parameters, views)
        ]

    def _start(self, view: View, caller: SourceBuilder, positions: Positions) -> Value:
        storage = self._storage(view.buffer)
        terms = [(positions[repeat], stride * storage.spacing) for repeat, stride in view.moving]
        return caller.shifted(storage.array, terms, storage.start + view.offset * storage.spacing)
