"""The reverse pass through a training. Many questions share one forward run, which is kept as checkpoints."""

import itertools
import math
import secrets
import shutil
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from circuitc.backends.lanes import Bundle, Lanes
from circuitc.backends.stages import has_stages
from circuitc.backends.status import PROGRESS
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

SPILLED_BYTES = 2**34  # of states on the disk; past that, they are computed again
_SHORTEST_WORTHWHILE = 32  # steps in a segment, to repay the copying of the state around it
_WORK_FOR_A_SAVE = 20  # an unfinished pass is saved once it has worked this many times as long as that takes


class _Reversed(NamedTuple):
    forward: Lanes | None  # to the last state, and then the history of a loop; a single step has none
    backward: Lanes  # from the inputs, the history and the state's adjoints to the earlier adjoints


# By a segment's kind and length. They outlive a reversal, since differentiating takes as long as a short run.
_REVERSED = weakref.WeakKeyDictionary[Driver, dict[tuple[int, int], _Reversed]]()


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
    """`units` is [entry, unit]. `tokens` has [entry, row, token] for each batch, if they were kept."""

    units: np.ndarray
    tokens: dict[int, np.ndarray]

    def save(
        self, store: Checkpoints, name: str, remaining: int = 0, adjoints: Sequence[np.ndarray] = ()
    ) -> None:
        """A pass with segments `remaining` is carried on from the state's `adjoints`."""
        counts = np.array([remaining, len(self.tokens), *self.tokens])
        store.save(name, [counts, self.units, *self.tokens.values(), *adjoints])

    @classmethod
    def unfinished(cls, store: Checkpoints, name: str) -> tuple["Slopes", int, list[np.ndarray]]:
        counts, units, *arrays = store.load(name)
        remaining, tokens, *batches = counts.tolist()
        return cls(units, dict(zip(batches, arrays))), remaining, arrays[tokens:]

    @classmethod
    def is_whole(cls, store: Checkpoints, name: str) -> bool:
        return name in store and not cls.unfinished(store, name)[1]

    @classmethod
    def load(cls, store: Checkpoints, name: str) -> "Slopes":
        return cls.unfinished(store, name)[0]


class Reversal:
    """`room` is the bytes of states that may be held in memory."""

    def __init__(self, driver: Driver, room: int) -> None:
        self.driver, course = driver, driver.course
        self._room = room // course.state_bytes
        self._keeps_all = course.batches <= self._room
        # With segments of the root's length, their first states and one's history take the least room.
        longest = min(self._room // 2, max(math.isqrt(course.batches), _SHORTEST_WORTHWHILE))
        self.segments = driver.cut(course.batches if self._keeps_all else longest)
        self.fits_in_memory = self._keeps_all or len(self.segments) <= self._room // 2 + 1
        self._lanes = _REVERSED.setdefault(driver, {})

    def turns(self, entries: int) -> int:
        """The progress that the status of a pass shows at its end."""
        lanes = self._reversed(self.segments[-1]).backward
        return self.driver.course.batches * lanes.passes(lanes.filled(entries))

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
        return min(shutil.disk_usage(store.folder).free // 2, SPILLED_BYTES) // self.driver.course.state_bytes

    def record(
        self, at: np.ndarray | None = None, status: np.ndarray | None = None, store: Checkpoints | None = None
    ) -> Record:
        """Train with the downweights `at`, or with none. A `store` that has some states is carried on."""
        driver, count = self.driver, len(self.segments)
        point = np.zeros(driver.units) if at is None else at
        driver.check_ranges(point)
        store = store or (Checkpoints() if self.fits_in_memory else DiskCheckpoints())
        if "marks" not in store:  # the free space may differ when the run is carried on
            store.save("marks", [np.array(_marks(range(count), self._slots(store)).step)])
        record = Record(point, store, range(0, count, int(store.load("marks")[0])))
        stops = [*record.marks, count]
        done = next((n for n in range(1, len(stops)) if _name(stops[n]) not in store), len(stops)) - 1
        state = self._load(store, stops[done])
        if status is not None:
            status[PROGRESS] += self.segments[stops[done] - 1].batches.stop if done else 0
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
                    for first, last in itertools.pairwise(inner):
                        state = self._advance(range(first, last), state, record.point, None)
                        record.store.save(own + _name(last), state)
                    yield from back(inner, indices.stop, own, slots - len(inner))
                finally:
                    for index in inner:
                        record.store.drop(own + _name(index))

        return back(record.marks, len(self.segments) if before is None else before, "", spare)

    def pull_back(
        self,
        adjoints: Callable[[], Sequence[np.ndarray]],
        count: int,
        record: Record,
        status: np.ndarray | None = None,
        by_token: bool = False,
        name: str | None = None,
    ) -> Slopes:
        """The gradient of Σ adjoint·parameter by the downweights, for each of the adjoints' `count` rows.

        With a `name`, the pass is kept in the record's store as it goes, and carried on from there.
        """
        driver, course, store = self.driver, self.driver.course, record.store
        if name and name in store:
            slopes, remaining, arrays = Slopes.unfinished(store, name)
        else:
            slopes, remaining, arrays = (
                Slopes(np.zeros((count, driver.units)), {}),
                len(self.segments),
                list(adjoints()),
            )
            arrays += [np.zeros((count, *own.shape), own.dtype) for own in course.state[len(arrays) :]]
        if status is not None and remaining < len(self.segments):
            status[PROGRESS] += self.turns(count) * (
                1 - self.segments[remaining].batches.start / course.batches
            )
        carried, due = list[Bundle](), 0.0
        for index, state in self.states(record, remaining):
            segment, (forward, backward) = self.segments[index], self._reversed(self.segments[index])
            history = record.histories.get(index, [])
            if forward and index not in record.histories:
                history = self._forward(index, state, record.point, None)[1]
            inputs = driver.inputs(segment, list(map(Bundle, state)), Bundle(record.point))
            inputs += [*map(Bundle, history), *(carried or in_lanes(backward, arrays))]
            arrays, carried = [], []
            outputs = counted(backward, inputs, len(segment.batches), status)
            del inputs
            of_rows, *of_tokens = rows_of(backward, outputs, count, len(state))
            units = course.units_of(segment).reshape(-1)
            for total, own in zip(slopes.units, of_rows):
                total += np.bincount(units, own.reshape(-1), driver.units)
            if of_tokens and (by_token or name):
                by_batch = of_tokens[0].reshape(count, len(segment.batches), *of_tokens[0].shape[-2:])
                slopes.tokens.update(zip(segment.batches, np.array(by_batch).swapaxes(0, 1)))
            # The adjoints stay as the target has them, unless the next segment's code takes another form.
            following = self._reversed(self.segments[max(index - 1, 0)]).backward
            if following is backward and all(
                own.shared is None and own.own is not None for own in outputs[: len(state)]
            ):
                carried = outputs[: len(state)]
            else:
                arrays = rows_of(backward, outputs[: len(state)], count)
            if not np.isfinite(slopes.units).all():
                driver.report_overflow()
            if name and (not index or time.monotonic() >= due):
                start = time.monotonic()
                slopes.save(
                    store, name, index, rows_of(backward, outputs[: len(state)], count) if index else ()
                )
                due = time.monotonic() + _WORK_FOR_A_SAVE * (time.monotonic() - start)
            del outputs
        return slopes


def _name(index: int) -> str:
    return f"state-{index}"


def _marks(indices: range, slots: int) -> range:
    """The segments whose states to keep: all if they fit, and else as many as leave half of the room."""
    return indices if len(indices) <= slots else indices[:: math.ceil(len(indices) / max(slots // 2, 2))]
