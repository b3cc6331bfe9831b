"""The ops: for each its class, and how the type of a result follows from the operands.

A type is a shape and a flag. A *control* value holds plain integers (indices, masks, lengths);
any other value holds ring elements.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from circuitc.ir import attributes
from circuitc.ir.attributes import Loop as Loop
from circuitc.ir.errors import ShapeError, TraceError
from circuitc.ir.gates import GATES

if TYPE_CHECKING:
    from circuitc.ir.node import Node

Shape = tuple[int, ...]
Type = tuple[Shape, bool]
Operands = tuple["Node", ...]
Attrs = Any  # a tuple, whose type depends on the op: see `attributes`


class Kind(enum.Enum):
    RING = "ring"
    CONTROL = "control"
    ANALYTIC = "analytic"
    NONSMOOTH = "non-smooth"
    STRUCTURE = "structure"  # of whatever kind its body is


class Op(NamedTuple):
    kind: Kind
    arities: tuple[int, ...] | None  # None: any number of operands
    infer: Callable[[Operands, Attrs], Type]
    attributes: Callable[..., Attrs] | None = None  # gives them their names


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise ShapeError(message)


def _expect(node: Node, control: bool) -> None:
    if node.control != control:
        wanted, found = ("an integer index", "a ring value") if control else ("a ring value", "an index")
        raise TraceError(f"expected {wanted}, got {found}")


def _alike(operands: Operands, attrs: Attrs) -> Type:
    first, last = operands[0], operands[-1]
    if first.shape != last.shape:
        raise ShapeError(f"operands have shapes {first.shape} and {last.shape}")
    if first.control != last.control:
        _expect(last, first.control)
    return first.shape, first.control


def _gate(operands: Operands, attrs: Attrs) -> Type:
    _expect(operands[0], control=False)
    _alike(operands[:2], attrs)
    return _alike(operands, attrs)


def _integer(operands: Operands, attrs: Attrs) -> Type:
    _expect(operands[0], control=True)
    return _alike(operands, attrs)


def _lift(operands: Operands, attrs: Attrs) -> Type:
    return _integer(operands, attrs)[0], False


def _mask(operands: Operands, attrs: Attrs) -> Type:
    value, keep = operands
    _expect(keep, control=True)
    _require(value.shape == keep.shape, f"a mask of shape {keep.shape} does not fit shape {value.shape}")
    return value.shape, value.control


def _softmax(operands: Operands, attrs: Attrs) -> Type:
    _expect(operands[0], control=False)
    _require(operands[0].shape[-1:] > (0,), "softmax needs a last axis with at least one entry")
    return _mask(operands, attrs) if len(operands) == 2 else (operands[0].shape, False)


def _sum(operands: Operands, axes: Attrs) -> Type:
    shape = operands[0].shape
    valid = list(axes) == [axis for axis in range(len(shape)) if axis in axes]
    _require(valid, f"cannot reduce axes {axes} of shape {shape}")
    return tuple(size for axis, size in enumerate(shape) if axis not in axes), operands[0].control


def _max(operands: Operands, axes: Attrs) -> Type:
    _expect(operands[0], control=False)
    result = _sum(operands, axes)
    _require(all(operands[0].shape[axis] for axis in axes), "an empty axis has no maximum")
    return result


def _contract(operands: Operands, attrs: Attrs) -> Type:
    left, right, result = attrs
    every = [*left, *right, *result]
    _require(
        all(len(set(labels)) == len(labels) for labels in attrs) and all(every.count(n) > 1 for n in every),
        f"each label of a contraction must occur once in at least two of its three places: {tuple(attrs)}",
    )
    sizes: dict[int, int] = {}
    for operand, labels in zip(operands, (left, right)):
        _expect(operand, control=False)
        _require(len(labels) == len(operand.shape), f"{len(labels)} labels for shape {operand.shape}")
        for label, size in zip(labels, operand.shape):
            _require(
                sizes.setdefault(label, size) == size,
                f"cannot contract shapes {operands[0].shape} and {operands[1].shape}: "
                f"an axis of {sizes[label]} meets one of {size}",
            )
    return tuple(sizes[label] for label in result), False


def _shape(shape: Attrs) -> Shape:
    _require(all(type(size) is int and size >= 0 for size in shape), f"{shape} is not a shape")
    return shape


def _broadcast(operands: Operands, shape: Attrs) -> Type:
    old = operands[0].shape
    fits = len(old) <= len(shape) and all(a in (1, b) for a, b in zip(old[::-1], shape[::-1]))
    _require(fits, f"cannot broadcast shape {old} to {shape}")
    return _shape(shape), operands[0].control


def _reshape(operands: Operands, shape: Attrs) -> Type:
    _require(math.prod(_shape(shape)) == operands[0].size, f"cannot reshape {operands[0].shape} to {shape}")
    return shape, operands[0].control


def _transpose(operands: Operands, order: Attrs) -> Type:
    shape = operands[0].shape
    _require(sorted(order) == list(range(len(shape))), f"{order} is not an order of the axes of {shape}")
    return tuple(shape[axis] for axis in order), operands[0].control


def with_axis(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _slice(operands: Operands, attrs: Attrs) -> Type:
    axis, start, stop = attrs
    shape = operands[0].shape
    valid = 0 <= axis < len(shape) and 0 <= start <= stop <= shape[axis]
    _require(valid, f"cannot take {start}:{stop} on axis {axis} of shape {shape}")
    return with_axis(shape, axis, stop - start), operands[0].control


def _concat(operands: Operands, attrs: Attrs) -> Type:
    (axis,) = attrs
    _require(bool(operands), "there is nothing to join")
    first = operands[0]
    for operand in operands:
        _expect(operand, first.control)
        fits = 0 <= axis < len(operand.shape) and (
            with_axis(operand.shape, axis, 0) == with_axis(first.shape, axis, 0)
        )
        _require(fits, f"cannot join shapes {first.shape} and {operand.shape} on axis {axis}")
    return with_axis(first.shape, axis, sum(operand.shape[axis] for operand in operands)), first.control


def _gather(operands: Operands, attrs: Attrs) -> Type:
    (source, index), (batch,) = operands, attrs
    _expect(index, control=True)
    fits = 0 <= batch < len(source.shape) and source.shape[:batch] == index.shape[:batch]
    _require(fits, f"cannot index axis {batch} of shape {source.shape} with shape {index.shape}")
    return index.shape + source.shape[batch + 1 :], source.control


def _scatter(operands: Operands, attrs: Attrs) -> Type:
    (updates, index), (batch, size) = operands, attrs
    _expect(index, control=True)
    rank = len(index.shape)
    fits = 0 <= batch <= rank and updates.shape[:rank] == index.shape
    _require(fits, f"cannot scatter shape {updates.shape} by indices of shape {index.shape}")
    return _shape((*index.shape[:batch], size, *updates.shape[rank:])), updates.control


def _match(found: list[Type], wanted: list[Type], what: str) -> None:
    _require(len(found) == len(wanted), f"expected {len(wanted)} {what}s, got {len(found)}")
    for position, (got, expected) in enumerate(zip(found, wanted)):
        _require(got[0] == expected[0], f"{what} {position} should have shape {expected[0]}, not {got[0]}")
        _require(got[1] == expected[1], f"{what} {position} mixes an integer index with a ring value")


def _call(operands: Operands, attrs: Attrs) -> Type:
    (body,) = attrs
    _match([node.type for node in operands], [node.type for node in body.inputs], "argument")
    return (), False


def _root(operands: Operands, attrs: Attrs) -> Type:
    _require(bool(operands and operands[0].shape), "a root needs a vector of unknowns")
    shape = operands[0].shape
    wanted = [(shape, False), ((*shape, shape[-1]), False)]
    _match([node.type for node in attrs.body.outputs], wanted, "result")
    return _call(operands, attrs)


def _scan(operands: Operands, attrs: Attrs) -> Type:
    body, carries, sequences, length, _ = attrs
    wanted = [node.type for node in body.inputs]
    _require(min(carries, sequences, length) >= 0 and carries + sequences <= len(wanted), "malformed scan")
    for position in range(carries, carries + sequences):
        wanted[position] = ((length, *wanted[position][0]), wanted[position][1])
    _match([node.type for node in operands], wanted, "scan operand")
    _match([node.type for node in body.outputs[:carries]], wanted[:carries], "carried value")
    return (), False


def _output(operands: Operands, attrs: Attrs) -> Type:
    (parent,), (position,) = operands, attrs
    _require(parent.op in NESTED, "only a call or a scan has outputs")
    outputs = parent.attrs.body.outputs
    _require(0 <= position < len(outputs), f"there is no output {position} among {len(outputs)}")
    _require(parent.op != "root" or position == 0, "a root has one output")
    shape, control = outputs[position].type
    stacked = parent.op == "scan" and position >= parent.attrs.carries
    return ((parent.attrs.length, *shape) if stacked else shape), control


# The element-wise ops on ring values beyond +, − and ×, with their numbers of operands.
EVALUATED = {name: gate.arity for name, gate in GATES.items()} | {
    "maximum": 2,
    "select": 3,
    "stop_gradient": 1,
}
INTEGER = ("less", "equal", "floordiv", "mod")
LEAVES = frozenset({"input", "const", "table"})
VIEWS = frozenset({"broadcast", "reshape", "transpose", "slice"})
NESTED = frozenset({"call", "scan", "root"})  # they have a body, and their results are read through `output`
ELEMENTWISE = frozenset({"add", "sub", "mul", "neg", "mask", "lift", *INTEGER, *EVALUATED})

OPS: dict[str, Op] = {
    "input": Op(Kind.RING, (0,), lambda _, attrs: (_shape(attrs.shape), attrs.control), attributes.Input),
    "const": Op(Kind.RING, (0,), lambda _, attrs: ((), attrs.tag == "control"), attributes.Const),
    "table": Op(
        Kind.RING, (0,), lambda _, attrs: (attrs.table.array.shape, attrs.control), attributes.Tabled
    ),
    "add": Op(Kind.RING, (2,), _alike),
    "sub": Op(Kind.RING, (2,), _alike),
    "mul": Op(Kind.RING, (2,), _alike),
    "neg": Op(Kind.RING, (1,), _alike),
    "sum": Op(Kind.RING, (1,), _sum),  # the axes, ascending
    "contract": Op(Kind.RING, (2,), _contract, attributes.Contraction),
    "broadcast": Op(Kind.RING, (1,), _broadcast),  # the shape
    "reshape": Op(Kind.RING, (1,), _reshape),  # the shape
    "transpose": Op(Kind.RING, (1,), _transpose),  # the order of axes
    "slice": Op(Kind.RING, (1,), _slice, attributes.Slice),
    "concat": Op(Kind.RING, None, _concat, attributes.Concat),
    "gather": Op(Kind.RING, (2,), _gather, attributes.Gather),
    "scatter": Op(Kind.RING, (2,), _scatter, attributes.Scatter),
    "mask": Op(Kind.RING, (2,), _mask),  # the value where keep is not 0, else the ring's zero
    "lift": Op(Kind.RING, (1,), _lift),  # an integer as a ring element
    **dict.fromkeys(INTEGER, Op(Kind.CONTROL, (2,), _integer)),
    **{
        name: Op(Kind.ANALYTIC if gate.smooth else Kind.NONSMOOTH, (gate.arity,), _gate)
        for name, gate in GATES.items()
    },
    "unless_endless": Op(Kind.RING, (1,), _gate),  # a loop over indices runs in any ring
    # Over the last axis. With a second operand, only kept entries count, and the others give 0.
    "softmax": Op(Kind.ANALYTIC, (1, 2), _softmax),
    "log_softmax": Op(Kind.ANALYTIC, (1, 2), _softmax),
    # (condition, a, b): a where the condition's constant term is not 0, and b elsewhere
    "select": Op(Kind.NONSMOOTH, (3,), _gate),
    # The value, with no slope. Of a series it keeps the constant term.
    "stop_gradient": Op(Kind.RING, (1,), _gate),
    "maximum": Op(Kind.NONSMOOTH, (2,), _gate),
    "max": Op(Kind.NONSMOOTH, (1,), _max),  # the axes, ascending
    "call": Op(Kind.STRUCTURE, None, _call, attributes.Call),
    "scan": Op(Kind.STRUCTURE, None, _scan, Loop),
    # See passes/implicit.py. Which root is found can jump.
    "root": Op(Kind.NONSMOOTH, None, _root, attributes.Call),
    "output": Op(Kind.STRUCTURE, (1,), _output, attributes.Output),
}
# Only a target's lowering makes these, so no pass and no stored format meets them.
LOWERED_OPS = {"solve": Op(Kind.ANALYTIC, (2,), lambda operands, _: operands[1].type)}
