import subprocess
import sys

import jax
import numpy as np
import pytest
from random_circuits import tensor_circuit
from ring_cases import RINGS, check_against_interpreter, random_elements

import circuitc as cc
from circuitc import rings
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.gates import GATES

NAMES = ["float64", "float32", "complex", "series", "complex-series"]


@pytest.mark.parametrize("seed", range(7))
def test_random_circuits(seed):
    ring, rng = RINGS[NAMES[seed % len(NAMES)]], np.random.default_rng(seed)
    circuit = tensor_circuit(seed, steps=4, analytic=True, nonsmooth="relu" in ring.gates, indices=True)
    if seed >= len(NAMES):
        circuit = cc.value_and_grad(circuit.with_outputs(circuit.outputs[:1]), ["v", "m"])
    batch = [
        rng.integers(0, 3, (2, *node.shape)) if node.control else random_elements(ring, (2, *node.shape), rng)
        for node in circuit.inputs
    ]
    check_against_interpreter(circuit, ring, "jax", batch)


@pytest.mark.quick_one_in(3)
@pytest.mark.parametrize("name", NAMES[:3])
def test_every_gate(name):
    ring, x, y = RINGS[name], build.input_("x"), build.input_("y")
    gates = [gate for gate in GATES.values() if (gate.name in ring.gates or gate.mixes) and not gate.fault]
    results = [build.gate(gate.name, *[x if gate.domain[0] < 1 else y, y][: gate.arity]) for gate in gates]
    batch = np.array([[0.6 - 0.7j], [1.3 + 0.2j]] if name == "complex" else [[0.6], [1.3]], ring.dtype)
    check_against_interpreter(Circuit([x, y], [build.stack(results)]), ring, "jax", list(batch))


def test_the_gradient_finds_the_largest_product():
    def largest(m, b):
        return (m * b).max(1).sum() + (m * m + b * m).max()

    circuit, rng = cc.value_and_grad(cc.trace(largest, m=(3, 3), b=(3,))), np.random.default_rng(0)
    batch = [rng.normal(size=(50, 3, 3)), rng.normal(size=(50, 3))]
    check_against_interpreter(circuit, rings.Float64(), "jax", batch)


def test_a_branch_cut_gets_its_principal_value():
    assert cc.compile(cc.trace(lambda x: cc.sqrt(-x), x=()), rings.Complex128(), tier="jax")(4) == 2j


def test_loops_stay_rolled_and_tables_are_arguments():
    data = np.random.default_rng(0).normal(size=(5000, 3))
    circuit = cc.trace(lambda w: cc.scan(lambda c, row: (c + cc.tanh(w @ row), None), 0.0, data)[0], w=(3,))
    run = cc.compile(circuit, tier="jax")
    assert run([1, 2, 3]) == pytest.approx(np.tanh(data @ [1, 2, 3]).sum(), rel=1e-12)
    assert run.source.count("tanh") == 1
    constants, _, arguments = run.source.partition(".")[0].partition(";")
    assert "5000" in arguments and "5000" not in constants


def test_faults_inside_a_loop_and_a_batch_are_reported():
    def walk(v, i, j):
        return cc.scan(lambda at, _: (at + 2 // j, v[at + 1]), i, length=2)[1]

    run = cc.compile(cc.trace(walk, v=(4,), i=cc.Index(()), j=cc.Index(())), tier="jax")
    assert run([5, 6, 7, 8], [0, -1], 1).tolist() == [[6, 8], [5, 7]]
    for starts in ([0, 1], [-2, 0]):
        with pytest.raises(IndexError, match="outside its axis"):
            run([5, 6, 7, 8], starts, 1)
    with pytest.raises(cc.CircuitError, match="division by zero"):
        run([5, 6, 7, 8], [0, 0], 0)


def test_the_users_settings_are_left_alone():
    circuit = cc.trace(lambda x, i: (x + 1e-12, i * (2**62 + 1)), x=(), i=cc.Index(()))
    with jax.enable_x64(False), jax.numpy_dtype_promotion("strict"):
        assert [own.item() for own in cc.compile(circuit, tier="jax")(1.0, 5)] == [1 + 1e-12, 2**62 + 5]
        assert jax.numpy.ones(1).dtype == np.float32


def test_a_ring_that_jax_lacks_is_named():
    with pytest.raises(cc.CircuitError, match=r"jax tier has no PrimeField\(7\); cc.compile with no tier"):
        cc.compile(cc.trace(lambda x: x * x, x=()), rings.Series(1, rings.PrimeField(7)), tier="jax")


def test_the_missing_extra_is_named():
    script = "import sys, circuitc as cc; sys.modules['jax'] = None\n"
    script += "cc.compile(cc.trace(cc.exp, x=()), tier='jax')"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install ".[jax]"' in result.stderr.splitlines()[-1]
