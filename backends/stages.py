"""A circuit of large, repeated calls, run as a list of stages. Stages that are alike share their code."""

import collections
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from circuitc.backends.lanes import Bundle, Lanes, Mode, grid_of
from circuitc.backends.status import CANCEL, new_status
from circuitc.backends.threads import run_on_threads
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.lazy import cached_property
from circuitc.ir.node import Node
from circuitc.ir.ops import LEAVES, VIEWS
from circuitc.ir.passes.packing import bounds_of
from circuitc.ir.passes.residuals import terms_of
from circuitc.ir.traverse import dependents, rebuild, viewed

FEWEST_PRODUCTS = 2**23  # in a call, to repay coming back to Python for it


def has_stages(circuit: Circuit) -> bool:
    """Whether it calls a large body more than once, outside any loop."""
    uses = collections.Counter(node.attrs.body for node in circuit.special_nodes if node.op == "call")
    return any(
        count > 1
        and sum(own.size * terms_of(own) for own in body.nodes if own.op == "contract") >= FEWEST_PRODUCTS
        for body, count in uses.items()
    )


class Stage(NamedTuple):
    circuit: Circuit
    reads: list[Node]
    writes: list[Node]


def _groups(circuit: Circuit, varying: set[Node]) -> list[list[Node]]:
    """Each call with its results, and between them the connected pieces of what is left.

    A number that many arrays add to, or that many read, would join them all, so it stands apart.
    """
    level: dict[Node, int] = {}
    leader: dict[Node, Node] = {}

    def find(node: Node) -> Node:
        while leader[node] is not node:
            leader[node] = node = leader[leader[node]]
        return node

    def is_cut(operand: Node, node: Node) -> bool:
        if node.op == "output":
            return False
        is_total = operand.size == 1 and (node.size > 1 or any(own.size > 1 for own in operand.operands))
        is_call = node.op == "call" or (operand.op == "output" and operand.operands[0].op == "call")
        return (
            is_call
            or is_total
            or (operand in varying) != (node in varying)
            or operand.control != node.control
        )

    for node in circuit.nodes:
        if node.op not in VIEWS and node.op not in LEAVES:
            sources = [own for own in map(viewed, node.operands) if own in level]
            level[node], leader[node] = (
                max((level[own] + is_cut(own, node) for own in sources), default=0),
                node,
            )
            for own in sources:
                if level[own] == level[node]:
                    leader[find(own)] = find(node)
    groups = collections.defaultdict(list)
    for node in level:
        groups[find(node)].append(node)
    return sorted(groups.values(), key=lambda group: level[group[0]])


def _stage(members: Sequence[Node], writes: list[Node], bounds: Mapping[int, Node]) -> Stage:
    """Views and constants are part of every stage that reads them."""
    new: dict[Node, Node] = {}
    reads: list[Node] = []

    def inner(node: Node) -> Node:
        if node not in new:
            if node.op in VIEWS or node.op == "const" or (node.op == "table" and node.control):
                new[node] = rebuild(node, tuple(map(inner, node.operands)))
            else:
                new[node] = build.input_(f"a{len(reads)}", *node.type)
                reads.append(node)
        return new[node]

    for node in members:
        new[node] = rebuild(node, tuple(map(inner, node.operands)))
    outputs = list(map(inner, writes))
    sizes = {size for node in new for size in node.shape}
    used = [bound for size, bound in bounds.items() if size in sizes]
    return Stage(Circuit([*(new[node] for node in reads), *used], outputs, "stage"), reads + used, writes)


def stages_of(circuit: Circuit, varying: set[Node]) -> list[Stage]:
    groups, bounds = _groups(circuit, varying), bounds_of(circuit)
    home = {node: number for number, group in enumerate(groups) for node in group}
    read = set(map(viewed, circuit.outputs))
    for node, number in home.items():
        read.update(own for own in map(viewed, node.operands) if home.get(own) != number)
    stages = []
    for group in groups:
        # A call gives all its results, so that the first and the last layer run the same code as the others.
        members = [group[0], *build.outputs_of(group[0])] if group[0].op == "call" else group
        stages.append(
            _stage(
                members,
                members[1:] if group[0].op == "call" else [own for own in group if own in read],
                bounds,
            )
        )
    last = [node for node in dict.fromkeys(circuit.outputs) if node not in home and node.op != "input"]
    return stages + [_stage([], [node], bounds) for node in last]


