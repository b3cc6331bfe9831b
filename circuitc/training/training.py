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
from circuitc.checks import thread_count, whole_number
from circuitc.dsl.convert import to_ring
from circuitc.dsl.randomness import warn_of_random_draws
from circuitc.dsl.tensor import Tensor
from circuitc.dsl.tracing import tensors_like
from circuitc.evaluation.guards import guards_of
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.digest import digest
from circuitc.ir.errors import InputError, ShapeError, TraceError
from circuitc.ir.lazy import cached_property
from circuitc.ir.table import Table
from circuitc.ir.verify import require_closed
from circuitc.optim import Optimizer
from circuitc.training.batches import Batches
from circuitc.training.data import check_indices, count_rows, numeric_leaves
from circuitc.training.measuring import finite, measure, measure_parts, measurement_gradients
from circuitc.training.parameters import Measurement, ParameterTree, common_shape
from circuitc.training.steps import training_loop
from circuitc.training.trainer import Trainer
from circuitc.training.units import Deletion, UnitId, group_rows

if TYPE_CHECKING:
    from circuitc.approximation.learners import PolynomialTraining

MAX_DEGREE = 1000


@dataclass(frozen=True)
class _Settings:
    """What it takes to set the training up again with another seed."""

    optimizer: Optimizer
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
        optimizer: Optimizer,
        batches: Batches | None = None,
        *,
        units: Iterable[UnitId] | None = None,
        labels: Sequence[str] | None = None,
        context: Mapping[str, Any] | None = None,
        polynomial: bool | Mapping[str, Any] = False,
        tier: str | None = None,
    ) -> None:
        batches = batches or Batches()
        if not isinstance(optimizer, Optimizer) or not isinstance(batches, Batches):
            raise TraceError(
                "a learner needs an optimiser from cc.optim, and then cc.Batches(size, epochs, seed)"
            )
        check_tier(tier)
        self.tier = tier
        draw = params if callable(params) else None
        self._settings = _Settings(optimizer, batches, polynomial, draw)
        params = draw(0) if draw else params
        self._start = numeric_leaves(params, "params", keep_integers=False)
        columns = numeric_leaves(data, "data", keep_integers=True)
        rows = count_rows(columns)
        self.columns = dict(zip((path for path, _ in pytree.named_leaves(data, "data")), columns))
        self.layout = ParameterTree(
            pytree.map_leaves(lambda _: 0, params), [p.shape for p in self._start], _as_json(context)
        )
        self.units, self.unit_of_row = group_rows(units, rows, labels)
        self._loss = self._trace_loss(loss, data, columns)
        check_indices(self._loss, columns)
        self._set_up(self._start, batches.schedule(rows))

    def _trace_loss(self, loss: Callable[[Any, Any], Any], data: Any, columns: list[np.ndarray]) -> Circuit:
        parameters = self.layout.inputs()
        example = [
            build.input_(f"column{i}", c.shape[1:], c.dtype.kind == "i") for i, c in enumerate(columns)
        ]
        with warn_of_random_draws(loss):
            value = to_ring(loss(self.layout.tree(map(Tensor, parameters)), tensors_like(data, example)))
        if value.shape:
            raise ShapeError(f"the loss of one example must be a scalar, not of shape {value.shape}; sum it")
        circuit = Circuit(parameters + example, [value], "loss")
        require_closed(circuit)
        return circuit

    def _set_up(self, parameters: list[np.ndarray], schedule: tuple[np.ndarray, np.ndarray]) -> None:
        """Make everything that depends on the seed."""
        optimizer, columns = self._settings.optimizer, list(self.columns.values())
        state = [[np.asarray(array, np.float64) for array in optimizer.init(p)] for p in parameters]
        loop = training_loop(self._loss, optimizer, state, columns, schedule, self.unit_of_row)
        self.steps = len(schedule[0])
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
        np.minimum.at(self.first_use, self.unit_of_row[schedule[0]], np.arange(self.steps)[:, None])
        self._ingredients: dict[str, list[Any]] = {
            "data": columns,
            "initial parameters": initial,
            "loss": [self._loss],
            "optimiser": [_update_circuit(optimizer), *optimizer.coefficients(self.steps).values()],
            "batch schedule": list(schedule),
            "units": [self.unit_of_row, self.units.given_ids],
            "polynomial option": self.polynomial.ingredients if self.polynomial else [],
        }

    def reseeded(self, seed: int, dropped: np.ndarray | None = None) -> Training:
        """The same training with other randomness. Seed 0 is the original's; no new code is compiled.

        Any other seed shuffles the batches anew, and draws new initial parameters if `params` was a
        function. The rows of the units at the positions `dropped` leave the schedule, which gets shorter.
        """
        batches, draw = self._settings.batches, self._settings.draw
        parameters = self._start
        if whole_number("the seed", seed, least=0):
            mixed = np.random.SeedSequence([batches.seed or 0, seed]).generate_state(1)
            batches = replace(batches, seed=int(mixed[0]))
            if draw:
                parameters = numeric_leaves(draw(seed), "params", keep_integers=False)
        if [array.shape for array in parameters] != self.layout.shapes:
            raise ShapeError(f"params({seed}) gives arrays of other shapes than params(0)")
        kept = np.flatnonzero(~np.isin(self.unit_of_row, [] if dropped is None else dropped))
        if not len(kept):
            raise InputError("dropping every unit leaves nothing to train on")
        rows, shares = batches.schedule(len(kept))
        other = copy.copy(self)
        for cached in ("circuit", "trained", "fingerprint"):
            vars(other).pop(cached, None)
        other._set_up(parameters, (kept[rows], shares))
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
        parameters = self.trained if at is None or not at.any() else self.trainer.train(at)
        return self.trainer.pull_back(measurement_gradients(measurement, parameters), at).T


def _as_json(context: Mapping[str, Any] | None) -> dict[str, Any]:
    try:
        return json.loads(json.dumps(dict(context or {})))
    except (TypeError, ValueError) as error:
        raise InputError(f"the context must be JSON data, so that a sketch can store it: {error}") from None


def _update_circuit(optimizer: Optimizer) -> Circuit:
    """The optimiser's update of one small matrix, which shows its constants."""
    names = ["parameter", "gradient", *(f"state{i}" for i in range(len(optimizer.init(np.zeros((2, 2))))))]
    shapes = [(2, 2), (2, 2), *(np.shape(array) for array in optimizer.init(np.zeros((2, 2))))]
    parameter, gradient, *state = inputs = [
        Tensor(build.input_(name, shape)) for name, shape in zip(names, shapes)
    ]
    numbers = {name: Tensor(build.input_(f"coefficient.{name}")) for name in optimizer.coefficients(1)}
    outputs = pytree.leaves(optimizer.update(parameter, gradient, tuple(state), numbers))
    return Circuit((value.node for value in [*inputs, *numbers.values()]), map(to_ring, outputs))
