"""What a sketch holds, and how that is chosen."""

import math
from dataclasses import dataclass, replace

from circuitc.backends.lanes import PART, Mode
from circuitc.ir.errors import LimitError

# The kinds of part. Each part holds eight trainings, except the one plain part.
PLAIN = "plain"  # the trained parameters, and the units in order of first use
OWN = "own"  # the real series along one unit's downweight
LEFT_OUT = "left_out"  # a retraining without one unit
RANDOM = "random"  # the series along a random complex direction
RETRAINED = "retrained"  # a retraining without a random set, which calibrates the intervals

# With no budget, a sketch may take this much room, and as long as this many random directions.
DEFAULT_BYTES = 2**32
DEFAULT_DIRECTIONS = 2048
_INTERACTION_DIRECTIONS = 256  # the most that are spent on making an order of interactions exact
_CALIBRATIONS = 128
_FEWEST_CALIBRATIONS = 24  # a 95% interval needs 19

Tensors = dict[str, tuple[str, tuple[int, ...]]]  # name -> (safetensors type, shape)


@dataclass(frozen=True)
class Design:
    units: int
    parameters: int
    degree: int
    directions: int  # random complex ones
    own: bool
    left_out: bool
    calibrations: int
    seed: int

    def mode(self, kind: str) -> Mode:
        return Mode(self.degree if kind in (OWN, RANDOM) else 0, kind == RANDOM)

    def lanes(self, kind: str) -> int:
        """How many trainings of this kind count."""
        counts = {OWN: self.units * self.own, LEFT_OUT: self.units * self.left_out}
        return (counts | {PLAIN: 1, RANDOM: self.directions, RETRAINED: self.calibrations})[kind]

    def parts(self, kind: str) -> int:
        return -(-self.lanes(kind) // PART)

    @property
    def kinds(self) -> list[str]:
        return [kind for kind in (PLAIN, RANDOM, OWN, LEFT_OUT, RETRAINED) if self.lanes(kind)]

    def tensors(self, kind: str) -> Tensors:
        """The arrays of one part."""
        if kind == PLAIN:
            return {"parameters": ("F64", (self.parameters,)), "order": ("I64", (self.units,))}
        tensors: Tensors = {"parameters": ("F64", (self.parameters, self.mode(kind).components, PART))}
        if kind == RANDOM:
            tensors["directions"] = ("F64", (PART, self.units, 2))
        if kind == RETRAINED:
            tensors["deleted"] = ("U8", (PART, self.units))
        return tensors

    @property
    def size(self) -> int:
        """In bytes, apart from the manifest."""
        return sum(
            self.parts(kind) * math.prod(shape) * (1 if dtype == "U8" else 8)
            for kind in self.kinds
            for dtype, shape in self.tensors(kind).values()
        )

    def cost(self, remaining: float) -> float:
        """An estimate of the work, in parts of random directions.

        `remaining` is the mean share of the steps that come after a unit's first use.
        """
        whole = part_cost(self.mode(RANDOM))
        return sum(
            self.parts(kind)
            * part_cost(self.mode(kind))
            / whole
            * (remaining if kind in (OWN, LEFT_OUT) else 1)
            for kind in self.kinds
            if kind != PLAIN
        )

    def __str__(self) -> str:
        held = [f"{self.directions} random directions"] * bool(self.directions)
        held += [f"each unit's own terms to degree {self.degree}"] * self.own
        held += ["a retraining without each unit"] * self.left_out
        held += [f"{self.calibrations} retrainings for the intervals"] * bool(self.calibrations)
        return f"{self.units} units, degree {self.degree}: {', '.join(held)}"


def part_cost(mode: Mode) -> float:
    """Vector multiply-adds for one product of two elements, plus a share for gates and memory."""
    mixed = mode.degree * (mode.degree - 1) // 2
    return (
        2.5
        + (4 * mode.degree + 4 * mixed if mode.is_complex else 2 * mode.degree + mixed)
        + 0.5 * bool(mode.degree)
    )


def with_directions(design: Design, directions: int) -> Design:
    calibrations = _CALIBRATIONS if design.left_out else PART * (directions // (4 * PART))
    return replace(
        design,
        directions=directions,
        calibrations=min(max(calibrations, _FEWEST_CALIBRATIONS), _CALIBRATIONS),
    )


def choose_design(base: Design, remaining: float, max_cost: float, max_bytes: float) -> Design:
    """The most accurate design within a budget. `base` gives the sizes, the degree and the seed.

    Each unit's own effect is most of the answer, so retrainings without each unit come first, then
    the own series (for fractions), then random directions where they can make interactions exact.
    Random directions alone are what is left when there are too many units for that.
    """
    units = base.units
    cross = [math.comb(units + order - 1, order) - units for order in range(base.degree, 1, -1)]
    exact = [PART * math.ceil(terms / 2 / PART) for terms in cross if terms <= 2 * _INTERACTION_DIRECTIONS]
    choices = [with_directions(replace(base, own=True, left_out=True), count) for count in (*exact, 0)]
    choices.append(with_directions(replace(base, left_out=True), 0))
    most = PART * math.ceil(min(units / 2, DEFAULT_DIRECTIONS) / PART)
    choices += [with_directions(base, count) for count in range(most, 0, -PART)]
    for design in choices:
        if design.cost(remaining) <= max_cost and design.size <= max_bytes:
            return design
    least = choices[-1]
    over = (
        f"{least.size:,} bytes"
        if least.size > max_bytes
        else f"{least.cost(remaining) / max_cost:.1f} times as long"
    )
    raise LimitError(f"no sketch fits the budget: the smallest takes {over}")
