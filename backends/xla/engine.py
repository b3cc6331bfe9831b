"""The JAX tier. Series go through the series pass, so JAX sees only plain numbers."""

import contextlib
import weakref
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
from circuitc.ir.node import Node
from circuitc.ir.passes.composite import spell_out
from circuitc.ir.passes.inline import inline, inlined_size
from circuitc.ir.passes.prune import prune
from circuitc.ir.passes.series import apply_to_series, series

try:
    import jax
    import jax.numpy as jnp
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
        outputs = jax.device_get(self.on_device(arguments, batched))
        return [np.array(output if any(batched) else output[None]) for output in outputs]

    def on_device(self, arguments: Sequence[Any], batched: Sequence[bool]) -> list[jax.Array]:
        """The outputs, with a first axis of points only if an argument is batched."""
        key = tuple(batched)
        if key not in self._jitted:
            axes = (None, *(0 if varies else None for varies in batched))
            self._jitted[key] = jax.jit(jax.vmap(self._function, axes) if any(batched) else self._function)
        with _settings():
            outputs, faults = self._jitted[key](self._tables, *arguments)
        for fault in np.unique(np.asarray(faults)).tolist():
            raise_fault(fault)
        return outputs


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
        """The results stay on the device, as arrays that NumPy can read."""
        assert steps is None
        terms, grid = self.mode.degree + 1, grid_of(inputs)
        with _settings():
            given = [
                own for bundle, node in zip(inputs, self.circuit.inputs) for own in self._terms(bundle, node)
            ]
            batched = [varies for _, varies in given]
            results = self._program(inputs).on_device([array for array, _ in given], batched)
            results = results if any(batched) else [own[None] for own in results]
            outputs = [
                self._bundle(results[n : n + terms], grid, any(batched))
                for n in range(0, len(results), terms)
            ]
        if status is not None:  # XLA cannot be watched, so the loop's steps count when it ends
            loops = [node.attrs.length for node in self.circuit.special_nodes if node.op == "scan"]
            status[PROGRESS] += max(loops, default=0)
        return outputs

    def _terms(self, bundle: Bundle, node: Node) -> list[tuple[jax.Array, bool]]:
        """The coefficients that an input has, each with whether it has a first axis of lanes."""
        (shared, own), scalars = bundle, scalars_of(self.ring).dtype
        real = np.dtype(np.int64) if node.control else np.finfo(scalars).dtype
        common = jnp.zeros(node.shape, real) if shared is None else _placed(shared, real).reshape(node.shape)
        if own is None:
            return [(common, False)]
        lanes = jnp.asarray(own, real).transpose(2, 0, 3, 1).reshape(own.shape[2], -1, *node.shape)
        if not self.mode.degree:
            return [(lanes[0] if shared is None else common + lanes[0], True)]
        if self.mode.is_complex:
            lanes = jnp.concatenate([lanes, jnp.zeros_like(lanes[: len(lanes) % 2])])
            lanes = jax.lax.complex(lanes[0::2], lanes[1::2])
        return [(common, False), *((term, True) for term in lanes)]

    def _bundle(self, terms: Sequence[jax.Array], grid: tuple[int, int], differ: bool) -> Bundle:
        first: Any = terms[0][0]
        if not (self.mode.degree or differ):
            return Bundle(first)
        own = terms[1:] if self.mode.degree else terms
        words = [
            word for term in own for word in ((term.real, term.imag) if self.mode.is_complex else (term,))
        ]
        stacked: Any = jnp.stack(words).reshape(len(words), *grid, -1).transpose(1, 3, 0, 2)
        return Bundle(first.real if self.mode.degree else None, stacked)


_on_device: dict[tuple[int, np.dtype], jax.Array] = {}


def _placed(array: Any, dtype: np.dtype) -> jax.Array:
    """A large array that cannot change, such as frozen weights, is sent once, for as long as it lives."""
    if not (
        isinstance(array, np.ndarray)
        and array.size > _LARGEST_BAKED
        and array.flags.owndata
        and not array.flags.writeable
    ):
        return jnp.asarray(array, dtype)
    key = id(array), dtype
    if key not in _on_device:
        _on_device[key] = jnp.array(array, dtype)
        weakref.finalize(array, _on_device.pop, key)
    return _on_device[key]
