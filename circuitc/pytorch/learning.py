"""A learner and its measurements, from plain PyTorch."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from circuitc.checks import whole_number
from circuitc.deletion.learner import Learner, learner_of
from circuitc.ir.errors import InputError, TraceError
from circuitc.optim import Optimizer
from circuitc.pytorch import checking, feeding, optimizers
from circuitc.pytorch.graphs import Graph
from circuitc.pytorch.objectives import Objective, warn
from circuitc.pytorch.state import state_of
from circuitc.pytorch.tensors import to_array
from circuitc.pytorch.transformers_trainer import Rehearsal, is_mixed, require_followable
from circuitc.training.batches import Batches
from circuitc.training.setting_up import make_training
from circuitc.training.training import Training


def learner(
    model: torch.nn.Module,
    loss: Callable[[Any, Any], Any],
    data: Any,
    optimizer: torch.optim.Optimizer | Optimizer,
    batches: Batches | None = None,
    *,
    epochs: int | None = None,
    accumulate: int = 1,
    scheduler: optimizers.Scheduler | None = None,
    schedule_by: str = "step",
    eps_root: float = 0.0,
    reinitialize: bool = False,
    check: bool = True,
    **options: Any,
) -> Learner:
    """The training of a PyTorch model, as a `cc.Learner`. The model and the optimiser are not changed.

    Its parameters are a dict by name of those that require a gradient, and of the running statistics that
    training moves. Each module keeps its mode, and the learner has the model's precision.

    Parameters
    ----------
    model : torch.nn.Module
    loss : callable
        `loss(model, batch)` gives a loss for each row; or one for each token of each row, as [row, token]; or
        that and a mask of the tokens that count. A step takes the mean of all that count.
    data : tensor, tuple or dict of tensors, Dataset or DataLoader
        Without `batches`, a DataLoader's batches and random draws are exactly those that a plain loop over it
        would have if it started now. Anything else is read into memory.
    optimizer : torch.optim.SGD, Adam or AdamW, or cc.optim.Optimizer
        One that has already stepped brings its state.
    batches : cc.Batches, optional
        circuitc's own order and dropout. By default, for data that is no DataLoader, one row at a time.
    epochs : int, optional
        Passes over the data, unless `batches` says how many. By default one.
    accumulate : int
        The batches to a step. An epoch's last step may have fewer.
    scheduler : torch.optim.lr_scheduler.LRScheduler, optional
    schedule_by : "step" or "epoch"
        After which of them the scheduler takes its step.
    eps_root : float
        Added under Adam's square root. About 1e-5 makes most trainings smooth in their data.
    reinitialize : bool
        Whether `seeds=` also draws new weights, by each module's `reset_parameters`.
    check : bool
        Whether to run the first two steps in PyTorch too, and to warn with `ImportMismatch` if they differ.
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
    state_of(model)
    if schedule_by not in ("step", "epoch"):
        raise InputError(f'schedule_by is "step" or "epoch", not {schedule_by!r}')
    if not isinstance(batches, Batches | None):
        raise TraceError(f"batches is cc.Batches(size, epochs, seed), not {batches!r}")
    if batches and epochs is not None:
        raise InputError("give the epochs once: in cc.Batches(size, epochs, seed), or else as epochs=")
    epochs = batches.epochs if batches else whole_number("epochs", 1 if epochs is None else epochs)
    accumulate, objective = (
        whole_number("accumulate", accumulate),
        Objective(model, loss, options.get("tier")),
    )
    if isinstance(optimizer, Optimizer):
        if scheduler is not None or eps_root:
            raise InputError(
                "scheduler and eps_root are for PyTorch's optimisers; give ours a rate that is a function"
            )
    else:
        optimizers.require_rule(optimizer, eps_root)
    if isinstance(data, DataLoader) and batches is None:
        feed = feeding.from_loader(objective, data, epochs, accumulate)
    else:
        feed = feeding.from_arrays(objective, data, batches or Batches(epochs=epochs), accumulate)
    periods = (feed.epochs or epochs) if schedule_by == "epoch" else None
    schedules = (
        None if isinstance(optimizer, Optimizer) else optimizers.scheduled(optimizer, scheduler, periods)
    )
    training = _training(objective, feed, optimizer, schedules, eps_root, reinitialize, options)
    if check and not training.polynomial:
        first = [feed.batch(training.source, number) for number in range(checking.first_batches(training))]
        theirs = None if isinstance(optimizer, Optimizer) or eps_root else optimizer
        settings = schedules(training.steps) if schedules else []
        checking.compare(
            training, checking.run_in_pytorch(training, objective, first, theirs, settings), objective
        )
        checking.warn_if_rows_mix(objective, first[0], int((training.source.schedule.shares[0] > 0).sum()))
    return learner_of(training)


