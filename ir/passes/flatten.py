"""From tensors, calls and loops to the scalar gates that they stand for."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import IndexRangeError, LimitError, NumericalError, Source, located
from circuitc.ir.measures.gates import ARITHMETIC, count
from circuitc.ir.node import Node, bulk_allocation, make
from circuitc.ir.ops import ELEMENTWISE, Loop
from circuitc.ir.smooth_softmax import SOFTMAXES, body_of
from circuitc.ir.traverse import rebuild

LIMIT = 5_000_000

# A scalar node, or an object array of them with at least one axis.
Entries = Any

_ZERO = build.const(0)
_SCALAR_GATES = ARITHMETIC | {"input", "const"}


def flatten(circuit: Circuit, limit: int = LIMIT) -> Circuit:
    """The same function and signature, with only scalar gates between the inputs and the outputs.

    Refuses at once a circuit that would take more than `limit` scalar values.
    """
    if is_scalar(circuit):
        return circuit
    require_size(circuit, limit, "cc.compile and stats() take it as it is; or raise limit=")
    with bulk_allocation():
        outputs = scalarize(circuit, [picks(node) for node in circuit.inputs])
        return circuit.with_outputs(map(_assembled, outputs, circuit.outputs))


def is_scalar(circuit: Circuit) -> bool:
    """Whether the circuit holds nothing but scalar gates, inputs and constants."""
    return not any(node.shape or node.control or node.op not in _SCALAR_GATES for node in circuit.nodes)


def require_size(circuit: Circuit, limit: int, alternative: str) -> None:
    work = count(circuit).work
    if work > limit:
        raise LimitError(
            f"{circuit.name} flattens to as many as {work:,} scalar values, and the limit is {limit:,}; "
            + alternative
        )


def picks(tensor: Node) -> Entries:
    """The scalar nodes that read each entry of `tensor`."""
    if not tensor.shape:
        return tensor
    row = build.reshape(tensor, (tensor.size,))
    return shaped([build.select(row, 0, position) for position in range(tensor.size)], tensor.shape)


def shaped(entries: Sequence[Node], shape: tuple[int, ...]) -> Entries:
    return np.fromiter(entries, object, len(entries)).reshape(shape)[()]


def listed(entries: Entries) -> list[Node]:
    return [entries] if type(entries) is Node else entries.ravel().tolist()


def _assembled(entries: Entries, like: Node) -> Node:
    if not like.shape:
        return entries
    return build.reshape(build.stack(listed(entries)), like.shape) if like.size else build.full(0, like)


def scalarize(circuit: Circuit, arguments: Sequence[Entries]) -> list[Entries]:
    """The entries of each output, given those of each input. It checks no limit."""
    values: dict[Node, Entries] = dict(zip(circuit.inputs, arguments, strict=True))
    for node in circuit.nodes:
        operands = tuple([values[operand] for operand in node.operands])
        if node.op in ARITHMETIC and not (node.shape or node.control):
            values[node] = rebuild(node, operands)
        elif node.op != "input":
            result = RULES[node.op](node, *operands)
            values[node] = result[()] if isinstance(result, np.ndarray) else result
    return [values[node] for node in circuit.outputs]


_INTEGER_FOLDS: dict[str, Callable[..., int]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "floordiv", "mod")},
    "less": operator.lt,
    "equal": operator.eq,
}


def _gate(op: str, source: Source | None, *operands: Node) -> Node:
    """One scalar gate. Control values that are known are worked out here."""
    first, last = operands[0], operands[-1]
    if last.control and last.op == "const":
        if op == "mask":
            return first if last.attrs.value else build.const(0, first.control)
        if op == "lift":
            return build.const(last.attrs.value)
        if op in ("floordiv", "mod") and last.attrs.value == 0:
            raise NumericalError(located(source, "an index is divided by zero"))
        if first.op == "const":
            value = _INTEGER_FOLDS[op](*(operand.attrs.value for operand in operands))
            return build.const((value + 2**63) % 2**64 - 2**63, control=True)
    # Padding and masks fill tensors with zeros, and adding those is no work.
    if op == "add" and (first is _ZERO or last is _ZERO):
        return last if first is _ZERO else first
    return make(op, operands, (), source)


def _array(entries: Entries) -> np.ndarray:
    return np.asarray(entries, object)


def _apply(op: str, node: Node, *operands: Entries) -> Entries:
    return np.frompyfunc(functools.partial(_gate, op, node.source), len(operands), 1)(*operands)


def _tree(op: str, node: Node, terms: np.ndarray) -> Entries:
    """Join along the first axis, neighbours first, so the depth is logarithmic."""
    if not len(terms):
        return np.full(terms.shape[1:], build.const(0, node.control), object)
    while len(terms) > 1:
        paired = len(terms) // 2 * 2
        terms = np.concatenate([_apply(op, node, terms[0:paired:2], terms[1:paired:2]), terms[paired:]])
    return terms[0]


def _reduction(op: str) -> Callable[[Node, Entries], Entries]:
    def rule(node: Node, entries: Entries) -> Entries:
        moved = np.moveaxis(_array(entries), node.attrs, range(len(node.attrs)))
        return _tree(op, node, moved.reshape(math.prod(moved.shape[: len(node.attrs)]), *node.shape))

    return rule


def _contract(node: Node, *operands: Entries) -> Entries:
    summed = [label for label in node.attrs.left if label not in node.attrs.result]
    order = [*summed, *node.attrs.result]
    aligned = [
        np.expand_dims(
            _array(entries).transpose([own.index(label) for label in order if label in own]),
            [axis for axis, label in enumerate(order) if label not in own],
        )
        for entries, own in zip(operands, node.attrs)
    ]
    products = _array(_apply("mul", node, *aligned))
    return _tree("add", node, products.reshape(math.prod(products.shape[: len(summed)]), *node.shape))


def _choices(node: Node, index: Node, size: int) -> list[tuple[int, Node]]:
    """Each position that `index` may name, with the mask that says whether it does."""
    if index.op == "const" and 0 <= index.attrs.value < size:
        return [(index.attrs.value, build.const(1, control=True))]
    if index.op == "const":
        message = f"index {index.attrs.value} is outside an axis of length {size}"
        raise IndexRangeError(located(node.source, message))
    # Looking the index up in 0, 1, 2, ... keeps the range check, which masks alone would lose.
    checked = make("gather", (build.iota(size), index), (0,), node.source)
    return [(at, make("equal", (checked, build.const(at, control=True)))) for at in range(size)]


def _masked_sum(node: Node, terms: list[tuple[Entries, Node]], shape: tuple[int, ...]) -> Entries:
    stacked = np.empty((len(terms), *shape), object)
    for position, (entries, keep) in enumerate(terms):
        stacked[position] = _apply("mask", node, entries, keep)
    return _tree("add", node, stacked)


def _gather(node: Node, source: np.ndarray, index: Entries) -> Entries:
    (batch,) = node.attrs
    result = np.empty(node.shape, object)
    for at, entry in np.ndenumerate(_array(index)):
        choices = _choices(node, entry, source.shape[batch])
        terms = [(source[(*at[:batch], position)], keep) for position, keep in choices]
        result[at] = terms[0][0] if entry.op == "const" else _masked_sum(node, terms, result.shape[len(at) :])
    return result


def _scatter(node: Node, updates: Entries, index: Entries) -> Entries:
    batch, size = node.attrs
    terms: dict[tuple[int, ...], list[tuple[Entries, Node]]] = {}
    for at, entry in np.ndenumerate(_array(index)):
        for position, keep in _choices(node, entry, size):
            terms.setdefault((*at[:batch], position), []).append((_array(updates)[at], keep))
    result = np.full(node.shape, build.const(0, node.control), object)
    for target, arriving in terms.items():
        result[target] = _masked_sum(node, arriving, node.shape[batch + 1 :])
    return result


def _scan(node: Node, *operands: Entries) -> list[Entries]:
    loop: Loop = node.attrs
    end = loop.carries + loop.sequences
    carries = list(operands[: loop.carries])
    stacked = [np.empty((loop.length, *result.shape), object) for result in loop.body.outputs[loop.carries :]]
    for step in range(loop.length)[:: -1 if loop.reverse else 1]:
        entries = [sequence[step] for sequence in operands[loop.carries : end]]
        outputs = scalarize(loop.body, [*carries, *entries, *operands[end:]])
        carries = outputs[: loop.carries]
        for array, result in zip(stacked, outputs[loop.carries :]):
            array[step] = result
    return carries + stacked


def _table(node: Node) -> Entries:
    return shaped([build.const(n, node.control) for n in node.attrs.table.array.ravel().tolist()], node.shape)


RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["input", "const"], lambda node: node),
    "table": _table,
    **dict.fromkeys(ELEMENTWISE, lambda node, *operands: _apply(node.op, node, *operands)),
    "sum": _reduction("add"),
    "max": _reduction("maximum"),
    "contract": _contract,
    "broadcast": lambda node, x: np.broadcast_to(_array(x), node.shape),
    "reshape": lambda node, x: _array(x).reshape(node.shape),
    "transpose": lambda node, x: _array(x).transpose(node.attrs),
    "slice": lambda node, x: x[
        (slice(None),) * node.attrs.axis + (slice(node.attrs.start, node.attrs.stop),)
    ],
    "concat": lambda node, *arrays: np.concatenate(arrays, node.attrs.axis),
    "gather": _gather,
    "scatter": _scatter,
    **dict.fromkeys(SOFTMAXES, lambda node, *operands: scalarize(body_of(node), operands)[0]),
    "call": lambda node, *operands: scalarize(node.attrs.body, operands),
    "scan": _scan,
    "output": lambda node, results: results[node.attrs.position],
}
