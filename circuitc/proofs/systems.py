"""`cc.r1cs`."""

import itertools
import operator
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from circuitc.approximation.options import inputs_named
from circuitc.backends.files import atomic_write
from circuitc.backends.rings import PrimeField, Rationals
from circuitc.evaluation.arguments import Signature
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, LimitError, ShapeError, Source, TraceError
from circuitc.ir.lazy import cached_property
from circuitc.ir.measures.gates import count
from circuitc.ir.node import Node, bulk_allocation
from circuitc.proofs import files
from circuitc.proofs.linear import Linear
from circuitc.proofs.lowering import Range, Walk, with_few_ops
from circuitc.proofs.matrices import finish
from circuitc.proofs.options import field_of, integer_ranges, require_inside, require_provable
from circuitc.proofs.quantizing import FixedPoint
from circuitc.proofs.solving import Solver
from circuitc.proofs.witnesses import Layout, witness_circuit

MOST_SCALARS = 100_000_000


def r1cs(
    circuit: Circuit | FixedPoint,
    ring: PrimeField | None = None,
    public: str | Iterable[str] = (),
    *,
    ranges: Mapping[str, Any] | None = None,
) -> "System":
    """The rank-one constraints that hold just when the output wires are the circuit's outputs.

    Parameters
    ----------
    circuit : Circuit, or what `cc.fixed_point` gives
    ring : PrimeField, optional
        By default the scalar field of the curve BN254, which snarkjs calls bn128.
    public : str or list of str
        The inputs that a verifier sees. The other inputs are private, and every output is public.
    ranges : dict, optional
        A (low, high) of integers for some inputs, which the constraints enforce. Only values that come from
        such inputs can be compared or rounded. A fixed-point circuit brings its own.

    Returns
    -------
    System
        `len` counts its constraints, and `print` lists them by line.

    Examples
    --------
    >>> system = cc.r1cs(cc.trace(lambda x: x**3 + x + 5, x=()))
    >>> witness = system.witness(3)
    >>> len(system), witness.tolist(), system.is_satisfied(witness)
    (2, [1, 35, 3, 9], True)
    """
    if isinstance(circuit, FixedPoint):
        if ranges is not None:
            raise InputError("a fixed-point circuit has its ranges already")
        field = circuit.ring if ring is None else field_of(ring)
        circuit._require_room_in(field)
        return System(circuit.circuit, field, public, circuit._ranges, circuit)
    require_provable(circuit, "r1cs")
    field = field_of(ring)
    return System(circuit, field, public, integer_ranges(circuit, ranges or {}, field), None)


