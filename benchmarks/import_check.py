"""What the check of an import costs, in PyTorch's steps, and how peak memory grows with the data set."""

import harness  # isort: skip (it must come first)

import copy
import functools
import gc
import multiprocessing
import resource
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from circuitc import pytorch

ROWS = 6400  # of 3 kB each

Case = tuple[nn.Module, Callable[[Any, Any], torch.Tensor], DataLoader]


class Generated(Dataset):
    """Each row is made from its number, so the data set itself takes no memory."""

    def __init__(self, rows: int) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return torch.randn(784, generator=torch.Generator().manual_seed(row)), row % 10


def classifying(model: nn.Module, batch: Any) -> torch.Tensor:
    return functional.cross_entropy(model(batch[0]), batch[1], reduction="none")


def mlp(rows: int = 256) -> Case:
    model = nn.Sequential(nn.Linear(784, 704), nn.ReLU(), nn.Linear(704, 640), nn.ReLU(), nn.Linear(640, 10))
    return model, classifying, DataLoader(Generated(rows), 128)


def distilgpt2_with_lora() -> Case:
    import peft
    import transformers

    def loss(model: nn.Module, ids: torch.Tensor) -> torch.Tensor:
        logits = model(input_ids=ids[:, :-1], use_cache=False).logits
        terms = functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten(), reduction="none")
        return terms.reshape(len(ids), -1)

    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules=["c_attn"], fan_in_fan_out=True))
    return model.train(), loss, DataLoader(torch.randint(0, 50257, (8, 25)), 4)


def learner_of(case: Case, check: bool) -> Any:
    return pytorch.learner(*case, torch.optim.AdamW(case[0].parameters(), 1e-4), check=check)


def processor_time(function: Callable[[], object]) -> float:
    gc.collect()
    start = time.process_time()
    function()
    return time.process_time() - start


def step_time(case: Case) -> float:
    model, batch = copy.deepcopy(case[0]), next(iter(case[2]))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    def step() -> None:
        optimizer.zero_grad()
        case[1](model, batch).mean().backward()
        optimizer.step()

    return min(processor_time(step) for _ in range(3))


def time_the_check(name: str, case: Case, turns: int) -> None:
    """The check is the first to load the compiled step, which any use of the learner needs too."""
    learner_of(case, True)  # which fills the cache

    def loading() -> float:
        driver = learner_of(case, False).training.driver
        return processor_time(lambda: driver.prepare(None))

    making = [
        functools.partial(processor_time, functools.partial(learner_of, case, own)) for own in (True, False)
    ]
    checked, unchecked, loaded = harness.best_in_turns(*making, loading, turns=turns)
    step, extra = step_time(case), checked - unchecked
    print(
        f"| {name} | {step:.3g} s | {extra:.3g} s | {extra / step:.1f} | {(extra - loaded) / step:.1f} |",
        flush=True,
    )


def peaks(rows: int) -> list[float]:
    """The process's peak megabytes: at its start, after a training, and after an influence."""

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    model = nn.Sequential(nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))
    found = [peak()]
    with harness.empty_cache():  # so that both sizes compile
        learner = learner_of((model, classifying, DataLoader(Generated(rows), 128)), check=False)
        learner.train()
        found.append(peak())
        learner.influence(lambda params: params["2.bias"][0], check=False)
    return [*found, peak()]


def main() -> None:
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        short, long = pool.map(peaks, [ROWS, 10 * ROWS], chunksize=1)
    print(f"\n### Peak memory\n\n| after | {ROWS:,} rows | {10 * ROWS:,} rows | ratio |\n{'|---' * 4}|")
    for what, few, many in zip(["the imports", "training", "influence"], short, long):
        print(f"| {what} | {few:.0f} MB | {many:.0f} MB | {many / few:.2f} |")
    print("\n### The check of an import\n")
    print(f"| model | PyTorch's step | the check | in steps | without loading the code |\n{'|---' * 5}|")
    time_the_check("MLP of a million weights", mlp(), turns=7)
    time_the_check("distilgpt2 with LoRA", distilgpt2_with_lora(), turns=1)


if __name__ == "__main__":
    main()
