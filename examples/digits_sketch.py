"""Your own model: a minibatch perceptron on scikit-learn's digits, sketched and checked by retraining."""

import argparse
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import circuitc as cc

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true")
rows = 160 if parser.parse_args().quick else 1000

images, digits = load_digits(return_X_y=True)
images = images / 16 - 0.3
generator = np.random.default_rng(0)
initial = {"hidden": generator.normal(0, 1 / 8, (24, 64)), "out": generator.normal(0, 1 / 5, (10, 24))}


def loss(params: Any, example: Any) -> cc.Tensor:
    image, digit = example
    return cc.nn.cross_entropy(params["out"] @ cc.tanh(params["hidden"] @ image), digit)


learner = cc.Learner(
    initial,
    loss,
    (images[:rows], digits[:rows]),
    cc.optim.SGD(cc.optim.linear_decay(0.1), momentum=0.8, weight_decay=1e-3),
    cc.Batches(size=16, epochs=3, seed=0),
)
sketch = cc.sketch(learner)


def held_out_losses(params: Any) -> cc.Tensor:
    """Any circuit of the parameters will do, and it is chosen after the sketch is made."""
    return cc.vmap(lambda example: loss(params, example))((images[-20:], digits[-20:]))


for size in (10, 50):
    print(f"deleting {size} images: {sketch.validate(learner, held_out_losses, size)}")
