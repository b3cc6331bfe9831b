"""A training run, as a function of how much each unit of its data is downweighted."""

from __future__ import annotations

import copy
import hashlib
import json
import math
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from circuitc import pytree
from circuitc.backends.lanes import PART, Mode
from circuitc.backends.threads import run_on_threads
from circuitc.backends.tiers import check_tier
from circuitc.checks import real_number, thread_count, whole_number
from circuitc.evaluation.guards import guards_of
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.digest import digest
from circuitc.ir.errors import InputError, ShapeError, TraceError
from circuitc.ir.lazy import cached_property
from circuitc.ir.table import Table
from circuitc.training.batches import Batches, Schedule
from circuitc.training.data import check_indices, count_rows, numeric_leaves
from circuitc.training.losses import trace_loss
from circuitc.training.measuring import finite, measure, measure_parts, measurement_gradients
from circuitc.training.parameters import Measurement, ParameterTree, checked_dtype, common_shape
from circuitc.training.steps import training_loop
from circuitc.training.trainer import Trainer
from circuitc.training.units import Deletion, UnitId, group_rows
from circuitc.training.updates import Optimizers, Updates

if TYPE_CHECKING:
    from circuitc.approximation.learners import PolynomialTraining

MAX_DEGREE = 1000
_ADJOINT_BYTES = 2**26


@dataclass(frozen=True)
class _Settings:
    """What it takes to set the training up again with another seed."""

    updates: Updates
    batches: Batches
    polynomial: bool | Mapping[str, Any]
    draw: Callable[[int], Any] | None  # from a seed to initial parameters

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # a rate or a draw is often a lambda

        return _unpickled_settings, (cloudpickle.dumps(vars(self)),)


def _unpickled_settings(fields: bytes) -> _Settings:
    return _Settings(**pickle.loads(fields))


