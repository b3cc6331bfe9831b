"""The public part of a model."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from circuitc.backends.files import atomic_write
from circuitc.ir.errors import InputError, NumericalError, ShapeError

_FORMAT = {"format": "circuitc released weights", "version": 1}


@dataclasses.dataclass(frozen=True, eq=False)
class Release:
    """Weights with one row for each head, and what is needed to use them."""

    loss: str
    features: list[str]
    classes: list[str] | None
    coef: np.ndarray
    intercept: np.ndarray
    epsilon: float
    delta: float

    def scores(self, X: Any) -> np.ndarray:
        features = np.asarray(X, np.float64)
        if features.shape[1:] != (len(self.features),):
            raise ShapeError(f"expected rows of {len(self.features)} features, got shape {features.shape}")
        with np.errstate(over="ignore", invalid="ignore"):
            scores = features @ self.coef.T + self.intercept
        if not np.isfinite(scores).all():
            raise NumericalError(
                f"the score of row {np.argmin(np.isfinite(scores).all(axis=1)) + 1} is not finite"
            )
        return scores

    def predict(self, X: Any) -> np.ndarray:
        scores = self.scores(X)
        if self.classes is None:
            return scores[:, 0]
        return np.array(self.classes)[probabilities(scores).argmax(axis=1)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON or NPZ, as the name ends."""
        kind = Path(path).suffix.lower()
        if kind not in (".json", ".npz"):
            raise InputError(f"the weights are written as .json or .npz, and {path} is neither")
        fields: dict[str, Any] = {**_FORMAT, **vars(self)}
        with atomic_write(path) as file:
            if kind == ".npz":
                np.savez(file, **{name: value for name, value in fields.items() if value is not None})
            else:
                file.write(json.dumps(fields, default=np.ndarray.tolist).encode() + b"\n")


def probabilities(scores: np.ndarray) -> np.ndarray:
    """Each class's probability under logistic heads. One head stands for two classes."""
    logs = -np.logaddexp(0, np.hstack([scores, -scores]) if scores.shape[1] == 1 else -scores)
    shares = np.exp(logs - logs.max(axis=1, keepdims=True))
    return shares / shares.sum(axis=1, keepdims=True)
