"""Irregular circuits as plain Python on + − ×, so that any symbolic library can trace them."""

import operator
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

_LARGEST_INPUT = 0.02
_CEILING = 0.25


class Workload(NamedTuple):
    gates: int
    inputs: int
    range: tuple[float, float]  # of every input
    function: Callable[[Sequence[Any]], Any]


def irregular(gates: int, seed: int = 0) -> Workload:
    """A quarter of the gates multiply, and none is dead.

    An operand is one of the last 64 values (90%), an input (8%) or any value (2%). A sum that could
    pass a ceiling below 1 is drawn again, so the graph contracts and its gradient is not noise.
    """
    rng, inputs = random.Random(seed), 32
    bounds = [_LARGEST_INPUT] * inputs
    program: dict[tuple[Callable[[Any, Any], Any], int, int], None] = {}
    unread = dict.fromkeys(range(inputs))

    def pick() -> int:
        draw, count = rng.random(), len(bounds)
        if draw < 0.9:
            return rng.randrange(max(count - 64, 0), count)
        return rng.randrange(inputs if draw < 0.98 else count)

    def append(op: Callable[[Any, Any], Any], a: int, b: int) -> None:
        bounds.append(bounds[a] * bounds[b] if op is operator.mul else bounds[a] + bounds[b])
        program[op, a, b] = None
        for operand in (a, b):
            unread.pop(operand, None)
        unread[len(bounds) - 1] = None

    products = 0
    while len(program) + len(unread) <= gates:
        oldest = next(iter(unread))
        a, b = oldest if oldest < len(bounds) - 60 else pick(), pick()
        op = operator.mul if 4 * products < len(program) else rng.choice([operator.add, operator.sub])
        if op is not operator.mul and bounds[a] + bounds[b] > _CEILING:
            if rng.random() > 0.01:
                continue
            op = operator.mul
        if a != b and (op, a, b) not in program:
            products += op is operator.mul
            append(op, a, b)
    while len(unread) > 1:
        append(operator.add, *list(unread)[:2])

    def function(x: Sequence[Any]) -> Any:
        values = [x[i] for i in range(inputs)]
        for op, a, b in program:
            values.append(op(values[a], values[b]))
        return values[-1]

    return Workload(len(program), inputs, (-_LARGEST_INPUT, _LARGEST_INPUT), function)


def permanent(n: int) -> Workload:
    """Ryser's formula, with the subsets of columns in Gray-code order."""

    def function(x: Sequence[Any]) -> Any:
        columns = [[x[row * n + column] for row in range(n)] for column in range(n)]
        sums, total = columns[0], None
        for step in range(1, 2**n):
            column, subset = (step & -step).bit_length() - 1, step ^ step >> 1
            if step > 1:
                sums = list(
                    map(operator.add if subset >> column & 1 else operator.sub, sums, columns[column])
                )
            product = sums[0]
            for factor in sums[1:]:
                product = product * factor
            negative = (n - subset.bit_count()) % 2
            if total is None:
                total = -product if negative else product
            else:
                total = total - product if negative else total + product
        return total

    return Workload(2 * n * (2**n - 1) - n - 1, n * n, (-1.0, 1.0), function)
