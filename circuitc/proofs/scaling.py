"""The pass from a circuit over the reals to one over the integers. Calls and loops are unrolled."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from circuitc.backends import interpreter
from circuitc.backends.rings import Interval
from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import CircuitError, InputError, Source, UnsupportedError, located
from circuitc.ir.guard import Guard
from circuitc.ir.nested import unrolled
from circuitc.ir.node import Node, attribute, make
from circuitc.ir.ops import ELEMENTWISE, VIEWS, Loop
from circuitc.ir.passes.scalars import checked_positions
from circuitc.ir.polynomials import ranges, spans
from circuitc.ir.polynomials.functions import FUNCTIONS
from circuitc.ir.polynomials.spans import Span, down, uniform, up
from circuitc.proofs.idioms import COMPARISONS, is_count, kink_of
from circuitc.proofs.lowering import Range
from circuitc.proofs.scaled import Arithmetic, Scaled, Value, integers, known, magnitude, rounded, span_of
from circuitc.proofs.smooth import LIMITS, Smooth, ends_of

_CONSTANTS = interpreter.Interpreter(Interval())
_BRANCH_DEPTH = 6


class Scaling:
    """`calibrated` has the ranges that the inputs of smooth gates are held to, if their own are wider."""

    def __init__(self, arithmetic: Arithmetic, calibrated: Mapping[Node, tuple[float, float]]) -> None:
        self.arithmetic, self.calibrated = arithmetic, calibrated
        self.smooth = Smooth(arithmetic, self._evaluate, self.note)
        self.ranges: dict[Node, Range] = {}
        self.held: dict[Node, tuple[float, float]] = {}  # the gates that are held to a calibrated range
        self.line: Source | None = None
        self.widest: tuple[float, Source | None] = 0, None

    @contextlib.contextmanager
    def at_line(self) -> Iterator[None]:
        try:
            yield
        except CircuitError as error:
            raise type(error)(located(self.line, str(error))) from None
        if (width := max(self.arithmetic.widths, default=0)) > self.widest[0]:
            self.widest = width, self.line
        self.arithmetic.widths.clear()

    def outputs(self, circuit: Circuit, arguments: Sequence[Scaled]) -> list[Scaled]:
        results = self.run(circuit, arguments)
        with self.at_line():
            return [self.arithmetic.checked(_as_scaled(own, self.arithmetic)) for own in results]

    def run(self, circuit: Circuit, arguments: Sequence[Any]) -> list[Any]:
        """A value that depends on an input is `Scaled`, and any other is an array."""
        values: dict[Node, Any] = dict(zip(circuit.inputs, arguments, strict=True))
        for node in circuit.nodes:
            operands = [values[operand] for operand in node.operands]
            if node.op in ("call", "scan", "output"):
                values[node] = _RULES[node.op](self, node, *operands)
            elif node.op != "input":
                self.line = circuit.line_of(node) or self.line
                if node.op == "select" and isinstance(operands[0], Scaled):
                    operands.append(_jump_at_threshold(node, values))
                with self.at_line():
                    values[node] = _apply(self, self.arithmetic, node, operands)
                if isinstance(result := values[node], Scaled):
                    attribute(result.node, self.line)
        return [values[node] for node in circuit.outputs]

    def _evaluate(self, polynomial: Circuit, x: Scaled, arithmetic: Arithmetic) -> Scaled:
        values: dict[Node, Value] = {polynomial.inputs[0]: x}
        for node in polynomial.nodes:
            if node.op != "input":
                values[node] = _apply(self, arithmetic, node, [values[operand] for operand in node.operands])
        return _as_scaled(values[polynomial.outputs[0]], arithmetic)

    def note(self, value: Scaled, checked: str | None = None) -> Scaled:
        """Tell `cc.r1cs` of a range that interval arithmetic alone would not find, or that it must check."""
        low = integers(np.ceil(np.ldexp(value.span.low, value.scale)))
        high = integers(np.floor(np.ldexp(value.span.high, value.scale)))
        own = Range(low, high, checked is not None, checked or "", self.line)
        self.ranges[value.node] = own.met(self.ranges.get(value.node, own))
        return value

    def gate(self, node: Node, x: Scaled) -> Scaled:
        if node.op == "reciprocal" and is_count(node.operands[0]) and x.scale == 0:
            return self._over_a_count(x)
        low, high = self.calibrated.get(node, (-np.inf, np.inf))
        if node.op in LIMITS:  # where a gate is flat, it is right on any range
            low, high = -np.inf, np.inf if LIMITS[node.op][1] is not None else high
        if ends_of(x)[0] < low or high < ends_of(x)[1]:
            self.held[node] = low, high
            span = Span(np.clip(x.span.low, low, high), np.clip(x.span.high, low, high))
            x = self._hold(
                Scaled(x.node, x.scale, span), node.op, f"the input of {node.op}, times 2^{x.scale},"
            )
        return self.smooth.gate(node.op, x)

    def _hold(self, x: Scaled, gate: str, name: str) -> Scaled:
        """The range is enforced. A guard records it, so that it goes wherever the integer circuit goes."""
        own = self.ranges[self.note(x, name).node]
        if np.any(own.low > own.high):
            raise InputError(f"the input of {gate} is rounded out of its range; use more bits")
        guard = Guard(gate, float(own.low.min()), float(own.high.max()))
        operand = build.input_("a0", x.node.shape)
        (node,) = nested.call(Circuit([operand], [operand], str(guard), guard), [x.node])
        attribute(node, self.line)
        return Scaled(node, x.scale, x.span)

    def _over_a_count(self, x: Scaled) -> Scaled:
        """1/x from a table. A count of 0, as an index outside its axis gives, has no witness."""
        most, do, axes = max(int(ends_of(x)[1]), 1), self.arithmetic, range(len(x.node.shape))
        counted = Scaled(x.node, 0, uniform(x.node.shape, 1, most))
        held = self._hold(counted, "reciprocal", "the count that is divided by").node
        shape, counts = (
            (most, *x.node.shape),
            build.table(np.arange(1, most + 1).reshape(-1, *[1] * len(axes))),
        )
        hits = build.gate("equals", build.broadcast(held, shape), build.broadcast(counts, shape))
        inverses = 1 / np.arange(1, most + 1)
        table = rounded(np.stack([down(inverses), up(inverses)], -1), do.bits + most.bit_length(), 0)
        node = build.contract(table.node, hits, ["count"], ["count", *axes], axes)
        error = np.full(x.node.shape, math.ldexp(1, -do.bits) if x.span.error is None else 1.0)
        return self.note(do.checked(Scaled(node, table.scale, uniform(x.node.shape, 0, 1, error))))


def _as_scaled(value: Value, arithmetic: Arithmetic) -> Scaled:
    if isinstance(value, Scaled):
        return value
    scale = max(min(2 * arithmetic.bits, arithmetic.capacity - 1) - magnitude(span_of(value).size), 0)
    return arithmetic.checked(rounded(value, scale, 0))


def _apply(scaling: Scaling, do: Arithmetic, node: Node, operands: Sequence[Any]) -> Value:
    if node.op == "unity":
        raise UnsupportedError(
            "cc.fixed_point has no rule for a Fourier transform; multiply by its real matrices"
        )
    if not any(isinstance(operand, Scaled) for operand in operands):
        return np.asarray(interpreter.RULES[node.op](_CONSTANTS, node, *operands))
    if not node.size:
        return np.zeros((*node.shape, 2))
    if node.op in ("add", "sub", "mul", "neg", "relu", "abs", "maximum", "floor"):
        return getattr(do, node.op)(*operands)
    if node.op not in _RULES:
        raise UnsupportedError(f"cc.fixed_point has no rule for {node.op}")
    return _RULES[node.op](scaling, node, *operands)


def _jump_at_threshold(select: Node, values: Mapping[Node, Any]) -> np.ndarray | None:
    """How far apart the exact branches of a `where` can be when rounding turns its comparison.

    That happens only near the threshold, where the branches of a leaky ReLU or an ELU meet.
    """
    condition, *branches = select.operands
    if condition.op not in COMPARISONS or (margin := values[condition].margin) is None:
        return None
    if (kink := kink_of(select)) is not None:
        return up(kink * margin)
    x, threshold = sorted(condition.operands, key=lambda node: not isinstance(values[node], Scaled))
    if isinstance(values[threshold], Scaled):
        return None

    def near(node: Node, depth: int) -> np.ndarray:
        if not isinstance(value := values[node], Scaled):
            return value
        if node is x:
            ends = down(values[threshold][..., 0] - margin), up(values[threshold][..., 1] + margin)
            return np.stack([np.clip(end, value.span.low, value.span.high) for end in ends], -1)
        if depth and node.op in ELEMENTWISE:
            operands = (near(operand, depth - 1) for operand in node.operands)
            return np.asarray(interpreter.RULES[node.op](_CONSTANTS, node, *operands))
        return np.stack(value.span[:2], -1)

    try:
        chosen, otherwise = (near(branch, _BRANCH_DEPTH) for branch in branches)
    except CircuitError:  # intervals cannot take every gate on every range
        return None
    return up(np.abs(chosen - otherwise[..., ::-1]).max(-1))


def _call(scaling: Scaling, node: Node, *operands: Value) -> list[Value]:
    if (guard := node.attrs.body.guard) and isinstance(operands[0], Scaled):
        low, high = ends_of(operands[0])
        if low < guard.low or guard.high < high:
            message = (
                f"the polynomial for {guard} would be taken on [{low:.6g}, {high:.6g}]; give the original "
                "circuit to cc.fixed_point"
            )
            raise InputError(located(node.source, message))
    return scaling.run(node.attrs.body, operands)


def _linear(scaling: Scaling, node: Node, x: Scaled, *indices: np.ndarray) -> Scaled:
    """A move or a sum: the same op on the integers, with the ranges that `polynomialize` would find."""
    if node.op in ("gather", "scatter"):
        size = node.attrs.size if node.op == "scatter" else x.node.shape[node.attrs.batch]
        checked_positions(node, indices[0], size)

    def moved(own: Scaled) -> Scaled:
        tables = [build.table(index, control=True) for index in indices]
        span = ranges.RULES[node.op](None, None, node, own.span, *(Span(1.0 * i, 1.0 * i) for i in indices))
        return Scaled(make(node.op, (own.node, *tables), node.attrs), own.scale, span)

    return scaling.arithmetic.fitted(moved, [x])


def _concat(arithmetic: Arithmetic, parts: Sequence[Value], axis: int) -> Scaled:
    def joined(*own: Scaled) -> Scaled:
        span = spans.joined(lambda arrays: np.concatenate(arrays, axis), [part.span for part in own])
        return Scaled(build.concat([part.node for part in own], axis), own[0].scale, span)

    return arithmetic.alike(joined, parts)


def _contract(scaling: Scaling, node: Node, left: Value, right: Value) -> Scaled:
    def of_spans(a: Span, b: Span) -> Span:
        if left is right and node.attrs.left == node.attrs.right:
            return spans.sum_of_squares(a, node.attrs)
        return spans.contract(a, b, node.attrs)

    return scaling.arithmetic.bilinear(
        lambda *pair: make("contract", pair, node.attrs), of_spans, left, right
    )


def _max(scaling: Scaling, node: Node, x: Scaled) -> Scaled:
    span = x.span.moved(lambda array: array.max(node.attrs))
    return Scaled(make("max", (x.node,), node.attrs), x.scale, span)


def _entry(sequence: Value, step: int) -> Value:
    if not isinstance(sequence, Scaled):
        return sequence[step, ...]
    span = sequence.span.moved(lambda array: array[step, ...])
    return Scaled(build.select(sequence.node, 0, step), sequence.scale, span)


def _stacked(arithmetic: Arithmetic, entries: Sequence[Value], like: Node) -> Value:
    if not entries:
        return np.zeros((0, *like.shape), np.int64) if like.control else np.zeros((0, *like.shape, 2))
    rows = [
        Scaled(
            build.reshape(own.node, (1, *like.shape)), own.scale, own.span.moved(lambda array: array[None])
        )
        if isinstance(own, Scaled)
        else own[None]
        for own in entries
    ]
    arrays = [row for row in rows if not isinstance(row, Scaled)]
    return np.concatenate(arrays) if len(arrays) == len(rows) else _concat(arithmetic, rows, 0)


def _scan(scaling: Scaling, node: Node, *operands: Value) -> list[Value]:
    loop: Loop = node.attrs
    carries, stacked = unrolled(loop, operands, scaling.run, _entry)
    with scaling.at_line():
        results = zip(stacked, loop.body.outputs[loop.carries :])
        return carries + [_stacked(scaling.arithmetic, rows, like) for rows, like in results]


def _compare(op: str, scaling: Scaling, node: Node, left: Value, right: Value) -> Value:
    return scaling.arithmetic.compare(op, left, right)


# For the ops that `Arithmetic` has no method for: (the pass, a node, its operands) -> its value
_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys([*VIEWS, "sum", "gather", "scatter", "mask"], _linear),
    **dict.fromkeys(FUNCTIONS, Scaling.gate),
    **{op: functools.partial(_compare, op) for op in ("below", "at_most", "equals")},
    **dict.fromkeys(
        ["softmax", "log_softmax"],
        lambda scaling, node, x, keep=None: scaling.smooth.softmax(node.op, x, keep),
    ),
    "step": lambda scaling, node, x: scaling.arithmetic.compare("below", known(0, x), x),
    "select": lambda scaling, node, *operands: scaling.arithmetic.select(*operands),
    "unless_endless": lambda scaling, node, going: Scaled(
        build.gate(node.op, going.node), 0, uniform(node.shape, 1, 1)
    ),
    "stop_gradient": lambda scaling, node, x: x,
    "concat": lambda scaling, node, *parts: _concat(scaling.arithmetic, parts, node.attrs.axis),
    "contract": _contract,
    "max": _max,
    "call": _call,
    "scan": _scan,
    "output": lambda scaling, node, results: results[node.attrs.position],
}
