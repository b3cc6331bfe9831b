"""What is asked of a replacement for one gate, and what it comes with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import LimitError
from circuitc.ir.node import Node
from circuitc.ir.passes.inline import inline

MAX_DEGREE = 1024
MAX_DERIVATIVES = 12
GOALS = ("products", "depth")
METHODS = ("cheapest", "minimax", "iteration")


@dataclass(frozen=True)
class Request:
    """Exactly one of `tolerance` and `degree` is given."""

    tolerance: float | None
    degree: int | None = None
    minimize: str = "products"
    derivatives: int = 0
    method: str = "cheapest"


class Cost(NamedTuple):
    """Products of two values that both depend on the input, for each entry, and their longest chain."""

    products: float
    depth: int

    def rank(self, goal: str) -> tuple[float, float]:
        return (self.products, self.depth) if goal == "products" else (self.depth, self.products)


@dataclass(frozen=True)
class Replacement:
    method: str
    degree: int
    cost: Cost
    errors: tuple[float, ...]  # proved, in exact arithmetic: for the value, and then for each derivative
    rounding: float  # an estimate of what float64 adds to the value's error
    emit: Callable[..., Node]  # from the gate's operands to its result
    coefficients: tuple[float, ...] = ()  # of a fit: in the Chebyshev basis of its range


class UnreachableError(LimitError):
    """A tolerance is below `reachable`, the least that a replacement can meet."""

    def __init__(self, message: str, reachable: float = float("inf")) -> None:
        super().__init__(message)
        self.reachable = reachable


def constant(value: float | Fraction, like: Node) -> Node:
    """Constants are exact, so that a replacement runs in any ring that has fractions."""
    return build.full(Fraction(value), like)


def times(factor: float | Fraction, value: Node) -> Node:
    return value if factor == 1 else build.mul(constant(factor, value), value)


def cost_of(emit: Callable[..., Node], inputs: Sequence[Node] = ()) -> Cost:
    inputs = inputs or [build.input_("a0")]
    circuit = inline(Circuit(inputs, [emit(*inputs)]))
    depths, products = {inputs[0]: 0}, 0
    for node in circuit.nodes:
        if below := [depths[operand] for operand in node.operands if operand in depths]:
            is_product = node.op == "mul" and len(below) == 2
            depths[node] = max(below) + is_product
            products += is_product * node.size
    return Cost(products / inputs[0].size, depths.get(circuit.outputs[0], 0))
