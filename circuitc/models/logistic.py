"""Multinomial logistic regression, trained by gradient steps: a perceptron with no hidden layer."""

from typing import Any

import circuitc as cc
from circuitc.models import mlp
from circuitc.models.mlp import logits, loss_on

__all__ = ["learner", "logits", "loss_on"]


def learner(features: Any, targets: Any, **options: Any) -> "cc.Learner":
    """The training of a linear classifier by cross-entropy.

    Parameters
    ----------
    features : array of shape (rows, features)
    targets : array of int
        Class numbers, from 0.
    **options
        Those of `mlp.learner`.

    Returns
    -------
    cc.Learner

    Examples
    --------
    >>> from circuitc.models import logistic
    >>> len(logistic.learner(np.eye(3), [0, 1, 1]).train()["layers"])
    1
    """
    return mlp.learner(features, targets, (), **options)
