"""Writing into traced arrays, as seen through other names and views.

Nodes never change. A write gives the array a new node, and works out again the node of each view that is
still in use. Where NumPy might have made either a view or a copy, the other array can no longer be read.
"""

from __future__ import annotations

import contextlib
import contextvars
import warnings
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from circuitc.ir.errors import TraceError
from circuitc.ir.node import Node


@dataclass(eq=False)
class Scope:
    """A trace, or the body of a loop or of a map within one."""

    # Each array of objects that stands where NumPy would have given the array itself, with its entries.
    aliases: list[tuple[Shared, Node, np.ndarray, np.ndarray]] = field(default_factory=list)


_scope: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("scope", default=None)


@contextlib.contextmanager
def scope() -> Iterator[None]:
    """Within the block, only arrays that were made in it can be written."""
    own = Scope()
    token = _scope.set(own)
    try:
        yield
    finally:
        _scope.reset(token)
    for array, node, objects, entries in own.aliases:
        if array.current is not node or any(a is not b for a, b in zip(objects.flat, entries.flat)):
            warnings.warn(
                "numpy.asarray made a copy of a traced value, and one of the two was then changed, which "
                "the other did not see; cc.asarray gives the value itself, and numpy.array a copy",
                stacklevel=4,
            )
            break


class Move(NamedTuple):
    """From an array to a view of it, and from the two back to the array."""

    read: Callable[[Node], Node]
    write: Callable[[Node, Node], Node]


@dataclass(eq=False)
class _Memory:
    node: Node
    scope: Scope | None
    family: list[weakref.ref[Shared]]  # the arrays that are, or may be, views of it
    is_read_only: bool = False  # NumPy would refuse a write, so one reaches no other array


class Origin(NamedTuple):
    """Of a row that a traced index picked."""

    array: Shared
    key: object
    node: Node  # the array's, at that time


class Shared:
    """Holds a node, which a write replaces."""

    __slots__ = ("__weakref__", "_memory", "_moves", "_origin", "_scope", "is_dense", "node")

    def __init__(self, node: Node) -> None:
        self.node = node
        self.is_dense = node.op == "input"  # whether NumPy would surely hold it row after row
        self._scope = _scope.get()
        self._memory: _Memory | None = None
        self._moves: tuple[Move, ...] = ()
        self._origin: Origin | None = None

    @property
    def current(self) -> Node | None:
        """None if a write may or may not have reached it."""
        with contextlib.suppress(AttributeError):
            return object.__getattribute__(self, "node")
        return None

    def _own_memory(self) -> _Memory:
        if self._memory is None:
            self._memory = _Memory(self.node, self._scope, [weakref.ref(self)])
        return self._memory

    def _share(self, view: Shared, move: Move | None, is_read_only: bool = False) -> None:
        """Without a move, it is not known whether `view` is one."""
        memory = self._own_memory()
        view._memory = memory if move else _Memory(view.node, view._scope, memory.family, is_read_only)
        view._moves = (*self._moves, move) if move else ()
        if len(memory.family) % 256 == 255:
            memory.family[:] = [own for own in memory.family if own() is not None]
        memory.family.append(weakref.ref(view))

    def _note_alias(self, objects: np.ndarray) -> None:
        if (own := _scope.get()) and self.node.shape:
            own.aliases.append((self, self.node, objects, objects.copy()))

    def _restore(self, key: object, row: Shared) -> None:
        """`x[i] += v` ends by writing the row back, so it no longer matters whether that was a view."""
        if (origin := row._origin) and origin.array is self and origin.key is key and row.current is not None:
            self.node = origin.node

    def _forget(self) -> None:
        """A write may have reached it, and so the arrays that share its memory."""
        memory = self._own_memory()
        for array in [own() for own in memory.family]:
            if array is not None and array.current is not None:
                del array.node

    def _write(self, node: Node) -> None:
        memory = self._own_memory()
        if memory.scope is not _scope.get():
            raise TraceError(
                "this array was made outside the loop, map or function that changes it, whose body is traced "
                "only once; carry it through the loop, pass it as an argument, or change a copy()"
            )
        stages = [memory.node]
        for move in self._moves[:-1]:
            stages.append(move.read(stages[-1]))
        whole = node
        for move, stage in reversed(list(zip(self._moves, stages))):
            whole = move.write(stage, whole)
        memory.node = whole
        memory.family[:] = [own for own in memory.family if own() is not None]
        for array in [own() for own in memory.family]:
            if array is None or array.current is None:
                continue
            if array._memory is not memory:
                if not memory.is_read_only:
                    del array.node
                continue
            array.node = whole
            for move in array._moves:
                array.node = move.read(array.node)
        self.node = node


UNREADABLE = (
    "an array was changed that may share memory with this one: NumPy makes a view or a copy here, depending "
    "on the layout; take a copy() of one of them, or make this one again after the change"
)
