"""Every unit's or token's slope at any downweights, averaged over seeds, and a check of what it explains."""

import contextlib
import functools
import numbers
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from circuitc.backends.lanes import PART, Mode
from circuitc.deletion.influence.estimates import Effort, Estimate, estimate
from circuitc.deletion.influence.exact import Run, exact_slopes
from circuitc.deletion.influence.sampled import self_influences
from circuitc.deletion.influence.tokens import token_scores, token_visits
from circuitc.deletion.predicting.contents import deviations
from circuitc.deletion.predicting.predictor import POOR_ERROR, ROUNDING, explains_little, relative_error
from circuitc.deletion.predicting.remainder import poor_estimate
from circuitc.deletion.prediction import UnreliablePrediction
from circuitc.deletion.streams import PROBE_STREAM, seed_count
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, LimitError
from circuitc.training.checkpoints import Checkpoints, DiskCheckpoints
from circuitc.training.direct import require_entrywise
from circuitc.training.measuring import measure, measure_parts
from circuitc.training.passes import Budget, Passes, budget_for, point_digest, require_disk, run_folder
from circuitc.training.training import Training
from circuitc.training.units import Units

_LONG_TRAINING = 10**10  # products, past which one retraining checks the slopes, and not eight


class Scores(np.ndarray):
    """Influences with how uncertain they are. Whatever is computed from them is a plain array."""

    stderr: np.ndarray | None = None  # of a mean over seeds
    error: float | None = None  # of an estimate, relative to the exact influences
    passes: int | None = None  # that the estimate took

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        return array.view(np.ndarray)[()]

    def __getitem__(self, key: Any) -> Any:
        return self.view(np.ndarray)[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return np.ndarray.view, (self.view(np.ndarray), Scores), (None, vars(self))

    def __setstate__(self, state: Any) -> None:
        """An earlier release pickled the array's own state."""
        vars(self).update(state[1]) if state[0] is None else super().__setstate__(state)


class Influences:
    """Keeps the last forward run, and the retrainings that check it, for the next question."""

    def __init__(self, training: Training) -> None:
        self.training = training
        self._last: Passes | None = None
        self._checks = Checkpoints()

    def __reduce__(self) -> tuple[Any, ...]:
        return Influences, (self.training,)

    def __call__(
        self, circuit: Circuit, at: Any, seeds: int, check: bool, by: str, effort: Effort, run: Run
    ) -> Any:
        training = self.training
        if by not in ("unit", "token"):
            raise InputError(f'by is "unit" or "token", not {by!r}')
        if by == "token" and not training.source.losses[0].has_tokens:
            raise InputError('by="token" needs a loss that gives a term for each token, as [row, token]')
        point, (output,) = _downweights(at, training.units), circuit.outputs
        if effort.estimates(output.size):
            if by == "token":
                raise InputError("an estimate from a few passes scores units; for tokens, leave out passes=")
            require_entrywise(training.course)
        by_seed, tokens = list[Estimate](), []
        for seed in range(seed_count(seeds)):
            own = training.reseeded(seed) if seed else training
            with self._passes(own, seed, point, run) as passes:
                found = estimate(passes, own.layout, circuit, effort, run)
                if found is None:
                    slopes = exact_slopes(passes, circuit, by == "token", run)
                    in_vain = max(effort.rounds(output.size), default=0)
                    found = Estimate(slopes.units.T, 0.0, in_vain + output.size)
                    tokens += [token_visits(own, slopes)] if by == "token" else []
                by_seed.append(found)
                caution = effort.caution(found)
                if check and seeds == 1 and not caution:
                    caution = explains_little(self._checked_error(passes, circuit, found.slopes, run), 1)
                _warn(caution)
        result = _over_seeds(by_seed, output.shape, check, effort.is_given)
        return token_scores(tokens, output.shape) if by == "token" else result

    def on_own_losses(self, count: int, run: Run) -> Scores:
        training = self.training
        require_entrywise(training.course)
        with self._passes(training, 0, np.zeros(training.units.count), run) as passes:
            found = self_influences(passes, training.layout, count, run)
        _warn(poor_estimate(found.error, found.passes, "exact influences on the rows that you suspect"))
        return _over_seeds([found], (), False, True)

    @contextlib.contextmanager
    def _passes(self, training: Training, seed: int, point: np.ndarray, run: Run) -> Iterator[Passes]:
        budget, folder = budget_for(training.course, run.memory), None
        with contextlib.ExitStack() as stack:
            if run.path is not None:
                folder = Path(run.path) / f"seed-{seed}" if seed else Path(run.path)
                identity = training.fingerprint | {"at": point_digest(point), "tier": str(training.tier)}
                budget = _resumed(
                    stack.enter_context(run_folder(folder, identity, budget)), budget, training, run
                )
            last = self._last
            is_same = last and (last.driver, last.budget, last.folder) == (training.driver, budget, folder)
            if (
                last
                and is_same
                and np.array_equal(last.point, point)
                and not (folder and len(os.listdir(folder)) < 3)
            ):
                yield last
                return
            passes = Passes(training.driver, point, budget, folder)
            require_disk(passes)
            if not seed:
                self._last, self._checks = passes, DiskCheckpoints(folder) if folder else Checkpoints()
            yield passes
            if passes.is_recorded and not point.any():
                vars(training).setdefault("trained", passes.record().parameters)

    def _checked_error(self, passes: Passes, circuit: Circuit, slopes: np.ndarray, run: Run) -> float:
        """The error of the slopes on random deletions, each of 1% of the units."""
        training, point, count = self.training, passes.point, self.training.units.count
        generator = np.random.default_rng([0, PROBE_STREAM])
        is_long = training.course.products > _LONG_TRAINING or training.driver.is_serial
        masks = [generator.permutation(count) < max(count // 100, 1) for _ in range(1 if is_long else PART)]
        steps, driver = np.array(masks) * (1 - point), training.driver
        if "check" not in self._checks:
            turns = training.course.batches if is_long else driver.turns()
            retrain = (
                functools.partial(driver.train, point + steps[0])
                if is_long
                else lambda status: [driver.part(Mode(0), point + steps, 0, status)]
            )
            self._checks.save("check", run.phase("checking by retraining", turns, retrain))
        models = self._checks.load("check")
        before = measure(circuit, passes.record().parameters if passes.is_recorded else driver.train(point))
        after = (
            measure(circuit, models)[None]
            if is_long
            else measure_parts(circuit, training.layout, Mode(0), models)[:, 0]
        )
        missed = steps @ slopes - (after - before)
        missed = np.where(np.abs(missed) > ROUNDING[training.layout.dtype] * np.abs(before), missed, 0)
        # One change can be small by chance, so it stands beside the size that such a deletion's has.
        usual = np.sqrt((steps[0] ** 2).mean() * (slopes**2).sum(axis=0)) if is_long else 0
        return relative_error(missed, np.maximum(np.abs(after - before), usual))


def _over_seeds(by_seed: Sequence[Estimate], shape: tuple[int, ...], check: bool, has_error: bool) -> Any:
    slopes = np.array([own.slopes for own in by_seed])
    mean, spread = slopes.mean(axis=0), deviations(slopes)
    result = mean.reshape(len(mean), *shape)
    if spread is None and not has_error:
        return result
    scores = result.view(Scores)
    if has_error:
        scores.error, scores.passes = max(own.error for own in by_seed), max(own.passes for own in by_seed)
    if spread is not None:
        stderr = np.linalg.norm(spread, axis=0)
        scores.stderr = stderr.reshape(result.shape)
        if check and (noise := relative_error(stderr, mean)) > POOR_ERROR:
            _warn(
                f"the influences explain little: the {len(slopes)} seeds disagree, with standard errors of "
                f"{noise:.0%} of their size; use more seeds, or at=0.5",
                depth=1,
            )
    return scores


def _resumed(begun: Budget, allowed: Budget, training: Training, run: Run) -> Budget:
    """A run that was killed for its memory may come back with less. Its checkpoints fix only the `room`."""
    if run.memory is None:
        return begun
    course = training.course
    if min(begun.room, course.state_bytes * course.batches) > allowed.room:
        raise LimitError(
            f"{run.path} was begun with more memory, which its checkpoints are spaced for; give it as much "
            "again, or choose another path"
        )
    return begun._replace(together=min(begun.together, allowed.together))


def _warn(caution: str | None, depth: int = 0) -> None:
    if caution:
        warnings.warn(caution, UnreliablePrediction, stacklevel=4 + depth)


def _downweights(at: Any, units: Units) -> np.ndarray:
    if isinstance(at, Mapping):
        return units.deletion(at).dense(units.count)
    point = np.full(units.count, at) if isinstance(at, numbers.Real) else np.asarray(at)
    if (
        point.shape != (units.count,)
        or point.dtype.kind not in "biuf"
        or not (np.isfinite(point) & (point <= 1)).all()
    ):
        raise InputError(
            f"at= is a finite downweight of at most 1, one for each of the {units.count} units, or a dict "
            f"from id to downweight, not {np.array2string(np.asarray(at), threshold=6)}"
        )
    return point.astype(np.float64)
