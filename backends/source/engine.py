"""The Numba tier: source is written, compiled by Numba, and run."""

import functools
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from circuitc.backends.engine import Engine
from circuitc.backends.kernels.facts import UNIFORM, ZERO, Facts
from circuitc.backends.lanes import PART, Bundle, Lanes, grid_of
from circuitc.backends.memory import memory_bytes
from circuitc.backends.rings import Ring
from circuitc.backends.rings.builder import WORD_DTYPES
from circuitc.backends.source.frame import Functions
from circuitc.backends.source.limits import ring_for_source
from circuitc.backends.source.python import ENTRY, PYTHON, prelude
from circuitc.backends.source.routines import Request, write_routine
from circuitc.backends.status import CANCEL, FIRST_STEP, LAST_STEP, new_status, raise_fault
from circuitc.backends.threads import run_on_threads
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import LimitError
from circuitc.ir.lazy import cached_property
from circuitc.ir.node import Node

# A run with more operations than this goes to a thread, where Ctrl-C can stop it.
_LONG_RUN = 10**7
# Many points with fewer operations than this are looped over by compiled code, and the others by Python.
_SHORT_POINT = 10**5


@functools.lru_cache(maxsize=32)
def _loaded(source: str) -> dict[str, Any]:
    """Tables are arguments, so circuits that differ only in their data share what Numba compiles."""
    names: dict[str, Any] = {}
    # The text holds only numbers and names made here.
    exec(compile(source, "<circuitc numba tier>", "exec"), names)
    return names


