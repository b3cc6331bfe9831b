"""A model whose removals are durable."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from circuitc.backends.files import atomic_write
from circuitc.ir.errors import FormatError, InputError, LimitError
from circuitc.removal.accounting.noise import Randomness
from circuitc.removal.accounting.receipts import Receipt, owner_receipt
from circuitc.removal.encoding.features import WIDTH
from circuitc.removal.model.owners import (
    listing,
    warn_if_numbers_mislead,
    warn_of_lookalikes,
)
from circuitc.removal.model.problem import Examples, sample_weights
from circuitc.removal.solving.pieces import Pieces
from circuitc.removal.solving.rows import require_memory
from circuitc.removal.store import audit, changes, evaluation, ledger, replay
from circuitc.removal.store.changes import refit
from circuitc.removal.store.contents import Contents
from circuitc.removal.store.database import LARGEST_BLOB, Database, ReadOnlyError, is_database, require_free
from circuitc.removal.store.description import LOSSES, Description, named_as_text, settings_from, targets_of
from circuitc.removal.store.features import as_layout, encoded_features, features_of, plain_features
from circuitc.removal.store.migration import bring_up_to_date
from circuitc.removal.store.pseudonyms import Pseudonyms, new_hashing
from circuitc.removal.store.release import Release, is_export
from circuitc.tables import Table

StrPath = str | os.PathLike[str]


class ModelStore:
    """A certified model in a SQLite file, with its rows and receipts. Ids and classes are text.

    Kept open, it holds the model in memory, and reads the rows again only after another process has written.
    Close it when you are done, since that completes the erasure of the rows that it removed.

    Parameters
    ----------
    path
        A file that `ModelStore.create` or `circuitc model fit` made.
    id_key
        The key with which the store hashes its ids, if it was made with one.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with cc.removal.ModelStore.create(f"{folder}/db", np.eye(4), list("aabb")) as store:
    ...         store.remove(0).rows, store.verify().ok
    (1, True)
    """

    def __init__(self, path: StrPath, *, id_key: bytes | None = None) -> None:
        if is_export(path):
            raise FormatError(f"{path} is an export, not a circuitc model store; an export can only predict")
        self._database = Database(Path(path))
        self._id_key = id_key
        self._contents = Contents(self._database)
        self._has_removed = False
        try:
            bring_up_to_date(self._database)
            with self._contents.transaction():
                pass
        except BaseException:
            self.close()
            raise

    @property
    def description(self) -> Description:
        return self._contents.description

    @classmethod
    def create(
        cls,
        path: StrPath,
        X: Any,
        y: Any,
        ids: Any = None,
        *,
        loss: str = "logistic",
        feature_names: Sequence[str] | None = None,
        id_name: str | None = None,
        classes: Sequence[Any] | None = None,
        random_state: Any = None,
        sample_weight: Any = None,
        class_weight: Mapping[Any, float] | None = None,
        encode: bool = False,
        schema: Mapping[str, Any] | None = None,
        width: int = WIDTH,
        label_name: str | None = None,
        weight_name: str | None = None,
        hash_ids: bool = False,
        id_key: bytes | None = None,
        encoding_version: int = 1,
        **parameters: Any,
    ) -> Self:
        """Fit a model on dense or sparse rows, and write a new store. `parameters` are the estimators'.

        With `encode` or a `schema`, X is a table that is encoded as `RowEncoder` does, and `feature_names`
        chooses among its columns. The names of the id, label and weight columns are for the command line.
        """
        require_free(Path(path))
        if loss not in LOSSES:
            raise InputError(f"a store's loss is one of {list(LOSSES)}, got {loss!r}")
        settings, randomness = settings_from(parameters), Randomness.of(random_state)
        if ids is None:
            warn_if_numbers_mislead(X)
        if encode or schema is not None:
            encoding, features = encoded_features(X, feature_names, schema, width, encoding_version)
            names = list(encoding.columns)
        else:
            encoding, (features, names) = None, plain_features(X, feature_names)
        count = features.shape[0]
        targets, named = targets_of(y, count, loss, classes)
        described = Description(
            loss,
            names,
            id_name,
            named,
            declared=classes is not None,
            settings=settings,
            key=randomness.secret(32).hex(),
            seed=randomness.seed,
            numbered=ids is None,
            sparse=not isinstance(features, np.ndarray),
            label=label_name,
            weight=weight_name,
            class_weight=named_as_text(class_weight),
            encoding=None if encoding is None else encoding.as_json(),
            hashing=new_hashing(id_key) if hash_ids or id_key is not None else None,
            decimals=dict(X.decimal_marks) if isinstance(X, Table) and X.decimal_marks else None,
        )
        owners = Pseudonyms(range(count) if ids is None else ids, described.hashing, id_key)
        owners.require_whole(owners.stored)
        examples = Examples(features, targets, owners.stored, sample_weights(sample_weight, count))
        described.problem().check(examples)
        _require_room(described, features)
        with Database.creating(Path(path)) as database:
            contents = Contents.new(database, described)
            contents.append(examples)
            del X, y, ids, features, examples  # the model is fitted on what the file holds
            model, receipt = contents.fit(randomness, total_rows=0)
            number = contents.record("fit", dataclasses.replace(receipt, added_rows=count))
            contents.save(model, number, erasure_owed=False)
        store = cls(path, id_key=id_key)
        store._contents.take_over(contents)
        if not described.numbered:
            owners.warn_of_confusable(model.owners.confusable())
        return store

    def remove(
        self,
        ids: Any,
        *,
        skip_unknown: bool = False,
        dry_run: bool = False,
        erase: bool = False,
        remember: bool = False,
    ) -> Receipt:
        """One transaction. Once it returns, the rows' bytes are in no file of the store.

        The working state keeps their trace until `erase` or `close`, unless `erase` is set here. With
        `remember`, an id that has no rows yet counts as removed, so its rows are refused when they come.
        """
        names, contents = self._pseudonyms(ids), self._contents
        with contents.transaction(write=not dry_run), names.in_errors():
            request = contents.model(loaded=False).owners.request(names.stored, skip_unknown, remember)
            names.require_whole(request.remembered)
            if dry_run:
                receipt = contents.model(loaded=False).remove(request, dry_run=True)
            else:
                receipt, self._has_removed = changes.remove(contents, request, erase), True
        warn_of_lookalikes(receipt.lookalikes)
        if request.unknown and not (request.ids or request.already_removed or request.remembered):
            warnings.warn("no id of the request is known, so nobody was removed", stacklevel=2)
        return names.as_given(receipt)

    def add(
        self,
        X: Any,
        y: Any,
        ids: Any = None,
        sample_weight: Any = None,
        *,
        allow_removed: bool = False,
        skip_removed: bool = False,
    ) -> Receipt:
        """Learn from more rows, in one transaction.

        The rows of a removed person fail the request, unless they are allowed back or are to be skipped.
        """
        if allow_removed and skip_removed:
            raise InputError("the rows of removed people are either allowed or skipped, not both")
        change = functools.partial(changes.add, allow_removed=allow_removed, numbered=ids is None)
        return self._take(change, X, y, ids, sample_weight, skip_removed)

    def update(
        self,
        X: Any,
        y: Any,
        ids: Any,
        sample_weight: Any = None,
        *,
        add_new: bool = False,
        skip_removed: bool = False,
        erase: bool = False,
    ) -> Receipt:
        """Replace all the rows of some ids by these, in one transaction that is no deletion request.

        The old rows are erased as removed ones are. With `add_new`, an id need not have had any.
        """
        if ids is None:
            raise InputError("an update needs the id of each row")
        change = functools.partial(changes.update, add_new=add_new, erase=erase)
        receipt, self._has_removed = self._take(change, X, y, ids, sample_weight, skip_removed), True
        return receipt

    def replay(self, source: StrPath, *, dry_run: bool = False) -> Receipt:
        """Make the removals of another store, or of its saved receipts, that this one lacks; and erase."""
        contents, described = self._contents, self.description
        if is_database(source):
            with ModelStore(source) as other:
                theirs, origin = other.receipts(), other.description
        else:
            theirs, origin = replay.saved_receipts(source, self.receipts(), described.key), described
        with contents.transaction(write=not dry_run):
            pending = replay.pending(ledger.receipts(self._database, described.key), theirs)
            owners = contents.model(loaded=False).owners
            request = replay.request(
                owners, replay.translated(pending, origin, described, owners, self._id_key)
            )
            if dry_run:
                receipt = contents.model(loaded=False).remove(request, dry_run=True)
            else:
                receipt = changes.remove(contents, request, True, "replay", replayed=theirs[-1]["hash"])
        warn_of_lookalikes(receipt.lookalikes)
        return receipt

    def erase(self) -> None:
        """If it is owed, clear the file of every trace of the removed rows. The release stays as it is."""
        if self.status()["erasure_owed"]:
            with self._contents.transaction(write=True):
                changes.complete_erasure(self._contents)

    def rebuild(self) -> Receipt:
        """Train the private working weights again from the remaining rows, which completes the erasure."""
        with self._contents.transaction(write=True):
            return changes.rebuild(self._contents)

    def refit(self, **changes: Any) -> Receipt:
        """Train again with other settings, `classes` or `class_weight`. The rows and the receipts stay."""
        with self._contents.transaction(write=True):
            return refit(self._contents, changes)

    def evaluate(self, X: Any, y: Any, lams: Sequence[float] = ()) -> list[dict[str, Any]]:
        """Score the release on held-out rows, and what `refit` would give for each λ, changing nothing."""
        with self._contents.transaction():
            release, described = self._contents.release(), self.description
            others = [described.changed({"lam": lam}) for lam in lams]
            results = [
                {"lam": described.options.lam, "ridge": described.options.ridge, **release.evaluate(X, y)}
            ]
            for other in others:
                tried = self._contents.release(evaluation.trial(other, self._contents.examples()))
                results.append({"lam": other.options.lam, "ridge": 0.0, **tried.evaluate(X, y)})
        return results

    def release(self) -> Release:
        """The released weights, which are all that may be published. `export` also counts them."""
        with self._contents.transaction():
            return self._contents.release()

    def export(self, path: StrPath) -> Release:
        """Write the release as .json or .npz, and count it towards the composed guarantee of `status`."""
        with self._contents.transaction():
            release, number = self._contents.release(), self._contents.figures.release
        content = release.content_for(path)
        with atomic_write(path) as file:
            file.write(content)
            try:
                with self._contents.transaction(write=True):
                    self._database.execute("INSERT OR IGNORE INTO exports VALUES (?)", number)
                    ledger.write_figures(self._database, self._contents.figures)
            except ReadOnlyError:
                warnings.warn(
                    "the store is read-only, so its status will not count this export", stacklevel=2
                )
        return release

    def receipts(self) -> list[dict[str, Any]]:
        """Every receipt, oldest first, in the form that `--json` prints. Only the last has figures."""
        with self._contents.transaction():
            return ledger.receipts(self._database, self.description.key)

    def receipt_for(self, id_: Any) -> dict[str, Any]:
        """The receipt to hand to the person with a removed id. It tells nothing of anyone's rows."""
        contents, (stored,) = self._contents, self._pseudonyms([id_]).stored
        with contents.transaction():
            owners = contents.model(loaded=False).owners
            if stored not in contents.removed:
                gone = owners.removed_like(stored)
                hint = f", though {listing(gone)}, which was, looks alike" if gone else ""
                raise InputError(
                    f"the id {str(id_)!r} has not been removed{hint}, so there is no receipt for it"
                )
            entry = ledger.checked_receipt(self._database, contents.removed[stored], self.description.key)
            lookalikes = owners.lookalikes([stored])
        receipt = owner_receipt(str(id_), entry, stored not in entry["ids"])
        if lookalikes:
            warn_of_lookalikes(lookalikes)
            receipt["caveats"].append(
                "Rows remain under an id that looks like this one, and may be the same person's."
            )
        return {**receipt, "erasure_owed": contents.figures.erasure_owed, "hash": entry["hash"]}

    def __contains__(self, id_: Any) -> bool:
        """Whether the id owns a remaining row."""
        with self._contents.transaction():
            return bool(self._contents.model(loaded=False).owners.rows(self._pseudonyms([id_]).stored))

    def status(self) -> dict[str, Any]:
        """The model, its certificate, whether an erasure is owed, and what the exports give together."""
        with self._contents.transaction():
            described, receipt = self.description, ledger.last_receipt(self._database)
            now, exported = self._contents.figures, ledger.exported(self._database, described.key)
            receipts = self._database.value("SELECT max(number) FROM receipts")
        return {
            **{key: getattr(described, key) for key in ("loss", "classes", "class_weight", "id")},
            **{key: getattr(described.options, key) for key in ("accounting", "lam", "ridge", "multi_class")},
            "columns": None if described.encoder is None else described.encoder.kinds,
            "features": described.width,
            "rows": now.rows,
            "removed_rows": receipt["total_rows"],
            "removed_ids": now.removed_ids,
            "hashed_ids": described.hashing is not None,
            "receipts": receipts,
            **{
                key: receipt[key]
                for key in ("time", "spent", "budget", "epsilon", "delta", "noise_scale", "seeded", "hash")
            },
            "erasure_owed": now.erasure_owed,
            **exported,
            "uncounted_releases": described.uncounted_releases or None,
        }

    def verify(self) -> audit.Audit:
        """Check the last receipt against the remaining rows, with code apart from the code that made it."""
        with self._contents.transaction():
            return audit.audit(self._contents)

    def close(self, *, erase: bool = True) -> None:
        """Let go of the file. With `erase`, first complete the erasure if this store removed anything."""
        try:
            if erase and self._has_removed and not self._database.closed:
                self.erase()
        finally:
            self._database.close()
            self._contents.forget()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self.close(erase=kind is not KeyboardInterrupt)

    def _pseudonyms(self, ids: Any) -> Pseudonyms:
        return Pseudonyms(ids, self.description.hashing, self._id_key)

    def _take(
        self,
        change: Callable[[Contents, Examples], Receipt],
        X: Any,
        y: Any,
        ids: Any,
        sample_weight: Any,
        skip_removed: bool,
    ) -> Receipt:
        """Make examples of a user's rows, and carry out a request with them."""
        contents = self._contents
        with contents.transaction(write=True):
            described, roster = self.description, contents.model(loaded=False)
            features = features_of(X, described.features, described.encoder, described.decimals)
            count = features.shape[0]
            if described.encoder is None:  # the file holds all its rows in one layout
                features = as_layout(features, described.sparse)
            names = self._pseudonyms(roster.next_numbers(count, contents.arrived) if ids is None else ids)
            names.require_whole(names.stored)
            examples = Examples(
                features, described.targets(y, count), names.stored, sample_weights(sample_weight, count)
            )
            roster.problem.check(examples)
            skipped = tuple(roster.owners.returning(names.stored)) if skip_removed else ()
            if skipped and ids is None:
                changes.pass_over(contents, len(skipped))
            if skipped and not (examples := changes.without(examples, set(skipped))).ids:
                return names.as_given(roster.receipt(skipped=skipped))
            del roster  # a fresh fit must not find the old model still held
            with names.in_errors():
                receipt = change(contents, examples)
            owners = contents.model(loaded=False).owners
            pairs = owners.confusable(len(owners.ids) - len(examples.ids))
        names.warn_of_confusable(pairs)
        return names.as_given(dataclasses.replace(receipt, skipped=skipped))


def beats_a_constant(store: ModelStore) -> bool:
    """For a store that has just been made."""
    with store._contents.transaction():
        return evaluation.beats_a_constant(store._contents.model(), store.description)


def _require_room(described: Description, features: Any) -> None:
    require_memory(Pieces.of(features), described.heads)
    if (size := 3 * 8 * described.heads * described.full_width) > LARGEST_BLOB:
        raise LimitError(
            f"{described.heads:,} scores of {described.width:,} features take {size / 1e9:.3g} GB, and a "
            "store holds at most 1 GB of weights; use fewer classes, or a smaller width"
        )
