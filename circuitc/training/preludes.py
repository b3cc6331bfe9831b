"""The work of a step that is the same in every retraining, such as a frozen network's first layers."""

import numpy as np

from circuitc.backends.lanes import Lanes, Mode
from circuitc.backends.tiers import make_lanes
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.ops import NESTED, VIEWS
from circuitc.ir.passes.prune import prune
from circuitc.ir.traverse import dependents, rewrite
from circuitc.training.course import Course, Segment
from circuitc.training.measuring import results_of
from circuitc.training.steps import Step

KEPT_BYTES = 2**28


class Preludes:
    """`steps` take the results of such work as arguments, if those of all the batches fit in memory."""

    def __init__(self, course: Course, tier: str | None) -> None:
        self._course, self.steps = course, list(course.steps)
        self._lanes: dict[int, Lanes] = {}
        self._results: dict[int, list[np.ndarray]] = {}
        found = list(map(_costly_results, self.steps))
        entries = np.bincount(course.kinds) @ [sum(node.size for node in own) for own in found]
        if entries * np.dtype(course.dtype).itemsize > KEPT_BYTES:
            return
        for kind, (step, results) in enumerate(zip(course.steps, found)):
            if results:
                inputs = step.circuit.inputs[step.carries + step.downweights :]
                prelude = prune(Circuit(inputs, results, "prelude"))
                self._lanes[kind] = make_lanes(prelude, Mode(0), course.dtype, tier)
                self.steps[kind] = _reading(step, results)

    def arguments(self, segment: Segment) -> list[np.ndarray]:
        """The varying inputs of a segment's step, after the downweights."""
        arguments = self._course.arguments(segment)
        if segment.kind not in self._lanes:
            return arguments
        lanes, resident = self._lanes[segment.kind], self.steps[segment.kind].resident
        for place, batch in enumerate(segment.batches):
            if batch not in self._results:
                self._results[batch] = results_of(lanes, [*(own[place, ...] for own in arguments), *resident])
        return [*arguments, *map(np.stack, zip(*(self._results[batch] for batch in segment.batches)))]


def _costly_results(step: Step) -> list[Node]:
    """The values of the batch alone that changing ones read, and that a contraction went into."""
    if step.is_staged:  # its first layers would not be worth the code that they then need for themselves
        return []
    nodes = step.circuit.nodes
    changing = dependents(nodes, step.circuit.inputs[: step.carries + step.downweights])
    costly = dependents(nodes, (node for node in nodes if node.op in ("contract", "call")))
    costly &= dependents(nodes, step.varying)
    results: dict[Node, None] = {}
    for node in nodes:
        for operand in node.operands if node in changing else ():
            while operand.op in VIEWS:
                operand = operand.operands[0]
            if (
                operand in costly
                and operand not in changing
                and not operand.control
                and operand.op not in NESTED
            ):
                results[operand] = None
    return list(results)


def _reading(step: Step, results: list[Node]) -> Step:
    given = {node: build.input_(f"prelude{n}", node.shape) for n, node in enumerate(results)}
    circuit, split = step.circuit, step.carries + len(step.varying)
    inputs = [*circuit.inputs[:split], *given.values(), *circuit.inputs[split:]]
    return Step(
        Circuit(inputs, rewrite(circuit.outputs, replace=given), circuit.name),
        step.downweights,
        step.resident,
    )
