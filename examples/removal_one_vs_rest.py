"""One head for each class, with subsampled negatives, on fixed features of images and of text."""

import matplotlib.pyplot as plt
import numpy as np
from removal_data import docstrings, images, options

from circuitc.removal import CertifiedLogisticRegression

chosen = options(__doc__, "removal_one_vs_rest.png")
tasks = {"images": images(chosen.data), "text": docstrings(chosen.quick)}
requests = 4 if chosen.quick else 10
figure, panels = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for axes, (name, (X, X_test, y, y_test)) in zip(panels, tasks.items()):
    X, y = X[:20_000], y[:20_000]
    batches = np.array_split(np.random.default_rng(0).permutation(len(y))[: len(y) // 5], requests)
    for rate in (1.0, 0.3) if chosen.quick else (1.0, 0.3, 0.1):
        model = CertifiedLogisticRegression(1e-4, negative_rate=rate, random_state=0).fit(X, y)
        points = [(0, model.score(X_test, y_test))]
        for batch in batches:
            points.append((model.remove(batch).total_rows, model.score(X_test, y_test)))
        axes.plot(*zip(*points), "o-", label=f"{rate:.0%} of negatives")
        print(f"{name}, {rate:.0%} of negatives: {points[0][1]:.1%}, and {points[-1][1]:.1%} after removals")
    axes.set(title=name, xlabel="rows removed", ylabel="test accuracy")
    axes.legend()
figure.savefig(chosen.output)
