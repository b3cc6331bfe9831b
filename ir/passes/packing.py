"""Runs the work that treats each token by itself on the tokens that matter, laid end to end.

A packed value has one axis of `capacity` tokens in the place of its axes of rows and places. Wherever work
mixes tokens, as attention does, the value is spread out again, and its padding then repeats some token. So
the result is the same only if no product of a padding token with weights reaches the tokens that matter.
The caller must see to that. So that it can, only products of two matrices, and rows that are looked up in a
matrix, take another token's value.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node, make
from circuitc.ir.ops import ELEMENTWISE, Shape
from circuitc.ir.traverse import dependents, rebuild

_BOUND = "tokens in use of "


class Tokens(NamedTuple):
    """Some of a batch's tokens: each one's row and place, and for each row and place the token to read."""

    rows: Node
    places: Node
    numbers: Node


def choice_of(mask: np.ndarray, capacity: int) -> list[np.ndarray]:
    """The arrays of `Tokens` for a mask of [row, place], and then how many tokens there are."""
    rows, places = np.nonzero(mask) if mask.any() else np.zeros((2, 1), np.int64)
    numbers = np.zeros(mask.shape, np.int64)
    numbers[rows, places] = np.arange(len(rows))
    return [*(np.pad(own, (0, capacity - len(own))) for own in (rows, places)), numbers, np.array(len(rows))]


def bounds_of(circuit: Circuit) -> dict[int, Node]:
    """For a size that only axes of packed tokens have, the input that says how many of them are in use.

    It is known by its name. A target may skip the rest of such an axis, which changes no other value.
    """
    named = (node for node in circuit.inputs if node.control and node.attrs.name.startswith(_BOUND))
    return {int(node.attrs.name.removeprefix(_BOUND)): node for node in named}


class _Layout(NamedTuple):
    """Where a full value has its tokens: on an axis of rows and one of places, or on one axis of both."""

    axes: tuple[int, ...]
    places: range  # of the batch's, those that the value has
    choice: int = 0  # which `Tokens` are packed


class Packing(NamedTuple):
    """`circuit` has four more inputs for each choice of tokens, as `choice_of` gives them.

    The first choice is the tokens that are no padding. The second is those whose terms count, and `places`
    are the batch's places that the terms stand for.
    """

    circuit: Circuit
    capacities: tuple[int, ...]  # no other axis has these sizes
    places: range | None


def pack_tokens(circuit: Circuit, data: Sequence[Node], batch: Shape, counts_some: bool) -> Packing:
    """`batch` is the rows and places of the inputs `data`. The first output holds the loss's terms."""
    sizes = {size for node in circuit.walk() for size in node.shape}
    capacities = tuple(
        itertools.islice((n for n in itertools.count(math.prod(batch) + 1) if n not in sizes), 2)
    )
    shapes = [((size,), (size,), batch) for size in capacities]
    inputs = [
        [build.input_(f"tokens{n}_{k}", shape, True) for k, shape in enumerate(own)]
        for n, own in enumerate(shapes)
    ]
    choices = [Tokens(*own) for own in inputs]
    inputs = [[*own, build.input_(f"{_BOUND}{size}", (), True)] for own, size in zip(inputs, capacities)]
    packer = _Packer(circuit, choices[:1], dependents(circuit.nodes, data))
    terms = packer.packed.get(circuit.outputs[0])
    places = (
        terms[1].places if terms and terms[1].axes == (0, 1) and len(circuit.outputs[0].shape) == 2 else None
    )
    if counts_some and places is not None:
        mixed = packer.spread | set(circuit.outputs[1:])
        for node in reversed(circuit.nodes):
            mixed.update(node.operands if node in mixed or node.op == "call" else ())
        packer = _Packer(circuit, choices, packer.from_data, set(packer.packed) - mixed)
    outputs, used = list(map(packer.full, circuit.outputs)), len(packer.choices)
    packed = Circuit([*circuit.inputs, *itertools.chain(*inputs[:used])], outputs, circuit.name)
    return Packing(packed, capacities[:used], places)


