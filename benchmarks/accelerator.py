"""The JAX tier beside PyTorch, on a GPU if both see one, and else on the processor. It downloads nothing.

The model is a small transformer with random weights and tokens. Install JAX and PyTorch for your GPU first.
"""

import argparse
import contextlib
import copy
import os
import time
from collections.abc import Callable

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # so that PyTorch has room too

import jax
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import circuitc as cc
from circuitc import pytorch

VOCABULARY, TOKENS, RATE = 512, 32, 0.05


def loss(model: Callable[[torch.Tensor], torch.Tensor], ids: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(model(ids).mT, ids.roll(1, 1), reduction="none").mean(1)


def second_time(function: Callable[[], object]) -> float:
    function()
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    has_gpu = torch.cuda.is_available() and jax.default_backend() == "gpu"
    parser.add_argument("--width", type=int, default=512 if has_gpu else 64)
    parser.add_argument("--batch", type=int, default=32 if has_gpu else 8)
    parser.add_argument("--steps", type=int, default=8)
    options, device = parser.parse_args(), "cuda" if has_gpu else "cpu"
    torch.manual_seed(0)
    width, ids = options.width, torch.randint(VOCABULARY, (options.batch * options.steps, TOKENS))
    layers = [
        nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, "gelu", batch_first=True) for _ in range(4)
    ]
    model = nn.Sequential(nn.Embedding(VOCABULARY, width), *layers, nn.Linear(width, VOCABULARY))
    learner = pytorch.learner(
        model, loss, ids, cc.optim.SGD(RATE), cc.Batches(options.batch), tier="jax", check=False
    )
    query = pytorch.measurement(model, lambda model: loss(model, ids[:1]).sum(), check=False)
    peer, batches = copy.deepcopy(model).to(device), ids.to(device).split(options.batch)

    def by_autograd(differentiates: bool) -> torch.Tensor:
        params = dict(peer.named_parameters())
        downweights = torch.zeros(len(batches), options.batch, device=device, requires_grad=differentiates)

        def applied(tokens: torch.Tensor) -> torch.Tensor:
            return torch.func.functional_call(peer, params, tokens)

        with sdpa_kernel(SDPBackend.MATH) if differentiates else contextlib.nullcontext():
            for batch, own in zip(batches, downweights):
                total = (loss(applied, batch) * (1 - own)).mean()
                gradients = torch.autograd.grad(total, list(params.values()), create_graph=differentiates)
                params = {name: value - RATE * each for (name, value), each in zip(params.items(), gradients)}
            result = loss(applied, batches[0][:1]).sum()
            return (torch.autograd.grad(result, downweights)[0] if differentiates else result.detach()).cpu()

    def influence() -> object:
        return learner.training.slopes(learner.measurement(query))

    theirs, ours = by_autograd(True).flatten(), torch.tensor(influence())[:, 0]
    print(
        f"On {jax.devices()[0].device_kind}; the influences differ by "
        f"{(ours - theirs).norm() / theirs.norm():.1e}.\n"
    )
    print("| case | the JAX tier | PyTorch | PyTorch ÷ circuitc |\n|---|---|---|---|")
    for case, own, differentiates in [
        ("a training", learner.train, False),
        ("training and one query", influence, True),
    ]:
        times = second_time(own), second_time(lambda flag=differentiates: by_autograd(flag))
        print(f"| {case} | {times[0]:.3g} s | {times[1]:.3g} s | {times[1] / times[0]:.2f} |")


if __name__ == "__main__":
    main()
