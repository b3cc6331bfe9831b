"""Computing a sketch's parts on threads, or on a user's executor."""

import concurrent.futures
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

from circuitc.backends.threads import run_on_threads
from circuitc.deletion.container import Part, PartKey
from circuitc.deletion.design import PLAIN, part_cost
from circuitc.deletion.parts import PartMaker
from circuitc.ir.errors import TraceError


def compute_parts(
    maker: PartMaker, keys: Sequence[PartKey], workers: int, executor: Any, report: Callable[[float], None]
) -> Generator[tuple[PartKey, Part], None, None]:
    """Each part as it finishes. `report` gets the share of the work that is done."""

    def step_cost(key: PartKey) -> float:
        return part_cost(maker.design.mode(key[0]))

    work = {key: maker.steps(key) * step_cost(key) for key in keys}
    total = max(sum(work.values()), 1)
    if executor is None:
        for kind in {kind for kind, _ in keys} - {PLAIN}:
            maker.trainer.prepare(maker.design.mode(kind))
        yield from run_on_threads(maker, keys, workers, lambda done: report(done / total), step_cost)
        return
    done = 0.0
    for key, part in _on_executor(maker, keys, executor, workers):
        done += work[key]
        report(done / total)
        yield key, part


def worker_count(executor: Any, default: int) -> int:
    if hasattr(executor, "nthreads"):
        return max(sum(executor.nthreads().values()), 1)
    return getattr(executor, "_max_workers", default)


def _on_executor(
    maker: PartMaker, keys: Sequence[PartKey], executor: Any, workers: int
) -> Iterator[tuple[PartKey, Part]]:
    if hasattr(executor, "get_executor"):  # a Dask client, which itself reruns the work of a lost worker
        executor = executor.get_executor(pure=False)
    if not hasattr(executor, "submit"):
        raise TraceError(
            f"the executor must be a concurrent.futures.Executor or a Dask client, not {executor!r}"
        )
    waiting = iter(keys)
    running: dict[concurrent.futures.Future[Part], PartKey] = {}
    try:
        while True:
            # Few parts are in flight, so that memory does not grow with their number.
            for key in itertools.islice(waiting, 2 * workers - len(running)):
                running[executor.submit(maker, key)] = key
            if not running:
                return
            for future in concurrent.futures.wait(
                running, return_when=concurrent.futures.FIRST_COMPLETED
            ).done:
                yield running.pop(future), future.result()
    finally:
        for future in running:
            future.cancel()
