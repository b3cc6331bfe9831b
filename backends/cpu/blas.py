"""Wide matrix products go to BLAS: one call for each product of two parts of the ring's elements."""

import math
from typing import NamedTuple

import numpy as np

from circuitc.backends.cpu.frame import Frame, Place, Target
from circuitc.backends.cpu.products import is_made_of_floats, part_products
from circuitc.backends.kernels import lower
from circuitc.backends.kernels.facts import VARYING
from circuitc.backends.kernels.steps import Map, Reduce, View
from circuitc.backends.rings.builder import Index, Value
from circuitc.ir.circuit import Circuit

_LONGEST_CALL = 2**34  # products in one call, which Ctrl-C cannot stop
_LARGEST_INTEGER = 2**31 - 1
# From this size on, runs side by side are no quicker than one at a time, and take many times the memory.
_FEWEST_PRODUCTS_ALONE = 2**25


class _Matrix(NamedTuple):
    """An operand as column-major BLAS sees it, with the summed axis second."""

    view: View
    transposed: bool
    leading: int


class BlasProduct(NamedTuple):
    """The kernel's last axis is summed. Any axis that is not named here is a loop around the call."""

    rows: int
    columns: int
    along_columns: _Matrix
    along_rows: _Matrix


def _matrix(view: View, kernel: Reduce, own: int, other: int) -> _Matrix | None:
    rows, terms = view.strides[own], view.strides[-1]
    if view.strides[other] or VARYING in view.facts:
        return None
    if rows == 1 and kernel.extents[own].size <= terms <= _LARGEST_INTEGER:
        return _Matrix(view, False, terms)
    is_dense = terms == 1 and kernel.extents[-1].size <= rows <= _LARGEST_INTEGER
    return _Matrix(view, True, rows) if is_dense else None


def as_blas_product(kernel: Map | Reduce, target: Target) -> BlasProduct | None:
    if not is_made_of_floats(target.ring):
        return None
    if not isinstance(kernel, Reduce) or kernel.op != "contract" or kernel.epilogue:
        return None
    views = [operand for operand in kernel.operands if isinstance(operand, View)]
    columns = kernel.kept - 1
    if len(views) < 2 or len(kernel.extents) != kernel.kept + 1 or kernel.result.strides[columns] != 1:
        return None
    views.sort(key=lambda view: not view.strides[columns])
    for rows in sorted(range(columns), key=lambda axis: -kernel.extents[axis].size):
        sizes = [kernel.extents[axis].size for axis in (rows, columns, -1)]
        first, second = _matrix(views[0], kernel, columns, rows), _matrix(views[1], kernel, rows, columns)
        if first and second and lower.are_wide(sizes) and max(sizes) <= _LARGEST_INTEGER:
            return BlasProduct(rows, columns, first, second)
    return None


def emit_blas(kernel: Reduce, frame: Frame, product: BlasProduct) -> None:
    builder, rows = frame.builder, frame.counts[product.rows]
    row_products = kernel.extents[product.columns].size * kernel.extents[-1].size
    run = max(_LONGEST_CALL // row_products, lower.SHORTEST_WIDE_SIDE)

    def in_runs(place: Place) -> None:
        if run >= kernel.extents[product.rows].size:
            _multiply(kernel, frame, product, place, rows)
            return
        with builder.loop(0, rows, run) as loop:
            builder.return_if(builder.is_cancelled())
            left = builder.binary("sub", builder.index(rows), loop.index)
            count = builder.intrinsic("smin", left, builder.index(run))
            _multiply(kernel, frame, product, place.at(product.rows, loop.index), count)

    frame.nest([axis for axis in range(product.columns) if axis != product.rows], frame.origin, in_runs)


def _multiply(kernel: Reduce, frame: Frame, product: BlasProduct, place: Place, row_count: Index) -> None:
    builder, ring = frame.builder, frame.target.ring
    _, _, first, second = product
    prefix = "circuitc_d" if ring.word == "double" else "circuitc_s"

    def by_reference(value: Value) -> Value:
        pointer = builder.allocate(value.word, 1)
        builder.store(value, pointer)
        return pointer

    def integer(value: Index) -> Value:
        return by_reference(builder.cast("trunc", builder.index(value), "i32"))

    def number(value: float) -> Value:
        return by_reference(builder.const(ring.word, value))

    def letter(text: str) -> Value:
        return by_reference(builder.const("i8", ord(text)))

    def matrix(view: View, leading: int, part: int) -> list[Value]:
        _, address = list(frame.addresses(view, place))[part]
        assert address is not None
        return [address, integer(leading)]

    rows, columns, terms = map(integer, (row_count, frame.counts[product.columns], frame.counts[-1]))
    if ring.parts == 1 and row_count == frame.counts[product.rows] and _is_symmetric(kernel, product):
        # BLAS fills one triangle, at half the cost, and the other is a copy.
        modes = [letter("U"), letter("NT"[first.transposed])]
        operand, result = (
            matrix(first.view, first.leading, 0),
            matrix(kernel.result, kernel.result.strides[0], 0),
        )
        arguments = [*modes, rows, terms, number(1), *operand, number(0), *result]
        builder.line(builder.declare("void", f"{prefix}syrk", arguments))
        with builder.loop(0, row_count) as row, builder.loop(0, row.index) as column:
            value = frame.read(kernel.result, place.at(0, row.index).at(1, column.index))
            frame.write(kernel.result, place.at(0, column.index).at(1, row.index), value)
        return
    modes = [letter("NT"[first.transposed]), letter("TN"[second.transposed])]
    factors, written = part_products(ring, first.view.facts, second.view.facts), set()
    for i, j, k in np.argwhere(factors).tolist():
        operands = [*matrix(first.view, first.leading, i), *matrix(second.view, second.leading, j)]
        result = [number(k in written), *matrix(kernel.result, kernel.result.strides[product.rows], k)]
        arguments = [*modes, columns, rows, terms, number(float(factors[i, j, k])), *operands, *result]
        builder.line(builder.declare("void", f"{prefix}gemm", arguments))
        written.add(k)


def _is_symmetric(kernel: Reduce, product: BlasProduct) -> bool:
    """Whether it is a matrix times its own transpose."""
    first, second = (
        (view.buffer, view.offset, view.moving, transposed, leading)
        for view, transposed, leading in (product.along_columns, product.along_rows)
    )
    return kernel.kept == 2 and first == second and kernel.extents[0] == kernel.extents[1]


def is_mostly_wide(circuit: Circuit) -> bool:
    """Whether most products lie in contractions so large that one run fills the vectors by itself."""
    products = [math.prod(lower.sides(node)) for node in circuit.walk(special=True) if node.op == "contract"]
    return 2 * sum(count for count in products if count >= _FEWEST_PRODUCTS_ALONE) > sum(products)
