"""NumPy's and SciPy's functions on traced values. Importing this fills in the table of `dispatch`."""

from circuitc.dsl.calls import (
    elementwise,
    fourier,
    linalg,
    movement,
    ordering,
    piecewise,
    products,
    reductions,
)

__all__ = ["elementwise", "fourier", "linalg", "movement", "ordering", "piecewise", "products", "reductions"]
