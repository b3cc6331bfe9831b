"""Influence against retraining, on real data: an MLP on Fashion-MNIST, and a fine-tune of distilgpt2."""

import harness  # isort: skip

import sys
from pathlib import Path

import numpy as np
from group_cases import fashion
from scipy.stats import spearmanr

import circuitc as cc
from circuitc.models import mlp

TEXTS = "/usr/share/games/fortunes/science"  # Debian's fortunes


def random_sets(units: int, share: float, count: int) -> list[np.ndarray]:
    generator = np.random.default_rng(0)
    return [generator.choice(units, round(share * units), replace=False) for _ in range(count)]


def scores(predicted: np.ndarray, retrained: np.ndarray) -> str:
    """Both are changes, as [set, query]."""
    lds = [spearmanr(own, true).statistic for own, true in zip(predicted.T, retrained.T)]
    errors = np.linalg.norm(predicted - retrained, axis=0) / np.linalg.norm(retrained, axis=0)
    return f"LDS {np.mean(lds):.3f} (worst query {min(lds):.3f}), error {np.median(errors):.3f}"


def fashion_mlp() -> None:
    (images, labels), (test_images, test_labels) = fashion("train"), fashion("t10k")
    rows, tests = images[:5000].reshape(5000, -1), test_images[:16].reshape(16, -1)
    optimizer, batches = cc.optim.SGD(0.01, momentum=0.9), cc.Batches(64, epochs=5, seed=0)
    learner = mlp.learner(rows, labels[:5000], hidden=[128, 64], optimizer=optimizer, batches=batches)
    first, query = mlp.loss_on(tests[0], test_labels[0]), mlp.loss_on(tests, test_labels[:16])
    training = harness.best_time(learner.train)
    one, many = (harness.best_time(lambda q=q: learner.influence(q, check=False), 1) for q in (first, query))
    print(f"\nMLP: a training {training:.2f} s; one query {one / training:.1f} trainings, ", end="")
    print(f"each of 15 more {(many - one) / 15 / training:.1f}.")
    sets = random_sets(5000, 0.01, 40)
    retrained = learner.retrain_many(query, sets) - learner.retrain(query)
    slopes = learner.influence(query, check=False)
    print("influence:", scores(np.array([slopes[own].sum(0) for own in sets]), retrained))
    sketch = cc.sketch(learner, queries=query, progress=False)
    print(
        "a sketch for them:", scores(np.array([sketch.predict(query, own).change for own in sets]), retrained)
    )


def fine_tune() -> None:
    from circuitc.finetuning import texts, tuning

    model, tokenizer = tuning.load("distilbert/distilgpt2")
    rows = [texts.tokenised(tokenizer, own, 16) for own in texts.read_texts(Path(TEXTS), None)[:204]]
    tune = tuning.FineTune(model, rows[:200], tuning.Settings(8, 2e-3, 1e-5, 1, 8, 0))
    learner, query = tune.learner, tune.losses_on(rows[200:])
    slopes, sets = learner.influence(query, check=False), random_sets(200, 0.02, 24)
    retrained = learner.retrain_many(query, sets) - learner.retrain(query)
    print("\ndistilgpt2, influence:", scores(np.array([slopes[own].sum(0) for own in sets]), retrained))


if __name__ == "__main__":
    for name in sys.argv[1:] or ["fashion_mlp", "fine_tune"]:
        {"fashion_mlp": fashion_mlp, "fine_tune": fine_tune}[name]()
