"""Every unit's slope at any downweights, averaged over seeds, and a check of what it explains."""

import numbers
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from circuitc.backends.lanes import PART, Mode
from circuitc.deletion.contents import deviations
from circuitc.deletion.planning import seed_count
from circuitc.deletion.prediction import UnreliablePrediction
from circuitc.deletion.predictor import POOR_ERROR, ROUNDING, explains_little, relative_error
from circuitc.deletion.streams import PROBE_STREAM
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError
from circuitc.training.measuring import measure, measure_parts
from circuitc.training.training import Training
from circuitc.training.units import Units

# For the downweights last used, as bytes: the steps from them to eight retrainings, and those models.
Checks = dict[bytes, tuple[np.ndarray, np.ndarray]]


class Averaged(np.ndarray):
    """A mean over seeds, with its `stderr`. Whatever is computed from it is a plain array."""

    stderr: np.ndarray | None = None

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        return array.view(np.ndarray)[()]

    def __getitem__(self, key: Any) -> Any:
        return self.view(np.ndarray)[key]


def influence(training: Training, circuit: Circuit, at: Any, seeds: int, checks: Checks | None) -> np.ndarray:
    point, shape = _downweights(at, training.units), (training.units.count, *circuit.outputs[0].shape)
    trainings = (training.reseeded(seed) if seed else training for seed in range(seed_count(seeds)))
    by_seed = np.array([own.slopes(circuit, point) for own in trainings])
    slopes, spread = by_seed.mean(axis=0), deviations(by_seed)
    if spread is None:
        if checks is not None:
            _warn(explains_little(_checked_error(training, circuit, point, slopes, checks), 1))
        return slopes.reshape(shape)
    stderr = np.linalg.norm(spread, axis=0)
    if checks is not None and (noise := relative_error(stderr, slopes)) > POOR_ERROR:
        _warn(
            f"the influences explain little: the {seeds} seeds disagree, with standard errors of {noise:.0%} "
            "of their size; use more seeds, or at=0.5"
        )
    result = slopes.reshape(shape).view(Averaged)
    result.stderr = stderr.reshape(shape)
    return result


def _warn(caution: str | None) -> None:
    if caution:
        warnings.warn(caution, UnreliablePrediction, stacklevel=4)


def _downweights(at: Any, units: Units) -> np.ndarray:
    if isinstance(at, Mapping):
        return units.deletion(at).dense(units.count)
    point = np.full(units.count, at) if isinstance(at, numbers.Real) else np.asarray(at)
    if (
        point.shape != (units.count,)
        or point.dtype.kind not in "biuf"
        or not (np.isfinite(point) & (point <= 1)).all()
    ):
        raise InputError(
            f"at= is a finite downweight of at most 1, one for each of the {units.count} units, or a dict "
            f"from id to downweight, not {np.array2string(np.asarray(at), threshold=6)}"
        )
    return point.astype(np.float64)


def _checked_error(
    training: Training, circuit: Circuit, point: np.ndarray, slopes: np.ndarray, checks: Checks
) -> float:
    """The error of the slopes on eight random deletions, each of 1% of the units."""
    if point.tobytes() not in checks:
        generator, count = np.random.default_rng([0, PROBE_STREAM]), training.units.count
        masks = np.array([generator.permutation(count) < max(count // 100, 1) for _ in range(PART)])
        steps = masks * (1 - point)
        checks.clear()
        checks[point.tobytes()] = steps, training.driver.part(Mode(0), point + steps)
    steps, models = checks[point.tobytes()]
    before = measure(circuit, training.driver.train(point) if point.any() else training.trained)
    changes = measure_parts(circuit, training.layout, Mode(0), [models])[:, 0] - before
    missed = steps @ slopes - changes
    return relative_error(
        np.where(np.abs(missed) > ROUNDING[training.layout.dtype] * np.abs(before), missed, 0), changes
    )
