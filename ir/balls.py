"""Between floats and Arb's balls. Every conversion to a float rounds outwards."""

import contextlib
import math
import threading
from collections.abc import Iterator
from typing import Any

from flint import arb, arb_series, ctx

# Arb mixes freely with Python's numbers, which its type stubs do not always know.
Ball = Any
BallSeries = Any

UNIT_ROUNDOFF = 2.0**-53

_SETTINGS = threading.RLock()  # Arb's precision is one global


@contextlib.contextmanager
def working_precision(order: int = 0, bits: int = 128) -> Iterator[None]:
    """So many bits, and series that end with the term of degree `order`."""
    with _SETTINGS:
        before = ctx.prec, ctx.cap
        ctx.prec, ctx.cap = bits, order + 1
        try:
            yield
        finally:
            ctx.prec, ctx.cap = before


def ball(value: Any) -> Ball:
    return arb(value)


def series(coefficients: list[Any]) -> BallSeries:
    return arb_series(coefficients)


def above(value: Ball) -> float:
    """A float that no point of the ball exceeds."""
    return math.nextafter(float(value.upper()), math.inf) if value.is_finite() else math.inf


def below(value: Ball) -> float:
    return -above(-value)


def magnitude(value: Ball) -> float:
    return above(value.abs_upper()) if value.is_finite() else math.inf


def derivative_sizes(terms: BallSeries, order: int) -> list[float]:
    """Bounds on the derivatives of orders 0 to `order`, from Taylor coefficients."""
    return [magnitude(terms[k] * math.factorial(k)) for k in range(order + 1)]
