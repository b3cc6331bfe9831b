"""`cc.fixed_point`."""

import math
import operator
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from circuitc.approximation.options import declared_ranges, sample_arguments
from circuitc.approximation.polynomials import widened
from circuitc.approximation.report import rounded_up
from circuitc.backends.rings import Float64, Integers, PrimeField
from circuitc.checks import real_number, whole_number
from circuitc.compiler import compile
from circuitc.evaluation.arguments import Signature
from circuitc.evaluation.guards import RangeError, Runner, ranges_seen
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, LimitError, NumericalError, ShapeError, TraceError, located
from circuitc.ir.node import Node, make
from circuitc.ir.passes.by_order import settle
from circuitc.ir.passes.composite import spell_out
from circuitc.ir.passes.prune import prune
from circuitc.ir.polynomials.budget import MOST_STEPS
from circuitc.ir.polynomials.functions import FUNCTIONS
from circuitc.ir.polynomials.ranges import steps_of
from circuitc.ir.polynomials.rewriting import gates_of, prepare
from circuitc.ir.polynomials.spans import Span, uniform
from circuitc.proofs.idioms import with_plain_quotients
from circuitc.proofs.options import field_of, first_use, require_inside, require_provable
from circuitc.proofs.scaled import Arithmetic, Scaled, integers, magnitude
from circuitc.proofs.scaling import Scaling

MOST_BITS = 48
_MEASURED_POINTS = 64


def fixed_point(
    circuit: Circuit,
    ranges: Mapping[str, Any] | None = None,
    calibrate: Mapping[str, Any] | Sequence[Any] | None = None,
    bits: int = 16,
    *,
    margin: float = 2.0,
    ring: PrimeField | None = None,
) -> "FixedPoint":
    """Turn a circuit over the reals into one over the integers, which never overflows a prime field.

    Parameters
    ----------
    circuit : Circuit
    ranges : dict, optional
        A (low, high) for each input. The outputs' error is then proved.
    calibrate : dict or list, optional
        Sample arguments, in place of `ranges`. Inputs and smooth gates get the ranges that they give them.
    bits : int
        The precision: an input's range is cut into about 2^bits steps, and constants are rounded to match.
    margin : float
        The factor by which a calibrated range is widened.
    ring : PrimeField, optional
        The field that the integers must fit in. By default that of BN254, as for `cc.r1cs`.

    Returns
    -------
    FixedPoint
        With `circuit`, `encode`, `decode` and `error_bound`.

    Examples
    --------
    >>> q = cc.fixed_point(cc.trace(lambda x: cc.nn.relu(0.3 * x - 0.1), x=()), {"x": (-1, 1)})
    >>> run = cc.compile(q.circuit, cc.rings.Integers())
    >>> bool(abs(q.decode(run(*q.encode(0.5))) - 0.05) <= q.error_bound < 1e-4)
    True
    """
    require_provable(circuit, "fixed_point")
    if (bits := whole_number("bits", bits)) > MOST_BITS:
        raise LimitError(f"bits may be at most {MOST_BITS}, as arguments and ranges are float64, not {bits}")
    margin, field = real_number("the margin", margin, least=1), field_of(ring)
    if ranges is not None and calibrate is not None:
        raise InputError("give ranges= for a proved error, or calibrate= for a measured one, not both")
    if (steps := steps_of(circuit)) > MOST_STEPS:
        raise LimitError(
            f"{circuit.name} unrolls to {steps:,} nodes, and cc.fixed_point takes {MOST_STEPS:,}"
        )
    for node in circuit.walk(special=True):
        node.source = circuit.line_of(node)  # nodes are shared, and are to name this circuit's lines
    outputs = [make("lift", (node,)) if node.control else node for node in circuit.outputs]
    settled = with_plain_quotients(prune(settle(circuit.with_outputs(outputs), compares=False)))
    prepared = prepare(spell_out(settled, keep=FUNCTIONS))  # a spelling may hold a gate that has one too
    if calibrate is None:
        return FixedPoint(
            prepared, _declared(circuit, {} if ranges is None else ranges, bits), {}, bits, field
        )
    samples = sample_arguments(circuit, calibrate)
    inputs = {node: _sampled(circuit, node, own, bits, margin) for node, own in zip(circuit.inputs, samples)}
    gates = dict.fromkeys(gate for gate in gates_of(prepared) if gate.op in FUNCTIONS)
    seen = ranges_seen(prepared, gates, samples).tolist() if gates else []
    calibrated = {gate: widened(gate, low, high, margin) for gate, (low, high) in zip(gates, seen)}
    result = FixedPoint(prepared, inputs, calibrated, bits, field)
    result.error_bound, result.measured_error = None, _measured_error(result, prepared, samples)
    return result


