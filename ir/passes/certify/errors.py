"""The certifier's refusals."""

from typing import Any

from circuitc.ir.errors import InputError


class CertificationError(InputError):
    """A loss lacks a property that certified removal needs, or the property could not be proved.

    Parameters
    ----------
    *args
        The message.

    Examples
    --------
    >>> try:
    ...     cc.removal.certify(lambda score, label: cc.exp(-label * score))
    ... except cc.removal.CertificationError as refusal:
    ...     "unbounded" in str(refusal)
    True
    """


class NotConvexError(CertificationError):
    """The loss's second derivative is negative somewhere.

    Parameters
    ----------
    score, label
        A point at which it is negative.

    Examples
    --------
    >>> try:
    ...     cc.removal.certify(lambda score, label: -score * score)
    ... except cc.removal.NotConvexError as refusal:
    ...     refusal.label
    -1.0
    """

    def __init__(self, score: float, label: float) -> None:
        super().__init__(f"the loss is not convex: ℓ″ < 0 at score {score!r}, label {label!r}")
        self.score = score
        self.label = label

    def __reduce__(self) -> tuple[Any, ...]:
        return NotConvexError, (self.score, self.label)


class UnprovedError(CertificationError):
    """The method does not reach this loss, which may be convex all the same."""
