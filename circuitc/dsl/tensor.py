"""The traced value, with NumPy's operators and methods."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NoReturn

import numpy as np

from circuitc.dsl import contraction, indexing
from circuitc.dsl.convert import (
    Traced,
    alike,
    broadcast_together,
    lifted,
    to_axes,
    to_index,
    to_node,
    to_ring,
)
from circuitc.dsl.source import at_user_line, names_line, user_line
from circuitc.ir import build
from circuitc.ir.errors import CircuitError, NumericalError, ShapeError, TraceError
from circuitc.ir.node import Node, attribute, make
from circuitc.ir.ops import Shape

Axis = int | Sequence[int] | None

# NumPy's functions that accept a Tensor. `functions` fills this in.
NUMPY_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}

_NO_BRANCHING = (
    "a traced value has no number yet, so Python's if, while, comparisons and float() cannot use it; "
    "choose with cc.where(mask, a, b) on an integer mask, use a gate such as cc.maximum or "
    "cc.nn.sigmoid, or loop with cc.scan"
)


def traced(node: Node) -> Tensor:
    """Wrap a new node, noting the user's line on it."""
    if node.operands:
        node.source = None
        attribute(node, user_line())
    return Tensor(node)


def elementwise(op: str, left: Any, right: Any) -> Tensor:
    try:
        if type(left) is Tensor and type(right) is Tensor:
            operands: tuple[Node, ...] = (left.node, right.node)
            if operands[0].shape == operands[1].shape and operands[0].control == operands[1].control:
                return Tensor(make(op, operands, (), user_line()))
        return traced(make(op, broadcast_together(alike((left, right)))))
    except CircuitError as error:
        at_user_line(error)
        raise


@names_line
def divide(left: Any, right: Any) -> Tensor:
    divisor = to_ring(right)
    value = divisor.attrs[0] if divisor.op == "const" else None
    if value == 0:
        raise NumericalError("division by the constant zero")
    if isinstance(value, int | Fraction) or (isinstance(value, float) and math.isfinite(value)):
        return elementwise("mul", Tensor(to_ring(left)), 1 / Fraction(value))
    inverse = traced(build.gate("reciprocal", divisor))
    return inverse if type(left) is int and left == 1 else elementwise("mul", left, inverse)


@names_line
def power(base: Any, exponent: Any) -> Tensor:
    value = to_node(exponent).attrs[0] if to_node(exponent).op == "const" else None
    if isinstance(value, int) and value >= 0:
        return traced(build.power(to_node(base), value))
    node = to_ring(base)
    if (
        isinstance(value, int | Fraction | float)
        and math.isfinite(value)
        and Fraction(value).denominator <= 2
    ):
        whole, half = divmod(int(2 * abs(Fraction(value))), 2)
        if half:
            return traced(build.power(build.gate("sqrt" if value > 0 else "rsqrt", node), 2 * whole + 1))
        return traced(build.power(node if value >= 0 else build.gate("reciprocal", node), whole))
    return traced(build.gate("exp", elementwise("mul", exponent, Tensor(build.gate("log", node))).node))


@names_line
def matmul(left: Any, right: Any) -> Tensor:
    return traced(contraction.matmul(to_ring(left), to_ring(right)))


@names_line
def integer_op(op: str, left: Any, right: Any, negate: bool = False) -> Tensor:
    operands = [to_node(left, index=True), to_node(right, index=True)]
    if not all(node.control for node in operands):
        raise TraceError(
            _NO_BRANCHING if op in ("less", "equal") else "// and % work on integer indices only"
        )
    result = make(op, broadcast_together(operands))
    return traced(build.logical_not(result) if negate else result)


