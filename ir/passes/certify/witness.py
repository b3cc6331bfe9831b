"""Looking for a point where ℓ″ < 0. Ball arithmetic proves a find; finding none proves nothing."""

import operator
from collections.abc import Callable, Iterable, Iterator

from flint import arb

from circuitc.ir.circuit import Circuit
from circuitc.ir.gates import GATES
from circuitc.ir.passes.certify.algebra import rational

_GATES: dict[str, Callable[..., arb]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg")},
    **{name: gate.on_balls for name, gate in GATES.items() if gate.smooth},
}


def grid() -> Iterator[float]:
    """Scores to try, simple ones first."""
    for size in [*range(9), *(k / 8 for k in range(1, 64, 2)), *(2.0**k for k in range(-12, 24))]:
        yield from (float(size), -float(size))


def negative_point(curvature: Circuit, scores: Iterable[float], label: float) -> float | None:
    """The first of `scores` at which the circuit is certainly negative."""
    if any(node.operands and node.op not in _GATES for node in curvature.nodes):
        return None
    constants = {node: arb(rational(node.attrs.value)) for node in curvature.nodes if node.op == "const"}
    for score in scores:
        values = {**constants, **dict(zip(curvature.inputs, (arb(score), arb(label))))}
        for node in curvature.nodes:
            if node.operands:
                values[node] = _GATES[node.op](*(values[operand] for operand in node.operands))
        if values.get(curvature.outputs[0], arb(0)) < 0:
            return score
    return None
