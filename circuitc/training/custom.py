"""Gradients in which some values pass their adjoints back by a rule of their own, as under a hook."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from circuitc.ir.nested import placeholder
from circuitc.ir.node import Node
from circuitc.ir.passes.gradient import backpropagate
from circuitc.ir.traverse import rebuild


class CustomGradient(NamedTuple):
    """Later nodes read the placeholders `results`, which stand for `values`.

    `pull` takes the results' adjoints, and gives what each of the `operands` gains.
    """

    results: Sequence[Node]
    values: Sequence[Node]
    operands: Sequence[Node]
    pull: Callable[[Sequence[Node]], Sequence[Node]]


def resolved(outputs: Sequence[Node], rules: Sequence[CustomGradient]) -> list[Node]:
    """The outputs with each value in the place of its placeholder."""
    return _followed(outputs, _values(rules)) if rules else list(outputs)


def gradient_with(
    rules: Sequence[CustomGradient], output: Node, seed: Node, wrt: Sequence[Node]
) -> list[Node]:
    """One sweep serves all the rules: what each gives back is a placeholder until the sweep has ended."""
    operands = [node for rule in rules for node in rule.operands]
    gains = [placeholder(node.shape) for node in operands]
    targets = [*wrt, *(node for rule in rules for node in rule.results)]
    adjoints = dict(zip(targets, backpropagate([output, *operands], [seed, *gains], targets)[1]))
    pulled = [node for rule in rules for node in rule.pull([adjoints[own] for own in rule.results])]
    return _followed([adjoints[node] for node in wrt], _values(rules) | dict(zip(gains, pulled, strict=True)))


def _values(rules: Sequence[CustomGradient]) -> dict[Node, Node]:
    return {result: value for rule in rules for result, value in zip(rule.results, rule.values)}


def _followed(outputs: Sequence[Node], links: Mapping[Node, Node]) -> list[Node]:
    """A substitution whose replacements may hold other placeholders."""
    new: dict[Node, Node] = {}
    pending = list(outputs)
    while pending:
        node = pending[-1]
        operands = (links[node],) if node in links else node.operands
        if missing := [operand for operand in operands if operand not in new]:
            pending += missing
            continue
        own = tuple(new[operand] for operand in operands)
        new[pending.pop()] = own[0] if node in links else rebuild(node, own)
    return [new[node] for node in outputs]
