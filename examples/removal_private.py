"""A private convolutional extractor under a certified head, against a wholly private network, at one ε."""

import math

import matplotlib.pyplot as plt
from removal_data import images, options

from circuitc.removal import CertifiedLogisticRegression, CertifiedNetwork, PrivateExtractor

chosen = options(__doc__, "removal_private.png")
X, X_test, y, y_test = images(chosen.data)
side = math.isqrt(X.shape[1])
# Rows of length 1 are too faint for tanh. The factor is a constant, not a fitted scale.
X, X_test, y = side * X[:20_000], side * X_test, y[:20_000]
settings = {
    "hidden": (),
    "image_shape": (side, side),
    "convolutions": [(8, 7, 3), (16, 4, 2)] if side > 8 else [(8, 4, 2)],
    "steps": 40 if chosen.quick else 200,
    "sampling_rate": 0.1 if chosen.quick else 0.03,
    "classes": range(10),
    "random_state": 0,
}
epsilons = (0.3,) if chosen.quick else (0.03, 0.1, 0.3, 1.0, 3.0)

private, certified = [], []
for epsilon in epsilons:
    whole = PrivateExtractor(epsilon=epsilon, delta=1e-4, **settings).fit(X, y)
    extractor = PrivateExtractor(epsilon=0.9 * epsilon, delta=5e-5, **settings)
    head = CertifiedLogisticRegression(1e-5, 0.1 * epsilon, 5e-5, fit_intercept=True, random_state=1)
    network = CertifiedNetwork(extractor, head).fit(X, y)
    receipt = network.remove(0)
    private.append(whole.score(X_test, y_test))
    certified.append(network.score(X_test, y_test))
    print(f"ε {receipt.epsilon:.2g}: wholly private {private[-1]:.1%}, with a head {certified[-1]:.1%}")

figure, axes = plt.subplots(layout="constrained")
axes.semilogx(epsilons, private, "o-", label="wholly private network")
axes.semilogx(epsilons, certified, "o-", label="private extractor, certified head")
axes.set(xlabel="ε", ylabel="test accuracy")
axes.legend()
figure.savefig(chosen.output)
