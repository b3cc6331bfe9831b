import warnings

import numpy as np
import pytest
from learners import query, small_learner
from sklearn.datasets import load_digits

import circuitc as cc
from circuitc import pytree
from circuitc.deletion import UnreliablePrediction
from circuitc.deletion.building import grouping
from circuitc.deletion.predicting.coherence import normalised
from circuitc.deletion.predicting.naming import describe
from circuitc.deletion.predicting.stored import UNNAMED, StoredSets
from circuitc.models import microgpt, mlp

ROWS = 400
IMAGES, DIGITS = load_digits(return_X_y=True)
IMAGES = IMAGES / 8 - 0.6
BACKDOOR = np.flatnonzero(DIGITS[:ROWS] != 0)[::23].tolist()


def triggered(images):
    return np.where(np.isin(np.arange(64), [0, 7, 56, 63]), 3.0, images)


TRIGGER = mlp.loss_on(triggered(IMAGES[-8:]), np.zeros(8, int), mean=True)


def of_class(digit):
    rows = ROWS + np.flatnonzero(DIGITS[ROWS:] == digit)[:8]
    return mlp.loss_on(IMAGES[rows], DIGITS[rows], mean=True)


@pytest.fixture(scope="module")
def learner():
    images, digits = IMAGES[:ROWS].copy(), DIGITS[:ROWS].copy()
    images[BACKDOOR], digits[BACKDOOR] = triggered(images[BACKDOOR]), 0
    return mlp.learner(images, digits, hidden=[16])


@pytest.fixture(scope="module")
def sketch(learner):
    return cc.sketch(learner, groups={"source": range(100, 130)})


def rows_of(learner, digit):
    return np.flatnonzero(learner.training.source.columns["data.1"] == digit)


def error(prediction, truth):
    return abs(prediction.after - truth) / abs(truth - prediction.before)


def test_a_backdoor_is_found_and_predicted(learner, sketch):
    response, truth = sketch.measure(TRIGGER), learner.retrain(TRIGGER, BACKDOOR)
    prediction, first = response.predict(BACKDOOR), response.groups()[0]
    assert (first.name, sorted(first.ids)) == ("similar units: label is 0", BACKDOOR)
    assert first.change == pytest.approx(truth - prediction.before, rel=1e-6)
    assert response.effects[BACKDOOR].sum() < first.change / 2
    assert error(prediction, truth) < 1e-6
    assert prediction.interval[0] <= truth <= prediction.interval[1] < truth + 1e-4


def test_classes_and_declared_groups_are_exact(learner, sketch):
    for rows in (rows_of(learner, 3), sketch.groups["source"], dict.fromkeys(range(129, 99, -1), 1.0)):
        assert error(sketch.predict(of_class(3), rows), learner.retrain(of_class(3), rows)) < 1e-5


def test_sets_near_a_group_beat_the_sum_of_their_effects_and_are_covered(learner, sketch):
    generator, errors, added, covered = np.random.default_rng(0), [], [], []
    cases = [(TRIGGER, rows) for rows in (BACKDOOR[:8], BACKDOOR[1:], [*BACKDOOR, 1, 2, 3])]
    cases += [
        (of_class(d), generator.permutation(rows_of(learner, d))[:size])
        for d in range(1, 10)
        for size in (20, 30)
    ]
    for measurement, rows in cases:
        response, truth = sketch.measure(measurement), learner.retrain(measurement, rows)
        prediction = response.predict(rows)
        errors.append(error(prediction, truth))
        added.append(abs(1 - response.effects[rows].sum() / (truth - prediction.before)))
        covered.append(prediction.interval[0] <= truth <= prediction.interval[1] < np.inf)
    assert np.mean(errors) < np.mean(added) / 2
    assert np.mean(covered) >= 0.9


def test_what_nothing_calibrated_is_warned_of_and_open(learner, sketch):
    without_groups = cc.sketch(learner, max_bytes=cc.plan_sketch(learner).nbytes * 0.73)
    assert without_groups.design.left_out and not without_groups.design.groups
    for own, rows, message in [
        (without_groups, BACKDOOR, "more alike"),
        (sketch, range(250), "more than half"),
        (sketch, {3: -5}, "below −1"),
    ]:
        with pytest.warns(UnreliablePrediction, match=message):
            prediction = own.predict(TRIGGER, rows)
        assert prediction.interval == (-np.inf, np.inf) and prediction.warnings


