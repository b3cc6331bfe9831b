"""Finds the entries of index inputs that are used as indices unchanged, to check them before a run."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import IndexRangeError, Source, located
from circuitc.ir.node import Node
from circuitc.ir.ops import NESTED, Loop

_LARGEST = 2**24  # larger indices are left to the checks in the running code

# An input's position, and for each step of the enclosing loops, which of its entries a node holds.
Origin = tuple[int, np.ndarray]


class Bound(NamedTuple):
    argument: int
    entries: np.ndarray
    length: int
    source: Source | None


def _broadcast(node: Node, entries: np.ndarray) -> np.ndarray:
    added = range(1, len(node.shape) + 2 - entries.ndim)
    return np.broadcast_to(np.expand_dims(entries, tuple(added)), (len(entries), *node.shape))


_VIEWS: dict[str, Callable[[Node, np.ndarray], np.ndarray]] = {
    "broadcast": _broadcast,
    "reshape": lambda node, entries: entries.reshape(len(entries), *node.shape),
    "transpose": lambda node, entries: entries.transpose(0, *(axis + 1 for axis in node.attrs)),
    "slice": lambda node, entries: entries[
        (slice(None),) * (node.attrs.axis + 1) + (slice(node.attrs.start, node.attrs.stop),)
    ],
}


def find_bounds(circuit: Circuit) -> list[Bound]:
    origins = {
        node: (position, np.arange(node.size).reshape(1, *node.shape))
        for position, node in enumerate(circuit.inputs)
        if node.control and 0 < node.size <= _LARGEST
    }
    pending = [(circuit, origins)]
    bounds: dict[tuple[int, int, bytes], Bound] = {}
    for body, known in pending:
        for node in body.nodes if known else ():
            if node.op in _VIEWS and node.operands[0] in known:
                argument, entries = known[node.operands[0]]
                if 0 < len(entries) * node.size <= _LARGEST:
                    known[node] = argument, _VIEWS[node.op](node, entries)
            elif node.op in ("gather", "scatter") and node.operands[1] in known:
                argument, entries = known[node.operands[1]]
                length = node.operands[0].shape[node.attrs.batch] if node.op == "gather" else node.attrs.size
                bound = Bound(argument, np.unique(entries), length, circuit.line_of(node))
                bounds.setdefault((argument, length, bound.entries.tobytes()), bound)
            elif node.op in NESTED:
                pending.append((node.attrs.body, dict(_passed_in(node, known))))
    return list(bounds.values())


def _passed_in(node: Node, known: dict[Node, Origin]) -> Iterator[tuple[Node, Origin]]:
    loop = node.attrs if node.op == "scan" else Loop(node.attrs.body, 0, 0, 1, False)
    for position, (inner, outer) in enumerate(zip(loop.body.inputs, node.operands)):
        if outer in known and position >= loop.carries and loop.length:
            argument, entries = known[outer]
            yield inner, (argument, entries.reshape(-1, *inner.shape))


def check_bounds(bounds: Sequence[Bound], circuit: Circuit, arguments: Sequence[np.ndarray]) -> None:
    for argument, entries, length, source in bounds:
        node = circuit.inputs[argument]
        used = arguments[argument].reshape(-1, node.size)[:, entries]
        outside = used[(used < 0) | (used >= length)]
        if outside.size:
            message = (
                f"argument {node.attrs.name!r} holds index {outside[0]}, outside an axis of length {length}"
            )
            raise IndexRangeError(located(source, message))
