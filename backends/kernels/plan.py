"""From a lowered circuit to kernels over planned buffers."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

from circuitc.backends.kernels.arena import place_buffers
from circuitc.backends.kernels.facts import UNIFORM, VARYING, Facts, Inference, uniform_only
from circuitc.backends.kernels.lengths import Lengths, Limits, shared_axes
from circuitc.backends.kernels.lower import is_elementwise, is_wide, sides, sources
from circuitc.backends.kernels.schedule import Task, root, schedule
from circuitc.backends.kernels.steps import (
    Buffer,
    Constant,
    Extent,
    Lookup,
    Map,
    Operand,
    Plan,
    Reduce,
    Repeat,
    Step,
    View,
    dense_strides,
    merged,
    restrided,
    restrided_map,
    work,
)
from circuitc.backends.kernels.views import current_row, shifted, viewed
from circuitc.backends.kernels.windows import windows_of
from circuitc.backends.rings.base import Ring
from circuitc.backends.rings.builder import WORD_BYTES
from circuitc.backends.rings.series import Series
from circuitc.ir.build import uniform_value
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import our_fault
from circuitc.ir.idle import idling
from circuitc.ir.nested import split_operands
from circuitc.ir.node import Node
from circuitc.ir.ops import VIEWS, Loop, Shape

_ALIASING_BYTES = 4096
_PLANE_GAP = 16  # elements: whole cache lines, in any word
_FEWEST_READS = 16  # of each entry of an operand, to repay copying it
# With a length that is known only at run time the reads may be few, which repays a copy only in short sums.
_MOST_TERMS_PACKED_FOR_FEW = 32
_FEWEST_SHARED = 1024  # products, to repay a kernel of their own for the uniform parts


def make_plan(
    circuit: Circuit, tables: Sequence[Node], inputs: Sequence[Facts], inference: Inference
) -> Plan:
    facts = inference.of_circuit(circuit, inputs)
    nodes = [*circuit.inputs, *circuit.outputs, *tables]
    known = [*inputs, *(facts[node] for node in circuit.outputs), *map(inference.of_table, tables)]
    views = [_new_view(node, own, slot) for slot, (node, own) in enumerate(zip(nodes, known))]
    first_output, first_table = len(circuit.inputs), len(nodes) - len(tables)
    block = _Block(circuit, inputs, inference, dict(zip(tables, views[first_table:])))
    steps = block.plan(views[:first_output], [], views[first_output:first_table])
    last = root(circuit.outputs[0]) if circuit.outputs else None
    main = block.loops.get(last.operands[0]) if last and last.op == "output" else None
    return Plan(
        steps, main, [view.buffer for view in views], place_buffers(steps, inference.ring, inference.lanes)
    )


def _new_view(node: Node, facts: Facts, slot: int | None = None) -> View:
    """In the arena, planes that would start in the same cache sets are moved apart."""
    is_aliased = slot is None and facts.count(UNIFORM) > 1 and node.size % (8 * _PLANE_GAP) == 0
    size = node.size + _PLANE_GAP * is_aliased
    return View(Buffer(size, facts, node.control, slot), dense_strides(node.shape))


def _shares_constant_term(ring: Ring, facts: Facts) -> bool:
    """Whether the facts are of a series whose constant term, and no other, is the same in all lanes."""
    if not isinstance(ring, Series) or VARYING not in facts:
        return False
    parts = len(facts) // (ring.degree + 1)
    return max(facts[:parts]) == UNIFORM and UNIFORM not in facts[parts:]


def _allow_idling(repeat: Repeat, loop: Loop, where: dict[Node, Operand], outputs: Sequence[View]) -> None:
    idle = idling(loop)
    if idle is None:
        return

    def reading(node: Node, targets: Sequence[View]) -> Map:
        value = uniform_value(node)
        source = where[node] if value is None else Constant(value, node.control)
        return Map(
            [Extent(size) for size in node.shape], {node: source}, [], [(node, own) for own in targets]
        )

    repeat.flag = reading(loop.body.inputs[idle.flag], [])
    if not idle.is_final:
        repeat.idle = [merged(reading(node, [view])) for node, view in zip(idle.results, outputs)]


class _Block:
    """Plans the whole circuit, or the body of one loop."""

    def __init__(
        self, circuit: Circuit, inputs: Sequence[Facts], inference: Inference, tables: dict[Node, View]
    ) -> None:
        self.circuit = circuit
        self.inference = inference
        self.tables = tables
        self.facts = inference.of_circuit(circuit, inputs)
        self.lengths = Lengths(circuit)
        self.steps: list[Step] = []
        self.where: dict[Node, Operand] = {}
        self.targets: dict[Node, View] = {}  # nodes to compute straight into their final place
        self.results: dict[Node, list[View]] = {}
        self.loops: dict[Node, Repeat] = {}
        self.carried: Sequence[Node] = ()

    def plan(self, inputs: Sequence[Operand], carries: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        """The circuit's first results replace `carries`, its first inputs. The rest go to `outputs`."""
        circuit, destinations = self.circuit, [*carries, *outputs]
        # Single numbers gain little from an epilogue, and with one a product could not go to BLAS.
        wide = self.inference.lanes * self.inference.ring.parts > 1
        order = schedule(
            circuit, self.lengths, len(carries), lambda node: wide and not self._is_for_blas(node)
        )
        self.where.update(zip(circuit.inputs, inputs))
        self.carried = circuit.inputs[: len(carries)]
        for position, (node, view) in enumerate(zip(circuit.outputs, destinations)):
            if (position >= len(carries) or position in order.overwrites) and view.buffer.facts == self.facts[
                node
            ]:
                self.targets.setdefault(node, view)
        read_elsewhere = {node for task in order.tasks for node in task.reads}
        postponed: list[tuple[Node, Operand, View]] = []
        for task in order.tasks:
            if task.output is None:
                first, planned = task.nodes[0], len(self.steps)
                with our_fault(first.op, first.source):
                    self._compute(task, read_elsewhere)
                for step in self.steps[planned:]:
                    step.source = first.source
                continue
            node, view = circuit.outputs[task.output], destinations[task.output]
            source = self.where[node]
            if task.output >= len(carries):
                self._copy(node, source, view)
            elif source != view:
                # The old carries are still being read, and may be the source of other new ones.
                if root(node) in self.carried:
                    source = self._copy(node, source, self._scratch(node, self.facts[node]))
                postponed.append((node, source, view))
        for node, source, view in postponed:
            self._copy(node, source, view)
        return self.steps

    def _is_for_blas(self, node: Node) -> bool:
        return VARYING not in self.facts[node] and is_wide(node)

    def _compute(self, task: Task, read_elsewhere: set[Node]) -> None:
        first = task.nodes[0]
        members = [node for node in task.nodes if is_elementwise(node)]
        if not members:
            if task.nodes[1:]:
                self._spread_product(*task.nodes)
            else:
                RULES[first.op](self, first)
            return
        writes = [(member, self._result(member)) for member in members if member in read_elsewhere]
        inside = set(task.nodes)
        reads = {
            node: self.where[node] for member in members for node in sources(member) if node not in inside
        }
        kernel = Map(self._extents(first.shape, self.lengths.computed(first)), reads, members, writes)
        if first.op == "contract":
            self._reduce(first, kernel)
        else:
            self._add(kernel)

    def _scratch(self, node: Node, facts: Facts) -> View:
        """A new buffer. Rows whose starts would all fall in the same cache sets get one spare element."""
        element_bytes = facts.count(VARYING) * self.inference.lanes * WORD_BYTES[self.inference.ring.word]
        if len(node.shape) < 2 or not element_bytes or node.shape[-1] * element_bytes % _ALIASING_BYTES:
            return _new_view(node, facts)
        padded = (*node.shape[:-1], node.shape[-1] + 1)
        return View(Buffer(math.prod(padded), facts, node.control), dense_strides(padded))

    def _add(self, kernel: Map | Reduce) -> None:
        self.steps.append(merged(kernel))

    def _extents(self, shape: Shape, limits: Limits) -> list[Extent]:
        return [
            Extent(size, self.where[limits[axis]] if axis in limits else None)
            for axis, size in enumerate(shape)
        ]

    def _copy(self, node: Node, source: Operand, target: View, limits: Limits | None = None) -> View:
        if source != target:
            self._add(Map(self._extents(node.shape, limits or {}), {node: source}, [], [(node, target)]))
        return target

    def _result(self, node: Node, clear: bool = False) -> View:
        """Memory for `node`, set to zero where it will be read but not computed."""
        view = self.where[node] = self.targets.get(node) or self._scratch(node, self.facts[node])
        demand = {} if node.control else self.lengths.demand[node]
        if clear or self.lengths.computed(node) != demand:
            self._copy(node, Constant(0, node.control), view, demand)
        return view

    def _in_memory(self, node: Node) -> View:
        source = self.where[node]
        return (
            source
            if isinstance(source, View)
            else self._copy(node, source, self._scratch(node, self.facts[node]))
        )

    def _constant(self, node: Node) -> None:
        self.where[node] = Constant(node.attrs.value, node.control)

    def _table(self, node: Node) -> None:
        self.where[node] = self.tables[node]

    def _view(self, node: Node) -> None:
        (operand,) = node.operands
        source = self.where[operand]
        if viewed(node, source) is None:
            source = self._copy(operand, source, _new_view(operand, self.facts[operand]))
        result = viewed(node, source)
        assert result is not None
        self.where[node] = result

    def _reduce(self, node: Node, finish: Map | None = None) -> None:
        if node.op == "contract":
            *labelled, kept = node.attrs
        else:
            labelled = [tuple(range(len(node.operands[0].shape)))]
            kept = tuple(shared_axes(node, 0))
        summed = [label for label in labelled[0] if label not in kept]
        shape = tuple(node.operands[0].shape[labelled[0].index(label)] for label in summed)
        reduced = self.lengths.reduced(node)
        extents = self._extents(node.shape, self.lengths.computed(node))
        extents += self._extents(shape, {summed.index(label): limit for label, limit in reduced.items()})
        packs = node.op == "contract" and VARYING not in self.facts[node]
        packs = packs and (finish is not None or not is_wide(node))
        loops = dict(zip((*kept, *summed), extents))
        places = [
            self._packed(node, position, loops) if packs else self.where[operand]
            for position, operand in enumerate(node.operands)
        ]
        operands = [
            restrided(place, [own.index(label) if label in own else None for label in (*kept, *summed)])
            for place, own in zip(places, labelled)
        ]
        axes = [*range(len(kept)), *[None] * len(summed)]
        result = restrided(
            self._result(node) if finish is None else self._scratch(node, self.facts[node]), axes
        )
        epilogue = None if finish is None else (node, restrided_map(finish, extents, axes))
        facts = [self.facts[operand] for operand in node.operands]
        total = self.inference.of_total(*facts) if node.op == "contract" else self.facts[node]
        kernel = Reduce(node.op, extents, len(kept), operands, result, total, epilogue)
        is_shared = all(_shares_constant_term(self.inference.ring, own) for own in (total, result.facts))
        if node.op == "contract" and is_shared and work([kernel]) >= _FEWEST_SHARED:
            kernel.shared = self._constant_term(node, kernel)
        self._add(kernel)

    def _constant_term(self, node: Node, kernel: Reduce) -> View:
        """Summed first, it fills vectors of its own, and leaves the registers to the lanes' terms."""
        axes = [axis if axis < kernel.kept else None for axis in range(len(kernel.extents))]
        result = restrided(_new_view(node, uniform_only(self.facts[node])), axes)
        operands = [
            replace(own, is_uniform=True) if isinstance(own, View) else own for own in kernel.operands
        ]
        self._add(
            Reduce(kernel.op, kernel.extents, kernel.kept, operands, result, uniform_only(kernel.total))
        )
        return result

    def _packed(self, node: Node, position: int, loops: dict[int, Extent]) -> Operand:
        """An operand of a contraction. One that is read often is laid out along the result's last axis."""
        operand, own, kept = node.operands[position], node.attrs[position], node.attrs.result
        source = self.where[operand]
        is_private = bool(kept) and kept[-1] in own and kept[-1] not in node.attrs[1 - position]
        if not (is_private and isinstance(source, View)):
            return source
        _, rows, columns, terms = sides(node)
        reads = rows if position else columns
        if source.strides[own.index(kept[-1])] == 1 or reads < max(_FEWEST_READS, terms / 8):
            return source
        if terms > _MOST_TERMS_PACKED_FOR_FEW and any(loop.limit for loop in loops.values()):
            return source
        other = node.attrs[1 - position]
        batch = [label for label in kept if label in own and label in other]
        summed, private = [n for n in own if n not in kept], [n for n in kept if n not in other]
        order = [own.index(label) for label in batch + summed + private]
        dense = dense_strides(tuple(operand.shape[axis] for axis in order))
        packed = replace(_new_view(operand, self.facts[operand]), strides=dense)
        extents = [loops[own[axis]] for axis in order]
        self._add(Map(extents, {operand: restrided(source, order)}, [], [(operand, packed)]))
        return restrided(packed, [order.index(axis) for axis in range(len(own))])

    def _solve(self, node: Node) -> None:
        """On copies, with each right-hand side contiguous."""
        matrix, sides = node.operands
        *batch, rows, columns = range(len(node.shape))
        swapped = [*batch, columns, rows]
        shape = tuple(node.shape[axis] for axis in swapped)
        factors = self._copy(matrix, self.where[matrix], _new_view(matrix, (UNIFORM,)))
        solution = View(Buffer(node.size, (UNIFORM,), False), dense_strides(shape))
        self.where[node] = self._copy(sides, self.where[sides], restrided(solution, swapped))
        self.steps.append(
            Reduce("solve", self._extents(shape, {}), len(shape), [factors], solution, (UNIFORM,))
        )

    def _concat(self, node: Node) -> None:
        (axis,), result, start = node.attrs, self._result(node), 0
        for operand in node.operands:
            self._copy(operand, self.where[operand], shifted(result, axis, start))
            start += operand.shape[axis]

    def _indexed(self, node: Node, view: View, shape: Shape) -> View:
        """`view`, of `shape`, as a gather reads it or a scatter writes it."""
        batch, rank = node.attrs.batch, len(node.operands[1].shape)
        if windows := windows_of(node):
            first, *steps = (number * view.strides[batch] for number in windows)
            own = (*view.strides[:batch], *[0] * (rank - batch))
            strides = (*map(operator.add, own, steps), *view.strides[batch + 1 :])
            return replace(view, strides=strides, offset=view.offset + first)
        index = restrided(self.where[node.operands[1]], [*range(rank), *[None] * (len(shape) - batch - 1)])
        strides = (*view.strides[:batch], *[0] * (rank - batch), *view.strides[batch + 1 :])
        return replace(view, strides=strides, lookup=Lookup(index, view.strides[batch], shape[batch]))

    def _gather(self, node: Node) -> None:
        source = node.operands[0]
        read = self._indexed(node, self._in_memory(source), source.shape)
        # A carry may be overwritten before a view of it is read.
        if read.lookup or self.lengths.computed(node) or root(source) in self.carried:
            self._copy(node, read, self._result(node), self.lengths.computed(node))
        else:
            self.where[node] = read

    def _spread_product(self, product: Node, scatter: Node) -> None:
        target = self._indexed(scatter, self._result(scatter, clear=True), scatter.shape)
        self._reduce(
            product, Map(self._extents(product.shape, {}), {}, [], [(product, target)], accumulate=True)
        )

    def _scatter(self, node: Node) -> None:
        updates, computed = node.operands[0], self.lengths.computed(node)
        limits = {axis: computed[own] for axis, own in shared_axes(node, 0).items() if own in computed}
        extents = self._extents(updates.shape, limits | self.lengths.reduced(node))
        target = self._indexed(node, self._result(node, clear=True), node.shape)
        self._add(Map(extents, {updates: self.where[updates]}, [], [(updates, target)], accumulate=True))

    def _scan(self, node: Node) -> None:
        loop: Loop = node.attrs
        initial, sequences, invariants = split_operands(loop, node.operands)
        inputs = self.inference.of_body_inputs(loop, [self.facts[operand] for operand in node.operands])
        body = _Block(loop.body, inputs, self.inference, self.tables)
        repeat = self.loops[node] = Repeat(loop.length, loop.reverse, loop.body.name)
        carries = [
            self._copy(value, self.where[value], self._scratch(value, own))
            for value, own in zip(initial, inputs)
        ]
        final = {
            result.attrs.position: view for result, view in self.targets.items() if result.operands == (node,)
        }
        stacked = [
            final.get(position)
            or View(
                Buffer(loop.length * result.size, body.facts[result], result.control),
                dense_strides((loop.length, *result.shape)),
            )
            for position, result in enumerate(loop.body.outputs)
            if position >= loop.carries
        ]
        rows = [self.where[sequence] for sequence in sequences]
        rows = [current_row(row, repeat) if isinstance(row, View) else row for row in rows]
        arguments = [*carries, *rows, *(self.where[invariant] for invariant in invariants)]
        outputs = [current_row(view, repeat) for view in stacked]
        repeat.steps = body.plan(arguments, carries, outputs)
        _allow_idling(repeat, loop, dict(zip(loop.body.inputs, arguments)), outputs)
        self.steps.append(repeat)
        self.results[node] = carries + stacked

    def _output(self, node: Node) -> None:
        self.where[node] = self.results[node.operands[0]][node.attrs.position]


RULES: dict[str, Callable[[_Block, Node], None]] = {
    "input": lambda block, node: None,
    "const": _Block._constant,
    "table": _Block._table,
    **dict.fromkeys(VIEWS, _Block._view),
    **dict.fromkeys(("sum", "max", "contract"), _Block._reduce),
    "solve": _Block._solve,
    "concat": _Block._concat,
    "gather": _Block._gather,
    "scatter": _Block._scatter,
    "scan": _Block._scan,
    "output": _Block._output,
}
