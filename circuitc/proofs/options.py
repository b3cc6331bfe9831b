"""Checks what a user passes to `fixed_point` and `r1cs`."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from circuitc.approximation.options import by_input
from circuitc.backends.rings import PrimeField
from circuitc.evaluation.guards import RangeError
from circuitc.ir.circuit import Circuit, require_circuit
from circuitc.ir.errors import InputError, LimitError, Source, TraceError, UnsupportedError, located
from circuitc.ir.node import Node
from circuitc.proofs.lowering import Range

# The order of the groups of the curve BN254.
BN254 = 21888242871839275222246405745257275088548364400416034343698204186575808495617


def field_of(ring: Any) -> PrimeField:
    if ring is not None and not isinstance(ring, PrimeField):
        raise TraceError(f"a proof needs a ring such as cc.rings.PrimeField(p), not {ring!r}")
    return PrimeField(BN254) if ring is None else ring


def require_provable(circuit: Any, caller: str) -> None:
    require_circuit(caller, circuit)
    for node in circuit.walk(special=True):
        if node.op == "root":
            raise UnsupportedError(located(circuit.line_of(node), f"cc.{caller} has no rule for find_root"))
    for node in circuit.inputs:
        if node.control:
            message = (
                f"cc.{caller} has no rule for the index input {node.attrs.name!r}; pass a number, and look "
                "it up with (i == np.arange(n)) @ table"
            )
            raise UnsupportedError(located(first_use(circuit, node), message))


def first_use(circuit: Circuit, value: Node) -> Source | None:
    """The first line that reads an input."""
    readers = (circuit.line_of(node) for node in circuit.nodes if value in node.operands)
    return next(filter(None, readers), None) or circuit.first_line()


def integer_ranges(circuit: Circuit, ranges: Mapping[str, Any], field: PrimeField) -> dict[Node, Range]:
    result = {}
    for node, pair in by_input(circuit, ranges).items():
        name, line = f"input {node.attrs.name!r}", first_use(circuit, node)
        try:
            ends = [np.frompyfunc(operator.index, 1, 1)(np.asarray(end, object)) for end in pair]
            low, high = (np.broadcast_to(np.asarray(end, object), node.shape) for end in ends)
        except (TypeError, ValueError):
            raise InputError(
                f"the range of {name} should be (low, high): integers, or arrays of shape {node.shape}"
            ) from None
        if np.any(low > high):
            raise InputError(f"the range of {name} has its low end above its high end")
        if np.any(low <= -field.modulus) or np.any(high >= field.modulus):
            raise LimitError(located(line, f"the range of {name} overflows {field}"))
        result[node] = Range(low, high, True, name, line)
    return result


def require_inside(values: Any, low: np.ndarray, high: np.ndarray, name: str, line: Source | None) -> None:
    values, low, high = np.broadcast_arrays(np.asarray(values, low.dtype), low, high)
    if (outside := np.argwhere(~np.asarray((low <= values) & (values <= high), bool))).shape[0]:
        at = tuple(outside[0].tolist())
        where = f" at {list(at)}" if at else ""
        message = f"{name} is {values[at]}{where}, outside its range [{low[at]}, {high[at]}]"
        raise RangeError(located(line, message))
