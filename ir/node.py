"""The one node type. Nodes are immutable and hash-consed, so equal nodes are the same object."""

from __future__ import annotations

import contextlib
import gc
import math
import weakref
from collections.abc import Iterator

from circuitc.ir.errors import Source
from circuitc.ir.ops import LOWERED_OPS, OPS, Attrs, Shape, Type

_ROWS = OPS | LOWERED_OPS
# For each op, its live nodes. An op without attributes is keyed by the operand tuple alone.
_INTERNED: dict[str, dict[tuple, weakref.ref[Node]]] = {op: {} for op in _ROWS}
_MANY_OBJECTS = 100_000


class Node:
    """An op applied to operands. Make one with `make`, or with the helpers in `build`."""

    __slots__ = ("__weakref__", "attrs", "control", "op", "operands", "shape", "source")

    op: str
    operands: tuple[Node, ...]
    attrs: Attrs
    shape: Shape
    control: bool
    source: Source | None  # for error messages only: not part of the node's identity

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def type(self) -> Type:
        return self.shape, self.control

    def __repr__(self) -> str:
        return f"<{self.op}{list(self.attrs) or ''} of shape {self.shape}>"

    def __del__(self, interned: dict[str, dict[tuple, weakref.ref[Node]]] = _INTERNED) -> None:
        table = interned[self.op]
        key = (self.operands, self.attrs) if self.attrs else self.operands
        entry = table.get(key)
        if entry is not None and entry() in (self, None):
            del table[key]


def make(op: str, operands: tuple[Node, ...], attrs: Attrs = (), source: Source | None = None) -> Node:
    """The node for `op` on `operands`, after checking their types."""
    table = _INTERNED[op]
    key = (operands, attrs) if attrs else operands
    entry = table.get(key)
    node = None if entry is None else entry()
    if node is None:
        row = _ROWS[op]
        if row.attributes is not None:
            attrs = row.attributes(*attrs)
        shape, control = row.infer(operands, attrs)
        node = Node()
        node.op = op
        node.operands = operands
        node.attrs = attrs
        node.shape = shape
        node.control = control
        node.source = source
        table[key] = weakref.ref(node)
    elif source is not None:
        node.source = source
    return node


def find(op: str, operands: tuple[Node, ...]) -> Node | None:
    """The node for an op without attributes on `operands`, if there already is one."""
    entry = _INTERNED[op].get(operands)
    return None if entry is None else entry()


def attribute(node: Node, source: Source | None) -> Node:
    """Give `source` to `node`, and to the nodes below it that have none yet."""
    pending = [node] if source is not None else []
    while pending:
        current = pending.pop()
        if current.source is None and current.operands:
            current.source = source
            pending.extend(current.operands)
    return node


@contextlib.contextmanager
def bulk_allocation() -> Iterator[None]:
    """Pause the cycle collector: nodes form no cycles, and scanning millions of them is slow."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            # Thawing puts every object in the oldest generation, which spares two scans of the new ones.
            if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
                gc.freeze()
                gc.unfreeze()
            gc.enable()
