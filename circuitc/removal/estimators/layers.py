"""The network of a private extractor: convolutions and then dense layers, each followed by tanh."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import circuitc as cc
from circuitc.checks import whole_number
from circuitc.ir.errors import InputError


@dataclasses.dataclass(frozen=True)
class Layers:
    image: tuple[int, ...] = ()  # height, width and channels
    convolutions: tuple[tuple[int, ...], ...] = ()  # the channels, size and stride of each
    hidden: tuple[int, ...] = ()

    @staticmethod
    def of(image_shape: Any, convolutions: Any, hidden: Any, features: int) -> "Layers":
        image = () if image_shape is None else _sizes("image_shape", image_shape)
        layers = Layers(
            (*image, 1) if len(image) == 2 else image,
            tuple(_sizes("convolutions", layer) for layer in convolutions),
            _sizes("hidden", hidden),
        )
        if not layers.convolutions and not layers.hidden:
            raise InputError("hidden needs at least one layer, unless there are convolutions")
        if any(len(layer) != 3 for layer in layers.convolutions):
            raise InputError(f"convolutions is a list of (channels, size, stride), got {convolutions!r}")
        if layers.convolutions and (len(layers.image) != 3 or math.prod(image) != features):
            raise InputError(
                f"image_shape must be a height, a width and perhaps channels, with the {features} "
                f"features of a row; got {image_shape!r}"
            )
        return layers

    def initial(
        self, features: int, classes: int, normal: Callable[[Sequence[int]], np.ndarray]
    ) -> list[Any]:
        """A matrix or kernel and then a bias, for each layer and for the scores."""
        shapes: list[tuple[int, ...]] = []
        image = self.image
        for channels, size, stride in self.convolutions:
            if size > min(image[:2]):
                raise InputError(
                    f"one of the convolutions has size {size}, but its input is only {image[:2]}"
                )
            shapes.append((channels, size, size, image[2]))
            image = (*((side - size) // stride + 1 for side in image[:2]), channels)
            features = math.prod(image)
        for width in (*self.hidden, classes):
            shapes.append((width, features))
            features = width
        pairs = [(normal(shape) / math.sqrt(math.prod(shape[1:])), np.zeros(shape[0])) for shape in shapes]
        return [part for pair in pairs for part in pair]

    def loss(self, weights: list[cc.Tensor], x: cc.Tensor, target: cc.Tensor) -> cc.Tensor:
        hidden = self._dense(weights, self._convolved(weights, x))
        return cc.nn.cross_entropy(cc.nn.linear(hidden, *weights[-2:]), target)

    def features(self, weights: list[np.ndarray], X: np.ndarray) -> np.ndarray:
        """The last hidden layer of each row."""
        if self.convolutions:
            kernels = weights[: 2 * len(self.convolutions)]
            circuit = cc.trace(self._convolved, weights=[part.shape for part in kernels], x=X.shape[1])
            X = cc.compile(circuit)(*kernels, X)
        return self._dense(weights, X)

    def _convolved(self, weights: list[cc.Tensor], x: cc.Tensor) -> cc.Tensor:
        if not self.convolutions:
            return x
        x = x.reshape(self.image)
        for kernel, bias, (_, _, stride) in zip(weights[::2], weights[1::2], self.convolutions):
            x = cc.tanh(cc.nn.conv2d(x, kernel, bias, stride))
        return x.ravel()

    def _dense(self, weights: list[Any], x: Any) -> Any:
        """Works on arrays and on traced values alike."""
        own = weights[2 * len(self.convolutions) : -2]
        for matrix, bias in zip(own[::2], own[1::2]):
            x = np.tanh(x @ matrix.T + bias)
        return x


def _sizes(name: str, sizes: Any) -> tuple[int, ...]:
    return tuple(whole_number(name, size, least=1) for size in np.atleast_1d(sizes).tolist())
