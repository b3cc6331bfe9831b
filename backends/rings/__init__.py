"""The rings that a circuit can run over."""

from circuitc.backends.rings.base import Arithmetic, Ring, WordArithmetic
from circuitc.backends.rings.complexes import Complex128
from circuitc.backends.rings.fields import PrimeField
from circuitc.backends.rings.floats import Float32, Float64
from circuitc.backends.rings.integers import Integers, Rationals, UInt64
from circuitc.backends.rings.intervals import Interval
from circuitc.backends.rings.series import Series

__all__ = [
    "Arithmetic",
    "Complex128",
    "Float32",
    "Float64",
    "Integers",
    "Interval",
    "PrimeField",
    "Rationals",
    "Ring",
    "Series",
    "UInt64",
    "WordArithmetic",
]
