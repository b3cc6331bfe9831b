"""A loop that runs until a condition fails."""

from collections.abc import Callable
from typing import Any

import numpy as np

from circuitc import pytree
from circuitc.dsl.convert import kind_of
from circuitc.dsl.functions import asarray
from circuitc.dsl.integers import lifted
from circuitc.dsl.source import names_line
from circuitc.dsl.tensor import Tensor, gate, traced
from circuitc.dsl.tracing import as_carry, name_of, named_scan, parameter_names
from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, ShapeError, TraceError
from circuitc.ir.gates import CHECKS
from circuitc.ir.idle import gated
from circuitc.ir.node import Node
from circuitc.ir.ops import NESTED
from circuitc.ir.traverse import dependents, rebuild, rewrite, topological


@names_line
def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], init: Any, max_steps: int) -> Any:
    """Loop `while condition(state): state = body(state)`.

    It means `max_steps` steps, of which those after the end change nothing, and native code leaves those
    out. Derivatives are those of the steps that were taken.

    Parameters
    ----------
    condition : callable
        It takes the state, and returns one truth value.
    body : callable
        It takes the state, and returns the next one.
    init : pytree
        The first state.
    max_steps : int
        If the condition still holds after this many steps, the call raises an `ArithmeticError`.

    Returns
    -------
    pytree
        The first state for which the condition fails.

    Examples
    --------
    >>> halved = cc.trace(lambda x: cc.while_loop(lambda v: v > 1, lambda v: v / 2, x, 100), x=())
    >>> cc.compile(halved)([0.25, 12.0])
    array([0.25, 0.75])
    """
    going, state = bounded_loop(condition, body, init, max_steps)
    ended = gate("unless_endless", going)
    return pytree.rebuild(state, (checked(leaf, ended) for leaf in pytree.leaves(state)))


def checked(value: Tensor, check: Tensor) -> Tensor:
    return traced((traced(lifted(value.node)) * check).node, kind_of(value))


def bounded_loop(
    condition: Callable[[Any], Any], body: Callable[[Any], Any], init: Any, max_steps: int
) -> tuple[Tensor, Any]:
    """Whether the loop would go on after `max_steps`, and its last state."""
    if isinstance(max_steps, bool) or not isinstance(max_steps, int | np.integer) or max_steps < 0:
        raise InputError(f"max_steps is a whole number of at least 0, not {max_steps!r}")
    state_name = parameter_names(body, ["state"])[0]

    def holds(state: Any) -> Tensor:
        result = asarray(condition(state))
        if result.size != 1:
            raise ShapeError(
                f"the condition of a while_loop gives one truth value, not shape {result.shape}; "
                "use any() or all(), or cc.vmap for a loop of each entry's own"
            )
        return result.reshape(()).astype(bool)

    def step(carry: tuple[Tensor, Any], _: None) -> tuple[tuple[Tensor, Any], None]:
        going, state = carry
        old = {path: leaf.node for path, leaf in pytree.named_leaves(state, state_name)}
        new = dict(pytree.named_leaves(body(state), state_name))
        if sorted(new) != sorted(old):
            raise ShapeError(f"the body of a while_loop got {list(old)} and returned {list(new)}")
        values = [
            traced(as_carry(new[path], node, path, "while_loop"), kind_of(new[path]))
            for path, node in old.items()
        ]
        again = holds(pytree.rebuild(state, (value.copy() for value in values)))
        if going.node.control and not again.node.control:
            raise TraceError("the condition of a while_loop is an index at first, and later a ring value")
        values = [again if going.node.control else traced(lifted(again.node), "b"), *values]
        entering = [going.node, *old.values()]
        nodes = _checked_only_if(going.node, [value.node for value in values], entering)
        kept = [
            traced(gated(going.node, node, before), kind_of(value))
            for node, before, value in zip(nodes, entering, values)
        ]
        return (kept[0], pytree.rebuild(state, kept[1:])), None

    start = [asarray(leaf).copy() for leaf in pytree.leaves(init)]
    first = holds(pytree.rebuild(init, (leaf.copy() for leaf in start)))
    if not first.node.control:  # points that end at different steps cannot share an index
        start = [traced(lifted(leaf.node), kind_of(leaf)) for leaf in start]
    names = ["going", *(path for path, _ in pytree.named_leaves(init, state_name))]
    carry = first, pytree.rebuild(init, start)
    return named_scan(step, carry, None, int(max_steps), False, name_of(body), names)[0]


def _checked_only_if(going: Node, outputs: list[Node], entering: list[Node]) -> list[Node]:
    """A step past the end is computed beside other points' steps, and its inner loops may then fail."""
    inside = dependents(topological(outputs), entering)

    def rule(node: Node, operands: tuple[Node, ...]) -> Node:
        if node in inside and node.op in CHECKS:
            return rebuild(node, (gated(going, operands[0], build.full(0, node)),))
        if node in inside and node.op in NESTED and _has_checks(node.attrs.body):
            body, flag = node.attrs.body, nested.placeholder((), going.control)
            results = _checked_only_if(flag, list(body.outputs), list(body.inputs))
            name = f"going {len(body.inputs)}"
            inputs = [*body.inputs, build.input_(name, (), going.control)]
            wider = Circuit(inputs, rewrite(results, replace={flag: inputs[-1]}), body.name, body.guard)
            return nested.with_body(node, [*operands, going], wider)
        return rebuild(node, operands)

    return rewrite(outputs, rule)


def _has_checks(body: Circuit) -> bool:
    return any(node.op in CHECKS for node in body.walk(special=True))
