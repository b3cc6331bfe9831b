import math

import numpy as np
import pytest
import sympy
from random_circuits import assert_same_values, evaluate, flat_circuit, tensor_circuit

import circuitc as cc
from circuitc.ir.errors import InputError, LimitError, TraceError, UnsupportedError
from circuitc.ir.gates import CHECKS
from circuitc.ir.measures.gates import ARITHMETIC
from circuitc.ir.ops import OPS
from circuitc.ir.sympy_export import RULES, SIGNS

x, y = sympy.symbols("x y")


def test_every_scalar_gate_has_a_rule():
    assert set(RULES) | set(SIGNS) == ARITHMETIC


@pytest.mark.parametrize("seed", range(10))
def test_polynomials_come_back(seed):
    circuit = flat_circuit(seed, 25)
    symbols = sympy.symbols(circuit.input_names)
    definitions, outputs = circuit.to_sympy(shared=True)
    assert cc.equivalent(circuit, cc.from_sympy(circuit.to_sympy(), symbols))
    assert cc.equivalent(circuit, cc.from_sympy(circuit.to_sympy(expand=True), symbols))
    assert cc.equivalent(circuit, cc.from_sympy(outputs, symbols, definitions=definitions))


@pytest.mark.parametrize("seed", range(6))
def test_tensor_circuits_come_back(seed):
    circuit = tensor_circuit(seed, 3, analytic=True, nonsmooth=True)
    v = [sympy.Symbol(f"v[{i}]") for i in range(3)]
    m = sympy.Matrix(3, 3, lambda i, j: sympy.Symbol(f"m[{i},{j}]"))
    definitions, outputs = circuit.to_sympy(shared=True)
    assert_same_values(circuit, cc.from_sympy(outputs, [x, v, m], definitions=definitions))


@pytest.mark.parametrize(
    "op", sorted(op for op in RULES if OPS[op].arities == (1,) and op not in ("imag_adjoint", *CHECKS))
)
def test_each_gate_means_the_same_in_sympy(op):
    circuit = cc.parse(f"circuitc 1\ncircuit f(x) {{\ny = {op}(x)\nreturn y\n}}")
    at = 1.7 if op == "arccosh" else 0.7
    assert float(circuit.to_sympy().subs(x, at)) == pytest.approx(evaluate(circuit, at)[0], rel=1e-14)


@pytest.mark.parametrize(
    "text",
    [
        "x**y + 2**x - x**-3 + x**(3/2) - y**(-1/2) + x**(1/3) + y**2.0",
        "pi*x - E + 1.5*y - 2/3",
        "tan(x) + cot(y) + sec(x)*csc(y) + sinh(x/10**9)*10**9 - cosh(y)",
        "Max(x, y, 1) - Min(x, y) + sign(x - y) + Abs(x - y) + Heaviside(x - 1/2) + Heaviside(y)",
        "asin(x/9) + acos(y/9) + atan(x) + atan2(x, -y) + asinh(x) + acosh(y + 1) + atanh(x/9)",
        "acot(x) + asec(y + 1) + acsc(y + 2) + acoth(y + 1) + asech(x/9) + acsch(x) + coth(x)",
        "sech(y)*csch(x) + digamma(y)",
        "floor(-7*x) + ceiling(7*y) + frac(-x) + Mod(-9*x, y) + Mod(9*x, -y) + re(x) + im(y) + arg(-x)",
        "erfc(x) + loggamma(y) + gamma(x - 2.2) + factorial(y) + beta(x, y) + binomial(x + 5, y)",
        "sinc(x) + sinc(x/100) + conjugate(y) + KroneckerDelta(x, y) + besselj(0, 2)*x + x/y**2/(x + 1)",
        "Piecewise((x, (x > y) & (y > 0)), (y, (x >= 9) | Ne(x, y)), (0, True)) + Piecewise((1, x < 9))",
        "Piecewise((1, Xor(x <= y, y < 0)), (2, ITE(x > y, y > 9, y < 9)), (3, True))",
        "Sum(Sum(x**i*y**j, (i, 0, j)), (j, 1, 3)) + Product(x + k, (k, 1, 4))",
    ],
)
def test_values_agree_with_sympy(text):
    expression = sympy.sympify(text)
    expected = float(expression.doit().subs({x: sympy.Rational(1, 2), y: sympy.Rational(5, 4)}))
    assert evaluate(cc.from_sympy(expression), 0.5, 1.25)[0] == pytest.approx(expected, rel=1e-13)


