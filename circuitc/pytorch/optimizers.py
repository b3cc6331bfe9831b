"""PyTorch's SGD, Adam and AdamW as optimisers of ours, with their groups and schedules."""

import collections
import copy
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from circuitc.checks import real_number
from circuitc.dsl.functions import maximum, sqrt, where
from circuitc.dsl.tensor import Tensor
from circuitc.ir.errors import InputError, UnsupportedError
from circuitc.optim import Coefficients, Moved, Optimizer, State, adam_moments, penalised, sgd_step
from circuitc.pytorch.tensors import to_array

Settings = dict[str, Any]  # a parameter group without its parameters
Scheduler = torch.optim.lr_scheduler.LRScheduler


@dataclass(frozen=True, eq=False)
class _Group(Optimizer):
    settings: Settings
    # From a number of steps to the settings at each. A scheduler may change the rate and the momentum.
    schedule: Callable[[int], list[Settings]]
    taken: int  # steps, before the learner's first

    def _column(self, steps: int, read: Callable[[Settings], float]) -> np.ndarray:
        return np.array([float(read(settings)) for settings in self.schedule(steps)])

    def _descending(self, parameter: Tensor, gradient: Tensor, decays: bool) -> Tensor:
        gradient = -gradient if self.settings["maximize"] else gradient
        return penalised(gradient, parameter, self.settings["weight_decay"] if decays else 0)


class _SGD(_Group):
    def init(self, parameter: np.ndarray) -> tuple[np.ndarray, ...]:
        return (np.zeros_like(parameter),) if self.settings["momentum"] else ()

    def coefficients(self, steps: int) -> dict[str, np.ndarray]:
        return {
            "rate": self._column(steps, lambda own: own["lr"]),
            "momentum": self._column(steps, lambda own: own["momentum"]),
            "damped": np.where(np.arange(steps) + self.taken > 0, 1.0 - self.settings["dampening"], 1.0),
        }

    def update(self, parameter: Tensor, gradient: Tensor, state: State, coefficients: Coefficients) -> Moved:
        gradient = self._descending(parameter, gradient, decays=True)
        rate, momentum = coefficients["rate"], coefficients["momentum"]
        damped = coefficients["damped"] if self.settings["dampening"] else None
        return sgd_step(parameter, gradient, state, rate, momentum, damped, self.settings["nesterov"])


