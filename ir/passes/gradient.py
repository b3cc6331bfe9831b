"""Baur–Strassen: the circuit for a value and all of its partial derivatives."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from circuitc.ir import build, nested, solves
from circuitc.ir.build import add, full, sub
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, ShapeError
from circuitc.ir.idle import gated, idling
from circuitc.ir.node import Node, attribute, bulk_allocation
from circuitc.ir.ops import EVALUATED, Loop
from circuitc.ir.passes import implicit
from circuitc.ir.passes.prune import prune
from circuitc.ir.passes.pullbacks import RULES, has_slope
from circuitc.ir.passes.supports import CHOOSING, Support, Supports, as_ring, only, union
from circuitc.ir.traverse import rebuild, rewrite, topological

_KEPT_BYTES = 2**20


class Adjoint(NamedTuple):
    value: Node
    support: Support = None


def value_and_grad(circuit: Circuit, wrt: str | Sequence[str] | None = None) -> Circuit:
    """A circuit with the outputs (value, one gradient for each input in `wrt`).

    `wrt` defaults to every input that is not an index. The name of a pytree stands for its leaves.

    Parameters
    ----------
    circuit : Circuit
        It has one scalar output.
    wrt : str or sequence of str, optional

    Returns
    -------
    Circuit

    Examples
    --------
    >>> gradient = cc.value_and_grad(cc.trace(lambda x, y: x * x * y, x=(), y=()))
    >>> [float(value) for value in cc.compile(gradient)(3, 2)]
    [18.0, 12.0, 9.0]
    """
    if len(circuit.outputs) != 1 or circuit.outputs[0].type != ((), False):
        shapes = [node.shape for node in circuit.outputs]
        raise ShapeError(
            f"value_and_grad needs one scalar output, but {circuit.name} gives shapes {shapes}; "
            "sum them, or use cc.jacobian"
        )
    inputs = inputs_named(circuit, wrt)
    outputs, gradients = backpropagate(circuit.outputs, [build.const(1)], inputs, circuit.nodes)
    result = Circuit(circuit.inputs, [*outputs, *gradients], f"{circuit.name}_grad").with_lines_of(circuit)
    return prune(result) if circuit.bodies else result


def inputs_named(circuit: Circuit, names: str | Sequence[str] | None) -> list[Node]:
    """The inputs to differentiate by."""
    if names is None:
        return [node for node in circuit.inputs if not node.control]
    by_name = dict(zip(circuit.input_names, circuit.inputs))
    chosen: list[Node] = []
    for name in [names] if isinstance(names, str) else names:
        if name in by_name:
            found = [by_name[name]]
        else:
            found = [node for leaf, node in by_name.items() if leaf.startswith(f"{name}.")]
        if not found:
            raise InputError(f"{circuit.name} has no input {name!r}; its inputs are {list(by_name)}")
        if any(node.control for node in found):
            raise InputError(f"{name!r} is an integer index, which has no derivative")
        chosen += found
    return chosen


def backpropagate(
    outputs: Sequence[Node], adjoints: Sequence[Node], wrt: Sequence[Node], order: Sequence[Node] = ()
) -> tuple[list[Node], list[Node]]:
    """The outputs again, and the gradient of Σ adjoint·output by each node of `wrt`.

    Use the returned outputs: their loops also record what the reverse loops need, and so run once.
    `order` is `topological(outputs)`, where the caller has it already.
    """
    results, gradients = _sweep(outputs, list(map(Adjoint, adjoints)), wrt, order or topological(outputs))
    return results, [gradient.value for gradient in gradients]


def _active(order: Sequence[Node], wrt: Sequence[Node]) -> set[Node]:
    """The nodes that have a slope by some node of `wrt`."""
    active = set(wrt)
    for node in order:
        if node.control or active.isdisjoint(node.operands):
            continue
        if node.op not in EVALUATED or any(
            operand in active and has_slope(node, position) for position, operand in enumerate(node.operands)
        ):
            active.add(node)
    return active


def _sweep(
    outputs: Sequence[Node], seeds: Sequence[Adjoint], wrt: Sequence[Node], order: Sequence[Node]
) -> tuple[list[Node], list[Adjoint]]:
    targets, active, supports = set(wrt), _active(order, wrt), Supports()
    totals: dict[Node, Node] = {}
    within: dict[Node, Support] = {}  # the support of each total that has one
    results_read: dict[Node, dict[int, Adjoint]] = {}

    def gain(node: Node, amount: Node, support: Support = None) -> None:
        total = totals.get(node)
        if total is None:
            totals[node] = amount
            if support is not None:
                within[node] = support
            return
        totals[node] = sub(total, amount.operands[0]) if amount.op == "neg" else add(total, amount)
        if node in within:
            within[node] = supports.either(within[node], support)

    with bulk_allocation():
        for output, seed in zip(outputs, seeds, strict=True):
            if output in active:
                gain(output, *seed)
        for node in reversed(order):
            if node in results_read:
                wanted = [i for i, operand in enumerate(node.operands) if operand in active]
                for position, own in NESTED_RULES[node.op](node, results_read[node], wanted).items():
                    gain(node.operands[position], attribute(own.value, node.source), own.support)
            elif node in totals and node not in targets:
                op, adjoint, support = node.op, totals.pop(node), within.pop(node, None)
                if op == "output":
                    read = results_read.setdefault(node.operands[0], {})
                    read[node.attrs.position] = Adjoint(adjoint, support)
                    continue
                for position, operand in enumerate(node.operands):
                    if operand not in active or (op in EVALUATED and not has_slope(node, position)):
                        continue
                    if support is not None or op in CHOOSING:
                        amount, narrower = supports.pull_back(node, adjoint, position, support)
                        gain(operand, attribute(amount, node.source), narrower)
                    elif position and op == "sub" and operand in totals:  # spares making a negation
                        totals[operand] = sub(totals[operand], adjoint)
                        within.pop(operand, None)
                    else:
                        amount = RULES[op](node, adjoint, position)
                        gain(operand, amount if amount.source else attribute(amount, node.source))
    own_supports = [within.get(node) for node in wrt]
    results = [*outputs, *(totals.get(node) or full(0, node) for node in wrt), *filter(None, own_supports)]
    loops = {node for node in results_read if node.op == "scan"}
    if loops:
        results = rewrite(
            results, lambda node, new: _recording(rebuild(node, new)) if node in loops else rebuild(node, new)
        )
    return results[: len(outputs)], _paired(results[len(outputs) :], list(map(bool, own_supports)))


def _flat(adjoints: Sequence[Adjoint]) -> list[Node]:
    """The values, and then the supports that there are."""
    return [own.value for own in adjoints] + [own.support for own in adjoints if own.support]


def _paired(nodes: Sequence[Node], supported: Sequence[bool]) -> list[Adjoint]:
    """The inverse of `_flat`."""
    supports = iter(nodes[len(supported) :])
    return [Adjoint(value, next(supports) if has else None) for value, has in zip(nodes, supported)]


def _pullback_body(
    body: Circuit, seeds: dict[int, Adjoint], wanted: Sequence[int], is_call: bool = False
) -> tuple[Circuit, list[bool]]:
    """A circuit from the body's inputs and the adjoints of some results to those of the inputs `wanted`.

    Adjoints go in and out `_flat`, and the list says which that come out have a support. Of the supports in
    `seeds`, only the kinds count.
    """
    kinds = tuple(
        (position, None if support is None else support.control) for position, (_, support) in seeds.items()
    )
    # A model's layers share one body. One that holds data is not kept alive.
    made = _made_pullback if body.table_bytes > _KEPT_BYTES or not is_call else _kept_pullback
    return made(body, kinds, tuple(wanted))


def _made_pullback(
    body: Circuit, kinds: Sequence[tuple[int, bool | None]], wanted: Sequence[int]
) -> tuple[Circuit, list[bool]]:
    inputs = [nested.placeholder(*node.type) for node in body.inputs]
    outputs = body.apply(inputs)
    results = [outputs[position] for position, _ in kinds]
    own = [
        Adjoint(
            nested.placeholder(node.shape),
            None if control is None else nested.placeholder(node.shape, control),
        )
        for node, (_, control) in zip(results, kinds)
    ]
    _, gradients = _sweep(results, own, [inputs[i] for i in wanted], topological(results))
    # Constant work may be left outside by `enclose`, so the body is closed by renaming alone.
    names = [build.input_(f"a{i}", *node.type) for i, node in enumerate(inputs + _flat(own))]
    renamed = Circuit(inputs + _flat(own), _flat(gradients)).apply(names)
    pullback = Circuit(names, renamed, f"{body.name}_grad", body.guard)
    return pullback, [gradient.support is not None for gradient in gradients]


_kept_pullback = functools.lru_cache(maxsize=16)(_made_pullback)


def _call(node: Node, adjoints: dict[int, Adjoint], wanted: list[int]) -> dict[int, Adjoint]:
    if solves.is_solve(node.attrs.body) and adjoints[0].support is None:
        both = solves.pull_back(node, adjoints[0].value)
        return {position: Adjoint(both[position]) for position in wanted}
    # The body is recomputed here. Once calls are inlined, hash-consing merges the two copies.
    seeds = dict(sorted(adjoints.items()))
    body, supported = _pullback_body(node.attrs.body, seeds, wanted, is_call=True)
    gradients = _paired(nested.call(body, [*node.operands, *_flat(list(seeds.values()))]), supported)
    unreached = _unreached(body, wanted)
    return {position: own for position, own in zip(wanted, gradients) if position not in unreached}


def _root(node: Node, adjoints: dict[int, Adjoint], wanted: list[int]) -> dict[int, Adjoint]:
    """With f(x, p) = 0, p gains −adjoint·(∂f/∂x)⁻¹·∂f/∂p. That reads the root, so higher orders follow."""
    body, wanted = node.attrs.body, [position for position in wanted if position]
    at_root = [implicit.root(body, node.operands), *node.operands[1:]]
    seed = build.neg(implicit.times(body.apply(at_root)[1], adjoints[0].value, transposed=True))
    pullback, supported = _pullback_body(body, {0: Adjoint(seed)}, wanted)
    return dict(zip(wanted, _paired(pullback.apply([*at_root, seed]), supported)))


def _unreached(pullback: Circuit, positions: Sequence[int]) -> set[int]:
    """The operands that gain nothing. Adding their zero would widen a support."""
    return {position for position, node in zip(positions, pullback.outputs) if build.uniform_value(node) == 0}


def _recording(node: Node) -> Node:
    """The same scan, which also stacks the carries that enter each step."""
    loop: Loop = node.attrs
    body = loop.body.with_outputs(loop.body.outputs + loop.body.inputs[: loop.carries])
    return nested.with_body(node, node.operands, body)


def _last_carries(node: Node, adjoints: dict[int, Adjoint], carried: list[int]) -> list[Adjoint]:
    """The adjoints that the reverse loop starts from. If any result has a support, they all get one."""
    known = [adjoints.get(i) or Adjoint(full(0, node.operands[i])) for i in carried]
    supports = [own.support for own in adjoints.values() if own.support]
    if not supports:
        return known
    chooses_by_value = any(inner.op == "select" for inner in node.attrs.body.walk(special=True))
    control = all(support.control for support in supports) and not chooses_by_value
    return [
        Adjoint(value, _support_or(support, int(position in adjoints), value, control))
        for position, (value, support) in zip(carried, known)
    ]


def _support_or(support: Support, default: int, value: Node, control: bool) -> Node:
    support = support or build.broadcast(build.const(default, control), value.shape)
    return support if control else as_ring(support)


def _busy_steps(loop: Loop, history: Sequence[Node], state: Sequence[Node]) -> Node | None:
    """For a loop that may end early: 0 for each step that it left out, which the reverse loop then skips."""
    idle = idling(loop)
    if idle is None or idle.flag >= loop.carries:
        return None
    flags = history[idle.flag]
    if not flags.control and any(node.control for node in state):
        return None
    return build.reduce("sum", only(full(1, flags), flags), range(1, len(flags.shape)))


def _scan(node: Node, adjoints: dict[int, Adjoint], wanted: list[int]) -> dict[int, Adjoint]:
    """A loop in the other direction, which recomputes each step from its recorded carries.

    A scan within a scan is therefore checkpointed at the outer steps.
    """
    loop: Loop = node.attrs
    initial, sequences, invariants = nested.split_operands(loop, node.operands)
    history = build.outputs_of(_recording(node))[len(loop.body.outputs) :]
    carried = [position for position, value in enumerate(initial) if not value.control]
    stacked = {position: adjoints[position] for position in sorted(adjoints) if position >= loop.carries}
    per_step = [i for i in wanted if loop.carries <= i < loop.carries + loop.sequences]
    summed = [i for i in wanted if i >= loop.carries + loop.sequences]
    start = _last_carries(node, adjoints, carried)
    pullback, supported = _pullback_body(
        loop.body, dict(zip(carried, start)) | stacked, carried + summed + per_step
    )
    split, forward = len(carried), len(history) + len(sequences)
    start += [
        Adjoint(full(0, value), support and full(0, support))
        for value, support in _paired(pullback.outputs, supported)[split : split + len(summed)]
    ]
    in_state = [own.support is not None for own in start]
    in_stacked = [own.support is not None for own in stacked.values()]

    def step(flat_state: list[Node], entries: list[Node]) -> tuple[list[Node], list[Node]]:
        state = _paired(flat_state, in_state)
        seeds = _flat(state[:split] + _paired(entries[forward:], in_stacked))
        gained = _paired(pullback.apply([*entries[:forward], *invariants, *seeds]), supported)
        following = [
            Adjoint(new.value, old.support and _support_or(new.support, 1, new.value, old.support.control))
            for old, new in zip(state[:split], gained)
        ] + [
            Adjoint(
                add(old.value, new.value), old.support and new.support and union(old.support, new.support)
            )
            for old, new in zip(state[split:], gained[split:])
        ]
        return _flat(following), _flat(gained[len(state) :])

    def step_unless_idle(state: list[Node], entries: list[Node]) -> tuple[list[Node], list[Node]]:
        following, results = step(state, entries[:-1])
        return [gated(entries[-1], new, old) for new, old in zip(following, state)], results

    read = [*history, *sequences, *_flat(list(stacked.values()))]
    busy = None if stacked else _busy_steps(loop, history, _flat(start))
    final, results = nested.scan(
        step_unless_idle if busy else step,
        _flat(start),
        [*read, busy] if busy else read,
        loop.length,
        not loop.reverse,
        pullback.name,
    )
    gradients = _paired(final, in_state) + _paired(results, supported[len(start) :])
    by_position = dict(zip(carried + summed + per_step, gradients))
    unreached = _unreached(pullback, carried + summed + per_step).difference(carried)
    return {position: by_position[position] for position in wanted if position not in unreached}


NESTED_RULES = {"call": _call, "scan": _scan, "root": _root}
