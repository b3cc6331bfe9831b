"""PyTorch's SGD, Adam and AdamW as optimisers of ours, with their groups and schedules."""

import copy
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from circuitc.checks import real_number
from circuitc.dsl.functions import maximum, sqrt, where
from circuitc.dsl.tensor import Tensor
from circuitc.ir.errors import InputError, UnsupportedError
from circuitc.optim import Optimizer

Settings = dict[str, Any]  # a parameter group without its parameters
Scheduler = torch.optim.lr_scheduler.LRScheduler


@dataclass(frozen=True)
class _Group(Optimizer):
    settings: Settings
    # From a number of steps to the settings at each. A scheduler may change the rate and the momentum.
    schedule: Callable[[int], list[Settings]]

    def _column(self, steps: int, read: Callable[[Settings], float]) -> np.ndarray:
        return np.array([float(read(settings)) for settings in self.schedule(steps)])

    def _descending(self, parameter: Tensor, gradient: Tensor, decays: bool) -> Tensor:
        gradient = -gradient if self.settings["maximize"] else gradient
        decay = self.settings["weight_decay"]
        return gradient + decay * parameter if decay and decays else gradient


class _SGD(_Group):
    def init(self, parameter: np.ndarray) -> tuple[np.ndarray, ...]:
        return (np.zeros_like(parameter),) if self.settings["momentum"] else ()

    def coefficients(self, steps: int) -> dict[str, np.ndarray]:
        return {
            "rate": self._column(steps, lambda own: own["lr"]),
            "momentum": self._column(steps, lambda own: own["momentum"]),
            "damped": np.where(np.arange(steps) > 0, 1.0 - self.settings["dampening"], 1.0),
        }

    def update(
        self,
        parameter: Tensor,
        gradient: Tensor,
        state: tuple[Tensor, ...],
        coefficients: Mapping[str, Tensor],
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        move = self._descending(parameter, gradient, decays=True)
        if state:
            fresh = coefficients["damped"] * move if self.settings["dampening"] else move
            state = (coefficients["momentum"] * state[0] + fresh,)
            move = move + coefficients["momentum"] * state[0] if self.settings["nesterov"] else state[0]
        return parameter - coefficients["rate"] * move, state


class _Adam(_Group):
    def init(self, parameter: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(np.zeros_like(parameter) for _ in range(3 if self.settings["amsgrad"] else 2))

    def coefficients(self, steps: int) -> dict[str, np.ndarray]:
        rates, counts = self._column(steps, lambda own: own["lr"]), np.arange(1, steps + 1)
        first = self._column(steps, lambda own: own["betas"][0])
        return {
            "beta1": first,
            "stride": rates / (1 - first**counts),
            "unbias": 1 / (1 - float(self.settings["betas"][1]) ** counts),
            "shrink": 1 - rates * self.settings["weight_decay"],
        }

    def update(
        self,
        parameter: Tensor,
        gradient: Tensor,
        state: tuple[Tensor, ...],
        coefficients: Mapping[str, Tensor],
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        settings, beta1, beta2 = self.settings, coefficients["beta1"], float(self.settings["betas"][1])
        gradient = self._descending(parameter, gradient, decays=not settings["decoupled_weight_decay"])
        if settings["decoupled_weight_decay"] and settings["weight_decay"]:
            parameter = coefficients["shrink"] * parameter
        mean = beta1 * state[0] + (1 - beta1) * gradient
        square = beta2 * state[1] + (1 - beta2) * (gradient * gradient)
        state = (mean, square, maximum(state[2], square)) if settings["amsgrad"] else (mean, square)
        unbiased = coefficients["unbias"] * state[-1]
        if settings["eps_root"]:
            root = sqrt(unbiased + settings["eps_root"])
        else:  # the root has no slope at 0, where the rows of an embedding that no token has used sit
            root = where(unbiased > 0, sqrt(unbiased), 0)
        return parameter - coefficients["stride"] * (mean / (root + settings["eps"])), state


_KINDS: dict[type, type[_Group]] = {torch.optim.SGD: _SGD, torch.optim.Adam: _Adam, torch.optim.AdamW: _Adam}


def convert(
    optimizer: torch.optim.Optimizer,
    names: Mapping[int, str],
    scheduler: Scheduler | None,
    steps_per_tick: int,
    eps_root: float,
) -> dict[str, Optimizer]:
    """An optimiser of ours for each parameter that `optimizer` holds. `names` is by the tensors' ids."""
    kind = _KINDS.get(type(optimizer))
    if kind is None:
        raise UnsupportedError(
            f"{type(optimizer).__name__} has no rule here; use torch.optim's SGD, Adam or AdamW, or write "
            "its update in a subclass of cc.optim.Optimizer"
        )
    if optimizer.state:
        raise InputError("this optimiser has already taken steps; give a new one, and the untrained model")
    if real_number("eps_root", eps_root) and kind is not _Adam:
        raise InputError("eps_root is for Adam and AdamW")
    settings_at = _schedules(optimizer, scheduler, steps_per_tick)
    result: dict[str, Optimizer] = {}
    for number, group in enumerate(optimizer.param_groups):
        if any(id(tensor) not in names for tensor in group["params"]):
            raise InputError("the optimiser holds a parameter of another model")
        settings = _settings(group) | {"eps_root": eps_root}
        own = kind(settings, lambda steps, number=number: [groups[number] for groups in settings_at(steps)])  # type: ignore[misc]
        result |= {names[id(tensor)]: own for tensor in group["params"]}
    return result


def _settings(group: Mapping[str, Any]) -> Settings:
    return {
        name: copy.deepcopy(value) for name, value in group.items() if name not in ("params", "param_names")
    }


def _schedules(
    optimizer: torch.optim.Optimizer, scheduler: Scheduler | None, steps_per_tick: int
) -> Callable[[int], list[list[Settings]]]:
    """From a number of steps to every group's settings at each, which copies are stepped to find."""
    if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
        raise UnsupportedError("ReduceLROnPlateau makes the rate depend on the data; use a fixed schedule")
    if scheduler is not None and getattr(scheduler, "optimizer", None) is not optimizer:
        raise InputError("the scheduler must be one of torch.optim.lr_scheduler, made from this optimiser")
    weightless = {id(own): torch.zeros(()) for group in optimizer.param_groups for own in group["params"]}
    start = copy.deepcopy((optimizer, scheduler), weightless)

    def settings_at(steps: int) -> list[list[Settings]]:
        own_optimizer, own_scheduler = copy.deepcopy(start)
        rows = [list(map(_settings, own_optimizer.param_groups))]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the optimiser itself takes no steps
            for step in range(1, steps):
                if own_scheduler is not None and step % steps_per_tick == 0:
                    own_scheduler.step()
                    rows.append(list(map(_settings, own_optimizer.param_groups)))
                else:
                    rows.append(rows[-1])
        return rows

    return settings_at
