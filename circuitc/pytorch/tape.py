"""What PyTorch did in one run of a function: its operators, as a list of pure calls."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from circuitc.pytorch.draws import Draw


@dataclass(eq=False, slots=True)
class Value:
    """A tensor at one moment. It `varies` with the inputs or the weights, and is `live` if it has a slope."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    varies: bool = False
    live: bool = False
    like: "Value | None" = None  # what it was made to have the shape of


@dataclass(eq=False)
class Backward:
    """A user's own rule for a gradient. Its calls lead from `adjoints` to the `gains` of the operands."""

    operands: list[Value]
    adjoints: list[Value]
    gains: list[Value | None] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Call:
    """`op` is an ATen operator, a `Draw`, a `Backward` that takes its arguments' place, or a rule's name."""

    op: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    results: Any  # a value, or a list of them
    modules: tuple[str, ...]  # the paths of those that were running, from the outermost
    within: Backward | None

    @property
    def reads(self) -> list[Value]:
        return list(values_in([self.arguments, list(self.keywords.values())]))


@dataclass
class Tape:
    """`stored` holds the other tensors that were read: the model's by name, and any other as it was."""

    inputs: list[Value] = field(default_factory=list)
    stored: dict[Value, str | torch.Tensor] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    written: dict[str, Value] = field(default_factory=dict)  # what parameters and buffers were left holding
    hooks: dict[Value, Backward] = field(default_factory=dict)
    draws: dict[Value, Draw] = field(default_factory=dict)
    with_gradient: set[str] = field(default_factory=set)  # the parameters that autograd reaches
    is_repeatable: bool = True  # unless it drew from NumPy's or Python's generator
    doubts: list[str] = field(default_factory=list)  # what could not be followed

    def needed_for(self, results: list[Value]) -> set[Value]:
        makers = {value: call for call in self.calls for value in values_in(call.results)}
        needed, pending = set(), list(results)
        while pending:
            value = pending.pop()
            if value in needed:
                continue
            needed.add(value)
            call = makers.get(value)
            pending += call.reads if call else []
            for rule in (call and call.op, self.hooks.get(value)):
                if isinstance(rule, Backward):
                    pending += [*rule.operands, *filter(None, rule.gains)]
        return needed


def values_in(tree: Any) -> Iterator[Value]:
    if isinstance(tree, Value):
        yield tree
    elif isinstance(tree, list | tuple):
        for child in tree:
            yield from values_in(child)


def mapped(tree: Any, kind: type | tuple[type, ...], function: Any) -> Any:
    """The tree with `function` applied to each leaf of that kind."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, dict):
        return {key: mapped(child, kind, function) for key, child in tree.items()}
    return [mapped(child, kind, function) for child in tree] if isinstance(tree, list | tuple) else tree
