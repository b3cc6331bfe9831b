import math
import pickle

import numpy as np
import pandas as pd
import pytest
from removal_reference import blobs, cancer, log_cosh, residual
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.estimator_checks import check_estimator

import circuitc as cc
from circuitc.removal import (
    CertifiedClassifier,
    CertifiedLogisticRegression,
    CertifiedRegressor,
    CertifiedRidge,
    NotConvexError,
)
from circuitc.removal.accounting import measured
from circuitc.removal.solving import matrices

X, Y = blobs()


@pytest.mark.quick_one_in(3)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        CertifiedLogisticRegression(),
        CertifiedLogisticRegression(accounting="paper", fit_intercept=True),
        CertifiedLogisticRegression(multi_class="multinomial", fit_intercept=True),
        CertifiedClassifier(),
        CertifiedRegressor(),
        CertifiedRidge(),
    ],
    ids=repr,
)
def test_scikit_learns_checks(model):
    check_estimator(model)


def test_the_objective_is_scikit_learns():
    X, y = cancer()
    model = CertifiedLogisticRegression(lam=0.01, random_state=0).fit(X, y)
    peer = LogisticRegression(C=1 / 5.69, fit_intercept=False, tol=1e-10).fit(X, y)
    assert np.linalg.norm(model.private_coef_ - peer.coef_) <= model.receipt_.spent / 5.69 + 1e-6
    assert model.score(X, y) >= peer.score(X, y) - 0.005


@pytest.mark.parametrize("lam", [1e-5, 1e-2, 10.0])
def test_the_default_noise_costs_no_visible_accuracy(lam):
    X, y = cancer()
    model = CertifiedLogisticRegression(lam, random_state=0).fit(X, y)
    assert np.mean(model.predict(X) == np.sign(X @ model.private_coef_[0])) > 0.995


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_ridge_removal_is_exact(layout):
    target = X @ np.arange(5) + np.sin(np.arange(120))
    target[5] = 1e9
    model = CertifiedRidge(lam=0.01).fit(layout(X), target)
    for count in range(1, 12):
        receipt = model.remove(count - 1)
        peer = Ridge(alpha=0.01 * (120 - count) / 2, fit_intercept=False).fit(X[count:], target[count:])
        np.testing.assert_allclose(model.coef_, peer.coef_, rtol=1e-10)
    assert (receipt.epsilon, receipt.delta, receipt.noise_scale, receipt.seeded) == (0, 0, 0, False)
    assert receipt.spent <= receipt.budget < 1e-9


def test_any_loss_resists_outliers():
    target = X @ np.arange(5.0)
    spoiled = np.r_[1e6, target[1:]]
    assert CertifiedRegressor(log_cosh, lam=1e-4, random_state=0).fit(X, spoiled).score(X, target) > 0.99
    entropy = cc.trace(lambda s, y: cc.nn.softplus(s) - y * s, s=(), y=())
    model = CertifiedClassifier(entropy, labels=(0, 1), random_state=0).fit(X, Y)
    np.testing.assert_allclose(
        model.coef_, CertifiedLogisticRegression(random_state=0).fit(X, Y).coef_, rtol=1e-6
    )
    with pytest.raises(NotConvexError):
        CertifiedClassifier(lambda s, y: cc.nn.sigmoid(-y * s)).fit(X, Y)


def test_frames_string_labels_and_ids_that_own_many_rows():
    frame, names = pd.DataFrame(X, columns=list("abcde")), np.array(["no", "yes"])[Y]
    owners = pd.Series([f"{row // 3:03}" for row in range(120)])
    model = CertifiedLogisticRegression(random_state=0).fit(frame, names, ids=owners)
    receipt = model.remove("007")
    assert (receipt.ids, receipt.rows, len(model.ids_)) == (("007",), 3, 39)
    kept = (owners != "007").to_numpy()
    assert residual("logistic", model.private_coef_, X[kept], 2 * Y[kept] - 1, 1e-3) <= receipt.spent
    assert model.score(frame, names) > 0.9
    w = model.private_coef_[0]
    change = 3e-3 * w - ((2 * Y[:3] - 1) / (1 + np.exp((2 * Y[:3] - 1) * (X[:3] @ w)))) @ X[:3]
    assert model.removal_cost()[0] == pytest.approx(np.linalg.norm(change))


