"""The default tier: a first guess that starts quickly, and once a circuit is in steady use, the quickest."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from circuitc.backends.engine import Engine, Entry
from circuitc.ir.errors import CircuitError

CALLS_BEFORE_RACING = 500
_CLEAR_WIN = 0.85  # of the present tier's time. Anything closer is within the noise
_TRIALS = 12
_LONGEST_RACE = 0.05  # seconds, after which three trials are enough


class Racing(Engine):
    """Single points and batches each have a race of their own, on the arguments of one call."""

    def __init__(self, first: Engine, rivals: Callable[[], Sequence[Engine]]) -> None:
        super().__init__(first.circuit, first.ring)
        self._rivals = rivals
        self._latest = self._for_points = self._for_batches = first
        self._kept = first  # native callers may hold its addresses
        self._points = self._batches = 0

    @property
    def tier(self) -> str:  # type: ignore[override]
        return self._latest.tier

    @property
    def source(self) -> str:
        return self._latest.source

    def entry(self) -> Entry | None:
        return self._for_points.entry()

    def point(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = self._for_points.point(arguments)
        self._points += 1
        if self._points == CALLS_BEFORE_RACING:
            self._for_points = self._quickest(self._for_points, lambda engine: engine.point(arguments))
            self.point = self._for_points.point  # type: ignore[method-assign]
        return results

    def batch(
        self,
        arguments: Sequence[np.ndarray],
        batched: Sequence[bool],
        count: int,
        threads: int,
        spare: Sequence[np.ndarray] | None,
    ) -> list[np.ndarray]:
        results = self._for_batches.batch(arguments, batched, count, threads, spare)
        self._batches += 1
        if self._batches == CALLS_BEFORE_RACING:
            self._for_batches = self._quickest(
                self._for_batches, lambda engine: engine.batch(arguments, batched, count, threads, None)
            )
        return results

    def _quickest(self, present: Engine, run: Callable[[Engine], object]) -> Engine:
        times: dict[Engine, list[float]] = {engine: [] for engine in [present, *self._rivals()]}
        for engine in list(times)[1:]:
            try:
                run(engine)  # compiles it
            except CircuitError:  # a limit of that tier's own, or a check that its rounding just fails
                del times[engine]
        start = time.perf_counter()
        for trial in range(_TRIALS * (len(times) > 1)):
            for engine, own in times.items():
                before = time.perf_counter()
                run(engine)
                own.append((time.perf_counter() - before) * (_CLEAR_WIN if engine is present else 1))
            if trial >= 2 and time.perf_counter() - start > _LONGEST_RACE:
                break
        self._latest = min(times, key=lambda engine: min(times[engine], default=0))
        return self._latest
