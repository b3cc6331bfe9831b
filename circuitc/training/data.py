"""Checks of a learner's arrays, made before any native code runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from circuitc import pytree
from circuitc.backends.interpreter import interpret
from circuitc.backends.rings import Float64
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import IndexRangeError, InputError, ShapeError, Source, located
from circuitc.ir.nested import with_body
from circuitc.ir.node import Node
from circuitc.ir.passes.batch import apply_batched
from circuitc.ir.passes.inline import inline
from circuitc.ir.passes.prune import prune
from circuitc.ir.traverse import dependents, topological


def numeric_leaves(tree: Any, what: str, keep_integers: bool, dtype: str = "float64") -> list[np.ndarray]:
    """The arrays of a pytree as finite floats of `dtype`, or int64 where integers are kept."""
    arrays = []
    for path, leaf in pytree.named_leaves(tree, what):
        array = np.asarray(leaf)
        if array.dtype.kind not in "biuf":
            raise InputError(f"{path} must be an array of real numbers, but holds {array.dtype}")
        with np.errstate(over="ignore"):
            own = array.astype(np.int64 if keep_integers and array.dtype.kind != "f" else dtype, order="C")
        if not np.isfinite(own).all():
            place = tuple(np.argwhere(~np.isfinite(own))[0].tolist())
            raise InputError(f"{path} holds {array[place]} at {list(place)}, which is not a finite {dtype}")
        own.flags.writeable = False  # so that a circuit can hold it without another copy
        arrays.append(own)
    if not arrays:
        raise InputError(f"{what} holds no arrays")
    return arrays


def count_rows(columns: Sequence[np.ndarray]) -> int:
    lengths = {len(column) if column.ndim else 0 for column in columns}
    if len(lengths) > 1 or 0 in lengths:
        shapes = [column.shape for column in columns]
        raise ShapeError(
            f"the data must be NumPy arrays with one row for each example, but has shapes {shapes[:6]}; "
            "lists and tuples are read as groups of arrays"
        )
    return lengths.pop()


def check_indices(loss: Circuit, columns: Sequence[np.ndarray], batch_size: int | None) -> None:
    """Work out each index that `loss` takes from the data. Its last inputs are the columns."""
    uses = _index_uses(inline(loss))
    from_data = dependents(topological(index for index, _, _ in uses), loss.inputs[-len(columns) :])
    uses = [use for use in uses if use[0] in from_data]
    if not uses:
        return
    indices = prune(loss.with_outputs(index for index, _, _ in uses))
    rows: np.ndarray = np.arange(len(columns[0]))
    if batch_size is not None:
        rows = np.pad(rows, (0, -len(rows) % batch_size), "edge").reshape(-1, batch_size)
    chunk = max(1, 2**22 // max(node.size for node in indices.walk()))
    # No index depends on a ring value, so the other inputs are never read.
    unread = [build.full(0, node) for node in loss.inputs[: -len(columns)]]
    for start in range(0, len(rows), chunk):
        own = rows[start : start + chunk]
        pieces = [column[own] for column in columns]
        inputs = [
            build.input_(f"a{i}", piece.shape, piece.dtype.kind == "i") for i, piece in enumerate(pieces)
        ]
        batched = Circuit(inputs, apply_batched(indices, unread + inputs, len(own)))
        for values, (_, bound, source) in zip(interpret(batched, Float64(), pieces), uses):
            outside = np.argwhere((values < 0) | (values >= bound))
            if len(outside):
                place = tuple(outside[0])
                found = own[place[: own.ndim] if values.shape[: own.ndim] == own.shape else place[:1]]
                where = f"one of rows {found[0]} to {found[-1]}" if found.ndim else f"row {found}"
                message = f"{where} of the data gives the index {values[place]}"
                raise IndexRangeError(located(source, f"{message}, outside an axis of length {bound}"))


def _index_uses(circuit: Circuit) -> list[tuple[Node, int, Source | None]]:
    """Each index with its bound and line. Those inside a loop come out stacked over its steps."""
    uses = []
    for node in circuit.nodes:
        if node.op == "gather":
            uses.append((node.operands[1], node.operands[0].shape[node.attrs.batch], node.source))
        elif node.op == "scan":
            body = node.attrs.body
            inner = _index_uses(body)
            longer = with_body(
                node, node.operands, body.with_outputs([*body.outputs, *(use[0] for use in inner)])
            )
            stacked = build.outputs_of(longer)[len(body.outputs) :]
            uses += [(index, bound, source) for index, (_, bound, source) in zip(stacked, inner)]
    return uses
