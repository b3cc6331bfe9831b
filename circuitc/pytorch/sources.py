"""Recorded batches as the source of a training."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from circuitc.dsl.tensor import Tensor
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, TraceError
from circuitc.ir.node import Node
from circuitc.ir.ops import Shape
from circuitc.ir.passes.packing import choice_of, pack_tokens
from circuitc.pytorch.draws import drawn_again
from circuitc.pytorch.graphs import Graph
from circuitc.pytorch.loading import Recording
from circuitc.pytorch.padding import attention_mask, choose_layouts, padded, padded_batch, tokens_that_matter
from circuitc.pytorch.spool import Layout
from circuitc.pytorch.tensors import kind_of, to_array
from circuitc.training.batches import Schedule, shares_of_terms
from circuitc.training.losses import Loss, Terms, trace_loss
from circuitc.training.parameters import ParameterTree
from circuitc.training.sources import Source

# From each batch's number of terms, and the batches that end a step, to each batch's share for a term.
Weigh = Callable[[np.ndarray, np.ndarray], np.ndarray]
# From a seed and the rows that are kept to another recording.
Remake = Callable[[int, np.ndarray], Recording]


class _Form(NamedTuple):
    """The loss's columns are the batch's, the draws that it reads, and then any choices of packed tokens."""

    loss: Loss
    draws: dict[int, Shape]  # by their places among all the draws
    identity: list[Circuit]
    capacities: tuple[int, ...] = ()
    places: range | None = None


class Loaded(Source):
    """It is made in two stages, since the parameters are known only once the loss has been recorded."""

    def __init__(
        self, recording: Recording, rows: int, remake: Remake | None, weigh: Weigh = shares_of_terms
    ) -> None:
        self.rows, self.columns, self.can_drop = rows, {}, remake is not None
        self._remake, self._weigh = remake, weigh
        self._traced: dict[Layout, _Form] = {}
        self._take(recording)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_remake": None, "_traced": {}}  # those hold the user's model and data set

    def _take(self, recording: Recording) -> None:
        self.recording, self._digest = recording, recording.digest.hexdigest()
        chosen, self._packs = choose_layouts(recording, recording.objective.may_pack)
        self._layouts = list(dict.fromkeys(chosen.values()))
        places = {own: self._layouts.index(target) for own, target in chosen.items()}
        self.forms = np.array([places[own] for own in recording.layouts])

    def _example(self, form: int) -> tuple[int, Any, list[torch.Tensor]]:
        number = int(np.argmax(self.forms == form))
        skeleton, tensors = self.recording.batch(number)
        return number, skeleton, padded_batch(skeleton, tensors, self._layouts[form])

    def graphs(self) -> list[Graph]:
        return [
            self.recording.objective.graph(*self._example(form)[1:]) for form in range(len(self._layouts))
        ]

    def for_parameters(self, tree: ParameterTree) -> "Loaded":
        recording, self._tree = self.recording, tree
        for form, layout in enumerate(self._layouts):
            if layout not in self._traced:
                self._traced[layout] = self._trace(form)
        self._forms = [self._traced[layout] for layout in self._layouts]
        self.losses = [own.loss for own in self._forms]
        sizes, ends = np.array(list(map(len, recording.rows))), np.array(recording.ends)
        widest = max(loss.shape[0] for loss in self.losses)
        rows = np.array([np.pad(own, (0, widest - len(own)), "edge") for own in recording.rows])
        terms = sizes
        if any(loss.has_tokens for loss in self.losses):
            terms = np.array([self.mask(batch)[:size].sum() for batch, size in enumerate(sizes)])
        shares = (np.arange(widest) < sizes[:, None]) * self._weigh(terms, ends)[:, None]
        self.schedule = Schedule(rows, shares, ends)
        return self

    def _trace(self, form: int) -> _Form:
        recording, (number, skeleton, example) = self.recording, self._example(form)
        graph, own = recording.objective.graph(skeleton, example), recording.layouts[number]
        if [draw.name for draw in graph.draws] != [draw.name for draw in recording.draws[own]]:
            raise TraceError(
                "the loss draws random numbers on some batches only, or draws others while it is imported; "
                "give cc.Batches(size, epochs, seed) to train with circuitc's own dropout"
            )
        used = {place: value for place, value in enumerate(graph.tape.draws) if value in graph.needed}
        columns: list[Any] = [*example, *used.values()]

        def loss(params: dict[str, Tensor], traced: list[Tensor]) -> Terms:
            return recording.objective.traced(
                skeleton, example, params, traced[: len(example)], traced[len(example) :]
            )

        kinds = [np.zeros((), bool if own.dtype == torch.bool else float) for own in columns]
        types = [(tuple(own.shape), kind_of(own.dtype) != "f") for own in columns]
        rows = len(recording.rows[number])
        rows = len(example[0]) if own.shapes[0][:1] == (rows,) else rows
        whole, shapes = trace_loss(loss, kinds, self._tree, types, rows), [own.shape for own in used.values()]
        if not self._packs or whole.custom:
            return _Form(whole, dict(zip(used, shapes)), whole.identity)
        data, batch = whole.circuit.inputs[whole.count :], tuple(attention_mask(skeleton, example).shape)
        circuit, capacities, places = pack_tokens(whole.circuit, data, batch, whole.counted is not None)
        return _Form(
            replace(whole, circuit=circuit), dict(zip(used, shapes)), whole.identity, capacities, places
        )

    def fetched(self, form: int) -> list[Node]:
        loss = self.losses[form]
        return list(loss.circuit.inputs[loss.count + 2 :])

    def _columns(self, batch: int) -> list[np.ndarray]:
        return list(
            map(to_array, padded_batch(*self.recording.batch(batch), self._layouts[self.forms[batch]]))
        )

    def _with_draws(self, batch: int) -> list[np.ndarray]:
        recording, used, columns = self.recording, self._forms[self.forms[batch]].draws, self._columns(batch)
        drawn = (
            drawn_again(recording.draws[recording.layouts[batch]], recording.generator(batch)) if used else []
        )
        return columns + [to_array(padded(drawn[place], shape)) for place, shape in used.items()]

    def _arguments(self, batch: int) -> list[np.ndarray]:
        form, columns = self._forms[self.forms[batch]], self._with_draws(batch)
        if not form.capacities:
            return columns
        rows, skeleton = (
            len(self.recording.rows[batch]),
            self.recording.skeletons[self.recording.layouts[batch].structure],
        )
        counted = self.mask(batch) if form.loss.has_tokens else None
        choices = [tokens_that_matter(attention_mask(skeleton, columns), counted, rows)]
        if form.places is not None and counted is not None:
            choices.append(np.zeros_like(choices[0]))
            choices[1][:rows, form.places.start : form.places.stop] = counted[:rows]
        return columns + [
            array for own, size in zip(choices, form.capacities) for array in choice_of(own, size)
        ]

    def fetch(self, batches: range) -> list[np.ndarray]:
        return [np.stack(own) if own[1:] else own[0][None] for own in zip(*map(self._arguments, batches))]

    def batch(self, form: int, fetched: Sequence[Node], resident: Sequence[Node]) -> list[Node]:
        return [build.broadcast(build.const(0, True), (self.width(form),)), *fetched]

    def mask(self, batch: int) -> np.ndarray:
        loss, columns = self.losses[self.forms[batch]], self._columns(batch)
        draws = loss.counted.inputs[len(columns) :] if loss.counted else ()
        if loss.counted and not set(draws).isdisjoint(loss.counted.nodes):
            columns, draws = self._with_draws(batch), ()
        arrays = [own.astype(float if own.dtype.kind == "f" else np.int64) for own in columns]
        return loss.mask(arrays + [np.broadcast_to(0, node.shape) for node in draws])

    def first_token(self, batch: int) -> np.ndarray:
        mask = attention_mask(*self.recording.batch(batch))
        return super().first_token(batch) if mask is None else to_array(mask != 0).argmax(1)

    def reseeded(self, seed: int, kept: np.ndarray) -> "Loaded":
        if not seed and len(kept) == self.rows:
            return self
        if self._remake is None:
            raise InputError(
                "other seeds and dropped rows need new batches, which take a data set with indices and the "
                "process that made the learner"
            )
        other = copy.copy(self)
        other._traced, other._remake, other._weigh = self._traced, self._remake, shares_of_terms
        other._take(self._remake(seed, kept))
        return other.for_parameters(self._tree)

    def ingredients(self) -> dict[str, list[Any]]:
        schedule = self.schedule
        return {
            "batches": [self._digest, schedule.rows, schedule.shares, schedule.ends],
            "loss": [circuit for own in self._forms for circuit in own.identity],
        }
