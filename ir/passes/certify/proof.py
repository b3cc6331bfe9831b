"""Signs by exact root isolation, and suprema from the critical points and both limits."""

import functools
import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from flint import arb

from circuitc.ir import build
from circuitc.ir.balls import working_precision
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, ShapeError
from circuitc.ir.passes.certify import emit, forms, witness
from circuitc.ir.passes.certify.algebra import Algebraic, between, rational, real_roots, rounded_up
from circuitc.ir.passes.certify.errors import CertificationError, NotConvexError, UnprovedError
from circuitc.ir.passes.certify.forms import Chart, Terms
from circuitc.ir.passes.composite import spell_out
from circuitc.ir.passes.flatten import flatten
from circuitc.ir.passes.gradient import backpropagate
from circuitc.ir.passes.inline import inline

_BITS = 256


@dataclass(frozen=True)
class Certificate:
    """What is proved of a loss ℓ(score, label): it is smooth and convex, |ℓ′| ≤ C and |ℓ‴| ≤ M.

    Also |ℓ‴| ≤ K·ℓ″, which is tighter where the loss is flat. C and K may be infinite.

    `derivatives` has the outputs (ℓ′, ℓ″, ℓ‴), as the gradient pass gives them. `evaluator` has the outputs
    (ℓ′, ℓ″, a bound on the rounding of ℓ′, the same for ℓ″), in a form that does not overflow. It may be
    off as if the score were, by up to 4 roundings of |score| + |label| + `shift`.

    Parameters
    ----------
    loss, labels
        What was proved: a circuit, and its labels or None for all real ones.
    C, M, K, derivatives, evaluator, shift
        As above. `circuitc.removal.certify` fills them in.

    Examples
    --------
    >>> cc.removal.certify(lambda score, label: (score - label) ** 2, labels=None).exact
    True
    """

    loss: Circuit
    labels: tuple[float, ...] | None
    C: float
    M: float
    K: float
    derivatives: Circuit = field(repr=False)
    evaluator: Circuit = field(repr=False)
    shift: float = field(repr=False)

    @property
    def exact(self) -> bool:
        """Whether the loss is quadratic, so that one Newton step removes rows exactly."""
        return self.M == 0


class _Case(NamedTuple):
    """The proof for one label, or for all real ones."""

    label: Fraction | None
    chart: Chart
    slope: Terms
    curvature: Terms
    C: float
    M: float
    K: float


def certify(loss: Circuit, labels: Iterable[float] | None = (-1, 1)) -> Certificate:
    """Prove the loss for each of `labels`, or with None for every real label, or say why not."""
    if not isinstance(loss, Circuit):
        raise InputError(f"expected a circuit, such as cc.trace(loss, score=(), label=()), got {loss!r}")
    types = [[node.type for node in nodes] for nodes in (loss.inputs, loss.outputs)]
    if types != [[((), False)] * 2, [((), False)]]:
        raise ShapeError(
            f"a loss takes two scalars, a score and then a label, and gives one scalar; {loss.name} takes "
            f"{loss.input_names} and gives shapes {[node.shape for node in loss.outputs]}"
        )
    if labels is None:
        return _certify(loss, None)
    values = list(labels) if isinstance(labels, Iterable) else []
    if not values or not all(isinstance(y, numbers.Real) and math.isfinite(y) for y in values):
        raise InputError(f"labels must be finite numbers, or None for all real numbers; got {labels!r}")
    return _certify(loss, tuple(sorted(set(map(float, values)))))


@functools.lru_cache(maxsize=64)
def _certify(loss: Circuit, labels: tuple[float, ...] | None) -> Certificate:
    flat = flatten(loss) if any(node.shape or node.op == "scan" for node in loss.walk()) else inline(loss)
    flat = spell_out(flat, keep=["gelu"])
    score, label = flat.inputs
    chain = list(flat.outputs)
    for _ in range(4):  # ℓ‴ is largest where the fourth derivative is 0
        slope = flat.with_outputs(backpropagate(chain[-1:], [build.const(1)], [score])[1])
        chain += spell_out(slope, keep=["gelu"]).outputs
    with working_precision(bits=_BITS):
        cases = [_attempt(flat.with_outputs(chain), value, labels) for value in labels or [None]]
    t = score if labels else build.sub(score, label)
    slopes = [(case.label, emit.evaluate(case.slope, case.chart, t)) for case in cases]
    curvatures = [(case.label, emit.evaluate(case.curvature, case.chart, t)) for case in cases]
    outputs = [
        emit.select([(value, getattr(result, part)) for value, result in results], label)
        for part in ("value", "error")
        for results in (slopes, curvatures)
    ]
    return Certificate(
        loss,
        labels,
        C=max(case.C for case in cases),
        M=max(case.M for case in cases),
        K=max(case.K for case in cases),
        derivatives=Circuit(flat.inputs, chain[1:4], f"{loss.name}_derivatives"),
        evaluator=Circuit(flat.inputs, outputs, f"{loss.name}_evaluator"),
        shift=max(float(abs(case.chart.offset / (case.chart.rate or 1))) for case in cases),
    )