class _Packer:
    """The contractions of `tail`, which only the terms that count depend on, take the second choice."""

    def __init__(
        self,
        circuit: Circuit,
        choices: Sequence[Tokens],
        from_data: set[Node],
        tail: set[Node] | None = None,
        given: dict[Node, tuple[Node, _Layout]] | None = None,
    ) -> None:
        self.choices, self.from_data, self._tail = choices, from_data, tail or set()
        self.batch = choices[0].numbers.shape
        self.packed: dict[Node, tuple[Node, _Layout]] = dict(given or {})
        self.spread: set[Node] = set()
        # Values that may hide their padding, as a product with a mask does. Spreading would bring it back.
        self._hiding: set[Node] = set()
        self._new: dict[Node, Node] = {}
        self._results: dict[Node, list[tuple[Node, _Layout | None]]] = {}
        for node in circuit.nodes:
            if node in self.packed:
                continue
            if node.op == "call":
                self._results[node] = self._call(node)
            elif node.op == "output" and node.operands[0] in self._results:
                result, layout = self._results[node.operands[0]][node.attrs.position]
                self._new.update({} if layout else {node: result})
                self.packed.update({node: (result, layout)} if layout else {})
            elif found := self._packed(node):
                self.packed[node] = found
                self._hiding.update([node] if self._hides(node, found[1]) else [])
                found[0].source = found[0].source or node.source
            else:
                self._new[node] = rebuild(node, tuple(map(self.full, node.operands)))

    def _hides(self, node: Node, layout: _Layout) -> bool:
        if node.op == "contract" or self.packed.keys().isdisjoint(node.operands):
            return False
        others = [own for own in node.operands if own not in self.packed and node.op != "gather"]
        if node.op in ("add", "sub"):  # only the data's own masks are large enough to hide a value
            others = [own for own in others if own in self.from_data]
        varies = (own.op != "broadcast" or _varies(own, layout.axes) for own in others)
        return any(varies) or not self._hiding.isdisjoint(node.operands)

    def either(self, node: Node) -> tuple[Node, _Layout | None]:
        """A value as it crosses into or out of a call: packed, unless it hides its padding."""
        return (
            self.packed[node] if node in self.packed and node not in self._hiding else (self.full(node), None)
        )

    def full(self, node: Node) -> Node:
        if node not in self._new and node in self._hiding:
            self._new[node] = rebuild(node, tuple(map(self.full, node.operands)))
        if node not in self._new:
            value, (axes, places, choice) = self.packed[node]
            self.spread.add(node)
            value = build.gather(
                value, build.slice_(self.choices[choice].numbers, 1, places.start, places.stop)
            )
            value = value if axes[1:] else build.reshape(value, (node.shape[axes[0]], *value.shape[2:]))
            self._new[node] = build.transpose(value, np.argsort(_first(axes, len(node.shape))).tolist())
        return self._new[node]

    def _at(self, node: Node, layout: _Layout) -> Node:
        """Any value, packed in this layout."""
        if node in self.packed and self.packed[node][1][:2] == layout[:2]:
            value, own = self.packed[node]
            if own.choice == layout.choice:
                return value
            return build.gather(
                value,
                self._picked(
                    self.choices[own.choice].numbers, _Layout((0, 1), range(self.batch[1]), layout.choice)
                ),
            )
        others = tuple(size for axis, size in enumerate(node.shape) if axis not in layout.axes)
        shape = (self.choices[layout.choice].rows.size, *others)
        if node.op != "broadcast":
            return self._picked(self.full(node), layout)
        (source,) = node.operands
        sizes = (1,) * (len(node.shape) - len(source.shape)) + source.shape
        if all(sizes[axis] == node.shape[axis] for axis in layout.axes) and sizes == source.shape:
            return build.broadcast(self._at(source, layout), shape)
        return build.broadcast(self._picked(build.reshape(self.full(source), sizes), layout), shape)

    def _picked(self, value: Node, layout: _Layout) -> Node:
        """An axis of tokens that has size 1 is one that the value is the same along."""
        axes, places, choice = layout
        rows, place, _ = self.choices[choice]
        if places != range(self.batch[1]):  # a token that the value lacks reads any other
            clipped = np.clip(np.arange(self.batch[1]) - places.start, 0, len(places) - 1)
            place = build.gather(build.table(clipped, control=True), place)
        moved = build.transpose(value, _first(axes, len(value.shape)))
        sizes = moved.shape[: len(axes)]
        flat = build.reshape(moved, (math.prod(sizes), *moved.shape[len(axes) :]))
        if flat.shape[0] == self.batch[0] * len(places):
            return build.gather(flat, build.add(build.mul(rows, build.full(len(places), rows)), place))
        return flat if flat.shape[0] == 1 else build.gather(flat, rows if sizes[0] > 1 else place)

    def _packed(self, node: Node) -> tuple[Node, _Layout] | None:
        if node.control or not node.operands:
            return None
        first, found = node.operands[0], [self.packed[own][1] for own in node.operands if own in self.packed]
        if node.op == "contract":
            return self._contract(node)
        if (
            node.op == "gather"
            and not node.attrs.batch
            and len(first.shape) == 2
            and node.operands[1].shape == self.batch
            and node in self.from_data
            and not found
        ):
            layout = _Layout((0, 1), range(self.batch[1]))
            return build.gather(self.full(first), self._at(node.operands[1], layout)), layout
        if not found or len({own[:2] for own in found}) > 1:
            return None
        layout = max(found, key=lambda own: own.choice)
        axes, rank = layout.axes, len(first.shape)

        def inner(axis: int) -> int:
            return 1 + axis - sum(own < axis for own in axes)

        def operands() -> tuple[Node, ...]:
            return tuple(self._at(own, layout) for own in node.operands)

        if node.op in ELEMENTWISE or (node.op in ("softmax", "log_softmax") and rank - 1 not in axes):
            return make(node.op, operands(), node.attrs), layout
        if node.op in ("sum", "max") and set(axes).isdisjoint(node.attrs):
            left = tuple(axis - sum(own < axis for own in node.attrs) for axis in axes)
            return make(node.op, operands(), tuple(map(inner, node.attrs))), layout._replace(axes=left)
        if node.op in ("slice", "concat") and node.attrs.axis not in axes:
            return make(node.op, operands(), (inner(node.attrs.axis), *node.attrs[1:])), layout
        if node.op == "slice" and axes[1:] == (node.attrs.axis,):
            return operands()[0], layout._replace(places=layout.places[node.attrs.start : node.attrs.stop])
        if node.op == "transpose":
            order = [0, *(inner(axis) for axis in node.attrs if axis not in axes)]
            return build.transpose(operands()[0], order), layout._replace(
                axes=tuple(map(node.attrs.index, axes))
            )
        if node.op == "gather" and max(axes) < node.attrs.batch:
            return make("gather", operands(), (inner(node.attrs.batch),)), layout
        if (
            node.op == "broadcast"
            and rank == len(node.shape)
            and all(first.shape[n] == node.shape[n] for n in axes)
        ):
            return self._at(node, layout), layout
        if node.op == "reshape" and (moved := self._reshaped(first.shape, node.shape, layout)):
            value, others = operands()[0], [size for axis, size in enumerate(node.shape) if axis not in moved]
            return build.reshape(value, (value.shape[0], *others)), layout._replace(axes=moved)
        return None

    def _reshaped(self, old: Shape, new: Shape, layout: _Layout) -> tuple[int, ...] | None:
        """The axes of the tokens after a reshape, if they are still apart from the others."""
        rows, places, axes = self.batch[0], len(layout.places), layout.axes

        def found(before: int, size: int, start: int = 0) -> int | None:
            return next(
                (n for n in range(start, len(new)) if (math.prod(new[:n]), new[n]) == (before, size)), None
            )

        before = [math.prod(old[:axis]) for axis in axes]
        before += [] if axes[1:] else [before[0] * rows]
        first = found(before[0], rows)
        second = (
            None
            if first is None
            else found(before[1], places, first + 1 if before[1] >= before[0] * rows else 0)
        )
        if first is not None and second is not None and first != second:
            return first, second
        both = found(before[0], rows * places) if before[1] == before[0] * rows else None
        return None if both is None else (both,)

    def _contract(self, node: Node) -> tuple[Node, _Layout] | None:
        """A product of tokens and weights. One of a full value starts a packed stretch."""
        (left, right), (own, other, result) = node.operands, node.attrs
        if len(left.shape) != 2 or len(right.shape) != 2:
            return None
        is_flattened = left.op == "reshape" and left.operands[0].shape[:2] == self.batch
        if left in self.packed:
            layout = self.packed[left][1]
        elif is_flattened and left in self.from_data and left.shape[:-1] == (math.prod(self.batch),):
            layout = _Layout((0,), range(self.batch[1]))
        else:
            return None
        labels = [own[axis] for axis in layout.axes]
        if right in self.from_data or not set(labels) <= set(result) - set(other):
            return None
        layout = layout._replace(choice=1) if node in self._tail else layout
        kept = [["token", *(label for label in each if label not in labels)] for each in (own, result)]
        product = build.contract(self._at(left, layout), self.full(right), kept[0], other, kept[1])
        return product, layout._replace(axes=tuple(map(result.index, labels)))

    def _call(self, node: Node) -> list[tuple[Node, _Layout | None]]:
        arguments, given = zip(*map(self.either, node.operands))
        kinds = tuple((layout, own in self.from_data) for layout, own in zip(given, node.operands))
        body, layouts = _packed_body(node.attrs.body, kinds, self.choices[0].rows.size, self.batch)
        return list(zip(nested.call(body, [*arguments, *self.choices[0]]), layouts))


