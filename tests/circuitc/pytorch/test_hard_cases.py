"""Losses, samplers and collators as people write them, each of which could give another training unseen."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
from torch_models import trained_by_loop

import circuitc as cc
from circuitc import pytorch

pytestmark = pytest.mark.filterwarnings("error::circuitc.pytorch.ImportMismatch")

FEATURES = torch.linspace(-9, 9, 32).double().sin().reshape(8, 4)
TABLE = TensorDataset(FEATURES, torch.arange(8) % 4)


def network(*more):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), *more).double()


def classifying(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1], reduction="none")


def learner_of(model, loss=classifying, data=None, *batches, **options):
    data = DataLoader(TABLE, 4) if data is None else data
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    return pytorch.learner(model, loss, data, optimizer, *batches, **{"tier": "interpreter"} | options)


def assert_same_training(model, loss, loader):
    learner = learner_of(model, loss, loader, epochs=2)
    trained_by_loop(model, loss, loader, torch.optim.SGD(model.parameters(), 0.1), epochs=2)
    assert pytorch.distance(learner, model) < 1e-9


def gradient_penalty(model, batch):
    scores = model(batch[0].requires_grad_()).sum(1)
    (slopes,) = torch.autograd.grad(scores.sum(), batch[0], create_graph=True)
    return scores + (slopes.norm(dim=1) - 1) ** 2


def adversarial(model, batch):
    x = batch[0].clone().requires_grad_()
    (slopes,) = torch.autograd.grad(classifying(model, (x, batch[1])).sum(), x)
    return classifying(model, (x + 0.1 * slopes.sign(), batch[1]))


def beta_noise(model, batch):
    shares = torch.distributions.Beta(2.0, 3.0).sample((len(batch[0]), 1))
    return classifying(model, (batch[0] * shares + torch.poisson(torch.ones(4)), batch[1]))


def constant_indices(model, batch):
    hidden, odd = model(batch[0]).clone(), torch.arange(4) % 2 == 1
    hidden[:, [-2]] *= 3
    return (hidden[:, [-1, 2]] * hidden[:, odd]).sum(1) + hidden[torch.arange(4), torch.full((4,), -1)]


@pytest.mark.parametrize("loss", [gradient_penalty, adversarial, beta_noise, constant_indices])
def test_a_loss(loss):
    assert_same_training(network(), loss, DataLoader(TABLE, 4, shuffle=True))


class ShufflingAtOnce:
    """Its order is drawn before the loader draws its own seed."""

    def __iter__(self):
        return iter(torch.randperm(8).reshape(2, 4).tolist())


@pytest.mark.parametrize(
    "make",
    [
        lambda: DataLoader(TABLE, batch_sampler=ShufflingAtOnce()),
        lambda: DataLoader(TABLE, batch_sampler=ShufflingAtOnce(), num_workers=1),
        lambda: DataLoader(TABLE, None, sampler=ShufflingAtOnce()),
        lambda: DataLoader(TABLE, 4, shuffle=True, generator=torch.manual_seed(3)),
    ],
    ids=["at once", "in a worker", "as a sampler", "the global generator"],
)
def test_a_sampler_shares_the_generator_with_dropout(make):
    assert_same_training(network(nn.Dropout(0.3)), classifying, make())


def test_a_collator_that_sorts_is_named():
    def by_label(rows):
        return torch.utils.data.default_collate(sorted(rows, key=lambda row: row[1]))

    with pytest.warns(pytorch.ImportMismatch, match="collator changes the order"):
        learner_of(network(), data=DataLoader(TABLE, 4, collate_fn=by_label))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_around_our_own_dropout_changes_nothing(reentrant):
    def loss(model, batch):
        scores = checkpoint(model[1:], model[0](batch[0]), use_reentrant=reentrant)
        return F.cross_entropy(scores, batch[1], reduction="none")

    model = network(nn.Dropout(0.3))
    found, plain = (learner_of(model, own, TABLE, cc.Batches(4)).train() for own in (loss, classifying))
    np.testing.assert_allclose(found["0.weight"], plain["0.weight"], atol=1e-12)


class WarmingUp(nn.Module):
    def __init__(self, as_buffer):
        super().__init__()
        if as_buffer:
            self.register_buffer("steps", torch.tensor(0))
        else:
            self.steps = 0

    def forward(self, x):
        scale = 2 if self.steps > 3 else 1
        self.steps += 1
        return x * scale


def test_a_change_after_the_steps_that_are_checked_is_named():
    with pytest.warns(pytorch.ImportMismatch, match=r"attribute 2\.steps counts the steps"):
        learner_of(network(WarmingUp(as_buffer=False)), epochs=4)
    with pytest.raises(cc.CircuitError, match=r"Python reads 2\.steps"):
        learner_of(network(WarmingUp(as_buffer=True)), epochs=4)


def test_a_scheduler_of_the_decay_is_refused():
    class Decaying(torch.optim.lr_scheduler.LRScheduler):
        def get_lr(self):
            self.optimizer.param_groups[0]["weight_decay"] = 0.1 * (self.last_epoch > 3)
            return self.base_lrs

    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    with pytest.raises(cc.CircuitError, match="scheduler changes weight_decay"):
        pytorch.learner(model, classifying, DataLoader(TABLE), optimizer, scheduler=Decaying(optimizer))


@pytest.mark.parametrize(
    ("more", "loss", "message"),
    [
        ([], lambda model, batch: model(batch[0]).mul_(2).sum(1), "step fails in PyTorch itself.* inplace"),
        ([], lambda model, batch: torch.poisson(model(batch[0]).exp()).sum(1), "with fixed parameters"),
        ([nn.LazyLinear(4)], classifying, r"2\.weight is lazy"),
    ],
)
def test_no_error_is_bare(more, loss, message):
    with pytest.raises(cc.CircuitError, match=message):
        learner_of(network(*more), loss)


@pytest.mark.parametrize("tier", ["interpreter", None])
@pytest.mark.parametrize("label", [4, -1])
def test_a_bad_label_in_a_late_batch_is_refused(label, tier):
    labels = torch.tensor([0, 1, 2, 3, 0, 1, label, 3])
    with pytest.raises(cc.CircuitError, match="outside"):
        learner_of(network(), data=DataLoader(TensorDataset(FEATURES, labels), 2), tier=tier).train()


def test_a_bias_before_a_batch_norm_raises_no_false_alarm():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 4))
    loader = DataLoader(TensorDataset(FEATURES.float(), TABLE.tensors[1]), 4)
    pytorch.learner(model, classifying, loader, torch.optim.Adam(model.parameters(), 0.1), tier="interpreter")


@pytest.mark.parametrize(
    "mixing",
    [
        lambda x: x - x.mean(0),
        lambda x: x + x.roll(1, 0),
        lambda x: x + x.reshape(-1, 4, 4).flip(1).reshape(-1, 4),
        lambda x: x + x[torch.randperm(len(x))],
    ],
    ids=["centred", "rolled", "in fours", "mixup"],
)
def test_rows_that_mix_are_named(mixing):
    with pytest.warns(pytorch.ImportMismatch, match="still acts"):
        learner_of(
            network(),
            lambda model, batch: classifying(model, (mixing(batch[0]), batch[1])),
            DataLoader(TABLE, 8),
        )


def test_a_scheduler_that_ends_too_soon_is_named():
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=3)
    with pytest.raises(cc.CircuitError, match="scheduler fails within the training's 8 steps"):
        pytorch.learner(model, classifying, DataLoader(TABLE), optimizer, scheduler=scheduler)


def test_a_head_of_zeros_does_not_hide_that_rows_mix():
    model = network(nn.Linear(4, 4))
    nn.init.zeros_(model[2].weight)
    with pytest.warns(pytorch.ImportMismatch, match="still acts"):
        learner_of(model, lambda model, batch: classifying(model, (batch[0] - batch[0].mean(0), batch[1])))


class Shrinking:
    """Its batches are smaller, and so more, in each epoch."""

    size = 8

    def __iter__(self):
        self.size //= 2
        return iter(torch.arange(8).reshape(-1, self.size).tolist())


def test_a_scheduler_steps_after_epochs_of_any_length():
    model, loader = network(), DataLoader(TABLE, batch_sampler=Shrinking())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.1)
    options = {"scheduler": scheduler, "schedule_by": "epoch", "tier": "interpreter"}
    learner = pytorch.learner(model, classifying, loader, optimizer, epochs=2, **options)
    for _ in range(2):
        trained_by_loop(model, classifying, loader, optimizer)
        scheduler.step()
    assert pytorch.distance(learner, model) < 1e-9


def test_a_head_of_zeros_does_not_hide_that_padding_counts():
    def loss(model, ids):
        return (model(ids).mean((1, 2)) - 1) ** 2

    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(6, 3), nn.Linear(3, 1)).double()
    nn.init.zeros_(model[1].weight)
    rows = [torch.randint(1, 6, (length,)) for length in (5, 5, 5, 5, 2, 3, 4, 1)]
    assert_same_training(
        model, loss, DataLoader(rows, 2, collate_fn=lambda own: nn.utils.rnn.pad_sequence(own, True))
    )
