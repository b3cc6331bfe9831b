"""Minimax fits with proved errors. They are cached for the life of the process."""

import bisect
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from circuitc.ir.balls import UNIT_ROUNDOFF, Ball, ball, working_precision
from circuitc.ir.polynomials import chebyshev, remez
from circuitc.ir.polynomials.functions import FUNCTIONS, Ellipse
from circuitc.ir.polynomials.proof import Interpolant
from circuitc.ir.polynomials.replacement import MAX_DEGREE, Replacement, Request, UnreachableError, cost_of

# From Chebyshev coefficients and an order, to proved errors of the value and of each derivative.
Prover = Callable[[Sequence[float], int], tuple[float, ...]]


@functools.lru_cache(maxsize=64)
def _interpolant(gate: str, low: float, high: float) -> Interpolant:
    return Interpolant(FUNCTIONS[gate].value, FUNCTIONS[gate].modulus, low, high)


@functools.lru_cache(maxsize=1024)
def fit(gate: str, low: float, high: float, request: Request, most: int = MAX_DEGREE) -> Replacement:
    """The polynomial of least degree, up to `most`, whose absolute error meets the request."""
    model = _interpolant(gate, low, high)
    parity = FUNCTIONS[gate].parity if low == -high else None
    return _Search(model, low, high, model.distances, parity).run(request, most)


@functools.lru_cache(maxsize=256)
def relative_exp(reach: float, request: Request) -> Replacement:
    """A polynomial P on [−reach, reach]. Its errors are those of P(t) · exp(−t) − 1."""

    def prove(coefficients: Sequence[float], order: int) -> tuple[float, ...]:
        def value(t: Ball) -> Ball:
            return sum(c * (t / reach).chebyshev_t(k) for k, c in enumerate(coefficients)) * (-t).exp() - 1

        def modulus(region: Ellipse) -> Ball:
            return sum(abs(c) * region.rho**k for k, c in enumerate(coefficients)) * (-region.left).exp() + 1

        return Interpolant(value, modulus, -reach, reach).distances([], order)

    model = _interpolant("exp", -reach, reach)
    return _Search(model, -reach, reach, prove, weight=lambda t: np.exp(-reach * t)).run(request, MAX_DEGREE)


class _Search:
    def __init__(
        self,
        model: Interpolant,
        low: float,
        high: float,
        prove: Prover,
        parity: int | None = None,
        weight: remez.Weight | None = None,
    ) -> None:
        self.low, self.high, self.prove, self.remainder = low, high, prove, model.remainder
        self.expansion = np.array([float(coefficient) for coefficient in model.coefficients])
        with working_precision():
            self.expansion[[ball(0) in coefficient for coefficient in model.coefficients]] = 0
        if not np.isfinite(self.expansion).all() or model.remainder == math.inf:
            raise UnreachableError("it overflows float64, or varies too fast for so wide a range")
        self.heaviest = 1.0 if weight is None else float(weight(np.array([-1.0, 1.0])).max())
        self.is_weighted = weight is not None
        self.minimax = functools.cache(lambda degree: remez.minimax(self.expansion, degree, parity, weight))

    def rounding(self, coefficients: np.ndarray) -> float:
        """An estimate: an error in t reaches Tₖ up to k² times larger, and a range off centre adds to it."""
        offset = abs(self.low + self.high) / (self.high - self.low)
        growth = 4 + (2 + offset) * np.arange(len(coefficients)) ** 2
        return UNIT_ROUNDOFF * self.heaviest * float(np.abs(coefficients) @ growth)

    def run(self, request: Request, most: int) -> Replacement:
        if request.tolerance is None:
            coefficients = self.minimax(request.degree)[0]
            return self.finish(coefficients, self.prove(coefficients.tolist(), request.derivatives), request)
        tolerance = request.tolerance
        floor = self.rounding(self.expansion[: most + 1])
        # What is left when the expansion is cut off after each degree.
        left = self.heaviest * np.append(np.cumsum(np.abs(self.expansion[:0:-1]))[::-1], 0)
        reachable = 1.05 * (left[min(most, len(left) - 1)] + self.remainder) + floor
        if tolerance < reachable:
            cause = "float64 rounds by more" if reachable < 2 * floor else f"it needs a degree above {most}"
            raise UnreachableError(cause, reachable)
        enough = min(int(np.argmax(left <= tolerance)), most)
        # No polynomial is closer than half of the first coefficient that it lacks.
        too_few = (
            0
            if self.is_weighted
            else int(np.flatnonzero(np.abs(self.expansion) > 2 * tolerance).max(initial=0))
        )
        start = bisect.bisect_left(
            range(enough), True, min(too_few, enough), key=lambda d: self.minimax(d)[1] <= tolerance
        )
        degree, stride = start, 1
        while True:
            coefficients = self.minimax(degree)[0]
            errors = self.prove(coefficients.tolist(), request.derivatives)
            if errors[0] <= tolerance:
                return self.finish(coefficients, errors, request)
            if degree == most:
                raise UnreachableError(f"it needs a degree above {most}", errors[0])
            degree, stride = min(degree + stride, most), max(1, (degree - start) // 2)

    def finish(self, coefficients: np.ndarray, errors: tuple[float, ...], request: Request) -> Replacement:
        degree = int(np.flatnonzero(coefficients).max(initial=0))
        terms = tuple(coefficients[: degree + 1].tolist())
        plans = [
            functools.partial(chebyshev.evaluate, terms, self.low, self.high, baby)
            for baby in chebyshev.baby_sizes(degree)
        ]
        cost, emit = min(zip(map(cost_of, plans), plans), key=lambda plan: plan[0].rank(request.minimize))
        return Replacement("minimax", degree, cost, errors, self.rounding(coefficients), emit, terms)
