"""The trainings that the sketch benchmarks share."""

import os
import random
from pathlib import Path

import numpy as np


def all_names() -> list[str]:
    """Faker's first names, shuffled; or the lines of the file that NAMES points to, in their order."""
    if file := os.environ.get("NAMES"):
        return Path(file).read_text().split()
    from faker.providers.person.en import Provider

    names = sorted({name.lower() for name in Provider.first_names})
    random.Random(0).shuffle(names)
    return names


def microgpt_weights() -> np.ndarray:
    """Seeded initial parameters; or the doubles in the file that INIT points to."""
    if file := os.environ.get("INIT"):
        return np.fromfile(file)
    return np.random.default_rng(0).normal(0, 0.08, 4192)


def unit_directions(count: int, units: int) -> np.ndarray:
    real, imaginary = np.random.default_rng(1).normal(size=(2, count, units))
    directions = real + 1j * imaginary
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)
