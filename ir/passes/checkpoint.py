"""Trades memory for time in the gradient of a long loop."""

import math
from collections.abc import Sequence

from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.ops import Loop
from circuitc.ir.traverse import rebuild, rewrite


def checkpoint(circuit: Circuit, entries: int) -> Circuit:
    """Split each forward loop whose carries, over all its steps, pass `entries` into a loop of loops.

    The gradient pass then records about 2√steps states, and runs the loop forwards once more.
    """
    results: dict[Node, list[Node]] = {}

    def rule(node: Node, operands: tuple[Node, ...]) -> Node:
        if node.op == "output" and node.operands[0] in results:
            return results[node.operands[0]][node.attrs.position]
        if node.op == "scan":
            loop: Loop = node.attrs
            recorded = loop.length * sum(value.size for value in operands[: loop.carries])
            if recorded > entries and not loop.reverse and len(loop.body.outputs) == loop.carries:
                results[node] = _in_segments(loop, operands)
        return rebuild(node, operands)

    return circuit.with_outputs(rewrite(circuit.outputs, rule))


def _in_segments(loop: Loop, operands: Sequence[Node]) -> list[Node]:
    carries, sequences, invariants = nested.split_operands(loop, operands)

    def run(start: list[Node], entries: list[Node], steps: int) -> list[Node]:
        def step(state: list[Node], entry: list[Node]) -> tuple[list[Node], list[Node]]:
            return loop.body.apply(state + entry + invariants), []

        return nested.scan(step, start, entries, steps, name=loop.body.name)[0]

    length = math.isqrt(loop.length)
    segments, rest = divmod(loop.length, length)
    whole = [
        build.reshape(
            build.slice_(sequence, 0, 0, segments * length), (segments, length, *sequence.shape[1:])
        )
        for sequence in sequences
    ]
    carries, _ = nested.scan(
        lambda state, entry: (run(state, entry, length), []), carries, whole, segments, name="segment"
    )
    remainder = [build.slice_(sequence, 0, loop.length - rest, loop.length) for sequence in sequences]
    return run(carries, remainder, rest) if rest else carries
