"""A deletion sketch: evaluate a measurement on it, and predict any deletion."""

from __future__ import annotations

import dataclasses
import functools
import math
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from circuitc.backends.files import atomic_write
from circuitc.backends.memory import within_memory
from circuitc.checks import whole_number
from circuitc.deletion.building.builder import SketchBuilder, require_made_by
from circuitc.deletion.building.planning import SketchRequest, SketchSettings
from circuitc.deletion.predicting.contents import Contents
from circuitc.deletion.predicting.predictor import explains_little
from circuitc.deletion.predicting.remainder import poor_estimate
from circuitc.deletion.predicting.response import Response, predict_all
from circuitc.deletion.prediction import Prediction, UnreliablePrediction
from circuitc.deletion.reports.report import render
from circuitc.deletion.storing.container import PRIVATE, Container
from circuitc.deletion.storing.design import SCALES, Design
from circuitc.deletion.storing.family import Family
from circuitc.deletion.streams import seed_count
from circuitc.deletion.validation import (
    Validation,
    coherent_deletions,
    random_deletions,
    retrain_dropped,
    retrain_weighted,
)
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import FormatError, InputError
from circuitc.training.parameters import Measurement, ParameterTree, listed
from circuitc.training.training import Training
from circuitc.training.units import Deletion, UnitId, Units

ESTIMATORS = ("least_squares", "mean", "median_of_means")
_REMEMBERED = 64  # evaluated measurements
_WINDOW = 2**22  # the most numbers, over all runs, of the parameters that are predicted at once

# A measurement, or in a sketch that was given queries, the name or the place of one.
Query = Measurement | str | int


class Learner(Protocol):
    """All that a sketch needs of a `cc.Learner`."""

    training: Training


