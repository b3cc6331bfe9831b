"""The three bounds against the true residual, over a run of removals."""

import matplotlib.pyplot as plt
import numpy as np
from removal_data import images, options
from scipy.special import expit

from circuitc.removal import CertifiedLogisticRegression

chosen = options(__doc__, "removal_bounds.png")
X, _, y, _ = images(chosen.data, two_classes=True)
signs = np.where(y == y.max(), 1, -1)
lam = 1e-3
# The noise is passed in only so that the true residual can be computed here. The budget is out of reach.
b = np.random.default_rng(0).normal(size=X.shape[1])
model = CertifiedLogisticRegression(lam, accounting="paper", sigma=1e6).fit(X, signs, perturbation=b)

bounds, residuals = [], []
for count in range(1, 11 if chosen.quick else 101):
    bounds.append(model.remove(count - 1).bounds)
    rows, labels, w = X[count:], signs[count:], model.coef_[0]
    gradient = -(labels * expit(-labels * (rows @ w))) @ rows + lam * len(rows) * w + b
    residuals.append(np.linalg.norm(gradient))

figure, axes = plt.subplots(layout="constrained")
names = ["worst case", "Corollary 1", "Taylor remainder", "true residual"]
for name, curve in zip(names, [*np.cumsum(bounds, axis=0).T, residuals]):
    axes.semilogy(range(1, len(curve) + 1), curve, label=name)
    print(f"{name} after {len(curve)} removals: {curve[-1]:.3g}")
axes.set(xlabel="removals", ylabel="gradient residual")
axes.legend()
figure.savefig(chosen.output)
