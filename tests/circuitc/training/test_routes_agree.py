"""On seeded random learners, every route to a deletion agrees with the others and with the interpreter."""

import random

import numpy as np
import pytest
from random_circuits import evaluate

import circuitc as cc
from circuitc.backends.interpreter import interpret

ROWS, LENGTH, WIDTH = 6, 6, 4


def constant_loop(p, h, length):
    """It reads neither parameters nor data, so it is hoisted out of the training."""
    return h * cc.scan(lambda c, _: (c * 0.5, c), 1.0, length=WIDTH)[1]


def recurrent(p, h, length):
    return cc.scan(lambda state, row: (cc.tanh(p["w"] @ state + row),) * 2, p["b"], h)[1]


def attention(p, h, length):
    return cc.nn.softmax(h @ h.T, mask=cc.arange(LENGTH) < length) @ h


LAYERS = [
    constant_loop,
    recurrent,
    attention,
    lambda p, h, length: cc.nn.gelu(cc.nn.linear(h, p["w"], p["b"])),
    lambda p, h, length: cc.nn.relu(h + p["b"]) - cc.maximum(h, h[::-1]) / 4,
    lambda p, h, length: cc.nn.layer_norm(h) / (2 + p["b"] ** 2),
    lambda p, h, length: cc.where(cc.arange(LENGTH)[:, None] < length, h, p["b"]),
]
POOLS = [
    lambda h, length: cc.where((cc.arange(LENGTH) < length)[:, None], h, 0).sum(0),
    lambda h, length: h[length - 1],
    lambda h, length: h.mean(0),
]


def random_learner(seed):
    rng, generator = random.Random(seed), np.random.default_rng(seed)
    last = LAYERS[seed % len(LAYERS)]
    # Masked attention under masked pooling strains the scheduler most, unless a loop comes before it.
    layers = [last, attention if last is attention else rng.choice(LAYERS)]
    pool = POOLS[0] if last is attention else rng.choice(POOLS)

    def loss(p, example):
        x, length = example
        h = cc.nn.linear(x, p["w"])
        for layer in layers[::-1]:
            h = layer(p, h, length)
        return (pool(h, length) ** 2).sum() / 8

    return cc.Learner(
        {"w": generator.normal(0, 0.5, (WIDTH, WIDTH)), "b": generator.normal(0, 0.5, WIDTH)},
        loss,
        (generator.normal(size=(ROWS, LENGTH, WIDTH)), generator.integers(1, LENGTH + 1, ROWS)),
        rng.choice([cc.optim.SGD(0.02, momentum=0.5), cc.optim.Adam(0.01, eps=0.1)]),
        cc.Batches(4 if last is attention else rng.choice([1, 2, 4]), epochs=2, seed=seed),
    )


def query(params):
    return cc.tanh(params["w"] @ params["b"]).sum()


@pytest.mark.quick_one_in(3)
@pytest.mark.parametrize("seed", range(len(LAYERS)))
def test_routes_agree(seed):
    learner = random_learner(seed)
    measurement = learner.measurement(query)
    whole = learner.circuit.with_outputs(measurement.apply(learner.circuit.outputs))
    deletions = [[ROWS - 1], [2], [0, 3]]
    expected = [evaluate(whole, np.isin(range(ROWS), rows))[0] for rows in deletions]
    np.testing.assert_allclose([learner.retrain(query, rows) for rows in deletions], expected, rtol=1e-10)
    # Each by itself, since a retraining starts from the first step that its deletion changes.
    together = [learner.retrain_many(query, [rows])[0] for rows in deletions]
    np.testing.assert_allclose(together, expected, rtol=1e-10)

    direction = np.random.default_rng(seed).normal(size=ROWS)
    (terms,) = interpret(whole, cc.rings.Series(2), [np.outer(direction, [0, 1, 0])])
    np.testing.assert_allclose(learner.taylor(query, direction, 2), terms, rtol=1e-9)
    slopes = learner.training.slopes(measurement)[:, 0]
    assert slopes @ direction == pytest.approx(terms[1], rel=1e-9)

    sketch = cc.sketch(learner, directions=8, degree=1)
    assert sketch.predict(query, [0, 3]).terms[1] == pytest.approx(slopes[0] + slopes[3], rel=1e-4)
