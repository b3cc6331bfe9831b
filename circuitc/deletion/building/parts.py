"""The deletion pass: the training circuit, run along the directions that one part of a sketch holds."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from circuitc.backends.lanes import PART, Mode
from circuitc.deletion.building.grouping import Group
from circuitc.deletion.storing.container import Part, PartKey
from circuitc.deletion.storing.design import GROUPS, LEFT_OUT, OWN, PLAIN, RANDOM, SLOPES, Design
from circuitc.deletion.streams import PROJECTION_STREAM, calibration_sets, random_directions
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import NumericalError
from circuitc.ir.lazy import cached_property
from circuitc.training.driver import Driver
from circuitc.training.measuring import measure, measure_parts, measurement_gradients
from circuitc.training.parameters import ParameterTree, flat
from circuitc.training.passes import Passes, budget_for


def random_part(series: np.ndarray, directions: np.ndarray) -> Part:
    return {"parameters": series, "directions": np.stack([directions.real, directions.imag], axis=-1)}


@dataclass
class PartMaker:
    """Computes any part of one sketch. It can be sent to another process.

    `drivers` and `first_uses` have an entry for each seed. `family` is the measurements of a sketch
    that holds no parameters. The first `declared` of the `groups` are the user's.
    """

    design: Design
    layout: ParameterTree
    drivers: Sequence[Driver]
    first_uses: Sequence[np.ndarray]
    family: Sequence[Circuit] = ()
    groups: Sequence[Group] = ()
    declared: int = 0
    _trained: dict[tuple[int, float], list[np.ndarray]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Units first used close together share a part, which can then skip the steps before them.
        self._orders = [np.argsort(first_use, kind="stable") for first_use in self.first_uses]

    @cached_property
    def _passes(self) -> list[Passes]:
        point = np.full(self.design.units, self.design.at)
        return [Passes(driver, point, budget_for(driver.course, None)) for driver in self.drivers]

    def turns(self, key: PartKey) -> int:
        """The progress that this part's status shows at its end."""
        kind, seed, index = self._locate(key)
        start, mode = self._start(kind, seed, index), self.design.mode(kind)
        return 0 if kind == PLAIN else self.drivers[seed].turns(start, mode)

    def __call__(self, key: PartKey, status: np.ndarray | None = None) -> Part:
        (kind, seed, index), design = self._locate(key), self.design
        if kind == PLAIN:
            parameters = self._parameters(seed)
            if self.family:
                return {"values": flat([measure(circuit, parameters) for circuit in self.family])}
            return {"parameters": flat(parameters), "order": self._orders[seed]}
        if kind == SLOPES:
            return {"slopes": self._slopes(seed, index, status)}
        if kind == RANDOM:
            directions = random_directions(design.units, design.seed, index)
            return random_part(self.drivers[seed].part(design.mode(kind), directions, 0, status), directions)
        if kind == GROUPS:
            return self._without_groups(seed, index, status)
        if kind in (OWN, LEFT_OUT):
            masks = self._masks(self._orders[seed][index * PART : (index + 1) * PART, None])
        else:
            masks = calibration_sets(design.units, 1 + design.left_out, design.seed, index)
        start = self._start(kind, seed, index)
        if kind == OWN:
            return {"parameters": self.drivers[seed].part(design.mode(kind), 1.0 * masks, start, status)}
        return self._retrained(seed, masks, start, status)

    def _locate(self, key: PartKey) -> tuple[str, int, int]:
        """The kind, the seed, and the index among that seed's parts."""
        kind, index = key
        return kind, *divmod(index, len(self.design.parts_of(kind, 0)))

    def _start(self, kind: str, seed: int, index: int) -> int:
        return int(self.first_uses[seed][self._orders[seed][index * PART]]) if kind in (OWN, LEFT_OUT) else 0

    def _masks(self, sets: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        masks = np.zeros((PART, self.design.units), bool)
        for mask, positions in zip(masks, sets):
            mask[positions] = True
        return masks

    def _parameters(self, seed: int, at: float = 0.0) -> list[np.ndarray]:
        if (seed, at) not in self._trained:
            self._trained[seed, at] = self.drivers[seed].train(np.full(self.design.units, at))
        return self._trained[seed, at]

    def _retrained(self, seed: int, masks: np.ndarray, start: int, status: np.ndarray | None) -> Part:
        if self.family and self.drivers[seed].is_serial:
            models = (self.drivers[seed].train(1.0 * mask, status, start) for mask in masks)
            values = [flat([measure(circuit, model) for circuit in self.family]) for model in models]
            return {"values": np.array(values), "members": np.packbits(masks, axis=1)}
        lanes = self.drivers[seed].part(Mode(0), 1.0 * masks, start, status)
        if self.design.version == 1:
            return {"parameters": lanes, "deleted": masks}
        members = np.packbits(masks, axis=1)
        if self.family:
            values = [measure_parts(circuit, self.layout, Mode(0), [lanes])[:, 0] for circuit in self.family]
            return {"values": np.hstack(values), "members": members}
        return {
            "differences": _single(lanes - flat(self._parameters(seed))[:, None, None]),
            "members": members,
        }

    def _without_groups(self, seed: int, index: int, status: np.ndarray | None) -> Part:
        groups = self.groups[index * PART : (index + 1) * PART]
        masks = self._masks([group.positions for group in groups])
        origins = np.pad(np.array([group.origin for group in groups], np.int64), (0, PART - len(groups)))
        try:
            return {**self._retrained(seed, masks, 0, status), "origins": origins}
        except NumericalError:
            # Training can diverge, or leave a polynomial's range, without a group that nobody asked for.
            for lane in range(max(self.declared - index * PART, 0), len(groups)):
                try:
                    self._retrained(seed, masks & (np.arange(PART) == lane)[:, None], 0, status)
                except NumericalError:
                    masks[lane] = False
            return {**self._retrained(seed, masks, 0, status), "origins": origins}

    def _slopes(self, seed: int, index: int, status: np.ndarray | None) -> np.ndarray:
        design, passes, driver = self.design, self._passes[seed], self.drivers[seed]
        # One seed's record serves all its parts. With more, holding each would take too much room.
        record = passes.record(status) if design.seeds == 1 else passes.reversal.record(passes.point, status)
        lanes = range(min(PART, design.lanes(SLOPES) - index * PART))
        # An adjoint takes twice the room of the state, which only a step in stages repays.
        together = 1 if driver.is_serial and not driver.steps[0].is_staged else PART
        slopes = [
            passes.reversal.pull_back(
                functools.partial(self._adjoints, record.parameters, index, own), len(own), record, status
            ).units
            for own in (lanes[start : start + together] for start in lanes[::together])
        ]
        return _single(np.pad(np.concatenate(slopes), ((0, PART - len(lanes)), (0, 0))))

    def _adjoints(self, parameters: Sequence[np.ndarray], index: int, lanes: range) -> list[np.ndarray]:
        """For some lanes of a part: the gradients of the family's entries, and past those, random vectors."""
        design, blocks, first = self.design, [], index * PART
        for circuit in self.family:
            size = circuit.outputs[0].size
            if entries := range(max(first + lanes.start, 0), min(first + lanes.stop, size)):
                blocks.append(measurement_gradients(circuit, parameters, entries))
            first -= size
        random = range(max(-first, 0), min(PART, design.lanes(SLOPES) - index * PART))
        generator = np.random.default_rng([design.seed, PROJECTION_STREAM, index])

        def vectors(shape: tuple[int, ...]) -> np.ndarray:
            # The other lanes' numbers are drawn too, so that the stream means the same however it is cut.
            drawn = ((lane, generator.normal(size=shape)) for lane in random)
            return np.array([own for lane, own in drawn if lane in lanes], self.layout.dtype)

        blocks += [list(map(vectors, self.layout.shapes))] if random and lanes[-1] >= random.start else []
        return [np.concatenate(arrays) if arrays[1:] else arrays[0] for arrays in zip(*blocks)]


def _single(values: np.ndarray) -> np.ndarray:
    if np.abs(values).max() > np.finfo(np.float32).max:
        raise NumericalError("an effect is too large to store in float32: the training is close to diverging")
    return values.astype(np.float32)
