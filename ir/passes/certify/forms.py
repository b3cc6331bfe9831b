"""A scalar circuit as an exact function of one variable.

Write t for the score, or for score − label when labels are real. In the *plain* chart the variable is t,
and one square root of a polynomial may occur. In an *exponential* chart it is u = exp(rate·t + offset).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from flint import arb, fmpq_poly

from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import located
from circuitc.ir.node import Node
from circuitc.ir.ops import OPS, Kind
from circuitc.ir.passes.certify.algebra import (
    MAX_DEGREE,
    ONE,
    VARIABLE,
    ZERO,
    Algebraic,
    fraction,
    rational,
    real_roots,
)
from circuitc.ir.passes.certify.errors import CertificationError, UnprovedError

# {(i, j): f} is Σ f·tⁱ·labelʲ, without zero terms. Powers of t occur only in an exponential chart.
Terms = dict[tuple[int, int], Algebraic]
# None is a function that is smooth on the whole line, and of which nothing more is known.
Form = Terms | None


class Chart(NamedTuple):
    rate: Fraction = Fraction(0)
    offset: Fraction = Fraction(0)

    @property
    def exponential(self) -> bool:
        return self.rate != 0

    def to_t(self, x: Fraction) -> float:
        if not self.exponential:
            return float(x)
        return float((arb(rational(x)).log() - rational(self.offset)) / rational(self.rate))


def chart_for(circuit: Circuit, label: Fraction | None) -> Chart:
    """The chart in which every exponential of an affine function of t is a whole power of u."""
    survey = _Reader(Chart(), label, checking=False)
    survey.read(circuit)
    if not survey.exponents:
        return Chart()
    rates = [rate for rate, _ in survey.exponents]
    rate = Fraction(math.gcd(*(r.numerator for r in rates)), math.lcm(*(r.denominator for r in rates)))
    first_rate, first_offset = survey.exponents[0]
    return Chart(rate, first_offset * rate / first_rate)


def read(circuit: Circuit, chart: Chart, label: Fraction | None) -> list[Form]:
    """The forms of the outputs, once every gate is proved to stay where it is smooth."""
    return _Reader(chart, label, checking=True).read(circuit)


def alone(form: Form) -> Algebraic | None:
    """The form, if it is a function of the chart's variable and nothing else."""
    if form is None or form.keys() - {(0, 0)}:
        return None
    return form.get((0, 0), Algebraic.constant(0))


def _terms(value: Algebraic) -> Terms:
    return {} if value.is_zero() else {(0, 0): value}


def _constant(value: float | Fraction) -> Terms:
    return _terms(Algebraic.constant(value))


def _add(left: Form, right: Form) -> Form:
    if left is None or right is None:
        return None
    total = {**left, **{key: left[key] + term if key in left else term for key, term in right.items()}}
    return {key: term for key, term in total.items() if not term.is_zero()}


def _mul(left: Form, right: Form) -> Form:
    if left == {} or right == {}:
        return {}
    if left is None or right is None:
        return None
    total: Form = {}
    for (i, j), term in left.items():
        total = _add(total, {(i + k, j + m): term * other for (k, m), other in right.items()})
    if total and max(map(sum, total)) > 12:
        raise UnprovedError("it is a polynomial of too high a degree")
    return total


def _scale(factor: int, form: Form) -> Form:
    return _mul(_constant(factor), form)


def _inverse(form: Form) -> Form:
    value = alone(form)
    return None if value is None or value.is_zero() else _terms(value.inverse())


