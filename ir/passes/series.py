"""From a circuit over truncated power series to one that computes their coefficients."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction

import numpy as np

from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit, require_circuit
from circuitc.ir.errors import InputError, LimitError
from circuitc.ir.gates.series import Coefficients, Terms
from circuitc.ir.node import Node, attribute, bulk_allocation, make
from circuitc.ir.ops import EVALUATED, NESTED, VIEWS, Loop, Shape
from circuitc.ir.passes import implicit
from circuitc.ir.traverse import rebuild

MOST_NODES = 20_000_000

# Which coefficients of a series are not known to be zero. The constant term always counts.
Pattern = tuple[bool, ...]


def series(circuit: Circuit, degree: int, wrt: str | Iterable[str] | None = None) -> Circuit:
    """A circuit that means over a ring what `circuit` means over `Series(degree, ring)`.

    Loops stay rolled, a circuit of + and × stays one, and coefficients that are known to be zero cost
    nothing. The guards of a polynomialized circuit go on checking the constant terms.

    Parameters
    ----------
    circuit : Circuit
    degree : int
        The highest power of z that is kept.
    wrt : str or list of str, optional
        The inputs that are series; by default all but the indices. The others stay plain values.

    Returns
    -------
    Circuit
        Its series inputs, and all its outputs but indices, have a last axis of coefficients, z⁰ first.

    Examples
    --------
    >>> cube = cc.series(cc.trace(lambda x: x**3, x=()), 2)
    >>> cc.compile(cube)([2, 1, 0])  # (2 + z)³
    array([ 8., 12.,  6.])
    """
    require_circuit("series", circuit)
    if isinstance(degree, bool) or not isinstance(degree, int | np.integer) or degree < 0:
        raise InputError(f"the degree of a series is a whole number of at least 0, not {degree!r}")
    degree = int(degree)
    _require_size(circuit, degree)
    chosen = _chosen(circuit, wrt)
    inputs: list[Node] = []
    arguments: list[Terms] = []
    for node in circuit.inputs:
        if node in chosen:
            inputs.append(build.input_(node.attrs.name, (*node.shape, degree + 1)))
            arguments.append(tuple(build.select(inputs[-1], len(node.shape), k) for k in range(degree + 1)))
        else:
            inputs.append(node)
            arguments.append((node, *[None] * degree))
    outputs = [
        terms[0] if node.control else build.stack(_filled(terms), len(node.shape))
        for node, terms in zip(circuit.outputs, apply_to_series(circuit, degree, arguments))
    ]
    return Circuit(inputs, outputs, f"{circuit.name}_series")


def apply_to_series(
    circuit: Circuit,
    degree: int,
    arguments: Sequence[Terms],
    rules: Mapping[str, Callable[..., Terms]] | None = None,
) -> list[Terms]:
    """The coefficients of each output from those of each input, with None for one known to be zero.

    `rules` stand in for some of `RULES`.
    """
    _require_size(circuit, degree)
    with bulk_allocation():
        return _Expansion(degree, circuit, {**RULES, **(rules or {})}).run(circuit, arguments)


def _chosen(circuit: Circuit, wrt: str | Iterable[str] | None) -> set[Node]:
    values = [node for node in circuit.inputs if not node.control]
    if wrt is None:
        return set(values)
    chosen: set[Node] = set()
    for name in [wrt] if isinstance(wrt, str) else wrt:
        leaves = [node for node in values if f"{node.attrs.name}.".startswith(f"{name}.")]
        if not leaves:
            names = [node.attrs.name for node in values]
            raise InputError(f"{circuit.name} has no input {name!r} that can be a series; it has {names}")
        chosen.update(leaves)
    return chosen


def _require_size(circuit: Circuit, degree: int) -> None:
    terms = degree + 1
    size = sum(
        terms**3 // 3 if node.op in EVALUATED else terms**2 if node.op in ("mul", "contract") else terms
        for node in circuit.walk()
    )
    if size > MOST_NODES:
        raise LimitError(
            f"the series of {circuit.name} to degree {degree} may take {size:,} nodes, and the limit is "
            f"{MOST_NODES:,}; cc.compile(circuit, cc.rings.Series({degree})) loops over the coefficients"
        )


def _filled(terms: Terms) -> list[Node]:
    return [build.full(0, terms[0]) if term is None else term for term in terms]


def _pattern(terms: Terms) -> Pattern:
    return tuple(term is not None for term in terms)


def _places(patterns: Sequence[Pattern]) -> list[tuple[int, int]]:
    """(order, value) for each coefficient. Constant terms come first, where a guard looks for them."""
    return sorted(
        (k, n) for n, pattern in enumerate(patterns) for k, present in enumerate(pattern) if present
    )


def _flat(values: Sequence[Terms], patterns: Sequence[Pattern]) -> list[Node]:
    """The coefficients that `patterns` name."""
    filled = [_filled(terms) for terms in values]
    return [filled[position][order] for order, position in _places(patterns)]


def _grouped(nodes: Sequence[Node], patterns: Sequence[Pattern]) -> list[Terms]:
    """The inverse of `_flat`."""
    values: list[list[Node | None]] = [[None] * len(pattern) for pattern in patterns]
    for (order, position), node in zip(_places(patterns), nodes, strict=True):
        values[position][order] = node
    return [tuple(terms) for terms in values]


class _NodeSeries(Coefficients):
    def __init__(self, shape: Shape, degree: int) -> None:
        super().__init__(build.Nodes(shape), degree)

    def _relative_power(self, x: Terms, y: Terms) -> Terms:
        """As for any series, but without `select`, which complex rings lack."""

        def safe_base(term: Node) -> Node:
            """The constant term of x, or 1 where `term` is zero and makes it irrelevant."""
            return build.formula(lambda x0, t: x0 * (1 - t.gate("at_zero")) + t.gate("at_zero"), x[0], term)

        one, zero = self.base.constant(1), self.base.constant(0)
        ratio = self.termwise(one, lambda term: build.gate("div", term, safe_base(term)), x)
        shift = self.termwise(zero, lambda term: build.mul(term, build.gate("log", safe_base(term))), y)
        return self.analytic("exp", self.add(self.mul(y, self.analytic("log", ratio)), shift))


class _Expansion:
    def __init__(self, degree: int, whole: Circuit, rules: Mapping[str, Callable[..., Terms]]) -> None:
        self.rules = rules
        self.degree = degree
        self.line_of = whole.line_of
        self.body = functools.cache(self._body)

    def algebra(self, node: Node) -> _NodeSeries:
        return _NodeSeries(node.shape, self.degree)

    def run(self, circuit: Circuit, arguments: Sequence[Terms]) -> list[Terms]:
        values: dict[Node, Terms] = dict(zip(circuit.inputs, arguments, strict=True))
        results: dict[Node, list[Terms]] = {}
        for node in circuit.nodes:
            if node.op == "output":
                values[node] = results[node.operands[0]][node.attrs.position]
            elif node.op != "input":
                operands = [values[operand] for operand in node.operands]
                if node.op in NESTED:
                    results[node] = NESTED_RULES[node.op](self, node, operands)
                elif not any(any(terms[1:]) for terms in operands):
                    values[node] = (
                        rebuild(node, tuple(terms[0] for terms in operands)),
                        *[None] * self.degree,
                    )
                else:
                    terms = self.rules[node.op](self.algebra(node), node, *operands)
                    values[node] = tuple(term and attribute(term, self.line_of(node)) for term in terms)
        return [values[node] for node in circuit.outputs]

    def _body(self, body: Circuit, patterns: tuple[Pattern, ...]) -> tuple[Circuit, list[Pattern]]:
        """`body` from coefficients to coefficients, both in the order of `_flat`, and those it gives."""
        types = [body.inputs[position].type for _, position in _places(patterns)]
        inputs = [build.input_(f"a{n}", *own) for n, own in enumerate(types)]
        outputs = self.run(body, _grouped(inputs, patterns))
        given = [_pattern(terms) for terms in outputs]
        return Circuit(inputs, _flat(outputs, given), body.name, body.guard), given

    def _call(self, node: Node, operands: list[Terms]) -> list[Terms]:
        patterns = tuple(map(_pattern, operands))
        body, given = self.body(node.attrs.body, patterns)
        call = make("call", tuple(_flat(operands, patterns)), (body,), self.line_of(node))
        return _grouped(build.outputs_of(call), given)

    def _root(self, node: Node, operands: list[Terms]) -> list[Terms]:
        """The residual's term of each order must vanish, and is linear in the root's term of that order."""
        body, (found, *parameters) = node.attrs.body, operands
        constants = [terms[0] for terms in parameters]
        terms = [implicit.root(body, [found[0], *constants])]
        inverse = body.apply([*terms, *constants])[1]
        for order in range(1, self.degree + 1):
            known = (*terms, *[None] * (self.degree + 1 - order))
            residual = self.run(body.with_outputs(body.outputs[:1]), [known, *parameters])[0][order]
            terms.append(residual and build.neg(implicit.times(inverse, residual)))
        return [tuple(terms)]

    def _scan(self, node: Node, operands: list[Terms]) -> list[Terms]:
        loop: Loop = node.attrs
        carries, end = loop.carries, loop.carries + loop.sequences
        patterns = list(map(_pattern, operands))
        while True:  # a coefficient that any step can fill is carried from the start
            body, given = self.body(loop.body, tuple(patterns))
            wider = [tuple(map(max, old, new)) for old, new in zip(patterns[:carries], given)]
            if wider == patterns[:carries]:
                break
            patterns[:carries] = wider

        def step(state: list[Node], entries: list[Node]) -> tuple[list[Node], list[Node]]:
            arguments = _grouped(state, wider) + _grouped(entries, patterns[carries:end]) + operands[end:]
            outputs = _grouped(body.apply(_flat(arguments, patterns)), given)
            return _flat(outputs[:carries], wider), _flat(outputs[carries:], given[carries:])

        initial = _flat(operands[:carries], wider)
        sequences = _flat(operands[carries:end], patterns[carries:end])
        final, stacked = nested.scan(step, initial, sequences, loop.length, loop.reverse, loop.body.name)
        return _grouped(final, wider) + _grouped(stacked, given[carries:])


def _linear(algebra: _NodeSeries, node: Node, value: Terms, *indices: Terms) -> Terms:
    return tuple(term and rebuild(node, (term, *(index[0] for index in indices))) for term in value)


def _concat(algebra: _NodeSeries, node: Node, *operands: Terms) -> Terms:
    columns = zip(*map(_filled, operands))
    return tuple(
        rebuild(node, column) if any(terms) else None for column, terms in zip(columns, zip(*operands))
    )


def _contract(algebra: _NodeSeries, node: Node, left: Terms, right: Terms) -> Terms:
    return algebra.convolve(lambda a, b: rebuild(node, (a, b)), left, right)


def _max(algebra: _NodeSeries, node: Node, value: Terms) -> Terms:
    """The series of the first entry whose constant term is the largest."""
    start, axes = value[0], node.attrs

    def is_largest(entries: Node) -> Node:
        return build.gate("equals", entries, build.spread("max", entries, axes))

    reduced = tuple(size if axis in axes else 1 for axis, size in enumerate(start.shape))
    ranks = build.table(np.arange(math.prod(reduced), 0, -1).reshape(reduced))
    chosen = is_largest(build.mul(is_largest(start), build.broadcast(ranks, start.shape)))

    def picked(term: Node) -> Node:
        return build.reduce("sum", build.gate("select", chosen, term, build.full(0, term)), axes)

    return (rebuild(node, (start,)), *(term and picked(term) for term in value[1:]))


def _softmax(algebra: _NodeSeries, node: Node, value: Terms, *masks: Terms) -> Terms:
    """With p = softmax(x) and t = log Σ exp x: Dt = Σ p·Dx and Dp = p·D(x − t), where D is z·d/dz.

    The constant term stays a softmax, which every ring knows how to keep from overflowing.
    """
    operands = (value[0], *(mask[0] for mask in masks))

    def kept(term: Node) -> Node:
        return build.mask(term, masks[0][0]) if masks else term

    shares: list[Node | None] = [make("softmax", operands)]

    def integral(terms: Sequence[Node | None]) -> Node | None:
        """The next coefficient of the series whose D is p·D(terms)."""
        order, total = len(shares), None
        for k, (term, share) in enumerate(zip(terms, reversed(shares)), 1):
            if term and share:
                factor = term if k == order else build.scale(Fraction(k, order), term)
                total = algebra.plus(total, build.mul(factor, share))
        return total

    x = [term and kept(term) for term in value[1:]]
    logarithms: list[Node | None] = []
    for term in x:
        weighted = integral(x)
        shift = weighted and build.spread("sum", weighted, [len(node.shape) - 1])
        logarithms.append(shift and kept(algebra.sub((term,), (shift,))[0]))
        shares.append(integral(logarithms))
    return tuple(shares) if node.op == "softmax" else (rebuild(node, operands), *logarithms)


def _method(name: str) -> Callable[..., Terms]:
    return lambda algebra, node, *operands: getattr(algebra, name)(*operands)


# For nodes with an operand that is more than a constant term.
RULES: dict[str, Callable[..., Terms]] = {
    **{op: _method(op) for op in ("add", "sub", "mul", "neg")},
    **dict.fromkeys(EVALUATED, lambda algebra, node, *operands: algebra.evaluate(node.op, *operands)),
    **dict.fromkeys([*VIEWS, "sum", "gather", "scatter", "mask"], _linear),
    **dict.fromkeys(["softmax", "log_softmax"], _softmax),
    "concat": _concat,
    "contract": _contract,
    "max": _max,
}
NESTED_RULES = {"call": _Expansion._call, "scan": _Expansion._scan, "root": _Expansion._root}
