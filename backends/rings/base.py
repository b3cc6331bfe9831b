"""What a ring supplies: NumPy arithmetic for the interpreter, and an `Arithmetic` for native code."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from circuitc.backends.rings.builder import WORD_DTYPES, Builder, Value
from circuitc.backends.status import CHECK_CODES
from circuitc.ir.build import Number
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import ConvergenceError, TraceError, UnsupportedError, located
from circuitc.ir.gates import CHECKS, GATES
from circuitc.ir.gates.term import gates_used, run
from circuitc.ir.ops import OPS, Kind, Shape
from circuitc.ir.passes.by_order import settle, without_pivot_masks
from circuitc.ir.verify import SMOOTH_SUBSTITUTES, require_smooth

# One ring element in native code: a value for each of the ring's parts, or None where the part is
# known to be zero. A part that is the same in every lane is a scalar; the others are vectors.
Element = tuple[Value | None, ...]

ANALYTIC_GATES = frozenset(name for name, op in OPS.items() if op.kind is Kind.ANALYTIC) - {"unity"}
ALL_GATES = ANALYTIC_GATES | {name for name, op in OPS.items() if op.kind is Kind.NONSMOOTH}
# A real ring has no use for the gates that part a complex number: their spellings are exact.
REAL_GATES = ALL_GATES - {name for name, gate in GATES.items() if gate.mixes}


@functools.cache
def _with_spelled(gates: frozenset[str]) -> frozenset[str]:
    """`gates`, and those that can be spelled in them."""
    more = gates | {
        name
        for name, gate in GATES.items()
        if gate.spelling and gates_used(gate.spelling, gate.arity) <= gates
    }
    return gates if more == gates else _with_spelled(more)


def _evaluate(algebra: Ring | Arithmetic, gates: frozenset[str], op: str, operands: Sequence[Any]) -> Any:
    if op not in GATES:
        return getattr(algebra, op)(*operands)
    if op in CHECKS:
        return algebra.unless(op, *operands)
    spelling = GATES[op].spelling
    if spelling and (op not in gates or GATES[op].composite):
        return run(spelling, algebra, *operands)
    return algebra.gate(op, *operands) if len(operands) == 1 else algebra.binary_gate(op, *operands)


class Ring(abc.ABC):
    """The kind of numbers that a circuit runs over. Subclass it as a frozen dataclass.

    `constant`, `add` and `mul` are enough for the interpreter, and `arithmetic` adds native code. An array
    of elements has `element_shape` as its last axes.

    Examples
    --------
    >>> class MinPlus(cc.rings.Ring):
    ...     def constant(self, value): return np.array(np.inf if value == 0 else 0.0)
    ...     def add(self, left, right): return np.minimum(left, right)
    ...     def mul(self, left, right): return left + right
    >>> float(cc.compile(cc.trace(lambda u, v: u @ v, u=(2,), v=(2,)), MinPlus())([1, 5], [9, 2]))
    7.0
    """

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64)

    @property
    def element_shape(self) -> Shape:
        return ()

    @property
    def gates(self) -> frozenset[str]:
        """The analytic and non-smooth ops that have a meaning here."""
        return frozenset()

    @abc.abstractmethod
    def constant(self, value: Number) -> np.ndarray:
        """The element that a number of the circuit stands for. 0 must give the additive identity."""

    @abc.abstractmethod
    def add(self, left: np.ndarray, right: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def mul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray: ...

    def neg(self, operand: np.ndarray) -> np.ndarray:
        raise UnsupportedError(f"{self} has no subtraction")

    def sub(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self.add(left, self.neg(right))

    def gate(self, name: str, operand: np.ndarray) -> np.ndarray:
        raise UnsupportedError(f"{self} has no {name}")

    def maximum(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The larger element. A ring without an order gives the larger leading real part, for softmax."""
        raise UnsupportedError(f"{self} has no order")

    def binary_gate(self, name: str, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        raise UnsupportedError(f"{self} has no {name}")

    def select(self, condition: np.ndarray, chosen: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        return np.where(condition != 0, chosen, otherwise)

    def stop_gradient(self, operand: np.ndarray) -> np.ndarray:
        return operand

    def unless(self, check: str, operand: np.ndarray) -> np.ndarray:
        if np.any(operand != self.constant(0)):
            raise ConvergenceError(CHECKS[check])
        return self.constant(1)

    def evaluate(self, op: str, *operands: np.ndarray) -> np.ndarray:
        """Any element-wise op beyond +, − and ×. A gate that is not in `gates` is spelled in others."""
        return _evaluate(self, self.gates, op, operands)

    def constants(self, numbers: np.ndarray) -> np.ndarray:
        """`constant`, for every entry of an array."""
        elements = [np.asarray(self.constant(number), self.dtype) for number in numbers.ravel().tolist()]
        return np.array([element.tolist() for element in elements], self.dtype).reshape(
            numbers.shape + self.element_shape
        )

    def asarray(self, values: Any, name: str) -> np.ndarray:
        """A caller's argument as an array of elements, without a copy where it already is one."""
        array = np.asarray(values)
        if array.dtype.kind in "biuf" or (array.dtype.kind == "c" and self.dtype.kind == "c"):
            return array.astype(self.dtype, copy=False)
        if array.dtype == object and all(isinstance(entry, Number) for entry in array.flat):
            try:
                return array.astype(self.dtype)
            except (TypeError, OverflowError):
                pass
        raise TraceError(f"argument {name!r} holds {array.dtype} values, which are not elements of {self}")

    def total(self, terms: np.ndarray) -> np.ndarray:
        """The sum along the first axis."""
        if not len(terms):
            return np.broadcast_to(self.constant(0), terms.shape[1:])
        return functools.reduce(self.add, (terms[i, ...] for i in range(len(terms))))

    def total_by_halves(self, terms: np.ndarray) -> np.ndarray:
        """`total` in a logarithmic number of array operations."""
        while len(terms) > 2:
            half = len(terms) // 2
            terms = np.concatenate([self.add(terms[:half], terms[half : 2 * half]), terms[2 * half :]])
        return Ring.total(self, terms)

    def contract(self, left: np.ndarray, right: np.ndarray, labels: Sequence[Sequence[int]]) -> np.ndarray:
        summed = [label for label in labels[0] if label not in labels[2]]
        order = [*summed, *labels[2]]

        def aligned(array: np.ndarray, own: Sequence[int]) -> np.ndarray:
            axes = [own.index(label) for label in order if label in own]
            shape = [array.shape[own.index(label)] if label in own else 1 for label in order]
            return array.transpose(*axes, *range(len(own), array.ndim)).reshape(*shape, *self.element_shape)

        if not order:
            return self.mul(left, right)
        products = self.mul(*np.broadcast_arrays(aligned(left, labels[0]), aligned(right, labels[1])))
        count = math.prod(products.shape[: len(summed)])
        return self.total(products.reshape(count, *products.shape[len(summed) :]))

    def settled(self, circuit: Circuit) -> Circuit:
        """Where `circuit` has a way with comparisons and one without, the way that suits this ring."""
        compares = {"positive", "div"} <= _with_spelled(frozenset(self.gates))
        settled = settle(circuit, compares, self.order)
        return self.prepared(settled if compares or settled is circuit else without_pivot_masks(settled))

    def prepared(self, circuit: Circuit) -> Circuit:
        """The last changes before this ring runs a circuit."""
        for node in circuit.walk(special=True):
            if node.op == "unity":
                message = f"a Fourier transform needs floats, complex numbers or a prime field, not {self}"
                raise UnsupportedError(located(circuit.line_of(node), message))
        return circuit

    @property
    def order(self) -> int:
        """The highest derivative that an element holds."""
        return 0

    def check(self, circuit: Circuit) -> None:
        """Raise, naming the user's line, if `circuit` holds a gate that has no meaning here."""
        missing = ALL_GATES - _with_spelled(frozenset(self.gates))
        nodes = list(circuit.walk(special=True)) if missing else []
        for node in nodes:
            if node.op in missing and node.op in CHECKS:
                function = "expm" if node.op == "unless_huge" else "find_root"
                message = (
                    f"{function} approximates, so it needs floats, complex numbers or series, not {self}"
                )
                raise UnsupportedError(located(circuit.line_of(node), message))
        for node in nodes:
            if node.op in missing:
                if OPS[node.op].kind is Kind.NONSMOOTH and node.op not in SMOOTH_SUBSTITUTES:
                    message = f"{self} has no order, so it cannot compare, choose or round ({node.op})"
                    raise UnsupportedError(located(circuit.line_of(node), message))
                if node.op in SMOOTH_SUBSTITUTES:
                    require_smooth(circuit, str(self), allowed=ALL_GATES - {node.op})
                message = f"{self} has no {node.op}; cc.polynomialize replaces it by + and × gates"
                raise UnsupportedError(located(circuit.line_of(node), message))

    # Native code. An element is `parts` values of the LLVM type `word`.

    @property
    def word(self) -> str:
        return "double"

    @property
    def parts(self) -> int:
        return 1

    @property
    def block(self) -> int:
        """Above 1, every part is a vector of this many words, and nothing else is vectorised."""
        return 1

    @property
    def radix(self) -> int:
        """The factor that `encode` multiplies an element by, as Montgomery form does."""
        return 1

    def arithmetic(self, builder: Builder) -> Arithmetic | None:
        """How to emit this ring's operations, or None if it runs in the interpreter alone."""
        return None

    def encode(self, elements: np.ndarray) -> np.ndarray:
        """Machine words for an array of elements: `element_shape` becomes one axis of parts × block."""
        shape = elements.shape[: elements.ndim - len(self.element_shape)]
        words = np.ascontiguousarray(elements).view(WORD_DTYPES[self.word])
        return words.reshape(*shape, self.parts * self.block)

    def decode(self, words: np.ndarray) -> np.ndarray:
        """The inverse of `encode`."""
        return np.ascontiguousarray(words).view(self.dtype).reshape(words.shape[:-1] + self.element_shape)


class Arithmetic(abc.ABC):
    """A ring's operations, written into one function of native code.

    An element is a tuple with a value of the builder's for each of the ring's parts, or None for a part that
    is known to be zero, and so costs nothing. Supply `constant`, `add` and `mul`.

    Parameters
    ----------
    ring : Ring
    builder : Builder
        What `Ring.arithmetic` was given.

    Examples
    --------
    >>> class Pairs(cc.rings.Arithmetic):
    ...     def constant(self, value): return (self.builder.const("double", value),) * 2
    ...     def add(self, left, right):
    ...         pairs = zip(left, right)
    ...         return tuple(self.builder.binary("fadd", a, b) if a and b else a or b for a, b in pairs)
    ...     def mul(self, left, right):
    ...         return tuple(a and b and self.builder.binary("fmul", a, b) for a, b in zip(left, right))
    """

    def __init__(self, ring: Ring, builder: Builder) -> None:
        self.ring = ring
        self.builder = builder

    @property
    def zero(self) -> Element:
        return (None,) * self.ring.parts

    def zero_word(self) -> Value:
        """What stands in memory for a part that is None."""
        return self.builder.widen(self.builder.const(self.ring.word, 0), self.ring.block)

    @abc.abstractmethod
    def constant(self, value: Number) -> Element: ...

    @abc.abstractmethod
    def add(self, left: Element, right: Element) -> Element: ...

    @abc.abstractmethod
    def mul(self, left: Element, right: Element) -> Element: ...

    def neg(self, operand: Element) -> Element:
        raise UnsupportedError(f"{self.ring} has no subtraction")

    def sub(self, left: Element, right: Element) -> Element:
        return self.add(left, self.neg(right))

    def fma(self, left: Element, right: Element, addend: Element) -> Element:
        """left × right + addend."""
        return self.add(addend, self.mul(left, right))

    # A long sum of products may be kept in a form of its own, with more parts than an element.

    @property
    def empty_total(self) -> Element:
        return self.zero

    def accumulate(self, left: Element, right: Element, total: Element) -> Element:
        """`total` with left × right added. Work on `right` alone is the more likely to be shared."""
        return self.fma(left, right, total)

    def settle(self, total: Element) -> Element:
        return total

    def lift(self, integer: Value) -> Element:
        """The element for a signed 64-bit integer."""
        raise UnsupportedError(f"{self.ring} cannot turn an index into an element")

    def gate(self, name: str, operand: Element) -> Element:
        raise UnsupportedError(f"{self.ring} has no {name}")

    def maximum(self, left: Element, right: Element) -> Element:
        raise UnsupportedError(f"{self.ring} has no order")

    def binary_gate(self, name: str, left: Element, right: Element) -> Element:
        raise UnsupportedError(f"{self.ring} has no {name}")

    def select(self, condition: Element, chosen: Element, otherwise: Element) -> Element:
        raise UnsupportedError(f"{self.ring} has no select")

    def stop_gradient(self, operand: Element) -> Element:
        return operand

    def unless(self, check: str, operand: Element) -> Element:
        for differs in self.differences_from_zero(operand):
            self.builder.fail_if(differs, CHECK_CODES[check])
        return self.constant(1)

    def differences_from_zero(self, operand: Element) -> list[Value]:
        """A condition for each part that may not be zero."""
        relation = "fcmp une" if self.ring.word in ("double", "float") else "icmp ne"
        return [self.builder.compare(relation, part, self.zero_word()) for part in operand if part]

    def evaluate(self, op: str, *operands: Element) -> Element:
        return _evaluate(self, self.ring.gates, op, operands)

    def choose(self, holds: Value, chosen: Element, otherwise: Element) -> Element:
        """Part by part, by a condition of the builder's."""
        zero = self.zero_word()
        return tuple(
            (a or b) and self.builder.select(holds, a or zero, b or zero) for a, b in zip(chosen, otherwise)
        )

    def apply(self, function: Callable[[Arithmetic, Element], Element], operand: Element) -> Element:
        """A long function of one element. A ring may know a cheaper way than gate by gate."""
        return function(self, operand)


class WordArithmetic(Arithmetic):
    """For a ring whose element is one machine word: supply the `*_words` methods.

    Parameters
    ----------
    ring : Ring
    builder : Builder
        What `Ring.arithmetic` was given.

    Examples
    --------
    >>> class MinPlusArithmetic(cc.rings.WordArithmetic):
    ...     def add_words(self, left, right): return self.builder.intrinsic("minimum", left, right)
    ...     def mul_words(self, left, right): return self.builder.binary("fadd", left, right)
    """

    @abc.abstractmethod
    def add_words(self, left: Value, right: Value) -> Value: ...

    @abc.abstractmethod
    def mul_words(self, left: Value, right: Value) -> Value: ...

    def sub_words(self, left: Value, right: Value) -> Value:
        raise UnsupportedError(f"{self.ring} has no subtraction")

    def fma_words(self, left: Value, right: Value, addend: Value) -> Value:
        return self.add_words(addend, self.mul_words(left, right))

    def constant(self, value: Number) -> Element:
        word = self.ring.encode(np.asarray(self.ring.constant(value), self.ring.dtype)).item()
        return (self.builder.const(self.ring.word, word),)

    def zero_word(self) -> Value:
        (word,) = self.constant(0)
        assert word is not None
        return word

    def add(self, left: Element, right: Element) -> Element:
        (a,), (b,) = left, right
        return right if a is None else left if b is None else (self.add_words(a, b),)

    def sub(self, left: Element, right: Element) -> Element:
        (a,), (b,) = left, right
        return left if b is None else self.neg(right) if a is None else (self.sub_words(a, b),)

    def neg(self, operand: Element) -> Element:
        (a,) = operand
        return operand if a is None else (self.sub_words(self.zero_word(), a),)

    def mul(self, left: Element, right: Element) -> Element:
        (a,), (b,) = left, right
        return (None if a is None or b is None else self.mul_words(a, b),)

    def fma(self, left: Element, right: Element, addend: Element) -> Element:
        (a,), (b,), (c,) = left, right, addend
        if a is None or b is None:
            return addend
        return (self.mul_words(a, b) if c is None else self.fma_words(a, b, c),)
