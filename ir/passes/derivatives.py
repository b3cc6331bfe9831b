"""Jacobians, Hessians and Hessian-vector products, all from the gradient pass."""

from collections.abc import Sequence

from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, ShapeError
from circuitc.ir.node import Node, make
from circuitc.ir.passes.batch import apply_batched
from circuitc.ir.passes.gradient import backpropagate, inputs_named
from circuitc.ir.passes.prune import prune

Names = str | Sequence[str] | None


def jacobian(circuit: Circuit, wrt: Names = None) -> Circuit:
    """The derivative of every output by every input, at one reverse sweep for each entry of the outputs.

    Parameters
    ----------
    circuit : Circuit
    wrt : str or list of str, optional
        The inputs to differentiate by. By default all but the indices.

    Returns
    -------
    Circuit
        One block for each output and input, output by output. It has the output's axes, then the input's.

    Examples
    --------
    >>> cc.compile(cc.jacobian(cc.trace(lambda x: x * x[0], x=(2,))))([3, 5]).tolist()
    [[6.0, 0.0], [5.0, 3.0]]
    """
    require_values(circuit)
    return _finished(circuit, _blocks(circuit, circuit.outputs, variables_of(circuit, wrt)), "jacobian")


def hessian(circuit: Circuit, wrt: Names = None) -> Circuit:
    """The second derivatives of a scalar.

    Parameters
    ----------
    circuit : Circuit
        With one scalar output.
    wrt : str or list of str, optional
        The inputs to differentiate by. By default all but the indices.

    Returns
    -------
    Circuit
        One block for each pair of inputs, row by row.

    Examples
    --------
    >>> cc.compile(cc.hessian(cc.trace(lambda x: cc.sum(x**3), x=(2,))))([1, 2]).tolist()
    [[6.0, 0.0], [0.0, 12.0]]
    """
    variables = variables_of(circuit, wrt)
    return _finished(
        circuit, _blocks(circuit, _gradient(circuit, variables, "hessian"), variables), "hessian"
    )


def hvp(circuit: Circuit, wrt: Names = None) -> Circuit:
    """The Hessian times a direction, at a small multiple of the circuit's own cost.

    Parameters
    ----------
    circuit : Circuit
        With one scalar output.
    wrt : str or list of str, optional
        The inputs to differentiate by. By default all but the indices.

    Returns
    -------
    Circuit
        Each input x of `wrt` adds an input d_x, after the existing ones, and gives one output.

    Examples
    --------
    >>> cc.compile(cc.hvp(cc.trace(lambda x: cc.sum(x**3), x=(2,))))([1, 2], [1, -1]).tolist()
    [6.0, -12.0]
    """
    variables = variables_of(circuit, wrt)
    taken = set(circuit.input_names)
    directions = []
    for node in variables:
        name = f"d_{node.attrs.name}"
        while name in taken:
            name = f"d_{name}"
        taken.add(name)
        directions.append(build.input_(name, node.shape))
    _, products = backpropagate(_gradient(circuit, variables, "hvp"), directions, variables)
    return prune(Circuit([*circuit.inputs, *directions], products, f"{circuit.name}_hvp"))


def require_values(circuit: Circuit) -> None:
    if any(node.control for node in circuit.outputs):
        raise InputError(f"an output of {circuit.name} is an integer index, which has no derivative")


def variables_of(circuit: Circuit, wrt: Names) -> list[Node]:
    variables = inputs_named(circuit, wrt)
    if not variables:
        raise InputError(f"there is no input of {circuit.name} to differentiate by")
    return variables


def require_scalar(circuit: Circuit, purpose: str) -> None:
    if [node.type for node in circuit.outputs] != [((), False)]:
        shapes = [node.shape for node in circuit.outputs]
        raise ShapeError(
            f"{purpose} needs one scalar output, but {circuit.name} gives shapes {shapes}; sum them"
        )


def _gradient(circuit: Circuit, variables: list[Node], purpose: str) -> list[Node]:
    require_scalar(circuit, purpose)
    return backpropagate(circuit.outputs, [build.const(1)], variables)[1]


def _blocks(circuit: Circuit, outputs: Sequence[Node], variables: list[Node]) -> list[Node]:
    """A tensor's entries are differentiated together, as one reverse sweep over a batch of unit seeds."""
    blocks = []
    for output in outputs:
        if not output.shape:
            blocks += backpropagate([output], [build.const(1)], variables)[1]
            continue
        seed = nested.placeholder(output.shape)
        sweep = Circuit([*circuit.inputs, seed], backpropagate([output], [seed], variables)[1])
        columns = build.broadcast(build.iota(output.size), (output.size, output.size))
        diagonal = make("equal", (columns, build.transpose(columns, (1, 0))))
        units = build.mask(build.broadcast(build.const(1), diagonal.shape), diagonal)
        seeds = build.reshape(units, (output.size, *output.shape))
        rows = apply_batched(prune(sweep), [*circuit.inputs, seeds], output.size)
        blocks += [build.reshape(row, output.shape + node.shape) for row, node in zip(rows, variables)]
    return blocks


def _finished(circuit: Circuit, outputs: list[Node], suffix: str) -> Circuit:
    return prune(Circuit(circuit.inputs, outputs, f"{circuit.name}_{suffix}"))
