"""Many runs of one circuit that differ little: retrainings, or series that share their constant term.

This is how training meets a target. `Lanes` works on any engine, and a target may have a quicker subclass.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from circuitc.backends.engine import Engine
from circuitc.backends.rings import Float32, Float64, Ring, Series
from circuitc.backends.rings.complexes import Complexified
from circuitc.backends.rings.series import HIGHEST_UNROLLED
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.ops import Shape
from circuitc.ir.table import Table
from circuitc.ir.traverse import rewrite

# Trainings are computed and stored eight at a time on every processor, so that neither the vector width
# nor the number of threads changes what a seed means.
PART = 8


@dataclass(frozen=True)
class Mode:
    """What the lanes hold: plain values at degree 0, or else series along real or complex directions."""

    degree: int
    is_complex: bool = False

    def ring(self, dtype: str = "float64") -> Ring:
        """A long series is always in double precision, for the sake of its range."""
        single = dtype == "float32" and self.degree <= HIGHEST_UNROLLED
        real = Float32() if single else Float64()
        return Series(self.degree, Complexified(single) if self.is_complex else real) if self.degree else real

    @property
    def components(self) -> int:
        """The real numbers that one lane holds for one entry."""
        return max(self.degree, 1) * (1 + self.is_complex)


class Bundle(NamedTuple):
    """A tensor in every lane: what they share, plus what is each one's own. None stands for zeros.

    In a series the real constant term is shared. `own` is [part, entry, component, lane], and its components
    are the orders from 1 up, each as a real and then perhaps an imaginary number. Last ones may be left out.
    """

    shared: np.ndarray | None
    own: np.ndarray | None = None


def on_host(bundle: Bundle) -> Bundle:
    """A target may leave its results on a device, until they are read."""
    return Bundle(*(None if array is None else np.asarray(array) for array in bundle))


def grid_of(bundles: Sequence[Bundle]) -> tuple[int, int]:
    """How many parts there are, and how many lanes in each."""
    return next(((own.shape[0], own.shape[3]) for _, own in bundles if own is not None), (1, 1))


def joined(bundles: Sequence[Bundle], sizes: Sequence[int], mode: Mode, grid: tuple[int, int]) -> np.ndarray:
    """All that is not a series' constant term, as float64 [part, entry, component, lane]."""
    result = np.empty((grid[0], sum(sizes), mode.components, grid[1]))
    for (shared, own), target in zip(map(on_host, bundles), np.split(result, np.cumsum(sizes)[:-1], axis=1)):
        given = 0 if own is None else own.shape[2]
        target[:, :, given:] = 0
        if own is not None:
            target[:, :, :given] = own
        if shared is not None and not mode.degree:
            target += shared.reshape(-1, 1, 1)
    return result


class Lanes:
    """`engine_for(circuit, ring)` compiles `circuit`. Its index inputs are shared by all lanes."""

    # Whether `run` takes `steps`: some of the steps of the loop that gives the circuit's first output.
    resumes = False

    def __init__(
        self, circuit: Circuit, mode: Mode, dtype: str, engine_for: Callable[[Circuit, Ring], Engine]
    ) -> None:
        self.circuit = circuit
        self.mode = mode
        self.ring = mode.ring(dtype)
        self._engine_for = engine_for
        self._engines: dict[tuple[Table, ...], Engine] = {}

    def prepare(self, inputs: Sequence[Bundle]) -> None:
        """Compile now for inputs of this form, and not in each thread that will run them."""
        self._engine_at(inputs)

    def _engine_at(self, inputs: Sequence[Bundle]) -> Engine:
        """Not every engine takes indices, so they become constants."""
        indices = {
            node: self.argument(own, node) for own, node in zip(inputs, self.circuit.inputs) if node.control
        }
        key = tuple(map(Table, indices.values()))
        if key not in self._engines:
            tables = {node: build.table(array, control=True) for node, array in indices.items()}
            others = [node for node in self.circuit.inputs if not node.control]
            circuit = Circuit(others, rewrite(self.circuit.outputs, replace=tables), self.circuit.name)
            self._engines[key] = self._engine_for(circuit if tables else self.circuit, self.ring)
        return self._engines[key]

    def filled(self, lanes: int) -> int:
        """The number of lanes to pad that many to, so that they run side by side."""
        return lanes

    def passes(self, lanes: int) -> int:
        """How often a run of that many lanes goes through the circuit, and counts its steps as progress."""
        return 1

    def run(
        self, inputs: Sequence[Bundle], status: np.ndarray | None = None, steps: range | None = None
    ) -> list[Bundle]:
        """Whoever passes `status` takes care of Ctrl-C."""
        assert steps is None
        engine = self._engine_at(inputs)
        given = [(bundle, node) for bundle, node in zip(inputs, self.circuit.inputs) if not node.control]
        arguments = [self.elements(bundle, node.shape) for bundle, node in given]
        batched, grid = [bundle.own is not None for bundle, _ in given], grid_of(inputs)
        if any(batched):
            results = engine.batch(arguments, batched, grid[0] * grid[1], 1, None)
        else:
            results = [result[None] for result in engine.point(arguments)]
        return [self.bundle(np.asarray(result), grid, any(batched)) for result in results]

    def argument(self, bundle: Bundle, node: Node) -> np.ndarray:
        """The `elements` of an input, or its integers."""
        if node.control:
            return np.ascontiguousarray(bundle.shared, np.int64).reshape(node.shape)
        return self.elements(bundle, node.shape)

    def elements(self, bundle: Bundle, shape: Shape) -> np.ndarray:
        """A bundle as elements of the ring, with a first axis of all the lanes unless they are alike."""
        shared, own = on_host(bundle)
        common = self.ring.constants(np.zeros(shape) if shared is None else shared.reshape(shape))
        if own is None:
            return common
        parts, size, components, lanes = own.shape
        if shared is None and not self.mode.degree:
            return (
                own.transpose(0, 3, 1, 2).reshape(parts * lanes, *shape).astype(self.ring.dtype, copy=False)
            )
        result = np.repeat(common.reshape(1, size, self.mode.degree + 1), parts * lanes, axis=0)
        first = 0 if not self.mode.degree else 2 if self.mode.is_complex else 1
        words = result.view(result.real.dtype).reshape(parts, lanes, size, -1)
        words[..., first : first + components] += own.transpose(0, 3, 1, 2)
        return result.reshape(parts * lanes, *common.shape)

    def bundle(self, elements: np.ndarray, grid: tuple[int, int], differ: bool = True) -> Bundle:
        """The inverse of `elements`."""
        degree = self.mode.degree
        if not (degree or differ):
            return Bundle(elements[0, ...])
        terms = np.ascontiguousarray(elements[..., 1:] if degree else elements)
        words = terms.view(terms.real.dtype).reshape(*grid, -1, self.mode.components)
        return Bundle(elements[0, ..., 0].real if degree else None, words.transpose(0, 2, 3, 1))
