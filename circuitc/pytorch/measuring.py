"""Measurements of a trained PyTorch model, and its weights."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from circuitc import pytree
from circuitc.deletion.learner import Learner
from circuitc.dsl.tensor import Tensor, traced
from circuitc.ir.errors import InputError, ShapeError, TraceError
from circuitc.ir.node import Node
from circuitc.pytorch.checking import check_measurement
from circuitc.pytorch.data import as_one_batch
from circuitc.pytorch.graphs import Graph
from circuitc.pytorch.state import in_modes, state_of
from circuitc.pytorch.tensors import constant, kind_of, to_array
from circuitc.training.queries import Queries


def _one_tensor(result: Any) -> torch.Tensor:
    if not isinstance(result, torch.Tensor):
        raise TraceError(f"the measurement must return one tensor, not {type(result).__name__}")
    return result


def _replaying(graph: Graph) -> Callable[[Mapping[str, Tensor], Sequence[Tensor]], Tensor]:
    """A large model is slow to replay, so the last result is kept for the same traced values."""
    last: dict[tuple[Any, ...], Node] = {}

    def replay(params: Mapping[str, Tensor], inputs: Sequence[Tensor]) -> Tensor:
        key = (*params, *(own.node for own in [*params.values(), *inputs]))
        if key not in last:
            last.clear()
            last[key] = graph.run(params, inputs).outputs[0].node
        return traced(last[key], kind_of(graph.tape.outputs[0].dtype))

    return replay


def measurement(
    model: torch.nn.Module, function: Callable[[Any], torch.Tensor], *, check: bool = True
) -> Callable[[Mapping[str, Tensor]], Tensor]:
    """A measurement of a trained model, for a learner from `pytorch.learner` or for its sketch.

    Parameters
    ----------
    model : torch.nn.Module
        It supplies the architecture and the frozen weights.
    function : callable
        `function(model)` gives one tensor. It runs with the model in eval mode.
    check : bool
        Whether to compare its value and gradient with PyTorch's, at the model's present weights.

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
    shapes = _shapes_of(model)

    def measure(params: Mapping[str, Tensor]) -> Tensor:
        _require_fitting(params, shapes)
        return replay(params, [])

    with in_modes(dict.fromkeys(model.modules(), False)):
        graph = Graph(model, lambda model: [_one_tensor(function(model))], [])
        replay = _replaying(graph)
        if check:
            check_measurement(model, function, graph, measure)
    measure.__name__ = getattr(function, "__name__", "measurement")
    return measure


def queries(
    model: torch.nn.Module, function: Callable[[Any, Any], torch.Tensor], data: Any, *, check: bool = True
) -> Queries:
    """A measurement for each row of some data. The function is imported once, for a batch of one row.

    Parameters
    ----------
    model : torch.nn.Module
        It supplies the architecture and the frozen weights, and runs in eval mode.
    function : callable
        `function(model, batch)` gives a number for each row.
    data : tensor, tuple or dict of tensors, Dataset or DataLoader
        It is read into memory as one batch, so a collator pads all rows to the longest.
    check : bool
        Whether to compare the first row's value and gradient with PyTorch's.

    Returns
    -------
    cc.Queries

    Examples
    --------
    >>> import torch
    >>> from circuitc import pytorch
    >>> model, x = torch.nn.Linear(1, 1), torch.ones(4, 1)
    >>> learner = pytorch.learner(model, lambda model, x: model(x)[:, 0] ** 2, x, cc.optim.SGD(0.1))
    >>> learner.influence(pytorch.queries(model, lambda model, x: model(x)[:, 0], x[:3])).shape
    (4, 3)
    """
    shapes, whole = _shapes_of(model), as_one_batch(data)
    first = [column[:1] for column in pytree.leaves(whole)]

    def of_row(model: torch.nn.Module, *columns: torch.Tensor) -> torch.Tensor:
        result = _one_tensor(function(model, pytree.rebuild(whole, columns)))
        if result.shape != (1,):
            raise ShapeError(
                "the queries' function must give one number for each row; for one it gives shape "
                f"{tuple(result.shape)}"
            )
        return result[0]

    def measure(params: Mapping[str, Tensor], example: Any) -> Tensor:
        _require_fitting(params, shapes)
        return replay(params, [own[None] for own in pytree.leaves(example)])

    with in_modes(dict.fromkeys(model.modules(), False)):
        graph = Graph(model, lambda model, *columns: [of_row(model, *columns)], first)
        replay = _replaying(graph)
        if check:
            check_measurement(
                model,
                lambda model: of_row(model, *first),
                graph,
                lambda params: replay(params, list(map(constant, first))),
            )
    return Queries(measure, pytree.rebuild(whole, map(to_array, pytree.leaves(whole))))


def _shapes_of(model: torch.nn.Module) -> dict[str, tuple[int, ...]]:
    return {name: tuple(own.shape) for name, own in state_of(model).items()}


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
    _require_fitting(params, _shapes_of(model))
    result = copy.deepcopy(model)
    state = state_of(result)
    with torch.no_grad():
        for name, array in params.items():
            state[name].copy_(torch.tensor(array))
    return result


def distance(learner: Learner, model: torch.nn.Module) -> float:
    """How far the learner's trained weights are from a model's, as a share of how far that model moved.

    Parameters
    ----------
    learner : cc.Learner
    model : torch.nn.Module
        The model as PyTorch trained it.

    Returns
    -------
    float
        0 for the same weights. Rounding in float32 leaves about 1e-5, and more in a long or rough training.

    Examples
    --------
    >>> import torch
    >>> from circuitc import pytorch
    >>> model, x = torch.nn.Linear(1, 1), torch.ones(1, 1)
    >>> optimizer = torch.optim.SGD(model.parameters(), 0.1)
    >>> learner = pytorch.learner(model, lambda model, x: model(x)[:, 0], x, optimizer)
    >>> model(x).sum().backward()
    >>> _ = optimizer.step()
    >>> pytorch.distance(learner, model) < 1e-5
    True
    """
    training, state = learner.training, state_of(model)
    names = [path.partition(".")[2] for path in training.layout.paths]
    _require_fitting(dict(zip(names, training.trained)), _shapes_of(model))
    gap, moved = (
        np.linalg.norm(
            [np.linalg.norm(to_array(state[name]) - own.astype(float)) for name, own in zip(names, arrays)]
        )
        for arrays in (training.trained, training.course.start)
    )
    if not moved:
        raise InputError(
            "this model still has the weights that the learner starts from; give the trained one"
        )
    return float(gap / moved)
