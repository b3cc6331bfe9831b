"""Train a digits classifier, turn it into + and × alone, and run it in floats and over a prime field."""

from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import circuitc as cc

PRIME = 2**61 - 1
TRAINING_IMAGES = 1300

digits = load_digits()
pixels, labels = digits.data.astype(np.int64), digits.target  # pixels are whole numbers from 0 to 16


def logits(params: Any, image: cc.Tensor) -> cc.Tensor:
    return cc.nn.linear(cc.nn.gelu(cc.nn.linear(image / 16, params["hidden"])), params["output"])


generator = np.random.default_rng(0)
trained = cc.Learner(
    {"hidden": generator.normal(0, 0.1, (32, 64)), "output": generator.normal(0, 0.1, (10, 32))},
    lambda params, example: cc.nn.cross_entropy(logits(params, example[0]), example[1]),
    (pixels[:TRAINING_IMAGES].astype(float), labels[:TRAINING_IMAGES]),
    cc.optim.Adam(cc.optim.linear_decay(0.02)),
    cc.Batches(size=20, epochs=20),
).train()

classifier = cc.trace(lambda image: cc.nn.softmax(logits(trained, image)), image=(64,))
pure = cc.polynomialize(classifier, ranges={"image": (0, 16)}, tolerance=1e-4)
cc.verify(pure.circuit, ring_only=True)
print(pure.report)

images, truth = pixels[TRAINING_IMAGES:], labels[TRAINING_IMAGES:]
original, polynomial = cc.compile(classifier)(images), cc.compile(pure.circuit)(images)
print(f"accuracy: {np.mean(polynomial.argmax(axis=1) == truth):.3f}")
print(f"same label on {np.sum(polynomial.argmax(axis=1) == original.argmax(axis=1))} of {len(images)} images")
print(f"largest change of a probability: {np.abs(polynomial - original).max():.1e}")

# Each residue is an exact rational probability, modulo the prime.
residues = cc.compile(pure.circuit, ring=cc.rings.PrimeField(PRIME))(images)
print(f"first image modulo 2⁶¹ − 1: {residues[0, :2].tolist()} ...")