class _Reader:
    def __init__(self, chart: Chart, label: Fraction | None, checking: bool) -> None:
        self.chart = chart
        self.label = label
        self.checking = checking
        self.exponents: list[tuple[Fraction, Fraction]] = []
        self.radicand: fmpq_poly | None = None

    def read(self, circuit: Circuit) -> list[Form]:
        one = Algebraic.constant(1)
        t = {(1, 0): one} if self.chart.exponential else _terms(Algebraic.of(VARIABLE))
        label = {(0, 1): one} if self.label is None else _constant(self.label)
        forms = dict(zip(circuit.inputs, (_add(t, label) if self.label is None else t, label)))
        for node in circuit.nodes:
            if node not in forms:
                forms[node] = RULES[node.op](self, node, *(forms[operand] for operand in node.operands))
        return [forms[node] for node in circuit.outputs]

    def exp(self, argument: Form) -> Form:
        affine = self._affine(argument)
        if affine is None or affine[0] == 0:
            return _constant(1) if argument == {} else None
        self.exponents.append(affine)
        if not self.chart.exponential:
            return None
        power = affine[0] / self.chart.rate
        if power.denominator != 1 or affine[1] != power * self.chart.offset or abs(power) > MAX_DEGREE:
            return None
        monomial = Algebraic.of(VARIABLE ** abs(int(power)))
        return _terms(monomial if power > 0 else monomial.inverse())

    def sigmoid(self, argument: Form) -> Form:
        return _inverse(_add(_constant(1), self.exp(_scale(-1, argument))))

    def sqrt(self, node: Node, argument: Form) -> Form:
        self.require_sign(node, argument)
        value = alone(argument)
        square = None if value is None else value.polynomial()
        if square is None or square.is_zero() or not self.checking:
            return None
        for base in (ONE,) if self.radicand is None else (ONE, self.radicand):
            ratio, rest = divmod(square, base)
            if rest.is_zero() and ratio.degree() == 0 and (root := _root(fraction(ratio[0]))):
                factor = fmpq_poly([rational(root)])
                return _terms(Algebraic.of(factor) if base is ONE else Algebraic.of(ZERO, factor, ONE, base))
        if self.radicand is not None or self.chart.exponential:
            return None
        self.radicand = square
        return _terms(Algebraic.of(ZERO, ONE, ONE, square))

    def require_sign(self, node: Node, argument: Form, either: bool = False) -> Form:
        """Prove that the argument is never 0, and that it is positive unless `either` sign will do."""
        if not self.checking:
            return argument
        value = alone(argument)
        wanted = "away from 0" if either else "positive"
        if value is None:
            raise UnprovedError(
                located(node.source, f"the argument of {node.op} is not shown to stay {wanted}")
            )
        suspects = real_roots(value.norm(), self.chart.exponential)
        if value.is_zero() or any(not abs(value.at(x)) > 0 for x in suspects):
            kind = CertificationError if value.q.is_zero() else UnprovedError
            message = f"the argument of {node.op} reaches 0, so the loss is not smooth on the whole line"
            raise kind(located(node.source, message))
        # The argument is continuous and never 0, so one point gives its sign.
        if not (either or any(value.at(arb(x)) > 0 for x in (1, 2, 3))):
            raise CertificationError(located(node.source, f"the argument of {node.op} is negative"))
        return argument

    def _affine(self, form: Form) -> tuple[Fraction, Fraction] | None:
        """(a, c) if the form is a·t + c."""
        if form is None or form.keys() - {(0, 0), (1, 0)}:
            return None
        total = ZERO
        for (power, _), term in form.items():
            part = term.polynomial()
            if part is None or (self.chart.exponential and part.degree() > 0):
                return None
            total = total + part * VARIABLE**power
        return (fraction(total[1]), fraction(total[0])) if total.degree() <= 1 else None


def _root(square: Fraction) -> Fraction | None:
    root = Fraction(math.isqrt(abs(square.numerator)), math.isqrt(square.denominator))
    return root if root * root == square else None


def _const(reader: _Reader, node: Node) -> Form:
    value = node.attrs.value
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        raise CertificationError(f"the loss holds the constant {value}, which is not a real number")
    return _constant(value)


def _log(reader: _Reader, node: Node, argument: Form) -> Form:
    reader.require_sign(node, argument)
    return None


def _not_smooth(reader: _Reader, node: Node, *operands: Form) -> Form:
    substitute = "cc.sqrt(1 + x * x)" if node.op == "abs" else "cc.nn.softplus"
    message = f"{node.op} is not smooth, and a certificate needs three derivatives; try {substitute}"
    raise CertificationError(located(node.source, message))


def _not_scalar(reader: _Reader, node: Node, *operands: Form) -> Form:
    raise UnprovedError(located(node.source, f"it uses {node.op}; write it without integer indices"))


RULES: dict[str, Callable[..., Form]] = {
    **{op: _not_smooth if spec.kind is Kind.NONSMOOTH else _not_scalar for op, spec in OPS.items()},
    "const": _const,
    "add": lambda reader, node, a, b: _add(a, b),
    "sub": lambda reader, node, a, b: _add(a, _scale(-1, b)),
    "mul": lambda reader, node, a, b: _mul(a, b),
    "neg": lambda reader, node, x: _scale(-1, x),
    "reciprocal": lambda reader, node, x: _inverse(reader.require_sign(node, x, either=True)),
    "sqrt": _Reader.sqrt,
    "rsqrt": lambda reader, node, x: _inverse(reader.sqrt(node, x)),
    "log": _log,
    "exp": lambda reader, node, x: reader.exp(x),
    "sigmoid": lambda reader, node, x: reader.sigmoid(x),
    "tanh": lambda reader, node, x: _add(_scale(2, reader.sigmoid(_scale(2, x))), _constant(-1)),
    **dict.fromkeys(["softplus", "sin", "cos", "erf", "gelu"], lambda reader, node, x: None),
}
