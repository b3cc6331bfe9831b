"""The functions that plan, build and open a sketch."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from circuitc.checks import thread_count
from circuitc.deletion.building.builder import SketchBuilder
from circuitc.deletion.building.planning import (
    SketchPlan,
    SketchRequest,
    SketchSettings,
    make_plan,
    probe_training,
)
from circuitc.deletion.executors import worker_count
from circuitc.deletion.learner import Learner
from circuitc.deletion.sketches import Sketch
from circuitc.deletion.storing.container import Container
from circuitc.ir.errors import FormatError, TraceError
from circuitc.training.training import Training


def sketch(
    learner: Learner,
    degree: int = 3,
    directions: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    *,
    passes: int | None = None,
    groups: Mapping[str, Any] | None = None,
    queries: Any = None,
    seeds: int = 1,
    at: float = 0.0,
    own_terms: bool = False,
    max_seconds: float | None = None,
    max_bytes: float | None = None,
    path: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Sketch:
    """Precompute what is needed to predict any deletion's effect on any measurement.

    Parameters
    ----------
    learner : cc.Learner
    degree : int
        Of the series along random directions and own terms, at most 8.
    directions : int, optional
        Asks for this many random directions. By default the design is chosen from the budget.
    seed : int
        Of the sketch's own random draws.
    workers : int, optional
        Threads; by default one for each core.
    passes : int, optional
        Estimates each unit's effect from this many reverse passes, in place of a retraining for each unit.
    groups : dict, optional
        From a name to the ids of a group. The sketch holds a retraining without each.
    queries : measurement, or list or dict of them, optional
        The sketch then holds the influences on these, and no parameters, and answers for these alone.
    seeds : int
        Averages over this many seeds of the initial parameters, the order and dropout.
    at : float
        With `queries`, the downweight of every unit at which the influences are taken.
    own_terms : bool
        Adds the series along each unit's own downweight, which serves fractions and `order=`.
    max_seconds, max_bytes : float, optional
        The budget.
    path : path, optional
        The sketch is written as it is computed. Calling again resumes it, repairs it, or extends it to
        more directions or passes.
    executor : concurrent.futures.Executor or distributed.Client, optional
    progress : bool, optional
        By default, whether stderr is a terminal.

    Returns
    -------
    Sketch

    Examples
    --------
    >>> learner = cc.Learner(0.0, lambda m, x: (m - x) ** 2 / 2, np.array([4.0, 8.0]), cc.optim.SGD(0.5))
    >>> round(cc.sketch(learner).predict(lambda m: m, delete=[0]).after, 6)
    4.0
    """
    settings = SketchSettings(
        degree, seed, directions, own_terms, max_seconds, max_bytes, seeds, at, passes=passes
    )
    request = SketchRequest(_training_of(learner), settings, groups, queries)
    return Sketch(SketchBuilder(request, path, workers, executor, progress).build())


def plan_sketch(
    learner: Learner,
    degree: int = 3,
    directions: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    *,
    passes: int | None = None,
    groups: Mapping[str, Any] | None = None,
    queries: Any = None,
    seeds: int = 1,
    at: float = 0.0,
    own_terms: bool = False,
    max_seconds: float | None = None,
    max_bytes: float | None = None,
    path: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> SketchPlan:
    """What `cc.sketch` would hold, its time and size, and whether the training is smooth. Builds nothing.

    Parameters
    ----------
    learner, degree, directions, seed, workers, passes, groups, queries, seeds, at, own_terms
        As for `cc.sketch`.
    max_seconds, max_bytes
        Its budget.
    path, executor, progress
        Taken so that one set of arguments serves both calls. Only the executor's size counts.

    Returns
    -------
    SketchPlan

    Examples
    --------
    >>> learner = cc.Learner(0.0, lambda m, x: (m - x) ** 2, np.arange(100.0), cc.optim.SGD(0.01))
    >>> plan = cc.plan_sketch(learner, directions=16)
    >>> plan.design.directions, plan.warning
    (16, None)
    """
    settings = SketchSettings(
        degree, seed, directions, own_terms, max_seconds, max_bytes, seeds, at, passes=passes
    )
    request = SketchRequest(_training_of(learner), settings, groups, queries)
    threads = worker_count(executor, thread_count(workers))
    probe = probe_training(request.training, request.choose(), quick=True)
    return make_plan(request, request.choose(probe, threads), probe, threads)


def load_sketch(path: str | os.PathLike[str], verify: bool = True) -> Sketch:
    """Open a sketch, whose parts are then read from the file as they are needed.

    Parameters
    ----------
    path : path
    verify : bool
        Without it, each part's checksum is checked at its first use.

    Returns
    -------
    Sketch

    Examples
    --------
    >>> import tempfile
    >>> learner = cc.Learner(0.0, lambda m, x: (m - x) ** 2 / 2, np.array([4.0, 8.0]), cc.optim.SGD(0.5))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     cc.sketch(learner).save(f"{folder}/mean.sketch")
    ...     list(cc.load_sketch(f"{folder}/mean.sketch").ids)
    [0, 1]
    """
    unfinished = Path(f"{os.fspath(path)}.partial")
    if unfinished.exists() and not Path(path).exists():
        raise FormatError(f"{path} is unfinished; build it again with the same data and settings to resume")
    container = Container.open(Path(path))
    for key in container.parts() if verify else ():
        container.require(key)
    return Sketch(container)


def _training_of(learner: Learner) -> Training:
    if not isinstance(learner, Learner):
        raise TraceError(f"a sketch is made of a cc.Learner, not {type(learner).__name__}")
    return learner.training
