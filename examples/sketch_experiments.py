"""The three experiments of Gunn, "How to sketch a learning algorithm", on Faker's first names.

1. The norms of the Taylor coefficient tensors, up to degree 100, from 12 directions.
2. The degree-6 Taylor polynomial along "names with an x", against retraining.
3. The sketch's prediction of that curve, at degree 3 with 500 directions.

The first takes most of the time, which is about ten minutes on two cores.
"""

import argparse
import random

import matplotlib.pyplot as plt
import numpy as np
from faker.providers.person.en import Provider

import circuitc as cc
from circuitc.models import microgpt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--names", type=int, default=1000, help="the time grows in proportion")
parser.add_argument("--quick", action="store_true", help="a tiny version of each experiment")
parser.add_argument("--output", default="sketch_experiments.png")
arguments = parser.parse_args()
count, degree, probes, directions = (16, 12, 2, 8) if arguments.quick else (arguments.names, 100, 12, 500)

every = sorted({name.lower() for name in Provider.first_names})
names = (
    ["max", *random.Random(0).sample(every, count - 1)]
    if arguments.quick
    else random.Random(0).sample(every, count)
)
learner, query = microgpt.learner(names), microgpt.loss_on("max")
with_x = np.array(["x" in name for name in names])
weights = np.linspace(0, 1, 11)
deletions = [dict.fromkeys(np.flatnonzero(with_x).tolist(), weight) for weight in weights]
retrained = learner.retrain_many(query, deletions)

figure, (first, second, third) = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")

print(f"1. norms up to degree {degree}", flush=True)
first.semilogy(range(1, degree + 1), learner.stability(query, degree, probes).norms, ".")
first.set(title="Stability", xlabel="order", ylabel="estimated Frobenius norm")

print("2. the exact Taylor polynomial", flush=True)
coefficients = learner.taylor(query, with_x, degree=6)
for order in (1, 3, 6):
    second.plot(weights, np.polyval(coefficients[order::-1], weights), label=f"degree {order}")
second.set(title="Taylor polynomial")

print(f"3. a sketch of {directions} directions, and the default sketch", flush=True)
random_sketch = cc.sketch(learner, degree=3, directions=directions)
curves = {
    "the paper's mean": random_sketch.predict_many(query, deletions, estimator="mean"),
    "least squares": random_sketch.predict_many(query, deletions),
    "the default sketch": cc.sketch(learner).predict_many(query, deletions),
}
for label, curve in curves.items():
    third.plot(weights, curve.after, label=label)
    print(f"   {label}: {curve.after[-1]:.4f}, retrained {retrained[-1]:.4f}")
third.set(title="Sketch")

for axes in (second, third):
    axes.plot(weights, retrained, "ko", markersize=4, label="retrained")
    axes.set(xlabel=f"downweight of the {with_x.sum()} names with an x", ylabel="loss on 'max'")
    axes.legend(frameon=False)
figure.savefig(arguments.output, dpi=110)
print(f"wrote {arguments.output}")
