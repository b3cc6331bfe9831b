"""A model whose removals are durable."""

import dataclasses
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np

from circuitc.ir.errors import InputError
from circuitc.removal import losses
from circuitc.removal.account import State
from circuitc.removal.model import Model, Task, as_ids, number_classes
from circuitc.removal.noise import Randomness
from circuitc.removal.receipts import Receipt
from circuitc.removal.settings import Settings
from circuitc.removal.store import audit
from circuitc.removal.store.database import Database, block_rows, require_free
from circuitc.removal.store.release import Release

_LOSSES = {"logistic": (losses.logistic, (-1, 1)), "squared": (losses.squared, None)}


class ModelStore:
    """A certified model in a SQLite file. Ids and classes are text.

    Kept open, it holds the model in memory, and reads the rows again only after another process has written.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._database = Database(Path(path))
        self._model: Model | None = None
        self._loaded_at = -1
        try:
            with self._database.transaction():
                self._description = self._database.description()
        except BaseException:
            self.close()
            raise

    @classmethod
    def create(
        cls,
        path: str | os.PathLike[str],
        X: Any,
        y: Any,
        ids: Any = None,
        *,
        loss: str = "logistic",
        feature_names: Sequence[str] | None = None,
        id_name: str | None = None,
        classes: Sequence[Any] | None = None,
        random_state: Any = None,
        **parameters: Any,
    ) -> Self:
        """Fit a model on dense rows and write a new store. `parameters` are those of the estimators."""
        require_free(Path(path))
        if loss not in _LOSSES:
            raise InputError(f"a store's loss is one of {list(_LOSSES)}, got {loss!r}")
        features, targets, named = _training_arrays(X, y, loss, classes)
        names = [f"X[{i}]" for i in range(features.shape[1])]
        names = list(map(str, getattr(X, "columns", names) if feature_names is None else feature_names))
        if len(names) != features.shape[1]:
            raise InputError(f"there are {features.shape[1]} features but {len(names)} names")
        owners = list(map(str, range(len(targets)) if ids is None else as_ids(ids)))
        randomness = Randomness.of(random_state)
        description = {
            "loss": loss,
            "features": names,
            "id": id_name,
            "classes": named,
            "declared": classes is not None,
            "settings": dataclasses.asdict(Settings(**parameters, gamma=losses.PAPER_GAMMA)),
            "key": randomness.secret(32).hex(),
            "seed": randomness.seed,
        }
        model = Model(_task(description), features, targets, owners, randomness)
        receipt = model.fit()
        with Database.creating(Path(path)) as database:
            database.connection.execute("INSERT INTO description VALUES (?)", (json.dumps(description),))
            database.connection.executemany("INSERT INTO owners VALUES (?, ?)", enumerate(owners))
            size = block_rows(len(names) + 1)
            for number, start in enumerate(range(0, len(targets), size)):
                part = slice(start, start + size)
                database.add_array("blocks", number, np.column_stack([features[part], targets[part]]))
            database.add_array("weights", 0, np.array(model.state[:3]))
            _record(database, model, receipt, "fit")
        store = cls(path)
        store._model, store._loaded_at = model, 1
        return store

    def remove(self, ids: Any) -> Receipt:
        """One transaction. Once it returns, the rows' bytes are in no file of the store."""
        database, width = self._database, len(self._description["features"]) + 1
        with self._changing() as model:
            receipt = model.remove(list(map(str, as_ids(ids))))
            if receipt.ids:
                self._save(model, receipt, "remove")
            for id_ in receipt.ids:
                database.connection.execute("INSERT INTO removed VALUES (?, ?)", (id_, self._loaded_at))
                for row in database.column("SELECT row FROM owners WHERE id = ?", id_):
                    block, place = divmod(row, block_rows(width))
                    database.overwrite("blocks", block, place, np.zeros(width))
        return receipt

    def rebuild(self) -> Receipt:
        """Rebuild the private working weights from the remaining rows, clearing them of the others."""
        with self._changing() as model:
            receipt = model.rebuild()
            self._save(model, receipt, "rebuild")
        return receipt

    def release(self) -> Release:
        """The released weights, which are all that may be published."""
        described = self._description
        with self._database.transaction():
            weights, receipt = self._weights()[0], self._database.last_receipt()
        count = len(described["features"])
        return Release(
            coef=weights[:, :count].copy(),
            intercept=weights[:, count:].sum(axis=1),
            **{key: described[key] for key in ("loss", "features", "classes")},
            **{key: receipt[key] for key in ("epsilon", "delta")},
        )

    def receipts(self) -> list[dict[str, Any]]:
        """Every receipt, oldest first, in the form that `--json` prints."""
        with self._database.transaction():
            return list(map(json.loads, self._database.column("SELECT json FROM receipts ORDER BY number")))

    def status(self) -> dict[str, Any]:
        described = self._description
        with self._database.transaction():
            receipt = self._database.last_receipt()
            rows, ids, receipts = (
                self._database.value(f"SELECT count(*) FROM {table}")
                for table in ("owners", "removed", "receipts")
            )
        return {
            **{key: described[key] for key in ("loss", "classes", "id")},
            **{key: described["settings"][key] for key in ("accounting", "lam")},
            "features": len(described["features"]),
            "rows": rows - receipt["total_rows"],
            "removed_rows": receipt["total_rows"],
            "removed_ids": ids,
            "receipts": receipts,
            **{
                key: receipt[key]
                for key in ("time", "spent", "budget", "epsilon", "delta", "noise_scale", "seeded")
            },
        }

    def verify(self) -> audit.Audit:
        """Check the last receipt against the remaining rows, with code apart from the code that made it."""
        with self._database.transaction():
            return audit.audit(self._database)

    def close(self) -> None:
        self._model = None
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _changing(self) -> Iterator[Model]:
        try:
            with self._database.transaction(write=True):
                latest = self._database.value("SELECT max(number) FROM receipts")
                if self._model is None or self._loaded_at != latest:
                    self._model = None  # free its rows first
                    self._model, self._loaded_at = self._load(), latest
                yield self._model
        except BaseException:
            self._model = None  # it may be ahead of the file
            raise

    def _weights(self) -> np.ndarray:
        width = len(self._description["features"]) + self._description["settings"]["fit_intercept"]
        return self._database.read_array("weights", 0, width).reshape(3, -1, width).copy()

    def _load(self) -> Model:
        described, receipt = self._description, self._database.last_receipt()
        records, ids, remains = self._database.records(len(described["features"]) + 1)
        rows = np.flatnonzero(remains)
        for start in range(0, len(rows), 1024):  # close the gaps in place, to spare a copy of the table
            part = rows[start : start + 1024]
            records[start : start + len(part)] = records[part]
        records = records[: len(rows)]
        randomness = Randomness(described["seed"], receipt["draws"])
        kept = [id_ for id_, remain in zip(ids, remains) if remain]
        model = Model(_task(described), records[:, :-1], records[:, -1], kept, randomness)
        released, working, perturbation = self._weights()
        state = State(
            released, working, perturbation, receipt["spent"], receipt["budget"], receipt["noise_scale"]
        )
        model.resume(state, set(ids).difference(kept), len(ids) - len(kept))
        return model

    def _save(self, model: Model, receipt: Receipt, event: str) -> None:
        self._database.overwrite("weights", 0, 0, np.array(model.state[:3]))
        self._loaded_at = _record(self._database, model, receipt, event)


