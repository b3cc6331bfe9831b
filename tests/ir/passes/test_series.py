"""The series pass and the series ring check each other."""

import numpy as np
import pytest
from random_circuits import flat_circuit, tensor_circuit
from ring_cases import GOLDILOCKS, assert_agree, random_elements

import circuitc as cc
from circuitc import rings
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.gates import CHECKS, GATES


def assert_pass_is_ring(circuit, degree, base, point=None, seed=0):
    ring, rng = rings.Series(degree, base), np.random.default_rng(seed)
    point = point or [
        rng.integers(0, 3, node.shape) if node.control else random_elements(ring, node.shape, rng)
        for node in circuit.inputs
    ]
    expanded = cc.series(circuit, degree)
    cc.verify(expanded)
    expected = cc.compile(circuit, ring, tier="interpreter")(*point)
    assert_agree(base, cc.compile(expanded, base, tier="interpreter")(*point), expected)


@pytest.mark.parametrize("seed", range(10))
def test_exact_circuits_stay_in_sums_and_products(seed):
    for circuit in (tensor_circuit(seed, indices=True), flat_circuit(seed)):
        assert_pass_is_ring(circuit, seed % 4, rings.PrimeField(GOLDILOCKS), seed=seed)
        cc.verify(cc.series(circuit, 3), ring_only=True)


@pytest.mark.parametrize("seed", range(16))
def test_gates_softmax_and_gradients(seed):
    real = seed % 2 == 0
    traced = tensor_circuit(seed, analytic=True, nonsmooth=real, indices=True)
    circuit = cc.value_and_grad(traced.with_outputs(traced.outputs[:1]), ["v", "m"]) if seed < 6 else traced
    assert_pass_is_ring(circuit, 3, rings.Float64() if real else rings.Complex128(), seed=seed)


@pytest.mark.parametrize("name", [name for name in GATES if name not in (*CHECKS, "unity")])
def test_every_gate(name):
    inputs = [build.input_(f"x{n}", (2,)) for n in range(GATES[name].arity)]
    circuit = Circuit(inputs, [build.gate(name, *inputs)])
    start = 0.0 if GATES[name].domain[0] < 0.5 else GATES[name].domain[0]
    point = [np.array([[start + 0.6, 1, -2, 0.5], [start + 0.3 + n, 0, 0, 0]]) for n in range(len(inputs))]
    assert_pass_is_ring(circuit, 3, rings.Float64(), point)
    if name in rings.Complex128().gates:
        assert_pass_is_ring(circuit, 3, rings.Complex128(), [array * (1 + 0.2j) for array in point])


def test_a_constant_power_of_a_negative_base_and_a_tied_maximum():
    x, y = build.input_("x", (2,)), build.input_("y", (2,))
    circuit = Circuit([x, y], [build.gate("pow", x, y), build.reduce("max", x, [0])])
    point = [np.array([[-2.0, 1, 0], [-2, 5, 7]]), np.array([[3.0, 0, 0], [2, 0, 0]])]
    assert_pass_is_ring(circuit, 2, rings.Float64(), point)


def test_loops_stay_rolled_and_known_zeros_cost_nothing():
    def powers(x, params):
        return cc.scan(lambda carry, _: (carry * params["a"] + params["b"], None), x, length=1000)[0]

    circuit = cc.trace(powers, x=(), params={"a": (), "b": ()})
    assert len(list(cc.series(circuit, 3).walk())) < 100
    assert cc.series(circuit, 3).stats().by_kind["mul"] == 10_000
    by_x = cc.series(circuit, 3, wrt="x")
    assert by_x.stats().by_kind["mul"] == 4000
    assert cc.compile(by_x)([1, 2, 3, 4], {"a": 1, "b": 2}).tolist() == [2001, 2, 3, 4]
    by_params = cc.compile(cc.series(circuit, 2, wrt="params"))
    assert by_params(1, {"a": [1, 1, 0], "b": [0, 0, 0]}).tolist() == [1, 1000, 499_500]


def test_the_result_is_an_ordinary_circuit():
    circuit = cc.series(tensor_circuit(3, steps=3), 2)
    assert cc.parse(str(circuit)) == circuit
    assert cc.equivalent(cc.optimize(circuit), circuit)


def test_guards_check_the_constant_term():
    polynomial = cc.polynomialize(cc.trace(cc.exp, x=()), ranges={"x": (-1, 1)}, tolerance=1e-10).circuit
    run = cc.compile(cc.series(polynomial, 2))
    np.testing.assert_allclose(run([0, 5, 0]), [1, 5, 12.5], rtol=1e-6)
    with pytest.raises(cc.CircuitError, match=r"the input of exp is 3\.0"):
        run([3, 0, 0])


def test_bad_input():
    circuit = cc.trace(lambda x, i: cc.exp(x[i]), x=(2,), i=cc.Index(()))
    for arguments, message in [
        ((cc.exp, 2), "takes a circuit"),
        ((circuit, -1), "at least 0, not -1"),
        ((circuit, 2.0), "whole number"),
        ((circuit, 2, "i"), r"no input 'i' that can be a series; it has \['x'\]"),
        ((circuit, 10**9), r"may take [\d,]+ nodes.*rings\.Series"),
    ]:
        with pytest.raises(cc.CircuitError, match=message):
            cc.series(*arguments)
