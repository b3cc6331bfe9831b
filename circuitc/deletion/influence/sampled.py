"""Every unit's effect on the parameters, for queries that are not known: training rows stand in for them."""

import shutil
import tempfile
from collections.abc import Iterator

import numpy as np

from circuitc.backends.lanes import PART
from circuitc.backends.memory import size_text
from circuitc.deletion.influence.estimates import Estimate, direct_influences, within_range
from circuitc.deletion.influence.exact import Run, exact_slopes, record
from circuitc.deletion.predicting.remainder import HELD_OUT, Remainder, damping, knot_weights, mixtures
from circuitc.deletion.storing.design import DEFAULT_BYTES, most_passes
from circuitc.deletion.storing.packing import Projection, balancing_scales
from circuitc.deletion.streams import SAMPLE_STREAM
from circuitc.ir.errors import LimitError
from circuitc.training.direct import DirectPart, Visits
from circuitc.training.measuring import linear_measurement
from circuitc.training.parameters import ParameterTree
from circuitc.training.passes import Passes

_MOST_UNITS = 1024  # on whose direct influences the probes are chosen, and the damping is fitted
_HELD_BYTES = 2**30  # of summed effects in memory; more go to a temporary file


class Sample:
    """The first `count` `probes`, and the `projection` to `width` numbers, from some rows and some units."""

    def __init__(self, direct: DirectPart, count: int, width: int, seed: int, run: Run) -> None:
        course, generator = direct.course, np.random.default_rng([seed, SAMPLE_STREAM])
        self._direct, self._run, used = direct, run, used_rows(direct)
        rows = np.zeros(course.source.rows, bool)
        rows[generator.permutation(used)[: _sampled_rows(len(used), direct.size, run)]] = True
        self._units = np.zeros(course.units, bool)
        self._units[generator.permutation(np.unique(course.unit_of_row[used]))[:_MOST_UNITS]] = True
        squares = np.zeros(direct.size)

        def gradients_of_rows(status: np.ndarray) -> np.ndarray:
            vectors, filled = np.empty((rows.sum(), direct.size), np.float32), 0
            for visits in direct.own_gradients(status, rows):
                vectors[filled : (filled := filled + len(visits.units))] = visits.vectors
            return within_range(vectors)

        def effects(status: np.ndarray) -> Iterator[Visits]:
            for visits in direct.effects(status, self._units):
                squares[:] += _squares(visits.vectors) if width < direct.size else 0
                yield visits

        gradients = run.phase("some rows' gradients", course.batches, gradients_of_rows)
        gradient_squares = _squares(gradients)
        for own in gradients:  # that of a row which is fitted very well is at the end of float32's range
            own /= np.abs(own).max() or 1
        by_knot = run.phase(
            "choosing the probes",
            course.batches,
            lambda status: direct_influences(direct, effects(status), gradients, self._units),
        )
        weights = mixtures(by_knot.sum(axis=0), generator, are_stand_ins=True)
        weights = np.pad(weights, ((0, count + PART), (0, 0)))
        # Whole parts are mixed one by one, so that a probe's bits do not depend on how many there are.
        parts = [weights[start : start + PART] @ gradients for start in range(0, count, PART)]
        self.probes, self._by_knot = np.concatenate(parts)[:count], by_knot @ weights[:count].T
        scales = balancing_scales(squares, gradient_squares, generator) if width < direct.size else None
        self.projection = Projection(width, scales)

    def effects(self, exact: np.ndarray, projection: Projection) -> np.ndarray:
        """Each unit's damped direct effect, [unit, place], given the probes' `exact` influences."""
        direct = self._direct
        weights = knot_weights(direct.course.batches) @ damping(self._by_knot, exact[self._units])
        totals = _zeros(direct.course.units, projection.width, self._run)

        def add_up(status: np.ndarray) -> None:
            for visits in direct.effects(status, weights=weights):
                for unit, vector in zip(visits.units, projection.of_effects(visits.vectors)):
                    totals[unit] += vector

        self._run.phase("each unit's effect", direct.course.batches, add_up)
        return totals


def used_rows(direct: DirectPart) -> np.ndarray:
    schedule = direct.course.source.schedule
    return np.unique(schedule.rows[schedule.shares > 0])


def _sampled_rows(used: int, parameters: int, run: Run) -> int:
    """Enough for the most passes, and some more to hold out. With the probes, they take half of a budget."""
    most = most_passes(used, parameters) * HELD_OUT // (HELD_OUT - 1)
    return min(used, most, most if run.memory is None else int(run.memory) // (16 * parameters))


def _squares(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("up,up->p", vectors, vectors, dtype=np.float64)


def require_scratch(units: int, width: int) -> None:
    size, folder = 4 * units * width, tempfile.gettempdir()
    if size > _HELD_BYTES and size > (free := shutil.disk_usage(folder).free):
        raise LimitError(
            f"adding up the units' effects needs {size_text(size)} for a while, and the disk of {folder} has "
            f"{size_text(free)} free; set TMPDIR to another folder"
        )


def _zeros(units: int, width: int, run: Run) -> np.ndarray:
    if 4 * units * width <= min(_HELD_BYTES, np.inf if run.memory is None else run.memory / 4):
        return np.zeros((units, width), np.float32)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, np.float32, "w+", shape=(units, width)))


def self_influences(passes: Passes, layout: ParameterTree, count: int, run: Run) -> Estimate:
    direct, units = DirectPart(passes), passes.driver.units
    used, width = len(used_rows(direct)), min(layout.size, max(DEFAULT_BYTES // units, 1))
    count = min(count, most_passes(used, layout.size))
    if count > (most := _sampled_rows(used, layout.size, run)):
        raise LimitError(f"memory= has room for the probes of {most} passes, not {count}")
    require_scratch(units, width)
    record(passes, run)
    sample = Sample(direct, count, width, 0, run)
    exact = exact_slopes(passes, linear_measurement(layout, sample.probes), False, run).units.T
    effects, project = sample.effects(exact, sample.projection), sample.projection.of_gradients
    remainder = Remainder(within_range(effects @ project(sample.probes).T), exact)
    shares, slopes = remainder.shares.astype(np.float32) @ effects, np.zeros(units)

    def add_up(status: np.ndarray) -> None:
        for _, owners, vectors in direct.own_gradients(status, np.ones(direct.course.source.rows, bool)):
            vectors = project(vectors)
            own = (effects[owners] * vectors).sum(axis=1) + (
                remainder.missed[owners] * (vectors @ shares.T)
            ).sum(axis=1)
            np.add.at(slopes, owners, own)

    run.phase("each row's own loss", direct.course.batches, add_up)
    return Estimate(within_range(slopes)[:, None], remainder.error(), count)
