"""From scalar gates back to vectors, for a circuit that a Python loop wrote out step by step.

Gates are of one *form* when they have the same op, and operands of the same forms. Each form becomes one
gate on vectors, which gathers its operands.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from circuitc.ir import build
from circuitc.ir.node import Node, attribute, make
from circuitc.ir.traverse import topological, use_counts

_LONG_SUM = 16  # a chain of more additions is one sum, and not a form for each link
_LEAST_MEAN_LENGTH = 8


def vectorise(outputs: Sequence[Node], entries: Mapping[Node, int], inputs: Node) -> Node | None:
    """The scalar `outputs` as one vector, or None if too few gates share a form.

    Their graph has no control values, and `entries` gives each of its inputs a position in `inputs`.
    """
    order = topological(outputs)
    sums, links = _long_sums(order, outputs)
    forms: dict[Any, int] = {"input": 0}
    members: dict[int, list[Node]] = defaultdict(list)
    places = {node: (0, position) for node, position in entries.items()}
    for node in order:
        if node in places or node in links:
            continue
        if node.op == "const":
            key: Any = type(node.attrs.value)
        else:
            key = node if node in sums else (node.op, *[places[operand][0] for operand in node.operands])
        form = forms.setdefault(key, len(forms))
        places[node] = form, len(members[form])
        members[form].append(node)
    if len(forms) * _LEAST_MEAN_LENGTH > len(order):
        return None

    vectors = [inputs]

    def gathered(nodes: Sequence[Node]) -> Node:
        if nodes[0].op == "const" and len(set(nodes)) == 1:
            return build.broadcast(nodes[0], (len(nodes),))
        sources = sorted({places[node][0] for node in nodes})
        starts = dict(zip(sources, np.cumsum([0, *(vectors[form].size for form in sources)]).tolist()))
        positions = [starts[places[node][0]] + places[node][1] for node in nodes]
        joined = build.concat([vectors[form] for form in sources], 0)
        if positions == list(range(positions[0], positions[0] + len(nodes))):
            return build.slice_(joined, 0, positions[0], positions[0] + len(nodes))
        return build.gather(joined, build.table(np.array(positions), control=True))

    for nodes in members.values():
        first = nodes[0]
        if first.op == "const":
            kind = type(first.attrs.value) if isinstance(first.attrs.value, float | complex) else object
            vector = build.table(np.array([node.attrs.value for node in nodes], kind))
        elif first in sums:
            vector = build.reduce("sum", gathered(sums[first]), [0], keepdims=True)
        else:
            vector = make(first.op, tuple(map(gathered, zip(*(node.operands for node in nodes)))))
        vectors.append(attribute(vector, first.source))
    return gathered(outputs)


def _long_sums(order: Sequence[Node], outputs: Sequence[Node]) -> tuple[dict[Node, list[Node]], set[Node]]:
    """The terms of each long sum, and the additions within those sums."""
    uses, seen = use_counts(order, outputs), set[Node]()
    sums, links = {}, set[Node]()
    for top in reversed(order):
        if top.op != "add" or top in seen:
            continue
        terms, inner, pending = [], [], list(top.operands)
        while pending:
            node = pending.pop()
            if node.op == "add" and uses[node] == 1:
                inner.append(node)
                pending += node.operands
            else:
                terms.append(node)
        seen.update(inner)
        if len(terms) > _LONG_SUM:
            sums[top] = terms
            links.update(inner)
    return sums, links