class StagedLanes(Lanes):
    """What the lanes share runs once, and the rest runs lane after lane, so memory is that of one.

    `lanes_for(circuit, mode)` compiles a stage.
    """

    def __init__(
        self, circuit: Circuit, mode: Mode, dtype: str, lanes_for: Callable[[Circuit, Mode], Lanes]
    ) -> None:
        self.circuit, self.mode, self.ring = circuit, mode, mode.ring(dtype)
        self._lanes_for, self._dtype = lanes_for, dtype
        self._runners: dict[tuple[Any, ...], Lanes] = {}

    @cached_property
    def _plans(self) -> dict[tuple[bool, ...], tuple[list[Stage], list[Stage]]]:
        return {}

    @cached_property
    def _tables(self) -> dict[Node, Bundle]:
        """They are arguments, so that layers with other weights are the same stage."""
        tables = (node for node in self.circuit.nodes if node.op == "table" and not node.control)
        return {node: Bundle(node.attrs.table.array.astype(self._dtype, copy=False)) for node in tables}

    def passes(self, lanes: int) -> int:
        return lanes

    def prepare(self, inputs: Sequence[Bundle]) -> None:
        """Stages are compiled as they are first reached."""
        self._plan(inputs)

    def _plan(self, inputs: Sequence[Bundle]) -> tuple[list[Stage], list[Stage]]:
        key = tuple(own is not None for _, own in inputs)
        if key not in self._plans:
            varying = dependents(
                self.circuit.nodes, (node for node, own in zip(self.circuit.inputs, key) if own)
            )
            stages = stages_of(self.circuit, varying)
            self._plans[key] = (
                [own for own in stages if varying.isdisjoint(own.reads)],
                [own for own in stages if not varying.isdisjoint(own.reads)],
            )
        return self._plans[key]

    def run(
        self, inputs: Sequence[Bundle], status: np.ndarray | None = None, steps: range | None = None
    ) -> list[Bundle]:
        if status is None:
            ((_, outputs),) = run_on_threads(lambda _, own: self.run(inputs, own), [None], 1)
            return outputs
        (common, each), grid, results = self._plan(inputs), grid_of(inputs), self.circuit.outputs
        shared = self._tables | dict(zip(self.circuit.inputs, inputs))
        self._run(common, shared, Mode(0), {*results, *(node for own in each for node in own.reads)}, status)
        varying = [node for node, (_, own) in zip(self.circuit.inputs, inputs) if own is not None]
        gathered: dict[Node, Bundle] = {}
        for part, lane in np.ndindex(grid) if varying else ():
            values = shared | {node: self._lane(shared[node], part, lane) for node in varying}
            self._run(each, values, self.mode, set(results), status)
            for node in dict.fromkeys(results) if not status[CANCEL] else ():
                if node not in shared:
                    gathered[node] = self._with_lane(gathered.get(node), values.pop(node), grid, part, lane)
        return [gathered.get(node) or shared.get(node, Bundle(None)) for node in results]

    def _lane(self, bundle: Bundle, part: int, lane: int) -> Bundle:
        assert bundle.own is not None
        own = bundle.own[part : part + 1, :, :, lane : lane + 1]
        if self.mode.degree:
            return Bundle(bundle.shared, own)
        return Bundle(
            own.reshape(-1) if bundle.shared is None else own.reshape(-1) + bundle.shared.reshape(-1)
        )

    def _with_lane(
        self, total: Bundle | None, new: Bundle, grid: tuple[int, int], part: int, lane: int
    ) -> Bundle:
        shared, own = new if self.mode.degree else (None, new.shared.reshape(1, -1, 1, 1))  # type: ignore[union-attr]
        if own is None or math.prod(grid) == 1:
            return Bundle(shared, own)
        total = total or Bundle(shared, np.empty((grid[0], *own.shape[1:3], grid[1]), own.dtype))
        total.own[part, :, :, lane] = own[0, :, :, 0]  # type: ignore[index]
        return total

    def _run(
        self,
        stages: Sequence[Stage],
        values: dict[Node, Bundle],
        mode: Mode,
        kept: set[Node],
        status: np.ndarray,
    ) -> None:
        last = {node: stage for stage in stages for node in (*stage.writes, *stage.reads)}
        for stage in stages:
            if status[CANCEL]:
                return
            key = stage.circuit, mode
            if key not in self._runners:
                self._runners[key] = self._lanes_for(*key)
            # A status of its own keeps a stage's loops out of the count of steps.
            values.update(
                zip(
                    stage.writes, self._runners[key].run([values[node] for node in stage.reads], new_status())
                )
            )
            for node in (*stage.reads, *stage.writes):
                if last[node] is stage and node not in kept:
                    values.pop(node, None)
