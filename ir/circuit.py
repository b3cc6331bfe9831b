"""A circuit: named inputs, and the nodes computed from them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from circuitc.ir.node import Node, bulk_allocation, make
from circuitc.ir.ops import NESTED
from circuitc.ir.traverse import rewrite, topological


class Circuit:
    """An immutable function from inputs to outputs. Two circuits are equal when their graphs are."""

    def __init__(self, inputs: Iterable[Node], outputs: Iterable[Node], name: str = "circuit") -> None:
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.name = name

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(node.attrs[0] for node in self.inputs)

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """The nodes that the outputs need, operands first."""
        return topological(self.outputs)

    @functools.cached_property
    def bodies(self) -> tuple[Circuit, ...]:
        """The distinct bodies of this circuit's own calls and scans."""
        return tuple(dict.fromkeys(node.attrs[0] for node in self.nodes if node.op in NESTED))

    def walk(self) -> Iterator[Node]:
        """The nodes of this circuit and of every body nested in it, each body once."""
        circuits, seen = [self], {self}
        for circuit in circuits:
            yield from circuit.nodes
            circuits += [body for body in circuit.bodies if body not in seen]
            seen.update(circuit.bodies)

    def apply(self, arguments: Sequence[Node]) -> list[Node]:
        """The outputs, with `arguments` in place of the inputs."""
        return rewrite(self.outputs, replace=dict(zip(self.inputs, arguments, strict=True)))

    def with_outputs(self, outputs: Iterable[Node]) -> Circuit:
        return Circuit(self.inputs, outputs, self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Circuit) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[Any, ...]:
        return self.inputs, self.outputs, self.name

    def __repr__(self) -> str:
        return f"<Circuit {self.name}({', '.join(self.input_names)}) with {len(self.outputs)} outputs>"

    def __reduce__(self) -> tuple[Any, ...]:
        # A flat list, because pickle would recurse once for each level of a deep graph.
        order = topological(self.inputs + self.outputs)
        number = {node: position for position, node in enumerate(order)}
        records = [(n.op, [number[operand] for operand in n.operands], n.attrs, n.source) for n in order]
        inputs, outputs = ([number[node] for node in nodes] for nodes in (self.inputs, self.outputs))
        return _restore, (1, records, inputs, outputs, self.name)


def _restore(version: int, records: list[Any], inputs: list[int], outputs: list[int], name: str) -> Circuit:
    """Pickles name this function, so it keeps its place and reads every version."""
    nodes: list[Node] = []
    with bulk_allocation():
        for op, operands, attrs, source in records:
            nodes.append(make(op, tuple([nodes[position] for position in operands]), attrs, source))
    return Circuit((nodes[i] for i in inputs), (nodes[i] for i in outputs), name)
