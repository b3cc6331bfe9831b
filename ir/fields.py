"""Each op's attributes as named, checked fields: what the text form, networkx and drawings show."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, ShapeError
from circuitc.ir.node import Node, make
from circuitc.ir.ops import ELEMENTWISE, NESTED, OPS

MAX_AXES = 32

FIELDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys([*ELEMENTWISE, "softmax", "log_softmax"], ()),
    "input": ("name", "shape", "index"),
    "const": ("value", "index"),
    "table": ("values", "index"),
    **dict.fromkeys(["sum", "max"], ("axes",)),
    **dict.fromkeys(["broadcast", "reshape"], ("shape",)),
    "contract": ("left", "right", "result"),
    "transpose": ("order",),
    "slice": ("axis", "start", "stop"),
    "concat": ("axis",),
    "gather": ("batch",),
    "scatter": ("batch", "size"),
    **dict.fromkeys(["call", "root"], ("body",)),
    "scan": ("body", "carries", "sequences", "length", "reverse"),
    "output": ("position",),
}
# For these ops, the one field is the whole tuple of attributes.
_WHOLE = frozenset({"sum", "max", "broadcast", "reshape", "transpose"})


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _is_counts(value: Any) -> bool:
    return type(value) is tuple and len(value) <= MAX_AXES and all(map(_is_count, value))


def _is_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) and (
        value.dtype.kind in "biufc" or all(isinstance(entry, build.Number) for entry in value.flat)
    )


_COUNT = ("a whole number", _is_count)
_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    **dict.fromkeys(
        ["shape", "axes", "order", "left", "right", "result"],
        (f"a list of at most {MAX_AXES} whole numbers", _is_counts),
    ),
    **dict.fromkeys(["index", "reverse"], ("true or false", lambda value: type(value) is bool)),
    "name": ("text", lambda value: isinstance(value, str)),
    "value": ("a number", lambda value: isinstance(value, build.Number)),
    "values": ("an array of numbers", _is_numbers),
    "body": ("a circuit", lambda value: isinstance(value, Circuit)),
}


def to_fields(node: Node) -> dict[str, Any]:
    if node.op in ("const", "table"):
        value = node.attrs.value if node.op == "const" else node.attrs.table.array
        return dict(zip(FIELDS[node.op], (value, node.control)))
    return dict(zip(FIELDS[node.op], (node.attrs,) if node.op in _WHOLE else node.attrs))


def from_fields(op: Any, operands: Sequence[Node], fields: Mapping[str, Any]) -> Node:
    """A node from a description that nothing has checked yet. Other keys of `fields` are ignored."""
    if not isinstance(op, str) or op not in OPS:
        raise InputError(f"there is no op {op!r}; the ops are {', '.join(sorted(OPS))}")
    arities = OPS[op].arities
    if arities is not None and len(operands) not in arities:
        raise InputError(f"{op} takes {' or '.join(map(str, arities))} operands, not {len(operands)}")
    if op != "output" and any(operand.op in NESTED for operand in operands):
        raise InputError(f"{op} reads a whole call or scan; read one of its results with output")
    values = tuple([_checked(op, name, fields) for name in FIELDS[op]])
    if op in ("const", "table"):
        return _constant(*values)
    node = make(op, tuple(operands), values[0] if op in _WHOLE else values)
    if len(node.shape) > MAX_AXES:
        raise ShapeError(f"{op} gives more than {MAX_AXES} axes")
    return node


def _checked(op: str, name: str, fields: Mapping[str, Any]) -> Any:
    wanted, fits = _KINDS.get(name, _COUNT)
    if name not in fields:
        raise InputError(f"{op} needs {name}, which is {wanted}")
    value = fields[name]
    value = (
        tuple(value) if isinstance(value, list) else value.item() if isinstance(value, np.generic) else value
    )
    if not fits(value):
        raise InputError(f"the {name} of {op} must be {wanted}")
    return value


def _constant(value: Any, index: bool) -> Node:
    array = np.asarray(value)
    if index and array.dtype.kind not in "bi":
        raise InputError("an index constant must hold integers that fit 64 bits")
    return build.table(value, index) if isinstance(value, np.ndarray) else build.const(value, index)
