"""The deletion pass: the training circuit, run along the directions that one part of a sketch holds."""

import functools
from dataclasses import dataclass

import numpy as np

from circuitc.backends.lanes import PART
from circuitc.deletion.container import Part, PartKey
from circuitc.deletion.design import LEFT_OUT, OWN, PLAIN, RANDOM, Design
from circuitc.training.trainer import Trainer

# Each use of a seed has a stream of its own, and within it each part has one.
DIRECTION_STREAM, CALIBRATION_STREAM, VALIDATION_STREAM = range(3)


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


@dataclass(frozen=True)
class PartMaker:
    """Computes any part of one sketch. It can be sent to another process."""

    trainer: Trainer
    design: Design
    first_use: np.ndarray

    @functools.cached_property
    def order(self) -> np.ndarray:
        """Units first used close together share a part, which can then skip the steps before them."""
        return np.argsort(self.first_use, kind="stable")

    def start(self, key: PartKey) -> int:
        kind, index = key
        return int(self.first_use[self.order[index * PART]]) if kind in (OWN, LEFT_OUT) else 0

    def steps(self, key: PartKey) -> int:
        """How many turns the native loop takes for this part, over all its groups of lanes."""
        return 0 if key[0] == PLAIN else self.trainer.turns(self.start(key))

    def __call__(self, key: PartKey, status: np.ndarray | None = None) -> Part:
        (kind, index), design = key, self.design
        if kind == PLAIN:
            parameters = self.trainer.train(np.zeros(design.units))
            return {
                "parameters": np.concatenate([array.reshape(-1) for array in parameters]),
                "order": self.order,
            }
        extras = {}
        if kind in (OWN, LEFT_OUT):
            chosen = self.order[index * PART : (index + 1) * PART]
            downweights = np.zeros((PART, design.units))
            downweights[np.arange(len(chosen)), chosen] = 1
        elif kind == RANDOM:
            downweights = random_directions(design.units, design.seed, index)
            extras["directions"] = np.stack([downweights.real, downweights.imag], axis=-1)
        else:
            extras["deleted"] = calibration_sets(design.units, 1 + design.left_out, design.seed, index)
            downweights = extras["deleted"].astype(np.float64)
        return {
            "parameters": self.trainer.part(design.mode(kind), downweights, self.start(key), status),
            **extras,
        }
