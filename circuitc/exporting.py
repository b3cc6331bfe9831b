"""`cc.export`: from a circuit to source text that stands alone."""

from circuitc.backends.rings import Ring
from circuitc.backends.tiers import LANGUAGES, source_text
from circuitc.checks import ring_or_floats
from circuitc.ir.circuit import Circuit, require_circuit
from circuitc.ir.errors import InputError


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
    require_circuit("export", circuit)
    if not isinstance(language, str) or language not in LANGUAGES:
        raise InputError(f"there is no export to {language!r}; choose one of {', '.join(LANGUAGES)}")
    return source_text(circuit, ring_or_floats(ring), language)
