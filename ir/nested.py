"""Building calls and scans from Python functions on nodes."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node, make
from circuitc.ir.ops import NESTED, VIEWS, Loop, Shape
from circuitc.ir.traverse import Rule, dependents, rebuild, rewrite, topological

Step = Callable[[list[Node], list[Node]], tuple[Sequence[Node], Sequence[Node]]]
Value = TypeVar("Value")

_serial = itertools.count()


def placeholder(shape: Shape, control: bool = False, name: str = "") -> Node:
    """An input that is distinct from every other node. `name` is what the user calls it."""
    return build.input_(f"\0{next(_serial)}\0{name}", shape, control)


def _input_names(nodes: Sequence[Node], named: bool) -> list[str]:
    names: dict[str, None] = {}
    for position, node in enumerate(nodes):
        name = node.attrs.name.rpartition("\0")[2] if named and node.op == "input" else ""
        name = name or f"a{position}"
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def enclose(
    parameters: Sequence[Node], outputs: Sequence[Node], name: str, named: bool = False
) -> tuple[Circuit, list[Node]]:
    """A closed circuit for `outputs`, and the outside values that it takes after `parameters`.

    Whatever does not depend on a parameter stays outside, so a loop body holds no invariant work.
    Inputs are named by position, which makes equal bodies the same circuit, or if `named` as the user
    knows them.
    """
    order = topological(outputs)
    inside = dependents(order, parameters)
    needed, captured = set(outputs), []
    for node in reversed(order):
        if node in needed:
            if node in inside or node.op in VIEWS or node.op in ("const", "table"):
                needed.update(node.operands)
            else:
                captured.append(node)
    captured.reverse()
    outer = [*parameters, *captured]
    names = {node: build.input_(own, *node.type) for node, own in zip(outer, _input_names(outer, named))}
    return Circuit(names.values(), rewrite(outputs, replace=names), name), captured


def call(body: Circuit, arguments: Sequence[Node]) -> list[Node]:
    return build.outputs_of(make("call", tuple(arguments), (body,)))


def scan(
    step: Step,
    initial: Sequence[Node],
    sequences: Sequence[Node],
    length: int,
    reverse: bool = False,
    name: str = "step",
    names: Sequence[str] = (),
) -> tuple[list[Node], list[Node]]:
    """Loop `step(carries, entries) -> (carries, results)`; gives the last carries and stacked results.

    `names` are the user's, for the carries and then the entries.
    """
    labels = itertools.chain(names, itertools.repeat(""))
    carries = [placeholder(*node.type, next(labels)) for node in initial]
    entries = [placeholder(node.shape[1:], node.control, next(labels)) for node in sequences]
    following, results = step(list(carries), list(entries))
    body, captured = enclose(carries + entries, [*following, *results], name, bool(names))
    loop = Loop(body, len(carries), len(entries), length, reverse)
    outputs = build.outputs_of(make("scan", (*initial, *sequences, *captured), loop))
    return outputs[: len(carries)], outputs[len(carries) :]


def split_operands(loop: Loop, operands: Sequence[Node]) -> tuple[list[Node], list[Node], list[Node]]:
    """A scan's operands, or its body's inputs, as carries, sequences and invariants."""
    end = loop.carries + loop.sequences
    return list(operands[: loop.carries]), list(operands[loop.carries : end]), list(operands[end:])


def unrolled(
    loop: Loop,
    operands: Sequence[Value],
    run: Callable[[Circuit, list[Value]], Sequence[Value]],
    entry: Callable[[Value, int], Value],
) -> tuple[list[Value], list[list[Value]]]:
    """Take every step, on values of any kind. Gives the last carries, and the rows of each stacked result."""
    end, carries = loop.carries + loop.sequences, list(operands[: loop.carries])
    order = slice(None, None, -1 if loop.reverse else 1)
    stacked: list[list[Value]] = [[] for _ in loop.body.outputs[loop.carries :]]
    for step in range(loop.length)[order]:
        entries = [entry(sequence, step) for sequence in operands[loop.carries : end]]
        outputs = run(loop.body, [*carries, *entries, *operands[end:]])
        carries = list(outputs[: loop.carries])
        for rows, result in zip(stacked, outputs[loop.carries :]):
            rows.append(result)
    return carries, [rows[order] for rows in stacked]


def with_body(node: Node, operands: Sequence[Node], body: Circuit) -> Node:
    """A call or scan like `node`, with other operands and another body of the same signature."""
    return make(node.op, tuple(operands), node.attrs._replace(body=body), node.source)


def rewrite_nested(circuit: Circuit, rule: Callable[[Node, tuple[Node, ...]], Node | list[Node]]) -> Circuit:
    """`rewrite` the circuit's own calls and scans. For each, `rule` gives another one, or its results."""
    results: dict[Node, list[Node]] = {}

    def outer_rule(node: Node, operands: tuple[Node, ...]) -> Node:
        if node.op == "output" and node.operands[0] in results:
            return results[node.operands[0]][node.attrs.position]
        new = rule(node, operands) if node.op in NESTED else rebuild(node, operands)
        if isinstance(new, Node):
            return new
        results[node] = new
        return node

    return circuit.with_outputs(rewrite(circuit.outputs, outer_rule)) if circuit.bodies else circuit


def transform_everywhere(circuit: Circuit, transform: Callable[[Circuit], Circuit]) -> Circuit:
    """`transform` each body, and then the circuit that holds it."""
    done: dict[Circuit, Circuit] = {}
    for body in [*circuit.bodies_first(), circuit]:
        done[body] = transform(
            rewrite_nested(body, lambda node, new: with_body(node, new, done[node.attrs.body]))
        )
    return done[circuit]


def rewrite_everywhere(circuit: Circuit, rule: Rule) -> Circuit:
    """`rewrite` the circuit and every body in it. `rule` sees no call or scan."""

    def outer_rule(node: Node, operands: tuple[Node, ...]) -> Node:
        return with_body(node, operands, done[node.attrs.body]) if node.op in NESTED else rule(node, operands)

    done: dict[Circuit, Circuit] = {}
    for body in [*circuit.bodies_first(), circuit]:
        done[body] = body.with_outputs(rewrite(body.outputs, outer_rule))
    return done[circuit]
