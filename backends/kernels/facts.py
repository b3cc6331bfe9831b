"""What is known about each part of a value: that it is zero, or the same in every lane.

Facts are found by running the ring's own emitter on dummy values and looking at what comes out, so
a new ring needs no rules of its own. In a sketch this shows that constant terms are real and shared.
"""

from collections.abc import Sequence

from circuitc.backends.kernels.elementwise import Emitter
from circuitc.backends.kernels.lower import is_elementwise, is_polynomial, sources
from circuitc.backends.rings.base import Element, Ring
from circuitc.backends.rings.builder import Builder, Value
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import CircuitError, located
from circuitc.ir.node import Node
from circuitc.ir.ops import Loop

ZERO, UNIFORM, VARYING = range(3)
Facts = tuple[int, ...]  # one of the above for each part of an element
CONTROL: Facts = (UNIFORM,)


def join(*all_facts: Facts) -> Facts:
    return tuple(max(column) for column in zip(*all_facts))


def uniform_only(facts: Facts) -> Facts:
    return tuple(ZERO if fact == VARYING else fact for fact in facts)


def holds_complex(table: Node) -> bool:
    array = table.attrs.table.array
    return array.dtype.kind == "c" or (
        array.dtype == object and any(isinstance(x, complex) for x in array.flat)
    )


class Inference:
    """`scratch` is a builder of the target, whose function is thrown away."""

    def __init__(self, ring: Ring, lanes: int, scratch: Builder) -> None:
        self.ring = ring
        self.lanes = lanes
        self._emitter = Emitter(ring, scratch)
        self._elementwise: dict[tuple, Facts] = {}
        self._circuits: dict[tuple[Circuit, tuple[Facts, ...]], dict[Node, Facts]] = {}

    def of_circuit(self, circuit: Circuit, inputs: Sequence[Facts]) -> dict[Node, Facts]:
        key = (circuit, tuple(inputs))
        if key not in self._circuits:
            known = dict(zip(circuit.inputs, inputs))
            results: dict[Node, list[Facts]] = {}
            for node in circuit.nodes:
                if node.op == "scan":
                    results[node] = self._of_results(node, [known[operand] for operand in node.operands])
                elif node.op == "output" and not is_polynomial(node):
                    known[node] = results[node.operands[0]][node.attrs.position]
                elif node.op not in ("input", "call"):
                    try:
                        known[node] = self._of_node(node, [known[operand] for operand in sources(node)])
                    except CircuitError as error:
                        raise type(error)(located(node.source, str(error))) from None
            self._circuits[key] = known
        return self._circuits[key]

    def of_body_inputs(self, loop: Loop, operands: Sequence[Facts]) -> list[Facts]:
        """What holds on entry to every step: the carries' facts are weakened until they are stable."""
        inputs = list(operands)
        while True:
            known = self.of_circuit(loop.body, inputs)
            carries = [join(old, known[new]) for old, new in zip(inputs[: loop.carries], loop.body.outputs)]
            if carries == inputs[: loop.carries]:
                return inputs
            inputs[: loop.carries] = carries

    def of_table(self, table: Node) -> Facts:
        if table.control:
            return CONTROL
        return self._read(self._emitter.ring.constant(1 + 1j if holds_complex(table) else 1))

    def of_total(self, left: Facts, right: Facts) -> Facts:
        """The facts of a running sum of products, in the form that the ring keeps it."""
        arithmetic, factors = self._emitter.ring, (self._dummy(left, False), self._dummy(right, False))
        once = arithmetic.accumulate(*factors, arithmetic.empty_total)
        return self._read(arithmetic.accumulate(*factors[::-1], arithmetic.accumulate(*factors, once)))

    def _of_results(self, scan: Node, operands: Sequence[Facts]) -> list[Facts]:
        loop: Loop = scan.attrs
        inputs = self.of_body_inputs(loop, operands)
        known = self.of_circuit(loop.body, inputs)
        return inputs[: loop.carries] + [known[node] for node in loop.body.outputs[loop.carries :]]

    def _of_node(self, node: Node, operands: list[Facts]) -> Facts:
        arithmetic = self._emitter.ring
        if node.control:
            return CONTROL
        if node.op == "const":
            return self._read(arithmetic.constant(node.attrs.value))
        if node.op == "table":
            return self.of_table(node)
        if node.op == "solve":
            return (UNIFORM,)
        if node.op == "concat":
            return join(*operands)
        if node.op not in ("contract", "max", "sum", "scatter") and not is_elementwise(node):
            return operands[0]
        key = (node.operands[0].attrs.body if is_polynomial(node) else node.op, *operands)
        if key not in self._elementwise:
            values = [self._dummy(facts, operand.control) for facts, operand in zip(operands, sources(node))]
            if node.op == "max":
                facts = self._read(arithmetic.maximum(values[0], values[0]))
            elif is_elementwise(node):
                facts = self._read(self._emitter.emit(node, values))
            else:
                term = arithmetic.mul(*values) if node.op == "contract" else values[0]
                facts = join(self._read(term), self._read(arithmetic.add(term, term)))
            self._elementwise[key] = facts
        return self._elementwise[key]

    def _dummy(self, facts: Facts, control: bool) -> Element:
        word, block = ("i64", 1) if control else (self.ring.word, self.ring.block)
        fresh = self._emitter.builder.fresh
        return tuple(
            None if fact == ZERO else Value(f"%{fresh()}", word, self.lanes if fact == VARYING else block)
            for fact in facts
        )

    def _read(self, element: Element) -> Facts:
        return tuple(
            ZERO if part is None else VARYING if part.width > self.ring.block else UNIFORM for part in element
        )
