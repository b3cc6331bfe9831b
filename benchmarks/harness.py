"""Shared by the benchmarks. Import it first: it holds every library to one thread."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator

for variable in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
    os.environ[f"{variable}_NUM_THREADS"] = "1"
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
os.environ["JAX_ENABLE_X64"] = "1"

# Thread pools that ignore those settings still share one core.
ALL_CORES = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
if ALL_CORES:
    os.sched_setaffinity(0, {max(ALL_CORES)})


def timed(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def best_time(function: Callable[[], object], repeats: int = 3) -> float:
    """The shortest of several runs, after one that warms up."""
    function()
    return min(timed(function) for _ in range(repeats))


def best_in_turns(*measures: Callable[[], float], turns: int = 5) -> list[float]:
    """Each measure's least result. They alternate, so that a slow spell of the machine reaches all."""
    return [min(results) for results in zip(*([measure() for measure in measures] for _ in range(turns)))]


@contextlib.contextmanager
def empty_cache() -> Iterator[None]:
    """Within the block, this process and its children start from an empty disk cache."""
    before = os.environ.get("CIRCUITC_CACHE")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CIRCUITC_CACHE"] = folder
        try:
            yield
        finally:
            del os.environ["CIRCUITC_CACHE"]
            if before is not None:
                os.environ["CIRCUITC_CACHE"] = before


def heading(title: str) -> None:
    print(f"\n### {title}\n\n| case | circuitc | peer | peer's figure | peer ÷ circuitc |\n{'|---' * 5}|")


def _short(number: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{float(f'{number:.3g}'):,g}"


def row(case: str, ours: float, peer: str, theirs: float | None, unit: str = "s") -> None:
    """One comparison of costs. `theirs` is None where the peer did not finish."""
    figures = "did not finish | –" if theirs is None else f"{_short(theirs)} {unit} | {_short(theirs / ours)}"
    print(f"| {case} | {_short(ours)} {unit} | {peer} | {figures} |", flush=True)
