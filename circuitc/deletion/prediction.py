"""The answer to "what would deleting this do?", whichever route gave it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


class UnreliablePrediction(UserWarning):
    """A prediction should not be trusted as it stands.

    Parameters
    ----------
    message : str
        Why not, and what to do.

    Examples
    --------
    >>> import warnings
    >>> from circuitc.deletion import UnreliablePrediction
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", UnreliablePrediction)
    """


@dataclass(frozen=True)
class Prediction:
    """What a deletion would do. Numbers are floats for a scalar measurement, and else arrays of its shape.

    Parameters
    ----------
    before, after, change
        The measurement with all the data, without the deleted units, and the difference.
    stderr
        Sampling noise alone, from random directions or from seeds.
    terms : numpy.ndarray
        The Taylor terms on its first axis, from order 0. They add up to `after`.
    interval : tuple
        An estimated 95% interval for the retrained value. It is infinite where nothing vouches for it.
    method : str
        The route that gave the prediction.
    warnings : tuple of str
        Reasons not to trust it.

    Examples
    --------
    >>> learner = cc.Learner(0.0, lambda m, x: (m - x) ** 2 / 2, np.array([4.0, 8.0]), cc.optim.SGD(0.5))
    >>> learner.predict(lambda m: m, [0], method="retrain").change
    -1.0
    """

    before: Any
    after: Any
    change: Any
    stderr: Any
    terms: np.ndarray
    interval: tuple[Any, Any]
    method: str
    warnings: tuple[str, ...] = ()

    def __str__(self) -> str:
        def text(value: Any) -> str:
            return np.array2string(np.asarray(value), formatter={"float": "{:.6g}".format})

        low, high = map(text, self.interval)
        summary = f"{text(self.before)} → {text(self.after)} (95% interval {low} to {high}; {self.method})"
        return "\n".join([summary, *(f"warning: {warning}" for warning in self.warnings)])


def assemble(
    terms: np.ndarray, stderr: np.ndarray, reach: np.ndarray, method: str, cautions: Sequence[str]
) -> Prediction:
    """A prediction from its terms, standard error and the half-width of its interval."""
    for caution in cautions:
        warnings.warn(caution, UnreliablePrediction, stacklevel=4)
    change = terms[1:].sum(axis=0)
    end = terms[0] + change
    values = [terms[0], end, change, stderr, end - reach, end + reach]
    before, after, change, error, low, high = (value if value.ndim else float(value) for value in values)
    return Prediction(before, after, change, error, terms, (low, high), method, tuple(cautions))
