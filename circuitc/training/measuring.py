"""Evaluates a measurement on trained parameters. Results are flat, and always finite."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from circuitc.backends.lanes import PART, Bundle, Lanes, Mode, joined
from circuitc.backends.memory import cache_while_small
from circuitc.backends.stages import has_stages
from circuitc.backends.status import advance
from circuitc.backends.tiers import make_lanes
from circuitc.evaluation.guards import guards_of
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import NumericalError
from circuitc.ir.passes.batch import apply_batched
from circuitc.ir.passes.gradient import backpropagate
from circuitc.ir.passes.packing import bounds_of
from circuitc.ir.passes.residuals import share_residuals
from circuitc.ir.traverse import dependents
from circuitc.training.parameters import ParameterTree
from circuitc.training.queries import Measured

_BATCH_BYTES = 2**22  # parts are measured together up to this size, which stays in the cache
_FEWEST_STACKED = 32  # queries, to repay compiling a model for stacks of them
_STACKED_ENTRIES = 2**26  # in all the values that a stack's gradients pass from stage to stage
_GRADIENT_BYTES, _GRADIENTS = 2**26, 64  # the most that are worked out at a time


def finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise NumericalError(
            "the measurement, or one of its derivatives, is NaN or infinite on the trained model"
        )
    return values


def lanes_of(
    measurement: Circuit, mode: Mode, dtype: str, part: Circuit | None = None, pulled: bool = False
) -> Lanes:
    """What runs a measurement, or a `part` of it, or with `pulled` their pullback."""
    compiled = measurement.compiled if isinstance(measurement, Measured) else {}
    key, circuit = (mode, dtype, part is None, pulled), part or measurement
    if key not in compiled:
        circuit = _pullback(circuit, len(measurement.inputs)) if pulled else circuit
        compiled[key] = make_lanes(circuit, mode, dtype, getattr(measurement, "tier", None))
    return compiled[key]


def _run(
    measurement: Circuit, mode: Mode, dtype: str, parameters: Sequence[Bundle], grid: tuple[int, int]
) -> np.ndarray:
    """As `joined` gives it. A large model's queries run one by one, so that its layers share their code."""
    if isinstance(measurement, Measured) and measurement.one and has_stages(measurement.one):
        lanes, rows = lanes_of(measurement, mode, dtype, measurement.one), range(measurement.outputs[0].size)
        outputs = [lanes.run([*parameters, *map(Bundle, measurement.example(row))])[0] for row in rows]
        return joined(outputs, [1] * len(rows), mode, grid)
    return joined(
        lanes_of(measurement, mode, dtype).run(parameters), [measurement.outputs[0].size], mode, grid
    )


def measure(measurement: Circuit, parameters: Sequence[np.ndarray]) -> np.ndarray:
    guards_of(measurement).check(parameters)
    bundles = [Bundle(np.asarray(array)) for array in parameters]
    return finite(_run(measurement, Mode(0), parameters[0].dtype.name, bundles, (1, 1)).reshape(-1))