def test_a_mislabelled_row_costs_most():
    y = Y.copy()
    y[17] = 1 - y[17]
    assert (
        CertifiedLogisticRegression(random_state=0).fit(X + 2 * Y[:, None] - 1, y).removal_cost().argmax()
        == 17
    )


@pytest.mark.parametrize("accounting", ["measured", "paper"])
def test_hashed_text_needs_no_matrix_of_its_width(accounting):
    texts = [f"{'good fine' if i % 2 else 'bad poor'} word{i} item{i % 7}" for i in range(200)]
    features, y = HashingVectorizer(n_features=2**14).transform(texts), np.arange(200) % 2
    model = CertifiedLogisticRegression(accounting=accounting, random_state=0).fit(features, y)
    receipt = model.remove([0, 1])
    b = model._model.state.perturbation
    assert (
        residual("logistic", model.private_coef_, features[2:].toarray(), 2 * y[2:] - 1, 1e-3, b)
        <= receipt.spent
    )
    assert all(len(moment.matrix) < 300 for moment in model._model.account.hessians.moments)
    assert model.score(features, y) == 1 and model.removal_cost().shape == (198,)


def test_noise_is_secret_fresh_and_drawn_once_for_a_release():
    first, second = (CertifiedLogisticRegression().fit(X, Y) for _ in range(2))
    assert (first.coef_ != second.coef_).all() and not first.receipt_.seeded
    noise = first.coef_ - first.private_coef_
    spent = first.remove(3).spent
    released = first.coef_.copy()
    assert np.abs(released - first.private_coef_ - noise).min() > 1e-12
    again = first.remove([3, 3])
    assert (again.ids, again.already_removed, again.rows, again.spent) == ((), (3,), 0, spent)
    assert (first.coef_ == released).all() and (pickle.loads(pickle.dumps(first)).coef_ == released).all()
    assert CertifiedLogisticRegression(random_state=0).fit(X, Y).receipt_.seeded


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_a_removed_row_leaves_memory_and_rebuilding_clears_its_trace(layout):
    given = layout(X)
    model = CertifiedLogisticRegression(random_state=0).fit(given, Y)
    assert X[9].tobytes() in pickle.dumps(model)
    model.remove(9)
    assert not any(value.tobytes() in pickle.dumps(model) for value in X[9])
    assert abs(given - X).max() == 0
    released = model.coef_
    model.rebuild()
    fresh = CertifiedLogisticRegression().fit(layout(np.delete(X, 9, 0)), np.delete(Y, 9))
    assert (model.private_coef_ == fresh.private_coef_).all() and (model.coef_ == released).all()
    assert pickle.loads(pickle.dumps(model)).remove([9, 10]).already_removed == (9,)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ([1, 500], "no remaining row has the id 500"),
        ([-1], "id -1"),
        (["1"], "id '1'"),
        (Y == 1, "an id is a number or a string"),
        (np.flatnonzero(Y == 1), "last row of class 1"),
        (range(120), "every row"),
    ],
)
def test_a_bad_request_changes_nothing(request_, message):
    model = CertifiedLogisticRegression(random_state=0).fit(X, Y)
    released = model.coef_
    with pytest.raises(cc.CircuitError, match=message):
        model.remove(request_)
    assert model.coef_ is released and model.remove(1).total_rows == 1


def test_an_interrupted_removal_is_undone(monkeypatch):
    model = CertifiedLogisticRegression(random_state=0).fit(X, Y)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(measured.Measured, "_release", lambda *_: 1 / 0)
        model.remove(range(50))
    assert residual("logistic", model.private_coef_, X, 2 * Y - 1, 1e-3) <= model.receipt_.spent
    receipt = model.remove(0)
    assert residual("logistic", model.private_coef_, X[1:], 2 * Y[1:] - 1, 1e-3) <= receipt.spent


