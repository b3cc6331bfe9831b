from collections import Counter

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st
from random_circuits import random_point, tensor_circuit
from ring_cases import UNARY_ANALYTIC

import circuitc as cc
from circuitc.backends.interpreter import interpret
from circuitc.ir import build, gates

FLOAT = cc.rings.Float64()
GATES = st.lists(
    st.tuples(st.sampled_from("+-*n"), st.integers(0, 99), st.integers(0, 99)), min_size=1, max_size=14
)


def straight_line(gates, inputs):
    values = [*inputs, inputs[0] * 3]
    for kind, left, right in gates:
        a, b = values[-1 - left % min(len(values), 3)], values[right % len(values)]
        values.append(a + b if kind == "+" else a - b if kind == "-" else a * b if kind == "*" else -a)
    return values[-1]


def count(circuit):
    ops = Counter(node.op for node in circuit.nodes if node.operands)
    return ops["mul"], ops.total()


@given(GATES)
def test_baur_strassen_bound_and_values(gates):
    circuit = cc.trace(lambda x, y, z: straight_line(gates, [x, y, z]), x=(), y=(), z=())
    derived = cc.value_and_grad(circuit)
    (products, total), (new_products, new_total) = count(circuit), count(derived)
    assert new_products <= 3 * products
    assert new_total <= 4 * total + 3
    symbols, point = sympy.symbols("x y z"), [0.5, -0.75, 0.25]
    expression = sympy.sympify(straight_line(gates, symbols))
    expected = [
        float(e.subs(dict(zip(symbols, point)))) for e in (expression, *map(expression.diff, symbols))
    ]
    np.testing.assert_allclose(
        interpret(derived, FLOAT, list(map(np.array, point))), expected, rtol=1e-9, atol=1e-12
    )


T = sympy.Symbol("t")


@pytest.mark.parametrize("name", [name for name in UNARY_ANALYTIC if not gates.GATES[name].mixes])
def test_nested_gradients_and_series_of_each_gate(name):
    formula = gates.GATES[name].in_sympy(T)
    at = 1.7 if name == "arccosh" else 0.7
    expected = [float(formula.diff(T, order).subs(T, at)) for order in range(6)]
    x = build.input_("x")
    circuit = derived = cc.Circuit([x], [build.gate(name, x)])
    for order in range(1, 4):
        both = cc.value_and_grad(derived)
        derived = both.with_outputs(both.outputs[1:])
        assert interpret(derived, FLOAT, [np.array(at)])[0] == pytest.approx(expected[order], rel=1e-12)
    (series,) = interpret(circuit, cc.rings.Series(5), [np.array([at, 1, 0, 0, 0, 0])])
    np.testing.assert_allclose(series * [1, 1, 2, 6, 24, 120], expected, rtol=1e-11)


@pytest.mark.parametrize("seed", range(25))
def test_gradients_of_random_tensor_circuits_match_differences(seed):
    inner = tensor_circuit(seed, analytic=True, indices=True)
    total = build.const(0)
    for output in inner.outputs:
        if not output.control:
            total = build.add(total, build.reduce("sum", output, range(len(output.shape))))
    circuit, point = inner.with_outputs([total]), [np.asarray(array) for array in random_point(inner, seed)]
    derived = cc.value_and_grad(circuit)
    cc.verify(derived)
    generator = np.random.default_rng(seed)
    moves = [0 if node.control else generator.normal(size=node.shape) for node in circuit.inputs]
    ahead, behind = (
        interpret(
            circuit,
            FLOAT,
            [a if n.control else np.asarray(a + h * m) for a, m, n in zip(point, moves, circuit.inputs)],
        )[0]
        for h in (1e-6, -1e-6)
    )
    value, *gradients = interpret(derived, FLOAT, point)
    slope = sum(
        (g * m).sum() for g, m in zip(gradients, (m for m, n in zip(moves, circuit.inputs) if not n.control))
    )
    assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-6, abs=1e-7 * (1 + abs(value)))


def test_second_derivatives_go_through_a_scan_that_runs_forwards_once():
    power = cc.trace(lambda x: cc.scan(lambda c, _: (c * x, None), x, length=4)[0], x=())
    first = cc.value_and_grad(power)
    assert sum(node.op == "scan" for node in first.nodes) == 2
    second = cc.value_and_grad(first.with_outputs(first.outputs[1:]))
    assert interpret(second, FLOAT, [np.array(2.0)]) == [5 * 2**4, 20 * 2**3]


def test_bad_requests():
    circuit = cc.trace(lambda x, i: x[i], x=(3,), i=cc.Index())
    for wrt, message in [("y", "no input 'y'"), ("i", "integer index")]:
        with pytest.raises(cc.CircuitError, match=message):
            cc.value_and_grad(circuit, wrt)
    with pytest.raises(cc.CircuitError, match="one scalar output"):
        cc.value_and_grad(cc.trace(lambda x: x * x, x=(3,)))
