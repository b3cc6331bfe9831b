"""Batches, written once to a temporary file, and read back in any order."""

import hashlib
import tempfile
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from circuitc import pytree
from circuitc.ir.errors import InputError, ShapeError
from circuitc.ir.ops import Shape
from circuitc.pytorch.tensors import to_array

_BYTES_IN_MEMORY = 2**22


class Layout(NamedTuple):
    """A batch without its numbers. In `structure`, a tensor is an ellipsis."""

    structure: str
    shapes: tuple[Shape, ...]
    dtypes: tuple[torch.dtype, ...]


def taken_apart(batch: Any) -> tuple[Any, list[torch.Tensor]]:
    """A batch's skeleton and its tensors. Text is left out, since no circuit can read it."""
    tensors = []

    def visit(path: str, part: Any) -> Any:
        if isinstance(part, np.ndarray) and part.dtype.kind in "biuf":
            part = torch.tensor(part)
        if isinstance(part, torch.Tensor) and not part.is_nested:
            if part.is_floating_point() and not part.isfinite().all():
                raise InputError(f"{path} holds NaN or an infinity")
            tensors.append(part.detach().cpu())
            return ...
        if isinstance(part, str) or (isinstance(part, list | tuple) and part and isinstance(part[0], str)):
            return None
        if isinstance(part, Mapping):
            return {key: visit(f"{path}.{key}", child) for key, child in part.items()}
        if isinstance(part, list | tuple):
            children = [visit(f"{path}.{n}", child) for n, child in enumerate(part)]
            return type(part)(*children) if hasattr(part, "_fields") else type(part)(children)
        if not isinstance(part, bool | int | float | None):
            raise ShapeError(f"{path} is {type(part).__name__}; collate to tensors, in tuples or dicts")
        return part

    skeleton = visit("the batch", batch)
    if not tensors:
        raise ShapeError("a batch holds no tensor; tokenise text in the data set or in the collator")
    return skeleton, tensors


def put_together(skeleton: Any, tensors: Sequence[Any]) -> Any:
    supply = iter(tensors)
    return pytree.rebuild(skeleton, [next(supply) if own is ... else own for own in pytree.leaves(skeleton)])


def layout_of(skeleton: Any, tensors: Sequence[torch.Tensor]) -> Layout:
    return Layout(
        repr(skeleton), tuple(tuple(own.shape) for own in tensors), tuple(own.dtype for own in tensors)
    )


def digest_of(tensors: Sequence[torch.Tensor]) -> bytes:
    digest = hashlib.sha256(repr([(own.shape, own.dtype) for own in tensors]).encode())
    for tensor in tensors:
        digest.update(to_array(tensor).tobytes())
    return digest.digest()


class Spool:
    def __init__(self, content: bytes = b"", starts: Sequence[int] = (0,)) -> None:
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115 (it lives with the learner)
        self._file.write(content)
        self._starts, self._lock = list(starts), threading.Lock()

    def __del__(self) -> None:
        self._file.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, (self._bytes(0, self._starts[-1]), self._starts)

    def _bytes(self, start: int, stop: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(stop - start)

    def append(self, tensors: Sequence[torch.Tensor]) -> None:
        with self._lock:
            self._file.seek(self._starts[-1])
            for tensor in tensors:
                self._file.write(tensor.reshape(-1).contiguous().view(torch.uint8).numpy().tobytes())
            self._starts.append(self._file.tell())

    def read(self, number: int, shapes: Sequence[Shape], dtypes: Sequence[torch.dtype]) -> list[torch.Tensor]:
        content, tensors, start = self._bytes(*self._starts[number : number + 2]), [], 0
        for shape, dtype in zip(shapes, dtypes):
            tensor = torch.empty(shape, dtype=dtype)
            size = tensor.numel() * tensor.element_size()
            tensor.reshape(-1).view(torch.uint8).numpy()[:] = np.frombuffer(content, np.uint8, size, start)
            tensors.append(tensor)
            start += size
        return tensors
