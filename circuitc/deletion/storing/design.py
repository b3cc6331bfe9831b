"""What a sketch holds, and the designs from which one is chosen."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from circuitc.backends.lanes import PART, Mode

VERSION = 3

# The kinds of part. Most parts hold eight runs. Each seed has its own parts.
PLAIN = "plain"  # the trained parameters, and the units in order of first use
OWN = "own"  # the real series along one unit's downweight
LEFT_OUT = "left_out"  # a retraining without one unit
RANDOM = "random"  # the series along a random complex direction
SLOPES = "slopes"  # every unit's influence on one entry of a family of measurements
PROBES = "probes"  # a mixture of rows' gradients, and every unit's exact influence on it
EFFECTS = "effects"  # a unit's direct effect on the parameters, in a byte each; a part holds many units
SCALES = "scales"  # of the projection that the effects have gone through, if they have
RETRAINED = "retrained"  # a retraining without a random set, which calibrates the intervals
GROUPS = "groups"  # a retraining without a group of similar units

# Where a stored group comes from. An origin from 0 up is its place among the named groups.
CLUSTER, HALF, NEIGHBOURS = -1, -2, -3

# With no budget, a sketch may take this much room, and for each seed as long as this many random directions.
DEFAULT_BYTES = 2**32
DEFAULT_DIRECTIONS = 2048
_INTERACTION_DIRECTIONS = 256  # the most that are spent on making an order of interactions exact
_FEW_UNITS = 64  # up to here, own terms cost too little to drop
_CALIBRATIONS = 128
_FAMILY_CALIBRATIONS = 40
_FEWEST_CALIBRATIONS = 24  # a 95% interval needs 19
_MOST_GROUPS = 2048
_FEWEST_SLOPES = 16  # that can tell units apart; random projections of the parameters make up the number
_REVERSE_COST = 3.5  # of a reverse pass, in retrainings
_DIRECT_COST = 40  # of all the effects, in retrainings
_DEFAULT_PASSES = (64, 32, 16, 8)
_PASSES_GROUPS = 32  # so that the cost does not grow with the data
_MOST_PASSES = 512
_NARROWEST = 1024  # projection

DTYPES = {"F64": "<f8", "F32": "<f4", "I64": "<i8", "U8": "u1", "I8": "i1"}
Tensors = dict[str, tuple[str, tuple[int, ...]]]  # name -> (safetensors type, shape)


@dataclass(frozen=True)
class Design:
    """How many runs of each kind a sketch holds."""

    units: int
    parameters: int
    degree: int
    directions: int  # random complex ones
    own: bool
    left_out: bool
    calibrations: int
    seed: int
    groups: int = 0
    entries: int = 0  # of a family of measurements; with none, the sketch holds parameters
    seeds: int = 1
    at: float = 0.0  # the downweight at which a family's slopes are taken
    version: int = VERSION
    passes: int = 0  # reverse ones, from which the units' effects, or a family's slopes, are estimated
    width: int = 0  # the numbers in a unit's effect: one for each parameter, or fewer if it is projected

    def mode(self, kind: str) -> Mode:
        return Mode(self.degree if kind in (OWN, RANDOM) else 0, kind == RANDOM)

    def lanes(self, kind: str) -> int:
        """How many runs of this kind count, for one seed."""
        return {
            PLAIN: 1,
            RANDOM: self.directions,
            OWN: self.units if self.own else 0,
            LEFT_OUT: self.units if self.left_out else 0,
            SLOPES: max(self.entries, _FEWEST_SLOPES) if self.entries else 0,
            PROBES: self.passes if self.width else 0,
            EFFECTS: self.units if self.width else 0,
            SCALES: int(0 < self.width < self.parameters),
            RETRAINED: self.calibrations,
            GROUPS: self.groups,
        }[kind]

    def part_size(self, kind: str) -> int:
        """The runs in a part. Those of effects are as even as they can be, and take up to 32 MiB."""
        if kind != EFFECTS or not self.width:
            return PART
        return math.ceil(self.units / math.ceil(self.units / min(max(2**25 // self.width, PART), 256)))

    def parts_of(self, kind: str, seed: int) -> range:
        count = -(-self.lanes(kind) // self.part_size(kind))
        return range(seed * count, (seed + 1) * count)

    def parts(self, kind: str) -> int:
        return self.seeds * len(self.parts_of(kind, 0))

    @property
    def kinds(self) -> list[str]:
        kinds = (PLAIN, RANDOM, OWN, LEFT_OUT, SLOPES, SCALES, PROBES, EFFECTS, RETRAINED, GROUPS)
        return [kind for kind in kinds if self.lanes(kind)]

    @property
    def has_signatures(self) -> bool:
        """Whether the sketch can tell how alike two units are."""
        return self.version > 1 and (self.left_out or self.entries > 0 or self.width > 0)

    def tensors(self, kind: str) -> Tensors:
        """The arrays of one part."""
        if kind == SLOPES:
            return {"slopes": ("F32", (PART, self.units))} | ({"error": ("F64", (1,))} if self.passes else {})
        if kind == PROBES:
            return {"gradients": ("F32", (PART, self.parameters)), "slopes": ("F32", (PART, self.units))}
        if kind == EFFECTS:
            rows, width = self.part_size(kind), self.width
            return {"codes": ("I8", (rows, width)), "rows": ("F32", (rows,)), "columns": ("F32", (width,))}
        if kind == SCALES:
            return {"scales": ("F32", (self.parameters,))}
        if kind == PLAIN:
            if self.entries:
                return {"values": ("F64", (self.entries,))}
            return {"parameters": ("F64", (self.parameters,)), "order": ("I64", (self.units,))}
        tensors: Tensors
        if self.entries:
            tensors = {"values": ("F64", (PART, self.entries))}
        elif self.mode(kind).degree or self.version == 1:
            tensors = {"parameters": ("F64", (self.parameters, self.mode(kind).components, PART))}
        else:
            tensors = {"differences": ("F32", (self.parameters, 1, PART))}
        if kind == RANDOM:
            tensors["directions"] = ("F64", (PART, self.units, 2))
        elif kind == RETRAINED and self.version == 1:
            tensors["deleted"] = ("U8", (PART, self.units))
        elif kind in (RETRAINED, GROUPS):
            tensors["members"] = ("U8", (PART, -(-self.units // 8)))
        if kind == GROUPS:
            tensors["origins"] = ("I64", (PART,))
        return tensors

    @property
    def size(self) -> int:
        """In bytes, apart from the manifest."""
        return sum(
            self.parts(kind) * math.prod(shape) * np.dtype(DTYPES[dtype]).itemsize
            for kind in self.kinds
            for dtype, shape in self.tensors(kind).values()
        )

    def part_cost(self, kind: str) -> float:
        cost = step_cost(self.mode(kind))
        if kind == EFFECTS:
            return cost * _DIRECT_COST / PART / len(self.parts_of(kind, 0))
        if kind == SLOPES and self.passes:
            return cost * (_REVERSE_COST * self.passes + _DIRECT_COST) / self.lanes(kind)
        return cost * _REVERSE_COST if kind in (SLOPES, PROBES) else cost

    def costs(self, remaining: float) -> dict[str, float]:
        """An estimate of each kind's work, in the units of `step_cost`.

        `remaining` is the mean share of the steps that come after a unit's first use.
        """
        return {
            kind: self.parts(kind) * self.part_cost(kind) * (remaining if kind in (OWN, LEFT_OUT) else 1)
            for kind in self.kinds
            if kind not in (PLAIN, SCALES)
        }

    def __str__(self) -> str:
        estimated = f", estimated from {self.passes} reverse passes" if self.passes else ""
        projected = f", projected to {self.width:,} numbers" if self.lanes(SCALES) else ""
        descriptions = {
            RANDOM: f"{self.directions} random directions to degree {self.degree}",
            OWN: f"each unit's own terms to degree {self.degree}",
            LEFT_OUT: "a retraining without each unit",
            SLOPES: f"each unit's influence on {self.entries} measured values{estimated}",
            EFFECTS: f"each unit's effect on the parameters{projected}{estimated}",
            GROUPS: f"retrainings without up to {self.groups} groups",
            RETRAINED: f"{self.calibrations} retrainings without random sets",
        }
        held = ", ".join(text for kind, text in descriptions.items() if self.lanes(kind))
        return f"{self.units} units: {held}" + (f", for each of {self.seeds} seeds" if self.seeds > 1 else "")


def step_cost(mode: Mode) -> float:
    """Vector multiply-adds for one product of two elements, plus a share for gates and memory."""
    if not mode.degree:
        return 2.5
    mixed = mode.degree * (mode.degree - 1) // 2
    return 3 + (4 * mode.degree + 4 * mixed if mode.is_complex else 2 * mode.degree + mixed)


def with_directions(design: Design, directions: int) -> Design:
    """Beside left-out retrainings, directions estimate what the own terms leave, so they need those too."""
    calibrations = _CALIBRATIONS if design.left_out else PART * (directions // (4 * PART))
    return replace(
        design,
        directions=directions,
        passes=0,
        width=0,
        own=design.own or (design.left_out and directions > 0),
        calibrations=min(max(calibrations, _FEWEST_CALIBRATIONS), _CALIBRATIONS),
    )


def most_passes(rows: int, parameters: int) -> int:
    """Probes are mixtures of some rows' gradients, which are held in memory."""
    return min(rows, _MOST_PASSES, max(DEFAULT_BYTES // (4 * parameters), 1))


def candidates(base: Design, is_entrywise: bool) -> Iterator[Design]:
    """Designs, the most accurate first. `base` has the declared groups, and any `own` or `passes` asked for.

    Each unit's own effect is most of the answer, so retrainings without each unit come first, and then the
    groups. With too many units for that, the effects are estimated from a few passes, if the optimiser
    `is_entrywise`. Random directions alone are what is left.
    """
    units = base.units
    if base.entries:
        calibrations = _FAMILY_CALIBRATIONS if base.seeds == 1 else _FEWEST_CALIBRATIONS
        found = min(units // 2, max(32, 3 * base.entries))
        yield from _with_groups(replace(base, calibrations=calibrations), found)
        return
    if base.passes:
        yield from _with_effects(base, base.passes)
        return
    left_out = with_directions(replace(base, left_out=True), 0)
    if base.own or units <= _FEW_UNITS:
        richest = next(_with_groups(replace(left_out, own=True), units // 2))
        cross = [math.comb(units + order - 1, order) - units for order in range(base.degree, 1, -1)]
        exact = [_in_parts(terms / 2) for terms in cross if terms <= 2 * _INTERACTION_DIRECTIONS]
        yield from (with_directions(richest, count) for count in (*exact, 0))
    yield from _with_groups(left_out, units // 2)
    if not base.own:
        for passes in _DEFAULT_PASSES if is_entrywise else ():
            yield from _with_effects(base, passes)
        for count in range(_in_parts(min(units / 2, DEFAULT_DIRECTIONS)), 0, -PART):
            yield with_directions(replace(base, groups=_in_parts(base.groups + count // 32)), count)


def _with_effects(base: Design, passes: int) -> Iterator[Design]:
    """Narrower and narrower projections, and then the narrowest with less and less else."""
    design = replace(
        base,
        passes=min(passes, most_passes(base.units, base.parameters)),
        width=base.parameters,
        calibrations=_FAMILY_CALIBRATIONS if base.seeds == 1 else _FEWEST_CALIBRATIONS,
    )
    found = min(base.units // 2, _PASSES_GROUPS)
    while design.width > _NARROWEST:
        yield next(_with_groups(design, found))
        design = replace(design, width=max(design.width * 3 // 4, _NARROWEST))
    yield from _with_groups(design, found)
    yield replace(design, calibrations=_FEWEST_CALIBRATIONS)


def _with_groups(design: Design, found: int) -> Iterator[Design]:
    """With `found` groups beside the declared ones, then with fewer and fewer."""
    found = min(found, _MOST_GROUPS)
    while found:
        yield replace(design, groups=_in_parts(design.groups + found))
        found //= 2
    yield design


def _in_parts(lanes: float) -> int:
    return PART * math.ceil(lanes / PART)
