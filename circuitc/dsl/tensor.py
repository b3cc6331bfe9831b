"""The traced value, with NumPy's operators and methods."""

from __future__ import annotations

import functools
import importlib
import math
import operator
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from circuitc.dsl import arithmetic, complex_parts, contraction, dispatch, indexing, integers
from circuitc.dsl.convert import (
    Axis,
    Operand,
    Traced,
    alike,
    broadcast_together,
    common_kind,
    holds_traced,
    kind_of,
    to_axes,
    to_ring,
)
from circuitc.dsl.integers import lifted
from circuitc.dsl.sharing import UNREADABLE, Move, Origin
from circuitc.dsl.source import at_user_line, names_line, user_line
from circuitc.ir import build
from circuitc.ir.errors import CircuitError, LimitError, ShapeError, TraceError
from circuitc.ir.gates.piecewise import truncated
from circuitc.ir.node import Node, attribute, make
from circuitc.ir.ops import Shape

# `numpy.array` of a traced value holds one Python object for each entry.
MOST_ARRAY_ENTRIES = 100_000
DEVICE = "circuit"

_NO_BRANCHING = (
    "a traced value has no number yet, so Python's if, while and float() cannot use it, nor can an array of "
    "floats hold it; choose with cc.where(mask, a, b) or cc.maximum, loop with cc.scan or cc.while_loop, "
    "and make a list or an array of traced scalars into one value with cc.asarray"
)


def traced(node: Node, kind: str = "f") -> Tensor:
    """Wrap a new node, noting the user's line on it. `kind` is as `kind_of` gives it."""
    if node.operands:
        node.source = None
        attribute(node, user_line())
    return Mask(node) if kind == "b" else Whole(node) if kind == "i" and not node.control else Tensor(node)


def number_kind(*values: Operand) -> str:
    """The kind of a sum or a product, in which booleans count as integers."""
    return "f" if common_kind(values) == "f" else "i"


_COUNTED_MASKS = (
    "adding two comparisons of indices counts them, where NumPy's booleans would give 'or'. "
    "Say which you mean: a | b, or a.astype(int) + b."
)


def elementwise(op: str, left: Operand, right: Operand) -> Tensor:
    """A sum, a difference or a product. On masks, × is "and". + is "or", but counts masks of indices."""
    try:
        if type(left) is Tensor and type(right) is Tensor:
            operands: tuple[Node, ...] = (left.node, right.node)
            if operands[0].shape == operands[1].shape and operands[0].control == operands[1].control:
                return Tensor(make(op, operands, (), user_line()))
        has_kind = isinstance(left, Mask | Whole) or isinstance(right, Mask | Whole)
        kind = common_kind([left, right]) if has_kind else "f"
        if kind == "b" and op == "add" and all(node.control for node in alike((left, right))):
            warnings.warn(_COUNTED_MASKS, stacklevel=3)
        elif kind == "b" and op != "sub":
            return bitwise("or" if op == "add" else "and", left, right)
        return traced(make(op, broadcast_together(alike((left, right)))), "f" if kind == "f" else "i")
    except CircuitError as error:
        at_user_line(error)
        raise


@names_line
def gate(name: str, *operands: Operand) -> Tensor:
    if name in ("real", "imag", "abs") and (pair := complex_parts.transformed_parts(to_ring(operands[0]))):
        return traced(build.gate("hypot", *pair) if name == "abs" else pair[name == "imag"])
    return traced(arithmetic.gate(name, *operands))


@names_line
def divide(left: Operand, right: Operand) -> Tensor:
    return traced(arithmetic.divide(left, right))


@names_line
def power(base: Operand, exponent: Operand) -> Tensor:
    return traced(arithmetic.power(base, exponent))


@names_line
def matmul(left: Operand, right: Operand) -> Tensor:
    return traced(contraction.matmul(to_ring(left), to_ring(right)))


@names_line
def floor_division(op: str, left: Operand, right: Operand) -> Tensor:
    return traced(arithmetic.floor_division(op, left, right), number_kind(left, right))


