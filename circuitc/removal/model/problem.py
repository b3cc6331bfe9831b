"""What a model is asked to learn: its loss, its classes and its examples."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from circuitc.ir.errors import InputError, NumericalError
from circuitc.removal.accounting.noise import keyed_uniform
from circuitc.removal.accounting.settings import Settings, require_number
from circuitc.removal.solving.losses import ProvedLoss
from circuitc.removal.solving.pieces import Pieces

_LARGEST = 1e60


class ScaleError(NumericalError, InputError):
    """Some column's values are too large for a certificate in float64. `cause` names it."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.cause}; raise lam or sigma, divide large columns by constants, or use RowEncoder"


class Examples(NamedTuple):
    features: Any  # a matrix, dense or sparse, or its `Pieces`
    targets: np.ndarray  # a value, or a class's position
    ids: Sequence[Any]
    weights: np.ndarray


@dataclass(frozen=True)
class Problem:
    """Everything about a model but its rows and its weights."""

    certificate: ProvedLoss
    settings: Settings
    classes: Sequence[Any] | None  # None for regression
    declared: bool  # whether the classes were given in advance, and so say nothing about the rows
    key: bytes  # of the hash that picks negatives
    class_weights: Sequence[float] | None = None
    names: Sequence[str] | None = None  # of the features

    @property
    def guarantee(self) -> tuple[float, float]:
        return (0.0, 0.0) if self.certificate.exact else (self.settings.epsilon, self.settings.delta)

    def encode(self, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        """Each row's label and weight for each head."""
        targets, weights = examples.targets, examples.weights[:, None]
        if self.classes is None or self.certificate.labels is None:
            return targets.reshape(len(targets), -1), weights.repeat(targets[0].size, axis=1)
        if self.class_weights is not None:
            weights = weights * np.array(self.class_weights)[targets.astype(int), None]
        heads = np.arange(len(self.classes)) if len(self.classes) > 2 else np.array([1])
        positive = targets[:, None] == heads
        rate = self.settings.negative_rate
        kept = keyed_uniform(self.key, examples.ids, len(heads)) < rate if rate < 1 else 1.0
        weights = weights * np.where(positive, 1.0, kept * (self.settings.negative_weight or 1 / rate))
        return np.where(positive, self.certificate.labels[1], self.certificate.labels[0]), weights

    def check(self, examples: Examples) -> None:
        features, targets, ids, _ = examples
        if len(ids) != len(targets):
            raise InputError(f"there are {len(targets)} rows but {len(ids)} ids; give each row its id")
        if not (np.abs(targets) < _LARGEST).all():
            raise InputError("a label is NaN or infinite, or beyond 1e60")
        if isinstance(features, Pieces):  # they come from an encoding or from a store, and were checked there
            return
        values = features.data if sparse.issparse(features) else features
        if values.size and not -_LARGEST < float(values.min()) <= float(values.max()) < _LARGEST:
            name, size = self.largest_column(features)
            if not math.isfinite(size):
                raise InputError(f"{name} holds NaN or infinity")
            raise ScaleError(f"a row is longer than 1e60, since {name} reaches {size:.3g}")

    def largest_column(self, features: Any) -> tuple[str, float]:
        sizes = abs(features).max(axis=0)
        sizes = np.ravel(sizes.toarray() if sparse.issparse(sizes) else sizes)
        column = int(sizes.argmax())
        return f"column {column if self.names is None else self.names[column]!r}", float(sizes[column])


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


def class_weights(declared: Any, classes: Sequence[Any] | None) -> list[float] | None:
    """A weight for each class in turn. A class that is not named has 1."""
    if declared is None:
        return None
    if not isinstance(declared, Mapping):
        raise InputError(
            f"class_weight must map classes to weights, got {declared!r}; "
            "weights that are fitted on the rows, as 'balanced' ones are, would remember a removed row"
        )
    if classes is None:
        raise InputError("a model that fits numbers has no classes to weigh")
    if strangers := [name for name in declared if name not in classes]:
        raise InputError(
            f"class_weight names {strangers[:5]}, which are not among the classes {list(classes)}"
        )
    for name, weight in declared.items():
        require_number(f"the class_weight of {name!r}", weight, "0 or more", -math.ulp(0), _LARGEST)
    return [float(declared.get(name, 1)) for name in classes]


def sample_weights(given: Any, count: int) -> np.ndarray:
    try:
        weights = np.array(1 if given is None else given, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must be numbers: {error}") from None
    if weights.shape not in ((), (count,)):
        raise InputError(f"there are {count} rows, but sample_weight has shape {weights.shape}")
    weights = np.full(count, weights)
    if (bad := np.flatnonzero(~((weights >= 0) & (weights < _LARGEST)))).size:
        raise InputError(
            f"a sample weight is finite and not negative, but that of row {bad[0] + 1} is {weights[bad[0]]}"
        )
    return weights
