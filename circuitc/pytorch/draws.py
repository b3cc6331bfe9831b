"""Random numbers that a loss draws. They are inputs of a step, and PyTorch draws them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from circuitc.ir.errors import UnsupportedError

aten = torch.ops.aten

# Of a tensor that these are given, only the layout counts.
_FILLING = {
    "bernoulli_",
    "normal_",
    "uniform_",
    "random_",
    "exponential_",
    "cauchy_",
    "geometric_",
    "log_normal_",
}
_FILLING |= {
    "rand",
    "randn",
    "randint",
    "randperm",
    "rand_like",
    "randn_like",
    "randint_like",
    "bernoulli",
    "normal",
}


class Blank(NamedTuple):
    """The layout of a tensor. Its strides decide the order in which it is filled."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Blank":
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype)


class Draw(NamedTuple):
    """One call of a random operator, which can be made again."""

    name: str
    overload: str
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]

    @classmethod
    def of(cls, op: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> "Draw":
        if keywords.get("generator") not in (None, torch.default_generator):
            raise UnsupportedError(
                f"{op} draws from a torch.Generator of its own; leave out generator=, and use torch.manual_seed"
            )
        given = [
            Blank.of(own) if isinstance(own, torch.Tensor) else tuple(own) if isinstance(own, list) else own
            for own in arguments
        ]
        kept = {name: own for name, own in keywords.items() if name not in ("generator", "device", "layout")}
        return cls(op.overloadpacket.__name__, op._overloadname, tuple(given), tuple(kept.items()))

    def __call__(self) -> torch.Tensor:
        arguments = [
            torch.empty_strided(own.shape, own.strides, dtype=own.dtype) if isinstance(own, Blank) else own
            for own in self.arguments
        ]
        return getattr(getattr(aten, self.name), self.overload)(*arguments, **dict(self.keywords))

    @property
    def kept_share(self) -> float | None:
        """For a mask such as dropout's, the probability of a 1."""
        return (*self.arguments, 0.5)[1] if self.name.startswith("bernoulli") else None


def is_draw(op: Any) -> bool:
    return op.overloadpacket.__name__ in _FILLING and op not in COMPOSED


def _normal(mean: Any, deviation: Any = 1.0, **_: Any) -> torch.Tensor:
    given = [own for own in (mean, deviation) if isinstance(own, torch.Tensor)]
    noise = torch.empty(torch.broadcast_shapes(*(own.shape for own in given)), dtype=given[0].dtype).normal_()
    return torch.ops.circuitc.stop_gradient(noise * deviation + mean)


def _dropout(x: torch.Tensor, rate: float, train: bool | None) -> tuple[torch.Tensor, torch.Tensor]:
    kept = torch.empty_like(x).bernoulli_(1.0 if train is False else 1 - rate)
    return x * kept * (1 if train is False else 1 / (1 - rate)), kept.bool()


def _multinomial(weights: torch.Tensor, count: int, replacement: bool = False, **_: Any) -> torch.Tensor:
    if replacement and count > 1:
        raise UnsupportedError("aten.multinomial with replacement has no rule; draw one sample at a time")
    return (weights / torch.empty_like(weights).exponential_()).topk(count).indices


def _below(shape: Sequence[int], shares: torch.Tensor) -> torch.Tensor:
    return torch.rand(shape, dtype=torch.promote_types(shares.dtype, torch.float32)) < shares


# Draws that depend on tensors, as draws that do not. Each takes the same numbers from the generator.
COMPOSED: dict[Any, Callable[..., Any]] = {
    aten.bernoulli.default: lambda shares, **_: _below(shares.shape, shares).to(shares.dtype),
    aten.bernoulli_.Tensor: lambda x, shares, **_: x.copy_(_below(x.shape, shares)),
    **dict.fromkeys([aten.normal.Tensor_float, aten.normal.float_Tensor, aten.normal.Tensor_Tensor], _normal),
    aten.native_dropout.default: _dropout,
    aten.multinomial.default: _multinomial,
}


@torch.library.custom_op("circuitc::stop_gradient", mutates_args=())
def _stop_gradient(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


_GENERATOR = threading.Lock()


def drawn_again(draws: Sequence[Draw], generator: torch.Tensor | None) -> list[torch.Tensor]:
    """The results of the draws from this state of the generator, which is then put back as it was."""
    if generator is None:
        return []
    with _GENERATOR, torch.random.fork_rng(devices=[]):
        torch.set_rng_state(generator)
        return [draw() for draw in draws]


class Drawing(TorchDispatchMode):
    """Lists the draws of a plain run. With `supplied` results, it takes those in turn, padded with zeros."""

    def __init__(self, supplied: Iterator[torch.Tensor | None] | None = None) -> None:
        super().__init__()
        self.draws: list[Draw] = []
        self._supplied = supplied

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op in COMPOSED:
            with self:
                return COMPOSED[op](*args, **kwargs)
        result = op(*args, **kwargs)
        if is_draw(op):
            self.draws.append(Draw.of(op, args, kwargs))
            given = None if self._supplied is None else next(self._supplied, None)
            if given is not None:
                result.zero_()[tuple(map(slice, given.shape))] = given
        return result
