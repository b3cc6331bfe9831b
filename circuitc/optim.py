"""Optimisers and rate schedules. An update is written in the DSL, and becomes part of the circuit."""

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from circuitc.checks import real_number, whole_number
from circuitc.dsl.functions import rsqrt
from circuitc.dsl.tensor import Tensor
from circuitc.ir.errors import InputError

__all__ = ["SGD", "Adam", "Optimizer", "cosine_decay", "linear_decay"]

# A number, or a function of (step, steps), where step counts from 0.
Rate = float | Callable[[int, int], float]
State = tuple[Tensor, ...]  # what an optimiser keeps beside one parameter
Coefficients = Mapping[str, Tensor]
Moved = tuple[Tensor, State]  # a parameter and its state, after a step


@dataclass(frozen=True)
class _Decay:
    rate: float
    warmup: int
    cosine: bool

    def __post_init__(self) -> None:
        real_number("the rate", self.rate)
        whole_number("warmup", self.warmup, least=0)

    def __call__(self, step: Any, steps: int) -> Any:
        elapsed = (step - self.warmup) / max(steps - self.warmup, 1)
        falling = (1 + np.cos(np.pi * elapsed)) / 2 if self.cosine else 1 - elapsed
        return self.rate * np.where(step < self.warmup, (step + 1) / (self.warmup + 1), falling)


def linear_decay(rate: float, warmup: int = 0) -> Rate:
    """Rises to `rate` over `warmup` steps, then falls in a line that reaches 0 one step after the last.

    Parameters
    ----------
    rate : float
    warmup : int

    Returns
    -------
    callable
        A function of `(step, steps)`, which an optimiser takes as its rate.

    Examples
    --------
    >>> round(float(cc.optim.linear_decay(0.1)(25, 100)), 3)
    0.075
    """
    return _Decay(rate, warmup, cosine=False)


def cosine_decay(rate: float, warmup: int = 0) -> Rate:
    """Rises to `rate` over `warmup` steps, then falls along half a cosine.

    Parameters
    ----------
    rate : float
    warmup : int

    Returns
    -------
    callable
        A function of `(step, steps)`, which an optimiser takes as its rate.

    Examples
    --------
    >>> round(float(cc.optim.cosine_decay(0.1)(25, 100)), 3)
    0.085
    """
    return _Decay(rate, warmup, cosine=True)


def _rates(rate: Rate, steps: int) -> np.ndarray:
    if not callable(rate):
        return np.full(steps, real_number("the rate", rate))
    if isinstance(rate, _Decay):
        return rate(np.arange(steps), steps)
    rates = np.array([rate(step, steps) for step in range(steps)], np.float64)
    if not np.isfinite(rates).all():
        raise InputError(f"the rate schedule is not finite at step {np.argmin(np.isfinite(rates))}")
    return rates


class Optimizer(abc.ABC):
    """Updates one parameter array at a time. Subclass it for an update of your own.

    Examples
    --------
    >>> class SignLike(cc.optim.Optimizer):
    ...     def init(self, parameter):
    ...         return ()
    ...     def coefficients(self, steps):
    ...         return {"rate": np.full(steps, 0.5)}
    ...     def update(self, parameter, gradient, state, coefficients):
    ...         return parameter - coefficients["rate"] * cc.tanh(100 * gradient), state
    >>> float(cc.Learner(0.0, lambda w, x: w * x, np.ones(3), SignLike()).train())
    -1.5
    """

    @abc.abstractmethod
    def init(self, parameter: np.ndarray) -> tuple[np.ndarray, ...]:
        """The state that goes with a parameter before the first step."""

    @abc.abstractmethod
    def coefficients(self, steps: int) -> dict[str, np.ndarray]:
        """Numbers that change from step to step and do not depend on the data, such as the rate."""

    @abc.abstractmethod
    def update(self, parameter: Tensor, gradient: Tensor, state: State, coefficients: Coefficients) -> Moved:
        """The next parameter and state, given this step's entry of each coefficient."""


# The rules that PyTorch's optimisers share with ours. A stored sketch knows its optimiser by the gates of
# its update, so even a rewrite that is equal in exact arithmetic would disown it.


def penalised(gradient: Tensor, parameter: Tensor, weight_decay: float) -> Tensor:
    return gradient + weight_decay * parameter if weight_decay else gradient


