"""A certified linear model with ids and classes: what the estimators and the store are both built on."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from circuitc.ir.errors import InputError, NumericalError
from circuitc.removal.accounting.account import Account, State
from circuitc.removal.accounting.measured import Exact, Measured
from circuitc.removal.accounting.noise import Randomness
from circuitc.removal.accounting.paper import Paper
from circuitc.removal.accounting.receipts import Receipt
from circuitc.removal.model.owners import Owners, Request, as_ids, listing
from circuitc.removal.model.problem import Examples, Problem, ScaleError
from circuitc.removal.solving.objective import Objective
from circuitc.removal.solving.pieces import Pieces
from circuitc.removal.solving.rows import Rows, require_memory

Task = Problem  # its name in pickles of version 1


class Model:
    """Call `fit` or `resume` before anything else. Each change is all or nothing.

    After `enrol` alone it has no features in memory, which is enough to judge a request but not to train.
    """

    state: State
    targets: np.ndarray
    masses: np.ndarray  # the sample weights, with 0 for a removed row

    def __init__(self, problem: Problem, randomness: Randomness, numbered: bool) -> None:
        self.problem = problem
        self.randomness = randomness
        self.numbered = numbered  # whether the ids are row numbers
        self.seeded = randomness.seed is not None
        self.owners = Owners([])
        self.total_rows = 0  # removed so far

    def fit(self, examples: Examples, perturbation: Any = None) -> Receipt:
        self.problem.check(examples)
        if not examples.weights.any():
            raise InputError("every sample weight is zero, so there is nothing to learn from")
        self._load(examples, perturbed=perturbation is not None)
        if perturbation is not None:
            perturbation, self.seeded = self._shaped(perturbation), True
        with self._naming_the_column():
            self.state = self.account.fit(perturbation)
        return self.receipt()

    def resume(self, examples: Examples, state: State) -> None:
        self._load(examples, perturbed=bool(state.perturbation.any()))
        self._adopt(state)

    def enrol(self, examples: Examples) -> None:
        self.targets, self.masses = np.array(examples.targets, np.float64), np.array(examples.weights)
        self.owners = Owners(examples.ids, self.owners.removed, self.owners.likeness)

    def examples(self) -> Examples:
        """A copy of the remaining rows."""
        kept = np.flatnonzero(self.rows.alive)
        ids = [self.owners.ids[row] for row in kept]
        return Examples(self.rows.as_given(kept), self.targets[kept], ids, self.rows.masses[kept])

    def next_numbers(self, count: int, first: int | None = None) -> range:
        """The ids of rows that come without any. By default they go on from the count of the rows so far."""
        if not self.numbered:
            raise InputError("this model was fitted with ids, so new rows need ids too")
        if first is None:
            first = int(self.owners.alive.sum()) + self.total_rows
        return range(first, first + count)

    def add(self, examples: Examples, allow_removed: bool = False, numbered: bool = False) -> Receipt:
        if not len(examples.targets):
            raise InputError("there are no rows to add")
        self.problem.check(examples)
        ids = tuple(dict.fromkeys(examples.ids))
        if not allow_removed:
            self.owners.refuse_returning(ids)
        if numbered and (taken := list(self.owners.rows(ids))):
            raise InputError(f"the row number {listing(taken)} is some row's id; give the new rows ids")
        indices = self.rows.append(examples.features, *self.problem.encode(examples), examples.weights)
        with self._undoing([lambda: self.rows.retract(indices)]):
            self.state = self.account.add(self.state, indices)
        self.targets = np.concatenate([self.targets, examples.targets.reshape(-1, *self.targets.shape[1:])])
        self.masses = np.concatenate([self.masses, examples.weights])
        self.owners.add(examples.ids)
        return self.receipt(
            added=ids, added_rows=len(indices), retrained=self.state.retrained, bounds=self.state.bounds
        )

    def remove(self, request: Request, dry_run: bool = False) -> Receipt:
        indices = self.places(request.ids)
        outcome: dict[str, Any] = {**request._asdict(), "rows": len(indices)}
        if not dry_run:
            if request.ids:
                self.drop(indices)
                outcome.update(retrained=self.state.retrained, bounds=self.state.bounds)
            self.owners.mark_removed(request.ids + request.remembered)
            self.total_rows += len(indices)
        return self.receipt(dry_run=dry_run, **outcome)

    def places(self, ids: Sequence[Any]) -> np.ndarray:
        """The rows of some ids, if the model can do without them."""
        if not ids:
            return np.zeros(0, int)
        indices = np.concatenate(self.owners.groups(ids))
        self.require_survivors(indices)
        return indices

    def drop(self, indices: np.ndarray) -> None:
        undo: list[Callable[[], None]] = []
        with self._undoing(undo):
            self.state = self.account.remove(
                self.state, indices, lambda: undo.append(self.rows.erase(indices))
            )
        self.targets[indices], self.masses[indices], self.owners.alive[indices] = -1, 0, False

    def costs(self, ids: Any = None) -> np.ndarray:
        groups = self.owners.groups(self.owners.remaining() if ids is None else as_ids(ids))
        return self.account.costs(self.state, groups) if groups else np.zeros(0)

    def rebuild(self) -> Receipt:
        """Train again from the remaining rows, so that the working state bears no trace of the others."""
        self._reload(lambda: self.account.retrain(self.state))
        return self.receipt(retrained=True)

    def clear(self) -> None:
        """Keep the release, and clear the working state of the removed rows."""
        self._reload(lambda: self.account.cleared(self.state))

    def __getstate__(self) -> dict[str, Any]:
        """Without the caches, which are large and bear the trace of removed rows."""
        kept = ("problem", "randomness", "numbered", "seeded", "total_rows", "state")
        fields = {name: getattr(self, name) for name in kept}
        return {**fields, "examples": tuple(self.examples()), "removed": self.owners.removed}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        fields = _from_version_1(fields) if "task" in fields else dict(fields)
        examples, self.owners = Examples(*fields.pop("examples")), Owners([], fields.pop("removed"))
        vars(self).update(fields)
        self.resume(examples, self.state)

    def _load(self, examples: Examples, perturbed: bool) -> None:
        settings, loss = self.problem.settings, self.problem.certificate
        kind = Exact if loss.exact else Paper if settings.accounting == "paper" else Measured
        several = len(self.problem.classes or ()) > 2
        require_memory(Pieces.of(examples.features), len(self.problem.classes or ()) if several else 1)
        labels, weights = self.problem.encode(examples)
        compact = kind is not Paper and not perturbed
        self.rows = Rows(
            examples.features, labels, weights, settings.fit_intercept, examples.weights, compact
        )
        self.enrol(examples)
        objective = Objective(loss, self.rows, settings.lam, settings.ridge)
        self.account: Account = kind(objective, settings, self.randomness)

    def _adopt(self, state: State) -> None:
        self.state = state
        self.account.objective.perturbation = state.perturbation if state.perturbation.any() else None

    def _reload(self, train: Callable[[], State]) -> None:
        before = dict(vars(self))
        try:
            if self.rows.count < self.rows.used:
                self.resume(self.examples(), self.state)
            with self._naming_the_column():
                self.state = train()
        except BaseException:
            vars(self).update(before)
            self.account.forget()
            self._adopt(self.state)
            raise

    @contextlib.contextmanager
    def _undoing(self, undo: list[Callable[[], None]]) -> Iterator[None]:
        try:
            with self._naming_the_column():
                yield
        except BaseException:
            for restore in undo:
                restore()
            self.account.forget()
            self._adopt(self.state)
            raise

    @contextlib.contextmanager
    def _naming_the_column(self) -> Iterator[None]:
        try:
            yield
        except NumericalError as error:
            name, size = self.problem.largest_column(self.rows.as_given(np.argsort(self.rows.lengths)[-1:]))
            if self.problem.classes is None and (label := np.abs(self.rows.labels).max()) > size:
                name, size = "the label", label
            raise ScaleError(f"{error}. The largest values are in {name}, up to {size:.3g}") from None

    def _shaped(self, perturbation: Any) -> np.ndarray:
        shape, entries = (self.rows.heads, self.rows.full_width), np.array(perturbation, np.float64)
        if entries.shape not in (shape, (shape[0] * shape[1],)) or not np.isfinite(entries).all():
            raise InputError(
                f"the perturbation needs a finite entry for each weight, in shape {shape}; "
                f"got shape {entries.shape}"
            )
        return entries.reshape(shape)

    def require_survivors(self, indices: np.ndarray, coming: Examples | None = None) -> None:
        classes, targets, masses = self.problem.classes, self.targets, self.masses
        if coming is not None:
            targets, masses = np.r_[targets, coming.targets], np.r_[masses, coming.weights]
        if np.count_nonzero(masses[indices]) == np.count_nonzero(masses > 0):
            raise InputError("that would remove every row; nothing was changed. Discard the model instead")
        if classes is not None and not self.problem.declared:
            for position, count in collections.Counter(self.targets[indices].tolist()).items():
                if count == np.count_nonzero(targets == position):
                    raise InputError(
                        f"that would remove the last row of class {classes[int(position)]!r}, "
                        "which the list of classes would still betray; nothing was changed. Fit again "
                        "without the row, or with the classes declared in advance"
                    )

    def receipt(self, **outcome: Any) -> Receipt:
        state, (epsilon, delta) = self.state, self.problem.guarantee
        return Receipt(
            time=datetime.now(UTC),
            total_rows=self.total_rows,
            spent=state.spent,
            budget=state.budget,
            epsilon=epsilon,
            delta=delta,
            noise_scale=state.noise_scale,
            seeded=self.seeded,
            **{"ids": (), "already_removed": (), "rows": 0, "retrained": False, **outcome},
        )


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    """Such a pickle holds every attribute of the model and of its rows, erased rows too."""
    rows, problem = vars(old["rows"]), old["task"]
    kept = np.flatnonzero(rows["alive"])
    features = rows["features"][kept][:, : rows["width"] - problem.settings.fit_intercept]
    ids = [old["ids"][row] for row in kept]
    return {
        **{name: old[name] for name in ("randomness", "seeded", "total_rows", "state", "removed")},
        "problem": problem,
        "numbered": {*ids, *old["removed"]} == set(range(len(ids) + old["total_rows"])),
        "examples": (features, old["targets"][kept], ids, np.ones(len(kept))),
    }
