"""Checks that a circuit is well formed, and which classes of op it holds."""

from collections.abc import Collection

from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, TraceError, UnsupportedError, located
from circuitc.ir.ops import NESTED, OPS, Kind
from circuitc.ir.passes.by_order import settle

SMOOTH_SUBSTITUTES = {
    "relu": "cc.nn.gelu(x) or cc.nn.softplus(x)",
    "step": "cc.nn.gelu or cc.nn.softplus for relu and maximum, and cc.sqrt(x * x + 1e-6) for abs",
    "abs": "cc.sqrt(x * x + 1e-6)",
    "maximum": "b + cc.nn.softplus(a - b)",
    "max": "cc.sum(x * cc.nn.softmax(k * x)), or a mean",
}


def verify(circuit: Circuit, ring_only: bool = False) -> None:
    """Raise unless `circuit` and every body in it is closed and well typed.

    With `ring_only`, also raise on any gate that is not +, × or data movement.

    Parameters
    ----------
    circuit : Circuit
    ring_only : bool

    Raises
    ------
    CircuitError
        It names the first fault, and the line that made it.

    Examples
    --------
    >>> cc.verify(cc.trace(lambda x: x * x / 2, x=()), ring_only=True)
    """
    circuits = [circuit]
    for current in circuits:
        _verify_one(current)
        circuits += [body for body in current.bodies if body not in circuits]
    if ring_only:
        for node in settle(circuit, compares=False).walk():
            if OPS[node.op].kind in (Kind.ANALYTIC, Kind.NONSMOOTH):
                raise UnsupportedError(located(circuit.line_of(node), f"{node.op} is not a ring op"))


def _verify_one(circuit: Circuit) -> None:
    if any(node.op != "input" for node in circuit.inputs):
        raise InputError(f"an input of {circuit.name} is not an input node")
    if len(set(circuit.input_names)) != len(circuit.inputs):
        raise InputError(f"{circuit.name} has two inputs of one name: {circuit.input_names}")
    if any(node.op in NESTED for node in circuit.outputs):
        raise InputError(f"{circuit.name} returns a whole call or scan, not one of its outputs")
    require_closed(circuit)
    for node in circuit.nodes:
        op = OPS[node.op]
        if op.arities is not None and len(node.operands) not in op.arities:
            raise InputError(
                located(circuit.line_of(node), f"{node.op} cannot take {len(node.operands)} operands")
            )
        if node.op != "output" and any(operand.op in NESTED for operand in node.operands):
            raise InputError(located(circuit.line_of(node), f"{node.op} reads a whole call or scan"))
        if op.infer(node.operands, node.attrs) != node.type:
            raise InputError(located(circuit.line_of(node), f"{node.op} has the wrong type"))


def require_closed(circuit: Circuit) -> None:
    declared = set(circuit.inputs)
    if any(node.op == "input" and node not in declared for node in circuit.special_nodes):
        raise TraceError(
            f"{circuit.name} uses a traced value from another trace or from inside a scan; "
            "pass it as an argument, or return it from the loop"
        )


def require_smooth(circuit: Circuit, purpose: str, allowed: Collection[str] = ()) -> None:
    """Raise on the first non-smooth gate, naming its line and a substitute."""
    for node in circuit.walk():
        if OPS[node.op].kind is Kind.NONSMOOTH and node.op not in allowed:
            # After the gradient pass, a step may be all that is left of the user's gate.
            gate = "the slope of relu, abs or maximum (a step)" if node.op == "step" else node.op
            message = f"{gate} is not smooth, and {purpose} needs smooth gates"
            substitute = SMOOTH_SUBSTITUTES.get(node.op, "a blend by cc.nn.sigmoid")
            raise UnsupportedError(located(circuit.line_of(node), f"{message}; use {substitute}"))