class Sketch:
    """Predicts deletions with neither the learner nor its data. Made by `cc.sketch` or `cc.load_sketch`.

    Parameters
    ----------
    container : Container
        The sketch's bytes, which are not for users to give.

    Examples
    --------
    >>> learner = cc.Learner(0.0, lambda m, x: (m - x) ** 2 / 2, np.array([4.0, 8.0]), cc.optim.SGD(0.5))
    >>> sketch = cc.sketch(learner)
    >>> sketch.predict_many(lambda m: m, [[0], [1]]).after.round(6)
    array([4., 2.])
    """

    def __init__(self, container: Container) -> None:
        self._container = container
        self.design: Design = container.design
        manifest = container.manifest
        self._layout = ParameterTree.from_json(manifest["layout"])
        self._units = Units(self.design.units, manifest["ids"], manifest["labels"])
        if self._layout.size != self.design.parameters:
            raise FormatError(f"{container.name} is damaged: its manifest contradicts itself")
        self._family = Family.from_manifest(manifest) if self.design.entries else None
        self._contents = Contents(container, self._layout)
        self.stability = self._contents.stability
        self._respond = functools.lru_cache(_REMEMBERED)(self._evaluate)
        self._trace_once = functools.lru_cache(_REMEMBERED)(self._layout.measurement)

    @property
    def ids(self) -> Sequence[UnitId]:
        """The units, in the order that effects use."""
        return self._units.ids

    @property
    def labels(self) -> Sequence[str]:
        """Each unit's description."""
        return self._units.labels

    @property
    def context(self) -> dict[str, Any]:
        """The learner's `context`."""
        return self._layout.context

    @property
    def groups(self) -> Mapping[str, list[UnitId]]:
        """The ids in each declared group."""
        ids, declared = self.ids, self._container.manifest.get("declared", {})
        return {name: [ids[position] for position in positions] for name, positions in declared.items()}

    @property
    def nbytes(self) -> int:
        """The size of its file."""
        return self._container.size

    @property
    def error(self) -> float | None:
        """With `passes`, the measured error of its influences on its queries, or else on rows' losses."""
        return self._contents.error

    def __repr__(self) -> str:
        return f"<Sketch of {self.design}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that only its owner can read."""
        self._container.save(path)

    def predict(
        self, query: Query, delete: Any, estimator: str = "least_squares", order: int | None = None
    ) -> Prediction:
        """The measurement had `delete` never been used: ids, a mask, or a dict from id to downweight."""
        deletion = self._units.deletion(delete)
        return self.measure(query, estimator, order).predict(deletion)

    def predict_many(
        self,
        queries: Query | Sequence[Query],
        deletions: Iterable[Any],
        estimator: str = "least_squares",
        order: int | None = None,
    ) -> Prediction:
        """Every deletion against every query, each evaluated once. Arrays are [deletion, query, ...].

        With one query in place of a list there is no axis of queries.
        """
        parsed = [self._units.deletion(delete) for delete in deletions]
        several = isinstance(queries, Sequence) and not isinstance(queries, str)
        responses = [self.measure(query, estimator, order) for query in listed(queries)]  # type: ignore[arg-type]
        if not parsed:
            raise InputError("predict_many needs at least one deletion")
        return predict_all(responses, parsed, several)

    def measure(self, query: Query, estimator: str = "least_squares", order: int | None = None) -> Response:
        """Evaluate a measurement on the sketch. `order` is the highest Taylor order to use."""
        design = self.design
        if estimator not in ESTIMATORS:
            raise InputError(f"the estimator is one of {ESTIMATORS}, not {estimator!r}")
        if estimator != "least_squares" and not design.directions:
            raise InputError(f"the {estimator} estimator needs random directions; sketch with directions=")
        highest = 1 if design.entries or design.passes else design.degree
        if order is not None and order not in range(1, highest + 1):
            raise InputError(f"this sketch has the orders 1 to {highest}, not {order!r}")
        if order is not None and not (design.own or design.directions or design.entries or design.passes):
            note = "this sketch holds retrainings alone, so order= is ignored; build it with own_terms=True"
            warnings.warn(note, UnreliablePrediction, stacklevel=2)
            order = None
        if isinstance(query, str | int | np.integer) and self._family:
            return self._respond(query, estimator, order)
        # A function may read variables that have changed since, so it is traced again each time.
        trace = self._trace_once if _is_immutable(query) else self._layout.measurement
        return self._respond(trace(query), estimator, order)  # type: ignore[arg-type]

    def parameters(self, delete: Any = ()) -> Any:
        """The predicted parameters had `delete` never been used, as a pytree of arrays.

        Each is predicted as a measurement would be. With several seeds, they are those of the learner's own.
        """
        if self._family:
            raise InputError("a sketch made with queries= holds no parameters; use learner.train(delete)")
        deletion, design = self._units.deletion(delete), self.design
        if design.lanes(SCALES):
            raise InputError(
                "this sketch's effects are projected, so it cannot give parameters; use learner.train(delete)"
            )
        runs = sum(design.lanes(kind) * design.mode(kind).components for kind in design.kinds)
        width, values, cautions = max(_WINDOW // max(runs, design.units), 1), [], {}
        squares = np.zeros(2)
        for start in range(0, design.parameters, width):
            predictor = self._contents.of_parameters(slice(start, start + width))
            terms, own = predictor.estimate(deletion)
            squares += predictor.random_squares() if design.passes else 0
            values.append(terms.sum(axis=0))
            cautions.update(dict.fromkeys(own))
        # The probes serve losses, so the parameters can be poor where the sketch's error is small.
        error = max(self.error or 0, math.sqrt(squares[0] / squares[1]) if squares[1] else 0)
        poor = poor_estimate(error, design.passes, "call learner.train(delete)", design.passes < design.units)
        for caution in filter(None, [*cautions, poor]):
            warnings.warn(caution, UnreliablePrediction, stacklevel=2)
        return self._layout.tree(self._layout.split(np.concatenate(values)))

    def validate(
        self,
        learner: Learner,
        queries: Measurement | Sequence[Measurement],
        size: int = 10,
        sets: int = 40,
        seed: int = 0,
        estimator: str = "least_squares",
        order: int | None = None,
        *,
        groups: int | None = None,
        drop: bool = False,
        seeds: int = 1,
    ) -> Validation:
        """Score the predictions against retraining, on `sets` random sets of `size` units.

        The result's `groups` scores that many coherent sets which the sketch does not hold; by default
        `sets` of them. With `drop`, the deleted rows leave the data, and each set's value is the mean over
        `seeds` fresh seeds.
        """
        training = learner.training
        require_made_by(self._container, training)
        if seed_count(seeds) > 1 and not drop:
            raise InputError(
                "seeds= counts the fresh seeds of drop=True; otherwise the sketch's own are used"
            )
        random = random_deletions(self.design.units, size, sets, seed)
        count = (0 if drop else sets) if groups is None else whole_number("groups", groups, least=0)
        coherent = coherent_deletions(training, self._contents.stored, count, seed)
        circuits = [training.measurement(query) for query in listed(queries)]

        def scored(deletions: list[Deletion]) -> Validation:
            prediction = self.predict_many(listed(queries), deletions, estimator, order)
            if drop:
                return Validation.of_dropped(
                    prediction, *retrain_dropped(training, circuits, deletions, seeds)
                )
            return Validation.of(
                prediction, retrain_weighted(training, circuits, deletions, self.design.seeds)
            )

        scores = scored(random)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UnreliablePrediction)  # the share of open intervals tells of them
            return dataclasses.replace(scores, groups=scored(coherent) if coherent else None)

    def report(
        self,
        query: Query,
        path: str | os.PathLike[str],
        title: str = "Deletion report",
        delete: Any = None,
        learner: Learner | None = None,
    ) -> None:
        """Write an HTML page on one measurement. With the `learner`, the curve is retrained too."""
        retrain = None
        if learner is not None:
            training = learner.training
            require_made_by(self._container, training)
            if isinstance(query, str | int | np.integer):
                raise InputError("to retrain, a report needs the measurement itself, not its name or place")
            circuits = [training.measurement(query)]
            retrain = functools.partial(retrain_weighted, training, circuits, seeds=self.design.seeds)
        page = render(self.measure(query), self.design, self.stability, title, delete, retrain)
        with atomic_write(path, mode=PRIVATE) as file:
            file.write(page.encode(errors="replace"))

    def extend(
        self, learner: Learner, directions: int | None = None, *, passes: int | None = None, **options: Any
    ) -> Sketch:
        """A sketch with that many random `directions`, or `passes`, in all. It reuses what this one holds.

        The result may pass the budget that this one was built within.

        `options` are those of `cc.sketch`: path, workers, executor and progress.
        """
        if self._family:
            raise InputError(
                "a sketch made with queries= takes no directions, and more passes need a new one"
            )
        if (directions is None) == (passes is None):
            raise InputError("a sketch is extended by either directions or passes")
        request = SketchRequest(learner.training, SketchSettings(directions=directions, passes=passes))
        stored, asked = SketchSettings(**self._container.manifest["request"]), request.settings
        request.settings = dataclasses.replace(stored, directions=asked.directions, passes=asked.passes)
        return Sketch(SketchBuilder(request, earlier=[self._container], **options).build())

    def _evaluate(self, query: Circuit | str | int, estimator: str, order: int | None) -> Response:
        family, doubt = self._family, None
        with within_memory(f"there is too little memory to evaluate this measurement on {self!r}"):
            if family is None:
                assert isinstance(query, Circuit)
                predictor, shape = (
                    self._contents.of_measurement(query, estimator, order),
                    query.outputs[0].shape,
                )
                if not self.design.passes:
                    return Response(predictor, self._units, shape, "sketch")
            else:
                if isinstance(query, Circuit):
                    entries, doubt = family.locate(query, self._layout)
                else:
                    entries = family.member(query) if isinstance(query, str) else family.at(query)
                predictor, shape = self._contents.of_family(entries.reshape(-1), order == 1), entries.shape
        caution = "; and ".join(filter(None, [doubt, self._first_order_caution(predictor.random_error())]))
        return Response(predictor, self._units, shape, "influence" if order else "sketch", caution or None)

    def _first_order_caution(self, error_on_retrainings: float) -> str | None:
        route = "leave out passes=" if self._family else "name the measurements in queries="
        can_add = bool(self._family) or self.design.passes < self.design.units
        return poor_estimate(self.error or 0, self.design.passes, route, can_add) or explains_little(
            error_on_retrainings, self.design.seeds, None if self.error is None else route
        )


def _is_immutable(query: Any) -> bool:
    """A circuit, or a frozen dataclass that can be hashed."""
    if not dataclasses.is_dataclass(query):
        return isinstance(query, Circuit)
    try:
        hash(query)
    except TypeError:
        return False
    return query.__dataclass_params__.frozen  # type: ignore[union-attr]
