"""What a store's model is, and how a user's rows become its examples."""

import dataclasses
import json
from typing import Any

import numpy as np

from circuitc.ir.errors import InputError
from circuitc.ir.lazy import cached_property
from circuitc.removal.accounting.settings import Settings
from circuitc.removal.encoding.features import Encoding
from circuitc.removal.model.problem import Problem, class_weights, number_classes
from circuitc.removal.solving import losses
from circuitc.removal.store.database import Database

LOSSES = ("logistic", "squared")


@dataclasses.dataclass(frozen=True)
class Description:
    """Its fields are plain JSON. Those with defaults came after version 1."""

    loss: str
    features: list[str]  # the columns that are read
    id: str | None
    classes: list[str] | None
    declared: bool
    settings: dict[str, Any]
    key: str  # of the hash that picks negatives
    seed: int | None
    numbered: bool = False  # whether the ids are row numbers
    sparse: bool = False
    label: str | None = None
    weight: str | None = None  # the column of sample weights
    class_weight: dict[str, float] | None = None
    encoding: dict[str, Any] | None = None
    hashing: dict[str, str] | None = None  # of ids
    uncounted_releases: int = 0  # those of version 1, which did not count exports
    decimals: dict[str, str] | None = None  # the decimal marks that columns of text had in the fit

    @staticmethod
    def read(database: Database) -> "Description":
        return Description(**json.loads(bytes(database.get("description", 0))))

    def write(self, database: Database) -> None:
        database.renew("description")
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        database.put("description", 0, json.dumps(fields, default=float).encode())

    @cached_property
    def options(self) -> Settings:
        return Settings(**self.settings)

    @cached_property
    def encoder(self) -> Encoding | None:
        return None if self.encoding is None else Encoding.from_json(self.encoding)

    @property
    def width(self) -> int:
        """The number of features, without the intercept."""
        return len(self.features) if self.encoder is None else self.encoder.width

    @property
    def full_width(self) -> int:
        return self.width + self.options.fit_intercept

    @property
    def heads(self) -> int:
        return len(self.classes) if self.classes and len(self.classes) > 2 else 1

    def targets(self, y: Any, count: int) -> np.ndarray:
        return targets_of(y, count, self.loss, self.classes)[0]

    def changed(self, changes: dict[str, Any]) -> "Description":
        """With other settings, `classes` or `class_weight`. A `lam` alone is the whole penalty."""
        changes, described = {"ridge": 0.0, **changes} if "lam" in changes else dict(changes), self
        if not allows_softmax(changes):
            changes.setdefault("multi_class", "ovr")
        if (classes := changes.pop("classes", None)) is not None:
            named = targets_of([], 0, self.loss, classes)[1]
            described = dataclasses.replace(self, classes=named, declared=True)
        class_weight = named_as_text(changes.pop("class_weight", self.class_weight))
        settings = settings_from({**self.settings, **changes})
        return dataclasses.replace(described, settings=settings, class_weight=class_weight)

    def problem(self) -> Problem:
        if self.classes is None:
            loss: losses.ProvedLoss = losses.certify(losses.squared, None)
        else:
            loss = losses.for_classes(len(self.classes), self.options.multi_class)
        return Problem(
            loss,
            self.options,
            self.classes,
            self.declared,
            bytes.fromhex(self.key),
            class_weights(self.class_weight, self.classes),
            names=None if self.encoding else self.features,
        )


def allows_softmax(settings: dict[str, Any]) -> bool:
    return settings.get("accounting") != "paper" and settings.get("negative_rate", 1) == 1


def settings_from(parameters: dict[str, Any]) -> dict[str, Any]:
    known = [field.name for field in dataclasses.fields(Settings)]
    if strangers := [name for name in parameters if name not in known]:
        raise InputError(f"a store has no setting {strangers[0]!r}")
    return dataclasses.asdict(Settings(**{**parameters, "gamma": losses.PAPER_GAMMA}))


def named_as_text(class_weight: Any) -> Any:
    return (
        {str(name): weight for name, weight in class_weight.items()}
        if hasattr(class_weight, "items")
        else class_weight
    )


def targets_of(y: Any, count: int, loss: str, classes: Any) -> tuple[np.ndarray, list[str] | None]:
    """Each row's number, or its class's position; and the classes, as text."""
    try:
        targets = np.asarray(y, np.float64) if loss == "squared" else _as_text(y)
    except (TypeError, ValueError) as error:
        raise InputError(f"a store needs a label for each row: {error}") from None
    if targets.shape != (count,):
        raise InputError(f"expected a label for each of {count} rows, got shape {targets.shape}")
    if loss == "squared":
        if classes is not None:
            raise InputError("the squared loss fits numbers, and has no classes")
        return targets, None
    named, positions = number_classes(targets, None if classes is None else map(str, classes))
    return positions, named.tolist()


def _as_text(labels: Any) -> np.ndarray:
    values = np.ravel(labels).tolist()
    if any(value is None or (value == value) is not True for value in values):
        raise ValueError("a label is missing")
    return np.array(list(map(str, values)), str)
