"""Ids: reading them, and knowing which rows each one owns."""

import collections
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from circuitc.ir.errors import InputError
from circuitc.ir.lazy import cached_property
from circuitc.tables.table import folded

_WHOLE_NUMBER = re.compile(r"\+?(-?)0*(\d+?)(\.0*)?")
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"))
_ID_COLUMN = re.compile(r"(.*[ _.-])?id")


def as_ids(ids: Any) -> list[Any]:
    """One id or several, as plain Python values."""
    shape = getattr(ids, "shape", ())
    if isinstance(ids, Mapping) or shape[1:] not in ((), (1,)):
        found = f"a table of shape {shape}" if shape else "a mapping"
        raise InputError(f"expected one id, or a list or one column of them, but got {found}")
    if len(shape) == 2:  # iterating a DataFrame would give the names of its columns
        ids = np.asarray(ids, object)[:, 0]
    values = ids.tolist() if hasattr(ids, "tolist") else ids
    values = [values] if isinstance(values, str | bytes) or not isinstance(values, Iterable) else values
    plain = [value.item() if isinstance(value, np.generic) else value for value in values]
    if not set(map(type, plain)) <= {int, str}:
        for position, value in enumerate(plain):
            missing = value is None or (value == value) is not True
            if missing or isinstance(value, bool) or type(value).__hash__ is None:
                raise InputError(f"an id is a number or a string, but the one at {position} is {value!r}")
    return plain


def likeness(id_: Any) -> str:
    """What ids share when a person would take them for one: Ann and ann, or 7, 007 and 7.0."""
    text = str(id_)
    if text.isascii() and text.isdigit():
        return text.lstrip("0") or "0"
    text = folded(text if text.isascii() else text.translate(_INVISIBLE))
    number = _WHOLE_NUMBER.fullmatch(text)
    return number[1] + number[2] if number else text


def listing(values: Sequence[Any]) -> str:
    return ", ".join(map(repr, values[:5])) + (f" and {len(values) - 5} more" if len(values) > 5 else "")


def id_columns(names: Iterable[Any]) -> list[str]:
    """The columns whose names suggest that they hold ids."""
    return [name for name in map(str, names) if _ID_COLUMN.fullmatch(folded(name))]


def warn_if_numbers_mislead(X: Any) -> None:
    """For a fit without ids, on a DataFrame that names its rows in some other way."""
    index, named = getattr(X, "index", None), id_columns(getattr(X, "columns", ()))
    if hasattr(index, "equals") and not np.array_equal(np.asarray(index), np.arange(len(X))):
        other, remedy = "the index", "X.index"
    elif named:
        other, remedy = f"the column {named[0]!r}", f"X[{named[0]!r}]"
    else:
        return
    message = f"ids are row numbers from 0, not the values of {other}; to remove by those, pass ids={remedy}"
    warnings.warn(message, stacklevel=3)


def warn_of_lookalikes(lookalikes: Sequence[Any]) -> None:
    if lookalikes:
        message = f"the id {listing(lookalikes)} looks like one that was asked for, and remains"
        warnings.warn(message, stacklevel=3)


class Owners:
    """The id at each place of the rows, and the ids that were removed."""

    def __init__(
        self, ids: Iterable[Any], removed: Iterable[Any] = (), likeness: Callable[[Any], str] = likeness
    ) -> None:
        self.ids = list(ids)
        self.removed = set(removed)
        self.likeness = likeness

    @cached_property
    def rows(self) -> dict[Any, list[int]]:
        """The rows of each remaining id."""
        rows = collections.defaultdict(list)
        for row, id_ in enumerate(self.ids):
            rows[id_].append(row)
        return dict(rows)

    @cached_property
    def _alike(self) -> dict[str, list[Any]]:
        groups = collections.defaultdict(list)
        for id_ in self.rows:
            groups[self.likeness(id_)].append(id_)
        return groups

    def lookalikes(self, ids: Sequence[Any]) -> tuple[Any, ...]:
        """The other remaining ids that look like one of these."""
        asked = set(ids)
        similar = dict.fromkeys(other for id_ in ids for other in self._alike.get(self.likeness(id_), ()))
        return tuple(other for other in similar if other in self.rows and other not in asked)

    def remove(self, ids: Sequence[Any]) -> None:
        for id_ in ids:
            del self.rows[id_]
        self.removed.update(ids)

    def add(self, ids: Sequence[Any]) -> None:
        """Give the next places to these ids."""
        for id_ in ids:
            if id_ not in self.rows:
                self._alike[self.likeness(id_)].append(id_)
            self.rows.setdefault(id_, []).append(len(self.ids))
            self.ids.append(id_)
        self.removed.difference_update(ids)
