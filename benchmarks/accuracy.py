"""Predictions against real retraining: 20 queries, and 40 random sets each of 10 and of 50 units."""

import harness  # isort: skip

import time
from typing import Any

import numpy as np
import trainings
from sklearn.datasets import load_digits

import circuitc as cc
from circuitc.deletion.validation import Validation, random_deletions
from circuitc.models import microgpt, mlp

SIZES, SETS = (10, 50), 40


def heading(title: str) -> None:
    columns = "method | seconds | error, 10 | LDS, 10 | error, 50 | LDS, 50 | coverage | half-width ÷ error"
    print(f"\n### {title}\n\n| {columns} |\n{'|---' * 8}|")


def show(method: str, seconds: float, scores: list[Validation], intervals: bool = True) -> None:
    cells = [f"{score.error:.3f} | {score.lds:.3f}" for score in scores]
    cells += (
        [
            " / ".join(f"{score.coverage:.0%}" for score in scores),
            " / ".join(f"{score.width:.1f}" for score in scores),
        ]
        if intervals
        else ["–", "–"]
    )
    print(f"| {method} | {seconds:.3g} | {' | '.join(cells)} |", flush=True)


def timed_sketch(learner: cc.Learner, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return cc.sketch(learner, workers=1, progress=False, **options), time.perf_counter() - start


def validated(sketch: Any, learner: cc.Learner, query: Any, **options: Any) -> list[Validation]:
    return [sketch.validate(learner, query, size, SETS, groups=0, **options) for size in SIZES]


def linear_scores(learner: cc.Learner, query: Any, effects: np.ndarray) -> list[Validation]:
    before, scores = learner.retrain(query), []
    for size in SIZES:
        deletions = random_deletions(len(learner.ids), size, SETS, 0)
        predicted = before + np.array([effects[deletion.positions].sum(axis=0) for deletion in deletions])
        scores.append(
            Validation(before, predicted, learner.retrain_many(query, deletions), predicted, predicted)
        )
    return scores


def show_influence(learner: cc.Learner, query: Any) -> None:
    seconds = harness.best_time(lambda: learner.influence(query, check=False), 1)
    show(
        "`influence` (first order)",
        seconds,
        linear_scores(learner, query, learner.influence(query)),
        intervals=False,
    )


def names() -> None:
    every = trainings.all_names()
    unseen = sorted(set(every[1000:]) - set(every[:1000]))
    query = microgpt.loss_on(list(np.random.default_rng(2026).choice(unseen, 20, replace=False)))
    learner = microgpt.learner(every[:1000], trainings.microgpt_weights())
    heading("Accuracy on microgpt, 1,000 names")
    sketch, seconds = timed_sketch(learner)
    show("`cc.sketch(learner)`", seconds, validated(sketch, learner, query))
    sketch, seconds = timed_sketch(learner, directions=500)
    show("500 directions, least squares", seconds, validated(sketch, learner, query))
    show("500 directions, the paper's mean", seconds, validated(sketch, learner, query, estimator="mean"))
    show_influence(learner, query)

    worst: dict[int, list[float]] = {32: [], 128: [], 256: []}
    for seed in range(5):
        sketch = cc.sketch(learner, directions=1, seed=seed, progress=False)
        for count, errors in worst.items():
            sketch = sketch.extend(learner, count, progress=False)
            errors += [score.error for score in validated(sketch, learner, query)]
    summary = ", ".join(f"{max(errors):.3f} at {count}" for count, errors in worst.items())
    print(f"\nThe worst error over five seeds and both sizes, by number of directions: {summary}.")

    owners = microgpt.learner(every[:1000], trainings.microgpt_weights(), units=np.arange(1000) % 20)
    sketch, _ = timed_sketch(owners)
    summary = ", ".join(
        f"{sketch.validate(owners, query, size, groups=0).error:.2g} for {size}" for size in (1, 2, 4)
    )
    print(f"With 20 owners as units, the error by number of owners deleted: {summary}.")


def classical_influence(learner: cc.Learner, training: Any, queries: Any) -> list[np.ndarray]:
    """∇φᵀ (H + λI)⁻¹ ∇ℓᵢ / n with the exact Hessian of the mean loss (Koh and Liang), for several λ."""
    import jax
    import jax_models
    from jax.flatten_util import ravel_pytree

    flat, unravel = ravel_pytree(learner.train())

    def loss(theta: jax.Array, x: jax.Array, target: jax.Array) -> jax.Array:
        first, last = unravel(theta)["layers"]
        return -jax.nn.log_softmax(
            last["weight"] @ jax_models.gelu(first["weight"] @ x + first["bias"]) + last["bias"]
        )[target]

    gradients = jax.vmap(jax.grad(loss), (None, 0, 0))
    mean_gradient = jax.grad(lambda theta: jax.vmap(loss, (None, 0, 0))(theta, *training).mean())
    hessian = jax.lax.map(
        lambda row: jax.jvp(mean_gradient, (flat,), (row,))[1], np.eye(len(flat)), batch_size=64
    )
    values, vectors = np.linalg.eigh(hessian)
    left, right = gradients(flat, *training) @ vectors, gradients(flat, *queries) @ vectors
    return [
        np.asarray(left / (values + damping) @ right.T) / len(left) for damping in np.geomspace(1e-3, 1, 13)
    ]


def digits() -> None:
    images, targets = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(targets))
    images, targets = images[order] / 16 - 0.3, targets[order]
    training, queries = (images[:1000], targets[:1000]), (images[-20:], targets[-20:])
    learner, query = mlp.learner(*training), mlp.loss_on(*queries)
    heading("Accuracy on an MLP, 1,000 digits")
    sketch, seconds = timed_sketch(learner)
    show("`cc.sketch(learner)`", seconds, validated(sketch, learner, query))
    sketch, seconds = timed_sketch(learner, directions=500)
    show("500 directions, least squares", seconds, validated(sketch, learner, query))
    show_influence(learner, query)
    start = time.perf_counter()
    candidates = classical_influence(learner, training, queries)
    seconds = time.perf_counter() - start
    best = min(
        (linear_scores(learner, query, effects) for effects in candidates), key=lambda scores: scores[0].error
    )
    show("classical influence function, best of 13 dampings", seconds, best, intervals=False)


if __name__ == "__main__":
    names()
    digits()
