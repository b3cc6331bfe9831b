"""A sketch's random draws. Each use of a seed has its own stream, and within it each part has one."""

import numpy as np

from circuitc.backends.lanes import PART

DIRECTION_STREAM, CALIBRATION_STREAM, VALIDATION_STREAM, GROUP_STREAM, PROJECTION_STREAM, PROBE_STREAM = (
    range(6)
)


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
