"""What a removal reports."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple


class Bounds(NamedTuple):
    """What one removal can add to the residual, by each of three bounds."""

    worst_case: float  # for comparison only: with noise it holds only with high probability
    corollary: float
    taylor: float


@dataclass(frozen=True)
class Receipt:
    """The certificate of one release. `spent` and `bounds` depend on the removed rows: keep them private."""

    time: datetime
    ids: tuple[Any, ...]  # removed by this request
    already_removed: tuple[Any, ...]  # named by this request, and removed by an earlier one
    rows: int  # removed by this request
    total_rows: int  # removed so far
    spent: float  # at least the residual ‖∇L‖₂ on the remaining rows
    budget: float  # at least `spent`
    epsilon: float
    delta: float
    noise_scale: float  # the standard deviation of each coordinate of the noise
    retrained: bool
    seeded: bool  # the noise came from the caller, so whoever knows it can take it off
    bounds: Bounds | None = None  # in `paper` accounting

    def as_json(self) -> dict[str, Any]:
        fields = {name: list(value) if type(value) is tuple else value for name, value in vars(self).items()}
        return {**fields, "time": self.time.isoformat(), "bounds": self.bounds and self.bounds._asdict()}
