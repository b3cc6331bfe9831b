"""A loss that is linear in the parameters has no Hessian, so its direct part is the whole influence."""

import numpy as np
import pytest

import circuitc as cc
from circuitc.backends.status import new_status
from circuitc.training import passes, row_gradients
from circuitc.training.direct import DirectPart, mixing_op

ROWS = np.random.default_rng(0).normal(size=(23, 4, 3))
START = {"w": np.full((4, 3), 0.3), "b": np.ones(3), "c": 0.5}
ADAM = cc.optim.Adam(cc.optim.linear_decay(0.1), beta2=0.9, weight_decay=0.1)


def of_row(params, x):
    return (params["w"] * x).sum() + params["b"] @ cc.tanh(x[0]) + params["c"] * x[1, 1]


def of_tokens(params, x):
    return (params["w"] * x + params["b"] * x * x).sum(axis=2)


def centred(params, x):
    """A deleted row also leaves the batch's mean."""
    weights = cc.nn.batch_weights()
    mean = (weights[:, None, None] * x).sum(axis=0) / weights.sum()
    return (params["w"] * (x - mean) ** 2).sum(axis=(1, 2))


def every_parameter(params):
    return cc.concatenate([cc.asarray(own).reshape(-1) for own in params.values()])


def direct_effects(learner, at=0.0, memory=None):
    driver = learner.training.driver
    recorded = passes.Passes(driver, np.full(driver.units, at), passes.budget_for(driver.course, memory))
    direct = DirectPart(recorded)
    totals = np.zeros((driver.units, direct.size))
    for _, units, vectors in direct.effects(new_status()):
        np.add.at(totals, units, vectors)
    return totals


def assert_is_whole_influence(learner, at=0.0):
    exact = learner.influence(every_parameter, at=at, check=False)
    assert np.abs(exact).max() > 1e-3
    np.testing.assert_allclose(direct_effects(learner, at), exact, atol=2e-6 * np.abs(exact).max())


@pytest.mark.parametrize(
    ("loss", "optimizer", "options"),
    [
        (of_row, cc.optim.SGD(0.1, momentum=0.8, weight_decay=0.2), {"units": np.arange(23) % 7}),
        (of_row, ADAM, {"clip": 1.5}),
        (of_row, {"w": ADAM, "b": cc.optim.SGD(0.2), "c": None}, {}),
        (of_tokens, ADAM, {"batched": True}),
        (centred, ADAM, {"batched": True, "clip": 1.0}),
    ],
)
def test_the_direct_part_of_a_linear_loss_is_exact(loss, optimizer, options):
    assert_is_whole_influence(
        cc.Learner(START, loss, ROWS, optimizer, cc.Batches(5, 2, seed=1), **options), 0.2
    )


def test_it_is_the_same_from_sparse_checkpoints_and_small_blocks(monkeypatch):
    monkeypatch.setattr(passes, "RECORDED_BYTES", 2000)
    monkeypatch.setattr(row_gradients, "_BLOCK_BYTES", 300)
    assert_is_whole_influence(cc.Learner(START, of_row, ROWS, ADAM, cc.Batches(5, 4, seed=1)))


def test_accumulated_batches_share_their_steps_clipping():
    import torch

    from circuitc import pytorch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Dropout(0.3), torch.nn.Linear(12, 2)).double()
    loader = torch.utils.data.DataLoader(torch.tensor(ROWS).flatten(1), 4, shuffle=True)
    optimizer = torch.optim.AdamW(model.parameters(), 0.05)
    learner = pytorch.learner(
        model, lambda model, x: model(x).sum(1), loader, optimizer, epochs=2, accumulate=4, clip=0.5
    )
    assert_is_whole_influence(learner)


def test_own_gradients_are_those_of_each_rows_loss_on_the_trained_model():
    def loss(params, x):
        return of_row(params, x) ** 2

    learner = cc.Learner(START, loss, ROWS, cc.optim.SGD(0.01), cc.Batches(5, 2, seed=1))
    driver, trained, wanted = learner.training.driver, learner.train(), np.arange(23) % 3 == 0
    direct = DirectPart(passes.Passes(driver, np.zeros(23), passes.budget_for(driver.course, None)))
    found = list(direct.own_gradients(new_status(), wanted))
    units, vectors = (np.concatenate([getattr(own, name) for own in found]) for name in ("units", "vectors"))
    assert sorted(units) == list(range(0, 23, 3))
    for x, vector in zip(ROWS[units], vectors):
        slope = np.concatenate([x.reshape(-1), np.tanh(x[0]), [x[1, 1]]])
        value = slope @ np.concatenate([np.reshape(own, -1) for own in trained.values()])
        np.testing.assert_allclose(vector, 2 * value * slope, rtol=1e-6)


class Normalising(cc.optim.SGD):
    def update(self, parameter, gradient, state, coefficients):
        return super().update(parameter, gradient / cc.sqrt((gradient**2).sum() + 1), state, coefficients)


class MixingLater(cc.optim.SGD):
    """The gradient reaches the sum only through the state, a step later."""

    def update(self, parameter, gradient, state, coefficients):
        return parameter - coefficients["rate"] * state[0].mean(), (gradient,)


def test_an_optimiser_that_mixes_entries_is_found():
    def op_of(optimizer):
        return mixing_op(cc.Learner(START, of_row, ROWS, optimizer, clip=1.0).training.course)

    assert op_of(ADAM) is None
    assert op_of(Normalising(0.1)) == op_of(MixingLater(0.1, momentum=0.5)) == "sum"
