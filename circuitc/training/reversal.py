"""The reverse pass through a training, as two circuits, so that many questions share one forward run."""

from typing import NamedTuple

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.passes.checkpoint import checkpoint
from circuitc.ir.passes.gradient import backpropagate
from circuitc.ir.passes.prune import prune
from circuitc.ir.traverse import dependents, rewrite


class Reversal(NamedTuple):
    forward: Circuit  # from the loop's inputs to the final parameters, and then the record of its states
    backward: (
        Circuit  # from those inputs, the record and the parameters' adjoints to the downweights' adjoint
    )


def reverse(loop: Circuit, count: int, entries: int) -> Reversal:
    """The first `count` outputs of `loop` are the parameters. The record holds about `entries` numbers."""
    loop = checkpoint(loop, entries)
    seeds = [build.input_(f"adjoint{n}", node.shape) for n, node in enumerate(loop.outputs[:count])]
    parameters, gradient = backpropagate(loop.outputs[:count], seeds, loop.inputs[-1:])
    whole = prune(Circuit([*loop.inputs, *seeds], [*parameters, *gradient]))
    later = dependents(whole.nodes, seeds)
    read = (operand for node in whole.nodes if node in later for operand in node.operands)
    record = [
        node for node in dict.fromkeys(read) if node.op == "output" and node not in later and not node.control
    ]
    stand_ins = {node: build.input_(f"record{n}", node.shape) for n, node in enumerate(record)}
    return Reversal(
        Circuit(loop.inputs, [*whole.outputs[:count], *record], "recording"),
        Circuit(
            [*loop.inputs, *stand_ins.values(), *seeds],
            rewrite(whole.outputs[count:], replace=stand_ins),
            "influence",
        ),
    )
