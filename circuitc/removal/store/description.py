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
    """Its fields are plain JSON. Those with defaults came with version 2."""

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

    @staticmethod
    def read(database: Database) -> "Description":
        return Description(**json.loads(database.value("SELECT json FROM description")))

    def write(self, database: Database) -> None:
        database.renew("description")
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        database.execute("INSERT INTO description VALUES (?)", json.dumps(fields, default=float))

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
    return np.array(list(map(str, values)))
