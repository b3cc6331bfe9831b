"""Chooses every gate's replacement so that the whole circuit meets a tolerance, and proves that it does."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, LimitError, located
from circuitc.ir.node import Node
from circuitc.ir.ops import NESTED
from circuitc.ir.polynomials.functions import DomainError
from circuitc.ir.polynomials.ranges import Analysis, UnboundedError, steps_of
from circuitc.ir.polynomials.replacement import Request, UnreachableError
from circuitc.ir.polynomials.rewriting import Choice, choose, gates_of, tidy
from circuitc.ir.polynomials.spans import Span, uniform
from circuitc.ir.traverse import topological, viewed

MOST_STEPS = 200_000
_STEPS_FOR_SHARING = 30_000
_PROBE = 1e-100  # an error so small that what comes of it is linear in it
_ROUNDS = 40

Ranges = Mapping[Node, tuple[float, float]]


class ErrorBound(NamedTuple):
    choices: dict[Node, Choice]
    error: float  # proved
    rounding: float  # an estimate


def certify(circuit: Circuit, declared: Mapping[Node, Span], request: Request) -> ErrorBound:
    if (steps := steps_of(circuit)) > MOST_STEPS:
        raise LimitError(
            f"the analysis of {circuit.name} takes {steps:,} steps, over the {MOST_STEPS:,} allowed; "
            "a long loop, such as a training, needs calibrate= in place of ranges="
        )
    inputs = [declared.get(node) or uniform(node.shape, -math.inf, math.inf) for node in circuit.inputs]
    try:
        return _certify(circuit, inputs, request, steps)
    except UnboundedError as error:
        raise _explained(error, circuit, declared) from None


def _certify(circuit: Circuit, inputs: Sequence[Span], request: Request, steps: int) -> ErrorBound:
    analysis = Analysis(circuit, inputs, {})
    gates = list(analysis.ranges)
    # A gate in a loop of no steps never runs, so any range will do.
    idle = {gate: (1.0, 2.0) for gate in gates_of(circuit) if gate not in analysis.ranges}
    targets: dict[Node, float] = {}
    if request.tolerance is not None:
        targets, analysis = _shared(circuit, inputs, gates, request.tolerance, steps)
    choices = choose_all(idle, request, {})
    # With a degree, errors are known only after fitting, and they widen the ranges of later gates.
    for _ in range(_ROUNDS + len(gates)):
        stale = {
            gate: (low, high) if low < high and _is_an_input(gate, circuit) else tidy(gate.op, low, high)
            for gate, (low, high) in analysis.ranges.items()
            if gate not in choices or low < choices[gate].guard.low or high > choices[gate].guard.high
        }
        choices |= choose_all(stale, request, targets)
        errors = {gate: own.replacement.errors[0] for gate, own in choices.items()}
        try:
            analysis = Analysis(circuit, inputs, errors)
        except DomainError as error:
            raise DomainError(
                f"{error}; earlier gates' errors take it there, so a higher degree helps"
            ) from None
        guards = ((choices[gate].guard, *seen) for gate, seen in analysis.ranges.items())
        if all(guard.low <= low and high <= guard.high for guard, low, high in guards):
            break
    else:
        raise InputError(
            "the errors of these polynomials keep widening their own ranges; use a higher degree"
        )
    if analysis.error == math.inf:
        raise UnboundedError("the error of the outputs is unbounded")
    if request.tolerance is not None and analysis.error > request.tolerance:
        raise UnreachableError(
            f"the least error that could be proved is {analysis.error:.2g}", analysis.error
        )
    roundings = {gate: own.replacement.rounding for gate, own in choices.items()}
    return ErrorBound(choices, analysis.error, Analysis(circuit, inputs, roundings).error)


def _shared(
    circuit: Circuit, inputs: Sequence[Span], gates: Sequence[Node], tolerance: float, steps: int
) -> tuple[dict[Node, float], Analysis]:
    """An error for each gate, such that each adds about as much to the outputs' error.

    One analysis measures one group's effect, so the gates of a large circuit are taken in groups.
    """
    count = min(len(gates), max(_STEPS_FOR_SHARING // max(steps, 1), 1))
    targets: dict[Node, float] = {}
    for group in range(count):
        members = gates[group * len(gates) // count : (group + 1) * len(gates) // count]
        gain = Analysis(circuit, inputs, dict.fromkeys(members, _PROBE)).error / _PROBE
        if gain == math.inf:
            raise UnboundedError("the error of the outputs is unbounded")
        share = 0.9999 * tolerance / count / max(gain, _PROBE)
        targets |= dict.fromkeys(members, min(share, max(tolerance, 1e-3)))
    for _ in range(_ROUNDS):
        try:
            analysis = Analysis(circuit, inputs, targets)
        except (DomainError, UnboundedError):
            shrink = 1 / 16  # the errors alone take a range onto a pole
        else:
            if analysis.error <= tolerance:
                return targets, analysis
            shrink = max(0.95 * tolerance / analysis.error, 1 / 16)
        targets = {gate: shrink * target for gate, target in targets.items()}
    return targets, Analysis(circuit, inputs, targets)


def choose_all(ranges: Ranges, request: Request, targets: Mapping[Node, float]) -> dict[Node, Choice]:
    """`targets` has the gates' shares of the tolerance. A refusal names the gate that falls shortest."""
    choices, refusals = {}, []
    for gate, (low, high) in ranges.items():
        own = replace(request, tolerance=targets.get(gate, request.tolerance))
        try:
            choices[gate] = choose(gate, low, high, own)
        except UnreachableError as refusal:
            reachable = refusal.reachable * ((request.tolerance or 1) / (own.tolerance or 1))
            share = f"within {own.tolerance:.2g}" if own.tolerance else f"at degree {own.degree}"
            reason = f"{gate.op} on [{low:.6g}, {high:.6g}] cannot be approximated {share}: {refusal}"
            refusals.append((reachable, located(gate.source, reason)))
    if refusals:
        reachable, reason = max(refusals)
        reachable = float(f"{1.2 * reachable:.2g}")
        advice = (
            f"a tolerance of {reachable:g} can be reached, and less with" if reachable < math.inf else "use"
        )
        raise UnreachableError(f"{reason}; {advice} narrower ranges", reachable)
    return choices


def _is_an_input(gate: Node, circuit: Circuit) -> bool:
    return viewed(gate.operands[0]) in circuit.inputs


def _explained(error: UnboundedError, circuit: Circuit, declared: Mapping[Node, Span]) -> InputError:
    """Name the inputs that have no range, among those that the trouble depends on."""
    gate = error.gate
    holders = [
        node
        for node in circuit.nodes
        if node is gate or (node.op in NESTED and gate in gates_of(node.attrs.body))
    ]
    upstream = set(topological(holders or circuit.outputs))
    missing = [node for node in circuit.inputs if node in upstream and node not in declared]
    # An index seldom needs a range.
    names = [node.attrs.name for node in [node for node in missing if not node.control] or missing]
    if names:
        example = f"ranges={{{names[0]!r}: (low, high)}}"
        advice = f" without a range for {', '.join(map(repr, names))}; give {example}, or calibrate="
    else:
        advice = (
            ": its interval overflows, or holds an infinite constant; narrow the ranges, or use calibrate="
        )
    return InputError(located(gate.source if gate else None, f"{error}{advice}"))
