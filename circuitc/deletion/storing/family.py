"""The measurements that a sketch made with `queries=` can answer for, and how a query is recognised.

A query is known for certain by its name, its place or its circuit, and a part of some `Queries` by its
function and its examples. A part of a test set that was written as one measurement has none of those. For it,
each entry's values on a few made-up models are kept, which a seed draws again.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from circuitc.ir.circuit import Circuit
from circuitc.ir.digest import digest
from circuitc.ir.errors import IndexRangeError, InputError, NumericalError
from circuitc.ir.lazy import cached_property
from circuitc.ir.ops import OPS, Kind
from circuitc.training.measuring import measure
from circuitc.training.parameters import ParameterTree, flat, listed
from circuitc.training.queries import Measured

_MODELS = 4  # near the trained one, and as many again far from it
_TOLERANCE = 1e-9
_UNCERTAIN = (
    "this query is taken for a stored one because the two agree on some made-up models, which is not certain "
    "where a gate is not smooth; ask by name or by place, or build the sketch with cc.Queries"
)


def family_circuits(queries: Any, layout: ParameterTree) -> dict[str, Circuit]:
    """From one measurement, a list of them, or a dict that names them."""
    named = queries if isinstance(queries, Mapping) else dict(enumerate(listed(queries)))
    circuits = {str(name): layout.measurement(query) for name, query in named.items()}
    if not circuits or not all(circuit.outputs[0].size for circuit in circuits.values()):
        raise InputError("queries= needs one or more measurements, none of them empty")
    return circuits


@dataclass(frozen=True)
class Family:
    """`moments` has each parameter array's mean and deviation, and `marks` is [entry, made-up model].

    The other fields are absent from older files. `keys` and `smooth` have an item for each entry.
    """

    names: list[str]
    shapes: list[list[int]]
    digests: list[str]
    moments: list[list[float]]
    marks: list[list[float | None]]
    far_marks: list[list[float | None]] | None = None
    keys: list[str | None] | None = None
    smooth: list[bool] | None = None

    @classmethod
    def of(
        cls, circuits: Mapping[str, Circuit], layout: ParameterTree, start: Sequence[np.ndarray]
    ) -> "Family":
        moments = [
            [float(array.mean()), float(array.std()) or 0.1] if array.size else [0.0, 1.0] for array in start
        ]
        marks, keys, smooth = [], list[str | None](), []
        for circuit in circuits.values():
            size, own = circuit.outputs[0].size, _keys(circuit)
            marks.append(
                np.full((size, 2 * _MODELS), np.nan) if own else _marks(circuit, layout, moments, True)
            )
            keys += own or [None] * size
            smooth += [_is_smooth(circuit)] * size
        near, far = map(_as_json, np.hsplit(np.concatenate(marks), 2))
        shapes = [list(circuit.outputs[0].shape) for circuit in circuits.values()]
        return cls(
            list(circuits), shapes, list(map(digest, circuits.values())), moments, near, far, keys, smooth
        )

    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> "Family":
        return cls(**manifest["family"], **manifest.get("family_details", {}))

    def to_manifest(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        details = {name: fields.pop(name) for name in ("far_marks", "keys", "smooth")}
        return {"family": fields, "family_details": details}

    def at(self, place: int) -> np.ndarray:
        """The entries of the measurement at a place in a list, or the entry at that place of the only one."""
        count = len(self.names) if self.names[1:] else len(self.marks)
        if not -count <= place < count:
            raise IndexRangeError(f"this sketch has {count} queries, and none at place {place}")
        return self.member(self.names[place]) if self.names[1:] else np.array(place % count)

    def member(self, name: str) -> np.ndarray:
        """The entries of a named measurement, in its shape."""
        if name not in self.names:
            raise InputError(f"this sketch has no query called {name!r}; it has {_some(self.names)}")
        place = self.names.index(name)
        sizes = [int(np.prod(shape)) for shape in self.shapes[: place + 1]]
        return np.arange(sum(sizes[:-1]), sum(sizes)).reshape(self.shapes[place])

    def locate(self, measurement: Circuit, layout: ParameterTree) -> tuple[np.ndarray, str | None]:
        """The entry that each of a measurement's own entries is, in its shape, and any doubt of that."""
        shape = measurement.outputs[0].shape
        if (own := digest(measurement)) in self.digests:
            return self.member(self.names[self.digests.index(own)]), None
        places = {key: place for place, key in enumerate(self.keys or ())}
        if (keys := _keys(measurement)) and all(key in places for key in keys):
            return np.reshape([places[key] for key in keys], shape), None
        entries = []
        for position, marks in enumerate(
            _marks(measurement, layout, self.moments, self.far_marks is not None)
        ):
            near = marks[:_MODELS]
            limits = _TOLERANCE * np.maximum(np.ptp(near), np.abs(marks) * (np.arange(len(marks)) >= _MODELS))
            # Far from the trained model, a whole set can fail where a part of it does not.
            is_unknown = np.isnan(self._marks + marks) & (np.arange(len(marks)) >= _MODELS)
            same = ((np.abs(self._marks - marks) <= limits) | is_unknown).all(axis=1)
            same &= _is_telling(marks, is_unknown)
            if not same.any():
                which = f"entry {position} of " if shape else ""
                raise InputError(
                    f"{which}the query {measurement.name} is outside this sketch's family of "
                    f"{len(self.marks)} measured values; build the sketch with it in queries=, or with none"
                )
            entries.append(same.argmax())
        # Two smooth functions that agree at random points are the same, but for a chance of zero.
        is_certain = self.smooth and all(self.smooth[own] for own in entries) and _is_smooth(measurement)
        return np.reshape(entries, shape), None if is_certain else _UNCERTAIN

    def is_same(self, circuits: Mapping[str, Circuit], layout: ParameterTree) -> bool:
        if list(circuits) != self.names:
            return False
        try:
            found = flat([self.locate(circuit, layout)[0] for circuit in circuits.values()])
        except InputError:
            return False
        keys = self.keys or [None] * len(self.marks)
        return [keys[own] for own in found] == keys and np.allclose(
            self._marks[found], self._marks, equal_nan=True
        )

    @cached_property
    def _marks(self) -> np.ndarray:
        return np.hstack(
            [np.array(own, np.float64) for own in (self.marks, self.far_marks) if own is not None]
        )


