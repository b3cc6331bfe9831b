"""What a large model gets, on a small one: layers compiled once, packed tokens, and scores for tokens."""

import copy

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import DataLoader
from torch_models import trained_by_loop
from torch_texts import language_model, tokenizer, word_rows

import circuitc as cc
from circuitc import pytorch
from circuitc.backends import stages
from circuitc.backends.status import new_status
from circuitc.ir.passes import residuals
from circuitc.pytorch import blocks, hollow
from circuitc.pytorch.transformers_trainer import next_tokens
from circuitc.training.direct import DirectPart
from circuitc.training.measuring import measurement_gradients
from circuitc.training.passes import Passes, budget_for

RATE = 0.2


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    for module, name in [
        (blocks, "FEWEST_WEIGHTS"),
        (stages, "FEWEST_PRODUCTS"),
        (hollow, "_FEWEST_ENTRIES"),
    ]:
        monkeypatch.setattr(module, name, 1)
    monkeypatch.setattr(residuals, "_FEWEST_TERMS", 8)


def collator(side="right"):
    def collate(texts):
        batch = dict(tokenizer()(texts, padding=True, padding_side=side, return_tensors="pt"))
        is_answer = batch["attention_mask"].cumsum(1) > 2
        return batch | {
            "labels": batch["input_ids"].masked_fill(~is_answer | (batch["attention_mask"] == 0), -100)
        }

    return collate


def sliced(model, batch):
    logits, labels = model(batch["input_ids"], batch["attention_mask"]).logits, batch["labels"][:, 1:]
    return torch.nn.functional.cross_entropy(logits[:, :-1].mT, labels, reduction="none"), labels != -100


def mean_loss(model, batch):
    terms, counted = next_tokens(model, batch)
    return terms.sum(1) / counted.sum(1)


def token_slopes_by_autograd(model, loader, query):
    params = {name: own for name, own in model.named_parameters() if own.requires_grad}
    downweights = []

    def applied(*arguments, **keywords):
        return torch.func.functional_call(model, params, arguments, keywords)

    applied.forward = model.forward
    with sdpa_kernel(SDPBackend.MATH):
        for batch in loader:
            terms, counted = next_tokens(applied, batch)
            downweights.append(torch.zeros_like(terms, requires_grad=True))
            total = (terms * (1 - downweights[-1])).sum() / counted.sum()
            gradients = torch.autograd.grad(total, list(params.values()), create_graph=True)
            params = {name: value - RATE * own for (name, value), own in zip(params.items(), gradients)}
        return [
            row for own in torch.autograd.grad(mean_loss(applied, query).sum(), downweights) for row in own
        ]


@pytest.mark.slow
def test_scores_for_rows_and_tokens_equal_autograds():
    model, texts = language_model(lora=True, layers=3).eval(), word_rows(7)
    loader, asked = DataLoader(texts, 3, collate_fn=collator()), collator()(texts[:2])
    learner = pytorch.learner(model, next_tokens, loader, torch.optim.SGD(model.parameters(), RATE))
    (step,) = learner.training.course.steps
    assert step.is_staged and len(step.circuit.bodies) <= 3
    vocabulary = [node.shape for node in step.circuit.nodes if node.op == "contract" and node.shape[-1] == 15]
    assert vocabulary == [(3 * 9 + 2, 15)]  # on the axis of the tokens that count

    queries = pytorch.queries(model, mean_loss, asked)
    by_token, by_row = learner.influence(queries, by="token"), learner.influence(queries)
    expected = token_slopes_by_autograd(model, loader, {name: own[1:] for name, own in asked.items()})
    for text, found, own in zip(texts, by_token, expected, strict=True):
        assert found.shape == (len(text.split()) - 1, 2) and found[0, 1] == 0
        np.testing.assert_allclose(found[:, 1], own[: len(found)], atol=2e-6, rtol=1e-3)
    np.testing.assert_allclose([own.sum(0) for own in by_token], by_row, atol=1e-6)
    assert np.abs(by_row).max() > 1e-2
    trained = trained_by_loop(
        other := copy.deepcopy(model), next_tokens, loader, torch.optim.SGD(other.parameters(), RATE)
    )
    np.testing.assert_allclose(learner.retrain(queries), mean_loss(trained, asked).detach(), rtol=1e-5)


