"""Carries ranges and errors from a circuit's inputs to its outputs."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from circuitc.ir.balls import above, ball, below, working_precision
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import CircuitError, InputError, UnsupportedError, located
from circuitc.ir.gates import GATES
from circuitc.ir.nested import unrolled
from circuitc.ir.node import Node
from circuitc.ir.ops import NESTED, OPS, Kind, Loop
from circuitc.ir.polynomials import spans
from circuitc.ir.polynomials.functions import FUNCTIONS, image, largest_slope, require_domain
from circuitc.ir.polynomials.norms import as_norm
from circuitc.ir.polynomials.spans import Span, down, times, total_error, uniform, up

Values = Mapping[Node, Any]


class UnboundedError(InputError):
    def __init__(self, message: str, gate: Node | None = None) -> None:
        super().__init__(message)
        self.gate = gate


class Analysis:
    """The circuit when each analytic gate may be off by its entry in `errors`, wherever its input lies.

    `ranges` is where those inputs can then lie. If each gate's replacement keeps to its error on its range,
    then by induction along the circuit, the outputs are within `error` of the original ones.
    """

    def __init__(self, circuit: Circuit, inputs: Sequence[Span], errors: Mapping[Node, float]) -> None:
        self.errors = errors
        self.ranges: dict[Node, tuple[float, float]] = {}
        with np.errstate(all="ignore"):
            self.outputs = self.run(circuit, inputs)
        known = (span.error for span in self.outputs if span.error is not None)
        self.error = max((float(error.max(initial=0)) for error in known), default=0.0)

    def run(self, circuit: Circuit, inputs: Sequence[Span]) -> list[Span]:
        values: dict[Node, Any] = dict(zip(circuit.inputs, inputs))
        for node in circuit.nodes:
            if node.op != "input":
                result = RULES[node.op](self, values, node, *(values[operand] for operand in node.operands))
                values[node] = _whole(result) if node.control else result
        return [values[node] for node in circuit.outputs]

    def record(self, gate: Node, lows: np.ndarray, highs: np.ndarray) -> tuple[float, float]:
        low, high = (float(lows.min()), float(highs.max())) if lows.size else (0.0, 0.0)
        if not math.isfinite(high - low):
            raise UnboundedError(f"the input of {gate.op} is unbounded", gate)
        try:
            require_domain(gate.op, low, high)
        except CircuitError as error:
            raise type(error)(located(gate.source, str(error))) from None
        before = self.ranges.get(gate, (low, high))
        self.ranges[gate] = min(low, before[0]), max(high, before[1])
        return low, high


def steps_of(circuit: Circuit) -> int:
    """How many nodes an analysis visits."""
    inner = (
        steps_of(node.attrs.body) * (node.attrs.length if node.op == "scan" else 1)
        for node in circuit.nodes
        if node.op in NESTED
    )
    return len(circuit.nodes) + sum(inner)


def _whole(span: Span) -> Span:
    """An index is an integer, and a large one may wrap around."""
    fits = span.size < 2.0**52
    return Span(np.where(fits, np.ceil(span.low), -np.inf), np.where(fits, np.floor(span.high), np.inf))


def _numbers(array: np.ndarray) -> Span:
    try:
        if array.dtype.kind == "c":
            raise TypeError
        nearest = array.astype(np.float64)
    except (TypeError, OverflowError):
        raise UnsupportedError("polynomialize needs real constants that float64 can hold") from None
    low, high = (nearest, nearest) if array.dtype.kind == "f" else (down(nearest), up(nearest))
    exact = Span(np.where(array == 0, 0.0, low), np.where(array == 0, 0.0, high))
    return Span(
        np.where(np.isfinite(nearest), exact.low, -np.inf), np.where(np.isfinite(nearest), exact.high, np.inf)
    )


def _gate(analysis: Analysis, values: Values, node: Node, x: Span) -> Span:
    low, high = analysis.record(node, x.low, x.high)
    own = analysis.errors.get(node)
    passed = None if x.error is None else times(largest_slope(node.op, low, high), x.error)
    return _approximated(node, *image(node.op, low, high), own, passed)


def _approximated(node: Node, low: float, high: float, own: float | None, passed: np.ndarray | None) -> Span:
    if own is not None:
        low, high = float(down(low - own)), float(up(high + own))
    return uniform(node.shape, low, high, total_error([own, passed]))


def _softmax(analysis: Analysis, values: Values, node: Node, x: Span, keep: Span | None = None) -> Span:
    """A row of the Jacobian has absolute sum at most 1/2, and for log-softmax at most 2."""
    counts = np.ones(node.shape, bool) if keep is None else keep.size > 0
    low, high = analysis.record(node, x.low[counts], x.high[counts])
    with working_precision():
        least = ball(low) - high - ball(node.shape[-1]).log()
        ends = (max(below(least.exp()), 0), 1.0) if node.op == "softmax" else (below(least), 0.0)
    gain = 0.5 if node.op == "softmax" else 2
    passed = None if x.error is None else gain * np.where(counts, x.error, 0).max(-1, keepdims=True)
    result = _approximated(node, *ends, analysis.errors.get(node), passed)
    return result if keep is None else _masked(result, keep)


def _masked(value: Span, keep: Span) -> Span:
    may_drop = (keep.low <= 0) & (keep.high >= 0)
    low, high = (
        np.where(may_drop, np.minimum(value.low, 0), value.low),
        np.where(may_drop, np.maximum(value.high, 0), value.high),
    )
    return Span(low, high, value.error).moved(lambda array: np.where(keep.size > 0, array, 0))


def _mul(analysis: Analysis, values: Values, node: Node, left: Span, right: Span) -> Span:
    if node.operands[0] is node.operands[1]:
        return spans.square(left)
    result, norm = spans.multiply(left, right), as_norm(node)
    if norm is None:
        return result
    # With r the root and y the result, the Jacobian is r·(I − c·yyᵀ). A row's absolute sum is at most r·gain.
    x, count = values[norm.value], math.prod(node.shape[axis] for axis in norm.axes)
    with working_precision():
        most = above((ball(norm.weight.denominator) / norm.weight.numerator).sqrt())
        gain = above(1 + ball(count).sqrt() / 2)
    own = times(x.size, analysis.errors[norm.root]) if norm.root in analysis.errors else None
    largest_root = values[norm.root].high.max()
    passed = None if x.error is None else times(gain * largest_root, x.hull(norm.axes).error)
    size, error = up(most + (0 if own is None else own), 2), total_error([own, passed])
    if error is not None and result.error is not None:
        result = result._replace(error=np.minimum(result.error, error))
    return result.within(-size, size)


def _contract(analysis: Analysis, values: Values, node: Node, *operands: Span) -> Span:
    left, right, kept = node.attrs
    summed = tuple(axis for axis, label in enumerate(left) if label not in kept)
    result = spans.contract(operands[0], operands[1], node.attrs)
    if node.operands[0] is node.operands[1] and left == right:
        return spans.sum_of_squares(operands[0], node.attrs)
    for own in (0, 1):
        if node.operands[own].op == "softmax" and len(summed) == 1 and node.attrs[own][-1] not in kept:
            labels = (node.attrs[own], node.attrs[1 - own], kept)
            result = _averaged(result, operands[own], operands[1 - own], labels)
    return result


def _averaged(result: Span, weights: Span, value: Span, labels: Sequence[Sequence[int]]) -> Span:
    """Exact softmax weights sum to at most 1, so their average lies between 0 and the values."""
    hull = value.hull(labels[1].index(labels[0][-1]))
    ones = np.ones_like(weights.low[..., :1])

    def placed(array: np.ndarray) -> np.ndarray:
        return spans.einsum(ones, np.maximum(array, 0), labels)

    count = weights.low.shape[-1] + 4
    own = None if weights.error is None else spans.einsum(weights.error, value.size, labels)
    slack = 0 if own is None else up(own, count)
    error = total_error([own, None if hull.error is None else placed(hull.error)], count)
    if error is not None and result.error is not None:
        result = result._replace(error=np.minimum(result.error, error))
    return result.within(-up(placed(-hull.low) + slack), up(placed(hull.high) + slack))


def _gather(analysis: Analysis, values: Values, node: Node, source: Span, index: Span) -> Span:
    (batch,) = node.attrs
    is_known = (index.low == index.high) & (index.low >= 0) & (index.low < source.low.shape[batch])
    positions = index.low.astype(np.int64)
    if not is_known.all():
        source, positions = source.hull(batch), np.zeros_like(positions)
    return source.moved(lambda array: array[(*np.indices(positions.shape, sparse=True)[:batch], positions)])


def _scatter(analysis: Analysis, values: Values, node: Node, updates: Span, index: Span) -> Span:
    """Any of the updates may land on any entry."""
    (batch, _), either = node.attrs, uniform(updates.low.shape, 0, 1)
    total = spans.add_up(_masked(updates, either), tuple(range(batch, index.low.ndim)))
    return total.moved(lambda array: np.expand_dims(array, batch)).filling(node.shape)


def _less(analysis: Analysis, values: Values, node: Node, left: Span, right: Span) -> Span:
    return Span(1.0 * (left.high < right.low), 1.0 * (left.low < right.high))


def _equal(analysis: Analysis, values: Values, node: Node, left: Span, right: Span) -> Span:
    always = (left.low == right.high) & (left.high == right.low)
    return Span(1.0 * always, 1.0 * ((left.low <= right.high) & (right.low <= left.high)))


def _scan(analysis: Analysis, values: Values, node: Node, *operands: Span) -> list[Span]:
    loop: Loop = node.attrs
    carries, stacked = unrolled(
        loop, operands, analysis.run, lambda span, step: span.moved(operator.itemgetter((step, ...)))
    )
    return carries + [
        spans.joined(np.stack, rows) if rows else uniform((0, *result.shape), 0, 0)
        for rows, result in zip(stacked, loop.body.outputs[loop.carries :])
    ]


def _refuse(analysis: Analysis, values: Values, node: Node, *operands: Span) -> Span:
    raise UnsupportedError(located(node.source, f"ranges are not carried through {node.op}"))


def _plain(rule: Callable[..., Any]) -> Callable[..., Any]:
    return lambda analysis, values, node, *operands: rule(node, *operands)


def _view(move: Callable[[Node, np.ndarray], np.ndarray]) -> Callable[..., Span]:
    return _plain(lambda node, x: x.moved(lambda array: move(node, array)))


RULES: dict[str, Callable[..., Any]] = {
    "const": _plain(lambda node: _numbers(np.array(node.attrs.value))),
    "table": _plain(lambda node: _numbers(node.attrs.table.array)),
    "add": _plain(lambda node, a, b: spans.add(a, b)),
    "sub": _plain(lambda node, a, b: spans.add(a, spans.negate(b))),
    "neg": _plain(lambda node, x: spans.negate(x)),
    "mul": _mul,
    "sum": _plain(lambda node, x: spans.add_up(x, node.attrs)),
    "contract": _contract,
    "broadcast": _view(lambda node, array: np.broadcast_to(array, node.shape)),
    "reshape": _view(lambda node, array: np.reshape(array, node.shape)),
    "transpose": _view(lambda node, array: np.transpose(array, node.attrs)),
    "slice": _view(
        lambda node, array: array[
            (slice(None),) * node.attrs.axis + (slice(node.attrs.start, node.attrs.stop),)
        ]
    ),
    "concat": _plain(
        lambda node, *parts: spans.joined(lambda arrays: np.concatenate(arrays, node.attrs.axis), parts)
    ),
    "gather": _gather,
    "scatter": _scatter,
    "mask": _plain(lambda node, x, keep: _masked(x, keep)),
    "lift": _plain(lambda node, x: x),
    "less": _less,
    "equal": _equal,
    "floordiv": _plain(lambda node, a, b: Span(np.where((a.low >= 0) & (b.low >= 0), 0, -a.size), a.size)),
    "mod": _plain(lambda node, a, b: Span(np.minimum(b.low + 1, 0), np.maximum(b.high - 1, 0))),
    "stop_gradient": _plain(lambda node, x: x),
    **{name: _gate if name in FUNCTIONS else _refuse for name in GATES},
    "softmax": _softmax,
    "log_softmax": _softmax,
    **{op: _refuse for op, entry in OPS.items() if entry.kind is Kind.NONSMOOTH},
    "call": lambda analysis, values, node, *operands: analysis.run(node.attrs.body, operands),
    "scan": _scan,
    "output": _plain(lambda node, results: results[node.attrs.position]),
}
