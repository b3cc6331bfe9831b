"""Habits of PyTorch programs that an import could lose without a word. Each is followed, or warned of."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.nn import functional as F
from torch.utils import data as loading
from torch.utils.checkpoint import checkpoint
from torch_models import trained_by_loop

import circuitc as cc
from circuitc import pytorch


class Scalar(nn.Module):
    def __init__(self, start=1.0, dtype=torch.float64):
        super().__init__()
        self.w, self.v = (nn.Parameter(torch.tensor(own, dtype=dtype)) for own in (start, 1.0))
        self.register_buffer("c", torch.zeros((), dtype=dtype))
        self.register_buffer("n", torch.zeros((), dtype=torch.long))
        self.calls = 0


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class Saving(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        result = x.exp()
        ctx.save_for_backward(x, result)
        ctx.scale = scale
        return result, x.round()

    @staticmethod
    def backward(ctx, first, second):
        x, result = ctx.saved_tensors
        return ctx.scale * first * result + second * x, None


reverse = Reversed.apply


def clamping(m, x):
    with torch.no_grad():
        m.w.clamp_(max=0.5)
    return m.w * x


def clamping_data(m, x):
    m.w.data.clamp_(max=0.5)
    return m.w * x


def counting(m, x):
    m.c = m.c + 1
    return m.w * x * m.c


def counting_in_place(m, x):
    m.n += 1
    return m.w * x * m.n


def hooked(m, x):
    product = m.w * x
    square = product * product
    product.register_hook(lambda gradient: gradient.clamp(max=0.5))
    return square + product


def writing_through_views(m, x):
    table = torch.zeros(2, 2, dtype=x.dtype)
    row = table[0]
    table.diagonal().add_(m.w)
    table.T[0, 1:].copy_(m.w * x)
    return row.sum() * x + table.sum()


CASES = {
    "logsigmoid at 0": (0.0, lambda m, x: -F.logsigmoid(m.w * x), 0.09875),
    "checkpoint": (1.0, lambda m, x: checkpoint(torch.square, m.w * x, use_reentrant=True), 0.64),
    "checkpoint, not reentrant": (
        1.0,
        lambda m, x: checkpoint(torch.square, m.w * x, use_reentrant=False),
        0.64,
    ),
    "a write under no_grad": (1.0, clamping, 0.3),
    "a write to .data": (1.0, clamping_data, 0.3),
    "a new buffer": (1.0, counting, 0.7),
    "a counter": (1.0, counting_in_place, 0.7),
    "a hook": (1.0, hooked, 0.9),
    "a custom backward": (1.0, lambda m, x: reverse(m.w * x), 1.2),
    "saved tensors": (0.0, lambda m, x: sum(Saving.apply(m.w * x, 2.0)), -0.34375),
    "detach_": (1.0, lambda m, x: m.w * (m.w * x).detach_(), 0.81),
    ".data": (1.0, lambda m, x: m.w * m.w.data * x, 0.81),
    "relu6 at 0": (0.0, lambda m, x: F.relu6(m.w * x), 0.0),
    "a tie": (1.0, lambda m, x: torch.maximum(m.w * x, x), 0.95),
    "views": (1.0, writing_through_views, 0.2),
}


def ones(rows=2, size=1, dtype=torch.float64):
    return loading.DataLoader(torch.ones(rows, dtype=dtype), size)


def sgd(model):
    return optim.SGD(model.parameters(), 0.1)


@pytest.mark.parametrize("name", CASES)
def test_it_is_followed(name):
    start, loss, expected = CASES[name]
    model = Scalar(start)
    before = copy.deepcopy(model.state_dict())
    found = pytorch.learner(model, loss, ones(), sgd(model)).train()["w"]
    assert model.state_dict() == before and model.w.grad is None
    assert found == pytest.approx(expected, abs=1e-5)
    assert found == pytest.approx(trained_by_loop(model, loss, ones(), sgd(model)).w.item(), abs=1e-12)


def test_a_hook_of_a_parameter():
    model = Scalar()
    model.w.register_hook(lambda gradient: 0 * gradient)
    trained = pytorch.learner(model, lambda m, x: m.w * m.v * x, ones(), sgd(model)).train()
    assert (trained["w"], trained["v"]) == pytest.approx((1, 0.8))


def test_a_deletion_acts_through_a_custom_backward():
    model, rows = Scalar(0.3), loading.DataLoader(torch.tensor([1.0, 2.0, 0.5]).double())
    learner = pytorch.learner(model, lambda m, x: reverse(m.w * x) ** 2, rows, sgd(model))
    nudged = (learner.train({0: 1e-7})["w"] - learner.train()["w"]) / 1e-7
    assert learner.influence(lambda params: params["w"], check=False)[0] == pytest.approx(nudged, rel=1e-5)


def test_a_parameter_without_a_gradient_does_not_decay():
    model = Scalar()
    optimizer = optim.AdamW(model.parameters(), 0.1, weight_decay=0.5)
    assert list(pytorch.learner(model, lambda m, x: m.w.detach() * m.v * x, ones(), optimizer).train()) == [
        "v"
    ]


def test_a_saturated_sigmoid():
    model = Scalar(20.0, torch.float32)

    def loss(m, x):
        return F.binary_cross_entropy(torch.sigmoid(m.w * x), x, reduction="none")

    assert pytorch.learner(model, loss, ones(dtype=torch.float32), sgd(model)).train()["w"] == 20


@pytest.mark.parametrize(
    "data", [(ones(3, 2),), (torch.ones(3).double(), cc.Batches(2))], ids=["loader", "ours"]
)
def test_a_short_batch_is_short_and_mixed_rows_are_named(data):
    model = Scalar()
    with pytest.warns(pytorch.ImportMismatch, match="a deleted row still acts"):
        learner = pytorch.learner(model, lambda m, x: m.w * x / x.sum(), data[0], sgd(model), *data[1:])
    assert learner.train()["w"] == pytest.approx(0.85)


def counting_in_python(m, x):
    m.calls += 1
    return m.w * x * m.calls


def looking(m, x):
    product = m.w * x
    product.register_hook(lambda gradient: gradient / (1 + gradient.item()))
    return product


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (counting_in_python, r"w differs from PyTorch's by 0\.33 .* attribute calls changes"),
        (looking, "w differs .* a gradient's hook could not be followed"),
        (lambda m, x: m.w * x * (random.random() < 2), "Python's or NumPy's generator"),
        (lambda m, x: (m.w * x * 1.004).bfloat16() ** 9, "half precision"),
    ],
)
def test_what_cannot_be_followed_is_named(loss, cause):
    model = Scalar()
    with pytest.warns(pytorch.ImportMismatch, match=cause):
        pytorch.learner(model, loss, ones(), sgd(model))
    assert model.calls == 0


def test_the_check_can_be_turned_off():
    model = Scalar()
    assert pytorch.learner(model, counting_in_python, ones(), sgd(model), check=False).train()[
        "w"
    ] == pytest.approx(0.8)


def test_a_measurement_is_checked():
    model = Scalar()
    with pytest.warns(pytorch.ImportMismatch, match="gradient differs .* true slope"):
        pytorch.measurement(model, lambda m: reverse(m.w * 2))
    with pytest.warns(pytorch.ImportMismatch, match="value differs .* half precision"):
        pytorch.measurement(model, lambda m: (m.w * 1.004).bfloat16() ** 9)
    pytorch.measurement(model, lambda m: reverse(m.w * 2), check=False)


class Augmented(loading.Dataset):
    def __init__(self, noise=lambda: torch.randn(3).double() + np.random.normal() + random.random()):
        self.noise = noise

    def __len__(self):
        return 8

    def __getitem__(self, row):
        return torch.arange(3.0).double() * row / 8 + self.noise(), "a remark"


class Streamed(loading.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return ((row,) for row in self.rows)


ROWS = torch.linspace(-1, 1, 24).double().reshape(8, 3)
TABLE = loading.TensorDataset(ROWS)
LOADERS = {
    "a subset": lambda: loading.DataLoader(TABLE, 3, sampler=loading.SubsetRandomSampler([0, 2, 4, 6])),
    "an order": lambda: loading.DataLoader(TABLE, 3, sampler=[7, 1, 3, 0, 2, 6, 5, 4], drop_last=True),
    "replacement": lambda: loading.DataLoader(TABLE, 3, sampler=loading.RandomSampler(TABLE, True, 15)),
    "a generator": lambda: loading.DataLoader(TABLE, 3, True, generator=torch.Generator().manual_seed(1)),
    "augmentation": lambda: loading.DataLoader(Augmented(), 3, True),
    "workers": lambda: loading.DataLoader(Augmented(), 3, True, num_workers=1),
    "a stream": lambda: loading.DataLoader(Streamed(ROWS), 3),
}


def small_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Dropout(0.3), nn.Linear(4, 1)).double()


def squared(model, batch):
    return (model(batch[0])[:, 0] - 1) ** 2


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("name", LOADERS)
def test_the_batches_and_the_masks_are_the_loaders(name, accumulate):
    model, loader = small_network(), LOADERS[name]()
    optimizer = optim.AdamW(model.parameters(), 0.05)
    learner = pytorch.learner(model, squared, loader, optimizer, epochs=3, accumulate=accumulate, clip=1.0)
    trained_by_loop(model, squared, loader, optimizer, epochs=3, accumulate=accumulate, clip=1.0)
    assert pytorch.distance(learner, model) < 1e-9 and len(learner.ids) == 8


def test_rows_that_are_held_out_have_no_influence():
    model = small_network()
    learner = pytorch.learner(model, squared, LOADERS["a subset"](), sgd(model), epochs=2)

    def query(params):
        return params["3.bias"][0]

    influence = learner.influence(query, check=False)
    assert (influence != 0).tolist() == [True, False] * 4
    assert cc.sketch(learner).predict(query, [2]).after == pytest.approx(
        learner.retrain(query, [2]), abs=1e-6
    )
    averaged = learner.influence(query, seeds=2, check=False)
    assert (averaged != 0).tolist() == [True, False] * 4 and not np.allclose(averaged, influence)
    whole = cc.compile(learner.circuit, tier="interpreter")(np.eye(8)[2])
    assert whole[-1] == pytest.approx(learner.train([2])["3.bias"])
    with pytest.warns(pytorch.ImportMismatch, match="ignores the loader's SubsetRandomSampler"):
        pytorch.learner(model, squared, LOADERS["a subset"](), sgd(model), cc.Batches(4))


@pytest.mark.parametrize(
    "make", [lambda p: optim.Adam(p, 0.05, amsgrad=True), lambda p: optim.SGD(p, 0.1, 0.9, 0.2)]
)
def test_an_optimiser_that_has_stepped_brings_its_state(make):
    model, loader = small_network(), loading.DataLoader(TABLE, 4)
    optimizer = make(model.parameters())
    scheduler = optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
    trained_by_loop(model, squared, loader, optimizer, scheduler=scheduler)
    learner = pytorch.learner(model, squared, loader, optimizer, epochs=2, scheduler=scheduler)
    trained_by_loop(model, squared, loader, optimizer, epochs=2, scheduler=scheduler)
    assert pytorch.distance(learner, model) < 1e-9


def padding(rows):
    ids = nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return {"ids": ids, "mask": ids > 0}


def over_tokens(model, batch):
    return F.cross_entropy(model(batch["ids"]).mT, batch["ids"] // 2, reduction="none"), batch["mask"]


def over_all_places(model, batch):
    return model(batch["ids"]).square().mean((1, 2))


@pytest.mark.parametrize(("loss", "shapes"), [(over_tokens, 1), (over_all_places, 3)])
def test_ragged_batches_are_padded_only_where_that_changes_nothing(loss, shapes):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(6, 3), nn.Dropout(0.2), nn.Linear(3, 3)).double()
    rows = [torch.randint(1, 6, (length,)) for length in (2, 3, 5, 1, 4)]
    loader, optimizer = loading.DataLoader(rows, 2, collate_fn=padding), sgd(model)
    learner = pytorch.learner(model, loss, loader, optimizer, epochs=2, accumulate=2)
    trained_by_loop(model, loss, loader, optimizer, epochs=2, accumulate=2)
    assert pytorch.distance(learner, model) < 1e-9 and len(learner.training.source.losses) == shapes


def test_a_data_set_of_lists():
    import datasets

    model, table = small_network().float().eval(), datasets.Dataset.from_dict({"x": ROWS.tolist()})
    learner = pytorch.learner(
        model, lambda m, batch: squared(m, [batch["x"]]), table, sgd(model), cc.Batches(4)
    )
    trained_by_loop(model, squared, loading.DataLoader(loading.TensorDataset(ROWS.float()), 4), sgd(model))
    assert pytorch.distance(learner, model) < 1e-5


def test_bad_input_says_what_to_change():
    model, unseeded = small_network(), np.random.default_rng()
    recurrent = nn.GRU(3, 1, batch_first=True).double()

    def packed(m, batch):
        lengths = (batch[0][:, 0] > -9) + 0
        return m(nn.utils.rnn.pack_padded_sequence(batch[0][:, None], lengths, True, False))[1][0, :, 0]

    for network, loss, loader, message in [
        (
            model,
            squared,
            loading.DataLoader(Augmented(lambda: torch.tensor(unseeded.normal(size=3)))),
            "other rows",
        ),
        (model, squared, loading.DataLoader(Streamed(iter(ROWS))), "other rows"),
        (model, squared, loading.DataLoader(TABLE, 9, drop_last=True), "no batch"),
        (model, lambda m, batch: m(batch[0].T), loading.DataLoader(TABLE, 4), "fails in PyTorch"),
        (
            model,
            lambda m, b: squared(m, b) * b[0].numpy().sum(),
            loading.DataLoader(TABLE, 4),
            "depends on the data",
        ),
        (
            nn.BatchNorm1d(3, momentum=None).double(),
            squared,
            loading.DataLoader(TABLE, 4),
            "give it a momentum",
        ),
        (recurrent, packed, loading.DataLoader(TABLE, 4), "pack_padded_sequence makes"),
    ]:
        with pytest.raises(cc.CircuitError, match=message):
            pytorch.learner(network, loss, loader, sgd(network), epochs=2)
