"""The sets of units whose retrainings a sketch holds, and how a new deletion relates to them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from circuitc.deletion.predicting.coherence import Coherence, Likeness
from circuitc.ir.lazy import cached_property
from circuitc.training.units import Deletion

# A stored set is predicted without those that overlap it by more than this, to calibrate the intervals.
_TWINS = 0.55
UNNAMED = "a cluster"  # stands for the name of a group that the sketch found


class StoredSets:
    """`members` is a mask [set, unit]. The `random` sets come first, and then the groups.

    `names` says what each group is. It is empty for a set that is there only to calibrate.
    """

    def __init__(
        self, members: np.ndarray, names: Sequence[str], random: int, coherence: Coherence | None
    ) -> None:
        self.members = members
        self.names = list(names)
        self.coherence = coherence
        self.is_group = np.arange(len(members)) >= random
        self.is_listed = np.array([name != "" for name in names], bool)
        self.is_named = np.array([name not in ("", UNNAMED) for name in names], bool)
        self.deletions = [Deletion(own, np.ones(len(own))) for own in map(np.flatnonzero, members)]
        self.sizes = members.sum(axis=1)
        self.cosines, self.coherences = np.array([self.likeness(own) for own in self.deletions]).T
        self._rows = {own.positions.tobytes(): row for row, own in enumerate(self.deletions)}
        self._held_out_weights: dict[object, np.ndarray] = {}

    def only(self, kept: np.ndarray) -> "StoredSets":
        names = [self.names[row] for row in np.flatnonzero(kept)]
        return StoredSets(self.members[kept], names, int((kept & ~self.is_group).sum()), self.coherence)

    def likeness(self, deletion: Deletion) -> Likeness:
        return self.coherence(deletion) if self.coherence else Likeness()

    def find(self, deletion: Deletion) -> int | None:
        """The row of the set that is exactly this deletion."""
        positions = deletion.positions[deletion.amounts != 0]
        is_whole = np.count_nonzero(deletion.amounts == 1) == len(positions)
        return self._rows.get(np.sort(positions).tobytes()) if is_whole else None

    def totals(self, values: np.ndarray) -> np.ndarray:
        """From [unit, entry] to each set's sum."""
        return self._matrix @ values

    def shared(self, deletion: Deletion) -> np.ndarray:
        """How many deleted units each set holds. A fraction of a unit counts as that much."""
        return np.minimum(np.abs(deletion.amounts), 1, dtype=np.float32) @ self._by_unit[deletion.positions]

    def overlaps(self, deletion: Deletion, shared: np.ndarray) -> np.ndarray:
        """The Jaccard index of the deletion with each set."""
        return shared / (np.minimum(np.abs(deletion.amounts), 1).sum() + self.sizes - shared)

    def held_out_weights(self, weigh: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A function of each two sets' overlap, with nothing for a set itself and its twins."""
        if weigh not in self._held_out_weights:
            shared = (self._matrix @ self._matrix.T).toarray()
            overlaps = shared / (self.sizes[:, None] + self.sizes - shared)
            self._held_out_weights[weigh] = np.where(overlaps > _TWINS, 0, weigh(overlaps))
        return self._held_out_weights[weigh]

    @cached_property
    def _by_unit(self) -> np.ndarray:
        return np.ascontiguousarray(self.members.T)

    @cached_property
    def _matrix(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array(self.members).astype(np.float64)
