"""A small convolutional classifier of images (height, width, channels)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import circuitc as cc
from circuitc.checks import whole_number
from circuitc.ir.errors import ShapeError
from circuitc.models import classifier

KERNEL = 3


def learner(
    images: Any, targets: Any, channels: Sequence[int] = (8, 8), *, seed: int = 0, **options: Any
) -> "cc.Learner":
    """The training of 3×3 convolutions with GELU, of stride 2 after the first, and a linear head.

    Parameters
    ----------
    images : array of shape (rows, height, width, channels)
    targets : array of int
        Class numbers, from 0.
    channels : sequence of int
        The outputs of each convolution.
    seed : int
        Of the initial weights.
    **options
        `init` (see `load_weights`), `optimizer`, `batches`, and the keywords of `cc.Learner`.

    Returns
    -------
    cc.Learner

    Examples
    --------
    >>> from circuitc.models import convnet
    >>> convnet.learner(np.ones((3, 5, 5, 1)), [0, 1, 1]).steps
    4
    """
    images, targets = classifier.checked(images, targets, rank=3)
    _, height, width, depth = images.shape
    kernels = []
    for position, outputs in enumerate(channels):
        if min(height, width) < KERNEL:
            raise ShapeError(
                f"images of shape {images.shape[1:]} are too small for {len(channels)} convolutions"
            )
        kernels.append((whole_number("a layer's channels", outputs), KERNEL, KERNEL, depth))
        height, width = ((size - KERNEL) // _stride(position) + 1 for size in (height, width))
        depth = outputs
    head = int(targets.max()) + 1, height * width * depth

    def draw(generator: np.random.Generator) -> Any:
        layers = [classifier.dense(generator, *shape) for shape in kernels]
        return {"layers": layers, "head": classifier.dense(generator, *head)}

    return classifier.learner(logits, draw, (images, targets), seed, **options)


def _stride(position: int) -> int:
    return 2 if position else 1


def logits(params: Any, image: Any) -> cc.Tensor:
    """The model's score for each class.

    Parameters
    ----------
    params : pytree
        The model's parameters, as a measurement gets them.
    image : array of shape (height, width, channels)

    Returns
    -------
    cc.Tensor

    Examples
    --------
    >>> from circuitc.models import convnet
    >>> learner = convnet.learner(np.ones((3, 5, 5, 1)), [0, 1, 1])
    >>> learner.measurement(lambda params: convnet.logits(params, np.ones((5, 5, 1)))).outputs[0].shape
    (2,)
    """
    for position, layer in enumerate(params["layers"]):
        image = cc.nn.gelu(cc.nn.conv2d(image, layer["weight"], layer["bias"], _stride(position)))
    return cc.nn.linear(cc.reshape(image, -1), **params["head"])


def loss_on(images: Any, targets: Any, mean: bool = False) -> Callable[..., cc.Tensor]:
    """A measurement: the trained model's cross-entropy.

    Parameters
    ----------
    images, targets : array
        One example and its class, or several.
    mean : bool
        For several examples, whether to give the mean in place of each one's loss.

    Returns
    -------
    callable

    Examples
    --------
    >>> from circuitc.models import convnet
    >>> images, targets = np.ones((3, 5, 5, 1)), [0, 1, 1]
    >>> convnet.learner(images, targets).retrain(convnet.loss_on(images, targets)).shape
    (3,)
    """
    return classifier.loss_on(logits, 3, images, targets, mean)
