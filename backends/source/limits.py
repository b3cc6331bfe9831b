"""What source can be written for."""

from dataclasses import dataclass

from circuitc.backends.rings import Interval, Ring, Series
from circuitc.backends.rings.series import scalars_of
from circuitc.backends.source.builder import SourceBuilder
from circuitc.backends.source.language import Language
from circuitc.backends.source.routines import is_straight
from circuitc.backends.tapes.lowering import unrolled_size
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import LimitError, UnsupportedError
from circuitc.ir.node import Node
from circuitc.ir.ops import EVALUATED, LEAVES, VIEWS
from circuitc.ir.passes.inline import inlined_size


@dataclass(frozen=True, repr=False)
class _Unrolled(Series):
    """A series with each coefficient written out at any degree, since source has no vectors to hold them."""

    @property
    def parts(self) -> int:
        return self.base.parts * (self.degree + 1)

    @property
    def block(self) -> int:
        return 1

    def __repr__(self) -> str:
        return repr(Series(self.degree, self.base))


def _unrolled(ring: Ring) -> Ring:
    return _Unrolled(ring.degree, _unrolled(ring.base)) if isinstance(ring, Series) else ring


def ring_for_source(circuit: Circuit, ring: Ring, language: Language) -> Ring:
    """The form of `ring` that source uses. Refuses a ring that it lacks, and a circuit that is too large."""
    scalars, ring = scalars_of(ring), _unrolled(ring)
    # An interval's rounding would not survive a compiler that fuses and reorders operations.
    is_lacking = scalars.dtype == object or isinstance(scalars, Interval)
    if is_lacking or scalars.arithmetic(SourceBuilder(language)) is None:
        raise UnsupportedError(
            f"{language.name} source has no {scalars}; cc.compile with no tier has every ring"
        )
    size = _operations(circuit, ring)
    if size > language.most_operations:
        raise LimitError(
            f"{circuit.name} over {ring} takes about {size:,} operations of {language.name} source, and the "
            f"limit is {language.most_operations:,}; write its loops with cc.scan, or compile with no tier"
        )
    return ring


def _operations(circuit: Circuit, ring: Ring) -> int:
    """By formula. A product pairs the parts of its operands, and a gate of a series takes many products."""
    product = ring.parts * (ring.parts + 1) // 2
    gate = product * (ring.parts // scalars_of(ring).parts + 2) // 3

    def weight(node: Node) -> int:
        if node.op in VIEWS or node.op in LEAVES:
            return 0
        return gate if node.op in EVALUATED else product if node.op in ("mul", "contract") else ring.parts

    size = inlined_size(circuit, weight)
    if is_straight(circuit):
        return max(size, unrolled_size(circuit) * ring.parts)
    return size
