"""Training and influence in float32, against PyTorch's own."""

import harness  # isort: skip

import copy
import os
import resource
import subprocess
import sys
from collections.abc import Callable

import numpy as np
import threadpoolctl
import torch
import torch_workloads as workloads
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_workloads import Workload

import circuitc as cc
from circuitc import pytorch

EPS_ROOT = 1e-5
REPLAYED_STEPS = 16


def trainable(model: torch.nn.Module) -> list[torch.Tensor]:
    return [tensor for tensor in model.parameters() if tensor.requires_grad]


def ours(workload: Workload, **options: float) -> cc.Learner:
    model, loss, data, size, optimizer = workload
    return pytorch.learner(model, loss, data, optimizer(trainable(model)), cc.Batches(size), **options)


def eager(workload: Workload) -> Callable[[], None]:
    """With the fused optimiser, and images with their channels last."""
    model, data = copy.deepcopy(workload.model), list(workload.data)
    if data[0].ndim == 4:
        model, data[0] = (own.to(memory_format=torch.channels_last) for own in (model, data[0]))
    optimizer = workload.optimizer(trainable(model), fused=True)

    def train() -> None:
        for batch in zip(*(column.split(workload.batch) for column in data)):
            optimizer.zero_grad()
            workload.loss(model, batch).mean().backward()
            optimizer.step()

    return train


def compare_steps() -> None:
    harness.heading("A training step in float32")
    for title, make, steps in [
        ("MLP 784-128-64-10, batch 64", workloads.mlp, 200),
        ("ResNet-8, batch 64", workloads.resnet, 5),
        ("MiniLM's last block, 16 × 32 tokens", workloads.last_block, 10),
        ("MiniLM with LoRA, 16 × 32 tokens", workloads.lora, 3),
    ]:
        workload = make(steps)
        runs = ours(workload).train, eager(workload)
        times = harness.best_in_turns(*(lambda run=run: harness.timed(run) for run in runs))
        harness.row(title, 1e3 * times[0] / steps, "eager PyTorch", 1e3 * times[1] / steps, "ms")


def replayed_influence(workload: Workload) -> np.ndarray:
    """Autograd through one step of AdamW at a time, backwards, from a checkpoint of each."""
    model, batches = workload.model, list(zip(*(column.split(workload.batch) for column in workload.data)))
    names = [name for name, tensor in model.named_parameters() if tensor.requires_grad]

    def losses(parameters: list[torch.Tensor], batch: tuple[torch.Tensor, ...]) -> torch.Tensor:
        values = dict(zip(names, parameters))
        return workload.loss(lambda *inputs: torch.func.functional_call(model, values, inputs), batch)

    def step(
        state: list[torch.Tensor], number: int, downweights: torch.Tensor, replay: bool
    ) -> list[torch.Tensor]:
        total = (losses(state[0::3], batches[number]) * (1 - downweights)).mean()
        gradients = torch.autograd.grad(total, state[0::3], create_graph=replay)
        following = []
        with torch.set_grad_enabled(replay):
            for parameter, mean, square, gradient in zip(state[0::3], state[1::3], state[2::3], gradients):
                mean = torch.lerp(mean, gradient, 0.1)
                square = torch.addcmul(0.999 * square, gradient, gradient, value=0.001)
                root = (square / (1 - 0.999 ** (number + 1)) + EPS_ROOT).sqrt() + 1e-8
                stride = -1e-4 / (1 - 0.9 ** (number + 1))
                following += [torch.addcdiv(parameter * (1 - 1e-6), mean, root, value=stride), mean, square]
        return following

    def leaves(state: list[torch.Tensor]) -> list[torch.Tensor]:
        return [tensor.detach().requires_grad_() for tensor in state]

    zeros = torch.zeros(workload.batch, requires_grad=True)
    states = [
        leaves([own for p in trainable(model) for own in (p, torch.zeros_like(p), torch.zeros_like(p))])
    ]
    for number in range(len(batches)):
        states.append(leaves(step(states[-1], number, zeros, replay=False)))
    last = states.pop()
    adjoints = torch.autograd.grad(losses(last[0::3], batches[0])[0], last, materialize_grads=True)
    slopes = []
    with sdpa_kernel(SDPBackend.MATH):  # the others have no second derivative
        for number in reversed(range(len(batches))):
            state = states.pop()
            *adjoints, own = torch.autograd.grad(step(state, number, zeros, True), [*state, zeros], adjoints)
            slopes.append(own)
    return torch.cat(slopes[::-1]).numpy()


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def influence_alone(side: str) -> None:
    """In a process of its own, for the sake of its peak memory. Without dropout both sides can agree."""
    workload = workloads.last_block(REPLAYED_STEPS)
    workload.model.eval()
    if side == "ours":
        first = [column[: workload.batch] for column in workload.data]
        learner = ours(workload, eps_root=EPS_ROOT)
        query = pytorch.measurement(workload.model, lambda model: workload.loss(model, first)[0])

    def run() -> np.ndarray:
        return learner.influence(query, check=False) if side == "ours" else replayed_influence(workload)

    slopes = run()
    print(min(harness.timed(run) for _ in range(2)), peak_megabytes(), np.linalg.norm(slopes))


