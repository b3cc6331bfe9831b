"""Multinomial logistic regression, trained by gradient steps: a perceptron with no hidden layer."""

from typing import Any

import circuitc as cc
from circuitc.models import mlp
from circuitc.models.mlp import logits, loss_on

__all__ = ["learner", "logits", "loss_on"]


def learner(features: Any, targets: Any, **options: Any) -> "cc.Learner":
    """`options` are those of `mlp.learner`."""
    return mlp.learner(features, targets, (), **options)