class Training:
    """The record of one training, which `circuitc.deletion` reads. The arguments are those of `cc.Learner`.

    `columns` holds the data's arrays by path, and `unit_of_row` each row's position among the `units`.
    `first_use` is the first step that sees each unit. Results are flat in the measurement's entries.
    """

    def __init__(
        self,
        params: Any,
        loss: Callable[[Any, Any], Any],
        data: Any,
        optimizer: Optimizers,
        batches: Batches | None = None,
        *,
        units: Iterable[UnitId] | None = None,
        labels: Sequence[str] | None = None,
        context: Mapping[str, Any] | None = None,
        polynomial: bool | Mapping[str, Any] = False,
        tier: str | None = None,
        dtype: str = "float64",
        batched: bool = False,
        frozen: str | Iterable[str] = (),
        clip: float | None = None,
    ) -> None:
        batches = batches or Batches()
        _require_ours(params, batches)
        check_tier(tier)
        self.tier, dtype = tier, checked_dtype(dtype)
        draw = params if callable(params) else None
        params = draw(0) if draw else params
        arrays = numeric_leaves(params, "params", keep_integers=False, dtype=dtype)
        frozen = [frozen] if isinstance(frozen, str) else list(frozen)
        self.layout = ParameterTree.of(params, arrays, frozen, _as_json(context))
        self._start = self.layout.trained(arrays)
        columns = numeric_leaves(data, "data", keep_integers=True, dtype=dtype)
        rows = count_rows(columns)
        self.columns = dict(zip((path for path, _ in pytree.named_leaves(data, "data")), columns))
        self.units, self.unit_of_row = group_rows(units, rows, labels)
        self._batch_size = min(batches.size, rows) if batched else None
        self._loss = trace_loss(loss, self.layout, data, columns, self._batch_size)
        check_indices(self._loss.circuit, columns, self._batch_size)
        if clip is not None and real_number("clip", clip) == 0:
            raise InputError("clip is the largest norm of a step's gradient, and must be above 0")
        updates = Updates.of(optimizer, self.layout.paths, clip, self._loss.updated)
        self._settings = _Settings(updates, batches, polynomial, draw)
        self._set_up(self._start, batches, np.arange(rows))

    def _set_up(self, parameters: list[np.ndarray], batches: Batches, kept: np.ndarray) -> None:
        """Make everything that depends on the seed, for training on the rows `kept`."""
        updates, columns = self._settings.updates, list(self.columns.values())
        rows, shares = batches.schedule(len(kept))
        missing = [(0, 0), (0, (self._batch_size or rows.shape[1]) - rows.shape[1])]
        schedule = Schedule(np.pad(kept[rows], missing, "edge"), np.pad(shares, missing), batches.seed or 0)
        state = updates.initial_state(parameters)
        loop = training_loop(self._loss, updates, state, columns, schedule, self.unit_of_row)
        self.steps = len(schedule.rows)
        initial = [*parameters, *(array for own in state for array in own)]
        self.polynomial: PolynomialTraining | None = None
        if self._settings.polynomial is not False:
            from circuitc.approximation import learners

            self.polynomial = learners.PolynomialTraining(
                loop, initial, len(parameters), self._settings.polynomial
            )
            loop = self.polynomial.loop
        self.trainer = Trainer(loop, initial, len(parameters), self.steps, self.tier)
        self.first_use = np.full(self.units.count, self.steps)
        np.minimum.at(self.first_use, self.unit_of_row[schedule.rows], np.arange(self.steps)[:, None])
        self._ingredients: dict[str, list[Any]] = {
            "data": columns,
            "initial parameters": initial,
            "loss": [self._loss.identity],
            "optimiser": updates.identity(self.steps),
            "batch schedule": [
                schedule.rows,
                schedule.shares,
                *([schedule.seed] if self._loss.reads_keys else []),
            ],
            "units": [self.unit_of_row, self.units.given_ids],
            "polynomial option": self.polynomial.ingredients if self.polynomial else [],
        }

    def reseeded(self, seed: int, dropped: np.ndarray | None = None) -> Training:
        """The same training with other randomness. Seed 0 is the original's; no new code is compiled.

        Any other seed shuffles the batches and draws dropout's masks anew,
        and draws new initial parameters if `params` was a
        function. The rows of the units at the positions `dropped` leave the schedule, which gets shorter.
        """
        batches, draw = self._settings.batches, self._settings.draw
        parameters = self._start
        if whole_number("the seed", seed, least=0):
            mixed = np.random.SeedSequence([batches.seed or 0, seed]).generate_state(1)
            batches = replace(batches, seed=int(mixed[0]))
            if draw:
                drawn = numeric_leaves(draw(seed), "params", keep_integers=False, dtype=self.layout.dtype)
                parameters = self.layout.trained(drawn)
        if [array.shape for array in parameters] != self.layout.shapes:
            raise ShapeError(f"params({seed}) gives arrays of other shapes than params(0)")
        kept = np.flatnonzero(~np.isin(self.unit_of_row, [] if dropped is None else dropped))
        if not len(kept):
            raise InputError("dropping every unit leaves nothing to train on")
        other = copy.copy(self)
        for cached in ("circuit", "trained", "fingerprint"):
            vars(other).pop(cached, None)
        other._set_up(parameters, batches, kept)
        return other

    @cached_property
    def circuit(self) -> Circuit:
        """The whole training: from the downweights to the final parameter arrays."""
        trainer = self.trainer
        downweights = trainer.loop.inputs[-1]
        outputs = trainer.loop.apply([*map(build.table, trainer.state), downweights])
        return Circuit([downweights], outputs[: trainer.count], "training")

    @cached_property
    def trained(self) -> list[np.ndarray]:
        """The final parameter arrays with all the data."""
        return self.trainer.train(np.zeros(self.units.count))

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """A hash of each thing that decides the result, so that a mismatch can say what differs."""

        def text(item: Any) -> str:
            if isinstance(item, Circuit):
                return digest(item)
            return Table(item).digest if isinstance(item, np.ndarray) else repr(item)

        return {
            name: hashlib.sha256(" ".join(map(text, items)).encode()).hexdigest()
            for name, items in self._ingredients.items()
        }

    def measurement(self, query: Measurement) -> Circuit:
        """`query` as a circuit of the parameter arrays, which the methods below take."""
        circuit = self.layout.measurement(query)
        if self.polynomial:
            circuit = self.polynomial.measurement(circuit)
        if guards := guards_of(circuit):
            guards.check(self.trained)
        return circuit

    def train(self, deletion: Deletion) -> list[np.ndarray]:
        """The final parameter arrays."""
        return self.trainer.train(deletion.dense(self.units.count))

    def retrain(self, measurement: Circuit, deletion: Deletion) -> np.ndarray:
        return measure(measurement, self.train(deletion))

    def retrain_many(
        self, measurements: Sequence[Circuit], deletions: Sequence[Deletion], workers: int | None = None
    ) -> np.ndarray:
        """`retrain` as an array [deletion, measurement, entry], with the trainings side by side in lanes."""
        shape = common_shape(circuit.outputs[0].shape for circuit in measurements)
        values = np.empty((len(deletions), len(measurements), math.prod(shape)))
        self.trainer.prepare(Mode(0))

        def job(start: int, status: np.ndarray) -> np.ndarray:
            downweights = np.zeros((PART, self.units.count))
            for lane, deletion in zip(downweights, deletions[start : start + PART]):
                lane[deletion.positions] = deletion.amounts
            first = int(self.first_use[downweights.any(axis=0)].min(initial=self.steps))
            return self.trainer.part(Mode(0), downweights, first, status)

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
        return finite(self.trainer.series(measurement, line, max(degree, 1)))[: degree + 1]

    def slopes(self, measurement: Circuit, at: np.ndarray | None = None) -> np.ndarray:
        """∇f at the downweights `at`, or at 0, as [unit, entry], by a reverse pass through the training."""
        record, size = self.trainer.record(at), measurement.outputs[0].size
        # A few entries at a time, since each has an adjoint as large as the model.
        together = PART * max(_ADJOINT_BYTES // (PART * sum(own.nbytes for own in record.parameters)), 1)
        slopes = np.empty((size, self.units.count))
        for start in range(0, size, together):
            entries = range(start, min(start + together, size))
            adjoints = measurement_gradients(measurement, record.parameters, entries)
            slopes[start : entries.stop] = self.trainer.pull_back(adjoints, record)
        return slopes.T


def _require_ours(params: Any, batches: Any) -> None:
    if any(kind.__module__.startswith("torch.nn") for kind in type(params).__mro__):
        raise TraceError(
            "cc.Learner takes arrays and a loss in the DSL; for a PyTorch module, call "
            "circuitc.pytorch.learner(model, loss, data, optimizer, batches)"
        )
    if not isinstance(batches, Batches):
        raise TraceError(
            "a learner needs an optimiser from cc.optim, and then cc.Batches(size, epochs, seed)"
        )


def _as_json(context: Mapping[str, Any] | None) -> dict[str, Any]:
    try:
        return json.loads(json.dumps(dict(context or {})))
    except (TypeError, ValueError) as error:
        raise InputError(f"the context must be JSON data, so that a sketch can store it: {error}") from None
