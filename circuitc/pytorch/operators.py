"""One rule for each of PyTorch's core ATen operators, by name. Most are a NumPy call on traced values."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from circuitc import nn
from circuitc.dsl import dispatch
from circuitc.dsl import functions as cc
from circuitc.dsl.tensor import Tensor
from circuitc.pytorch import layers
from circuitc.pytorch.layouts import in_any_layout, permuted

Rule = Callable[..., Any]

# Their decompositions would hide a mask or a wide product, or need indices that depend on values.
KEPT_WHOLE = [
    getattr(torch.ops.aten, name).default
    for name in ("scaled_dot_product_attention", "linear", "layer_norm", "cross_entropy_loss", "max_pool2d")
]


def _numpy(name: str) -> Rule:
    return lambda *operands, **keywords: dispatch.apply(name, operands, keywords)


def _where(condition: Tensor, chosen: Any, otherwise: Any) -> Tensor:
    return cc.where(condition, chosen, otherwise)


def _scaled(value: Any, factor: Any) -> Any:
    return value if factor == 1 else factor * value


def _divide(x: Tensor, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "trunc":
        return _numpy("trunc")(x / y)
    return x // y if rounding_mode else x / y


def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "none":
        return nn.gelu(x)
    return x * (1 + cc.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else _where(x < min, min, x) if x.node.control else cc.maximum(x, min)
    return x if max is None else _where(x > max, max, x) if x.node.control else cc.minimum(x, max)


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return _scaled(_where(x > 0, x, alpha * _numpy("expm1")(_scaled(x, input_scale))), scale)


_ELEMENTWISE: dict[str, Rule] = {
    "add": lambda x, y, alpha=1: x + _scaled(y, alpha),
    "sub": lambda x, y, alpha=1: x - _scaled(y, alpha),
    "div": _divide,
    "remainder": operator.mod,
    **{name: getattr(operator, name) for name in ("mul", "pow", "neg", "eq", "ne", "lt", "le", "gt", "ge")},
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "where": _where,
    "clamp": _clamp,
    "hardtanh": lambda x, low=-1, high=1: _clamp(x, low, high),
    "relu": nn.relu,
    "leaky_relu": lambda x, slope=0.01: slope * x + (1 - slope) * nn.relu(x),
    "elu": _elu,
    "gelu": _gelu,
    "sigmoid": nn.sigmoid,
    "erf": cc.erf,
    "rsqrt": cc.rsqrt,
    "abs": abs,
    "round": _numpy("rint"),
    "atan2": _numpy("arctan2"),
    **{f"a{name}": _numpy(f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{
        name: _numpy(name)
        for name in (
            *("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "reciprocal", "sin", "cos", "tan"),
            *("sinh", "cosh", "tanh", "sign", "floor", "ceil", "trunc", "fmod", "maximum", "minimum"),
            *("isnan", "isinf", "logical_and", "logical_or", "logical_xor", "logical_not"),
        )
    },
    "stop_gradient": layers.stop_gradient,
    "dropout": layers.dropout,
}


def _slice(
    x: Tensor, axis: int = 0, start: int | None = None, stop: int | None = None, step: int = 1
) -> Tensor:
    return x[_key(x, axis, slice(start, stop, step))]


def _key(x: Tensor, axis: int, entry: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (axis % x.ndim), entry)


def _slice_scatter(
    x: Tensor, new: Tensor, axis: int = 0, start: int | None = None, stop: int | None = None, step: int = 1
) -> Tensor:
    return x.at[_key(x, axis, slice(start, stop, step))].set(new)


def _entries(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _index_put(x: Tensor, indices: Sequence[Tensor | None], new: Tensor, accumulate: bool = False) -> Tensor:
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype == bool and new.size == 1:
        spread = mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))
        return _where(spread, x + new.reshape(()) if accumulate else new.reshape(()), x)
    return x.at[_entries(indices)].add(new) if accumulate else x.at[_entries(indices)].set(new)


def _gather(x: Tensor, axis: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    reached = tuple(slice(None if own == axis % x.ndim else size) for own, size in enumerate(index.shape))
    return _numpy("take_along_axis")(x[reached], index, axis)


def _expand(x: Tensor, shape: Sequence[int], implicit: bool = False) -> Tensor:
    old = (1,) * (len(shape) - x.ndim) + x.shape
    return cc.broadcast_to(x, [own if size == -1 else size for own, size in zip(old, shape)])


def _squeeze(x: Tensor, axes: int | Sequence[int] | None = None) -> Tensor:
    chosen = range(x.ndim) if axes is None else np.atleast_1d(axes) % max(x.ndim, 1)
    return x.reshape([size for axis, size in enumerate(x.shape) if size != 1 or axis not in chosen])


def _concatenate(values: Sequence[Tensor], axis: int = 0) -> Tensor:
    return cc.concatenate([value for value in values if value.shape != (0,)] or values, axis)


def _pad(x: Tensor, margins: Sequence[int], value: float = 0) -> Tensor:
    pairs = np.reshape([*margins, *[0] * (2 * x.ndim - len(margins))], (-1, 2))[::-1]
    cut = np.maximum(-pairs, 0)
    x = x[tuple(slice(before, size - after) for (before, after), size in zip(cut, x.shape))]
    return _numpy("pad")(x, np.maximum(pairs, 0), constant_values=value)


def _split(x: Tensor, sizes: Sequence[int], axis: int = 0) -> list[Tensor]:
    ends = np.cumsum(sizes).tolist()
    return [_slice(x, axis, end - size, end) for end, size in zip(ends, sizes)]


_MOVEMENT: dict[str, Rule] = {
    **dict.fromkeys(["clone", "alias", "_to_copy", "lift_fresh_copy"], lambda x: x),
    **dict.fromkeys(["view", "_unsafe_view"], lambda x, shape: x.reshape(list(shape))),
    "permute": lambda x, order: permuted(x, [axis % x.ndim for axis in order]),
    "expand": _expand,
    "squeeze": _squeeze,
    "unsqueeze": _numpy("expand_dims"),
    "slice": _slice,
    "select": lambda x, axis, position: x[_key(x, axis, position)],
    "slice_scatter": _slice_scatter,
    "select_scatter": lambda x, new, axis, position: x.at[_key(x, axis, position)].set(new),
    "split_with_sizes": _split,
    "cat": _concatenate,
    "copy": lambda x, new, *_: cc.broadcast_to(new, x.shape),
    "full_like": lambda x, value: cc.broadcast_to(
        cc.asindex(value) if isinstance(value, int) else value, x.shape
    ),
    "index": lambda x, indices: x[_entries(indices)],
    "index_put": _index_put,
    "index_select": lambda x, axis, index: cc.gather(x, index, axis),
    "gather": _gather,
    "repeat": _numpy("tile"),
    "flip": _numpy("flip"),
    "diagonal": _numpy("diagonal"),
    "constant_pad_nd": _pad,
}


def _reduction(name: str) -> Rule:
    def rule(x: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
        axes = dim if isinstance(dim, int) else tuple(dim) if dim else None
        return _numpy(name)(x, axis=axes if x.ndim else None, keepdims=keepdim)

    return rule


def _extreme(name: str) -> Rule:
    def rule(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        value = _reduction(name)(x, dim, keepdim)
        return value if dim is None else [value, _reduction(f"arg{name}")(x, dim, keepdim)]

    return rule


def _variance(
    x: Tensor, dim: Sequence[int] | None = None, correction: float | None = None, keepdim: bool = False
) -> Tensor:
    axes = tuple(dim) if dim else None
    return _numpy("var")(x, axis=axes, ddof=1 if correction is None else correction, keepdims=keepdim)


def _norm(x: Tensor, order: float = 2, dim: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    if math.isinf(order) or order == 0:
        name, sizes = ("sum", x != 0) if order == 0 else ("max" if order > 0 else "min", abs(x))
        return _reduction(name)(sizes, dim, keepdim)
    total = _reduction("sum")((x if order == 2 else abs(x)) ** order, dim, keepdim)
    return _where(total > 0, total ** (1 / order), 0) if order > 1 else total ** (1 / order)


def _max_pool_with_indices(*arguments: Any) -> list[Tensor]:
    return [layers.max_pool2d(*arguments)]


RULES: dict[str, Rule] = {
    **{name: in_any_layout(rule) for name, rule in _ELEMENTWISE.items()},
    **_MOVEMENT,
    **{name: _reduction(name) for name in ("sum", "mean", "prod", "any", "argmax", "argmin")},
    "amax": _reduction("max"),
    "amin": _reduction("min"),
    "max": _extreme("max"),
    "min": _extreme("min"),
    "var": _variance,
    "linalg_vector_norm": _norm,
    "cumsum": _numpy("cumsum"),
    "mm": operator.matmul,
    "bmm": operator.matmul,
    "addmm": lambda x, a, b, beta=1, alpha=1: _scaled(a @ b, alpha) + _scaled(x, beta),
    "linear": layers.linear,
    "embedding": layers.embedding,
    "convolution": layers.convolution,
    "max_pool2d": layers.max_pool2d,
    "max_pool2d_with_indices": _max_pool_with_indices,
    "avg_pool2d": layers.avg_pool2d,
    "_adaptive_avg_pool2d": layers.adaptive_avg_pool2d,
    "layer_norm": layers.layer_norm,
    "native_layer_norm": lambda *arguments: [layers.layer_norm(*arguments)],
    "native_group_norm": layers.group_norm,
    "_native_batch_norm_legit": layers.batch_norm,
    "_native_batch_norm_legit_functional": layers.batch_norm,
    "_native_batch_norm_legit_no_training": layers.batch_norm_in_eval,
    "native_dropout": lambda *arguments: [in_any_layout(layers.dropout)(*arguments)],
    "bernoulli": layers.bernoulli,
    "_softmax": layers.softmax,
    "_log_softmax": lambda x, axis, *_: nn.log_softmax(x, axis),
    "scaled_dot_product_attention": layers.attention,
    "cross_entropy_loss": layers.cross_entropy,
}