class _Adam(_Group):
    def init(self, parameter: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(np.zeros_like(parameter) for _ in range(3 if self.settings["amsgrad"] else 2))

    def coefficients(self, steps: int) -> dict[str, np.ndarray]:
        rates, counts = self._column(steps, lambda own: own["lr"]), np.arange(1, steps + 1) + self.taken
        first = self._column(steps, lambda own: own["betas"][0])
        return {
            "beta1": first,
            "stride": rates / (1 - first**counts),
            "unbias": 1 / (1 - float(self.settings["betas"][1]) ** counts),
            "shrink": 1 - rates * self.settings["weight_decay"],
        }

    def update(self, parameter: Tensor, gradient: Tensor, state: State, coefficients: Coefficients) -> Moved:
        settings, betas = self.settings, (coefficients["beta1"], float(self.settings["betas"][1]))
        gradient = self._descending(parameter, gradient, decays=not settings["decoupled_weight_decay"])
        if settings["decoupled_weight_decay"] and settings["weight_decay"]:
            parameter = coefficients["shrink"] * parameter
        mean, square = adam_moments(gradient, state, betas, averaged=True)
        state = (mean, square, maximum(state[2], square)) if settings["amsgrad"] else (mean, square)
        unbiased = coefficients["unbias"] * state[-1]
        if settings["eps_root"]:
            root = sqrt(unbiased + settings["eps_root"])
        else:  # the root has no slope at 0, where the rows of an embedding that no token has used sit
            root = where(unbiased > 0, sqrt(unbiased), 0)
        return parameter - coefficients["stride"] * (mean / (root + settings["eps"])), state


_KINDS: dict[type, type[_Group]] = {torch.optim.SGD: _SGD, torch.optim.Adam: _Adam, torch.optim.AdamW: _Adam}


_MOMENTS = ("momentum_buffer", "exp_avg", "exp_avg_sq", "max_exp_avg_sq")  # in the order of our state

# From a number of steps to every group's settings at each.
Schedules = Callable[[int], list[list[Settings]]]


def require_rule(optimizer: Any, eps_root: float) -> None:
    kind = _KINDS.get(type(optimizer))
    if kind is None:
        raise UnsupportedError(
            f"{type(optimizer).__name__} has no rule here; use torch.optim's SGD, Adam or AdamW, or write "
            "its update in a subclass of cc.optim.Optimizer"
        )
    if real_number("eps_root", eps_root) and kind is not _Adam:
        raise InputError("eps_root is for Adam and AdamW")


def convert(
    optimizer: torch.optim.Optimizer, names: Mapping[int, str], schedules: Schedules, eps_root: float
) -> tuple[dict[str, Optimizer], dict[str, list[np.ndarray]]]:
    """For each parameter that `optimizer` holds, an optimiser of ours, and any state that it has.

    `names` is by the tensors' ids.
    """
    require_rule(optimizer, eps_root)
    kind, result, moments = _KINDS[type(optimizer)], dict[str, Optimizer](), dict[str, list[np.ndarray]]()
    for number, group in enumerate(optimizer.param_groups):
        if any(id(tensor) not in names for tensor in group["params"]):
            raise InputError(
                "the optimiser holds a parameter of another model; put all that is trained in one module"
            )
        settings = settings_of(group)
        schedule, by_steps = functools.partial(_of_group, schedules, number), dict[int, _Group]()
        for tensor in group["params"]:
            state = optimizer.state.get(tensor, {})
            own = [to_array(state[key]).copy() for key in _MOMENTS if state.get(key) is not None]
            taken = int(state.get("step", bool(own)))
            by_steps.setdefault(taken, kind(settings | {"eps_root": eps_root}, schedule, taken))
            result[names[id(tensor)]] = by_steps[taken]
            moments |= {names[id(tensor)]: own} if own else {}
    return result, moments


def _of_group(schedules: Schedules, number: int, steps: int) -> list[Settings]:
    rows = [groups[number] for groups in schedules(steps)]
    for name in ("weight_decay", "eps", "dampening", "betas"):
        values = {float(np.ravel(own[name])[-1]) for own in rows if name in own}
        if len(values) > 1:
            raise UnsupportedError(
                f"the scheduler changes {name}; only the rate, the momentum and Adam's first beta may change"
            )
    return rows


def settings_of(group: Mapping[str, Any]) -> Settings:
    return {
        name: copy.deepcopy(value) for name, value in group.items() if name not in ("params", "param_names")
    }


def copied(optimizer: torch.optim.Optimizer) -> torch.optim.Optimizer:
    """With a state of its own, and the same parameters."""
    return copy.deepcopy(
        optimizer, {id(own): own for group in optimizer.param_groups for own in group["params"]}
    )


def stretched(rows: Sequence[list[Settings]]) -> Schedules:
    """A recorded schedule, which keeps its shape when dropped rows make the training shorter."""
    return lambda steps: [rows[step * len(rows) // steps] for step in range(steps)]


def scheduled(
    optimizer: torch.optim.Optimizer, scheduler: Scheduler | None, epochs: int | Sequence[int] | None
) -> Schedules:
    """Copies are stepped to find the settings: after each step, or after each of the `epochs`.

    That is a number of equal epochs, or the steps in each.
    """
    if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
        raise UnsupportedError("ReduceLROnPlateau makes the rate depend on the data; use a fixed schedule")
    if scheduler is not None and getattr(scheduler, "optimizer", None) is not optimizer:
        raise InputError("the scheduler must be one of torch.optim.lr_scheduler, made from this optimiser")
    weightless = {id(own): torch.zeros(()) for group in optimizer.param_groups for own in group["params"]}
    start = copy.deepcopy(
        (optimizer, scheduler), weightless | {id(optimizer.state): collections.defaultdict(dict)}
    )

    def settings_at(steps: int) -> list[list[Settings]]:
        own_optimizer, own_scheduler = copy.deepcopy(start)
        rows = [list(map(settings_of, own_optimizer.param_groups))]
        for has_ended in np.diff(_periods(steps, epochs)):
            if own_scheduler is not None and has_ended:
                _step(own_scheduler, steps)
                rows.append(list(map(settings_of, own_optimizer.param_groups)))
            else:
                rows.append(rows[-1])
        return rows

    return settings_at


def _periods(steps: int, epochs: int | Sequence[int] | None) -> np.ndarray:
    """The scheduler's period that each step is in. Epochs keep their shares if rows are dropped."""
    if epochs is None:
        return np.arange(steps)
    ends = np.cumsum([1] * epochs if isinstance(epochs, int) else epochs)
    return np.searchsorted(ends, np.arange(steps) * ends[-1] // steps, "right")


def _step(scheduler: Scheduler, steps: int) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the optimiser itself takes no steps
        try:
            scheduler.step()
        except Exception as error:
            raise InputError(f"the scheduler fails within the training's {steps} steps: {error}") from error
