"""Many trainings side by side, one to a SIMD lane.

Trainings are computed and stored in *parts* of eight on every processor, so that neither the vector
width nor the number of threads changes what a seed means.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from circuitc.backends.cpu import packing
from circuitc.backends.cpu.packing import Packed
from circuitc.backends.cpu.program import lanes_for
from circuitc.backends.kernels.facts import UNIFORM, VARYING, ZERO, Facts
from circuitc.backends.rings import Float64, Ring, Series
from circuitc.backends.rings.complexes import Complexified

PART = 8


@dataclass(frozen=True)
class Mode:
    """What the lanes hold: whole trainings at degree 0, or else series along real or complex directions."""

    degree: int
    is_complex: bool = False

    @property
    def ring(self) -> Ring:
        if self.degree == 0:
            return Float64()
        return Series(self.degree, Complexified() if self.is_complex else Float64())

    @property
    def components(self) -> int:
        """The real numbers that one lane holds for one parameter."""
        return max(self.degree, 1) * (1 + self.is_complex)

    def facts(self, constant: int, *orders: int) -> Facts:
        """Facts of a series with a real constant term. Orders that are not given are zero."""
        padded = [*orders, *[ZERO] * (self.degree - len(orders))]
        return (
            constant,
            *[ZERO] * self.is_complex,
            *(fact for fact in padded for _ in range(1 + self.is_complex)),
        )

    @property
    def downweight_facts(self) -> Facts:
        return self.facts(ZERO, VARYING) if self.degree else (VARYING,)

    @property
    def parameter_facts(self) -> Facts:
        return self.facts(UNIFORM, *[VARYING] * self.degree) if self.degree else (VARYING,)


def lane_count() -> int:
    return lanes_for(Float64())


def to_groups(facts: Facts, varying: np.ndarray, constant: np.ndarray | None = None) -> Packed:
    """Pack [element, component, lane of the part] for the processor's own number of lanes."""
    lanes = lane_count()
    size, components, _ = varying.shape
    packed = packing.empty(Float64(), facts, size, lanes, (PART // lanes,))
    packed.varying[...] = np.moveaxis(varying.reshape(size, components, -1, lanes), 2, 0)
    if constant is not None:
        packed.uniform[...] = constant.reshape(-1, 1)
    return packed


def from_groups(outputs: Sequence[Packed], mode: Mode) -> np.ndarray:
    """The outputs, joined, as [element, component, lane of the part]."""
    sizes = [packed.varying.shape[1] for packed in outputs]
    result = np.empty((sum(sizes), mode.components, PART))
    stored = np.array(mode.parameter_facts) == VARYING
    for (facts, uniform, varying), target in zip(outputs, np.split(result, np.cumsum(sizes)[:-1])):
        own, lanes = np.array(facts)[stored], varying.shape[-1]
        target[:, own == ZERO] = 0
        target[:, own == UNIFORM] = uniform[0, int(facts[0] == UNIFORM and not stored[0]) :].swapaxes(0, 1)
        columns = slice(None) if (own == VARYING).all() else own == VARYING  # a slice copies much faster
        for group, values in enumerate(varying):
            target[:, columns, group * lanes : (group + 1) * lanes] = values
    return result


def constant_only(array: np.ndarray, facts: Facts) -> Packed:
    """A real array that every lane and group shares."""
    return Packed(facts, np.ascontiguousarray(array).reshape(1, -1, 1), np.empty((0, 0, 0)))
