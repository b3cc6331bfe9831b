"""A loader's own batches, in its own order, with the random numbers that PyTorch would draw for each."""

import collections
import contextlib
import copy
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import data as loading

from circuitc.ir.errors import InputError, ShapeError
from circuitc.pytorch.blocks import repeated_blocks
from circuitc.pytorch.draws import Draw, Drawing
from circuitc.pytorch.hollow import Hollow
from circuitc.pytorch.objectives import Objective, warn
from circuitc.pytorch.spool import Layout, Spool, digest_of, layout_of, taken_apart
from circuitc.pytorch.state import own_randomness, preserved
from circuitc.training.batches import step_ends
from circuitc.training.sources import other_seed

Rows = Sequence[int] | np.ndarray

OTHER_ROWS = (
    "the loader gives other rows when it is run again, so no training can be repeated on it; draw any "
    "augmentation from PyTorch's, NumPy's or Python's global generator, and let an IterableDataset give the "
    "same rows in the same order each time, or make it a Dataset with a sampler"
)


class Recording:
    """The batches of a run, taken down as they come. `add` moves the generator as the loss would."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.spool, self.generators = Spool(), Spool()
        self.layouts: list[Layout] = []
        self.skeletons: dict[str, Any] = {}
        self.draws: dict[Layout, list[Draw]] = {}
        self.rows: list[np.ndarray] = []
        self.ends: list[bool] = []
        self.epochs: list[int] = []  # how many batches each has
        self.digest = hashlib.sha256()
        self._known: dict[Layout, Layout] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"objective": None, "digest": None}

    @property
    def is_random(self) -> bool:
        return any(self.draws.values())

    def add(self, batch: Any, rows: Rows) -> None:
        skeleton, tensors = taken_apart(batch)
        layout = layout_of(skeleton, tensors)
        layout = self._known.setdefault(layout, layout)
        self.skeletons.setdefault(layout.structure, skeleton)
        if layout not in self.draws:
            self.draws[layout] = self._draws_on(skeleton, tensors) if self.is_random or not self.draws else []
        generator = [torch.get_rng_state()] if self.is_random else []
        self.spool.append(tensors)
        self.generators.append(generator)
        self.layouts.append(layout)
        self.rows.append(np.asarray(rows, np.int64))
        self.digest.update(digest_of([*tensors, *generator]))
        for draw in self.draws[layout]:
            draw()

    def _draws_on(self, skeleton: Any, tensors: Sequence[torch.Tensor]) -> list[Draw]:
        model = self.objective.model
        hollow = Hollow(tensors) if repeated_blocks(model) else contextlib.nullcontext()
        with preserved(model), own_randomness(), torch.enable_grad(), hollow, Drawing() as drawing:
            self.objective.plainly(skeleton, tensors)
        return drawing.draws

    def batch(self, number: int) -> tuple[Any, list[torch.Tensor]]:
        layout = self.layouts[number]
        return self.skeletons[layout.structure], self.spool.read(number, layout.shapes, layout.dtypes)

    def generator(self, number: int) -> torch.Tensor | None:
        """The generator's state as the loss of a batch found it."""
        if not self.is_random:
            return None
        return self.generators.read(number, [tuple(torch.get_rng_state().shape)], [torch.uint8])[0]


class _Overheard:
    """A sampler that also leaves what it gives in a queue."""

    def __init__(self, sampler: Iterable[Any]) -> None:
        self._sampler, self.given = sampler, collections.deque[Any]()

    def __iter__(self) -> Iterator[Any]:
        """This is no generator, since a sampler may shuffle as soon as it is asked for its iterator."""
        self.given.clear()
        return map(self._noted, self._sampler)

    def _noted(self, indices: Any) -> Any:
        self.given.append(copy.copy(indices))  # a sampler may fill the same list again
        return indices

    def __len__(self) -> int:
        return len(self._sampler)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_sampler"), name)


class Numbering:
    """Tells which rows each batch of a loader holds, by listening to its sampler. It changes the loader.

    The rows of a data set without indices are numbered in the order in which they come.
    """

    def __init__(self, loader: loading.DataLoader) -> None:
        if not getattr(loader, "in_order", True):
            raise InputError("with in_order=False a loader's order depends on timing; leave it out")
        self.dataset, self.collate = loader.dataset, loader.collate_fn
        self._sampler, self._seen = None, dict[Any, tuple[bytes, range]]()
        self._position, self._rows = 0, 0
        self._is_iterable = isinstance(self.dataset, loading.IterableDataset)
        self.has_indices = loader.batch_sampler is not None and not self._is_iterable
        if not self._is_iterable:
            field = "batch_sampler" if self.has_indices else "sampler"
            self._sampler = vars(loader)[field] = _Overheard(getattr(loader, field))

    @property
    def rows(self) -> int:
        return len(self.dataset) if self.has_indices or not self._seen else self._rows  # type: ignore[arg-type]

    def start_epoch(self) -> None:
        self._position = 0

    def of(self, batch: Any) -> Rows:
        key: Any = self._position if self._sampler is None else self._sampler.given.popleft()
        self._position += 1
        if self.has_indices or np.ndim(key) == 1:
            indices = np.array([*map(_index, key)])
            return indices % len(self.dataset)  # type: ignore[arg-type]
        tensors = taken_apart(batch)[1]
        if (key := int(key)) not in self._seen:
            count = len(tensors[0]) if tensors[0].ndim else 1
            self._seen[key], self._rows = (
                (digest_of(tensors), range(self._rows, self._rows + count)),
                self._rows + count,
            )
        elif self._is_iterable and self._seen[key][0] != digest_of(tensors):
            raise InputError(OTHER_ROWS)
        return self._seen[key][1]

    def collated(self, indices: Sequence[int]) -> Any:
        places = [int(own) for own in indices]
        many = getattr(self.dataset, "__getitems__", None)
        return self.collate(many(places) if many else [self.dataset[place] for place in places])


