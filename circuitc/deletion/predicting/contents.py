"""Reads a sketch's parts: the units' signatures, the stored sets, and a measurement's values on every run."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from circuitc.backends.lanes import PART
from circuitc.deletion.predicting.coherence import Coherence, folded, normalised
from circuitc.deletion.predicting.effects import Effects
from circuitc.deletion.predicting.estimators import (
    Estimator,
    is_worth_solving,
    least_squares,
    paper_estimator,
)
from circuitc.deletion.predicting.interaction import Interaction
from circuitc.deletion.predicting.predictor import Correction, Predictor
from circuitc.deletion.predicting.remainder import Remainder
from circuitc.deletion.predicting.stored import UNNAMED, StoredSets
from circuitc.deletion.predicting.version2 import Version2Interaction
from circuitc.deletion.stability import Stability
from circuitc.deletion.storing.container import Container, Part
from circuitc.deletion.storing.design import (
    CLUSTER,
    EFFECTS,
    GROUPS,
    LEFT_OUT,
    OWN,
    PLAIN,
    PROBES,
    RANDOM,
    RETRAINED,
    SCALES,
    SLOPES,
    Design,
)
from circuitc.deletion.storing.packing import Projection, times, unpacked
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import NumericalError
from circuitc.ir.lazy import cached_property
from circuitc.training.measuring import finite, gradient_vectors, measure, measure_parts
from circuitc.training.parameters import ParameterTree

_GRADIENT_BYTES = 2**28  # that one reading of the effects serves

# From a kind and a seed to a measurement's values on those runs, as `measure_parts` gives them.
Values = Callable[[str, int], np.ndarray]


class Contents:
    def __init__(self, container: Container, layout: ParameterTree) -> None:
        self.container = container
        self.design = container.design
        self.layout = layout
        self.model = Version2Interaction if self.design.version == 2 else Interaction
        self.stability = stability_of(container)
        self.roughness = roughness(self.stability, self.design)
        self._remainder = functools.cache(self._fit_remainder)
        self._solver = functools.cache(lambda order: least_squares(self._directions, order, self.design.own))

    @cached_property
    def coherence(self) -> Coherence | None:
        design = self.design
        if not design.has_signatures:
            return None
        if design.entries:
            return Coherence(folded(normalised(self._slopes.mean(axis=0, dtype=np.float64)).T))
        if design.width:
            return Coherence(self._estimated(0, lambda part: folded(unpacked(part))))
        lanes = np.concatenate([folded(part[:, 0].T) for part in self._tensor(LEFT_OUT, 0, "differences")])
        return Coherence(lanes[np.argsort(self._plain(0, "order"))])

    @cached_property
    def stored(self) -> StoredSets:
        """The random sets, and then the groups."""
        design, gathered = self.design, self.container.gathered
        if design.version == 1:
            members = gathered(RETRAINED, "deleted").reshape(-1, design.units) != 0
            return StoredSets(members, [""] * len(members), len(members), None)
        random = self._members(RETRAINED)
        named = [*self.container.manifest["groups"]]
        origins = gathered(GROUPS, "origins").reshape(-1)[: design.groups][self._filled]
        names = [named[origin] if origin >= 0 else UNNAMED if origin == CLUSTER else "" for origin in origins]
        members = np.concatenate([random, self._members(GROUPS)[self._filled]])
        return StoredSets(members, [""] * len(random) + names, len(random), self.coherence)

    def _members(self, kind: str) -> np.ndarray:
        """Masks [lane, unit]. A lane is empty if no group was left for it, or if a training failed."""
        design, packed = self.design, self.container.gathered(kind, "members")
        by_seed = packed.reshape(design.seeds, len(design.parts_of(kind, 0)) * PART, packed.shape[-1])
        masks = np.unpackbits(np.bitwise_and.reduce(by_seed), axis=1, count=design.units)
        return masks[: design.lanes(kind)].astype(bool)

    @cached_property
    def _filled(self) -> np.ndarray:
        return np.count_nonzero(self._members(GROUPS), axis=1) > 0

    @cached_property
    def _directions(self) -> np.ndarray:
        pairs = self.container.gathered(RANDOM, "directions").reshape(-1, self.design.units, 2)
        return pairs[: self.design.directions].view(np.complex128)[..., 0]

    @cached_property
    def _slopes(self) -> np.ndarray:
        """[seed, entry or projection, unit]."""
        design, slopes = self.design, self.container.gathered(SLOPES, "slopes")
        return slopes.reshape(design.seeds, -1, design.units)[:, : design.lanes(SLOPES)]

    @cached_property
    def error(self) -> float | None:
        """Of the effects or the slopes that were estimated from a few passes, for the worst seed."""
        design = self.design
        if design.width:
            if not all(next(self._tensor(PROBES, seed, "gradients")).any() for seed in range(design.seeds)):
                return np.inf  # no row had a gradient to make a probe of
            return max(self._remainder(seed).error() for seed in range(design.seeds))
        return float(self.container.gathered(SLOPES, "error").max()) if design.passes else None

    def _direct(self, seed: int, of_part: Callable[[Part], np.ndarray]) -> np.ndarray:
        """A linear function of each unit's direct effect, with units on the first axis."""
        parts = (self.container.read((EFFECTS, index)) for index in self.design.parts_of(EFFECTS, seed))
        return np.concatenate(list(map(of_part, parts)))[: self.design.units]

    def _estimated(self, seed: int, of_part: Callable[[Part], np.ndarray]) -> np.ndarray:
        return self._remainder(seed).added_to(self._direct(seed, of_part))

    def _along(self, seed: int, gradients: np.ndarray) -> Callable[[Part], np.ndarray]:
        return functools.partial(times, vectors=projection_of(self.container, seed).of_gradients(gradients))

    def _fit_remainder(self, seed: int) -> Remainder:
        gradients, slopes = (
            np.concatenate(list(self._tensor(PROBES, seed, name)))[: self.design.passes]
            for name in ("gradients", "slopes")
        )
        return Remainder(self._direct(seed, self._along(seed, gradients)), slopes.T)

    def _influences(self, measurement: Circuit, seed: int) -> np.ndarray:
        parameters, entries = (
            self.layout.split(self._plain(seed, "parameters")),
            range(measurement.outputs[0].size),
        )
        together, columns = max(_GRADIENT_BYTES // (4 * self.design.parameters), 1), []
        for start in entries[::together]:
            gradients, sizes = gradient_vectors(measurement, parameters, entries[start : start + together])
            columns.append(self._estimated(seed, self._along(seed, gradients)) * sizes)
        return finite(np.hstack(columns))

    def _plain(self, seed: int, name: str) -> np.ndarray:
        return self.container.tensor((PLAIN, seed), name)

    def _tensor(self, kind: str, seed: int, name: str) -> Iterator[np.ndarray]:
        return (self.container.tensor((kind, index), name) for index in self.design.parts_of(kind, seed))

    def _models(self, kind: str, seed: int, window: slice = slice(None)) -> Iterator[np.ndarray]:
        """Each part's parameters, or some of them, as [parameter, component, lane]."""
        if "parameters" in self.design.tensors(kind):
            return (part[window] for part in self._tensor(kind, seed, "parameters"))
        plain = np.repeat(self._plain(seed, "parameters")[window], PART).reshape(-1, 1, PART)
        return (plain + part[window] for part in self._tensor(kind, seed, "differences"))

    def of_measurement(self, measurement: Circuit, estimator: str, order: int | None) -> Predictor:
        layout = self.layout

        def value(parameters: np.ndarray) -> np.ndarray:
            return measure(measurement, layout.split(parameters))

        def value_or_nan(parameters: np.ndarray) -> np.ndarray:
            try:
                return value(parameters)
            except NumericalError:
                return np.full(measurement.outputs[0].size, np.nan)

        def values(kind: str, seed: int) -> np.ndarray:
            plain, mode = self._plain(seed, "parameters"), self.design.mode(kind)
            if kind == PLAIN:
                return value(plain)
            differences = "differences" in self.design.tensors(kind)
            parts = self._tensor(kind, seed, "differences" if differences else "parameters")
            try:
                return measure_parts(measurement, layout, mode, parts, plain, differences)
            except NumericalError:
                if kind != GROUPS:
                    raise
            # A measurement may fail without a whole group, and that group is then of no use to it.
            return np.array(
                [[value_or_nan(lane)] for part in self._models(kind, seed) for lane in part[:, 0].T]
            )

        if self.design.width:
            slopes = [self._influences(measurement, seed) for seed in range(self.design.seeds)]
            return self._of_slopes(np.array(slopes), values, order == 1)
        return self._predictor(values, self.design.seeds, estimator, order)

    def of_parameters(self, window: slice) -> Predictor:
        """For some of the parameters of the learner's own seed, as if they were a measurement."""

        def values(kind: str, seed: int) -> np.ndarray:
            if kind == PLAIN:
                return np.array(self._plain(seed, "parameters")[window])
            lanes = np.concatenate([np.array(part.T) for part in self._models(kind, seed, window)])
            return lanes[:, 0::2] + 1j * lanes[:, 1::2] if kind == RANDOM else lanes

        if self.design.width:
            return self._of_slopes(
                self._estimated(0, lambda part: unpacked(part, window))[None], values, False
            )
        return self._predictor(values, 1, "least_squares", None)

    def of_family(self, entries: np.ndarray, first_order: bool) -> Predictor:
        def values(kind: str, seed: int) -> np.ndarray:
            if kind == PLAIN:
                return self._plain(seed, "values")[entries]
            return np.concatenate([part[:, None, entries] for part in self._tensor(kind, seed, "values")])

        return self._of_slopes(
            self._slopes[:, entries].astype(np.float64).swapaxes(1, 2), values, first_order
        )

    def _of_slopes(self, by_seed: np.ndarray, values: Values, first_order: bool) -> Predictor:
        """`by_seed` is [seed, unit, entry]."""
        slopes, seeds = by_seed.mean(axis=0), len(by_seed)
        before = np.mean([values(PLAIN, seed) for seed in range(seeds)], axis=0)
        orders, correction = (1, Correction.NONE) if first_order else (2, Correction.NEARBY)
        effects = Effects(before, slopes, slopes[:, None], False, orders, deviations=deviations(by_seed))
        return Predictor(
            effects,
            *self._retrained(values, seeds),
            correction,
            True,
            self.roughness,
            self.layout.dtype,
            self.model,
        )

    def _retrained(self, values: Values, seeds: int) -> tuple[StoredSets, np.ndarray]:
        """The stored sets on which the measurement has a value, and those values."""

        def mean(kind: str) -> np.ndarray:
            return np.mean(
                [values(kind, seed)[: self.design.lanes(kind), 0] for seed in range(seeds)], axis=0
            )

        retrained = mean(RETRAINED)
        if self.design.groups:
            retrained = np.concatenate([retrained, mean(GROUPS)[self._filled]])
        usable = np.isfinite(retrained).all(axis=1)
        return (self.stored, retrained) if usable.all() else (self.stored.only(usable), retrained[usable])

    def _predictor(self, values: Values, seeds: int, estimator: str, order: int | None) -> Predictor:
        design = self.design

        def by_seed(kind: str) -> np.ndarray:
            def lanes(seed: int) -> np.ndarray | slice:
                by_unit = kind in (OWN, LEFT_OUT)
                return np.argsort(self._plain(seed, "order")) if by_unit else slice(design.lanes(kind))

            return np.array([values(kind, seed)[lanes(seed)] for seed in range(seeds)])

        befores = np.array([values(PLAIN, seed) for seed in range(seeds)])
        before, highest = befores.mean(axis=0), order or design.degree
        own = (
            by_seed(OWN).mean(axis=0)[:, :highest] if design.own else np.zeros((design.units, 0, len(before)))
        )
        random = by_seed(RANDOM).mean(axis=0)[:, :highest] if design.directions else np.empty((0, 0))
        estimators = self._estimators(random, own, estimator)
        exact_alone, spread = design.left_out and order is None, None
        if exact_alone:
            alone = by_seed(LEFT_OUT)[:, :, 0] - befores[:, None]
            own = np.concatenate([own, (alone.mean(axis=0) - own.sum(axis=1))[:, None]], axis=1)
            spread = deviations(alone)
        orders = max(own.shape[1], random.shape[1])
        correction = Correction.NONE
        if order is None and estimator == "least_squares" and design.version > 1:
            if design.left_out:
                correction = Correction.STORED if estimators else Correction.NEARBY
            elif design.groups:
                correction, orders = Correction.STORED, orders + 1
        alone = own.sum(axis=1) if own.shape[1] else self._solver(1).tensor(random[:, 0])
        effects = Effects(before, alone, own, exact_alone, orders, estimators, spread)

        stored, retrained = self._retrained(values, seeds)
        caution = self.stability.warning if order or design.version == 1 else self.roughness
        return Predictor(
            effects, stored, retrained, correction, design.version > 1, caution, self.layout.dtype, self.model
        )

    def _estimators(self, random: np.ndarray, own: np.ndarray, estimator: str) -> dict[int, Estimator]:
        """For each order that the random directions can say something about."""
        design, estimators = self.design, {}
        for order in range(1, random.shape[1] + 1):
            rest = random[:, order - 1]
            if design.own:  # a control variate: only the interactions are left to estimate
                rest = rest - self._directions**order @ own[:, order - 1]
            if estimator != "least_squares":
                estimators[order] = paper_estimator(self._directions, order, rest, estimator != "mean")
            elif is_worth_solving(design.directions, design.units, order, design.own):
                estimators[order] = self._solver(order).estimator(rest)
        return estimators


def projection_of(container: Container, seed: int) -> Projection:
    design = container.design
    return Projection(
        design.width, container.tensor((SCALES, seed), "scales") if design.lanes(SCALES) else None
    )


def deviations(by_seed: np.ndarray) -> np.ndarray | None:
    """From the mean, scaled so that their squares sum to its variance."""
    seeds = len(by_seed)
    return (by_seed - by_seed.mean(axis=0)) / np.sqrt(seeds * (seeds - 1)) if seeds > 1 else None


def roughness(stability: Stability, design: Design) -> str | None:
    """The warning that applies to a design.

    Influences averaged over seeds need no one training to be smooth. Retrainings need only add up, and so do
    the effects from passes, which are checked against retrainings.
    """
    if design.entries and design.seeds > 1:
        return None
    if (design.left_out or design.width) and not design.directions and stability.interaction is not None:
        return Stability((), stability.interaction).warning
    return stability.warning


def stability_of(container: Container) -> Stability:
    return Stability(tuple(container.manifest["stability"]), container.manifest.get("interaction"))
