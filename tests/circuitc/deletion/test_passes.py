"""Influences and sketches that are estimated from a few reverse passes."""

import concurrent.futures
import functools
import json
import pickle
import re
import warnings

import numpy as np
import pytest
from sklearn.datasets import load_digits

import circuitc as cc
from circuitc.deletion import UnreliablePrediction
from circuitc.deletion.influence import estimates, sampled
from circuitc.deletion.predicting import remainder
from circuitc.deletion.storing.container import Container
from circuitc.ir.errors import FormatError, InputError, LimitError, UnsupportedError
from circuitc.models import mlp
from circuitc.training.driver import Driver
from circuitc.training.reversal import Reversal

pytestmark = pytest.mark.filterwarnings("error::circuitc.deletion.UnreliablePrediction")

IMAGES, DIGITS = (own[np.random.default_rng(0).permutation(1797)] for own in load_digits(return_X_y=True))
IMAGES = IMAGES / 16 - 0.3
ROWS = 400


def loss(params, example):
    return cc.nn.cross_entropy(mlp.logits(params, example[0]), example[1])


QUERIES = cc.Queries(loss, (IMAGES[-120:], DIGITS[-120:]))


def new_learner(labels=DIGITS, **options):
    return mlp.learner(IMAGES[:ROWS], labels[:ROWS], **options)


learner = functools.cache(new_learner)


@functools.cache
def exact():
    return learner().influence(QUERIES)


@functools.cache
def sketch():
    return cc.sketch(learner(), passes=32)


def error_of(estimate):
    return np.median(np.linalg.norm(estimate - exact(), axis=0) / np.linalg.norm(exact(), axis=0))


@pytest.fixture
def passes_run(monkeypatch):
    pull_back, counts = Reversal.pull_back, []

    def counting(self, adjoints, count, *rest):
        counts.append(count)
        return pull_back(self, adjoints, count, *rest)

    monkeypatch.setattr(Reversal, "pull_back", counting)
    return counts


def test_an_estimate_takes_its_passes_and_knows_its_error(passes_run):
    found = [learner().influence(QUERIES, passes=count) for count in (20, 50)]
    assert sum(passes_run) == 70
    assert [own.passes for own in found] == [20, 50]
    assert error_of(found[1]) < error_of(found[0]) < 0.25
    for own in found:
        assert 1 / 1.5 < own.error / error_of(own) < 1.5


def test_with_a_pass_for_each_query_it_is_exact():
    found = learner().influence(QUERIES[:9], passes=9)
    np.testing.assert_allclose(found, exact()[:, :9], rtol=1e-9, atol=1e-15)
    assert (found.error, found.passes) == (0, 9)
    assert learner().influence(QUERIES[0], passes=1).shape == (ROWS,)


def test_queries_of_any_size_are_estimated_alike():
    sizes = np.where(np.arange(120) == 5, 0, 10.0 ** np.linspace(-60, 60, 120))
    scaled = cc.Queries(lambda params, own: own[2] * loss(params, own), (IMAGES[-120:], DIGITS[-120:], sizes))
    found = learner().influence(scaled, passes=32)
    assert not found[:, 5].any()
    assert error_of(found / np.where(sizes, sizes, 1)) < 1.1 * error_of(
        learner().influence(QUERIES, passes=32)
    )


