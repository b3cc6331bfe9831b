"""Tensors that share memory. A write through one of them becomes a new value of them all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from circuitc.pytorch.tape import Value

aten = torch.ops.aten

# (operator, arguments, the results' like, keywords) -> the results
Emit = Callable[..., Any]

_RESHAPING = {"reshape", "alias", "detach", "squeeze", "unsqueeze", "lift_fresh"}
_SCATTERS = {"slice": aten.slice_scatter.default, "select": aten.select_scatter.default}


class View(NamedTuple):
    """`op(parent, *arguments)`, or one of its results. `like` stands for all of them."""

    op: Any
    arguments: Sequence[Any]
    like: Any
    position: int | None = None

    def of(self, parent: Value, emit: Emit) -> Value:
        results = emit(self.op, (parent, *self.arguments), self.like)
        return results if self.position is None else results[self.position]

    def put(self, parent: Value, new: Value, emit: Emit) -> Value:
        """The parent with `new` in the view's place."""
        name = self.op.overloadpacket.__name__
        if name in _RESHAPING:
            return emit(aten.reshape.default, (new, parent.shape), parent)
        if name in _SCATTERS:
            return emit(_SCATTERS[name], (parent, new, *self.arguments), parent)
        places = self.op(
            torch.arange(torch.Size(parent.shape).numel()).reshape(parent.shape), *self.arguments
        )
        places = places if self.position is None else places[self.position]
        return emit(aten.put.default, (parent, places, new), parent)


@dataclass(eq=False)
class Memory:
    value: Value  # of the tensor that the memory was made for


@dataclass(eq=False)
class Alias:
    """`value` is what `views` of the memory showed when the memory held `seen`."""

    tensor: torch.Tensor  # which keeps its id and its address from being used again
    address: int
    memory: Memory
    views: tuple[View, ...]
    value: Value
    seen: Value

    def read(self, emit: Emit) -> Value:
        if self.seen is not self.memory.value:
            self.seen, self.value = self.memory.value, self._chain(self.views, emit)[-1]
        return self.value

    def _chain(self, views: Sequence[View], emit: Emit) -> list[Value]:
        values = [self.memory.value]
        for view in views:
            values.append(view.of(values[-1], emit))
        return values

    def write(self, value: Value, is_tracked: bool, emit: Emit) -> None:
        """A write that autograd does not track changes the numbers, and leaves the old slopes in place."""
        old, new = self.memory.value, value
        for view, parent in reversed(list(zip(self.views, self._chain(self.views[:-1], emit)))):
            new = view.put(parent, new, emit)
        is_detached = any(view.op is aten.detach.default for view in self.views)
        if old.live and (is_detached or not is_tracked):
            self.memory.value = emit("overwritten", (old, new), old)
        else:
            self.value, self.seen, self.memory.value = value, new, new


def strided(source: torch.Tensor, result: torch.Tensor) -> View | None:
    """A tensor over the same memory as a view of `source`, unless it reaches entries that `source` lacks."""

    def addresses(tensor: torch.Tensor) -> torch.Tensor:
        every = torch.arange(tensor.untyped_storage().nbytes() // tensor.element_size())
        return every.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    like = Value(tuple(result.shape), result.dtype)
    if source.dtype != result.dtype:
        return None
    inverse = torch.full((source.untyped_storage().nbytes() // source.element_size(),), -1)
    inverse[addresses(source).reshape(-1)] = torch.arange(source.numel())
    places = inverse[addresses(result)]
    if torch.equal(places.reshape(-1), torch.arange(source.numel())):
        return View(aten.reshape.default, [like.shape], like)
    return View(aten.take.default, [places], like) if (places >= 0).all() else None
