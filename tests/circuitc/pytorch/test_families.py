"""Each family of models, against PyTorch itself."""

import numpy as np
import pytest
import torch
from torch_models import FAMILIES, make_case, rows_of, slopes_by_autograd, trained_by_pytorch

import circuitc as cc
from circuitc import pytorch

BATCHES = cc.Batches(6, epochs=10, seed=0)  # 20 steps, and every second batch is short
RATE = 0.02


@pytest.mark.parametrize("family", FAMILIES)
def test_forward_pass_training_and_influence(family):
    case = make_case(family)
    before = {name: value.clone() for name, value in case.model.state_dict().items()}

    def losses(model):
        return case.loss(model, rows_of(case.data, slice(4)))

    def sgd(model):
        return torch.optim.SGD(model.parameters(), RATE), None

    learner = pytorch.learner(case.model, case.loss, case.data, sgd(case.model)[0], BATCHES)
    assert learner.steps == 20
    expected = trained_by_pytorch(case, sgd, BATCHES)
    found = pytorch.with_parameters(case.model, learner.train()).state_dict()
    for name, value in expected.state_dict().items():
        if value.is_floating_point():
            np.testing.assert_allclose(found[name], value, rtol=0, atol=1e-8, err_msg=name)

    query = pytorch.measurement(case.model, losses)
    np.testing.assert_allclose(learner.retrain(query), losses(expected.eval()).detach(), rtol=0, atol=1e-8)
    slopes = learner.training.slopes(learner.measurement(lambda params: query(params).sum()))[:, 0]
    autograd = slopes_by_autograd(case, lambda model: losses(model).sum(), RATE, BATCHES)
    np.testing.assert_allclose(slopes, autograd, rtol=0, atol=1e-8)
    assert np.abs(slopes).max() > 1e-4

    assert case.model.training
    assert all(torch.equal(value, before[name]) for name, value in case.model.state_dict().items())
