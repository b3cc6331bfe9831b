"""The direct part of each row's effect: its own gradient, passed through the optimiser and nothing else.

The derivative of the final parameters by a step's gradient then leaves out how later gradients change. For an
optimiser that updates entry by entry it is diagonal, so one reverse sweep over the optimiser alone gives it
for every step. Clipping adds a term of rank one.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from circuitc.backends.lanes import Lanes
from circuitc.backends.status import advance
from circuitc.backends.tiers import make_lanes
from circuitc.dsl.convert import to_ring
from circuitc.dsl.tensor import Tensor
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import UnsupportedError
from circuitc.ir.lazy import cached_property
from circuitc.ir.ops import ELEMENTWISE
from circuitc.ir.passes.composite import without_stops
from circuitc.ir.passes.gradient import backpropagate
from circuitc.ir.passes.inline import inline
from circuitc.ir.traverse import dependents
from circuitc.training.course import Course, Segment
from circuitc.training.driver import PLAIN
from circuitc.training.measuring import results_of
from circuitc.training.passes import Passes
from circuitc.training.row_gradients import Batch, RowGradients
from circuitc.training.steps import update_circuit
from circuitc.training.updates import sum_of_squares


class Visits(NamedTuple):
    """Some rows of one batch: each one's unit, and a float32 vector over all the parameters."""

    batch: int
    units: np.ndarray
    vectors: np.ndarray


class _Step(NamedTuple):
    """A change x of the step's `gradient` moves the final parameters by diagonal·(x + tilt·⟨x, g⟩·g)."""

    gradient: list[np.ndarray]
    diagonal: list[np.ndarray]
    tilt: float


def _unclipped(course: Course) -> Circuit:
    parameters, updates = course.state[: course.count], replace(course.updates, clip=None)
    return without_stops(update_circuit(updates, parameters, course.moments, list(course.coefficients)))


def mixing_op(course: Course) -> str | None:
    """An op by which the optimiser lets one entry's gradient move another entry, if there is one."""
    circuit = inline(_unclipped(course))
    reached = set(circuit.inputs[len(course.start) :][: len(course.updates.moved)])
    while True:  # a state that the gradient has reached passes it on in the next step
        found = dependents(circuit.nodes, reached)
        carried = {old for old, new in zip(circuit.inputs, circuit.outputs) if new in found}
        if carried <= reached:
            ops = (node.op for node in circuit.nodes if node in found and node not in reached)
            return next((op for op in ops if op not in ELEMENTWISE), None)
        reached |= carried


def require_entrywise(course: Course) -> None:
    if op := mixing_op(course):
        raise UnsupportedError(
            "an estimate from a few passes needs an optimiser that updates each entry by itself, and this "
            f"one mixes entries with {op!r}; exact influences, and a sketch with queries=, follow any"
        )


