"""Gates and softmaxes, spelled out in simpler gates."""

import functools
import math
from collections.abc import Callable, Collection
from fractions import Fraction

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.gates import GATES
from circuitc.ir.nested import rewrite_everywhere
from circuitc.ir.node import Node, make
from circuitc.ir.ops import Type
from circuitc.ir.traverse import rebuild


def spell_out(circuit: Circuit, keep: Collection[str] = ()) -> Circuit:
    """Replace each gate that has a spelling, but for those in `keep`."""

    def rule(node: Node, operands: tuple[Node, ...]) -> Node:
        spelling = GATES[node.op].spelling if node.op in GATES and node.op not in keep else None
        if spelling is None:
            return rebuild(node, operands)
        if node.op == "div" and operands[1].op == "broadcast":  # invert each divisor once
            return build.mul(
                operands[0], build.broadcast(build.gate("reciprocal", *operands[1].operands), node.shape)
            )
        exponent = build.uniform_value(operands[-1]) if node.op == "pow" else None
        if isinstance(exponent, float | Fraction) and exponent > 0 and 2 * exponent % 2 == 1:
            return build.power(build.gate("sqrt", operands[0]), int(2 * exponent))
        return build.formula(spelling, *operands)

    return rewrite_everywhere(circuit, rule)


def _shifted(x: Node, keep: Node | None) -> Node:
    """`x` less the largest kept entry of its row.

    Any shift gives the same softmax, so a series is shifted by a constant. A ring without an order may
    compare real parts and return just those: `maximum(x, x)` takes that part before the row is searched.
    """
    constant = build.gate("stop_gradient", x)
    lead = make("maximum", (constant, constant))
    if keep is not None:
        lead = build.add(
            build.mask(lead, keep), build.mask(build.full(-math.inf, x), build.logical_not(keep))
        )
    return build.sub(x, build.spread("max", lead, [len(x.shape) - 1]))


def _kept(x: Node, keep: Node | None) -> Node:
    return x if keep is None else build.mask(x, keep)


def _exponentials(x: Node, keep: Node | None) -> tuple[Node, Node]:
    terms = _kept(build.gate("exp", _shifted(x, keep)), keep)
    return terms, build.reduce("sum", terms, [len(x.shape) - 1], keepdims=True)


def _softmax(x: Node, keep: Node | None = None) -> Node:
    terms, total = _exponentials(x, keep)
    return _kept(build.mul(terms, build.broadcast(build.gate("reciprocal", total), x.shape)), keep)


def _log_softmax(x: Node, keep: Node | None = None) -> Node:
    _, total = _exponentials(x, keep)
    return _kept(build.sub(_shifted(x, keep), build.broadcast(build.gate("log", total), x.shape)), keep)


EXPANSIONS: dict[str, Callable[..., Node]] = {
    **{
        name: functools.partial(build.formula, gate.spelling)
        for name, gate in GATES.items()
        if gate.composite and gate.spelling
    },
    "softmax": _softmax,
    "log_softmax": _log_softmax,
}


def without_stops(circuit: Circuit) -> Circuit:
    """The same values, in which everything has its true slope."""
    if not any(node.op == "stop_gradient" for node in circuit.walk(special=True)):
        return circuit
    return rewrite_everywhere(
        circuit, lambda node, operands: operands[0] if node.op == "stop_gradient" else rebuild(node, operands)
    )


def expansion(node: Node) -> Circuit:
    """A node of one of the `EXPANSIONS`, as a circuit from its operands."""
    return _expansion(node.op, tuple(operand.type for operand in node.operands))


@functools.lru_cache(maxsize=256)
def _expansion(op: str, types: tuple[Type, ...]) -> Circuit:
    inputs = [build.input_(f"a{n}", *own) for n, own in enumerate(types)]
    return Circuit(inputs, [EXPANSIONS[op](*inputs)], op)
