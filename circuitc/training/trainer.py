"""Runs a training loop, in whichever ring a question needs."""

import bisect
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from circuitc.backends.lanes import PART, Bundle, Lanes, Mode, joined
from circuitc.backends.tiers import make_lanes
from circuitc.evaluation.guards import Guards
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import NumericalError
from circuitc.ir.lazy import cached_property
from circuitc.ir.passes.precompute import precompute
from circuitc.training.measuring import for_each_row
from circuitc.training.reversal import reverse

# What a reverse pass may keep of the states of its steps, and what work on the data alone may be kept in.
RECORDED_BYTES = 2**29
PRECOMPUTED_BYTES = 2**28

ROUGH_ADVICE = (
    "a larger eps in Adam (for PyTorch's Adam, eps_root), a lower rate or smoother gates usually help"
)

PLAIN = Mode(0)


class Record(NamedTuple):
    parameters: list[np.ndarray]
    kept: list[np.ndarray]


class Trainer:
    """`loop` maps (state..., downweights) to the last state, whose first `count` arrays are the parameters.

    It runs in the precision of `state`. It can be pickled, and then compiles again where it lands.
    """

    def __init__(
        self, loop: Circuit, state: Sequence[np.ndarray], count: int, steps: int, tier: str | None = None
    ) -> None:
        self.loop = loop
        self.state = list(state)
        self.count = count
        self.steps = steps
        self.tier = tier
        self.units = loop.inputs[-1].size
        self.dtype = self.state[0].dtype.name
        self._runners: dict[Mode, Lanes] = {}
        self._reached = 0, self.state

    def __reduce__(self) -> tuple[Any, ...]:
        return Trainer, (self.loop, self.state, self.count, self.steps, self.tier)

    @cached_property
    def _guards(self) -> Guards:
        return Guards(self.loop)

    @cached_property
    def _runnable(self) -> Circuit:
        """The loop, with what is the same in every retraining worked out once."""

        def evaluate(circuit: Circuit) -> list[np.ndarray]:
            lanes = make_lanes(circuit, PLAIN, self.dtype, self.tier)
            return [lanes.elements(own, node.shape) for own, node in zip(lanes.run([]), circuit.outputs)]

        return precompute(self.loop, evaluate, PRECOMPUTED_BYTES // self.state[0].itemsize)

    def _lanes(self, mode: Mode) -> Lanes:
        if mode not in self._runners:
            # Only a plain training is resumed, and the optimiser's state is most of what would be copied out.
            loop = self._runnable
            loop = loop.with_outputs(loop.outputs[: self.count]) if mode.degree else loop
            self._runners[mode] = make_lanes(loop, mode, self.dtype, self.tier)
        return self._runners[mode]

    def prepare(self, mode: Mode | None) -> None:
        """Compile `part` for this mode, or `train` for None, now and not in each thread that will call it."""
        zeros = np.zeros((PART, self.units))
        downweights = Bundle(zeros[0]) if mode is None else _directions(zeros, mode)
        self._lanes(mode or PLAIN).prepare([*map(Bundle, self.state), downweights])

    def turns(self, start: int = 0) -> int:
        """The progress that the status of a `part` from step `start` shows at its end."""
        return (self.steps - start) * self._lanes(PLAIN).passes(PART)

    def _plain(
        self, lanes: Lanes, state: Sequence[np.ndarray], downweights: np.ndarray, steps: range | None = None
    ) -> list[np.ndarray]:
        outputs = lanes.run([*map(Bundle, state), Bundle(downweights)], steps=steps)
        return [
            np.zeros_like(old) if new is None else np.asarray(new) for old, (new, _) in zip(state, outputs)
        ]

    def train(self, downweights: np.ndarray) -> list[np.ndarray]:
        """The final parameters."""
        self._guards.check([*self.state, downweights])
        state = self._plain(self._lanes(PLAIN), self.state, downweights)
        if not _all_finite(state):
            self._report_divergence(downweights)
        return state[: self.count]

    def _report_divergence(self, downweights: np.ndarray) -> NoReturn:
        resuming = make_lanes(self.loop, PLAIN, self.dtype)

        def has_diverged(step: int) -> bool:
            return not _all_finite(self._plain(resuming, self.state, downweights, range(step + 1)))

        step = bisect.bisect_left(range(self.steps - 1), True, key=has_diverged)
        when = f" with {np.count_nonzero(downweights)} units downweighted" if downweights.any() else ""
        raise NumericalError(
            f"training{when} diverged at step {step} (counting from 0) of {self.steps}: a parameter or the "
            "optimiser's state became NaN or infinite; try a lower rate"
        )

    def _state_at(self, step: int) -> list[np.ndarray]:
        """The state of the plain training just before `step`. Calls in rising order share their work."""
        latest = self._reached
        reached, state = latest if latest[0] <= step else (0, self.state)
        if reached < step:
            state = self._plain(self._lanes(PLAIN), state, np.zeros(self.units), range(reached, step))
            self._reached = step, state
        return state

    def part(
        self, mode: Mode, downweights: np.ndarray, start: int = 0, status: np.ndarray | None = None
    ) -> np.ndarray:
        """Up to eight trainings: the parameters as [parameter, component, lane].

        `downweights` is [lane, unit]: directions, or at degree 0 the downweights themselves. They
        must not matter before step `start`, up to which the plain training may stand in.
        """
        if not mode.degree:
            self._guards.check([*self.state, downweights])
        lanes = self._lanes(mode)
        state, steps = (
            (self._state_at(start), range(start, self.steps)) if lanes.resumes else (self.state, None)
        )
        outputs = lanes.run([*map(Bundle, state), _directions(downweights, mode)], status, steps)
        if not _is_finite(outputs):
            if mode.degree:
                self._report_overflow()
            for lane in downweights:
                self.train(lane)
            raise NumericalError("a retraining diverged; try a lower rate")
        sizes = [array.size for array in self.state[: self.count]]
        return joined(outputs[: self.count], sizes, mode, (1, len(downweights)))[0]

    def _report_overflow(self) -> NoReturn:
        self.train(np.zeros(self.units))
        raise NumericalError(f"training is so rough that its Taylor coefficients overflow; {ROUGH_ADVICE}")

    def series(
        self, measurement: Circuit, direction: np.ndarray, degree: int, status: np.ndarray | None = None
    ) -> np.ndarray:
        """The Taylor coefficients of the measurement along one direction, on the first axis."""
        mode = Mode(degree, direction.dtype.kind == "c")
        inputs = [*map(Bundle, self.state), _directions(direction[None], mode)]
        parameters = self._lanes(mode).run(inputs, status)
        if not _is_finite(parameters):
            self._report_overflow()
        measuring, shape = make_lanes(measurement, mode, self.dtype), measurement.outputs[0].shape
        terms = np.moveaxis(measuring.elements(measuring.run(parameters)[0], shape)[0], -1, 0)
        return terms.astype(complex if mode.is_complex else float)

    @cached_property
    def _reversal(self) -> list[Lanes]:
        circuits = reverse(self._runnable, self.count, RECORDED_BYTES // self.state[0].itemsize)
        return [make_lanes(circuit, PLAIN, self.dtype, self.tier) for circuit in circuits]

    def record(self, at: np.ndarray | None = None, status: np.ndarray | None = None) -> Record:
        """Train with the downweights `at`, or with none, and keep what a reverse pass needs."""
        forward, point = self._reversal[0], [*self.state, np.zeros(self.units) if at is None else at]
        self._guards.check(point)
        outputs = forward.run(list(map(Bundle, point)), status)
        arrays = [forward.elements(own, node.shape) for own, node in zip(outputs, forward.circuit.outputs)]
        if not _all_finite(arrays[: self.count]):
            self._report_divergence(point[-1])
        return Record(arrays[: self.count], point + arrays[self.count :])

    def pull_back(
        self, adjoints: Sequence[np.ndarray], record: Record, status: np.ndarray | None = None
    ) -> np.ndarray:
        """The gradient of Σ adjoint·parameter by the downweights, for each row of the adjoints."""
        (result,) = for_each_row(self._reversal[1], record.kept, adjoints, status)
        if not np.isfinite(result).all():
            self._report_overflow()
        return result.astype(np.float64)


def _directions(downweights: np.ndarray, mode: Mode) -> Bundle:
    components = (downweights.real, downweights.imag) if mode.is_complex else (downweights,)
    return Bundle(None, np.transpose(components, (2, 0, 1))[None])


def _all_finite(arrays: Iterable[np.ndarray]) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def _is_finite(bundles: Iterable[Bundle]) -> bool:
    return _all_finite(array for bundle in bundles for array in bundle if array is not None)
