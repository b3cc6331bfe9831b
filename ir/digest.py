"""A hash of a circuit's graph that is the same in every process."""

import functools
import hashlib
from collections.abc import Callable

from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node


def _contents(table: Node) -> object:
    return table.attrs.table.digest, table.control


def digest(circuit: Circuit, describe_table: Callable[[Node], object] = _contents) -> str:
    """Names and source lines do not count."""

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