def sgd_step(
    parameter: Tensor,
    gradient: Tensor,
    state: State,
    rate: Tensor,
    momentum: Tensor | float,
    damped: Tensor | None = None,
    nesterov: bool = False,
) -> Moved:
    """`state` holds the velocity, or nothing. `damped` is the share of the gradient that enters it."""
    if state:
        state = (momentum * state[0] + (gradient if damped is None else damped * gradient),)
        gradient = gradient + momentum * state[0] if nesterov else state[0]
    return parameter - rate * gradient, state


def adam_moments(gradient: Tensor, state: State, betas: Sequence[Tensor | float], averaged: bool) -> State:
    """The decaying sums of the gradient and of its square. In an average, each term has a factor 1 − β."""
    return tuple(
        beta * old + ((1 - beta) * term if averaged else term)
        for beta, old, term in zip(betas, state, (gradient, gradient * gradient))
    )


@dataclass(frozen=True)
class SGD(Optimizer):
    """v ← momentum·v + g + weight_decay·θ, then θ ← θ − rate·v.

    Parameters
    ----------
    rate : float or callable
        A number, or a function of `(step, steps)`.
    momentum, weight_decay : float

    Examples
    --------
    >>> float(cc.Learner(0.0, lambda w, x: w * x, np.ones(2), cc.optim.SGD(1.0, momentum=0.5)).train())
    -2.5
    """

    rate: Rate = 0.01
    momentum: float = 0.0
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        _rates(self.rate, 0)
        real_number("momentum", self.momentum, below=1)
        real_number("weight_decay", self.weight_decay)

    def init(self, parameter: np.ndarray) -> tuple[np.ndarray, ...]:
        return (np.zeros_like(parameter),) if self.momentum else ()

    def coefficients(self, steps: int) -> dict[str, np.ndarray]:
        return {"rate": _rates(self.rate, steps)}

    def update(self, parameter: Tensor, gradient: Tensor, state: State, coefficients: Coefficients) -> Moved:
        gradient = penalised(gradient, parameter, self.weight_decay)
        return sgd_step(parameter, gradient, state, coefficients["rate"], self.momentum)


@dataclass(frozen=True)
class Adam(Optimizer):
    """θ ← θ − rate·(m̂ / sqrt(v̂ + eps) + weight_decay·θ), with bias-corrected moments.

    `eps` is inside the root, where it keeps training smooth in the data.

    Parameters
    ----------
    rate : float or callable
        A number, or a function of `(step, steps)`.
    beta1, beta2, eps, weight_decay : float

    Examples
    --------
    >>> round(float(cc.Learner(0.0, lambda w, x: w * x, np.full(2, 100.0), cc.optim.Adam(0.1)).train()), 6)
    -0.2
    """

    rate: Rate = 0.01
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-3
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        _rates(self.rate, 0)
        real_number("beta1", self.beta1, below=1)
        real_number("beta2", self.beta2, below=1)
        real_number("weight_decay", self.weight_decay)
        if real_number("eps", self.eps) == 0:
            raise InputError("eps must be above 0, or a zero gradient gives 0/0")

    def init(self, parameter: np.ndarray) -> tuple[np.ndarray, ...]:
        return np.zeros_like(parameter), np.zeros_like(parameter)

    def coefficients(self, steps: int) -> dict[str, np.ndarray]:
        rates, counts = _rates(self.rate, steps), np.arange(1, steps + 1)
        # The moments are kept as plain decaying sums. Their factors 1 − β cost nothing here.
        first, second = ((1 - beta) / (1 - beta**counts) for beta in (self.beta1, self.beta2))
        result = {"stride": rates * first, "unbias": second}
        if self.weight_decay:
            result["shrink"] = 1 - rates * self.weight_decay
        return result

    def update(self, parameter: Tensor, gradient: Tensor, state: State, coefficients: Coefficients) -> Moved:
        mean, square = adam_moments(gradient, state, (self.beta1, self.beta2), averaged=False)
        if self.weight_decay:
            parameter = coefficients["shrink"] * parameter
        move = mean * rsqrt(coefficients["unbias"] * square + self.eps)
        return parameter - coefficients["stride"] * move, (mean, square)
