"""Certified removal by hand: losses with their slopes, and the residual in extended precision."""

import numpy as np
from sklearn.datasets import load_breast_cancer

import circuitc as cc


def log_cosh(score, label):
    return cc.log((cc.exp(score - label) + cc.exp(label - score)) / 2)


SLOPES = {
    "logistic": lambda s, y: -y * np.exp(-np.logaddexp(0, y * s)),
    "squared": lambda s, y: 2 * (s - y),
    "pseudo-huber": lambda s, y: (s - y) / np.sqrt(1 + (s - y) ** 2),
    "log-cosh": lambda s, y: np.tanh(s - y),
}


def residual(loss, w, X, y, lam, b=0.0, weights=1.0):
    """‖∇L‖ over all heads. `y` has a label for each row, or for each row and head."""
    X, w = np.asarray(X, np.longdouble), np.atleast_2d(w).astype(np.longdouble)
    slopes = weights * SLOPES[loss](X @ w.T, np.reshape(y, (len(X), -1)))
    return float(np.sqrt(np.sum((slopes.T @ X + lam * len(X) * w + b) ** 2)))


def cancer():
    """Standardised columns, rows of length 1, and labels ±1."""
    X, target = load_breast_cancer(return_X_y=True)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    return X / np.linalg.norm(X, axis=1, keepdims=True), 2 * target - 1


def blobs(rows=120, width=5, classes=2, seed=0):
    random = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    return (random.normal(size=(rows, width)) + 2 * random.normal(size=(classes, width))[y]) / width, y
