"""Softmax and log-softmax with no maximum and no division.

With K = 2^squarings, y = P((z − mean z) / K) is close to a K-th root of exp(z − mean z). Each squaring
comes after a rough normalisation by a Goldschmidt reciprocal, which keeps the next sum in a short range.
A factor that a row shares cancels in the end, so only P and the last reciprocal cause any error.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from circuitc.ir import build, nested
from circuitc.ir.balls import (
    UNIT_ROUNDOFF,
    BallSeries,
    above,
    ball,
    below,
    derivative_sizes,
    magnitude,
    series,
    working_precision,
)
from circuitc.ir.build import add, mul, sub
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.polynomials.fits import fit, relative_exp
from circuitc.ir.polynomials.iterations import LEAST_ERROR, Iteration
from circuitc.ir.polynomials.replacement import Replacement, Request, UnreachableError, cost_of, times

WIDEST = 2**20

# How far from 1 a rough normalisation may leave the sum. Derivatives and logarithms take the first.
_ROUGHNESS = (0.05, 0.2, 0.4, 0.6, 0.8, 0.9, 0.97, 1.0)


@dataclass(frozen=True)
class Row:
    size: int
    masked: bool
    low: float
    high: float

    def reach(self, squarings: int) -> float:
        """At least |z − mean z| / K."""
        share = max(self.size - 1, 1) / max(self.size, 2)
        return (self.high - self.low) * share / 2**squarings * (1 + 1e-12)


@dataclass(frozen=True)
class SoftmaxRecipe:
    """A stage is a sum, with its range and its reciprocal. For log-softmax each also has a logarithm."""

    row: Row
    root: Replacement
    sums: tuple[tuple[float, float], ...]
    reciprocals: tuple[Iteration, ...]
    logarithms: tuple[Replacement, ...] = ()

    @property
    def squarings(self) -> int:
        return len(self.sums) - 1

    def emit(self, z: Node, keep: Node | None = None) -> Node:
        axis = [len(z.shape) - 1]

        def kept(value: Node) -> Node:
            return value if keep is None else build.mask(value, keep)

        def spread(value: Node) -> Node:
            return build.broadcast(value, z.shape)

        total = build.reduce("sum", kept(z), axis, keepdims=True)
        if keep is None:
            mean, is_empty = times(Fraction(1, self.row.size), total), None
        else:
            count = build.reduce("sum", build.logical_not(build.logical_not(keep)), axis, keepdims=True)
            shares = np.array([Fraction(1, max(n, 1)) for n in range(self.row.size + 1)], object)
            mean = mul(total, build.gather(build.table(shares), count))
            is_empty = build.gate("lift", build.logical_not(count))
        centred = kept(sub(z, spread(mean)))
        y = kept(_called("root_of_exp", self.root, times(Fraction(1, 2**self.squarings), centred)))
        shifts = []
        for stage, reciprocal in enumerate(self.reciprocals):
            total = build.reduce("sum", y, axis, keepdims=True)
            if self.logarithms and is_empty is not None:
                total = add(total, is_empty)  # keeps a row without entries inside the logarithms' ranges
            is_last = stage == self.squarings
            factor = _called("normalizer", reciprocal, total)
            if self.logarithms:
                logarithm = _called("logarithm", self.logarithms[stage], total if is_last else factor)
                shifts.append(times(-1 if is_last else 2 ** (self.squarings - stage), logarithm))
            y = mul(y, spread(factor))
            y = y if is_last else mul(y, y)
        return kept(add(centred, spread(functools.reduce(add, shifts))) if shifts else y)


def _called(name: str, polynomial: Replacement | Iteration, x: Node) -> Node:
    """A call, so that a series ring can compose the polynomial at the constant term."""
    parameter = build.input_("a0", x.shape)
    return nested.call(Circuit([parameter], [polynomial.emit(parameter)], name), [x])[0]


@functools.lru_cache(maxsize=256)
def approximate_softmax(gate: str, row: Row, request: Request) -> Replacement:
    """Derivatives are taken along any direction whose entries lie in [−1, 1]."""
    if row.high - row.low > WIDEST:
        raise UnreachableError(f"its logits may differ by at most {WIDEST:,}; pad with mask=")
    try:
        return _cheapest(gate, row, request)
    except UnreachableError as refusal:
        if request.tolerance is not None:
            refusal.reachable = _reachable(gate, row, request, refusal.reachable)
        raise


def _reachable(gate: str, row: Row, request: Request, tolerance: float) -> float:
    """A refusal knows only the first part that failed, so the tolerance is raised until all of them pass."""
    while tolerance < 1:
        try:
            _cheapest(gate, row, replace(request, tolerance=tolerance, derivatives=0))
        except UnreachableError as refusal:
            tolerance = max(refusal.reachable, 1.5 * tolerance)
        else:
            return tolerance
    return math.inf


def _cheapest(gate: str, row: Row, request: Request) -> Replacement:
    fewest = max(math.ceil(math.log2(row.reach(0) / 4) - 1e-9), 0)
    takes_first = gate == "log_softmax" or request.tolerance is None
    found: list[Replacement] = []
    refusals: list[UnreachableError] = []
    for squarings in range(fewest, fewest + (16 if request.tolerance is None else 4)):
        try:
            found += _candidates(gate, row, squarings, request)
        except UnreachableError as refusal:
            refusals.append(refusal)
        if found and takes_first:
            break
    if not found:
        raise min(refusals, key=lambda refusal: refusal.reachable)
    return min(found, key=lambda replacement: replacement.cost.rank(request.minimize))


def _candidates(gate: str, row: Row, squarings: int, request: Request) -> list[Replacement]:
    power, is_log = 2**squarings, gate == "log_softmax"
    # The root's error reaches log-softmax K times, and softmax K/2 times. It gets half of the tolerance.
    gain = 2 * power if is_log else power
    root = _share(request, gain, functools.partial(relative_exp, row.reach(squarings)), most=0.1 / power)
    if power * root.errors[0] > 0.25:
        raise UnreachableError(f"a degree of {root.degree} is too low for it")
    rounding = gain * root.rounding + UNIT_ROUNDOFF * (
        4 * max(-row.low, row.high) + 8 * power + row.size + 64
    )
    if request.tolerance is not None and request.tolerance < 2 * rounding:
        raise UnreachableError("float64 rounds by more", 2 * rounding)
    with working_precision(request.derivatives):
        delta = ball(root.errors[0])
        own = above(-power * (1 - delta).log() if is_log else (power * delta.atanh() / 2).tanh())
        left = max(own, 4 * rounding) if request.tolerance is None else (request.tolerance - own) * (1 - 1e-9)
        results: list[Replacement] = []
        for roughness in _ROUGHNESS[: 1 if is_log or request.derivatives else None]:
            try:
                plan = _plan(row, root, squarings, roughness, 1.0 if is_log else left, request.derivatives)
            except UnreachableError:
                if results:
                    break
                raise
            rest, spoiled = ball(plan.reciprocals[-1].error), rounding
            if is_log:
                plan = _with_logarithms(plan, request, left)
                weighted = [(2 ** (squarings - i), log) for i, log in enumerate(plan.logarithms)]
                rest = sum(ball(log.errors[0]) * weight for weight, log in weighted)
                spoiled += sum(log.rounding * weight for weight, log in weighted)
            errors = (above(rest + own), *_derivative_errors(plan, request.derivatives))
            inputs = [build.input_("a0", (row.size,)), build.input_("a1", (row.size,), control=True)]
            cost = cost_of(plan.emit, inputs[: 1 + row.masked])
            results.append(
                Replacement(f"{squarings} squarings", root.degree, cost, errors, spoiled, plan.emit)
            )
    return results


def _share(
    request: Request, gain: float, make: Callable[[Request], Replacement], most: float = math.inf
) -> Replacement:
    """A part whose error counts `gain` times against the tolerance."""
    if request.tolerance is None:
        return make(request)
    try:
        return make(replace(request, tolerance=min(request.tolerance / gain, most)))
    except UnreachableError as refusal:
        raise UnreachableError(str(refusal), 2.1 * gain * refusal.reachable) from None


def _plan(
    row: Row, root: Replacement, squarings: int, roughness: float, error: float, derivatives: int
) -> SoftmaxRecipe:
    # The mean of exp over values with mean 0 and a spread w is between 1 and Specht's ratio of exp(w).
    width, delta = (ball(row.high) - row.low) / 2**squarings, ball(root.errors[0])
    chord = width.expm1() / width
    low = (1 - delta) * (1 if row.masked else row.size)
    high = (1 + delta) * row.size * chord * (1 / chord - 1).exp()
    sums, reciprocals = [], []
    for stage in range(squarings + 1):
        sums.append((below(low), above(high)))
        first = Iteration.begin(1, *sums[-1])
        is_last = stage == squarings
        reciprocals.append(
            first.until(max(error, LEAST_ERROR), derivatives) if is_last else first.until(roughness)
        )
        # Positive numbers with a sum s have squares with a sum from s²/n to s².
        low, high = reciprocals[-1].low ** 2 / row.size, (reciprocals[-1].high ** 2).max(ball(1))
    return SoftmaxRecipe(row, root, tuple(sums), tuple(reciprocals))


def _with_logarithms(plan: SoftmaxRecipe, request: Request, tolerance: float) -> SoftmaxRecipe:
    """log softmax = z − mean z + Σ 2^(squarings − i) · log(factor i) − log(last sum)."""
    logarithms = []
    for stage, ((low, high), reciprocal) in enumerate(zip(plan.sums, plan.reciprocals)):
        if stage < plan.squarings:
            low, high = below(reciprocal.low / high), above(reciprocal.high / low)
        gain = len(plan.sums) * 2 ** (plan.squarings - stage)
        own = replace(request, tolerance=tolerance, degree=None)
        logarithms.append(_share(own, gain, functools.partial(fit, "log", low, high)))
    return replace(plan, logarithms=tuple(logarithms))


def _derivative_errors(plan: SoftmaxRecipe, order: int) -> list[float]:
    """By majorants: series in the distance τ along the direction, each term of which bounds a true one."""
    if not order:
        return []
    tau, power = series([0, 1]), 2**plan.squarings
    speed = tau * (ball(2) / power)  # of the root's argument
    relative = _composed(plan.root.errors, speed)
    # A sum of positive terms is majorised, relative to its value, by whatever majorises each term so.
    growth = speed.exp() * (1 + _tail(relative, order) / (1 - ball(plan.root.errors[0])))
    logarithms = series([0])
    for stage, ((low, high), reciprocal) in enumerate(zip(plan.sums, plan.reciprocals)):
        change = _tail(growth, order)
        either_sign = series([(change[k] * high).union(-change[k] * high) for k in range(order + 1)])
        normalised = _tail(reciprocal.follow(ball(low), ball(high), either_sign)[1], order)
        factor = (1 + normalised / reciprocal.low) / (1 - change)
        if plan.logarithms:
            moves = (
                change * ball(high)
                if stage == plan.squarings
                else _tail(factor, order) * (reciprocal.high / low)
            )
            logarithms += _composed(plan.logarithms[stage].errors, moves) * 2 ** (plan.squarings - stage)
        growth = (growth * factor) * (growth * factor)
    # Each exp(zᵢ) is off by a factor 1 + eᵢ. With the exact softmax p, that gives pᵢ(1 + eᵢ) / (1 + Σ pⱼeⱼ).
    exact = tau.exp() / (2 - tau.exp())
    each = ((1 + relative).log() * power).exp() - 1
    mean = exact * each
    if plan.logarithms:
        return derivative_sizes(mean / (1 - mean) + logarithms, order)[1:]
    last = normalised + ball(plan.reciprocals[-1].error)
    return derivative_sizes(exact * ((each + mean) / (1 - mean) * (1 + last) + last), order)[1:]


def _tail(terms: BallSeries, order: int) -> BallSeries:
    """A majorant of a series less its constant term."""
    return series([0, *(magnitude(terms[k]) for k in range(1, order + 1))])


def _composed(derivatives: tuple[float, ...], change: BallSeries) -> BallSeries:
    """A majorant of g(x + change), from bounds on the derivatives of g."""
    result = series([0])
    for k in reversed(range(len(derivatives))):
        result = result * change + ball(derivatives[k]) / math.factorial(k)
    return result
