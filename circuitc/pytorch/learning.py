"""A learner and its measurements, from plain PyTorch."""

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from circuitc import pytree
from circuitc.deletion.learner import Learner
from circuitc.dsl import step
from circuitc.dsl.tensor import Tensor
from circuitc.ir.errors import InputError, ShapeError, TraceError
from circuitc.optim import Optimizer
from circuitc.pytorch import optimizers
from circuitc.pytorch.data import as_one_batch, batches_of
from circuitc.pytorch.graphs import Graph, state_of
from circuitc.pytorch.tensors import to_array
from circuitc.training.batches import Batches
from circuitc.training.data import count_rows


def learner(
    model: torch.nn.Module,
    loss: Callable[[Any, Any], torch.Tensor],
    data: Any,
    optimizer: torch.optim.Optimizer | Optimizer,
    batches: Batches | None = None,
    *,
    scheduler: optimizers.Scheduler | None = None,
    schedule_by: str = "step",
    eps_root: float = 0.0,
    reinitialize: bool = False,
    **options: Any,
) -> Learner:
    """The training of a PyTorch model, as a `cc.Learner`. The model and the optimiser are not changed.

    Its parameters are a dict by name of those that require a gradient, and of the running statistics that
    training moves. Each module keeps its mode, and the learner has the model's precision.

    Parameters
    ----------
    model : torch.nn.Module
    loss : callable
        `loss(model, batch)` gives one loss for each example.
    data : tensor, tuple or dict of tensors, Dataset or DataLoader
        It is read once, into memory.
    optimizer : torch.optim.SGD, Adam or AdamW, or cc.optim.Optimizer
    batches : cc.Batches, optional
        By default one epoch, in a DataLoader's batch size.
    scheduler : torch.optim.lr_scheduler.LRScheduler, optional
    schedule_by : "step" or "epoch"
        After which of them the scheduler takes its step.
    eps_root : float
        Added under Adam's square root. A value such as 1e-8 makes a fine-tune smooth in its data.
    reinitialize : bool
        Whether `seeds=` also draws new weights, by each module's `reset_parameters`.
    **options
        Keywords of `cc.Learner`: `clip`, `units`, `labels`, `tier`, `dtype` and so on.

    Returns
    -------
    cc.Learner

    Examples
    --------
    >>> import torch
    >>> from circuitc import pytorch
    >>> model, data = torch.nn.Linear(3, 1), (torch.randn(20, 3), torch.randn(20))
    >>> def loss(model, batch):
    ...     return (model(batch[0])[:, 0] - batch[1]) ** 2
    >>> learner = pytorch.learner(model, loss, data, torch.optim.SGD(model.parameters(), 0.1), cc.Batches(5))
    >>> list(learner.train(delete=[3]))
    ['weight', 'bias']
    """
    state, whole = state_of(model), as_one_batch(data)
    columns = pytree.leaves(whole)
    arrays = list(map(to_array, columns))
    rows = count_rows(arrays)
    batches = batches or batches_of(data, rows)
    if not isinstance(batches, Batches):
        raise TraceError(f"batches is cc.Batches(size, epochs, seed), not {batches!r}")
    if schedule_by not in ("step", "epoch"):
        raise InputError(f'schedule_by is "step" or "epoch", not {schedule_by!r}')
    trained = [name for name, tensor in model.named_parameters() if tensor.requires_grad]
    if not trained:
        raise InputError("no parameter of the model requires a gradient, so there is nothing to train")
    ours: Mapping[str, Optimizer]
    if isinstance(optimizer, Optimizer):
        if scheduler is not None or eps_root:
            raise InputError(
                "scheduler and eps_root are for PyTorch's optimisers; give ours a rate that is a function"
            )
        ours = dict.fromkeys(trained, optimizer)
    else:
        tick = 1 if schedule_by == "step" else math.ceil(rows / batches.size)
        names = {id(tensor): name for name, tensor in state.items()}
        ours = optimizers.convert(optimizer, names, scheduler, tick, eps_root)

    def of_columns(model: torch.nn.Module, *batch: torch.Tensor) -> torch.Tensor:
        return _one_tensor(loss(model, pytree.rebuild(whole, batch)), "loss")

    graph = Graph(model, of_columns, [column[: batches.size].clone() for column in columns])
    # PyTorch leaves a parameter alone, weight decay and all, when the loss does not read it.
    trained = [name for name in trained if name in ours and name in graph.read]
    if not trained:
        raise InputError("the loss reads none of the parameters that the optimiser holds")

    def traced_loss(params: dict[str, Tensor], batch: Any) -> Tensor:
        (losses,), updates = graph.run(params, pytree.leaves(batch))
        for name, value in updates.items():
            step.update(params[name], value)
        return losses

    start = {name: to_array(state[name]).copy() for name in trained + graph.changed}
    is_double = any(array.dtype == np.float64 for array in start.values())
    return Learner(
        functools.partial(_drawn, copy.deepcopy(model), start) if reinitialize else start,
        traced_loss,
        pytree.rebuild(whole, arrays),
        {name: ours[name] for name in trained},
        batches,
        **{"dtype": "float64" if is_double else "float32", "batched": True, **options},
    )


