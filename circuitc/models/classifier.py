"""What the classifiers share: cross-entropy training of a function from one example to its logits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import circuitc as cc
from circuitc.ir.errors import InputError, ShapeError
from circuitc.ir.table import Table
from circuitc.models.weights import seeded_weights

Logits = Callable[[Any, Any], cc.Tensor]


def checked(features: Any, targets: Any, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Examples that each have `rank` axes, and their class numbers."""
    try:
        features, targets = np.asarray(features, np.float64), np.asarray(targets)
    except (TypeError, ValueError) as error:
        raise InputError(f"the features must be an array of numbers: {error}") from None
    if features.ndim != rank + 1 or targets.shape != features.shape[:1] or not features.size:
        raise ShapeError(
            f"expected features with {rank + 1} axes and one target for each row, "
            f"got shapes {features.shape} and {targets.shape}"
        )
    if targets.dtype.kind not in "biu" or targets.min() < 0:
        raise InputError("targets are class numbers from 0; numpy.unique(y, return_inverse=True) makes them")
    return features, targets.astype(np.int64)


def dense(generator: np.random.Generator, outputs: int, *inputs: int) -> dict[str, np.ndarray]:
    """A layer whose outputs start at the scale of its inputs."""
    return {
        "weight": generator.normal(0, np.prod(inputs) ** -0.5, (outputs, *inputs)),
        "bias": np.zeros(outputs),
    }


def learner(
    logits: Logits,
    draw: Callable[[np.random.Generator], Any],
    examples: tuple[np.ndarray, np.ndarray],
    seed: int,
    init: Any = None,
    optimizer: "cc.optim.Optimizer | None" = None,
    batches: "cc.Batches | None" = None,
    context: Mapping[str, Any] | None = None,
    **options: Any,
) -> "cc.Learner":
    names = [f"label is {label}" for label in range(examples[1].max() + 1)]
    return cc.Learner(
        seeded_weights(draw, seed, init),
        lambda params, example: cc.nn.cross_entropy(logits(params, example[0]), example[1]),
        examples,
        optimizer or cc.optim.SGD(cc.optim.linear_decay(0.05), momentum=0.8, weight_decay=1e-3),
        batches or cc.Batches(size=16, epochs=4, seed=0),
        context={"group_names": {"data.1": names}, **(context or {})},
        **options,
    )


@dataclass(frozen=True)
class _Loss:
    logits: Logits
    features: Table
    targets: Table
    mean: bool

    def __call__(self, params: Any) -> cc.Tensor:
        each = cc.vmap(lambda x, target: cc.nn.cross_entropy(self.logits(params, x), target))
        losses = each(self.features.array, self.targets.array)
        return losses.mean() if self.mean else losses


def loss_on(logits: Logits, rank: int, features: Any, targets: Any, mean: bool) -> _Loss:
    if np.ndim(targets) == 0:
        features, targets, mean = [features], [targets], True
    features, targets = checked(features, targets, rank)
    return _Loss(logits, Table(features), Table(targets), mean)
