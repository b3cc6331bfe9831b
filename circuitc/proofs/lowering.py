"""From a circuit to constraints: tensors, calls and loops are walked one scalar at a time."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from circuitc.backends.rings import PrimeField
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import CircuitError, NumericalError, Source, UnsupportedError, located
from circuitc.ir.nested import rewrite_everywhere
from circuitc.ir.node import Node, make
from circuitc.ir.ops import EVALUATED, VIEWS
from circuitc.ir.passes.composite import spell_out
from circuitc.ir.passes.prune import prune
from circuitc.ir.passes.scalars import INTEGER_OPERATORS, RULES, Entries, Unroller
from circuitc.ir.traverse import rebuild
from circuitc.proofs.gadgets import METHODS, Gadgets
from circuitc.proofs.idioms import with_harmless_idle_steps, with_plain_quotients
from circuitc.proofs.linear import Linear

SUMS = frozenset({"add", "sub", "sum"})
_ADVICE = "give cc.r1cs ranges= for integer inputs, or give the original circuit to cc.fixed_point"


class Range(NamedTuple):
    """Integers, in arrays of objects, between which the entries of a node lie."""

    low: np.ndarray
    high: np.ndarray
    is_checked: bool  # whether constraints hold the node to it. If not, it follows from the checked ranges.
    name: str = ""  # for messages, as is the line
    line: Source | None = None

    def met(self, other: "Range") -> "Range":
        """Both at once."""
        low, high = (
            np.maximum(self.low, other.low, dtype=object),
            np.minimum(self.high, other.high, dtype=object),
        )
        first = other if other.is_checked else self
        return first._replace(low=np.asarray(low, object), high=np.asarray(high, object))


def guarded_range(node: Node) -> Range | None:
    """For a call with a guard: the integers that its first operand is held to."""
    if node.op != "call" or (guard := node.attrs.body.guard) is None:
        return None
    shape, ends = node.operands[0].shape, (math.ceil(guard.low), math.floor(guard.high))
    if ends[0] > ends[1]:
        raise UnsupportedError(located(node.source, f"no integer is in the range of {guard}; {_ADVICE}"))
    low, high = (np.full(shape, end, object) for end in ends)
    return Range(low, high, True, f"the input of {guard.gate}", node.source)


def with_few_ops(circuit: Circuit, field: PrimeField) -> Circuit:
    """The same function, in which all that costs a constraint is an element-wise op of `METHODS`."""
    for node in circuit.walk(special=True):
        node.source = circuit.line_of(node)  # nodes are shared, and are to name this circuit's lines
    outputs = [make("lift", (node,)) if node.control else node for node in circuit.outputs]
    circuit = with_plain_quotients(field.settled(circuit.with_outputs(outputs)))
    circuit = with_harmless_idle_steps(prune(spell_out(circuit, keep=METHODS)))
    return rewrite_everywhere(circuit, _simpler)


def _simpler(node: Node, operands: tuple[Node, ...]) -> Node:
    match node.op:
        case "stop_gradient":
            return operands[0]
        case "step":
            return build.gate("below", build.full(0, node), operands[0])
        case "at_most":
            return build.sub(build.full(1, node), build.gate("below", *operands[::-1]))
        case "contract":
            return _sum_of_products(node, operands)
        case "max":
            return functools.reduce(_largest_along, node.attrs[::-1], operands[0])
        case "floor_divide":
            divisor = build.uniform_value(operands[1])
            if not isinstance(divisor, int) or divisor < 1 or divisor.bit_count() > 1:
                message = "cc.r1cs has a rule for // and % only by a constant power of two"
                raise UnsupportedError(located(node.source, message))
        case op if op not in METHODS and (op in EVALUATED or op.endswith("softmax")):
            message = (
                f"cc.r1cs has no rule for {op}; cc.fixed_point turns a real circuit into one that it takes"
            )
            raise UnsupportedError(located(node.source, message))
    # A view of a constant is shared with other traces, so the line to name is that of what reads it.
    for operand in () if node.op in VIEWS and build.uniform_value(node) is not None else operands:
        is_table = operand.op == "table" and operand.attrs.table.array.dtype.kind in "fc"
        if is_table or isinstance(build.uniform_value(operand), float | complex):
            message = "a float is not in a prime field; write integers or fractions, or use cc.fixed_point"
            raise UnsupportedError(located(node.source, message))
    return rebuild(node, operands)


def _sum_of_products(node: Node, operands: tuple[Node, ...]) -> Node:
    left, right, kept = node.attrs
    sizes = dict(zip(left + right, operands[0].shape + operands[1].shape))
    order = [*(label for label in left if label not in kept), *kept]

    def aligned(operand: Node, own: Sequence[int]) -> Node:
        moved = build.transpose(operand, [own.index(label) for label in order if label in own])
        moved = build.reshape(moved, tuple(sizes[label] if label in own else 1 for label in order))
        return build.broadcast(moved, tuple(sizes[label] for label in order))

    products = make("mul", tuple(map(aligned, operands, (left, right))), (), node.source)
    return build.reduce("sum", products, range(len(order) - len(kept)))


def _largest_along(x: Node, axis: int) -> Node:
    while (count := x.shape[axis]) > 1:
        half = count // 2
        larger = build.gate("maximum", build.slice_(x, axis, 0, half), build.slice_(x, axis, half, 2 * half))
        x = build.concat([larger, build.slice_(x, axis, count - 1, count)], axis) if count % 2 else larger
    return build.select(x, axis, 0)


class Walk(Unroller):
    """A ring value is a `Linear`, and an index is the integer itself."""

    dtype = object

    def __init__(self, field: PrimeField, reserved: int) -> None:
        self.gadgets = gadgets = Gadgets(field, reserved)
        self._visited: Counter[Hashable] = Counter()  # how many entries each site has had so far
        self._number = functools.cache(gadgets.number)
        self._tables: dict[Node, Entries] = {}
        self._free = {op: getattr(gadgets, op) for op in ("add", "sub", "neg")}

    def run(
        self, circuit: Circuit, arguments: Sequence[Entries], ranges: Mapping[Node, Range] | None = None
    ) -> list[Entries]:
        values: dict[Node, Any] = dict(zip(circuit.inputs, arguments, strict=True))
        for node in circuit.nodes:
            if node.op == "table" and node not in self._tables:
                self._tables[node] = RULES["table"](self, node)
            if node.op in ("input", "table"):
                result = values[node] if node.op == "input" else self._tables[node]
            else:
                if node.op == "call" and (guard := guarded_range(node)):
                    self._guard(node, values[node.operands[0]], guard)
                result = RULES[node.op](self, node, *[values[operand] for operand in node.operands])
            if isinstance(result, np.ndarray) and not result.ndim:
                result = result[()]
            if node.op in SUMS and not node.control:
                self._place_long_sums(node, result)
            values[node] = self._narrowed(node, result, ranges[node]) if ranges and node in ranges else result
        return [values[node] for node in circuit.outputs]

    def constant(self, value: int | Fraction, control: bool) -> Entries:
        if not isinstance(value, int | Fraction):
            raise UnsupportedError(f"the constant {value} is not in a prime field; use cc.fixed_point")
        return value if control else self._number(value)

    def apply(self, op: str, node: Node, *operands: Entries) -> Entries:
        if op == "mask":
            return np.where(self.known(self.array(operands[1])), operands[0], self.constant(0, node.control))
        if op == "lift":
            return np.frompyfunc(self._number, 1, 1)(operands[0])
        if node.control:
            indices = [self.known(self.array(operand)) for operand in operands]
            if op in ("floordiv", "mod") and not indices[1].all():
                raise NumericalError(located(node.source, "an index is divided by zero"))
            with np.errstate(over="ignore"):
                return np.asarray(INTEGER_OPERATORS[op](*indices), np.int64).astype(object)
        if op in self._free:
            free = self._free[op]
            return free(*operands) if type(operands[0]) is Linear else _on_arrays(free, operands)
        return self._at_site(node, node.source, getattr(self.gadgets, METHODS[op]), operands)

    def softmax(self, node: Node) -> Circuit:
        raise NotImplementedError("with_few_ops refuses a softmax")

    def known(self, index: np.ndarray) -> np.ndarray:
        return index.astype(np.int64)

    def _at_site(
        self, site: Hashable, line: Source | None, gadget: Callable[..., Any], operands: Sequence[Entries]
    ) -> Entries:
        """A gadget for each entry in turn, in the order in which the hint lays them out."""
        gadgets, first = self.gadgets, self._visited[site]
        gadgets.line, is_tensor = line, isinstance(operands[0], np.ndarray)
        results = []
        try:
            for entry, own in enumerate(zip(*(x.flat for x in operands)) if is_tensor else [operands], first):
                gadgets.place = site, entry
                results.append(gadget(*own))
        except CircuitError as error:
            raise type(error)(located(line, str(error))) from None
        self._visited[site] = first + len(results)
        return (
            np.fromiter(results, object, len(results)).reshape(operands[0].shape) if is_tensor else results[0]
        )

    def _place_long_sums(self, node: Node, result: Entries) -> None:
        first = self._visited[node]
        self._visited[node] = first + node.size
        if self.gadgets.has_long_sums:
            for entry, value in enumerate(self.array(result).flat, first):
                if value.terms is None and value.place is None:
                    value.place = node, entry

    def _guard(self, call: Node, operand: Entries, own: Range) -> None:
        """Outside its range a polynomial is wildly wrong, so a prover must not be free to go there."""
        for value in self.array(operand).flat:
            if value.bounds is None or value.bounds[1] - value.bounds[0] >= self.gadgets.prime // 2:
                message = f"{own.name} must lie in a range, but could be any element of the field; {_ADVICE}"
                raise UnsupportedError(located(own.line, message))
        self._narrowed(call, operand, own, "guard")

    def _narrowed(self, node: Node, result: Entries, own: Range, purpose: str = "range") -> Entries:
        def narrow(value: Linear, low: int, high: int) -> Linear:
            if own.is_checked and not (value.bounds and low <= value.bounds[0] and value.bounds[1] <= high):
                self.gadgets.within(value, low, high)
            if value.constant is not None:
                return value
            before = value.bounds or (low, high)
            if before[0] <= high and low <= before[1]:
                low, high = max(low, before[0]), min(high, before[1])
            value.bounds = low, high
            return value

        return self._at_site((node, purpose), own.line, narrow, [self.array(result), own.low, own.high])[()]


def _on_arrays(function: Callable[..., Linear], operands: Sequence[Entries]) -> Entries:
    return np.frompyfunc(function, len(operands), 1)(*operands)
