"""Runs a witness circuit in native code, and refuses the arguments that have no witness."""

import itertools
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from circuitc.backends.interpreter import interpret
from circuitc.backends.rings import PrimeField
from circuitc.backends.rings.packed import PackedField
from circuitc.compiler import compile
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import NumericalError
from circuitc.ir.measures.gates import count
from circuitc.proofs.lowering import Range
from circuitc.proofs.options import require_inside

_LONGEST_TAPE = 200_000  # a tape moves each wire once, where loops copy it out of every body


class Solver:
    """The outputs of `whole` are the wires, and then a value for each of the ranges."""

    def __init__(self, whole: Circuit, ranges: Sequence[Range], field: PrimeField) -> None:
        self.circuit, self._field = whole.with_outputs(whole.outputs[:1]), field
        self._ranges, outputs = ranges, list(whole.outputs)
        if field.dtype == object:
            field = PackedField(field.modulus)
            outputs = [build.scale(Fraction(1, field.radix), node) for node in outputs]
        whole = whole.with_outputs(outputs)
        self._run = compile(whole, field, tier="tape" if count(whole).work <= _LONGEST_TAPE else None)

    def __call__(self, arguments: Sequence[np.ndarray]) -> np.ndarray:
        """The wires. In a field above 2⁶⁴ each comes as its little-endian bytes."""
        try:
            results = self._run(*arguments)
        except NumericalError:
            self._name_the_line(arguments)
            raise
        if not self._ranges:
            return results
        prime, half = self._field.modulus, self._field.modulus // 2
        for values, own in zip(results[1:], self._ranges):
            middle = (own.low + own.high) // 2
            nearest = (self.residues(values).astype(object) - middle + half) % prime - half + middle
            require_inside(nearest, own.low, own.high, own.name, own.line)
        return results[0]

    def residues(self, values: np.ndarray) -> np.ndarray:
        """Integers, for what a call gives."""
        if self._field.dtype != object:
            return values
        orders = itertools.repeat("little")
        integers = map(int.from_bytes, values.ravel().tolist(), orders)  # type: ignore[arg-type]
        return np.fromiter(integers, object, values.size).reshape(values.shape)

    def _name_the_line(self, arguments: Sequence[np.ndarray]) -> None:
        """Native code knows only that it failed. The interpreter says where."""
        batched = [array.ndim > len(node.shape) for array, node in zip(arguments, self.circuit.inputs)]
        for point in range(len(arguments[batched.index(True)]) if any(batched) else 1):
            own = [array[point, ...] if varies else array for array, varies in zip(arguments, batched)]
            interpret(self._run.circuit, self._field, own)