def test_passes_are_added_until_an_error_is_reached(passes_run):
    found = learner().influence(QUERIES, error=0.12)
    assert sum(passes_run) == found.passes < 120
    assert found.error <= 0.12 < learner().influence(QUERIES, passes=found.passes * 2 // 3).error
    assert learner().influence(QUERIES[:20], error=1e-9).error == 0
    with pytest.warns(UnreliablePrediction, match="above the 0.01 that was asked for"):
        assert learner().influence(QUERIES, passes=12, error=0.01).passes == 12


def test_a_saved_run_takes_only_the_new_passes(tmp_path, passes_run):
    learner().influence(QUERIES, passes=20, path=tmp_path)
    more = new_learner().influence(QUERIES, passes=30, path=tmp_path)
    assert sum(passes_run) == 30
    np.testing.assert_allclose(more, learner().influence(QUERIES, passes=30), atol=1e-4 * np.abs(more).max())


@pytest.mark.slow
def test_a_small_budget_and_an_executor_give_the_same_estimate():
    expected = learner().influence(QUERIES, passes=20)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        for options in ({"memory": 3e6}, {"executor": pool}):
            found = new_learner().influence(QUERIES, passes=20, **options)
            np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


def test_passes_that_explain_little_name_the_route_that_works():
    with pytest.warns(UnreliablePrediction, match="1 passes explain little.*one for each query"):
        found = learner().influence(QUERIES, passes=1)
    assert error_of(found) > remainder.POOR_ESTIMATE
    poor = cc.sketch(learner(), passes=1)
    with pytest.warns(UnreliablePrediction, match="passes explain little.*queries="):
        poor.predict(QUERIES[0], [1, 2])
    with pytest.warns(UnreliablePrediction, match="passes explain little.*learner.train"):
        poor.parameters([1, 2])


def test_damping_is_recovered():
    by_knot, factors = np.random.default_rng(0).normal(size=(4, 200, 12)), np.array([1.0, 0.7, 0.3, 0.1])
    np.testing.assert_allclose(
        remainder.damping(by_knot, np.tensordot(factors, by_knot, 1)), factors, rtol=1e-4
    )


def test_a_bound_on_one_factor_does_not_spoil_the_others():
    generator = np.random.default_rng(0)
    by_knot = generator.normal(size=(200, 12)) + 0.01 * generator.normal(size=(4, 200, 12))
    factors = remainder.damping(by_knot, np.tensordot([9.0, -8, 6, -5], by_knot, 1))
    assert factors.min() > 0 and factors.sum() == pytest.approx(2, rel=0.02)


def test_a_training_on_whole_batches_is_estimated():
    whole = new_learner(optimizer=cc.optim.SGD(0.3), batches=cc.Batches(ROWS, 10))
    truth = whole.influence(QUERIES[:40])
    for count in (4, 8, 16):
        found = whole.influence(QUERIES[:40], passes=count)
        assert np.linalg.norm(found - truth) < 0.15 * np.linalg.norm(truth)


@pytest.mark.slow
def test_about_as_many_passes_as_units_do_no_worse_than_fewer():
    owned = new_learner(units=np.arange(ROWS) % 32)
    truth = owned.influence(QUERIES)
    found = [owned.influence(QUERIES, passes=count) for count in (20, 31, 32, 37, 38)]
    fewer, *errors = (np.linalg.norm(own - truth) for own in found)
    assert max(errors) < fewer
    assert np.linalg.norm(cc.sketch(owned, passes=32).measure(QUERIES).effects - truth) < 1.2 * fewer


@pytest.mark.slow
def test_parameters_warn_where_losses_are_estimated_far_better():
    long = new_learner(optimizer=cc.optim.SGD(0.2), batches=cc.Batches(20, 30), hidden=[8])
    quick = cc.sketch(long, passes=48)
    assert quick.error < remainder.POOR_ESTIMATE
    with pytest.warns(UnreliablePrediction, match="learner.train"):
        quick.parameters([3, 200])


def test_a_refusal_names_the_smallest_budget_that_would_do():
    with pytest.raises(LimitError, match="the smallest takes") as refusal:
        cc.plan_sketch(learner(), max_bytes=1000)
    least = int(re.search(r"([\d,]+) bytes", str(refusal.value))[1].replace(",", ""))
    assert cc.plan_sketch(learner(), max_bytes=least).nbytes == least
    with pytest.raises(LimitError):
        cc.plan_sketch(learner(), max_bytes=least - 1)


class Normalising(cc.optim.SGD):
    def update(self, parameter, gradient, state, coefficients):
        return super().update(parameter, gradient / cc.sqrt((gradient**2).sum() + 1), state, coefficients)


def test_an_optimiser_that_cannot_be_followed_is_refused_before_any_training(monkeypatch):
    mixing = new_learner(optimizer=Normalising(0.05))
    assert cc.plan_sketch(mixing, max_bytes=3e6).design.directions > 0
    monkeypatch.setattr(Driver, "run", None)
    monkeypatch.setattr(Reversal, "record", None)
    mixing = new_learner(optimizer=Normalising(0.05))
    for call in (
        lambda: mixing.influence(QUERIES, passes=8),
        lambda: cc.sketch(mixing, passes=8),
        mixing.self_influence,
    ):
        with pytest.raises(UnsupportedError, match="mixes entries with 'sum'"):
            call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: learner().influence(QUERIES, passes=0), "passes"),
        (lambda: learner().influence(QUERIES, error=0), "above 0"),
        (lambda: learner().influence(QUERIES, error=float("nan")), "error"),
        (lambda: learner().influence(QUERIES, passes=8, memory=1.5e6), "fewer at a time"),
        (lambda: cc.sketch(learner(), passes=8, directions=8), "no directions"),
        (lambda: sketch().extend(learner(), passes=8), "passes was 32"),
        (lambda: sketch().extend(learner()), "either directions or passes"),
    ],
)
def test_bad_requests_are_named(call, message):
    with pytest.raises(cc.CircuitError, match=message):
        call()


def test_a_sketch_answers_for_any_measurement():
    effects = sketch().measure(QUERIES).effects
    assert error_of(effects) < 0.25
    assert 1 / 1.5 < sketch().error / error_of(effects) < 1.5
    scores = sketch().validate(learner(), QUERIES[:20], size=4, groups=0)
    assert scores.lds > 0.9 and scores.coverage > 0.9


