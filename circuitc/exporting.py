"""`cc.export`: from a circuit to source text that stands alone."""

from circuitc.backends.rings import Float64, Ring
from circuitc.backends.tiers import LANGUAGES, source_text
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, TraceError


def export(circuit: Circuit, language: str, ring: Ring | None = None) -> str:
    """Source code that evaluates a circuit without circuitc.

    Loops stay rolled, and indices and the guards of polynomials are still checked. The text begins with a
    description of its own arguments.

    Parameters
    ----------
    circuit : Circuit
    language : {"numba", "c"}
        "numba" gives a Python module that needs only NumPy and Numba, with a function `evaluate`. "c" gives
        a C99 file that needs only libm and allocates nothing, with a function `circuit_evaluate`.
    ring : Ring, optional
        By default `Float64()`. Floats, complex numbers, `UInt64()`, prime fields below 2⁶⁴, and series over
        any of them can be exported.

    Returns
    -------
    str

    Examples
    --------
    >>> text = cc.export(cc.trace(lambda x: x * x + 1, x=()), "c")
    >>> "int circuit_evaluate(const double *in0, double *out0, void *work)" in text
    True
    """
    if not isinstance(circuit, Circuit):
        raise TraceError(f"export takes a circuit, not {type(circuit).__name__}; make one with cc.trace")
    if not isinstance(language, str) or language not in LANGUAGES:
        raise InputError(f"there is no export to {language!r}; choose one of {', '.join(LANGUAGES)}")
    if ring is not None and not isinstance(ring, Ring):
        raise TraceError(f"the ring should be an object such as cc.rings.Float64(), not {ring!r}")
    ring = Float64() if ring is None else ring
    return source_text(circuit, ring, language)
