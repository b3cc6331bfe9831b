"""The sets of units whose retrainings a sketch holds, and how a new deletion relates to them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from circuitc.deletion.predicting.coherence import Coherence, Likeness
from circuitc.ir.lazy import cached_property
from circuitc.training.units import Deletion

# A stored set is predicted without those that overlap it by more than this, to calibrate the intervals.
_TWINS = 0.55
_BACKGROUND = 1e-3  # the weight of a set that shares no unit with the deletion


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
        self.deletions = [Deletion(own, np.ones(len(own))) for own in map(np.flatnonzero, members)]
        self.sizes = members.sum(axis=1)
        self.cosines, self.coherences = np.array([self.likeness(own) for own in self.deletions]).T
        self._rows = {own.positions.tobytes(): row for row, own in enumerate(self.deletions)}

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

    def weights(self, deletion: Deletion, shared: np.ndarray) -> np.ndarray:
        """How much each set's retraining says about this deletion."""
        return _weights(self.overlaps(deletion, shared))

    @cached_property
    def held_out_weights(self) -> np.ndarray:
        """`weights` for each stored set, with nothing for itself and its twins."""
        shared = (self._matrix @ self._matrix.T).toarray()
        overlaps = shared / (self.sizes[:, None] + self.sizes - shared)
        return np.where(overlaps > _TWINS, 0, _weights(overlaps))

    @cached_property
    def _by_unit(self) -> np.ndarray:
        return np.ascontiguousarray(self.members.T)

    @cached_property
    def _matrix(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array(self.members).astype(np.float64)


def _weights(overlaps: np.ndarray) -> np.ndarray:
    return overlaps * overlaps / (1.001 - overlaps) + _BACKGROUND
