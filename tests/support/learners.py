"""Small learners that compile and train in a moment."""

import random

import numpy as np

import circuitc as cc

NAMES = ["yuheng", "diondre", "xavien", "jori", "juanluis", "erandi", "phia", "samatha"]


def reference_weights():
    generator = random.Random(42)
    generator.shuffle(list(range(32033)))
    return [generator.gauss(0, 0.08) for _ in range(4192)]


def regression_data(rows=40, seed=0):
    generator = np.random.default_rng(seed)
    features = generator.normal(size=(rows, 3))
    return features, np.tanh(features @ [1.0, -0.5, 0.3]) + generator.normal(0, 0.3, rows)


def squared_error(params, example):
    x, y = example
    return (cc.tanh(params["w"] @ x + params["b"]) - y) ** 2


def small_learner(rows=40, seed=0, optimizer=None, **options):
    return cc.Learner(
        {"w": np.array([0.1, 0.2, -0.1]), "b": 0.0},
        squared_error,
        regression_data(rows, seed),
        optimizer or cc.optim.SGD(0.05, momentum=0.5),
        cc.Batches(size=4, epochs=2, seed=1),
        **options,
    )


def rough_learner():
    return small_learner(optimizer=cc.optim.Adam(0.9, beta1=0.0, beta2=0.1, eps=1e-10))


def query(params):
    return cc.tanh(params["w"] @ np.array([1.0, 0.5, -1.0]) + params["b"])


def vector_query(params):
    return cc.exp(params["w"]) + params["b"]
