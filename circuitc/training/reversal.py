"""The reverse pass through a training. Many questions share one forward run, which is kept as checkpoints."""

import math
import secrets
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from circuitc.backends.lanes import Bundle, Lanes
from circuitc.backends.stages import has_stages
from circuitc.backends.tiers import make_lanes
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.passes.gradient import backpropagate
from circuitc.ir.passes.prune import prune
from circuitc.ir.passes.residuals import share_residuals
from circuitc.ir.traverse import dependents, rewrite
from circuitc.training.checkpoints import Checkpoints, DiskCheckpoints
from circuitc.training.course import Segment
from circuitc.training.driver import PLAIN, Driver, all_finite, counted
from circuitc.training.measuring import in_lanes, rows_of

# What a record may keep in memory. More goes to the disk, and past that limit states are computed again.
RECORDED_BYTES = 2**29
SPILLED_BYTES = 2**34


class _Reversed(NamedTuple):
    forward: Lanes | None  # to the last state, and then the history of a loop; a single step has none
    backward: Lanes  # from the inputs, the history and the state's adjoints to the earlier adjoints


def _reverse(circuit: Circuit, downweights: int, is_loop: bool) -> tuple[Circuit, Circuit]:
    """The adjoints are those of the state, and then of the downweights."""
    seeds = [build.input_(f"adjoint{n}", node.shape) for n, node in enumerate(circuit.outputs)]
    state, adjoints = backpropagate(circuit.outputs, seeds, circuit.inputs[: len(seeds) + downweights])
    if has_stages(circuit):
        return circuit, share_residuals(Circuit([*circuit.inputs, *seeds], adjoints, "influence"))
    whole = prune(Circuit([*circuit.inputs, *seeds], [*state, *adjoints]))
    later = dependents(whole.nodes, seeds)
    read = dict.fromkeys(operand for node in whole.nodes if node in later for operand in node.operands)
    history = [
        node for node in read if is_loop and node.op == "output" and node not in later and not node.control
    ]
    stand_ins = {node: build.input_(f"history{n}", node.shape) for n, node in enumerate(history)}
    return (
        Circuit(circuit.inputs, [*whole.outputs[: len(seeds)], *history], "recording"),
        Circuit(
            [*circuit.inputs, *stand_ins.values(), *seeds],
            rewrite(whole.outputs[len(seeds) :], replace=stand_ins),
            "influence",
        ),
    )


@dataclass
class Record:
    """A training with the downweights `point`. `store` has the state before each segment of `marks`."""

    point: np.ndarray
    store: Checkpoints
    marks: range
    parameters: list[np.ndarray] = field(default_factory=list)
    histories: dict[int, list[np.ndarray]] = field(default_factory=dict)


class Slopes(NamedTuple):
    """`units` is [question, unit]. `tokens` has for each batch, if it was asked for, [question, row, token]."""

    units: np.ndarray
    tokens: dict[int, np.ndarray]


