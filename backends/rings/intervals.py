"""Intervals of float64 that round outwards, so that a result encloses the exact one."""

import ctypes
import functools
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from circuitc.backends.rings.base import ALL_GATES, Arithmetic, Element, Ring
from circuitc.backends.rings.builder import Builder, Value, with_vectors
from circuitc.backends.rings.enclosures import TRANSCENDENTAL, enclose
from circuitc.backends.rings.floats import Float64
from circuitc.ir.build import Number
from circuitc.ir.errors import InputError, TraceError, UnsupportedError
from circuitc.ir.gates import GATES
from circuitc.ir.ops import Shape

Pair = tuple[Any, Any]  # the lower and the upper end: arrays, or native values

_LARGEST = sys.float_info.max
_SMALLEST = sys.float_info.min
CALLBACK_NAME = "circuitc_interval_gate"


class _Rules:
    """Interval arithmetic in terms of `do`, which applies one correctly rounded operation to the ends."""

    def __init__(self, do: Callable[..., Any]) -> None:
        self.do = do

    def outwards(self, lower: Any, upper: Any, slack: float = 0.0) -> Pair:
        """|x|·2⁻⁵² is at least the gap to x's neighbour. `slack` covers results that underflowed."""
        do = self.do
        lower, upper = do("minimum", lower, _LARGEST), do("maximum", upper, -_LARGEST)
        below, above = (do("add", do("multiply", do("abs", end), 2.0**-52), slack) for end in (lower, upper))
        return do("subtract", lower, below), do("add", upper, above)

    def add(self, left: Pair, right: Pair) -> Pair:
        return self.outwards(self.do("add", left[0], right[0]), self.do("add", left[1], right[1]))

    def neg(self, operand: Pair) -> Pair:
        return self.do("negative", operand[1]), self.do("negative", operand[0])

    def mul(self, left: Pair, right: Pair) -> Pair:
        do = self.do
        lowers, uppers = [], []
        for a in left:
            for b in right:
                # The size is 0 exactly when a factor is, and then so is the product, even with an infinity.
                zero = do("equal", do("minimum", do("abs", a), do("abs", b)), 0.0)
                product = do("multiply", a, b)
                lower, upper = self.outwards(product, product, _SMALLEST)
                positive = do("less", 0.0, do("multiply", do("copysign", 1.0, a), b))
                lowers.append(do("where", zero, 0.0, do("where", positive, do("maximum", lower, 0.0), lower)))
                uppers.append(do("where", zero, 0.0, do("where", positive, upper, do("minimum", upper, 0.0))))
        return (
            functools.reduce(functools.partial(do, "minimum"), lowers),
            functools.reduce(functools.partial(do, "maximum"), uppers),
        )

    def maximum(self, left: Pair, right: Pair) -> Pair:
        return self.do("maximum", left[0], right[0]), self.do("maximum", left[1], right[1])

    def compare(self, name: str, left: Pair, right: Pair) -> Pair:
        """From whether it holds for certain to whether it may hold. A NaN leaves it open."""
        do = self.do
        if name == "equals":
            first, second = self.compare("at_most", left, right), self.compare("at_most", right, left)
            return do("minimum", first[0], second[0]), do("minimum", first[1], second[1])
        holds, fails = ("less", "less_equal") if name == "below" else ("less_equal", "less")
        return do("where", do(holds, left[1], right[0]), 1.0, 0.0), do(
            "where", do(fails, right[1], left[0]), 0.0, 1.0
        )

    def select(self, condition: Pair, chosen: Pair, otherwise: Pair) -> Pair:
        """An open condition gives an interval that holds both branches."""
        do, (least, most) = self.do, self.gate("abs", condition)
        either = do("minimum", chosen[0], otherwise[0]), do("maximum", chosen[1], otherwise[1])
        lower, upper = (
            do("where", do("less", 0.0, least), a, do("where", do("equal", most, 0.0), b, both))
            for a, b, both in zip(chosen, otherwise, either)
        )
        return lower, upper

    def gate(self, name: str, operand: Pair) -> Pair:
        do, (lower, upper) = self.do, operand
        match name:
            case "relu":
                return self.maximum(operand, (0.0, 0.0))
            case "abs":
                least, most = self.maximum(operand, self.neg(operand))
                return do("maximum", least, 0.0), most
            case "step":  # the last step gives 0 for the rest, and keeps a NaN
                lower, upper = (
                    do("where", do("less", 0.0, end), 1.0, do("maximum", end, 0.0)) for end in operand
                )
                return lower, upper
            case "floor":
                return do("floor", lower), do("floor", upper)
            case "sqrt":
                least = do("sqrt", lower)
                return self.outwards(least, do("maximum", do("sqrt", upper), least))
            case "rsqrt":
                return self.gate("reciprocal", self.gate("sqrt", operand))
        least, most = self.outwards(do("divide", 1.0, upper), do("divide", 1.0, lower), _SMALLEST)
        least = do("where", do("less", 0.0, lower), do("maximum", least, 0.0), least)
        holds_zero = do("equal", self.gate("abs", operand)[0], 0.0)
        return do("where", holds_zero, -math.inf, least), do("where", holds_zero, math.inf, most)


