"""A user's loss, traced once for each shape of batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from circuitc.backends.interpreter import interpret
from circuitc.backends.rings import Float64
from circuitc.dsl.convert import to_ring
from circuitc.dsl.foreign import explain_foreign_errors
from circuitc.dsl.randomness import warn_of_random_draws
from circuitc.dsl.step import Step, during
from circuitc.dsl.tensor import Tensor
from circuitc.dsl.tracing import tensors_like
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import ShapeError, TraceError
from circuitc.ir.lazy import cached_property
from circuitc.ir.node import Node
from circuitc.ir.ops import Shape, Type
from circuitc.ir.passes.gradient import backpropagate
from circuitc.ir.passes.prune import prune
from circuitc.ir.verify import require_closed
from circuitc.training.custom import CustomGradient, gradient_with, resolved
from circuitc.training.parameters import ParameterTree


class Terms(NamedTuple):
    """What a loss gives: a number for each row or token, and perhaps a mask of those that count."""

    values: Any
    counted: Any = None
    custom: Sequence[CustomGradient] = ()


@dataclass(frozen=True)
class Loss:
    """`circuit` takes the parameters, the weights and keys of a `Step`, and a batch's columns.

    It gives the loss's terms, and then the value that it leaves in each parameter of `updated`. A `batched`
    one takes a whole batch, and gives a term for each row, or for each token of each row.
    """

    circuit: Circuit
    count: int  # of the parameters
    updated: tuple[int, ...]
    batched: bool
    counted: Circuit | None  # from the columns to the mask of the terms that count
    custom: Circuit | None  # from the inputs and the terms' adjoint to the gradient, if it is not the usual
    drawn: tuple[Shape, ...]

    @property
    def shape(self) -> Shape:
        return self.circuit.outputs[0].shape

    @property
    def has_tokens(self) -> bool:
        return len(self.shape) > 1

    @cached_property
    def reads_weights(self) -> bool:
        return self.circuit.inputs[self.count] in self.circuit.nodes

    @cached_property
    def reads_keys(self) -> bool:
        return self.circuit.inputs[self.count + 1] in self.circuit.nodes

    @property
    def identity(self) -> list[Circuit]:
        """What a sketch recognises the loss by. The inputs of a `Step` count only where they are read."""
        inputs = self.circuit.inputs
        if not (self.reads_weights or self.reads_keys):
            inputs = inputs[: self.count] + inputs[self.count + 2 :]
        return [Circuit(inputs, self.circuit.outputs), *filter(None, [self.custom])]

    def gradient(
        self, arguments: Sequence[Node], shares: Node, positions: Sequence[int]
    ) -> tuple[list[Node], list[Node]]:
        """The `updated` values, and the gradient of Σ share·term by the parameters at `positions`."""
        terms, *updated = self.circuit.apply(arguments)
        if self.custom:
            gradients = self.custom.apply([*arguments, shares])
            return updated, [gradients[position] for position in positions]
        return updated, backpropagate([terms], [shares], [arguments[position] for position in positions])[1]

    def mask(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """Which terms of this batch count."""
        if self.counted is None:
            return np.ones(self.shape, bool)
        return interpret(self.counted, Float64(), columns)[0] != 0


def trace_loss(
    loss: Callable[[Any, Any], Any],
    skeleton: Any,
    layout: ParameterTree,
    columns: Sequence[Type],
    rows: int | None,
    full: Loss | None = None,
) -> Loss:
    """`loss` is that of a batch of `rows`, or of one example. It gets the columns in `skeleton`'s structure.

    A short batch takes its random masks from those of a `full` one.
    """
    shape = () if rows is None else (rows,)
    keys = build.input_("keys", full.shape[:1] if full else shape, control=True)
    step = Step(layout.inputs(), build.input_("weights", shape), keys, full_shapes=full.drawn if full else ())
    example = [build.input_(f"column{position}", *own) for position, own in enumerate(columns)]
    with during(step), warn_of_random_draws(loss), explain_foreign_errors():
        result = loss(layout.traced(map(Tensor, step.parameters)), tensors_like(skeleton, example))
        terms = result if isinstance(result, Terms) else Terms(result)
        values = to_ring(terms.values)
        _require_shape(values.shape, shape)
        counted = None if terms.counted is None else _counted(terms, values.shape, example)
        if counted:
            (keep,) = counted.outputs
            values = build.mask(values, keep) if keep.control else build.mul(values, keep)
        inputs = [*step.parameters, step.weights, step.keys, *example]
        circuit = Circuit(inputs, resolved([values, *step.updates.values()], terms.custom), "loss")
        custom = None
        if terms.custom:
            seed = build.input_("shares", values.shape)
            custom = Circuit([*inputs, seed], gradient_with(terms.custom, values, seed, step.parameters))
    require_closed(circuit)
    updated = tuple(map(step.parameters.index, step.updates))
    return Loss(circuit, len(step.parameters), updated, bool(shape), counted, custom, tuple(step.drawn))


def _require_shape(found: Shape, rows: Shape) -> None:
    if found and not rows:
        raise ShapeError(f"the loss of one example must be a scalar, not of shape {found}; sum it")
    if found[:1] != rows or len(found) > 2:
        advice = (
            "reduce the other axes, and let no collator drop rows"
            if found
            else 'do not average it (in PyTorch, reduction="none")'
        )
        raise ShapeError(
            f"the loss of a batch must have shape {rows}, one number for each example, so that each can be "
            f"deleted, or one more axis for its tokens; it has shape {found}, so {advice}"
        )


def _counted(terms: Terms, shape: Shape, example: Sequence[Node]) -> Circuit:
    if terms.counted.shape != shape or len(shape) != 2:
        raise ShapeError(
            f"a loss and its mask are both [row, token], not of shapes {shape} and {terms.counted.shape}"
        )
    circuit = prune(Circuit(example, resolved([(terms.counted != 0).node], terms.custom), "counted"))
    if any(node.op == "input" and node not in example for node in circuit.nodes):
        raise TraceError("the mask of the tokens that count must depend on the batch alone, not on the model")
    return circuit
