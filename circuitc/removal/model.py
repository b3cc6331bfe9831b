"""A certified linear model with ids and classes: what the estimators and the store are both built on."""

import collections
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from circuitc.ir.errors import InputError
from circuitc.ir.passes.certify import Certificate
from circuitc.removal.account import Account, State
from circuitc.removal.measured import Exact, Measured
from circuitc.removal.noise import Randomness, keyed_uniform
from circuitc.removal.objective import Objective
from circuitc.removal.paper import Paper
from circuitc.removal.receipts import Receipt
from circuitc.removal.rows import Rows
from circuitc.removal.settings import Settings


@dataclass(frozen=True)
class Task:
    """Everything about a model but its rows and its weights."""

    certificate: Certificate
    settings: Settings
    classes: Sequence[Any] | None  # None for regression
    declared: bool  # whether the classes were given in advance, and so say nothing about the rows
    key: bytes  # of the hash that picks negatives

    def encode(self, targets: np.ndarray, ids: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Each row's label and weight for each head. A target is a value, or a class's position."""
        if self.classes is None or self.certificate.labels is None:
            return targets.reshape(len(targets), -1), np.ones((len(targets), targets[0].size))
        heads = np.arange(len(self.classes)) if len(self.classes) > 2 else np.array([1])
        positive = targets[:, None] == heads
        rate = self.settings.negative_rate
        kept = keyed_uniform(self.key, ids, len(heads)) < rate if rate < 1 else 1.0
        weights = np.where(positive, 1.0, kept * (self.settings.negative_weight or 1 / rate))
        return np.where(positive, self.certificate.labels[1], self.certificate.labels[0]), weights


def number_classes(labels: np.ndarray, declared: Iterable[Any] | None) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each label's position among them."""
    seen, positions = np.unique(labels, return_inverse=True)
    classes = seen if declared is None else np.unique(list(declared))
    if len(classes) < 2:
        raise InputError(
            f"a classifier needs at least 2 classes, and there is only one class: {classes.tolist()}"
        )
    number = {name: position for position, name in enumerate(classes.tolist())}
    if strangers := [name for name in seen.tolist() if name not in number]:
        raise InputError(f"the labels {strangers[:5]} are not among the declared classes {classes.tolist()}")
    return classes, np.array([number[name] for name in seen.tolist()])[positions]


def as_ids(ids: Any) -> list[Any]:
    """One id or several, as plain Python values."""
    values = ids.tolist() if hasattr(ids, "tolist") else ids
    values = [values] if isinstance(values, str | bytes) or not isinstance(values, Iterable) else values
    plain = [value.item() if isinstance(value, np.generic) else value for value in values]
    if not set(map(type, plain)) <= {int, str}:
        for position, value in enumerate(plain):
            missing = value is None or (value == value) is not True
            if missing or isinstance(value, bool) or type(value).__hash__ is None:
                raise InputError(f"an id is a number or a string, but the one at {position} is {value!r}")
    return plain


def listing(values: Sequence[Any]) -> str:
    return ", ".join(map(repr, values[:5])) + (f" and {len(values) - 5} more" if len(values) > 5 else "")


class Model:
    """Call `fit` or `resume` before anything else."""

    state: State

    def __init__(
        self, task: Task, features: Any, targets: np.ndarray, ids: Sequence[Any], randomness: Randomness
    ) -> None:
        if len(ids) != len(targets):
            raise InputError(f"there are {len(targets)} rows but {len(ids)} ids; give each row its id")
        self.task = task
        self.randomness = randomness
        self.seeded = randomness.seed is not None
        self.removed: set[Any] = set()
        self.total_rows = 0
        self._load(features, np.array(targets, np.float64), list(ids))

    def _load(self, features: Any, targets: np.ndarray, ids: list[Any]) -> None:
        settings, certificate = self.task.settings, self.task.certificate
        self.rows = Rows(features, *self.task.encode(targets, ids), settings.fit_intercept)
        self.targets, self.ids = targets, ids
        self._owned: dict[Any, list[int]] | None = None
        kind = Exact if certificate.exact else Paper if settings.accounting == "paper" else Measured
        self.account: Account = kind(
            Objective(certificate, self.rows, settings.lam), settings, self.randomness
        )

    @property
    def owned(self) -> dict[Any, list[int]]:
        """The rows of each remaining id."""
        if self._owned is None:
            owned = collections.defaultdict(list)
            for row, id_ in enumerate(self.ids):
                owned[id_].append(row)
            self._owned = dict(owned)
        return self._owned

    def fit(self, perturbation: Any = None) -> Receipt:
        if perturbation is not None:
            shape = (self.rows.heads, self.rows.width)
            perturbation = np.array(perturbation, np.float64)
            if (
                perturbation.shape not in (shape, (shape[0] * shape[1],))
                or not np.isfinite(perturbation).all()
            ):
                raise InputError(
                    f"the perturbation needs a finite entry for each weight, in shape {shape}; "
                    f"got shape {perturbation.shape}"
                )
            perturbation, self.seeded = perturbation.reshape(shape), True
        self.state = self.account.fit(perturbation)
        return self._receipt()

    def resume(self, state: State, removed: Iterable[Any], total_rows: int) -> None:
        self.state, self.removed, self.total_rows = state, set(removed), total_rows
        self.account.objective.perturbation = state.perturbation

    def remove(self, ids: Any) -> Receipt:
        """All or nothing: after an error the model is as it was."""
        request = list(dict.fromkeys(as_ids(ids)))
        repeated = tuple(id_ for id_ in request if id_ in self.removed)
        wanted = tuple(id_ for id_ in request if id_ not in self.removed)
        if not wanted:
            return self._receipt(repeated=repeated)
        indices = np.concatenate(self._groups(wanted))
        self._require_survivors(indices)
        undo: list[Callable[[], None]] = []
        try:
            state = self.account.remove(self.state, indices, lambda: undo.append(self.rows.erase(indices)))
        except BaseException:
            for restore in undo:
                restore()
            self.account.forget()
            self.account.objective.perturbation = self.state.perturbation
            raise
        self.state = state
        self.targets[indices] = -1
        self.total_rows += len(indices)
        self.removed.update(wanted)
        for id_ in wanted:
            del self.owned[id_]
        return self._receipt(wanted, repeated, len(indices), state.retrained)

    def costs(self, ids: Any = None) -> np.ndarray:
        groups = self._groups(list(self.owned) if ids is None else as_ids(ids))
        return self.account.costs(self.state, groups) if groups else np.zeros(0)

    def rebuild(self) -> Receipt:
        """Train again from the remaining rows, so that the working state bears no trace of the others."""
        before, kept = dict(vars(self)), np.flatnonzero(self.rows.alive)
        try:
            given = self.rows.width - self.task.settings.fit_intercept
            self._load(
                self.rows.features[kept][:, :given], self.targets[kept], [self.ids[row] for row in kept]
            )
            self.state = self.account.retrain(self.state)
        except BaseException:
            vars(self).update(before)
            raise
        return self._receipt(retrained=True)

    def _groups(self, ids: Sequence[Any]) -> list[np.ndarray]:
        if unknown := [id_ for id_ in ids if id_ not in self.owned]:
            raise InputError(f"no remaining row has the id {listing(unknown)}; nothing was changed")
        return [np.array(self.owned[id_]) for id_ in ids]

    def _require_survivors(self, indices: np.ndarray) -> None:
        if len(indices) == self.rows.count:
            raise InputError("that would remove every row; nothing was changed. Discard the model instead")
        if self.task.classes is not None and not self.task.declared:
            for position, count in collections.Counter(self.targets[indices].tolist()).items():
                if count == np.count_nonzero(self.targets == position):
                    raise InputError(
                        f"that would remove the last row of class {self.task.classes[int(position)]!r}, "
                        "which the list of classes would still betray; nothing was changed. Fit again "
                        "without the row, or with the classes declared in advance"
                    )

    def _receipt(
        self,
        ids: tuple[Any, ...] = (),
        repeated: tuple[Any, ...] = (),
        rows: int = 0,
        retrained: bool = False,
    ) -> Receipt:
        state, (epsilon, delta) = self.state, self.account.guarantee
        return Receipt(
            time=datetime.now(UTC),
            ids=ids,
            already_removed=repeated,
            rows=rows,
            total_rows=self.total_rows,
            spent=state.spent,
            budget=state.budget,
            epsilon=epsilon,
            delta=delta,
            noise_scale=state.noise_scale,
            retrained=retrained,
            seeded=self.seeded,
            bounds=state.bounds if ids else None,
        )
