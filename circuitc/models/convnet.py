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
    """3×3 convolutions with GELU, of stride 2 after the first, then a linear head. See `mlp.learner`."""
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
    for position, layer in enumerate(params["layers"]):
        image = cc.nn.gelu(cc.nn.conv2d(image, layer["weight"], layer["bias"], _stride(position)))
    return cc.nn.linear(cc.reshape(image, -1), **params["head"])


def loss_on(images: Any, targets: Any, mean: bool = False) -> Callable[..., cc.Tensor]:
    """A measurement: the cross-entropy of one image, or of each of several, or their `mean`."""
    return classifier.loss_on(logits, 3, images, targets, mean)
