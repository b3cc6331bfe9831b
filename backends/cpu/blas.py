"""Large float64 matrix products go to BLAS."""

import math
from typing import NamedTuple

from circuitc.backends.cpu.frame import Frame, Target
from circuitc.backends.kernels import lower
from circuitc.backends.kernels.facts import UNIFORM
from circuitc.backends.kernels.steps import Map, Reduce, View
from circuitc.backends.rings.builder import Index, Value
from circuitc.backends.rings.floats import Float64
from circuitc.ir.circuit import Circuit


class _Matrix(NamedTuple):
    """An operand as column-major BLAS sees it, with the summed axis second."""

    view: View
    transposed: bool
    leading: int


def _matrix(view: View, kernel: Reduce, own: int) -> _Matrix | None:
    rows, terms = view.strides[own], view.strides[2]
    if view.strides[1 - own] or view.buffer.facts != (UNIFORM,):
        return None
    if rows == 1 and kernel.extents[own].size <= terms < 2**31:
        return _Matrix(view, False, terms)
    return _Matrix(view, True, rows) if terms == 1 and kernel.extents[2].size <= rows < 2**31 else None


def blas_operands(kernel: Map | Reduce, target: Target) -> tuple[_Matrix, _Matrix] | None:
    """The operands along the result's columns and rows, if `kernel` is a product that BLAS should do."""
    if not isinstance(kernel, Reduce) or kernel.op != "contract" or type(target.ring) is not Float64:
        return None
    sizes = [extent.size for extent in kernel.extents]
    if (kernel.kept, len(sizes)) != (2, 3) or kernel.epilogue or kernel.result.strides[1] != 1:
        return None
    if (
        min(sizes) < lower.SHORTEST_WIDE_SIDE
        or max(sizes) >= 2**31
        or math.prod(sizes) < lower.FEWEST_WIDE_PRODUCTS
    ):
        return None
    views = [operand for operand in kernel.operands if isinstance(operand, View)]
    if len(views) != 2:
        return None
    views.sort(key=lambda view: view.strides[0])
    columns, rows = _matrix(views[0], kernel, 1), _matrix(views[1], kernel, 0)
    return None if columns is None or rows is None else (columns, rows)


def emit_blas(kernel: Reduce, frame: Frame, first: _Matrix, second: _Matrix) -> None:
    builder = frame.builder

    def by_reference(value: Value) -> Value:
        pointer = builder.allocate(value.word, 1)
        builder.store(value, pointer)
        return pointer

    def integer(value: Index) -> Value:
        return by_reference(builder.cast("trunc", builder.index(value), "i32"))

    def letter(text: str) -> Value:
        return by_reference(builder.const("i8", ord(text)))

    def operand(matrix: _Matrix) -> list[Value]:
        return [frame.pointer(matrix.view), integer(matrix.leading)]

    rows, columns, terms = map(integer, frame.counts)
    one, zero = (by_reference(builder.const("double", number)) for number in (1, 0))
    result = [zero, frame.pointer(kernel.result), integer(kernel.result.strides[0])]
    a, b = first.view, second.view
    same_place = (a.buffer, a.offset, a.moving, first[1:]) == (b.buffer, b.offset, b.moving, second[1:])
    if not (same_place and kernel.extents[0] == kernel.extents[1]):
        modes = [letter("NT"[first.transposed]), letter("TN"[second.transposed])]
        arguments = [*modes, columns, rows, terms, one, *operand(first), *operand(second), *result]
        builder.line(builder.declare("void", "circuitc_dgemm", arguments))
        return
    # A matrix times its own transpose: BLAS fills one triangle, at half the cost, and the other is a copy.
    arguments = [letter("U"), letter("NT"[first.transposed]), rows, terms, one, *operand(first), *result]
    builder.line(builder.declare("void", "circuitc_dsyrk", arguments))
    with builder.loop(0, frame.counts[0]) as row, builder.loop(0, row.index) as column:
        value = frame.read(kernel.result, frame.origin.at(0, row.index).at(1, column.index))
        frame.write(kernel.result, frame.origin.at(0, column.index).at(1, row.index), value)


def is_mostly_wide(circuit: Circuit) -> bool:
    return False
