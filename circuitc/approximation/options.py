"""Checks what a user passes to `polynomialize`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from circuitc.backends.rings import Float64
from circuitc.checks import real_number, whole_number
from circuitc.evaluation.arguments import Signature
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, LimitError, TraceError
from circuitc.ir.node import Node
from circuitc.ir.polynomials.replacement import GOALS, MAX_DEGREE, MAX_DERIVATIVES, METHODS, Request
from circuitc.ir.polynomials.spans import Span


def make_request(tolerance: Any, degree: Any, minimize: Any, derivatives: Any, method: Any) -> Request:
    if degree is None:
        tolerance = real_number("the tolerance", 1e-6 if tolerance is None else tolerance)
        if tolerance == 0:
            raise InputError("the tolerance must be above 0")
    elif tolerance is not None:
        raise InputError("give a tolerance or a degree, not both")
    elif (degree := whole_number("the degree", degree)) > MAX_DEGREE:
        raise LimitError(f"the degree may be at most {MAX_DEGREE}, not {degree}")
    elif method == "iteration":
        raise InputError("an iteration takes a tolerance, not a degree")
    if (derivatives := whole_number("derivatives", derivatives, least=0)) > MAX_DERIVATIVES:
        raise LimitError(f"errors are proved for at most {MAX_DERIVATIVES} derivatives, not {derivatives}")
    for name, value, allowed in (("minimize", minimize, GOALS), ("method", method, METHODS)):
        if value not in allowed:
            raise InputError(f"{name} is one of {allowed}, not {value!r}")
    return Request(tolerance, degree, minimize, derivatives, method)


def inputs_named(circuit: Circuit, name: Any) -> list[Node]:
    """The name of a pytree stands for its leaves."""
    found = [node for node in circuit.inputs if f"{node.attrs.name}.".startswith(f"{name}.")]
    if not found:
        raise InputError(f"{circuit.name} has no input {name!r}; its inputs are {list(circuit.input_names)}")
    return found


def by_input(circuit: Circuit, ranges: Mapping[str, Any]) -> dict[Node, Any]:
    """A leaf's own range comes before that of its pytree."""
    if not isinstance(ranges, Mapping):
        raise TraceError(f"ranges should map an input's name to (low, high), not be {type(ranges).__name__}")
    keys = sorted(ranges, key=lambda key: len(str(key)))
    return {node: ranges[key] for key in keys for node in inputs_named(circuit, key)}


def declared_ranges(circuit: Circuit, ranges: Mapping[str, Any]) -> dict[Node, Span]:
    return {node: _span(node, pair) for node, pair in by_input(circuit, ranges).items()}


def _span(node: Node, pair: Any) -> Span:
    name = node.attrs.name
    try:
        given = [np.asarray(end) for end in pair]
        if isinstance(pair, set) or any(end.dtype.kind not in "biufO" for end in given):
            raise TypeError
        low, high = (np.broadcast_to(end.astype(np.float64), node.shape) for end in given)
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"the range of {name!r} should be (low, high): real numbers, or arrays of shape {node.shape}"
        ) from None
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise InputError(f"the range of {name!r} is unbounded or NaN; it needs two finite ends")
    if (low > high).any():
        raise InputError(f"the range of {name!r} has its low end above its high end")
    # A fraction or a long integer may have been rounded inwards.
    low = np.where(low.astype(object) > given[0].astype(object), np.nextafter(low, -np.inf), low)
    return Span(
        low, np.where(high.astype(object) < given[1].astype(object), np.nextafter(high, np.inf), high)
    )


def sample_arguments(circuit: Circuit, samples: Mapping[str, Any] | Sequence[Any]) -> list[np.ndarray]:
    """Arguments as an evaluator takes them, by name or by position."""
    if not isinstance(samples, Mapping | tuple | list):
        raise TraceError("calibrate should map each input's name to a value, or to a batch of values")
    signature = Signature(circuit, Float64())
    arguments = signature.bind((), samples) if isinstance(samples, Mapping) else signature.bind(samples, {})
    if [array.shape for array in arguments] != signature.shapes and not signature.batch(arguments)[1]:
        raise InputError("calibration needs at least one sample")
    return arguments
