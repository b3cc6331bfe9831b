"""The estimate from a few passes beside TRAK and EK-FAC, by LDS against retraining without random sets.

Install the peers with `pip install --no-deps traker kronfluence einops einconv opt-einsum`. Each peer's
settings, and the size of its ensemble, are the best of a grid on the very retrainings that score it.
"""

import harness  # isort: skip  # noqa: F401

import copy
import logging
import sys
import tempfile
from collections.abc import Iterator

import numpy as np
import pass_cases
import torch
from few_passes import lds, timed
from real_influence import random_sets
from torch import nn
from torch.nn.functional import cross_entropy

import circuitc as cc
from circuitc import pytorch
from circuitc.deletion.validation import retrain_dropped

BATCH = 50


class LastBlock(nn.Module):
    """What training C moves. Every method is given the frozen layers' output."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.block, self.norm, self.head = model.transformer.h[-1], model.transformer.ln_f, model.lm_head

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return self.head(self.norm(self.block(hidden)))[:, :-1]


def losses(model: nn.Module, batch) -> torch.Tensor:
    """Each row's mean over its labels, of which an image has one."""
    logits, labels = model(batch[0]), batch[1]
    terms = cross_entropy(logits.reshape(labels.numel(), -1), labels.flatten(), reduction="none")
    return terms.view(len(labels), -1).mean(1)


