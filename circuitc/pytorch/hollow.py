"""Runs a model for its operators and shapes alone, without the time or the memory of its large tensors."""

import mmap
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from circuitc.pytorch.tape import mapped

_FEWEST_ENTRIES = 2**16
_COSTLY = {"mm", "addmm", "bmm", "cat", "clone", "_softmax", "_safe_softmax", "_log_softmax"}


class Hollow(TorchDispatchMode):
    """Large results that depend on the `inputs` are zeros, which take no memory until they are written."""

    def __init__(self, inputs: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self._of_inputs = {_address(own): own for own in inputs}  # kept, so that no address is used again

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, operands = kwargs or {}, list[torch.Tensor]()
        mapped([args, kwargs], torch.Tensor, operands.append)
        if not any(_address(own) in self._of_inputs for own in operands):
            return op(*args, **kwargs)
        is_costly = op.overloadpacket.__name__ in _COSTLY or torch.Tag.pointwise in op.tags
        is_large = any(own.numel() >= _FEWEST_ENTRIES and own.is_floating_point() for own in operands)
        result = None
        if is_costly and is_large and not op._schema.is_mutable:
            arguments, keywords = mapped([args, kwargs], torch.Tensor, _on_meta)
            result = _zeros_like(op(*arguments, **keywords))
        result = op(*args, **kwargs) if result is None else result
        mapped(result, torch.Tensor, lambda own: self._of_inputs.setdefault(_address(own), own))
        return result


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr() or id(tensor) if tensor.layout == torch.strided else id(tensor)


def _on_meta(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _zeros_like(meta: Any) -> torch.Tensor | None:
    if not isinstance(meta, torch.Tensor) or not meta.numel():
        return None
    memory = np.frombuffer(mmap.mmap(-1, meta.untyped_storage().nbytes(), access=mmap.ACCESS_COPY), np.uint8)
    storage = torch.from_numpy(memory).untyped_storage()
    return torch.empty(0, dtype=meta.dtype).set_(storage, 0, meta.shape, meta.stride())
