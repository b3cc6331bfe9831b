"""A `Map` or a `Reduce` as a function of plain loops, which the language's compiler may vectorise."""

import contextlib
import string
from collections.abc import Callable, Iterator, Sequence

from circuitc.backends.kernels.facts import ZERO
from circuitc.backends.kernels.lower import is_polynomial, sources
from circuitc.backends.kernels.steps import Buffer, Constant, Extent, Map, Operand, Reduce, View
from circuitc.backends.rings.base import Element, Ring
from circuitc.backends.rings.builder import Index, Value
from circuitc.backends.source.frame import Frame, Storage, Terms
from circuitc.backends.source.language import Function, Language, Parameter
from circuitc.backends.status import INDEX_OUT_OF_RANGE
from circuitc.ir.node import Node


class Kernel(Frame):
    """Arrays and lengths are parameters, so that steps of the same form share one function."""

    def __init__(
        self, step: Map | Reduce, ring: Ring, language: Language, storage_of: Callable[[Buffer], Storage]
    ) -> None:
        super().__init__(ring, language)
        self.step = step
        self.arguments: dict[str, View | Extent] = {}  # what the caller passes for each parameter
        self._storage_of = storage_of
        self._arrays: dict[tuple, str] = {}
        self._indices: dict[int, Value] = {}

    def write(self) -> tuple[str, Function]:
        """What kind of function it is, and the function."""
        step = self.step
        if isinstance(step, Map):
            with self._loops(range(len(step.extents))):
                self._entry(step, {})
            kind = "scatter" if step.accumulate else "map" if step.nodes else "copy"
            return kind, self.function(_summary(step.nodes))
        self._reduce(step)
        after = f"then {_summary(step.epilogue[1].nodes)}" if step.epilogue else ""
        return step.op, self.function(after, reorders=step.op != "max")

    @contextlib.contextmanager
    def _loops(self, axes: Sequence[int]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for axis in axes:
                self._indices[axis] = stack.enter_context(self.builder.loop(0, self._count(axis))).index
            yield
        for axis in axes:
            del self._indices[axis]

    def _count(self, axis: int) -> Index:
        extent, name = self.step.extents[axis], f"n{axis}"
        if extent.limit is None:
            return extent.size
        self.parameters[name], self.arguments[name] = Parameter(name, "int64", is_array=False), extent
        return self.builder.named(name, "i64", "int64")

    def _place(self, view: View) -> tuple[Storage, Terms]:
        """Where the current element of `view` is. An axis whose loop is not open stands at 0."""
        number = len(self._arrays)
        name = string.ascii_lowercase[number] if number < 8 else f"a{number}"
        name = self._arrays.setdefault((view.buffer, view.offset, view.moving), name)
        self.arguments[name] = view
        terms = [(index, view.strides[axis]) for axis, index in self._indices.items()]
        if view.lookup is not None:
            builder, index = self.builder, self.integer(self._read(view.lookup.index))
            below = builder.compare("icmp slt", index, builder.index(0))
            above = builder.compare("icmp sge", index, builder.index(view.lookup.bound))
            builder.fail_if(builder.binary("or", below, above), INDEX_OUT_OF_RANGE)
            terms.append((index, view.lookup.stride))
        return self._storage_of(view.buffer)._replace(array=name, start=0), terms

    def _read(self, operand: Operand) -> Element:
        if isinstance(operand, Constant):
            return self.arithmetic(operand.control).constant(operand.value)
        return self.load(*self._place(operand))

    def _write(self, view: View, value: Element, accumulate: bool = False) -> None:
        storage, terms = self._place(view)
        if accumulate:
            value = self.arithmetic(view.buffer.control).add(self.load(storage, terms), value)
        self.store(storage, value, terms)

    def _entry(self, step: Map, values: dict[Node, Element]) -> None:
        for node in [*step.nodes, *(node for node, _ in step.writes)]:
            for source in [node] if node in step.reads else sources(node):
                if source not in values:
                    values[source] = self._read(step.reads[source])
            if node not in values:
                values[node] = self.emit(node, [values[source] for source in sources(node)])
        for node, view in step.writes:
            self._write(view, values[node], step.accumulate)

    def _reduce(self, step: Reduce) -> None:
        buffer, builder = step.result.buffer, self.builder
        arithmetic = self.arithmetic(buffer.control)
        ways: dict[str, Callable[..., Element]] = {
            "sum": lambda term, total: arithmetic.add(total, term),
            "max": lambda term, total: arithmetic.maximum(total, term),
            "contract": arithmetic.fma,
        }
        combine = ways[step.op]

        def stored(element: Element) -> list[Value]:
            return [
                part or arithmetic.zero_word() for part, fact in zip(element, buffer.facts) if fact != ZERO
            ]

        with self._loops(range(step.kept)):
            start = arithmetic.zero
            if step.op == "max":
                start = combine(*[self._read(step.operands[0])] * 2)
            variables = [builder.variable(part) for part in stored(start)]
            supply = iter(variables)
            total = tuple(None if fact == ZERO else next(supply) for fact in buffer.facts)
            if variables:
                with self._loops(range(step.kept, len(step.extents))):
                    builder.assign(variables, stored(combine(*map(self._read, step.operands), total)))
            if step.epilogue is None:
                self._write(step.result, total)
            else:
                self._entry(step.epilogue[1], {step.epilogue[0]: total})


def _summary(nodes: Sequence[Node]) -> str:
    return ", ".join(dict.fromkeys("a polynomial" if is_polynomial(node) else node.op for node in nodes))
