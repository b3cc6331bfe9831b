"""Influences and sketches from a few reverse passes, against exact influences and against retraining."""

import harness  # isort: skip  # noqa: F401

import sys
import time
import warnings

import numpy as np
import pass_cases
from real_influence import random_sets
from scipy.stats import spearmanr

import circuitc as cc
from circuitc.models import mlp


def timed(function):
    """Processor time, which on one thread is the time that the work would take alone."""
    start = time.process_time()
    return function(), time.process_time() - start


def correlation(estimate: np.ndarray, exact: np.ndarray) -> float:
    return np.mean([np.corrcoef(own, true)[0, 1] for own, true in zip(estimate.T, exact.T)])


def lds(predicted: np.ndarray, retrained: np.ndarray) -> float:
    return np.mean([spearmanr(own, true).statistic for own, true in zip(predicted.T, retrained.T)])


def against_exact(name: str) -> None:
    """Where only a few queries are taken exactly, the others count what each after the first has added."""
    make, passes, checked = pass_cases.CASES[name]
    learner, queries = make()
    if checked == len(queries):  # beside a fine-tune's passes, compiling is too short to count
        learner.influence(queries[:16], passes=8, check=False)
    estimate, ours = timed(lambda: learner.influence(queries, passes=passes, check=False))
    exact, theirs = timed(lambda: learner.influence(queries[:checked], check=False))
    if checked < len(queries):
        first = timed(lambda: learner.influence(queries[:1], check=False))[1]
        theirs = (theirs - first) * len(queries) / (checked - 1)
    errors = np.linalg.norm(estimate[:, :checked] - exact, axis=0) / np.linalg.norm(exact, axis=0)
    print(
        f"| {name} | {passes} | {checked} | {correlation(estimate[:, :checked], exact):.3f} | "
        f"{np.median(errors):.2f} | {estimate.error:.2f} | {ours:.3g} s | "
        f"{theirs / ours:.3g} |",
        flush=True,
    )


def sketch_of(name: str, rows: int, passes: int = 64) -> None:
    learner, queries = pass_cases.images(rows, is_usual=name != "A")
    queries, sets = queries[:100], random_sets(rows, 0.01, 100)
    cc.sketch(learner, passes=passes, workers=1, progress=False)  # compiles
    training = min(timed(learner.train)[1] for _ in range(5))
    sketch, seconds = timed(lambda: cc.sketch(learner, passes=passes, seed=1, workers=1, progress=False))
    retrained, predicted = learner.retrain_many(queries, sets), sketch.predict_many(queries, sets)
    low, high = predicted.interval
    slopes = learner.influence(queries, check=False)
    summed = np.array([slopes[own].sum(0) for own in sets])
    print(
        f"| {name} | {rows:,} | {seconds / training:.0f} | {sketch.nbytes / 1e6:.0f} MB | "
        f"{lds(predicted.after, retrained):.3f} | {lds(summed, retrained):.3f} | "
        f"{np.mean((low <= retrained) & (retrained <= high)):.0%} | {np.mean(np.isinf(high)):.0%} |",
        flush=True,
    )


def estimates(names) -> None:
    print(
        "\n| training | passes | exact queries | correlation | error | reported | time | exact ÷ estimate |"
    )
    print("|---" * 8 + "|")
    for name in names:
        against_exact(name)


def sketches() -> None:
    print("\n| training | rows | trainings | size | LDS | of exact influences | coverage | open |")
    print("|---" * 8 + "|")
    for name, rows in [("A", 1000), ("A", 10_000), ("the usual SGD", 10_000)]:
        sketch_of(name, rows)


def flipped_labels() -> None:
    from sklearn.datasets import load_digits
    from sklearn.metrics import roc_auc_score

    pixels, digits = load_digits(return_X_y=True)
    long = {"optimizer": cc.optim.SGD(cc.optim.linear_decay(0.1), 0.8), "batches": cc.Batches(16, 60, 0)}
    print("\n| 5% flipped, AUC by | loss | self-influence | their sum |\n|---|---|---|---|")
    for name, (rows, labels), options in [
        ("digits, 4 epochs", (pixels / 16 - 0.3, digits), {}),
        ("digits, 60 epochs", (pixels / 16 - 0.3, digits), {"hidden": [64], **long}),
        ("A", pass_cases.pooled_fashion("train", 2000), pass_cases.IMAGE_TRAINING),
    ]:
        generator = np.random.default_rng(2)
        flipped = generator.permutation(len(labels)) < len(labels) // 20
        labels = np.where(flipped, (labels + generator.integers(1, 10, len(labels))) % 10, labels)
        learner = mlp.learner(rows, labels, **options)
        losses, slopes = learner.retrain(mlp.loss_on(rows, labels)), learner.self_influence()
        scores = (f"{roc_auc_score(flipped, own):.4f}" for own in (losses, slopes, losses + slopes))
        print(f"| {name} | {' | '.join(scores)} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("once")
    chosen = sys.argv[1:] or [*pass_cases.CASES, "sketches", "flipped_labels"]
    if names := [own for own in chosen if own in pass_cases.CASES]:
        estimates(names)
    for table in (sketches, flipped_labels):
        if table.__name__ in chosen:
            table()
