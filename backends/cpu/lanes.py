"""Lanes on the processor: in its vectors, or one at a time where that keeps BLAS busy or fits the cache."""

import math
from collections.abc import Sequence

import numpy as np

from circuitc.backends.cpu import packing
from circuitc.backends.cpu.blas import is_mostly_wide
from circuitc.backends.cpu.host import host
from circuitc.backends.cpu.packing import Packed
from circuitc.backends.cpu.program import Program, cached_program, lanes_for
from circuitc.backends.kernels.facts import CONTROL, UNIFORM, VARYING, ZERO, Facts
from circuitc.backends.kernels.lower import sides
from circuitc.backends.lanes import PART, Bundle, Lanes, grid_of
from circuitc.backends.rings.builder import WORD_BYTES, WORD_DTYPES
from circuitc.backends.rings.indices import INDICES
from circuitc.ir.lazy import cached_property
from circuitc.ir.node import Node

_NOTHING = np.empty((0, 0, 0))
_SHARED_CACHE_BYTES = 10 * 2**20  # what a core can expect to keep of the last level, which others use too
_PRODUCTS_TO_HIDE_A_MISS = 24  # in a step, for each entry of the state


class VectorLanes(Lanes):
    """The constant term is stored and computed once, and terms that are known to be zero take no room."""

    resumes = True

    @cached_property
    def _programs(self) -> dict[tuple[int, tuple[Facts, ...]], Program]:
        return {}

    @cached_property
    def _widest(self) -> int:
        if self.ring.block > 1 or is_mostly_wide(self.circuit):
            return 1
        # A loop is quickest with its state in the cache. Without one, repacking would take most of the time.
        loops = [node for node in self.circuit.special_nodes if node.op == "scan"]
        if not loops:
            return PART
        width = min(lanes_for(self.ring), PART)
        state = max(sum(carry.size for carry in loop.operands[: loop.attrs.carries]) for loop in loops)
        return 1 if self._is_quicker_alone(state, width) else width

    def _is_quicker_alone(self, state: int, width: int) -> bool:
        """Whether lanes would wait for a state that fits the cache only one lane at a time.

        A tensor's axis must then fill the vectors, so nearly all products must lie in matrices that wide.
        """
        lane_bytes = state * (1 + self.mode.components) * WORD_BYTES[self.ring.word]
        shapes = [sides(node) for node in self.circuit.walk(special=True) if node.op == "contract"]
        products = sum(map(math.prod, shapes))
        narrow = sum(math.prod(own) for own in shapes if min(own[1:]) < lanes_for(self.ring))
        # Each lane then repeats the constant term, which a miss of the last level sooner repays.
        caches = (host().cache_bytes, 4), (_SHARED_CACHE_BYTES, 3)
        return 4 * narrow < products <= _PRODUCTS_TO_HIDE_A_MISS * state and any(
            self.mode.components >= fewest and lane_bytes <= size < lane_bytes * width / 2
            for size, fewest in caches
        )

    def _width(self, lanes: int) -> int:
        return self._widest if lanes % self._widest == 0 else 1

    def filled(self, lanes: int) -> int:
        return lanes if lanes == 1 else -(-lanes // self._widest) * self._widest

    def passes(self, lanes: int) -> int:
        return lanes // self._width(lanes)

    def prepare(self, inputs: Sequence[Bundle]) -> None:
        self.program(inputs)

    def program(self, inputs: Sequence[Bundle]) -> Program:
        width = self._width(grid_of(inputs)[1])
        key = (
            width,
            tuple(
                CONTROL if node.control else self._facts(bundle, width)
                for bundle, node in zip(inputs, self.circuit.inputs)
            ),
        )
        if key not in self._programs:
            self._programs[key] = cached_program(self.circuit, self.ring, *key)
        return self._programs[key]

    @property
    def _first(self) -> int:
        """The part of an element at which the lanes' own components start."""
        return self.ring.parts - self.mode.components

    def _facts(self, bundle: Bundle, width: int) -> Facts:
        if self.ring.block > 1:
            return (UNIFORM,) * self.ring.parts
        facts = [ZERO] * self.ring.parts
        if bundle.shared is not None or (bundle.own is None and not self.mode.degree):
            facts[0] = UNIFORM
        for component in range(0 if bundle.own is None else bundle.own.shape[2]):
            facts[self._first + component] = VARYING if width > 1 else UNIFORM
        return tuple(facts)

    def run(
        self, inputs: Sequence[Bundle], status: np.ndarray | None = None, steps: range | None = None
    ) -> list[Bundle]:
        program, grid = self.program(inputs), grid_of(inputs)
        differ = any(own is not None for _, own in inputs)
        packed = [
            self._pack(bundle, node, facts, program.lanes)
            for bundle, node, facts in zip(inputs, self.circuit.inputs, program.input_facts)
        ]
        outputs = program.run(packed, (grid[0] * grid[1] // program.lanes,), status, steps)
        if program.lanes > 1:
            return [self._unpack(own, node, grid) for own, node in zip(outputs, self.circuit.outputs)]
        return [self.bundle(array[:, 0], grid, differ) for array in program.unpack(outputs)]

    def _pack(self, bundle: Bundle, node: Node, facts: Facts, width: int) -> Packed:
        shared, own = bundle
        ring, word = self.ring, WORD_DTYPES[self.ring.word]
        if node.control:
            return packing.pack_uniform(INDICES, self.argument(bundle, node))
        if ring.block > 1:
            groups = () if own is None else (own.shape[0] * own.shape[3],)
            return packing.pack_uniform(ring, self.elements(bundle, node.shape), groups)
        if own is not None and shared is None and not self.mode.degree and own.shape[3] == 1:
            return Packed(facts, np.ascontiguousarray(own, word).reshape(len(own), 1, -1, 1), _NOTHING)
        common = np.ascontiguousarray(np.zeros(node.size) if shared is None else shared, word).reshape(-1, 1)
        if own is None:
            return Packed(facts, common[None], _NOTHING)
        parts, size, components, lanes = own.shape
        packed = packing.empty(ring, facts, size, width, (parts * lanes // width,))
        if self.mode.degree and shared is not None:
            packed.uniform[:, 0] = common
        if width > 1:
            target = packed.varying.reshape(parts, -1, size, components, width)
            source = np.moveaxis(own.reshape(parts, size, components, -1, width), 3, 1)
        else:
            target = packed.uniform.reshape(parts, lanes, -1, size, 1)[:, :, -components:].swapaxes(2, 3)
            source = own.transpose(0, 3, 1, 2)[..., None]
        target[...] = source
        if not self.mode.degree and shared is not None:
            flat = target.reshape(-1, size * width)  # long rows, which NumPy adds far more quickly
            flat += np.repeat(common, width)
        return packed

    def _unpack(self, packed: Packed, node: Node, grid: tuple[int, int]) -> Bundle:
        facts, uniform, varying = packed
        groups, size, _, width = varying.shape
        shared = uniform[0, 0].reshape(node.shape) if facts[0] == UNIFORM else None
        if not self.mode.degree and facts != (VARYING,):
            return Bundle(shared)
        kinds = np.array(facts[self._first :])
        if (kinds == VARYING).all():
            own = varying
        else:
            own = np.zeros((groups, size, len(kinds), width), varying.dtype)
            own[:, :, kinds == VARYING] = varying
            own[:, :, kinds == UNIFORM] = uniform[:, facts[: self._first].count(UNIFORM) :].swapaxes(1, 2)
        by_part = own.reshape(grid[0], -1, size, len(kinds), width)
        return Bundle(shared, np.moveaxis(by_part, 1, 3).reshape(grid[0], size, len(kinds), grid[1]))
