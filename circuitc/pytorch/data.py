"""All of a PyTorch user's data, as one batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.utils import data as loading

from circuitc import pytree
from circuitc.ir.errors import InputError, ShapeError
from circuitc.training.batches import Batches

_PAD = "pad them to one length, and pass a mask beside them"


def as_one_batch(data: Any) -> Any:
    """A pytree of tensors with a row for each example, in the form that a batch has."""
    if isinstance(data, loading.DataLoader):
        data = _collated(data.dataset, data.collate_fn)
    elif isinstance(data, loading.Dataset) or _is_rows(data):
        data = _collated(data, loading.default_collate)
    return pytree.rebuild(data, (_tensor(path, leaf) for path, leaf in pytree.named_leaves(data, "data")))


def _is_rows(data: Any) -> bool:
    """Whether it is a data set of another library, or a list of examples that are dicts."""
    if isinstance(data, list):
        return len(data) > 0 and all(isinstance(row, Mapping) for row in data)
    is_ours = isinstance(data, Mapping | tuple | torch.Tensor | np.ndarray | str)
    return not is_ours and hasattr(data, "__getitem__") and hasattr(data, "__len__")


def _collated(dataset: Any, collate: Any) -> Any:
    if isinstance(dataset, loading.IterableDataset):
        rows = list(dataset)
    else:
        rows = [dataset[position] for position in range(len(dataset))]
    if not rows:
        raise InputError("the data set has no rows")
    try:
        return collate(rows)
    except (RuntimeError, ValueError) as error:
        raise ShapeError(f"the rows of the data have different shapes ({error}); {_PAD}") from None


def _tensor(path: str, leaf: Any) -> torch.Tensor:
    if isinstance(leaf, torch.Tensor) and not leaf.is_nested:
        return leaf.detach().cpu()
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf":
        return torch.tensor(leaf)
    raise ShapeError(
        f"{path} is {type(leaf).__name__}, where a tensor with a row for each example should be; tokenise "
        f"text first, and if the rows have different lengths, {_PAD}"
    )


def batches_of(data: Any, rows: int) -> Batches:
    """One epoch as a `DataLoader` would go through it. The shuffling is our own."""
    if not isinstance(data, loading.DataLoader):
        return Batches()
    is_plain = type(data.sampler) in (loading.SequentialSampler, loading.RandomSampler)
    if data.batch_size is None or not is_plain or (data.drop_last and rows % data.batch_size):
        raise InputError(
            "this DataLoader has a sampler of its own, or drops its last rows; give cc.Batches(size, epochs, "
            "seed) too, which uses every row"
        )
    return Batches(data.batch_size, seed=0 if isinstance(data.sampler, loading.RandomSampler) else None)
