"""A learning algorithm, as a function of how much each unit of its data is downweighted."""

from __future__ import annotations

import functools
import hashlib
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from circuitc import pytree
from circuitc.approximation.guards import guards_of
from circuitc.backends.native.threads import run_on_threads
from circuitc.checks import thread_count, whole_number
from circuitc.dsl.convert import to_ring
from circuitc.dsl.tensor import Tensor
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.digest import digest
from circuitc.ir.errors import InputError, ShapeError, TraceError
from circuitc.ir.table import Table
from circuitc.ir.verify import require_closed
from circuitc.optim import Optimizer
from circuitc.training.batches import Batches
from circuitc.training.data import check_indices, count_rows, numeric_leaves
from circuitc.training.lanes import PART, Mode
from circuitc.training.layout import Layout, Measurement, common_shape, listed
from circuitc.training.measuring import finite, measure, measure_parts, measurement_gradients
from circuitc.training.steps import training_loop
from circuitc.training.trainer import Trainer
from circuitc.training.units import UnitId, group_rows

if TYPE_CHECKING:
    from circuitc.approximation.learners import PolynomialTraining
    from circuitc.approximation.report import Report
    from circuitc.deletion.prediction import Prediction
    from circuitc.deletion.response import Response
    from circuitc.deletion.stability import Stability

MAX_DEGREE = 1000