def test_rows_own_gradients_are_pytorchs():
    model, texts = language_model(lora=True, layers=3).eval(), word_rows(5)
    loader = DataLoader(texts, 3, collate_fn=collator())
    learner = pytorch.learner(
        model, next_tokens, loader, torch.optim.SGD(model.parameters(), RATE), check=False
    )
    driver, layout = learner.training.driver, learner.training.layout
    direct = DirectPart(Passes(driver, np.zeros(5), budget_for(driver.course, None)))
    trained, seen = pytorch.with_parameters(model, learner.train()), []
    weights = [trained.get_parameter(path.partition(".")[2]) for path in layout.paths]
    for _, units, vectors in direct.own_gradients(new_status(), np.ones(5, bool)):
        for unit, vector in zip(units, vectors):
            loss = next_tokens(trained, collator()([texts[unit]]))[0].sum()
            expected = torch.cat([own.flatten() for own in torch.autograd.grad(loss, weights)])
            np.testing.assert_allclose(vector, expected, atol=1e-4 * expected.abs().max())
            seen.append(unit)
    assert sorted(seen) == list(range(5))


@pytest.mark.slow
def test_the_gradients_of_many_queries_in_stacks_are_pytorchs():
    model, asked = language_model(lora=True, layers=3).eval(), collator()(word_rows(37))
    loader = DataLoader(word_rows(3), 3, collate_fn=collator())
    learner = pytorch.learner(
        model, next_tokens, loader, torch.optim.SGD(model.parameters(), RATE), check=False
    )
    measurement = learner.measurement(pytorch.queries(model, mean_loss, asked))
    found = measurement_gradients(measurement, learner.training.trained, range(2, 37))
    assert measurement.compiled["stacked", "float32"]
    trained = pytorch.with_parameters(model, learner.train())
    weights = [trained.get_parameter(path.partition(".")[2]) for path in learner.training.layout.paths]
    for loss, *own in zip(mean_loss(trained, asked)[2:], *found, strict=True):
        for ours, expected in zip(own, torch.autograd.grad(loss, weights, retain_graph=True)):
            np.testing.assert_allclose(ours, expected, atol=1e-4 * expected.abs().max())


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "side", "dropout"), [(sliced, "left", 0.0), (next_tokens, "right", 0.2)])
def test_packed_training_is_pytorchs(loss, side, dropout):
    model, loader = (
        language_model(dropout=dropout, layers=2),
        DataLoader(word_rows(7), 3, True, collate_fn=collator(side)),
    )
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, eps=1e-4)
    learner = pytorch.learner(model, loss, loader, optimizer, epochs=2, accumulate=2, clip=0.5)
    assert [len(own.capacities) for own in learner.training.source._forms] == [2]
    trained_by_loop(model, loss, loader, optimizer, epochs=2, accumulate=2, clip=0.5)
    assert pytorch.distance(learner, model) < 1e-4


def test_a_mask_still_hides_the_padding_from_a_mean():
    def pooled(model, batch):
        mask = batch["attention_mask"]
        logits = model(batch["input_ids"], mask).logits
        weights = (logits[..., 0] + (mask - 1) * 1e4).softmax(1)
        return (logits * mask[..., None]).sum(1).square().mean(1) + (weights * logits[..., 1]).sum(1)

    model, loader = language_model(layers=2), DataLoader(word_rows(3), 3, collate_fn=collator())
    learner = pytorch.learner(model, pooled, loader, torch.optim.SGD(model.parameters(), 0.01))
    assert learner.training.source._forms[0].capacities
    trained_by_loop(model, pooled, loader, torch.optim.SGD(model.parameters(), 0.01))
    assert pytorch.distance(learner, model) < 1e-4


class Bag(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed = torch.nn.Embedding(15, 4)
        self.layers = torch.nn.Sequential(
            *(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh()) for _ in range(2))
        )
        self.mixing, self.head = torch.nn.Parameter(torch.randn(4, 4)), torch.nn.Parameter(torch.zeros(4))
        self.register_buffer("rarity", torch.arange(15.0) / 9)  # 0 for padding


