"""Sparse Jacobians and Hessians, of a circuit in whichever form is quickest to differentiate."""

from collections.abc import Sequence

from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError
from circuitc.ir.measures.gates import count
from circuitc.ir.node import Node, bulk_allocation
from circuitc.ir.passes.colouring import Entries, sparse_entries
from circuitc.ir.passes.flatten import LIMIT, is_scalar, listed, picks, scalarize, shaped
from circuitc.ir.passes.gradient import backpropagate
from circuitc.ir.passes.prune import prune
from circuitc.ir.passes.vectorise import vectorise

_MANY_NODES = 1000
_FEW_VALUES_A_NODE = 32


def sparse_derivative(circuit: Circuit, variables: Sequence[Node], second: bool) -> Entries:
    """The Jacobian, or with `second` the Hessian of the circuit's one scalar."""
    if len(set(variables)) < len(variables):
        raise InputError("an input to differentiate by is listed twice")
    with bulk_allocation():
        if not _is_written_out(circuit):
            return _derivative(circuit, variables, second)
        # Here each read of one entry would have an adjoint as long as its whole input.
        scalars = {node: [nested.placeholder(()) for _ in range(node.size)] for node in circuit.inputs}
        outputs = scalarize(circuit, [shaped(scalars[node], node.shape) for node in circuit.inputs])
        flat = Circuit(
            [entry for own in scalars.values() for entry in own],
            [entry for output in outputs for entry in listed(output)],
            circuit.name,
        )
        if is_scalar(flat) and flat.inputs and flat.outputs:
            joined = build.concat([build.reshape(node, (node.size,)) for node in circuit.inputs], 0)
            positions = {entry: position for position, entry in enumerate(flat.inputs)}
            if vector := vectorise(flat.outputs, positions, joined):
                return _derivative(circuit.with_outputs([vector]), variables, second)
        entries = _derivative(flat, [entry for node in variables for entry in scalars[node]], second)
        arguments = [entry for node in circuit.inputs for entry in listed(picks(node))]
        return entries._replace(values=flat.with_outputs([entries.values]).apply(arguments)[0])


def _is_written_out(circuit: Circuit) -> bool:
    """Whether it has many small nodes, as a Python loop leaves them."""
    if len(circuit.nodes) < _MANY_NODES or any(node.control for node in circuit.inputs):
        return False
    if any(node.op == "root" for node in circuit.walk(special=True)):
        return False
    nodes = len(circuit.nodes) + sum(
        len(node.attrs.body.nodes) for node in circuit.nodes if node.op == "call"
    )
    return sum(count(circuit).gates.values()) <= min(LIMIT, _FEW_VALUES_A_NODE * nodes)


def _derivative(circuit: Circuit, variables: Sequence[Node], second: bool) -> Entries:
    if second:
        _, gradients = backpropagate(circuit.outputs, [build.full(1, circuit.outputs[0])], variables)
        circuit = prune(circuit.with_outputs(gradients))
    return sparse_entries(circuit, variables, symmetric=second)
