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
from circuitc.removal.model.owners import Owners, as_ids, listing
from circuitc.removal.model.problem import Examples, Problem, ScaleError
from circuitc.removal.solving.objective import Objective
from circuitc.removal.solving.rows import Rows

Task = Problem  # its name in pickles of version 1


class Model:
    """Call `fit` or `resume` before anything else. Each change is all or nothing."""

    state: State
    targets: np.ndarray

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
        return self._receipt()

    def resume(self, examples: Examples, state: State) -> None:
        self._load(examples, perturbed=bool(state.perturbation.any()))
        self._adopt(state)

    def examples(self, without: np.ndarray | None = None) -> Examples:
        """A copy of the remaining rows."""
        kept = np.setdiff1d(np.flatnonzero(self.rows.alive), [] if without is None else without)
        ids = [self.owners.ids[row] for row in kept]
        return Examples(self.rows.as_given(kept), self.targets[kept], ids, self.rows.masses[kept])

    def next_numbers(self, count: int) -> range:
        """The ids of rows that come without any."""
        if not self.numbered:
            raise InputError("this model was fitted with ids, so new rows need ids too")
        first = self.rows.count + self.total_rows
        return range(first, first + count)

    def add(self, examples: Examples, allow_removed: bool = False, numbered: bool = False) -> Receipt:
        if not len(examples.targets):
            raise InputError("there are no rows to add")
        self.problem.check(examples)
        ids = tuple(dict.fromkeys(examples.ids))
        if not allow_removed and (returning := [id_ for id_ in ids if id_ in self.owners.removed]):
            raise InputError(
                f"the id {listing(returning)} was removed, and comes back only with allow_removed "
                "(--allow-removed); nothing was changed"
            )
        if numbered and (taken := [id_ for id_ in ids if id_ in self.owners.rows]):
            raise InputError(f"the row number {listing(taken)} is some row's id; give the new rows ids")
        indices = self.rows.append(examples.features, *self.problem.encode(examples), examples.weights)
        with self._undoing([lambda: self.rows.retract(indices)]):
            self.state = self.account.add(self.state, indices)
        self.targets = np.concatenate([self.targets, examples.targets.reshape(-1, *self.targets.shape[1:])])
        self.owners.add(examples.ids)
        return self._receipt(
            added=ids, added_rows=len(indices), retrained=self.state.retrained, bounds=self.state.bounds
        )

    def remove(
        self, ids: Any, skip_unknown: bool = False, dry_run: bool = False, retrain: bool = False
    ) -> Receipt:
        """With `retrain`, the new release and its working state come from the remaining rows alone."""
        request, owners = list(dict.fromkeys(as_ids(ids))), self.owners
        repeated = tuple(id_ for id_ in request if id_ in owners.removed)
        unknown = tuple(id_ for id_ in request if id_ not in owners.removed and id_ not in owners.rows)
        skipped = {*repeated, *unknown} if skip_unknown else set(repeated)
        wanted = tuple(id_ for id_ in request if id_ not in skipped)
        outcome = {"already_removed": repeated, "unknown": unknown, "lookalikes": owners.lookalikes(request)}
        if not wanted:
            return self._receipt(dry_run=dry_run, **outcome)
        indices = np.concatenate(self._groups(wanted))
        self._require_survivors(indices)
        if dry_run:
            return self._receipt(ids=wanted, rows=len(indices), dry_run=True, **outcome)
        if retrain:
            self._reload(self.examples(without=indices), lambda: self.account.fit())
            self.owners.removed.update(wanted)
        else:
            undo: list[Callable[[], None]] = []
            with self._undoing(undo):
                self.state = self.account.remove(
                    self.state, indices, lambda: undo.append(self.rows.erase(indices))
                )
            self.targets[indices] = -1
            owners.remove(wanted)
        self.total_rows += len(indices)
        return self._receipt(
            ids=wanted, rows=len(indices), retrained=self.state.retrained, bounds=self.state.bounds, **outcome
        )

    def costs(self, ids: Any = None) -> np.ndarray:
        groups = self._groups(list(self.owners.rows) if ids is None else as_ids(ids))
        return self.account.costs(self.state, groups) if groups else np.zeros(0)

    def rebuild(self) -> Receipt:
        """Train again from the remaining rows, so that the working state bears no trace of the others."""
        self._reload(self.examples(), lambda: self.account.retrain(self.state))
        return self._receipt(retrained=True)

    def clear(self) -> None:
        """Keep the release, and clear the working state of the removed rows."""
        self._reload(self.examples(), lambda: self.account.cleared(self.state))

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
        labels, weights = self.problem.encode(examples)
        compact = kind is not Paper and not perturbed
        self.rows = Rows(
            examples.features, labels, weights, settings.fit_intercept, examples.weights, compact
        )
        self.targets = np.array(examples.targets, np.float64)
        self.owners = Owners(examples.ids, self.owners.removed, self.owners.likeness)
        self.account: Account = kind(Objective(loss, self.rows, settings.lam), settings, self.randomness)

    def _adopt(self, state: State) -> None:
        self.state = state
        self.account.objective.perturbation = state.perturbation if state.perturbation.any() else None

    def _reload(self, examples: Examples, train: Callable[[], State]) -> None:
        before = dict(vars(self))
        try:
            self.resume(examples, self.state)
            with self._naming_the_column():
                self.state = train()
        except BaseException:
            vars(self).update(before)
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

    def _groups(self, ids: Sequence[Any]) -> list[np.ndarray]:
        if unknown := [id_ for id_ in ids if id_ not in self.owners.rows]:
            similar = self.owners.lookalikes(unknown)
            hint = f", though {listing(similar)} looks alike" if similar else ""
            raise InputError(f"no remaining row has the id {listing(unknown)}{hint}; nothing was changed")
        return [np.array(self.owners.rows[id_]) for id_ in ids]

    def _require_survivors(self, indices: np.ndarray) -> None:
        masses, classes = self.rows.masses, self.problem.classes
        weighty = np.count_nonzero(masses) if self.rows.weighted else self.rows.count
        if np.count_nonzero(masses[indices]) == weighty:
            raise InputError("that would remove every row; nothing was changed. Discard the model instead")
        if classes is not None and not self.problem.declared:
            for position, count in collections.Counter(self.targets[indices].tolist()).items():
                if count == np.count_nonzero(self.targets == position):
                    raise InputError(
                        f"that would remove the last row of class {classes[int(position)]!r}, "
                        "which the list of classes would still betray; nothing was changed. Fit again "
                        "without the row, or with the classes declared in advance"
                    )

    def _receipt(self, **outcome: Any) -> Receipt:
        state, (epsilon, delta) = self.state, self.account.guarantee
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
