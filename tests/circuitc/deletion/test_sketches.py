import tracemalloc

import numpy as np
import pytest
from learners import query, rough_learner, small_learner, vector_query
from scipy.stats import spearmanr

import circuitc as cc
from circuitc.deletion import UnreliablePrediction
from circuitc.deletion.predicting import contents, estimators
from circuitc.deletion.streams import random_directions
from circuitc.training.units import Deletion

DELETED = [3, 11, 30]


@pytest.fixture(scope="module")
def learner():
    return small_learner()


@pytest.fixture(scope="module")
def exact(learner):
    return learner.taylor(query, np.isin(range(40), DELETED))


def test_least_squares_is_exact_once_there_are_enough_equations(learner, exact):
    first = cc.sketch(learner, directions=20).predict(query, DELETED)
    np.testing.assert_allclose(first.terms, [*exact[:2], 0, 0], atol=1e-12)
    assert first.stderr == 0
    assert first.change == pytest.approx(first.after - first.before)
    second = cc.sketch(learner, degree=2, directions=410).predict(query, DELETED)
    np.testing.assert_allclose(second.terms, exact[:3], atol=1e-11)


def test_own_terms_leave_only_the_interactions_to_estimate(learner, exact):
    sketch = cc.sketch(learner, degree=2, directions=390, own_terms=True)
    np.testing.assert_allclose(sketch.predict(query, DELETED, order=2).terms, exact[:3], atol=1e-11)


@pytest.mark.parametrize("estimator", ["least_squares", "mean", "median_of_means"])
def test_standard_errors_are_honest(learner, estimator):
    influence, scores = learner.influence(query), []
    for seed in range(20):
        count = 10 if estimator == "least_squares" else 96
        response = cc.sketch(learner, degree=1, directions=count, seed=seed).measure(query, estimator)
        for start in range(0, 40, 8):
            prediction = response.predict(range(start, start + 8))
            scores.append((prediction.change - influence[start : start + 8].sum()) / prediction.stderr)
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.4


def test_the_papers_estimator_is_unbiased_at_higher_orders():
    learner = small_learner(4)
    exact = learner.taylor(query, [1, 0, 1, 0])
    terms = cc.sketch(learner, directions=8000).predict(query, [0, 2], "mean").terms
    np.testing.assert_allclose(terms, exact, rtol=0.15)


def test_the_default_design_is_exact_for_one_unit_and_close_for_many(learner):
    sketch = cc.sketch(learner)
    assert (sketch.design.own, sketch.design.left_out, sketch.design.directions) == (True, True, 0)
    one, truth = sketch.predict(query, [7]), learner.retrain(query, [7])
    assert one.change == pytest.approx(truth - one.before, rel=1e-6)  # effects are kept in float32
    assert one.interval[0] <= truth <= one.interval[1] < truth + 1e-7
    assert sketch.predict(query, {7: 0.5}).after == pytest.approx(learner.retrain(query, {7: 0.5}), abs=1e-7)
    assert sketch.predict(query, []).change == 0
    scores = sketch.validate(learner, vector_query, size=4, sets=100)
    alone = [learner.retrain(query, [row]) - one.before for row in DELETED]
    np.testing.assert_allclose(sketch.measure(query).effects[DELETED], alone, rtol=1e-6)
    assert scores.error < sketch.validate(learner, vector_query, size=4, sets=100, order=1).error < 1
    correlations = [spearmanr(*columns).statistic for columns in zip(scores.predicted.T, scores.retrained.T)]
    assert scores.lds == pytest.approx(np.mean(correlations))
    assert scores.coverage >= 0.9
    assert scores.width < 8


def test_few_owners_get_their_interactions_too():
    learner = small_learner(units=np.arange(40) % 6)
    exact = learner.taylor(query, [1, 0, 1, 0, 0, 1])
    np.testing.assert_allclose(cc.sketch(learner).predict(query, [0, 2, 5], order=3).terms, exact, atol=1e-11)


