"""Certified removal by hand: losses with their slopes, and the residual in extended precision."""

import numpy as np
import pandas as pd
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


def softmax_slopes(scores, one_hot):
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True) - one_hot


def residual(loss, w, X, y, lam, b=0.0, weights=1.0, mass=None):
    """‖∇L‖ over all heads. `y` has a label for each row, or for each row and head."""
    X, w = np.asarray(X, np.longdouble), np.atleast_2d(w).astype(np.longdouble)
    slopes = weights * {**SLOPES, "softmax": softmax_slopes}[loss](X @ w.T, np.reshape(y, (len(X), -1)))
    return float(np.sqrt(np.sum((slopes.T @ X + lam * (mass or len(X)) * w + b) ** 2)))


def cancer():
    """Standardised columns, rows of length 1, and labels ±1."""
    X, target = load_breast_cancer(return_X_y=True)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    return X / np.linalg.norm(X, axis=1, keepdims=True), 2 * target - 1


def blobs(rows=120, width=5, classes=2, seed=0):
    random = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    return (random.normal(size=(rows, width)) + 2 * random.normal(size=(classes, width))[y]) / width, y


def customers(rows, seed=0):
    """A table with a column of each kind, and some empty cells."""
    random = np.random.default_rng(seed)
    income, age = np.exp(random.normal(10.5, 0.6, rows)), random.integers(18, 90, rows)
    plan, angry = random.choice(["basic", "family", "pro"], rows), random.random(rows) < 0.2
    score = 2 * (10.5 - np.log(income)) + 2 * (plan == "basic") + 3 * angry - 1.5
    return pd.DataFrame(
        {
            "customer": [f"c{seed}-{row:04}" for row in range(rows)],
            "income": [f"${value:,.2f}" for value in income],
            "age": np.where(random.random(rows) < 0.1, np.nan, age),
            "discount": [f"{value}%" for value in random.choice([0, 5, 12.5], rows)],
            "plan": plan,
            "joined": (np.datetime64("2015-01-01") + random.integers(0, 3000, rows)).astype(str),
            "paperless": random.choice(["yes", "no"], rows),
            "note": np.where(angry, "called twice about a wrong bill", "asked about a new phone"),
            "left": np.where(random.logistic(size=rows) < score, "yes", "no"),
        }
    )