@names_line
def compare(relation: str, left: Operand, right: Operand) -> Tensor:
    return traced(arithmetic.compare(relation, left, right), "b")


@names_line
def bitwise(op: str, left: Operand, right: Operand) -> Tensor:
    return traced(arithmetic.bitwise(op, left, right), common_kind([left, right]))


@names_line
def shifted(left: Operand, bits: Any, is_up: bool) -> Tensor:
    """`<<` or `>>`. A traced count past 62 is an index out of range."""
    if common_kind([left, bits]) == "f":
        raise TraceError("<< and >> work on indices, not on values; write x * 2**k or x // 2**k")
    if not holds_traced(bits) and not np.isin(bits, range(63)).all():
        raise ShapeError(f"an index can be shifted by 0 to 62 bits, not {bits}")
    powers = 2 ** np.arange(63, dtype=np.int64)
    factor = (
        traced(indexing.take(build.table(powers, True), bits, 0), "i") if holds_traced(bits) else powers[bits]
    )
    return elementwise("mul", left, factor) if is_up else floor_division("floordiv", left, factor)


def _in_place(operation: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Any], Tensor]:
    """A scalar is immutable, as in NumPy. Where NumPy would refuse, the result is a new value too."""

    def method(self: Tensor, other: Any) -> Tensor:
        result = operation(self, other)
        kind = kind_of(result)
        if isinstance(self, Whole) and operation in (operator.pow, operator.matmul):
            kind = number_kind(self, other)
        if not self._is_array or result.shape != self.shape or kind != kind_of(self):
            return result
        self._change(result.node)
        return self

    return method


def _method(name: str) -> Callable[..., Any]:
    """The method that stands for NumPy's function of the same name."""

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        return dispatch.apply(name, (self, *args), kwargs)

    method.__name__ = name
    method.__doc__ = f"As `numpy.{name}`."
    return method


