"""Random numbers that a loss draws. They are inputs of a step, and PyTorch draws them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from circuitc.ir.errors import UnsupportedError

aten = torch.ops.aten

# Of a tensor that these are given, only the layout counts.
_FILLING = {f"{name}_" for name in ("bernoulli", "normal", "uniform", "random", "exponential", "cauchy")}
_FILLING |= {"geometric_", "log_normal_", "randperm", "bernoulli", "normal"}
_FILLING |= {name + suffix for name in ("rand", "randn", "randint") for suffix in ("", "_like")}
# How many numbers these take from the generator depends on their tensors, which must therefore be fixed.
WITH_PARAMETERS = {"_sample_dirichlet", "_standard_gamma", "poisson", "binomial"}


class Blank(NamedTuple):
    """The layout of a tensor. Its strides decide the order in which it is filled."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    def tensor(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype)


class Parameters(NamedTuple):
    """A tensor that describes a distribution."""

    entries: Any  # in nested lists
    dtype: torch.dtype

    def tensor(self) -> torch.Tensor:
        return torch.tensor(self.entries, dtype=self.dtype)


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
                f"{op} has a torch.Generator of its own; leave out generator=, and use torch.manual_seed"
            )
        name = op.overloadpacket.__name__

        def described(own: Any) -> Any:
            if not isinstance(own, torch.Tensor):
                return tuple(own) if isinstance(own, list) else own
            if name in WITH_PARAMETERS:
                return Parameters(own.tolist(), own.dtype)
            return Blank(tuple(own.shape), own.stride(), own.dtype)

        kept = {key: own for key, own in keywords.items() if key not in ("generator", "device", "layout")}
        return cls(name, op._overloadname, tuple(map(described, arguments)), tuple(kept.items()))

    def __call__(self) -> torch.Tensor:
        arguments = [own.tensor() if isinstance(own, Blank | Parameters) else own for own in self.arguments]
        return getattr(getattr(aten, self.name), self.overload)(*arguments, **dict(self.keywords))

    @property
    def kept_share(self) -> float | None:
        """For a mask such as dropout's, the probability of a 1."""
        return (*self.arguments, 0.5)[1] if self.name.startswith("bernoulli") else None


def is_draw(op: Any) -> bool:
    name = op.overloadpacket.__name__
    return (name in _FILLING or name in WITH_PARAMETERS) and op not in COMPOSED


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
        self._taken: dict[bytes, torch.Tensor | None] = {}  # by the generator's state after the draw

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op in COMPOSED:
            with self:
                return COMPOSED[op](*args, **kwargs)
        result = op(*args, **kwargs)
        if is_draw(op):
            self.draws.append(Draw.of(op, args, kwargs))
            given = None if self._supplied is None else self._next_of(self._supplied)
            if given is not None:
                result.zero_()[tuple(map(slice, given.shape))] = given
        return result

    def _next_of(self, supplied: Iterator[torch.Tensor | None]) -> torch.Tensor | None:
        """`checkpoint` winds the generator back, and must then get the same results again."""
        state = torch.get_rng_state().numpy().tobytes()
        if state not in self._taken:
            self._taken[state] = next(supplied, None)
        return self._taken[state]