class Learner:
    """Training by gradient steps, in which unit i's loss is multiplied by 1 − wᵢ.

    `params` is a pytree of initial arrays, and `data` one of arrays with a row for each example.
    `loss(params, example)` is written in the DSL; integer arrays reach it as indices. `units` gives each
    row an owner, and deletions then name owners. `labels` describes each unit in reports. `context` is
    JSON data that is kept with a sketch, and passed to any measurement with a parameter of that name.
    `polynomial`, True or a dict of settings, turns the training and the measurements into + and × alone.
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
    ) -> None:
        batches = batches or Batches()
        if not isinstance(optimizer, Optimizer) or not isinstance(batches, Batches):
            raise TraceError(
                "a learner needs an optimiser from cc.optim, and then cc.Batches(size, epochs, seed)"
            )
        parameters = numeric_leaves(params, "params", keep_integers=False)
        columns = numeric_leaves(data, "data", keep_integers=True)
        rows = count_rows(columns)
        self._layout = Layout(
            pytree.map_leaves(lambda _: 0, params), [p.shape for p in parameters], _as_json(context)
        )
        self._units, unit_of_row = group_rows(units, rows, labels)
        example_loss = self._trace_loss(loss, data, columns)
        check_indices(example_loss, columns)

        schedule = batches.schedule(rows)
        state = [[np.asarray(array, np.float64) for array in optimizer.init(p)] for p in parameters]
        loop = training_loop(example_loss, optimizer, state, columns, schedule, unit_of_row)
        self.steps = len(schedule[0])
        initial = [*parameters, *(array for own in state for array in own)]
        self._polynomial: PolynomialTraining | None = None
        if polynomial is not False:
            from circuitc.approximation import learners

            self._polynomial = learners.PolynomialTraining(loop, initial, len(parameters), polynomial)
            loop = self._polynomial.loop
        self._trainer = Trainer(loop, initial, len(parameters), self.steps)
        self._first_use = np.full(self._units.count, self.steps)
        np.minimum.at(self._first_use, unit_of_row[schedule[0]], np.arange(self.steps)[:, None])
        self._last_response: tuple[Circuit, Response] | None = None
        self._ingredients: dict[str, list[Any]] = {
            "data": list(columns),
            "initial parameters": list(initial),
            "loss": [example_loss],
            "optimiser": [_update_circuit(optimizer), *optimizer.coefficients(self.steps).values()],
            "batch schedule": list(schedule),
            "units": [unit_of_row, self._units.given_ids],
            "polynomial option": self._polynomial.ingredients if self._polynomial else [],
        }

    def _trace_loss(self, loss: Callable[[Any, Any], Any], data: Any, columns: list[np.ndarray]) -> Circuit:
        parameters = self._layout.inputs()
        example = [
            build.input_(f"column{i}", c.shape[1:], c.dtype.kind == "i") for i, c in enumerate(columns)
        ]
        value = to_ring(
            loss(self._layout.tree(map(Tensor, parameters)), pytree.rebuild(data, map(Tensor, example)))
        )
        if value.shape:
            raise ShapeError(f"the loss of one example must be a scalar, not of shape {value.shape}; sum it")
        circuit = Circuit(parameters + example, [value], "loss")
        require_closed(circuit)
        return circuit

    @property
    def ids(self) -> Sequence[UnitId]:
        """The units, in the order that directions and influences use."""
        return self._units.ids

    @property
    def labels(self) -> Sequence[str]:
        return self._units.labels

    @property
    def polynomial_report(self) -> Report | None:
        """With the `polynomial` option, what became of each gate of the training."""
        return self._polynomial.report if self._polynomial else None

    @functools.cached_property
    def circuit(self) -> Circuit:
        """The whole training: from the downweights to the final parameter arrays."""
        trainer = self._trainer
        downweights = trainer.loop.inputs[-1]
        outputs = trainer.loop.apply([*map(build.table, trainer.state), downweights])
        return Circuit([downweights], outputs[: trainer.count], "training")

    def measurement(self, query: Measurement) -> Circuit:
        """`query` as a circuit of the parameter arrays."""
        circuit = self._layout.measurement(query)
        if self._polynomial:
            circuit = self._polynomial.measurement(circuit)
        if guards := guards_of(circuit):
            guards.check(self._trained)
        return circuit

    def train(self, delete: Any = ()) -> Any:
        """The final parameters, as a pytree of arrays."""
        return self._layout.tree(self._trainer.train(self._downweights(delete)))

    def retrain(self, query: Measurement, delete: Any = ()) -> Any:
        """The measurement after training without `delete`: a float, or an array for a vector."""
        circuit = self.measurement(query)
        values = measure(circuit, self._trainer.train(self._downweights(delete)))
        return shaped(values, circuit.outputs[0].shape)

    def retrain_many(
        self,
        queries: Measurement | Sequence[Measurement],
        deletions: Iterable[Any],
        workers: int | None = None,
    ) -> np.ndarray:
        """`retrain` as an array [deletion, query, ...]. The trainings run side by side in SIMD lanes.

        With one query in place of a list there is no axis of queries.
        """
        circuits = [self.measurement(query) for query in listed(queries)]
        parsed = [self._units.deletion(delete) for delete in deletions]
        shape = common_shape(circuit.outputs[0].shape for circuit in circuits)
        values = np.empty((len(parsed), len(circuits), math.prod(shape)))
        self._trainer.program(Mode(0))

        def job(start: int, status: np.ndarray) -> np.ndarray:
            downweights = np.zeros((PART, self._units.count))
            for lane, deletion in zip(downweights, parsed[start : start + PART]):
                lane[deletion.positions] = deletion.amounts
            first = int(self._first_use[downweights.any(axis=0)].min(initial=self.steps))
            return self._trainer.part(Mode(0), downweights, first, status)

        for start, part in run_on_threads(job, range(0, len(parsed), PART), thread_count(workers)):
            rows = values[start : start + PART]
            for column, circuit in enumerate(circuits):
                rows[:, column] = measure_parts(circuit, self._layout, Mode(0), [part])[: len(rows), 0]
        return values.reshape(len(parsed), *[len(circuits)] * isinstance(queries, Sequence), *shape)

    def taylor(self, query: Measurement, direction: Any, degree: int = 3) -> np.ndarray:
        """The coefficients of f(z·direction), z⁰ first. The direction may be real or complex."""
        degree = whole_number("the degree", degree, least=0)
        if degree > MAX_DEGREE:
            raise InputError(f"the degree may be at most {MAX_DEGREE}, not {degree}")
        line = np.asarray(direction)
        if (
            line.shape != (self._units.count,)
            or line.dtype.kind not in "biufc"
            or not np.isfinite(line).all()
        ):
            raise InputError(
                f"a direction has one finite number for each of the {self._units.count} units, not shape "
                f"{line.shape} of {line.dtype}; for ids, use predict(query, delete, method='taylor')"
            )
        return finite(self._trainer.series(self.measurement(query), line, max(degree, 1)))[: degree + 1]

    def influence(self, query: Measurement) -> np.ndarray:
        """∇f(0), with units on the first axis, by one reverse pass through the whole training."""
        circuit = self.measurement(query)
        gradients = self._trainer.pull_back(measurement_gradients(circuit, self._trained))
        return gradients.T.reshape(self._units.count, *circuit.outputs[0].shape)

    def predict(self, query: Measurement, delete: Any, method: str = "taylor", degree: int = 6) -> Prediction:
        """What deleting would do, by the method "retrain", "taylor", "pade" or "influence"."""
        from circuitc.deletion.routes import predict

        return predict(self, query, delete, method, degree)

    def stability(
        self, query: Measurement | None = None, degree: int = 3, directions: int = PART, seed: int = 0
    ) -> Stability:
        """How fast the Taylor coefficients of the measurement, or else the parameters, fall off."""
        from circuitc.deletion.stability import check_stability

        return check_stability(self, query, degree, directions, seed)

    def _linear_response(self, measurement: Circuit) -> Response:
        from circuitc.deletion.routes import linear_response

        if self._last_response is None or self._last_response[0] != measurement:
            self._last_response = measurement, linear_response(self, measurement)
        return self._last_response[1]

    def _downweights(self, delete: Any) -> np.ndarray:
        return self._units.deletion(delete).dense(self._units.count)

    @functools.cached_property
    def _trained(self) -> list[np.ndarray]:
        return self._trainer.train(np.zeros(self._units.count))

    @functools.cached_property
    def _fingerprint(self) -> dict[str, str]:
        """A hash of each thing that decides the result, so that a mismatch can say what differs."""

        def text(item: Any) -> str:
            if isinstance(item, Circuit):
                return digest(item)
            return Table(item).digest if isinstance(item, np.ndarray) else repr(item)

        return {
            name: hashlib.sha256(" ".join(map(text, items)).encode()).hexdigest()
            for name, items in self._ingredients.items()
        }


def shaped(values: np.ndarray, shape: tuple[int, ...]) -> Any:
    """Flat values in the measurement's shape; a scalar as a Python number."""
    return values.reshape(shape) if shape else values.item()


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
