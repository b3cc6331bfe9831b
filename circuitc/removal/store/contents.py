"""A store's file together with what is held of it in memory, and the steps that keep the two alike."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from circuitc.ir.errors import FormatError, InputError
from circuitc.removal.accounting.noise import Randomness
from circuitc.removal.accounting.receipts import Receipt
from circuitc.removal.model.model import Model
from circuitc.removal.model.owners import Owners
from circuitc.removal.model.problem import Examples
from circuitc.removal.store import ledger
from circuitc.removal.store.database import Database
from circuitc.removal.store.description import Description
from circuitc.removal.store.pseudonyms import stored_likeness
from circuitc.removal.store.records import Records
from circuitc.removal.store.release import Release


class Contents:
    """Use it within `transaction`. A model trains only on rows that have been read back and checked."""

    description: Description
    figures: ledger.Figures

    def __init__(self, database: Database) -> None:
        self.database = database
        self.records = Records(database)
        self.removed: dict[str, int] = {}  # with each one's receipt; it is known once there is a model
        self.arrived = 0  # the rows that were fitted, added or skipped; it is known then too
        self._model: Model | None = None
        self._unloaded: Examples | None = None
        self._revision = -1

    @staticmethod
    def new(database: Database, described: Description) -> "Contents":
        contents = Contents(database)
        contents.description, contents.figures = described, ledger.Figures(0, 0, 0, 0, -1, 0, False, 0, 0)
        described.write(database)
        return contents

    def take_over(self, other: "Contents") -> None:
        """Spare reading again what was held for another connection to the same file."""
        if other._revision == self._revision:
            self._model, self.records, self.arrived = other._model, other.records, other.arrived
            self.records.database = self.database

    @contextlib.contextmanager
    def transaction(self, write: bool = False) -> Iterator[None]:
        changes = self.database.changes
        try:
            with self.database.transaction(write):
                ledger.require_sealed(self.database)
                self.figures = ledger.figures(self.database)
                if self.figures.revision != self._revision:
                    self.forget()
                    self.description, self._revision = Description.read(self.database), self.figures.revision
                yield
        except BaseException as error:
            refused = isinstance(error, InputError) and not isinstance(error, FormatError)
            if not refused or self.database.changes != changes:  # the model may be ahead of the file
                self.forget()
            raise

    def forget(self) -> None:
        self._model, self._unloaded, self._revision = None, None, -1

    def examples(self) -> Examples:
        return Records(self.database).read(self.description.width, self.description.sparse, self.figures.rows)

    def model(self, loaded: bool = True) -> Model:
        """Unless it is `loaded`, it may lack its features, and can only judge a request."""
        if self._model is None:
            receipts = ledger.receipts(self.database, self.description.key)
            self.removed, self.arrived = ledger.removed(receipts), sum(map(ledger.arrivals, receipts))
            model, self._unloaded = self._read(self.randomness(), receipts[-1]["total_rows"])
            model.enrol(self._unloaded)
            model.state = ledger.state(self.database, self.description.full_width)
            self._model = model
        if loaded and self._unloaded is not None:
            self._model.resume(self._unloaded, self._model.state)
            self._unloaded = None
        return self._model

    def randomness(self) -> Randomness:
        return Randomness(self.description.seed, self.figures.draws)

    def fit(self, randomness: Randomness, total_rows: int) -> tuple[Model, Receipt]:
        """Train from nothing but the rows in the file. The old model goes first, to spare memory."""
        self._model = self._unloaded = None
        model, examples = self._read(randomness, total_rows)
        receipt = model.fit(examples)
        self._model = model
        return model, receipt

    def repack(self) -> None:
        """Leave the rows in the file as a fit on them would. The next model is read from there."""
        self._model = self._unloaded = None
        self.records.rewrite()

    def append(self, examples: Examples) -> None:
        self.records.append(examples)
        self.figures = self.figures._replace(rows=self.figures.rows + len(examples.ids))
        for id_ in self.removed.keys() & examples.ids:
            del self.removed[id_]

    def delete(self, ids: Any, places: Any) -> None:
        self.records.delete(ids, places)
        self.figures = self.figures._replace(rows=self.figures.rows - len(places))

    def record(self, event: str, receipt: Receipt, **more: Any) -> int:
        entry = {"event": event, **receipt.as_json(), **more}
        number = ledger.record(self.database, entry, self.description)
        self.removed.update(dict.fromkeys(ledger.requested(entry), number))
        self.arrived += ledger.arrivals(entry)
        return number

    def save(self, model: Model, release: int, erasure_owed: bool, anew: bool = False) -> None:
        """The last step of a change. With `anew`, the weights keep not even their old pages."""
        self._revision, state = self.figures.revision + 1, model.state
        # Without a seed the count is of no use, and in `paper` accounting it would tell of retrainings.
        draws = model.randomness.draws if model.seeded else 0
        counts = draws, self._revision, release, erasure_owed, self.figures.rows, len(self.removed)
        self.figures = ledger.Figures(state.spent, state.budget, state.noise_scale, *counts)
        ledger.write_state(self.database, state, anew)
        ledger.write_figures(self.database, self.figures)

    def release(self, weights: np.ndarray | None = None) -> Release:
        """The present one, or one like it with other weights."""
        described, receipt = self.description, ledger.last_receipt(self.database)
        if weights is None:
            weights = ledger.state(self.database, described.full_width).released
        return Release(
            coef=weights[:, : described.width].copy(),
            intercept=weights[:, described.width :].sum(axis=1),
            multi_class=described.options.multi_class,
            encoding=described.encoder,
            **{
                key: getattr(described, key)
                for key in ("loss", "features", "classes", "id", "label", "decimals")
            },
            **{key: receipt[key] for key in ("epsilon", "delta", "seeded")},
        )

    def _read(self, randomness: Randomness, total_rows: int) -> tuple[Model, Examples]:
        described = self.description
        model = Model(described.problem(), randomness, described.numbered)
        model.owners = Owners([], self.removed, stored_likeness(described.hashing))
        model.total_rows = total_rows
        return model, self.records.read(described.width, described.sparse, self.figures.rows)
