"""Interval arithmetic on arrays, with an error carried along. Every result is rounded outwards."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from circuitc.ir.ops import Shape

_EPSILON = 2.0**-52
_TINY = 5e-324


class Span(NamedTuple):
    """`low` and `high` hold both the original value and the one computed with replacements.

    So they also hold every point between the two, as the mean value theorem needs. `error` bounds the
    distance between the two, and is None where no replacement has had an effect.
    """

    low: np.ndarray
    high: np.ndarray
    error: np.ndarray | None = None

    @property
    def size(self) -> np.ndarray:
        return np.maximum(-self.low, self.high)

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Span":
        return Span(move(self.low), move(self.high), None if self.error is None else move(self.error))

    def within(self, low: np.ndarray, high: np.ndarray) -> "Span":
        return Span(np.fmax(self.low, low), np.fmin(self.high, high), self.error)

    def hull(self, axis: int | tuple[int, ...]) -> "Span":
        error = None if self.error is None else self.error.max(axis, keepdims=True, initial=0)
        low = self.low.min(axis, keepdims=True, initial=np.inf)
        return Span(low, self.high.max(axis, keepdims=True, initial=-np.inf), error)

    def filling(self, shape: Shape) -> "Span":
        return self.moved(lambda array: np.broadcast_to(array, shape))


def uniform(shape: Shape, low: float, high: float, error: float | np.ndarray | None = None) -> Span:
    return Span(np.float64(low), np.float64(high), error).moved(np.asarray).filling(shape)  # type: ignore[arg-type]


def up(value: np.ndarray | float, roundings: int = 1) -> np.ndarray:
    """Above the true value of a sum or product, or of a longer formula in non-negative terms."""
    if roundings > 1:
        value = value + (np.abs(value) * ((roundings + 2) * _EPSILON) + roundings * _TINY)
    return np.where(np.isnan(value), np.inf, np.nextafter(value, np.inf))


def down(value: np.ndarray | float, roundings: int = 1) -> np.ndarray:
    return -up(-value, roundings)


def times(left: np.ndarray | float, right: np.ndarray | float) -> np.ndarray:
    """An infinite end stands for large finite numbers, so 0 times it is 0."""
    return np.where((left == 0) | (right == 0), 0.0, left * right)


def total_error(terms: Iterable[np.ndarray | float | None], roundings: int = 4) -> np.ndarray | None:
    present = [term for term in terms if term is not None]
    return up(sum(present), roundings) if present else None


def joined(join: Callable[[list[np.ndarray]], np.ndarray], parts: Sequence[Span]) -> Span:
    errors = [np.zeros(part.low.shape) if part.error is None else part.error for part in parts]
    error = join(errors) if any(part.error is not None for part in parts) else None
    return Span(join([part.low for part in parts]), join([part.high for part in parts]), error)


def add(left: Span, right: Span) -> Span:
    return Span(
        down(left.low + right.low), up(left.high + right.high), total_error([left.error, right.error])
    )


def negate(value: Span) -> Span:
    return Span(-value.high, -value.low, value.error)


def multiply(left: Span, right: Span) -> Span:
    corners = np.array([times(a, b) for a in left[:2] for b in right[:2]])
    return Span(down(corners.min(axis=0)), up(corners.max(axis=0)), _product_error(left, right, times, 1))


def square(value: Span) -> Span:
    nearest = np.maximum(np.maximum(value.low, -value.high), 0)
    return multiply(value, value).within(np.maximum(down(nearest * nearest), 0), np.array(np.inf))


def add_up(value: Span, axes: tuple[int, ...]) -> Span:
    count = int(np.prod([value.low.shape[axis] for axis in axes]))

    def at_least_sum(terms: np.ndarray) -> np.ndarray:
        gains, losses = np.maximum(terms, 0).sum(axes), np.maximum(-terms, 0).sum(axes)
        return up(up(gains, count + 1) - np.maximum(down(losses, count + 1), 0))

    error = None if value.error is None else up(value.error.sum(axes), count + 1)
    return Span(-at_least_sum(-value.low), at_least_sum(value.high), error)


def contract(left: Span, right: Span, labels: Sequence[Sequence[int]]) -> Span:
    """Exact, but for rounding, unless two factors both straddle 0."""
    count = 4 + 2 * int(np.prod([n for n, label in zip(left.low.shape, labels[0]) if label not in labels[2]]))

    def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return einsum(a, b, labels)

    def at_least_sum(a: Span, b: Span) -> np.ndarray:
        def plus(array: np.ndarray) -> np.ndarray:
            return np.maximum(array, 0)

        gains = product(plus(a.high), plus(b.high)) + product(plus(-a.low), plus(-b.low))
        losses = product(plus(a.low), plus(-b.high)) + product(plus(-a.high), plus(b.low))
        return up(up(gains, count) - plus(down(losses, count)))

    size = up(product(left.size, right.size), count)
    error = _product_error(left, right, product, count)
    return Span(-at_least_sum(negate(left), right), at_least_sum(left, right), error).within(-size, size)


def sum_of_squares(value: Span, labels: Sequence[Sequence[int]]) -> Span:
    """The contraction of a value with itself, with the same labels on both sides."""
    own, _, kept = labels
    squares = add_up(square(value), tuple(axis for axis, label in enumerate(own) if label not in kept))
    order = [label for label in own if label in kept]
    return squares.moved(lambda array: array.transpose([order.index(label) for label in kept]))


def einsum(left: np.ndarray, right: np.ndarray, labels: Sequence[Sequence[int]]) -> np.ndarray:
    """A contraction of non-negative arrays, in which 0 times infinity is 0."""

    def plain(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum(a, list(labels[0]), b, list(labels[1]), list(labels[2]), optimize=a.size > 4096)

    left_infinite, right_infinite = np.isinf(left), np.isinf(right)
    if not (left_infinite.any() or right_infinite.any()):
        return plain(left, right)
    infinite = plain(left_infinite * 1.0, np.sign(right)) + plain(np.sign(left), right_infinite * 1.0)
    finite = plain(np.where(left_infinite, 0, left), np.where(right_infinite, 0, right))
    return np.where(infinite > 0, np.inf, finite)


def _product_error(
    left: Span, right: Span, product: Callable[[np.ndarray, np.ndarray], np.ndarray], count: int
) -> np.ndarray | None:
    """ãb̃ − ab = (ã − a)·b̃ + a·(b̃ − b), and the sizes hold for both a and ã."""
    first = None if left.error is None else product(left.error, right.size)
    second = None if right.error is None else product(left.size, right.error)
    return total_error([first, second], count + 3)