class NumbaEngine(Engine):
    """`facts` says which parts of each input are known to be zero."""

    tier = "numba"

    def __init__(self, circuit: Circuit, ring: Ring, facts: Sequence[Facts] | None = None) -> None:
        super().__init__(circuit, ring_for_source(circuit, ring, PYTHON))
        functions = Functions(PYTHON)
        self._routine = routine = write_routine(Request(circuit, self.ring, facts, watched=True), functions)
        definitions = [
            *functions.definitions(),
            PYTHON.define("run", routine.function._replace(role="entry")),
        ]
        helpers = [prelude(len(functions.names)), *PYTHON.used_helpers(definitions)]
        self._source = "\n\n\n".join([*helpers, *definitions, self._many()]) + "\n"
        self._word = WORD_DTYPES[self.ring.word]
        needed = 8 * (
            routine.work + routine.indices + self.ring.parts * sum(own.size for own in circuit.outputs)
        )
        if needed > memory_bytes():
            raise LimitError(f"{circuit.name} needs {needed / 2**30:.1f} GiB to run in {ring}")

    @property
    def source(self) -> str:
        return self._source

    def _many(self) -> str:
        """`run` for a range of points, with each input and output moving on by its stride."""
        names = [parameter.name for parameter in self._routine.function.parameters]
        moving = len(self.circuit.inputs) + len(self.circuit.outputs)
        passed = [f"{name}[point * strides[{n}]:]" if n < moving else name for n, name in enumerate(names)]
        return (
            f"{ENTRY}\ndef run_many(start, stop, strides, {', '.join(names)}):\n"
            "    for point in range(start, stop):\n"
            f"        fault = run({', '.join(passed)})\n"
            f"        if fault or status[{CANCEL}]: return fault\n"
            "    return 0"
        )

    def compiled(self, many: bool = False) -> Any:
        """`run` or `run_many`. The calling thread compiles it, where Ctrl-C can stop that."""
        function = _loaded(self._source)["run_many" if many else "run"]
        if not function.overloads:
            types = [numba.from_dtype(np.dtype(own.type))[::1] for own in self._routine.function.parameters]
            function.compile((numba.int64, numba.int64, numba.int64[::1], *types) if many else tuple(types))
        return function

    def point(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [result[0, ...] for result in self.evaluate(arguments, [False] * len(arguments), 1)]

    def batch(
        self,
        arguments: Sequence[np.ndarray],
        batched: Sequence[bool],
        count: int,
        threads: int,
        spare: Sequence[np.ndarray] | None,
    ) -> list[np.ndarray]:
        return self.evaluate(arguments, batched, count, threads)

    def evaluate(
        self,
        arguments: Sequence[np.ndarray],
        batched: Sequence[bool],
        count: int,
        threads: int = 1,
        status: np.ndarray | None = None,
        steps: range | None = None,
    ) -> list[np.ndarray]:
        """`steps` limits the main loop to some of its steps. Whoever passes `status` handles Ctrl-C."""
        circuit, routine = self.circuit, self._routine
        inputs = [self._words(node, array) for node, array in zip(circuit.inputs, arguments)]
        outputs = [
            np.empty((count, *node.shape, self.ring_of(node).parts), np.int64 if node.control else self._word)
            for node in circuit.outputs
        ]
        arrays = [*inputs, *(array.reshape(-1) for array in outputs)]
        moves = [*batched, *[True] * len(outputs)]
        strides = [array.size // count if own else 0 for array, own in zip(arrays, moves)]
        is_short = count > PART and routine.operations < _SHORT_POINT
        function = self.compiled(many=is_short)

        def run(points: range, status: np.ndarray) -> None:
            status[FIRST_STEP], status[LAST_STEP] = (0, 2**62) if steps is None else (steps.start, steps.stop)
            rest = [
                *routine.tables,
                np.empty(routine.work, self._word),
                np.empty(routine.indices, np.int64),
                status,
            ]
            if is_short:
                raise_fault(function(points.start, points.stop, np.array(strides), *arrays, *rest))
                return
            for point in points:
                if not status[CANCEL]:
                    raise_fault(function(*(own[point * n :] for own, n in zip(arrays, strides)), *rest))

        if status is not None or routine.operations * count <= _LONG_RUN:
            run(range(count), new_status() if status is None else status)
        else:
            size = -(-count // threads)
            pieces = [range(start, min(start + size, count)) for start in range(0, count, size)]
            for _ in run_on_threads(run, pieces, threads):
                pass
        return [self.ring_of(node).decode(words) for node, words in zip(circuit.outputs, outputs)]

    def _words(self, node: Node, elements: np.ndarray) -> np.ndarray:
        """Numba would compile all again for an array that is read-only or not aligned."""
        return np.require(
            elements if node.control else self.ring.encode(elements), requirements=["C", "A", "W"]
        ).reshape(-1)


class NumbaLanes(Lanes):
    """One lane after another. Parts that are known to be zero, as in a real constant term, cost nothing."""

    resumes = True

    @cached_property
    def _engines_by_facts(self) -> dict[tuple[Facts, ...], NumbaEngine]:
        return {}

    def passes(self, lanes: int) -> int:
        return lanes

    def prepare(self, inputs: Sequence[Bundle]) -> None:
        self._engine_with(inputs).compiled()

    def _engine_with(self, inputs: Sequence[Bundle]) -> NumbaEngine:
        facts = tuple(
            (UNIFORM,) if node.control else self._facts(own) for own, node in zip(inputs, self.circuit.inputs)
        )
        if facts not in self._engines_by_facts:
            self.ring.check(self.circuit)
            self._engines_by_facts[facts] = NumbaEngine(self.circuit, self.ring, facts)
        return self._engines_by_facts[facts]

    def _facts(self, bundle: Bundle) -> Facts:
        if not self.mode.degree:
            return (UNIFORM,)
        constant = [ZERO if bundle.shared is None else UNIFORM, *([ZERO] if self.mode.is_complex else [])]
        given = 0 if bundle.own is None else bundle.own.shape[2]
        return (*constant, *(UNIFORM if n < given else ZERO for n in range(self.mode.components)))

    def run(
        self, inputs: Sequence[Bundle], status: np.ndarray | None = None, steps: range | None = None
    ) -> list[Bundle]:
        arguments = [self.argument(bundle, node) for bundle, node in zip(inputs, self.circuit.inputs)]
        batched, grid = [own is not None for _, own in inputs], grid_of(inputs)
        results = self._engine_with(inputs).evaluate(arguments, batched, grid[0] * grid[1], 1, status, steps)
        return [self.bundle(result, grid, any(batched)) for result in results]
