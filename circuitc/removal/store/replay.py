"""Which of another store's removals a restored backup has yet to make."""

import json
import os
import warnings
from pathlib import Path
from typing import Any

from circuitc.ir.errors import FormatError, InputError
from circuitc.removal.model.owners import Owners, Request
from circuitc.removal.store import ledger
from circuitc.removal.store.description import Description
from circuitc.removal.store.pseudonyms import Pseudonyms, have_one_key, matched
from circuitc.tables.decoding import decode

Receipts = list[dict[str, Any]]


def saved_receipts(path: str | os.PathLike[str], own: Receipts, key: str) -> Receipts:
    """What `status --receipts --json` printed, for this store or for a later state of it."""
    try:
        receipts = json.loads(decode(Path(path).read_bytes(), str(path)))
        related = receipts[0]["hash"] == own[0]["hash"]
    except (ValueError, LookupError, TypeError):
        raise FormatError(f"{path} is neither a store nor what `status --receipts --json` prints") from None
    if not related:
        raise InputError(f"the receipts in {path} are of another fit; replay from that store itself")
    if number := ledger.first_broken(receipts, key):
        raise FormatError(f"{path} is damaged: the chain of receipts breaks at number {number}")
    return receipts


def pending(own: Receipts, theirs: Receipts) -> list[str]:
    """The ids that were removed there since the two parted, or since the last replay.

    One that was later taken back is among them, since a backup holds the rows that were removed.
    """
    known = {receipt[name] for receipt in own for name in ("hash", "replayed") if name in receipt}
    start = max((number for number, receipt in enumerate(theirs, 1) if receipt["hash"] in known), default=0)
    if others := sum(receipt["event"] in ("add", "update") for receipt in theirs[start:]):
        message = f"{others} later requests added or updated rows; receipts hold no rows, so send those again"
        warnings.warn(message, stacklevel=3)
    return [id_ for receipt in theirs[start:] for id_ in ledger.requested(receipt)]


def translated(
    ids: list[str], theirs: Description, own: Description, owners: Owners, id_key: bytes | None
) -> list[str]:
    """Another store's ids, as this one keeps them."""
    if theirs.key != own.key and (theirs.numbered or own.numbered):
        raise InputError(
            "these stores come from different fits, so their row numbers may be different people's"
        )
    if theirs.hashing == own.hashing:
        return ids
    if theirs.hashing and own.hashing and have_one_key(theirs.hashing, own.hashing):
        return matched(ids, [*owners.removed, *owners.remaining()])
    if theirs.hashing is not None:
        raise InputError(
            "the other store hashes its ids with another key, so they cannot be matched with these"
        )
    return Pseudonyms(ids, own.hashing, id_key).stored


def request(owners: Owners, ids: list[str]) -> Request:
    """Ids without rows here are remembered, even those that look like a remaining one, as they are there."""
    found = owners.request(ids, skip_unknown=True)
    return found._replace(remembered=found.unknown, unknown=())
