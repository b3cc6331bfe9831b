"""Smooth gates in fixed point, through their polynomials.

Each is first bounded as a function of its rounded operand. The operand's own error then passes through the
gate's slope, which is far smaller than what interval arithmetic would find in a polynomial.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from circuitc.ir import build
from circuitc.ir.balls import above, ball, working_precision
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import LimitError, UnsupportedError
from circuitc.ir.gates import GATES
from circuitc.ir.polynomials import chebyshev
from circuitc.ir.polynomials.fits import fit
from circuitc.ir.polynomials.functions import FUNCTIONS, image, largest_slope, require_domain
from circuitc.ir.polynomials.replacement import Request, UnreachableError
from circuitc.ir.polynomials.rewriting import tidy
from circuitc.ir.polynomials.spans import Span, add_up, times, total_error, uniform, up
from circuitc.proofs.scaled import Arithmetic, Scaled, known, span_of, widened_by

# What these gates tend to, far to the left and far to the right. Each of them is monotone.
LIMITS = {"tanh": (-1, 1), "erf": (-1, 1), "sigmoid": (0, 1), "exp": (0, None), "expm1": (-1, None)}

_MOST_BITS = 40  # fits are made in float64
_VANISHING = 1e-100

Evaluate = Callable[[Circuit, Scaled, Arithmetic], Scaled]
Note = Callable[[Scaled], Scaled]


def exact(x: Scaled) -> Scaled:
    """The rounded value, taken as the one that is meant."""
    return Scaled(x.node, x.scale, x.span._replace(error=None))


def ends_of(x: Scaled) -> tuple[float, float]:
    return float(x.span.low.min()), float(x.span.high.max())


class Smooth:
    """`evaluate` takes a circuit of one input to fixed point. `note` hears of each span that is narrowed."""

    def __init__(self, arithmetic: Arithmetic, evaluate: Evaluate, note: Note) -> None:
        self.arithmetic, self.evaluate, self.note = arithmetic, evaluate, note

    def within(self, x: Scaled, low: float, high: float) -> Scaled:
        """`x`, whose exact value is known to lie from `low` to `high`."""
        return self.note(Scaled(x.node, x.scale, x.span.within(*widened_by(low, high, x.span.error)[:2])))

    def gate(self, name: str, x: Scaled) -> Scaled:
        low, high = ends_of(x)
        require_domain(name, low, high)
        least, most = image(name, low, high)
        if not math.isfinite(most - least):
            raise LimitError(f"{name} on [{low:.6g}, {high:.6g}] overflows; narrow the ranges")
        # Errors are absolute for large values, as they are in a rescaling, and relative for small ones.
        size = max(-least, most)
        tolerance = max(math.ldexp(min(size, 1), -self.arithmetic.bits), math.ldexp(size, -_MOST_BITS))
        if size < _VANISHING:  # as in a dead ELU, where no polynomial has a small relative error
            result, tail = Scaled(build.full(0, x.node), 0, uniform(x.node.shape, 0, 0)), size
        else:
            inner, tail = self._clamped(name, exact(x), tolerance)
            result = self._polynomial(name, inner, tolerance)
        own = total_error([result.span.error, np.full(x.node.shape, tail)])
        passed = None if x.span.error is None else times(largest_slope(name, low, high), x.span.error)
        span = widened_by(least, most, own)._replace(error=total_error([own, passed]))
        return self.note(Scaled(result.node, result.scale, span))

    def _clamped(self, name: str, x: Scaled, tolerance: float) -> tuple[Scaled, float]:
        """Where a gate is flat, two comparisons cost less than the degree that they save."""
        tail = 0.0
        for side, limit in zip((-1, 1), LIMITS.get(name, ())):
            if limit is None:
                continue
            reach = ends_of(x)[side > 0] * side
            ends = np.arange(0.25, min(reach / 1.2, 1000), 0.25).tolist() if reach > 0 else []
            with working_precision():
                gaps = ((end, above(abs(GATES[name].on_balls(ball(side * end)) - limit))) for end in ends)
                end, gap = next((pair for pair in gaps if pair[1] <= tolerance / 2), (None, 0.0))
            if end is not None:
                flipped = x if side < 0 else self.arithmetic.neg(x)
                flipped = replace(self.arithmetic, kept=self.arithmetic.bits).shortened(flipped)
                flipped = self.arithmetic.maximum(flipped, known(-end, x))
                x, tail = flipped if side < 0 else self.arithmetic.neg(flipped), max(tail, gap)
        return x, tail

    def _polynomial(self, name: str, x: Scaled, tolerance: float) -> Scaled:
        """Only the error of the result is of use: its ends are those of interval arithmetic."""
        outer, (low, high) = self.arithmetic, tidy(name, *ends_of(x))
        if FUNCTIONS[name].parity is not None and low < 0 < high and max(-low, high) < 3 * min(-low, high):
            low, high = -max(-low, high), max(-low, high)  # half of the terms vanish
        try:
            polynomial = fit(name, low, high, Request(tolerance / 2))
        except UnreachableError as refusal:
            raise LimitError(
                f"{name} on [{low:.6g}, {high:.6g}] cannot be approximated within {tolerance:.2g}: "
                f"{refusal}; use fewer bits, narrower ranges, or calibrate="
            ) from None
        # An error in t is one in x, times half the range.
        slope = float(up(largest_slope(name, low, high) * (high - low) / 2, 3))
        bits = max(math.ceil(math.log2(max(slope / tolerance, 1))) + 1, 8)
        t = self._normalised(x, low, high, replace(outer, bits=bits, kept=bits))

        # Giant steps that are powers of two are squares, whose intervals stay within [−1, 1].
        variable = build.input_("t", x.node.shape)
        baby = 1 << polynomial.degree.bit_length() // 2 + 1
        series = Circuit([variable], [chebyshev.evaluate(polynomial.coefficients, -1, 1, baby, variable)])
        growth = sum(abs(c) * (1 + k * k) for k, c in enumerate(polynomial.coefficients))
        bits = max(math.ceil(math.log2(max(growth / tolerance, 1))) + 1, 12)
        # A low degree needs no rescaling at all. A high one needs it often, and it is cheapest done early.
        fits = polynomial.degree * t.scale + bits + 2 * outer.bits <= outer.capacity
        inner = replace(outer, bits=bits, kept=bits, longest_factor=math.inf if fits else 1.5 * bits)
        result = self.evaluate(series, exact(t), inner)
        moved = None if t.span.error is None else times(slope, t.span.error)
        error = total_error([result.span.error, moved, np.full(x.node.shape, polynomial.errors[0])])
        return Scaled(result.node, result.scale, result.span._replace(error=error))

    def _normalised(self, x: Scaled, low: float, high: float, arithmetic: Arithmetic) -> Scaled:
        """[low, high] mapped onto [−1, 1]. The room that `tidy` leaves takes up the rounding."""
        variable = build.input_("x", x.node.shape)
        line = Circuit([variable], [chebyshev.evaluate([0, 1], low, high, 2, variable)])
        for more in range(0, 64, 4):
            own = replace(arithmetic, bits=arithmetic.bits + more, kept=arithmetic.kept + more)
            t = own.shortened(self.evaluate(line, x, own))
            if span_of(t).size.max() <= 1:
                return t
        raise LimitError(f"the range [{low!r}, {high!r}] is too narrow for its distance from 0")

    def softmax(self, name: str, x: Scaled, keep: np.ndarray | None) -> Scaled:
        """With the largest entry of a row taken off exactly, the sum lies from 1 to the row's length."""
        do, shape, last = self.arithmetic, x.node.shape, len(x.node.shape) - 1
        if keep is not None and not keep.any(-1).all():
            raise UnsupportedError(f"cc.fixed_point has no rule for a {name} whose mask hides a whole row")

        def kept(value: Scaled, other: float) -> Scaled:
            if keep is None:
                return value
            result = do.select(np.stack([1.0 * (keep != 0)] * 2, -1), value, known(other, x))
            assert isinstance(result, Scaled)  # some entry of each row is kept
            return result

        def spread(value: Scaled) -> Scaled:
            return Scaled(build.broadcast(value.node, shape), value.scale, value.span.filling(shape))

        def summed(terms: Scaled) -> Scaled:
            span = add_up(terms.span, (last,)).moved(lambda array: array[..., None])
            return Scaled(build.reduce("sum", terms.node, [last], keepdims=True), terms.scale, span)

        x = do.shortened(x)
        logits = exact(kept(x, math.floor(ends_of(x)[0])))
        low, high, _ = logits.span.hull(last).filling(shape)
        gaps = build.sub(logits.node, build.spread("max", logits.node, [last]))
        shifted = self.note(do.checked(Scaled(gaps, logits.scale, Span(-up(high - low), np.zeros(shape)))))
        # Each term's error counts in the sum, and so the terms get more bits.
        bits = do.bits + shape[-1].bit_length()
        finer = Smooth(replace(do, bits=bits, kept=max(do.kept, bits)), self.evaluate, self.note)
        terms = kept(finer.gate("exp", shifted), 0)
        total = self.within(do.fitted(summed, [terms]), 1, shape[-1])
        if name == "softmax":
            result = self.within(do.mul(terms, spread(finer.gate("reciprocal", total))), 0, 1)
        else:
            result = kept(do.sub(shifted, spread(finer.gate("log", total))), 0)
        if x.span.error is None:
            return result
        # A row of the Jacobian has absolute sum at most 1/2, and for log-softmax at most 2.
        passed = (0.5 if name == "softmax" else 2) * x.span.error.max(-1, keepdims=True)
        span = widened_by(result.span.low, result.span.high, passed)
        if name == "softmax":
            span = span.within(np.minimum(result.span.low, 0), np.maximum(result.span.high, 1))
        return Scaled(
            result.node, result.scale, span._replace(error=total_error([result.span.error, passed]))
        )
