"""A circuit: named inputs, and the nodes computed from them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from circuitc.ir.errors import FormatError, InputError, LimitError, Source, TraceError
from circuitc.ir.guard import Guard, version_1_guard
from circuitc.ir.lazy import cached_property
from circuitc.ir.node import Node, bulk_allocation, make
from circuitc.ir.ops import NESTED
from circuitc.ir.traverse import rewrite, topological

if TYPE_CHECKING:
    import networkx

    from circuitc.ir.stats import Stats

_ARITHMETIC = frozenset({"add", "sub", "mul", "neg"})


class Circuit:
    """An immutable function from inputs to outputs. Two circuits are equal when their graphs are.

    `cc.trace`, `cc.parse` and the passes make circuits. Only a pass of your own needs this constructor.

    Parameters
    ----------
    inputs, outputs : iterable of nodes
    name : str
    guard : Guard, optional
        For a polynomial that stands for a gate, the range in which its first input must lie.

    Examples
    --------
    >>> circuit = cc.trace(lambda x, y: x * y + x, x=(), y=())
    >>> circuit.input_names, circuit.stats().gates
    (('x', 'y'), 2)
    """

    def __init__(
        self,
        inputs: Iterable[Node],
        outputs: Iterable[Node],
        name: str = "circuit",
        guard: Guard | None = None,
    ) -> None:
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.name = name
        self.guard = guard
        self._lines: dict[Node, Source] = {}

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(node.attrs.name for node in self.inputs)

    @cached_property
    def nodes(self) -> list[Node]:
        """The nodes that the outputs need, operands first."""
        return topological(self.outputs)

    @cached_property
    def special_nodes(self) -> list[Node]:
        """All but scalar +, − and ×. Checks need only these, which in a huge circuit are few."""
        return [node for node in self.nodes if node.shape or node.op not in _ARITHMETIC]

    @cached_property
    def bodies(self) -> tuple[Circuit, ...]:
        """The distinct bodies of this circuit's own calls and scans."""
        return tuple(dict.fromkeys(node.attrs.body for node in self.special_nodes if node.op in NESTED))

    @cached_property
    def table_bytes(self) -> int:
        """The size of the array constants, in its bodies too."""
        return sum(node.attrs.table.array.nbytes for node in self.walk(special=True) if node.op == "table")

    def bodies_first(self) -> list[Circuit]:
        """Every body nested in this circuit, each after the bodies that it uses."""
        done: dict[Circuit, None] = {}
        pending = list(reversed(self.bodies))
        while pending:
            missing = [body for body in pending[-1].bodies if body not in done]
            pending += reversed(missing)
            if not missing:
                done[pending.pop()] = None
        return list(done)

    def remember_lines(self) -> None:
        """Keep the lines of the nodes that can be refused, for `line_of`.

        Nodes are shared, so a later trace that builds an equal one gives it another line.
        """
        nodes = self.walk(special=True)
        self._lines = {node: node.source for node in nodes if node.source and node.op not in _ARITHMETIC}

    def with_lines_of(self, original: Circuit) -> Circuit:
        """Itself, remembering the lines of a circuit whose nodes it shares."""
        self._lines = original._lines
        return self

    def line_of(self, node: Node) -> Source | None:
        """The line that made `node` when this circuit, or the one that it came from, was traced."""
        return self._lines.get(node, node.source)

    def first_line(self) -> Source | None:
        """Some line of the user's program, as near to an output as there is one."""
        circuits = (self, *reversed(self.bodies_first()))
        return next(filter(None, (self.line_of(n) for each in circuits for n in reversed(each.nodes))), None)

    def walk(self, special: bool = False) -> Iterator[Node]:
        """The nodes, or the special ones, of this circuit and of every body nested in it, each body once."""
        circuits, seen = [self], {self}
        for circuit in circuits:
            yield from circuit.special_nodes if special else circuit.nodes
            circuits += [body for body in circuit.bodies if body not in seen]
            seen.update(circuit.bodies)

    def apply(self, arguments: Sequence[Node]) -> list[Node]:
        """The outputs, with `arguments` in place of the inputs."""
        return rewrite(self.outputs, replace=dict(zip(self.inputs, arguments, strict=True)))

    def with_outputs(self, outputs: Iterable[Node]) -> Circuit:
        return Circuit(self.inputs, outputs, self.name, self.guard).with_lines_of(self)

    # These import on use: their modules import this one, and some import large libraries.

    def stats(self, exact: bool | None = None, *, ring: Any = None) -> Stats:
        """Gates by kind, depths, a degree bound and peak live values, of the scalar graph.

        A small circuit is flattened and counted exactly; a large one gets upper bounds by formula.
        `exact` forces the one or the other. Where the algorithm depends on the ring, as that of `solve` does,
        the one that `ring` would run is counted, and by default the one without comparisons.
        """
        from circuitc.ir.stats import stats

        if ring is not None and not hasattr(ring, "settled"):
            raise InputError(f"the ring should be an object such as cc.rings.Float64(), not {ring!r}")
        return stats(self if ring is None else ring.settled(self), exact)

    def to_sympy(self, *, expand: bool = False, shared: bool = False, limit: int = 200_000) -> Any:
        """An expression or array for one output, a tuple for several.

        With `shared`, a pair like that of `sympy.cse`: definitions, and the outputs in terms of them.
        """
        from circuitc.ir.sympy_export import to_sympy

        return to_sympy(self, expand, shared, limit)

    def to_networkx(self) -> networkx.MultiDiGraph:
        """One graph node for each node, with edges from operands to their readers."""
        from circuitc.ir.networkx_bridge import to_networkx

        return to_networkx(self)

    def to_dot(self, limit: int = 300) -> str:
        """Graphviz source. Each function and loop body is drawn once, while `limit` nodes allow."""
        from circuitc.ir.drawing.dot import to_dot

        return to_dot(self, limit)

    def to_svg(self, limit: int = 300) -> str:
        """The same picture as `to_dot`, laid out without Graphviz."""
        from circuitc.ir.drawing.svg import to_svg

        return to_svg(self, limit)

    def _repr_svg_(self) -> str | None:
        try:
            return self.to_svg()
        except LimitError:
            return None  # a notebook then shows the repr

    def __str__(self) -> str:
        """The text form, which `parse` reads back."""
        from circuitc.ir.printing import to_text

        return to_text(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Circuit) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[Any, ...]:
        return self.inputs, self.outputs, self.name, self.guard

    def __repr__(self) -> str:
        return f"<Circuit {self.name}({', '.join(self.input_names)}) with {len(self.outputs)} outputs>"

    def __reduce__(self) -> tuple[Any, ...]:
        # A flat list, because pickle would recurse once for each level of a deep graph.
        order = topological(self.inputs + self.outputs)
        number = {node: position for position, node in enumerate(order)}
        records = [
            (n.op, [number[operand] for operand in n.operands], tuple(n.attrs), self.line_of(n))
            for n in order
        ]
        inputs, outputs = ([number[node] for node in nodes] for nodes in (self.inputs, self.outputs))
        return _restore, (2, records, inputs, outputs, self.name, self.guard and tuple(self.guard))


def require_circuit(caller: str, circuit: object) -> None:
    if not isinstance(circuit, Circuit):
        raise TraceError(f"{caller} takes a circuit, not {type(circuit).__name__}; make one with cc.trace")


def _restore(
    version: int, records: list[Any], inputs: list[int], outputs: list[int], name: str, *later: Any
) -> Circuit:
    """Pickles name this function, so it keeps its place and reads every version."""
    if version not in (1, 2):
        raise FormatError(f"this circuit was pickled in format {version}, by a newer circuitc")
    nodes: list[Node] = []
    with bulk_allocation():
        for op, operands, attrs, source in records:
            nodes.append(make(op, tuple([nodes[position] for position in operands]), attrs, source))
    circuit = Circuit((nodes[i] for i in inputs), (nodes[i] for i in outputs), name)
    guard = version_1_guard(name, circuit.input_names) if version == 1 else later[0] and Guard(*later[0])
    return Circuit(circuit.inputs, circuit.outputs, name, guard)
