"""Which entries of the inputs each entry of the outputs has a slope by, from the graph alone.

A ring value is followed as an array of numbers, each of which names a set of input entries, with 0 for the
empty set. A control value is followed as itself, or as None where an input decides it.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import LimitError
from circuitc.ir.node import Node
from circuitc.ir.ops import ELEMENTWISE, NESTED, VIEWS, Loop
from circuitc.ir.passes.pullbacks import has_slope
from circuitc.ir.passes.scalars import checked_positions

MOST_ENTRIES = 50_000_000

Followed = Any  # an array of set numbers, an array of integers, or None

_MOVES = VIEWS | {"concat"}
# What `_Follower` has a case for, beside the element-wise ops.
FOLLOWED = _MOVES | {
    "const",
    "table",
    "sum",
    "max",
    "softmax",
    "log_softmax",
    "contract",
    "gather",
    "scatter",
}
_INTEGER_OPS = {"sub": "subtract", "mul": "multiply", "neg": "negative", "floordiv": "floor_divide"}


def dependencies(circuit: Circuit, variables: Sequence[Node]) -> list[list[int]]:
    """For each entry of the outputs in turn, the entries of `variables` that it may depend on, ascending."""
    follower = _Follower()
    numbered = dict(zip(variables, follower.fresh(variables)))
    arguments = [numbered.get(node, _nothing(node)) for node in circuit.inputs]
    with np.errstate(all="ignore"):
        numbers = _joined(follower.run(circuit, arguments))
    count = sum(len(follower.sets[number]) for number in numbers)
    if count > MOST_ENTRIES:
        raise LimitError(
            f"the derivative of {circuit.name} has {count:,} entries that may not be zero, and the limit is "
            f"{MOST_ENTRIES:,}; cc.hvp and cc.value_and_grad give products with it"
        )
    return [sorted(follower.sets[number]) for number in numbers]


def _nothing(node: Node) -> Followed:
    return None if node.control else np.broadcast_to(0, node.shape)


def _joined(arrays: Iterable[np.ndarray]) -> list[int]:
    return [number for array in arrays for number in np.ravel(array).tolist()]


def _moved(node: Node, *arrays: Followed) -> np.ndarray:
    match node.op:
        case "broadcast":
            return np.broadcast_to(arrays[0], node.shape)
        case "reshape":
            return np.reshape(arrays[0], node.shape)
        case "transpose":
            return np.transpose(arrays[0], node.attrs)
        case "slice":
            return arrays[0][(slice(None),) * node.attrs.axis + (slice(node.attrs.start, node.attrs.stop),)]
    return np.concatenate(arrays, node.attrs.axis)


def _nonzero(node: Node) -> np.ndarray | None:
    """Where a constant, or a view of one, is not zero. None if it is not a constant, or has no zeros."""
    if node.op in VIEWS:
        inner = _nonzero(node.operands[0])
        return None if inner is None else _moved(node, inner)
    if node.op not in ("const", "table"):
        return None
    nonzero = np.asarray(np.not_equal(node.attrs.value if node.op == "const" else node.attrs.table.array, 0))
    return None if nonzero.all() else nonzero


class _Follower:
    def __init__(self) -> None:
        self.sets: list[frozenset[int]] = [frozenset()]
        self._numbers = {self.sets[0]: 0}
        self._held = 0
        self.union = functools.cache(self._union)
        self._summary = functools.cache(self._summarise)
        self._merged: dict[tuple[bytes, bytes], np.ndarray] = {}

    def _number(self, entries: frozenset[int]) -> int:
        number = self._numbers.setdefault(entries, len(self.sets))
        if number == len(self.sets):
            self.sets.append(entries)
            self._held += len(entries)
            if self._held > MOST_ENTRIES:
                raise LimitError(
                    f"the values on the way depend on more than {MOST_ENTRIES:,} entries in all, so this "
                    "derivative is not sparse; cc.hvp and cc.value_and_grad give products with it"
                )
        return number

    def _union(self, *numbers: int) -> int:
        return self._number(frozenset().union(*(self.sets[number] for number in set(numbers))))

    def fresh(self, nodes: Sequence[Node]) -> list[np.ndarray]:
        """Each entry depends on itself alone. They are numbered through all of `nodes`."""
        counter = itertools.count()
        return [
            np.array([self._number(frozenset([next(counter)])) for _ in range(node.size)], int).reshape(
                node.shape
            )
            for node in nodes
        ]

    def merge(self, first: Followed, second: Followed) -> Followed:
        """Entry by entry. A vectorised formula meets the same few pairs of arrays again and again."""
        if not np.ndim(first):
            return self.union(int(first), int(second))
        key = first.tobytes(), second.tobytes()
        if key not in self._merged:
            self._merged[key] = np.array(list(map(self.union, _joined([first]), _joined([second]))), int)
        return self._merged[key].reshape(first.shape)

    def reduce(self, numbers: np.ndarray, axes: Sequence[int]) -> np.ndarray:
        """The axes stay, with length 1."""
        shape = [1 if axis in axes else size for axis, size in enumerate(numbers.shape)]
        terms = math.prod(numbers.shape[axis] for axis in axes)
        rows = np.moveaxis(numbers, axes, range(-len(axes), 0)).reshape(math.prod(shape), terms)
        return np.array([self.union(*set(row)) for row in rows.tolist()], int).reshape(shape)

    def run(self, circuit: Circuit, arguments: Sequence[Followed]) -> list[Followed]:
        values: dict[Node, Any] = dict(zip(circuit.inputs, arguments))
        for node in circuit.nodes:
            operands = [values[operand] for operand in node.operands]
            if node.op == "root":  # any unknown may follow whatever any of its equations reads
                residuals = self._call(node.attrs.body, operands)[0]
                values[node] = [
                    np.broadcast_to(self.reduce(residuals, [residuals.ndim - 1]), residuals.shape)
                ]
            elif node.op in NESTED:
                values[node] = (
                    self._scan(node.attrs, operands)
                    if node.op == "scan"
                    else self._call(node.attrs.body, operands)
                )
            elif node.op == "output":
                values[node] = operands[0][node.attrs.position]
            elif node.op != "input":
                values[node] = _control(node, operands) if node.control else self._ring(node, operands)
        return [values[node] for node in circuit.outputs]

    def _ring(self, node: Node, operands: list[Followed]) -> Followed:
        assert node.op in FOLLOWED or node.op in ELEMENTWISE
        match node.op:
            case "const" | "table" | "lift":
                return _nothing(node)
            case op if op in _MOVES:
                return _moved(node, *operands)
            case "mask":
                return operands[0] if operands[1] is None else np.where(operands[1], operands[0], 0)
            case "sum" | "max":
                return self.reduce(operands[0], node.attrs).reshape(node.shape)
            case "softmax" | "log_softmax":
                keep = operands[1] if len(operands) == 2 and operands[1] is not None else np.ones(node.shape)
                return np.where(keep, self.reduce(np.where(keep, operands[0], 0), [len(node.shape) - 1]), 0)
            case "contract":
                return self.merge(*(self._factor(node, own, operands[own]) for own in (0, 1)))
            case "gather":
                return self._gather(node, *operands)
            case "scatter":
                return self._scatter(node, *operands)
        sloped = [numbers for position, numbers in enumerate(operands) if has_slope(node, position)]
        result = functools.reduce(self.merge, sloped) if sloped else _nothing(node)
        for nonzero in map(_nonzero, node.operands) if node.op == "mul" else ():
            result = result if nonzero is None else np.where(nonzero, result, 0)
        return result

    def _factor(self, node: Node, position: int, numbers: np.ndarray) -> np.ndarray:
        """What a contraction takes from one operand. A constant partner's zeros cut terms out.

        In a very large product they are not looked at, and the pattern is only larger than it must be.
        """
        own, partner, kept = node.attrs[position], node.attrs[1 - position], node.attrs.result
        order = [*kept, *(label for label in own if label not in kept)]

        def aligned(array: np.ndarray, labels: Sequence[int]) -> np.ndarray:
            ordered = np.transpose(array, [labels.index(label) for label in order if label in labels])
            return np.expand_dims(ordered, [axis for axis, label in enumerate(order) if label not in labels])

        terms, nonzero = aligned(numbers, own), _nonzero(node.operands[1 - position])
        if nonzero is not None and node.size * math.prod(terms.shape[len(kept) :]) <= MOST_ENTRIES:
            terms = np.where(aligned(nonzero, partner), terms, 0)
        totals = self.reduce(terms, range(len(kept), len(order)))
        return np.broadcast_to(totals.reshape(totals.shape[: len(kept)]), node.shape)

    def _gather(self, node: Node, source: np.ndarray, index: Followed) -> np.ndarray:
        if index is None:
            source, index = self.reduce(source, [node.attrs.batch]), np.zeros(node.operands[1].shape, int)
        return source[checked_positions(node, index, source.shape[node.attrs.batch])]

    def _scatter(self, node: Node, updates: Followed, index: Followed) -> np.ndarray:
        batch, rank = node.attrs.batch, len(node.operands[1].shape)
        if index is None:
            anywhere = self.reduce(np.asarray(updates), range(batch, rank))
            return np.broadcast_to(
                anywhere.reshape(*node.shape[:batch], 1, *node.shape[batch + 1 :]), node.shape
            )
        places = np.arange(node.size).reshape(node.shape)[checked_positions(node, index, node.attrs.size)]
        arriving: list[set[int]] = [set() for _ in range(node.size)]
        for place, number in zip(_joined([places]), _joined([updates])):
            arriving[place].add(number)
        return np.array([self.union(*numbers) for numbers in arriving], int).reshape(node.shape)

    def _summarise(self, body: Circuit) -> list[Followed]:
        """The body's outputs in terms of its own inputs, whatever its indices are."""
        fresh = iter(self.fresh([node for node in body.inputs if not node.control]))
        return self.run(body, [None if node.control else next(fresh) for node in body.inputs])

    def _call(self, body: Circuit, arguments: Sequence[Followed]) -> list[Followed]:
        if any(node.control and known is not None for node, known in zip(body.inputs, arguments)):
            return self.run(body, arguments)
        given = _joined(numbers for numbers in arguments if numbers is not None)

        def substituted(local: np.ndarray) -> np.ndarray:
            numbers = [self.union(*{given[entry] for entry in self.sets[own]}) for own in _joined([local])]
            return np.array(numbers, int).reshape(np.shape(local))

        return [
            own if node.control else substituted(own) for node, own in zip(body.outputs, self._summary(body))
        ]

    def _scan(self, loop: Loop, operands: Sequence[Followed]) -> list[Followed]:
        end = loop.carries + loop.sequences
        carries, steps = list(operands[: loop.carries]), []
        for step in range(loop.length)[:: -1 if loop.reverse else 1]:
            entries = [None if own is None else own[step] for own in operands[loop.carries : end]]
            outputs = self._call(loop.body, [*carries, *entries, *operands[end:]])
            if len(outputs) == end == loop.carries and all(map(np.array_equal, carries, outputs)):
                break  # no later step can change anything
            carries = outputs[: loop.carries]
            steps.append(outputs[loop.carries :])
        stacked = [
            [results[position] for results in steps[:: -1 if loop.reverse else 1]]
            for position in range(len(loop.body.outputs) - loop.carries)
        ]
        return carries + [
            None
            if any(row is None for row in rows)
            else np.array(rows, int).reshape(loop.length, *node.shape)
            for rows, node in zip(stacked, loop.body.outputs[loop.carries :])
        ]


def _control(node: Node, operands: list[Followed]) -> Followed:
    if any(operand is None for operand in operands):
        return None
    match node.op:
        case "const" | "table":
            return np.asarray(node.attrs.value if node.op == "const" else node.attrs.table.array)
        case op if op in _MOVES:
            return _moved(node, *operands)
        case "mask":
            return np.where(operands[1], operands[0], 0)
        case "sum":
            return np.sum(operands[0], tuple(node.attrs))
        case "gather":
            return operands[0][checked_positions(node, operands[1], operands[0].shape[node.attrs.batch])]
        case "scatter":
            totals = np.zeros(node.shape, int)
            np.add.at(totals, checked_positions(node, operands[1], node.attrs.size), operands[0])
            return totals
    return np.asarray(getattr(np, _INTEGER_OPS.get(node.op, node.op))(*operands), int)