class System:
    """Wire 0 holds 1. Then come the outputs, the public inputs, the private inputs, and the rest."""

    def __init__(
        self,
        circuit: Circuit,
        ring: PrimeField,
        public: str | Iterable[str],
        ranges: Mapping[Node, Range],
        fixed: FixedPoint | None,
    ) -> None:
        self.circuit, self.ring, self._fixed = circuit, ring, fixed
        if (work := count(circuit).work) > MOST_SCALARS:
            raise LimitError(f"{circuit.name} has {work:,} scalar values, and cc.r1cs takes {MOST_SCALARS:,}")
        names = [public] if isinstance(public, str) else public
        shown = {node for name in names for node in inputs_named(circuit, name)}
        self._inputs = sorted(circuit.inputs, key=lambda node: node not in shown)
        private = [node for node in circuit.inputs if node not in shown]
        sizes = [sum(node.size for node in nodes) for nodes in (circuit.outputs, shown, private)]
        with bulk_allocation():
            # As further outputs, the nodes that have ranges can be found again after the rewriting.
            self._lowered = with_few_ops(circuit.with_outputs([*circuit.outputs, *ranges]), ring)
            self._ranges: dict[Node, Range] = {}
            for node, own in zip(self._lowered.outputs[len(circuit.outputs) :], ranges.values()):
                self._ranges[node] = own.met(self._ranges.get(node, own))
            self._constrain(sizes[0], 1 + sum(sizes))
        self._counts = files.WireCounts(1 + sum(sizes) + len(self._layout.origins), *sizes)
        self._signature = Signature(circuit, ring)

    def _constrain(self, outputs: int, reserved: int) -> None:
        walk, numbers = Walk(self.ring, reserved), itertools.count(1 + outputs)
        arguments = {
            node: walk.array([Linear({next(numbers): 1}, None) for _ in range(node.size)]).reshape(node.shape)
            for node in self._inputs
        }
        results = walk.run(self._lowered, [arguments[node] for node in self.circuit.inputs], self._ranges)
        values = [value for own in results[: len(self.circuit.outputs)] for value in walk.array(own).flat]
        lines = [self.circuit.line_of(node) for node in self.circuit.outputs for _ in range(node.size)]
        self._matrices, origins = finish(walk.gadgets, values, lines)
        self._layout = Layout(self.ring.modulus, dict(walk.gadgets.sites), walk.gadgets.widths, origins)

    def __len__(self) -> int:
        return len(self._matrices.row_labels)

    @property
    def wires(self) -> int:
        """The length of a witness."""
        return self._counts.total

    def _by_line(self) -> dict[Source | None, Counter[str]]:
        lines: dict[Source | None, Counter[str]] = {}
        for (line, kind), total in zip(
            self._matrices.labels, np.bincount(self._matrices.row_labels).tolist()
        ):
            lines.setdefault(line, Counter())[_PURPOSES.get(kind, kind)] += total
        return dict(sorted(lines.items(), key=lambda entry: entry[0] or ("", 0)))

    @property
    def counts(self) -> dict[str, int]:
        """The number of constraints for each line of your program, as "file:line"."""
        return {str(line or "unknown"): kinds.total() for line, kinds in self._by_line().items()}

    def __str__(self) -> str:
        rows = [repr(self)[1:-1]]
        for line, kinds in self._by_line().items():
            place = "unknown" if line is None else f"{Path(line.file).name}:{line.line}"
            purposes = ", ".join(f"{total:,} {kind}" for kind, total in kinds.most_common())
            rows.append(f"{kinds.total():>10,}  {place}  ({purposes})")
        return "\n".join(rows)

    def __repr__(self) -> str:
        total, outputs, public, private = self._counts
        return (
            f"<{self.circuit.name}: {len(self):,} constraints on {total:,} wires "
            f"(outputs {outputs:,}, public inputs {public:,}, private inputs {private:,})>"
        )

    @cached_property
    def _solver(self) -> Solver:
        first = len(self.circuit.outputs)
        whole, checked = witness_circuit(self._lowered, self._ranges, first, self._inputs, self._layout)
        return Solver(whole, checked, self.ring)

    @property
    def witness_circuit(self) -> Circuit:
        """An ordinary circuit over `ring`, from the inputs, as integers, to the vector of all the wires."""
        return self._solver.circuit

    def witness(self, /, *positional: Any, **keywords: Any) -> np.ndarray:
        """The residue on each wire. With a batch of arguments, a row for each point.

        The arguments are integers, or real numbers if the system is that of a fixed-point circuit.
        """
        return self._solver.residues(self._wires(positional, keywords))

    def witness_bytes(self, /, *positional: Any, **keywords: Any) -> bytes:
        """The content of the .wtns file for one point. It is quicker than `witness` and `write_witness`."""
        wires = self._wires(positional, keywords)
        if wires.ndim > 1:
            raise ShapeError(
                f"a .wtns file holds one witness, and these arguments are a batch of {len(wires)}"
            )
        return files.witness_bytes(wires, self.ring.modulus)

    def _wires(self, positional: Sequence[Any], keywords: Mapping[str, Any]) -> np.ndarray:
        if self._fixed is not None:
            positional, keywords = self._fixed.encode(*positional, **keywords), {}
        wires = self._solver(self._signature.bind(positional, keywords))
        if self._fixed is None and self._ranges:
            self._refuse_aliases(self._exact_signature.bind(positional, keywords))
        return wires

    @cached_property
    def _exact_signature(self) -> Signature:
        return Signature(self.circuit, Rationals())

    def _refuse_aliases(self, arguments: Sequence[np.ndarray]) -> None:
        """The field takes p + 3 for 3. Only a residue may stand for another integer that is in range."""
        for node, values in zip(self.circuit.inputs, arguments):
            if own := self._ranges.get(node):
                is_residue = (values >= 0) & (values < self.ring.modulus)
                require_inside(np.where(is_residue, own.low, values), own.low, own.high, own.name, own.line)

    def outputs(self, witness: Any) -> Any:
        """The circuit's outputs in a witness or a batch: residues, or for fixed point, real numbers."""
        wires = np.asarray(witness, self.ring.dtype)
        if wires.shape[-1:] != (self.wires,):
            raise ShapeError(f"a witness of this system has {self.wires} wires, not shape {wires.shape}")
        ends = np.cumsum([1, *(node.size for node in self.circuit.outputs)])
        results = [
            wires[..., start:stop].reshape(wires.shape[:-1] + node.shape)
            for node, start, stop in zip(self.circuit.outputs, ends, ends[1:])
        ]
        if self._fixed is not None:
            return self._fixed.decode(*results, ring=self.ring)
        return results[0] if len(results) == 1 else tuple(results)

    def _integers(self, witness: Any) -> list[int]:
        wires = np.asarray(witness, object)
        if wires.shape != (self.wires,):
            raise ShapeError(f"one witness of this system has {self.wires} wires, not shape {wires.shape}")
        try:
            return list(map(operator.index, wires.tolist()))
        except TypeError as error:
            raise TraceError(f"a witness holds integers: {error}") from None

    def is_satisfied(self, witness: Any) -> bool:
        """Whether wire 0 holds 1 and every constraint holds. Of a batch, whether that is so for all."""
        if np.ndim(wires := np.asarray(witness, object)) == 2:
            return all(map(self.is_satisfied, wires))
        integers = self._integers(wires)
        return integers[0] % self.ring.modulus == 1 and self._matrices.hold(np.array(integers, object))

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the constraints as a .r1cs file."""
        with atomic_write(path) as file:
            files.write_r1cs(file, self._matrices, self._counts)

    def write_witness(self, witness: Any, path: str | os.PathLike[str]) -> None:
        """Write one witness as a .wtns file. It holds the private inputs, so only its owner may read it."""
        integers = self._integers(witness)
        if min(integers) < 0 or max(integers) >= self.ring.modulus:
            raise InputError("a witness holds residues, from 0 to the modulus less 1")
        with atomic_write(path, mode=0o600) as file:
            file.write(files.witness_bytes(integers, self.ring.modulus))


# What the listing calls each kind of constraint.
_PURPOSES = {
    **dict.fromkeys(["bit", "lowest bit", "sign"], "bits"),
    **dict.fromkeys(["range bit", "lowest range bit", "top range bit", "fixed value"], "range"),
    **dict.fromkeys(["one at zero", "zero elsewhere"], "zero test"),
}
