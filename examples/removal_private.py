"""A private extractor under a certified head, against a wholly private network, at the same total ε."""

import matplotlib.pyplot as plt
from removal_data import images, options

from circuitc.removal import CertifiedLogisticRegression, CertifiedNetwork, PrivateExtractor

chosen = options(__doc__, "removal_private.png")
X, X_test, y, y_test = images(chosen.data)
# Rows of length 1 are too faint for tanh. The factor is a constant, not a fitted scale.
X, X_test, y = 8 * X[:20_000], 8 * X_test, y[:20_000]
schedule = {"steps": 40, "sampling_rate": 0.1} if chosen.quick else {"steps": 200, "sampling_rate": 0.03}
epsilons = (0.3,) if chosen.quick else (0.03, 0.1, 0.3, 1.0, 3.0)

private, certified = [], []
for epsilon in epsilons:
    whole = PrivateExtractor(64, epsilon=epsilon, delta=1e-4, random_state=0, **schedule).fit(X, y)
    extractor = PrivateExtractor(64, epsilon=0.9 * epsilon, delta=5e-5, random_state=0, **schedule)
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
