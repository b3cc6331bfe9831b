"""The ways to run a circuit, and the choice between them. It is all that the rest knows of targets."""

import contextlib
import functools
import importlib
from collections.abc import Sequence

import numpy as np

from circuitc.backends.cpu.builder import LLVMBuilder, Module
from circuitc.backends.cpu.engine import Looped
from circuitc.backends.cpu.flat.program import FlatProgram
from circuitc.backends.cpu.lanes import VectorLanes
from circuitc.backends.engine import Engine
from circuitc.backends.interpreter import interpret
from circuitc.backends.kernels.lengths import Lengths
from circuitc.backends.lanes import Lanes, Mode
from circuitc.backends.racing import Racing
from circuitc.backends.rings.base import Ring
from circuitc.backends.rings.series import scalars_of
from circuitc.backends.stages import StagedLanes, has_stages
from circuitc.backends.tapes.lowering import unrolled_size
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import CircuitError, InputError, LimitError, UnsupportedError, located
from circuitc.ir.idle import idling
from circuitc.ir.passes.by_order import settle
from circuitc.ir.passes.inline import inline, inlined_size

# The targets beside the processor's own, which load on first use: a module, its engine and its lanes.
_TARGETS = {
    "numba": ("circuitc.backends.source.engine", "NumbaEngine", "NumbaLanes"),
    "jax": ("circuitc.backends.xla.engine", "JaxEngine", "JaxLanes"),
}
TIERS = ("tape", "compiled", "tensor", "interpreter", *_TARGETS)
# The languages that a circuit can be written out in: a module, and its function.
LANGUAGES = {
    "numba": ("circuitc.backends.source.numba_module", "numba_module"),
    "c": ("circuitc.backends.source.c_file", "c_file"),
}

MOST_FLAT_GATES = 50_000_000
MOST_COMPILED_GATES = 2_000_000
_SMALL_GATES = 2_000  # too few to be worth generating loops for
_MOST_RACED_NODES = 1_000
_MOST_RACED_GATES = 200_000
_MOST_RACED_INSTRUCTIONS = 30_000
_MANY_NODES = 3_000  # generating loops for more would take longer than most runs


def check_tier(tier: str | None) -> None:
    if tier is not None and tier not in TIERS:
        raise InputError(f"there is no tier {tier!r}; choose one of {', '.join(TIERS)}, or None")


def skips_padding(circuit: Circuit) -> bool:
    """Whether masks of the form `i < length` become the bounds of loops."""
    return any(Lengths(inline(circuit)).support.values())


def make_lanes(circuit: Circuit, mode: Mode, dtype: str = "float64", tier: str | None = None) -> Lanes:
    """How a training, or a measurement of it, runs."""
    kind = VectorLanes if tier in (None, "tensor") else _other_target(tier)[1] if tier in _TARGETS else Lanes
    circuit, engine_for = settle(circuit, True, mode.degree), functools.partial(make_engine, tier=tier)
    if kind is not Lanes and has_stages(circuit):
        return StagedLanes(circuit, mode, dtype, lambda stage, own: kind(stage, own, dtype, engine_for))
    return kind(circuit, mode, dtype, engine_for)


def make_engine(circuit: Circuit, ring: Ring, tier: str | None) -> Engine:
    check_tier(tier)
    circuit = ring.settled(circuit)
    check_ring(circuit, ring)
    if tier in _TARGETS:
        return _other_target(tier)[0](circuit, ring)
    native = ring.arithmetic(LLVMBuilder(Module())) is not None
    if tier == "interpreter" or (tier is None and not native):
        return Interpreted(circuit, ring)
    if not native:
        raise UnsupportedError(f'{ring} has no native code; leave out the tier, or use tier="interpreter"')
    if tier == "tensor":
        return Looped(circuit, ring)
    indexed = any(node.control for node in circuit.inputs + circuit.outputs)
    size = unrolled_size(circuit)
    if tier is None:
        flat = (
            not (indexed or _ends_early(circuit)) and size <= MOST_FLAT_GATES and _is_irregular(circuit, size)
        )
        first = FlatProgram(circuit, ring, None) if flat else Looped(circuit, ring)
        return first if indexed else Racing(first, functools.cache(lambda: _rivals(first, size)))
    if indexed:
        raise UnsupportedError(f'the {tier} tier has no index inputs or outputs; use tier="tensor"')
    limit = MOST_FLAT_GATES if tier == "tape" else MOST_COMPILED_GATES
    if size > limit:
        raise LimitError(
            f"{circuit.name} unrolls to about {size:,} gates, and the {tier} tier takes {limit:,}; "
            "leave out the tier to have one chosen"
        )
    return FlatProgram(circuit, ring, tier)


