"""residual ≤ spent ≤ budget, with the residual computed apart from the package."""

import itertools

import numpy as np
import pytest
from removal_reference import SLOPES, blobs, log_cosh, residual
from scipy import sparse
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.stats import laplace, norm
from sklearn.datasets import load_breast_cancer

from circuitc.removal import CertifiedLogisticRegression, CertifiedRegressor, CertifiedRidge
from circuitc.removal.solving import matrices, objective
from circuitc.removal.solving.tracker import Tracker

CASES = ["plain", "outliers", "duplicates", "tiny lambda", "wide", "long rows"]
ACCOUNTS = [{"accounting": "measured"}, {"accounting": "paper", "sigma": 3.0}]
ACCOUNTS += [{"accounting": "paper", "sigma": 3.0, "bound": "taylor", "delta": 0}]


def problem(case, loss, random):
    rows, width = (70, 90) if case == "wide" else (110, 6)
    X = random.normal(size=(rows, width)) / np.sqrt(width)
    y = X @ random.normal(size=width) * 3 + random.normal(size=rows)
    if case == "outliers":
        X[:4] *= [[30], [1e3], [1e-9], [0]]
        y[4:8] *= [1e2, 1e4, -1e3, 900]
    if case == "duplicates":
        X[: rows // 2], y[: rows // 2] = X[-1], y[-1] * random.choice([1, 1, -1], rows // 2)
    X *= 200 if case == "long rows" else 1
    return X, np.where(y > 0, 1, -1) if loss == "logistic" else y, 1e-7 if case == "tiny lambda" else 1e-2


def estimator(loss, **parameters):
    if loss == "squared":
        return CertifiedRidge(parameters["lam"])
    if loss == "logistic":
        return CertifiedLogisticRegression(classes=[-1, 1], **parameters)
    return CertifiedRegressor(log_cosh if loss == "log-cosh" else None, **parameters)


def run_removals(model, loss, X, y, requests, weights=None):
    """Check every receipt, and give them all."""
    kept, receipts = np.ones(len(X), bool), []
    for request in [[], *requests]:
        receipts.append(model.remove(request))
        kept[request] = False
        state = model._model.state
        share = 1.0 if weights is None else weights[kept]
        true = residual(loss, state.working, X[kept], y[kept], model.lam, state.perturbation, share)
        assert true <= receipts[-1].spent <= receipts[-1].budget
    return receipts


@pytest.mark.quick_one_in(7)
@pytest.mark.parametrize(
    ("loss", "account"), [(loss, a) for loss in SLOPES for a in ACCOUNTS[: 1 if loss == "squared" else 3]]
)
@pytest.mark.parametrize("case", CASES)
def test_every_receipt_holds(case, loss, account):
    random = np.random.default_rng(CASES.index(case))
    X, y, lam = problem(case, loss, random)
    order = random.permutation(np.r_[:8, 8 + random.permutation(len(X) - 8)[:42]])
    model = estimator(loss, lam=lam, random_state=0, **account).fit(X, y)
    receipts = run_removals(model, loss, X, y, [order[:3], order[3:10], *order[10:, None]])
    assert account["accounting"] == "paper" or not any(receipt.retrained for receipt in receipts)


def test_compiled_kernels_and_skipped_passes(monkeypatch):
    X, y = blobs(rows=9000, width=60)
    y = np.where(np.random.default_rng(0).random(9000) < 0.1, 1 - 2 * y, 2 * y - 1)
    model = CertifiedLogisticRegression(lam=1e-4, sigma=0.003, random_state=0).fit(X, y)
    assert model._model.rows.native
    passes, at = [], objective.Objective.at
    monkeypatch.setattr(objective.Objective, "at", lambda self, w: passes.append(1) or at(self, w))
    run_removals(model, "logistic", X, y, np.arange(100)[:, None])
    assert 0 < len(passes) < 40


@pytest.mark.parametrize("staleness", [0, 0.5, 3])
@pytest.mark.parametrize("width", [1, 5])
def test_the_drift_covers_stale_hessians_and_long_steps(staleness, width):
    X, y = blobs(width=width)
    model = CertifiedLogisticRegression(lam=0.05, random_state=0).fit(3 * X, y)
    account, w = model._model.account, model.private_coef_
    account.hessians.refresh(account.objective.at(w * (1.2 + staleness)).curvatures)
    tracker = Tracker(account.hessians, account.objective.at(w * 1.2))
    tracker.step()
    error = np.linalg.norm(account.objective.at(tracker.w).gradient - tracker.gradient)
    assert 1e-4 < error <= tracker.drift


@pytest.mark.parametrize("account", ACCOUNTS)
@pytest.mark.parametrize("layout", ["dense", "sparse", "no matrices"])
def test_heads_share_one_budget_with_intercept_and_subsampling(account, layout, monkeypatch):
    if layout == "no matrices":
        monkeypatch.setattr(matrices, "MAX_MATRIX_ENTRIES", 0)
    X, y = blobs(rows=150, width=8, classes=4)
    X[np.abs(X) < 0.1] = 0
    model = CertifiedLogisticRegression(
        0.03, fit_intercept=True, negative_rate=0.4, random_state=1, **account
    )
    model.fit(X if layout == "dense" else sparse.csr_matrix(X), y)
    signs, weights = np.where(y[:, None] == np.arange(4), 1, -1), model._model.rows.weights.copy()
    assert set(weights[signs > 0]) == {1} and set(weights[signs < 0]) == {0, 2.5}
    run_removals(model, "logistic", np.c_[X, np.ones(150)], signs, np.arange(20)[:, None], weights)
    assert bool(model._model.account.hessians.moments) <= (layout != "no matrices")


@pytest.mark.parametrize("scale", [1, 10])
def test_columns_need_no_rescaling(scale):
    X, y = load_breast_cancer(return_X_y=True)
    model = CertifiedLogisticRegression(random_state=0).fit(X * scale, y)
    run_removals(model, "logistic", X * scale, 2 * y - 1, np.arange(10)[:, None])
    assert model.score(X * scale, y) > 0.94


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 60, reason="this platform has no extended precision")
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_a_column_of_incomes_needs_extended_precision(layout):
    random = np.random.default_rng(0)
    Z = random.normal(size=(700, 3))
    X, y = Z * [1, 10, 2e4] + [0, 40, 6e4], np.where(Z.sum(axis=1) + random.normal(size=700) > 0, 1, -1)
    model = CertifiedLogisticRegression(random_state=0).fit(layout(X), y)
    assert model._model.account.objective.extended
    run_removals(model, "logistic", X, y, np.arange(10)[:, None])


