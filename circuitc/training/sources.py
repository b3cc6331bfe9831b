"""Where a training's batches come from."""

import abc
import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from circuitc.ir import build
from circuitc.ir.errors import CircuitError
from circuitc.ir.node import Node
from circuitc.ir.ops import Type
from circuitc.training.batches import Batches, Schedule, shares_of_terms, step_ends
from circuitc.training.data import check_indices
from circuitc.training.losses import Loss, trace_loss
from circuitc.training.parameters import ParameterTree


def type_of(array: np.ndarray) -> Type:
    return array.shape, array.dtype.kind != "f"


def other_seed(seed: int, number: int) -> int:
    return int(np.random.SeedSequence([seed, number]).generate_state(1)[0])


class Source(abc.ABC):
    """The batches of one training, in order. Batch i has the loss `losses[forms[i]]`.

    A step takes its batch as arguments: the arrays of `fetch`, and the `resident` ones, which every step
    shares. `columns` holds the data by path, if it is at hand as arrays with a row for each example.
    """

    rows: int
    schedule: Schedule
    losses: list[Loss]
    forms: np.ndarray
    resident: Sequence[np.ndarray] = ()
    columns: dict[str, np.ndarray]
    can_drop = True  # whether `reseeded` can leave rows out

    def width(self, form: int) -> int:
        """The rows of a batch, with any padding."""
        return self.losses[form].shape[0] if self.losses[form].batched else self.schedule.rows.shape[1]

    @abc.abstractmethod
    def fetched(self, form: int) -> list[Node]:
        """The inputs that take what `fetch` gives for one batch."""

    @abc.abstractmethod
    def fetch(self, batches: range) -> list[np.ndarray]:
        """The arguments of some batches of one form, stacked."""

    @abc.abstractmethod
    def batch(self, form: int, fetched: Sequence[Node], resident: Sequence[Node]) -> list[Node]:
        """From a step's arguments, the loss's keys and columns."""

    @abc.abstractmethod
    def reseeded(self, seed: int, kept: np.ndarray) -> "Source":
        """The rows `kept`, with other randomness unless the seed is 0."""

    @abc.abstractmethod
    def ingredients(self) -> dict[str, list[Any]]:
        """What a sketch recognises the data, the loss and the order by."""

    def first_token(self, batch: int) -> np.ndarray:
        """For each row of a batch, the place of its first token, which is past any padding on the left."""
        return np.zeros(self.schedule.rows.shape[1], np.int64)

    @abc.abstractmethod
    def mask(self, batch: int) -> np.ndarray:
        """Which of a batch's terms count."""


class Arrays(Source):
    """Rows of arrays in memory, in the order of `cc.Batches`.

    `loss` takes a whole batch if `batched`, and else one example, in the structure of `skeleton`.
    """

    def __init__(
        self,
        loss: Callable[[Any, Any], Any],
        skeleton: Any,
        layout: ParameterTree,
        columns: dict[str, np.ndarray],
        batches: Batches,
        batched: bool,
        accumulate: int = 1,
    ) -> None:
        self.columns, self.resident = columns, list(columns.values())
        self.rows = len(self.resident[0])
        self._batches, self._accumulate = batches, accumulate
        self._size = min(batches.size, self.rows)

        def traced(rows: int | None, full: Loss | None = None) -> Loss:
            first = () if rows is None else (rows,)
            types = [(first + own.shape[1:], type_of(own)[1]) for own in self.resident]
            return trace_loss(loss, skeleton, layout, types, rows, full)

        self._traced: Callable[[int, Loss], Loss] | None = traced
        self._by_size = {self._size: traced(self._size if batched else None)}
        check_indices(self._by_size[self._size].circuit, self.resident, self._size if batched else None)
        self._arrange(batches, np.arange(self.rows))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_traced": None}  # a user's function may not be one that pickle can carry

    def _arrange(self, batches: Batches, kept: np.ndarray) -> None:
        rows, shares = batches.schedule(len(kept))
        missing = [(0, 0), (0, self._size - rows.shape[1])]
        rows, present = np.pad(kept[rows], missing, "edge"), np.pad(shares > 0, missing)
        sizes, terms = np.unique(present.sum(axis=1)), present.sum(axis=1)
        losses = [self._loss_of(int(size)) for size in sizes]
        self.losses = list(dict.fromkeys(reversed(losses)))
        self.forms = np.array(list(map(self.losses.index, losses)))[np.searchsorted(sizes, terms)]
        ends = step_ends([len(rows) // batches.epochs] * batches.epochs, self._accumulate)
        self.schedule = Schedule(rows, 1.0 * present, ends, batches.seed or 0)
        if self.losses[0].has_tokens:
            terms = np.array([self.mask(batch)[:size].sum() for batch, size in enumerate(terms)])
        self.schedule = replace(self.schedule, shares=present * shares_of_terms(terms, ends)[:, None])

    def _loss_of(self, size: int) -> Loss:
        """Examples that cannot see each other are padded, which keeps the training one loop.

        So is the batch of a loss that was written for one size alone.
        """
        full = self._by_size[self._size]
        if size not in self._by_size and full.batched and self._traced:
            try:
                self._by_size[size] = self._traced(size, full)
            except (CircuitError, ValueError):
                self._by_size[size] = full
        return self._by_size.get(size, full)

    def fetched(self, form: int) -> list[Node]:
        rows, keys = (
            build.input_("rows", (self.width(form),), True),
            build.input_("keys", (self._size,), True),
        )
        return [rows, keys] if self.losses[form].reads_keys else [rows]

    def fetch(self, batches: range) -> list[np.ndarray]:
        form = self.forms[batches.start]
        rows = self.schedule.rows[batches.start : batches.stop, : self.width(form)]
        return [rows, self.schedule.keys(batches)] if self.losses[form].reads_keys else [rows]

    def batch(self, form: int, fetched: Sequence[Node], resident: Sequence[Node]) -> list[Node]:
        # Keys that are not read are left out, and anything of their type stands in.
        keys = fetched[1] if fetched[1:] else build.broadcast(build.const(0, True), (self._size,))
        return [keys, *(build.gather(column, fetched[0]) for column in resident)]

    def mask(self, batch: int) -> np.ndarray:
        rows = self.fetch(range(batch, batch + 1))[0][0]
        return self.losses[self.forms[batch]].mask([column[rows] for column in self.resident])

    def reseeded(self, seed: int, kept: np.ndarray) -> "Arrays":
        batches, other = self._batches, copy.copy(self)
        other._traced = self._traced
        other._arrange(replace(batches, seed=other_seed(batches.seed or 0, seed)) if seed else batches, kept)
        return other

    def ingredients(self) -> dict[str, list[Any]]:
        full, schedule = self._by_size[self._size], self.schedule
        return {
            "data": list(self.resident),
            "loss": full.identity,
            "batch schedule": [
                schedule.rows,
                schedule.shares,
                *([schedule.seed] if full.reads_keys else []),
                *([] if schedule.ends.all() else [schedule.ends]),
            ],
        }
