"""Thirty functions of SciPy and scikit-learn, traced unchanged. SciPy reads its setting when it is imported.

Run as a program, it prints what became of each, as JSON.
"""

import json
import os

os.environ["SCIPY_ARRAY_API"] = "1"

import numpy as np
import sklearn
from scipy import fft, integrate, linalg, optimize, special, stats
from scipy.spatial import distance
from sklearn import metrics
from sklearn.metrics import pairwise
from sklearn.utils import extmath

import circuitc as cc

FUNCTIONS = {
    **{name: getattr(special, name) for name in ("logsumexp", "softmax", "log_softmax", "expit", "entr")},
    "rel_entr": lambda x: special.rel_entr(x[0], x[1]),
    **{name: getattr(stats, name) for name in ("zscore", "gmean", "skew", "kurtosis", "variation", "sem")},
    **{name: getattr(stats, name) for name in ("entropy", "circmean")},
    "moment": lambda x: stats.moment(x, 3),
    **{name: getattr(integrate, name) for name in ("trapezoid", "cumulative_trapezoid", "simpson")},
    "rosen": lambda x: optimize.rosen(x[0]),
    "rosen_der": lambda x: optimize.rosen_der(x[0]),
    "fft": lambda x: abs(fft.fft(x)),
    "dct": fft.dct,
    "expm": linalg.expm,
    "solve_triangular": lambda x: linalg.solve_triangular(x, x[0]),
    "euclidean": lambda x: distance.euclidean(x[0], x[1]),
    "mean_squared_error": lambda x: metrics.mean_squared_error(x[0], x[1]),
    "r2_score": lambda x: metrics.r2_score(x[0], x[1]),
    "rbf_kernel": pairwise.rbf_kernel,
    "cosine_similarity": pairwise.cosine_similarity,
    "sklearn's softmax": extmath.softmax,
}


def outcome(function):
    x = np.random.default_rng(0).uniform(0.2, 2, (5, 5))
    try:
        with sklearn.config_context(array_api_dispatch=True, assume_finite=True):
            circuit = cc.trace(lambda x: function(x), x=x.shape)
    except cc.CircuitError as error:
        return f"refused: {error}"
    np.testing.assert_allclose(cc.compile(circuit, tier="interpreter")(x), function(x), rtol=1e-11)
    return "traced"


if __name__ == "__main__":
    print(json.dumps({name: outcome(function) for name, function in FUNCTIONS.items()}))
