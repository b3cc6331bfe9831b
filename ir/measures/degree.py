"""An upper bound on the total degree of a circuit's outputs in its inputs."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.ops import NESTED, OPS, Kind, Loop

# Degrees saturate here, and so does anything that is not a polynomial.
UNBOUNDED = 2**4096
_STEPS_FOLLOWED = 32

Degrees = tuple[int, ...]
_NOT_POLYNOMIAL = frozenset(op for op, row in OPS.items() if row.kind in (Kind.ANALYTIC, Kind.NONSMOOTH))


def degree(circuit: Circuit) -> int | float:
    """The degree if nothing cancels; infinite for what is not a polynomial, and from 2⁴⁰⁹⁶ on."""

    @functools.cache
    def walk(current: Circuit, arguments: Degrees) -> Degrees:
        degrees: dict[Node, Any] = dict(zip(current.inputs, arguments))
        for node in current.nodes:
            op, operands = node.op, [degrees[operand] for operand in node.operands]
            if not operands or node.control:
                degrees.setdefault(node, 0)
            elif op in ("mul", "contract"):
                degrees[node] = min(operands[0] + operands[1], UNBOUNDED)
            elif op == "div" and not operands[1]:
                degrees[node] = operands[0]
            elif op == "output":
                degrees[node] = operands[0][node.attrs.position]
            elif op in NESTED:
                body = functools.partial(walk, node.attrs.body)
                degrees[node] = (
                    body(tuple(operands)) if op != "scan" else _loop(body, node.attrs, tuple(operands))
                )
            else:
                degrees[node] = UNBOUNDED if op in _NOT_POLYNOMIAL and any(operands) else max(operands)
        return tuple(degrees[node] for node in current.outputs)

    highest = max(walk(circuit, tuple(0 if node.control else 1 for node in circuit.inputs)), default=0)
    return math.inf if highest == UNBOUNDED else highest


def _larger(first: Sequence[int], second: Sequence[int]) -> Degrees:
    return tuple(map(max, first, second))


def _loop(body: Callable[[Degrees], Degrees], loop: Loop, operands: Degrees) -> Degrees:
    """Follow the first steps, and bound the rest in closed form."""
    carries, others = operands[: loop.carries], operands[loop.carries :]
    highest, previous = carries, None
    for remaining in range(loop.length - 1, 0, -1):
        following = body(carries + others)[: loop.carries]
        growth = tuple(max(after - before, 0) for before, after in zip(carries, following))
        if following == carries:
            break
        steady = growth == previous and _carried(body, growth, others) == growth
        if steady or loop.length - remaining > _STEPS_FOLLOWED:
            carries = _extrapolated(body, carries, others, growth, remaining)
            highest = _larger(highest, carries)
            break
        carries, previous, highest = following, growth, _larger(highest, following)
    final = body(carries + others)[: loop.carries] if loop.length else carries
    return final + body(highest + others)[loop.carries :]


def _carried(body: Callable[[Degrees], Degrees], carries: Degrees, others: Degrees) -> Degrees:
    """What one step makes of `carries` when everything else is constant."""
    return body(carries + (0,) * len(others))[: len(carries)]


def _extrapolated(
    body: Callable[[Degrees], Degrees], carries: Degrees, others: Degrees, growth: Degrees, steps: int
) -> Degrees:
    """A bound on the carries at any time within `steps` more steps.

    A step F is built of max and +, so F(d + s·g, u) ≤ F(d, u) + s·F(g, 0). If a step adds at most g
    now, and F(g, 0) ≤ g, then no later step adds more. Otherwise F is bounded by a linear map.
    """
    count = len(carries)
    for _ in range(count + 1):
        widened = _larger(growth, _carried(body, growth, others))
        if widened == growth:
            return tuple(min(now + steps * gain, UNBOUNDED) for now, gain in zip(carries, growth))
        growth = widened
    units = np.eye(count + 1, dtype=int).astype(object)
    columns = [(*_carried(body, tuple(unit[:count]), others), 0) for unit in units[:count]]
    columns.append((*body((0,) * count + others)[:count], 1))
    matrix, state = np.maximum(np.array(columns, object).T, units), np.array([*carries, 1], object)
    for bit in reversed(bin(steps)[2:]):
        state = np.minimum(matrix @ state, UNBOUNDED) if bit == "1" else state
        matrix = np.minimum(matrix @ matrix, UNBOUNDED)
    return tuple(state[:count])