class DirectPart:
    """Of the training that `passes` records. Each sweep counts the batches in its `status`."""

    def __init__(self, passes: Passes) -> None:
        self._passes, self.course = passes, passes.driver.course
        self._tier = "jax" if passes.driver.tier == "jax" else None
        self._gradients = {
            form: RowGradients(self.course, form, self._tier) for form in set(self.course.forms)
        }
        ends = np.cumsum([own.size for own in self.course.state[: self.course.count]]).tolist()
        columns = list(itertools.starmap(slice, itertools.pairwise([0, *ends])))
        self.size, self._columns = ends[-1], [columns[place] for place in self.course.updates.moved]

    def effects(
        self, status: np.ndarray, units: np.ndarray | None = None, weights: np.ndarray | None = None
    ) -> Iterator[Visits]:
        """The slope of the final parameters in the downweight of each visit of a row, from the last back.

        `units` is a mask of those that are wanted, and `weights` has a factor for each batch.
        """
        course, schedule = self.course, self.course.source.schedule
        adjoints = [np.full_like(own, place < course.count) for place, own in enumerate(course.start)]
        for number, state in self._states():
            gradients, owners, batch = self._batch(number)
            if schedule.ends[number]:  # the batches before it in the step share what it finds
                own = gradients.of_batch(state[: course.count], batch)
                adjoints, step = self._back_through(number, state, own, adjoints)
            scales = [own * (-1 if weights is None else -float(weights[number])) for own in step.diagonal]
            places = np.flatnonzero((batch.shares > 0) & (True if units is None else units[owners]))
            for some, changes in gradients.of_rows(state[: course.count], batch, places):
                yield Visits(number, owners[some], self._joined(_tilted(changes, step), scales))
            advance(status)

    def own_gradients(self, status: np.ndarray, rows: np.ndarray) -> Iterator[Visits]:
        """For a mask of rows, the gradient of each one's loss at the final parameters, in its last batch."""
        schedule, parameters = self.course.source.schedule, self._passes.record().parameters
        waiting, ones = rows.copy(), [np.ones(())] * len(self._columns)
        for number in reversed(range(self.course.batches)):
            present = np.flatnonzero(schedule.shares[number])
            distinct, firsts = np.unique(schedule.rows[number, present], return_index=True)
            places, waiting[distinct] = present[firsts[waiting[distinct]]], False
            if len(places):
                gradients, owners, batch = self._batch(number)
                batch = batch._replace(shares=1.0 * (batch.shares > 0))
                for some, found in gradients.of_rows(parameters, batch, places, own_loss=True):
                    yield Visits(number, owners[some], self._joined(found, ones))
            advance(status)

    def _batch(self, number: int) -> tuple[RowGradients, np.ndarray, Batch]:
        """What gives its gradients, and its rows' units."""
        source, form = self.course.source, self.course.source.forms[number]
        rows, shares = (
            own[number, : source.width(form)] for own in (source.schedule.rows, source.schedule.shares)
        )
        owners = self.course.unit_of_row[rows]
        fetched = [own[0, ...] for own in source.fetch(range(number, number + 1))]
        return self._gradients[form], owners, Batch(1 - self._passes.point[owners], shares, fetched)

    def _joined(self, arrays: Sequence[np.ndarray], scales: Sequence[np.ndarray]) -> np.ndarray:
        count = len(arrays[0])
        vectors = np.zeros((count, self.size), np.float32)
        for own, scale, columns in zip(arrays, scales, self._columns):
            np.multiply(own.reshape(count, -1), scale.reshape(-1), vectors[:, columns], casting="same_kind")
        return vectors

    def _states(self) -> Iterator[tuple[int, list[np.ndarray]]]:
        """Each batch and the state before it, from the last back."""
        passes = self._passes
        for index, first in passes.reversal.states(passes.record()):
            (kind, batches), states = passes.reversal.segments[index], [first]
            for number in batches[:-1]:
                one = Segment(kind, range(number, number + 1))
                states.append(passes.driver.plain(states[-1], passes.point, one.batches, None, [one]))
            yield from zip(reversed(batches), reversed(states))

    def _back_through(
        self, number: int, state: list[np.ndarray], gradient: list[np.ndarray], adjoints: list[np.ndarray]
    ) -> tuple[list[np.ndarray], _Step]:
        """The adjoints before the optimiser's step, from those after it."""
        course, count = self.course, len(adjoints)
        if waiting := state[count:]:
            gradient = list(map(np.add, gradient, waiting))
        step = course.step_of_batch[number]
        numbers = [np.array(own[step], course.dtype) for own in course.coefficients.values()]
        tilt, *found = results_of(self._pullback, [*state[:count], *gradient, *numbers, *adjoints])
        return found[:count], _Step(gradient, found[count:], float(tilt))

    @cached_property
    def _pullback(self) -> Lanes:
        """From an update's inputs and adjoints to the tilt, the state's adjoints, and the diagonal."""
        course, update = self.course, _unclipped(self.course)
        count, inputs = len(course.start), list(update.inputs)
        stop = count + len(course.updates.moved)
        seeds = [build.input_(f"adjoint{n}", node.shape) for n, node in enumerate(update.outputs)]
        tilt, adjoints = build.const(0), backpropagate(update.outputs, seeds, inputs[:stop])[1]
        if course.updates.clip is not None:
            gradients = list(map(Tensor, inputs[count:stop]))
            squares = sum_of_squares(gradients)
            factor = course.updates.clip_factor(squares)
            (tilt,) = backpropagate([to_ring(factor)], [to_ring(2 / factor)], [to_ring(squares)])[1]
            clipped = [*inputs[:count], *(to_ring(own * factor) for own in gradients), *inputs[stop:], *seeds]
            adjoints = Circuit([*inputs, *seeds], adjoints).apply(clipped)
            adjoints[count:] = [to_ring(Tensor(own) * factor) for own in adjoints[count:]]
        circuit = Circuit([*inputs, *seeds], [tilt, *adjoints], "optimiser_pullback")
        return make_lanes(circuit, PLAIN, course.dtype, self._tier)


def _tilted(changes: list[np.ndarray], step: _Step) -> list[np.ndarray]:
    if not step.tilt:
        return changes
    pairs = list(zip(changes, step.gradient))
    along = step.tilt * sum(own.reshape(len(own), -1) @ whole.reshape(-1) for own, whole in pairs)
    return [own + np.multiply.outer(along, whole) for own, whole in pairs]
