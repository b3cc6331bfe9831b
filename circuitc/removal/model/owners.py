"""Ids: reading them, and knowing which rows each one owns."""

import collections
import itertools
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from circuitc.ir.errors import InputError
from circuitc.ir.lazy import cached_property
from circuitc.tables.table import folded

_WHOLE_NUMBER = re.compile(r"\+?(-?)0*(\d+?)(\.0*)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,. '’])\d{3}(\1\d{3})*(?=([.,]0+)?$)")
_COMMA_OR_EXPONENT = re.compile(r"\d+,0+|\d(\.\d+e\+?|e\+)\d\d?")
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
        kind = getattr(ids, "dtype", None)
        exact = 2 ** (np.finfo(kind if kind in (np.float16, np.float32) else np.float64).nmant + 1)
        for position, value in enumerate(plain):
            missing = value is None or (value == value) is not True
            if missing or isinstance(value, bool) or type(value).__hash__ is None:
                raise InputError(f"an id is a number or a string, but the one at {position} is {value!r}")
            if isinstance(value, float) and abs(value) >= exact:
                raise InputError(
                    f"the id {value!r} is a float too large to keep all its digits; give it as text"
                )
    return plain


def likeness(id_: Any) -> str:
    """What ids share when a person would take them for one: Ann and ann, or 1005, 01005, 1005.0 and 1,005."""
    text = first_likeness(id_)
    if text.isalnum():
        return text
    if text.startswith("'"):  # which keeps a spreadsheet from reading a number
        text = first_likeness(text.lstrip("'"))
    if grouped := _GROUPED.match(text):
        return grouped[0].replace(grouped[1], "")
    if _COMMA_OR_EXPONENT.fullmatch(text) and (number := Decimal(text.replace(",", "."))) == int(number):
        return str(int(number))
    return text


def first_likeness(id_: Any) -> str:
    """The rule without thousands, commas and exponents. The hashed ids of older stores depend on it."""
    text = str(id_)
    if text.isascii() and text.isalnum():
        return text.lstrip("0") or "0" if text.isdigit() else text.lower()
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


def warn_of_confusable(pairs: Sequence[tuple[Any, Any]]) -> None:
    if pairs:
        more = f", and so may {len(pairs) - 1} more pairs" if len(pairs) > 1 else ""
        warnings.warn(
            f"the ids {pairs[0][0]!r} and {pairs[0][1]!r} may be one person{more}; they are kept apart, "
            "so a request must name both",
            stacklevel=3,
        )


class Request(NamedTuple):
    """The ids of a deletion request, by what becomes of them. The fields are a receipt's."""

    ids: tuple[Any, ...]
    already_removed: tuple[Any, ...]
    unknown: tuple[Any, ...]
    remembered: tuple[Any, ...]
    lookalikes: tuple[Any, ...]


