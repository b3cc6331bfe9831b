"""Every route to a deletion runs on the Numba and JAX tiers."""

import pickle

import numpy as np
import pytest
from learners import NAMES, query, reference_weights, regression_data, small_learner, vector_query

import circuitc as cc
from circuitc.models import microgpt

TIERS = ["numba", "jax"]


def answers(learner):
    complex_direction = np.exp(1j * np.arange(8))
    return {
        "retrain": learner.retrain(query, [3]),
        "retrain_many": learner.retrain_many(query, [[7], [1, 2], [0]]),
        "influence": learner.influence(vector_query),
        "taylor": learner.taylor(query, complex_direction, 2),
        "own terms": cc.sketch(learner, degree=2).predict(query, [1, 6]).terms,
        "directions": cc.sketch(learner, directions=8, degree=2).predict(query, [1, 6]).terms,
    }


@pytest.mark.slow
@pytest.mark.parametrize("tier", TIERS)
def test_routes_agree_with_the_default_tier(tier):
    learner = small_learner(8, tier=tier)
    expected = answers(small_learner(8))
    for route, found in answers(learner).items():
        # A sketch is stored in single precision.
        tolerance = 1e-5 if route in ("own terms", "directions") else 1e-11
        np.testing.assert_allclose(found, expected[route], rtol=tolerance, err_msg=route)
    driver = pickle.loads(pickle.dumps(learner.training.driver))
    assert driver.tier == tier
    np.testing.assert_array_equal(driver.train(np.zeros(8))[0], learner.training.trained[0])


# Of z⁰ to z³ along a complex direction, from the paper's own code.
EIGHT_NAMES = [
    3.414523744246287,
    0.0038226935679604 + 0.0035275903887035j,
    0.0011628295606759 - 0.0006898601601865j,
    -0.0002046505030775 - 0.0003755146188778j,
]


def eight_name_direction():
    generator = np.random.default_rng(0)
    direction = generator.normal(size=8) + 1j * generator.normal(size=8)
    return direction / np.linalg.norm(direction)


@pytest.mark.slow
def test_microgpt_on_the_numba_tier():
    learner = microgpt.learner(NAMES, init=reference_weights(), tier="numba")
    terms = learner.taylor(microgpt.loss_on("max"), eight_name_direction())
    np.testing.assert_allclose(terms, EIGHT_NAMES, atol=1e-13, rtol=0)


def test_microgpt_through_the_series_pass():
    learner = microgpt.learner(NAMES, init=reference_weights())
    measurement = learner.measurement(microgpt.loss_on("max"))
    whole = learner.circuit.with_outputs(measurement.apply(learner.circuit.outputs))
    run = cc.compile(cc.series(whole, 3), cc.rings.Complex128(), tier="interpreter")
    terms = run(np.outer(eight_name_direction(), [0, 1, 0, 0]))
    np.testing.assert_allclose(terms, EIGHT_NAMES, atol=1e-13, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("tier", TIERS)
def test_single_precision_with_dropout_and_relu(tier):
    def loss(params, example):
        x, y = example
        return (cc.nn.relu(cc.nn.dropout(x, 0.25) @ params["w"] + params["b"]) - y) ** 2

    def terms(tier):
        start, batches = {"w": np.array([0.1, 0.2, -0.1]), "b": 0.5}, cc.Batches(4, epochs=2, seed=1)
        learner = cc.Learner(
            start, loss, regression_data(8), cc.optim.SGD(0.1), batches, tier=tier, dtype="float32"
        )
        return learner.taylor(query, np.exp(1j * np.arange(8)), 1)

    np.testing.assert_allclose(terms(tier), terms(None), rtol=1e-4)
