"""Rewrites that leave only the ops for which there are kernels."""

import functools
import math
from collections.abc import Sequence

from circuitc.backends.kernels.windows import windows_of
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.nested import rewrite_everywhere, with_body
from circuitc.ir.node import Node, make
from circuitc.ir.ops import ELEMENTWISE
from circuitc.ir.passes.composite import EXPANSIONS
from circuitc.ir.passes.inline import inline
from circuitc.ir.passes.prune import prune
from circuitc.ir.solves import is_solve
from circuitc.ir.traverse import rebuild, rewrite, use_counts

# With fewer products than this, a polynomial costs less gate by gate than composed as a series.
_LONG_POLYNOMIAL = 4

# A product this large is worth a call to a matrix library.
SHORTEST_WIDE_SIDE = 32
FEWEST_WIDE_PRODUCTS = 2**22


def lower(circuit: Circuit, solves: bool = False) -> Circuit:
    """Calls that remain are long polynomials of one value, which a ring may apply as a single gate.

    With `solves`, the target has a kernel for linear systems.
    """
    if solves and any(map(pivots, circuit.bodies_first())):
        circuit = rewrite_everywhere(circuit, _as_solve)
    return _fuse_products(_expand(prune(inline(circuit, keep=functools.cache(_is_long_polynomial)))))


def pivots(body: Circuit) -> bool:
    """Whether it solves a linear system by elimination. Polynomials may stand in for the divisions."""
    return is_solve(body) and any(node.op == "positive" for node in body.walk(special=True))


def _as_solve(node: Node, operands: tuple[Node, ...]) -> Node:
    if node.op == "output" and operands[0].op == "call" and pivots(operands[0].attrs.body):
        return make("solve", operands[0].operands)
    return rebuild(node, operands)


def is_elementwise(node: Node) -> bool:
    return node.op in ELEMENTWISE or is_polynomial(node)


def sides(contraction: Node) -> tuple[int, int, int, int]:
    """As a batch of matrix products: how many there are, and their rows, columns and terms."""
    left, right, result = contraction.attrs
    sizes = dict(zip(left + right, contraction.operands[0].shape + contraction.operands[1].shape))
    count, rows, columns, terms = (
        math.prod(
            size for label, size in sizes.items() if (label in left, label in right, label in result) == own
        )
        for own in ((True, True, True), (True, False, True), (False, True, True), (True, True, False))
    )
    return count, rows, columns, terms


def is_wide(contraction: Node) -> bool:
    _, *matrix = sides(contraction)
    if any(map(windows_of, contraction.operands)):  # overlapping rows are no matrix to a library
        return False
    return are_wide(matrix)


def are_wide(sizes: Sequence[int]) -> bool:
    # A library copies its operands first, which a short side repays only past the cache's size.
    fewest = FEWEST_WIDE_PRODUCTS * (1 if min(sizes) >= 4 * SHORTEST_WIDE_SIDE else 8)
    return min(sizes) >= SHORTEST_WIDE_SIDE and math.prod(sizes) >= fewest


def is_polynomial(node: Node) -> bool:
    return node.op == "output" and node.operands[0].op == "call"


def sources(node: Node) -> tuple[Node, ...]:
    """The operands, seeing through the call of a polynomial."""
    return node.operands[0].operands if is_polynomial(node) else node.operands


def _is_long_polynomial(body: Circuit) -> bool:
    if len(body.inputs) != 1 or len(body.outputs) != 1 or body.inputs[0].control:
        return False
    gates = [node for node in body.nodes if node.op != "input" and build.uniform_value(node) is None]
    products = [node for node in gates if node.op == "mul"]
    return (
        len(products) >= _LONG_POLYNOMIAL
        and all(
            node.op in ("add", "sub", "mul", "neg") and node.type == body.inputs[0].type for node in gates
        )
        and body.outputs[0].type == body.inputs[0].type
    )


def _expand(circuit: Circuit) -> Circuit:
    def rule(node: Node, operands: tuple[Node, ...]) -> Node:
        if node.op == "scan":
            return with_body(node, operands, _expand(node.attrs.body))
        return EXPANSIONS[node.op](*operands) if node.op in EXPANSIONS else rebuild(node, operands)

    return circuit.with_outputs(rewrite(circuit.outputs, rule))


def _fuse_products(circuit: Circuit) -> Circuit:
    """A sum of products that nothing else reads is a contraction, which stores no products."""
    uses = use_counts(circuit.nodes, circuit.outputs)

    def rule(node: Node, operands: tuple[Node, ...]) -> Node:
        if node.op == "scan":
            return with_body(node, operands, _fuse_products(node.attrs.body))
        if node.op == "sum" and not node.control and operands[0].op == "mul" and uses[node.operands[0]] == 1:
            axes = range(len(operands[0].shape))
            left, right = operands[0].operands
            return build.contract(left, right, axes, axes, [axis for axis in axes if axis not in node.attrs])
        return rebuild(node, operands)

    return circuit.with_outputs(rewrite(circuit.outputs, rule))