_ON_ARRAYS = _Rules(lambda name, *operands: getattr(np, name)(*operands))


def _ends(array: np.ndarray) -> Pair:
    return array[..., 0], array[..., 1]


def _joined(ends: Pair) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*ends), axis=-1)


def _around(value: int | Fraction | float) -> tuple[float, float]:
    """The nearest floats below and above. Python compares a float with an exact number exactly."""
    try:
        nearest = float(value)
    except OverflowError:
        nearest = math.inf if value > 0 else -math.inf
    return (
        math.nextafter(nearest, -math.inf) if nearest > value else nearest,
        math.nextafter(nearest, math.inf) if nearest < value else nearest,
    )


@dataclass(frozen=True)
class Interval(Ring):
    """Intervals that enclose the exact result, whatever the rounding.

    Arrays gain a last axis of (lower, upper). An operand that leaves a gate's domain gives NaN.

    Examples
    --------
    >>> lower, upper = cc.compile(cc.trace(lambda x: x / 3, x=()), cc.rings.Interval())([3, 6])
    >>> bool(0.99 < lower <= 1 and 2 <= upper < 2.01)
    True
    """

    @property
    def element_shape(self) -> Shape:
        return (2,)

    @property
    def gates(self) -> frozenset[str]:
        return ALL_GATES - {
            name
            for name, gate in GATES.items()
            if gate.fault or (gate.spelling and name not in TRANSCENDENTAL)
        }

    @property
    def parts(self) -> int:
        return 2

    def constant(self, value: Number) -> np.ndarray:
        if isinstance(value, complex):
            raise UnsupportedError(f"the constant {value} is not in {self}")
        return np.array(_around(value))

    def asarray(self, values: Any, name: str) -> np.ndarray:
        given = np.asarray(values)
        if given.shape[-1:] != (2,):
            return Float64().asarray(given, name)  # the caller reports the shape
        if given.dtype.kind == "f" and given.itemsize <= 8 and isinstance(values, np.ndarray):
            array = given.astype(np.float64, copy=False)
        else:
            array = self._enclosing(np.asarray(values, object), name)
        lower, upper = _ends(array)
        if (lower > upper).any():
            raise InputError(
                f"argument {name!r} holds {array[lower > upper][0]}, whose lower end is the larger"
            )
        return np.where(np.isnan(array).any(axis=-1, keepdims=True), math.nan, array)

    def _enclosing(self, numbers: np.ndarray, name: str) -> np.ndarray:
        """Large integers and fractions round outwards too."""
        ends = []
        for position, entry in enumerate(numbers.flat):
            number = entry.item() if isinstance(entry, np.generic) else entry
            if not isinstance(number, int | float | Fraction):
                raise TraceError(
                    f"argument {name!r} holds {type(entry).__name__} values, which are not in {self}"
                )
            ends.append(_around(number)[position % 2])
        return np.array(ends).reshape(numbers.shape)

    def add(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return _joined(_ON_ARRAYS.add(_ends(left), _ends(right)))

    def neg(self, operand: np.ndarray) -> np.ndarray:
        return _joined(_ON_ARRAYS.neg(_ends(operand)))

    def mul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return _joined(_ON_ARRAYS.mul(_ends(left), _ends(right)))

    def maximum(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return _joined(_ON_ARRAYS.maximum(_ends(left), _ends(right)))

    def gate(self, name: str, operand: np.ndarray) -> np.ndarray:
        if name not in TRANSCENDENTAL:
            return _joined(_ON_ARRAYS.gate(name, _ends(operand)))
        return self._enclosed(name, operand)

    def binary_gate(self, name: str, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        if name in TRANSCENDENTAL:
            return self._enclosed(name, left, right)
        return _joined(_ON_ARRAYS.compare(name, _ends(left), _ends(right)))

    def select(self, condition: np.ndarray, chosen: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        return _joined(_ON_ARRAYS.select(_ends(condition), _ends(chosen), _ends(otherwise)))

    def _enclosed(self, name: str, *operands: np.ndarray) -> np.ndarray:
        ends = np.concatenate(np.broadcast_arrays(*operands), axis=-1)
        results = [enclose(name, *own) for own in ends.reshape(-1, ends.shape[-1]).tolist()]
        return np.array(results, np.float64).reshape(*ends.shape[:-1], 2)

    def arithmetic(self, builder: Builder) -> Arithmetic:
        return IntervalArithmetic(self, builder)


@ctypes.CFUNCTYPE(None, ctypes.c_int32, ctypes.POINTER(ctypes.c_double), *[ctypes.c_double] * 4)
def _callback(gate: int, result: Any, *ends: float) -> None:
    result[0], result[1] = enclose(TRANSCENDENTAL[gate], *ends)


def callback_address() -> int:
    return ctypes.c_size_t.from_buffer_copy(_callback).value


class IntervalArithmetic(Arithmetic):
    """The C library proves nothing about exp or sin, so those gates call back into Arb."""

    def __init__(self, ring: Ring, builder: Builder) -> None:
        super().__init__(ring, builder)
        self.rules = _Rules(self._do)

    def _do(self, name: str, *operands: Value | float) -> Value:
        builder = self.builder
        values = [own if isinstance(own, Value) else builder.const("double", own) for own in operands]
        # None of these is marked `contract`: each must round by itself.
        instructions = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
        comparisons = {"less": "fcmp olt", "less_equal": "fcmp ole", "equal": "fcmp oeq"}
        if name in instructions:
            return builder.binary(instructions[name], *values)
        if name in comparisons:
            return builder.compare(comparisons[name], *values)
        if name == "where":
            return builder.select(*values)
        if name == "negative":
            return builder.negate(values[0])
        return builder.intrinsic("fabs" if name == "abs" else name, *values)

    def _ends(self, element: Element) -> Pair:
        return element[0] or self.zero_word(), element[1] or self.zero_word()

    def constant(self, value: Number) -> Element:
        return tuple(self.builder.const("double", end) for end in self.ring.constant(value).tolist())

    def lift(self, integer: Value) -> Element:
        nearest = self.builder.cast("sitofp", integer, "double")
        exact = self._do("less", self._do("abs", nearest), 2.0**53)
        return tuple(self._do("where", exact, nearest, end) for end in self.rules.outwards(nearest, nearest))

    def add(self, left: Element, right: Element) -> Element:
        if not (any(left) and any(right)):
            return left if any(left) else right
        return self.rules.add(self._ends(left), self._ends(right))

    def neg(self, operand: Element) -> Element:
        return self.rules.neg(self._ends(operand)) if any(operand) else operand

    def mul(self, left: Element, right: Element) -> Element:
        if not (any(left) and any(right)):
            return self.zero
        return self.rules.mul(self._ends(left), self._ends(right))

    def maximum(self, left: Element, right: Element) -> Element:
        return self.rules.maximum(self._ends(left), self._ends(right))

    def gate(self, name: str, operand: Element) -> Element:
        if name in TRANSCENDENTAL:
            return self._enclosed(name, self._ends(operand) * 2)
        return self.rules.gate(name, self._ends(operand))

    def binary_gate(self, name: str, left: Element, right: Element) -> Element:
        if name in TRANSCENDENTAL:
            return self._enclosed(name, self._ends(left) + self._ends(right))
        return self.rules.compare(name, self._ends(left), self._ends(right))

    def select(self, condition: Element, chosen: Element, otherwise: Element) -> Element:
        return self.rules.select(self._ends(condition), self._ends(chosen), self._ends(otherwise))

    def _enclosed(self, name: str, ends: tuple[Value, ...]) -> Element:
        builder = with_vectors(self.builder, f"{name} in {self.ring}")
        result, number = builder.allocate("double", 2), builder.const("i32", TRANSCENDENTAL.index(name))
        lanes = []
        for lane in range(max(end.width for end in ends)):
            # Ctrl-C can cut the callback short, and must not leave a wrong enclosure behind.
            builder.store(builder.widen(builder.const("double", math.nan), 2), result)
            arguments = [number, result, *(builder.lane(end, lane) for end in ends)]
            builder.call_back(CALLBACK_NAME, arguments)
            lanes.append(builder.load(result, "double", 2))
        return tuple(builder.vector([builder.lane(pair, end) for pair in lanes]) for end in (0, 1))
