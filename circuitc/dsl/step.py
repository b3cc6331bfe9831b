"""What a loss can know of the training step that it is traced for, and the layers that need it."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from circuitc.dsl.convert import to_axes
from circuitc.dsl.functions import asarray, rsqrt
from circuitc.dsl.source import names_line
from circuitc.dsl.tensor import Tensor, traced
from circuitc.ir import build
from circuitc.ir.errors import InputError, ShapeError, TraceError
from circuitc.ir.node import Node, make


@dataclass
class Step:
    """`weights` and `keys` have an entry for each row of the batch, or are scalars for one example."""

    parameters: list[Node]
    weights: Node  # 1 − w, and 0 for the padding of a short batch
    keys: Node  # odd integers, a pure function of the seed, the step and the row
    updates: dict[Node, Node] = field(default_factory=dict)  # new values of running statistics
    drawn: list[tuple[int, ...]] = field(default_factory=list)  # the shape of each random mask so far
    # For a short batch, those shapes in a full one. Its masks are cut from them, so a row keeps its own.
    full_shapes: Sequence[tuple[int, ...]] = ()


_current: contextvars.ContextVar[Step | None] = contextvars.ContextVar("step", default=None)


@contextlib.contextmanager
def during(step: Step | None) -> Iterator[None]:
    token = _current.set(step)
    try:
        yield
    finally:
        _current.reset(token)


def is_training() -> bool:
    return _current.get() is not None


def batch_rows() -> int | None:
    """The rows of the batch, in a loss that takes a whole one."""
    step = _current.get()
    return step.weights.shape[0] if step and step.weights.shape else None


def update(parameter: Tensor, value: Tensor) -> None:
    """Set what a running statistic becomes after this step."""
    _batched_step("a running statistic").updates[parameter.node] = value.node


def _batched_step(user: str) -> Step:
    step = _current.get()
    if step is None or not step.weights.shape:
        raise TraceError(f"{user} needs the whole batch: use it in the loss of cc.Learner(..., batched=True)")
    return step


@names_line
def batch_weights() -> Tensor:
    """How much each row of the batch counts: 1 − w, and 0 for the padding of a short batch.

    A loss that lets rows see each other must weight them by this, or a deleted row still has an effect.

    Returns
    -------
    Tensor
        One weight for each row.

    Examples
    --------
    >>> def loss(centre, x):  # every row is pulled to the mean of the batch
    ...     weights = cc.nn.batch_weights()
    ...     return (centre - weights @ x / weights.sum()) ** 2 / 2 + 0 * x
    >>> learner = cc.Learner(0.0, loss, np.array([2.0, 8.0]), cc.optim.SGD(1.0), cc.Batches(2), batched=True)
    >>> float(learner.train(delete=[1]))
    1.0
    """
    return Tensor(_batched_step("batch_weights").weights)


def kept_at_random(shape: tuple[int, ...], share: float) -> Tensor:
    """1 with probability `share`, and else 0. Only for use during a step.

    An entry is kept when its row's key times a random number of its own, modulo 2⁶⁴, is low enough.
    """
    step = _current.get()
    assert step is not None
    draw, wanted = len(step.drawn), shape
    step.drawn.append(shape)
    full = step.full_shapes[draw] if draw < len(step.full_shapes) else shape
    if len(full) == len(shape) and all(size >= own for size, own in zip(full, shape)):
        shape = full
    keys, places = step.keys, shape
    if keys.shape and keys.shape == shape[:1]:
        keys, places = build.reshape(keys, keys.shape + (1,) * (len(shape) - 1)), shape[1:]
    elif keys.shape:
        keys = build.select(keys, 0, 0)
    # NumPy promises that RandomState's stream never changes.
    numbers = np.random.RandomState(draw).randint(-(2**63), 2**63, places, np.int64)
    mixed = build.mul(build.broadcast(keys, shape), build.broadcast(build.table(numbers, True), shape))
    for axis, size in enumerate(wanted):
        mixed = build.slice_(mixed, axis, 0, size)
    threshold = min(int(share * 2**64), 2**64 - 1) - 2**63
    return traced(make("lift", (make("less", (mixed, build.full(threshold, mixed))),)))


@names_line
def dropout(x: Any, rate: float) -> Tensor:
    """In a learner's loss, set a random share of the entries to 0 and scale the rest up. Elsewhere, `x`.

    The mask depends on the seed, the step, the row and the entry alone, so every retraining sees the same
    one. Within a `cc.scan`, all the steps of that loop share it.

    Parameters
    ----------
    x : Tensor
    rate : float
        The probability that an entry is dropped, from 0 up to 1.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> loss = lambda w, x: cc.nn.dropout(w, 0.5).sum() * x
    >>> trained = cc.Learner(np.zeros(1000), loss, np.ones(1), cc.optim.SGD(1.0)).train()
    >>> sorted(set(trained.tolist()))
    [-2.0, 0.0]
    """
    if not isinstance(rate, int | float | np.floating) or not 0 <= rate <= 1:
        raise InputError(f"the rate of dropout is a number from 0 to 1, not {rate!r}")
    x = asarray(x)
    if not (rate and is_training()):
        return x.copy()  # as in training, a write to the result leaves `x` alone
    return x * (kept_at_random(x.shape, 1 - rate) * (1 / (1 - rate) if rate < 1 else 0))


@names_line
def batch_norm(
    x: Any,
    gain: Any = None,
    bias: Any = None,
    running: tuple[Any, Any] | None = None,
    momentum: float = 0.1,
    eps: float = 1e-5,
    axis: int = -1,
) -> Tensor:
    """Normalise each channel by its mean and variance over the batch, in which deleted rows do not count.

    Parameters
    ----------
    x : Tensor
        In a learner's loss, its first axis is the batch.
    gain, bias : Tensor, optional
        One number for each channel.
    running : (Tensor, Tensor), optional
        Two of the learner's parameters: a mean that starts at 0, and a variance that starts at 1. Training
        moves them towards the batch's, and the optimiser leaves them alone. A measurement normalises by
        them, and so do frozen ones in training.
    momentum : float
        How far each step moves them.
    eps : float
    axis : int
        The axis of the channels.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> def loss(p, x):
    ...     return cc.nn.batch_norm(x, running=(p["mean"], p["variance"]), momentum=1).sum(1)
    >>> start, rows = {"mean": np.zeros(1), "variance": np.ones(1)}, np.array([[1.0], [3.0], [50.0]])
    >>> cc.Learner(start, loss, rows, cc.optim.SGD(), cc.Batches(3), batched=True).train(delete=[2])
    {'mean': array([2.]), 'variance': array([2.])}
    """
    x, step = asarray(x), _current.get()
    (axis,) = to_axes(axis, x.ndim)
    statistics = None if running is None else [asarray(value) for value in running]
    if statistics and (step is None or all(own.node.op == "table" for own in statistics)):
        return normalised(x, statistics[0], statistics[1], gain, bias, eps, axis)
    if step is not None and statistics and not all(own.node in step.parameters for own in statistics):
        raise TraceError(
            "running statistics must be two of the learner's parameters, just as the loss got them"
        )
    mean, variance, count = batch_statistics(x, axis)
    if step is not None and statistics:
        for old, new in zip(statistics, moved_statistics(statistics, mean, variance, count, momentum)):
            update(old, new)
    return normalised(x, mean, variance, gain, bias, eps, axis)


def _along(value: Any, axis: int, rank: int) -> Tensor:
    return asarray(value).reshape([-1 if own == axis else 1 for own in range(rank)])


def normalised(x: Tensor, mean: Any, variance: Any, gain: Any, bias: Any, eps: float, axis: int) -> Tensor:
    scale = rsqrt(asarray(variance) + eps)
    scale = scale if gain is None else scale * gain
    result = (x - _along(mean, axis, x.ndim)) * _along(scale, axis, x.ndim)
    return result if bias is None else result + _along(bias, axis, x.ndim)


def _where_above(count: Tensor, least: int, value: Any, otherwise: int) -> Tensor:
    condition = build.gate("below", build.const(least), count.node)
    return traced(build.gate("select", condition, asarray(value).node, build.const(otherwise)))


def batch_statistics(x: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each channel's mean and variance, and how many entries count towards them."""
    weights = Tensor(_batched_step("batch_norm").weights) if is_training() else asarray(np.ones(len(x)))
    if axis == 0 or len(x) != len(weights):
        raise ShapeError(
            f"batch_norm needs the {len(weights)} rows of the batch on the first axis, and channels on "
            f"another; got shape {x.shape}"
        )
    within_row = [own for own in range(1, x.ndim) if own != axis]
    count = weights.sum() * (x.size // (len(x) * x.shape[axis]))
    shares = weights[:, None] / _where_above(count, 0, count, 1)  # every row may have been deleted
    mean = (shares * x.sum(within_row)).sum(0)
    centred = x - _along(mean, axis, x.ndim)
    return mean, (shares * (centred * centred).sum(within_row)).sum(0), count


def moved_statistics(
    running: list[Tensor], mean: Tensor, variance: Tensor, count: Tensor, momentum: float
) -> list[Tensor]:
    """The next running mean and unbiased variance. A batch with too little left in it moves neither."""
    step = _current.get()
    old = [Tensor(step.updates.get(own.node, own.node)) if step else own for own in running]
    unbiased = variance * (count / _where_above(count, 1, count - 1, 1))
    return [
        before + _where_above(count, least, momentum, 0) * (target - before)
        for before, target, least in zip(old, (mean, unbiased), (0, 1))
    ]
