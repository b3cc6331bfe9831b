"""Seeded random circuits give the interpreter's results in every tier and ring."""

import numpy as np
import pytest
from random_circuits import flat_circuit, tensor_circuit
from ring_cases import NATIVE_RINGS, NATIVE_TIERS, RINGS, check_against_interpreter, random_elements, tiers_of

import circuitc as cc


def points(circuit, ring, seed, count=3):
    rng = np.random.default_rng(seed)
    return [random_elements(ring, (count, *node.shape), rng) for node in circuit.inputs]


@pytest.mark.quick_one_in(5)
@pytest.mark.parametrize("name", RINGS)
def test_scalar_circuits_and_their_gradients(name):
    ring, seed = RINGS[name], list(RINGS).index(name)
    circuit = cc.value_and_grad(flat_circuit(seed, gates=20, outputs=1, max_degree=6))
    arguments = points(circuit, ring, seed)
    for tier in tiers_of(ring):
        for version in (circuit, cc.optimize(circuit)):
            check_against_interpreter(version, ring, tier, arguments, reference=circuit)


@pytest.mark.quick_one_in(5)
@pytest.mark.parametrize("tier", NATIVE_TIERS)
@pytest.mark.parametrize("name", NATIVE_RINGS)
def test_tensor_circuits(name, tier):
    ring, seed = RINGS[name], list(RINGS).index(name)
    circuit = tensor_circuit(seed, steps=3, analytic="exp" in ring.gates, nonsmooth="relu" in ring.gates)
    check_against_interpreter(circuit, ring, tier, points(circuit, ring, seed))


@pytest.mark.parametrize("seed", range(12))
def test_the_tape_after_each_pass(seed):
    ring = RINGS["goldilocks"]
    traced = tensor_circuit(seed)
    circuit = cc.value_and_grad(traced.with_outputs(traced.outputs[:1]))
    arguments = points(circuit, ring, seed, count=2)
    for version in (circuit, cc.flatten(circuit), *(cc.optimize(circuit, aim) for aim in ("gates", "depth"))):
        check_against_interpreter(version, ring, "tape", arguments, reference=circuit)


@pytest.mark.parametrize("seed", range(8))
def test_gates_and_softmax_on_the_tape(seed):
    traced, ring = tensor_circuit(seed, analytic=True, nonsmooth=True), RINGS["float64"]
    circuit = cc.value_and_grad(traced.with_outputs(traced.outputs[:1]))
    check_against_interpreter(circuit, ring, "tape", points(circuit, ring, seed))
