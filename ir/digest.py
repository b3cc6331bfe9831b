"""A hash of a circuit's graph that is the same in every process."""

import functools
import hashlib
from collections.abc import Callable
from fractions import Fraction

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.nested import rewrite_everywhere
from circuitc.ir.node import Node
from circuitc.ir.traverse import rebuild


def _contents(table: Node) -> object:
    return table.attrs.table.digest, table.control


def _is_mean(node: Node) -> bool:
    """Whether it divides a sum by a whole number, as the mean of a mask does."""
    if node.op != "div":
        return False
    total, count = node.operands[0], build.uniform_value(node.operands[1])
    while total.op in ("reshape", "lift"):
        total = total.operands[0]
    return total.op == "sum" and isinstance(count, int) and count > 0


def _as_product(node: Node, operands: tuple[Node, ...]) -> Node:
    if not _is_mean(node):
        return rebuild(node, operands)
    count = build.uniform_value(operands[1])
    assert isinstance(count, int)
    return build.mul(operands[0], build.full(Fraction(1, count), node))


def digest(circuit: Circuit, describe_table: Callable[[Node], object] = _contents) -> str:
    """Names and source lines do not count."""
    # Stored sketches know their queries by this hash, from releases that traced every mean as a product.
    # Code that is cached by it describes its own tables, and must keep the two roundings apart.
    if describe_table is _contents and any(map(_is_mean, circuit.walk(special=True))):
        circuit = rewrite_everywhere(circuit, _as_product)

    @functools.cache
    def of(current: Circuit) -> str:
        number = {node: position for position, node in enumerate(current.inputs)}
        lines: list[object] = [node.type for node in current.inputs]
        for node in current.nodes:
            if node in number:
                continue
            number[node] = len(number)
            attrs: object = [of(attr) if isinstance(attr, Circuit) else attr for attr in node.attrs]
            if node.op == "table":
                attrs = describe_table(node)
            elif node.op == "const" and node.attrs.tag == "exact":
                # Python refuses to print a very long integer in decimal.
                attrs = hex(node.attrs.value.numerator), hex(node.attrs.value.denominator)
            lines.append((node.op, attrs, [number[operand] for operand in node.operands]))
        return hashlib.sha256(repr([lines, [number[node] for node in current.outputs]]).encode()).hexdigest()

    return of(circuit)
