"""Jacobians, Hessians and their products with a direction, from the gradient pass and the series pass."""

from collections.abc import Sequence

from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, ShapeError
from circuitc.ir.gates import GATES
from circuitc.ir.node import Node, make
from circuitc.ir.ops import NESTED
from circuitc.ir.passes.batch import apply_batched
from circuitc.ir.passes.gradient import backpropagate, inputs_named
from circuitc.ir.passes.prune import prune
from circuitc.ir.passes.tangents import tangents

Names = str | Sequence[str] | None


def jacobian(circuit: Circuit, wrt: Names = None) -> Circuit:
    """The derivative of every output by every input, in forward or reverse mode, whichever is cheaper.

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
    return _finished(
        circuit, jacobian_blocks(circuit, circuit.outputs, variables_of(circuit, wrt)), "jacobian"
    )


def jvp(circuit: Circuit, wrt: Names = None) -> Circuit:
    """The outputs, and their derivatives along a direction, in forward mode.

    Parameters
    ----------
    circuit : Circuit
    wrt : str or list of str, optional
        The inputs that move. By default all but the indices.

    Returns
    -------
    Circuit
        Each input x of `wrt` adds an input d_x, after the existing ones. The outputs are the circuit's, and
        then the derivative of each.

    Examples
    --------
    >>> [float(value) for value in cc.compile(cc.jvp(cc.trace(lambda x, y: x * y, x=(), y=())))(2, 3, 1, 10)]
    [6.0, 23.0]
    """
    require_values(circuit)
    variables = variables_of(circuit, wrt)
    if len(set(variables)) < len(variables):
        raise InputError("an input to differentiate by is listed twice")
    directions = _directions(circuit, variables)
    values, slopes = tangents(circuit, dict(zip(variables, directions)))
    result = Circuit([*circuit.inputs, *directions], values + slopes, f"{circuit.name}_jvp")
    return prune(result.with_lines_of(circuit))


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
        circuit, jacobian_blocks(circuit, _gradient(circuit, variables, "hessian"), variables), "hessian"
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
    directions = _directions(circuit, variables)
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


def _directions(circuit: Circuit, variables: Sequence[Node]) -> list[Node]:
    """A new input d_x for each variable x."""
    taken = set(circuit.input_names)
    directions = []
    for node in variables:
        name = f"d_{node.attrs.name}"
        while name in taken:
            name = f"d_{name}"
        taken.add(name)
        directions.append(build.input_(name, node.shape))
    return directions


def jacobian_blocks(circuit: Circuit, outputs: Sequence[Node], variables: Sequence[Node]) -> list[Node]:
    """A sweep for each entry of the outputs, or forwards for each of the variables where that is cheaper."""
    if sum(node.size for node in variables) >= sum(node.size for node in outputs):
        return [block for output in outputs for block in _rows(circuit, output, variables)]
    columns = [_columns(circuit.with_outputs(outputs), variable) for variable in variables]
    return [block for row in zip(*columns) for block in row]


def _units(like: Node) -> Node:
    """For each entry of `like`, a value of its shape with a 1 there."""
    columns = build.broadcast(build.iota(like.size), (like.size, like.size))
    diagonal = make("equal", (columns, build.transpose(columns, (1, 0))))
    units = build.mask(build.broadcast(build.const(1), diagonal.shape), diagonal)
    return build.reshape(units, (like.size, *like.shape))


def _rows(circuit: Circuit, output: Node, variables: Sequence[Node]) -> list[Node]:
    """A tensor's entries are differentiated together, as one reverse sweep over a batch of unit seeds."""
    if not output.shape:
        return backpropagate([output], [build.const(1)], variables)[1]
    seed = nested.placeholder(output.shape)
    sweep = Circuit([*circuit.inputs, seed], backpropagate([output], [seed], variables)[1])
    rows = apply_batched(prune(sweep), [*circuit.inputs, _units(output)], output.size)
    return [build.reshape(row, output.shape + node.shape) for row, node in zip(rows, variables)]


def _forward_slopes(circuit: Circuit, variable: Node, seed: Node) -> list[Node]:
    """As reverse mode gives them, which for a complex function that is not analytic takes two directions."""
    slopes = tangents(circuit, {variable: seed})[1]
    if not _may_mix_parts(circuit):
        return slopes
    across = tangents(circuit, {variable: build.gate("imag_adjoint", seed)})[1]
    return [
        build.sub(build.gate("real", along), build.gate("imag_adjoint", other))
        for along, other in zip(slopes, across)
    ]


def _may_mix_parts(circuit: Circuit) -> bool:
    """Whether a slope passes through a gate such as `conj`."""
    reached = set(circuit.outputs)
    for node in reversed(circuit.nodes):
        if node not in reached or node.op in ("stop_gradient", "positive"):
            continue
        if node.op in GATES and GATES[node.op].mixes:
            return True
        if node.op in NESTED and _may_mix_parts(node.attrs.body):
            return True
        reached.update(node.operands)
    return False


def _columns(circuit: Circuit, variable: Node) -> list[Node]:
    if not variable.shape:
        return _forward_slopes(circuit, variable, build.const(1))
    seed = nested.placeholder(variable.shape)
    sweep = Circuit([*circuit.inputs, seed], _forward_slopes(circuit, variable, seed))
    columns = apply_batched(prune(sweep), [*circuit.inputs, _units(variable)], variable.size)
    return [
        build.reshape(build.move_axis(column, 0, len(output.shape)), output.shape + variable.shape)
        for column, output in zip(columns, circuit.outputs)
    ]


def _finished(circuit: Circuit, outputs: list[Node], suffix: str) -> Circuit:
    return prune(Circuit(circuit.inputs, outputs, f"{circuit.name}_{suffix}"))
