"""Runs native calls on threads, so that the calling thread can report progress and take Ctrl-C."""

import concurrent.futures
import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from circuitc.backends.status import CANCEL, PROGRESS, new_status

T = TypeVar("T")
R = TypeVar("R")

_POLL_SECONDS = 0.1


def _blas_beside(threads: int) -> contextlib.AbstractContextManager[object]:
    """One run has BLAS's threads to itself. Several runs at once already fill the cores."""
    if threads == 1 or "scipy.linalg.cython_blas" not in sys.modules:
        return contextlib.nullcontext()
    return _blas_controller().limit(limits=1, user_api="blas")


@functools.cache
def _blas_controller() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()


def run_on_threads(
    job: Callable[[T, np.ndarray], R],
    items: Iterable[T],
    threads: int,
    report: Callable[[float], None] | None = None,
    weight: Callable[[T], float] = lambda item: 1,
) -> Iterator[tuple[T, R]]:
    """Call `job(item, status)` for each item, and yield the results as they finish.

    `report` gets the loop steps taken so far, each counted at its item's `weight`. On any exception
    here, the native loops stop.
    """
    waiting = iter(items)
    running: dict[concurrent.futures.Future[R], tuple[T, np.ndarray]] = {}
    finished_steps = 0.0
    with _blas_beside(threads), concurrent.futures.ThreadPoolExecutor(threads, "circuitc") as pool:
        try:
            while True:
                # One job is queued ahead, so that no thread idles while the caller handles a result.
                for _, item in zip(range(threads + 1 - len(running)), waiting):
                    status = new_status()
                    running[pool.submit(job, item, status)] = item, status
                if not running:
                    return
                done, _ = concurrent.futures.wait(running, _POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
                if report is not None:
                    report(
                        finished_steps + sum(weight(item) * own[PROGRESS] for item, own in running.values())
                    )
                for future in done:
                    item, status = running.pop(future)
                    finished_steps += weight(item) * status[PROGRESS]
                    yield item, future.result()
        finally:
            for future, (_, status) in running.items():
                future.cancel()
                status[CANCEL] = 1


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
