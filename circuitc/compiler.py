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
    """Turn a circuit into a function on NumPy arrays.

    Parameters
    ----------
    circuit : Circuit
    ring : Ring, optional
        The kind of numbers to compute with, by default `Float64()`.
    tier : {"tape", "compiled", "tensor", "interpreter", "numba", "jax"}, optional
        How the circuit runs. By default one of the first four is chosen from its form.
    threads : int, optional
        For large batches; by default one for each core.
    guards : bool
        Whether a call to a polynomialized circuit first checks that each polynomial's input is in its range.

    Returns
    -------
    Evaluator
        Call it with the circuit's inputs, by position or by name. An extra first axis is a batch.

    Examples
    --------
    >>> run = cc.compile(cc.trace(lambda x, y: x * y + 1, x=(), y=()))
    >>> run([1, 2, 3], y=2)
    array([3., 5., 7.])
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
