"""How much memory there is, and our own error for running out of it."""

import contextlib
import sys
from collections.abc import Iterator

from circuitc.ir.errors import LimitError


def memory_bytes() -> int:
    """The limit of this process's container, or else the machine's memory."""
    import proclimits

    budget = proclimits.get_memory_budget()
    return budget.limit if budget else proclimits.get_machine_memory_bytes() or sys.maxsize


@contextlib.contextmanager
def within_memory(message: str) -> Iterator[None]:
    """A limit on the address space, as `ulimit -v` sets, shows only when an allocation fails."""
    try:
        yield
    except MemoryError:
        raise LimitError(message) from None
