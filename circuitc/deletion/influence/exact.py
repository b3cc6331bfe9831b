"""Exact reverse passes for a measurement, here or on workers."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from circuitc.backends.threads import run_on_threads
from circuitc.checks import real_number
from circuitc.deletion.executors import on_executor, worker_count
from circuitc.deletion.progress import progress_bar
from circuitc.ir.circuit import Circuit
from circuitc.training.checkpoints import Checkpoints, DiskCheckpoints
from circuitc.training.passes import Passes
from circuitc.training.reversal import Slopes

Result = TypeVar("Result")


@dataclass(frozen=True)
class Run:
    """The arguments of `Learner.influence` that say how it runs."""

    path: str | os.PathLike[str] | None = None
    memory: float | None = None
    executor: Any = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.memory is not None:
            real_number("memory", self.memory)

    def phase(self, label: str, turns: int, job: Callable[[np.ndarray], Result]) -> Result:
        """Run `job(status)` under a bar, which ends when the status has counted `turns`."""
        with progress_bar(self.progress, label) as report:
            ((_, result),) = run_on_threads(
                lambda _, status: job(status), [None], 1, lambda done: report(done / turns)
            )
        return result


def record(passes: Passes, run: Run) -> list[np.ndarray]:
    """The final parameters, from the forward run that the passes share."""
    if not passes.is_recorded:
        run.phase("training", passes.driver.course.batches, passes.record)
    return passes.record().parameters


def exact_slopes(passes: Passes, circuit: Circuit, by_token: bool, run: Run) -> Slopes:
    size = circuit.outputs[0].size
    if run.executor is None:
        record(passes, run)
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
