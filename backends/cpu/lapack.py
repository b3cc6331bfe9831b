"""A large linear system of plain floats goes to LAPACK."""

from circuitc.backends.cpu.frame import Frame, Place
from circuitc.backends.kernels.steps import Reduce, View
from circuitc.backends.rings.base import Ring
from circuitc.backends.rings.builder import Value
from circuitc.backends.rings.floats import Float32, Float64


def has_lapack(ring: Ring) -> bool:
    return type(ring) in (Float64, Float32)


def emit_solve(kernel: Reduce, frame: Frame) -> None:
    """The operand and the result are copies, which LAPACK overwrites with the factors and the solution.

    It reads the matrix by columns, and so factors the transpose.
    """
    builder, (matrix,) = frame.builder, kernel.operands
    assert isinstance(matrix, View)
    prefix = "circuitc_d" if frame.target.ring.word == "double" else "circuitc_s"

    def by_reference(word: str, number: int) -> Value:
        pointer = builder.allocate(word, 1)
        builder.store(builder.const(word, number), pointer)
        return pointer

    def address(view: View, place: Place) -> Value:
        ((_, pointer),) = frame.addresses(view, place)
        assert pointer is not None
        return pointer

    sides, order = (by_reference("i32", extent.size) for extent in kernel.extents[-2:])
    pivots, info = builder.allocate("i32", kernel.extents[-1].size), builder.allocate("i32", 1)
    transposed = by_reference("i8", ord("T"))

    def solve(place: Place) -> None:
        factors = [address(matrix, place), order, pivots]
        builder.call_back(f"{prefix}getrf", [order, order, *factors, info])
        solution = address(kernel.result, place)
        builder.call_back(f"{prefix}getrs", [transposed, order, sides, *factors, solution, order, info])

    frame.nest(range(len(kernel.extents) - 2), frame.origin, solve)