class Reversal:
    """`room` is the bytes of states that may be held in memory."""

    def __init__(self, driver: Driver, room: int | None = None) -> None:
        self.driver, course = driver, driver.course
        self._state_bytes = max(sum(array.nbytes for array in course.state), 1)
        self._room = (RECORDED_BYTES if room is None else room) // self._state_bytes
        self._keeps_all = course.batches <= self._room
        self.segments = driver.cut(course.batches if self._keeps_all else self._room // 2)
        self._lanes: dict[tuple[int, int], _Reversed] = {}

    def _reversed(self, segment: Segment) -> _Reversed:
        driver, key = self.driver, (segment.kind, len(segment.batches))
        if key not in self._lanes:
            is_loop = len(segment.batches) > 1
            circuits = _reverse(driver.circuit(segment), driver.steps[segment.kind].downweights, is_loop)
            forward, backward = (make_lanes(own, PLAIN, driver.dtype, driver.tier) for own in circuits)
            self._lanes[key] = _Reversed(forward if is_loop else None, backward)
        return self._lanes[key]

    def _slots(self, store: Checkpoints) -> int:
        """How many states the store can take."""
        if not isinstance(store, DiskCheckpoints):
            return self._room
        return min(shutil.disk_usage(store.folder).free // 2, SPILLED_BYTES) // self._state_bytes

    def record(
        self, at: np.ndarray | None = None, status: np.ndarray | None = None, store: Checkpoints | None = None
    ) -> Record:
        """Train with the downweights `at`, or with none. A `store` that has some states is carried on."""
        driver, count = self.driver, len(self.segments)
        point = np.zeros(driver.units) if at is None else at
        driver.check_ranges(point)
        if store is None:
            fits = self._keeps_all or count <= self._room // 2 + 1
            store = Checkpoints() if fits else DiskCheckpoints()
        record = Record(point, store, _marks(range(count), self._slots(store)))
        stops = [*record.marks, count]
        done = next((n for n in range(1, len(stops)) if _name(stops[n]) not in store), len(stops)) - 1
        state = self._load(store, stops[done])
        for first, last in zip(stops[done:], stops[done + 1 :]):
            if self._keeps_all and last == first + 1:
                state, record.histories[first] = self._forward(first, state, point, status)
            else:
                state = self._advance(range(first, last), state, point, status)
            if not all_finite(state):
                driver.report_divergence(point)
            store.save(_name(last), state)
        record.parameters = state[: driver.course.count]
        return record

    def _load(self, store: Checkpoints, index: int, prefix: str = "") -> list[np.ndarray]:
        return store.load(prefix + _name(index)) if index else self.driver.course.state

    def _advance(
        self, indices: range, state: list[np.ndarray], point: np.ndarray, status: np.ndarray | None
    ) -> list[np.ndarray]:
        batches = range(self.segments[indices[0]].batches.start, self.segments[indices[-1]].batches.stop)
        return self.driver.plain(state, point, batches, status, self.segments)

    def _forward(
        self, index: int, state: list[np.ndarray], point: np.ndarray, status: np.ndarray | None
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The state after a segment, and its history."""
        segment = self.segments[index]
        lanes = self._reversed(segment).forward if len(segment.batches) > 1 else None
        if lanes is None:
            return self._advance(range(index, index + 1), state, point, status), []
        inputs = self.driver.inputs(segment, list(map(Bundle, state)), Bundle(point))
        outputs = counted(lanes, inputs, len(segment.batches), status)
        arrays = [lanes.elements(own, node.shape) for own, node in zip(outputs, lanes.circuit.outputs)]
        return arrays[: len(state)], arrays[len(state) :]

    def states(self, record: Record, before: int | None = None) -> Iterator[tuple[int, list[np.ndarray]]]:
        """Each segment's place and first state, from the last segment, or the one `before` a place, back."""
        spare = self._slots(record.store) - len(record.marks) * (
            not isinstance(record.store, DiskCheckpoints)
        )

        def back(marks: range, stop: int, prefix: str, slots: int) -> Iterator[tuple[int, list[np.ndarray]]]:
            for mark in reversed([own for own in marks if own < stop]):
                indices = range(mark, min(mark + marks.step, stop))
                state = self._load(record.store, mark, prefix)
                if len(indices) == 1:
                    yield mark, state
                    continue
                inner, own = _marks(indices, slots), f"again-{secrets.token_hex(4)}-"
                try:
                    record.store.save(own + _name(mark), state)
                    for first, last in zip(inner, inner[1:]):
                        state = self._advance(range(first, last), state, record.point, None)
                        record.store.save(own + _name(last), state)
                    yield from back(inner, indices.stop, own, slots - len(inner))
                finally:
                    for index in inner:
                        record.store.drop(own + _name(index))

        return back(record.marks, len(self.segments) if before is None else before, "", spare)

    def pull_back(
        self,
        adjoints: Sequence[np.ndarray],
        record: Record,
        status: np.ndarray | None = None,
        by_token: bool = False,
    ) -> Slopes:
        """The gradient of Σ adjoint·parameter by the downweights, for each row of the adjoints."""
        driver, course, count = self.driver, self.driver.course, len(adjoints[0])
        zeros = [np.broadcast_to(np.zeros((), own.dtype), (count, *own.shape)) for own in course.state]
        carried, slopes = [*adjoints, *zeros[len(adjoints) :]], Slopes(np.zeros((count, driver.units)), {})
        for index, state in self.states(record):
            segment, (forward, backward) = self.segments[index], self._reversed(self.segments[index])
            history = record.histories.get(index, [])
            if forward and index not in record.histories:
                history = self._forward(index, state, record.point, None)[1]
            inputs = driver.inputs(segment, list(map(Bundle, state)), Bundle(record.point))
            inputs += [*map(Bundle, history), *in_lanes(backward, carried)]
            outputs = counted(backward, inputs, len(segment.batches), status)
            arrays = rows_of(backward, outputs, count)
            carried, (of_rows, *of_tokens) = arrays[: len(state)], arrays[len(state) :]
            units = course.units_of(segment).reshape(-1)
            for total, own in zip(slopes.units, of_rows):
                total += np.bincount(units, own.reshape(-1), driver.units)
            if by_token:
                by_batch = of_tokens[0].reshape(count, len(segment.batches), *of_tokens[0].shape[-2:])
                slopes.tokens.update(zip(segment.batches, by_batch.swapaxes(0, 1)))
        if not np.isfinite(slopes.units).all():
            driver.report_overflow()
        return slopes


def _name(index: int) -> str:
    return f"state-{index}"


def _marks(indices: range, slots: int) -> range:
    """The segments whose states to keep: all if they fit, and else as many as leave half of the room."""
    return indices if len(indices) <= slots else indices[:: math.ceil(len(indices) / max(slots // 2, 2))]
