"""Circuits as networkx graphs, and back."""

import functools
from collections.abc import Hashable, Iterable
from typing import Any

import networkx

from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import CircuitError, FormatError, InputError, TraceError
from circuitc.ir.fields import from_fields, to_fields
from circuitc.ir.node import Node, bulk_allocation
from circuitc.ir.ops import OPS
from circuitc.ir.traverse import topological
from circuitc.ir.verify import verify

VERSION = 1
_COMMUTATIVE = ("add", "mul", "maximum")


def to_networkx(circuit: Circuit) -> networkx.MultiDiGraph:
    """Nodes are numbered in order, and hold `op`, `shape` and the op's fields. Edges hold `position`."""
    number = {node: position for position, node in enumerate(topological(circuit.inputs + circuit.outputs))}
    graph = networkx.MultiDiGraph(
        name=circuit.name,
        circuitc=VERSION,
        inputs=[number[node] for node in circuit.inputs],
        outputs=[number[node] for node in circuit.outputs],
    )
    for node, key in number.items():
        graph.add_node(key, **{"op": node.op, "shape": node.shape, **to_fields(node)})
        for position, operand in enumerate(node.operands):
            graph.add_edge(number[operand], key, position=position)
    return graph


def from_networkx(
    graph: networkx.DiGraph,
    inputs: Iterable[Hashable] | None = None,
    outputs: Iterable[Hashable] | None = None,
) -> Circuit:
    """The circuit of a graph like those of `to_networkx`, with edges from operands to their readers.

    A node without operands and without an `op` is a scalar input, or a constant if it has a `value`.
    `inputs` and `outputs` list node keys; they default to the graph's attributes of those names, and
    then to every input in the graph's order and every node that nothing reads.

    Parameters
    ----------
    graph : networkx.DiGraph or MultiDiGraph
    inputs, outputs : iterable of node keys, optional

    Returns
    -------
    Circuit

    Examples
    --------
    >>> import networkx
    >>> graph = networkx.DiGraph([("x", "product"), ("y", "product")])
    >>> graph.nodes["product"]["op"] = "mul"
    >>> float(cc.compile(cc.from_networkx(graph))(x=3, y=4))
    12.0
    """
    if not isinstance(graph, networkx.DiGraph):
        raise TraceError(f"from_networkx needs a DiGraph or a MultiDiGraph, not {type(graph).__name__}")
    if graph.graph.get("circuitc", VERSION) != VERSION:
        raise FormatError(f"the graph has version {graph.graph['circuitc']!r}; this circuitc reads {VERSION}")
    nodes: dict[Hashable, Node] = {}
    with bulk_allocation():
        for key in _operands_first(graph):
            try:
                nodes[key] = _node(graph, key, nodes)
            except CircuitError as error:
                raise type(error)(f"node {key!r}: {error}") from None

    def chosen(role: str, given: Iterable[Hashable] | None, default: list[Hashable]) -> list[Node]:
        keys = list(graph.graph.get(role, default) if given is None else given)
        if missing := [key for key in keys if key not in graph]:
            raise InputError(f"{missing[0]!r} is listed in {role}, but is not a node of the graph")
        return [nodes[key] for key in keys]

    circuit = Circuit(
        chosen("inputs", inputs, [key for key in graph if nodes[key].op == "input" and not graph.pred[key]]),
        chosen("outputs", outputs, [key for key in graph if not graph.succ[key] and graph.pred[key]]),
        str(graph.name or "circuit"),
    )
    if not circuit.outputs:
        raise InputError("the graph has no outputs; list them with outputs=")
    if unlisted := [n.attrs.name for n in set(circuit.nodes).difference(circuit.inputs) if n.op == "input"]:
        raise InputError(f"the outputs read {min(unlisted)!r}, which is not listed in inputs")
    verify(circuit)
    return circuit


def _operands_first(graph: networkx.DiGraph) -> list[Hashable]:
    try:
        return list(networkx.topological_sort(graph))
    except networkx.NetworkXUnfeasible:
        cycle = [repr(edge[0]) for edge in networkx.find_cycle(graph)]
    shown = cycle if len(cycle) <= 12 else [*cycle[:12], f"({len(cycle) - 12:,} more)"]
    raise InputError(
        f"a circuit has no cycles, but the graph has {' → '.join([*shown, cycle[0]])}; use cc.scan"
    )


def _node(graph: networkx.DiGraph, key: Hashable, nodes: dict[Hashable, Node]) -> Node:
    data: dict[str, Any] = graph.nodes[key]
    edges = list(graph.in_edges(key, data="position"))
    if edges and "op" not in data:
        raise InputError("it has operands, so it needs an op such as 'add' or 'mul'")
    op = data.get("op", "const" if "value" in data else "input")
    ordered = isinstance(op, str) and op in OPS and op not in _COMMUTATIVE
    if ordered and len(edges) > 1 and {edge[2] for edge in edges} != set(range(len(edges))):
        raise InputError(f"the order of operands matters to {op}; give its edges position=0, 1, ...")
    if all(isinstance(edge[2], int) for edge in edges):
        edges.sort(key=lambda edge: edge[2])
    operands = [nodes[edge[0]] for edge in edges]
    if op in _COMMUTATIVE and len(operands) > 2:
        return functools.reduce(lambda a, b: from_fields(op, (a, b), {}), operands)
    defaults = {"name": str(key), "shape": ()} if op == "input" else {}
    return from_fields(op, operands, {"index": False, **defaults, **data})
