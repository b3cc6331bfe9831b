"""Jobs that hold a training, on a user's executor or Dask cluster."""

import itertools
import pickle
import secrets
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from circuitc.backends.threads import in_flight
from circuitc.ir.errors import TraceError

_POLL_SECONDS = 1.0  # how soon new workers get work

Maker = Callable[[Any], Any]

# In a worker: the maker of the build that it last served, under that build's token.
_held: dict[str, Maker] = {}


def worker_count(executor: Any, default: int) -> int:
    if hasattr(executor, "nthreads"):
        return max(sum(executor.nthreads().values()), 1)
    return getattr(executor, "_max_workers", default)


def on_executor(maker: Maker, keys: Sequence[Any], executor: Any, workers: int) -> Iterator[tuple[Any, Any]]:
    """`maker(key)` for each key, as it finishes. The maker holds the data, and goes to a worker once."""
    if not hasattr(executor, "submit"):
        raise TraceError(
            f"the executor must be a concurrent.futures.Executor or a Dask client, not {executor!r}"
        )
    if not keys:
        return
    token, pool = secrets.token_hex(8), executor
    shared = None
    if hasattr(executor, "get_executor"):
        # A Dask client. The maker is a task's result, so the cluster spreads it, and remakes it when lost.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            shared = executor.submit(pickle.loads, pickle.dumps(maker), key=f"circuitc-training-{token}")
        pool = executor.get_executor(pure=False)

    def submit(task: tuple[Any, Maker | None]) -> Future[Any]:
        return pool.submit(_compute, token, *task) if shared is None else pool.submit(_apply, shared, task[0])

    waiting = deque[tuple[Any, Maker | None]]((key, None) for key in keys)
    rounds = in_flight(submit, waiting, lambda: 2 * worker_count(executor, workers), _POLL_SECONDS)
    try:
        for (key, _), future in itertools.chain.from_iterable(rounds):
            part = future.result()
            if part is None:
                waiting.appendleft((key, maker))
            else:
                yield key, part
    finally:
        rounds.close()
        _held.pop(token, None)


def _apply(maker: Maker, key: Any) -> Any:
    return maker(key)


def _compute(token: str, key: Any, maker: Maker | None = None) -> Any:
    """A worker keeps the maker, which holds all the data, and gives None to ask for it."""
    if maker is None:
        maker = _held.get(token)
    else:
        _held.clear()
        _held[token] = maker
    return None if maker is None else maker(key)
