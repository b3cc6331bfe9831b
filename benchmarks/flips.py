"""`find_deletion` on 20 test images, beside the best prefix of the influence ranking. Nothing is timed."""

import warnings
from typing import Any

import group_cases
import numpy as np

import circuitc as cc
from circuitc.deletion import UnreliablePrediction
from circuitc.models import mlp

IMAGES, MOST = 20, 120


def sizes(learner: cc.Learner, image: np.ndarray) -> tuple[float, float]:
    """The rows that each method deletes to change the predicted class; infinite if it fails."""
    predicted = np.eye(10)[learner.retrain(lambda params: mlp.logits(params, image)).argmax()]

    def lead(params: Any) -> cc.Tensor:
        logits = mlp.logits(params, image)
        return logits @ predicted - cc.max(logits - 1e4 * predicted)

    found = learner.find_deletion(lead, 0.0, MOST)
    ours, ranking = len(found.ids) if found.reached else np.inf, np.argsort(learner.influence(lead))
    for start in range(1, MOST, 8):
        flipped = learner.retrain_many(lead, [ranking[:size] for size in range(start, start + 8)]) <= 0
        if flipped.any():
            return start + flipped.argmax(), ours
    return np.inf, ours


def main() -> None:
    warnings.simplefilter("ignore", UnreliablePrediction)
    columns = "epochs | flipped by a prefix | by `find_deletion` | rows of the prefixes | ours | fewer | more"
    print(f"\n### Flipping {IMAGES} predictions, with up to {MOST} rows each\n\n| {columns} |\n{'|---' * 7}|")
    rows, labels, images, _ = group_cases.fashion_split(np.random.default_rng(0))
    for epochs in (4, 20):
        learner = mlp.learner(rows, labels, batches=cc.Batches(16, epochs, 0))
        prefix, ours = np.array([sizes(learner, image) for image in images[:IMAGES]]).T
        both = np.isfinite(prefix)
        print(
            f"| {epochs} | {both.sum()} | {np.isfinite(ours).sum()} | {prefix[both].sum():.0f} "
            f"| {ours[both].sum():.0f} | {(ours < prefix)[both].sum()} | {(ours > prefix).sum()} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
