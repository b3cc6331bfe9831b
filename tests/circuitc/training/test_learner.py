import inspect
import os
import pickle
import signal
import threading
import time

import numpy as np
import pytest
from learners import query, regression_data, small_learner, squared_error, vector_query

import circuitc as cc
from circuitc.backends.interpreter import interpret
from circuitc.training import passes, reversal
from circuitc.training.checkpoints import DiskCheckpoints

optim = cc.optim


def by_hand(update, downweights, rows=10):
    """The same training in NumPy: three batches an epoch, the last of two rows."""
    features, targets = regression_data(rows)
    inputs = np.c_[features, np.ones(rows)]
    theta, state, generator = (
        np.array([0.1, 0.2, -0.1, 0]),
        [0, 0],
        np.random.RandomState(np.random.MT19937(1)),
    )
    batches = [batch for _ in range(2) for batch in np.split(generator.permutation(rows), [4, 8])]
    for step, batch in enumerate(batches):
        out = np.tanh(inputs[batch] @ theta)
        gradient = (
            ((1 - downweights[batch]) * 2 * (out - targets[batch]) * (1 - out**2))
            @ inputs[batch]
            / len(batch)
        )
        theta = update(theta, gradient, state, step)
    return theta


def momentum_update(theta, gradient, state, step):
    state[0] = 0.9 * state[0] + gradient + 0.01 * theta
    return theta - 0.1 * (1 - step / 6) * state[0]


def adam_update(theta, gradient, state, step):
    state[:] = 0.8 * state[0] + 0.2 * gradient, 0.95 * state[1] + 0.05 * gradient**2
    rate = 0.1 * ((step + 1) / 3 if step < 2 else (1 + np.cos(np.pi * (step - 2) / 4)) / 2)
    mean, square = state[0] / (1 - 0.8 ** (step + 1)), state[1] / (1 - 0.95 ** (step + 1))
    return theta - rate * (mean / np.sqrt(square + 1e-3) + 0.1 * theta)


@pytest.mark.parametrize(
    ("optimizer", "update"),
    [
        (
            optim.SGD(lambda step, steps: 0.1 / (1 + step)),
            lambda theta, g, _, step: theta - 0.1 / (1 + step) * g,
        ),
        (optim.SGD(optim.linear_decay(0.1), 0.9, 0.01), momentum_update),
        (optim.Adam(optim.cosine_decay(0.1, warmup=2), 0.8, 0.95, weight_decay=0.1), adam_update),
    ],
)
def test_generated_training_matches_a_loop_written_by_hand(optimizer, update):
    learner = small_learner(10, optimizer=optimizer)
    downweights = np.zeros(10)
    downweights[[2, 7]] = 1, 0.25
    expected = by_hand(update, downweights)
    trained = learner.train({2: 1, 7: 0.25})
    np.testing.assert_allclose([*trained["w"], trained["b"]], expected, rtol=1e-12)
    assert learner.circuit.input_names == ("downweights",)
    np.testing.assert_allclose(
        np.hstack(interpret(learner.circuit, cc.rings.Float64(), [downweights])), expected, rtol=1e-12
    )


def test_the_routes_agree():
    learner, deleted = small_learner(), [3, 11, 30]
    direction = np.isin(np.arange(40), deleted)
    truth, terms = learner.retrain(query, deleted), learner.taylor(query, direction, degree=8)
    assert isinstance(truth, float)
    assert terms[0] == pytest.approx(learner.retrain(query), rel=1e-13)
    assert terms.sum() == pytest.approx(truth, abs=1e-8)
    assert learner.influence(query)[deleted].sum() == pytest.approx(terms[1], rel=1e-11)
    np.testing.assert_allclose(
        learner.taylor(query, direction * 1j, 3), terms[:4] * 1j ** np.arange(4), atol=1e-14
    )
    errors = {}
    for method in ("retrain", "taylor", "pade", "influence"):
        prediction = learner.predict(query, deleted, method, degree=4)
        assert prediction.interval[0] <= truth + 1e-15 and truth - 1e-15 <= prediction.interval[1]
        assert prediction.terms.sum() == pytest.approx(prediction.after)
        errors[method] = abs(prediction.after - truth)
    assert errors["retrain"] < 1e-15 < errors["pade"] < errors["taylor"] < errors["influence"]