def _training_arrays(
    X: Any, y: Any, loss: str, classes: Sequence[Any] | None
) -> tuple[np.ndarray, np.ndarray, list[str] | None]:
    try:
        features = np.asarray(X, np.float64)
        targets = np.asarray(y, np.float64) if loss == "squared" else _as_text(y)
    except (TypeError, ValueError) as error:
        raise InputError(f"a store needs dense numeric features, and a label for each row: {error}") from None
    if features.ndim != 2 or not features.size or targets.shape != features.shape[:1]:
        raise InputError(
            f"expected a matrix and a label for each row, got {features.shape} and {targets.shape}"
        )
    if loss == "squared":
        if classes is not None:
            raise InputError("the squared loss fits numbers, and has no classes")
        return features, targets, None
    named, positions = number_classes(targets, None if classes is None else map(str, classes))
    return features, positions, named.tolist()


def _as_text(labels: Any) -> np.ndarray:
    values = np.ravel(labels).tolist()
    if any(value is None or (value == value) is not True for value in values):
        raise ValueError("a label is missing")
    return np.array(list(map(str, values)))


def _task(described: dict[str, Any]) -> Task:
    certificate, settings = losses.certify(*_LOSSES[described["loss"]]), Settings(**described["settings"])
    return Task(
        certificate, settings, described["classes"], described["declared"], bytes.fromhex(described["key"])
    )


def _record(database: Database, model: Model, receipt: Receipt, event: str) -> int:
    entry = json.dumps({"event": event, **receipt.as_json(), "draws": model.randomness.draws})
    return database.connection.execute("INSERT INTO receipts (json) VALUES (?)", (entry,)).lastrowid or 0
