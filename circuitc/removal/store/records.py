"""The rows on disk, in blocks that are numbered from 0. A request writes again the blocks that it touches."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from circuitc.removal.model.problem import Examples
from circuitc.removal.solving.pieces import ENTRIES_AT_ONCE, Pieces
from circuitc.removal.store.blocks import Block, joined, widened
from circuitc.removal.store.database import DamageError, Database

_BLOCK_ENTRIES = 1 << 15


class Records:
    """A row's place is its position when the rows were last read. It keeps that while others come and go."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._blocks = np.zeros(0, np.int32)  # the number of each place's block

    def read(self, width: int, is_sparse: bool, count: int) -> Examples:
        """The rows, of which there must be `count`. Their features are read only when they are asked for."""
        ids: list[str] = []
        targets, weights, sizes, entries = [], [], [], 0
        for block in self._all():
            ids += block.ids
            targets.append(widened(block.targets).copy())
            weights.append(widened(block.weights).copy())
            sizes.append(len(block.ids))
            entries += len(block.values)
        if len(ids) != count:
            raise DamageError(self.database.path, f"it holds {len(ids)} rows, and should hold {count}")
        self._blocks = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)

        def pieces() -> Iterator[Any]:
            blocks = (block for block in self._all() if block.ids)
            while batch := list(itertools.islice(blocks, ENTRIES_AT_ONCE // _BLOCK_ENTRIES)):
                yield joined(batch).matrix(width, is_sparse)

        features = Pieces((count, width), entries, is_sparse, pieces)
        return Examples(features, np.concatenate(targets), ids, np.concatenate(weights))

    def append(self, examples: Examples) -> None:
        """The last block is filled up first, so that rows which come one by one take no more room."""
        first = max(self._count() - 1, 0)
        last = [self._get(first)] if self._count() else []
        numbers = self._write(first, itertools.chain(last, Block.all_of(examples)))
        self._blocks = np.concatenate([self._blocks, numbers[len(numbers) - len(examples.ids) :]])

    def delete(self, ids: Sequence[str], places: np.ndarray) -> None:
        for number in np.unique(self._blocks[places]).tolist():
            self.database.put("blocks", number, self._get(number).without(set(ids)).as_bytes())

    def retarget(self, targets: np.ndarray) -> None:
        """Give the rows other targets, in the order in which they lie."""
        end = 0
        for number, block in enumerate(self._all()):
            own = targets[end : (end := end + len(block.ids))].astype(float)
            self.database.put("blocks", number, block._replace(targets=own).as_bytes())

    def rewrite(self) -> None:
        """Pack the blocks as a fit would. A short one tells a removed row's size and rank."""
        contents = [self.database.get("blocks", number) for number in reversed(range(self._count()))]
        self.database.renew("blocks")
        self._write(0, (Block.from_bytes(contents.pop()) for _ in range(len(contents))))

    def _write(self, first: int, blocks: Iterable[Block]) -> np.ndarray:
        """Give the number of each row's block."""
        sizes = []
        for number, block in enumerate(_packed(blocks), first):
            self.database.put("blocks", number, block.as_bytes())
            sizes.append(len(block.ids))
        return np.repeat(first + np.arange(len(sizes), dtype=np.int32), sizes)

    def _count(self) -> int:
        return self.database.value("SELECT coalesce(max(number) + 1, 0) FROM blocks")

    def _get(self, number: int) -> Block:
        return Block.from_bytes(self.database.get("blocks", number))

    def _all(self) -> Iterator[Block]:
        return map(self._get, range(self._count()))


def _packed(blocks: Iterable[Block]) -> Iterator[Block]:
    """Where a block ends depends on the rows alone, and not on how they came."""
    rest: list[Block] = []
    for block in blocks:
        if block.ids:
            *whole, last = joined([*rest, block]).cut(_BLOCK_ENTRIES)
            yield from whole
            rest = [last]
    yield from rest
