"""Runs a training loop natively, in whichever ring a question needs."""

import bisect
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from circuitc.backends.cpu import packing
from circuitc.backends.cpu.packing import Packed
from circuitc.backends.cpu.program import Program, cached_program, evaluate_batch
from circuitc.backends.kernels.facts import UNIFORM, ZERO
from circuitc.backends.rings import Float64
from circuitc.evaluation.guards import guards_of
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import NumericalError
from circuitc.ir.passes.checkpoint import checkpoint
from circuitc.ir.passes.gradient import backpropagate
from circuitc.ir.passes.prune import prune
from circuitc.ir.verify import require_smooth
from circuitc.training.lanes import PART, Mode, constant_only, from_groups, lane_count, to_groups

# A reverse pass records every step's state while that is at most this many numbers (512 MiB).
RECORDED_ENTRIES = 2**26

ROUGH_ADVICE = "a larger eps in Adam, a lower rate or smoother gates usually help"


class Trainer:
    """`loop` maps (state..., downweights) to the last state, whose first `count` arrays are the parameters.

    It can be pickled, and then compiles again where it lands.
    """

    def __init__(self, loop: Circuit, state: Sequence[np.ndarray], count: int, steps: int) -> None:
        self.loop = loop
        self.state = list(state)
        self.count = count
        self.steps = steps
        self.units = loop.inputs[-1].size
        self._programs: dict[Mode | None, Program] = {}
        self._reached = 0, self.state
        self._reverse: Circuit | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Trainer, (self.loop, self.state, self.count, self.steps)

    def program(self, mode: Mode | None) -> Program:
        """The loop with `mode` in its lanes, or for one plain training."""
        if mode not in self._programs:
            if mode is None:
                self._programs[mode] = cached_program(self.loop, Float64())
            else:
                if mode.degree:
                    require_smooth(self.loop, "a sketch")
                facts = (*[mode.facts(UNIFORM)] * len(self.state), mode.downweight_facts)
                self._programs[mode] = cached_program(self.loop, mode.ring, lane_count(), facts)
        return self._programs[mode]

    def prepare(self, mode: Mode) -> None:
        """Compile `part` for this mode now, and not in each of the threads that will call it."""
        self.program(mode)

    def turns(self, start: int = 0) -> int:
        """The progress that the status of a `part` from step `start` shows at its end."""
        return (self.steps - start) * (PART // lane_count())

    def train(self, downweights: np.ndarray) -> list[np.ndarray]:
        """The final parameters."""
        guards_of(self.loop).check([*self.state, downweights])
        state = self.program(None).evaluate([*self.state, downweights])
        if not _all_finite(state):
            self._report_divergence(downweights)
        return state[: self.count]

    def _report_divergence(self, downweights: np.ndarray) -> NoReturn:
        def has_diverged(step: int) -> bool:
            return not _all_finite(self.program(None).evaluate([*self.state, downweights], range(step + 1)))

        step = bisect.bisect_left(range(self.steps - 1), True, key=has_diverged)
        when = f" with {np.count_nonzero(downweights)} units downweighted" if downweights.any() else ""
        raise NumericalError(
            f"training{when} diverged at step {step} (counting from 0) of {self.steps}: a parameter or the "
            "optimiser's state became NaN or infinite; try a lower rate"
        )

    def _state_at(self, step: int) -> list[np.ndarray]:
        """The state of the plain training just before `step`. Calls in rising order share their work."""
        reached, state = self._reached if self._reached[0] <= step else (0, self.state)
        if reached < step:
            state = self.program(None).evaluate([*state, np.zeros(self.units)], range(reached, step))
            self._reached = step, state
        return state

    def part(
        self, mode: Mode, downweights: np.ndarray, start: int = 0, status: np.ndarray | None = None
    ) -> np.ndarray:
        """Eight trainings: the parameters as [parameter, component, lane].

        `downweights` is [lane, unit]: directions, or at degree 0 the downweights themselves. They
        must not matter before step `start`, up to which the plain training stands in.
        """
        if not mode.degree:
            guards_of(self.loop).check([*self.state, downweights])
        parts = (downweights.real, downweights.imag) if mode.is_complex else (downweights,)
        inputs = [constant_only(array, mode.facts(UNIFORM)) for array in self._state_at(start)]
        inputs.append(to_groups(mode.downweight_facts, np.transpose(parts, (2, 0, 1))))
        outputs = self.program(mode).run(inputs, (PART // lane_count(),), status, range(start, self.steps))
        result = from_groups(outputs[: self.count], mode)
        if not _all_finite(packed.varying for packed in outputs):
            if mode.degree:
                self._report_overflow()
            for lane in downweights:
                self.train(lane)
            raise NumericalError("a retraining diverged; try a lower rate")
        return result

    def _report_overflow(self) -> NoReturn:
        self.train(np.zeros(self.units))
        raise NumericalError(f"training is so rough that its Taylor coefficients overflow; {ROUGH_ADVICE}")

    def series(
        self, measurement: Circuit, direction: np.ndarray, degree: int, status: np.ndarray | None = None
    ) -> np.ndarray:
        """The Taylor coefficients of the measurement along one direction, on the first axis."""
        mode = Mode(degree, direction.dtype.kind == "c")
        ring = mode.ring
        require_smooth(self.loop, "a Taylor expansion")
        line = np.zeros((self.units, degree + 1), ring.dtype)
        line[:, 1] = direction
        inputs = [packing.pack_uniform(ring, array) for array in (*map(ring.constants, self.state), line)]
        if ring.block == 1:
            facts = [*[mode.facts(UNIFORM)] * len(self.state), mode.facts(ZERO, UNIFORM)]
            inputs = [
                Packed(own, packed.uniform[packing.parts_with(own, UNIFORM)], packed.varying)
                for own, packed in zip(facts, inputs)
            ]
        parameters = _run_once(self.loop, mode, inputs, status)[: self.count]
        if not _all_finite(packed.uniform for packed in parameters):
            self._report_overflow()
        (result,) = _run_once(measurement, mode, parameters)
        return np.moveaxis(packing.unpack(ring, result, measurement.outputs[0].shape)[0], -1, 0)

    def pull_back(self, adjoints: Sequence[np.ndarray], at: np.ndarray | None = None) -> np.ndarray:
        """The gradient of Σ adjoint·parameter by the downweights, at `at` or 0, for each row of them."""
        if self._reverse is None:
            require_smooth(self.loop, "an influence")
            forward = checkpoint(self.loop, RECORDED_ENTRIES)
            outputs = forward.outputs[: self.count]
            seeds = [build.input_(f"adjoint{position}", node.shape) for position, node in enumerate(outputs)]
            _, gradient = backpropagate(outputs, seeds, forward.inputs[-1:])
            self._reverse = prune(Circuit([*forward.inputs, *seeds], gradient, "influence"))
        point = [*self.state, np.zeros(self.units) if at is None else at]
        if len(adjoints[0]) == 1:
            single = [adjoint[0, ...] for adjoint in adjoints]
            result = cached_program(self._reverse, Float64()).evaluate([*point, *single])[0][None]
        else:
            batched = [False] * len(point) + [True] * len(adjoints)
            (result,) = evaluate_batch(self._reverse, Float64(), [*point, *adjoints], batched)
        if not np.isfinite(result).all():
            self._report_overflow()
        return result


def _run_once(
    circuit: Circuit, mode: Mode, inputs: Sequence[Packed], status: np.ndarray | None = None
) -> list[Packed]:
    return cached_program(circuit, mode.ring, 1, tuple(packed.facts for packed in inputs)).run(
        inputs, status=status
    )


def _all_finite(arrays: Iterable[np.ndarray]) -> bool:
    return all(np.isfinite(array).all() for array in arrays)
