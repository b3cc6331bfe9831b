"""The public part of a model."""

import codecs
import dataclasses
import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from circuitc.backends.files import atomic_write
from circuitc.ir.errors import CircuitError, FormatError, InputError, NumericalError
from circuitc.removal.encoding.features import Encoding
from circuitc.removal.solving.losses import probabilities
from circuitc.removal.store.features import features_of
from circuitc.tables.decoding import decode

_FORMAT = "circuitc released weights"
_VERSION = 2  # version 1 has no softmax and no encoding, and is written where that will do
_ZIP = b"PK"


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
    id
        The name of the column of ids.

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

    def scores(self, X: Any) -> np.ndarray:
        """For each row and head. The columns of a DataFrame are matched by name."""
        features = features_of(X, self.features, self.encoding)
        with np.errstate(over="ignore", invalid="ignore"):
            scores = features @ self.coef.T + self.intercept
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
        plain = self.encoding is None and self.multi_class == "ovr"
        fields = {"format": _FORMAT, "version": 1 if plain else _VERSION, **fields}
        if kind == ".json":
            return json.dumps(fields, default=np.ndarray.tolist).encode() + b"\n"
        fields["encoding"] = self.encoding and json.dumps(fields["encoding"])
        archive = io.BytesIO()
        np.savez(archive, **{name: value for name, value in fields.items() if value is not None})
        return archive.getvalue()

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
            if (version := fields["version"]) not in (1, _VERSION):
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
    return {"classes": None, **fields, "encoding": json.loads(fields.get("encoding", "null"))}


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
