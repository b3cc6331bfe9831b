"""The rules for convolution, pooling and resampling, in one, two or three dimensions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from circuitc import nn
from circuitc.dsl.functions import concatenate, einsum, gather, maximum
from circuitc.dsl.tensor import Tensor, traced
from circuitc.ir import build
from circuitc.pytorch.layouts import channels_first, channels_last, last_as_channels, moved_last


def _each(values: Sequence[int] | int, rank: int) -> list[int]:
    return np.broadcast_to(values, rank).tolist()


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    rank = weight.ndim - 2
    stride, padding, dilation, extra = (
        _each(own, rank) for own in (stride, padding, dilation, output_padding)
    )
    if transposed:
        result = _spread(x, weight, stride, padding, dilation, extra, groups)
        return last_as_channels(result if bias is None else result + bias)
    if rank == 1:
        flat = x[:, :, None], weight[:, :, None], bias, [1, *stride], [0, *padding], [1, *dilation]
        return convolution(*flat, False, [0], groups)[:, :, 0]
    if rank == 3:  # each slice of the kernel's depth is more channels of a plane
        padded = np.pad(x, [(0, 0), (0, 0), (padding[0], padding[0]), (0, 0), (0, 0)])
        starts = np.arange(0, padded.shape[2] - dilation[0] * (weight.shape[2] - 1), stride[0])
        slabs = gather(padded, starts[:, None] + dilation[0] * np.arange(weight.shape[2]), 2)
        planes = slabs.transpose(0, 2, 1, 3, 4, 5).reshape(len(x) * len(starts), -1, *x.shape[3:])
        kernel = weight.reshape(len(weight), -1, *weight.shape[3:])
        result = convolution(planes, kernel, bias, stride[1:], padding[1:], dilation[1:], False, [0], groups)
        return result.reshape(len(x), len(starts), *result.shape[1:]).transpose(0, 2, 1, 3, 4)
    moves, margins, gaps = ((own[0], own[1]) for own in (stride, padding, dilation))
    return channels_first(
        nn.conv2d(channels_last(x), channels_last(weight), bias, moves, margins, gaps, groups)
    )


def _spread(
    x: Tensor,
    weight: Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    extra: list[int],
    groups: int,
) -> Tensor:
    """A transposed convolution, with its channels last: each pixel adds a patch to the result."""
    sizes, window = x.shape[2:], weight.shape[2:]
    pixels = moved_last(x, 1).reshape(len(x), math.prod(sizes), groups, -1)
    kernel = weight.reshape(groups, pixels.shape[-1], weight.shape[1], -1).transpose(0, 1, 3, 2)
    patches = einsum("bpgi,giko->bpkgo", pixels, kernel).reshape(len(x), pixels.shape[1], kernel.shape[2], -1)
    starts, offsets = (np.indices(own).reshape(len(sizes), -1) for own in (sizes, window))
    places = [
        start[:, None] * move + offset * gap
        for start, offset, move, gap in zip(starts, offsets, stride, dilation)
    ]
    whole = [int(own.max()) + 1 + more for own, more in zip(places, extra)]
    index = build.broadcast(build.table(np.ravel_multi_index(places, whole), control=True), patches.shape[:3])
    result = traced(build.scatter(patches.node, index, math.prod(whole), 1)).reshape(len(x), *whole, -1)
    return result[(slice(None), *(slice(margin, size - margin) for margin, size in zip(padding, whole)))]


def first_maximum(x: Tensor, axis: int) -> Tensor:
    """Of entries that tie, the first gets the whole gradient, as it does from `maximum`."""
    before = (slice(None),) * axis
    while x.shape[axis] > 1:
        half = x.shape[axis] // 2
        pairs = x[(*before, slice(2 * half))].reshape(*x.shape[:axis], half, 2, *x.shape[axis + 1 :])
        winners = maximum(pairs[(*before, slice(None), 0)], pairs[(*before, slice(None), 1)])
        x = concatenate([winners, x[(*before, slice(-1, None))]], axis) if x.shape[axis] % 2 else winners
    return x[(*before, 0)]


def _by_axis(x: Tensor, rank: int, along: Callable[[Tensor, int, int], Tensor]) -> Tensor:
    """`along(x, axis, n)` for the n-th of the last `rank` axes, from the last one back."""
    is_image = rank == 2 and x.ndim == 4
    x, first = (channels_last(x), 1) if is_image else (x, x.ndim - rank)
    for number in reversed(range(rank)):
        x = along(x, first + number, number)
    return channels_first(x) if is_image else x


def _largest_in(x: Tensor, axis: int, windows: np.ndarray) -> Tensor:
    if np.array_equal(windows.reshape(-1), np.arange(x.shape[axis])):
        return first_maximum(x.reshape(*x.shape[:axis], *windows.shape, *x.shape[axis + 1 :]), axis + 1)
    return first_maximum(gather(x, windows, axis), axis + 1)


def max_pool(
    rank: int,
    x: Tensor,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> list[Tensor]:
    def along(x: Tensor, axis: int, number: int) -> Tensor:
        width, move, margin, gap = (
            _each(own, rank)[number] for own in (size, stride or size, padding, dilation)
        )
        length, room = x.shape[axis], x.shape[axis] + 2 * margin - gap * (width - 1) - 1
        starts = np.arange((room + (move - 1) * ceil_mode) // move + 1) * move - margin
        starts = starts[starts < length, None]
        # A place in the padding repeats the window's nearest entry.
        steps = np.clip(np.arange(width), -(starts // gap), (length - 1 - starts) // gap)
        return _largest_in(x, axis, starts + gap * steps)

    return [_by_axis(x, rank, along)]


def adaptive_max_pool(rank: int, x: Tensor, size: Sequence[int]) -> list[Tensor]:
    def along(x: Tensor, axis: int, number: int) -> Tensor:
        old, bins = x.shape[axis], np.arange(size[number])[:, None]
        starts, stops = bins * old // len(bins), -(-(bins + 1) * old // len(bins))
        return _largest_in(x, axis, np.minimum(starts + np.arange((stops - starts).max()), stops - 1))

    return [_by_axis(x, rank, along)]


def resampled(name: str, rank: int, x: Tensor, *options: Any, **keywords: Any) -> Tensor:
    """An operator that averages along each axis by itself. PyTorch gives the weights, from unit vectors."""
    sizes, op = x.shape[-rank:], getattr(torch.ops.aten, name)

    def along(x: Tensor, axis: int, number: int) -> Tensor:
        length, others = sizes[number], [1] * (rank - 1)
        units = torch.eye(length, dtype=torch.float64).reshape(
            1, length, *others[:number], length, *others[number:]
        )
        images = op(units.expand(1, length, *sizes), *options, **keywords)[0]
        weights = (
            images.movedim(1 + number, 1).reshape(length, images.shape[1 + number], -1)[..., 0].numpy().T
        )
        weights = weights / weights[0].sum() if number else weights
        if ((weights == 1).sum(1) == 1).all() and np.count_nonzero(weights) == len(weights):
            return gather(x, weights.argmax(1), axis)
        labels = "abcdefg"[: x.ndim]
        return einsum(f"{labels},z{labels[axis]}->{labels.replace(labels[axis], 'z')}", x, weights)

    return _by_axis(x, rank, along)


def avg_pool2d(
    x: Tensor,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Tensor:
    if ceil_mode or divisor or not counts_padding or x.ndim != 4:
        return resampled("avg_pool2d", 2, x, size, stride, padding, ceil_mode, counts_padding, divisor)
    geometry = [(own[0], own[-1]) for own in (size, stride or size, padding)]
    return channels_first(nn.avg_pool2d(channels_last(x), *geometry))


_RESAMPLING = ["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"]
_RESAMPLING += [
    "_upsample_bilinear2d_aa",
    "_upsample_bicubic2d_aa",
    "_adaptive_avg_pool2d",
    "_adaptive_avg_pool3d",
]
_RESAMPLING += [
    f"{name}{rank}d"
    for name in ("upsample_nearest", "_upsample_nearest_exact", "reflection_pad", "replication_pad")
    for rank in (1, 2, 3)
]

RULES: dict[str, Callable[..., Any]] = {
    "convolution": convolution,
    "avg_pool2d": avg_pool2d,
    **{f"max_pool{rank}d_with_indices": functools.partial(max_pool, rank) for rank in (2, 3)},
    **{f"adaptive_max_pool{rank}d": functools.partial(adaptive_max_pool, rank) for rank in (2, 3)},
    **{
        name: functools.partial(resampled, name, int(name.removesuffix("_aa")[-2]))
        for name in [*_RESAMPLING, "avg_pool3d"]
    },
}