def from_trainer(
    trainer: Any,
    *,
    loss: Callable[[Any, Any], Any] | None = None,
    eps_root: float = 0.0,
    check: bool = True,
    **options: Any,
) -> Learner:
    """The training that `trainer.train()` would run if it were called now. The trainer is not changed.

    The order, the loss over tokens, accumulation, clipping, the schedule, the groups of weight decay and
    dropout's masks are the trainer's own. The units are the rows of its training set.

    Parameters
    ----------
    trainer : transformers.Trainer or trl.SFTTrainer
        It has not run yet.
    loss : callable, optional
        As for `learner`. It is needed only if the trainer's loss is not a usual one of the model's logits.
    eps_root : float
        Added under Adam's square root, which makes the training smoother than the trainer's, and another one.
    check : bool
        Whether to let a copy of the trainer take its first two steps, and to warn if they differ from ours.
    **options
        Keywords of `cc.Learner`: `units`, `labels`, `tier` and so on.

    Returns
    -------
    cc.Learner

    Examples
    --------
    >>> import transformers
    >>> from circuitc import pytorch
    >>> config = transformers.GPT2Config(n_embd=4, n_layer=1, n_head=1)
    >>> rows = [{"input_ids": [1, 2, n], "labels": [1, 2, n]} for n in range(4)]
    >>> args = transformers.TrainingArguments("run", per_device_train_batch_size=2, use_cpu=True)
    >>> trainer = transformers.Trainer(transformers.GPT2LMHeadModel(config), args, train_dataset=rows)
    >>> pytorch.from_trainer(trainer).steps
    6
    """
    require_followable(trainer)
    compares = check and not (eps_root or is_mixed(trainer) or options.get("polynomial"))
    rehearsal = Rehearsal(trainer, loss, checking.STEPS if compares else 0)
    assert rehearsal.optimizer is not None
    optimizers.require_rule(rehearsal.optimizer, eps_root)
    objective, accumulate = rehearsal.objective, trainer.args.gradient_accumulation_steps
    objective.may_pack &= options.get("tier") is None
    feed = feeding.from_recording(rehearsal.recording, rehearsal.numbering, accumulate, rehearsal.weigh)
    options = {"clip": trainer.args.max_grad_norm if trainer.args.max_grad_norm > 0 else None} | options
    schedules = optimizers.stretched(rehearsal.settings)
    training = _training(objective, feed, rehearsal.optimizer, schedules, eps_root, False, options)
    if check and not training.polynomial:
        first = [feed.batch(training.source, number) for number in range(checking.first_batches(training))]
        if not is_mixed(trainer):
            witness = (
                rehearsal.witness
                if compares
                else checking.run_in_pytorch(training, objective, first, None, [])
            )
            checking.compare(training, witness, objective)
        checking.warn_if_rows_mix(objective, first[0], len(rehearsal.recording.rows[0]))
    return learner_of(training)


def _training(
    objective: Objective,
    feed: feeding.Feed,
    optimizer: torch.optim.Optimizer | Optimizer,
    schedules: optimizers.Schedules | None,
    eps_root: float,
    reinitialize: bool,
    options: dict[str, Any],
) -> Training:
    model, state = objective.model, state_of(objective.model)
    trained = [name for name, tensor in model.named_parameters() if tensor.requires_grad]
    if not trained:
        raise InputError("no parameter of the model requires a gradient, so there is nothing to train")
    ours: Mapping[str, Optimizer | None]
    if isinstance(optimizer, Optimizer):
        ours, moments = dict.fromkeys(trained, optimizer), dict[str, list[np.ndarray]]()
    else:
        assert schedules is not None
        names = {id(tensor): name for name, tensor in state.items()}
        ours, moments = optimizers.convert(optimizer, names, schedules, eps_root)
    # PyTorch leaves a parameter alone, weight decay and all, when no gradient reaches it.
    reached = set().union(*(graph.tape.with_gradient for graph in feed.graphs))
    trained = [name for name in trained if name in ours and name in reached]
    if not trained:
        raise InputError("no gradient of the loss reaches a parameter that the optimiser holds")
    _warn_of_doubts(feed.graphs)
    changed = [name for graph in feed.graphs for name in graph.changed if name not in trained]
    start = {name: to_array(state[name]).copy() for name in trained + changed}
    options = {
        "dtype": "float64" if any(own.dtype == np.float64 for own in start.values()) else "float32"
    } | options
    options.pop("batched", None)
    by_path = dict.fromkeys(changed) | {name: ours[name] for name in trained}
    return make_training(
        functools.partial(_drawn, copy.deepcopy(model), start) if reinitialize else start,
        feed.source_for,
        by_path,
        moments={f"params.{name}": own for name, own in moments.items()},
        **options,
    )


def _warn_of_doubts(graphs: Sequence[Graph]) -> None:
    """What two steps of a check could miss."""
    if not all(graph.tape.is_repeatable for graph in graphs):
        warn(
            "the loss draws from Python's or NumPy's generator. It is imported once, so every step gets the "
            "same numbers; draw them with torch.rand and its like, or in the data set"
        )
    if any(graph.tape.with_gradient != graphs[0].tape.with_gradient for graph in graphs):
        warn(
            "some parameters get a gradient from some batches only. PyTorch skips them in the others, and "
            "the learner steps them on a gradient of zero"
        )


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