class Tensor(Traced):
    """A value in a circuit that is being traced. It behaves like an immutable NumPy array."""

    __slots__ = ()
    __hash__ = Traced.__hash__

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def ndim(self) -> int:
        return len(self.node.shape)

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def T(self) -> Tensor:
        return self.transpose()

    def __repr__(self) -> str:
        return f"Tensor({'index, ' if self.node.control else ''}shape={self.shape})"

    def __add__(self, other: Any) -> Tensor:
        return elementwise("add", self, other)

    def __radd__(self, other: Any) -> Tensor:
        # Python's sum() starts from 0, which should not cost a gate.
        return self if type(other) is int and other == 0 else elementwise("add", other, self)

    def __sub__(self, other: Any) -> Tensor:
        return elementwise("sub", self, other)

    def __rsub__(self, other: Any) -> Tensor:
        return elementwise("sub", other, self)

    def __mul__(self, other: Any) -> Tensor:
        return elementwise("mul", self, other)

    def __rmul__(self, other: Any) -> Tensor:
        return self if type(other) is int and other == 1 else elementwise("mul", other, self)

    def __truediv__(self, other: Any) -> Tensor:
        return divide(self, other)

    def __rtruediv__(self, other: Any) -> Tensor:
        return divide(other, self)

    def __pow__(self, exponent: Any) -> Tensor:
        return power(self, exponent)

    def __rpow__(self, base: Any) -> Tensor:
        return power(base, self)

    def __matmul__(self, other: Any) -> Tensor:
        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> Tensor:
        return matmul(other, self)

    def __neg__(self) -> Tensor:
        return traced(build.neg(self.node))

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return traced(build.gate("abs", lifted(self.node)))

    # Comparisons and logic are for indices. They give masks of 0 and 1.

    def __floordiv__(self, other: Any) -> Tensor:
        return integer_op("floordiv", self, other)

    def __mod__(self, other: Any) -> Tensor:
        return integer_op("mod", self, other)

    def __rfloordiv__(self, other: Any) -> Tensor:
        return integer_op("floordiv", other, self)

    def __rmod__(self, other: Any) -> Tensor:
        return integer_op("mod", other, self)

    def __lt__(self, other: Any) -> Tensor:
        return integer_op("less", self, other)

    def __gt__(self, other: Any) -> Tensor:
        return integer_op("less", other, self)

    def __le__(self, other: Any) -> Tensor:
        return integer_op("less", other, self, negate=True)

    def __ge__(self, other: Any) -> Tensor:
        return integer_op("less", self, other, negate=True)

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return integer_op("equal", self, other)

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return integer_op("equal", self, other, negate=True)

    @names_line
    def __and__(self, other: Any) -> Tensor:
        return traced(build.mul(*broadcast_together([to_index(self), to_index(other)])))

    def __or__(self, other: Any) -> Tensor:
        return ~(~self & (other == 0))

    def __invert__(self) -> Tensor:
        return self == 0

    __rand__, __ror__ = __and__, __or__

    def __bool__(self) -> NoReturn:
        raise at_user_line(TraceError(_NO_BRANCHING))

    __float__ = __int__ = __index__ = __complex__ = __bool__

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise at_user_line(
            TraceError("a traced value cannot become a NumPy array; use cc.stack or cc.asarray")
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs:
            message = f"numpy.{ufunc.__name__} cannot write or reduce a traced value; write a = a + b, not +="
            raise at_user_line(TraceError(message))
        return self.__array_function__(ufunc, (), inputs, {})

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in NUMPY_FUNCTIONS:
            raise at_user_line(TraceError(f"numpy.{function.__name__} cannot be traced; see docs/dsl.md"))
        return NUMPY_FUNCTIONS[function](*args, **kwargs)

    def __len__(self) -> int:
        if not self.shape:
            raise at_user_line(
                TraceError("a scalar has no length; trace this input with a shape such as (3,)")
            )
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(len(self)))

    @names_line
    def __getitem__(self, key: Any) -> Tensor:
        return traced(indexing.index(self.node, key))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise at_user_line(
            TraceError("a traced value cannot be changed; build a new one with cc.stack or cc.where")
        )

    @names_line
    def reshape(self, *shape: Any) -> Tensor:
        sizes = [int(size) for size in (shape[0] if len(shape) == 1 and np.ndim(shape[0]) else shape)]
        if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0 and self.size % known == 0:
            sizes[sizes.index(-1)] = self.size // known
        if min(sizes, default=0) < 0 or math.prod(sizes) != self.size:
            raise ShapeError(f"cannot reshape {self.shape}, which has {self.size} entries, to {tuple(sizes)}")
        return traced(build.reshape(self.node, tuple(sizes)))

    def ravel(self) -> Tensor:
        return self.reshape(self.size)

    flatten = ravel

    @names_line
    def transpose(self, *order: Any) -> Tensor:
        axes = order[0] if len(order) == 1 and not isinstance(order[0], int) else order
        return traced(build.transpose(self.node, to_axes(axes or range(self.ndim)[::-1], self.ndim)))

    @names_line
    def sum(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        return traced(build.reduce("sum", self.node, to_axes(axis, self.ndim), keepdims))

    @names_line
    def mean(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        return self.sum(axis, keepdims) / math.prod(self.shape[n] for n in to_axes(axis, self.ndim))

    @names_line
    def max(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        return traced(build.reduce("max", lifted(self.node), to_axes(axis, self.ndim), keepdims))
