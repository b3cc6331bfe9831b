"""The Numba tier and exported C give the interpreter's results."""

import numpy as np
import pytest
from exported import CFault, built, needs_gcc
from random_circuits import flat_circuit, tensor_circuit
from ring_cases import RINGS, assert_agree, random_elements

import circuitc as cc
from circuitc import rings
from circuitc.backends.source import python, routines
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.gates import GATES

WRITTEN = {
    **{name: ring for name, ring in RINGS.items() if ring.dtype != object and name != "interval"},
    "binary": rings.PrimeField(2),
    "nested-series": rings.Series(1, rings.Series(1)),
}
TARGETS = [pytest.param("c", marks=needs_gcc), "numba"]


def on(target, circuit, ring=None):
    return built(circuit, ring) if target == "c" else cc.compile(circuit, ring, tier="numba")


def point_for(circuit, ring, seed, count=()):
    rng = np.random.default_rng(seed)
    return [
        rng.integers(0, 3, (*count, *node.shape))
        if node.control
        else random_elements(ring, (*count, *node.shape), rng)
        for node in circuit.inputs
    ]


def check(target, circuit, ring, point):
    assert_agree(
        ring, on(target, circuit, ring)(*point), cc.compile(circuit, ring, tier="interpreter")(*point)
    )


def random_circuit(ring, seed, steps):
    gates = {"analytic": "exp" in ring.gates, "nonsmooth": "relu" in ring.gates}
    return tensor_circuit(seed, steps=steps, indices=True, **gates)


@needs_gcc
@pytest.mark.parametrize("name", WRITTEN)
def test_random_circuits_in_c(name):
    ring, seed = WRITTEN[name], list(WRITTEN).index(name)
    traced = random_circuit(ring, seed, steps=4)
    gradient = cc.value_and_grad(traced.with_outputs(traced.outputs[:1]), ["v", "m"])
    for circuit in (traced if ring.parts > 2 else gradient, flat_circuit(seed)):
        check("c", circuit, ring, point_for(circuit, ring, seed))


@pytest.mark.parametrize("name", ["float64", "float32", "complex-series", "baby-bear", "goldilocks"])
def test_random_tensor_circuits_in_numba(name):
    ring, seed = WRITTEN[name], list(WRITTEN).index(name)
    circuit = random_circuit(ring, seed, steps=3)
    check("numba", circuit, ring, point_for(circuit, ring, seed))


@pytest.mark.parametrize("target", TARGETS)
def test_a_long_run_of_kernels_in_a_loop_is_cut_into_functions(target, monkeypatch):
    def recurrence(weights, rows, picks):
        def step(state, item):
            return cc.tanh(weights @ state + item[0]) * weights[item[1]], state.sum()

        return cc.scan(step, rows[0], (rows, picks))[1].sum()

    monkeypatch.setattr(routines, "_STAGE", 2)
    monkeypatch.setattr(python, "_MOST_LINKED", 0)  # as in a large module
    traced = cc.trace(recurrence, weights=(3, 3), rows=(4, 3), picks=cc.Index(4))
    circuit, ring = cc.value_and_grad(traced, ["weights"]), rings.Float64()
    assert "stage_" in cc.export(circuit, target)
    check(target, circuit, ring, point_for(circuit, ring, 0))


def test_a_kernel_that_is_called_by_address_reports_its_fault(monkeypatch):
    monkeypatch.setattr(python, "_MOST_LINKED", 0)
    run = on("numba", cc.trace(lambda v, i: v[i], v=(3,), i=cc.Index(())))
    assert "BY_ADDRESS = True" in run.source and run([1, 2, 3], 2) == 3
    with pytest.raises(IndexError):
        run([1, 2, 3], 3)


@pytest.mark.parametrize("name", ["complex", "mersenne", "prime-64", "uint64"])
def test_batches_of_random_scalar_circuits_in_numba(name):
    ring, circuit = WRITTEN[name], flat_circuit(len(name), gates=12)
    shared, *others = point_for(circuit, ring, 0, (11,))
    check("numba", circuit, ring, [shared[0], *others])


