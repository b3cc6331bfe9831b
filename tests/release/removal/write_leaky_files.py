"""The record of how circuitc 0.1.0 wrote two stores that give away the row that they removed."""

import sys
from pathlib import Path

import numpy as np

from circuitc.removal import ModelStore


def incomes(seed=0):
    random = np.random.default_rng(seed)
    X = np.c_[random.normal(size=80), random.uniform(20, 90, 80)].round(3)
    return X, X[:, 0] > 0, {}


def pictures(seed=0):
    X = np.random.default_rng(seed).normal(size=(60, 48)).round(3) / 7
    return X, X[:, 0] > 0, {"lam": 1.0, "sigma": 0.1}


if __name__ == "__main__":
    for table in (incomes, pictures):
        X, y, options = table()
        with ModelStore.create(Path(sys.argv[1], f"{table.__name__}.db"), X, y, **options) as store:
            store.remove(7)
