import math

import numpy as np
import pytest
import sympy
from random_circuits import assert_same_values, evaluate, flat_circuit, tensor_circuit

import circuitc as cc
from circuitc.ir.errors import InputError, LimitError, TraceError, UnsupportedError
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


@pytest.mark.parametrize("op", sorted(op for op in RULES if OPS[op].arities == (1,) and op != "imag_adjoint"))
def test_each_gate_means_the_same_in_sympy(op):
    circuit = cc.parse(f"circuitc 1\ncircuit f(x) {{\ny = {op}(x)\nreturn y\n}}")
    assert float(circuit.to_sympy().subs(x, 0.7)) == pytest.approx(evaluate(circuit, 0.7)[0], rel=1e-14)


@pytest.mark.parametrize(
    "text",
    [
        "x**y + 2**x - x**-3 + x**(3/2) - y**(-1/2) + x**(1/3) + y**2.0",
        "pi*x - E + 1.5*y - 2/3",
        "tan(x) + cot(y) + sec(x)*csc(y) + sinh(x/10**9)*10**9 - cosh(y)",
        "Max(x, y, 1) - Min(x, y) + sign(x - y) + Abs(x - y) + Heaviside(x - 1/2) + Heaviside(y)",
    ],
)
def test_values_agree_with_sympy(text):
    expression = sympy.sympify(text)
    expected = float(expression.subs({x: sympy.Rational(1, 2), y: sympy.Rational(5, 4)}))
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
