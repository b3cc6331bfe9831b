"""A user's loss, traced once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from circuitc.dsl.convert import to_ring
from circuitc.dsl.foreign import explain_foreign_errors
from circuitc.dsl.randomness import warn_of_random_draws
from circuitc.dsl.step import Step, during
from circuitc.dsl.tensor import Tensor
from circuitc.dsl.tracing import tensors_like
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import ShapeError
from circuitc.ir.verify import require_closed
from circuitc.training.parameters import ParameterTree


@dataclass(frozen=True)
class Loss:
    """`circuit` takes the parameters, the weights and keys of a `Step`, and the data's columns.

    It gives the loss, and then the next value of each parameter in `updated`. A `batched` one takes a whole
    batch, and gives a loss for each row.
    """

    circuit: Circuit
    count: int  # of the parameters
    updated: tuple[int, ...]
    batched: bool

    @property
    def reads_weights(self) -> bool:
        return self.circuit.inputs[self.count] in self.circuit.nodes

    @property
    def reads_keys(self) -> bool:
        return self.circuit.inputs[self.count + 1] in self.circuit.nodes

    @property
    def identity(self) -> Circuit:
        """What a sketch recognises the loss by. The inputs of a `Step` count only where they are read."""
        inputs = self.circuit.inputs
        if not (self.reads_weights or self.reads_keys):
            inputs = inputs[: self.count] + inputs[self.count + 2 :]
        return Circuit(inputs, self.circuit.outputs)


def trace_loss(
    loss: Callable[[Any, Any], Any],
    layout: ParameterTree,
    data: Any,
    columns: Sequence[np.ndarray],
    batch_size: int | None,
) -> Loss:
    """Without a `batch_size`, `loss` is that of one example."""
    rows = () if batch_size is None else (batch_size,)
    step = Step(layout.inputs(), build.input_("weights", rows), build.input_("keys", rows, control=True))
    example = [
        build.input_(f"column{position}", rows + column.shape[1:], column.dtype.kind == "i")
        for position, column in enumerate(columns)
    ]
    with during(step), warn_of_random_draws(loss), explain_foreign_errors():
        value = to_ring(loss(layout.traced(map(Tensor, step.parameters)), tensors_like(data, example)))
    if value.shape != rows and batch_size is None:
        raise ShapeError(f"the loss of one example must be a scalar, not of shape {value.shape}; sum it")
    if value.shape != rows:
        advice = (
            "reduce the other axes" if value.shape else 'do not average it (in PyTorch, reduction="none")'
        )
        raise ShapeError(
            f"the loss of a batch must have shape {rows}, one number for each example, so that each can be "
            f"deleted; it has shape {value.shape}, so {advice}"
        )
    inputs = [*step.parameters, step.weights, step.keys, *example]
    circuit = Circuit(inputs, [value, *step.updates.values()], "loss")
    require_closed(circuit)
    return Loss(circuit, len(step.parameters), tuple(map(step.parameters.index, step.updates)), bool(rows))
