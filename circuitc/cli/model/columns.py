"""The columns of labels and of weights."""

import collections
import re
import warnings
from decimal import Decimal
from typing import Any

import numpy as np

from circuitc.ir.errors import InputError
from circuitc.removal.encoding.cells import Column, read_cells
from circuitc.tables import Table
from circuitc.tables.table import folded

_SOME_CLASSES, _MANY_CLASSES = 12, 50
_FEW_ROWS = 10  # for each class
_AMOUNT = re.compile(r"\W{0,3}\d[\d., ']*\W{0,2}")


def labels_of(table: Table, name: str, loss: str) -> Any:
    return _amounts(table, name) if loss == "squared" else table.labels(name)


def weights_of(table: Table, name: str | None) -> Any:
    if name is None:
        return None
    weights = _amounts(table, name)
    if weights.min() < 0:
        raise InputError(f"{table.place(weights.argmin(), table.find(name))}: a weight cannot be negative")
    return weights


def _amounts(table: Table, name: str) -> Any:
    """A column of numbers, which may be money or percentages, and of which none is missing."""
    try:
        return table.numbers([name])[:, 0]
    except InputError:
        cells = read_cells(table, {name: Column()})[name]
        if np.isnan(cells.numbers).any():
            raise
        return cells.numbers


def require_classes(labels: list[str], name: str) -> None:
    """Refuse labels that would silently give other classes than the user meant."""
    counts = collections.Counter(labels)
    spellings: dict[object, str] = {}
    for label in counts:
        key = Decimal(label) if re.fullmatch(r"[+-]?\d+(\.\d*)?", label) else folded(label).rstrip(".")
        if spellings.setdefault(key, label) != label:
            raise InputError(
                f"the labels {spellings[key]!r} and {label!r} may be one class; "
                "spell them alike, or list every class after --classes"
            )
    amounts = sum(bool(_AMOUNT.fullmatch(label)) for label in counts)
    scattered = len(labels) < _FEW_ROWS * len(counts)
    fractional = any(re.search(r"[.,]\d*[1-9]", label) for label in counts)
    advice = "to predict a number, fit with --loss squared"
    if 2 * amounts > len(counts) > _MANY_CLASSES and (scattered or fractional):
        raise InputError(
            f"the label {name!r} holds {len(counts)} different numbers; {advice}. "
            "If they are classes, list them after --classes"
        )
    if len(counts) > _MANY_CLASSES or 2 * amounts > len(counts) > _SOME_CLASSES:
        warnings.warn(f"the label {name!r} has {len(counts)} classes; {advice}", stacklevel=1)
    if counts[labels[-1]] == 1 and any(
        len(labels[-1]) < len(own) and own.startswith(labels[-1]) for own in counts
    ):
        warnings.warn(f"only the last row has the label {labels[-1]!r}; was the file cut off?", stacklevel=1)