def _varies(broadcast: Node, axes: Sequence[int]) -> bool:
    source = broadcast.operands[0].shape
    return any(((1,) * (len(broadcast.shape) - len(source)) + source)[axis] > 1 for axis in axes)


def _first(axes: Sequence[int], rank: int) -> list[int]:
    return [*axes, *(axis for axis in range(rank) if axis not in axes)]


@functools.lru_cache(maxsize=16)
def _packed_body(
    body: Circuit, kinds: tuple[tuple[_Layout | None, bool], ...], capacity: int, batch: Shape
) -> tuple[Circuit, list[_Layout | None]]:
    given = {
        node: (
            build.input_(
                node.attrs.name,
                (capacity, *(n for axis, n in enumerate(node.shape) if axis not in layout.axes)),
            ),
            layout,
        )
        for node, (layout, _) in zip(body.inputs, kinds)
        if layout
    }
    shapes = (capacity,), (capacity,), batch
    tokens = Tokens(*(build.input_(f"a{len(kinds) + n}", shape, True) for n, shape in enumerate(shapes)))
    data = [node for node, (_, is_data) in zip(body.inputs, kinds) if is_data]
    packer = _Packer(body, [tokens], dependents(body.nodes, data), given=given)
    results = list(map(packer.either, body.outputs))
    inputs = [given[node][0] if node in given else node for node in body.inputs]
    return Circuit([*inputs, *tokens], (own[0] for own in results), body.name), [own[1] for own in results]