def test_vector_measurements_and_many_retrainings():
    learner = small_learner()
    deletions = [[i, 39 - i] for i in range(10)] + [[], {5: 0.5}]
    expected = [learner.retrain(vector_query, delete) for delete in deletions]
    np.testing.assert_allclose(learner.retrain_many(vector_query, deletions), expected, rtol=1e-13)
    influence = learner.influence(vector_query)
    assert influence.shape == (40, 3)
    np.testing.assert_allclose(influence[7], learner.taylor(vector_query, np.eye(40)[7], 1)[1], rtol=1e-11)


@pytest.mark.parametrize(
    ("room", "disk", "states"), [(12, 99, "memory"), (2, 99, "all"), (2, 6, "some"), (0, 0, "some")]
)
def test_influence_is_the_same_in_any_room(room, disk, states, monkeypatch):
    expected, learner = small_learner().influence(query), small_learner()
    size = sum(array.nbytes for array in learner.training.course.state)
    monkeypatch.setattr(passes, "RECORDED_BYTES", room * size)
    monkeypatch.setattr(reversal, "SPILLED_BYTES", disk * size)
    np.testing.assert_allclose(learner.influence(query), expected, rtol=1e-12)
    own, record = learner._influences._last.reversal, learner._influences._last.record()
    assert len(own.segments) > 1 and not record.histories
    assert isinstance(record.store, DiskCheckpoints) == (states != "memory")
    assert (len(record.marks) < len(own.segments)) == (states == "some")


def test_slopes_at_any_downweights_and_negative_ones():
    learner, at = small_learner(), np.linspace(-1, 0.9, 40)
    below, above = (dict(enumerate(at + step * np.eye(40)[7])) for step in (-1e-5, 1e-5))
    expected = (learner.retrain(query, above) - learner.retrain(query, below)) / 2e-5
    assert learner.training.slopes(learner.measurement(query), at)[7, 0] == pytest.approx(expected, rel=1e-6)


def test_reseeding_draws_again_and_dropping_shortens_the_schedule():
    features, targets = regression_data()

    def make(rows, order=None):
        def draw(seed):
            return {"w": np.random.default_rng(seed).normal(size=3), "b": 0.0}

        data, rate = (features[rows], targets[rows]), lambda step, steps: 0.1 * (1 - step / steps)
        return cc.Learner(draw, squared_error, data, optim.SGD(rate), cc.Batches(4, 2, order)).training

    training = pickle.loads(pickle.dumps(make(slice(None))))
    assert training.reseeded(0).fingerprint == training.fingerprint
    changed = training.fingerprint.items() - training.reseeded(1).fingerprint.items()
    assert {name for name, _ in changed} == {"initial parameters", "batch schedule"}
    dropped = training.reseeded(0, np.arange(0, 40, 2))
    np.testing.assert_allclose(dropped.trained[0], make(slice(1, None, 2)).trained[0], rtol=1e-13)


def test_owners_hold_many_rows():
    owners = small_learner(units=[f"owner {row % 5}" for row in range(40)])
    assert list(owners.ids) == [f"owner {i}" for i in range(5)]
    assert owners.retrain(query, "owner 2") == small_learner().retrain(query, range(2, 40, 5))
    with pytest.raises(cc.CircuitError, match="'owner 9'"):
        owners.retrain(query, ["owner 9"])


def test_a_traced_circuit_is_a_measurement_whatever_the_order_of_its_inputs():
    learner = small_learner()
    circuit = cc.trace(query, params={"b": (), "w": (3,)})
    assert (
        learner.retrain(circuit)
        == learner.retrain(query)
        == pickle.loads(pickle.dumps(learner)).retrain(query)
    )
    with pytest.raises(cc.CircuitError, match="the parameters are"):
        learner.retrain(cc.trace(lambda x: x, x=(7,)))