def memory_alone() -> None:
    import peft
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    weights = sum(tensor.nbytes for tensor in model.parameters()) / 2**20
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules=["c_attn"], fan_in_fan_out=True))

    def loss(model: torch.nn.Module, ids: torch.Tensor) -> torch.Tensor:
        logits = model(input_ids=ids[:, :-1], use_cache=False).logits.transpose(1, 2)
        return torch.nn.functional.cross_entropy(logits, ids[:, 1:], reduction="none").mean(1)

    ids, optimizer = torch.randint(0, 50257, (16, 33)), torch.optim.AdamW(trainable(model), 1e-3)
    learner = pytorch.learner(model, loss, ids, optimizer, cc.Batches(8), eps_root=EPS_ROOT)
    learner.train()
    training = peak_megabytes()
    learner.influence(pytorch.measurement(model, lambda model: loss(model, ids[:1])), check=False)
    print(weights, training, peak_megabytes())


def in_new_process(*arguments: str) -> list[float]:
    output = subprocess.run(
        [sys.executable, __file__, *arguments], capture_output=True, text=True, check=True
    )
    return [float(word) for word in output.stdout.split()]


def compare_influence() -> None:
    harness.heading(f"Influence through {REPLAYED_STEPS} steps of MiniLM's last block")
    found, replayed = (in_new_process("influence", side) for side in ("ours", "pytorch"))
    assert abs(found[2] / replayed[2] - 1) < 1e-3, "the two sides disagree"
    harness.row("time", found[0], "autograd, replayed", replayed[0])
    harness.row("peak memory", found[1], "autograd, replayed", replayed[1], "MB")


def compare_cores() -> None:
    workload = workloads.last_block(10)
    train, theirs = ours(workload).train, eager(workload)
    train()
    os.sched_setaffinity(0, harness.ALL_CORES)

    def on(threads: int, run: Callable[[], object]) -> Callable[[], float]:
        def measure() -> float:
            torch.set_num_threads(threads)
            with threadpoolctl.threadpool_limits(threads):
                return harness.timed(run)

        return measure

    times = harness.best_in_turns(*(on(threads, run) for run in (train, theirs) for threads in (1, 2)))
    print(f"\nTwo cores against one: {times[0] / times[1]:.2f}×, and for PyTorch {times[2] / times[3]:.2f}×.")


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    if sys.argv[1:2] == ["influence"]:
        influence_alone(sys.argv[2])
    elif sys.argv[1:] == ["memory"]:
        memory_alone()
    else:
        compare_steps()
        compare_influence()
        size, training, reverse = in_new_process("memory")
        print(f"\nLoRA on distilgpt2 ({size:.0f} MB): peak {training:.0f} MB, {reverse:.0f} with influence.")
        compare_cores()
