"""A training run, as a function of how much each unit of its data is downweighted."""

from __future__ import annotations

import hashlib
import math
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from circuitc.backends.lanes import PART, Mode
from circuitc.backends.threads import run_on_threads
from circuitc.backends.tiers import check_tier
from circuitc.checks import thread_count, whole_number
from circuitc.evaluation.guards import guards_of
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.digest import digest
from circuitc.ir.errors import InputError, ShapeError
from circuitc.ir.lazy import cached_property
from circuitc.ir.table import Table
from circuitc.training.course import Course
from circuitc.training.data import numeric_leaves
from circuitc.training.driver import Driver
from circuitc.training.measuring import finite, measure, measure_parts
from circuitc.training.parameters import Measurement, ParameterTree, common_shape
from circuitc.training.passes import Passes, budget_for
from circuitc.training.queries import Measured
from circuitc.training.reversal import Reversal
from circuitc.training.sources import Source
from circuitc.training.units import Deletion, UnitId, group_rows
from circuitc.training.updates import Updates

if TYPE_CHECKING:
    from circuitc.approximation.learners import PolynomialTraining

MAX_DEGREE = 1000
_CACHED = ("circuit", "trained", "_reversal", "_measured", "fingerprint")


@dataclass(frozen=True)
class Settings:
    """How a training steps, and what it takes to set it up again with another seed."""

    updates: Updates
    polynomial: bool | Mapping[str, Any] = False
    tier: str | None = None
    draw: Callable[[int], Any] | None = None  # from a seed to initial parameters


