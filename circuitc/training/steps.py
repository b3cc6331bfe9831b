"""Generates the training loop from a loss, the optimisers and a batch schedule."""

import itertools
from collections.abc import Sequence

import numpy as np

from circuitc.backends.tiers import skips_padding
from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.passes.batch import apply_batched
from circuitc.ir.passes.composite import without_stops
from circuitc.ir.passes.gradient import backpropagate
from circuitc.training.batches import Schedule
from circuitc.training.losses import Loss
from circuitc.training.updates import Updates


def training_loop(
    loss: Loss,
    updates: Updates,
    state: Sequence[Sequence[np.ndarray]],
    columns: Sequence[np.ndarray],
    schedule: Schedule,
    unit_of_row: np.ndarray,
) -> Circuit:
    """A circuit from (parameters..., optimiser state..., downweights) to the last parameters and state.

    `state` holds, for each parameter, its optimiser state.
    """
    rows, count = schedule.rows, loss.count
    shapes = [node.shape for node in loss.circuit.inputs[:count]] + [a.shape for own in state for a in own]
    initial = [build.input_(f"state{position}", shape) for position, shape in enumerate(shapes)]
    downweights = build.input_("downweights", (int(unit_of_row.max()) + 1,))
    tables = [build.table(column, control=column.dtype.kind == "i") for column in columns]
    coefficients = updates.coefficients(len(rows))

    # Gathered before the loop, so that a reverse pass need not carry a gradient for every unit.
    chosen = build.gather(downweights, build.table(unit_of_row[rows], control=True))
    kept = build.sub(build.full(1, chosen), chosen)
    per_row = {
        "rows": build.table(rows, control=True),
        "shares": build.mul(build.table(schedule.shares), kept),
    }
    if loss.reads_weights:
        per_row["weights"] = build.mul(build.table(1.0 * (schedule.shares > 0)), kept)
    if loss.reads_keys:
        per_row["keys"] = build.table(schedule.keys(), control=True)

    def step(carries: list[Node], entries: list[Node]) -> tuple[list[Node], list[Node]]:
        parameters, old_state = carries[:count], iter(carries[count:])
        batch = dict(zip(per_row, entries))
        statistics, gradients = _batch_gradient(loss, parameters, updates.moved, tables, batch)
        following = updates.step(
            parameters,
            gradients,
            [list(itertools.islice(old_state, len(own))) for own in state],
            dict(zip(coefficients, entries[len(per_row) :])),
        )
        for position, value in zip(loss.updated, statistics):
            following[position] = value
        return following, []

    sequences = [*per_row.values(), *map(build.table, coefficients.values())]
    final, _ = nested.scan(step, initial, sequences, len(rows), name="training_step")
    # A stop shapes the step that is taken. What a deletion does to that step passes through it all the same.
    return without_stops(Circuit([*initial, downweights], final, "training"))


def _batch_gradient(
    loss: Loss, parameters: list[Node], moved: list[int], tables: list[Node], batch: dict[str, Node]
) -> tuple[list[Node], list[Node]]:
    """The next running statistics, and the gradient of Σ share·loss by the parameters that are `moved`."""
    wrt = [parameters[position] for position in moved]

    def arguments(own: dict[str, Node]) -> list[Node]:
        # What the loss does not read is left out of the loop, and anything of the right type stands in.
        weights, keys = own.get("weights", own["shares"]), own.get("keys", own["rows"])
        return [*parameters, weights, keys, *(build.gather(table, own["rows"]) for table in tables)]

    def gradient_of(own: dict[str, Node]) -> tuple[list[Node], list[Node]]:
        value, *statistics = loss.circuit.apply(arguments(own))
        return statistics, backpropagate([value], [own["shares"]], wrt)[1]

    (size,) = batch["rows"].shape
    if loss.batched:
        return gradient_of(batch)
    if size == 1:
        return gradient_of({name: build.reshape(node, ()) for name, node in batch.items()})
    if skips_padding(loss.circuit):
        # Rows of different lengths go one at a time, so that none pays for another's padding.
        def add_row(totals: list[Node], entry: list[Node]) -> tuple[list[Node], list[Node]]:
            return list(map(build.add, totals, gradient_of(dict(zip(batch, entry)))[1])), []

        zeros = [build.full(0, parameter) for parameter in wrt]
        return [], nested.scan(add_row, zeros, list(batch.values()), size, name="example")[0]
    return [], backpropagate(apply_batched(loss.circuit, arguments(batch), size), [batch["shares"]], wrt)[1]
