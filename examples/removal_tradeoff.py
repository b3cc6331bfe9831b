"""Accuracy against the number of removals that the paper's budget supports, as λ and σ vary."""

import matplotlib.pyplot as plt
from removal_data import images, options

from circuitc.removal import CertifiedLogisticRegression

chosen = options(__doc__, "removal_tradeoff.png")
X, X_test, y, y_test = images(chosen.data, two_classes=True)
figure, axes = plt.subplots(layout="constrained")
for lam in (1e-4, 1e-3, 1e-2):
    points = []
    for sigma in (0.1, 10) if chosen.quick else (0.01, 0.1, 1, 10, 100):
        model = CertifiedLogisticRegression(lam, accounting="paper", sigma=sigma, random_state=0).fit(X, y)
        removals = model.receipt_.budget / model.removal_cost(model.ids_[:1000]).mean()
        points.append((removals, model.score(X_test, y_test)))
        print(f"λ {lam:g}  σ {sigma:g}: accuracy {points[-1][1]:.1%}, about {removals:.3g} removals")
        axes.annotate(f"σ={sigma:g}", points[-1], fontsize=7)
    (line,) = axes.semilogx(*zip(*points), "o-", label=f"paper, λ = {lam:g}")
    accuracy = CertifiedLogisticRegression(lam, random_state=0).fit(X, y).score(X_test, y_test)
    print(f"λ {lam:g}  measured: accuracy {accuracy:.1%}, no limit")
    axes.axhline(accuracy, color=line.get_color(), linestyle=":", label=f"measured, λ = {lam:g}")
axes.set(xlabel="removals before retraining (budget ÷ mean cost)", ylabel="test accuracy")
axes.legend()
figure.savefig(chosen.output)
