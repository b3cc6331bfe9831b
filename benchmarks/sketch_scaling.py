"""How a sketch's time and memory grow, and what a prediction costs."""

import harness  # isort: skip

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import trainings

import circuitc as cc
from circuitc.models import microgpt

NAMES, QUERY = trainings.all_names(), microgpt.loss_on("max")
PEAK = """
import re, sys, trainings, circuitc as cc
from circuitc.models import microgpt
learner = microgpt.learner(trainings.all_names()[:{names}])
sketch = cc.sketch(learner, directions={directions}, path={path!r}, workers=1, progress=False)
if {predict}:
    sketch.predict(microgpt.loss_on("max"), [1, 2])
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(sketch.nbytes / 1e6, int(peak) * 1024 / 1e6)
"""


def sketching(names: int, directions: int, workers: int = 1) -> Callable[[], float]:
    """A function that times one sketch, its code compiled already."""
    learner = microgpt.learner(NAMES[:names])
    cc.sketch(learner, directions=1, progress=False)
    run = functools.partial(cc.sketch, learner, directions=directions, workers=workers, progress=False)
    return lambda: harness.timed(run)


def megabytes(names: int, directions: int, path: str | None) -> tuple[float, float]:
    """The sketch's size, and the process's peak."""
    code = PEAK.format(names=names, directions=directions, path=path, predict=path is None)
    size, peak = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parent).split()
    return float(size), float(peak)


def routes() -> None:
    learner, rows = microgpt.learner(NAMES[:1000]), list(range(0, 1000, 100))
    direction = np.isin(np.arange(1000), rows)
    calls = {
        "`retrain`": lambda: learner.retrain(QUERY, rows),
        "`retrain_many`, 64 deletions": lambda: learner.retrain_many(QUERY, [[0, n] for n in range(1, 65)]),
        "`taylor`, degree 6": lambda: learner.taylor(QUERY, direction, 6),
    }
    seconds = harness.best_in_turns(*(functools.partial(harness.best_time, call) for call in calls.values()))
    print("\n### The routes to a prediction\n\n| call | time | in retrainings |\n|---|---|---|")
    for name, time in zip(calls, seconds):
        print(f"| {name} | {time:.3g} s | {time / seconds[0]:.2g} |", flush=True)


def main() -> None:
    routes()
    harness.heading("Scaling")
    small, longer, wider = harness.best_in_turns(sketching(100, 48), sketching(1000, 48), sketching(100, 480))
    harness.row("a sketch of 100 steps and 48 directions", small, "ten times the steps", longer)
    harness.row("a sketch of 100 steps and 48 directions", small, "ten times the directions", wider)

    learner = microgpt.learner(NAMES[:1000])
    sketch, rows = cc.sketch(learner, directions=64, progress=False), list(range(0, 1000, 100))
    one = harness.best_time(lambda: [sketch.predict(QUERY, rows) for _ in range(1000)]) / 1000
    retraining = harness.best_time(lambda: learner.retrain(QUERY, rows), 10)
    harness.row("one more deletion of 10 names", one * 1e3, "retraining", retraining * 1e3, "ms")

    if sys.platform == "linux":
        with tempfile.TemporaryDirectory() as folder:
            few, many = (megabytes(20, count, f"{folder}/{count}")[1] for count in (400, 4000))
        harness.row("peak memory, writing 4,000 directions to disk", many, "400 directions", few, "MB")
        size, peak = megabytes(1000, 500, None)
        harness.row(
            "peak memory, 1,000 names and 500 directions in memory",
            peak,
            "the sketch's size + 1 GB",
            size + 1000,
            "MB",
        )

    if len(harness.ALL_CORES) > 1:
        os.sched_setaffinity(0, harness.ALL_CORES)
        two, one = harness.best_in_turns(sketching(1000, 500, 2), sketching(1000, 500, 1), turns=3)
        harness.row("500 directions on two threads", two, "one thread", one)


if __name__ == "__main__":
    main()
