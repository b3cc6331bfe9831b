"""Images keep their channels last, where convolution wants them, behind PyTorch's order of axes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from circuitc.dsl.tensor import Tensor

_FIRST, _LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def permuted(x: Tensor, order: Sequence[int]) -> Tensor:
    """`x.transpose(order)`, merged with a transposition that made `x`."""
    if x.node.op != "transpose":
        return x.transpose(order)
    return type(x)(x.node.operands[0]).transpose([x.node.attrs[axis] for axis in order])


def moved_last(x: Tensor, axis: int) -> Tensor:
    return permuted(x, [*(own for own in range(x.ndim) if own != axis % x.ndim), axis % x.ndim])


def last_as_channels(x: Tensor) -> Tensor:
    """The inverse of `moved_last(x, 1)`."""
    return permuted(x, [0, x.ndim - 1, *range(1, x.ndim - 1)])


def key_along(x: Tensor, axis: int, entry: Any) -> tuple[Any, ...]:
    """The key that indexes one axis of `x` by `entry`."""
    return (*[slice(None)] * (axis % x.ndim), entry)


def channels_last(x: Tensor) -> Tensor:
    return permuted(x.reshape((1,) * (4 - x.ndim) + x.shape), _LAST)


def channels_first(x: Tensor) -> Tensor:
    return permuted(x, _FIRST)


def has_channels_last(x: Any) -> bool:
    return isinstance(x, Tensor) and x.node.op == "transpose" and x.node.attrs == _FIRST


def in_any_layout(rule: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """An element-wise rule, which works on the channels-last form of its operands if one of them has it."""

    @functools.wraps(rule)
    def apply(*operands: Any, **keywords: Any) -> Tensor:
        traced = [operand for operand in (*operands, *keywords.values()) if isinstance(operand, Tensor)]
        if not any(map(has_channels_last, traced)) or any(operand.ndim > 4 for operand in traced):
            return rule(*operands, **keywords)

        def turned(operand: Any) -> Any:
            return channels_last(operand) if isinstance(operand, Tensor) else operand

        return channels_first(rule(*map(turned, operands), **{k: turned(v) for k, v in keywords.items()}))

    return apply
