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
from circuitc.dsl.convert import kind_of
from circuitc.dsl.tensor import Tensor, traced
from circuitc.ir import build
from circuitc.pytorch import images, layers, scattering, tensors
from circuitc.pytorch.layouts import in_any_layout, key_along, permuted
from circuitc.pytorch.tape import mapped

Rule = Callable[..., Any]

_NARROW_INTEGERS = (torch.uint8, torch.int8, torch.int16)
_BITS = 2 ** np.arange(63)


def with_type(value: Tensor, dtype: torch.dtype) -> Tensor:
    """A result as PyTorch stores it: an integer loses its fraction, and a narrow one wraps around."""
    if tensors.kind_of(dtype) == "i" and kind_of(value) == "f":
        value = value.astype(int)
    if dtype in _NARROW_INTEGERS and value.dtype != bool:
        limits = torch.iinfo(dtype)
        value = (value - limits.min) % 2**limits.bits + limits.min
    return tensors.as_kind(value, dtype)


def _numpy(name: str) -> Rule:
    return lambda *operands, **keywords: dispatch.apply(name, operands, keywords)


def _where(condition: Tensor, chosen: Any, otherwise: Any) -> Tensor:
    return cc.where(condition, chosen, otherwise)


def _scaled(value: Any, factor: Any) -> Any:
    return value if factor == 1 else factor * value


