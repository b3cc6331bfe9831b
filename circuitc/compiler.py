"""`cc.compile`: from a circuit to something that can be called."""

import numpy as np

from circuitc.backends.rings import Ring
from circuitc.checks import ring_or_floats
from circuitc.evaluation.evaluator import Evaluator
from circuitc.ir.circuit import Circuit, require_circuit
from circuitc.ir.errors import InputError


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
    require_circuit("compile", circuit)
    if threads is not None and (not isinstance(threads, int | np.integer) or threads < 1):
        raise InputError(f"threads should be a whole number of at least 1, not {threads!r}")
    threads = None if threads is None else int(threads)
    return Evaluator(circuit, ring_or_floats(ring), tier, threads, bool(guards))
