"""The things that can be deleted: rows, or owners that hold many rows."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from circuitc.ir.errors import IndexRangeError, InputError
from circuitc.ir.lazy import cached_property

UnitId = int | str


class Deletion(NamedTuple):
    """The units that are downweighted, by position, and by how much: 1 deletes, and less than 0 adds."""

    positions: np.ndarray
    amounts: np.ndarray

    def dense(self, units: int) -> np.ndarray:
        downweights = np.zeros(units)
        downweights[self.positions] = self.amounts
        return downweights


class Units:
    """`ids` name the units in a deletion, and are row numbers by default. `labels` are for display."""

    def __init__(
        self, count: int, ids: Sequence[UnitId] | None = None, labels: Sequence[str] | None = None
    ) -> None:
        self.count = count
        self.given_ids = None if ids is None else list(ids)
        self.given_labels = None if labels is None else [str(label) for label in labels]
        if self.given_labels is not None and len(self.given_labels) != count:
            raise InputError(f"there are {count} units, but {len(self.given_labels)} labels")

    @property
    def ids(self) -> Sequence[UnitId]:
        return range(self.count) if self.given_ids is None else self.given_ids

    @property
    def labels(self) -> Sequence[str]:
        return [str(id_) for id_ in self.ids] if self.given_labels is None else self.given_labels

    @cached_property
    def _positions(self) -> dict[UnitId, int]:
        return {id_: position for position, id_ in enumerate(self.ids)}

    def deletion(self, delete: Any) -> Deletion:
        """Read ids, one id, a boolean for each unit, or a mapping from id to a downweight of at most 1."""
        if isinstance(delete, Deletion):
            return delete
        if isinstance(delete, Mapping):
            wrong = [
                value
                for value in delete.values()
                if not (isinstance(value, numbers.Real) and -math.inf < float(value) <= 1)
            ]
            if wrong:
                raise InputError(
                    f"a downweight is a finite number of at most 1, not {wrong[0]!r}: "
                    "1 deletes, 0 keeps, and −1 doubles a unit's weight"
                )
            return Deletion(self._located(list(delete)), np.array(list(delete.values()), np.float64))
        if hasattr(delete, "tolist"):
            delete = delete.tolist()
        ids = list(delete) if isinstance(delete, Iterable) and not isinstance(delete, str) else [delete]
        if ids and all(isinstance(entry, bool | np.bool_) for entry in ids):
            if len(ids) != self.count:
                raise InputError(f"a mask needs one entry for each of the {self.count} units, not {len(ids)}")
            positions = np.flatnonzero(ids)
        else:
            positions = np.unique(self._located(ids))
        return Deletion(positions, np.ones(len(positions)))

    def _located(self, ids: list[Any]) -> np.ndarray:
        for id_ in ids:
            if isinstance(id_, bool) or not isinstance(id_, int | np.integer | str):
                raise InputError(f"{id_!r} is not a unit's id; for fractions, pass a dict such as {{3: 0.5}}")
            if self.given_ids is not None:
                if id_ not in self._positions:
                    raise IndexRangeError(f"no unit has the id {id_!r}; ids look like {self.given_ids[:3]}")
            elif isinstance(id_, str) or not 0 <= id_ < self.count:
                raise IndexRangeError(f"cannot delete {id_!r}: the units are the rows 0 to {self.count - 1}")
        return np.array(ids if self.given_ids is None else [self._positions[id_] for id_ in ids], np.int64)


def group_rows(owners: Any, rows: int, labels: Sequence[str] | None) -> tuple[Units, np.ndarray]:
    """The units, in order of first appearance, and each row's unit."""
    if owners is None:
        return Units(rows, None, labels), np.arange(rows)
    ids = [owner.item() if isinstance(owner, np.generic) else owner for owner in owners]
    if len(ids) != rows:
        raise InputError(f"units must name an owner for each of the {rows} rows, but has {len(ids)} entries")
    for row, id_ in enumerate(ids):
        if isinstance(id_, bool) or not isinstance(id_, int | str):
            raise InputError(f"the owner of row {row} is {id_!r}; owners are integers or strings")
    positions = {id_: position for position, id_ in enumerate(dict.fromkeys(ids))}
    return Units(len(positions), list(positions), labels), np.array([positions[id_] for id_ in ids])