def _one_tensor(result: Any, what: str) -> torch.Tensor:
    if not isinstance(result, torch.Tensor):
        raise TraceError(f"the {what} must return one tensor, not {type(result).__name__}")
    return result


def _drawn(model: torch.nn.Module, start: dict[str, np.ndarray], seed: int) -> dict[str, np.ndarray]:
    """`model` is a copy of the user's. Seed 0 stands for the weights that they gave."""
    if seed == 0:
        return start
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        for module in model.modules():
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator]
    state = state_of(model)
    return {name: to_array(state[name]).copy() for name in start}


@contextlib.contextmanager
def _in_eval_mode(model: torch.nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        for module in modes:
            module.training = False
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def measurement(
    model: torch.nn.Module, function: Callable[[Any], torch.Tensor]
) -> Callable[[Mapping[str, Tensor]], Tensor]:
    """A measurement of a trained model, for a learner from `pytorch.learner` or for its sketch.

    Parameters
    ----------
    model : torch.nn.Module
        It supplies the architecture and the frozen weights.
    function : callable
        `function(model)` gives one tensor. It runs once, with the model in eval mode.

    Returns
    -------
    callable
        A function of the learner's parameters, in the DSL.

    Examples
    --------
    >>> import torch
    >>> from circuitc import pytorch
    >>> model, x = torch.nn.Linear(1, 1), torch.ones(4, 1)
    >>> learner = pytorch.learner(model, lambda model, x: model(x)[:, 0] ** 2, x, cc.optim.SGD(0.1))
    >>> learner.influence(pytorch.measurement(model, lambda model: model(x[0]).sum())).shape
    (4,)
    """
    shapes = {name: tuple(tensor.shape) for name, tensor in state_of(model).items()}
    with _in_eval_mode(model):
        graph = Graph(model, lambda model: _one_tensor(function(model), "measurement"), [])

    def measure(params: Mapping[str, Tensor]) -> Tensor:
        _require_fitting(params, shapes)
        return graph.run(params, [])[0][0]

    measure.__name__ = getattr(function, "__name__", "measurement")
    return measure


def _require_fitting(params: Any, shapes: Mapping[str, tuple[int, ...]]) -> None:
    if not isinstance(params, Mapping):
        raise TraceError("the parameters must be a dict by name, as a learner from pytorch.learner has")
    for name, value in params.items():
        if shapes.get(name) != value.shape:
            raise ShapeError(f"the model has no parameter or buffer {name!r} of shape {value.shape}")


def with_parameters(model: torch.nn.Module, params: Mapping[str, np.ndarray]) -> torch.nn.Module:
    """A copy of the model that holds trained or predicted parameters.

    Parameters
    ----------
    model : torch.nn.Module
    params : dict
        Arrays by name, from `learner.train` or `sketch.parameters`.

    Returns
    -------
    torch.nn.Module

    Examples
    --------
    >>> import torch
    >>> from circuitc import pytorch
    >>> pytorch.with_parameters(torch.nn.Linear(1, 1), {"bias": np.array([2.0])}).bias.item()
    2.0
    """
    _require_fitting(params, {name: tuple(tensor.shape) for name, tensor in state_of(model).items()})
    result = copy.deepcopy(model)
    state = state_of(result)
    with torch.no_grad():
        for name, array in params.items():
            state[name].copy_(torch.tensor(array))
    return result
