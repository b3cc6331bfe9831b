"""A replacement is a call whose body carries a `Guard`.

So the circuit stays pure, and the range survives pickling, the text form, batching and differentiation.
"""

import functools
import math
from collections.abc import Callable, Mapping

from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.guard import Guard
from circuitc.ir.node import Node, make
from circuitc.ir.ops import NESTED, Loop
from circuitc.ir.passes.prune import prune
from circuitc.ir.traverse import rebuild, rewrite


def guarded_call(gate: Node, operands: tuple[Node, ...], guard: Guard, emit: Callable[..., Node]) -> Node:
    inputs = [build.input_(f"a{position}", *operand.type) for position, operand in enumerate(operands)]
    call = make("call", operands, (Circuit(inputs, [emit(*inputs)], str(guard), guard),), gate.source)
    return make("output", (call,), (0,), gate.source)


def guards_in(circuit: Circuit) -> dict[Node, Guard]:
    """The guarded calls, wherever they are nested."""
    calls = (node for node in circuit.walk(special=True) if node.op == "call")
    return {node: guard for node in calls if (guard := node.attrs.body.guard)}


def mask_position(node: Node) -> int | None:
    """Which operand of a gate or a guarded call says what entries count."""
    return 1 if len(node.operands) > 1 and node.operands[1].control else None


def monitor(circuit: Circuit, watched: Mapping[Node, object]) -> Circuit:
    """A companion with the same inputs and one output, [watched node, 2].

    Its rows hold minus the least, and the greatest, entry that ever reaches the node's first operand.
    """

    @functools.cache
    def extended(body: Circuit) -> tuple[list[Node], dict[Node, list[Node]]]:
        """The body's outputs, and the extremes of each watched node within it."""
        seen: dict[Node, list[Node]] = {}

        def record(site: Node, pair: list[Node]) -> None:
            seen[site] = [make("maximum", both) for both in zip(seen[site], pair)] if site in seen else pair

        def rule(node: Node, operands: tuple[Node, ...]) -> Node:
            if node in watched and operands[0].size:
                record(node, _extremes(operands[0], operands[1] if mask_position(node) else None))
            if node.op == "output" and node.operands[0] in moved:
                return moved[node.operands[0]][node.attrs.position]
            if node.op not in NESTED or not extended(node.attrs.body)[1]:
                return rebuild(node, operands)
            outputs, inner = extended(node.attrs.body)
            pairs = [value for pair in inner.values() for value in pair]
            wider = node.attrs.body.with_outputs([*outputs, *pairs])
            results = (
                wider.apply(operands) if node.op == "call" else _tracked(node, operands, wider, len(pairs))
            )
            moved[node] = results
            for position, site in enumerate(inner):
                record(site, results[len(outputs) + 2 * position :][:2])
            return node

        moved: dict[Node, list[Node]] = {}
        return rewrite(body.outputs, rule), seen

    extremes, unseen = extended(circuit)[1], [build.const(-math.inf)] * 2
    flat = build.stack([value for site in watched for value in extremes.get(site, unseen)])
    return prune(Circuit(circuit.inputs, [build.reshape(flat, (len(watched), 2))], f"{circuit.name}_ranges"))


def _extremes(value: Node, keep: Node | None) -> list[Node]:
    pair = [build.neg(value), value]
    if keep is not None:
        elsewhere = build.mask(build.full(-math.inf, value), build.logical_not(keep))
        pair = [build.add(build.mask(signed, keep), elsewhere) for signed in pair]
    return [build.reduce("max", signed, range(len(value.shape))) for signed in pair]


def _tracked(scan: Node, operands: tuple[Node, ...], body: Circuit, count: int) -> list[Node]:
    """The scan's results, and then the running maxima of the last `count` outputs of `body`."""
    loop: Loop = scan.attrs
    initial, sequences, invariants = nested.split_operands(loop, operands)

    def step(carries: list[Node], entries: list[Node]) -> tuple[list[Node], list[Node]]:
        outputs = body.apply([*carries[: loop.carries], *entries, *invariants])
        maxima = [make("maximum", both) for both in zip(carries[loop.carries :], outputs[-count:])]
        return outputs[: loop.carries] + maxima, outputs[loop.carries : -count]

    start = initial + [build.const(-math.inf)] * count
    final, stacked = nested.scan(step, start, sequences, loop.length, loop.reverse, body.name)
    return final[: loop.carries] + stacked + final[loop.carries :]
