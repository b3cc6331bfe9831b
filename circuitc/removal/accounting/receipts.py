"""What a request reports."""

import dataclasses
from datetime import datetime
from typing import Any, NamedTuple

from circuitc.ir.errors import InputError


class Bounds(NamedTuple):
    """What one removal can add to the residual, by each of three bounds."""

    worst_case: float  # for comparison only: with noise it holds only with high probability
    corollary: float
    taylor: float


@dataclasses.dataclass(frozen=True)
class Receipt:
    """The certificate of one release. It is private: hand a person what `for_owner` gives.

    Parameters
    ----------
    time
        When the request was carried out.
    ids, rows
        The ids that this request removed, and the number of their rows.
    already_removed
        The ids that it named, and that an earlier request removed.
    total_rows
        The number of rows removed so far.
    spent, budget
        The residual on the remaining rows is at most `spent`, which is at most `budget`.
    epsilon, delta
        The guarantee.
    noise_scale
        The standard deviation of each coordinate of the noise.
    retrained
        Whether the model was trained again from its rows.
    seeded
        Whether the noise came from the caller, so that whoever knows it can take it off.
    bounds
        In `paper` accounting, what this request can add to the residual.
    added, added_rows
        The ids that this request gave rows to, and the number of those rows.
    unknown
        The ids that it skipped, because no row ever had them.
    lookalikes
        Remaining ids that differ from one that it named only in case, spacing or how a number is written.
    caveats
        Sentences on what the guarantee leaves out.
    dry_run
        Whether the request was only tried, so that nothing changed.
    remembered
        The ids that it named before any row had them. Their rows are refused when they come.
    skipped
        The ids whose rows it did not add, because they had been removed.
    replaced_rows
        The number of rows that an update replaced.

    Examples
    --------
    >>> model = cc.removal.CertifiedLogisticRegression().fit(np.eye(4), [0, 0, 1, 1], ids=list("abcd"))
    >>> receipt = model.remove("a")
    >>> receipt.ids, receipt.rows, receipt.spent <= receipt.budget
    (('a',), 1, True)
    """

    time: datetime
    ids: tuple[Any, ...]
    already_removed: tuple[Any, ...]
    rows: int
    total_rows: int
    spent: float
    budget: float
    epsilon: float
    delta: float
    noise_scale: float
    retrained: bool
    seeded: bool
    bounds: Bounds | None = None
    added: tuple[Any, ...] = ()
    added_rows: int = 0
    unknown: tuple[Any, ...] = ()
    lookalikes: tuple[Any, ...] = ()
    caveats: tuple[str, ...] = ()
    dry_run: bool = False
    remembered: tuple[Any, ...] = ()
    skipped: tuple[Any, ...] = ()
    replaced_rows: int = 0

    def as_json(self) -> dict[str, Any]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        fields = {name: list(value) if type(value) is tuple else value for name, value in fields.items()}
        return {**fields, "time": self.time.isoformat(), "bounds": self.bounds and self.bounds._asdict()}

    def for_owner(self, id_: Any) -> dict[str, Any]:
        """What may be handed to the person with this id: it tells nothing of any row, or of anyone else."""
        if id_ not in (*self.ids, *self.remembered) or self.dry_run:
            raise InputError(f"this request did not remove {id_!r}")
        return owner_receipt(id_, self.as_json(), id_ in self.remembered)


def owner_receipt(id_: Any, receipt: dict[str, Any], remembered: bool) -> dict[str, Any]:
    epsilon, delta = receipt["epsilon"], receipt["delta"]
    likeness = f"({epsilon:g}, {delta:g})-indistinguishable from" if epsilon else "the same as"
    statement = (
        f"The rows with this id were removed. The model released since then is {likeness} one that was "
        "trained without them. Earlier releases and other copies of the data are not covered."
    )
    if remembered:
        statement = "No row had this id. The request is remembered, and rows with this id will be refused."
    caveats = list(receipt.get("caveats", ()))
    if receipt["seeded"]:
        caveats.append("The noise was seeded, so the guarantee fails against whoever knows the seed.")
    public = {name: receipt[name] for name in ("time", "epsilon", "delta", "seeded")}
    return {"id": id_, **public, "statement": statement, "caveats": caveats}
