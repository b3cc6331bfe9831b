"""A circuit's statistics: those of the scalar graph that it stands for."""

import math
from dataclasses import dataclass

from circuitc.ir.circuit import Circuit
from circuitc.ir.measures.degree import degree
from circuitc.ir.measures.depth import depth
from circuitc.ir.measures.gates import count
from circuitc.ir.measures.liveness import peak_live
from circuitc.ir.measures.scalings import without_scalings
from circuitc.ir.node import bulk_allocation
from circuitc.ir.passes.by_order import settle
from circuitc.ir.passes.flatten import LIMIT, is_scalar, listed, picks, require_size, scalarize

# Up to this many scalar values, flattening is quick enough to be the default.
_SMALL = 50_000


@dataclass(frozen=True)
class Stats:
    """The figures of a circuit's scalar graph, as `Circuit.stats` gives them.

    Parameters
    ----------
    by_kind : dict
        The number of scalar gates of each op.
    depth, mul_depth : int
        The longest chain of gates, and of products.
    degree : int or float
        An upper bound on the total degree. It is infinite for what is not a polynomial.
    peak_live : int
        The most scalar values that are held at once.
    exact : bool
        Whether the counts and depths are those of `flatten`, or upper bounds on them.
    nonscalar_muls, nonscalar_depth : int
        The products that have no constant operand, and the longest chain of them.

    Examples
    --------
    >>> stats = cc.trace(lambda x: 3 * x * x, x=()).stats()
    >>> stats.muls, stats.nonscalar_muls
    (2, 1)
    """

    by_kind: dict[str, int]
    depth: int
    mul_depth: int
    degree: int | float
    peak_live: int
    exact: bool
    nonscalar_muls: int = 0
    nonscalar_depth: int = 0

    @property
    def gates(self) -> int:
        return sum(self.by_kind.values())

    @property
    def adds(self) -> int:
        """Additions and subtractions."""
        return self.by_kind.get("add", 0) + self.by_kind.get("sub", 0)

    @property
    def muls(self) -> int:
        return self.by_kind.get("mul", 0)

    def __str__(self) -> str:
        bound = "" if self.exact else "≤ "
        if self.degree == math.inf:
            degree_text = "no bound"
        else:
            degree_text = (
                f"≤ {self.degree:,}" if self.degree < 2**64 else f"< 2^{int(self.degree).bit_length()}"
            )
        rows = [
            ("gates", f"{bound}{self.gates:,}"),
            *((f"  {kind}", f"{bound}{number:,}") for kind, number in self.by_kind.items()),
            ("depth", f"{bound}{self.depth:,}"),
            ("multiplicative depth", f"{bound}{self.mul_depth:,}"),
            ("non-scalar products", f"{bound}{self.nonscalar_muls:,}"),
            ("non-scalar depth", f"{bound}{self.nonscalar_depth:,}"),
            ("degree", degree_text),
            ("peak live values", f"{self.peak_live:,}"),
        ]
        width = max(len(figure) for _, figure in rows)
        return "\n".join(f"{name:<22}{figure:>{width}}" for name, figure in rows)


def stats(circuit: Circuit, exact: bool | None = None) -> Stats:
    circuit = settle(circuit, compares=False)
    with bulk_allocation():
        measured, counted = circuit, count(circuit)
        flat = is_scalar(circuit)
        if not flat and (counted.work <= _SMALL if exact is None else exact):
            require_size(circuit, LIMIT, "stats(exact=False) gives bounds by formula")
            outputs = scalarize(circuit, [picks(node) for node in circuit.inputs])
            measured = circuit.with_outputs(entry for output in outputs for entry in listed(output))
            counted, flat = count(measured), True
        nonscalar = without_scalings(measured)
        return Stats(
            by_kind=dict(sorted(counted.gates.items(), key=lambda item: (-item[1], item[0]))),
            depth=depth(measured),
            mul_depth=depth(measured, products_only=True),
            degree=degree(measured),
            peak_live=peak_live(circuit),
            exact=flat,
            nonscalar_muls=count(nonscalar).gates["mul"],
            nonscalar_depth=depth(nonscalar, products_only=True),
        )
