"""The ways in which a PyTorch user's data reaches a training: by its loader, or by `cc.Batches`."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader

from circuitc import pytree
from circuitc.dsl.tensor import Tensor
from circuitc.ir.errors import IndexRangeError
from circuitc.pytorch.checking import Batch, own_masks
from circuitc.pytorch.data import as_one_batch
from circuitc.pytorch.draws import Drawing
from circuitc.pytorch.graphs import Graph
from circuitc.pytorch.loading import Numbering, Recording, record_loader, record_rows, reshuffled
from circuitc.pytorch.objectives import Objective
from circuitc.pytorch.padding import attention_mask
from circuitc.pytorch.sources import Loaded, Remake, Weigh
from circuitc.pytorch.spool import layout_of
from circuitc.pytorch.tensors import to_array
from circuitc.training import setting_up
from circuitc.training.batches import Batches, shares_of_terms
from circuitc.training.data import count_rows
from circuitc.training.losses import Terms
from circuitc.training.parameters import ParameterTree
from circuitc.training.sources import Source, other_seed


class Feed(NamedTuple):
    graphs: list[Graph]
    source_for: Callable[[ParameterTree], Source]
    batch: Callable[[Source, int], Batch]  # for PyTorch to take too
    epochs: list[int] | None = None  # the steps in each, where they may differ


def from_loader(objective: Objective, loader: DataLoader, epochs: int, accumulate: int) -> Feed:
    return from_recording(*record_loader(objective, loader, epochs, accumulate), accumulate)


def from_recording(
    recording: Recording, numbering: Numbering, accumulate: int, weigh: Weigh = shares_of_terms
) -> Feed:
    remake = functools.partial(reshuffled, recording, numbering.collated, accumulate)
    return _recorded(recording, numbering.rows, remake if numbering.has_indices else None, weigh)


def _recorded(recording: Recording, rows: int, remake: Remake | None, weigh: Weigh = shares_of_terms) -> Feed:
    def batch(_: Source, number: int) -> Batch:
        return Batch(*recording.batch(number), functools.partial(_starting_at, recording.generator(number)))

    source = Loaded(recording, rows, remake, weigh)
    epochs = [int(own.sum()) for own in np.split(np.array(recording.ends), np.cumsum(recording.epochs)[:-1])]
    return Feed(source.graphs(), source.for_parameters, batch, epochs)


@contextlib.contextmanager
def _starting_at(generator: torch.Tensor | None) -> Iterator[None]:
    if generator is not None:
        torch.set_rng_state(generator)
    yield


def from_arrays(objective: Objective, data: Any, batches: Batches, accumulate: int) -> Feed:
    whole = as_one_batch(data)
    columns = pytree.leaves(whole)
    skeleton, arrays = pytree.rebuild(whole, itertools.repeat(...)), list(map(to_array, columns))
    rows = count_rows(arrays)
    first = [column[: batches.size].clone() for column in columns]

    def collated(own: Sequence[int]) -> Any:
        return pytree.rebuild(whole, [column[torch.tensor(own)] for column in columns])

    def recorded(seed: int, kept: np.ndarray) -> Recording:
        own = replace(batches, seed=other_seed(batches.seed or 0, seed)) if seed else batches
        order = [kept[places[shares > 0]] for places, shares in zip(*own.schedule(len(kept)))]
        length = len(order) // own.epochs
        epochs = [order[start : start + length] for start in range(0, len(order), length)]
        return record_rows(objective, collated, epochs, accumulate, own.seed or 0)

    try:
        graph = objective.graph(skeleton, first)
    except IndexRangeError:  # the learner's own check of the indices can name the row
        first = [own if own.is_floating_point() else torch.zeros_like(own) for own in first]
        graph = objective.graph(skeleton, first)
    # circuitc has no random numbers of its own but masks, and only recorded batches have their tokens packed.
    packs = objective.may_pack and attention_mask(skeleton, first) is not None
    if not graph.has_only_masks or (packs and graph.needed.isdisjoint(graph.tape.draws)):
        return _recorded(recorded(0, np.arange(rows)), rows, recorded)

    def loss(params: dict[str, Tensor], batch: Any) -> Terms:
        traced = pytree.leaves(batch)
        return objective.traced(skeleton, [own[: len(traced[0])] for own in first], params, traced)

    def batch(source: Source, number: int) -> Batch:
        own = source.schedule.rows[number, : source.width(source.forms[number])]
        tensors = [column[torch.tensor(own)] for column in columns]
        keys = source.schedule.keys(range(number, number + 1))[0]
        masks = own_masks(objective.masks[layout_of(skeleton, tensors)], keys)
        return Batch(skeleton, tensors, lambda: Drawing(iter(masks)) if masks else contextlib.nullcontext())

    source_for = setting_up.from_arrays(loss, pytree.rebuild(whole, arrays), batches, True, accumulate)
    return Feed([graph], source_for, batch)
