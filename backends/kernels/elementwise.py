"""The native code for one entry of each element-wise op."""

from collections.abc import Callable, Sequence

from circuitc.backends.rings.base import Arithmetic, Element, Ring
from circuitc.backends.rings.builder import Builder, Value
from circuitc.backends.rings.indices import INDICES
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import UnsupportedError
from circuitc.ir.node import Node
from circuitc.ir.ops import EVALUATED, INTEGER


class Emitter:
    """A builder, with the arithmetic of the ring and of indices writing into it."""

    def __init__(self, ring: Ring, builder: Builder) -> None:
        arithmetic = ring.arithmetic(builder)
        if arithmetic is None:
            raise UnsupportedError(f"{ring} has no native code; it runs in the interpreter")
        self.builder = builder
        self.ring = arithmetic
        self.indices = INDICES.arithmetic(builder)

    def arithmetic(self, control: bool) -> Arithmetic:
        return self.indices if control else self.ring

    def integer(self, element: Element) -> Value:
        return element[0] or self.indices.zero_word()

    def emit(self, node: Node, operands: Sequence[Element]) -> Element:
        return RULES[node.op](self, node, *operands)


def _method(name: str) -> Callable[..., Element]:
    return lambda emitter, node, *operands: getattr(emitter.arithmetic(node.control), name)(*operands)


def _mask(emitter: Emitter, node: Node, value: Element, keep: Element) -> Element:
    builder, zero = emitter.builder, emitter.arithmetic(node.control).zero_word()
    kept = builder.compare("icmp ne", emitter.integer(keep), builder.const("i64", 0))
    return tuple(part and builder.select(kept, part, zero) for part in value)


def _polynomial(emitter: Emitter, node: Node, operand: Element) -> Element:
    body: Circuit = node.operands[0].attrs.body

    def evaluate(arithmetic: Arithmetic, argument: Element) -> Element:
        values = {body.inputs[0]: argument}
        for gate in body.nodes:
            constant = build.uniform_value(gate)
            if constant is not None:
                values[gate] = arithmetic.constant(constant)
            elif gate.operands:
                values[gate] = getattr(arithmetic, gate.op)(*(values[term] for term in gate.operands))
        return values[body.outputs[0]]

    return emitter.ring.apply(evaluate, operand)


RULES: dict[str, Callable[..., Element]] = {
    **{op: _method(op) for op in ("add", "sub", "mul", "neg")},
    **dict.fromkeys(EVALUATED, lambda emitter, node, *operands: emitter.ring.evaluate(node.op, *operands)),
    **dict.fromkeys(
        INTEGER,
        lambda emitter, node, a, b: emitter.indices.integer_op(
            node.op, emitter.integer(a), emitter.integer(b)
        ),
    ),
    "mask": _mask,
    "lift": lambda emitter, node, x: emitter.ring.lift(emitter.integer(x)),
    "output": _polynomial,
}