def true_delta(first, second, epsilon):
    """The largest P(S) − e^ε·Q(S), both ways, by quadrature."""
    middle, width = first.mean(), first.std()
    edges = middle + width * np.linspace(-12, 12, 25)

    def excess(p, q):
        gap = lambda z: max(0.0, p.pdf(z) - np.exp(epsilon) * q.pdf(z))  # noqa: E731
        return sum(
            quad(gap, a, b, epsabs=1e-8, limit=4, full_output=1)[0] for a, b in itertools.pairwise(edges)
        )

    return max(excess(first, second), excess(second, first))


@pytest.mark.parametrize("delta", [1e-4, 0])
def test_delta_by_quadrature_in_one_dimension(delta):
    random = np.random.default_rng(0)
    X = np.r_[[[40.0], [-25.0], [8.0]], random.normal(size=(200, 1))]
    y = np.r_[-1, 1, -1, np.where(X[3:, 0] + random.normal(size=200) > 0, 1, -1)]
    model = CertifiedLogisticRegression(lam=1.0, delta=delta, random_state=0).fit(X, y)
    pairs = []
    for count in range(1, 40):
        model.remove(count - 1)
        fresh = CertifiedLogisticRegression(lam=1.0, delta=delta).fit(X[count:], y[count:])
        assert fresh.receipt_.noise_scale == pytest.approx(model.receipt_.noise_scale, rel=1e-12)
        pairs.append((model.private_coef_.item(), fresh.private_coef_.item(), fresh.receipt_.noise_scale))
    # δ grows with the shift, so the worst pair speaks for all.
    removed, retrained, scale = max(pairs, key=lambda pair: abs(pair[0] - pair[1]) / pair[2])

    def release(centre):
        return norm(centre, scale) if delta else laplace(centre, scale / np.sqrt(2))

    assert true_delta(release(removed), release(retrained), 1.0) <= delta + 1e-12
    # The check can fail: without the removal, δ is near 1.
    stale = brentq(lambda w: SLOPES["logistic"](X[:, 0] * w, y) @ X[:, 0] + len(X) * w, -9, 9)
    assert true_delta(release(stale), release(retrained), 1.0) > 0.5


