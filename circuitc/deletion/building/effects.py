"""Fills the parts of a sketch that come from a few reverse passes."""

from collections.abc import Callable, Sequence

import numpy as np

from circuitc.deletion.building.parts import PartMaker, single
from circuitc.deletion.influence.estimates import Effort, estimate, within_range
from circuitc.deletion.influence.exact import Run, record
from circuitc.deletion.influence.sampled import Sample
from circuitc.deletion.predicting.contents import projection_of
from circuitc.deletion.storing.container import Container, PartKey
from circuitc.deletion.storing.design import EFFECTS, PROBES, SCALES, SLOPES
from circuitc.deletion.storing.packing import rounded
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.training.direct import DirectPart


def fill_effects(
    container: Container, maker: PartMaker, seed: int, run: Run, compute: Callable[[list[PartKey]], None]
) -> None:
    """`compute` has the maker run some parts of probes. The direct part is worked out here."""
    design = container.design
    scales, probes, effects = (_missing(container, kind, seed) for kind in (SCALES, PROBES, EFFECTS))
    if not (scales or probes or effects):
        return
    passes = maker.passes(seed)
    record(passes, run)
    sample = Sample(DirectPart(passes), design.passes, design.width, design.seed, run)
    for key in scales:
        container.write(key, {"scales": sample.projection.scales})  # type: ignore[dict-item]
    maker.probes = sample.probes
    compute(probes)
    maker.probes = None
    if effects:
        parts = [container.tensor((PROBES, index), "slopes") for index in design.parts_of(PROBES, seed)]
        totals = sample.effects(np.concatenate(parts)[: design.passes].T, projection_of(container, seed))
        for key in effects:
            container.write(key, rounded(within_range(_block(totals, key, container))))


def fill_estimates(container: Container, maker: PartMaker, seed: int, run: Run) -> None:
    """The influences of a sketch with queries=, which all come from one estimate."""
    if missing := _missing(container, SLOPES, seed):
        found = estimate(
            maker.passes(seed), maker.layout, _joined(maker.family), Effort(container.design.passes), run
        )
        assert found is not None
        for key in missing:
            container.write(
                key,
                {"slopes": single(_block(found.slopes.T, key, container)), "error": np.array([found.error])},
            )


def _missing(container: Container, kind: str, seed: int) -> list[PartKey]:
    return [
        (kind, index) for index in container.design.parts_of(kind, seed) if not container.has((kind, index))
    ]


def _block(rows: np.ndarray, key: PartKey, container: Container) -> np.ndarray:
    """The rows that a part holds, and zeros where they run out."""
    (kind, index), design = key, container.design
    size, place = design.part_size(kind), index % len(design.parts_of(kind, 0))
    own = rows[place * size : (place + 1) * size]
    return own if len(own) == size else np.pad(own, ((0, size - len(own)), (0, 0)))


def _joined(family: Sequence[Circuit]) -> Circuit:
    if len(family) == 1:
        return family[0]
    outputs = [build.reshape(own.outputs[0], (own.outputs[0].size,)) for own in family]
    return Circuit(family[0].inputs, [build.concat(outputs, 0)], "queries")
