"""A deletion sketch: evaluate a measurement on it, and predict any deletion."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from circuitc.backends.files import atomic_write
from circuitc.deletion.container import PRIVATE, Container
from circuitc.deletion.design import LEFT_OUT, OWN, PLAIN, RANDOM, RETRAINED, Design
from circuitc.deletion.estimators import Estimator, LeastSquares, is_worth_solving, paper_estimator
from circuitc.deletion.prediction import Prediction, assemble
from circuitc.deletion.response import Response
from circuitc.deletion.stability import Stability
from circuitc.deletion.validation import Validation, random_deletions
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import FormatError, InputError
from circuitc.training.measuring import measure, measure_parts
from circuitc.training.parameters import Measurement, ParameterTree, common_shape, listed
from circuitc.training.units import Deletion, UnitId, Units

if TYPE_CHECKING:
    from circuitc.deletion.learner import Learner

ESTIMATORS = ("least_squares", "mean", "median_of_means")
_REMEMBERED = 64  # evaluated measurements


def load_sketch(path: str | os.PathLike[str], verify: bool = True) -> Sketch:
    """Open a sketch by memory map. Without `verify`, each part's checksum is checked at its first use."""
    unfinished = Path(f"{os.fspath(path)}.partial")
    if unfinished.exists() and not Path(path).exists():
        raise FormatError(f"{path} is unfinished; build it again with the same data and settings to resume")
    container = Container.open(Path(path))
    for key in container.parts() if verify else ():
        container.read(key)
    return Sketch(container)


