"""Runs a course's segments forwards, in whichever ring a question needs."""

import bisect
import concurrent.futures
import pickle
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from circuitc.backends.lanes import PART, Bundle, Lanes, Mode, grid_of, joined
from circuitc.backends.status import CANCEL, PROGRESS
from circuitc.backends.tiers import make_lanes
from circuitc.evaluation.guards import Guards
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import IndexRangeError, NumericalError
from circuitc.ir.lazy import cached_property
from circuitc.training.course import Course, Segment
from circuitc.training.measuring import lanes_of
from circuitc.training.preludes import Preludes
from circuitc.training.steps import Step

ROUGH_ADVICE = (
    "a larger eps in Adam (for PyTorch's Adam, eps_root), a lower rate or smoother gates usually help"
)

PLAIN = Mode(0)
_LARGE_STATE = 2**22  # bytes


class Driver:
    """It runs in the precision of the course. It can be pickled, and then compiles again where it lands.

    A `guarded` course has polynomials, whose ranges are checked before each training.
    """

    def __init__(self, course: Course, tier: str | None = None, guarded: bool = False) -> None:
        self.course, self.tier, self.guarded = course, tier, guarded
        self.units, self.dtype = course.units, course.dtype
        self._runners: dict[tuple[Any, ...], Lanes] = {}
        self._reached = 0, course.state

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # a rate is often a lambda

        return _unpickled, (cloudpickle.dumps((self.course, self.tier, self.guarded)),)

    @cached_property
    def _guards(self) -> Guards:
        return Guards(self.course.whole())

    def check_ranges(self, downweights: np.ndarray) -> None:
        if self.guarded:
            self._guards.check([*self.course.state, downweights])

    @cached_property
    def _preludes(self) -> Preludes:
        return Preludes(self.course, self.tier)

    @property
    def steps(self) -> list[Step]:
        return self._preludes.steps

    def cut(self, longest: int) -> list[Segment]:
        return self.course.segments(self.steps, longest)

    @cached_property
    def segments(self) -> list[Segment]:
        return self.cut(self.course.batches)

    def circuit(self, segment: Segment) -> Circuit:
        step, length = self.steps[segment.kind], len(segment.batches)
        return step.circuit if length == 1 else step.repeated(length)

    def inputs(self, segment: Segment, state: Sequence[Bundle], downweights: Bundle) -> list[Bundle]:
        """The inputs of a segment's circuit. `downweights` are the units'."""
        step, units = self.steps[segment.kind], self.course.units_of(segment).reshape(-1)
        shared, own = downweights
        of_rows = Bundle(None if shared is None else shared[units], None if own is None else own[:, units])
        arrays = [*self._preludes.arguments(segment), *step.resident]
        return [*state, of_rows, *[Bundle(None)] * (step.downweights - 1), *map(Bundle, arrays)]

    def _lanes(self, segment: Segment, mode: Mode) -> Lanes:
        # Only a plain training is resumed, and the optimiser's state is most of what would be copied out.
        is_final = bool(mode.degree) and len(segment.batches) == self.course.batches
        key = segment.kind, len(segment.batches), mode
        if key not in self._runners:
            circuit = self.circuit(segment)
            circuit = circuit.with_outputs(circuit.outputs[: self.course.count]) if is_final else circuit
            self._runners[key] = make_lanes(circuit, mode, self.dtype, self.tier)
        return self._runners[key]

    def _uniform(self, state: Sequence[Bundle], mode: Mode, downweights: Bundle) -> list[Bundle]:
        """The state with nothing left out for being zero, so that every segment runs the same code."""
        grid, result = grid_of([downweights]), []
        for (shared, own), like in zip(state, self.course.state):
            is_bare = own is None or own.shape[2] < mode.components
            if downweights.own is not None and is_bare and len(self.segments) > 1:
                given, own = own, np.zeros((grid[0], like.size, mode.components, grid[1]), like.dtype)
                if given is not None:
                    own[:, :, : given.shape[2]] = given
            is_needed = shared is None and (mode.degree or own is None)
            result.append(Bundle(np.zeros_like(like) if is_needed else shared, own))
        return result

    def run(
        self,
        state: Sequence[Bundle],
        downweights: Bundle,
        mode: Mode = PLAIN,
        batches: range | None = None,
        status: np.ndarray | None = None,
        segments: Sequence[Segment] | None = None,
    ) -> list[Bundle]:
        """The state after some batches, from the state before them."""
        batches = range(self.course.batches) if batches is None else batches
        segments = segments or self.segments
        first = bisect.bisect_right(segments, batches.start, key=lambda own: own.batches.stop)
        for segment in segments[first:]:
            whole = segment.batches
            own = range(max(whole.start, batches.start), min(whole.stop, batches.stop))
            if not own:
                break
            lanes, steps = self._lanes(segment, mode), None
            if own != whole and lanes.resumes:
                steps = range(own.start - whole.start, own.stop - whole.start)
            elif own != whole:
                lanes = self._lanes(segment := Segment(segment.kind, own), mode)
            inputs = self.inputs(segment, self._uniform(state, mode, downweights), downweights)
            try:
                state = counted(lanes, inputs, len(own), status, steps)
            except IndexRangeError as error:
                where = f"batch {own[0]}" if len(own) == 1 else f"one of the batches {own[0]} to {own[-1]}"
                raise IndexRangeError(
                    f"{error}, in {where}; look for a label or a token out of range"
                ) from None
        return list(state)

    def prepare(self, mode: Mode | None) -> None:
        """Compile `part` for this mode, or `train` for None, now and not in each thread that will call it."""
        zeros = np.zeros((PART, self.units))
        downweights = Bundle(zeros[0]) if mode is None else directions(zeros, mode)
        state = self._uniform(list(map(Bundle, self.course.state)), mode or PLAIN, downweights)
        for segment in {(own.kind, len(own.batches)): own for own in self.segments}.values():
            self._lanes(segment, mode or PLAIN).prepare(self.inputs(segment, state, downweights))

    def _resumed_at(self, start: int) -> int:
        """A target that cannot enter a loop halfway starts where its segment does."""
        segment = self.segments[
            bisect.bisect_right(self.segments, start, key=lambda own: own.batches.start) - 1
        ]
        return start if self._lanes(segment, PLAIN).resumes else segment.batches.start

    @property
    def is_serial(self) -> bool:
        """Whether it is so large that trainings side by side would gain nothing, and take more memory."""
        return (
            self.course.state_bytes >= _LARGE_STATE
            and self._lanes(self.segments[0], PLAIN).passes(PART) == PART
        )

    def turns(self, start: int = 0, mode: Mode = PLAIN) -> int:
        """The progress that the status of a `part` from batch `start` shows at its end."""
        passes = self._lanes(self.segments[0], mode).passes(PART)
        return (self.course.batches - self._resumed_at(start)) * passes

    def plain(
        self,
        state: Sequence[np.ndarray],
        downweights: np.ndarray,
        batches: range | None = None,
        status: np.ndarray | None = None,
        segments: Sequence[Segment] | None = None,
    ) -> list[np.ndarray]:
        outputs = self.run(list(map(Bundle, state)), Bundle(downweights), PLAIN, batches, status, segments)
        return self.arrays(outputs)

    def arrays(self, state: Sequence[Bundle]) -> list[np.ndarray]:
        return [
            np.zeros_like(old) if new is None else np.asarray(new)
            for old, (new, _) in zip(self.course.state, state)
        ]

    def train(
        self, downweights: np.ndarray, status: np.ndarray | None = None, start: int = 0
    ) -> list[np.ndarray]:
        """The final parameters. The downweights must not matter before the batch `start`."""
        self.check_ranges(downweights)
        start = self._resumed_at(start)
        state = self.plain(
            self.state_at(start) if start else self.course.state,
            downweights,
            range(start, self.course.batches),
            status,
        )
        if not all_finite(state):
            self.report_divergence(downweights)
        return state[: self.course.count]

    def report_divergence(self, downweights: np.ndarray) -> NoReturn:
        course = self.course
        resuming, state, suspects = Driver(course) if self.tier else self, course.state, range(course.batches)
        while len(suspects) > 1:
            half = suspects[: len(suspects) // 2]
            later = resuming.plain(state, downweights, half)
            state, suspects = (later, suspects[len(half) :]) if all_finite(later) else (state, half)
        when = f" with {np.count_nonzero(downweights)} units downweighted" if downweights.any() else ""
        raise NumericalError(
            f"training{when} diverged at step {course.step_of_batch[suspects[0]]} (counting from 0) of "
            f"{course.step_of_batch[-1] + 1}: a parameter or the optimiser's state became NaN or infinite; "
            "try a lower rate"
        )

    def state_at(self, batch: int) -> list[np.ndarray]:
        """The state of the plain training just before a batch. Calls in rising order share their work."""
        latest = self._reached
        reached, state = latest if latest[0] <= batch else (0, self.course.state)
        if reached < batch:
            state = self.plain(state, np.zeros(self.units), range(reached, batch))
            self._reached = batch, state
        return state

    def part(
        self, mode: Mode, downweights: np.ndarray, start: int = 0, status: np.ndarray | None = None
    ) -> np.ndarray:
        """Up to eight trainings: the parameters as [parameter, component, lane].

        `downweights` is [lane, unit]: directions, or at degree 0 the downweights themselves. They
        must not matter before the batch `start`, up to which the plain training may stand in.
        """
        if len(downweights) > 1 and self.is_serial:
            size = sum(array.size for array in self.course.state[: self.course.count])
            result = np.empty((size, mode.components, len(downweights)))
            for lane, own in enumerate(downweights):
                result[..., lane] = self.part(mode, own[None], start, status)[..., 0]
            return result
        if not mode.degree:
            self.check_ranges(downweights)
        start = self._resumed_at(start)
        state, batches = list(map(Bundle, self.state_at(start))), range(start, self.course.batches)
        outputs = self.run(state, directions(downweights, mode), mode, batches, status)
        if not _is_finite(outputs):
            if mode.degree:
                self.report_overflow()
            for lane in downweights:
                self.train(lane)
            raise NumericalError("a retraining diverged; try a lower rate")
        sizes = [array.size for array in self.course.state[: self.course.count]]
        return joined(outputs[: len(sizes)], sizes, mode, (1, len(downweights)))[0]

    def report_overflow(self) -> NoReturn:
        self.train(np.zeros(self.units))
        raise NumericalError(f"training is so rough that its Taylor coefficients overflow; {ROUGH_ADVICE}")

    def series(
        self, measurement: Circuit, direction: np.ndarray, degree: int, status: np.ndarray | None = None
    ) -> np.ndarray:
        """The Taylor coefficients of the measurement along one direction, on the first axis."""
        mode, start = Mode(degree, direction.dtype.kind == "c"), list(map(Bundle, self.course.state))
        parameters = self.run(start, directions(direction[None], mode), mode, status=status)[
            : self.course.count
        ]
        if not _is_finite(parameters):
            self.report_overflow()
        measuring, shape = lanes_of(measurement, mode, self.dtype), measurement.outputs[0].shape
        terms = np.moveaxis(measuring.elements(measuring.run(parameters)[0], shape)[0], -1, 0)
        return terms.astype(complex if mode.is_complex else float)


def _unpickled(arguments: bytes) -> Driver:
    return Driver(*pickle.loads(arguments))


def counted(
    lanes: Lanes, inputs: Sequence[Bundle], turns: int, status: np.ndarray | None, steps: range | None = None
) -> list[Bundle]:
    """Run a segment, and leave its `turns` in the status, whichever loops the native code counted."""
    if status is None:
        return lanes.run(inputs, None, steps)
    before, (parts, width) = int(status[PROGRESS]), grid_of(inputs)
    outputs = lanes.run(inputs, status, steps)
    if status[CANCEL]:
        raise concurrent.futures.CancelledError
    status[PROGRESS] = before + turns * lanes.passes(parts * width)
    return outputs


def directions(downweights: np.ndarray, mode: Mode) -> Bundle:
    components = (downweights.real, downweights.imag) if mode.is_complex else (downweights,)
    return Bundle(None, np.transpose(components, (2, 0, 1))[None])


def all_finite(arrays: Iterable[np.ndarray]) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def _is_finite(bundles: Iterable[Bundle]) -> bool:
    return all_finite(array for bundle in bundles for array in bundle if array is not None)
