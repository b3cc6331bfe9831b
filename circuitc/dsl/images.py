"""The layers of `cc.nn` that slide a window over images of shape (..., height, width, channels)."""

import numpy as np

from circuitc.dsl import dispatch
from circuitc.dsl.convert import Operand
from circuitc.dsl.functions import asarray, einsum
from circuitc.dsl.source import names_line
from circuitc.dsl.tensor import Tensor, traced
from circuitc.ir import build
from circuitc.ir.errors import ShapeError

Pair = int | tuple[int, int]  # one number for both axes, or (rows, columns)
Padding = Pair | tuple[tuple[int, int], tuple[int, int]]


def _pair(value: Pair, name: str) -> np.ndarray:
    array = np.asarray(value)
    if array.shape not in ((), (2,)) or array.dtype.kind not in "iu" or (array < 1).any():
        raise ShapeError(
            f"the {name} is a positive integer, or one for rows and one for columns; got {value!r}"
        )
    return np.broadcast_to(array, 2)


def _margins(padding: Padding | str, span: np.ndarray) -> np.ndarray:
    """(before, after) for the rows, and for the columns."""
    if isinstance(padding, str) and padding in ("same", "valid"):
        total = span - 1 if padding == "same" else 0 * span
        return np.stack([total // 2, total - total // 2], axis=1)
    array = np.asarray(padding)
    if array.shape not in ((), (2,), (2, 2)) or array.dtype.kind not in "iu" or (array < 0).any():
        raise ShapeError(
            'the padding is "same", "valid", an integer from 0 up, one for rows and one for columns, or '
            f"((top, bottom), (left, right)); got {padding!r}"
        )
    return np.broadcast_to(array[:, None] if array.ndim == 1 else array, (2, 2))


def _windows(
    image: Tensor, size: Pair, stride: Pair, padding: Padding | str, dilation: Pair = 1, zeros: bool = True
) -> Tensor:
    """Shape (..., height, width, rows, columns, channels). The padding is zeros, or repeats the edge."""
    steps, gaps = _pair(stride, "stride"), _pair(dilation, "dilation")
    span = (_pair(size, "window's size") - 1) * gaps + 1
    margins = _margins(padding, span)
    if image.ndim < 3 or (image.shape[-3:-1] + margins.sum(1) < span).any():
        raise ShapeError(
            f"a window that spans {tuple(span.tolist())} needs an image (..., height, width, channels) that "
            f"is no smaller once it is padded; got {image.shape}"
        )
    if not zeros and (margins >= span[:, None]).any():
        raise ShapeError(f"a padding of {padding!r} leaves windows that hold nothing of the image")
    if zeros:
        image, margins = (
            dispatch.CALLS["pad"](image, [(0, 0)] * (image.ndim - 3) + [*margins, (0, 0)]),
            0 * margins,
        )
    *batch, height, width, channels = image.shape
    if (span == steps).all() and (gaps == 1).all() and not margins.any():
        (rows, columns), (down, across) = span, (height, width) // span
        tiles = image[..., : down * rows, : across * columns, :]
        return tiles.reshape(*batch, down, rows, across, columns, channels).swapaxes(-4, -3)
    pixels = np.pad(np.arange(height * width).reshape(height, width), margins, "edge")
    windows = np.lib.stride_tricks.sliding_window_view(pixels, tuple(span))
    chosen = windows[:: steps[0], :: steps[1], :: gaps[0], :: gaps[1]]
    index = build.broadcast(build.table(chosen, control=True), (*batch, *chosen.shape))
    return traced(build.gather(image.reshape(*batch, height * width, channels).node, index, len(batch)))


@names_line
def conv2d(
    image: Operand,
    kernel: Operand,
    bias: Operand | None = None,
    stride: Pair = 1,
    padding: Padding | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlate an image with a kernel.

    Parameters
    ----------
    image : array_like of shape (..., height, width, channels)
    kernel : array_like of shape (outputs, rows, columns, channels / groups)
    bias : array_like of shape (outputs,), optional
    stride, dilation : int or (rows, columns)
        The step from one window to the next, and from one entry of a window to the next.
    padding : int, (rows, columns), ((top, bottom), (left, right)), "same" or "valid"
        Zeros around the image. "same" keeps its size when the stride is 1.
    groups : int
        The channels and the outputs are cut into this many runs, and each run reads only its own.

    Returns
    -------
    Tensor of shape (..., new height, new width, outputs)

    Examples
    --------
    >>> cc.nn.conv2d(cc.zeros((8, 8, 3)), np.ones((16, 3, 3, 3)), stride=2, padding=1)
    Tensor(shape=(4, 4, 16))
    """
    image, kernel = asarray(image), asarray(kernel)
    if (
        kernel.ndim != 4
        or groups < 1
        or image.shape[-1:] != (kernel.shape[3] * groups,)
        or len(kernel) % groups
    ):
        raise ShapeError(
            "conv2d needs an image (..., height, width, channels) and a kernel (outputs, rows, columns, "
            f"channels / groups), where groups divides outputs; "
            f"got {image.shape}, {kernel.shape} and {groups}"
        )
    outputs, rows, columns, channels = kernel.shape
    windows = _windows(image, (rows, columns), stride, padding, dilation)
    places = windows.shape[:-3]
    if groups == 1:
        result = einsum("...ijc,oijc->...o", windows, kernel)
    else:
        patches = windows.reshape(*places, rows * columns, groups, channels)
        filters = kernel.reshape(groups, outputs // groups, rows * columns, channels)
        result = einsum("...pgi,gopi->...go", patches, filters).reshape(*places, outputs)
    return result if bias is None else result + bias


@names_line
def max_pool2d(image: Operand, size: Pair, stride: Pair | None = None, padding: Padding = 0) -> Tensor:
    """The largest entry of each window, channel by channel. Entries that tie share the gradient.

    Parameters
    ----------
    image : array_like of shape (..., height, width, channels)
    size : int or (rows, columns)
    stride : int or (rows, columns), optional
        By default the size.
    padding : int, (rows, columns) or ((top, bottom), (left, right))
        It never wins.

    Returns
    -------
    Tensor of shape (..., new height, new width, channels)

    Examples
    --------
    >>> cc.nn.max_pool2d(cc.zeros((8, 8, 3)), 2)
    Tensor(shape=(4, 4, 3))
    """
    return _windows(asarray(image), size, size if stride is None else stride, padding, zeros=False).max(
        (-3, -2)
    )


@names_line
def avg_pool2d(image: Operand, size: Pair, stride: Pair | None = None, padding: Padding = 0) -> Tensor:
    """The mean of each window, channel by channel.

    Parameters
    ----------
    image : array_like of shape (..., height, width, channels)
    size : int or (rows, columns)
    stride : int or (rows, columns), optional
        By default the size.
    padding : int, (rows, columns) or ((top, bottom), (left, right))
        Zeros, which count in the mean.

    Returns
    -------
    Tensor of shape (..., new height, new width, channels)

    Examples
    --------
    >>> cc.nn.avg_pool2d(cc.zeros((8, 8, 3)), 2)
    Tensor(shape=(4, 4, 3))
    """
    return _windows(asarray(image), size, size if stride is None else stride, padding).mean((-3, -2))
