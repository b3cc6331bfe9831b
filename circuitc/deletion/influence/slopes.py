"""Every unit's or token's slope at any downweights, averaged over seeds, and a check of what it explains."""

import contextlib
import functools
import math
import numbers
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from circuitc.backends.lanes import PART, Mode
from circuitc.backends.threads import run_on_threads
from circuitc.checks import real_number
from circuitc.deletion.building.executors import on_executor, worker_count
from circuitc.deletion.building.planning import seed_count
from circuitc.deletion.predicting.contents import deviations
from circuitc.deletion.predicting.predictor import POOR_ERROR, ROUNDING, explains_little, relative_error
from circuitc.deletion.prediction import UnreliablePrediction
from circuitc.deletion.progress import progress_bar
from circuitc.deletion.streams import PROBE_STREAM
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, LimitError
from circuitc.training.checkpoints import Checkpoints, DiskCheckpoints
from circuitc.training.measuring import measure, measure_parts
from circuitc.training.passes import Budget, Passes, budget_for, point_digest, require_disk, run_folder
from circuitc.training.reversal import Slopes
from circuitc.training.training import Training
from circuitc.training.units import Units

Result = TypeVar("Result")

_LONG_TRAINING = 10**10  # products, past which one retraining checks the slopes, and not eight


class Averaged(np.ndarray):
    """A mean over seeds, with its `stderr`. Whatever is computed from it is a plain array."""

    stderr: np.ndarray | None = None

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        return array.view(np.ndarray)[()]

    def __getitem__(self, key: Any) -> Any:
        return self.view(np.ndarray)[key]


@dataclass(frozen=True)
class Run:
    """The arguments of `Learner.influence` that say how it runs."""

    path: str | os.PathLike[str] | None = None
    memory: float | None = None
    executor: Any = None
    progress: bool | None = None

    def phase(self, label: str, turns: int, job: Callable[[np.ndarray], Result]) -> Result:
        """Run `job(status)` under a bar, which ends when the status has counted `turns`."""
        with progress_bar(self.progress, label) as report:
            ((_, result),) = run_on_threads(
                lambda _, status: job(status), [None], 1, lambda done: report(done / turns)
            )
        return result


class Influences:
    """Keeps the last forward run, and the retrainings that check it, for the next question."""

    def __init__(self, training: Training) -> None:
        self.training = training
        self._last: Passes | None = None
        self._checks = Checkpoints()

    def __reduce__(self) -> tuple[Any, ...]:
        return Influences, (self.training,)

    def __call__(self, circuit: Circuit, at: Any, seeds: int, check: bool, by: str, run: Run) -> Any:
        training = self.training
        if by not in ("unit", "token"):
            raise InputError(f'by is "unit" or "token", not {by!r}')
        if by == "token" and not training.source.losses[0].has_tokens:
            raise InputError('by="token" needs a loss that gives a term for each token, as [row, token]')
        if run.memory is not None:
            real_number("memory", run.memory)
        point, shape = _downweights(at, training.units), circuit.outputs[0].shape
        by_seed, tokens = [], []
        for seed in range(seed_count(seeds)):
            own = training.reseeded(seed) if seed else training
            with self._passes(own, seed, point, run) as passes:
                slopes = _slopes(passes, circuit, by == "token", run)
                by_seed.append(slopes.units.T)
                tokens += [_visits(own, slopes)] if by == "token" else []
                if check and seeds == 1:
                    _warn(explains_little(self._checked_error(passes, circuit, slopes.units.T, run), 1))
        mean, spread = np.mean(by_seed, axis=0), deviations(np.array(by_seed))
        result = mean.reshape(training.units.count, *shape)
        if spread is not None:
            stderr, result = np.linalg.norm(spread, axis=0), result.view(Averaged)
            result.stderr = stderr.reshape(result.shape)
            if check and (noise := relative_error(stderr, mean)) > POOR_ERROR:
                _warn(
                    f"the influences explain little: the {seeds} seeds disagree, with standard errors of "
                    f"{noise:.0%} of their size; use more seeds, or at=0.5"
                )
        return _token_scores(tokens, shape) if by == "token" else result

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


def _slopes(passes: Passes, circuit: Circuit, by_token: bool, run: Run) -> Slopes:
    batches, size = passes.driver.course.batches, circuit.outputs[0].size
    if run.executor is None:
        if not passes.is_recorded:
            run.phase("training", batches, passes.record)
        pieces = passes.pieces(circuit)
        turns = sum(passes.reversal.turns(len(entries)) for entries in pieces)
        found = run.phase(
            "going back through it",
            max(turns, 1),
            lambda status: [passes.slopes(circuit, own, by_token, status) for own in pieces],
        )
    else:
        workers = worker_count(run.executor, 1)
        found = _on_workers(passes, circuit, passes.pieces(circuit, math.ceil(size / workers)), by_token, run)
    tokens = (
        {batch: np.concatenate([own.tokens[batch] for own in found]) for batch in found[0].tokens}
        if found
        else {}
    )
    return Slopes(np.concatenate([np.empty((0, passes.driver.units)), *(own.units for own in found)]), tokens)


def _on_workers(
    passes: Passes, circuit: Circuit, pieces: Sequence[range], by_token: bool, run: Run
) -> list[Slopes]:
    """Each worker trains once. With a folder, a pass that has come back is not sent again."""
    store = DiskCheckpoints(passes.folder) if passes.folder else Checkpoints()
    names = {own: passes.name(circuit, own) if passes.folder else str(own) for own in pieces}
    missing = [own for own in pieces if not Slopes.is_whole(store, names[own])]
    job = functools.partial(passes.slopes, circuit, by_token=by_token or bool(passes.folder))
    with progress_bar(run.progress, "passes on the workers") as report:
        for done, (entries, slopes) in enumerate(on_executor(job, missing, run.executor, 1), 1):
            slopes.save(store, names[entries])
            report(done / len(missing))
    return [Slopes.load(store, names[own]) for own in pieces]


class _Visits(NamedTuple):
    """For each visit of each row, [token, entry], from its first token to the last that counts."""

    rows: list[list[np.ndarray]]
    early: set[int]  # rows with a term on their left padding, which they lack where they have no padding


def _visits(training: Training, slopes: Slopes) -> _Visits:
    source = training.source
    visits: list[list[np.ndarray]] = [[] for _ in range(source.rows)]
    early = set[int]()
    for batch, found in sorted(slopes.tokens.items()):
        counted, firsts = source.mask(batch), source.first_token(batch)
        for place in np.flatnonzero(source.schedule.shares[batch]):
            row, own = source.schedule.rows[batch, place], np.flatnonzero(counted[place])
            if len(own):
                visits[row].append(found[:, place, min(firsts[place], own[0]) : own[-1] + 1].T)
                early.update([row] if own[0] < firsts[place] else [])
    return _Visits(visits, early)


def _token_scores(by_seed: Sequence[_Visits], shape: tuple[int, ...]) -> list[np.ndarray]:
    """For each row, its visits' sum, averaged over the seeds. An early row's visits line up at their ends."""
    scores = []
    for row in range(len(by_seed[0].rows)):
        visits = [visit for own in by_seed for visit in own.rows[row]]
        is_early = any(row in own.early for own in by_seed)
        total = np.zeros((max(map(len, visits), default=0), *shape))
        for visit in visits:
            start = len(total) - len(visit) if is_early else 0
            total[start : start + len(visit)] += visit.reshape(len(visit), *shape)
        scores.append(total / len(by_seed))
    return scores


def _warn(caution: str | None) -> None:
    if caution:
        warnings.warn(caution, UnreliablePrediction, stacklevel=4)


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
