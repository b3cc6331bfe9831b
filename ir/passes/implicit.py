"""The op `root`: a solution of f(x, p) = 0, whose derivatives are those of the implicit function theorem.

Its operands are a solution that has been found, and then p. Its body maps them to f and to the inverse of
∂f/∂x. The last axis holds the unknowns, and any others are a batch. Only result 0 is read, and it is x.
"""

from collections.abc import Sequence

from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node, make
from circuitc.ir.traverse import rebuild


def root(body: Circuit, operands: Sequence[Node]) -> Node:
    return make("output", (make("root", tuple(operands), (body,)),), (0,))


def times(matrix: Node, vector: Node, transposed: bool = False) -> Node:
    batch = list(range(len(vector.shape) - 1))
    return build.contract(
        matrix, vector, [*batch, *("ji" if transposed else "ij")], [*batch, "j"], [*batch, "i"]
    )


def without_roots(circuit: Circuit, order: int) -> Circuit:
    """The same values in plain ops, with the right Taylor coefficients up to `order`."""
    if not any(node.op == "root" for node in circuit.walk(special=True)):
        return circuit

    def rule(node: Node, operands: tuple[Node, ...]) -> Node:
        is_root = node.op == "output" and operands[0].op == "root"
        return _refined(operands[0], order) if is_root else rebuild(node, operands)

    return nested.rewrite_everywhere(circuit, rule)


def _refined(node: Node, order: int) -> Node:
    """Each step with the Jacobian of the constant terms makes one more coefficient right."""
    found, *parameters = node.operands
    if not order:
        return found
    body = node.attrs.body
    constants = [own if own.control else build.gate("stop_gradient", own) for own in node.operands]
    inverse = body.apply(constants)[1]

    def step(carries: list[Node], _: list[Node]) -> tuple[list[Node], list[Node]]:
        residual = body.apply([*carries, *parameters])[0]
        higher_terms = build.sub(residual, build.gate("stop_gradient", residual))
        return [build.sub(carries[0], times(inverse, higher_terms))], []

    return nested.scan(step, constants[:1], [], order, name="refine_root")[0][0]
