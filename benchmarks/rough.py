"""dattri's benchmark MLP on Fashion-MNIST: influences averaged over seeds, beside dattri's TRAK.

The model is 784-128-64-10 with ReLU and dropout 0.1, trained on 5,000 rows for 50 epochs. Each method is
scored by LDS on the margins of 16 test images: half of the rows are dropped, and the model is trained with
fresh seeds. This takes about an hour of one core, and needs `pip install --no-deps dattri`.

Usage: rough.py [FOLDER], where a folder keeps each finished step, with its time, for the next run.
"""

import harness  # isort: skip  # noqa: F401

import functools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from group_cases import fashion
from scipy.stats import spearmanr
from torch import nn

import circuitc as cc
from circuitc import pytorch
from circuitc.training.measuring import measure

ROWS, QUERIES, EPOCHS, BATCH = 5000, 16, 50, 64
HALVES, SEEDS_PER_HALF, TRAININGS = 32, 4, 10


def images(part: str, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    pixels, labels = fashion(part)
    return torch.tensor((pixels[:count] - 0.286) / 0.353), torch.tensor(labels[:count])


TRAIN, TEST = images("train", ROWS), images("t10k", QUERIES)
KEPT = np.array([np.random.default_rng(half).permutation(ROWS) < ROWS // 2 for half in range(HALVES)])


def untrained(seed: int) -> tuple[nn.Module, torch.optim.SGD]:
    torch.manual_seed(seed)
    hidden = [nn.Linear(784, 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 64), nn.ReLU(), nn.Dropout(0.1)]
    model = nn.Sequential(*hidden, nn.Linear(64, 10))
    return model, torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)


def losses(model: nn.Module, batch: Any) -> torch.Tensor:
    return nn.functional.cross_entropy(model(batch[0]), batch[1], reduction="none")


def margins(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """log(p / (1 − p)) for the right class."""
    right = (labels[:, None] == torch.arange(10)).float()
    return (logits * right).sum(dim=1) - torch.logsumexp(logits - 1e4 * right, dim=1)


def trained(seed: int, kept: np.ndarray) -> nn.Module:
    (model, optimizer), rows = untrained(seed), torch.tensor(np.flatnonzero(kept))
    for _ in range(EPOCHS):
        for batch in rows[torch.randperm(len(rows))].split(BATCH):
            optimizer.zero_grad()
            losses(model, [column[batch] for column in TRAIN]).mean().backward()
            optimizer.step()
    return model.eval()


@functools.cache
def our_learner() -> tuple[cc.Learner, Any]:
    model, optimizer = untrained(0)
    learner = pytorch.learner(
        model, losses, TRAIN, optimizer, cc.Batches(BATCH, EPOCHS, 0), reinitialize=True
    )
    return learner, pytorch.measurement(model, lambda model: margins(model(TEST[0]), TEST[1]))


def retrained(half: int) -> np.ndarray:
    learner, query = our_learner()
    seeds = range(1000 + half * SEEDS_PER_HALF, 1000 + (half + 1) * SEEDS_PER_HALF)
    models = (learner.training.reseeded(seed, np.flatnonzero(~KEPT[half])).trained for seed in seeds)
    return np.array([measure(learner.measurement(query), model) for model in models])


def our_slopes(seed: int) -> np.ndarray:
    """`learner.influence(query, at=0.5, seeds=k)` is the mean of the first k of these."""
    learner, query = our_learner()
    return learner.training.reseeded(seed).slopes(learner.measurement(query), np.full(ROWS, 0.5))


def trak_scores(width: int) -> np.ndarray:
    """From models trained on random halves, as in the TRAK paper. `width` is that of the projection."""
    from dattri.algorithm.trak import TRAKAttributor
    from dattri.task import AttributionTask
    from torch.utils.data import DataLoader, TensorDataset

    halves = (np.random.default_rng(500 + seed).permutation(ROWS) < ROWS // 2 for seed in range(TRAININGS))
    models = [trained(seed, kept) for seed, kept in enumerate(halves)]

    def margin(params: Any, example: Any) -> torch.Tensor:
        logits = torch.func.functional_call(models[0], params, example[0][None])
        return margins(logits, example[1][None])[0]

    checkpoints = [{name: value.clone() for name, value in model.state_dict().items()} for model in models]
    task = AttributionTask(loss_func=margin, model=models[0], checkpoints=checkpoints)
    attributor = TRAKAttributor(
        task, lambda params, example: torch.sigmoid(margin(params, example)), {"proj_dim": width}
    )
    train, test = (DataLoader(TensorDataset(*part), batch_size=1250) for part in (TRAIN, TEST))
    attributor.cache(train)
    return attributor.attribute(test).numpy()


def main(folder: Path) -> None:
    def step(name: str, function: Callable[..., np.ndarray], *arguments: int) -> tuple[np.ndarray, float]:
        path = folder / f"{name}{''.join(map(str, arguments))}.npz"
        if not path.exists():
            start = time.process_time()
            np.savez(path, values=function(*arguments), seconds=time.process_time() - start)
        with np.load(path) as saved:
            return saved["values"], float(saved["seconds"])

    truth = np.array([step("half", retrained, half)[0].mean(axis=0) for half in range(HALVES)])

    def show(method: str, trainings: int, support: np.ndarray, seconds: float) -> None:
        scores = [spearmanr(*columns).statistic for columns in zip((KEPT @ support).T, truth.T)]
        error = np.std(scores, ddof=1) / np.sqrt(len(scores))
        print(
            f"| {method} | {trainings} | {np.mean(scores):.2f} ± {error:.2f} | {seconds:,.0f} s |", flush=True
        )

    print(f"\n### Rough training\n\n| method | trainings | LDS | processor time |\n{'|---' * 4}|")
    slopes, seconds = [], 0.0
    for seed in range(TRAININGS):
        own, taken = step("slopes", our_slopes, seed)
        slopes, seconds = [*slopes, own], seconds + taken
        show("`influence(at=0.5)`", len(slopes), -np.mean(slopes, axis=0), seconds)
    for width in (512, 2048):
        show(f"dattri's TRAK, projected to {width}", TRAININGS, *step("trak", trak_scores, width))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch))
