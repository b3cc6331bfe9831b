"""Polynomial identity testing, by the Schwartz–Zippel lemma."""

import math
import random
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from circuitc.backends.interpreter import interpret
from circuitc.backends.rings.base import ALL_GATES
from circuitc.backends.rings.fields import PrimeField
from circuitc.ir.build import Number
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, LimitError, ShapeError, UnsupportedError, located
from circuitc.ir.measures.degree import degree
from circuitc.ir.passes.by_order import settle

# The prime has this many more bits than the degree, so one point is seldom fooled.
_MARGIN_BITS = 127


@dataclass(frozen=True)
class Equivalence:
    """True if no difference was found. Either answer is about polynomials modulo `modulus`."""

    equal: bool
    error_probability: float  # at most the chance that different polynomials would have passed
    modulus: int
    trials: int
    counterexample: dict[str, Any] | None = None  # integers for each input, at which `output` differs
    output: int | None = None

    def __bool__(self) -> bool:
        return self.equal

    def __str__(self) -> str:
        if self.equal:
            return f"equivalent, with an error probability of at most {self.error_probability:.1e}"
        return f"not equivalent: output {self.output} differs at {self.counterexample}"


class _FieldWithFloats(PrimeField):
    """Takes a float for the fraction that it is exactly, so 0.5 is 1/2, and 0.1 is not 1/10."""

    def constant(self, value: Number) -> np.ndarray:
        return super().constant(
            Fraction(value) if isinstance(value, float) and math.isfinite(value) else value
        )

    def constants(self, numbers: np.ndarray) -> np.ndarray:
        elements = [self.constant(number).item() for number in numbers.ravel().tolist()]
        return np.array(elements, object).reshape(numbers.shape)


def equivalent(
    first: Circuit, second: Circuit, *, error: float = 1e-30, seed: int | None = None
) -> Equivalence:
    """Whether two circuits compute the same polynomials, tested at random points of a random prime field.

    Inputs are matched by name if both have the same names, and by position otherwise.
    Enough points are tried to bring the error probability down to `error`.

    Parameters
    ----------
    first, second : Circuit
    error : float
    seed : int, optional

    Returns
    -------
    Equivalence
        It is true if no difference was found, and else holds a point at which they differ.

    Examples
    --------
    >>> square = cc.trace(lambda x: (x + 1) ** 2, x=())
    >>> bool(cc.equivalent(square, cc.trace(lambda x: x * x + 2 * x + 1, x=())))
    True
    """
    if not 0 < error < 1:
        raise InputError(f"error is a probability between 0 and 1, not {error}")
    if set(first.input_names) == set(second.input_names):
        by_name = dict(zip(second.input_names, second.inputs))
        inputs = [by_name[name] for name in first.input_names]
        second = Circuit(inputs, second.outputs, second.name).with_lines_of(second)
    _require_alike(first, second)
    first, second = settle(first, compares=False), settle(second, compares=False)
    bound = max(_degree(first), _degree(second), 1)
    rng = random.Random(seed)
    ring = _FieldWithFloats(_random_prime(bound.bit_length() + _MARGIN_BITS, rng))

    def differs(size: int) -> Equivalence | None:
        point = [
            np.array([rng.randrange(size) for _ in range(node.size)], object).reshape(node.shape)
            for node in first.inputs
        ]
        for output, values in enumerate(zip(interpret(first, ring, point), interpret(second, ring, point))):
            if not np.array_equal(*values):
                named = {name: values.tolist() for name, values in zip(first.input_names, point)}
                return Equivalence(False, 0.0, ring.modulus, trials, named, output)
        return None

    trials, chance = 0, Fraction(1)
    while chance > error:
        trials, chance = trials + 1, chance * Fraction(bound, ring.modulus)
        if (found := differs(ring.modulus)) is not None:
            small = differs(100)  # easier to follow
            return found if small is None else small
    return Equivalence(True, math.nextafter(float(chance), 1), ring.modulus, trials)


def _require_alike(first: Circuit, second: Circuit) -> None:
    for side in ("inputs", "outputs"):
        shapes = [[node.shape for node in getattr(circuit, side)] for circuit in (first, second)]
        if shapes[0] != shapes[1]:
            raise ShapeError(f"the circuits have {side} of different shapes: {shapes[0]} and {shapes[1]}")
    for node in (*first.inputs, *second.inputs):
        if node.control:
            raise UnsupportedError(
                f"{node.attrs.name!r} is an index, so the circuit is not one polynomial; "
                "fix its value with cc.call in a new trace"
            )


def _degree(circuit: Circuit) -> int:
    bound = degree(circuit)
    gates = [node for node in circuit.walk() if node.op in ALL_GATES]
    # The reciprocal of a constant is a constant of the field, and leaves the degree finite.
    for node in sorted(gates, key=lambda gate: gate.op in ("reciprocal", "div")):
        if node.op not in ("reciprocal", "div") or bound == math.inf:
            message = f"equivalent compares polynomials, and {node.op} is not one; see cc.polynomialize"
            raise UnsupportedError(located(circuit.line_of(node), message))
    if not isinstance(bound, int):
        raise LimitError(
            f"the degree of {circuit.name} may pass 2^4096, the limit; compare its parts instead"
        )
    return bound


def _random_prime(bits: int, rng: random.Random) -> int:
    """A random prime, since a fixed one could not tell its own multiples from zero."""
    from flint import fmpz

    while not fmpz(candidate := rng.getrandbits(bits) | 1 << bits | 1).is_probable_prime():
        pass
    return candidate