def images():
    """The model, its rows, the queries, the training, our passes, the deleted sets, and the peers' models."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(196, 64), nn.GELU(), nn.Linear(64, 32), nn.GELU(), nn.Linear(32, 10))
    rows, tests = (
        tuple(map(torch.tensor, pass_cases.pooled_fashion(*own))) for own in [("train", 2000), ("t10k", 200)]
    )
    return model, rows, tests, {"rate": 2e-3, "eps_root": 1e-6, "batches": (50, 3)}, 64, 100, 4


def texts():
    model, ids = pass_cases.language_model()
    with torch.no_grad():
        hidden = model(input_ids=ids[:612], output_hidden_states=True).hidden_states[-2]
    rows, tests = ((hidden[own], ids[own, 1:]) for own in (slice(512), slice(512, 612)))
    settings = {"rate": 5e-4, "eps_root": 1e-8, "batches": (16, 1)}
    return LastBlock(model).eval(), rows, tests, settings, 24, 32, 9


def in_batches(data) -> list[tuple[torch.Tensor, ...]]:
    return list(zip(*(own.split(BATCH) for own in data)))


def with_frozen_buffers(model: nn.Module) -> nn.Module:
    """TRAK differentiates by every parameter, even those that it is told to leave out."""
    model = copy.deepcopy(model)
    for module in model.modules():
        for name, own in list(module.named_parameters(recurse=False)):
            if not own.requires_grad:
                delattr(module, name)
                module.register_buffer(name, own.data)
    return model


def by_trak(models: list[nn.Module], rows, tests) -> Iterator[tuple[str, np.ndarray]]:
    from trak import TRAKer, projectors

    class Margins:
        def get_output(self, model, weights, buffers, inputs, labels):
            logits = torch.func.functional_call(model, (weights, buffers), inputs[None]).reshape(
                labels.numel(), -1
            )
            is_label = torch.arange(logits.shape[1]) == labels.reshape(-1, 1)
            return ((logits * is_label).sum(1) - logits.masked_fill(is_label, -torch.inf).logsumexp(1)).mean()

        def get_out_to_loss_grad(self, model, weights, buffers, batch):
            logits = model(batch[0]).detach().reshape(batch[1].numel(), -1)
            chances = logits.softmax(1).gather(1, batch[1].reshape(-1, 1))
            return 1 - chances.view(len(batch[1]), -1).mean(1, keepdim=True)

    model = with_frozen_buffers(models[0])
    size, options = sum(own.numel() for own in model.parameters()), {"logging_level": logging.ERROR}
    for width in (512, 3072):
        # In one block, or the matrix is drawn again for every batch.
        projector = projectors.BasicProjector(size, width, 0, "normal", "cpu", width)
        projector.free_memory = lambda: None  # which it can do only once
        options |= {"device": "cpu", "use_half_precision": False, "projector": projector}
        with tempfile.TemporaryDirectory() as folder:
            traker = TRAKer(model, Margins(), len(rows[0]), folder, **options)
            traker.score_computer.lambda_reg = 1.0  # it must invert before it scores
            for member, own in enumerate(models):
                traker.load_checkpoint(own.state_dict(), member)
                for batch in in_batches(rows):
                    traker.featurize(batch, num_samples=len(batch[0]))
                traker.finalize_features([member])
                traker.start_scoring_checkpoint("tests", own.state_dict(), member, len(tests[0]))
                for batch in in_batches(tests):
                    traker.score(batch, num_samples=len(batch[0]))
            typical = float((traker.saver.current_store["grads"] ** 2).sum(0).mean())
            for damping in (1e-1, 1, 10, 100, 1e4):
                traker.score_computer.lambda_reg = damping * typical
                for member in traker.saver.model_ids.values():
                    member["is_finalized"] = 0
                traker.finalize_features()
                for count in range(1, len(models) + 1):
                    scores = np.array(traker.finalize_scores("tests", list(range(count))))
                    yield f"{count} models, width {width}, λ of {damping:g} mean eigenvalues", scores


def by_ekfac(models: list[nn.Module], rows, tests) -> Iterator[tuple[str, np.ndarray]]:
    totals: dict[str, np.ndarray] = {}
    for count, model in enumerate(models, 1):
        for setting, scores in ekfac_of(copy.deepcopy(model), rows, tests):
            totals[setting] = totals.get(setting, 0) + scores
            yield f"{count} models, {setting}", totals[setting]


def ekfac_of(model: nn.Module, rows, tests) -> Iterator[tuple[str, np.ndarray]]:
    from kronfluence import Analyzer, FactorArguments, ScoreArguments, Task, prepare_model

    layers = [
        name for name, own in model.named_modules() if type(own) is nn.Linear and own.weight.requires_grad
    ]

    class Losses(Task):
        def compute_train_loss(self, batch, model, sample=False):
            logits = model(batch[0]).reshape(batch[1].numel(), -1)
            labels = torch.multinomial(logits.detach().softmax(1), 1) if sample else batch[1]
            return cross_entropy(logits, labels.flatten(), reduction="sum")

        def compute_measurement(self, batch, model):
            return self.compute_train_loss(batch, model)

        def get_influence_tracked_modules(self):
            return layers

    rows, tests = (torch.utils.data.TensorDataset(*own) for own in (rows, tests))
    with tempfile.TemporaryDirectory() as folder:
        task = Losses()
        analyzer = Analyzer(
            "run", prepare_model(model, task), task, cpu=True, disable_tqdm=True, output_dir=folder
        )
        for fisher in ("true", "empirical"):
            factors = FactorArguments("ekfac", use_empirical_fisher=fisher == "empirical")
            analyzer.fit_all_factors(fisher, rows, BATCH, factor_args=factors)
            for damping in (None, 1e-3, 1e-2, 1e-1, 1, 100):
                name = f"{fisher} Fisher, damping {damping or 'by its rule'}"
                options = ScoreArguments(damping_factor=damping)
                analyzer.compute_pairwise_scores(
                    name, fisher, tests, rows, len(tests), BATCH, score_args=options
                )
                yield name, analyzer.load_pairwise_scores(name)["all_modules"].T.numpy()


def compare(name: str, make, over_seeds: bool) -> None:
    """Against deletions of 1% with the training's own seed, or against halves over fresh seeds.

    The peers' models are ours and others without a tenth, or those of halves in fresh orders.
    """
    model, rows, tests, settings, passes, sets, members = make()

    def learner_of(seed: int) -> cc.Learner:
        optimizer = torch.optim.Adam(
            [own for own in model.parameters() if own.requires_grad], settings["rate"]
        )
        batches = cc.Batches(*settings["batches"], seed=seed)
        return pytorch.learner(model, losses, rows, optimizer, batches, eps_root=settings["eps_root"])

    learner, queries, count = learner_of(0), pytorch.queries(model, losses, tests), len(rows[0])
    orders = [
        np.random.default_rng(member).permutation(count) for member in range(members * (1 + over_seeds))
    ]
    if over_seeds:
        deleted, options = random_sets(count, 0.5, 40), {"at": 0.5, "seeds": 32}
        deletions = list(map(learner.training.units.deletion, deleted))
        retrained = retrain_dropped(learner.training, [learner.measurement(queries)], deletions, 5)[1]
        trained = [learner_of(seed).train(own < count // 2) for seed, own in enumerate(orders)]
    else:
        deleted, options = random_sets(count, 0.01, sets), {}
        retrained = learner.retrain_many(queries, deleted)
        trained = [learner.train(), *(learner.train(own < count // 10) for own in orders[1:])]
    models = [pytorch.with_parameters(model, own) for own in trained]
    methods = {  # on the texts, two models already take EK-FAC longer than we do
        "circuitc": lambda: {
            f"{passes} passes": learner.influence(queries, passes=passes, check=False, **options)
        },
        "TRAK": lambda: dict(by_trak(models, rows, tests)),
        "EK-FAC": lambda: dict(by_ekfac(models[: 2 if name == "C" else None], rows, tests)),
    }
    if over_seeds:
        few = options | {"seeds": 4}
        methods["circuitc, 4 seeds"] = lambda: {
            "": learner.influence(queries, passes=passes, check=False, **few)
        }
    for method, run in methods.items():
        tried, seconds = timed(run)
        scores = {
            setting: lds(np.array([slopes[own].sum(0) for own in deleted]), retrained)
            for setting, slopes in tried.items()
        }
        best, task = max(scores, key=scores.get), "halves, over seeds" if over_seeds else "1%"
        print(f"| {name} | {task} | {method} | {scores[best]:.3f} | {seconds:.0f} s | {best} |", flush=True)


if __name__ == "__main__":
    print(
        "\n| training | deleted | method | LDS | time, with its search | best setting |\n" + "|---" * 6 + "|"
    )
    for name, make, over_seeds in [("A", images, False), ("A", images, True), ("C", texts, False)]:
        if name in (sys.argv[1:] or "AC"):
            compare(name, make, over_seeds)
