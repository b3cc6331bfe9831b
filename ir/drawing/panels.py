"""What a picture shows: a panel of boxes for the circuit, and one for each body that fits."""

from collections.abc import Sequence
from typing import NamedTuple

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import LimitError
from circuitc.ir.fields import to_fields
from circuitc.ir.measures.gates import count
from circuitc.ir.node import Node
from circuitc.ir.ops import NESTED, OPS, VIEWS, Kind
from circuitc.ir.printing import field_text, number_text

FILLS = {
    "input": "#cfe3f7",
    "output": "#cdebd0",
    "constant": "#f2f2f2",
    "arithmetic": "#ffffff",
    "movement": "#f2f2f2",
    "gate": "#fde3bf",
    "folded": "#e4d7f5",
}
_SIGNS = {"add": "+", "sub": "−", "mul": "×", "neg": "−"}
_ORDERED = ("sub", "less", "floordiv", "mod")
_LONGEST = 28


class Box(NamedTuple):
    lines: tuple[str, ...]
    fill: str


class Edge(NamedTuple):
    start: int
    end: int
    label: str


class Panel(NamedTuple):
    title: str
    boxes: list[Box]  # operands first
    edges: list[Edge]


def panels(circuit: Circuit, limit: int) -> list[Panel]:
    """Calls and loops are single boxes. Their bodies follow, outermost first, while `limit` allows."""
    if (size := _size(circuit)) > limit:
        raise LimitError(
            f"{circuit.name} has {size:,} nodes to draw, and the limit is {limit:,}; fold parts of it with "
            "@cc.function or cc.scan, look at stats() or to_networkx(), or raise the limit"
        )
    titles = {circuit: _short(circuit.name)}
    for body in reversed(circuit.bodies_first()):
        title = _short(body.name)
        while title in titles.values():
            title += "′"
        titles[body] = title
    shown, room = [circuit], limit - size
    for current in shown:
        for body in current.bodies:
            if body not in shown and _size(body) <= room:
                shown.append(body)
                room -= _size(body)
    return [_panel(current, titles) for current in shown]


def _size(circuit: Circuit) -> int:
    return len({*circuit.nodes, *circuit.inputs}) + len(circuit.outputs)


def _short(text: str) -> str:
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text[: _LONGEST + 1])
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"


def _shape(node: Node) -> tuple[str, ...]:
    text = ("index" if node.control else "") + (field_text(node.shape) if node.shape else "")
    return (text,) if text else ()


def _box(node: Node, titles: dict[Circuit, str]) -> Box:
    value = build.uniform_value(node)
    if value is not None:
        return Box(
            (_short(f"{value:.6g}" if isinstance(value, float) else number_text(value)),), FILLS["constant"]
        )
    if node.op == "input":
        return Box((_short(node.attrs.name), *_shape(node)), FILLS["input"])
    if node.op in NESTED:
        body = node.attrs.body
        times = f" × {node.attrs.length:,}" if node.op == "scan" else ""
        return Box(
            (f"{node.op} {titles[body]}{times}", f"{count(body).gates.total():,} gates"), FILLS["folded"]
        )
    label = _SIGNS.get(node.op, node.op)
    if node.op == "slice":
        label = "[{}{start}:{stop}]".format(":, " * node.attrs.axis, **to_fields(node))
    if OPS[node.op].kind in (Kind.ANALYTIC, Kind.NONSMOOTH):
        role = "gate"
    else:
        role = "movement" if node.op in (*VIEWS, "concat", "gather", "table") else "arithmetic"
    return Box((label, *_shape(node)), FILLS[role])


def _roles(node: Node) -> Sequence[str]:
    """Labels for the arriving edges, where it matters which is which."""
    if node.op in NESTED and len(node.operands) > 1:
        return [_short(name) for name in node.attrs.body.input_names]
    return ("left", "right") if node.op in _ORDERED else ()


def _panel(circuit: Circuit, titles: dict[Circuit, str]) -> Panel:
    boxes: list[Box] = []
    edges: list[Edge] = []
    number: dict[Node, int] = {}

    def add(box: Box, operands: tuple[Node, ...], roles: Sequence[str] = ()) -> int:
        """A constant gets a box beside each reader, and a call's results leave from the call's own box."""
        arriving = []
        for position, operand in enumerate(operands):
            label = roles[position] if roles else ""
            if operand.op == "output":
                several = len(operand.operands[0].attrs.body.outputs) > 1
                label = f"{f'out {operand.attrs.position}' * several} {label}".strip()
                operand = operand.operands[0]
            start = number[operand] if operand in number else add(_box(operand, titles), ())
            arriving.append((start, label))
        edges.extend(Edge(start, len(boxes), label) for start, label in arriving)
        boxes.append(box)
        return len(boxes) - 1

    for node in dict.fromkeys([*circuit.inputs, *circuit.nodes]):
        if node.op != "output" and build.uniform_value(node) is None:
            number[node] = add(_box(node, titles), node.operands, _roles(node))
    for position, node in enumerate(circuit.outputs):
        add(Box((f"out {position}", *_shape(node)), FILLS["output"]), (node,))
    return Panel(titles[circuit], boxes, edges)
