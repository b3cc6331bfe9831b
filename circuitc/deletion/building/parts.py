"""The deletion pass: the training circuit, run along the directions that one part of a sketch holds."""

import functools
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from circuitc.backends.lanes import PART, Mode
from circuitc.backends.threads import run_on_threads
from circuitc.deletion.building.grouping import Group
from circuitc.deletion.executors import on_executor
from circuitc.deletion.storing.container import Part, PartKey
from circuitc.deletion.storing.design import GROUPS, LEFT_OUT, OWN, PLAIN, PROBES, RANDOM, SLOPES, Design
from circuitc.deletion.streams import PROJECTION_STREAM, calibration_sets, random_directions
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import NumericalError
from circuitc.training.driver import Driver
from circuitc.training.measuring import measure, measure_parts, measurement_gradients
from circuitc.training.parameters import ParameterTree, flat
from circuitc.training.passes import Passes, budget_for

# From the final parameters and some lanes of a part to those lanes' adjoints of the parameters.
Adjoints = Callable[[Sequence[np.ndarray], range], list[np.ndarray]]


def random_part(series: np.ndarray, directions: np.ndarray) -> Part:
    return {"parameters": series, "directions": np.stack([directions.real, directions.imag], axis=-1)}


@dataclass
class PartMaker:
    """Computes any part of one sketch. It can be sent to another process.

    `drivers` and `first_uses` have an entry for each seed. `family` is the measurements of a sketch
    that holds no parameters. The first `declared` of the `groups` are the user's. `probes` are those of the
    seed in hand.
    """

    design: Design
    layout: ParameterTree
    drivers: Sequence[Driver]
    first_uses: Sequence[np.ndarray]
    family: Sequence[Circuit] = ()
    groups: Sequence[Group] = ()
    declared: int = 0
    probes: np.ndarray | None = None
    _trained: dict[tuple[int, float], list[np.ndarray]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Units first used close together share a part, which can then skip the steps before them.
        self._orders = [np.argsort(first_use, kind="stable") for first_use in self.first_uses]
        self._passes: tuple[int, Passes] | None = None

    def passes(self, seed: int) -> Passes:
        """One seed's forward run serves all its parts. To hold each seed's would take too much room."""
        held, driver = self._passes, self.drivers[seed]
        if held is None or held[0] != seed:
            point = np.full(self.design.units, self.design.at)
            held = self._passes = seed, Passes(driver, point, budget_for(driver.course, None))
        return held[1]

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
            count = min(PART, design.lanes(SLOPES) - index * PART)
            return {
                "slopes": self._pulled_back(seed, count, functools.partial(self._adjoints, index), status)
            }
        if kind == PROBES:
            assert self.probes is not None
            own = self.probes[index * PART : (index + 1) * PART]
            slopes = self._pulled_back(seed, len(own), functools.partial(self._probes, own), status)
            return {"gradients": np.pad(own, ((0, PART - len(own)), (0, 0))), "slopes": slopes}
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
            "differences": single(lanes - flat(self._parameters(seed))[:, None, None]),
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

    def _pulled_back(
        self, seed: int, count: int, adjoints: Adjoints, status: np.ndarray | None
    ) -> np.ndarray:
        passes, driver, lanes = self.passes(seed), self.drivers[seed], range(count)
        record = passes.record(status)
        # An adjoint takes twice the room of the state, which only a step in stages repays.
        together = 1 if driver.is_serial and not driver.steps[0].is_staged else PART
        slopes = [
            passes.reversal.pull_back(
                functools.partial(adjoints, record.parameters, own), len(own), record, status
            ).units
            for own in (lanes[start : start + together] for start in lanes[::together])
        ]
        return single(np.pad(np.concatenate(slopes), ((0, PART - len(lanes)), (0, 0))))

    def _probes(self, probes: np.ndarray, _: Sequence[np.ndarray], lanes: range) -> list[np.ndarray]:
        return [np.stack(own) for own in zip(*(self.layout.split(probes[lane]) for lane in lanes))]

    def _adjoints(self, index: int, parameters: Sequence[np.ndarray], lanes: range) -> list[np.ndarray]:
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


def compute_parts(
    maker: PartMaker, keys: Sequence[PartKey], workers: int, executor: Any, report: Callable[[float], None]
) -> Generator[tuple[PartKey, Part], None, None]:
    """Each part as it finishes. `report` gets the work done so far, in the units of `work`."""
    if executor is None:
        for kind in {kind for kind, _ in keys} - {PLAIN, SLOPES, PROBES}:
            for driver in maker.drivers:
                driver.prepare(maker.design.mode(kind))
        yield from run_on_threads(maker, keys, workers, report, lambda key: maker.design.part_cost(key[0]))
        return
    done = 0.0
    for key, part in on_executor(maker, keys, executor, workers):
        done += work(maker, key)
        report(done)
        yield key, part


def work(maker: PartMaker, key: PartKey) -> float:
    return maker.turns(key) * maker.design.part_cost(key[0])


def single(values: np.ndarray) -> np.ndarray:
    if np.abs(values).max() > np.finfo(np.float32).max:
        raise NumericalError("an effect is too large to store in float32: the training is close to diverging")
    return values.astype(np.float32)
