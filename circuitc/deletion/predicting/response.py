"""How one measurement responds to deletions: all that is left of a sketch once it is evaluated."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from circuitc.checks import whole_number
from circuitc.deletion.predicting.naming import describe
from circuitc.deletion.predicting.predictor import Answer, Predictor
from circuitc.deletion.prediction import Prediction, UnreliablePrediction, assemble
from circuitc.ir.errors import ShapeError
from circuitc.ir.ops import Shape
from circuitc.training.parameters import common_shape
from circuitc.training.units import Deletion, UnitId, Units

_DISTINCT = 0.5  # listed groups overlap by less, so a class does not hide a large backdoor that aims at it
_SAME = 0.75  # a cluster that overlaps a named group by more gives way to it
_BROAD, _FEW = 1 / 3, 20  # nobody can act on a group past both this share and this count


@dataclass(frozen=True)
class GroupEffect:
    """A group whose retraining a sketch holds, as `Response.groups` lists it.

    Parameters
    ----------
    name : str
        The user's name for it, the value that its rows share, or for a cluster "similar units" and
        what they have in common.
    ids, labels : list
        Its units, those first whose own effects add most to the change.
    change : float
        The true change of the measurement without the group.

    Examples
    --------
    >>> learner = cc.Learner(0.0, lambda m, x: (m - x) ** 2, np.arange(12.0), cc.optim.SGD(0.05))
    >>> sketch = cc.sketch(learner, groups={"late": [9, 10, 11]})
    >>> [group.ids for group in sketch.measure(lambda m: m).groups() if group.name == "late"]
    [[11, 10, 9]]
    """

    name: str
    ids: list[UnitId]
    labels: list[str]
    change: float

    def examples(self, count: int = 5) -> str:
        """The first few units, as a line of text."""
        pairs = zip(map(str, self.ids[:count]), self.labels)
        shown = [id_ if id_ == label else f"{id_} ({label})" for id_, label in pairs]
        return ", ".join(shown) + (", …" if len(self.ids) > count else "")


class Response:
    """Predicts any deletion's effect on one measurement. Made by `Sketch.measure`.

    Parameters
    ----------
    predictor, units, shape, method, caution
        The evaluated sketch, its units, the measurement's shape, the name of the route, and a warning for
        every answer. These are not for users to give.

    Examples
    --------
    >>> learner = cc.Learner(0.0, lambda m, x: (m - x) ** 2 / 2, np.array([4.0, 8.0]), cc.optim.SGD(0.5))
    >>> cc.sketch(learner).measure(lambda m: m).effects
    array([-1., -3.])
    """

    def __init__(
        self, predictor: Predictor, units: Units, shape: Shape, method: str, caution: str | None = None
    ) -> None:
        self._predictor = predictor
        self._units = units
        self._shape = shape
        self._method = method
        self._caution = predictor.roughness or caution

    @property
    def effects(self) -> np.ndarray:
        """The predicted change from deleting each unit alone, with units on the first axis."""
        if self._caution is not None:
            warnings.warn(self._caution, UnreliablePrediction, stacklevel=2)
        return self._predictor.effects.alone.reshape(self._units.count, *self._shape).copy()

    def extremes(self, count: int = 10) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the units whose deletion raises the measurement most, and lowers it most."""
        self._require_scalar("units")
        effects = self.effects
        ranked = np.argsort(-effects, kind="stable")
        return ranked[effects[ranked] > 0][:count], ranked[effects[ranked] < 0][::-1][:count]

    def groups(self, count: int = 5) -> list[GroupEffect]:
        """The stored groups that matter most, by their change over the root of their size.

        Of groups that overlap much, only the first is listed, and a cluster gives way to a named group
        that is nearly the same. Those of over a third of the units come last.
        """
        self._require_scalar("groups")
        count, predictor = whole_number("the count", count), self._predictor
        stored, changes = predictor.stored, predictor.changes[:, 0]
        ids, labels = self._units.ids, self._units.labels
        hidden = ~stored.is_listed
        found: list[GroupEffect] = []
        is_broad = stored.sizes > max(_BROAD * self._units.count, _FEW)
        for row in np.lexsort([-np.abs(changes) / np.sqrt(stored.sizes), is_broad]):
            if not hidden[row] and len(found) < count:
                row, overlaps = self._listed_for(row)
                hidden = hidden | (overlaps > _DISTINCT)
                members, name = stored.deletions[row].positions, stored.names[row]
                if not stored.is_named[row]:
                    name = describe(members, stored, self._units.given_labels)
                members = members[
                    np.argsort(-changes[row] * predictor.effects.alone[members, 0], kind="stable")
                ]
                described = [ids[i] for i in members], [labels[i] for i in members]
                found.append(GroupEffect(name, *described, float(changes[row])))
        return found

    def _listed_for(self, row: int) -> tuple[int, np.ndarray]:
        """This group, or a nearly equal named one that matters too; and each set's overlap with it."""
        stored, changes = self._predictor.stored, self._predictor.changes[:, 0]
        overlaps = stored.overlaps(stored.deletions[row], stored.shared(stored.deletions[row]))
        rivals = overlaps * (stored.is_named & (2 * changes * changes[row] >= changes[row] ** 2))
        if not stored.is_named[row] and rivals.max() > _SAME:
            return self._listed_for(int(rivals.argmax()))
        return row, overlaps

    def predict(self, delete: Any) -> Prediction:
        """The measurement had `delete` never been used: ids, a mask, or a dict from id to downweight."""
        terms, stderr, reach, cautions = self._answer(self._units.deletion(delete))
        shape = self._shape
        return assemble(
            terms.reshape(len(terms), *shape),
            stderr.reshape(shape),
            reach.reshape(shape),
            self._method,
            cautions,
        )

    def _answer(self, deletion: Deletion) -> Answer:
        answer = self._predictor.answer(deletion)
        if self._caution is not None and self._caution not in answer.cautions:
            answer.cautions.append(self._caution)
        return answer

    def _require_scalar(self, what: str) -> None:
        if self._shape:
            raise ShapeError(f"{what} are ranked for one scalar measurement, not one of shape {self._shape}")


def predict_all(responses: Sequence[Response], deletions: Sequence[Deletion], several: bool) -> Prediction:
    """Arrays are [deletion, response, ...]. Unless there are `several`, they have no axis of responses."""
    entry = common_shape(response._shape for response in responses)
    answers = [response._answer(deletion) for deletion in deletions for response in responses]
    shape = (len(deletions), len(responses), *entry) if several else (len(deletions), *entry)
    terms, stderr, reach, cautions = zip(*answers)
    return assemble(
        np.stack(terms, axis=1).reshape(len(terms[0]), *shape),
        np.reshape(stderr, shape),
        np.reshape(reach, shape),
        responses[0]._method,
        list(dict.fromkeys(caution for own in cautions for caution in own)),
    )
