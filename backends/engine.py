"""What an evaluator asks of a tier."""

import abc
import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from circuitc.backends.rings.base import Ring
from circuitc.backends.rings.indices import INDICES
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node

# The type of a circuit's machine code: run(status, pointers, arena).
RUN = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


class Port(NamedTuple):
    """Where native code finds one input or output: word `offsets[part] + stride × element` of a buffer."""

    pointer: int  # the buffer's place among the pointers
    offsets: tuple[int, ...]  # -1 for a part that is always zero, and so is not stored
    stride: int


class Entry(NamedTuple):
    """How other native code evaluates one point, through `run(status, pointers, arena)`."""

    address: int
    arena_bytes: int
    pointers: np.ndarray  # filled in, except for the ports
    ports: list[Port]  # the inputs, then the outputs


class Engine(abc.ABC):
    """Arguments are checked arrays of elements. Results are new arrays that the caller may keep."""

    tier: str

    def __init__(self, circuit: Circuit, ring: Ring) -> None:
        self.circuit = circuit
        self.ring = ring

    def ring_of(self, node: Node) -> Ring:
        return INDICES if node.control else self.ring

    def empty_results(self, count: int) -> list[np.ndarray]:
        return [
            np.empty((count, *node.shape, *self.ring_of(node).element_shape), self.ring_of(node).dtype)
            for node in self.circuit.outputs
        ]

    @property
    @abc.abstractmethod
    def source(self) -> str:
        """What runs, written for people."""

    @abc.abstractmethod
    def point(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]: ...

    @abc.abstractmethod
    def batch(
        self,
        arguments: Sequence[np.ndarray],
        batched: Sequence[bool],
        count: int,
        threads: int,
        spare: Sequence[np.ndarray] | None,
    ) -> list[np.ndarray]:
        """`count` points, at least one. The results may be put in `spare`, which is contiguous."""

    def entry(self) -> Entry | None:
        return None


def encodes_in_place(ring: Ring) -> bool:
    """Whether an array of elements already is the machine words that native code reads."""
    probe = np.ascontiguousarray(ring.constants(np.arange(2)))
    return ring.radix == 1 and ring.block == 1 and np.shares_memory(ring.encode(probe), probe)
