"""From SymPy expressions to circuits. `sympy_export` goes the other way."""

import difflib
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import sympy
from sympy.core.function import AppliedUndef
from sympy.logic.boolalg import BooleanAtom
from sympy.matrices.expressions.dotproduct import DotProduct
from sympy.matrices.expressions.matexpr import MatrixElement

from circuitc.ir import build, formulas
from circuitc.ir.build import add, const, gate, mul, neg, scale, sub
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, LimitError, TraceError, UnsupportedError
from circuitc.ir.node import Node, bulk_allocation
from circuitc.ir.passes.flatten import listed, picks
from circuitc.ir.sympy_functions import FUNCTIONS, operands_of

_VARIABLES = (sympy.Symbol, sympy.Indexed, sympy.Derivative, AppliedUndef, MatrixElement)
_ARRAYS = (sympy.MatrixBase, sympy.NDimArray)


_MOST_TERMS = 100_000


def from_sympy(
    expressions: Any,
    symbols: Iterable[Any] | None = None,
    *,
    definitions: Iterable[tuple[Any, Any]] = (),
    name: str = "circuit",
) -> Circuit:
    """A circuit that computes SymPy expressions.

    Parameters
    ----------
    expressions : expression, matrix or array, or a list of those
        A list gives one output for each.
    symbols : iterable, optional
        The inputs, by default the free symbols in order of name. A list or matrix among them is one tensor.
    definitions : iterable of (symbol, expression)
        Shared subexpressions, as `sympy.cse` gives them.
    name : str

    Returns
    -------
    Circuit

    Examples
    --------
    >>> import sympy
    >>> x = sympy.Symbol("x")
    >>> ramp = cc.from_sympy(sympy.Piecewise((x**2, x > 0), (0, True)))
    >>> cc.compile(ramp)([-3, 3]).tolist()
    [0.0, 9.0]
    """
    outputs = [
        _entries(item) for item in (expressions if isinstance(expressions, list | tuple) else [expressions])
    ]
    defined = [(symbol, _expression(value)) for symbol, value in definitions]
    if not outputs:
        raise InputError("from_sympy needs at least one expression")
    reader = _Reader()
    if symbols is None:
        roots = [entry for entries, _ in outputs for entry in entries] + [value for _, value in defined]
        free = {part for part in reader.parts(roots, set()) if isinstance(part, _VARIABLES)}
        symbols = sorted(free.difference(symbol for symbol, _ in defined), key=str)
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


def _is_known(part: Any) -> bool:
    return part.is_Add or part.is_Mul or part.is_Pow or type(part) in FUNCTIONS


def _unfolded(part: Any) -> Any:
    """A finite sum or product, or a number that matrices give, written out. Anything else is itself."""
    if isinstance(part, sympy.Sum | sympy.Product):
        *inner, (index, first, last) = part.limits
        if not (first.is_Integer and last.is_Integer and first <= last + 1):
            raise UnsupportedError(
                f"SymPy's {type(part).__name__} needs rising whole limits, not {first} and {last}"
            )
        if last - first >= _MOST_TERMS:
            raise LimitError(
                f"a {type(part).__name__} is written out, and may have {_MOST_TERMS:,} terms; use cc.scan"
            )
        term = part.func(part.function, *inner) if inner else part.function
        join = sympy.Add if isinstance(part, sympy.Sum) else sympy.Mul
        return join(*(term.subs(index, number) for number in range(first, last + 1)))
    if isinstance(part, sympy.Trace | sympy.Determinant | DotProduct):
        return part.func(*(matrix.as_explicit() for matrix in part.args)).doit()
    if isinstance(part, sympy.polygamma) and part.args[0] == 0:
        return sympy.digamma(part.args[1], evaluate=False)
    return part


class _Reader:
    """Subexpressions are told apart by identity, so sharing is never unfolded."""

    def __init__(self) -> None:
        self.variables: dict[Any, Node] = {}
        self.nodes: dict[int, Node] = {}
        self.seen: set[int] = set()
        self.unfolded = functools.cache(_unfolded)  # which also keeps them alive, and so their ids apart

    def operands(self, part: Any) -> list[Any]:
        if _is_known(part):
            return operands_of(part)
        return [] if self.unfolded(part) == part else [self.unfolded(part)]

    def parts(self, roots: Sequence[Any], seen: set[int]) -> Iterator[Any]:
        """Subexpressions, operands first."""
        pending = [(root, False) for root in reversed(roots)]
        while pending:
            part, ready = pending.pop()
            if ready:
                yield part
            elif id(part) not in seen:
                seen.add(id(part))
                pending.append((part, True))
                pending += [(operand, False) for operand in reversed(self.operands(part))]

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
        for part in self.parts([root], self.seen):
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
        if isinstance(part, BooleanAtom):
            return const(int(bool(part)))
        operands = [self.nodes[id(operand)] for operand in self.operands(part)]
        if not _is_known(part):
            return operands[0] if operands else _number(part)
        if part.is_Add:
            operands.sort(key=lambda node: node.op == "neg")
            return functools.reduce(
                lambda a, b: sub(a, *b.operands) if b.op == "neg" else add(a, b), operands
            )
        if part.is_Mul:
            return self._quotient(part.args)
        if part.is_Pow:
            return formulas.raised(*operands)
        if isinstance(part, sympy.log) and len(operands) == 2:  # with a base, unevaluated
            return gate("div", *(gate("log", operand) for operand in operands))
        return build.formula(FUNCTIONS[type(part)], *operands)

    def _quotient(self, factors: Sequence[Any]) -> Node:
        """SymPy writes x / y as x·y⁻¹, which would round twice."""
        top, bottom = [], []
        for factor in factors:
            if factor.is_Pow and factor.exp.is_Integer and factor.exp < 0:
                bottom.append(build.power(self.nodes[id(factor.base)], -int(factor.exp)))
            else:
                top.append(self.nodes[id(factor)])
        if not bottom:
            return _product(top)
        return gate("div", _product(top or [const(1)]), functools.reduce(mul, bottom))


def _number(part: Any) -> Node:
    """A function that has no gate may still stand for a constant."""
    value = part.evalf(20) if getattr(part, "is_number", False) else None
    if value is not None and all(own.is_Number and own.is_finite for own in value.as_real_imag()):
        return const(float(value) if value.is_real else complex(value))
    name = type(part).__name__
    (nearest,) = difflib.get_close_matches(name, [function.__name__ for function in FUNCTIONS], n=1, cutoff=0)
    raise UnsupportedError(
        f"SymPy's {name} has no gate; the nearest function that has is {nearest}, and docs/inspecting.md "
        "lists them all"
    )


def _product(factors: list[Node]) -> Node:
    """The coefficient comes last and its sign outside, so terms share products and sums subtract."""
    value = build.uniform_value(factors[0])
    if value is None or isinstance(value, complex) or len(factors) == 1:
        return functools.reduce(mul, factors)
    product = functools.reduce(mul, factors[1:])
    product = product if value in (1, -1) else scale(max(value, -value), product)
    return neg(product) if value < 0 else product
