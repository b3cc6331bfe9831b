"""Steps of a loop that change nothing, which a target may leave out.

A `while_loop` is a plain scan that carries a flag, and keeps its old carries once the flag is 0. So it means
its unrolling, and needs no rule in any pass. Targets recognise that form here.
"""

import functools
from typing import NamedTuple

from circuitc.ir import build
from circuitc.ir.node import Node
from circuitc.ir.ops import Loop
from circuitc.ir.traverse import viewed


class Idling(NamedTuple):
    """A step is idle when every entry of the body's input number `flag` is 0."""

    flag: int
    results: tuple[Node, ...]  # what an idle step stacks: each an input of the body, or a constant
    is_final: bool  # whether the loop can simply end at its first idle step


def gated(flag: Node, new: Node, old: Node) -> Node:
    """`new` where the scalar `flag` is not 0, and else `old`, in the form that `idling` finds."""
    flags = build.broadcast(flag, new.shape)
    if flag.control:
        return build.add(build.mask(new, flags), build.mask(old, build.logical_not(flags)))
    return build.gate("select", flags, new, old)


@functools.lru_cache(maxsize=256)
def idling(loop: Loop) -> Idling | None:
    inputs, outputs = loop.body.inputs, loop.body.outputs
    choices = [_choice(node) for node in outputs]
    flags = {choice[0] for choice in choices if choice}
    if len(flags) != 1 or not flags <= set(inputs[: loop.carries + loop.sequences]):
        return None
    idle = tuple(choice[1] if choice else node for node, choice in zip(outputs, choices))
    results = idle[loop.carries :]
    if idle[: loop.carries] != inputs[: loop.carries]:
        return None
    if not all(node.op == "input" or build.uniform_value(node) is not None for node in results):
        return None
    flag = inputs.index(flags.pop())
    return Idling(flag, results, flag < loop.carries and not results)


def _choice(node: Node) -> tuple[Node, Node] | None:
    """If `node` chooses by a flag: the flag, and what is chosen where it is 0."""
    if node.op == "select":
        return viewed(node.operands[0]), node.operands[2]
    if node.op == "add" and all(operand.op == "mask" for operand in node.operands):
        (_, keep), (old, otherwise) = (operand.operands for operand in node.operands)
        is_negation = otherwise.op == "equal" and build.uniform_value(otherwise.operands[1]) == 0
        if is_negation and otherwise.operands[0] is keep:
            return viewed(keep), old
    return None
