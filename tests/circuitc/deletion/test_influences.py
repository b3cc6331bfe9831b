import itertools

import numpy as np
import pytest
from learners import query, rough_learner, small_learner, vector_query

import circuitc as cc
from circuitc.deletion import UnreliablePrediction
from circuitc.deletion.building import planning
from circuitc.deletion.validation import random_deletions
from circuitc.models import mlp
from circuitc.training.measuring import measure

pytestmark = pytest.mark.filterwarnings("error::circuitc.deletion.UnreliablePrediction")

GENERATOR = np.random.default_rng(0)
FEATURES = GENERATOR.normal(size=(140, 5))
TARGETS = (FEATURES[:, 0] + FEATURES[:, 1] ** 2 + GENERATOR.normal(0, 0.5, 140) > 1).astype(int)
TEST_SET = mlp.loss_on(FEATURES[120:], TARGETS[120:])


def classifier(hidden=4):
    return mlp.learner(FEATURES[:120], TARGETS[:120], hidden=[hidden])


def test_the_slope_is_taken_at_any_downweights():
    learner = small_learner()
    above, below = (dict.fromkeys(range(40), 0.5) | {7: 0.5 + step} for step in (1e-5, -1e-5))
    slope = (learner.retrain(query, above) - learner.retrain(query, below)) / 2e-5
    for at in (0.5, np.full(40, 0.5), dict.fromkeys(range(40), 0.5)):
        assert learner.influence(query, at)[7] == pytest.approx(slope, rel=1e-6)
    for at in (1.5, np.nan, [0.5], "half"):
        with pytest.raises(cc.CircuitError, match="at="):
            learner.influence(query, at)


def test_seeds_give_a_mean_and_its_standard_error():
    learner = classifier()
    circuit = learner.measurement(TEST_SET)
    each = np.array([learner.training.reseeded(seed).slopes(circuit) for seed in range(4)])
    averaged = learner.influence(TEST_SET, seeds=4)
    np.testing.assert_allclose(averaged, each.mean(axis=0))
    np.testing.assert_allclose(averaged.stderr, each.std(axis=0, ddof=1) / 2)
    assert type(averaged * 2) is type(averaged[3:]) is np.ndarray and isinstance(averaged.sum(), float)
    prediction = learner.predict(TEST_SET, [1, 2], method="influence", seeds=4)
    totals = each[:, [1, 2]].sum(axis=1)
    np.testing.assert_allclose(prediction.change, totals.mean(axis=0), atol=1e-7)
    np.testing.assert_allclose(prediction.stderr, totals.std(axis=0, ddof=1) / 2, atol=1e-7)


def test_influence_warns_when_it_explains_little():
    learner = rough_learner()
    with pytest.warns(UnreliablePrediction, match=r"explain little.*seeds=8"):
        checked = learner.influence(query)
    np.testing.assert_array_equal(learner.influence(query, check=False), checked)
    with pytest.warns(UnreliablePrediction, match="seeds disagree"):
        learner.influence(query, seeds=3)
    with pytest.warns(UnreliablePrediction, match="explain little"):
        assert cc.sketch(learner, queries=query, seeds=2).predict(query, [1]).warnings


def test_a_family_sketch_does_not_grow_with_the_parameters(tmp_path):
    learner = classifier()
    sketch = cc.sketch(learner, queries=TEST_SET, path=tmp_path / "s")
    assert sketch.design.size == cc.plan_sketch(classifier(hidden=300), queries=TEST_SET).nbytes
    influence, sketch = learner.influence(TEST_SET), cc.load_sketch(tmp_path / "s")
    np.testing.assert_allclose(sketch.measure(TEST_SET).effects, influence, rtol=1e-6)
    for rows in (125, [139, 121]):
        one = mlp.loss_on(FEATURES[rows], TARGETS[rows])
        np.testing.assert_allclose(
            sketch.measure(one).effects, influence[:, np.subtract(rows, 120)], rtol=1e-6
        )
    with pytest.raises(cc.CircuitError, match=r"entry 1 of the query .* is outside this sketch's family"):
        sketch.predict(mlp.loss_on(FEATURES[[125, 3]], TARGETS[[125, 3]]), [1])
    with pytest.raises(cc.CircuitError, match="holds no parameters"):
        sketch.parameters([1])
    scores = sketch.validate(learner, TEST_SET, size=4)
    assert scores.error < 0.2 and min(scores.coverage, scores.groups.coverage) >= 0.9


