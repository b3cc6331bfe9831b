"""Certified removal against scikit-learn and the paper's method, on Fashion-MNIST's sneakers and boots."""

import harness  # isort: skip

import os
import sys
import tempfile
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from circuitc.removal import CertifiedLogisticRegression, ModelStore

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
from removal_data import images

LAM, REMOVALS = 1e-4, 1000
X, X_test, y, y_test = images("fashion", two_classes=True)
ORDER = np.random.default_rng(0).permutation(len(X))[:REMOVALS].tolist()
KEPT = np.delete(np.arange(len(X)), ORDER)


def peer(
    rows: np.ndarray, labels: np.ndarray, solver: str = "lbfgs", tol: float = 1e-4
) -> LogisticRegression:
    model = LogisticRegression(
        C=1 / (LAM * len(rows)), fit_intercept=False, solver=solver, tol=tol, max_iter=2000
    )
    return model.fit(rows, labels)


def residual(w: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> float:
    signs = np.where(labels == y.max(), 1, -1)
    return float(np.linalg.norm(LAM * len(rows) * w[0] - (signs * expit(-signs * (rows @ w[0]))) @ rows))


def mean_removal(model: CertifiedLogisticRegression | ModelStore, ids: list[int]) -> float:
    return harness.timed(lambda: [model.remove(id_) for id_ in ids]) / len(ids)


def fitting() -> float:
    harness.heading("Fitting to a certifiable residual")
    model = CertifiedLogisticRegression(LAM)
    ours = harness.best_time(lambda: model.fit(X, y))
    needed = model.receipt_.budget / 15  # τ₀, at which our own fit stops
    assert residual(model.private_coef_, X, y) <= model.receipt_.spent <= needed
    times = []
    for solver in ("lbfgs", "newton-cg", "newton-cholesky", "liblinear"):
        # Each solver gets the loosest tolerance that reaches the residual.
        tolerances = (
            t for t in np.geomspace(1e-5, 1e-10, 11) if residual(peer(X, y, solver, t).coef_, X, y) <= needed
        )
        tol = next(tolerances, None)
        theirs = (
            None
            if tol is None
            else min(harness.timed(lambda s=solver, t=tol: peer(X, y, s, t)) for _ in range(2))
        )
        harness.row(f"residual ≤ {needed:.1e}", ours, f"scikit-learn {solver}", theirs)
        times.append(theirs or np.inf)
    return min(times)


def removing(certifiable: float) -> float:
    harness.heading(f"One removal, as the mean of {REMOVALS:,}")
    mean_removal(CertifiedLogisticRegression(LAM).fit(X, y), ORDER[:60])  # compiles the kernels
    model = CertifiedLogisticRegression(LAM).fit(X, y)
    ours = mean_removal(model, ORDER)
    assert residual(model.private_coef_, X[KEPT], y[KEPT]) <= model.receipt_.spent <= model.receipt_.budget
    paper = mean_removal(CertifiedLogisticRegression(LAM, accounting="paper", sigma=10).fit(X, y), ORDER[:10])
    retraining = harness.best_time(lambda: peer(X, y))
    harness.row("in memory", 1e3 * ours, "`paper`, σ = 10 (mean of 10)", 1e3 * paper, "ms")
    harness.row("in memory", 1e3 * ours, "scikit-learn retraining, default tolerance", 1e3 * retraining, "ms")
    harness.row("in memory", 1e3 * ours, "scikit-learn retraining, certifiable", 1e3 * certifiable, "ms")
    accuracy, removed = model.score(X_test, y_test), ORDER[:200]
    adding = harness.timed(lambda: [model.add(X[[row]], y[[row]]) for row in removed]) / len(removed)
    harness.row(
        "adding a row, in memory",
        1e3 * adding,
        "scikit-learn retraining, default tolerance",
        1e3 * retraining,
        "ms",
    )
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "store")
        with ModelStore.create(path, X, y, lam=LAM) as store:
            durable = mean_removal(store, ORDER[:-3])

        def reopened(id_: int) -> None:
            with ModelStore(path) as store:
                store.remove(id_, erase=True)

        cold = harness.timed(lambda: list(map(reopened, ORDER[-3:]))) / 3
        with ModelStore(path) as store:
            assert store.verify().ok
    for case, time in (("in an open store", durable), ("opening the store, and erasing wholly", cold)):
        harness.row(case, 1e3 * time, "scikit-learn retraining, default tolerance", 1e3 * retraining, "ms")
    noiseless = peer(X[KEPT], y[KEPT], tol=1e-9).score(X_test, y_test)
    print(f"\nTest accuracy then: {accuracy:.2%}; noiseless retraining: {noiseless:.2%}.")
    return ours


def scaling(small: float) -> None:
    harness.heading("Ten times the rows (the images again, with jitter)")
    random = np.random.default_rng(0)
    rows, labels = np.tile(X, (10, 1)), np.tile(y, 10)
    for part in np.split(rows, 10):
        part += random.normal(scale=0.003, size=part.shape)
    ids = random.permutation(len(rows))[:REMOVALS].tolist()
    large = mean_removal(CertifiedLogisticRegression(LAM).fit(rows, labels), ids)
    harness.row("one removal", 1e3 * large, "10 × the time at 12,000 rows", 1e4 * small, "ms")
    tracemalloc.start()
    mean_removal(CertifiedLogisticRegression(LAM).fit(rows, labels), ids)
    peak = tracemalloc.get_traced_memory()[1]
    harness.row("peak memory of the model", peak / 1e6, "2 × the data", 2 * rows.nbytes / 1e6, "MB")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    scaling(removing(fitting()))
