"""The measurements that a sketch made with `queries=` can answer for, and how a query is recognised.

Such a sketch holds no parameters to evaluate a query on. So it keeps each entry's values on a few made-up
models, which a seed draws again. A query that gives the same values there is that entry, however it is
written: one example out of a test set, say.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from circuitc.deletion.parts import flat
from circuitc.ir.circuit import Circuit
from circuitc.ir.digest import digest
from circuitc.ir.errors import InputError, NumericalError
from circuitc.ir.lazy import cached_property
from circuitc.training.measuring import measure
from circuitc.training.parameters import ParameterTree, listed

_MODELS = 4
_TOLERANCE = 1e-9


def family_circuits(queries: Any, layout: ParameterTree) -> dict[str, Circuit]:
    """From one measurement, a list of them, or a dict that names them."""
    named = queries if isinstance(queries, Mapping) else dict(enumerate(listed(queries)))
    circuits = {str(name): layout.measurement(query) for name, query in named.items()}
    if not circuits or not all(circuit.outputs[0].size for circuit in circuits.values()):
        raise InputError("queries= needs one or more measurements, none of them empty")
    return circuits


@dataclass(frozen=True)
class Family:
    """`moments` has each parameter array's mean and deviation. `marks` is [entry, made-up model]."""

    names: list[str]
    shapes: list[list[int]]
    digests: list[str]
    moments: list[list[float]]
    marks: list[list[float | None]]

    @classmethod
    def of(
        cls, circuits: Mapping[str, Circuit], layout: ParameterTree, start: Sequence[np.ndarray]
    ) -> "Family":
        moments = [
            [float(array.mean()), float(array.std()) or 0.1] if array.size else [0.0, 1.0] for array in start
        ]
        models = _made_up(layout, moments)
        marks = np.concatenate([_marks(circuit, models) for circuit in circuits.values()])
        return cls(
            list(circuits),
            [list(circuit.outputs[0].shape) for circuit in circuits.values()],
            [digest(circuit) for circuit in circuits.values()],
            moments,
            np.where(np.isnan(marks), None, marks).tolist(),  # type: ignore[call-overload]
        )

    def member(self, name: str) -> np.ndarray:
        """The entries of a named measurement, in its shape."""
        if name not in self.names:
            raise InputError(f"this sketch has no query called {name!r}; it has {_some(self.names)}")
        place = self.names.index(name)
        sizes = [int(np.prod(shape)) for shape in self.shapes[: place + 1]]
        return np.arange(sum(sizes[:-1]), sum(sizes)).reshape(self.shapes[place])

    def locate(self, measurement: Circuit, layout: ParameterTree) -> np.ndarray:
        """The entry that each of a measurement's own entries is, in its shape."""
        if (own := digest(measurement)) in self.digests:
            return self.member(self.names[self.digests.index(own)])
        entries = []
        for position, marks in enumerate(_marks(measurement, _made_up(layout, self.moments))):
            same = (np.abs(self._marks - marks) <= _TOLERANCE * np.ptp(marks)).all(axis=1)
            # Values that do not vary, as after a dead ReLU, could be those of any measurement.
            if not (np.ptp(marks) > 0 and same.any()):
                which = f"entry {position} of " if measurement.outputs[0].shape else ""
                raise InputError(
                    f"{which}the query {measurement.name} is outside this sketch's family of "
                    f"{len(self.marks)} measured values; build the sketch with it in queries=, or with none"
                )
            entries.append(same.argmax())
        return np.reshape(entries, measurement.outputs[0].shape)

    def is_same(self, circuits: Mapping[str, Circuit], layout: ParameterTree) -> bool:
        if list(circuits) != self.names:
            return False
        try:
            found = flat([self.locate(circuit, layout) for circuit in circuits.values()])
        except InputError:
            return False
        return len(found) == len(self.marks) and np.allclose(self._marks[found], self._marks, equal_nan=True)

    @cached_property
    def _marks(self) -> np.ndarray:
        return np.array(self.marks, np.float64)


def _made_up(layout: ParameterTree, moments: Sequence[Sequence[float]]) -> list[list[np.ndarray]]:
    generator = np.random.RandomState(0)  # whose stream never changes
    return [
        [generator.normal(own[0], own[1], shape) for own, shape in zip(moments, layout.shapes)]
        for _ in range(_MODELS)
    ]


def _marks(measurement: Circuit, models: list[list[np.ndarray]]) -> np.ndarray:
    """NaN where the measurement fails on a made-up model; such a query is known only as it was written."""
    marks = np.full((measurement.outputs[0].size, len(models)), np.nan)
    with contextlib.suppress(NumericalError):
        for column, model in enumerate(models):
            marks[:, column] = measure(measurement, model)
    return marks


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (", …" if len(names) > 5 else "")