class Tensor(Traced):
    """A value in a circuit that is being traced. It behaves like a NumPy array.

    Parameters
    ----------
    node : Node
        What it stands for. `cc.trace` and the DSL's functions make tensors, so users seldom do.

    Examples
    --------
    >>> x = cc.zeros((2, 3))
    >>> (x.T @ x).at[0, 0].set(1)
    Tensor(shape=(3, 3))
    """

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
    def _is_array(self) -> bool:
        """Rather than a scalar. A view without axes is one."""
        return bool(self.shape or self._moves)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        return self.swapaxes(-1, -2)

    @property
    def real(self) -> Tensor:
        return self.maybe_viewed_by(gate("real", self))

    @property
    def imag(self) -> Tensor:
        return self.maybe_viewed_by(gate("imag", self))

    @property
    def device(self) -> str:
        return DEVICE

    def to_device(self, device: Any, /, *, stream: Any = None) -> Tensor:
        return self

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return importlib.import_module("circuitc.dsl.namespace")

    def __repr__(self) -> str:
        return f"Tensor({'index, ' if self.node.control else ''}shape={self.shape})"

    def __add__(self, other: Any) -> Tensor:
        return elementwise("add", self, other)

    def __radd__(self, other: Any) -> Tensor:
        # Python's sum() starts from 0, which should not cost a gate.
        return self._numbers() if type(other) is int and other == 0 else elementwise("add", other, self)

    def __sub__(self, other: Any) -> Tensor:
        return elementwise("sub", self, other)

    def __rsub__(self, other: Any) -> Tensor:
        return elementwise("sub", other, self)

    def __mul__(self, other: Any) -> Tensor:
        return elementwise("mul", self, other)

    def __rmul__(self, other: Any) -> Tensor:
        return self._numbers() if type(other) is int and other == 1 else elementwise("mul", other, self)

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
        return traced(build.neg(self.node), number_kind(self))

    def __pos__(self) -> Tensor:
        return self._moved(self.node)

    def __abs__(self) -> Tensor:
        if self.node.control:
            return self * (1 - 2 * (self < 0))
        return traced(gate("abs", self).node, kind_of(self))

    def __round__(self, ndigits: int | None = None) -> Tensor:
        return self.round().astype(int) if ndigits is None else self.round(ndigits)

    def __floordiv__(self, other: Any) -> Tensor:
        return floor_division("floordiv", self, other)

    def __mod__(self, other: Any) -> Tensor:
        return floor_division("mod", self, other)

    def __rfloordiv__(self, other: Any) -> Tensor:
        return floor_division("floordiv", other, self)

    def __rmod__(self, other: Any) -> Tensor:
        return floor_division("mod", other, self)

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __lt__(self, other: Any) -> Tensor:
        return compare("below", self, other)

    def __gt__(self, other: Any) -> Tensor:
        return compare("below", other, self)

    def __le__(self, other: Any) -> Tensor:
        return compare("at_most", self, other)

    def __ge__(self, other: Any) -> Tensor:
        return compare("at_most", other, self)

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return compare("equals", self, other)

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return ~(self == other)

    def __and__(self, other: Any) -> Tensor:
        return bitwise("and", self, other)

    def __or__(self, other: Any) -> Tensor:
        return bitwise("or", self, other)

    def __xor__(self, other: Any) -> Tensor:
        return bitwise("xor", self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __lshift__(self, other: Any) -> Tensor:
        return shifted(self, other, is_up=True)

    def __rshift__(self, other: Any) -> Tensor:
        return shifted(self, other, is_up=False)

    def __rlshift__(self, other: Any) -> Tensor:
        return shifted(other, self, is_up=True)

    def __rrshift__(self, other: Any) -> Tensor:
        return shifted(other, self, is_up=False)

    __iadd__ = _in_place(operator.add)
    __isub__ = _in_place(operator.sub)
    __imul__ = _in_place(operator.mul)
    __itruediv__ = _in_place(operator.truediv)
    __ifloordiv__ = _in_place(operator.floordiv)
    __imod__ = _in_place(operator.mod)
    __ipow__ = _in_place(operator.pow)
    __imatmul__ = _in_place(operator.matmul)
    __iand__ = _in_place(operator.and_)
    __ior__ = _in_place(operator.or_)
    __ixor__ = _in_place(operator.xor)
    __ilshift__ = _in_place(operator.lshift)
    __irshift__ = _in_place(operator.rshift)

    @names_line
    def __invert__(self) -> Tensor:
        if isinstance(self, Mask):
            return traced(build.negated(self.node), "b")
        if not self.node.control:
            raise TraceError("~ works on masks and on indices, not on values; write ~(x > 0)")
        result = integers.invert(self.node)
        return traced(result, "b" if integers.is_binary(result) else "i")

    def __bool__(self) -> NoReturn:
        raise at_user_line(TraceError(_NO_BRANCHING))

    __float__ = __int__ = __index__ = __complex__ = __bool__

    @names_line
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """An array of objects, with a traced scalar for each entry."""
        if dtype is not None and np.dtype(dtype) != object:
            raise TraceError(
                f"an array of {np.dtype(dtype)} cannot hold traced values; leave out the dtype, or use "
                "cc.asarray or cc.stack"
            )
        if self.size > MOST_ARRAY_ENTRIES:
            raise LimitError(
                f"numpy.array would split a traced value into {self.size:,} scalars, and the limit is "
                f"{MOST_ARRAY_ENTRIES:,}; use cc.asarray, which keeps it whole"
            )
        entries = self.ravel() if self.shape else [self]
        objects = np.fromiter(entries, object, self.size).reshape(self.shape)
        if not copy:
            self._note_alias(objects)
        return objects

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        target, *others = kwargs.pop("out", (None,))
        if others or not isinstance(target, Tensor | None):
            message = (
                f"numpy.{ufunc.__name__} cannot write into a plain array; write a = a + b, not +=, or make "
                "the array with cc.zeros or numpy.zeros_like"
            )
            raise at_user_line(TraceError(message))
        if (ufunc, method) == (np.add, "at") and isinstance(inputs[0], Tensor):
            inputs[0][...] = inputs[0].at[inputs[1]].add(inputs[2])
            return None
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        result = dispatch.apply(name, inputs, kwargs)
        if target is not None:
            target[...] = result
        return result if target is None else target

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch.apply(dispatch.name_of(function), args, kwargs)

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        if name == "node":
            raise at_user_line(TraceError(UNREADABLE))
        # On an array of objects, NumPy's `sin` calls the method `sin` of each entry.
        if name in dispatch.CALLS and isinstance(getattr(np, name, None), np.ufunc):
            return functools.partial(_method(name), self)
        raise AttributeError(f"a traced value has no attribute {name!r}; docs/dsl.md lists what it has")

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
        if isinstance(key, Mask):
            return Picked(self.copy(), key.node)
        result = self._moved(indexing.index(self.node, key))
        if not self._is_array:
            return result
        # With an ellipsis NumPy gives an array without axes, which is a view, in place of a scalar.
        is_array = result.shape or (isinstance(key, tuple) and any(part is Ellipsis for part in key))
        if is_array and indexing.is_basic(key):
            move = Move(lambda whole: indexing.index(whole, key), lambda *own: _placed(key, *own))
            self._share(result, move)
            result.is_dense = self.is_dense and indexing.picks_rows(key)
        elif result.shape and all(map(indexing.may_be_basic, key if isinstance(key, tuple) else (key,))):
            self._share(result, None)
            result._origin = Origin(self, key, self.node)
        return result

    @names_line
    def __setitem__(self, key: Any, value: Any) -> None:
        if self.current is None and isinstance(value, Tensor):
            self._restore(key, value)
        if isinstance(value, Picked) and isinstance(key, Mask) and value.fits(self, key.node):
            self._change(indexing.chosen_where(self.node, key.node, value.whole.astype(self.dtype).node))
            return
        if kind_of(self) != "f" and kind_of(value) != kind_of(self):
            value = (value if isinstance(value, Tensor) else np.asarray(value)).astype(self.dtype)
        node, new = alike([self, value])
        if isinstance(key, Tensor) and kind_of(key) == "b":
            self._change(indexing.replaced_where(node, key.node, new))
        else:
            self._change(_placed(key, node, new))

    def fill(self, value: Any) -> None:
        self[...] = value

    @names_line
    def _change(self, node: Node) -> None:
        if self.node.control and not node.control:
            raise TraceError("an array of indices cannot take what values decide; start from x.astype(float)")
        self._write(attribute(node, user_line()))

    def maybe_viewed_by(self, result: Tensor, is_read_only: bool = False) -> Tensor:
        """Notes that in NumPy `result` may share this array's memory."""
        if result.shape:
            self._share(result, None, is_read_only)
        return result

    @property
    def at(self) -> Updates:
        """`x.at[key].set(values)` and `x.at[key].add(values)` give a changed copy."""
        return Updates(self)

    def _moved(self, node: Node) -> Tensor:
        """The same kind of entries, arranged as in `node`."""
        return traced(node, kind_of(self))

    def _numbers(self) -> Tensor:
        return traced(self.node, "i") if isinstance(self, Mask) else self._moved(self.node)

    @names_line
    def reshape(self, *shape: Any, order: str = "C") -> Tensor:
        sizes = [int(size) for size in (shape[0] if len(shape) == 1 and np.ndim(shape[0]) else shape)]
        if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0 and self.size % known == 0:
            sizes[sizes.index(-1)] = self.size // known
        if min(sizes, default=0) < 0 or math.prod(sizes) != self.size:
            raise ShapeError(f"cannot reshape {self.shape}, which has {self.size} entries, to {tuple(sizes)}")
        if order not in ("C", "F"):
            raise TraceError(f'the order of a traced value is "C" or "F", not {order!r}')
        if order == "F":
            return self.T.reshape(sizes[::-1]).T
        old, new = self.shape, tuple(sizes)
        result = self._moved(build.reshape(self.node, new))
        long_axes = [[size for size in shape if size != 1] for shape in (old, new)]
        move = Move(lambda whole: build.reshape(whole, new), lambda _, view: build.reshape(view, old))
        if old:
            is_view = self.is_dense or len(long_axes[0]) < 2 or long_axes[0] == long_axes[1]
            self._share(result, move if is_view else None)
        result.is_dense = self.is_dense or (self.ndim < 2 and not self._moves)
        return result

    def ravel(self, order: str = "C") -> Tensor:
        result = self.reshape(self.size, order=order)
        is_sure = order == "C" and result.is_dense  # NumPy's ravel copies whatever has gaps
        return result if is_sure else self.maybe_viewed_by(result.copy())

    def flatten(self, order: str = "C") -> Tensor:
        return self.ravel(order).copy()

    @names_line
    def transpose(self, *order: Any) -> Tensor:
        axes = order[0] if len(order) == 1 and not isinstance(order[0], int | np.integer) else order
        if axes is None or not len(axes):
            axes = range(self.ndim)[::-1]
        new = to_axes(axes, self.ndim)
        result = self._moved(build.transpose(self.node, new))
        back = np.argsort(new).tolist()
        if new:
            move = Move(
                lambda whole: build.transpose(whole, new), lambda _, view: build.transpose(view, back)
            )
            self._share(result, move)
        return result

    @names_line
    def astype(self, dtype: Any, copy: bool = True) -> Tensor:
        """Booleans, integers or values. How wide a value is remains for the ring to say."""
        kind = np.dtype(dtype).kind
        if not copy and np.dtype(dtype) in (self.dtype, np.float64 if self.dtype.hasobject else self.dtype):
            return self
        if kind == "b":
            return self.copy() if isinstance(self, Mask) else self != 0
        if kind in "fcO":
            return traced(lifted(self.node))
        if np.dtype(dtype) not in (np.int32, np.int64):
            raise TraceError(f"a traced value cannot become {np.dtype(dtype)}; use bool, int or float")
        return traced(build.formula(truncated, self.node) if kind_of(self) == "f" else self.node, "i")

    def conj(self, *args: Any, **kwargs: Any) -> Tensor:
        result = dispatch.apply("conjugate", (self, *args), kwargs)
        return self.maybe_viewed_by(result)  # NumPy gives a real array itself

    conjugate = conj

    def item(self) -> Tensor:
        return self.reshape(()).copy()

    def tolist(self) -> Any:
        return [row.tolist() for row in self] if self.shape else self

    def copy(self) -> Tensor:
        result = type(self)(self.node)
        result.is_dense = True
        return result

    def __copy__(self) -> Tensor:
        result = self.copy()
        result.is_dense = self.is_dense  # the layout stays
        return result

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.__copy__()

    @names_line
    def sum(self, axis: Axis = None, keepdims: bool = False, *, dtype: Any = None) -> Tensor:
        value = self._reducible(keepdims, dtype)
        return traced(build.reduce("sum", value.node, to_axes(axis, self.ndim), keepdims), number_kind(value))

    @names_line
    def mean(self, axis: Axis = None, keepdims: bool = False, *, dtype: Any = None) -> Tensor:
        count = math.prod(self.shape[n] for n in to_axes(axis, self.ndim))
        total = self.sum(axis, keepdims, dtype=dtype)
        # A count is divided exactly, so that the mean of 49 ones is 1.
        is_count = isinstance(total, Whole) or isinstance(self, Mask)
        mean = gate("div", total, count) if is_count and count & (count - 1) else total / count
        return mean if dtype is None else mean.astype(dtype)

    @names_line
    def max(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        value = self._reducible(keepdims, None)
        return traced(
            build.reduce("max", lifted(value.node), to_axes(axis, self.ndim), keepdims), kind_of(value)
        )

    def _reducible(self, keepdims: object, dtype: Any) -> Tensor:
        # NumPy's second argument is a dtype or an array to write into, and must not pass for a flag.
        if not isinstance(keepdims, int | np.bool_ | None):
            raise TraceError(f"the argument after the axis is keepdims here, not {keepdims!r}; name it")
        if dtype is not None and np.dtype(dtype).kind == "b":
            raise TraceError("a sum cannot be taken in booleans; use any()")
        return self if dtype is None else self.astype(dtype)

    def sort(self, axis: int = -1) -> None:
        self[...] = dispatch.apply("sort", (self, axis), {})

    all = _method("all")
    any = _method("any")
    argmax = _method("argmax")
    argmin = _method("argmin")
    argsort = _method("argsort")
    clip = _method("clip")
    cumprod = _method("cumprod")
    cumsum = _method("cumsum")
    diagonal = _method("diagonal")
    dot = _method("dot")
    min = _method("min")
    prod = _method("prod")
    repeat = _method("repeat")
    round = _method("round")
    squeeze = _method("squeeze")
    std = _method("std")
    swapaxes = _method("swapaxes")
    take = _method("take")
    trace = _method("trace")
    var = _method("var")


def _placed(key: Any, whole: Node, values: Node) -> Node:
    if key is Ellipsis or (isinstance(key, slice) and whole.shape and key == slice(None)):
        return indexing.fitted(values, whole.shape)
    return indexing.replaced(whole, key, values)


class Mask(Tensor):
    """A traced array of booleans, held as 0 and 1."""

    __slots__ = ()

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(bool)


class Whole(Tensor):
    """Integers that values decide, such as an `argmax`. They are ring elements, but can index."""

    __slots__ = ()

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int64)


def _on_picked(operation: Callable[[Any, Any], Tensor]) -> Callable[[Any, Any], Tensor]:
    @names_line
    def method(self: Picked, other: Any) -> Tensor:
        if isinstance(other, Picked) and other.fits(self.whole, self.mask):
            return Picked(operation(self.whole, other.whole), self.mask)
        if len(to_ring(other).shape) > self.whole.ndim - len(self.mask.shape):
            raise TraceError(indexing.ONE_VALUE)
        return Picked(operation(self.whole, other), self.mask)

    return method


class Picked(Tensor):
    """`x[mask]` with a traced mask. It has no shape, and serves only to be changed and written back."""

    __slots__ = ("_refusal", "mask", "whole")

    def __init__(self, whole: Tensor, mask: Node) -> None:
        self.whole, self.mask = whole, mask
        self._refusal = at_user_line(TraceError(indexing.NO_SHAPE))

    def __getattr__(self, name: str) -> NoReturn:
        raise self._refusal

    def fits(self, array: Tensor, mask: Node) -> bool:
        return mask is self.mask and array.shape == self.whole.shape

    __iadd__ = _on_picked(operator.add)
    __isub__ = _on_picked(operator.sub)
    __imul__ = _on_picked(operator.mul)
    __itruediv__ = _on_picked(operator.truediv)
    __ifloordiv__ = _on_picked(operator.floordiv)
    __imod__ = _on_picked(operator.mod)
    __ipow__ = _on_picked(operator.pow)


@dataclass(frozen=True, eq=False)
class Updates:
    """What `x.at` and `x.at[key]` give."""

    target: Tensor
    key: Any = Ellipsis

    def __getitem__(self, key: Any) -> Updates:
        return Updates(self.target, key)

    @names_line
    def set(self, values: Operand) -> Tensor:
        """A copy with `values` at the key. Where a position is named twice, the last value stays."""
        node, new = alike([self.target, values])
        return traced(indexing.replaced(node, self.key, new), common_kind([self.target, values]))

    @names_line
    def add(self, values: Operand) -> Tensor:
        """A copy with `values` added at the key. A position that is named twice gains twice."""
        node, gains = alike([self.target, values])
        return traced(indexing.added(node, self.key, gains))
