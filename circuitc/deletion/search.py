"""The search for a small deletion that takes a measurement to a target."""

import math
import numbers
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from circuitc.backends.lanes import PART
from circuitc.checks import whole_number
from circuitc.deletion.prediction import UnreliablePrediction
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, ShapeError
from circuitc.training.measuring import measure
from circuitc.training.training import Training
from circuitc.training.units import Deletion, UnitId

Chosen = frozenset[int]  # positions of units

_GROWTH = 0.3  # a step adds at most this share of the units chosen so far, or two
_PATIENCE = 3  # rounds of exchanges that may pass without a smaller set
_SHORTER_PREFIXES = 2 * PART


@dataclass(frozen=True)
class FoundDeletion:
    """What `Learner.find_deletion` found. Every number comes from a retraining.

    Parameters
    ----------
    ids : list
        The units to delete.
    before, after : float
        The measurement with all the data, and without those units.
    reached : bool
        Whether `after` is at or past the target. If not, this is the closest that the search came.

    Examples
    --------
    >>> learner = cc.Learner(0.0, lambda m, x: (m - x) ** 2 / 2, np.array([4.0, 8.0]), cc.optim.SGD(0.5))
    >>> print(learner.find_deletion(lambda m: m, target=4.5))
    5 → 2 without 1 of the units, which reaches the target
    """

    ids: list[UnitId]
    before: float
    after: float
    reached: bool

    def __str__(self) -> str:
        verdict = "reaches" if self.reached else "is the best found, and misses"
        change = f"{self.before:.6g} → {self.after:.6g}"
        return f"{change} without {len(self.ids)} of the units, which {verdict} the target"


def find_deletion(
    training: Training, circuit: Circuit, target: float, max_units: int | None
) -> FoundDeletion:
    if shape := circuit.outputs[0].shape:
        raise ShapeError(f"a deletion is found for one scalar measurement, not one of shape {shape}")
    if not isinstance(target, numbers.Real) or not math.isfinite(target):
        raise InputError(f"the target must be a finite number, not {target!r}")
    count = training.units.count
    limit = max(count // 2, 1) if max_units is None else min(whole_number("max_units", max_units), count)
    search = _Search(training, circuit, float(target), limit)
    if search.gaps[frozenset()] > 0:
        search.grow()
        search.try_prefixes()
        search.shrink()
    # Lanes may round otherwise than one training does, so a plain retraining has the last word.
    for chosen in search.ranked():
        after = training.retrain(circuit, _deletion(chosen)).item()
        reached = search.sign * (target - after) <= 0
        if reached or search.gaps[chosen] > 0:
            break
    ids = training.units.ids
    found = FoundDeletion([ids[position] for position in sorted(chosen)], search.before, after, bool(reached))
    if not reached:
        note = f"no deletion of up to {limit} units was found that reaches {target:.6g}: {found}"
        warnings.warn(note, UnreliablePrediction, stacklevel=3)
    return found


class _Search:
    """`gaps` is how far each set that was retrained leaves the measurement from the target; ≤ 0 is there."""

    def __init__(self, training: Training, circuit: Circuit, target: float, limit: int) -> None:
        self.training, self.circuit, self.target, self.limit = training, circuit, target, limit
        self.before: float = measure(circuit, training.trained).item()
        self.sign = 1.0 if target > self.before else -1.0
        self.gaps: dict[Chosen, float] = {frozenset(): abs(target - self.before)}
        self.first_gains = self.gains(frozenset())

    def ranked(self) -> list[Chosen]:
        """Those that reach the target, the smallest first, and then the others, the closest first."""
        return sorted(self.gaps, key=lambda own: (max(self.gaps[own], 0), len(own), self.gaps[own]))

    def smallest(self) -> Chosen | None:
        best = self.ranked()[0]
        return best if self.gaps[best] <= 0 else None

    def gains(self, chosen: Chosen, share: float = 1.0) -> np.ndarray:
        """Each unit's slope towards the target, with a share of each chosen unit deleted."""
        at = share * _deletion(chosen).dense(self.training.units.count)
        return self.sign * self.training.slopes(self.circuit, at)[:, 0]

    def retrain(self, sets: Iterable[Chosen]) -> None:
        new = [chosen for chosen in dict.fromkeys(sets) if chosen not in self.gaps]
        values = self.training.retrain_many([self.circuit], list(map(_deletion, new)))[:, 0, 0]
        self.gaps.update(zip(new, (self.sign * (self.target - values)).tolist()))

    def grow(self) -> None:
        """Add the units with the best slopes, a few at a time, and take the slopes again."""
        chosen, gains = frozenset[int](), self.first_gains
        while len(chosen) < self.limit:
            ranking = [unit for unit in _ranking(gains) if unit not in chosen and gains[unit] > 0]
            if not ranking:
                return
            needed = int(np.searchsorted(np.cumsum(gains[ranking]), self.gaps[chosen])) + 1
            step = min(-(-needed // 2), max(2, int(_GROWTH * len(chosen))), self.limit - len(chosen))
            chosen = chosen.union(ranking[:step])
            self.retrain([chosen])
            if self.gaps[chosen] <= 0:
                return
            gains = self.gains(chosen)

    def try_prefixes(self) -> None:
        """Prefixes of the first ranking, so that the search does no worse than they do."""
        ranking = _ranking(self.first_gains)
        if self.smallest() is None:
            sizes = np.geomspace(1, self.limit, _SHORTER_PREFIXES).round().astype(int)
            self.retrain(frozenset(ranking[:size]) for size in sizes)
        while best := self.smallest():
            self.retrain(frozenset(ranking[:size]) for size in range(len(best))[-_SHORTER_PREFIXES:])
            if len(self.smallest() or best) == len(best):
                return

    def shrink(self) -> None:
        """Rank all units again around the best set, and try that ranking's shorter prefixes and exchanges."""
        current, idle = self.smallest(), 0
        while current and idle < _PATIENCE:
            size = len(self.smallest() or current) - 1
            if not size:
                return
            # A chosen unit's slope overstates what it brings, and the first slope understates it.
            there, halfway = self.gains(current), self.gains(current, 0.5)
            candidates = []
            for gains in (there, halfway, (there + halfway) / 2):
                ranking = _ranking(gains)
                inside = [unit for unit in ranking if unit in current][:size]
                outside = [unit for unit in ranking if unit not in current]
                candidates += [frozenset(ranking[:own]) for own in (size, size - 1, size * 9 // 10)]
                candidates += [frozenset(inside[:own]) for own in (size, size * 9 // 10)]
                swaps = (own for own in (1, 2, size // 4) if own <= size)
                candidates += [frozenset(inside[: size - own] + outside[:own]) for own in swaps]
            self.retrain(candidates)
            best = self.smallest() or current
            if len(best) <= size:
                current, idle = best, 0
                continue
            closest = min((own for own in self.gaps if len(own) == size), key=self.gaps.__getitem__)
            if closest == current:
                return
            current, idle = closest, idle + 1


def _ranking(gains: np.ndarray) -> list[int]:
    return np.argsort(-gains, kind="stable").tolist()


def _deletion(chosen: Chosen) -> Deletion:
    return Deletion(np.array(sorted(chosen), np.int64), np.ones(len(chosen)))