def _as_json(marks: np.ndarray) -> list[list[float | None]]:
    return [[None if mark != mark else mark for mark in row] for row in marks.tolist()]


def _is_telling(marks: np.ndarray, is_unknown: np.ndarray) -> np.ndarray:
    """For each stored entry, whether to agree with `marks` says anything.

    Whole numbers and values that repeat, as those of a count or a dead ReLU, could be any measurement's.
    """
    is_rare = ((marks[:, None] == marks).sum(axis=1) == 1) & (marks % 1 != 0)
    return (is_rare & ~is_unknown).any(axis=1)


def _keys(circuit: Circuit) -> list[str]:
    return circuit.keys() if isinstance(circuit, Measured) else []


def _is_smooth(circuit: Circuit) -> bool:
    return all(OPS[node.op].kind is not Kind.NONSMOOTH for node in circuit.walk(special=True))


def _made_up(
    layout: ParameterTree, moments: Sequence[Sequence[float]], far: bool
) -> Iterator[list[np.ndarray]]:
    generator = np.random.RandomState(0)  # whose stream never changes
    for _ in range(_MODELS):
        yield [generator.normal(own[0], own[1], shape) for own, shape in zip(moments, layout.shapes)]
    for _ in range(_MODELS * far):
        yield [
            generator.normal(0, 2 * (abs(own[0]) + own[1]), shape)
            for own, shape in zip(moments, layout.shapes)
        ]


def _marks(
    measurement: Circuit, layout: ParameterTree, moments: Sequence[Sequence[float]], far: bool
) -> np.ndarray:
    """NaN where the measurement fails on a made-up model; such a query is known only as it was written."""
    marks = np.full((measurement.outputs[0].size, _MODELS * (1 + far)), np.nan)
    for column, model in enumerate(_made_up(layout, moments, far)):
        with contextlib.suppress(NumericalError):
            marks[:, column] = measure(measurement, model)
    return marks


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (", …" if len(names) > 5 else "")