def test_separable_rows_of_enormous_length():
    X, y = blobs()
    model = CertifiedLogisticRegression(random_state=0).fit(X * 1e9, y)
    run_removals(model, "logistic", X * 1e9, 2 * y - 1, np.arange(10)[:, None])


def live(model, loss, X, labels, requests, first, layout=np.array, masses=None, factors=1.0):
    """Fit on the first rows, then add and remove at random, and check every receipt."""
    random, masses = np.random.default_rng(0), np.ones(len(X)) if masses is None else masses
    y = labels.argmax(axis=1) if labels.ndim == 2 else labels
    model.fit(layout(X[:first]), y[:first], sample_weight=masses[:first])
    kept, weights = np.arange(len(X)) < first, (masses * factors)[:, None]
    rows = np.c_[X, np.ones((len(X), int(model.fit_intercept)))]
    for turn in range(requests):
        adding = turn % 2 and not kept.all()
        chosen = random.permutation(np.flatnonzero(kept != adding))[: random.choice([1, 1, 4])]
        if adding:
            receipt = model.add(layout(X[chosen]), y[chosen], chosen, masses[chosen], allow_removed=True)
        else:
            receipt = model.remove(chosen)
        kept[chosen] = adding
        state = model._model.state
        arguments = model.lam, state.perturbation, weights[kept], masses[kept].sum(dtype=np.longdouble)
        assert (
            residual(loss, state.working, rows[kept], labels[kept], *arguments)
            <= receipt.spent
            <= receipt.budget
        )


@pytest.mark.parametrize(
    ("loss", "account"), [("logistic", ACCOUNTS[1]), *((loss, ACCOUNTS[0]) for loss in SLOPES)], ids=str
)
@pytest.mark.parametrize("case", CASES)
def test_receipts_hold_for_added_and_weighted_rows(case, loss, account):
    random = np.random.default_rng(CASES.index(case))
    X, y, lam = problem(case, loss, random)
    masses = random.choice([0, 0.3, 1, 25], len(X))
    live(estimator(loss, lam=lam, random_state=0, **account), loss, X[::-1], y[::-1], 30, 50, masses=masses)


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize("case", CASES)
def test_receipts_hold_for_a_softmax(case, layout):
    random = np.random.default_rng(CASES.index(case))
    X, _, lam = problem(case, "logistic", random)
    y = (X @ random.normal(size=(X.shape[1], 4)) * 3 + random.normal(size=(len(X), 4))).argmax(axis=1)
    model = CertifiedLogisticRegression(
        lam, multi_class="multinomial", classes=range(4), class_weight={1: 3.0, 2: 0.0}, random_state=0
    )
    masses, factors = random.choice([0.5, 1, 8], len(X)), np.array([1, 3, 0, 1])[y]
    live(model, "softmax", X, np.eye(4)[y], 24, 60, layout, masses, factors)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "multi_class"),
    [(np.array, "multinomial"), (sparse.csr_array, "multinomial"), (sparse.csr_array, "ovr")],
)
def test_receipts_hold_with_a_rough_inverse_and_rows_that_outgrow_their_room(
    layout, multi_class, monkeypatch
):
    monkeypatch.setattr(matrices, "MAX_MATRIX_ENTRIES", 0)
    random = np.random.default_rng(0)
    X = random.normal(size=(800, 900)) * (random.random((800, 900)) < 4 / np.arange(1, 901))
    y = (X[:, :3] + random.normal(size=(800, 3))).argmax(axis=1)
    model = CertifiedLogisticRegression(1e-4, fit_intercept=True, multi_class=multi_class, random_state=0)
    loss, labels = ("logistic", 2 * np.eye(3)[y] - 1) if multi_class == "ovr" else ("softmax", np.eye(3)[y])
    live(model, loss, X, labels, 16, 768, layout)
    rows = model._model.rows
    assert model._model.account.hessians.rough.rank < rows.width and rows.capacity > 768 and rows.compiled


def test_added_rows_skip_passes_too(monkeypatch):
    X, y = blobs(rows=9000, width=60)
    y = np.where(np.random.default_rng(0).random(9000) < 0.1, 1 - 2 * y, 2 * y - 1)
    passes, at = [], objective.Objective.at
    monkeypatch.setattr(objective.Objective, "at", lambda self, w: passes.append(1) or at(self, w))
    live(CertifiedLogisticRegression(lam=1e-4, sigma=0.01, random_state=0), "logistic", X, y, 80, 8900)
    assert len(passes) < 50
