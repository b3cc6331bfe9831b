"""Finds where padding can be skipped, so that work follows a sequence's true length.

A mask such as `arange(n) < length` makes a value zero past `length` on one axis. That *support*
flows forwards through products and sums. A reduction then reads its operands only up to the length,
and that *demand* flows backwards to everything that feeds it.
"""

import math
from collections.abc import Iterable

import numpy as np

from circuitc.backends.kernels.lower import is_elementwise, sources
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.ops import VIEWS
from circuitc.ir.passes.packing import bounds_of

# For some axes, the scalar control node that bounds the index on that axis.
Limits = dict[int, Node]

OPAQUE = frozenset({"scan", "concat", "solve"})  # they read their operands whole
MOVING = VIEWS | {"sum", "max", "contract", "gather", "scatter"}  # `shared_axes` has a case for each


class Lengths:
    def __init__(self, circuit: Circuit) -> None:
        self._bounds = bounds_of(circuit)
        self.support: dict[Node, Limits] = {}  # the value is zero outside these
        self.demand: dict[Node, Limits] = {
            node: {} for node in circuit.outputs
        }  # and never read outside these
        for node in circuit.nodes:
            self.support[node] = self._support(node)
        for node in reversed(circuit.nodes):
            if node.op == "call":
                continue
            for position, operand in enumerate(sources(node)):
                wanted = {} if operand.control else self._demanded(node, position)
                self.demand[operand] = _common([self.demand.get(operand, wanted), wanted])
        for node in circuit.nodes if self._bounds else ():
            if not node.control and node.op != "call":
                self.demand[node] = self.demand[node] | self._bounded(node)

    def _bounded(self, node: Node) -> Limits:
        return {axis: self._bounds[size] for axis, size in enumerate(node.shape) if size in self._bounds}

    def computed(self, node: Node) -> Limits:
        """The part of `node` that is worked out. The rest of its demand is filled with zeros."""
        return {} if node.control else self.support[node] | self.demand[node]

    def reduced(self, node: Node) -> Limits:
        """Limits on the terms of a reduction: by operand axis for sum and scatter, by label for contract."""
        if node.op == "contract":
            return {
                labels[axis]: limit
                for operand, labels in zip(node.operands, node.attrs)
                for axis, limit in (self.support[operand] | self._bounded(operand)).items()
                if labels[axis] not in node.attrs.result
            }
        if node.op not in ("sum", "scatter"):
            return {}
        kept = shared_axes(node, 0)
        limits = self.support[node.operands[0]] | self._bounded(node.operands[0])
        return {axis: limit for axis, limit in limits.items() if axis not in kept}

    def _support(self, node: Node) -> Limits:
        if node.op == "less":
            axis, bound = _counting_axis(node.operands[0]), node.operands[1]
            while bound.op == "broadcast":
                bound = bound.operands[0]
            return {axis: bound} if axis is not None and bound.shape == () else {}
        if node.op in ("add", "sub"):
            return _common(self.support[operand] for operand in node.operands)
        if node.op in ("mul", "mask", "contract"):
            return self._inherited(node, 0) | self._inherited(node, 1)
        if node.op in VIEWS or node.op in ("neg", "lift", "sum", "gather", "scatter"):
            return self._inherited(node, 0)
        return {}

    def _inherited(self, node: Node, position: int) -> Limits:
        limits = self.support[node.operands[position]]
        axes = shared_axes(node, position) if limits else {}
        return {axes[axis]: limit for axis, limit in limits.items() if axis in axes}

    def _demanded(self, node: Node, position: int) -> Limits:
        if node.op in OPAQUE or (node.op == "output" and not is_elementwise(node)):
            return {}
        own = self.demand[node] if node.op in VIEWS else self.computed(node)
        limits = {axis: own[target] for axis, target in shared_axes(node, position).items() if target in own}
        reduced = self.reduced(node)
        if node.op == "contract":
            reduced = {
                axis: reduced[label] for axis, label in enumerate(node.attrs[position]) if label in reduced
            }
        return limits | reduced


def _common(all_limits: Iterable[Limits]) -> Limits:
    first, *others = all_limits
    return {axis: limit for axis, limit in first.items() if all(other.get(axis) is limit for other in others)}


def is_counting(node: Node) -> bool:
    """Whether `node` is the table 0, 1, 2, ..."""
    is_vector = node.op == "table" and node.control and len(node.shape) == 1
    return is_vector and np.array_equal(node.attrs.table.array, np.arange(node.size))


def _counting_axis(node: Node) -> int | None:
    """The axis along which `node` holds each entry's own position, if there is one."""
    views = []
    while node.op in VIEWS:
        views.append(node)
        node = node.operands[0]
    axis = 0 if is_counting(node) else None
    for view in reversed(views):
        axis = None if axis is None else shared_axes(view, 0).get(axis)
    return axis


def shared_axes(node: Node, position: int) -> dict[int, int]:
    """For each axis of an operand whose index passes unchanged into the result, the result's axis."""
    old, new = sources(node)[position].shape, node.shape
    every = range(len(old))
    match node.op if node.op in MOVING else None:
        case "broadcast":
            added = len(new) - len(old)
            return {axis: axis + added for axis in every if old[axis] == new[axis + added]}
        case "reshape":
            starts = {(math.prod(new[:axis]), size): axis for axis, size in enumerate(new) if size > 1}
            keys = {axis: (math.prod(old[:axis]), old[axis]) for axis in every}
            return {axis: starts[key] for axis, key in keys.items() if key in starts}
        case "transpose":
            return {axis: node.attrs.index(axis) for axis in every}
        case "slice":
            return {axis: axis for axis in every if axis != node.attrs.axis or node.attrs.start == 0}
        case "sum" | "max":
            return {axis: target for target, axis in enumerate(n for n in every if n not in node.attrs)}
        case "contract":
            result = node.attrs.result
            return {
                axis: result.index(label)
                for axis, label in enumerate(node.attrs[position])
                if label in result
            }
        case "gather" | "scatter":
            batch, rank = node.attrs.batch, len(node.operands[1].shape)
            trailing = range(batch + 1 if node.op == "gather" else rank, len(old))
            return {axis: axis for axis in range(batch)} | {
                axis: axis + len(new) - len(old) for axis in trailing
            }
    return {axis: axis for axis in every}
