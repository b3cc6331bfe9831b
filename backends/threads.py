"""Runs native calls on threads, so that the calling thread can report progress and take Ctrl-C."""

import collections
import concurrent.futures
import contextlib
import functools
import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from circuitc.backends import container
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


def in_flight(
    submit: Callable[[T], concurrent.futures.Future[R]],
    waiting: collections.deque[T],
    width: Callable[[], int],
    seconds: float,
) -> Generator[list[tuple[T, concurrent.futures.Future[R]]], None, None]:
    """Keep `width()` tasks submitted, so that memory does not grow with their number.

    At least every `seconds` it yields those that have finished. The caller may add to `waiting` meanwhile.
    Closing it cancels those that have not begun.
    """
    running: dict[concurrent.futures.Future[R], T] = {}
    try:
        while waiting or running:
            for _ in range(min(width() - len(running), len(waiting))):
                task = waiting.popleft()
                running[submit(task)] = task
            done, _ = concurrent.futures.wait(running, seconds, concurrent.futures.FIRST_COMPLETED)
            yield [(running.pop(future), future) for future in done]
    finally:
        for future in running:
            future.cancel()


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
    waiting = collections.deque((item, new_status()) for item in items)
    started: dict[int, tuple[T, np.ndarray]] = {}
    finished_steps = 0.0
    with _blas_beside(threads), concurrent.futures.ThreadPoolExecutor(threads, "circuitc") as pool:

        def submit(task: tuple[T, np.ndarray]) -> concurrent.futures.Future[R]:
            started[id(task)] = task
            return pool.submit(job, *task)

        # One job is queued ahead, so that no thread idles while the caller handles a result.
        rounds = in_flight(submit, waiting, lambda: threads + 1, _POLL_SECONDS)
        try:
            for finished in rounds:
                if report is not None:
                    report(
                        finished_steps + sum(weight(item) * own[PROGRESS] for item, own in started.values())
                    )
                for task, future in finished:
                    item, status = started.pop(id(task))
                    finished_steps += weight(item) * status[PROGRESS]
                    yield item, future.result()
        finally:
            rounds.close()
            for _, status in started.values():
                status[CANCEL] = 1


_core_limit = functools.cache(container.core_limit)  # every batch asks, and the files are slow to read


def available_cores() -> int:
    """Those that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(min(cores, _core_limit()))