def test_many_units_are_solved_as_few_are_but_without_a_copy(monkeypatch):
    monkeypatch.setattr(estimators, "_BLOCK", 2**14)
    directions = np.concatenate([random_directions(20_000, 0, index) for index in range(4)])
    values = directions @ np.random.default_rng(0).normal(size=(20_000, 2))
    expected = estimators.LeastSquares(directions, 1, False).estimator(values)
    estimators.least_squares(directions[:2], 1, False)  # so that SciPy is imported
    tracemalloc.start()
    found = estimators.least_squares(directions, 1, False).estimator(values)
    for rows in (np.arange(5), np.arange(0, 20_000, 2)):
        deletion = Deletion(rows, np.ones(len(rows)))
        np.testing.assert_allclose(found(deletion), expected(deletion), rtol=1e-9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.7 * directions.nbytes


def test_a_budget_picks_a_smaller_design():
    learner = small_learner(400)
    sketch = cc.sketch(learner)
    full = sketch.design
    assert (full.left_out, full.own, full.groups) == (True, False, 200)
    with pytest.warns(UnreliablePrediction, match="own_terms=True"):
        assert sketch.predict(query, [5], order=1).after == sketch.predict(query, [5]).after
    smaller = cc.sketch(learner, max_bytes=full.size - 1)
    assert smaller.design.left_out and 0 < smaller.design.groups < full.groups
    assert smaller.predict(query, [5]).change == pytest.approx(sketch.predict(query, [5]).change)
    assert cc.plan_sketch(learner, own_terms=True).design.own
    chosen = cc.plan_sketch(small_learner(100_000)).design
    assert chosen.passes == 64 and not chosen.left_out
    assert cc.sketch(learner, max_seconds=1000).design == full
    with pytest.raises(cc.CircuitError, match="no sketch fits"):
        cc.sketch(learner, max_bytes=100)


def test_many_deletions_evaluate_each_measurement_once(learner, monkeypatch):
    sketch, calls = cc.sketch(learner), []
    original = contents.measure
    monkeypatch.setattr(contents, "measure", lambda *arguments: calls.append(1) or original(*arguments))
    queries, deletions = [vector_query, lambda params: params["w"] ** 2], [[1], DELETED, {2: 0.3}, []]
    together = sketch.predict_many(queries, deletions)
    assert together.after.shape == (4, 2, 3)
    one = sketch.predict(queries[1], DELETED)
    np.testing.assert_array_equal(together.terms[:, 1, 1], one.terms)
    np.testing.assert_array_equal(together.interval[0][1, 1], one.interval[0])
    assert len(calls) == 2


def test_a_query_that_reads_a_changed_variable_is_not_served_stale(learner):
    sketch, factor = cc.sketch(learner), [1.0]

    def scaled(params):
        return factor[0] * params["b"]

    before = sketch.predict(scaled, [1]).after
    factor[0] = 2.0
    assert sketch.predict(scaled, [1]).after == pytest.approx(2 * before)


def test_rough_training_never_gives_a_confident_number():
    learner = rough_learner()
    with pytest.warns(UnreliablePrediction, match="larger eps"):
        sketch = cc.sketch(learner, directions=8)
    for predict in (sketch.predict, learner.predict):
        with pytest.warns(UnreliablePrediction):
            prediction = predict(query, DELETED)
        assert prediction.interval == (-np.inf, np.inf)
        assert prediction.warnings


def test_stability_estimates_the_norm_of_the_gradient(learner):
    stability = learner.stability(query, degree=3, directions=400)
    assert stability.norms[0] == pytest.approx(np.linalg.norm(learner.influence(query)), rel=0.1)
    assert stability.warning is None


def test_a_sketch_runs_the_guards_of_a_polynomial_measurement(learner):
    narrow = cc.polynomialize(
        learner.measurement(query), ranges={"params.w": (-0.01, 0.01), "params.b": (-0.01, 0.01)}
    )
    with pytest.raises(cc.CircuitError, match="input of tanh"):
        cc.sketch(learner).predict(narrow.circuit, DELETED)


def test_limits_are_refused_at_once(learner):
    with pytest.raises(cc.CircuitError, match=r"takes [\d,.]+ GB.*path="):
        cc.sketch(learner, directions=10**10)
    for options in ({"degree": 0}, {"degree": 50}, {"directions": 0}, {"workers": 0}, {"seed": -1}):
        with pytest.raises(cc.CircuitError, match=next(iter(options))):
            cc.sketch(learner, **options)