class Owners:
    """The id at each place of the rows, and the ids that were removed.

    `likeness` is the one rule for when two ids may be one person. Rows are found by comparing an array of
    hashes, which is built in a small part of the time and memory that a dict of a million ids would take.
    """

    def __init__(
        self, ids: Iterable[Any], removed: Iterable[Any] = (), likeness: Callable[[Any], str] = likeness
    ) -> None:
        self.ids = list(ids)
        self.alive = np.ones(len(self.ids), bool)
        self.removed = set(removed)
        self.likeness = likeness

    @cached_property
    def _hashes(self) -> np.ndarray:
        return _hashed(self.ids)

    @cached_property
    def _likeness_hashes(self) -> np.ndarray:
        return _hashed(map(self.likeness, self.ids))

    @cached_property
    def _removed_by_likeness(self) -> dict[str, set[Any]]:
        groups = collections.defaultdict(set)
        for id_ in self.removed:
            groups[self.likeness(id_)].add(id_)
        return groups

    def remaining(self) -> list[Any]:
        return list(dict.fromkeys(itertools.compress(self.ids, self.alive)))

    def rows(self, ids: Iterable[Any]) -> dict[Any, list[int]]:
        """The rows of those of the ids that have any."""
        wanted, rows = set(ids), collections.defaultdict(list)
        for row in self._candidates(self._hashes, wanted):
            if self.ids[row] in wanted:
                rows[self.ids[row]].append(row)
        return dict(rows)

    def groups(self, ids: Sequence[Any]) -> list[np.ndarray]:
        """The rows of each id, all of which must have some."""
        rows = self.rows(ids)
        if unknown := [id_ for id_ in ids if id_ not in rows]:
            raise self._unknown(unknown)
        return [np.array(rows[id_]) for id_ in ids]

    def lookalikes(self, ids: Iterable[Any]) -> tuple[Any, ...]:
        """The other remaining ids that look like one of these."""
        asked = set(ids)
        likenesses = set(map(self.likeness, asked))
        near = dict.fromkeys(self.ids[row] for row in self._candidates(self._likeness_hashes, likenesses))
        return tuple(id_ for id_ in near if id_ not in asked and self.likeness(id_) in likenesses)

    def removed_like(self, id_: Any) -> list[Any]:
        """The removed ids that may be this person's."""
        if id_ in self.removed:
            return [id_]
        return sorted(self._removed_by_likeness.get(self.likeness(id_), ()), key=str) if self.removed else []

    def returning(self, ids: Iterable[Any]) -> list[Any]:
        """Those that would bring a removed person back. An id that has rows already is someone else's."""
        suspects = [id_ for id_ in dict.fromkeys(ids) if self.removed_like(id_)]
        present = self.rows(suspects) if suspects else {}
        return [id_ for id_ in suspects if id_ not in present]

    def refuse_returning(self, ids: Iterable[Any]) -> None:
        if returning := self.returning(ids):
            others = [like for id_ in returning[:5] for like in self.removed_like(id_) if like != id_]
            spelling = f" (as {listing(others)})" if others else ""
            raise InputError(
                f"the id {listing(returning)} was removed{spelling}; leave such rows out (--skip-removed), "
                "or take them back with allow_removed (--allow-removed); nothing was changed"
            )

    def confusable(self, first: int = 0) -> list[tuple[Any, Any]]:
        """Pairs of remaining ids that may be one person, of which one is new from this place on."""
        hashes = self._likeness_hashes
        places = np.flatnonzero(self.alive & np.isin(hashes, hashes[first:]) if first else self.alive)
        places = places[np.argsort(hashes[places], kind="stable")]
        # Each place is paired with the earliest that has its likeness.
        earliest = places[np.searchsorted(hashes[places], hashes[places])]
        differing = (places >= first) & (self._hashes[places] != self._hashes[earliest])
        pairs = ((self.ids[a], self.ids[b]) for a, b in zip(earliest[differing], places[differing]))
        return [(a, b) for a, b in dict.fromkeys(pairs) if self.likeness(a) == self.likeness(b)]

    def request(self, ids: Any, skip_unknown: bool = False, remember: bool = False) -> Request:
        asked = list(dict.fromkeys(as_ids(ids)))
        rows = self.rows(asked)
        absent = tuple(id_ for id_ in asked if id_ not in rows and id_ not in self.removed)
        # One that looks like a remaining id is more likely a misspelling than a person who is yet to come.
        near = set(map(self.likeness, self.lookalikes(asked))) if absent and remember else set()
        remembered = tuple(id_ for id_ in absent if remember and self.likeness(id_) not in near)
        unknown = tuple(id_ for id_ in absent if not remember or self.likeness(id_) in near)
        if unknown and not skip_unknown:
            raise self._unknown(unknown)
        return Request(
            tuple(id_ for id_ in asked if id_ in rows),
            tuple(id_ for id_ in asked if id_ in self.removed),
            unknown,
            remembered,
            self.lookalikes(asked),
        )

    def mark_removed(self, ids: Sequence[Any]) -> None:
        self.removed.update(ids)
        for id_ in ids:
            self._removed_by_likeness[self.likeness(id_)].add(id_)

    def add(self, ids: Sequence[Any]) -> None:
        """Give the next places to these ids."""
        self._hashes = np.concatenate([self._hashes, _hashed(ids)])
        self._likeness_hashes = np.concatenate([self._likeness_hashes, _hashed(map(self.likeness, ids))])
        self.alive = np.concatenate([self.alive, np.ones(len(ids), bool)])
        self.ids.extend(ids)
        for id_ in self.removed.intersection(ids):
            self._removed_by_likeness[self.likeness(id_)].discard(id_)
            self.removed.discard(id_)

    def _candidates(self, hashes: np.ndarray, values: set[Any]) -> list[int]:
        wanted = _hashed(values)
        found = np.flatnonzero(hashes == wanted[0] if len(wanted) == 1 else np.isin(hashes, wanted))
        return found[self.alive[found]].tolist()

    def _unknown(self, ids: Sequence[Any]) -> InputError:
        hint = ""
        if similar := self.lookalikes(ids):
            hint = f", though {listing(similar)} looks alike"
        elif gone := [like for id_ in ids for like in self.removed_like(id_) if like != id_]:
            hint = f", though {listing(gone)}, which was removed, looks alike"
        return InputError(f"no remaining row has the id {listing(ids)}{hint}; nothing was changed")


def _hashed(values: Iterable[Any]) -> np.ndarray:
    return np.fromiter(map(hash, values), np.int64)
