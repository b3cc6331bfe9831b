"""Train a classifier of digits, and write what snarkjs needs to prove its answer on a private image.

    python examples/prove_digit.py [FOLDER]

docs/tutorial-proof.md goes on from the two files to a proof.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import circuitc as cc

TRAINING_IMAGES = 1300

digits = load_digits()
images, labels = digits.data / 16, digits.target


def logits(params: Any, image: cc.Tensor, activation: Callable = cc.nn.relu) -> cc.Tensor:
    hidden = activation(params["hidden"] @ image + params["hidden_bias"])
    return params["output"] @ hidden + params["output_bias"]


def train(activation: Callable = cc.nn.relu) -> dict[str, np.ndarray]:
    generator = np.random.default_rng(0)
    start = {"hidden": generator.normal(0, 0.1, (16, 64)), "output": generator.normal(0, 0.1, (10, 16))}
    return cc.Learner(
        start | {"hidden_bias": np.zeros(16), "output_bias": np.zeros(10)},
        lambda params, example: cc.nn.cross_entropy(logits(params, example[0], activation), example[1]),
        (images[:TRAINING_IMAGES], labels[:TRAINING_IMAGES]),
        cc.optim.Adam(cc.optim.linear_decay(0.02)),
        cc.Batches(size=20, epochs=20),
    ).train()


def main(folder: Path) -> None:
    params = train()

    def classify(image: cc.Tensor) -> cc.Tensor:
        return np.argmax(logits(params, image))

    circuit = cc.trace(classify, image=(64,))
    system = cc.r1cs(cc.fixed_point(circuit, {"image": (0, 1)}, bits=8))
    print(system)

    unseen, truth = images[TRAINING_IMAGES:], labels[TRAINING_IMAGES:]
    witnesses = system.witness(unseen)
    print(f"accuracy in floats: {np.mean(cc.compile(circuit)(unseen) == truth):.3f}")
    print(f"accuracy in the field: {np.mean(system.outputs(witnesses) == truth):.3f}")

    folder.mkdir(parents=True, exist_ok=True)
    system.write(folder / "digit.r1cs")
    system.write_witness(witnesses[0], folder / "digit.wtns")
    print(f"digit.r1cs and digit.wtns are in {folder}; that image is a {system.outputs(witnesses[0]):.0f}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "."))
