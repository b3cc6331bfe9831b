"""The rows that cost most and least to remove: the odd ones, and the typical ones."""

import math

import matplotlib.pyplot as plt
from removal_data import images, options

from circuitc.removal import CertifiedLogisticRegression

chosen = options(__doc__, "removal_costs.png")
X, _, y, _ = images(chosen.data, two_classes=True)
costs = CertifiedLogisticRegression(1e-3, accounting="paper", random_state=0).fit(X, y).removal_cost()
order = costs.argsort()
print(f"a removal costs from {costs.min():.3g} to {costs.max():.3g}")

figure, grid = plt.subplots(2, 10, figsize=(11, 3), layout="constrained")
for name, panels, rows in zip(("most", "least"), grid, (order[::-1], order)):
    panels[0].set_ylabel(name)
    for panel, row in zip(panels, rows):
        panel.imshow(X[row].reshape(math.isqrt(X.shape[1]), -1), cmap="gray_r")
        panel.set(xticks=[], yticks=[], xlabel=f"class {y[row]}\n{costs[row]:.1e}")
figure.savefig(chosen.output)