POOLINGS = {
    "einsum": lambda bag, x, ids: torch.einsum("bth,hk->btk", x * (ids != 0)[..., None], bag.mixing),
    "weights in a vector": lambda bag, x, ids: x * bag.rarity[ids][..., None],
    "weights in a matrix": lambda bag, x, ids: x * bag.rarity[:, None].repeat(1, 4)[ids],
    "a head of zeros": lambda bag, x, ids: x * bag.head,
}


@pytest.mark.parametrize("pooling", POOLINGS)
def test_packing_changes_no_sum_over_tokens(pooling):
    def loss(bag, batch):
        ids = batch["input_ids"]
        return (POOLINGS[pooling](bag, bag.layers(bag.embed(ids)), ids).sum(1) - 1).square().mean(1)

    model, loader = Bag(), DataLoader(word_rows(5), 3, collate_fn=collator())
    learner = pytorch.learner(model, loss, loader, torch.optim.SGD(model.parameters(), 0.02), check=False)
    trained_by_loop(model, loss, loader, torch.optim.SGD(model.parameters(), 0.02))
    assert pytorch.distance(learner, model) < 1e-4


@pytest.mark.slow
def test_a_tokens_visits_line_up_however_it_is_padded_on_the_left():
    """The last padding predicts the first token, so a row has one more term when it is padded."""

    def collate(texts):
        batch = dict(tokenizer()(texts, padding=True, padding_side="left", return_tensors="pt"))
        return batch | {"labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}

    class Order:
        def __iter__(self):
            return iter([[0, 1], [1, 2]])

        def __len__(self):
            return 2

    model, texts = language_model().eval(), ["a b", "c d e", "f g h i j"]
    loader, asked = DataLoader(texts, batch_sampler=Order(), collate_fn=collate), collate(texts[1:2])
    learner = pytorch.learner(model, next_tokens, loader, torch.optim.SGD(model.parameters(), RATE))
    found = learner.influence(pytorch.queries(model, mean_loss, asked)[0], by="token", check=False)[1]
    _, whole, padded, _ = token_slopes_by_autograd(model, loader, asked)
    np.testing.assert_allclose(found, [padded[1], whole[0] + padded[2], whole[1] + padded[3]], atol=1e-5)


def test_padding_that_matters_is_not_skipped():
    def everywhere(model, batch):
        return model(batch["input_ids"]).logits.square().mean((1, 2))

    model, data = language_model(layers=2), collator()(word_rows(4))
    learner = pytorch.learner(
        model, everywhere, data, cc.optim.SGD(0.1), cc.Batches(4), tier=None, check=False
    )
    assert [own.capacities for own in learner.training.source._forms] == [()]


@pytest.mark.slow
@pytest.mark.parametrize("tier", [None, "jax"])
def test_every_route_runs_in_stages(tier):
    model, texts = language_model(lora=True, layers=2).eval(), word_rows(4)
    optimizer, query = torch.optim.SGD(model.parameters(), RATE), collator()(texts[:1])
    learner = pytorch.learner(model, next_tokens, collator()(texts), optimizer, cc.Batches(2), tier=tier)
    measurement = pytorch.measurement(model, lambda model: mean_loss(model, query).sum())
    slopes = learner.influence(measurement, check=False)
    assert learner.taylor(measurement, np.eye(4)[1], 1)[1] == pytest.approx(slopes[1], rel=1e-3)
    many = learner.retrain_many(measurement, [[1], [0, 2]])
    np.testing.assert_allclose(many, [learner.retrain(measurement, own) for own in ([1], [0, 2])], rtol=1e-5)


@pytest.mark.slow
def test_a_term_on_the_left_padding_trains_as_in_pytorch():
    """In eager attention that place sees nothing, and so attends evenly to all the places of its batch."""

    def collate(texts):
        batch = dict(tokenizer()(texts, padding=True, padding_side="left", return_tensors="pt"))
        return batch | {"labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}

    model, loader = language_model(layers=2), DataLoader(word_rows(7), 3, collate_fn=collate)
    model.set_attn_implementation("eager")
    learner = pytorch.learner(model, next_tokens, loader, torch.optim.SGD(model.parameters(), 0.05))
    trained_by_loop(model, next_tokens, loader, torch.optim.SGD(model.parameters(), 0.05))
    assert pytorch.distance(learner, model) < 1e-4
