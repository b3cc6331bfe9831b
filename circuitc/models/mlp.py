"""A multilayer perceptron with GELU gates, as a classifier."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import circuitc as cc
from circuitc.checks import whole_number
from circuitc.models import classifier


def learner(
    features: Any, targets: Any, hidden: Sequence[int] = (32,), *, seed: int = 0, **options: Any
) -> "cc.Learner":
    """`targets` are class numbers. `options` are `init` (see `load_weights`) and those of `cc.Learner`."""
    features, targets = classifier.checked(features, targets, rank=1)
    widths = [
        features.shape[1],
        *(whole_number("a layer's width", n) for n in hidden),
        int(targets.max()) + 1,
    ]

    def draw(generator: np.random.Generator) -> Any:
        pairs = itertools.pairwise(widths)
        return {"layers": [classifier.dense(generator, outputs, inputs) for inputs, outputs in pairs]}

    return classifier.learner(logits, draw, (features, targets), seed, **options)


def logits(params: Any, x: Any) -> cc.Tensor:
    *hidden, last = params["layers"]
    for layer in hidden:
        x = cc.nn.gelu(cc.nn.linear(x, **layer))
    return cc.nn.linear(x, **last)


def loss_on(features: Any, targets: Any, mean: bool = False) -> Callable[..., cc.Tensor]:
    """A measurement: the cross-entropy of one example, or of each of several, or their `mean`."""
    return classifier.loss_on(logits, 1, features, targets, mean)
