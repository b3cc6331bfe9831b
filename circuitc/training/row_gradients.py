"""Each row's own part of a batch's gradient, generated from the loss."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from circuitc.backends.lanes import Lanes
from circuitc.backends.stages import has_stages
from circuitc.backends.tiers import make_lanes
from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.passes.composite import without_stops
from circuitc.ir.passes.residuals import share_residuals
from circuitc.ir.passes.tangents import tangents
from circuitc.training.course import Course
from circuitc.training.driver import PLAIN
from circuitc.training.measuring import for_each_row, results_of
from circuitc.training.steps import argument, batch_gradient, for_each_term, frozen_as_arguments

_BLOCK_BYTES = 2**27  # of the rows' gradients that are held at once
_FEW_ROWS = 8  # in a loop, where most of a batch's rows are not wanted


class Batch(NamedTuple):
    """For each row, what it keeps of its weight, and its share of the loss; and what the source fetches."""

    kept: np.ndarray
    shares: np.ndarray
    fetched: Sequence[np.ndarray]


class RowGradients:
    """For the batches of one form. Gradients are by the parameters that an optimiser moves."""

    def __init__(self, course: Course, form: int, tier: str | None) -> None:
        source, self._course, self._tier = course.source, course, tier
        self._loss, self._width = source.losses[form], source.width(form)
        self._parameters = [argument(f"state{n}", own) for n, own in enumerate(course.state[: course.count])]
        self._kept, self._shares, present = (
            build.input_(name, (self._width,)) for name in ("kept", "shares", "present")
        )
        fetched = source.fetched(form)
        resident = [argument(f"data{n}", own) for n, own in enumerate(source.resident)]
        self._inputs = [*self._parameters, self._kept, self._shares, present, *fetched, *resident]
        self._columns = [build.mul(present, self._kept), *source.batch(form, fetched, resident)]
        size = sum(course.state[place].nbytes for place in course.updates.moved)
        self._together = min(max(_BLOCK_BYTES // max(size, 1), 1), self._width)
        self._whole = without_stops(Circuit(self._inputs, self._gradient(self._kept), "gradient"))
        self._is_staged = has_stages(self._whole)
        self._compiled: dict[object, tuple[Lanes, list[np.ndarray]]] = {}

    def of_batch(self, parameters: Sequence[np.ndarray], batch: Batch) -> list[np.ndarray]:
        return results_of(*self._prepared("batch", lambda: self._whole, parameters, batch))

    def of_rows(
        self, parameters: Sequence[np.ndarray], batch: Batch, places: np.ndarray, own_loss: bool = False
    ) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """A few of the `places` at a time, with the slope of the batch's gradient in what each keeps.

        That is the gradient of the row's `own_loss`, unless the loss reads the rows' weights.
        """
        if not len(places):
            return
        is_linear = own_loss or not self._loss.reads_weights
        is_sparse = not self._is_staged and 2 * len(places) < self._together
        together = min(_FEW_ROWS, self._together) if is_sparse else self._together
        circuit = functools.partial(self._by_row, is_linear, together)
        lanes, arrays = self._prepared((is_linear, together), circuit, parameters, batch)
        for start in range(0, len(places), together):
            own = places[start : start + together]
            if self._is_staged:
                yield own, for_each_row(lanes, arrays, [np.eye(self._width, dtype=self._course.dtype)[own]])
            else:
                results = results_of(lanes, [*arrays, np.resize(own, together)])
                yield own, [result[: len(own)] for result in results]

    def _gradient(self, weights: Node) -> list[Node]:
        seeds, moved = for_each_term(self._loss, build.mul(self._shares, weights)), self._course.updates.moved
        return batch_gradient(self._loss, self._parameters, moved, self._columns, seeds)[1]

    def _by_row(self, is_linear: bool, count: int) -> Circuit:
        """A loop over some rows, which leaves the forward work of a whole batch outside.

        A loop would inline a large model's layers, so there each row is a lane, and is chosen by a mask.
        """

        def along(mask: Node) -> list[Node]:
            return self._gradient(mask) if is_linear else tangents(self._whole, {self._kept: mask})[1]

        def of_place(_: list[Node], entry: list[Node]) -> tuple[list[Node], list[Node]]:
            if self._loss.batched or not is_linear:
                return [], along(build.gather(build.table(np.eye(self._width)), entry[0]))
            share, *example = (build.gather(own, entry[0]) for own in (self._shares, *self._columns))
            return self._loss.gradient([*self._parameters, *example], share, self._course.updates.moved)

        if self._is_staged:
            mask = build.input_("mask", (self._width,))
            return Circuit([*self._inputs, mask], along(mask), "row_gradient")
        places = build.input_("places", (count,), control=True)
        _, stacked = nested.scan(of_place, [], [places], count, name="row")
        return Circuit([*self._inputs, places], stacked, "row_gradients")

    def _prepared(
        self, key: object, make: Callable[[], Circuit], parameters: Sequence[np.ndarray], batch: Batch
    ) -> tuple[Lanes, list[np.ndarray]]:
        """The compiled circuit, and its arguments but for the choice of rows, which stays last."""
        course, count = self._course, len(self._inputs)
        if key not in self._compiled:
            made = without_stops(make())
            circuit, frozen = frozen_as_arguments(made)
            inputs = [*self._inputs, *circuit.inputs[len(made.inputs) :], *made.inputs[count:]]
            circuit = Circuit(inputs, circuit.outputs, circuit.name)
            circuit = share_residuals(circuit) if self._is_staged else circuit
            resident = list(map(course.typed, [*course.source.resident, *frozen]))
            self._compiled[key] = make_lanes(circuit, PLAIN, course.dtype, self._tier), resident
        lanes, resident = self._compiled[key]
        varying = [batch.kept, batch.shares, 1.0 * (batch.shares > 0), *batch.fetched]
        return lanes, [*parameters, *map(course.typed, varying), *resident]
