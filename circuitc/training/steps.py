"""Generates the step that takes in one batch, from a loss and the optimisers."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from circuitc.backends.stages import has_stages
from circuitc.backends.tiers import skips_padding
from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.lazy import cached_property
from circuitc.ir.node import Node
from circuitc.ir.passes.batch import apply_batched
from circuitc.ir.passes.composite import without_stops
from circuitc.ir.passes.gradient import backpropagate
from circuitc.ir.passes.residuals import share_residuals
from circuitc.ir.traverse import rewrite
from circuitc.training.losses import Loss
from circuitc.training.sources import Source
from circuitc.training.updates import Updates

_SMALLEST_FROZEN = 1024  # entries; a smaller table stays a constant of the step


@dataclass(frozen=True, eq=False)
class Step:
    """`circuit` maps (state..., downweights..., the batch's arguments..., resident...) to the next state.

    The state is the parameters, the optimisers' state, and then any gradients that wait for a step. There
    are downweights for the rows, and then for their tokens if the loss has any. The batch's arguments are
    the rows' shares, the optimisers' coefficients, and what the source fetches.
    """

    circuit: Circuit
    downweights: int
    resident: Sequence[np.ndarray]

    @property
    def carries(self) -> int:
        return len(self.circuit.outputs)

    @property
    def varying(self) -> Sequence[Node]:
        """The inputs that differ from batch to batch."""
        return self.circuit.inputs[self.carries : len(self.circuit.inputs) - len(self.resident)]

    @cached_property
    def is_staged(self) -> bool:
        """Whether it is so large that each batch is a segment, whose layers run one by one."""
        return has_stages(self.circuit)

    def repeated(self, length: int) -> Circuit:
        """A loop of that many steps, whose varying inputs have one more axis."""
        inputs = list(self.circuit.inputs)
        stacked = [build.input_(own.attrs.name, (length, *own.shape), own.control) for own in self.varying]
        state, resident = inputs[: self.carries], inputs[self.carries + len(stacked) :]
        final, _ = nested.scan(
            lambda carries, entries: (self.circuit.apply([*carries, *entries, *resident]), []),
            state,
            stacked,
            length,
            name="training_step",
        )
        return Circuit([*state, *stacked, *resident], final, "training")


def make_step(
    source: Source,
    form: int,
    updates: Updates,
    state: Sequence[Sequence[np.ndarray]],
    coefficients: Sequence[tuple[int, str]],
    ends: bool,
) -> Step:
    """`state` holds each parameter's optimiser state. Unless the step `ends`, its gradient is put by."""
    loss, rows = source.losses[form], source.width(form)
    shapes = [node.shape for node in loss.circuit.inputs[: loss.count]]
    waiting = [] if source.schedule.ends.all() else [shapes[position] for position in updates.moved]
    shapes += [array.shape for own in state for array in own]
    carries = [build.input_(f"state{n}", shape) for n, shape in enumerate(shapes + waiting)]
    downweights = [build.input_("downweights", (rows,))]
    downweights += [build.input_("token_downweights", loss.shape)] if loss.has_tokens else []
    shares = build.input_("shares", (rows,))
    numbers = {key: build.input_(f"coefficient{n}") for n, key in enumerate(coefficients)}
    fetched = source.fetched(form)
    resident = [argument(f"data{n}", array) for n, array in enumerate(source.resident)]

    kept = build.sub(build.full(1, shares), downweights[0])
    seeds = build.mul(shares, kept)
    if loss.has_tokens:
        seeds = build.sub(for_each_term(loss, seeds), build.mul(for_each_term(loss, shares), downweights[1]))
    present = [build.input_("present", (rows,))] if loss.reads_weights else []
    weights = build.mul(present[0], kept) if present else kept
    parameters = carries[: loss.count]
    batch = [weights, *source.batch(form, fetched, resident)]
    written, gradients = batch_gradient(loss, parameters, updates.moved, batch, seeds)
    for position, value in zip(loss.updated, written):
        parameters[position] = value
    if waiting:
        gradients = list(map(build.add, carries[len(shapes) :], gradients))
    moments = iter(carries[loss.count : len(shapes)])
    if ends:
        by_parameter = [list(itertools.islice(moments, len(own))) for own in state]
        following = updates.step(parameters, gradients, by_parameter, numbers)
        following += [build.full(0, node) for node in carries[len(shapes) :]]
    else:
        following = [*parameters, *moments, *gradients]
    inputs = [*carries, *downweights, shares, *present, *numbers.values(), *fetched, *resident]
    # A stop shapes the step that is taken. What a deletion does to that step passes through it all the same.
    circuit, frozen = frozen_as_arguments(without_stops(Circuit(inputs, following, "training_step")))
    circuit = share_residuals(circuit) if has_stages(circuit) else circuit
    return Step(circuit, len(downweights), [*source.resident, *frozen])


def for_each_term(loss: Loss, by_row: Node) -> Node:
    """A number for each row, repeated for its tokens if the loss has any."""
    return build.broadcast(build.reshape(by_row, (by_row.size, 1)), loss.shape) if loss.has_tokens else by_row


def update_circuit(
    updates: Updates,
    parameters: Sequence[np.ndarray],
    state: Sequence[Sequence[np.ndarray]],
    coefficients: Sequence[tuple[int, str]],
) -> Circuit:
    """From (parameters..., state..., gradients..., coefficients...) to the next parameters and state."""
    before = [argument(f"parameter{n}", own) for n, own in enumerate(parameters)]
    moments = [
        [argument(f"moment{n}_{k}", array) for k, array in enumerate(own)] for n, own in enumerate(state)
    ]
    gradients = [argument(f"gradient{n}", parameters[n]) for n in updates.moved]
    numbers = {key: build.input_(f"coefficient{n}") for n, key in enumerate(coefficients)}
    inputs = [*before, *itertools.chain(*moments), *gradients, *numbers.values()]
    return Circuit(inputs, updates.step(before, gradients, moments, numbers), "update")


def argument(name: str, array: np.ndarray) -> Node:
    return build.input_(name, array.shape, array.dtype.kind != "f")


def frozen_as_arguments(circuit: Circuit) -> tuple[Circuit, list[np.ndarray]]:
    tables = [node for node in circuit.nodes if node.op == "table" and node.size >= _SMALLEST_FROZEN]
    arrays = {node: node.attrs.table.array for node in tables if not node.control}
    inputs = {
        node: argument(f"frozen{n}", array)
        for n, (node, array) in enumerate(arrays.items())
        if array.dtype.kind == "f"
    }
    outputs = rewrite(circuit.outputs, replace=inputs) if inputs else circuit.outputs
    return Circuit([*circuit.inputs, *inputs.values()], outputs, circuit.name), [
        arrays[own] for own in inputs
    ]


def batch_gradient(
    loss: Loss, parameters: list[Node], moved: list[int], batch: list[Node], shares: Node
) -> tuple[list[Node], list[Node]]:
    """What the loss writes to parameters, and the gradient of Σ share·term by those that are `moved`."""

    def gradient_of(own: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        return loss.gradient([*parameters, *own[1:]], own[0], moved)

    size, by_row = shares.shape[0], [shares, *batch]
    if loss.batched:
        return gradient_of(by_row)
    if size == 1:
        return gradient_of([_only_row(node) for node in by_row])
    wrt = [parameters[position] for position in moved]
    if skips_padding(loss.circuit):
        # Rows of different lengths go one at a time, so that none pays for another's padding.
        def add_row(totals: list[Node], entry: list[Node]) -> tuple[list[Node], list[Node]]:
            return list(map(build.add, totals, gradient_of(entry)[1])), []

        return [], nested.scan(add_row, [build.full(0, own) for own in wrt], by_row, size, name="example")[0]
    return [], backpropagate(apply_batched(loss.circuit, [*parameters, *batch], size), [shares], wrt)[1]


def _only_row(node: Node) -> Node:
    """A length that is gathered as a scalar can bound a loop."""
    if node.op == "gather":
        return build.gather(node.operands[0], build.reshape(node.operands[1], ()))
    return build.reshape(node, node.shape[1:])
