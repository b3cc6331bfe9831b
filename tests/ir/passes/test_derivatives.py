import numpy as np
import pytest
import sympy
from random_circuits import evaluate, flat_circuit, random_point, tensor_circuit

import circuitc as cc
from circuitc import derivatives
from circuitc.backends.interpreter import interpret


def complex_step(circuit, point, position):
    """Each output's derivatives by one input, to full precision, without the gradient pass."""
    columns = []
    for at in np.ndindex(point[position].shape):
        moved = [a if node.control else a.astype(complex) for a, node in zip(point, circuit.inputs)]
        moved[position][at] += 1e-30j
        columns.append([output.imag * 1e30 for output in interpret(circuit, cc.rings.Complex128(), moved)])
    return [np.stack(parts, -1).reshape(parts[0].shape + point[position].shape) for parts in zip(*columns)]


@pytest.mark.parametrize("seed", range(12))
def test_tensor_circuits_against_complex_steps(seed):
    circuit = tensor_circuit(seed, 4, indices=seed % 2)
    point = random_point(circuit, seed)
    expected = zip(*(complex_step(circuit, point, position) for position in range(3)))
    for got, block in zip(evaluate(cc.jacobian(circuit), *point), sum(expected, ()), strict=True):
        np.testing.assert_allclose(got, block, atol=1e-10, strict=True)

    scalar = circuit.with_outputs(circuit.outputs[:1])
    vv, vm, mv, mm = evaluate(cc.hessian(scalar, ["v", "m"]), *point)
    by_v, by_m = (complex_step(cc.value_and_grad(scalar, ["v", "m"]), point, at)[1:] for at in (1, 2))
    for got, block in zip((vv, mv, vm, mm), by_v + by_m):
        np.testing.assert_allclose(got, block, atol=1e-10, strict=True)
    direction = np.array([1.0, -2.0, 0.5])
    np.testing.assert_allclose(
        evaluate(cc.hvp(scalar, "v"), *point, direction)[0], vv @ direction, atol=1e-10
    )


@pytest.mark.parametrize("seed", range(4))
def test_hessian_against_sympy(seed):
    circuit = flat_circuit(seed, 20, outputs=1)
    symbols = sympy.symbols(circuit.input_names)
    expected = sympy.hessian(circuit.to_sympy(), symbols)
    assert cc.equivalent(cc.hessian(circuit), cc.from_sympy(list(expected), symbols))


def test_directions_get_fresh_names():
    circuit = cc.trace(lambda x, d_x: x * x * d_x, x=(), d_x=())
    assert cc.hvp(circuit).input_names == ("x", "d_x", "d_d_x", "d_d_d_x")


@pytest.mark.parametrize("derivative", [cc.hessian, cc.hvp])
def test_second_derivatives_need_a_scalar(derivative):
    with pytest.raises(cc.CircuitError, match=f"{derivative.__name__} needs one scalar output"):
        derivative(tensor_circuit(0))


def test_forward_mode_and_functions_with_shapes():
    def curve(p, t):
        return p[0] * np.exp(-p[1] * t * np.arange(50)), p * t

    p, t, direction = np.array([2.0, 0.5]), 0.1, np.array([1.0, -3.0])
    blocks = cc.compile(derivatives.jacobian(curve, p=(2,), t=()))(p, t)
    decay = np.exp(-p[1] * t * np.arange(50))
    np.testing.assert_allclose(blocks[0], np.stack([decay, -p[0] * t * np.arange(50) * decay], 1))
    np.testing.assert_allclose(blocks[3], p)
    forward = derivatives.jvp(curve, "p", p=(2,), t=())
    assert forward.input_names == ("p", "t", "d_p")
    expected = [*curve(p, t), blocks[0] @ direction, blocks[2] @ direction]
    for found, wanted in zip(cc.compile(forward)(p, t, direction), expected, strict=True):
        np.testing.assert_allclose(found, wanted)
    tall = cc.trace(lambda p: np.sin(np.outer(np.arange(4000), p)).sum(1), p=(3,))
    assert cc.jacobian(tall).stats().gates < 20 * tall.stats().gates
    with pytest.raises(cc.CircuitError, match="a function and its shapes"):
        derivatives.jacobian(curve)


def test_both_modes_agree_at_ties_and_zeros():
    def kinks(x):
        pieces = [x.max(), abs(x[0]), np.maximum(*x), x[0] ** 2.5, np.hypot(*x), cc.nn.relu(x[1])]
        return np.stack([*pieces, np.where(x[0] > 0, np.sqrt(x[0]), x[1])])

    forward = cc.compile(cc.jacobian(cc.trace(kinks, x=(2,))))([0, 0])
    for n, row in enumerate(forward):
        gradient = cc.value_and_grad(cc.trace(lambda x, n=n: kinks(x)[n], x=(2,)))
        np.testing.assert_array_equal(row, cc.compile(gradient)([0, 0])[1])
    assert forward[0].tolist() == [0.5, 0.5] and np.isfinite(forward).all()
