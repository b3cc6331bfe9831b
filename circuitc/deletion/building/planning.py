"""What a sketch would hold and cost: the checked request, a short probe of the training, and the design."""

import hashlib
import math
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np

from circuitc.backends.lanes import PART, Mode
from circuitc.backends.memory import size_text
from circuitc.checks import real_number, whole_number
from circuitc.deletion.building.grouping import declared_groups
from circuitc.deletion.building.parts import random_part
from circuitc.deletion.influence.estimates import Effort
from circuitc.deletion.predicting.contents import roughness
from circuitc.deletion.predicting.predictor import ROUNDING
from circuitc.deletion.stability import Stability
from circuitc.deletion.storing.container import Part, PartKey
from circuitc.deletion.storing.design import (
    DEFAULT_BYTES,
    DEFAULT_DIRECTIONS,
    OWN,
    RANDOM,
    Design,
    candidates,
    most_passes,
    step_cost,
    with_directions,
)
from circuitc.deletion.storing.family import family_circuits
from circuitc.deletion.streams import PROBE_STREAM, random_directions, seed_count
from circuitc.ir.errors import InputError, LimitError
from circuitc.ir.lazy import cached_property
from circuitc.training.direct import mixing_op, require_entrywise
from circuitc.training.parameters import flat
from circuitc.training.training import Training

MAX_SKETCH_DEGREE = 8
_PROBE_DEGREE = 3
_WINDOW = 2**16  # parameters that are compared at a time
# In products. A longer training gets no Taylor probe that its sketch has no use for, and a plan shortens it.
_LONG_TRAINING = 10**9
_FEWEST_PROBED_UNITS = 16  # with fewer, two units are no small deletion


@dataclass(frozen=True)
class SketchSettings:
    """The arguments of `cc.sketch` that decide a file's content. `groups` is a hash of the declared ones."""

    degree: int = 3
    seed: int = 0
    directions: int | None = None
    own_terms: bool = False
    max_seconds: float | None = None
    max_bytes: float | None = None
    seeds: int = 1
    at: float = 0.0
    groups: str | None = None
    passes: int | None = None

    def checked(self) -> "SketchSettings":
        def budget(name: str, least: float) -> float | None:
            value = getattr(self, name)
            return None if value is None else real_number(name, value, least=least)

        if whole_number("the degree", self.degree) > MAX_SKETCH_DEGREE:
            raise LimitError(f"a sketch's degree is at most {MAX_SKETCH_DEGREE}; Learner.taylor goes higher")
        if self.directions is not None and (self.max_seconds, self.max_bytes) != (None, None):
            raise InputError("give either a count of directions or a budget, not both")
        if self.passes is not None and (self.directions is not None or self.own_terms):
            raise InputError("passes= estimates first-order effects, so it takes no directions or own terms")
        return SketchSettings(
            int(self.degree),
            whole_number("the seed", self.seed, least=0),
            None if self.directions is None else whole_number("directions", self.directions),
            bool(self.own_terms),
            budget("max_seconds", 1e-3),
            budget("max_bytes", 0),
            seed_count(self.seeds),
            real_number("at", self.at, below=1),
            self.groups,
            None if self.passes is None else whole_number("passes", self.passes),
        )

    def differences(self, stored: "SketchSettings") -> dict[str, str]:
        old, new = asdict(stored), asdict(self)
        return {
            field.name: "the groups differ"
            if field.name == "groups"
            else f"{field.name} was {old[field.name]} and is now {new[field.name]}"
            for field in fields(self)
            if old[field.name] != new[field.name]
        }