def _index(key: Any) -> int:
    try:
        return key.__index__()
    except (AttributeError, TypeError):
        raise InputError(f"the sampler gives {key!r}, where a row's number should be") from None


def _fresh(loader: loading.DataLoader) -> loading.DataLoader:
    """A loader of the same data whose samplers and generators are copies, so that the user's do not move."""
    own = copy.copy(loader)
    fields = {name: getattr(loader, name) for name in ("sampler", "batch_sampler", "generator")}
    shared = {id(part): part for part in (loader.dataset, torch.default_generator)}
    try:
        vars(own).update(copy.deepcopy(fields, shared), _iterator=None)
    except TypeError as error:
        raise InputError(f"the sampler cannot be run twice ({error}); give a list of its indices") from None
    return own


def _batches(loader: loading.DataLoader) -> Iterator[Any]:
    try:
        yield from loader
    except (RuntimeError, ValueError, TypeError) as error:
        advice = "; pad them in a collate_fn, and pass a mask beside them" if "size" in str(error) else ""
        raise ShapeError(f"the loader cannot make a batch of its rows ({error}){advice}") from error


def record_loader(
    objective: Objective, loader: loading.DataLoader, epochs: int, accumulate: int
) -> tuple[Recording, Numbering]:
    """What a plain loop over the loader would see if it started now. Every generator is left as it was."""
    recording, own = Recording(objective), _fresh(loader)
    numbering = Numbering(own)
    with own_randomness():
        for _ in range(epochs):
            numbering.start_epoch()
            before = len(recording.rows)
            for batch in _batches(own):
                recording.add(batch, numbering.of(batch))
            recording.epochs.append(len(recording.rows) - before)
    if not recording.epochs[0]:
        raise InputError("the loader gives no batch; with drop_last=True it needs rows for a whole one")
    if not all(recording.epochs) or first_digest(_fresh(loader)) != digest_of(recording.batch(0)[1]):
        raise InputError(OTHER_ROWS)
    warn_if_reordered(_fresh(loader), recording.rows[0])
    recording.ends = step_ends(recording.epochs, accumulate).tolist()
    return recording, numbering


def first_digest(loader: loading.DataLoader) -> bytes | None:
    """Of the batch that the loader would give first if it started now."""
    with own_randomness():
        batch = next(_batches(loader), None)
    return None if batch is None else digest_of(taken_apart(batch)[1])


def warn_if_reordered(loader: loading.DataLoader, rows: np.ndarray) -> None:
    """A row is known by its place in the batch, so reversed rows must give a reversed batch."""
    is_indexed = loader.batch_sampler is not None and not isinstance(loader.dataset, loading.IterableDataset)
    if loader.collate_fn is loading.default_collate or not is_indexed:
        return
    own = copy.copy(loader)
    vars(own).update(batch_sampler=[rows.tolist(), rows[::-1].tolist()], _iterator=None)

    def digests(batch: Any) -> list[bytes]:
        columns = [part for part in taken_apart(batch)[1] if part.shape[:1] == rows.shape]
        return list(map(digest_of, zip(*columns)))

    with own_randomness():
        forward, backward = map(digests, _batches(own))
    if forward != backward[::-1] and sorted(forward) == sorted(backward):
        warn(
            "the collator changes the order of a batch's rows, so a deletion or an influence would be that "
            "of another row; sort them in a batch_sampler, or not at all"
        )


def record_rows(
    objective: Objective,
    collated: Callable[[Sequence[int]], Any],
    epochs: Sequence[Sequence[np.ndarray]],
    accumulate: int,
    seed: int,
) -> Recording:
    """The batches of given rows, with PyTorch's generator at a seed."""
    recording = Recording(objective)
    with own_randomness():
        torch.manual_seed(seed)
        for rows in itertools.chain(*epochs):
            recording.add(collated(rows.tolist()), rows)
    recording.epochs = list(map(len, epochs))
    recording.ends = step_ends(recording.epochs, accumulate).tolist()
    return recording


def reshuffled(
    recording: Recording,
    collated: Callable[[Sequence[int]], Any],
    accumulate: int,
    seed: int,
    kept: np.ndarray,
) -> Recording:
    """Each epoch's rows that are `kept`, in another order unless the seed is 0."""
    generator, size = np.random.RandomState(other_seed(0, seed)), max(map(len, recording.rows))
    bounds, epochs = np.cumsum([0, *recording.epochs]), []
    for start, stop in itertools.pairwise(bounds):
        rows = np.concatenate(recording.rows[start:stop])
        rows = rows[np.isin(rows, kept)]
        rows = generator.permutation(rows) if seed else rows
        epochs += [np.split(rows, range(size, len(rows), size))] if len(rows) else []
    if not epochs:
        raise InputError("the rows that are kept are in no batch")
    return record_rows(recording.objective, collated, epochs, accumulate, other_seed(1, seed))