class Sketch:
    """Made by `cc.sketch` or `cc.load_sketch`. Predicting needs neither the learner nor its data."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self.design: Design = container.design
        manifest = container.manifest
        self._layout = ParameterTree.from_json(manifest["layout"])
        self._units = Units(self.design.units, manifest["ids"], manifest["labels"])
        if self._layout.size != self.design.parameters:
            raise FormatError(f"{container.name} is damaged: its manifest contradicts itself")
        self.stability = Stability(tuple(manifest["stability"]))
        self._solvers: dict[int, LeastSquares] = {}
        self._respond = functools.lru_cache(_REMEMBERED)(self._evaluate)
        self._trace_once = functools.lru_cache(_REMEMBERED)(self._layout.measurement)

    @property
    def ids(self) -> Sequence[UnitId]:
        return self._units.ids

    @property
    def labels(self) -> Sequence[str]:
        return self._units.labels

    @property
    def context(self) -> dict[str, Any]:
        return self._layout.context

    @property
    def nbytes(self) -> int:
        return self._container.size

    def __repr__(self) -> str:
        return f"<Sketch of {self.design}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        self._container.save(path)

    def predict(
        self, query: Measurement, delete: Any, estimator: str = "least_squares", order: int | None = None
    ) -> Prediction:
        """The measurement had `delete` never been used: ids, a mask, or a dict from id to fraction."""
        deletion = self._units.deletion(delete)
        return self.measure(query, estimator, order).predict(deletion)

    def predict_many(
        self,
        queries: Measurement | Sequence[Measurement],
        deletions: Iterable[Any],
        estimator: str = "least_squares",
        order: int | None = None,
    ) -> Prediction:
        """Every deletion against every query, each evaluated once. Arrays are [deletion, query, ...].

        With one query in place of a list there is no axis of queries.
        """
        parsed = [self._units.deletion(delete) for delete in deletions]
        responses = [self.measure(query, estimator, order) for query in listed(queries)]
        if not parsed:
            raise InputError("predict_many needs at least one deletion")
        entry = common_shape(response._shape for response in responses)
        solved = [response._solve(deletion) for deletion in parsed for response in responses]
        shape = (len(parsed), *[len(responses)] * isinstance(queries, Sequence), *entry)
        terms, stderr, reach, cautions = zip(*solved)
        return assemble(
            np.stack(terms, axis=1).reshape(len(terms[0]), *shape),
            np.reshape(stderr, shape),
            np.reshape(reach, shape),
            responses[0]._method,
            list(dict.fromkeys(caution for own in cautions for caution in own)),
        )

    def measure(
        self, query: Measurement, estimator: str = "least_squares", order: int | None = None
    ) -> Response:
        """Evaluate a measurement on the sketch. `order` is the highest Taylor order to use."""
        if estimator not in ESTIMATORS:
            raise InputError(f"the estimator is one of {ESTIMATORS}, not {estimator!r}")
        if estimator != "least_squares" and not self.design.directions:
            raise InputError(f"the {estimator} estimator needs random directions; sketch with directions=")
        if order is not None and order not in range(1, self.design.degree + 1):
            raise InputError(f"this sketch has the orders 1 to {self.design.degree}, not {order!r}")
        if order is not None and not (self.design.own or self.design.directions):
            raise InputError("this sketch holds retrainings alone, so it has no Taylor orders to choose from")
        # A function may read variables that have changed since, so it is traced again each time.
        trace = self._trace_once if _is_immutable(query) else self._layout.measurement
        return self._respond(trace(query), estimator, order)

    def validate(
        self,
        learner: Learner,
        queries: Measurement | Sequence[Measurement],
        size: int = 10,
        sets: int = 40,
        seed: int = 0,
        estimator: str = "least_squares",
        order: int | None = None,
    ) -> Validation:
        """Retrain without each of `sets` random sets of `size` units, and score the predictions."""
        self._require_made_by(learner)
        deletions = random_deletions(self.design.units, size, sets, seed)
        prediction = self.predict_many(queries, deletions, estimator, order)
        return Validation.of(prediction, learner.retrain_many(listed(queries), deletions))

    def report(
        self,
        query: Measurement,
        path: str | os.PathLike[str],
        title: str = "Deletion report",
        delete: Any = None,
        learner: Learner | None = None,
    ) -> None:
        """Write an HTML page on one measurement. With the `learner`, the curve is retrained too."""
        from circuitc.deletion.report import render

        page = render(self, query, title, delete, learner)
        with atomic_write(path, mode=PRIVATE) as file:
            file.write(page.encode(errors="replace"))

    def extend(self, learner: Learner, directions: int, **options: Any) -> Sketch:
        """A sketch with `directions` random directions in all, which reuses everything in this one.

        `options` are those of `cc.sketch`: path, workers, executor and progress.
        """
        from circuitc.deletion.building import extend

        return extend(self, learner, directions, **options)

    def _require_made_by(self, learner: Learner) -> None:
        stored = self._container.manifest["fingerprint"]
        if changed := [
            name for name, value in learner.training.fingerprint.items() if stored.get(name) != value
        ]:
            raise InputError(
                f"{self._container.name} was made by another learner; what differs: {', '.join(changed)}"
            )

    def _tensor(self, kind: str, name: str) -> Iterator[np.ndarray]:
        return (self._container.read((kind, index))[name] for index in range(self.design.parts(kind)))

    @functools.cached_property
    def _directions(self) -> np.ndarray:
        return np.concatenate(list(self._tensor(RANDOM, "directions")))[: self.design.directions].view(
            np.complex128
        )[..., 0]

    @functools.cached_property
    def _calibration_sets(self) -> list[Deletion]:
        return [
            self._units.deletion(mask != 0) for part in self._tensor(RETRAINED, "deleted") for mask in part
        ]

    def _solver(self, order: int) -> LeastSquares:
        if order not in self._solvers:
            self._solvers[order] = LeastSquares(self._directions, order, self.design.own)
        return self._solvers[order]

    def _evaluate(self, measurement: Circuit, estimator: str, order: int | None) -> Response:
        design, plain = self.design, self._container.read((PLAIN, 0))
        before = measure(measurement, self._layout.split(plain["parameters"]))
        highest = order or design.degree

        def values(kind: str) -> np.ndarray:
            parts = self._tensor(kind, "parameters")
            lanes = measure_parts(measurement, self._layout, design.mode(kind), parts, plain["parameters"])
            return (
                lanes[np.argsort(plain["order"])] if kind in (OWN, LEFT_OUT) else lanes[: design.lanes(kind)]
            )

        own = values(OWN)[:, :highest] if design.own else np.zeros((design.units, 0, len(before)))
        estimators: dict[int, Estimator] = {}
        random = values(RANDOM) if design.directions else np.empty(0)
        for current in range(1, highest + 1) if design.directions else ():
            # Known own terms are a control variate: only the interactions are left to estimate.
            rest = random[:, current - 1] - (
                self._directions**current @ own[:, current - 1] if design.own else 0
            )
            if estimator != "least_squares":
                estimators[current] = paper_estimator(self._directions, current, rest, estimator != "mean")
            elif is_worth_solving(design.directions, design.units, current, design.own):
                estimators[current] = self._solver(current).estimator(rest)
        exact_alone = design.left_out and order is None
        if exact_alone:
            own = np.concatenate([own, values(LEFT_OUT) - before - own.sum(axis=1, keepdims=True)], axis=1)
        effects = own.sum(axis=1) if own.shape[1] else self._solver(1).tensor(random[:, 0])
        orders = max(own.shape[1], highest * bool(design.directions))
        shape, roughness = measurement.outputs[0].shape, self.stability.warning
        response = Response(
            self._units, shape, before, effects, own, exact_alone, estimators, orders, "sketch", roughness
        )
        response._calibrate(self._calibration_sets, values(RETRAINED)[:, 0])
        return response


def _is_immutable(query: Any) -> bool:
    """A circuit, or a frozen dataclass that can be hashed."""
    if not dataclasses.is_dataclass(query):
        return isinstance(query, Circuit)
    try:
        hash(query)
    except TypeError:
        return False
    return query.__dataclass_params__.frozen  # type: ignore[union-attr]
