"""From tensors, calls and loops to the scalar gates that they stand for."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import LimitError, NumericalError, Source, located
from circuitc.ir.measures.gates import ARITHMETIC, count
from circuitc.ir.node import Node, bulk_allocation, make
from circuitc.ir.passes.scalars import INTEGER_OPERATORS, RULES, Entries, Unroller, checked_positions
from circuitc.ir.smooth_softmax import body_of
from circuitc.ir.traverse import rebuild

LIMIT = 5_000_000

_ZERO = build.const(0)
_SCALAR_GATES = ARITHMETIC | {"input", "const"}


def flatten(circuit: Circuit, limit: int = LIMIT) -> Circuit:
    """The same function and signature, with only scalar gates between the inputs and the outputs.

    Parameters
    ----------
    circuit : Circuit
    limit : int
        A circuit that would take more scalar values than this is refused at once.

    Returns
    -------
    Circuit
        Tensor ops, calls and loops are unrolled, and sums become balanced trees.

    Examples
    --------
    >>> cc.flatten(cc.trace(lambda v: v @ v, v=(3,))).stats().gates
    5
    """
    if is_scalar(circuit):
        return circuit
    require_size(circuit, limit, "cc.compile and stats() take it as it is; or raise limit=")
    with bulk_allocation():
        outputs = scalarize(circuit, [picks(node) for node in circuit.inputs])
        return circuit.with_outputs(map(assembled, outputs, circuit.outputs))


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


def assembled(entries: Entries, like: Node) -> Node:
    if not like.shape:
        return entries
    return build.reshape(build.stack(listed(entries)), like.shape) if like.size else build.full(0, like)


def scalarize(circuit: Circuit, arguments: Sequence[Entries]) -> list[Entries]:
    """The entries of each output, given those of each input. It checks no limit."""
    return _Nodes().run(circuit, arguments)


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
            value = INTEGER_OPERATORS[op](*(operand.attrs.value for operand in operands))
            return build.const((value + 2**63) % 2**64 - 2**63, control=True)
    # Padding and masks fill tensors with zeros, and adding those is no work.
    if op == "add" and (first is _ZERO or last is _ZERO):
        return last if first is _ZERO else first
    return make(op, operands, (), source)


class _Nodes(Unroller):
    dtype = object

    def run(self, circuit: Circuit, arguments: Sequence[Entries]) -> list[Entries]:
        values: dict[Node, Entries] = dict(zip(circuit.inputs, arguments, strict=True))
        for node in circuit.nodes:
            operands = tuple([values[operand] for operand in node.operands])
            if node.op in ARITHMETIC and not (node.shape or node.control):
                values[node] = rebuild(node, operands)
            elif node.op != "input":
                result = RULES[node.op](self, node, *operands)
                values[node] = result[()] if isinstance(result, np.ndarray) else result
        return [values[node] for node in circuit.outputs]

    def constant(self, value: Any, control: bool) -> Node:
        return build.const(value, control)

    def apply(self, op: str, node: Node, *operands: Entries) -> Entries:
        return np.frompyfunc(functools.partial(_gate, op, node.source), len(operands), 1)(*operands)

    def softmax(self, node: Node) -> Circuit:
        return body_of(node)

    def known(self, index: np.ndarray) -> np.ndarray | None:
        if any(entry.op != "const" for entry in index.flat):
            return None
        return np.array([entry.attrs.value for entry in index.flat], np.int64).reshape(index.shape)

    def gather_by_masks(self, node: Node, source: np.ndarray, index: np.ndarray) -> Entries:
        batch, result = node.attrs.batch, np.empty(node.shape, object)
        for at, entry in np.ndenumerate(index):
            choices = _choices(node, entry, source.shape[batch])
            terms = [(source[(*at[:batch], position)], keep) for position, keep in choices]
            result[at] = self._masked_sum(node, terms, result.shape[len(at) :])
        return result

    def scatter_by_masks(self, node: Node, updates: np.ndarray, index: np.ndarray) -> Entries:
        batch, size = node.attrs
        terms: dict[tuple[int, ...], list[tuple[Entries, Node]]] = {}
        for at, entry in np.ndenumerate(index):
            for position, keep in _choices(node, entry, size):
                terms.setdefault((*at[:batch], position), []).append((updates[at], keep))
        result = self.zeros(node.shape, node.control)
        for target, arriving in terms.items():
            result[target] = self._masked_sum(node, arriving, node.shape[batch + 1 :])
        return result

    def _masked_sum(self, node: Node, terms: list[tuple[Entries, Node]], shape: tuple[int, ...]) -> Entries:
        stacked = np.empty((len(terms), *shape), object)
        for position, (entries, keep) in enumerate(terms):
            stacked[position] = self.apply("mask", node, entries, keep)
        return self.tree("add", node, stacked)


def _choices(node: Node, index: Node, size: int) -> list[tuple[int, Node]]:
    """Each position that `index` may name, with the mask that says whether it does."""
    if index.op == "const":
        checked_positions(node, np.array(index.attrs.value), size)
        return [(index.attrs.value, build.const(1, control=True))]
    # Looking the index up in 0, 1, 2, ... keeps the range check, which masks alone would lose.
    checked = make("gather", (build.iota(size), index), (0,), node.source)
    return [(at, make("equal", (checked, build.const(at, control=True)))) for at in range(size)]