@pytest.mark.parametrize(
    ("delete", "message"),
    [
        ([40], "40"),
        ([-1], "-1"),
        (["a"], "'a'"),
        ([0.5], "dict"),
        ({1: 1.5}, "1.5"),
        ({1: -np.inf}, "-inf"),
        ({1: np.nan}, "nan"),
        ([True], "mask"),
    ],
)
def test_bad_deletions(delete, message):
    with pytest.raises(cc.CircuitError, match=message):
        small_learner().retrain(query, delete)


def test_bad_data_is_named_before_anything_runs():
    tokens = np.zeros((6, 3), int)
    tokens[4, 1] = 5

    def direct(table, row):
        return table[row].sum()

    def in_a_loop(table, row):
        return cc.scan(lambda total, token: (total * table[token], None), 1.0, row)[0]

    for loss in (direct, in_a_loop):
        line = inspect.getsourcelines(loss)[1] + 1
        with pytest.raises(IndexError, match=f":{line}: row 4 of the data gives the index 5"):
            cc.Learner(np.ones(5), loss, tokens, optim.SGD())
    features, targets = regression_data()
    params = {"w": np.zeros(3), "b": 0.0}
    with pytest.raises(cc.CircuitError, match="one row for each example"):
        cc.Learner(params, squared_error, (features, targets[1:]), optim.SGD())
    features[7, 2] = np.nan
    with pytest.raises(cc.CircuitError, match=r"nan at \[7, 2\]"):
        cc.Learner(params, squared_error, (features, targets), optim.SGD())


def test_divergence_names_the_step():
    # θ doubles at each step, from 1, and so passes the largest float at step 1023.
    learner = cc.Learner(np.ones(()), lambda theta, x: -theta * x * theta / 2, np.ones(1500), optim.SGD(1.0))
    for attempt in (
        learner.train,
        lambda: cc.sketch(learner, directions=1),
        lambda: learner.influence(lambda t: t),
    ):
        with pytest.raises(ArithmeticError, match="diverged at step 1023 "):
            attempt()


def test_a_measurement_that_is_nan_is_an_error():
    with pytest.raises(ArithmeticError, match="measurement"):
        small_learner().retrain(lambda params: cc.log(-params["w"][0]))


def test_a_non_smooth_gate_takes_its_slope_almost_everywhere():
    def loss(w, x):
        return cc.nn.relu(w @ x) ** 2 + abs(w * x).max()

    learner = cc.Learner(np.array([1.0, 0.7, -0.4]), loss, regression_data()[0], optim.SGD())
    slopes = learner.influence(cc.sum)
    nudged = (learner.retrain(cc.sum, {5: 1e-6}) - learner.retrain(cc.sum)) / 1e-6
    assert slopes[5] == pytest.approx(nudged, rel=1e-5)
    assert learner.taylor(cc.sum, np.eye(40)[5] * 1j)[1] == pytest.approx(slopes[5] * 1j, rel=1e-10)
    assert cc.sketch(learner).predict(cc.sum, [5]).after == pytest.approx(learner.retrain(cc.sum, [5]))


def test_ctrl_c_stops_native_code():
    endless = cc.trace(lambda x: cc.scan(lambda c, _: (cc.sin(c), None), x, length=10**13)[0], x=(8,))
    run = cc.compile(endless, tier="tensor")
    threading.Timer(2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        run(np.ones(8))
    time.sleep(0.1)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("circuitc")]


def test_a_loop_hoisted_out_of_training_runs_whole():
    def loss(p, example):
        _, decay = cc.scan(lambda c, _: (c * 0.5, c), 1.0, length=2)
        return ((p * decay * example[0]).sum() - example[1]) ** 2

    learner = cc.Learner(np.zeros(2), loss, (np.ones((4, 2)), np.arange(4.0)), optim.SGD(0.1))
    assert learner.retrain_many(cc.sum, [[2]]) == pytest.approx([1.125])
