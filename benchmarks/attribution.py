"""The estimate from a few passes beside TRAK and EK-FAC, by LDS against retraining without random sets.

Install the peers with `pip install --no-deps traker kronfluence einops einconv opt-einsum`. Each peer's
damping, and the size of TRAK's ensemble, is the best on the very retrainings that score it.
"""

import harness  # isort: skip  # noqa: F401

import copy
import logging
import sys
import tempfile
import time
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
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(196, 64), nn.GELU(), nn.Linear(64, 32), nn.GELU(), nn.Linear(32, 10))
    rows, tests = (
        tuple(map(torch.tensor, pass_cases.pooled_fashion(*own))) for own in [("train", 2000), ("t10k", 200)]
    )
    return model, rows, tests, {"rate": 2e-3, "eps_root": 1e-6, "batches": cc.Batches(50, 3, seed=0)}, 64, 100


def texts():
    model, ids = pass_cases.language_model()
    with torch.no_grad():
        hidden = model(input_ids=ids[:612], output_hidden_states=True).hidden_states[-2]
    rows, tests = ((hidden[own], ids[own, 1:]) for own in (slice(512), slice(512, 612)))
    settings = {"rate": 5e-4, "eps_root": 1e-8, "batches": cc.Batches(16, seed=0)}
    return LastBlock(model).eval(), rows, tests, settings, 24, 32


def in_batches(data) -> list[tuple[torch.Tensor, ...]]:
    return list(zip(*(own.split(BATCH) for own in data)))


def by_trak(model, learner, rows, tests, seconds: float) -> Iterator[tuple[str, np.ndarray]]:
    """The ensemble is our model, and then models without a random tenth, until it has had our time."""
    from trak import TRAKer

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

    trained, count = [name for name, own in model.named_parameters() if own.requires_grad], len(rows[0])
    with tempfile.TemporaryDirectory() as folder:
        options = {"device": "cpu", "use_half_precision": False, "logging_level": logging.ERROR}
        traker = TRAKer(copy.deepcopy(model), Margins(), count, folder, grad_wrt=trained, **options)
        traker.projector.free_memory = lambda: None  # which it can do only once
        traker.score_computer.lambda_reg = 1.0  # it must invert before it scores
        start, members = time.process_time(), 0
        while members < 2 or time.process_time() - start < seconds:
            deleted = np.random.default_rng(members).permutation(count) < (count // 10 if members else 0)
            weights = pytorch.with_parameters(model, learner.train(deleted)).state_dict()
            traker.load_checkpoint(weights, members)
            for batch in in_batches(rows):
                traker.featurize(batch, num_samples=len(batch[0]))
            traker.finalize_features([members])
            traker.start_scoring_checkpoint("tests", weights, members, len(tests[0]))
            for batch in in_batches(tests):
                traker.score(batch, num_samples=len(batch[0]))
            members += 1
        typical = float((traker.saver.current_store["grads"] ** 2).sum(0).mean())
        for damping in (1e-2, 1e-1, 1, 10, 100):
            traker.score_computer.lambda_reg = damping * typical
            for member in traker.saver.model_ids.values():
                member["is_finalized"] = 0
            traker.finalize_features()
            for size in (1, members):
                scores = traker.finalize_scores("tests", list(range(size)))
                yield f"{size} of {members} models, λ of {damping:g} mean eigenvalues", np.array(scores)


def by_ekfac(model, learner, rows, tests, seconds: float) -> Iterator[tuple[str, np.ndarray]]:
    from kronfluence import Analyzer, FactorArguments, ScoreArguments, Task, prepare_model

    model = pytorch.with_parameters(model, learner.train())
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
        analyzer.fit_all_factors("ekfac", rows, BATCH, factor_args=FactorArguments("ekfac"))
        for damping in (None, 1e-4, 1e-3, 1e-2, 1e-1, 1, 10):
            name, options = f"damping {damping or 'by its rule'}", ScoreArguments(damping_factor=damping)
            analyzer.compute_pairwise_scores(
                name, "ekfac", tests, rows, len(tests), BATCH, score_args=options
            )
            yield name, analyzer.load_pairwise_scores(name)["all_modules"].T.numpy()


def compare(name: str, make) -> None:
    model, rows, tests, settings, passes, count = make()
    optimizer = torch.optim.Adam([own for own in model.parameters() if own.requires_grad], settings["rate"])
    learner = pytorch.learner(
        model, losses, rows, optimizer, settings["batches"], eps_root=settings["eps_root"]
    )
    queries, sets = pytorch.queries(model, losses, tests), random_sets(len(rows[0]), 0.01, count)
    tasks = [(sets, learner.retrain_many(queries, sets))]
    if name == "A":  # the literature's protocol takes too many trainings of the other
        halves, training = random_sets(len(rows[0]), 0.5, 40), learner.training
        deletions = list(map(training.units.deletion, halves))
        tasks.append((halves, retrain_dropped(training, [learner.measurement(queries)], deletions, 5)[1]))

    def report(method: str, tried: dict[str, np.ndarray], seconds: float) -> None:
        cells = ["–", "–"]
        for place, (deleted, retrained) in enumerate(tasks):
            scores = {
                setting: lds(np.array([slopes[own].sum(0) for own in deleted]), retrained)
                for setting, slopes in tried.items()
            }
            cells[place] = f"{max(scores.values()):.3f} ({max(scores, key=scores.get)})"
        print(f"| {name} | {method} | {seconds:.0f} s | {' | '.join(cells)} |", flush=True)

    estimate, seconds = timed(lambda: learner.influence(queries, passes=passes, check=False))
    report("circuitc", {f"{passes} passes": estimate}, seconds)
    if tasks[1:]:
        averaged, spent = timed(lambda: learner.influence(queries, 0.5, 4, passes=passes, check=False))
        report("circuitc", {f"{passes} passes for each of 4 seeds, at 0.5": averaged}, spent)
    for peer, method in (("TRAK", by_trak), ("EK-FAC", by_ekfac)):
        report(peer, *timed(lambda method=method: dict(method(model, learner, rows, tests, seconds))))


if __name__ == "__main__":
    print("\n| training | method | time, with its search | LDS for 1% | for halves, over fresh seeds |")
    print("|---" * 5 + "|")
    for name in sys.argv[1:] or "AC":
        compare(name, {"A": images, "C": texts}[name])
