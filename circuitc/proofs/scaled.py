"""Fixed-point arithmetic on nodes: each real tensor is an integer one, times a power of two."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from circuitc.ir import build
from circuitc.ir.errors import LimitError, UnsupportedError
from circuitc.ir.node import Node
from circuitc.ir.polynomials import spans
from circuitc.ir.polynomials.spans import Span, down, total_error, up

# A tensor that depends on no input: intervals along a last axis. It is rounded anew for each use.
Known = np.ndarray

_HEADROOM = 4  # bits: for a sign, a difference of two values, and the offset that makes it positive
_FLOAT_BITS = 900  # spans and constants are float64, which ends a little past this exponent


@dataclass(eq=False)
class Scaled:
    """The real number node ÷ 2^scale. The span holds both it and the exact value that it stands for."""

    node: Node
    scale: int
    span: Span
    shorter: Scaled | None = None  # the same value once rescaled, which later uses share
    margin: np.ndarray | None = None  # of a comparison: it is right if its exact operands differ by more

    @property
    def width(self) -> float:
        """The bits of the largest integer."""
        size = float(self.span.size.max(initial=0))
        return math.inf if not math.isfinite(size) else magnitude(size) + self.scale if size else 0


Value = Scaled | Known


def magnitude(size: float | np.ndarray) -> int:
    """The least n with every size at most 2ⁿ."""
    fraction, exponent = math.frexp(float(np.max(size, initial=0)))
    return exponent - (fraction == 0.5)


def integers(whole_floats: np.ndarray) -> np.ndarray:
    return np.asarray(np.frompyfunc(int, 1, 1)(whole_floats), object)


def span_of(value: Value) -> Span:
    if isinstance(value, Scaled):
        return value.span
    if not np.isfinite(value).all():
        raise UnsupportedError("fixed point has no infinity or NaN, and this constant holds one")
    return Span(value[..., 0], value[..., 1])


def known(value: float, like: Value) -> Known:
    return np.broadcast_to(np.float64(value), (*span_of(like).low.shape, 2))


def rounded(constant: Known, scale: int, least: int) -> Scaled:
    """At the given scale, or at a smaller one down to `least` if that holds the same numbers."""
    low, high, _ = span = span_of(constant)
    scale = min(scale, _FLOAT_BITS - magnitude(span.size))
    nearest = np.rint(np.ldexp(low + (high - low) / 2, scale))
    whole, nearest = integers(nearest), np.ldexp(nearest, -scale)
    ones = functools.reduce(operator.or_, whole.flat, 0)
    spare = max(min((ones & -ones).bit_length() - 1 if ones else scale - least, scale - least), 0)
    gap = np.maximum(high - nearest, nearest - low)
    span = Span(np.minimum(low, nearest), np.maximum(high, nearest), up(gap) if gap.any() else None)
    return Scaled(_table(np.asarray(whole >> spare, object)), scale - spare, span)


def _table(whole: np.ndarray) -> Node:
    """An axis along which nothing changes is stored once."""
    shape = whole.shape
    for axis in range(whole.ndim):
        if whole.size and (whole == (first := whole.take([0], axis))).all():
            whole = first
    return build.broadcast(build.const(whole.item()) if whole.size == 1 else build.table(whole), shape)


def _at_scale(value: Scaled, scale: int) -> Scaled:
    node = value.node if scale == value.scale else build.scale(1 << scale - value.scale, value.node)
    return Scaled(node, scale, value.span)


def floor_shift(node: Node, count: int) -> Node:
    return build.gate("floor_divide", node, build.full(1 << count, node))


@dataclass(frozen=True)
class Arithmetic:
    """Scales grow, and nothing is rounded, until a result would not fit in `capacity` bits."""

    bits: int
    kept: int  # the significant bits that a rescaling leaves
    capacity: int
    widths: list[float]  # of the values so far
    # In a polynomial each power is a factor many times, and it pays to shorten it early.
    longest_factor: float = math.inf

    @classmethod
    def in_field(cls, bits: int, modulus: int) -> Arithmetic:
        return cls(bits, 2 * bits, cls.capacity_of(modulus), [])

    @staticmethod
    def capacity_of(modulus: int) -> int:
        return modulus.bit_length() - _HEADROOM

    def shortened(self, value: Scaled, beside: float = 0.0) -> Scaled:
        """It keeps `kept` bits of its own size, or of a larger one beside it, and `bits` after the point."""
        scale = max(self.kept - magnitude(value.span.size.max(initial=beside)), self.bits)
        scale = min(scale, _FLOAT_BITS // 2)  # or the span of a product would underflow
        if scale >= value.scale:
            return value
        if value.shorter is None or value.shorter.scale != scale:
            count, (low, high, error) = value.scale - scale, value.span
            node = floor_shift(build.add(value.node, build.full(1 << count - 1, value.node)), count)
            if count > value.width + 1:  # it rounds to 0, and half a step might not fit in the field
                node = build.full(0, value.node)
            # Rounding is monotone, and leaves the multiples of a step where they are.
            ends = np.ldexp([np.floor(np.ldexp(low, scale)), np.ceil(np.ldexp(high, scale))], -scale)
            error = total_error([error, np.full(low.shape, math.ldexp(0.5, -scale))])
            value.shorter = Scaled(node, scale, Span(ends[0, ...], ends[1, ...], error))
        return value.shorter

    def fitted(
        self, operation: Callable[..., Scaled], operands: Sequence[Value], beside: float = 0.0
    ) -> Scaled:
        """While the result would overflow, its operands are rescaled: the longest one first."""
        current = list(operands)
        waiting = list(dict.fromkeys(own for own in operands if isinstance(own, Scaled)))
        waiting.sort(key=lambda own: (own.shorter is not None, own.width))
        while True:
            try:
                return self.checked(operation(*current))
            except LimitError:
                if not waiting:
                    raise
                wide = waiting.pop()
                current = [self.shortened(wide, beside) if own is wide else own for own in current]

    def checked(self, value: Scaled) -> Scaled:
        if value.width > self.capacity:
            raise LimitError(
                f"this value may reach {value.span.size.max():.3g} and need {value.width} bits, which could "
                f"overflow a field that has room for {self.capacity}; narrow the ranges, or use fewer bits"
            )
        self.widths.append(value.width)
        return value

    def alike(self, operation: Callable[..., Scaled], operands: Sequence[Value]) -> Scaled:
        """An operation on values of one scale."""
        size = max(float(span_of(value).size.max(initial=0)) for value in operands)
        largest = magnitude(size)

        def aligned(*values: Value) -> Scaled:
            least = max((x.scale for x in values if isinstance(x, Scaled)), default=min(0, -largest))

            def fixed(value: Value) -> Scaled:
                if isinstance(value, Scaled):
                    return value
                own = self.bits - max(magnitude(span_of(value).size), largest - self.bits)
                return rounded(value, max(own, least), least)

            scaled = list(map(fixed, values))
            scale = max(value.scale for value in scaled)
            return operation(*(self.checked(_at_scale(value, scale)) for value in scaled))

        return self.fitted(aligned, operands, size)

    def bilinear(
        self, of_nodes: Callable[[Node, Node], Node], of_spans: Callable[[Span, Span], Span], *operands: Value
    ) -> Scaled:
        """A constant factor gets the precision at which its rounding is 2^−bits of the result's size."""

        def product(*pair: Value) -> Scaled:
            left, right = (x if isinstance(x, Scaled) else factor(pair, at) for at, x in enumerate(pair))
            return Scaled(
                of_nodes(left.node, right.node), left.scale + right.scale, of_spans(left.span, right.span)
            )

        def factor(pair: Sequence[Value], at: int) -> Scaled:
            sizes = [span_of(value).size for value in pair]
            total = of_spans(*(Span(size, size) for size in sizes)).high
            sizes[at] = np.ones_like(sizes[at])
            gain = of_spans(*(Span(size, size) for size in sizes)).high
            # That holds for each entry, but for those that are 2^−bits of the largest, as a dead neuron is.
            least = max(math.ldexp(total.max(initial=0), -self.bits), 1e-300)
            scale = self.bits + magnitude(np.where(total > 1e-300, gain / np.maximum(total, least), 0))
            return rounded(np.asarray(pair[at]), scale, min(scale, 0))

        return self.fitted(product, operands)

    def add(self, left: Value, right: Value) -> Scaled:
        return self.alike(_joining(build.add, spans.add), (left, right))

    def sub(self, left: Value, right: Value) -> Scaled:
        return self.alike(_joining(build.sub, _difference), (left, right))

    def neg(self, x: Scaled) -> Scaled:
        return Scaled(build.neg(x.node), x.scale, spans.negate(x.span))

    def mul(self, left: Value, right: Value) -> Scaled:
        of_spans = (lambda a, _: spans.square(a)) if left is right else spans.multiply
        if isinstance(left, Scaled) and isinstance(right, Scaled):
            left, right = (self.shortened(x) if x.width > self.longest_factor else x for x in (left, right))
        return self.bilinear(build.mul, of_spans, left, right)

    def relu(self, x: Scaled) -> Scaled:
        """A proof takes the operand's bits apart anyway, so a long one is rescaled here at no cost."""
        x = self.shortened(x) if x.width > 2 * self.kept else x
        low, high, error = x.span
        return Scaled(
            build.gate("relu", x.node), x.scale, Span(np.maximum(low, 0), np.maximum(high, 0), error)
        )

    def abs(self, x: Scaled) -> Scaled:
        low, high, error = x.span
        span = Span(np.maximum(np.maximum(low, -high), 0), x.span.size, error)
        return Scaled(build.gate("abs", x.node), x.scale, span)

    def maximum(self, left: Value, right: Value) -> Scaled:
        for x, other in ((left, right), (right, left)):
            if isinstance(x, Scaled) and not isinstance(other, Scaled) and not other.any():
                return self.relu(x)

        def larger(a: Span, b: Span) -> Span:
            return Span(np.maximum(a.low, b.low), np.maximum(a.high, b.high), _larger_error(a, b))

        return self.alike(_joining(functools.partial(build.gate, "maximum"), larger), (left, right))

    def compare(self, op: str, left: Value, right: Value) -> Value:
        """Exact on the rounded operands. Where those may be off, and may be close, so may the answer."""
        if left is right:
            return known(op != "below", left)
        for x, other, larger in ((left, right, math.inf), (right, left, -math.inf)):
            if not isinstance(other, Scaled) and np.isinf(other).all():  # as in a test for finite values
                return 1.0 * (other == larger) if op != "equals" else known(0, x)

        def compared(a: Scaled, b: Scaled) -> Scaled:
            x, y = a.span, b.span
            if op == "equals":
                always, ever = (x.low == y.high) & (x.high == y.low), (x.low <= y.high) & (y.low <= x.high)
            else:
                holds = np.less if op == "below" else np.less_equal
                always, ever = holds(x.high, y.low), holds(x.low, y.high)
            margin = total_error([x.error, y.error])
            span = Span(1.0 * always, 1.0 * ever, None if margin is None else 1.0 * (ever & ~always))
            return Scaled(build.gate(op, a.node, b.node), 0, span, margin=margin)

        return self.alike(compared, (left, right))

    def select(
        self, condition: Value, chosen: Value, otherwise: Value, gap: np.ndarray | None = None
    ) -> Value:
        """Where the condition comes out wrong, the exact branches differ by at most `gap`."""
        if not isinstance(condition, Scaled) and (not condition.any() or (condition > 0).all()):
            return chosen if condition.any() else otherwise
        if isinstance(condition, Scaled):
            test, (low, high, doubt) = condition.node, condition.span
        else:
            low, high, _ = span_of(condition)
            test = _table(integers(1.0 * (low + high != 0)))
            doubt = 1.0 * (low < high)
        always, never = (low > 0) | (high < 0), (low == 0) & (high == 0)

        def either(a: Span, b: Span) -> Span:
            def decided(first: np.ndarray, second: np.ndarray, both: np.ndarray) -> np.ndarray:
                return np.where(always, first, np.where(never, second, both))

            error = _larger_error(a, b)
            if doubt is not None:  # the exact circuit may take the other branch
                jump = np.where(always | never | (doubt == 0), 0, _difference(a, b).size)
                if gap is not None:
                    jump = np.fmin(jump, up(gap + (0 if error is None else error)))
                error = jump if error is None else np.maximum(error, jump)
            least = decided(a.low, b.low, np.minimum(a.low, b.low))
            return Span(least, decided(a.high, b.high, np.maximum(a.high, b.high)), error)

        return self.alike(
            _joining(functools.partial(build.gate, "select", test), either), (chosen, otherwise)
        )

    def floor(self, x: Scaled) -> Scaled:
        low, high, error = x.span
        span = Span(np.floor(low), np.floor(high), None if error is None else np.ceil(error))
        if x.scale <= 0:
            return Scaled(x.node, x.scale, span)
        return self.checked(Scaled(floor_shift(x.node, x.scale), 0, span))


def widened_by(low: np.ndarray | float, high: np.ndarray | float, error: np.ndarray | None) -> Span:
    """The span of a value whose exact counterpart lies from `low` to `high`."""
    slack = 0.0 if error is None else error
    return Span(down(low - slack), up(high + slack), error)


def _joining(of_nodes: Callable[..., Node], of_spans: Callable[..., Span]) -> Callable[..., Scaled]:
    return lambda a, b: Scaled(of_nodes(a.node, b.node), a.scale, of_spans(a.span, b.span))


def _difference(left: Span, right: Span) -> Span:
    return spans.add(left, spans.negate(right))


def _larger_error(left: Span, right: Span) -> np.ndarray | None:
    errors = [span.error for span in (left, right) if span.error is not None]
    return functools.reduce(np.maximum, errors) if errors else None
