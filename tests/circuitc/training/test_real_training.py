"""Dropout, batch norm, frozen parameters, groups of parameters, clipping and single precision."""

import numpy as np
import pytest
from learners import query, small_learner

import circuitc as cc
from circuitc.ir import build
from circuitc.training import parameters

GENERATOR = np.random.default_rng(0)
FEATURES, LABELS = GENERATOR.normal(size=(10, 3)), GENERATOR.integers(0, 2, 10)
START = {
    "first": GENERATOR.normal(size=(6, 3)),
    "norm": {"gain": np.ones(6), "mean": np.zeros(6), "variance": np.ones(6)},
    "last": GENERATOR.normal(size=(2, 6)),
}


def logits(p, x):
    norm = p["norm"]
    hidden = cc.nn.batch_norm(
        cc.nn.linear(x, p["first"]), norm["gain"], running=(norm["mean"], norm["variance"])
    )
    return cc.nn.linear(cc.nn.dropout(cc.nn.relu(hidden), 0.25), p["last"])


def batch_loss(p, batch):
    return cc.vmap(cc.nn.cross_entropy)(logits(p, batch[0]), batch[1])


def margin(p):
    return logits(p, FEATURES[:1])[0] @ np.array([1.0, -1.0])


def network(features=FEATURES, optimizer=None, **options):
    optimizer = optimizer or cc.optim.SGD(0.1, momentum=0.5)
    return cc.Learner(
        START, batch_loss, (features, LABELS), optimizer, cc.Batches(4, 2), batched=True, **options
    )


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in cc.pytree.leaves(tree)])


@pytest.mark.parametrize("deleted", [[2], [4, 5, 6], [4, 5, 6, 7], [8, 9]])
def test_a_deleted_row_leaves_no_trace(deleted):
    changed = FEATURES.copy()
    changed[deleted] = 30 * changed[deleted] + 5
    assert flat(network().train(deleted)).tolist() == flat(network(changed).train(deleted)).tolist()
    assert not np.allclose(flat(network().train()), flat(network(changed).train()))


def test_every_route_sees_the_same_masks_and_statistics():
    learner = network(clip=0.5)
    nudged = (learner.retrain(margin, {3: 1e-7}) - learner.retrain(margin)) / 1e-7
    slope = learner.training.slopes(learner.measurement(margin))[3, 0]
    assert slope == pytest.approx(nudged, rel=1e-4)
    assert learner.taylor(margin, np.eye(10)[3], 1)[1] == pytest.approx(slope, rel=1e-9)
    assert learner.retrain_many(margin, [[5]])[0] == pytest.approx(learner.retrain(margin, [5]), rel=1e-10)


def test_dropout_masks_are_independent_and_follow_the_seed():
    def masks(seed):
        # Each step adds its mask, times a power of two, so that every mask can be read back.
        loss = lambda w, x: -cc.nn.dropout(w, 0.25).sum() * x * 0.75  # noqa: E731
        learner = cc.Learner(
            np.zeros(20_000), loss, 2.0 ** np.arange(8), cc.optim.SGD(1.0), cc.Batches(seed=seed)
        )
        return np.rint(learner.train()).astype(int) >> np.arange(8)[:, None] & 1

    both = np.concatenate([masks(0), masks(1)])
    assert np.abs(both.mean(axis=1) - 0.75).max() < 0.015
    assert np.abs(np.corrcoef(both) - np.eye(16)).max() < 0.03
    assert (masks(1) == both[8:]).all()


def test_frozen_parameters_stay_out_of_the_state_and_the_sketch(tmp_path, monkeypatch):
    learner = network(frozen="first")
    trained = learner.train()
    assert (trained["first"] == START["first"]).all() and (trained["last"] != START["last"]).all()
    assert learner.training.layout.size == flat(START).size - 18
    unmoved = network(optimizer={"first": None, "": cc.optim.SGD(0.1, momentum=0.5)})
    np.testing.assert_allclose(flat(trained), flat(unmoved.train()), rtol=1e-12)
    expected = learner.retrain(margin, [1])
    cc.sketch(learner).save(tmp_path / "frozen.sketch")
    assert cc.load_sketch(tmp_path / "frozen.sketch").predict(margin, [1]).after == pytest.approx(
        expected, 1e-5
    )
    monkeypatch.setattr(parameters, "_FROZEN", {})  # as in a process that never made the learner
    with pytest.raises(cc.CircuitError, match=r"params\.first was frozen"):
        cc.load_sketch(tmp_path / "frozen.sketch").predict(margin, [1])


def test_a_frozen_first_layer_is_computed_once():
    def products(circuit):
        return sum(node.op == "contract" for node in circuit.walk())

    driver = network(frozen="first").training.driver
    assert products(driver.steps[0].circuit) == products(driver.course.steps[0].circuit) - 1


def test_groups_and_clipping():
    def loss(p, x):
        return 3 * p["a"] + 4 * p["b"] * x

    optimizers = {"a": cc.optim.SGD(1.0), "": cc.optim.SGD(10.0)}
    trained = cc.Learner({"a": 0.0, "b": 0.0}, loss, np.ones(1), optimizers, clip=1.0).train()
    assert flat(trained) == pytest.approx([-0.6, -8], rel=1e-6)


def test_single_precision_follows_double_on_every_route():
    single, double = small_learner(dtype="float32"), small_learner()
    assert single.train()["w"].dtype == np.float32
    direction = np.exp(1j * np.arange(40)) / 6
    for route in (
        lambda learner: learner.retrain_many(query, [[1], [2, 3]]),
        lambda learner: learner.training.slopes(learner.measurement(query)),
        lambda learner: learner.taylor(query, direction, 3),
        lambda learner: cc.sketch(learner, directions=24, degree=2).predict(query, [1, 2]).after,
    ):
        np.testing.assert_allclose(route(single), route(double), rtol=1e-4, atol=1e-6)


def test_a_constant_that_cannot_change_is_not_copied():
    array = np.ones((5, 5), np.float32)
    assert build.table(array).attrs.table.array is not array
    array = np.full((5, 5), 2, np.float32)
    array.flags.writeable = False
    assert build.table(array).attrs.table.array is array


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frozen": "middle"}, "frozen names 'middle'"),
        ({"frozen": ""}, "nothing to train"),
        ({"optimizer": {"first": cc.optim.SGD()}}, "no optimiser is given for params.norm.gain"),
        ({"optimizer": {"": cc.optim.SGD(), "lats": cc.optim.SGD()}}, "'lats'"),
        ({"dtype": "float16"}, "float32"),
        ({"clip": 0}, "above 0"),
        ({"dtype": "float32", "features": FEATURES * 1e50}, "not a finite float32"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(cc.CircuitError, match=message):
        network(**options)


def test_a_loss_of_the_wrong_kind_says_what_to_change():
    with pytest.raises(cc.CircuitError, match="batched=True"):
        cc.Learner(START, lambda p, x: logits(p, x[None]).sum(), FEATURES, cc.optim.SGD())
    with pytest.raises(cc.CircuitError, match="do not average"):
        cc.Learner(
            START, lambda p, x: logits(p, x).mean(), FEATURES, cc.optim.SGD(), cc.Batches(4), batched=True
        )


def test_picking_one_entry_of_each_row_has_a_gradient_no_larger_than_the_rows():
    def picked(x, targets):
        return np.take_along_axis(x, targets[..., None], -1).sum()

    gradient = cc.value_and_grad(cc.trace(picked, x=(4, 5, 6), targets=cc.Index((4, 5))))
    assert max(node.size for node in gradient.nodes) == 4 * 5 * 6
