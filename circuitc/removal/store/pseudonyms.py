"""Ids as a store keeps them: as they are, or only as keyed hashes."""

import contextlib
import dataclasses
import hmac
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from circuitc.ir.errors import InputError
from circuitc.ir.lazy import cached_property
from circuitc.removal.accounting.receipts import Receipt
from circuitc.removal.model.owners import as_ids, first_likeness, likeness, warn_of_confusable
from circuitc.tables.table import is_rounded

_KEY_BYTES = 16
_LIKENESSES = {"1": first_likeness, "2": likeness}  # a hash cannot follow a later rule
_HASH = re.compile("'([0-9a-f]{16}-[0-9a-f]{32})'")


def new_hashing(key: bytes | None) -> dict[str, str]:
    """A key to keep in the store; or for a key that is kept elsewhere, the means to recognise it."""
    if key is None:
        return {"key": secrets.token_hex(_KEY_BYTES), "likeness": "2"}
    if not isinstance(key, bytes) or len(key) < _KEY_BYTES:
        raise InputError(f"the key for ids must be at least {_KEY_BYTES} random bytes")
    return {"check": _digest(key, "check"), "likeness": "2"}


def have_one_key(first: dict[str, str], second: dict[str, str]) -> bool:
    return all(first.get(name) == second.get(name) for name in ("key", "check"))


def matched(hashes: Iterable[str], known: Iterable[str]) -> list[str]:
    """Hashes under one key as a store with another rule of likeness has them. The second halves are alike."""
    own = {stored.partition("-")[2]: stored for stored in known}
    return [own.get(stored.partition("-")[2], stored) for stored in hashes]


def _digest(key: bytes, text: str) -> str:
    return hmac.digest(key, text.encode(errors="surrogatepass"), "sha256")[:16].hex()


class Pseudonyms:
    """The stored names of one request's ids. A hash starts with that of its id's likeness."""

    def __init__(self, ids: Any, hashing: dict[str, str] | None, key: bytes | None) -> None:
        given = list(map(str, as_ids(ids)))
        if hashing is None:
            self.stored = given
        else:
            secret, like = _key(hashing, key), _LIKENESSES[hashing.get("likeness", "1")]
            self.stored = [
                f"{_digest(secret, f'like {like(i)}')[:16]}-{_digest(secret, f'id {i}')}" for i in given
            ]
        self._hashed = [] if hashing is None else given

    @cached_property
    def _given(self) -> dict[str, str]:
        return dict(zip(self.stored, self._hashed))

    def given(self, stored: str) -> str:
        """An id of this request as it was given. The hash of any other cannot be undone."""
        return self._given.get(stored, stored)

    def require_whole(self, stored: Iterable[str]) -> None:
        """For ids that are new to the store. One that has lost digits may be anyone's."""
        for id_ in map(self.given, stored) if self._hashed else stored:
            if "+" in id_ and is_rounded(id_):
                raise InputError(f"the id {id_} has lost its last digits; export the ids again, as text")

    def warn_of_confusable(self, pairs: Sequence[tuple[str, str]]) -> None:
        warn_of_confusable([(self.given(first), self.given(second)) for first, second in pairs])

    def as_given(self, receipt: Receipt) -> Receipt:
        def given(stored: Sequence[str]) -> Any:
            return tuple(map(self.given, stored))

        lists = ("ids", "already_removed", "added", "unknown", "remembered", "skipped")
        return dataclasses.replace(receipt, **{name: given(getattr(receipt, name)) for name in lists})

    @contextlib.contextmanager
    def in_errors(self) -> Iterator[None]:
        """Messages name the ids as they were given."""
        try:
            yield
        except InputError as error:
            if self._hashed and isinstance(error.args[0], str):
                error.args = (_HASH.sub(lambda found: repr(self.given(found[1])), error.args[0]),)
            raise


def stored_likeness(hashing: dict[str, str] | None) -> Callable[[str], str]:
    return likeness if hashing is None else lambda stored: stored.partition("-")[0]


def _key(hashing: dict[str, str], given: bytes | None) -> bytes:
    if "key" in hashing:
        return bytes.fromhex(hashing["key"])
    if given is None:
        raise InputError(
            "this store hashes its ids with a key that it does not hold; give id_key (--key-file)"
        )
    if _digest(given, "check") != hashing["check"]:
        raise InputError("that is not the key with which this store hashes its ids")
    return given
