"""A compiled circuit that is called like a function."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from circuitc.backends.rings.base import Ring
from circuitc.backends.threads import available_cores
from circuitc.backends.tiers import make_engine
from circuitc.evaluation.arguments import Signature
from circuitc.evaluation.bounds import check_bounds, find_bounds
from circuitc.evaluation.failures import explained
from circuitc.evaluation.guards import find_guards
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import ConvergenceError, FormatError, InputError, ShapeError, TraceError
from circuitc.ir.lazy import cached_property

_PICKLE_VERSION = 1


class Evaluator:
    """Call it with the circuit's inputs, by position or by name. `cc.compile` makes one.

    An argument with an extra first axis is a batch, and the others are shared by its points. One output
    gives an array and several a tuple; `out=` takes the same, and receives the results.
    """

    def __init__(
        self, circuit: Circuit, ring: Ring, tier: str | None, threads: int | None, guards: bool
    ) -> None:
        self.circuit = circuit
        self.ring = ring
        self._tier = tier
        self._threads = threads
        self._engine = make_engine(circuit, ring, tier)
        self._signature = Signature(circuit, ring)
        self._bounds = find_bounds(circuit)
        self._guards = find_guards(circuit, ring) if guards else None

    @property
    def tier(self) -> str:
        """The tier in use. Left to choose, it changes to a quicker one once the circuit is in steady use."""
        return self._engine.tier

    @property
    def source(self) -> str:
        """The instructions or loops that run, written for people."""
        return self._engine.source

    def __call__(self, /, *positional: Any, **keywords: Any) -> Any:
        signature, engine = self._signature, self._engine
        out = keywords.pop("out", None) if keywords and "out" not in signature.parameters else None
        arguments = signature.bind(positional, keywords)
        is_point = [array.shape for array in arguments] == signature.shapes
        batched, count = ([], 1) if is_point else signature.batch(arguments)
        targets = None if out is None else self._targets(out, () if is_point else (count,))
        if self._bounds:
            check_bounds(self._bounds, self.circuit, arguments)
        if self._guards is not None:
            self._guards.check(arguments, self.ring, self._threads or available_cores())
        try:
            if is_point:
                results = engine.point(arguments)
            elif count == 0:
                results = engine.empty_results(0)
            else:
                spare = targets if targets and _can_write_directly(targets, arguments) else None
                results = engine.batch(arguments, batched, count, self._threads or available_cores(), spare)
        except ConvergenceError as error:
            raise explained(error, self.circuit, engine, arguments, batched, count) from None
        if targets is not None:
            for target, result in zip(targets, results):
                if target is not result:
                    target[...] = result
            results = targets
        return results[0] if len(results) == 1 else tuple(results)

    def _targets(self, out: Any, batch: tuple[int, ...]) -> list[np.ndarray]:
        outputs = self.circuit.outputs
        targets = list(out) if isinstance(out, tuple | list) else [out]
        if len(targets) != len(outputs):
            raise TraceError(f"out needs an array for each of the {len(outputs)} outputs, not {len(targets)}")
        for position, (target, node) in enumerate(zip(targets, outputs)):
            name, ring = "out" if target is out else f"out[{position}]", self._engine.ring_of(node)
            shape = batch + node.shape + ring.element_shape
            if not isinstance(target, np.ndarray) or target.dtype != ring.dtype:
                found = (
                    getattr(target, "dtype", None)
                    if isinstance(target, np.ndarray)
                    else type(target).__name__
                )
                raise TraceError(f"{name} should be an array of {ring.dtype}, not {found}")
            if target.shape != shape:
                raise ShapeError(f"{name} should have shape {shape}, not {target.shape}")
            if not target.flags.writeable:
                raise InputError(f"{name} is read-only")
        return targets

    @cached_property
    def _numba_type_(self) -> Any:
        """Numba asks for this when it meets an evaluator in a function that it compiles."""
        from circuitc.evaluation.bridge import numba_type

        return numba_type(self, self._engine, guarded=self._guards is not None)

    def __reduce__(self) -> tuple[Any, ...]:
        options = self._tier, self._threads, self._guards is not None
        return _restore, (_PICKLE_VERSION, self.circuit, self.ring, *options)

    def __repr__(self) -> str:
        parameters = ", ".join(self._signature.parameters)
        return f"<Evaluator {self.circuit.name}({parameters}) over {self.ring}, {self.tier} tier>"


def _can_write_directly(targets: Sequence[np.ndarray], arguments: Sequence[np.ndarray]) -> bool:
    return all(target.flags.c_contiguous and target.flags.aligned for target in targets) and not any(
        np.may_share_memory(target, array) for target in targets for array in arguments
    )


def _restore(version: int, *fields: Any) -> Evaluator:
    """Pickles name this function. They hold no machine code, so they move between processors."""
    if version != _PICKLE_VERSION:
        raise FormatError(f"this evaluator was pickled in format {version}, by a newer circuitc")
    return Evaluator(*fields)
