"""From PyTorch's tensors to arrays and to constants of a circuit."""

import weakref

import numpy as np
import torch

from circuitc.dsl.tensor import Tensor, traced
from circuitc.ir import build
from circuitc.ir.node import make

# A learner and its measurements share one copy of each frozen weight.
_copies: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """It may share the tensor's memory. Half precision becomes single."""
    tensor = tensor.detach().cpu()
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if is_narrow else tensor).numpy()


def snapshot(tensor: torch.Tensor) -> np.ndarray:
    """A read-only copy, which later changes to the tensor do not reach."""
    current, known = to_array(tensor), _copies.get(id(tensor))
    if known is None or known.dtype != current.dtype or not np.array_equal(known, current):
        known = _copies[id(tensor)] = current.copy()
        known.flags.writeable = False
    return known


def kind_of(dtype: torch.dtype) -> str:
    return "b" if dtype == torch.bool else "f" if dtype.is_floating_point or dtype.is_complex else "i"


def constant(tensor: torch.Tensor) -> Tensor:
    array, kind = to_array(tensor), kind_of(tensor.dtype)
    if array.size and (array == array.flat[0]).all():
        return traced(build.broadcast(build.table(np.asarray(array.flat[0]), kind != "f"), array.shape), kind)
    return traced(build.table(array, kind != "f"), kind)


def as_kind(value: Tensor, dtype: torch.dtype) -> Tensor:
    """A traced value as a mask, an index or a ring value. Its precision is for the ring to say."""
    kind = kind_of(dtype)
    if kind == "b":
        return value.astype(bool)
    return traced(make("lift", (value.node,)) if kind == "f" and value.node.control else value.node, kind)


def summed_to(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    """As autograd brings a gradient back from a shape that its tensor was broadcast to."""
    padded = (1,) * (value.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != value.shape[axis])
    return value.astype(float).sum(axes).reshape(shape)
