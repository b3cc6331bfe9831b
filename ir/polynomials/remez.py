"""Minimax polynomials by Remez's exchange. Nothing here is trusted: `proof` bounds whatever comes out."""

import itertools
from collections.abc import Callable

import numpy as np

Weight = Callable[[np.ndarray], np.ndarray]

_ROUNDS = 12
_POINTS_PER_DEGREE = 32


def minimax(
    expansion: np.ndarray, degree: int, parity: int | None = None, weight: Weight | None = None
) -> tuple[np.ndarray, float]:
    """The best Chebyshev coefficients for a long Chebyshev `expansion`, and their error on a grid.

    Only the terms past `degree` are fitted, so float64 is enough however small the error is. With a
    `parity`, those terms all have it.
    """
    points = 1 << max(_POINTS_PER_DEGREE * (degree + 2), len(expansion)).bit_length()
    head = np.pad(expansion[: degree + 1], (0, max(degree + 1 - len(expansion), 0)))
    tail = np.where(np.arange(len(expansion)) > degree, expansion, 0)
    basis = np.arange(degree + 1) if parity is None else np.arange(parity, degree + 1, 2)
    # With a parity, half of the range says everything. An odd function's error is 0 at its middle.
    used = points + 1 if parity is None else points // 2 + 1 - parity
    angles = np.arange(used) * (np.pi / points)
    weights = np.ones(used) if weight is None else weight(np.cos(angles))

    def on_grid(coefficients: np.ndarray) -> np.ndarray:
        return np.fft.rfft(coefficients, 2 * points).real[:used]

    target, best = on_grid(tail), np.zeros(degree + 1)
    least = float(np.abs(weights * target).max())
    following = len(basis) if parity is None else parity + 2 * len(basis)
    if not len(basis) or not 0 < least < np.inf:
        return head, least
    reference = np.minimum(np.arange(len(basis) + 1) * points // following, used - 1)
    for _ in range(_ROUNDS):
        signs = (-1.0) ** np.arange(len(reference)) / weights[reference]
        system = np.column_stack([np.cos(np.outer(angles[reference], basis)), signs])
        *solution, level = np.linalg.solve(system, target[reference])
        correction = np.zeros(degree + 1)
        correction[basis] = solution
        error = weights * (target - on_grid(correction))
        largest = float(np.abs(error).max())
        if largest < least:
            best, least = correction, largest
        peaks = _alternating_peaks(error, len(reference))
        if largest <= 1.001 * abs(level) or len(peaks) < len(reference):
            break
        reference = np.array(peaks)
    return head + best, least


def _alternating_peaks(error: np.ndarray, count: int) -> list[int]:
    """At most `count` positions where the error peaks with alternating signs, the largest among them."""
    sizes = np.abs(error)
    edges = [0, *(np.flatnonzero(np.diff(error > 0)) + 1), len(error)]
    peaks = [int(start + sizes[start:stop].argmax()) for start, stop in itertools.pairwise(edges)]
    while len(peaks) > count:
        heights = sizes[peaks]
        lowest = int(heights.argmin())
        if len(peaks) == count + 1 or lowest in (0, len(peaks) - 1):
            del peaks[0 if heights[0] < heights[-1] else -1]
        else:
            start = lowest - 1 if heights[lowest - 1] < heights[lowest + 1] else lowest
            del peaks[start : start + 2]
    return peaks
