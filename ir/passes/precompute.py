"""Finds the work in a loop that no input of the circuit affects, such as a frozen network's first layers."""

from collections.abc import Callable

import numpy as np

from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.ops import VIEWS, Loop
from circuitc.ir.passes.prune import prune
from circuitc.ir.traverse import dependents


def precompute(circuit: Circuit, evaluate: Callable[[Circuit], list[np.ndarray]], entries: int) -> Circuit:
    """Replace such work by tables of its results at every step, if those hold at most `entries` numbers.

    The circuit's outputs are the last carries of one loop. `evaluate` runs a circuit without inputs.
    """
    (scan,) = circuit.outputs[0].operands
    loop: Loop = scan.attrs
    from_inputs = dependents(circuit.nodes, circuit.inputs)
    changing = [
        inner
        for position, (inner, outer) in enumerate(zip(loop.body.inputs, scan.operands))
        if position < loop.carries or outer in from_inputs
    ]
    results = _costly_results(loop.body, dependents(loop.body.nodes, changing))
    if not results or loop.length * sum(node.size for node in results) > entries:
        return circuit
    stacking = nested.with_body(scan, scan.operands, loop.body.with_outputs([*loop.body.outputs, *results]))
    stacked = build.outputs_of(stacking)[len(loop.body.outputs) :]
    tables = [build.table(array) for array in evaluate(prune(Circuit([], stacked, "precomputed")))]

    initial, sequences, invariants = nested.split_operands(loop, scan.operands)
    reading = Circuit([*loop.body.inputs, *results], loop.body.outputs)

    def step(carries: list[Node], rows: list[Node]) -> tuple[list[Node], list[Node]]:
        return reading.apply([*carries, *rows[: loop.sequences], *invariants, *rows[loop.sequences :]]), []

    final, _ = nested.scan(step, initial, sequences + tables, loop.length, loop.reverse, loop.body.name)
    return prune(circuit.with_outputs(final))


def _costly_results(body: Circuit, changing: set[Node]) -> list[Node]:
    """The unchanging values that changing ones read, and that a contraction went into."""
    costly = dependents(body.nodes, (node for node in body.nodes if node.op == "contract"))
    results: dict[Node, None] = {}
    for node in body.nodes:
        for operand in node.operands if node in changing else ():
            while operand.op in VIEWS:
                operand = operand.operands[0]
            if operand in costly and operand not in changing and not operand.control:
                results[operand] = None
    return list(results)
