"""The losses of the ready-made models. They reach the certifier as any other loss does."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from circuitc import nn
from circuitc.checks import whole_number
from circuitc.dsl.functions import sqrt
from circuitc.dsl.tensor import Tensor
from circuitc.dsl.tracing import name_of, trace
from circuitc.ir.circuit import Circuit
from circuitc.ir.passes import certify as certifier

Loss = Circuit | Callable[[Tensor, Tensor], Any]

# Guo et al.'s Lipschitz constant for the logistic ℓ″. Any value from M up is valid.
PAPER_GAMMA = 0.25


def logistic(score: Tensor, label: Tensor) -> Tensor:
    return nn.softplus(-label * score)


def squared(score: Tensor, label: Tensor) -> Tensor:
    return (score - label) ** 2


def pseudo_huber(score: Tensor, label: Tensor) -> Tensor:
    return sqrt(1 + (score - label) ** 2) - 1


def cross_entropy(scores: Tensor, target: Tensor) -> Tensor:
    return -(target * nn.log_softmax(scores)).sum()


@dataclass(frozen=True)
class Softmax:
    """The multinomial loss, proved convex, with the constants that its rounding needs.

    If no score moves by more than δ/2, a probability p moves by at most δ·(p + δ/4). So it obeys the bound
    of a loss of one score whose M is 1/4.
    """

    convexity: certifier.Convexity
    M = 0.25
    shift = 0.0
    labels = (0.0, 1.0)
    exact = False


# A loss of one score gives each head a problem of its own. A softmax couples the heads.
ProvedLoss = certifier.Certificate | Softmax


@functools.lru_cache(maxsize=16)
def for_classes(classes: int, multi_class: str) -> ProvedLoss:
    """The loss of logistic regression. Two classes need only one score."""
    if multi_class == "multinomial" and classes > 2:
        return Softmax(certify_multiclass(cross_entropy, classes))
    return certify(logistic)


def probabilities(scores: np.ndarray, multi_class: str = "ovr") -> np.ndarray:
    """Each class's probability. One head stands for two classes."""
    if scores.shape[1] == 1:
        logs = -np.logaddexp(0, np.hstack([scores, -scores]))
    else:
        logs = scores if multi_class == "multinomial" else -np.logaddexp(0, -scores)
    shares = np.exp(logs - logs.max(axis=1, keepdims=True))
    return shares / shares.sum(axis=1, keepdims=True)


def certify(loss: Loss, labels: Iterable[float] | None = (-1, 1)) -> certifier.Certificate:
    """Prove that ℓ(score, label) is smooth and convex for all scores, and find its constants.

    A loss that is not convex, or is beyond the method, raises `CertificationError`.

    Parameters
    ----------
    loss
        A circuit of two scalars, or a function to trace.
    labels
        The labels to prove it for. None stands for all real numbers.

    Returns
    -------
    Certificate
        Bounds on the loss's derivatives, and circuits for them.

    Examples
    --------
    >>> round(cc.removal.certify(lambda score, label: cc.nn.softplus(-label * score)).M, 6)
    0.096225
    """
    return certifier.certify(_traced(loss, ()), labels)


def certify_multiclass(loss: Loss, classes: int) -> certifier.Convexity:
    """Prove by rules of composition that ℓ(scores, target) is smooth and convex in a vector of scores.

    Where no rule fits, `CertificationError` names the line.

    Parameters
    ----------
    loss
        A circuit, or a function to trace. The target has an entry for each class, and none is negative.
    classes
        The number of scores.

    Returns
    -------
    Convexity
        The loss and a circuit for its gradient.

    Examples
    --------
    >>> proof = cc.removal.certify_multiclass(lambda s, t: cc.log(cc.exp(s).sum()) - t @ s, classes=3)
    >>> proof.gradient.outputs[1].shape
    (3,)
    """
    return certifier.prove_convex(_traced(loss, (whole_number("classes", classes, least=1),)))


def _traced(loss: Loss, shape: tuple[int, ...]) -> Circuit:
    if not callable(loss):
        return loss
    traced = trace(lambda score, label: loss(score, label), score=shape, label=shape)
    return Circuit(traced.inputs, traced.outputs, name_of(loss))