def test_a_sketch_stores_groups_and_gives_parameters():
    zeros = np.flatnonzero(DIGITS[:ROWS] == 0)
    assert sketch().predict(QUERIES[0], zeros).after == pytest.approx(
        learner().retrain(QUERIES[0], zeros), 1e-5
    )
    moved, predicted, plain = (
        own["layers"][1]["weight"]
        for own in (learner().train([3, 200]), sketch().parameters([3, 200]), learner().train())
    )
    assert np.linalg.norm(predicted - moved) < 0.6 * np.linalg.norm(moved - plain)


def test_it_is_the_default_where_retrainings_do_not_fit_and_is_projected_where_bytes_do_not(monkeypatch):
    design = cc.plan_sketch(learner(), max_bytes=3e6).design
    assert (design.left_out, design.passes, design.width) == (False, 64, design.parameters)
    monkeypatch.setattr(sampled, "_HELD_BYTES", 0)
    small = cc.sketch(learner(), passes=32, max_bytes=sketch().design.size - 4e5)
    assert small.design.width < design.parameters and small.design.size <= sketch().design.size - 4e5
    assert error_of(sketch().measure(QUERIES).effects) < error_of(small.measure(QUERIES).effects) < 0.45
    assert small.error > sketch().error
    with pytest.raises(InputError, match="projected"):
        small.parameters([1])


def test_a_file_is_resumed_repaired_and_extended_to_the_same_effects(tmp_path, monkeypatch, passes_run):
    path, write, written = tmp_path / "pieces", Container.write, []
    expected = sketch().measure(QUERIES).effects
    cc.sketch(learner(), passes=12, path=path)
    passes_run.clear()

    def dying(container, key, part):
        if key in (("probes", 3), ("effects", 1)) and key not in written:
            written.append(key)
            raise RuntimeError("killed")
        write(container, key, part)

    monkeypatch.setattr(Container, "write", dying)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="killed"):
            cc.sketch(learner(), passes=32, path=path, workers=1)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        cc.sketch(learner(), passes=32, path=path, executor=pool)
    assert sum(passes_run) == 32  # all but the first eight, and the eight that were lost
    np.testing.assert_array_equal(cc.load_sketch(path).measure(QUERIES).effects, expected)
    content = bytearray(whole := path.read_bytes())
    header = json.loads(content[8 : (start := 8 + int.from_bytes(content[:8], "little"))])
    content[start + header["effects.codes"]["data_offsets"][0]] ^= 1
    path.write_bytes(content)
    with pytest.raises(FormatError, match="effects"):
        cc.load_sketch(path)
    cc.sketch(learner(), passes=32, path=path)
    assert path.read_bytes() == whole


def test_a_sketch_of_known_queries_holds_their_estimate():
    held, estimate = cc.sketch(learner(), queries=QUERIES, passes=24), learner().influence(QUERIES, passes=24)
    assert held.error == pytest.approx(estimate.error)
    np.testing.assert_allclose(held.measure(QUERIES[7]).effects, estimate[:, 7], rtol=1e-5, atol=1e-9)


def test_a_file_of_known_queries_is_extended_until_it_is_exact(tmp_path):
    for count in (19, 20, 30):
        held = cc.sketch(learner(), queries=QUERIES[:20], passes=count, path=tmp_path / "file")
        assert (held.error is None) == (count >= 20)
    np.testing.assert_allclose(held.measure(QUERIES[7]).effects, exact()[:, 7], rtol=1e-5, atol=1e-9)


def test_an_estimate_keeps_its_error_on_the_way_from_another_process():
    found = learner().influence(QUERIES, passes=20)
    for protocol in (2, 5):
        sent = pickle.loads(pickle.dumps(found, protocol))
        assert (sent.error, sent.passes, sent.tolist()) == (found.error, 20, found.tolist())


def test_seeds_are_averaged():
    averaged = learner().influence(QUERIES[:30], seeds=2, check=False)
    for found in (
        learner().influence(QUERIES, seeds=2, passes=32, check=False),
        cc.sketch(learner(), seeds=2, passes=32).measure(QUERIES).effects,
    ):
        assert (
            np.median(np.linalg.norm(found[:, :30] - averaged, axis=0) / np.linalg.norm(averaged, axis=0))
            < 0.25
        )


@pytest.mark.parametrize("owners", [ROWS, 50])
def test_self_influence_is_the_diagonal_of_the_influences_on_own_losses(owners):
    unit_of_row = np.arange(ROWS) % owners
    own = new_learner(units=unit_of_row)
    on_rows = own.influence(cc.Queries(loss, (IMAGES[:ROWS], DIGITS[:ROWS])), check=False)
    diagonal = np.bincount(unit_of_row, on_rows[unit_of_row, np.arange(ROWS)])
    assert np.linalg.norm(own.self_influence() - diagonal) < 0.15 * np.linalg.norm(diagonal)


