"""The JAX tier. Series go through the series pass, so JAX sees only plain numbers."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from circuitc.backends.engine import Engine
from circuitc.backends.lanes import Bundle, Lanes, grid_of
from circuitc.backends.rings import Complex128, Float32, Float64, Ring, Series
from circuitc.backends.rings.complexes import Complexified
from circuitc.backends.rings.series import scalars_of
from circuitc.backends.status import PROGRESS, raise_fault
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import LimitError, MissingExtraError, UnsupportedError
from circuitc.ir.gates.series import Terms
from circuitc.ir.lazy import cached_property
from circuitc.ir.passes.composite import spell_out
from circuitc.ir.passes.inline import inline, inlined_size
from circuitc.ir.passes.prune import prune
from circuitc.ir.passes.series import apply_to_series, series

try:
    import jax
except ImportError as error:
    raise MissingExtraError(
        'tier="jax" needs jax: in the circuitc folder, run pip install ".[jax]"'
    ) from error

from circuitc.backends.xla.rules import Tracing, numbers_in

MOST_NODES = 200_000  # XLA would take many minutes
_LARGEST_BAKED = 64  # entries; a larger table is an argument, and no part of the compiled program


@contextlib.contextmanager
def _settings() -> Iterator[None]:
    """For this thread and this block alone. Indices have 64 bits, and every float has a stated type."""
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


class _Program:
    """A circuit over floats or complex numbers, jitted once for each way of batching its inputs."""

    def __init__(self, circuit: Circuit, ring: Ring) -> None:
        size = inlined_size(circuit)
        if size > MOST_NODES:
            raise LimitError(
                f"{circuit.name} has {size:,} nodes, and the jax tier takes {MOST_NODES:,}; write its loops "
                "with cc.scan, or leave out the tier"
            )
        self.circuit = circuit = spell_out(prune(inline(circuit)), keep=ring.gates)
        self.ring = ring
        tables = (node for node in circuit.walk(special=True) if node.op == "table")
        self._nodes = list(dict.fromkeys(node for node in tables if node.size > _LARGEST_BAKED))
        self._jitted: dict[tuple[bool, ...], Any] = {}

    @cached_property
    def _tables(self) -> list[jax.Array]:
        arrays = [(node.control, node.attrs.table.array) for node in self._nodes]
        return [jax.device_put(own if control else numbers_in(self.ring, own)) for control, own in arrays]

    def _function(
        self, tables: Sequence[jax.Array], *arguments: jax.Array
    ) -> tuple[list[jax.Array], jax.Array]:
        tracing = Tracing(self.ring, dict(zip(self._nodes, tables)))
        outputs = tracing.run(self.circuit, arguments)
        return outputs, tracing.fault

    def jaxpr(self) -> str:
        types = [(node.shape, np.int64 if node.control else self.ring.dtype) for node in self.circuit.inputs]
        with _settings():
            return str(
                jax.make_jaxpr(self._function)(self._tables, *(jax.ShapeDtypeStruct(*own) for own in types))
            )

    def run(self, arguments: Sequence[np.ndarray], batched: Sequence[bool]) -> list[np.ndarray]:
        """Each output with a first axis of points, which has length 1 if no argument is batched."""
        key = tuple(batched)
        if key not in self._jitted:
            axes = (None, *(0 if varies else None for varies in batched))
            self._jitted[key] = jax.jit(jax.vmap(self._function, axes) if any(batched) else self._function)
        with _settings():
            outputs, faults = jax.device_get(self._jitted[key](self._tables, *arguments))
        for fault in np.unique(faults).tolist():
            raise_fault(fault)
        return [np.array(output if any(batched) else output[None]) for output in outputs]


class JaxEngine(Engine):
    tier = "jax"

    def __init__(self, circuit: Circuit, ring: Ring) -> None:
        super().__init__(circuit, ring)
        if type(scalars_of(ring)) not in (Float64, Float32, Complex128, Complexified):
            raise UnsupportedError(
                f"the jax tier has no {scalars_of(ring)}; cc.compile with no tier has every ring"
            )
        while isinstance(ring, Series):
            circuit, ring = series(circuit, ring.degree), ring.base
        self._program = _Program(circuit, ring)

    @property
    def source(self) -> str:
        return self._program.jaxpr()

    def point(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [result[0, ...] for result in self.batch(arguments, [False] * len(arguments), 1, 1, None)]

    def batch(
        self,
        arguments: Sequence[np.ndarray],
        batched: Sequence[bool],
        count: int,
        threads: int,
        spare: Sequence[np.ndarray] | None,
    ) -> list[np.ndarray]:
        results = zip(self.circuit.outputs, self._program.run(arguments, batched))
        return [result.astype(self.ring_of(node).dtype, copy=False) for node, result in results]


class JaxLanes(Lanes):
    """Each coefficient is an array of its own, so constant terms are real, and shared by the lanes."""

    @cached_property
    def _programs(self) -> dict[tuple[int, ...], _Program]:
        return {}

    def prepare(self, inputs: Sequence[Bundle]) -> None:
        self._program(inputs)

    def _program(self, inputs: Sequence[Bundle]) -> _Program:
        """It takes the coefficients that each input has, and gives all those of each output."""
        degree, width = self.mode.degree, 1 + self.mode.is_complex
        orders = tuple(0 if own is None or not degree else -(-own.shape[2] // width) for _, own in inputs)
        if orders not in self._programs:
            self.ring.check(self.circuit)
            arguments: list[Terms] = [
                (node,)
                if node.control
                else tuple(
                    build.input_(f"a{n}_{k}", node.shape) if k <= last else None for k in range(degree + 1)
                )
                for n, (node, last) in enumerate(zip(self.circuit.inputs, orders))
            ]
            results = apply_to_series(self.circuit, degree, arguments)
            outputs = [term or build.full(0, terms[0]) for terms in results for term in terms]
            given = [term for terms in arguments for term in terms if term]
            self._programs[orders] = _Program(
                Circuit(given, outputs, self.circuit.name), scalars_of(self.ring)
            )
        return self._programs[orders]

    def run(
        self, inputs: Sequence[Bundle], status: np.ndarray | None = None, steps: range | None = None
    ) -> list[Bundle]:
        assert steps is None
        terms, width = self.mode.degree + 1, 1 + self.mode.is_complex
        arguments, batched = [], []
        for bundle, node in zip(inputs, self.circuit.inputs):
            elements, varies = self.argument(bundle, node), bundle.own is not None
            if terms == 1 or node.control:
                arguments.append(elements)
                batched.append(varies)
                continue
            last = 0 if bundle.own is None else -(-bundle.own.shape[2] // width)
            arguments += [(elements[0] if varies else elements)[..., 0].real]
            arguments += [elements[..., order] for order in range(1, last + 1)]
            batched += [False, *[True] * last]
        results = self._program(inputs).run(arguments, batched)
        if terms > 1:
            results = [np.stack(results[n : n + terms], -1) for n in range(0, len(results), terms)]
        if status is not None:  # XLA cannot be watched, so the loop's steps count when it ends
            loops = [node.attrs.length for node in self.circuit.special_nodes if node.op == "scan"]
            status[PROGRESS] += max(loops, default=0)
        grid = grid_of(inputs)
        return [self.bundle(own.astype(self.ring.dtype, copy=False), grid, any(batched)) for own in results]