def test_a_declared_class_may_lose_every_row():
    model = CertifiedLogisticRegression(classes=[0, 1, 2], random_state=0).fit(X, Y)
    assert model.remove(np.flatnonzero(Y == 1)).rows == 60
    assert model.classes_.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "parameters",
    [
        *({name: value} for name in ("lam", "epsilon", "sigma") for value in (0, -1, math.nan, math.inf)),
        *({"delta": value} for value in (-0.1, 1, math.nan)),
        *({"accounting": "cheap"}, {"bound": "worst_case"}, {"negative_rate": 0}, {"classes": [0, 5]}),
    ],
    ids=str,
)
def test_bad_parameters(parameters):
    with pytest.raises(cc.CircuitError, match=next(iter(parameters))):
        CertifiedLogisticRegression(**parameters).fit(X, Y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": np.where(X > 0.5, np.nan, X)}, "NaN"),
        ({"X": np.where(X > 0.5, np.inf, X)}, "infinity"),
        ({"X": X * 1e200}, "longer than"),
        ({"X": X * 1e12, "y": np.arange(120) // 60}, "raise lam or sigma"),
        ({"ids": [1, 2]}, "120 rows but 2 ids"),
        ({"ids": [None] * 120}, "an id is"),
        ({"perturbation": [1.0]}, "perturbation"),
    ],
)
def test_bad_data_leaves_the_model_as_it_was(arguments, message):
    model = CertifiedLogisticRegression().fit(X, Y)
    with pytest.raises(cc.CircuitError, match=message):
        model.fit(**{"X": X, "y": Y, **arguments})
    assert model.remove(0).rows == 1


def test_a_weighted_softmax_is_scikit_learns():
    X, y = blobs(classes=4)
    masses, options = 1 + np.arange(120) % 3, {"class_weight": {0: 2.0, 3: 0.5}}
    model = CertifiedLogisticRegression(0.01, multi_class="multinomial", sigma=1e-6, **options)
    model.fit(X[:100], y[:100], sample_weight=masses[:100]).add(X[100:], y[100:], sample_weight=masses[100:])
    model.remove(range(10))
    peer = LogisticRegression(C=100 / masses[10:].sum(), fit_intercept=False, tol=1e-12, **options)
    peer.fit(X[10:], y[10:], sample_weight=masses[10:])
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-5)
    assert pickle.loads(pickle.dumps(model)).remove(11).total_rows == 11
    assert model.removal_cost().shape == (110,)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"class_weight": "balanced"}, "would remember a removed row"),
        ({"class_weight": {0: -1}}, "class_weight of 0"),
        ({"class_weight": {"0": 1}}, "not among the classes"),
        ({"multi_class": "auto"}, "multi_class"),
        ({"multi_class": "multinomial", "accounting": "paper"}, "needs accounting measured"),
        ({"multi_class": "multinomial", "negative_rate": 0.5}, "not multinomial"),
    ],
)
def test_bad_classes_and_weights(parameters, message):
    with pytest.raises(cc.CircuitError, match=message):
        CertifiedLogisticRegression(**parameters).fit(X, Y)


def test_wide_sparse_ridge_removal_is_exact(monkeypatch):
    monkeypatch.setattr(matrices, "MAX_MATRIX_ENTRIES", 0)
    rows, target = sparse.random_array((300, 900), density=0.02, format="csr", rng=0), np.sin(np.arange(300))
    model = CertifiedRidge(lam=1e-4).fit(rows, target)
    model.remove(range(5))
    peer = Ridge(alpha=1e-4 * 295 / 2, fit_intercept=False).fit(rows[5:].toarray(), target[5:])
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-10)
    assert model._model.account.hessians.rough is not None