class SketchRequest:
    """A training, and the sketch of it that was asked for."""

    def __init__(
        self,
        training: Training,
        settings: SketchSettings,
        groups: Mapping[str, Any] | None = None,
        queries: Any = None,
    ) -> None:
        self.training = training
        self.groups = declared_groups(groups, training.units)
        self.family = {} if queries is None else family_circuits(queries, training.layout)
        self.settings = settings.checked()
        if self.groups:
            described = repr([(name, positions.tolist()) for name, positions in self.groups.items()])
            self.settings = replace(self.settings, groups=hashlib.sha256(described.encode()).hexdigest())
        if self.family and (settings.directions is not None or settings.own_terms):
            raise InputError(
                "a sketch with queries= holds influences, so it takes no directions or own terms"
            )
        if settings.at and not self.family:
            raise InputError("at= says where influences are taken, so it needs queries=")
        self._entries = sum(circuit.outputs[0].size for circuit in self.family.values())
        if self.passes:
            require_entrywise(training.course)
            Effort(self.passes).rounds(self._entries)  # refuses too many
        self._remaining = 1 - float(training.first_use.mean()) / training.course.batches

    @property
    def passes(self) -> int:
        """Those asked for, as far as they are of use. With one for each query, the influences are exact."""
        asked, units = self.settings.passes or 0, self.training.units.count
        if self.family:
            return asked if asked < self._entries else 0
        if min(asked, units) > (most := most_passes(units, self.training.layout.size)):
            raise LimitError(f"a sketch of this model takes at most {most} passes, not {asked}")
        return min(asked, units)

    def adds_to(self, design: Design) -> bool:
        """Whether it asks for at least the passes of that design."""
        if self.settings.passes and not self.passes:  # one for each query
            return True
        return 0 < design.passes <= self.passes

    @cached_property
    def _is_entrywise(self) -> bool:
        return mixing_op(self.training.course) is None

    def choose(self, probe: "Probe | None" = None, threads: int = 1) -> Design:
        """The most accurate design within the budget. Without a probe, any time is within it."""
        settings, training = self.settings, self.training
        base = Design(
            units=training.units.count,
            parameters=training.layout.size,
            degree=settings.degree,
            directions=0,
            own=settings.own_terms,
            left_out=settings.own_terms,
            calibrations=0,
            seed=settings.seed,
            groups=len(self.groups),
            entries=self._entries,
            passes=self.passes,
            seeds=settings.seeds,
            at=settings.at,
        )
        if settings.directions is not None:
            return with_directions(base, settings.directions)
        max_bytes = DEFAULT_BYTES if settings.max_bytes is None else settings.max_bytes
        smallest, shortest = math.inf, math.inf
        for design in candidates(base, self._is_entrywise):
            smallest = min(smallest, design.size)
            if design.size <= max_bytes:
                shortest = min(shortest, self._share_of_time(design, probe, threads))
                if shortest <= 1:
                    return design
        over = f"{smallest:,} bytes" if smallest > max_bytes else f"{shortest:.1f} times as long"
        advice = "" if self.family else "; with queries=, its size does not grow with the parameters"
        raise LimitError(f"no sketch fits the budget: the smallest takes {over}{advice}")

    def _share_of_time(self, design: Design, probe: "Probe | None", threads: int) -> float:
        if self.settings.max_seconds is not None:
            return self.seconds(design, probe, threads) / self.settings.max_seconds if probe else 0.0
        if design.entries or self.settings.own_terms or self.settings.passes:
            return 0.0
        allowed = design.seeds * DEFAULT_DIRECTIONS / PART * design.part_cost(RANDOM)
        return sum(design.costs(self._remaining).values()) / allowed

    def seconds(self, design: Design, probe: "Probe", threads: int) -> float:
        costs = design.costs(self._remaining).items()
        rates = dict.fromkeys((OWN, RANDOM), probe.series_rate)
        return sum(cost * rates.get(kind, probe.plain_rate) for kind, cost in costs) / threads


@dataclass(frozen=True)
class Probe:
    """The rates are seconds for each unit of `step_cost`. `share` of the training's steps were run.

    `parts` are those of the sketch that the probe has computed on its way.
    """

    stability: Stability
    plain_rate: float
    series_rate: float
    share: float
    parts: dict[PartKey, Part]


