"""Gives each buffer a place in one block of memory, reusing what is no longer live."""

import bisect
import heapq
import itertools
from collections.abc import Sequence

from circuitc.backends.kernels.facts import UNIFORM, VARYING
from circuitc.backends.kernels.steps import Buffer, Repeat, Step, operands_of, views_in
from circuitc.backends.memory import ALIGNMENT
from circuitc.backends.rings.base import Ring
from circuitc.backends.rings.builder import WORD_BYTES


def region_bytes(buffer: Buffer, ring: Ring, lanes: int) -> tuple[int, int]:
    """The sizes of the uniform and the varying region. An empty buffer still holds one element."""
    word = 8 if buffer.control else WORD_BYTES[ring.word] * ring.block
    uniform, varying = (
        -(-max(buffer.size, 1) * word * words // ALIGNMENT) * ALIGNMENT
        for words in (buffer.facts.count(UNIFORM), buffer.facts.count(VARYING) * lanes)
    )
    return uniform, varying


def place_buffers(steps: Sequence[Step], ring: Ring, lanes: int) -> int:
    """Set every buffer's offset to the lowest that is free for its lifetime; gives the arena's size."""
    taken: list[tuple[int, int]] = []
    expiring: list[tuple[int, tuple[int, int]]] = []
    total = 0
    for buffer, (birth, death) in _lifetimes(steps).items():
        while expiring and expiring[0][0] < birth:
            taken.remove(heapq.heappop(expiring)[1])
        size, start = sum(region_bytes(buffer, ring, lanes)), 0
        for begin, end in taken:
            if begin - start >= size:
                break
            start = max(start, end)
        buffer.offset = start
        bisect.insort(taken, (start, start + size))
        heapq.heappush(expiring, (death, (start, start + size)))
        total = max(total, start + size)
    return total


def _lifetimes(steps: Sequence[Step]) -> dict[Buffer, list[int]]:
    """The first and last kernel to touch each buffer, in order of birth."""
    lifetimes: dict[Buffer, list[int]] = {}
    clock = itertools.count()

    def visit(block: Sequence[Step]) -> set[Buffer]:
        touched: set[Buffer] = set()
        for step in block:
            now = next(clock)
            if isinstance(step, Repeat):
                used = visit([*filter(None, [step.flag]), *(step.idle or ()), *step.steps])
                # Every step needs what was made before the loop, and what the loop fills row by row.
                lasting = [
                    buffer for buffer in used if lifetimes[buffer][0] <= now or buffer in by_row.get(step, ())
                ]
                end = next(clock)
                for buffer in lasting:
                    lifetimes[buffer] = [min(lifetimes[buffer][0], now), end]
                touched |= used
                continue
            for view in views_in([*operands_of(step), *(extent.limit for extent in step.extents)]):
                if view.buffer.slot is None:
                    lifetimes.setdefault(view.buffer, [now, now])[1] = now
                    touched.add(view.buffer)
                    for loop, _ in view.moving:
                        by_row.setdefault(loop, set()).add(view.buffer)
        return touched

    by_row: dict[Repeat, set[Buffer]] = {}
    visit(steps)
    return dict(sorted(lifetimes.items(), key=lambda item: item[1][0]))
