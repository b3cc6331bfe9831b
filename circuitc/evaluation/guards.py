"""Checks, beside a polynomial circuit, that each replacement's input is in its range."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from circuitc.backends.interpreter import interpret
from circuitc.backends.memory import cache_while_small
from circuitc.backends.rings import Float64, Rationals, Ring
from circuitc.backends.rings.floats import NumPyRing
from circuitc.backends.rings.series import scalars_of
from circuitc.backends.tiers import make_engine
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import NumericalError, located
from circuitc.ir.lazy import cached_property
from circuitc.ir.node import Node
from circuitc.ir.polynomials.guards import guards_in, mask_position, monitor


class RangeError(NumericalError, ValueError):
    """A value is outside the range on which a polynomial follows its gate."""


class Runner:
    """A circuit in float64, at one point or at a batch of them."""

    def __init__(self, circuit: Circuit) -> None:
        self._engine = make_engine(circuit, Float64(), None)

    def __call__(self, arguments: Sequence[np.ndarray], threads: int = 1) -> list[np.ndarray]:
        """Each output, with a first axis of points."""
        batched = _batched(self._engine.circuit, arguments)
        if not any(batched):
            return [result[None] for result in self._engine.point(arguments)]
        count = len(arguments[batched.index(True)])
        return (
            self._engine.batch(arguments, batched, count, threads, None)
            if count
            else self._engine.empty_results(0)
        )


def _batched(circuit: Circuit, arguments: Sequence[np.ndarray]) -> list[bool]:
    return [array.ndim > len(node.shape) for node, array in zip(circuit.inputs, arguments)]


def ranges_seen(
    circuit: Circuit, watched: Mapping[Node, object], arguments: Sequence[np.ndarray]
) -> np.ndarray:
    """The least and the greatest input of each watched node, over all the points."""
    return Runner(monitor(circuit, watched))(arguments)[0].max(axis=0) * [-1, 1]


class Guards:
    def __init__(self, circuit: Circuit) -> None:
        self._circuit = circuit
        self._guards = guards_in(circuit)
        self._limits = np.array([(-guard.low, guard.high) for guard in self._guards.values()])

    def __bool__(self) -> bool:
        return bool(self._guards)

    @cached_property
    def _monitor(self) -> Runner:
        return Runner(monitor(self._circuit, self._guards))

    def check(self, arguments: Sequence[np.ndarray], ring: Ring | None = None, threads: int = 1) -> None:
        """Raise `RangeError` unless all is well. An argument with an extra first axis is a batch."""
        if not self._guards:
            return
        if ring is not None:
            arguments = [
                array if node.control else _real_values(ring, array)
                for node, array in zip(self._circuit.inputs, arguments)
            ]
        (extremes,) = self._monitor(arguments, threads)
        inside = extremes <= self._limits
        if not inside.all():
            point, site, side = np.argwhere(~inside)[0]
            batched = _batched(self._circuit, arguments)
            own = [array[point, ...] if varies else array for array, varies in zip(arguments, batched)]
            where = f" at point {point} of the batch" * any(batched)
            self._find_first(own, where)
            # The interpreter rounds differently, and found the value just inside.
            self._refuse(list(self._guards)[site], extremes[point, site, side] * (2 * side - 1), where)

    def _find_first(self, arguments: Sequence[np.ndarray], where: str) -> None:
        """One value out of range spoils all later ones, so the run is replayed in order."""

        def observe(node: Node, operands: Sequence[Any]) -> None:
            if node in self._guards:
                values = operands[0][operands[1] != 0] if mask_position(node) else operands[0].ravel()
                outside = values[~((values >= self._guards[node].low) & (values <= self._guards[node].high))]
                if outside.size:
                    self._refuse(node, outside[0], where)

        interpret(self._circuit, Float64(), arguments, observe)

    def _refuse(self, node: Node, value: float, where: str) -> NoReturn:
        gate, low, high = self._guards[node]
        message = (
            f"the input of {gate} is {float(value)!r}{where}, outside the range [{low!r}, {high!r}] of its "
            "polynomial; polynomialize with wider ranges or a larger margin"
        )
        raise RangeError(located(self._circuit.line_of(node), message))


@cache_while_small()
def guards_of(circuit: Circuit) -> Guards:
    return Guards(circuit)


def find_guards(circuit: Circuit, ring: Ring) -> Guards | None:
    """None if there is nothing to check, or if the ring's elements have no size, as in a prime field."""
    is_real = isinstance(scalars_of(ring), NumPyRing | Rationals)
    return Guards(circuit) or None if is_real and circuit.bodies else None


def _real_values(ring: Ring, array: np.ndarray) -> np.ndarray:
    """The constant term of a series, and the real part of a complex number."""
    first: Any = (..., *[0] * len(ring.element_shape))
    return np.asarray(array[first].real, np.float64, order="C")