def test_named_queries():
    learner = small_learner()
    sketch = cc.sketch(learner, queries={"one": query, "three": vector_query}, at=0.25)
    np.testing.assert_allclose(
        sketch.measure("three").effects, learner.influence(vector_query, 0.25), rtol=1e-6
    )
    assert sketch.predict_many("one", [[1], [2]]).after[1] == sketch.predict(query, [2]).after
    with pytest.raises(cc.CircuitError, match="no query called 'two'; it has 'one', 'three'"):
        sketch.predict("two", [1])
    for options in ({"queries": []}, {"at": 0.5}, {"queries": query, "directions": 8}):
        with pytest.raises(cc.CircuitError, match="queries="):
            cc.sketch(learner, **options)


def test_validation_with_rows_dropped_and_fresh_seeds():
    learner = classifier()
    sketch = cc.sketch(learner, queries=TEST_SET, at=0.5, seeds=4)
    scores = sketch.validate(learner, TEST_SET, size=60, sets=20, drop=True, seeds=4)
    assert (
        0.15 < scores.lds < sketch.validate(learner, TEST_SET, size=60, sets=20, groups=0).lds
    )  # chance: ±0.05
    first = random_deletions(120, 60, 20, 0)[0].positions
    models = [learner.training.reseeded(10**6 + seed, first).trained for seed in range(4, 8)]
    expected = np.mean([measure(learner.measurement(TEST_SET), model) for model in models], axis=0)
    np.testing.assert_allclose(scores.retrained[0], expected)
    assert np.isnan(scores.coverage) and "rows dropped" in str(scores)


def test_a_plan_is_what_gets_built_and_names_the_route_for_rough_training(monkeypatch, capsys):
    plan, sketch = cc.plan_sketch(small_learner()), cc.sketch(small_learner())
    assert (plan.design, plan.stability, plan.warning) == (sketch.design, sketch.stability, None)
    assert 0 < sketch.nbytes - plan.nbytes < 5000 and plan.seconds > 0
    assert "queries=" in cc.plan_sketch(rough_learner()).warning
    with pytest.raises(UnreliablePrediction, match="seeds=8"):
        cc.sketch(rough_learner(), executor="never reached", progress=True)
    assert capsys.readouterr().err == ""

    monkeypatch.setattr(planning, "_LONG_TRAINING", 1000)
    plan = cc.plan_sketch(small_learner(2000))
    assert plan.probed < 0.1 and "cut to" in str(plan) and plan.stability.norms == ()
    chaotic = small_learner(400, optimizer=cc.optim.Adam(0.9, beta1=0.0, beta2=0.1, eps=1e-10))
    with pytest.raises(UnreliablePrediction, match="miss their sum"):
        cc.sketch(chaotic)


def test_find_deletion_matches_an_exhaustive_search():
    learner = small_learner(16)
    triples = list(itertools.combinations(range(16), 3))
    values, before = learner.retrain_many(query, triples), learner.retrain(query)
    for target in (np.sort(values)[1], np.sort(values)[-2]):
        found = learner.find_deletion(query, target)
        assert (found.reached, len(found.ids), found.before) == (True, 3, before)
        assert found.after == learner.retrain(query, found.ids)
    assert learner.find_deletion(query, before).ids == []


def test_a_target_out_of_reach_gives_the_best_found():
    learner = small_learner(units=[f"owner {row % 10}" for row in range(40)])
    with pytest.warns(UnreliablePrediction, match="up to 2 units"):
        found = learner.find_deletion(query, 5.0, max_units=2)
    best = learner.retrain_many(query, itertools.combinations(learner.ids, 2)).max()
    assert not found.reached and found.after == learner.retrain(query, found.ids) == pytest.approx(best)
    with pytest.raises(cc.CircuitError, match="scalar"):
        learner.find_deletion(vector_query, 1.0)
    with pytest.raises(cc.CircuitError, match="finite"):
        learner.find_deletion(query, np.inf)