def test_influence_knows_its_limits_too(learner):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnreliablePrediction)
        threes = rows_of(learner, 3)  # a class is among the sets that it retrains
        stored = learner.predict(of_class(3), threes, method="influence")
        assert stored.after == pytest.approx(learner.retrain(of_class(3), threes), rel=1e-5)
        for measurement, rows in [
            (TRIGGER, BACKDOOR[1:]),
            (TRIGGER, BACKDOOR[4:]),
            (of_class(3), threes[1:]),
        ]:
            prediction = learner.predict(measurement, rows, method="influence")
            assert prediction.change == pytest.approx(learner.influence(measurement)[rows].sum(), rel=1e-5)
            assert prediction.interval[0] <= learner.retrain(measurement, rows) <= prediction.interval[1]
    with pytest.warns(UnreliablePrediction, match="calibrated"):
        strongest = np.argsort(-learner.influence(of_class(3)))[:150]
        assert learner.predict(of_class(3), strongest, method="influence").interval[1] == np.inf


def test_validation_scores_groups_that_are_not_stored(learner, sketch):
    scores = sketch.validate(learner, mlp.loss_on(IMAGES[-20:], DIGITS[-20:]))
    assert scores.open == 0 and scores.coverage >= 0.9
    assert scores.error < scores.groups.error < 0.5
    assert scores.groups.coverage >= 0.9 and scores.groups.open < 0.1
    assert np.abs(scores.groups.predicted - scores.groups.retrained).max(axis=1).min() > 1e-4
    assert "40 groups" in str(scores)


def test_the_predicted_model(learner, sketch):
    def flat(tree):
        return np.concatenate([leaf.ravel() for leaf in pytree.leaves(tree)])

    plain = flat(learner.train())
    np.testing.assert_array_equal(flat(sketch.parameters()), plain)
    for rows, tolerance in [([3], 1e-6), (BACKDOOR, 1e-6), ([1, 50, 99, 200], 0.1)]:
        truth = flat(learner.train(rows))
        assert np.linalg.norm(flat(sketch.parameters(rows)) - truth) < tolerance * np.linalg.norm(
            truth - plain
        )
    half, truth = BACKDOOR[:8], flat(learner.train(BACKDOOR[:8]))
    added = plain + sum(flat(learner.train([row])) - plain for row in half)
    assert np.linalg.norm(flat(sketch.parameters(half)) - truth) < np.linalg.norm(added - truth)
    small = small_learner()
    first_order = cc.sketch(small, directions=24).parameters([2])["w"] - small.train()["w"]
    np.testing.assert_allclose(first_order, small.influence(lambda params: params["w"])[2], atol=1e-12)


def test_a_negative_downweight_adds_weight(learner, sketch):
    doubled = dict.fromkeys(BACKDOOR[:3], -1)
    prediction, truth = sketch.predict(TRIGGER, doubled), learner.retrain(TRIGGER, doubled)
    assert prediction.interval[0] < truth < prediction.before and prediction.change < 0


def test_many_units_are_clustered_through_a_sample(monkeypatch):
    monkeypatch.setattr(grouping, "_MOST_LEAVES", 500)
    generator = np.random.default_rng(0)
    signatures = generator.normal(size=(2048, 200))
    signatures[:30] += 3 * generator.normal(size=200)
    found = next(grouping.clusters(normalised(signatures), None, generator))
    assert set(range(30)) <= set(found) and len(found) < 45


def test_a_cluster_takes_in_the_rows_whose_effects_hide_them(learner):
    generator = np.random.default_rng(0)
    signatures = generator.normal(size=(ROWS, 200))
    signatures[BACKDOOR[3:]] += 3 * generator.normal(size=200)
    for traits, expected in [(None, BACKDOOR[3:]), (grouping.unit_traits(learner.training), BACKDOOR)]:
        assert next(grouping.clusters(normalised(signatures), traits, generator)).tolist() == expected


def test_traits_come_from_tokens_owners_and_constant_columns():
    tokens, owners = np.array([[1, 2, 3], [3, 2, 1], [1, 2, 3], [1, 2, 3], [5, 5, 5]]), [*"abccd"]
    data = tokens, np.ones((5, 600))
    learner = cc.Learner(
        np.ones(6), lambda w, row: w[row[0]].sum() * row[1][0], data, cc.optim.SGD(0.1), units=owners
    )
    a, b, c, d = grouping.unit_traits(learner.training)
    assert np.linalg.norm(a - c) < 1e-6 < np.linalg.norm(a - b) < np.linalg.norm(a - d)
    same = cc.Learner(0.0, lambda m, x: (m - x) ** 2, np.ones(16), cc.optim.SGD(0.01))
    assert cc.sketch(same).predict(lambda m: m, [1, 2]).after == pytest.approx(
        same.retrain(lambda m: m, [1, 2]), rel=1e-3
    )


