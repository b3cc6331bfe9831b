"""The real products that one product of a floating-point ring is made of."""

import functools

import numpy as np

from circuitc.backends.kernels.facts import ZERO, Facts
from circuitc.backends.rings import Complex128, Float32, Float64, Ring
from circuitc.backends.rings.builder import WORD_DTYPES
from circuitc.backends.rings.complexes import Complexified
from circuitc.backends.rings.series import scalars_of


def is_made_of_floats(ring: Ring) -> bool:
    """Whether each part is one float, and elements are added part by part."""
    return type(scalars_of(ring)) in (Float64, Float32, Complex128, Complexified) and ring.block == 1


def part_products(ring: Ring, left: Facts, right: Facts) -> np.ndarray:
    """[i, j, k]: how much of the product of parts i and j goes to part k, for operands with these facts."""
    return _all_products(ring) * np.outer(np.not_equal(left, ZERO), np.not_equal(right, ZERO))[..., None]


@functools.lru_cache(maxsize=32)
def _all_products(ring: Ring) -> np.ndarray:
    """The ring itself tells, by multiplying each pair of its units."""
    units = ring.decode(np.eye(ring.parts, dtype=WORD_DTYPES[ring.word]))
    return ring.encode(ring.mul(*np.broadcast_arrays(units[:, None], units[None])))
