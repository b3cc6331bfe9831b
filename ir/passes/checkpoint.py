"""Trades memory for time in the gradient of a long loop."""

from collections.abc import Sequence

from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.ops import Loop
from circuitc.ir.traverse import rebuild, rewrite


def checkpoint(circuit: Circuit, entries: int) -> Circuit:
    """Split each forward loop whose carries, over all its steps, pass `entries` into a loop of loops.

    With k levels the gradient pass records about k·steps^(1/k) states, and runs the loop forwards k times.
    The fewest levels that fit are taken, or else the number that records least.
    """
    results: dict[Node, list[Node]] = {}

    def rule(node: Node, operands: tuple[Node, ...]) -> Node:
        if node.op == "output" and node.operands[0] in results:
            return results[node.operands[0]][node.attrs.position]
        if node.op == "scan":
            loop: Loop = node.attrs
            levels = _levels(loop.length, entries // max(sum(x.size for x in operands[: loop.carries]), 1))
            if levels > 1 and not loop.reverse and len(loop.body.outputs) == loop.carries:
                results[node] = _in_segments(loop, operands, levels)
        return rebuild(node, operands)

    return circuit.with_outputs(rewrite(circuit.outputs, rule))


def _levels(steps: int, states: int) -> int:
    recorded = {levels: levels * steps ** (1 / levels) for levels in range(1, max(steps.bit_length(), 2))}
    return next(
        (levels for levels in recorded if recorded[levels] <= states), min(recorded, key=recorded.__getitem__)
    )


def _in_segments(loop: Loop, operands: Sequence[Node], levels: int) -> list[Node]:
    initial, all_sequences, invariants = nested.split_operands(loop, operands)

    def step(state: list[Node], entry: list[Node]) -> tuple[list[Node], list[Node]]:
        return loop.body.apply(state + entry + invariants), []

    def run(carries: list[Node], sequences: list[Node], steps: int, depth: int) -> list[Node]:
        length = round(steps ** (1 - 1 / depth))
        if not 1 < length < steps:
            return nested.scan(step, carries, sequences, steps, name=loop.body.name)[0]
        segments, rest = divmod(steps, length)
        whole = [
            build.reshape(build.slice_(own, 0, 0, steps - rest), (segments, length, *own.shape[1:]))
            for own in sequences
        ]
        carries, _ = nested.scan(
            lambda state, entry: (run(state, entry, length, depth - 1), []),
            carries,
            whole,
            segments,
            name="segment",
        )
        remainder = [build.slice_(own, 0, steps - rest, steps) for own in sequences]
        return run(carries, remainder, rest, depth - 1) if rest else carries

    return run(initial, all_sequences, loop.length, levels)
