"""`cc.polynomialize`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from circuitc.approximation.options import declared_ranges, make_request, sample_arguments
from circuitc.approximation.report import Report, describe
from circuitc.checks import real_number
from circuitc.evaluation.guards import Runner, guards_of, ranges_seen
from circuitc.ir.circuit import Circuit, require_circuit
from circuitc.ir.errors import InputError, NumericalError, located
from circuitc.ir.node import Node
from circuitc.ir.passes.by_order import settle
from circuitc.ir.polynomials.budget import certify, choose_all
from circuitc.ir.polynomials.functions import SINGULAR_AT_ZERO, DomainError, require_domain, smooth_stretch
from circuitc.ir.polynomials.replacement import Request
from circuitc.ir.polynomials.rewriting import gates_of, prepare, substitute, tidy, with_exact_constants
from circuitc.ir.verify import require_smooth


@dataclass(frozen=True)
class Polynomialized:
    circuit: Circuit
    report: Report

    @property
    def error_bound(self) -> float | None:
        """Proved for each output entry, in exact arithmetic, on the declared ranges. None if calibrated."""
        return self.report.error_bound


def polynomialize(
    circuit: Circuit,
    ranges: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    *,
    degree: int | None = None,
    minimize: str = "products",
    derivatives: int = 0,
    method: str = "cheapest",
    calibrate: Mapping[str, Any] | Sequence[Any] | None = None,
    margin: float = 2.0,
    exact_constants: bool = True,
) -> Polynomialized:
    """Replace every analytic gate by + and × gates.

    Parameters
    ----------
    circuit : Circuit
    ranges : dict, optional
        A (low, high) for each input. The outputs' error is then proved.
    tolerance : float, optional
        With `ranges` it bounds the outputs' error, and with `calibrate` each gate's own. By default 1e-6.
    degree : int, optional
        Fixes the degree of each fit, in place of a tolerance.
    minimize : {"products", "depth"}
    derivatives : int
        Each gate's error is also proved for this many derivatives.
    method : {"cheapest", "minimax", "iteration"}
        How reciprocals and roots are replaced.
    calibrate : dict or list, optional
        Sample arguments, in place of `ranges`. Each gate gets the range that they give it.
    margin : float
        The factor by which a calibrated range is widened.
    exact_constants : bool
        Whether the circuit's own floats become fractions, so that it runs in exact rings.

    Returns
    -------
    Polynomialized
        With `circuit`, `report` and `error_bound`.

    Examples
    --------
    >>> cc.polynomialize(cc.trace(cc.exp, x=()), {"x": (-1, 1)}, 1e-6).error_bound <= 1e-6
    True
    """
    require_circuit("polynomialize", circuit)
    request = make_request(tolerance, degree, minimize, derivatives, method)
    margin = real_number("the margin", margin, least=1)
    if calibrate is None:
        result = _proved(circuit, {} if ranges is None else ranges, request)
    elif ranges is None:
        result = calibrated(circuit, sample_arguments(circuit, calibrate), request, margin)
    else:
        raise InputError("give ranges= for a proved error, or calibrate= for a measured one, not both")
    return Polynomialized(with_exact_constants(result.circuit), result.report) if exact_constants else result


def _proved(circuit: Circuit, ranges: Mapping[str, Any], request: Request) -> Polynomialized:
    circuit = settle(circuit, compares=False)
    require_smooth(circuit, "polynomialize")
    declared, prepared = declared_ranges(circuit, ranges), prepare(circuit)
    if not gates_of(prepared):
        return Polynomialized(prepared, Report((), error_bound=0.0, rounding=0.0))
    choices, error, rounding = certify(prepared, declared, request)
    return Polynomialized(substitute(prepared, choices), Report(describe(choices), error, rounding))


def calibrated(
    circuit: Circuit, samples: Sequence[np.ndarray], request: Request, margin: float
) -> Polynomialized:
    circuit = settle(circuit, compares=False)
    require_smooth(circuit, "polynomialize")
    prepared = prepare(circuit)
    gates = dict.fromkeys(gates_of(prepared))
    if not gates:
        return Polynomialized(prepared, Report((), measured_error=0.0))
    seen = ranges_seen(prepared, gates, samples).tolist()
    choices = choose_all(
        {gate: widened(gate, low, high, margin) for gate, (low, high) in zip(gates, seen)}, request, {}
    )
    result = substitute(prepared, choices)
    guards_of(result).check(samples)
    with np.errstate(invalid="ignore"):
        gaps = [
            np.abs(new - old).max(initial=0)
            for new, old in zip(Runner(result)(samples), Runner(circuit)(samples))
        ]
    if not np.isfinite(gaps).all():
        raise NumericalError(f"{circuit.name} gives NaN or an infinity on the calibration samples")
    return Polynomialized(result, Report(describe(choices), measured_error=float(max(gaps))))


def widened(gate: Node, low: float, high: float, margin: float) -> tuple[float, float]:
    if low == np.inf and high == -np.inf:
        return 1.0, 2.0  # nothing reached it, and its guard says so if anything does
    if not np.isfinite(high - low):
        message = f"the input of {gate.op} is NaN or infinite on the calibration samples"
        raise NumericalError(located(gate.source, message))
    try:
        require_domain(gate.op, low, high)
    except DomainError as error:
        raise DomainError(located(gate.source, str(error))) from None
    if gate.op in SINGULAR_AT_ZERO:
        # A factor never reaches the pole. It is squared because these inputs are mostly sums of squares.
        factor = margin**2 if low > 0 else margin**-2
        return tidy(gate.op, low / factor, high * factor)
    # One sample of a scalar has no width, so the room also follows the values' size.
    room = (margin - 1) * max(high - low, min(max(-low, high), 1.0)) / 2
    first, last = smooth_stretch(gate.op, low)
    share = 1 - 1 / margin  # of the way to a singular point
    below, above = (room if gap == np.inf else min(room, share * gap) for gap in (low - first, last - high))
    return tidy(gate.op, low - below, high + above)
