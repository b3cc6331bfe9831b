"""What the ways of keeping the account have in common."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from circuitc.removal.accounting.noise import Randomness
from circuitc.removal.accounting.receipts import Bounds
from circuitc.removal.accounting.settings import Settings
from circuitc.removal.solving.matrices import Hessians
from circuitc.removal.solving.objective import Objective

FRESH_SHARE = 1 / 16  # of the whole tolerance, the most that a fresh fit leaves as residual


class State(NamedTuple):
    """With the remaining rows, all that a model needs in order to go on. Only `released` is public.

    The arrays have every column, whether or not a row uses it.
    """

    released: np.ndarray
    working: np.ndarray
    perturbation: np.ndarray
    spent: float
    budget: float
    noise_scale: float
    retrained: bool = False
    bounds: Bounds | None = None


class Account(abc.ABC):
    def __init__(self, objective: Objective, settings: Settings, randomness: Randomness) -> None:
        self.objective = objective
        self.rows = objective.rows
        self.settings = settings
        self.randomness = randomness
        self.forget()

    @property
    def origin(self) -> np.ndarray:
        return np.zeros((self.rows.heads, self.rows.width))

    def forget(self) -> None:
        """Drop every cache."""
        self.hessians = Hessians(self.objective)

    def noise(self, scale: float) -> np.ndarray:
        shape = (self.rows.heads, self.rows.full_width)
        return self.randomness.noise(shape, scale, pure=self.settings.delta == 0)

    @abc.abstractmethod
    def fit(self, perturbation: np.ndarray | None = None) -> State:
        """Train from nothing but the remaining rows."""

    @abc.abstractmethod
    def retrain(self, state: State) -> State:
        """A state to follow `state`, whose working part comes from nothing but the remaining rows."""

    @abc.abstractmethod
    def cleared(self, state: State) -> State:
        """The same release, with a working part that depends on nothing but it and the remaining rows."""

    @abc.abstractmethod
    def add(self, state: State, indices: np.ndarray) -> State:
        """The state with some rows that have just been appended."""

    @abc.abstractmethod
    def remove(self, state: State, indices: np.ndarray, erase: Callable[[], None]) -> State:
        """The state without some rows. It calls `erase` once it has read them."""

    def costs(self, state: State, groups: list[np.ndarray]) -> np.ndarray:
        """An estimate of what removing each group of rows would spend: here, the length of its Δ."""
        point = self.objective.at(self.rows.narrowed(state.working))
        owner = np.repeat(np.arange(len(groups)), list(map(len, groups)))
        squares = np.empty(len(groups))
        # For one row, ‖λw + ℓ′x‖² needs only the score and the row's length.
        slopes, ridges = point.slopes, self.objective.lam * self.rows.masses
        crossed = slopes * self.rows.lengths[:, None] ** 2 + 2 * ridges[:, None] * point.scores
        single = (slopes * crossed).sum(axis=1) + ridges**2 * np.vdot(point.w, point.w)
        squares[owner] = single[np.concatenate(groups)]
        for position, group in enumerate(groups):
            if len(group) > 1:
                squares[position] = np.sum(self.removed_gradient(point.w, slopes, group) ** 2)
        return np.sqrt(np.maximum(squares, 0))

    def removed_gradient(self, w: np.ndarray, slopes: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Δ = mλw + Σ∇ℓ, which is what some rows add to the gradient."""
        ridge = self.rows.masses[indices].sum() * self.objective.lam
        return ridge * w + self.rows.combine(slopes[indices], indices)
