"""Predictions without a sketch, for when the deletion or the measurement is known ahead."""

from __future__ import annotations

from typing import Any

import numpy as np

from circuitc.checks import whole_number
from circuitc.deletion.building.builder import SketchBuilder
from circuitc.deletion.building.planning import SketchRequest, SketchSettings
from circuitc.deletion.predicting.predictor import Correction
from circuitc.deletion.predicting.response import Response
from circuitc.deletion.prediction import Prediction, assemble
from circuitc.deletion.sketches import Sketch
from circuitc.ir.errors import InputError
from circuitc.training.driver import ROUGH_ADVICE
from circuitc.training.measuring import measure
from circuitc.training.parameters import Measurement
from circuitc.training.training import Training
from circuitc.training.units import Deletion

METHODS = ("retrain", "taylor", "pade", "influence")


class Routes:
    """Keeps the last response, which a later call can use again."""

    def __init__(self, training: Training) -> None:
        self.training = training
        self._response: tuple[object, Response] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Routes, (self.training,)

    def by_influence(self, query: Measurement, deletion: Deletion, at: float, seeds: int) -> Prediction:
        """A sketch of this one measurement holds its influences, and the retrainings for their intervals."""
        request = SketchRequest(self.training, SketchSettings(seeds=seeds, at=at), queries=query)
        key = *request.family.values(), request.settings
        if self._response is None or self._response[0] != key:
            sketch = Sketch(SketchBuilder(request, progress=False, warns=False).build())
            self._response = key, sketch.measure(next(iter(request.family)), order=1)
            self._response[
                1
            ]._predictor.correction = Correction.STORED  # a retraining that was made is the answer
        return self._response[1].predict(deletion)

    def by_training(self, query: Measurement, deletion: Deletion, method: str, degree: int) -> Prediction:
        """By one more training: a plain one, or one in a series along the deletion."""
        if method not in METHODS:
            raise InputError(f"the method is one of {METHODS}, not {method!r}")
        training, circuit = self.training, self.training.measurement(query)
        shape = circuit.outputs[0].shape
        none = np.zeros(shape)
        if method == "retrain":
            before = measure(circuit, training.trained)
            terms = np.array([before, training.retrain(circuit, deletion) - before])
            return assemble(terms.reshape(2, *shape), none, none, method, [])
        degree = whole_number("the degree", degree, least=2)
        terms = training.taylor(circuit, deletion.dense(training.units.count), degree)
        tail = _tail(terms)
        caution = f"the Taylor series of this deletion does not converge; retrain instead ({ROUGH_ADVICE})"
        if method == "pade":
            # A last term takes the sum to the approximant's value. The interval keeps the series' own.
            correction = np.apply_along_axis(_pade, 0, terms) - terms.sum(axis=0)
            terms, tail = np.concatenate([terms, correction[None]]), tail + np.abs(correction)
        return assemble(terms, none, tail, method, [caution] if np.isinf(tail).any() else [])


def _tail(terms: np.ndarray) -> np.ndarray:
    """An estimate of what the series leaves out: twice a geometric tail fitted to its later terms.

    Neighbouring orders are taken together, because one coefficient can be small by chance.
    """
    sizes = np.abs(terms[1:])
    if len(sizes) > 2:
        sizes = np.maximum(sizes[1:], sizes[:-1] / 2)
    span = len(sizes) - 1
    noise = 1e-12 * np.abs(terms).sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.maximum((sizes[-1] / sizes[:-1].max(axis=0)) ** (1 / span), 0.5)
        return np.where(
            sizes[-1] <= noise, noise, np.where(ratio < 1, 2 * sizes[-1] * ratio / (1 - ratio), np.inf)
        )


def _pade(terms: np.ndarray) -> float:
    """The near-diagonal Padé approximant at z = 1, or a lower one where it has a pole on the way there."""
    degree = len(terms) - 1
    for poles in range(degree // 2, 0, -1):
        zeros = degree - poles
        system = np.array([[terms[zeros + row - column] for column in range(poles)] for row in range(poles)])
        denominator = np.concatenate([[1], np.linalg.lstsq(system, -terms[zeros + 1 :])[0]])
        roots = np.roots(denominator[::-1])
        if not ((np.abs(roots.imag) < 0.05) & (roots.real > 0) & (roots.real < 1.05)).any():
            return np.convolve(denominator, terms)[: zeros + 1].sum() / denominator.sum()
    return terms.sum()
