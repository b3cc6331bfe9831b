"""The circuit that computes every wire. It keeps the original's tensors, calls and loops."""

import functools
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.nested import with_body
from circuitc.ir.node import Node, attribute, bulk_allocation
from circuitc.ir.ops import NESTED
from circuitc.ir.passes.prune import prune
from circuitc.ir.traverse import rebuild
from circuitc.proofs.gadgets import METHODS, Hint, Hints
from circuitc.proofs.lowering import Range, guarded_range


class Layout(NamedTuple):
    """What the constraints need of the witness."""

    prime: int
    sites: Mapping[Hashable, int]  # those that have wires, numbered
    widths: Mapping[Hashable, int]
    origins: np.ndarray  # for each wire after the inputs: its site, entry and slot


class _Trace:
    """The slots of a body's sites in one vector, with the position of each site's [entry, slot] in it."""

    def __init__(self) -> None:
        self.pieces: list[Node] = []
        self.size = 0
        self.positions: dict[Hashable, list[np.ndarray]] = defaultdict(list)

    def append(self, piece: Node) -> None:
        if piece.size:
            self.pieces.append(build.reshape(piece, (piece.size,)))
            self.size += piece.size

    def record(self, site: Hashable, hint: Hint) -> None:
        start = self.size
        for slots in hint.slots:
            self.append(slots)
        self.positions[site].append(np.arange(start, self.size).reshape(-1, hint.result.size).T)

    def include(self, inner: "_Trace", node: Node) -> None:
        """The trace of a call's body, or of each step of a loop in the order in which they run."""
        steps = np.arange(node.attrs.length if node.op == "scan" else 1)
        starts = self.size + inner.size * (steps[::-1] if node.op == "scan" and node.attrs.reverse else steps)
        for site, visits in inner.positions.items():
            positions = np.concatenate(visits)
            self.positions[site].append((starts[:, None, None] + positions).reshape(-1, positions.shape[1]))
        self.append(build.outputs_of(node)[-1])


def witness_circuit(
    circuit: Circuit, ranges: Mapping[Node, Range], count: int, inputs: Sequence[Node], layout: Layout
) -> tuple[Circuit, list[Range]]:
    """The wires, and after them a value for each of the ranges that the constraints check.

    The circuit's own outputs are the first `count`, and the others have `ranges`. `inputs` are in wire order.
    """
    guards: dict[Node, Range] = {}

    def extended(body: Circuit, ranges: Mapping[Node, Range]) -> tuple[list[Node], _Trace]:
        trace = _Trace()
        new: dict[Node, Node] = {}
        for node in body.nodes:
            operands = tuple([new[operand] for operand in node.operands])
            if (site := (node, "guard")) in layout.widths and (own := guarded_range(node)):
                guards[node] = own
                trace.record(site, hints(site).within(operands[0], own.low, own.high))
                trace.record((node, "guarded"), Hint(operands[0], [operands[0]]))
            if node.op in NESTED:
                wider, inner = widened(node.attrs.body)
                new[node] = with_body(node, operands, wider)
                if inner.size:
                    trace.include(inner, new[node])
            else:
                if node.op in METHODS and not node.control:
                    hint = getattr(hints(node), METHODS[node.op])(*operands)
                else:
                    hint = Hint(rebuild(node, operands), [rebuild(node, operands)])
                new[node] = attribute(hint.result, node.source)
                if node in layout.sites:
                    trace.record(node, hint)
            if node in ranges and (site := (node, "range")) in layout.sites:
                trace.record(site, hints(site).within(new[node], ranges[node].low, ranges[node].high))
        return [new[node] for node in body.outputs], trace

    def hints(site: Hashable) -> Hints:
        return Hints(layout.prime, layout.widths.get(site, 0))

    @functools.cache
    def widened(body: Circuit) -> tuple[Circuit, _Trace]:
        outputs, trace = extended(body, {})
        more = [build.concat(trace.pieces, 0)] if trace.size else []
        return Circuit(body.inputs, [*outputs, *more], body.name), trace

    with bulk_allocation():
        outputs, trace = extended(circuit, ranges)
        start = trace.size
        for piece in (build.const(1), *outputs[:count], *inputs):
            trace.append(piece)
        picks = np.concatenate([np.arange(start, trace.size), _positions(trace, layout)])
        whole = build.concat(trace.pieces, 0)
        pairs = zip(outputs[count:], (ranges[node] for node in circuit.outputs[count:]))
        checked = [(value, own) for value, own in pairs if own.is_checked]
        for node, own in guards.items():
            visits = np.concatenate(trace.positions[node, "guarded"]).reshape(-1, *own.low.shape)
            checked.append((build.gather(whole, build.table(visits, control=True)), own))
        results = [build.gather(whole, build.table(picks, control=True)), *(value for value, _ in checked)]
        return prune(Circuit(circuit.inputs, results, f"{circuit.name}_witness")), [own for _, own in checked]


def _positions(trace: _Trace, layout: Layout) -> np.ndarray:
    tables = [np.concatenate(trace.positions[site]) for site in layout.sites]
    starts = np.cumsum([0, *(table.size for table in tables)])
    slots = np.array([table.shape[1] for table in tables], np.int64)
    site, entry, slot = layout.origins.T
    joined = np.concatenate([np.empty(0, np.int64), *(table.ravel() for table in tables)])
    return joined[starts[site] + entry * slots[site] + slot]