def probe_training(training: Training, design: Design, quick: bool = False) -> Probe:
    """Eight retrainings, and perhaps eight random directions: they show roughness, and what a part costs.

    A `quick` probe of a long training drops most of its units.
    """
    generator = np.random.default_rng([design.seed, PROBE_STREAM])
    units, steps = generator.permutation(design.units), training.steps
    products = training.course.products
    needs_series = design.own or design.directions > 0
    if quick and products > _LONG_TRAINING and training.source.can_drop:
        kept = max(math.ceil(design.units * _LONG_TRAINING / products), _FEWEST_PROBED_UNITS)
        training, units = training.reseeded(0, units[kept:]), units[:kept]
    share, plain = training.steps / steps, flat(training.trained)

    def timed(mode: Mode, downweights: np.ndarray) -> tuple[np.ndarray, float]:
        training.driver.prepare(mode)
        start = time.perf_counter()
        part = training.driver.part(mode, downweights)
        return part, (time.perf_counter() - start) / share / step_cost(mode)

    # Four small sets, and four pairs of them.
    masks, interaction = np.zeros((4, design.units)), None
    if len(units) >= _FEWEST_PROBED_UNITS:
        size = max(len(units) // 200, 1)
        np.put_along_axis(masks, units[: 4 * size].reshape(4, size), 1, axis=1)
    part, plain_rate = timed(Mode(0), np.concatenate([masks, masks + np.roll(masks, 1, axis=0)]))
    moved, missed = _pairs_against_sums(part[:, 0], plain)
    if masks.any() and moved > ROUNDING[training.layout.dtype] * np.linalg.norm(plain):
        interaction = missed / moved
    del part
    if not needs_series and (products > _LONG_TRAINING or (design.width and interaction is not None)):
        return Probe(Stability((), interaction), plain_rate, plain_rate, share, {})
    mode = Mode(max(design.degree, _PROBE_DEGREE), is_complex=True)
    directions = random_directions(design.units, design.seed, 0)
    series, series_rate = timed(mode, directions)
    stability = Stability(Stability.of_parts([series], design.units).norms, interaction)
    # The sketch's first directions are these, and its series are their first orders.
    first = random_part(series[:, : design.mode(RANDOM).components], directions)
    return Probe(stability, plain_rate, series_rate, share, {} if quick else {(RANDOM, 0): first})


def _pairs_against_sums(models: np.ndarray, plain: np.ndarray) -> tuple[float, float]:
    """How far four pairs of sets move the parameters, and how far that is from the sums of their moves."""
    squares = np.zeros(2)
    for start in range(0, len(plain), _WINDOW):
        alone, together = np.split(models[start : start + _WINDOW].T - plain[start : start + _WINDOW], 2)
        squares += [(own**2).sum() for own in (together, together - alone - np.roll(alone, 1, axis=0))]
    return math.sqrt(squares[0]), math.sqrt(squares[1])


@dataclass(frozen=True)
class SketchPlan:
    """What `cc.plan_sketch` gives.

    Parameters
    ----------
    design : Design
        How many runs of each kind the sketch would hold.
    seconds : float
        An estimate of the time to build it, apart from compiling.
    nbytes : int
        Its size, apart from the ids and labels.
    stability : Stability
        How smooth the training is.
    probed : float
        The share of the training's steps on which that was measured. A shortened training can seem smooth
        where the whole one is not.
    warning : str or None
        Why this sketch would not predict well, and the route that would.

    Examples
    --------
    >>> learner = cc.Learner(0.0, lambda m, x: (m - x) ** 2, np.arange(100.0), cc.optim.SGD(0.01))
    >>> cc.plan_sketch(learner).design.left_out
    True
    """

    design: Design
    seconds: float
    nbytes: int
    stability: Stability
    probed: float
    warning: str | None

    def __str__(self) -> str:
        shortened = f", on a training cut to {self.probed:.0%} of its steps" if self.probed < 1 else ""
        lines = [
            f"a sketch of {self.design}",
            f"expect about {math.ceil(self.seconds):,} s and {size_text(self.nbytes)}",
            f"stability{shortened}: {self.stability}",
        ]
        return "\n".join(lines + ([f"warning: {self.warning}"] if self.warning else []))


def make_plan(request: SketchRequest, design: Design, probe: Probe, threads: int) -> SketchPlan:
    seconds, cautions = request.seconds(design, probe, threads), [roughness(probe.stability, design)]
    if design.width and request.training.source.losses[0].updated:
        cautions.append(
            "the effects from a few passes leave out what a deletion does to running statistics, such as "
            "batch norm's, and so does the sketch's error; name the measurements in queries="
        )
    warning = "; and ".join(filter(None, cautions)) or None
    return SketchPlan(design, seconds, design.size, probe.stability, probe.share, warning)
