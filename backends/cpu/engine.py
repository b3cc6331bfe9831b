"""The tensor tier."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from circuitc.backends.cpu.program import Program, cached_program, evaluate_batch
from circuitc.backends.engine import Engine, Entry, Port
from circuitc.backends.kernels.facts import ZERO, Facts
from circuitc.ir.lazy import cached_property


class Looped(Engine):
    tier = "tensor"

    @cached_property
    def program(self) -> Program:
        return self._program_for(1, None)

    @cached_property
    def _program_for(self) -> Callable[[int, tuple[Facts, ...] | None], Program]:
        return functools.cache(functools.partial(cached_program, self.circuit, self.ring))

    @property
    def source(self) -> str:
        return self.program.source

    def point(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self.program.evaluate(arguments)

    def batch(
        self,
        arguments: Sequence[np.ndarray],
        batched: Sequence[bool],
        count: int,
        threads: int,
        spare: Sequence[np.ndarray] | None,
    ) -> list[np.ndarray]:
        return evaluate_batch(self.circuit, self.ring, arguments, batched, threads, self._program_for)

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
