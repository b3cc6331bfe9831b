"""`pytorch.learner`: optimisers, forms of data, deleted rows and bad input."""

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset
from torch_models import ROWS, Case, classifying, labelled, make_case, trained_by_pytorch

import circuitc as cc
from circuitc import pytorch

BATCHES = cc.Batches(4, epochs=7, seed=1)


def adamw_in_groups(model):
    weights = [own for own in model.parameters() if own.ndim > 1]
    others = {"params": [own for own in model.parameters() if own.ndim == 1], "weight_decay": 0, "lr": 0.05}
    optimizer = optim.AdamW([{"params": weights}, others], 0.01, weight_decay=0.1)
    return optimizer, lr_scheduler.OneCycleLR(optimizer, [0.01, 0.05], total_steps=21)


def sgd_with_steps(model):
    optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.8, dampening=0.3, weight_decay=0.01)
    return optimizer, lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))


OPTIMIZERS = {
    "AdamW in groups, with a cycle": adamw_in_groups,
    "damped SGD with a schedule": sgd_with_steps,
    "Nesterov on one layer": lambda m: (optim.SGD(m[2].parameters(), 0.1, 0.9, nesterov=True), None),
    "AMSGrad": lambda m: (
        optim.Adam(m.parameters(), 0.01, weight_decay=0.1, amsgrad=True, maximize=True),
        None,
    ),
}


def assert_same_model(params, model, tolerance=1e-8):
    for name, array in params.items():
        np.testing.assert_allclose(array, model.state_dict()[name], rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimisers_agree_with_pytorch(name):
    case = make_case("mlp")
    optimizer, scheduler = OPTIMIZERS[name](case.model)
    rates = [group["lr"] for group in optimizer.param_groups]
    learner = pytorch.learner(*case, optimizer, BATCHES, scheduler=scheduler, clip=0.5)
    assert_same_model(learner.train(), trained_by_pytorch(case, OPTIMIZERS[name], BATCHES, clip=0.5))
    assert [group["lr"] for group in optimizer.param_groups] == rates and not optimizer.state


def test_unused_rows_of_an_embedding_do_not_spoil_adams_slope():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(30, 2), nn.Flatten()).double()
    data = torch.arange(ROWS)[:, None] % 4, torch.randint(0, 2, (ROWS,))
    learner = pytorch.learner(model, classifying, data, optim.Adam(model.parameters(), 0.05), BATCHES)
    query = pytorch.measurement(model, lambda model: model(data[0][:1])[0, 0])
    nudged = (learner.retrain(query, {4: 1e-7}) - learner.retrain(query)) / 1e-7
    assert learner.training.slopes(learner.measurement(query))[4, 0] == pytest.approx(nudged, rel=1e-4)
    assert learner.taylor(query, np.eye(ROWS)[4], 2)[1] == pytest.approx(nudged, rel=1e-4)


def test_a_deleted_row_leaves_no_trace_with_batch_norm_and_dropout():
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(1, 3, 2),
        nn.BatchNorm2d(3),
        nn.ReLU(),
        nn.Dropout2d(0.2),
        nn.Flatten(),
        nn.Dropout(0.3),
    ]
    model = nn.Sequential(*layers, nn.Linear(12, 2))
    images, labels = labelled(1, 3, 3)

    def trained(images, delete):
        learner = pytorch.learner(model, classifying, (images.float(), labels), cc.optim.SGD(0.1), BATCHES)
        return {name: array.tolist() for name, array in learner.train(delete).items()}

    changed = images.clone()
    changed[3] = 50 * changed[3] + 9
    assert "1.running_var" in trained(images, [3])
    assert trained(images, [3]) == trained(changed, [3]) != trained(changed, [])


def test_frozen_layers_modes_and_precision_are_followed():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4).eval(), nn.Dropout().eval(), nn.Linear(4, 2))
    model[0].requires_grad_(False)
    features, labels = labelled(4)
    case = Case(model, classifying, (features.float(), labels))

    def sgd(model):
        return optim.SGD(model.parameters(), 0.1), None

    learner = pytorch.learner(*case, sgd(model)[0], BATCHES)
    params = learner.train()
    assert list(params) == ["1.weight", "1.bias", "3.weight", "3.bias"]
    assert params["3.bias"].dtype == np.float32
    assert_same_model(params, trained_by_pytorch(case, sgd, BATCHES), 1e-5)
    query = pytorch.measurement(model, lambda model: model(case.data[0][:1])[0, 0])
    assert cc.sketch(learner).predict(query, [2]).after == pytest.approx(
        learner.retrain(query, [2]), abs=1e-5
    )


def test_a_deletion_acts_through_what_is_detached():
    def loss(model, x):
        return (model(x) - 0.5 * model(2 * x).detach() - 1)[:, 0] ** 2

    model = nn.Linear(1, 1).double()
    learner = pytorch.learner(model, loss, torch.linspace(0, 1, 5).double()[:, None], cc.optim.SGD(0.1))
    query = pytorch.measurement(model, lambda model: model.weight.detach().sum())
    nudged = (learner.retrain(query, {0: 1e-7}) - learner.retrain(query)) / 1e-7
    assert learner.training.slopes(learner.measurement(query))[0, 0] == pytest.approx(nudged, rel=1e-5)


def test_every_form_of_data_trains_alike():
    model, _, (features, labels) = make_case("mlp")
    rows = [{"x": x, "y": y} for x, y in zip(features, labels)]

    def by_name(model, batch):
        return classifying(model, (batch["x"], batch["y"]))

    def trained(loss, data, batches=cc.Batches(4)):  # noqa: B008
        return pytorch.learner(model, loss, data, cc.optim.SGD(0.1), batches).train()["2.bias"].tolist()

    expected = trained(classifying, (features, labels))
    assert trained(classifying, TensorDataset(features, labels)) == expected
    assert trained(by_name, {"x": features, "y": labels.numpy()}) == expected
    assert trained(by_name, DataLoader(rows, batch_size=4), None) == expected


def test_other_seeds_draw_other_weights_only_if_asked():
    case = make_case("mlp")
    for reinitialize in (False, True):
        training = pytorch.learner(*case, cc.optim.SGD(0.0), reinitialize=reinitialize).training
        assert (training.reseeded(1).trained[0] != training.trained[0]).any() == reinitialize


def test_bad_input_says_what_to_change():
    model, loss, data = make_case("mlp")
    sgd = optim.SGD(model.parameters(), 0.1)
    ragged = DataLoader([(torch.ones(3), 0), (torch.ones(4), 1)], batch_size=2)
    for arguments, message in [
        ((lambda m, b: loss(m, b).mean(), data, sgd, BATCHES), 'reduction="none"'),
        ((loss, ragged, sgd), "pad them"),
        ((loss, (["a", "b"], data[1]), sgd), "tokenise"),
        ((loss, data, optim.RMSprop(model.parameters())), "RMSprop has no rule.*AdamW"),
        ((loss, data, optim.SGD(nn.Linear(1, 1).parameters())), "another model"),
        ((loss, (data[0], data[1] + 1), sgd, BATCHES), r"row \d+ of the data gives the index 2"),
    ]:
        with pytest.raises(cc.CircuitError, match=message):
            pytorch.learner(model, *arguments)
    with pytest.raises(cc.CircuitError, match=r"circuitc\.pytorch\.learner"):
        cc.Learner(model, loss, data, sgd)
