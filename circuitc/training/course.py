"""A training as a list of segments: runs of batches that take the same step."""

import collections
import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.lazy import cached_property
from circuitc.ir.node import make
from circuitc.ir.ops import NESTED, Loop
from circuitc.ir.passes.residuals import terms_of
from circuitc.training.sources import Source
from circuitc.training.steps import Step, make_step
from circuitc.training.updates import Updates

_SEGMENT_BYTES = 2**23  # of the batches that one segment takes in
_FEWEST_LENGTHS = 3  # a step's segments may have this many lengths, each of which is compiled
_LENGTH_RATIO = 8  # past that, the lengths are its powers


class Segment(NamedTuple):
    kind: int  # the place of its step among the course's
    batches: range


class Course:
    """Everything that decides a training but its downweights. Batch i takes the step `steps[kinds[i]]`.

    `state` is where it starts, and its first `count` arrays are the parameters.
    """

    def __init__(
        self, source: Source, updates: Updates, parameters: Sequence[np.ndarray], unit_of_row: np.ndarray
    ) -> None:
        self.source, self.updates, self.count = source, updates, len(parameters)
        self.dtype, ends = parameters[0].dtype.name, source.schedule.ends
        self.unit_of_row, self.units = unit_of_row, int(unit_of_row.max()) + 1
        self.batches = len(ends)
        self.step_of_batch = np.cumsum(ends) - ends
        self.coefficients = updates.coefficients(int(ends.sum()))
        self.moments = updates.initial_state(parameters)
        self.start = [*parameters, *itertools.chain(*self.moments)]
        waiting = [] if ends.all() else [np.zeros_like(parameters[place]) for place in updates.moved]
        self.state = self.start + waiting
        self.state_bytes = max(sum(array.nbytes for array in self.state), 1)
        codes, self.kinds = np.unique(2 * source.forms + ends, return_inverse=True)
        self.forms = (codes // 2).tolist()
        steps = [
            make_step(source, form, updates, self.moments, list(self.coefficients), is_last)
            for form, is_last in zip(self.forms, (codes % 2 == 1).tolist())
        ]
        resident = {id(own): own for step in steps for own in step.resident}
        typed = {key: self.typed(own) for key, own in resident.items()}
        self.steps = [replace(step, resident=[typed[id(own)] for own in step.resident]) for step in steps]

    @cached_property
    def products(self) -> int:
        """About how many multiplications one training takes."""
        each = [_products(step.circuit) for step in self.steps]
        return sum(count * own for count, own in zip(np.bincount(self.kinds).tolist(), each))

    def typed(self, array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array, self.dtype if array.dtype.kind == "f" else np.int64)

    def units_of(self, segment: Segment) -> np.ndarray:
        """The unit of each row of each batch."""
        return self.unit_of_row[self._of_rows(self.source.schedule.rows, segment)]

    def _of_rows(self, table: np.ndarray, segment: Segment) -> np.ndarray:
        width = self.source.width(self.forms[segment.kind])
        return table[segment.batches.start : segment.batches.stop, :width]

    def arguments(self, segment: Segment) -> list[np.ndarray]:
        """The varying inputs after the downweights, stacked over the batches."""
        shares = self._of_rows(self.source.schedule.shares, segment)
        present = [1.0 * (shares > 0)] if self.source.losses[self.forms[segment.kind]].reads_weights else []
        steps = self.step_of_batch[segment.batches.start : segment.batches.stop]
        numbers = [np.asarray(values, float)[steps] for values in self.coefficients.values()]
        return list(map(self.typed, [shares, *present, *numbers, *self.source.fetch(segment.batches)]))

    def runs(self) -> list[Segment]:
        bounds = [0, *(np.flatnonzero(np.diff(self.kinds)) + 1).tolist(), self.batches]
        return [
            Segment(int(self.kinds[start]), range(start, stop)) for start, stop in itertools.pairwise(bounds)
        ]

    def segments(self, steps: Sequence[Step], longest: int) -> list[Segment]:
        """The runs, cut so that the batches of one fit in memory, and so that they have few lengths."""
        runs, lengths = self.runs(), collections.defaultdict[int, set[int]](set)
        sizes = [8 * sum(node.size for node in step.varying) for step in steps]
        most = [
            1 if step.is_staged else max(min(_SEGMENT_BYTES // size, longest), 1)
            for step, size in zip(steps, sizes)
        ]
        for kind, batches in runs:
            lengths[kind] |= {min(len(batches), most[kind]), len(batches) % most[kind]} - {0}
        return [
            Segment(kind, piece)
            for kind, batches in runs
            for piece in _pieces(batches, most[kind], len(lengths[kind]) <= _FEWEST_LENGTHS)
        ]

    def whole(self) -> Circuit:
        """From (state..., the units' downweights) to the last state, with the data as its constants."""
        state = inputs = [build.input_(f"state{n}", array.shape) for n, array in enumerate(self.state)]
        downweights = build.input_("downweights", (self.units,))
        steps = self.steps
        resident = [[build.table(own, own.dtype.kind != "f") for own in step.resident] for step in steps]
        for run in self.runs():
            step, length = steps[run.kind], len(run.batches)
            varying = [build.gather(downweights, build.table(self.units_of(run), control=True))]
            varying += [
                build.broadcast(build.const(0), (length, *own.shape))
                for own in step.varying[1 : step.downweights]
            ]
            varying += [build.table(own, own.dtype.kind != "f") for own in self.arguments(run)]
            loop = Loop(step.circuit, step.carries, len(varying), length, False)
            state = build.outputs_of(make("scan", (*state, *varying, *resident[run.kind]), loop))
        return Circuit([*inputs, downweights], state, "training")

    def with_steps_of(self, whole: Circuit) -> "Course":
        """The course whose steps are the loops' bodies in a rewritten `whole`."""
        bodies = [node.attrs.body for node in whole.nodes if node.op == "scan"]
        by_kind = {run.kind: body for run, body in zip(self.runs(), bodies, strict=True)}
        other = copy.copy(self)
        other.steps = [replace(step, circuit=by_kind[kind]) for kind, step in enumerate(self.steps)]
        return other


def _products(circuit: Circuit) -> int:
    counts: dict[Circuit, int] = {}
    for body in [*circuit.bodies_first(), circuit]:
        counts[body] = sum(
            counts[node.attrs.body] * getattr(node.attrs, "length", 1)
            if node.op in NESTED
            else node.size * (terms_of(node) if node.op == "contract" else node.op == "mul")
            for node in body.nodes
        )
    return counts[circuit]


def _pieces(batches: range, most: int, is_regular: bool) -> Iterator[range]:
    while batches:
        length = min(len(batches), most)
        if not is_regular:
            length = _LENGTH_RATIO ** ((length.bit_length() - 1) // (_LENGTH_RATIO.bit_length() - 1))
        yield batches[:length]
        batches = batches[length:]
