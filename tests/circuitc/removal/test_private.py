import math

import numpy as np
import pytest
from removal_reference import blobs
from sklearn.base import clone
from sklearn.datasets import load_digits

import circuitc as cc
from circuitc.optim import SGD
from circuitc.removal import CertifiedLogisticRegression, CertifiedNetwork, PrivateExtractor
from circuitc.removal.accounting.noise import Randomness
from circuitc.training.private import train_privately

dp = pytest.importorskip("dp_accounting")
X, Y = blobs(rows=1500, classes=3)


def one_step(data, rate, multiplier, randomness, users=None):
    """With this loss a row's gradient is the row, so the step shows what was summed."""
    loss = cc.trace(lambda w, x: w @ x, w=data.shape[1], x=data.shape[1])
    options = {"steps": 1, "sampling_rate": rate, "clip": 2.0, "noise_multiplier": multiplier}
    sources = {"uniform": randomness.uniform, "normal": randomness.normal, "users": users}
    return -train_privately(loss, [np.zeros(data.shape[1])], [data], SGD(1.0), **options, **sources)[0]


def test_each_example_is_clipped_by_itself():
    data = np.random.default_rng(0).normal(size=(45, 4)) * np.logspace(-2, 3, 45)[:, None]
    clipped = data / np.maximum(1, np.linalg.norm(data, axis=1, keepdims=True) / 2)
    np.testing.assert_allclose(one_step(data, 1.0, 0.0, Randomness(0)), clipped.sum(axis=0))


def test_a_networks_clipped_sum_matches_its_examples_gradients():
    def loss(first, second, x):
        return cc.sum(cc.tanh(cc.tanh(x @ first.T) @ second) ** 2)

    circuit = cc.trace(loss, first=(3, 5), second=(3, 2), x=5)
    random = np.random.default_rng(0)
    weights, data = [random.normal(size=(3, 5)), random.normal(size=(3, 2))], X[:150]
    _, *each = cc.compile(cc.value_and_grad(circuit, ["first", "second"]))(*weights, data)
    scales = 1 / np.maximum(1, np.sqrt(sum((part**2).sum((1, 2)) for part in each)))
    assert scales.min() < 1 == scales.max()
    options = {"steps": 1, "sampling_rate": 1.0, "clip": 1.0, "noise_multiplier": 0.0}
    after = train_privately(circuit, weights, [data], SGD(1.0), **options, uniform=np.zeros, normal=np.zeros)
    for old, new, part in zip(weights, after, each):
        np.testing.assert_allclose(old - new, np.tensordot(scales, part, 1))


def test_sampling_is_poisson_and_the_noise_has_its_scale():
    randomness = Randomness(0)
    picks = np.array([one_step(np.eye(400), 0.25, 0.0, randomness) for _ in range(12)])
    assert (
        set(picks.ravel()) == {0, 1} and abs(picks.mean() - 0.25) < 0.02 and 4 < picks.sum(axis=1).std() < 14
    )
    assert one_step(np.zeros((1, 400)), 1e-9, 3.0, randomness).std() == pytest.approx(6, rel=0.1)


def test_the_network_reports_the_composed_guarantee():
    extractor = PrivateExtractor(
        8, epsilon=0.5, steps=60, sampling_rate=0.1, classes=range(3), random_state=0
    )
    network = CertifiedNetwork(extractor).fit(X, Y, ids=np.arange(1500) // 2)
    assert network.score(X, Y) > 0.85 and network.extractor_.score(X, Y) > 0.6
    step = dp.PoissonSampledDpEvent(0.1, dp.GaussianDpEvent(network.extractor_.noise_multiplier_))
    epsilon = network.extractor_.epsilon_
    assert 0.45 < dp.pld.PLDAccountant().compose(step, 60).get_epsilon(1e-5) <= epsilon <= 0.5
    network.remove(0)
    receipt = network.remove(1)
    assert receipt.epsilon == pytest.approx(1 + 4 * epsilon)
    assert receipt.delta == pytest.approx(1e-4 + 4 * math.exp(3 * epsilon) * 1e-5)
    assert receipt.seeded and network.remove(range(700)).delta == 1


def test_the_extractors_noise_is_secret():
    extractor = PrivateExtractor(8, epsilon=0.5, steps=60, sampling_rate=0.1, classes=range(3))
    first, second = (clone(extractor).fit(X, Y).transform(X) for _ in range(2))
    assert np.abs(first - second).max() > 0.01 and np.linalg.norm(first, axis=1).max() <= 1


@pytest.mark.parametrize(
    "parameters", [{"epsilon": 0}, {"delta": 0}, {"sampling_rate": 2}, {"steps": 0}, {"hidden": ()}]
)
def test_bad_parameters(parameters):
    with pytest.raises(cc.CircuitError, match=next(iter(parameters))):
        PrivateExtractor(**parameters).fit(X, Y)


def test_a_users_rows_are_sampled_together_and_add_at_most_the_clip():
    users, randomness = np.r_[np.zeros(200, int), 1, 2], Randomness(0)
    steps = np.array([one_step(50 * np.eye(3)[users], 0.5, 0.0, randomness, users) for _ in range(8)])
    assert set(steps.round(9).ravel()) == {0, 2}


def test_removing_a_user_from_a_convolutional_network_costs_one_epsilon():
    pixels, digits = load_digits(return_X_y=True)
    layers = {"hidden": (), "image_shape": (8, 8), "convolutions": [(6, 3, 1), (8, 3, 2)]}
    extractor = PrivateExtractor(
        **layers, epsilon=0.5, steps=60, sampling_rate=0.1, classes=range(10), by_user=True
    )
    network = CertifiedNetwork(extractor.set_params(random_state=0), CertifiedLogisticRegression(1e-5))
    receipt = network.fit(pixels / 8 - 1, digits, ids=np.arange(len(digits)) // 3).remove(4)
    assert (receipt.rows, receipt.epsilon, receipt.caveats) == (3, 1 + network.extractor_.epsilon_, ())
    assert (
        network.extractor_.transform(pixels[:2]).shape == (2, 32)
        and network.score(pixels / 8 - 1, digits) > 0.85
    )
    with pytest.raises(cc.CircuitError, match="an id for each"):
        extractor.fit(pixels, digits)
    with pytest.raises(cc.CircuitError, match="image_shape"):
        extractor.fit(pixels[:, :60], digits)


def test_classes_that_come_from_the_rows_are_owned_up_to():
    with pytest.warns(UserWarning, match="classes comes from the rows"):
        network = CertifiedNetwork(PrivateExtractor(8, epsilon=0.5, steps=60, sampling_rate=0.1)).fit(X, Y)
    assert "classes" in network.remove(0).for_owner(0)["caveats"][0]


def test_a_tiny_delta_needs_only_the_noise_that_renyi_accounting_gives():
    extractor = PrivateExtractor(2, delta=1e-15, classes=range(3)).fit(X[:50], Y[:50])
    assert extractor.noise_multiplier_ == pytest.approx(5.8, abs=0.1) and extractor.epsilon_ <= 1