def test_a_sketch_knows_its_error_when_its_probes_span_the_rows():
    small = mlp.learner(IMAGES[:120], DIGITS[:120], hidden=[8], batches=cc.Batches(20, 4, 0))
    true, held = small.influence(QUERIES), cc.sketch(small, passes=120)
    errors = np.linalg.norm(held.measure(QUERIES).effects - true, axis=0) / np.linalg.norm(true, axis=0)
    assert 1 / 1.5 < held.error / np.median(errors) < 1.5


def test_passes_that_were_taken_in_vain_are_counted(passes_run):
    assert learner().influence(QUERIES[:20], error=1e-9, check=False).passes == sum(passes_run) == 36


def test_the_most_passes_end_the_search_for_an_error_and_more_are_refused_at_once(monkeypatch, passes_run):
    for module in (remainder, estimates):
        monkeypatch.setattr(module, "MOST_PROBES", 20)
    with pytest.raises(cc.CircuitError, match="at most 20 passes"):
        cc.plan_sketch(learner(), queries=QUERIES, passes=21)
    with pytest.warns(UnreliablePrediction, match="20 passes leave an error"):
        learner().influence(QUERIES, error=1e-3)
    assert sum(passes_run) == 20


POINTS = np.random.default_rng(0).normal(size=(30, 3))


def test_a_row_whose_gradient_is_at_the_end_of_float32_is_a_probe_like_any_other():
    sizes = np.where(np.arange(30) % 2, 1, 1e-42)
    own = cc.Learner(np.ones(3), lambda p, x: x[1] * (x[0] @ p) ** 2, (POINTS, sizes), cc.optim.SGD(0.02))
    true = own.influence(lambda p: p, check=False)
    np.testing.assert_allclose(cc.sketch(own, passes=12).measure(lambda p: p).effects, true, atol=1e-5)


@pytest.mark.parametrize("unit", [1e-22, 1e22])
def test_parameters_may_have_any_scale(unit):
    own = cc.Learner(np.full(3, unit), lambda p, x: (x @ p / unit) ** 2, POINTS, cc.optim.SGD(0.01 * unit**2))
    found = cc.sketch(own, passes=12).measure(lambda p: p / unit).effects
    np.testing.assert_allclose(found, own.influence(lambda p: p / unit, check=False), atol=1e-5)


def test_rows_without_gradients_vouch_for_nothing():
    rows = np.abs(POINTS) + 1
    hinge = cc.Learner(np.zeros(3), lambda p, x: cc.maximum(1 - x @ p, 0) ** 2, rows, cc.optim.SGD(0.01, 0.9))
    assert (rows @ hinge.train()).min() > 1
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        held = cc.sketch(hinge, passes=8)
        held.predict(lambda p: p[0], [0])
    assert held.error == np.inf and any("no gradient" in str(own.message) for own in caught)


def test_a_sketch_says_that_it_leaves_out_running_statistics():
    import torch

    from circuitc import pytorch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 1)).double()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    rows, batches = torch.tensor(POINTS), cc.Batches(15)
    own = pytorch.learner(model, lambda model, x: model(x)[:, 0] ** 2, rows, optimizer, batches)
    assert "running statistics" in cc.plan_sketch(own, passes=8).warning


def test_self_influence_keeps_to_its_memory(monkeypatch):
    mixed, mixtures = [], sampled.mixtures

    def counting(direct, *rest, **options):
        mixed.append(direct.shape[1])
        return mixtures(direct, *rest, **options)

    monkeypatch.setattr(sampled, "mixtures", counting)
    found, whole = learner().self_influence(memory=4e6), learner().self_influence()
    assert mixed[0] <= 1e6 / (4 * learner().training.layout.size) < mixed[1]
    assert np.linalg.norm(found - whole) < 0.2 * np.linalg.norm(whole)
    with pytest.raises(cc.CircuitError, match="memory= has room"):
        learner().self_influence(300, memory=4e6)


def test_a_sketch_is_judged_by_how_deletions_add_up_and_not_by_series_that_it_lacks():
    own = new_learner(optimizer=cc.optim.Adam(2e-3, eps=1e-8), batches=cc.Batches(25, 2, seed=0))
    assert own.stability().growth > 1
    sets = [np.random.default_rng(seed).choice(ROWS, 4, replace=False) for seed in range(20)]
    low, high = cc.sketch(own, passes=32).predict_many(QUERIES[:10], sets).interval
    retrained = own.retrain_many(QUERIES[:10], sets)
    assert np.isfinite(high).mean() > 0.9 and np.mean((low <= retrained) & (retrained <= high)) > 0.9
