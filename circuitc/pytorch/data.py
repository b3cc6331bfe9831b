"""All of a PyTorch user's data, as one batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.utils import data as loading

from circuitc import pytree
from circuitc.ir.errors import InputError, ShapeError
from circuitc.pytorch.objectives import warn

_PAD = "pad them to one length, and pass a mask beside them"


def as_one_batch(data: Any) -> Any:
    """A pytree of tensors with a row for each example, in the form that a batch has."""
    if isinstance(data, loading.DataLoader):
        _warn_of_sampler(data)
        data = _collated(data.dataset, data.collate_fn)
    elif isinstance(data, loading.Dataset) or _is_rows(data):
        data = _collated(data, _stacked)
    return pytree.rebuild(data, (_tensor(path, leaf) for path, leaf in pytree.named_leaves(data, "data")))


def _stacked(rows: list[Any]) -> Any:
    """A field that is a list of numbers is a vector, where PyTorch's collator would make columns."""
    if isinstance(rows[0], Mapping):
        return {key: _stacked([_as_vector(row[key]) for row in rows]) for key in rows[0]}
    return loading.default_collate(rows)


def _as_vector(field: Any) -> Any:
    is_numbers = isinstance(field, list) and all(isinstance(own, int | float) for own in pytree.leaves(field))
    return torch.tensor(field) if is_numbers else field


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


def _warn_of_sampler(loader: loading.DataLoader) -> None:
    """With `cc.Batches` the order is ours, so a sampler that says more than "all rows" would be lost."""
    sampler = loader.sampler
    is_plain = type(sampler) is loading.SequentialSampler or (
        type(sampler) is loading.RandomSampler
        and not sampler.replacement
        and len(sampler) == len(loader.dataset)  # type: ignore[arg-type]
    )
    has_own = loader.batch_sampler is not None and loader.batch_size is None
    if (has_own or not is_plain) and not isinstance(loader.dataset, loading.IterableDataset):
        name = type(loader.batch_sampler if has_own else sampler).__name__
        warn(
            f"cc.Batches trains on every row of the data set in an order of its own, and ignores the "
            f"loader's {name}; leave it out, and give epochs=, to train on the loader's own batches"
        )
