"""A sketch's random draws. Each use of a seed has its own stream, and within it each part has one."""

from typing import Any

import numpy as np

from circuitc.backends.lanes import PART
from circuitc.checks import whole_number
from circuitc.ir.errors import LimitError

DIRECTION_STREAM, CALIBRATION_STREAM, VALIDATION_STREAM, GROUP_STREAM = range(4)
PROJECTION_STREAM, PROBE_STREAM, SAMPLE_STREAM = range(4, 7)
MAX_SEEDS = 1000


def seed_count(seeds: Any) -> int:
    if whole_number("seeds", seeds) > MAX_SEEDS:
        raise LimitError(f"seeds is a count of at most {MAX_SEEDS}, not {seeds}")
    return int(seeds)


def random_directions(units: int, seed: int, index: int) -> np.ndarray:
    """Eight points drawn uniformly from the unit sphere of ℂⁿ."""
    normal = np.random.default_rng([seed, DIRECTION_STREAM, index]).normal(size=(PART, units, 2))
    return (normal / np.sqrt((normal * normal).sum(axis=(1, 2), keepdims=True))).view(np.complex128)[..., 0]


def calibration_sets(units: int, smallest: int, seed: int, index: int) -> np.ndarray:
    """Eight random sets, as masks. Their sizes are spread evenly on a log scale, up to half the units."""
    generator = np.random.default_rng([seed, CALIBRATION_STREAM, index])
    smallest = min(smallest, units)
    spread = (np.arange(PART) + generator.random()) / PART
    sizes = smallest * (max(units / 2, smallest) / smallest) ** spread
    return np.array([generator.permutation(units) < round(size) for size in sizes])
