"""A large linear system of plain floats goes to LAPACK."""

from circuitc.backends.cpu.builder import LLVMBuilder
from circuitc.backends.cpu.frame import Frame, Place
from circuitc.backends.kernels.steps import Reduce, View
from circuitc.backends.rings.base import Ring
from circuitc.backends.rings.builder import Value
from circuitc.backends.rings.floats import Float32, Float64

_ROUNDINGS = 16  # more would take large regular matrices for singular in single precision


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
        _zero_noisy_pivots(builder, factors[0], frame.target.ring.word, kernel.extents[-1].size)
        solution = address(kernel.result, place)
        builder.call_back(f"{prefix}getrs", [transposed, order, sides, *factors, solution, order, info])

    frame.nest(range(len(kernel.extents) - 2), frame.origin, solve)


def _zero_noisy_pivots(builder: LLVMBuilder, factors: Value, word: str, order: int) -> None:
    """As in the traced elimination, a pivot within the rounding of the terms that made it is zero."""
    rounding = builder.const(word, _ROUNDINGS * (2.0**-52 if word == "double" else 2.0**-23))

    def entry(row: Value, column: Value) -> Value:
        return builder.offset(factors, word, builder.plus(row, builder.times(column, order)))

    with builder.loop(1, order) as step:
        with builder.loop(0, step.index, carried=[builder.const(word, 0)]) as term:
            lower, upper = entry(step.index, term.index), entry(term.index, step.index)
            product = builder.binary("fmul", builder.load(lower, word), builder.load(upper, word))
            term.values = [builder.binary("fadd", term.values[0], builder.intrinsic("fabs", product))]
        place = entry(step.index, step.index)
        size = builder.intrinsic("fabs", builder.load(place, word))
        with builder.when(
            builder.compare("fcmp olt", size, builder.binary("fmul", rounding, term.values[0]))
        ):
            builder.store(builder.const(word, 0), place)
