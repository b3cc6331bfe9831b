"""Draw the README's picture: one sketch of microgpt, then 120 deletions, each checked by retraining."""

import argparse
import random

import matplotlib.pyplot as plt
from faker.providers.person.en import Provider

import circuitc as cc
from circuitc.models import microgpt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--names", type=int, default=1000)
parser.add_argument("--output", default="prediction.png")
arguments = parser.parse_args()

names = random.Random(0).sample(sorted({name.lower() for name in Provider.first_names}), arguments.names)
learner, query = microgpt.learner(names), microgpt.loss_on("max")
sketch = cc.sketch(learner)

figure, panels = plt.subplots(1, 3, figsize=(10, 3.4), layout="constrained")
for axes, percent in zip(panels, (1, 5, 20)):
    size = max(1, len(names) * percent // 100)
    scores = sketch.validate(learner, query, size, sets=40, groups=0)
    print(f"{size} names deleted: {scores}")
    truth, predicted, low, high = (
        values[:, 0] for values in (scores.retrained, scores.predicted, scores.low, scores.high)
    )
    axes.axline((truth[0], truth[0]), slope=1, color="0.6", linewidth=0.8)
    axes.vlines(truth, low, high, alpha=0.35, label="95% interval")
    axes.plot(truth, predicted, "o", markersize=3.5, label="prediction")
    axes.set(title=f"{size} of {len(names):,} names deleted", xlabel="loss on 'max', retrained")
panels[0].set(ylabel="predicted")
panels[0].legend(frameon=False)
figure.savefig(arguments.output, dpi=100)
print(f"wrote {arguments.output}")
