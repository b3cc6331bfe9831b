"""The coefficients of a complex erf, for the targets that have none.

Near zero it is the Maclaurin series. Elsewhere, for Re z ≥ 0, it is 1 − exp(−z²)·erfcx(z), with Weideman's
rational approximation: erfcx(z) ≈ (2·p(Z)/(L + z) + 1/√π)/(L + z), where Z = (L − z)/(L + z).
"""

import math

import numpy as np

_TERMS = 40
SCALE = math.sqrt(_TERMS / math.sqrt(2))  # L
NEAR = 0.5  # the series is used within this distance of zero


def near_coefficients() -> list[float]:
    """Of erf(z)/z in z², highest first."""
    return [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(12, -1, -1)]


def far_coefficients() -> list[float]:
    """Of p, highest first: the Fourier coefficients of (L² + t²)·exp(−t²), where t = L·tan(θ/2)."""
    angles = np.arange(1 - 2 * _TERMS, 2 * _TERMS) * np.pi / (2 * _TERMS)
    squares = (SCALE * np.tan(angles / 2)) ** 2
    values = (SCALE**2 + squares) * np.exp(-squares)
    return [math.fsum(values * np.cos(n * angles)) / (4 * _TERMS) for n in range(_TERMS, 0, -1)]
