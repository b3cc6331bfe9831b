"""The losses of the ready-made models. They reach the certifier as any other loss does."""

from collections.abc import Callable, Iterable
from typing import Any

from circuitc import nn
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


def certify(loss: Loss, labels: Iterable[float] | None = (-1, 1)) -> certifier.Certificate:
    """Prove that ℓ(score, label) is smooth and convex for all scores, and find its constants.

    `loss` is a circuit, or a function to trace. `labels=None` stands for all real labels. A loss that is not
    convex, or is beyond the method, raises `CertificationError`.
    """
    if callable(loss):
        function = loss
        traced = trace(lambda score, label: function(score, label), score=(), label=())
        loss = Circuit(traced.inputs, traced.outputs, name_of(function))
    return certifier.certify(loss, labels)
