"""Whether a training is smooth enough in its data for Taylor series to predict it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from circuitc.backends.lanes import PART, Mode
from circuitc.backends.threads import run_on_threads
from circuitc.checks import thread_count, whole_number
from circuitc.deletion.progress import progress_bar
from circuitc.deletion.streams import random_directions
from circuitc.training.driver import ROUGH_ADVICE
from circuitc.training.parameters import Measurement
from circuitc.training.training import Training

# Deleting one unit moves the downweights a distance of 1, so the norms must not grow with the order.
ROUGH_GROWTH = 1.0
# What deleting two small sets does may differ by this share from the sum of what each does.
ROUGH_INTERACTION = 0.5
AVERAGING = (
    "what can be predicted is the effect averaged over seeds, by learner.influence(query, at=0.5, seeds=8) "
    "or cc.sketch(learner, queries=..., at=0.5, seeds=8)"
)


@dataclass(frozen=True)
class Stability:
    """How smooth a training is in its data. Made by `Learner.stability`, and kept with a sketch.

    Parameters
    ----------
    norms : tuple of float
        `norms[r − 1]` estimates the Frobenius norm of the Taylor coefficient tensor of order r. A sketch
        of a large training that holds no series leaves it empty.
    interaction : float, optional
        By what share the effects of two small random deletions on the parameters fail to add up.

    Examples
    --------
    >>> from circuitc.deletion.stability import Stability
    >>> Stability((1.0, 0.5, 0.25)).growth
    0.5
    """

    norms: tuple[float, ...]
    interaction: float | None = None

    @property
    def growth(self) -> float:
        """The factor from one order to the next, averaged over the upper half of the orders."""
        first = (len(self.norms) - 1) // 2
        if len(self.norms) < 2 or self.norms[first] == 0:
            return 0.0
        return (self.norms[-1] / self.norms[first]) ** (1 / (len(self.norms) - 1 - first))

    @property
    def warning(self) -> str | None:
        """Why no single training's response to deletions can be predicted, if that is so."""
        if self.growth > ROUGH_GROWTH:
            sign = f"its Taylor coefficients grow {self.growth:.3g}-fold with each order"
        elif self.interaction is not None and self.interaction > ROUGH_INTERACTION:
            sign = f"the effects of two small deletions miss their sum by {self.interaction:.0%}"
        else:
            return None
        return f"training is too rough for this method: {sign}; {ROUGH_ADVICE}; or else {AVERAGING}"

    def __str__(self) -> str:
        signs = [f"each Taylor order is {self.growth:.2g} times the last"] if self.norms else []
        if self.interaction is not None:
            signs.append(f"small deletions add up to within {self.interaction:.1%}")
        return ", and ".join(signs) or "not measured"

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
        """From parts of complex directions, as `Driver.part` gives them."""
        lanes = np.concatenate([part.T for part in parts])
        return cls.of_terms(np.hypot(lanes[:, 0::2], lanes[:, 1::2]), units)


def check_stability(
    training: Training, query: Measurement | None, degree: int, count: int, seed: int
) -> Stability:
    mode, units = Mode(whole_number("the degree", degree, least=2), is_complex=True), training.units.count
    parts = -(-whole_number("directions", count) // PART)
    directions = [random_directions(units, whole_number("the seed", seed, least=0), i) for i in range(parts)]
    if query is None:
        return Stability.of_parts([training.driver.part(mode, part) for part in directions], units)
    circuit, driver = training.measurement(query), training.driver
    lines = np.concatenate(directions)[:count]
    with progress_bar(None) as report:
        terms = dict(
            run_on_threads(
                lambda i, status: driver.series(circuit, lines[i], degree, status),
                range(count),
                thread_count(None),
                lambda steps: report(steps / (count * training.course.batches)),
            )
        )
    return Stability.of_terms(np.array([terms[i][1:] for i in range(count)]), units)
