"""Find wrong labels with no clean data: list the rows whose loss would be highest, had they been left out."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

from circuitc.models import mlp

TRAINING, FLIPPED = 1200, 60

images, digits = load_digits(return_X_y=True)
generator = np.random.default_rng(0)
order = generator.permutation(len(digits))[:TRAINING]
images, labels = images[order] / 16 - 0.3, digits[order]

flipped = generator.permutation(TRAINING) < FLIPPED
labels[flipped] = (labels[flipped] + generator.integers(1, 10, FLIPPED)) % 10

learner = mlp.learner(images, labels)
losses, slopes = learner.retrain(mlp.loss_on(images, labels)), learner.self_influence()
# A wrong label that the model has learnt by heart has a low loss, but only while its row is there.
rankings = {"loss": losses, "self-influence": slopes, "loss if left out": losses + slopes}

for name, scores in rankings.items():
    found = flipped[np.argsort(-scores)[:FLIPPED]].sum()
    print(
        f"by {name}: {found} of the top {FLIPPED} rows are flipped, AUC {roc_auc_score(flipped, scores):.4f}"
    )
