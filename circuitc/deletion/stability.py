"""Whether a training is smooth enough in its data for Taylor series to predict it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from circuitc.backends.lanes import PART, Mode
from circuitc.backends.threads import run_on_threads
from circuitc.checks import thread_count, whole_number
from circuitc.deletion.parts import random_directions
from circuitc.deletion.progress import progress_bar
from circuitc.training.parameters import Measurement
from circuitc.training.trainer import ROUGH_ADVICE
from circuitc.training.training import Training

# Deleting one unit moves the downweights a distance of 1, so the norms must not grow with the order.
ROUGH_GROWTH = 1.0


@dataclass(frozen=True)
class Stability:
    """`norms[r − 1]` estimates the Frobenius norm of the Taylor coefficient tensor of order r."""

    norms: tuple[float, ...]

    @property
    def growth(self) -> float:
        """The factor from one order to the next, averaged over the upper half of the orders."""
        first = (len(self.norms) - 1) // 2
        if self.norms[first] == 0 or first == len(self.norms) - 1:
            return 0.0
        return (self.norms[-1] / self.norms[first]) ** (1 / (len(self.norms) - 1 - first))

    @property
    def warning(self) -> str | None:
        if self.growth <= ROUGH_GROWTH:
            return None
        return (
            f"training is too rough for this method: its Taylor coefficients grow {self.growth:.3g}-fold "
            f"with each order; {ROUGH_ADVICE}"
        )

    @classmethod
    def of_terms(cls, terms: np.ndarray, units: int) -> Stability:
        """From coefficients along random unit directions, as [direction, order from 1, entries...]."""
        norms = []
        for order, values in enumerate(np.moveaxis(np.abs(terms), 1, 0), start=1):
            # In logarithms, since at high orders the count is huge and the coefficients are tiny.
            largest = float(values.max()) or 1.0
            count = math.lgamma(units + order) - math.lgamma(order + 1) - math.lgamma(units)
            with np.errstate(over="ignore", divide="ignore"):
                mean_square = np.log(((values / largest) ** 2).sum() / len(values))
                norms.append(float(np.exp(math.log(largest) + (count + mean_square) / 2)))
        return cls(tuple(norms))

    @classmethod
    def of_parts(cls, parts: list[np.ndarray], units: int) -> Stability:
        """From parts of complex directions, as `Trainer.part` gives them."""
        lanes = np.concatenate([part.T for part in parts])
        return cls.of_terms(np.hypot(lanes[:, 0::2], lanes[:, 1::2]), units)


def check_stability(
    training: Training, query: Measurement | None, degree: int, count: int, seed: int
) -> Stability:
    mode, units = Mode(whole_number("the degree", degree, least=2), is_complex=True), training.units.count
    parts = -(-whole_number("directions", count) // PART)
    directions = [random_directions(units, whole_number("the seed", seed, least=0), i) for i in range(parts)]
    if query is None:
        return Stability.of_parts([training.trainer.part(mode, part) for part in directions], units)
    circuit, trainer = training.measurement(query), training.trainer
    lines = np.concatenate(directions)[:count]
    with progress_bar(None) as report:
        terms = dict(
            run_on_threads(
                lambda i, status: trainer.series(circuit, lines[i], degree, status),
                range(count),
                thread_count(None),
                lambda steps: report(steps / (count * trainer.steps)),
            )
        )
    return Stability.of_terms(np.array([terms[i][1:] for i in range(count)]), units)
