"""The scalar gates that each op stands for, whatever records them: nodes for `flatten`, or a tape."""

import abc
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import IndexRangeError, UnsupportedError, located
from circuitc.ir.node import Node
from circuitc.ir.ops import ELEMENTWISE, Loop

# One recorded scalar, or an array of them with at least one axis.
Entries = Any

INTEGER_OPERATORS: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "floordiv", "mod")},
    "less": operator.lt,
    "equal": operator.eq,
}


class Unroller(abc.ABC):
    """A subclass says what a scalar is, and how a gate of scalars is recorded."""

    dtype: type  # of an array of scalars

    @abc.abstractmethod
    def run(self, circuit: Circuit, arguments: Sequence[Entries]) -> list[Entries]:
        """The entries of each output. For speed, scalar + − × do not go through `RULES`."""

    @abc.abstractmethod
    def constant(self, value: Any, control: bool) -> Entries: ...

    @abc.abstractmethod
    def apply(self, op: str, node: Node, *operands: Entries) -> Entries:
        """An element-wise op on behalf of `node`. The operands broadcast."""

    @abc.abstractmethod
    def softmax(self, node: Node) -> Circuit:
        """A softmax or its logarithm, in other ops."""

    @abc.abstractmethod
    def known(self, index: np.ndarray) -> np.ndarray | None:
        """The integers that these scalars are, unless one of them depends on an input."""

    def gather_by_masks(self, node: Node, source: np.ndarray, index: np.ndarray) -> Entries:
        """For an index that is not known."""
        raise NotImplementedError

    def scatter_by_masks(self, node: Node, updates: np.ndarray, index: np.ndarray) -> Entries:
        raise NotImplementedError

    def array(self, entries: Entries) -> np.ndarray:
        return np.asarray(entries, self.dtype)

    def zeros(self, shape: tuple[int, ...], control: bool) -> np.ndarray:
        return np.full(shape, self.constant(0, control), self.dtype)

    def tree(self, op: str, node: Node, terms: np.ndarray) -> Entries:
        """Join along the first axis, neighbours first, so the depth is logarithmic."""
        if not len(terms):
            return self.zeros(terms.shape[1:], node.control)
        while len(terms) > 1:
            paired = len(terms) // 2 * 2
            joined = self.apply(op, node, terms[0:paired:2], terms[1:paired:2])
            terms = np.concatenate([joined, terms[paired:]])
        return terms[0]


def _table(run: Unroller, node: Node) -> Entries:
    entries = (run.constant(number, node.control) for number in node.attrs.table.array.ravel().tolist())
    return np.fromiter(entries, run.dtype, node.size).reshape(node.shape)


def _reduction(op: str) -> Callable[..., Entries]:
    def rule(run: Unroller, node: Node, entries: Entries) -> Entries:
        moved = np.moveaxis(run.array(entries), node.attrs, range(len(node.attrs)))
        return run.tree(op, node, moved.reshape(math.prod(moved.shape[: len(node.attrs)]), *node.shape))

    return rule


def _contract(run: Unroller, node: Node, *operands: Entries) -> Entries:
    summed = [label for label in node.attrs.left if label not in node.attrs.result]
    order = [*summed, *node.attrs.result]
    aligned = [
        np.expand_dims(
            run.array(entries).transpose([own.index(label) for label in order if label in own]),
            [axis for axis, label in enumerate(order) if label not in own],
        )
        for entries, own in zip(operands, node.attrs)
    ]
    products = run.array(run.apply("mul", node, *aligned))
    return run.tree("add", node, products.reshape(math.prod(products.shape[: len(summed)]), *node.shape))


def checked_positions(node: Node, index: np.ndarray, size: int) -> tuple[np.ndarray, ...]:
    """NumPy's key for the entries that a gather reads, or a scatter adds to."""
    index = np.asarray(index)
    outside = index[(index < 0) | (index >= size)]
    if outside.size:
        raise IndexRangeError(located(node.source, f"index {outside[0]} is outside an axis of length {size}"))
    return (*np.indices(index.shape, sparse=True)[: node.attrs.batch], index)


def _gather(run: Unroller, node: Node, source: np.ndarray, index: Entries) -> Entries:
    positions, batch = run.known(run.array(index)), node.attrs.batch
    if positions is None:
        return run.gather_by_masks(node, source, run.array(index))
    return source[checked_positions(node, positions, source.shape[batch])]


def _scatter(run: Unroller, node: Node, updates: Entries, index: Entries) -> Entries:
    positions, updates = run.known(run.array(index)), run.array(updates)
    if positions is None:
        return run.scatter_by_masks(node, updates, run.array(index))
    checked_positions(node, positions, node.attrs.size)
    arriving: dict[tuple[int, ...], list[Entries]] = {}
    for at, position in np.ndenumerate(positions):
        arriving.setdefault((*at[: node.attrs.batch], position), []).append(updates[(*at, ...)])
    result = run.zeros(node.shape, node.control)
    for target, terms in arriving.items():
        result[target] = run.tree("add", node, np.stack(terms))
    return result


def _scan(run: Unroller, node: Node, *operands: Entries) -> list[Entries]:
    loop: Loop = node.attrs
    end = loop.carries + loop.sequences
    carries = list(operands[: loop.carries])
    results = loop.body.outputs[loop.carries :]
    stacked: list[np.ndarray] = [np.empty((loop.length, *own.shape), run.dtype) for own in results]
    for step in range(loop.length)[:: -1 if loop.reverse else 1]:
        entries = [sequence[step] for sequence in operands[loop.carries : end]]
        outputs = run.run(loop.body, [*carries, *entries, *operands[end:]])
        carries = outputs[: loop.carries]
        for array, result in zip(stacked, outputs[loop.carries :]):
            array[step] = result
    return carries + stacked


def _root(run: Unroller, node: Node, *operands: Entries) -> NoReturn:
    message = "find_root has no form in scalar gates that keeps its derivatives; cc.compile takes it as it is"
    raise UnsupportedError(located(node.source, message))


# (the unroller, a node, the entries of its operands) -> its own entries
RULES: dict[str, Callable[..., Any]] = {
    "const": lambda run, node: run.constant(node.attrs.value, node.control),
    "table": _table,
    **dict.fromkeys(ELEMENTWISE, lambda run, node, *operands: run.apply(node.op, node, *operands)),
    "sum": _reduction("add"),
    "max": _reduction("maximum"),
    "contract": _contract,
    "broadcast": lambda run, node, x: np.broadcast_to(run.array(x), node.shape),
    "reshape": lambda run, node, x: run.array(x).reshape(node.shape),
    "transpose": lambda run, node, x: run.array(x).transpose(node.attrs),
    "slice": lambda run, node, x: x[
        (slice(None),) * node.attrs.axis + (slice(node.attrs.start, node.attrs.stop),)
    ],
    "concat": lambda run, node, *arrays: np.concatenate(arrays, node.attrs.axis),
    "gather": _gather,
    "scatter": _scatter,
    **dict.fromkeys(["softmax", "log_softmax"], lambda run, node, *x: run.run(run.softmax(node), x)[0]),
    "call": lambda run, node, *operands: run.run(node.attrs.body, operands),
    "scan": _scan,
    "root": _root,
    "output": lambda run, node, results: results[node.attrs.position],
}
