"""A model whose removals are durable."""

import dataclasses
import json
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np

from circuitc.backends.files import atomic_write
from circuitc.ir.errors import FormatError, InputError
from circuitc.removal.accounting.noise import Randomness
from circuitc.removal.accounting.receipts import Receipt, owner_receipt
from circuitc.removal.encoding.features import WIDTH
from circuitc.removal.model.model import Model
from circuitc.removal.model.owners import Owners, warn_if_numbers_mislead, warn_of_lookalikes
from circuitc.removal.model.problem import Examples, sample_weights
from circuitc.removal.store import audit, ledger, records
from circuitc.removal.store.database import Database, ReadOnlyError, require_free
from circuitc.removal.store.description import LOSSES, Description, named_as_text, settings_from, targets_of
from circuitc.removal.store.features import encoded_features, features_of, plain_features
from circuitc.removal.store.migration import bring_up_to_date
from circuitc.removal.store.pseudonyms import Pseudonyms, new_hashing, stored_likeness
from circuitc.removal.store.release import Release, is_export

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

    description: Description

    def __init__(self, path: StrPath, *, id_key: bytes | None = None) -> None:
        if is_export(path):
            raise FormatError(f"{path} is an export, not a circuitc model store; an export can only predict")
        self._database = Database(Path(path))
        self._id_key = id_key
        self._model: Model | None = None
        self._revision = -1
        self._has_removed = False
        try:
            bring_up_to_date(self._database)
            with self._reading():
                pass
        except BaseException:
            self.close()
            raise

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
            encoding, features = encoded_features(X, feature_names, schema, width)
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
        )
        owners = Pseudonyms(range(count) if ids is None else ids, described.hashing, id_key).stored
        examples = Examples(features, targets, owners, sample_weights(sample_weight, count))
        model = _new_model(described, randomness, removed=(), total_rows=0)
        receipt = dataclasses.replace(model.fit(examples), added_rows=count)
        with Database.creating(Path(path)) as database:
            described.write(database)
            records.append(database, examples)
            number = ledger.record(
                database, {"event": "fit", **receipt.as_json()}, model.problem.settings.accounting
            )
            ledger.write(database, model.state, _figures(model, 0, number, erasure_owed=False), anew=True)
        store = cls(path, id_key=id_key)
        if store._revision == 0:
            store._model = model
        return store

    def remove(
        self, ids: Any, *, skip_unknown: bool = False, dry_run: bool = False, erase: bool = False
    ) -> Receipt:
        """One transaction. Once it returns, the rows' bytes are in no file of the store.

        The working state keeps their trace until `erase` or `close`, unless `erase` is set here.
        """
        names = self._pseudonyms(ids)
        with self._using(write=not dry_run) as model, names.in_errors():
            # In `measured` accounting the erasure is a fresh fit, which is then the removal too.
            retrain = erase and self.description.options.accounting == "measured"
            receipt = model.remove(names.stored, skip_unknown, dry_run, retrain)
            if not dry_run:
                self._has_removed = True
                self._write_removal(model, receipt, retrained=retrain and bool(receipt.ids))
                if erase:
                    self._erase_if_owed(model)
        warn_of_lookalikes(receipt.lookalikes)
        return names.as_given(receipt)

    def add(
        self, X: Any, y: Any, ids: Any = None, sample_weight: Any = None, *, allow_removed: bool = False
    ) -> Receipt:
        """Learn from more rows, in one transaction. A removed id comes back only if that is allowed."""
        with self._using(write=True) as model:
            described = self.description
            features = features_of(X, described.features, described.encoder)
            count = features.shape[0]
            targets, _ = targets_of(y, count, described.loss, described.classes)
            names = self._pseudonyms(model.next_numbers(count) if ids is None else ids)
            examples = Examples(features, targets, names.stored, sample_weights(sample_weight, count))
            with names.in_errors():
                receipt = model.add(examples, allow_removed, numbered=ids is None)
            stored = model.rows.as_given(np.arange(model.rows.used - count, model.rows.used))
            for id_ in receipt.added:
                records.readmit(self._database, id_)
            records.append(self._database, examples._replace(features=stored))
            self._write(model, self._record("add", receipt), self._figures.erasure_owed)
        return names.as_given(receipt)

    def erase(self) -> None:
        """If it is owed, clear the file of every trace of the removed rows. The release stays as it is."""
        if self.status()["erasure_owed"]:
            with self._using(write=True) as model:
                self._erase_if_owed(model)

    def rebuild(self) -> Receipt:
        """Train the private working weights again from the remaining rows, which completes the erasure."""
        with self._using(write=True) as model:
            before, receipt = model.state.released, model.rebuild()
            number = self._record("rebuild", receipt)
            self._rewrite(model, self._figures.release if model.state.released is before else number)
        return receipt

    def refit(self, **changes: Any) -> Receipt:
        """Train again with other settings, `classes` or `class_weight`. The rows and the receipts stay."""
        with self._using(write=True) as old:
            described, examples = _changed(self.description, old.examples(), changes)
            model = _new_model(described, old.randomness, old.owners.removed, old.total_rows)
            receipt = dataclasses.replace(model.fit(examples), retrained=True)
            self.description, self._model = described, model
            described.write(self._database)
            self._rewrite(model, self._record("refit", receipt))
        return receipt

    def release(self) -> Release:
        """The released weights, which are all that may be published. `export` also counts them."""
        with self._reading():
            return self._release()

    def export(self, path: StrPath) -> Release:
        """Write the release as .json or .npz, and count it towards the composed guarantee of `status`."""
        with self._reading():
            release, number = self._release(), self._figures.release
        content = release.content_for(path)
        with atomic_write(path) as file:
            file.write(content)
            try:
                with self._database.transaction(write=True):
                    self._database.execute("INSERT OR IGNORE INTO exports VALUES (?)", number)
            except ReadOnlyError:
                warnings.warn(
                    "the store is read-only, so its status will not count this export", stacklevel=2
                )
        return release

    def receipts(self) -> list[dict[str, Any]]:
        """Every receipt, oldest first, in the form that `--json` prints. Only the last has figures."""
        with self._reading():
            return ledger.receipts(self._database)

    def receipt_for(self, id_: Any) -> dict[str, Any]:
        """The receipt to hand to the person with a removed id. It tells nothing of anyone's rows."""
        with self._reading():
            query = "SELECT json FROM removed JOIN receipts ON number = receipt WHERE id = ?"
            found = self._database.column(query, *self._pseudonyms([id_]).stored)
            if not found:
                raise InputError(f"the id {str(id_)!r} has not been removed, so there is no receipt for it")
            return {
                **owner_receipt(str(id_), json.loads(found[0])),
                "erasure_owed": self._figures.erasure_owed,
            }

    def __contains__(self, id_: Any) -> bool:
        """Whether the id owns a remaining row."""
        with self._reading():
            return records.count(self._database, *self._pseudonyms([id_]).stored) > 0

    def status(self) -> dict[str, Any]:
        """The model, its certificate, whether an erasure is owed, and what the exports give together."""
        with self._reading():
            described, receipt = self.description, ledger.last_receipt(self._database)
            ids, receipts = (
                self._database.value(f"SELECT count(*) FROM {t}") for t in ("removed", "receipts")
            )
            rows, exported = records.count(self._database), ledger.exported(self._database)
        return {
            **{key: getattr(described, key) for key in ("loss", "classes", "class_weight", "id")},
            **{key: getattr(described.options, key) for key in ("accounting", "lam", "multi_class")},
            "columns": None if described.encoder is None else described.encoder.kinds,
            "features": described.width,
            "rows": rows,
            "removed_rows": receipt["total_rows"],
            "removed_ids": ids,
            "hashed_ids": described.hashing is not None,
            "receipts": receipts,
            **{
                key: receipt[key]
                for key in ("time", "spent", "budget", "epsilon", "delta", "noise_scale", "seeded")
            },
            "erasure_owed": self._figures.erasure_owed,
            **exported,
            "uncounted_releases": described.uncounted_releases or None,
        }

    def verify(self) -> audit.Audit:
        """Check the last receipt against the remaining rows, with code apart from the code that made it."""
        with self._reading():
            return audit.audit(self._database, self.description)

    def close(self) -> None:
        """Complete the erasure, if this store has removed anything, and let go of the file."""
        try:
            if self._has_removed and not self._database.closed:
                self.erase()
        finally:
            self._database.close()
            self._model = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is KeyboardInterrupt:
            self._has_removed = False  # the erasure stays owed
        self.close()

    @contextmanager
    def _reading(self, write: bool = False) -> Iterator[None]:
        with self._database.transaction(write):
            self._figures = ledger.figures(self._database)
            if self._figures.revision != self._revision:
                self._model, self.description = None, Description.read(self._database)
                self._revision = self._figures.revision
            yield

    @contextmanager
    def _using(self, write: bool) -> Iterator[Model]:
        try:
            with self._reading(write):
                self._model = self._model or self._load()
                yield self._model
        except BaseException as error:
            refused = isinstance(error, InputError) and not isinstance(error, FormatError)
            if not refused:  # the model may be ahead of the file
                self._revision = -1
            raise

    def _load(self) -> Model:
        described, database = self.description, self._database
        removed, total_rows = (
            database.column("SELECT id FROM removed"),
            ledger.last_receipt(database)["total_rows"],
        )
        model = _new_model(described, Randomness(described.seed, self._figures.draws), removed, total_rows)
        examples, _ = records.read(database, described.width, described.sparse)
        model.resume(examples, ledger.state(database, described.width + described.options.fit_intercept))
        return model

    def _pseudonyms(self, ids: Any) -> Pseudonyms:
        return Pseudonyms(ids, self.description.hashing, self._id_key)

    def _release(self) -> Release:
        described, receipt = self.description, ledger.last_receipt(self._database)
        weights = ledger.state(self._database, described.width + described.options.fit_intercept).released
        return Release(
            coef=weights[:, : described.width].copy(),
            intercept=weights[:, described.width :].sum(axis=1),
            multi_class=described.options.multi_class,
            encoding=described.encoder,
            **{key: getattr(described, key) for key in ("loss", "features", "classes", "id")},
            **{key: receipt[key] for key in ("epsilon", "delta", "seeded")},
        )

    def _write_removal(self, model: Model, receipt: Receipt, retrained: bool) -> None:
        if not receipt.ids:
            return
        number = self._record("remove", receipt)
        for id_ in receipt.ids:
            records.erase(self._database, id_, number)
        if retrained:
            self._rewrite(model, number)
        else:
            self._write(model, number, erasure_owed=True)

    def _erase_if_owed(self, model: Model) -> None:
        if self._figures.erasure_owed:
            self._revision = -1  # should this fail, the model in memory is read again
            model.clear()
            self._rewrite(model, self._figures.release)

    def _record(self, event: str, receipt: Receipt) -> int:
        entry = {"event": event, **receipt.as_json()}
        return ledger.record(self._database, entry, self.description.options.accounting)

    def _write(self, model: Model, release: int, erasure_owed: bool, anew: bool = False) -> None:
        self._figures = _figures(model, self._figures.revision + 1, release, erasure_owed)
        ledger.write(self._database, model.state, self._figures, anew)
        self._revision = self._figures.revision

    def _rewrite(self, model: Model, release: int) -> None:
        """Write everything afresh, for a model that bears no trace of a removed row."""
        records.rewrite(self._database, model.examples())
        self._write(model, release, erasure_owed=False, anew=True)


