"""Baur–Strassen: the circuit for a value and all of its partial derivatives."""

from collections.abc import Callable, Sequence
from fractions import Fraction

from circuitc.ir import build, nested
from circuitc.ir.build import add, full, gate, mul, neg, scale, sub
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, ShapeError
from circuitc.ir.node import Node, attribute, bulk_allocation, make
from circuitc.ir.ops import INTEGER, LEAVES, Loop, with_axis
from circuitc.ir.passes.composite import RSQRT_2, RSQRT_PI, normal_cdf
from circuitc.ir.passes.prune import prune
from circuitc.ir.traverse import rebuild, rewrite, topological

# (node, its adjoint, an operand's position) -> what that operand's adjoint gains
Pullback = Callable[[Node, Node, int], Node]


def value_and_grad(circuit: Circuit, wrt: str | Sequence[str] | None = None) -> Circuit:
    """A circuit with the outputs (value, one gradient for each input in `wrt`).

    `wrt` defaults to every input that is not an index. The name of a pytree stands for its leaves.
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
    order = order or topological(outputs)
    targets = set(wrt)
    active = set(targets)
    for node in order:
        if not (node.control or active.isdisjoint(node.operands)):
            active.add(node)
    totals: dict[Node, Node] = {}
    results_read: dict[Node, dict[int, Node]] = {}

    def gain(node: Node, amount: Node) -> None:
        total = totals.get(node)
        if total is None:
            totals[node] = amount
        else:
            totals[node] = sub(total, amount.operands[0]) if amount.op == "neg" else add(total, amount)

    with bulk_allocation():
        for output, seed in zip(outputs, adjoints, strict=True):
            if output in active:
                gain(output, seed)
        for node in reversed(order):
            if node in results_read:
                wanted = [i for i, operand in enumerate(node.operands) if operand in active]
                for position, amount in zip(wanted, NESTED_RULES[node.op](node, results_read[node], wanted)):
                    gain(node.operands[position], attribute(amount, node.source))
            elif node in totals and node not in targets:
                adjoint = totals.pop(node)
                if node.op == "output":
                    results_read.setdefault(node.operands[0], {})[node.attrs.position] = adjoint
                    continue
                for position, operand in enumerate(node.operands):
                    if operand not in active:
                        continue
                    if position and node.op == "sub" and operand in totals:  # spares making a negation
                        totals[operand] = sub(totals[operand], adjoint)
                    else:
                        amount = RULES[node.op](node, adjoint, position)
                        gain(operand, amount if amount.source else attribute(amount, node.source))
    results = [*outputs, *(totals.get(node) or full(0, node) for node in wrt)]
    loops = {node for node in results_read if node.op == "scan"}
    if loops:
        results = rewrite(
            results, lambda node, new: _recording(rebuild(node, new)) if node in loops else rebuild(node, new)
        )
    return results[: len(outputs)], results[len(outputs) :]


def _times(adjoint: Node, factor: Node) -> Node:
    return factor if adjoint.op in ("const", "broadcast") and _is_one(adjoint) else mul(adjoint, factor)


def _is_one(node: Node) -> bool:
    return build.uniform_value(node) == 1


def _slope(derivative: Callable[[Node, Node], Node]) -> Pullback:
    """The rule of a unary gate, from its derivative in terms of operand x and result y."""
    return lambda node, adjoint, _: _times(adjoint, derivative(node.operands[0], node))


def _gelu_slope(x: Node, _: Node) -> Node:
    density = scale(RSQRT_2 * RSQRT_PI, gate("exp", scale(Fraction(-1, 2), mul(x, x))))
    return add(normal_cdf(x), mul(x, density))


def _unreduce(node: Node, value: Node) -> Node:
    shape = node.operands[0].shape
    kept = tuple(1 if axis in node.attrs else size for axis, size in enumerate(shape))
    return build.broadcast(build.reshape(value, kept) if value.shape else value, shape)


def _contract(node: Node, adjoint: Node, position: int) -> Node:
    other = 1 - position
    return build.contract(
        adjoint, node.operands[other], node.attrs.result, node.attrs[other], node.attrs[position]
    )


def _broadcast(node: Node, adjoint: Node, _: int) -> Node:
    old = node.operands[0].shape
    padded = (1,) * (len(node.shape) - len(old)) + old
    axes = [axis for axis, size in enumerate(padded) if size != node.shape[axis]]
    return build.reshape(build.reduce("sum", adjoint, axes), old)


def _slice(node: Node, adjoint: Node, _: int) -> Node:
    axis, start, stop = node.attrs
    before, after = (
        [build.broadcast(build.const(0), with_axis(node.shape, axis, size))] if size else []
        for size in (start, node.operands[0].shape[axis] - stop)
    )
    return build.concat([*before, adjoint, *after], axis)


def _concat(node: Node, adjoint: Node, position: int) -> Node:
    (axis,) = node.attrs
    start = sum(operand.shape[axis] for operand in node.operands[:position])
    return build.slice_(adjoint, axis, start, start + node.operands[position].shape[axis])


def _gather(node: Node, adjoint: Node, _: int) -> Node:
    (source, index), (batch,) = node.operands, node.attrs
    return build.scatter(adjoint, index, source.shape[batch], batch)


def _row_sum(value: Node) -> Node:
    return build.spread("sum", value, [len(value.shape) - 1])


def _softmax(node: Node, adjoint: Node, _: int) -> Node:
    return mul(node, sub(adjoint, _row_sum(mul(adjoint, node))))


def _log_softmax(node: Node, adjoint: Node, _: int) -> Node:
    if len(node.operands) == 2:
        adjoint = build.mask(adjoint, node.operands[1])
    return sub(adjoint, mul(make("softmax", node.operands), _row_sum(adjoint)))


def _maximum(node: Node, adjoint: Node, position: int) -> Node:
    second_wins = gate("step", sub(node.operands[1], node.operands[0]))
    return _times(adjoint, second_wins if position else sub(full(1, node), second_wins))


def _max(node: Node, adjoint: Node, _: int) -> Node:
    """Entries that tie share the adjoint."""
    (x,) = node.operands
    wins = sub(full(1, x), gate("step", sub(_unreduce(node, node), x)))
    return mul(wins, _unreduce(node, mul(adjoint, gate("reciprocal", build.reduce("sum", wins, node.attrs)))))


def _nothing(node: Node, adjoint: Node, position: int) -> Node:
    return full(0, node.operands[position])


RULES: dict[str, Pullback] = {
    **dict.fromkeys([*LEAVES, *INTEGER, "lift", "step"], _nothing),
    "add": lambda node, adjoint, _: adjoint,
    "sub": lambda node, adjoint, position: neg(adjoint) if position else adjoint,
    "neg": lambda node, adjoint, _: neg(adjoint),
    "mul": lambda node, adjoint, position: _times(adjoint, node.operands[1 - position]),
    "sum": lambda node, adjoint, _: _unreduce(node, adjoint),
    "contract": _contract,
    "broadcast": _broadcast,
    "reshape": lambda node, adjoint, _: build.reshape(adjoint, node.operands[0].shape),
    "transpose": lambda node, adjoint, _: build.transpose(
        adjoint, map(node.attrs.index, range(len(node.attrs)))
    ),
    "slice": _slice,
    "concat": _concat,
    "gather": _gather,
    "scatter": lambda node, adjoint, _: build.gather(adjoint, node.operands[1], node.attrs.batch),
    "mask": lambda node, adjoint, _: build.mask(adjoint, node.operands[1]),
    "reciprocal": _slope(lambda x, y: neg(mul(y, y))),
    "sqrt": _slope(lambda x, y: scale(Fraction(1, 2), gate("rsqrt", x))),
    "rsqrt": _slope(lambda x, y: scale(Fraction(-1, 2), mul(mul(y, y), y))),
    "exp": _slope(lambda x, y: y),
    "log": _slope(lambda x, y: gate("reciprocal", x)),
    "sin": _slope(lambda x, y: gate("cos", x)),
    "cos": _slope(lambda x, y: neg(gate("sin", x))),
    "erf": _slope(lambda x, y: scale(2 * RSQRT_PI, gate("exp", neg(mul(x, x))))),
    "tanh": _slope(lambda x, y: sub(full(1, y), mul(y, y))),
    "sigmoid": _slope(lambda x, y: mul(y, sub(full(1, y), y))),
    "softplus": _slope(lambda x, y: gate("sigmoid", x)),
    "gelu": _slope(_gelu_slope),
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "relu": _slope(lambda x, y: gate("step", x)),
    "abs": _slope(lambda x, y: sub(gate("step", x), gate("step", neg(x)))),
    "maximum": _maximum,
    "max": _max,
}


def _pullback_body(body: Circuit, results: Sequence[int], wanted: Sequence[int]) -> Circuit:
    """A circuit from the body's inputs and the adjoints of `results` to the adjoints of `wanted`."""
    inputs = [nested.placeholder(*node.type) for node in body.inputs]
    outputs = body.apply(inputs)
    seeds = [nested.placeholder(outputs[position].shape) for position in results]
    _, gradients = backpropagate([outputs[i] for i in results], seeds, [inputs[i] for i in wanted])
    # Constant work may be left outside by `enclose`, so the body is closed by renaming alone.
    names = [build.input_(f"a{i}", *node.type) for i, node in enumerate(inputs + seeds)]
    return Circuit(names, Circuit(inputs + seeds, gradients).apply(names), f"{body.name}_grad")