def _divide(x: Tensor, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode != "trunc":
        return x // y if rounding_mode else x / y
    if kind_of(x) != "f" and kind_of(y) != "f":
        return _where((x < 0) ^ (y < 0), -(abs(x) // abs(y)), abs(x) // abs(y))
    # A product with the reciprocal can fall just short of a whole number.
    operands: Sequence[Any] = np.broadcast_arrays(x, cc.asarray(y))
    quotient = build.gate("div", *(own.astype(float).node for own in operands))
    return _numpy("trunc")(traced(quotient))


def _bitwise(logical: Callable[[Any, Any], Any]) -> Rule:
    def rule(x: Tensor, y: Any) -> Tensor:
        if all(kind_of(own) == "b" for own in (x, y)):
            return logical(x, y)
        x, y = ((own if isinstance(own, Tensor) else cc.asindex(int(own))).astype(int) for own in (x, y))
        negative = logical(x < 0, y < 0)
        bits = logical(*(own[..., None] // _BITS % 2 == 1 for own in (x, y))) ^ negative[..., None]
        total = (bits.astype(int) * _BITS).sum(-1)
        return _where(negative, -1 - total, total)

    return rule


def _sharing_ties(name: str) -> Rule:
    """Operands that tie get half of the gradient each."""

    def rule(x: Tensor, y: Tensor) -> Tensor:
        chosen = _numpy(name)(x, y)
        return chosen if kind_of(chosen) != "f" else _where(x == y, x / 2 + y / 2, chosen)

    return rule


def _hardtanh(x: Tensor, low: float = -1, high: float = 1) -> Tensor:
    """Unlike `clamp`, it has no slope at its bounds."""
    return _clamp(x, low, high) if x.node.control else cc.minimum(high, cc.maximum(low, x))


def _hardsigmoid(x: Tensor) -> Tensor:
    return _hardtanh(x + 3, 0, 6) / 6


def _hardswish(x: Tensor) -> Tensor:
    return x * _hardsigmoid(x)


def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "none":
        return nn.gelu(x)
    return x * (1 + cc.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else _where(x < min, min, x) if x.node.control else cc.maximum(x, min)
    return x if max is None else _where(x > max, max, x) if x.node.control else cc.minimum(x, max)


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return _scaled(_where(x > 0, x, alpha * _numpy("expm1")(_scaled(x, input_scale))), scale)


_AS_IN_NUMPY = ["exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "logaddexp", "sqrt", "reciprocal"]
_AS_IN_NUMPY += [
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "hypot",
    "erfc",
    "sign",
    "floor",
    "ceil",
    "trunc",
]
_AS_IN_NUMPY += ["fmod", "isnan", "isinf", "logical_and", "logical_or", "logical_xor", "logical_not"]

_ELEMENTWISE: dict[str, Rule] = {
    "add": lambda x, y, alpha=1: x + _scaled(y, alpha),
    "sub": lambda x, y, alpha=1: x - _scaled(y, alpha),
    "div": _divide,
    "remainder": operator.mod,
    **{name: getattr(operator, name) for name in ("mul", "pow", "neg", "eq", "ne", "lt", "le", "gt", "ge")},
    "floor_divide": operator.floordiv,
    "rsub": lambda x, y, alpha=1: y - _scaled(x, alpha),
    "bitwise_and": _bitwise(operator.and_),
    "bitwise_or": _bitwise(operator.or_),
    "bitwise_xor": _bitwise(operator.xor),
    "bitwise_not": lambda x: ~x if x.dtype == bool else -1 - x,
    "maximum": _sharing_ties("maximum"),
    "minimum": _sharing_ties("minimum"),
    "masked_fill": lambda x, mask, value: _where(mask, value, x),
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "hardsigmoid": _hardsigmoid,
    "hardswish": _hardswish,
    "silu": lambda x: x * nn.sigmoid(x),
    "lgamma": _numpy("gammaln"),
    "where": _where,
    "clamp": _clamp,
    "hardtanh": _hardtanh,
    "relu": nn.relu,
    "leaky_relu": lambda x, slope=0.01: slope * x + (1 - slope) * nn.relu(x),
    "elu": _elu,
    "gelu": _gelu,
    "sigmoid": nn.sigmoid,
    "erf": cc.erf,
    "rsqrt": cc.rsqrt,
    "abs": abs,
    "round": lambda x, decimals=0: _numpy("round")(x, decimals),
    "atan2": _numpy("arctan2"),
    **{f"a{name}": _numpy(f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: _numpy(name) for name in _AS_IN_NUMPY},
    "stop_gradient": layers.stop_gradient,
    "overwritten": layers.overwritten,
}


def _slice(
    x: Tensor, axis: int = 0, start: int | None = None, stop: int | None = None, step: int = 1
) -> Tensor:
    return x[key_along(x, axis, slice(start, stop, step))]


def _slice_scatter(
    x: Tensor, new: Tensor, axis: int = 0, start: int | None = None, stop: int | None = None, step: int = 1
) -> Tensor:
    return x.at[key_along(x, axis, slice(start, stop, step))].set(new)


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


def _in_pieces(x: Tensor, size: int, axis: int = 0) -> list[Tensor]:
    return [_slice(x, axis, start, start + size) for start in range(0, max(x.shape[axis], 1), size)]


def _swapped(x: Tensor, first: int, second: int) -> Tensor:
    order = list(range(x.ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return permuted(x, order)


_MOVEMENT: dict[str, Rule] = {
    **dict.fromkeys(["clone", "alias", "detach", "_to_copy", "lift_fresh", "lift_fresh_copy"], lambda x: x),
    "reshape": lambda x, shape: x.reshape(list(shape)),
    "t": lambda x: permuted(x, range(x.ndim)[::-1]),
    "transpose": _swapped,
    "unbind": lambda x, axis=0: [x[key_along(x, axis, position)] for position in range(x.shape[axis])],
    **dict.fromkeys(["split", "unsafe_split"], _in_pieces),
    "stack": lambda values, axis=0: cc.stack(values, axis),
    "fill": lambda x, value: cc.broadcast_to(cc.asindex(value) if isinstance(value, int) else value, x.shape),
    "zero": lambda x: cc.broadcast_to(cc.asindex(0) if x.node.control else 0, x.shape),
    "roll": lambda x, shifts, axes=(): _numpy("roll")(x, tuple(shifts), tuple(axes) or None),
    "permute": lambda x, order: permuted(x, [axis % x.ndim for axis in order]),
    "expand": _expand,
    "squeeze": _squeeze,
    "unsqueeze": _numpy("expand_dims"),
    "slice": _slice,
    "select": lambda x, axis, position: x[key_along(x, axis, position)],
    "slice_scatter": _slice_scatter,
    "select_scatter": lambda x, new, axis, position: x.at[key_along(x, axis, position)].set(new),
    "split_with_sizes": _split,
    "cat": _concatenate,
    "copy": lambda x, new, *_: cc.broadcast_to(new, x.shape),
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
        if dim is None:
            return value
        if kind_of(x) == "f" and x.ndim:
            first = images.first_maximum(x if name == "max" else -x, dim % x.ndim).reshape(value.shape)
            value = first if name == "max" else -first
        return [value, _reduction(f"arg{name}")(x, dim, keepdim)]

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


def _deviation(*arguments: Any, **keywords: Any) -> Tensor:
    variance = _variance(*arguments, **keywords)
    return _where(variance == 0, 0, cc.sqrt(variance))


def _with_mean(spread: Rule) -> Rule:
    def rule(x: Tensor, dim: Sequence[int] | None = None, **options: Any) -> list[Tensor]:
        return [spread(x, dim, **options), _reduction("mean")(x, dim, options.get("keepdim", False))]

    return rule


def _of_scalars_too(rule: Rule) -> Rule:
    """PyTorch lets a scalar stand for a vector of one entry, which has an axis 0."""

    def lenient(x: Tensor, *arguments: Any, **keywords: Any) -> Any:
        if x.ndim:
            return rule(x, *arguments, **keywords)
        result = rule(*mapped([x, *arguments], Tensor, np.atleast_1d), **keywords)
        shape = arguments[1].shape if rule is scattering.RULES["gather"] else ()
        return mapped(result, Tensor, lambda own: own.reshape(shape))

    return lenient


def _distances(x: Tensor, y: Tensor, order: float = 2, *_: Any) -> Tensor:
    return _norm(x[..., :, None, :] - y[..., None, :, :], order, [-1])


RULES: dict[str, Rule] = {
    **{name: in_any_layout(rule) for name, rule in _ELEMENTWISE.items()},
    **_MOVEMENT,
    **{name: _reduction(name) for name in ("sum", "mean", "prod", "any", "all", "argmax", "argmin")},
    "amax": _reduction("max"),
    "amin": _reduction("min"),
    "max": _extreme("max"),
    "min": _extreme("min"),
    "var": _variance,
    "std": _deviation,
    "var_mean": _with_mean(_variance),
    "std_mean": _with_mean(_deviation),
    "cumprod": _numpy("cumprod"),
    "logsumexp": lambda x, dim, keepdim=False: cc.logsumexp(x, tuple(dim) or None, keepdim),
    "log_sigmoid_forward": lambda x: [-nn.softplus(-x)],
    "linalg_vector_norm": _norm,
    "cumsum": _numpy("cumsum"),
    "mm": operator.matmul,
    "bmm": operator.matmul,
    "addmm": lambda x, a, b, beta=1, alpha=1: _scaled(a @ b, alpha) + _scaled(x, beta),
    "embedding": layers.embedding,
    "native_layer_norm": lambda *arguments: [layers.layer_norm(*arguments)],
    "native_group_norm": layers.group_norm,
    "batch_norm": layers.batch_norm,
    "_softmax": layers.softmax,
    "_safe_softmax": layers.safe_softmax,
    "_log_softmax": layers.log_softmax,
    "_scaled_dot_product_flash_attention_for_cpu": layers.attention,
    **dict.fromkeys(["nll_loss_forward", "nll_loss2d_forward"], layers.negative_log_likelihood),
    "binary_cross_entropy": layers.binary_cross_entropy,
    **dict.fromkeys(["_cdist_forward", "_euclidean_dist"], _distances),
    **images.RULES,
    **scattering.RULES,
}
_ALONG_AN_AXIS = ["cumsum", "cumprod", "logsumexp", "_softmax", "_log_softmax", "sort", "topk", "gather"]
_ALONG_AN_AXIS += ["index_select", "index_add", "scatter", "scatter_add", "scatter_reduce"]
RULES |= {name: _of_scalars_too(RULES[name]) for name in _ALONG_AN_AXIS}
