"""Convexity in a vector of scores, by rules of composition.

Each node gets facts that hold for every one of its entries. They follow from its operands' facts, and the
rules admit only gates that are smooth wherever their operands can be.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import ShapeError, located
from circuitc.ir.node import Node
from circuitc.ir.ops import VIEWS
from circuitc.ir.passes.certify.errors import CertificationError
from circuitc.ir.passes.gradient import value_and_grad
from circuitc.ir.passes.inline import inline


@dataclass(frozen=True)
class Convexity:
    """What is proved of a loss ℓ(scores, target): it is smooth and convex in all the scores together.

    That holds for every target that is an index, or that has no negative entry. `gradient` has the outputs
    ℓ and ∇ℓ, as the gradient pass gives them.
    """

    loss: Circuit
    gradient: Circuit = field(repr=False)


class _Facts(NamedTuple):
    convex: bool = False
    concave: bool = False
    fixed: bool = False  # it does not depend on the scores
    nonnegative: bool = False
    nonpositive: bool = False
    log_convex: bool = False  # it is positive, and its logarithm is convex

    @property
    def affine(self) -> bool:
        return self.convex and self.concave


_FIXED = _Facts(convex=True, concave=True, fixed=True)


def prove_convex(loss: Circuit) -> Convexity:
    """Prove the loss convex in its first input, or name the gate at which the rules give out."""
    if len(loss.inputs) != 2 or loss.inputs[0].control or [n.type for n in loss.outputs] != [((), False)]:
        raise ShapeError(f"a loss takes scores and then a target, and gives one scalar; {loss.name} does not")
    flat = inline(loss)
    scores, target = flat.inputs
    facts = {scores: _Facts(convex=True, concave=True), target: _FIXED._replace(nonnegative=True)}
    for node in flat.nodes:
        if node not in facts:
            facts[node] = _derive(node, [facts[operand] for operand in node.operands])
            if not (facts[node].convex or facts[node].concave):
                raise _refusal(loss, located(node.source, f"no rule of composition fits this {node.op}"))
    if not facts[flat.outputs[0]].convex:
        raise _refusal(loss, "it is concave; is its sign wrong?")
    return Convexity(loss, value_and_grad(flat, flat.input_names[:1]))


def _refusal(loss: Circuit, reason: str) -> CertificationError:
    return CertificationError(f"cannot prove that {loss.name} is smooth and convex: {reason}")


def _derive(node: Node, operands: list[_Facts]) -> _Facts:
    found = _RULES[node.op](node, *operands) if node.op in _RULES else _Facts()
    if all(operand.fixed for operand in operands):
        return found._replace(convex=True, concave=True, fixed=True)
    return found


def _constant(values: Any) -> _Facts:
    numbers = np.asarray(values, complex)
    if numbers.imag.any() or not np.isfinite(numbers).all():
        raise CertificationError("the loss holds a constant that is not a real number")
    real = numbers.real
    return _FIXED._replace(
        nonnegative=bool((real >= 0).all()),
        nonpositive=bool((real <= 0).all()),
        log_convex=bool((real > 0).all()),
    )


def _common(node: Node, *operands: _Facts) -> _Facts:
    """Whatever holds for all the operands holds for their sum, and for any choice among their entries."""
    return _Facts(*map(all, zip(*operands)))


def _sum(node: Node, x: _Facts) -> _Facts:
    return x._replace(log_convex=x.log_convex and node.operands[0].size > 0)


def _negated(x: _Facts) -> _Facts:
    return _Facts(x.concave, x.convex, x.fixed, x.nonpositive, x.nonnegative)


def _scaled(factor: _Facts, x: _Facts) -> _Facts:
    if factor.nonnegative:
        return x._replace(log_convex=x.log_convex and factor.log_convex)
    return _negated(x) if factor.nonpositive else _Facts(x.affine, x.affine)


def _product(node: Node, left: _Facts, right: _Facts) -> _Facts:
    if left.fixed or right.fixed:
        return _scaled(left, right) if left.fixed else _scaled(right, left)
    same_entries = node.op == "mul" or node.attrs.left == node.attrs.right
    is_square = node.operands[0] is node.operands[1] and same_entries
    return _Facts(
        convex=is_square and (left.affine or (left.convex and left.nonnegative)), nonnegative=is_square
    )


def _contraction(node: Node, left: _Facts, right: _Facts) -> _Facts:
    return _sum(node, _product(node, left, right))


def _quotient(node: Node, top: _Facts, bottom: _Facts) -> _Facts:
    return _scaled(bottom, top) if bottom.fixed and bottom.log_convex else _Facts()


_RULES: dict[str, Callable[..., _Facts]] = {
    "const": lambda node: _constant(node.attrs.value),
    "table": lambda node: _constant(node.attrs.table.array),
    **dict.fromkeys([*VIEWS, "add", "concat", "lift"], _common),
    "gather": lambda node, source, index: source,
    "mask": lambda node, x, keep: x._replace(log_convex=False),
    "sum": _sum,
    "neg": lambda node, x: _negated(x),
    "sub": lambda node, left, right: _common(node, left, _negated(right)),
    "mul": _product,
    "div": _quotient,
    "contract": _contraction,
    "exp": lambda node, x: _Facts(convex=x.convex, nonnegative=True, log_convex=x.convex),
    "log": lambda node, x: _Facts(convex=x.log_convex),
    "softplus": lambda node, x: _Facts(convex=x.convex, nonnegative=True),
    # An affine function less the logarithm of a sum of exponentials.
    "log_softmax": lambda node, x, *mask: _Facts(concave=x.affine, nonpositive=True),
}
