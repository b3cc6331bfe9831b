"""Montgomery's form, entered and left by the circuit itself."""

from collections.abc import Sequence
from fractions import Fraction

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node


def in_plain_words(circuit: Circuit, radix: int) -> Circuit:
    """A word stands for itself over the radix. Scaling by it lets callers give and take plain residues."""
    if radix == 1:
        return circuit

    def scaled(nodes: Sequence[Node], factor: Fraction) -> list[Node]:
        return [node if node.control else build.scale(factor, node) for node in nodes]

    return circuit.with_outputs(
        scaled(circuit.apply(scaled(circuit.inputs, Fraction(radix))), Fraction(1, radix))
    )
