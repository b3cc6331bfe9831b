"""The learner that users hold: a training, and the routes from it to a prediction."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from circuitc.backends.lanes import PART
from circuitc.checks import whole_number
from circuitc.deletion.influence.estimates import Effort
from circuitc.deletion.influence.exact import Run
from circuitc.deletion.influence.slopes import Influences
from circuitc.deletion.prediction import Prediction
from circuitc.deletion.routes import Routes
from circuitc.deletion.search import FoundDeletion, find_deletion
from circuitc.deletion.stability import Stability, check_stability
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError
from circuitc.optim import Optimizer
from circuitc.training.batches import Batches
from circuitc.training.parameters import Measurement, listed
from circuitc.training.setting_up import from_arrays, make_training
from circuitc.training.training import Training
from circuitc.training.units import UnitId

if TYPE_CHECKING:
    from circuitc.approximation.report import Report


class Learner:
    """Training by gradient steps, in which unit i's loss is multiplied by 1 − wᵢ.

    Parameters
    ----------
    params : pytree of arrays, or callable
        The initial parameters. A function from a seed to such a pytree lets `seeds=` average over
        initialisations; the learner itself starts from `params(0)`.
    loss : callable
        `loss(params, example)`, written in the DSL. Integer arrays reach it as indices.
    data : pytree of arrays
        Each array has a row for each example.
    optimizer : cc.optim.Optimizer, or dict
        A dict gives each path of the parameters its own, and the key "" stands for all the others.
    batches : cc.Batches, optional
        By default, one pass over the rows, one at a time.
    units : iterable of int or str, optional
        An owner for each row. Deletions then name owners.
    labels : sequence of str, optional
        A description of each unit, for reports.
    context : dict, optional
        JSON data that is kept with a sketch, and passed to any measurement with a parameter of that name.
    polynomial : bool or dict
        Turns the training and the measurements into + and × alone.
    tier : str, optional
        Where the training runs: by default in this processor's vectors, or else "numba" or "jax".
    dtype : "float64" or "float32"
    batched : bool
        Whether `loss` takes a whole batch, and gives one number for each of its rows.
    frozen : str or iterable of str
        Paths of parameters, such as "layers.0", that are not trained.
    clip : float, optional
        The largest norm of a step's whole gradient. A longer one is scaled down.

    Examples
    --------
    >>> learner = cc.Learner(0.0, lambda m, x: (m - x) ** 2 / 2, np.array([4.0, 8.0]), cc.optim.SGD(0.5))
    >>> learner.retrain(lambda mean: mean), learner.retrain(lambda mean: mean, delete=[0])
    (5.0, 4.0)
    """

    def __init__(
        self,
        params: Any,
        loss: Callable[[Any, Any], Any],
        data: Any,
        optimizer: Optimizer | Mapping[str, Optimizer | None],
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
        training = make_training(
            params,
            from_arrays(loss, data, batches or Batches(), batched),
            optimizer,
            units=units,
            labels=labels,
            context=context,
            polynomial=polynomial,
            tier=tier,
            dtype=dtype,
            frozen=frozen,
            clip=clip,
        )
        self._adopt(training)

    def _adopt(self, training: Training) -> None:
        self.training, self._routes, self._influences = training, Routes(training), Influences(training)

    @property
    def ids(self) -> Sequence[UnitId]:
        """The units, in the order that directions and influences use."""
        return self.training.units.ids

    @property
    def labels(self) -> Sequence[str]:
        """Each unit's description."""
        return self.training.units.labels

    @property
    def steps(self) -> int:
        """How many steps the optimiser takes."""
        return self.training.steps

    @property
    def polynomial_report(self) -> Report | None:
        """With the `polynomial` option, what became of each gate of the training."""
        return self.training.polynomial.report if self.training.polynomial else None

    @property
    def circuit(self) -> Circuit:
        """The whole training: from the downweights to the final parameter arrays."""
        return self.training.circuit

    def measurement(self, query: Measurement) -> Circuit:
        """`query` as a circuit of the parameter arrays."""
        return self.training.measurement(query)

    def train(self, delete: Any = ()) -> Any:
        """The final parameters, as a pytree of arrays."""
        return self.training.layout.tree(self.training.train(self.training.units.deletion(delete)))

    def retrain(self, query: Measurement, delete: Any = ()) -> Any:
        """The measurement after training without `delete`: a float, or an array for a vector."""
        circuit = self.measurement(query)
        values = self.training.retrain(circuit, self.training.units.deletion(delete))
        shape = circuit.outputs[0].shape
        return values.reshape(shape) if shape else values.item()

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
        parsed = [self.training.units.deletion(delete) for delete in deletions]
        values = self.training.retrain_many(circuits, parsed, workers)
        values = values.reshape(len(parsed), len(circuits), *circuits[0].outputs[0].shape)
        return values if isinstance(queries, Sequence) else values[:, 0]

    def taylor(self, query: Measurement, direction: Any, degree: int = 3) -> np.ndarray:
        """The coefficients of f(z·direction), z⁰ first. The direction may be real or complex."""
        return self.training.taylor(self.measurement(query), direction, degree)

    def influence(
        self,
        query: Measurement,
        at: Any = 0.0,
        seeds: int = 1,
        *,
        check: bool = True,
        by: str = "unit",
        passes: int | None = None,
        error: float | None = None,
        path: str | os.PathLike[str] | None = None,
        memory: float | None = None,
        executor: Any = None,
        progress: bool | None = None,
    ) -> Any:
        """The slope of a measurement in each unit's downweight, by a reverse pass through the whole training.

        Parameters
        ----------
        query : measurement or cc.Queries
            Its entries share the replay of each step, and the next call shares the forward run.
        at : float, array or dict
            The downweights where the slope is taken: one for all units, one for each, or a dict by id.
        seeds : int
            Averages over this many seeds of the initial parameters, the order and dropout.
        check : bool
            Warns if the slopes explain little. One seed is checked against retrainings, which later calls
            share: eight, or one for a large training. Several seeds are checked against each other.
        by : "unit" or "token"
            Scores for tokens need a loss that gives a term for each.
        passes : int, optional
            Estimates all the entries from this many reverse passes, in place of one for each. With as many
            passes as entries, the result is exact.
        error : float, optional
            Adds passes until the estimate's error is at most this, but never more than `passes`.
        path : path, optional
            A folder for the checkpoints and the results. A run that was killed carries on from it, and a
            call with more `passes` runs only the new ones.
        memory : float, optional
            The bytes that the run may take beside the model and its data. By default, half of the machine's.
        executor : concurrent.futures.Executor or Dask client, optional
            Shares out the entries of the measurement. Each worker trains once.
        progress : bool, optional
            Whether to show each phase with its time left. By default a terminal does, after a second.

        Returns
        -------
        numpy.ndarray, or list of them
            With units on the first axis. For several seeds its attribute `stderr` is the standard error. An
            estimate has the `passes` that it took, and its measured `error`, ‖estimate − exact‖ / ‖exact‖.
            By token, each row has an array of its terms' scores, up to the last that counts.

        Examples
        --------
        >>> learner = cc.Learner(0.0, lambda m, x: (m - x) ** 2 / 2, np.array([4.0, 8.0]), cc.optim.SGD(0.5))
        >>> learner.influence(lambda m: m)
        array([-1., -3.])
        """
        effort, run = Effort(passes, error), Run(path, memory, executor, progress)
        return self._influences(self.measurement(query), at, seeds, check, by, effort, run)

    def self_influence(
        self,
        passes: int = 32,
        *,
        memory: float | None = None,
        executor: Any = None,
        progress: bool | None = None,
    ) -> np.ndarray:
        """An estimate of the slope of each unit's own loss, on the trained model, in its downweight.

        It is large where the model leans on a unit alone to fit it, as it does for a wrong label. The loss is
        the sum of the unit's training terms, each row with the dropout of its last batch.

        Parameters
        ----------
        passes : int
            The reverse passes to take.
        memory, executor, progress
            As for `influence`.

        Returns
        -------
        numpy.ndarray
            Its `error` is that of all the units' influences on such losses, not of these slopes alone.

        Examples
        --------
        >>> learner = cc.Learner(0.0, lambda m, x: (m - x) ** 2 / 2, np.array([4.0, 8.0]), cc.optim.SGD(0.5))
        >>> learner.self_influence().round(3).tolist()
        [-1.0, 9.0]
        """
        return self._influences.on_own_losses(
            whole_number("passes", passes), Run(None, memory, executor, progress)
        )

    def predict(
        self,
        query: Measurement,
        delete: Any,
        method: str = "taylor",
        degree: int = 6,
        *,
        at: float = 0.0,
        seeds: int = 1,
    ) -> Prediction:
        """What deleting would do, by the method "retrain", "taylor", "pade" or "influence".

        `at` and `seeds` are for the last of those; see `influence`.
        """
        deletion = self.training.units.deletion(delete)
        if method == "influence":
            return self._routes.by_influence(query, deletion, at, seeds)
        if at or seeds != 1:
            raise InputError(f"at= and seeds= belong to the method 'influence', not {method!r}")
        return self._routes.by_training(query, deletion, method, degree)

    def find_deletion(self, query: Measurement, target: float, max_units: int | None = None) -> FoundDeletion:
        """Look for the fewest units whose deletion takes a scalar measurement to a target.

        Parameters
        ----------
        query : measurement
        target : float
            The value to reach or pass, from the side on which the measurement starts.
        max_units : int, optional
            The most units to delete; by default half of them.

        Returns
        -------
        FoundDeletion
            The smallest set found, which need not be the smallest there is. If none reaches the target, it
            is the one that came closest, with a warning.

        Examples
        --------
        >>> learner = cc.Learner(0.0, lambda m, x: (m - x) ** 2 / 2, np.array([4.0, 8.0]), cc.optim.SGD(0.5))
        >>> found = learner.find_deletion(lambda m: m, target=3.0)
        >>> found.ids, found.after, found.reached
        ([1], 2.0, True)
        """
        return find_deletion(self.training, self.measurement(query), target, max_units)

    def stability(
        self, query: Measurement | None = None, degree: int = 3, directions: int = PART, seed: int = 0
    ) -> Stability:
        """How fast the Taylor coefficients of the measurement, or else the parameters, fall off."""
        return check_stability(self.training, query, degree, directions, seed)


def learner_of(training: Training) -> Learner:
    """For a front end that sets up its own training."""
    learner = object.__new__(Learner)
    learner._adopt(training)
    return learner
