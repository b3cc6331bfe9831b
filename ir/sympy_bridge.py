"""From SymPy expressions to circuits. `sympy_export` goes the other way."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import sympy
from sympy.core.function import AppliedUndef
from sympy.matrices.expressions.matexpr import MatrixElement

from circuitc.ir import build
from circuitc.ir.build import add, const, gate, mul, neg, scale, sub
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, TraceError, UnsupportedError
from circuitc.ir.node import Node, bulk_allocation, make
from circuitc.ir.passes.flatten import listed, picks

_VARIABLES = (sympy.Symbol, sympy.Indexed, sympy.Derivative, AppliedUndef, MatrixElement)
_ARRAYS = (sympy.MatrixBase, sympy.NDimArray)


def _over(top: Node, bottom: Node) -> Node:
    return mul(top, gate("reciprocal", bottom))


def _maximum(*operands: Node) -> Node:
    return functools.reduce(lambda a, b: make("maximum", (a, b)), operands)


def _cosh(x: Node) -> Node:
    return scale(Fraction(1, 2), add(gate("exp", x), gate("exp", neg(x))))


_FUNCTIONS: dict[Any, Callable[..., Node]] = {
    **{getattr(sympy, op): functools.partial(gate, op) for op in ("exp", "log", "sin", "cos", "erf", "tanh")},
    sympy.Abs: lambda x: gate("abs", x),
    sympy.sign: lambda x: sub(gate("step", x), gate("step", neg(x))),
    sympy.Heaviside: lambda x, at_zero: add(
        gate("step", x), mul(at_zero, sub(sub(const(1), gate("step", x)), gate("step", neg(x))))
    ),
    sympy.Max: _maximum,
    sympy.Min: lambda *operands: neg(_maximum(*map(neg, operands))),
    sympy.tan: lambda x: _over(gate("sin", x), gate("cos", x)),
    sympy.cot: lambda x: _over(gate("cos", x), gate("sin", x)),
    sympy.sec: lambda x: gate("reciprocal", gate("cos", x)),
    sympy.csc: lambda x: gate("reciprocal", gate("sin", x)),
    sympy.cosh: lambda x: gate("cosh", x),
    sympy.sinh: lambda x: mul(gate("tanh", x), _cosh(x)),  # a difference of exponentials cancels near 0
    sympy.UnevaluatedExpr: lambda x: x,
}


def from_sympy(
    expressions: Any,
    symbols: Iterable[Any] | None = None,
    *,
    definitions: Iterable[tuple[Any, Any]] = (),
    name: str = "circuit",
) -> Circuit:
    """A circuit for an expression, a matrix or an array, or with one output for each in a list.

    `symbols` are the inputs, by default the free symbols in order of name; a list or matrix among them
    is one tensor input. `definitions` are (symbol, expression) pairs, as `sympy.cse` gives them.
    """
    outputs = [
        _entries(item) for item in (expressions if isinstance(expressions, list | tuple) else [expressions])
    ]
    defined = [(symbol, _expression(value)) for symbol, value in definitions]
    if not outputs:
        raise InputError("from_sympy needs at least one expression")
    if symbols is None:
        roots = [entry for entries, _ in outputs for entry in entries] + [value for _, value in defined]
        free = {part for part in _parts(roots, set()) if isinstance(part, _VARIABLES)}
        symbols = sorted(free.difference(symbol for symbol, _ in defined), key=str)
    reader = _Reader()
    inputs = reader.declare([symbols] if isinstance(symbols, _VARIABLES) else symbols)
    with bulk_allocation():
        for symbol, value in defined:
            reader.variables[symbol] = reader.read(value)
        nodes = [
            build.reshape(build.stack([reader.read(entry) for entry in entries]), shape)
            if entries
            else build.broadcast(const(0), shape)
            for entries, shape in outputs
        ]
    return Circuit(inputs, nodes, name)


def _expression(value: Any) -> Any:
    try:
        return sympy.sympify(value, strict=True)  # strict: text is never evaluated
    except sympy.SympifyError:
        raise TraceError(
            f"from_sympy takes SymPy expressions and numbers, not {type(value).__name__}"
        ) from None


def _entries(item: Any) -> tuple[list[Any], tuple[int, ...]]:
    if isinstance(item, list | tuple):
        rows = [_entries(row) for row in item]
        shapes = {shape for _, shape in rows} or {()}
        if len(shapes) > 1:
            raise InputError(f"the rows of a nested list have different shapes: {sorted(shapes)}")
        return [entry for entries, _ in rows for entry in entries], (len(rows), *shapes.pop())
    if isinstance(item, sympy.MatrixExpr) and all(sympy.S(size).is_Integer for size in item.shape):
        item = item.as_explicit()
    if isinstance(item, _ARRAYS):
        shape = tuple(map(int, item.shape))
        return sympy.flatten(item.tolist()) if math.prod(shape) else [], shape
    return [_expression(item)], ()


def _parts(roots: Sequence[Any], seen: set[int]) -> Iterator[Any]:
    """Subexpressions, arguments first. They are told apart by identity, so sharing is never unfolded."""
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        part, ready = pending.pop()
        if ready:
            yield part
        elif id(part) not in seen:
            seen.add(id(part))
            pending.append((part, True))
            if part.is_Add or part.is_Mul or part.is_Pow or type(part) in _FUNCTIONS:
                pending += [(argument, False) for argument in reversed(part.args)]


class _Reader:
    def __init__(self) -> None:
        self.variables: dict[Any, Node] = {}
        self.nodes: dict[int, Node] = {}
        self.seen: set[int] = set()

    def declare(self, symbols: Iterable[Any]) -> list[Node]:
        inputs: dict[str, Node] = {}
        for position, item in enumerate(symbols):
            entries, shape = _entries(item)
            name = f"arg{position}" if isinstance(item, (list, tuple, *_ARRAYS)) else str(item)
            while name in inputs:  # symbols can differ in their assumptions alone
                name += "_"
            inputs[name] = build.input_(name, shape)
            for symbol, node in zip(entries, listed(picks(inputs[name]))):
                if not isinstance(symbol, _VARIABLES):
                    raise InputError(f"{symbol} cannot be an input: it is not a symbol")
                if self.variables.setdefault(symbol, node) is not node:
                    raise InputError(f"the symbol {symbol} is listed twice")
        return list(inputs.values())

    def read(self, root: Any) -> Node:
        for part in _parts([root], self.seen):
            self.nodes[id(part)] = self._node(part)
        return self.nodes[id(root)]

    def _node(self, part: Any) -> Node:
        if isinstance(part, _VARIABLES):
            if part not in self.variables:
                raise InputError(f"{part} occurs in the expression, but is not among the symbols")
            return self.variables[part]
        if part.is_Rational:
            return const(Fraction(int(part.p), int(part.q)))
        if part.is_Number or part.is_NumberSymbol:
            return const(float(part))
        if part is sympy.I:
            return const(1j)
        if not (part.is_Add or part.is_Mul or part.is_Pow or type(part) in _FUNCTIONS):
            known = ", ".join(sorted(function.__name__ for function in _FUNCTIONS))
            raise UnsupportedError(
                f"SymPy's {type(part).__name__} has no gate; there are +, ×, powers, {known}"
            )
        operands = [self.nodes[id(argument)] for argument in part.args]
        if part.is_Add:
            operands.sort(key=lambda node: node.op == "neg")
            return functools.reduce(
                lambda a, b: sub(a, *b.operands) if b.op == "neg" else add(a, b), operands
            )
        if part.is_Mul:
            return _product(operands)
        return _power(*operands) if part.is_Pow else _FUNCTIONS[type(part)](*operands)


def _product(factors: list[Node]) -> Node:
    """The coefficient comes last and its sign outside, so terms share products and sums subtract."""
    value = build.uniform_value(factors[0])
    if value is None or isinstance(value, complex) or len(factors) == 1:
        return functools.reduce(mul, factors)
    product = functools.reduce(mul, factors[1:])
    product = product if value in (1, -1) else scale(max(value, -value), product)
    return neg(product) if value < 0 else product


def _power(base: Node, exponent: Node) -> Node:
    value = build.uniform_value(exponent)
    if value is None or isinstance(value, complex) or 2 * value % 1 != 0:
        return gate("exp", mul(exponent, gate("log", base)))
    halves = abs(int(2 * value))
    if halves % 2:
        return build.power(gate("sqrt" if value > 0 else "rsqrt", base), halves)
    return build.power(base if value >= 0 else gate("reciprocal", base), halves // 2)
