import math

import numpy as np
import pytest
from removal_reference import blobs, cancer, residual
from scipy import sparse

from circuitc.removal import CertifiedLogisticRegression
from circuitc.removal.accounting import paper
from circuitc.removal.solving import matrices
from circuitc.removal.solving.rows import Rows

X, Y = cancer()
B = np.sin(np.arange(30) + 1)


def fitted(**parameters):
    model = CertifiedLogisticRegression(**{"lam": 0.01, "accounting": "paper", "sigma": 1.0, **parameters})
    return model.fit(X, Y, perturbation=B)


def test_training():
    w = fitted().coef_[0]
    assert np.linalg.norm(w) == pytest.approx(4.184729958474581, rel=1e-9)
    assert w[:2] == pytest.approx([-1.10065664, -0.90647905], rel=1e-7)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([0], [3.649856527e-3, 2.918493003e-4, 2.377324989e-5, 6.372816999e-6, 3.494246828e-7]),
        ([40], [5.365591019e-2, 8.885571064e-2, 8.461297775e-3, 3.454599015e-3, 1.749664985e-4]),
        (range(10), [5.771770076e-2, 1.048199679e-1, 1.063367167e-2, 3.760954799e-3, 1.999538047e-4]),
    ],
)
def test_expected_values(rows, expected):
    model = fitted()
    before, receipt = model.coef_, model.remove(rows)
    rest = np.delete(X, rows, axis=0), np.delete(Y, rows)
    retrained = fitted().fit(*rest, perturbation=B).coef_
    found = [
        np.linalg.norm(model.coef_ - before),
        receipt.spent,
        fitted(bound="taylor").remove(rows).spent,
        residual("logistic", model.coef_, *rest, 0.01, B),
        np.linalg.norm(model.coef_ - retrained),
    ]
    assert found == pytest.approx(expected, rel=1e-5)
    assert receipt.bounds == pytest.approx((len(rows) ** 2 / (1e-4 * len(rest[1])), *expected[1:3]), rel=1e-5)
    assert receipt.budget == pytest.approx(1 / math.sqrt(2 * math.log(1.5e4)))
    assert receipt.seeded and not receipt.retrained


def test_a_spent_budget_retrains_with_fresh_noise():
    model = fitted(sigma=0.1, random_state=0)
    receipt = model.remove(40)
    assert receipt.retrained and receipt.spent < 1e-8 < receipt.budget < receipt.bounds.corollary
    b = model._model.state.perturbation
    assert 0.05 < b.std() < 0.15
    assert residual("logistic", model.coef_, np.delete(X, 40, 0), np.delete(Y, 40), 0.01, b) <= receipt.spent


def test_the_budget_never_passes_the_exact_condition():
    from scipy.stats import norm

    def delta(r):
        return norm.cdf(r / 2 - 10 / r) - math.exp(10) * norm.cdf(-r / 2 - 10 / r)

    assert delta(fitted(epsilon=10).receipt_.budget) <= 1e-4 < delta(10 / math.sqrt(2 * math.log(1.5e4)))


@pytest.mark.parametrize("bound", ["corollary", "taylor"])
def test_removal_cost_foresees_the_bound(bound):
    costs = fitted(bound=bound).removal_cost()
    assert costs.shape == (569,)
    for row in (0, 40, int(costs.argmax())):
        assert costs[row] == pytest.approx(getattr(fitted().remove(row).bounds, bound), rel=0.02)


@pytest.mark.parametrize("rows", [60, 1100])
@pytest.mark.parametrize("signed", [False, True])
def test_the_spectral_norm_is_bounded_from_above(rows, signed):
    features = sparse.random_array((rows, 300), density=0.05, format="csr", rng=0)
    features.data -= 0.5 * signed
    bound = matrices.spectral_norm_bound(Rows(features, np.ones((rows, 1)), np.ones((rows, 1)), False))
    assert 1 <= bound / np.linalg.norm(features.toarray(), 2) <= (4 if signed else 1.01)


def test_the_error_of_a_poor_solve_is_charged(monkeypatch):
    solve = paper.Paper._solve
    monkeypatch.setattr(paper.Paper, "_solve", lambda *arguments: solve(*arguments) / 2)
    model = fitted(sigma=100.0)
    receipt = model.remove(40)
    true = residual("logistic", model.coef_, np.delete(X, 40, 0), np.delete(Y, 40), 0.01, B)
    assert receipt.bounds.corollary < true <= receipt.spent


def test_an_optimiser_that_stops_short_is_charged(monkeypatch):
    minimise = paper.minimise
    monkeypatch.setattr(
        paper, "minimise", lambda hessians, start, _, limit: minimise(hessians, start, limit, limit)
    )
    model = fitted(sigma=1000.0)
    assert 1e-3 < residual("logistic", model.coef_, X, Y, 0.01, B) <= model.receipt_.spent


def test_rebuilding_starts_a_new_budget():
    model = CertifiedLogisticRegression(accounting="paper", sigma=30.0, lam=0.1, random_state=0).fit(*blobs())
    assert model.remove(3).spent > 1e-6 > model.rebuild().spent
