"""Writing the text form. `text.parse` reads it back."""

import json
import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from circuitc.ir.build import Number
from circuitc.ir.circuit import Circuit
from circuitc.ir.fields import FIELDS, to_fields
from circuitc.ir.guard import version_1_guard
from circuitc.ir.node import Node
from circuitc.ir.ops import NESTED

VERSION = 2  # it added guards. A circuit without any is still written as version 1
RESERVED = frozenset({"inf", "nan", "infj", "nanj", "true", "false", "index", "return"})


def to_text(circuit: Circuit) -> str:
    labels = {body: f"@{number}" for number, body in enumerate(circuit.bodies_first())}
    # In version 1 a name could stand for a guard.
    plain = not any(body.guard or version_1_guard(body.name, body.input_names) for body in labels)
    lines = [f"circuitc {1 if plain and not circuit.guard else VERSION}"]
    for body, label in labels.items():
        lines += _block(f"body {label}", body, labels)
    return "\n".join([*lines, *_block("circuit", circuit, labels), ""])


def name_text(name: str) -> str:
    """A name as it is, or in quotes if it could be read as anything else."""
    if (
        name.replace(".", "_").isidentifier()
        and name[0] != "."
        and name.isprintable()
        and name not in RESERVED
    ):
        return name
    return json.dumps(name, ensure_ascii=not name.isprintable())


def number_text(value: Number) -> str:
    if isinstance(value, Fraction):
        return f"{number_text(value.numerator)}/{number_text(value.denominator)}"
    if isinstance(value, complex):
        imaginary = number_text(value.imag)
        return f"{number_text(value.real)}{'' if imaginary[0] == '-' else '+'}{imaginary}j"
    if isinstance(value, float):
        return "-nan" if math.isnan(value) and math.copysign(1, value) < 0 else repr(float(value))
    # Python refuses very long decimal conversions.
    return hex(value) if value.bit_length() > 2000 else str(int(value))


def field_text(value: Any) -> str:
    return str(list(value)) if isinstance(value, tuple) else str(value).lower()


def _type(node: Node) -> str:
    """Nothing for a scalar ring value."""
    text = ("index" if node.control else "") + (field_text(node.shape) if node.shape else "")
    return f": {text}" if text else ""


def _block(keyword: str, circuit: Circuit, labels: Mapping[Circuit, str]) -> list[str]:
    inputs = ", ".join(name_text(node.attrs.name) + _type(node) for node in circuit.inputs)
    guard = circuit.guard
    ranged = f" guard {name_text(guard.gate)} [{guard.low!r}, {guard.high!r}]" if guard else ""
    lines = ["", f"{keyword} {name_text(circuit.name)}({inputs}){ranged} {{"]
    names: dict[Node, str] = {}
    for node in circuit.nodes:
        if node.op == "input":
            names[node] = name_text(node.attrs.name)
        elif node.op == "const":
            names[node] = f"index({int(node.attrs.value)})" if node.control else number_text(node.attrs.value)
        else:
            names[node] = f"%{len(lines) - 2}"
            arguments = [names[operand] for operand in node.operands] + _fields(node, labels)
            lines.append(f"  {names[node]}{_type(node)} = {node.op}({', '.join(arguments)})")
    return [*lines, f"  return {', '.join(names[node] for node in circuit.outputs)}", "}"]


def _fields(node: Node, labels: Mapping[Circuit, str]) -> list[str]:
    if not FIELDS[node.op]:
        return []
    fields = to_fields(node)
    if node.op == "table":
        array = fields["values"]
        values = ", ".join(map(number_text, array.ravel().tolist()))
        dtype = "float64" if array.dtype.kind == "f" else array.dtype
        return [f"type={dtype}", f"values=[{values}]"]
    if node.op in NESTED:
        fields["body"] = labels[fields["body"]]
    return [f"{name}={field_text(value)}" for name, value in fields.items()]