def _attempt(chain: Circuit, label: float | None, labels: tuple[float, ...] | None) -> _Case:
    try:
        return _prove(chain, None if label is None else Fraction(label))
    except UnprovedError as reason:
        for value in labels or (0.0, 1.0, -1.0):
            score = witness.negative_point(chain.with_outputs(chain.outputs[2:3]), witness.grid(), value)
            if score is not None:
                raise NotConvexError(score, value) from None
        raise CertificationError(f"cannot prove that {chain.name} is smooth and convex: {reason}") from None


def _prove(chain: Circuit, label: Fraction | None) -> _Case:
    chart = forms.chart_for(chain, label)
    _, slope, curvature, *rest = forms.read(chain, chart, label)
    if slope is not None and any(power for _, power in slope):
        raise UnprovedError("with real labels ℓ′ must depend on score − label alone; or list the labels")
    second, third, fourth = map(forms.alone, (curvature, *rest))
    if slope is None or curvature is None or second is None or third is None or fourth is None:
        raise UnprovedError(
            "ℓ″ must be rational in one exponential of the score, or in the score and one square root of a "
            "polynomial; with real labels, read score − label for the score"
        )
    if any(real_roots(f.d, chart.exponential) for f in (*slope.values(), second, third, fourth)):
        raise UnprovedError("a derivative has a removable singularity")
    _require_convex(chain.with_outputs(chain.outputs[2:3]), second, chart, float(label or 0))
    M = _supremum(third, fourth, chart)
    if math.isinf(M):
        raise CertificationError(f"cannot certify {chain.name}: ℓ‴ is unbounded, so there is no constant M")
    first = forms.alone(slope)
    C = math.inf if first is None else _supremum(first, second, chart)
    return _Case(
        label, chart, slope, curvature, C, M, _concordance(second, third, fourth, chart) if M else 0.0
    )


def _concordance(second: Algebraic, third: Algebraic, fourth: Algebraic, chart: Chart) -> float:
    """The supremum of |ℓ‴|/ℓ″. Nothing needs it to be finite, so any doubt gives infinity."""
    try:
        ratio = third * second.inverse()
        if real_roots(ratio.d, chart.exponential):
            return math.inf
        return _supremum(ratio, fourth * second + -(third * third), chart)
    except UnprovedError:
        return math.inf


def _require_convex(circuit: Circuit, second: Algebraic, chart: Chart, label: float) -> None:
    """ℓ″ is continuous, so it keeps one sign between neighbouring roots."""
    if second.is_zero():
        return
    for x in between(real_roots(second.norm(), chart.exponential), chart.exponential):
        value = second.at(arb(rational(x)))
        if value < 0:
            t = chart.to_t(x)
            score = witness.negative_point(circuit, [*(round(t, digits) for digits in range(6)), t], label)
            raise NotConvexError(t if score is None else score, label)
        if not value > 0:
            raise UnprovedError("the sign of ℓ″ is too fine to settle")


def _supremum(function: Algebraic, derivative: Algebraic, chart: Chart) -> float:
    if not chart.exponential:
        lower_end = function.limit_at_infinity(-1)
    else:
        lower_end = None if function.d[0] == 0 else abs(function.at(arb(0)))
    upper_end = function.limit_at_infinity(1)
    if lower_end is None or upper_end is None:
        return math.inf
    peaks = [abs(function.at(x)) for x in real_roots(derivative.norm(), chart.exponential)]
    if not all(peak.is_finite() for peak in peaks):
        raise UnprovedError("a derivative cannot be bounded at one of its critical points")
    return max(map(rounded_up, [lower_end, upper_end, *peaks]))
