"""The public part of a model."""

import codecs
import dataclasses
import io
import json
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from circuitc.backends.files import atomic_write
from circuitc.ir.errors import CircuitError, FormatError, InputError, NumericalError
from circuitc.removal.encoding.features import Encoding
from circuitc.removal.model.owners import listing
from circuitc.removal.solving.losses import probabilities
from circuitc.removal.solving.pieces import Pieces
from circuitc.removal.store import evaluation
from circuitc.removal.store.description import targets_of
from circuitc.removal.store.features import features_of
from circuitc.tables.decoding import decode
from circuitc.tables.frames import as_table
from circuitc.tables.table import folded

_FORMAT = "circuitc released weights"
# The oldest that will do is written. 2 brought a softmax and an encoding; 3, more on reading cells.
_VERSION = 3
_ZIP = b"PK"
_NESTED = ("encoding", "decimals")  # an NPZ file holds these as JSON


@dataclasses.dataclass(frozen=True, eq=False)
class Release:
    """Weights that may be published, and what is needed to use them. `ModelStore.release` gives one.

    Parameters
    ----------
    loss
        "logistic" or "squared".
    features
        The names of the columns that it reads.
    classes
        The classes, or None if it predicts a number.
    coef, intercept
        The weights, with a row for each head.
    epsilon, delta
        The guarantee.
    seeded
        Whether the noise came from a seed, and so is not secret.
    multi_class
        "ovr" or "multinomial".
    encoding
        How a table's cells become features, or None if they are the features.
    id, label
        The names of the columns of ids and of labels.
    decimals
        The decimal marks that columns of text had in the fit.

    Examples
    --------
    >>> release = cc.removal.Release("squared", ["a"], None, np.array([[2.0]]), np.array([1.0]), 0, 0)
    >>> release.predict([[3.0]]).tolist()
    [7.0]
    """

    loss: str
    features: list[str]
    classes: list[str] | None
    coef: np.ndarray
    intercept: np.ndarray
    epsilon: float
    delta: float
    seeded: bool = False
    multi_class: str = "ovr"
    encoding: Encoding | None = None
    id: str | None = None
    label: str | None = None
    decimals: dict[str, str] | None = None

    def scores(self, X: Any) -> np.ndarray:
        """For each row and head. The columns of a DataFrame are matched by name."""
        features = features_of(X, self.features, self.encoding, self.decimals)
        coef = np.ascontiguousarray(self.coef.T)
        with np.errstate(over="ignore", invalid="ignore"):
            pieces = features.read() if isinstance(features, Pieces) else [features]
            scores = np.concatenate([piece @ coef for piece in pieces]) + self.intercept
        if not np.isfinite(scores).all():
            raise NumericalError(
                f"the score of row {np.argmin(np.isfinite(scores).all(axis=1)) + 1} is not finite"
            )
        return scores

    def predict_proba(self, X: Any) -> np.ndarray:
        """For each row, the probability of each of `classes`."""
        if self.classes is None:
            raise InputError("this model predicts a number, so it has no classes to give probabilities for")
        return probabilities(self.scores(X), self.multi_class)

    def predict(self, X: Any) -> np.ndarray:
        if self.classes is None:
            return self.scores(X)[:, 0]
        return np.array(self.classes)[self.predict_proba(X).argmax(axis=1)]

    def evaluate(self, X: Any, y: Any) -> dict[str, Any]:
        """Scores on labelled rows that the model has not seen, beside those of the best constant."""
        scores = self.scores(X)
        targets, _ = targets_of(y, len(scores), self.loss, self.classes)
        return evaluation.figures(scores, targets, self.loss, self.multi_class)

    def weights(self, column: str, values: Sequence[Any]) -> np.ndarray:
        """What each value in a column adds to each head's score. Only their differences have a meaning."""
        names = [name for name in self.features if name == column] or [
            name for name in self.features if folded(name) == folded(column)
        ]
        if not names:
            raise InputError(f"the model reads no column {column!r}; it reads {listing(self.features)}")
        name, table = names[0], as_table({names[0]: list(values)}, (self.decimals or {}).get(names[0], "."))
        if self.encoding is None:
            return table.numbers([name]) * self.coef[:, self.features.index(name)]
        alone = dataclasses.replace(self.encoding, columns={name: self.encoding.columns[name]})
        return alone.transform(table).whole() @ self.coef.T

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON or NPZ, as the name ends."""
        content = self.content_for(path)
        with atomic_write(path) as file:
            file.write(content)

    def content_for(self, path: str | os.PathLike[str]) -> bytes:
        kind = Path(path).suffix.lower()
        if kind not in (".json", ".npz"):
            raise InputError(f"the weights are written as .json or .npz, and {path} is neither")
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        fields["encoding"] = self.encoding and self.encoding.as_json()
        fields = {"format": _FORMAT, "version": self._version, **fields}
        if kind == ".json":
            return json.dumps(fields, default=np.ndarray.tolist).encode() + b"\n"
        fields.update({name: json.dumps(fields[name]) if fields[name] else None for name in _NESTED})
        archive = io.BytesIO()
        np.savez(archive, **{name: value for name, value in fields.items() if value is not None})
        return archive.getvalue()

    @property
    def _version(self) -> int:
        if self.encoding is not None or "," in (self.decimals or {}).values():
            return 3
        return 1 if self.multi_class == "ovr" else 2

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Release":
        """Read what `save` wrote."""
        content = Path(path).read_bytes()
        try:
            fields = (
                _from_npz(content) if content.startswith(_ZIP) else json.loads(decode(content, str(path)))
            )
            if fields["format"] != _FORMAT:
                raise ValueError("it has another format")
            if (version := fields["version"]) not in range(1, _VERSION + 1):
                raise FormatError(
                    f"{path} is an export of version {version!r}; this circuitc reads up to {_VERSION}"
                )
            return _from_fields(fields)
        except CircuitError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError, zipfile.BadZipFile) as error:
            raise FormatError(f"{path} is damaged, or is not a circuitc export: {error!r}") from None


def _from_npz(content: bytes) -> dict[str, Any]:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        fields = {name: archive[name].tolist() for name in archive.files}
    return {"classes": None, **fields, **{name: json.loads(fields.get(name, "null")) for name in _NESTED}}


def _from_fields(fields: dict[str, Any]) -> Release:
    known = {field.name: fields[field.name] for field in dataclasses.fields(Release) if field.name in fields}
    known.update({name: np.array(fields[name], np.float64) for name in ("coef", "intercept")})
    known["encoding"] = fields.get("encoding") and Encoding.from_json(fields["encoding"])
    release = Release(**known)
    heads = len(release.classes) if len(release.classes or ()) > 2 and release.classes else 1
    width = release.encoding.width if release.encoding else len(release.features)
    if (release.coef.shape, release.intercept.shape) != ((heads, width), (heads,)):
        raise ValueError("the weights do not fit the features and classes")
    if not np.isfinite(release.coef).all() or not np.isfinite(release.intercept).all():
        raise ValueError("a weight is not a finite number")
    return release


def is_export(path: str | os.PathLike[str]) -> bool:
    """Whether a file is like an export, and not like a store."""
    if not Path(path).is_file():
        return False
    with open(path, "rb") as file:
        start = file.read(200)
    return start.startswith(_ZIP) or start.lstrip(codecs.BOM_UTF8).lstrip().startswith(b"{")