def _declared(circuit: Circuit, ranges: Mapping[str, Any], bits: int) -> dict[Node, tuple[Span, int]]:
    """Each input's range and scale. The entry with the narrowest range sets the scale."""
    declared, inputs = declared_ranges(circuit, ranges), {}
    for node in circuit.inputs:
        if node not in declared:
            name = node.attrs.name
            message = (
                f"the input {name!r} needs a range; give ranges={{{name!r}: (low, high)}}, or calibrate="
            )
            raise InputError(located(first_use(circuit, node), message))
        low, high, _ = span = declared[node]
        widths = (high / 2 - low / 2)[low < high]
        inputs[node] = span, bits - (magnitude(widths.min()) + 1 if widths.size else magnitude(span.size))
    return inputs


def _sampled(circuit: Circuit, node: Node, samples: np.ndarray, bits: int, margin: float) -> tuple[Span, int]:
    """The entries share one range, as a few samples say little of each. Small ones keep half the bits."""
    if not np.isfinite(samples).all():
        message = f"the calibration samples of {node.attrs.name!r} hold NaN or an infinity"
        raise NumericalError(located(first_use(circuit, node), message))
    low, high = (float(samples.min()), float(samples.max())) if samples.size else (0.0, 0.0)
    width = high - low or max(-low, high) or 1.0
    sizes = np.abs(samples).reshape(-1, max(node.size, 1)).max(axis=0, initial=0)
    smallest = max(sizes[sizes > 0].min(initial=width), math.ldexp(width, -2 * bits))
    scale = max(bits - magnitude(width), bits // 2 - magnitude(smallest))
    room = (margin - 1) * width / 2
    return uniform(node.shape, low - room, high + room), scale


def _measured_error(fixed: "FixedPoint", real: Circuit, samples: Sequence[np.ndarray]) -> float:
    some = [
        own[:: -(-len(own) // _MEASURED_POINTS)] if own.shape != node.shape else own
        for node, own in zip(real.inputs, samples)
    ]
    found = fixed.decode(compile(fixed.circuit, Integers())(*fixed.encode(*some)))
    pairs = zip(found if isinstance(found, tuple) else [found], Runner(real)(some))
    return float(max(np.abs(ours - exact).max(initial=0) for ours, exact in pairs))


class FixedPoint:
    """`circuit` is over the integers. `error_bound` is proved for each output, or None if calibrated."""

    def __init__(
        self,
        real: Circuit,
        inputs: Mapping[Node, tuple[Span, int]],
        calibrated: Mapping[Node, tuple[float, float]],
        bits: int,
        ring: PrimeField,
    ) -> None:
        self.ring, self._real, self._inputs = ring, real, inputs
        self._signature = Signature(real, Float64())
        self._lines = {node: first_use(real, node) for node in real.inputs}
        scaling = Scaling(Arithmetic.in_field(bits, ring.modulus), calibrated)
        with np.errstate(all="ignore"):
            arguments = [self._argument(scaling, node) for node in real.inputs]
            outputs = scaling.outputs(real, arguments)
        self.circuit = real.with_outputs(output.node for output in outputs)
        self.circuit.remember_lines()
        self.input_scales = tuple(scale for _, scale in inputs.values())
        self.output_scales = tuple(output.scale for output in outputs)
        errors = [output.span.error for output in outputs if output.span.error is not None]
        self.error_bound: float | None = max((float(own.max(initial=0)) for own in errors), default=0.0)
        self.measured_error: float | None = None
        self._ranges, self._held, self._widest = scaling.ranges, scaling.held, scaling.widest

    def _argument(self, scaling: Scaling, node: Node) -> Scaled:
        (low, high, _), scale = self._inputs[node]
        ends = np.ldexp(np.rint(np.ldexp([low, high], scale)), -scale)
        value = Scaled(node, scale, Span(ends[0, ...], ends[1, ...]))
        scaling.line = self._lines[node]
        with scaling.at_line():
            scaling.note(scaling.arithmetic.checked(value), f"input {node.attrs.name!r}")
        error = np.full(node.shape, math.ldexp(0.5, -scale))
        return Scaled(node, scale, Span(np.minimum(low, ends[0]), np.maximum(high, ends[1]), error))

    def encode(self, /, *positional: Any, **keywords: Any) -> tuple[np.ndarray, ...]:
        """The integer arguments of `circuit`, for real ones or a batch. One outside its range is an error."""
        arguments = self._signature.bind(positional, keywords)
        if [array.shape for array in arguments] != self._signature.shapes:
            self._signature.batch(arguments)
        for (node, (span, _)), array in zip(self._inputs.items(), arguments):
            require_inside(array, span.low, span.high, f"input {node.attrs.name!r}", self._lines[node])
        if self._held and all(array.size for array in arguments):
            seen = ranges_seen(self._real, self._held, arguments).tolist()
            for (gate, (low, high)), ends in zip(self._held.items(), seen):
                if outside := [end for end in ends if not low <= end <= high]:
                    message = (
                        f"the input of {gate.op} is {outside[0]!r}, outside its calibrated range [{low!r}, "
                        f"{high!r}]; calibrate on more samples, or with a larger margin"
                    )
                    raise RangeError(located(gate.source, message))
        return tuple(integers(np.rint(np.ldexp(*pair))) for pair in zip(arguments, self.input_scales))

    def decode(self, *outputs: Any, ring: PrimeField | None = None) -> Any:
        """The real numbers for the outputs of `circuit`, or a batch. They may be residues, also as text."""
        if len(outputs) == 1 and isinstance(outputs[0], tuple):
            outputs = outputs[0]
        if len(outputs) != len(self.output_scales):
            raise TraceError(f"{self.circuit.name} has {len(self.output_scales)} outputs, not {len(outputs)}")
        prime, results = (ring or self.ring).modulus, []

        def real(entry: Any, scale: int) -> float:
            try:
                whole = int(entry) if isinstance(entry, str) else operator.index(entry)
            except (TypeError, ValueError):
                raise TraceError(f"decode takes integers, not {entry!r}") from None
            return float((whole - prime if 2 * whole > prime else whole) / Fraction(2) ** scale)

        for values, node, scale in zip(outputs, self.circuit.outputs, self.output_scales):
            array = np.asarray(values, object)
            if node.shape not in (array.shape, array.shape[1:]):
                raise ShapeError(
                    f"an output of shape {node.shape} cannot be decoded from shape {array.shape}"
                )
            results.append(np.array([real(entry, scale) for entry in array.flat]).reshape(array.shape))
        return results[0] if len(results) == 1 else tuple(results)

    def _require_room_in(self, field: PrimeField) -> None:
        width, line = self._widest
        if width > Arithmetic.capacity_of(field.modulus):
            message = (
                f"this value may need {width} bits, which could overflow {field}; give that ring to "
                "cc.fixed_point, which then rescales sooner"
            )
            raise LimitError(located(line, message))

    def __repr__(self) -> str:
        error = (
            f"error {self.measured_error:.2g}, measured on samples"
            if self.error_bound is None
            else f"error at most {rounded_up(self.error_bound)}"
        )
        return f"<{self.circuit.name} in fixed point: integers of up to {self._widest[0]} bits, {error}>"
