"""Memory: how much there is, taking it, and not holding on to it."""

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from circuitc.backends import container
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import LimitError
from circuitc.ir.ops import Shape

Result = TypeVar("Result")
Allocate = Callable[[Shape, DTypeLike], np.ndarray]

ALIGNMENT = 64
_SMALL_BYTES = 2**20


def memory_bytes() -> int:
    """The limit of this process's container, or else the machine's memory."""
    import psutil

    return int(min(psutil.virtual_memory().total, container.memory_limit()))


def size_text(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


@contextlib.contextmanager
def within_memory(message: str) -> Iterator[None]:
    """A limit on the address space, as `ulimit -v` sets, shows only when an allocation fails."""
    try:
        yield
    except MemoryError:
        raise LimitError(message) from None


def aligned_empty(shape: Shape, dtype: DTypeLike) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def from_one_block(size: int, count: int) -> Allocate:
    """An `aligned_empty` for up to `count` arrays of `size` bytes in all, which are freed together.

    NumPy asks for huge pages only for a large array, and they take a fraction of the time to touch.
    """
    rest = aligned_empty((size + count * ALIGNMENT,), np.uint8)

    def allocate(shape: Shape, dtype: DTypeLike) -> np.ndarray:
        nonlocal rest
        taken = math.prod(shape) * np.dtype(dtype).itemsize
        array, rest = rest[:taken], rest[taken + -taken % ALIGNMENT :]
        return array.view(dtype).reshape(shape)

    return allocate


def cache_while_small(
    size_of: Callable[[Any], int] = lambda result: 0,
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Keep the latest results of a function of a circuit, but for those that would keep much memory alive."""

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        @functools.lru_cache(maxsize=32)
        def slot(*arguments: Hashable) -> list[Result]:
            return []

        @functools.wraps(function)
        def cached(circuit: Circuit, *arguments: Hashable) -> Result:
            kept = slot(circuit, *arguments) if circuit.table_bytes <= _SMALL_BYTES else []
            result = kept[0] if kept else function(circuit, *arguments)
            if not kept and size_of(result) <= _SMALL_BYTES:
                kept.append(result)
            return result

        return cached

    return decorate
