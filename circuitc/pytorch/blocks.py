"""The layers that a model repeats become calls of one body, which is differentiated and compiled once."""

import collections
from collections.abc import Iterable, Sequence

import torch

from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.ops import VIEWS
from circuitc.ir.traverse import rebuild, viewed

FEWEST_WEIGHTS = 2**17  # in a block; smaller ones are quicker inlined, in one loop over the steps


def repeated_blocks(model: torch.nn.Module) -> set[str]:
    """The paths of the large modules that stand in a list beside others with weights of the same shapes."""
    paths = set[str]()
    for path, holder in model.named_modules():
        if isinstance(holder, torch.nn.ModuleList | torch.nn.Sequential):
            alike = collections.defaultdict(list)
            for name, child in holder.named_children():
                if sum(own.numel() for own in child.parameters()) >= FEWEST_WEIGHTS:
                    alike[type(child), tuple(own.shape for own in child.parameters())].append(
                        f"{path}.{name}".lstrip(".")
                    )
            paths.update(*(own for own in alike.values() if len(own) > 1))
    return paths


def as_call(given: Iterable[Node], results: Sequence[Node]) -> list[Node]:
    """The same results, by a call that holds all the work between them and what the block was `given`."""
    stops = {own for own in map(viewed, given) if not own.control and own.op != "const"}
    ends = [own for own in dict.fromkeys(map(viewed, results)) if own not in stops and not own.control]
    inside: dict[Node, bool] = dict.fromkeys(stops, True)
    order, pending = [], list(reversed(ends))
    while pending:
        node = pending[-1]
        if node not in inside and (missing := [own for own in node.operands if own not in inside]):
            pending += reversed(missing)
        elif pending.pop() not in inside:
            inside[node] = any(inside[own] for own in node.operands)
            order += [node] if inside[node] else []
    new: dict[Node, Node] = {}
    arguments: list[Node] = []

    def inner(node: Node) -> Node:
        if node not in new and node not in stops and node.op in (*VIEWS, "const", "table"):
            new[node] = rebuild(node, tuple(map(inner, node.operands)))
        elif node not in new:
            new[node] = build.input_(f"a{len(arguments)}", *node.type)
            arguments.append(node)
        return new[node]

    for node in order:
        new[node] = rebuild(node, tuple(map(inner, node.operands)))
    ends = [own for own in ends if inside[own]]
    body = Circuit([new[own] for own in arguments], [new[own] for own in ends], "layer")
    outer = dict(zip(ends, nested.call(body, arguments)))

    def again(node: Node) -> Node:
        return rebuild(node, (again(node.operands[0]),)) if node.op in VIEWS else outer.get(node, node)

    return list(map(again, results))
