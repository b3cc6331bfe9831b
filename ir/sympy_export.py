"""From circuits to SymPy expressions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, LimitError, UnsupportedError
from circuitc.ir.gates import GATES
from circuitc.ir.measures.degree import degree
from circuitc.ir.node import Node
from circuitc.ir.passes.by_order import settle
from circuitc.ir.passes.flatten import listed, require_size, scalarize, shaped
from circuitc.ir.traverse import use_counts

# SymPy recurses on the nesting of an expression.
MAX_NESTING = 120
_DEFINITION_NESTING = 20


def _holds(value: Any) -> Any:
    """The condition that `value` is not 0. A mask gives back the comparisons that made it."""
    if not isinstance(value, sympy.Piecewise):
        return sympy.Ne(value, 0)
    result = sympy.false
    for piece, condition in reversed(value.args):
        own = _holds(piece)
        if own is sympy.true or result is sympy.false:
            result = (condition & own) | result
        else:
            result = (condition & own) | (~condition & result)
    return result


RULES: dict[str, Callable[..., Any]] = {
    **{name: gate.in_sympy for name, gate in GATES.items()},
    "mul": sympy.Mul,
    "select": lambda condition, a, b: sympy.Piecewise((a, _holds(condition)), (b, True)),
    "stop_gradient": lambda x: x,
    "maximum": sympy.Max,
}
SIGNS = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}


def to_sympy(circuit: Circuit, expand: bool, shared: bool, limit: int) -> Any:
    """Entry (i, j) of an input m is the symbol "m[i,j]". A node that is read twice is one SymPy object."""
    if expand and shared:
        raise InputError("an expanded expression shares nothing; choose expand or shared")
    circuit = settle(circuit, compares=False)
    require_size(circuit, limit, "str(circuit) and to_networkx() keep tensors and loops; or raise limit=")
    flat = _scalar_circuit(circuit)
    if expand:
        _require_few_terms(flat, limit)
    definitions, values = _expressions(flat, shared)
    entries = iter(map(sympy.expand, values) if expand else values)
    outputs = [
        sympy.Array([next(entries) for _ in range(node.size)], node.shape) if node.shape else next(entries)
        for node in circuit.outputs
    ]
    if shared:
        return definitions, outputs
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _scalar_circuit(circuit: Circuit) -> Circuit:
    """One input for each entry of an input, and one output for each entry of an output."""
    arguments = []
    for name, node in zip(circuit.input_names, circuit.inputs):
        if node.control:
            raise UnsupportedError(
                f"SymPy has no place for the index {name!r}; fix it with cc.call in a trace"
            )
        suffixes = [f"[{','.join(map(str, at))}]" if at else "" for at in np.ndindex(node.shape)]
        arguments.append(shaped([build.input_(name + suffix) for suffix in suffixes], node.shape))
    inputs = [entry for argument in arguments for entry in listed(argument)]
    if len(set(inputs)) < len(inputs):
        raise InputError(f"an input of {circuit.name} has the name of another input's entry; rename it")
    outputs = [entry for output in scalarize(circuit, arguments) for entry in listed(output)]
    return Circuit(inputs, outputs, circuit.name)


def _expressions(flat: Circuit, shared: bool) -> tuple[list[tuple[Any, Any]], list[Any]]:
    uses = use_counts(flat.nodes, flat.outputs)
    # A chain of additions becomes one Add: SymPy would sort its terms again at each link.
    links = {
        operand
        for node in flat.nodes
        for operand in node.operands
        if node.op in SIGNS and operand.op in SIGNS and uses[operand] == 1
    }
    fresh = sympy.numbered_symbols("t", exclude=[sympy.Symbol(name) for name in flat.input_names])
    definitions = []
    values: dict[Node, Any] = {}
    nesting: dict[Node, int] = {}
    for node in flat.nodes:
        nesting[node] = max(
            (
                nesting[operand] + (operand not in links and not node.op == operand.op == "mul")
                for operand in node.operands
            ),
            default=0,
        )
        if nesting[node] > MAX_NESTING:
            raise LimitError(
                f"{flat.name} nests deeper than {MAX_NESTING}, too deep for one SymPy expression; "
                "to_sympy(shared=True) gives a list of definitions"
            )
        if node in links:
            continue
        if not node.operands:
            is_input = node.op == "input"
            values[node] = sympy.Symbol(node.attrs.name) if is_input else sympy.sympify(node.attrs.value)
        elif node.op in SIGNS:
            values[node] = _sum(node, links, values)
        else:
            values[node] = RULES[node.op](*(values[operand] for operand in node.operands))
        if shared and values[node].args and (uses[node] > 1 or nesting[node] >= _DEFINITION_NESTING):
            definitions.append((next(fresh), values[node]))
            values[node], nesting[node] = definitions[-1][0], 0
    return definitions, [values[node] for node in flat.outputs]


def _sum(top: Node, links: set[Node], values: dict[Node, Any]) -> Any:
    terms, pending = [], [(top, 1)]
    while pending:
        node, sign = pending.pop()
        if node is top or node in links:
            pending += [(operand, sign * own) for operand, own in zip(node.operands, SIGNS[node.op])]
        else:
            terms.append(values[node] if sign > 0 else -values[node])
    return sympy.Add(*terms)


def _require_few_terms(flat: Circuit, limit: int) -> None:
    """Bounds the terms by multiplying out, and by the number of monomials up to the degree."""
    highest, most = degree(flat), max(10**30, limit + 1)
    if highest < most and min(highest, len(flat.inputs)) < 100:
        most = min(most, math.comb(int(highest) + len(flat.inputs), len(flat.inputs)))
    terms: dict[Node, int] = {}
    for node in flat.nodes:
        counts = [terms[operand] for operand in node.operands]
        terms[node] = min(sum(counts) if node.op in SIGNS else math.prod(counts), most)
    total = sum(terms[node] for node in flat.outputs)
    if total > limit:
        raise LimitError(
            f"{flat.name} may expand to {total:,} terms{' or more' * (total >= 10**30)}, and the limit is "
            f"{limit:,}; leave it unexpanded, compare with cc.equivalent, or raise limit="
        )
