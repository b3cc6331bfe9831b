"""Each family of models, against PyTorch itself."""

import contextlib
import functools

import numpy as np
import pytest
import torch
from torch_models import (
    FAMILIES,
    OTHER_FAMILIES,
    ROWS,
    Case,
    make_case,
    rows_of,
    slopes_by_autograd,
    trained_by_loop,
    trained_by_pytorch,
)

import circuitc as cc
from circuitc import pytorch, pytree

BATCHES = cc.Batches(6, epochs=10, seed=0)  # 20 steps, and every second batch is short
RATE = 0.02


def mostly_slow(families, quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in families]


@pytest.mark.quick_one_in(4)
@pytest.mark.parametrize("family", mostly_slow(FAMILIES, ["mlp", "convnet", "encoder", "gpt2 with LoRA"]))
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


def loader_of(case):
    return torch.utils.data.DataLoader(range(ROWS), 5, collate_fn=lambda rows: rows_of(case.data, rows))


def expecting_warnings(family):
    is_mixing = family == "info_nce"
    return pytest.warns(pytorch.ImportMismatch, match="still acts") if is_mixing else contextlib.nullcontext()


@pytest.mark.parametrize("family", mostly_slow(OTHER_FAMILIES, ["diffusion", "graph_network", "info_nce"]))
def test_training_and_influence_with_pytorchs_random_numbers(family):
    case = make_case(family)
    optimizer, start = torch.optim.SGD(case.model.parameters(), RATE), torch.get_rng_state()
    with expecting_warnings(family):
        learner = pytorch.learner(case.model, case.loss, loader_of(case), optimizer, epochs=2)
    name = next(iter(learner.train()))
    slopes = learner.influence(lambda params: (params[name] ** 2).sum(), check=False)

    def query(model):
        return functools.reduce(getattr, name.split("."), model).square().sum()

    def draw_as_a_loader(step):
        if step % 2 == 0:
            iter(loader_of(case))

    autograd = slopes_by_autograd(case, query, RATE, cc.Batches(5, 2), draw_as_a_loader)
    np.testing.assert_allclose(slopes, autograd, rtol=0, atol=1e-8)
    assert np.abs(slopes).max() > 1e-5
    torch.set_rng_state(start)
    trained_by_loop(case.model, case.loss, loader_of(case), optimizer, epochs=2)
    assert pytorch.distance(learner, case.model) < 1e-7


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES | OTHER_FAMILIES)
def test_the_check_raises_no_false_alarm_in_float32(family, recwarn):
    model, loss, data = make_case(family)
    data = pytree.rebuild(
        data, [own.float() if own.is_floating_point() else own for own in pytree.leaves(data)]
    )
    optimizer = torch.optim.AdamW(model.float().parameters())
    pytorch.learner(model, loss, loader_of(Case(model, loss, data)), optimizer)
    alarms = [str(own.message) for own in recwarn if own.category is pytorch.ImportMismatch]
    assert len(alarms) == (family == "info_nce"), alarms
