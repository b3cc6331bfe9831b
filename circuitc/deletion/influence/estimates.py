"""Influences on many known queries from a few reverse passes: a direct part, and a remainder."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from circuitc.backends.lanes import PART
from circuitc.backends.memory import memory_bytes, size_text
from circuitc.checks import real_number, whole_number
from circuitc.deletion.influence.exact import Run, exact_slopes, record
from circuitc.deletion.predicting.remainder import (
    KNOTS,
    MOST_PROBES,
    Remainder,
    damping,
    knot_weights,
    mixtures,
    poor_estimate,
)
from circuitc.deletion.streams import SAMPLE_STREAM
from circuitc.ir.circuit import Circuit
from circuitc.ir.digest import digest
from circuitc.ir.errors import InputError, LimitError, NumericalError
from circuitc.training.checkpoints import Checkpoints, DiskCheckpoints
from circuitc.training.direct import DirectPart, Visits
from circuitc.training.measuring import gradient_vectors, linear_measurement
from circuitc.training.parameters import ParameterTree
from circuitc.training.passes import Passes

_PRODUCT_ROWS, _PRODUCT_BYTES = 256, 2**27  # visits are multiplied together, up to either of these
_EXACT_ROUTE = "one for each query, which is exact"


class Estimate(NamedTuple):
    slopes: np.ndarray  # [unit, entry]
    error: float
    passes: int


@dataclass(frozen=True)
class Effort:
    """The most `passes` to take, and the `error` at which to stop sooner."""

    passes: int | None = None
    error: float | None = None

    def __post_init__(self) -> None:
        if self.passes is not None:
            whole_number("passes", self.passes)
        if self.error is not None and real_number("error", self.error, below=1) == 0:
            raise InputError("error= is above 0; for the exact influences, leave it out")

    @property
    def is_given(self) -> bool:
        return self != Effort()

    def rounds(self, entries: int) -> list[int]:
        """The counts of passes to try. Where these are none, or do not do, the influences are exact."""
        if self.error is None:
            if MOST_PROBES < (self.passes or 0) < entries:
                raise LimitError(f"an estimate takes at most {MOST_PROBES:,} passes, or {_EXACT_ROUTE}")
            return [self.passes] if self.passes and self.passes < entries else []
        most, counts = min(self.passes or entries, entries), [PART]
        most = min(most, MOST_PROBES) if entries > MOST_PROBES else most
        while counts[-1] < most:
            counts.append(counts[-1] + PART * max(counts[-1] // (3 * PART), 1))  # about a third more
        return counts[:-1] + ([most] if most < entries else [])

    def estimates(self, entries: int) -> bool:
        return bool(self.rounds(entries))

    def caution(self, found: Estimate) -> str | None:
        if self.error is not None and found.error > self.error:
            return (
                f"{found.passes} passes leave an error of {found.error:.2g}, above the {self.error:g} that "
                f"was asked for; allow more, or {_EXACT_ROUTE}"
            )
        return poor_estimate(found.error, found.passes, _EXACT_ROUTE)


def estimate(
    passes: Passes, layout: ParameterTree, circuit: Circuit, effort: Effort, run: Run
) -> Estimate | None:
    """None where it would take as many passes as the exact influences do."""
    entries = circuit.outputs[0].size
    if not (rounds := effort.rounds(entries)):
        return None
    probing = _Probing(passes, layout, circuit, run)
    for count in rounds:
        exact, by_knot = probing.exact(count), probing.by_knot @ probing.mixtures[:count].T
        factors = damping(by_knot, exact)
        remainder = Remainder(np.tensordot(factors, by_knot, 1), exact)
        if (error := remainder.error()) <= (effort.error or 0) or count in (effort.passes, MOST_PROBES):
            return Estimate(
                remainder.added_to(np.tensordot(factors, probing.by_knot, 1)) * probing.sizes, error, count
            )
    return None


class _Probing:
    """The direct influences on a measurement's entries, and exact ones on their mixtures.

    Entries are divided by their `sizes`. With a folder, both are kept there.
    """

    def __init__(self, passes: Passes, layout: ParameterTree, circuit: Circuit, run: Run) -> None:
        self._passes, self._layout, self._circuit, self._run = passes, layout, circuit, run
        entries, units = range(circuit.outputs[0].size), passes.driver.units
        memory = memory_bytes() // 2 if run.memory is None else run.memory
        # The direct influences, the estimate, and its copies.
        if (needed := (4 * len(KNOTS) + 24) * units * len(entries)) > memory:
            raise LimitError(
                f"the influences of {units:,} units on {len(entries):,} queries need about "
                f"{size_text(needed)}, and the run may take {size_text(memory)}; ask for fewer at a time"
            )
        together = max(int(memory - needed) // (3 * 4 * layout.size), 1)
        self._blocks = [entries[start : start + together] for start in entries[::together]]
        self._held: tuple[range, np.ndarray, np.ndarray] | None = None
        self._store = DiskCheckpoints(passes.folder) if passes.folder else Checkpoints()
        self._name = digest(circuit)[:24] if passes.folder else ""
        if (name := f"direct-{self._name}") not in self._store:
            self._store.save(name, self._direct())
        self.by_knot, self.sizes, self.mixtures = self._store.load(name)

    def _gradients(self, block: range) -> tuple[np.ndarray, np.ndarray]:
        """Where they all fit in memory, they are worked out once."""
        if self._held is None or self._held[0] != block:
            self._held, parameters = None, record(self._passes, self._run)
            job = functools.partial(gradient_vectors, self._circuit, parameters, block)
            self._held = block, *self._run.phase("the queries' gradients", len(block), job)
        return self._held[1:]

    def _direct(self) -> list[np.ndarray]:
        direct, influences, sizes = DirectPart(self._passes), [], []
        for block in self._blocks:
            vectors, own = self._gradients(block)
            job = functools.partial(_swept, direct, vectors)
            influences.append(self._run.phase("the direct part", direct.course.batches, job))
            sizes.append(own)
            del vectors, job
        by_knot = np.concatenate(influences, axis=2) if influences[1:] else influences[0]
        generator = np.random.default_rng([0, SAMPLE_STREAM])
        return [by_knot, np.concatenate(sizes), mixtures(by_knot.sum(axis=0), generator)]

    def exact(self, count: int) -> np.ndarray:
        """[unit, probe] for the first probes. Only those that have not been run yet are run."""
        name, store = f"probes-{self._name}", self._store
        known = store.load(name)[0] if name in store else np.empty((0, self._passes.driver.units))
        if len(weights := self.mixtures[len(known) : count]):
            probes = functools.reduce(
                np.add, (weights[:, own.start : own.stop] @ self._gradients(own)[0] for own in self._blocks)
            )
            found = exact_slopes(self._passes, linear_measurement(self._layout, probes), False, self._run)
            store.save(name, [known := np.concatenate([known, found.units])])
        return known[:count].T


def _swept(direct: DirectPart, gradients: np.ndarray, status: np.ndarray) -> np.ndarray:
    return direct_influences(direct, direct.effects(status), gradients)


def direct_influences(
    direct: DirectPart, effects: Iterable[Visits], gradients: np.ndarray, units: np.ndarray | None = None
) -> np.ndarray:
    """[knot, unit, gradient], for all units or a mask. A visit counts at the knots around its batch."""
    weights = knot_weights(direct.course.batches)
    places = np.arange(direct.course.units) if units is None else np.cumsum(units) - 1
    by_knot = np.zeros((len(KNOTS), places[-1] + 1, len(gradients)), np.float32)
    for group in _grouped(effects):
        products = iter(np.concatenate([own.vectors for own in group]) @ gradients.T)
        for visits in group:
            for place, product in zip(places[visits.units], products):
                by_knot[:, place] += weights[visits.batch, :, None] * product
    return within_range(by_knot)


def _grouped(effects: Iterable[Visits]) -> Iterator[list[Visits]]:
    group, rows = [], 0
    for visits in effects:
        group.append(visits)
        rows += len(visits.units)
        if rows >= _PRODUCT_ROWS or 4 * rows * visits.vectors.shape[1] >= _PRODUCT_BYTES:
            yield group
            group, rows = [], 0
    yield from [group] if group else []


def within_range(effects: np.ndarray) -> np.ndarray:
    if not np.isfinite(effects).all():
        raise NumericalError(
            "a row's direct effect is NaN or too large for float32; exact influences have no such limit"
        )
    return effects