def measure_parts(
    measurement: Circuit,
    layout: ParameterTree,
    mode: Mode,
    parts: Iterable[np.ndarray],
    constant: np.ndarray | None = None,
    differences: bool = False,
) -> np.ndarray:
    """For each lane of each part, the orders from 1 up (or at degree 0 the value): [lane, order, entry].

    `constant` is the flat parameters of the plain training. Series share it. At degree 0 the parts may hold
    `differences` from it.
    """
    constant = constant if mode.degree or differences else None
    guards = guards_of(measurement)
    shared = [None if constant is None else constant[own] for own in layout.slices]
    together = max(_BATCH_BYTES // (8 * layout.size * mode.components * PART), 1)
    results, waiting = [], iter(parts)
    while batch := list(itertools.islice(waiting, together)):
        stacked = np.stack(batch) if len(batch) > 1 else batch[0][None]
        if guards and not mode.degree:
            models = stacked.transpose(0, 3, 1, 2).reshape(-1, layout.size) + (
                0 if constant is None else constant
            )
            guards.check([np.stack(arrays) for arrays in zip(*map(layout.split, models))])
        bundles = [Bundle(common, stacked[:, own]) for common, own in zip(shared, layout.slices)]
        results += [
            part.T for part in _run(measurement, mode, layout.dtype, bundles, (len(batch), stacked.shape[3]))
        ]
    values = finite(np.concatenate(results))
    return values[:, 0::2] + 1j * values[:, 1::2] if mode.is_complex else values


def measurement_gradients(
    measurement: Circuit, parameters: Sequence[np.ndarray], entries: range | None = None
) -> list[np.ndarray]:
    """For each parameter array, the gradient of each entry of the measurement (or of some) on axis 0."""
    (output,) = measurement.outputs
    entries = range(output.size) if entries is None else entries
    if isinstance(measurement, Measured) and measurement.one and entries:
        dtype, compiled = parameters[0].dtype.name, measurement.compiled
        if len(entries) >= _FEWEST_STACKED:
            if (key := ("stacked", dtype)) not in compiled:
                circuit = _stacked(measurement.one, len(parameters))
                compiled[key] = circuit and make_lanes(circuit, Mode(0), dtype, measurement.tier)
            if compiled[key]:
                return _in_stacks(compiled[key], parameters, measurement.columns, entries)
        lanes = lanes_of(measurement, Mode(0), dtype, measurement.one, pulled=True)
        gradients = [np.empty((len(entries), *own.shape), own.dtype) for own in parameters]
        for place, row in enumerate(entries):
            for target, own in zip(
                gradients, for_each_row(lanes, [*parameters, *measurement.example(row)], [np.ones(1)])
            ):
                target[place] = finite(own[0])
        return gradients
    seeds = np.eye(len(entries), output.size, entries.start).reshape(len(entries), *output.shape)
    return pulled_back(measurement, parameters, seeds)


def _stacked(one: Circuit, count: int) -> Circuit | None:
    """The gradients of a few short examples at once, which share each reading of a large model's weights."""
    if not has_stages(one) or bounds_of(one):
        return None
    pullback, example = _pullback(one, count), one.inputs[count:]
    size = min(_STACKED_ENTRIES // sum(node.size for node in dependents(pullback.nodes, example)), PART)
    if size < 2:
        return None
    stacks = (build.input_(own.attrs.name, (size, *own.shape), own.control) for own in example)
    inputs = [*one.inputs[:count], *stacks]
    return Circuit(inputs, apply_batched(pullback, [*inputs, build.full(1, pullback.inputs[-1])], size))


def _in_stacks(
    lanes: Lanes, parameters: Sequence[np.ndarray], columns: Sequence[np.ndarray], entries: range
) -> list[np.ndarray]:
    """The last stack is filled with the first examples."""
    size = lanes.circuit.inputs[-1].shape[0]
    stacks = [
        results_of(lanes, [*parameters, *(own[rows] for own in columns)])
        for rows in np.resize(entries, (math.ceil(len(entries) / size), size))
    ]
    return [finite(np.concatenate(own)[: len(entries)]) for own in zip(*stacks)]


def gradient_vectors(
    measurement: Circuit, parameters: Sequence[np.ndarray], entries: range, status: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Some entries' gradients as float32 rows, each divided by its largest number; and those numbers."""
    vectors = np.empty((len(entries), sum(own.size for own in parameters)), np.float32)
    sizes, together = (
        np.empty(len(entries)),
        min(max(_GRADIENT_BYTES // (8 * vectors.shape[1]), 1), _GRADIENTS),
    )
    for start in range(0, len(entries), together):
        some, rows = entries[start : start + together], slice(start, start + together)
        block = np.hstack(
            [own.reshape(len(some), -1) for own in measurement_gradients(measurement, parameters, some)]
        )
        sizes[rows] = np.abs(block).max(axis=1)
        vectors[rows] = block / np.where(sizes[rows] > 0, sizes[rows], 1)[:, None]
        advance(status, len(some))
    return vectors, sizes


def linear_measurement(layout: ParameterTree, vectors: np.ndarray) -> Circuit:
    """The measurement whose entries have these gradients."""
    inputs = layout.inputs()
    joined = build.concat([build.reshape(own, (own.size,)) for own in inputs], 0)
    return Circuit(inputs, [build.contract(build.table(vectors), joined, "kp", "p", "k")], "probes")


def pulled_back(
    measurement: Circuit, parameters: Sequence[np.ndarray], seeds: np.ndarray
) -> list[np.ndarray]:
    """For each parameter array, the gradient of Σ seed·measurement for each row of the seeds."""
    lanes = lanes_of(measurement, Mode(0), parameters[0].dtype.name, pulled=True)
    return [finite(gradient) for gradient in for_each_row(lanes, parameters, [seeds])]


@cache_while_small()
def _pullback(measurement: Circuit, count: int) -> Circuit:
    """From the inputs and an adjoint of the measurement to the adjoints of the first `count` inputs."""
    seed = build.input_("adjoint", measurement.outputs[0].shape)
    _, adjoints = backpropagate(measurement.outputs, [seed], measurement.inputs[:count])
    pullback = Circuit([*measurement.inputs, seed], adjoints)
    return share_residuals(pullback) if has_stages(pullback) else pullback


def in_lanes(lanes: Lanes, arrays: Sequence[np.ndarray]) -> list[Bundle]:
    """The rows of each array as the lanes of a bundle. Spare lanes repeat the last row."""
    count = len(arrays[0])
    width = lanes.filled(count)
    padded = np.minimum(np.arange(width), count - 1) if width > count else slice(None)
    rows = [array[padded].reshape(width, -1) for array in arrays]
    if lanes.passes(width) == width:  # one at a time, so each is a part of its own, and is not copied
        return [Bundle(None, own[:, :, None, None]) for own in rows]
    return [Bundle(None, own.T[None, :, None]) for own in rows]


def results_of(lanes: Lanes, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    outputs = lanes.run(list(map(Bundle, arrays)))
    return [lanes.elements(own, node.shape) for own, node in zip(outputs, lanes.circuit.outputs)]


def for_each_row(lanes: Lanes, shared: Sequence[np.ndarray], rows: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The outputs for each row of the last inputs, stacked."""
    outputs = lanes.run([*(Bundle(np.asarray(array)) for array in shared), *in_lanes(lanes, rows)])
    return rows_of(lanes, outputs, len(rows[0]))


def rows_of(lanes: Lanes, outputs: Sequence[Bundle], count: int, first: int = 0) -> list[np.ndarray]:
    """The inverse of `in_lanes`, for the outputs of a run from the `first` on."""
    return [
        np.broadcast_to(lanes.elements(output, node.shape), (lanes.filled(count), *node.shape))[:count]
        for output, node in zip(outputs[first:], lanes.circuit.outputs[first:])
    ]