def _call(node: Node, adjoints: dict[int, Node], wanted: list[int]) -> list[Node]:
    # The body is recomputed here. Once calls are inlined, hash-consing merges the two copies.
    results = sorted(adjoints)
    body = _pullback_body(node.attrs.body, results, wanted)
    return nested.call(body, [*node.operands, *(adjoints[position] for position in results)])


def _recording(node: Node) -> Node:
    """The same scan, which also stacks the carries that enter each step."""
    loop: Loop = node.attrs
    body = loop.body.with_outputs(loop.body.outputs + loop.body.inputs[: loop.carries])
    return nested.with_body(node, node.operands, body)


def _scan(node: Node, adjoints: dict[int, Node], wanted: list[int]) -> list[Node]:
    """A loop in the other direction, which recomputes each step from its recorded carries.

    A scan within a scan is therefore checkpointed at the outer steps.
    """
    loop: Loop = node.attrs
    initial, sequences, invariants = nested.split_operands(loop, node.operands)
    history = build.outputs_of(_recording(node))[len(loop.body.outputs) :]
    carried = [position for position, value in enumerate(initial) if not value.control]
    stacked = [position for position in sorted(adjoints) if position >= loop.carries]
    per_step = [i for i in wanted if loop.carries <= i < loop.carries + loop.sequences]
    summed = [i for i in wanted if i >= loop.carries + loop.sequences]
    pullback = _pullback_body(loop.body, carried + stacked, carried + summed + per_step)
    split, forward = len(carried), len(history) + len(sequences)

    def step(state: list[Node], entries: list[Node]) -> tuple[list[Node], list[Node]]:
        gained = pullback.apply([*entries[:forward], *invariants, *state[:split], *entries[forward:]])
        sums = [add(total, amount) for total, amount in zip(state[split:], gained[split:])]
        return gained[:split] + sums, gained[len(state) :]

    start = [adjoints.get(i) or full(0, initial[i]) for i in carried] + [
        full(0, node.operands[i]) for i in summed
    ]
    read = [*history, *sequences, *(adjoints[position] for position in stacked)]
    final, results = nested.scan(step, start, read, loop.length, not loop.reverse, pullback.name)
    by_position = dict(zip(carried + summed + per_step, final + results))
    return [by_position[position] for position in wanted]


NESTED_RULES = {"call": _call, "scan": _scan}