class Training:
    """The record of one training, which `circuitc.deletion` reads.

    `unit_of_row` is each row's position among the `units`, and `first_use` the first batch that has each
    unit. Results are flat in the measurement's entries.
    """

    def __init__(
        self,
        layout: ParameterTree,
        start: list[np.ndarray],
        source: Source,
        settings: Settings,
        units: Iterable[UnitId] | None = None,
        labels: Sequence[str] | None = None,
    ) -> None:
        check_tier(settings.tier)
        self.layout, self.tier = layout, settings.tier
        self.units, self.unit_of_row = group_rows(units, source.rows, labels)
        self._start, self._source, self._settings = start, source, settings
        self._set_up(start, source)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # a rate or a draw is often a lambda

        return _unpickled, (cloudpickle.dumps({k: v for k, v in vars(self).items() if k not in _CACHED}),)

    def _set_up(self, parameters: list[np.ndarray], source: Source) -> None:
        """Make everything that depends on the seed."""
        course = Course(source, self._settings.updates, parameters, self.unit_of_row)
        self.source, self.steps = source, int(source.schedule.ends.sum())
        self.polynomial: PolynomialTraining | None = None
        if self._settings.polynomial is not False:
            from circuitc.approximation import learners

            self.polynomial = learners.PolynomialTraining(
                course.whole(), course.state, course.count, self._settings.polynomial
            )
            course = course.with_steps_of(self.polynomial.loop)
        self.course, self.driver = course, Driver(course, self.tier, guarded=bool(self.polynomial))
        self.first_use = np.full(self.units.count, course.batches)
        np.minimum.at(
            self.first_use, self.unit_of_row[source.schedule.rows], np.arange(course.batches)[:, None]
        )

    def reseeded(self, seed: int, dropped: np.ndarray | None = None) -> Training:
        """The same training with other randomness. Seed 0 is the original's; no new code is compiled.

        Any other seed shuffles the batches and draws dropout's masks anew, and draws new initial parameters
        if `params` was a function. The rows of the units at the positions `dropped` leave the schedule.
        """
        draw, parameters = self._settings.draw, self._start
        if whole_number("the seed", seed, least=0) and draw:
            drawn = numeric_leaves(draw(seed), "params", keep_integers=False, dtype=self.layout.dtype)
            parameters = self.layout.trained(drawn)
        if [array.shape for array in parameters] != self.layout.shapes:
            raise ShapeError(f"params({seed}) gives arrays of other shapes than params(0)")
        kept = np.flatnonzero(~np.isin(self.unit_of_row, [] if dropped is None else dropped))
        if not len(kept):
            raise InputError("dropping every unit leaves nothing to train on")
        other = object.__new__(Training)
        vars(other).update({name: value for name, value in vars(self).items() if name not in _CACHED})
        other._set_up(parameters, self._source.reseeded(seed, kept))
        return other

    @cached_property
    def circuit(self) -> Circuit:
        """The whole training: from the downweights to the final parameter arrays."""
        whole = self.course.whole()
        outputs = whole.apply([*map(build.table, self.course.state), whole.inputs[-1]])
        return Circuit(whole.inputs[-1:], outputs[: self.course.count], "training")

    @cached_property
    def trained(self) -> list[np.ndarray]:
        """The final parameter arrays with all the data."""
        return self.driver.train(np.zeros(self.units.count))

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """A hash of each thing that decides the result, so that a mismatch can say what differs."""

        def text(item: Any) -> str:
            if isinstance(item, Circuit):
                return digest(item)
            return Table(item).digest if isinstance(item, np.ndarray) else repr(item)

        ingredients: dict[str, list[Any]] = {
            **self.source.ingredients(),
            "initial parameters": self.course.start,
            "optimiser": self._settings.updates.identity(self.steps),
            "units": [self.unit_of_row, self.units.given_ids],
            "polynomial option": self.polynomial.ingredients if self.polynomial else [],
        }
        return {
            name: hashlib.sha256(" ".join(map(text, items)).encode()).hexdigest()
            for name, items in ingredients.items()
        }

    def measurement(self, query: Measurement) -> Circuit:
        """`query` as a circuit of the parameter arrays, which the methods below take."""
        circuit = self.layout.measurement(query)
        if self.polynomial:
            circuit = self.polynomial.measurement(circuit)
        if guards := guards_of(circuit):
            guards.check(self.trained)
        if self._measured[:1] != [circuit] or self._measured[0].one != getattr(
            circuit, "one", None
        ):  # the last one keeps its compiled code
            one, columns = (circuit.one, circuit.columns) if isinstance(circuit, Measured) else (None, ())
            self._measured[:] = [Measured(circuit, one, columns, self.tier if self.tier == "jax" else None)]
        return self._measured[0]

    @cached_property
    def _measured(self) -> list[Measured]:
        return []

    def train(self, deletion: Deletion) -> list[np.ndarray]:
        """The final parameter arrays."""
        return self.driver.train(deletion.dense(self.units.count))

    def retrain(self, measurement: Circuit, deletion: Deletion) -> np.ndarray:
        return measure(measurement, self.train(deletion))

    def retrain_many(
        self, measurements: Sequence[Circuit], deletions: Sequence[Deletion], workers: int | None = None
    ) -> np.ndarray:
        """`retrain` as an array [deletion, measurement, entry], with the trainings side by side in lanes."""
        shape = common_shape(circuit.outputs[0].shape for circuit in measurements)
        values = np.empty((len(deletions), len(measurements), math.prod(shape)))
        self.driver.prepare(Mode(0))

        def job(start: int, status: np.ndarray) -> np.ndarray:
            downweights = np.zeros((PART, self.units.count))
            for lane, deletion in zip(downweights, deletions[start : start + PART]):
                lane[deletion.positions] = deletion.amounts
            first = int(self.first_use[downweights.any(axis=0)].min(initial=self.course.batches))
            return self.driver.part(Mode(0), downweights, first, status)

        for start, part in run_on_threads(job, range(0, len(deletions), PART), thread_count(workers)):
            rows = values[start : start + PART]
            for column, circuit in enumerate(measurements):
                rows[:, column] = measure_parts(circuit, self.layout, Mode(0), [part])[: len(rows), 0]
        return values

    def taylor(self, measurement: Circuit, direction: Any, degree: int) -> np.ndarray:
        """The coefficients of f(z·direction), z⁰ first, each in the measurement's shape."""
        degree = whole_number("the degree", degree, least=0)
        if degree > MAX_DEGREE:
            raise InputError(f"the degree may be at most {MAX_DEGREE}, not {degree}")
        line = np.asarray(direction)
        if line.shape != (self.units.count,) or line.dtype.kind not in "biufc" or not np.isfinite(line).all():
            raise InputError(
                f"a direction has one finite number for each of the {self.units.count} units, not shape "
                f"{line.shape} of {line.dtype}; for ids, use predict(query, delete, method='taylor')"
            )
        return finite(self.driver.series(measurement, line, max(degree, 1)))[: degree + 1]

    def slopes(self, measurement: Circuit, at: np.ndarray | None = None) -> np.ndarray:
        """∇f at the downweights `at`, or at 0, as [unit, entry], by a reverse pass through the training."""
        passes = Passes(
            self.driver, np.zeros(self.units.count) if at is None else at, budget_for(self.course, None)
        )
        passes.reversal = self._reversal
        return np.concatenate([passes.slopes(measurement, own).units for own in passes.pieces(measurement)]).T

    @cached_property
    def _reversal(self) -> Reversal:
        return Reversal(self.driver, budget_for(self.course, None).room)


def _unpickled(fields: bytes) -> Training:
    training = object.__new__(Training)
    vars(training).update(pickle.loads(fields))
    return training
