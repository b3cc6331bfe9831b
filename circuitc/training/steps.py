"""Generates the training loop from a per-example loss, an optimiser and a batch schedule."""

import itertools
from collections.abc import Sequence

import numpy as np

from circuitc.backends.kernels.lengths import Lengths
from circuitc.dsl.convert import to_ring
from circuitc.dsl.tensor import Tensor
from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.passes.batch import apply_batched
from circuitc.ir.passes.gradient import backpropagate
from circuitc.ir.passes.inline import inline
from circuitc.optim import Optimizer


def training_loop(
    loss: Circuit,
    optimizer: Optimizer,
    state: Sequence[Sequence[np.ndarray]],
    columns: Sequence[np.ndarray],
    schedule: tuple[np.ndarray, np.ndarray],
    unit_of_row: np.ndarray,
) -> Circuit:
    """A circuit from (parameters..., optimiser state..., downweights) to the last parameters and state.

    `loss` takes the parameters and then one row's columns. `state` holds, for each parameter, its
    optimiser state.
    """
    rows, shares = schedule
    count = len(state)
    shapes = [node.shape for node in loss.inputs[:count]] + [array.shape for own in state for array in own]
    initial = [build.input_(f"state{position}", shape) for position, shape in enumerate(shapes)]
    downweights = build.input_("downweights", (int(unit_of_row.max()) + 1,))
    tables = [build.table(column, control=column.dtype.kind == "i") for column in columns]
    coefficients = optimizer.coefficients(len(rows))

    # Gathered before the loop, so that a reverse pass need not carry a gradient for every unit.
    chosen = build.gather(downweights, build.table(unit_of_row[rows], control=True))
    weights = build.mul(build.table(shares), build.sub(build.full(1, chosen), chosen))

    def step(carries: list[Node], entries: list[Node]) -> tuple[list[Node], list[Node]]:
        batch, batch_weights, *numbers = entries
        parameters, old_state = carries[:count], iter(carries[count:])
        gradients = _batch_gradient(loss, parameters, tables, batch, batch_weights)
        current = dict(zip(coefficients, map(Tensor, numbers)))
        updates = [
            optimizer.update(
                Tensor(parameter),
                Tensor(gradient),
                tuple(map(Tensor, itertools.islice(old_state, len(own)))),
                current,
            )
            for parameter, gradient, own in zip(parameters, gradients, state)
        ]
        following = [new for new, _ in updates] + [value for _, own in updates for value in own]
        return [to_ring(value) for value in following], []

    sequences = [build.table(rows, control=True), weights, *map(build.table, coefficients.values())]
    final, _ = nested.scan(step, initial, sequences, len(rows), name="training_step")
    return Circuit([*initial, downweights], final, "training")


def _batch_gradient(
    loss: Circuit, parameters: list[Node], tables: list[Node], rows: Node, weights: Node
) -> list[Node]:
    """The gradient of Σ weight·loss over one batch."""

    def of_row(row: Node, weight: Node) -> list[Node]:
        value = loss.apply([*parameters, *(build.gather(table, row) for table in tables)])
        return backpropagate(value, [weight], parameters)[1]

    (size,) = rows.shape
    if size == 1:
        return of_row(build.reshape(rows, ()), build.reshape(weights, ()))
    if any(Lengths(inline(loss)).support.values()):
        # Rows of different lengths go one at a time, so that none pays for another's padding.
        def add_row(totals: list[Node], entry: list[Node]) -> tuple[list[Node], list[Node]]:
            return list(map(build.add, totals, of_row(*entry))), []

        zeros = [build.full(0, parameter) for parameter in parameters]
        return nested.scan(add_row, zeros, [rows, weights], size, name="example")[0]
    values = apply_batched(loss, [*parameters, *(build.gather(table, rows) for table in tables)], size)
    return backpropagate(values, [weights], parameters)[1]