@pytest.mark.quick_one_in(3)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["float64", "float32", "complex"])
def test_every_gate(target, name):
    ring, x, y = WRITTEN[name], build.input_("x"), build.input_("y")
    gates = [gate for gate in GATES.values() if (gate.name in ring.gates or gate.mixes) and not gate.fault]
    results = [build.gate(gate.name, *[x if gate.domain[0] < 1 else y, y][: gate.arity]) for gate in gates]
    point = np.array([0.6 - 0.7j, 1.3 + 0.2j] if name == "complex" else [0.6, 1.3], ring.dtype)
    check(target, Circuit([x, y], [build.stack(results)]), ring, point)


@pytest.mark.parametrize("target", [*TARGETS, "jax"])
def test_the_complex_error_function(target):
    from scipy.special import erf

    axis = np.array([-9, -3, -0.49, 0, 1e-9, 0.36, 0.51, 1, 2.5, 5])
    grid = axis + 1j * axis[:, None]
    circuit, ring = cc.trace(cc.erf, x=grid.shape), rings.Complex128()
    run = cc.compile(circuit, ring, tier="jax") if target == "jax" else on(target, circuit, ring)
    np.testing.assert_allclose(run(grid), erf(grid), rtol=1e-13)


@pytest.mark.parametrize("target", TARGETS)
def test_index_arithmetic_floors_wraps_and_is_checked(target):
    def indexed(v, i, j):
        return v[i[0]] * j[0], i // j, i % j, i * (2**62 + 1), (i == i) + ((i < j) * 1 < 3)

    circuit = cc.trace(indexed, v=(2,), i=cc.Index(6), j=cc.Index(6))
    point = [np.array([2.0, 3]), np.array([1, -7, 7, -7, -(2**63), 0]), np.array([2, 2, -2, -2, -1, 5])]
    run = on(target, circuit)
    for got, wanted in zip(run(*point), cc.compile(circuit, tier="interpreter")(*point), strict=True):
        assert got.tolist() == wanted.tolist()
    with pytest.raises(CFault if target == "c" else cc.CircuitError, match=r"^2$|division by zero"):
        run(point[0], point[1], point[2] * [1, 1, 1, 0, 1, 1])
    run = on(target, cc.trace(lambda v, i: v[i + 1], v=(2,), i=cc.Index(())))
    for index in (1, -2):
        with pytest.raises(CFault if target == "c" else IndexError, match=r"^1$|outside its axis"):
            run([2.0, 3.0], index)


@pytest.mark.parametrize("target", TARGETS)
def test_division_in_a_field(target):
    run = on(target, cc.trace(lambda x, i: i / x, x=(), i=cc.Index(())), rings.PrimeField(2**64 - 59))
    assert run(3, -6) == 2**64 - 61
    with pytest.raises(CFault if target == "c" else cc.CircuitError, match=r"^2$|division by zero"):
        run(0, 1)


@needs_gcc
def test_true_lengths_empty_axes_and_special_numbers():
    def odd(x, nothing, length):
        kept = cc.where(cc.arange(4) < length, x * x, 0).sum()
        empty = cc.scan(lambda carry, row: (carry, row), x, nothing)
        return kept, nothing.sum(0), empty[0], x + np.array([np.inf, -np.inf, np.nan, -0.0]), cc.zeros(2)

    circuit = cc.trace(odd, x=(4,), nothing=(0, 2), length=cc.Index(()))
    run = built(circuit, level="-O3")
    for length in (-1, 0, 3, 9):
        point = np.arange(4.0), np.empty((0, 2)), length
        np.testing.assert_equal(run(*point), cc.compile(circuit, tier="interpreter")(*point))


@needs_gcc
def test_a_long_irregular_circuit_crosses_functions():
    circuit = cc.value_and_grad(flat_circuit(0, gates=3000, outputs=1))
    assert "gates_1(" in cc.export(circuit, "c", RINGS["field-series"])
    check("c", circuit, RINGS["field-series"], point_for(circuit, RINGS["field-series"], 0))


@pytest.mark.parametrize("target", TARGETS)
def test_the_gradient_of_a_padded_convolution(target):
    def loss(image, kernel):
        return (cc.nn.conv2d(image, kernel, padding=1) ** 2).sum()

    circuit = cc.value_and_grad(cc.trace(loss, image=(4, 4, 8), kernel=(8, 3, 3, 8)))
    check(target, circuit, rings.Float64(), point_for(circuit, rings.Float64(), 0))
