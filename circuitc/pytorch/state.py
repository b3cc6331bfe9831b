"""A module's parameters and buffers, and running it without leaving a trace."""

import contextlib
import random
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from circuitc.ir.errors import TraceError


def state_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Parameters and buffers by name. Tied weights stand once, under their first name."""
    if not isinstance(model, torch.nn.Module):
        raise TraceError(f"expected a torch.nn.Module, not {type(model).__name__}")
    state = dict[str, torch.Tensor](model.named_parameters()) | dict(model.named_buffers())
    if lazy := [name for name, own in state.items() if torch.nn.parameter.is_lazy(own)]:
        raise TraceError(f"{lazy[0]} is lazy, and has no shape yet; run the model on one batch first")
    return state


@contextlib.contextmanager
def preserved(model: torch.nn.Module, written: Iterable[str] = ()) -> Iterator[None]:
    """Within the block the model works on copies of its buffers, its trained weights and those `written`.

    The module itself is used, and not a deep copy, since a copy has neither its hooks nor its place in the
    user's closures.
    """
    state, written = state_of(model), set(written)
    attributes = [(module, dict(vars(module))) for module in model.modules()]
    holders = [own for _, fields in attributes for own in fields.values() if type(own) in (dict, list)]
    contents = [own.copy() for own in holders]
    kept = [(tensor, tensor.data, tensor.grad if tensor.is_leaf else None) for tensor in state.values()]
    buffers = [(tensor, tensor.requires_grad) for tensor in model.buffers()]
    for name, tensor in state.items():
        if tensor.requires_grad or name in written or not isinstance(tensor, torch.nn.Parameter):
            tensor.data, tensor.grad = tensor.data.clone(), None
    try:
        yield
    finally:
        for tensor, required in buffers:
            if tensor.requires_grad and not required:  # it was updated in place from a trained value
                tensor.detach_()
        for tensor, data, gradient in kept:
            tensor.data, tensor.grad = data, gradient
        for holder, content in zip(holders, contents):
            holder.clear()
            (holder.update if isinstance(holder, dict) else holder.extend)(content)
        for module, fields in attributes:
            vars(module).clear()
            vars(module).update(fields)


@contextlib.contextmanager
def nudged(model: torch.nn.Module, written: Iterable[str] = (), only_zeros: bool = False) -> Iterator[None]:
    """As `preserved`, with the trained weights moved a little, in the same way each time.

    A start can hide what a loss depends on: a head of zeros gives 0 for any input, and so does DPO's margin.
    """
    generator = torch.Generator().manual_seed(0)
    with preserved(model, written):
        for weight in (own.data for own in model.parameters() if own.requires_grad):
            if not (only_zeros and (weight.reshape(-1)[:1].any() or weight.any())):
                size = 0.1 * float(weight.abs().mean()) or 0.02
                weight.add_(torch.randn(weight.shape, generator=generator), alpha=size)
        yield


@contextlib.contextmanager
def in_modes(modes: Mapping[torch.nn.Module, bool]) -> Iterator[None]:
    """`modes` says which modules are training."""
    before = {module: module.training for module in modes}
    try:
        for module, mode in modes.items():
            module.training = mode
        yield
    finally:
        for module, mode in before.items():
            module.training = mode


def random_state() -> tuple[Any, ...]:
    return torch.get_rng_state(), np.random.get_state(), random.getstate()


@contextlib.contextmanager
def own_randomness() -> Iterator[None]:
    """What the block draws from PyTorch's, NumPy's and Python's generators, they will give again after it."""
    of_torch, of_numpy, of_python = random_state()
    try:
        yield
    finally:
        torch.set_rng_state(of_torch)
        np.random.set_state(of_numpy)
        random.setstate(of_python)