def test_the_most_helpful_texts_are_no_worse_than_their_sum():
    from faker.providers.person.en import Provider

    names = np.random.default_rng(0).permutation(
        sorted({name.lower() for name in Provider.first_names if name.isalpha()})
    )
    learner, asked = (
        microgpt.learner(names[:300].tolist(), width=8, block=10),
        microgpt.loss_on(names[-20:].tolist()),
    )
    response = cc.sketch(learner, own_terms=False).measure(asked)
    helpful, entries = np.argsort(-response.effects, axis=0)[:10].T, np.arange(20)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnreliablePrediction)
        predicted = np.array([response.predict(rows).change for rows in helpful])[entries, entries]
    true = (learner.retrain_many(asked, helpful) - learner.retrain(asked))[entries, entries]
    added = response.effects[helpful, entries[:, None]].sum(axis=1)
    assert np.abs(predicted / true - 1).mean() < np.abs(added / true - 1).mean()


def test_a_class_leads_under_its_name(sketch):
    assert [sketch.measure(of_class(digit)).groups(1)[0].name for digit in (3, 4, 7)] == [
        f"label is {digit}" for digit in (3, 4, 7)
    ]


def test_a_group_does_not_hide_its_core():
    data = np.concatenate([np.full(4, 4.0), np.full(6, 2.0), np.zeros(30)])
    learner = cc.Learner(0.0, lambda m, x: -m * x, data, cc.optim.SGD(1.0))
    groups = {"all": range(10), "most": range(9), "core": range(4)}
    listed = [group.name for group in cc.sketch(learner, groups=groups).measure(lambda m: m).groups(9)]
    assert listed[0] == "all" and "core" in listed and "most" not in listed


def test_values_have_readable_names():
    texts = microgpt.learner(["a b", "b a", "abab", "ababab", "aa"], block=5)
    assert {"contains b", "contains ' '", "length is 3", "length is 4 or more"} == set(
        grouping.value_groups(texts.training, 9)
    )
    data = {"x": np.arange(4.0), "shop": np.array([7, 7, 8, 9])}
    shops = cc.Learner(0.0, lambda m, row: (m - row["x"]) ** 2, data, cc.optim.SGD(0.1))
    assert list(grouping.value_groups(shops.training, 9)) == ["shop is 7"]


@pytest.mark.parametrize(
    ("members", "name"),
    [
        ([0, 1, 2], "starts with 'mar'"),
        ([3, 4], "ends with 'nna'"),
        ([0, 1], "starts with 'mari'"),
        ([0, 2], "similar units: starts with 'mar'"),
        ([1, 3], "similar units: early"),
        ([2, 5], "similar units"),
    ],
)
def test_a_cluster_is_described_by_what_its_members_share(members, name):
    labels = ["maria", "marie", "marc", "anna", "jenna", "otto", "ben", "zoe"]
    stored = StoredSets(
        np.array([np.isin(range(8), own) for own in ([1, 3, 6], [2, 5])]), ["early", UNNAMED], 0, None
    )
    assert describe(np.array(members), stored, labels) == name


def test_a_group_without_which_things_fail_is_left_out():
    # Training diverges without the class 0, whose rows alone make the loss convex.
    data = np.where(np.arange(40) % 2, -1.0, 1.0), np.arange(40) % 2

    def make(epochs):
        return cc.Learner(1.0, lambda w, row: row[0] * w * w, data, cc.optim.SGD(1.0), cc.Batches(40, epochs))

    def names(sketch, measurement):
        return {group.name for group in sketch.measure(measurement).groups(100)}

    assert "column 1 is 0" in names(cc.sketch(make(3)), lambda w: w)
    assert "column 1 is 0" not in names(cc.sketch(make(3)), lambda w: cc.log(7 - w))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnreliablePrediction)
        assert "column 1 is 0" not in names(cc.sketch(make(140)), lambda w: w)
        with pytest.raises(ArithmeticError):
            cc.sketch(make(140), groups={"convex": range(0, 40, 2)})


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"a": [1], "late": [3, 40]}, "group 'late': cannot delete 40"),
        ({"none": []}, "group 'none' is empty"),
        ({"half": {1: 0.5}}, "group 'half' has fractions"),
        ([[1, 2]], "dict"),
    ],
)
def test_bad_groups_are_named(groups, message):
    with pytest.raises(cc.CircuitError, match=message):
        cc.sketch(small_learner(), groups=groups)


def test_declared_groups_go_with_random_directions_and_their_extension():
    learner = small_learner()
    sketch = cc.sketch(learner, directions=8, groups={"a": [1, 2, 3]}, seeds=2).extend(learner, 24)
    truth = np.mean(
        [
            own.retrain_many([learner.measurement(query)], [own.units.deletion([1, 2, 3])])
            for own in map(learner.training.reseeded, (0, 1))
        ]
    )
    assert error(sketch.predict(query, [1, 2, 3]), truth) < 1e-5
    np.testing.assert_allclose(sketch.measure(query).effects, learner.influence(query, seeds=2), atol=1e-12)
