"""Native code reports only which kind of check failed. This finds the point, and the user's line."""

from collections.abc import Sequence

import numpy as np

from circuitc.backends.engine import Engine
from circuitc.backends.interpreter import interpret
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import ConvergenceError
from circuitc.ir.gates import CHECKS


def explained(
    error: ConvergenceError,
    circuit: Circuit,
    engine: Engine,
    arguments: Sequence[np.ndarray],
    batched: Sequence[bool],
    count: int,
) -> ConvergenceError:
    def at(points: slice | int) -> list[np.ndarray]:
        return [array[points, ...] if varies else array for array, varies in zip(arguments, batched)]

    first, end = 0, count
    while end - first > 1:  # the first point that fails is among these
        middle = (first + end) // 2
        try:
            engine.batch(at(slice(first, middle)), batched, middle - first, 1, None)
            first = middle
        except ConvergenceError as earlier:
            error, end = earlier, middle
    where = f", at point {first} of the batch" if batched else ""
    fault = next(fault for fault in CHECKS.values() if fault in str(error))
    sites = (node for node in circuit.walk(special=True) if node.op in CHECKS)
    lines = {circuit.line_of(node) for node in sites if CHECKS[node.op] == fault or batched}
    if len(lines) > 1 or batched:
        try:
            interpret(circuit, engine.ring, at(first) if batched else arguments)
        except ConvergenceError as replayed:
            return ConvergenceError(f"{replayed}{where}")
    # The interpreter rounds differently, and may just succeed.
    places = " or ".join(sorted(str(line) for line in lines if line))
    return ConvergenceError(f"{places}: {fault}{where}" if places else fault + where)
