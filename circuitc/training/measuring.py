"""Evaluates a measurement on trained parameters. Results are flat, and always finite."""

from collections.abc import Iterable, Sequence

import numpy as np

from circuitc.backends.cpu.program import cached_program, evaluate_batch
from circuitc.backends.rings import Float64
from circuitc.evaluation.guards import guards_of
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import NumericalError
from circuitc.ir.passes.gradient import backpropagate
from circuitc.ir.verify import require_smooth
from circuitc.training.lanes import PART, Mode, from_groups, lane_count, to_groups
from circuitc.training.parameters import ParameterTree


def finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise NumericalError(
            "the measurement, or one of its derivatives, is NaN or infinite on the trained model"
        )
    return values


def measure(measurement: Circuit, parameters: Sequence[np.ndarray]) -> np.ndarray:
    guards_of(measurement).check(parameters)
    return finite(cached_program(measurement, Float64()).evaluate(parameters)[0].reshape(-1))


def measure_parts(
    measurement: Circuit,
    layout: ParameterTree,
    mode: Mode,
    parts: Iterable[np.ndarray],
    constant: np.ndarray | None = None,
) -> np.ndarray:
    """For each lane of each part, the orders from 1 up (or at degree 0 the value): [lane, order, entry].

    `constant` is the flat parameters of the plain training, which series share.
    """
    if mode.degree:
        require_smooth(measurement, "a sketch")
    facts = mode.parameter_facts
    program = cached_program(measurement, mode.ring, lane_count(), (facts,) * len(layout.slices))
    results = []
    for part in parts:
        if not mode.degree and (guards := guards_of(measurement)):
            guards.check([np.stack(lanes) for lanes in zip(*map(layout.split, part[:, 0].T))])
        inputs = [
            to_groups(facts, part[own], None if constant is None else constant[own]) for own in layout.slices
        ]
        results.append(from_groups(program.run(inputs, (PART // lane_count(),)), mode).T)
    values = finite(np.concatenate(results))
    return values[:, 0::2] + 1j * values[:, 1::2] if mode.is_complex else values


def measurement_gradients(
    measurement: Circuit, parameters: Sequence[np.ndarray], entries: range | None = None
) -> list[np.ndarray]:
    """For each parameter array, the gradient of each entry of the measurement (or of some) on axis 0."""
    (output,) = measurement.outputs
    seed = build.input_("adjoint", output.shape)
    circuit = Circuit([*measurement.inputs, seed], backpropagate([output], [seed], measurement.inputs)[1])
    entries = range(output.size) if entries is None else entries
    seeds = np.eye(len(entries), output.size, entries.start).reshape(len(entries), *output.shape)
    if len(entries) == 1:
        gradients = [
            array[None] for array in cached_program(circuit, Float64()).evaluate([*parameters, seeds[0, ...]])
        ]
    else:
        gradients = evaluate_batch(
            circuit, Float64(), [*parameters, seeds], [False] * len(parameters) + [True]
        )
    return [finite(gradient) for gradient in gradients]
