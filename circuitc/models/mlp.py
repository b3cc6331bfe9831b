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
    """The training of a perceptron by cross-entropy: by default 4 epochs of SGD in batches of 16.

    Parameters
    ----------
    features : array of shape (rows, features)
    targets : array of int
        Class numbers, from 0.
    hidden : sequence of int
        The widths of the hidden layers.
    seed : int
        Of the initial weights.
    **options
        `init` (see `load_weights`), `optimizer`, `batches`, and the keywords of `cc.Learner`.

    Returns
    -------
    cc.Learner

    Examples
    --------
    >>> from circuitc.models import mlp
    >>> mlp.learner(np.eye(3), [0, 1, 1], hidden=[5]).train()["layers"][0]["weight"].shape
    (5, 3)
    """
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
    """The model's score for each class.

    Parameters
    ----------
    params : pytree
        The model's parameters, as a measurement gets them.
    x : array
        One example's features.

    Returns
    -------
    cc.Tensor

    Examples
    --------
    >>> from circuitc.models import mlp
    >>> mlp.learner(np.eye(3), [0, 1, 1]).retrain(lambda params: mlp.logits(params, np.ones(3))).shape
    (2,)
    """
    *hidden, last = params["layers"]
    for layer in hidden:
        x = cc.nn.gelu(cc.nn.linear(x, **layer))
    return cc.nn.linear(x, **last)


def loss_on(features: Any, targets: Any, mean: bool = False) -> Callable[..., cc.Tensor]:
    """A measurement: the trained model's cross-entropy.

    Parameters
    ----------
    features, targets : array
        One example and its class, or several.
    mean : bool
        For several examples, whether to give the mean in place of each one's loss.

    Returns
    -------
    callable

    Examples
    --------
    >>> from circuitc.models import mlp
    >>> features, targets = np.eye(3), [0, 1, 1]
    >>> mlp.learner(features, targets).retrain(mlp.loss_on(features, targets)).shape
    (3,)
    """
    return classifier.loss_on(logits, 1, features, targets, mean)