def _changed(
    described: Description, examples: Examples, changes: dict[str, Any]
) -> tuple[Description, Examples]:
    if (classes := changes.pop("classes", None)) is not None:
        labels = (
            np.take(described.classes, examples.targets.astype(int))
            if described.classes
            else examples.targets
        )
        targets, named = targets_of(labels, len(labels), described.loss, classes)
        described, examples = (
            dataclasses.replace(described, classes=named, declared=True),
            examples._replace(targets=targets),
        )
    class_weight = named_as_text(changes.pop("class_weight", described.class_weight))
    settings = settings_from({**described.settings, **changes})
    return dataclasses.replace(described, settings=settings, class_weight=class_weight), examples


def _new_model(described: Description, randomness: Randomness, removed: Any, total_rows: int) -> Model:
    model = Model(described.problem(), randomness, described.numbered)
    model.owners, model.total_rows = Owners([], removed, stored_likeness(described.hashing)), total_rows
    return model


def _figures(model: Model, revision: int, release: int, erasure_owed: bool) -> ledger.Figures:
    state = model.state
    # Without a seed the count is of no use, and in `paper` accounting it would tell of retrainings.
    draws = model.randomness.draws if model.seeded else 0
    return ledger.Figures(
        state.spent, state.budget, state.noise_scale, draws, revision, release, erasure_owed
    )
