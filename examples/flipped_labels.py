"""Find wrong labels: flip some in the digits data, and list the rows that harm a clean validation set."""

import numpy as np
from sklearn.datasets import load_digits

from circuitc.models import mlp

TRAINING, FLIPPED = 1200, 60

images, digits = load_digits(return_X_y=True)
generator = np.random.default_rng(0)
order = generator.permutation(len(digits))
images, digits = images[order] / 16 - 0.3, digits[order]

flipped = generator.choice(TRAINING, FLIPPED, replace=False)
labels = digits[:TRAINING].copy()
labels[flipped] = (labels[flipped] + generator.integers(1, 10, FLIPPED)) % 10

learner = mlp.learner(images[:TRAINING], labels)
validation_loss = mlp.loss_on(images[TRAINING:], digits[TRAINING:], mean=True)

# The measurement is known ahead, so one reverse pass through the training is all it takes.
suspects = np.argsort(learner.influence(validation_loss))[:FLIPPED]

print(
    f"{np.isin(suspects, flipped).sum()} of the {FLIPPED} most harmful rows are among the {FLIPPED} flipped"
)
print(f"validation loss {learner.retrain(validation_loss):.3f}")
print(f"without them    {learner.retrain(validation_loss, delete=suspects):.3f}")
