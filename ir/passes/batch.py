"""Map a circuit over a new first axis, keeping each op a single tensor op."""

from collections.abc import Callable, Sequence

from circuitc.ir import build, nested, solves
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node, attribute, make
from circuitc.ir.ops import ELEMENTWISE, LEAVES, Attrs, Loop
from circuitc.ir.passes import implicit
from circuitc.ir.traverse import rebuild

# (old node, new operands, batch size) -> new node. An operand is batched if it has gained an axis.
Rule = Callable[[Node, Sequence[Node], int], Node]


def apply_batched(circuit: Circuit, arguments: Sequence[Node], size: int) -> list[Node]:
    """The outputs for `size` points, stacked. An argument with an extra first axis varies by point."""
    new = dict(zip(circuit.inputs, arguments, strict=True))
    results: dict[Node, list[Node]] = {}
    for node in circuit.nodes:
        if node in new:
            continue
        if node.op == "output" and node.operands[0] in results:
            new[node] = results[node.operands[0]][node.attrs.position]
            continue
        operands = tuple(new[operand] for operand in node.operands)
        if not any(map(_is_batched, node.operands, operands)):
            new[node] = rebuild(node, operands)
        elif node.op in NESTED_RULES:
            results[node] = NESTED_RULES[node.op](node, operands, size)
        else:
            new[node] = attribute(RULES[node.op](node, operands, size), node.source)
    return [_batched(node, new[node], size) for node in circuit.outputs]


def _is_batched(old: Node, new: Node) -> bool:
    return len(new.shape) > len(old.shape)


def _batched(old: Node, new: Node, size: int) -> Node:
    return build.broadcast(new, (size, *old.shape))


def _with_attrs(change: Callable[[Attrs, int], Attrs]) -> Rule:
    """Batch every operand, and adjust the attributes."""

    def rule(node: Node, operands: Sequence[Node], size: int) -> Node:
        batched = tuple(_batched(old, new, size) for old, new in zip(node.operands, operands))
        return make(node.op, batched, change(node.attrs, size))

    return rule


_unchanged = _with_attrs(lambda attrs, _: attrs)
_axis_shifted = _with_attrs(lambda attrs, _: attrs._replace(axis=attrs.axis + 1))
_batch_shifted = _with_attrs(lambda attrs, _: attrs._replace(batch=attrs.batch + 1))


def _contract(node: Node, operands: Sequence[Node], size: int) -> Node:
    flags = [*map(_is_batched, node.operands, operands), True]
    labels = [("batch", *group) if flag else group for group, flag in zip(node.attrs, flags)]
    return build.contract(operands[0], operands[1], *labels)


def _broadcast(node: Node, operands: Sequence[Node], size: int) -> Node:
    old = node.operands[0].shape
    padded = build.reshape(operands[0], (size, *[1] * (len(node.shape) - len(old)), *old))
    return build.broadcast(padded, (size, *node.shape))


def _gather(node: Node, operands: Sequence[Node], size: int) -> Node:
    if node.attrs.batch == 0 and not _is_batched(node.operands[0], operands[0]):
        return build.gather(operands[0], operands[1])
    return _batch_shifted(node, operands, size)


def _call(node: Node, operands: Sequence[Node], size: int) -> list[Node]:
    body = node.attrs.body
    if solves.is_solve(body):
        if not _is_batched(node.operands[0], operands[0]):
            return [_solve_together(body, operands[0], operands[1])]
        operands = [operands[0], _batched(node.operands[1], operands[1], size)]
    return nested.call(_batched_body(body, operands, size), operands)


def _solve_together(body: Circuit, matrix: Node, batch: Node) -> Node:
    """One matrix is factored once, with the right-hand sides of all points beside each other."""
    last, size = len(batch.shape) - 1, batch.shape[0]

    def beside(stacked: Node) -> Node:
        return build.reshape(build.move_axis(stacked, 0, last), (*batch.shape[1:-1], batch.shape[-1] * size))

    def apart(joined: Node) -> Node:
        return build.move_axis(build.reshape(joined, (*batch.shape[1:], size)), last, 0)

    inputs = [body.inputs[0], build.input_(body.input_names[1], beside(batch).shape)]
    (solutions,) = apply_batched(body, [inputs[0], apart(inputs[1])], size)
    return apart(nested.call(Circuit(inputs, [beside(solutions)], body.name), [matrix, beside(batch)])[0])


def _root(node: Node, operands: Sequence[Node], size: int) -> list[Node]:
    operands = [_batched(node.operands[0], operands[0], size), *operands[1:]]
    return [implicit.root(_batched_body(node.attrs.body, operands, size), operands)]


def _batched_body(body: Circuit, operands: Sequence[Node], size: int) -> Circuit:
    inputs = [build.input_(name, *new.type) for name, new in zip(body.input_names, operands)]
    return Circuit(inputs, apply_batched(body, inputs, size), body.name, body.guard)


def _scan(node: Node, operands: Sequence[Node], size: int) -> list[Node]:
    loop: Loop = node.attrs
    initial, sequences, invariants = nested.split_operands(loop, operands)
    old_initial, old_sequences, _ = nested.split_operands(loop, node.operands)

    def step(carries: list[Node], entries: list[Node]) -> tuple[list[Node], list[Node]]:
        outputs = apply_batched(loop.body, carries + entries + invariants, size)
        return outputs[: loop.carries], outputs[loop.carries :]

    initial = [_batched(old, new, size) for old, new in zip(old_initial, initial)]
    sequences = [
        build.move_axis(new, 0, 1) if _is_batched(old, new) else new
        for old, new in zip(old_sequences, sequences)
    ]
    final, stacked = nested.scan(step, initial, sequences, loop.length, loop.reverse, loop.body.name)
    return final + [build.move_axis(result, 0, 1) for result in stacked]


RULES: dict[str, Rule] = {
    **dict.fromkeys([*LEAVES, *ELEMENTWISE, "softmax", "log_softmax"], _unchanged),
    **dict.fromkeys(["sum", "max"], _with_attrs(lambda axes, _: tuple(axis + 1 for axis in axes))),
    **dict.fromkeys(["slice", "concat"], _axis_shifted),
    "scatter": _batch_shifted,
    "contract": _contract,
    "broadcast": _broadcast,
    "reshape": _with_attrs(lambda shape, size: (size, *shape)),
    "transpose": _with_attrs(lambda order, _: (0, *(axis + 1 for axis in order))),
    "gather": _gather,
}
NESTED_RULES = {"call": _call, "scan": _scan, "root": _root}
