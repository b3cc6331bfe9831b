"""`cc.compile`: from a circuit to something that can be called."""

import numpy as np

from circuitc.backends.rings import Float64, Ring
from circuitc.evaluation.evaluator import Evaluator
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, TraceError


def compile(
    circuit: Circuit,
    ring: Ring | None = None,
    *,
    tier: str | None = None,
    threads: int | None = None,
    guards: bool = True,
) -> Evaluator:
    """An evaluator for `circuit` over `ring`, by default `Float64()`.

    `tier` is "tape", "compiled", "tensor" or "interpreter"; by default one is chosen from the circuit's
    form. Large batches use `threads` threads, by default one for each core. With `guards`, a call to a
    polynomialized circuit first checks that the input of each replacement is in its range.
    """
    if not isinstance(circuit, Circuit):
        raise TraceError(f"compile takes a circuit, not {type(circuit).__name__}; make one with cc.trace")
    if ring is not None and not isinstance(ring, Ring):
        raise TraceError(f"the ring should be an object such as cc.rings.Float64(), not {ring!r}")
    if threads is not None and (not isinstance(threads, int | np.integer) or threads < 1):
        raise InputError(f"threads should be a whole number of at least 1, not {threads!r}")
    return Evaluator(
        circuit,
        Float64() if ring is None else ring,
        tier,
        None if threads is None else int(threads),
        bool(guards),
    )