def test_shared_subexpressions_stay_shared():
    def tower(x):
        for _ in range(40):
            x = x * x + x
        return x

    circuit = cc.trace(tower, x=())
    assert cc.from_sympy(circuit.to_sympy()).stats().gates == 80
    with pytest.raises(LimitError, match=r"expand to [\d,]{15,} terms.*cc.equivalent"):
        circuit.to_sympy(expand=True)


def test_deep_circuits():
    def horner(x, y):
        for _ in range(300):
            y = y * x + 1
        return y

    assert cc.trace(lambda x, y: sum([y] * 20_000, x), x=(), y=()).to_sympy() == x + 20_000 * y
    circuit = cc.trace(horner, x=(), y=())
    with pytest.raises(LimitError, match="shared=True"):
        circuit.to_sympy()
    definitions, outputs = circuit.to_sympy(shared=True)
    assert cc.equivalent(circuit, cc.from_sympy(outputs, definitions=definitions))


def test_any_symbol_can_be_an_input():
    q = sympy.Function("q")(x)
    symbols = [*map(sympy.Symbol, ["lambda", "α", "a b", "x"]), sympy.Symbol("x", real=True), q, q.diff(x)]
    circuit = cc.from_sympy(math.prod(symbols) - symbols[3], symbols)
    assert circuit.input_names[:5] == ("lambda", "α", "a b", "x", "x_")
    assert evaluate(circuit, *range(1, 8)) == [5036]


def test_matrices_are_tensors():
    a = sympy.MatrixSymbol("a", 2, 2)
    circuit = cc.from_sympy([a * a, 7], [a])
    np.testing.assert_equal(evaluate(circuit, [[1, 2], [3, 4]]), [np.array([[7, 10], [15, 22]]), 7])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((sympy.besselj(0, x),), UnsupportedError, "besselj"),
        ((x + y, [x]), InputError, "y occurs in the expression"),
        ((x, [x, x]), InputError, "listed twice"),
        ((x, [x + 1]), InputError, "not a symbol"),
        (("x + 1",), TraceError, "not str"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        cc.from_sympy(*arguments)


def test_what_sympy_cannot_hold_is_refused():
    with pytest.raises(LimitError, match="200,000"):
        cc.trace(lambda m: m @ m, m=(500, 500)).to_sympy()
    with pytest.raises(UnsupportedError, match="index 'i'"):
        tensor_circuit(0, indices=True).to_sympy()


def test_conditions_go_both_ways():
    expression = sympy.Piecewise((sympy.sqrt(x), (x > 0) & (y < 1)), (y, (x < -1) | ~(y <= x)), (0, True))
    circuit = cc.from_sympy(expression, [x, y])
    returned = circuit.to_sympy()
    assert not any(condition.has(sympy.Piecewise) for _, condition in returned.args)
    for point in [(4, 0), (4, 2), (4, 5), (-2, -3), (-0.5, -3)]:
        at = dict(zip((x, y), point))
        assert evaluate(circuit, *point)[0] == float(expression.subs(at)) == float(returned.subs(at))
    assert evaluate(cc.value_and_grad(circuit), -2, -3)[1:] == [0, 1]
    assert np.isnan(evaluate(cc.from_sympy(sympy.Piecewise((1, x > 0))), -1)[0])


def test_a_quotient_rounds_once():
    assert evaluate(cc.from_sympy(x / y), 49, 49)[0] == 1