def _rivals(first: Engine, size: int) -> list[Engine]:
    """The other tiers that are ready within a few seconds."""
    circuit, ring = first.circuit, first.ring
    rivals: list[Engine] = []
    if isinstance(first, FlatProgram) and inlined_size(circuit) <= _MOST_RACED_NODES:
        rivals.append(Looped(circuit, ring))
    if size <= _MOST_RACED_GATES:
        with contextlib.suppress(CircuitError):  # unrolling meets an index out of range that no run reaches
            tape = first if isinstance(first, FlatProgram) else FlatProgram(circuit, ring, "tape")
            rivals += [] if tape is first else [tape]
            if len(tape.tape.code) * tape.words**2 <= _MOST_RACED_INSTRUCTIONS:
                rivals.append(FlatProgram(circuit, ring, "compiled"))
    return rivals


def source_text(circuit: Circuit, ring: Ring, language: str) -> str:
    circuit = ring.settled(circuit)
    check_ring(circuit, ring)
    module, function = LANGUAGES[language]
    return getattr(importlib.import_module(module), function)(circuit, ring)


def _other_target(tier: str) -> tuple[type[Engine], type[Lanes]]:
    module, engine, lanes = _TARGETS[tier]
    loaded = importlib.import_module(module)
    return getattr(loaded, engine), getattr(loaded, lanes)


def check_ring(circuit: Circuit, ring: Ring) -> None:
    """Raise, at the user's line, on a gate or a constant that has no meaning in `ring`."""
    ring.check(circuit)
    _check_constants(circuit, scalars_of(ring))


def _check_constants(circuit: Circuit, ring: Ring) -> None:
    """A constant that is not in the ring is refused now, at the line that uses it, and not at a call."""
    for node in [node for node in circuit.walk(special=True) if not node.operands and not node.control]:
        try:
            if node.op == "const":
                ring.constant(node.attrs.value)
            elif node.op == "table" and not (
                ring.dtype.kind in "fc" and node.attrs.table.array.dtype.kind == "f"
            ):
                ring.constants(node.attrs.table.array)
        except CircuitError as error:
            users = (circuit.line_of(user) for user in circuit.walk() if node in user.operands)
            raise type(error)(located(next(users, None), str(error))) from None


def _ends_early(circuit: Circuit) -> bool:
    """A tape would run every step that such a loop is allowed."""
    loops = (node.attrs for node in circuit.walk(special=True) if node.op == "scan")
    return any((idle := idling(loop)) and idle.flag < loop.carries for loop in loops)


def _is_irregular(circuit: Circuit, size: int) -> bool:
    """Whether unrolling costs less than it saves: the circuit is small, or its nodes hold few gates each."""
    if size <= max(_SMALL_GATES, 4 * len(circuit.nodes)):
        return True
    nodes = list(circuit.walk())
    scalars = sum(not node.shape for node in nodes)
    return (len(nodes) > _MANY_NODES and size <= 1000 * scalars) or size <= 64 * scalars


class Interpreted(Engine):
    tier = "interpreter"

    @property
    def source(self) -> str:
        return str(self.circuit)

    def point(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [np.array(result) for result in interpret(self.circuit, self.ring, arguments)]

    def batch(
        self,
        arguments: Sequence[np.ndarray],
        batched: Sequence[bool],
        count: int,
        threads: int,
        spare: Sequence[np.ndarray] | None,
    ) -> list[np.ndarray]:
        results = self.empty_results(count)
        for point in range(count):
            own = [array[point, ...] if varies else array for array, varies in zip(arguments, batched)]
            for result, value in zip(results, interpret(self.circuit, self.ring, own)):
                result[point, ...] = value
        return results
