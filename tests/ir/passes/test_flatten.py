import numpy as np
import pytest
from random_circuits import assert_same_values, evaluate, flat_circuit, tensor_circuit

import circuitc as cc
from circuitc.ir.errors import IndexRangeError, LimitError
from circuitc.ir.verify import require_smooth


@pytest.mark.parametrize("seed", range(40))
def test_random_circuits_keep_their_values_and_signature(seed):
    circuit = tensor_circuit(seed, analytic=seed % 2, nonsmooth=seed % 3 == 0, indices=seed % 4 < 2)
    flat = cc.flatten(circuit)
    cc.verify(flat)
    assert flat.inputs == circuit.inputs
    assert_same_values(circuit, flat)
    assert {node.op for node in flat.nodes if node.shape} <= {"input", "reshape", "slice", "concat", "table"}
    assert not flat.bodies
    if seed % 4 >= 2:
        assert not any(node.control for node in flat.nodes)


@pytest.mark.parametrize("seed", range(8))
def test_flattening_commutes_with_the_gradient(seed):
    circuit = tensor_circuit(seed, steps=4, analytic=True)
    circuit = circuit.with_outputs(circuit.outputs[:1])
    assert_same_values(cc.flatten(cc.value_and_grad(circuit)), cc.value_and_grad(cc.flatten(circuit)))


def test_a_flat_circuit_is_left_alone():
    assert cc.flatten(flat_circuit(0)) == flat_circuit(0)


@pytest.mark.parametrize("row", [[1000, 999, -1000, 0, 3], [-1e30, 2000, 2001, -1e30, -1e30], [-5e4] * 5])
@pytest.mark.parametrize("softmax", [cc.nn.softmax, cc.nn.log_softmax])
def test_softmax_stays_smooth_and_stable(softmax, row):
    circuit = cc.trace(lambda x: softmax(x), x=(5,))
    flat = cc.flatten(circuit)
    require_smooth(flat, "this test")
    np.testing.assert_allclose(evaluate(flat, row), evaluate(circuit, row), rtol=1e-12)


def test_masked_entries_of_a_softmax_take_no_part():
    flat = cc.flatten(cc.trace(lambda x, keep: cc.nn.softmax(x, mask=keep), x=(4,), keep=cc.Index(4)))
    (result,) = evaluate(flat, [np.nan, -2000, np.inf, -2000], [0, 1, 0, 1])
    assert result.tolist() == [0, 0.5, 0, 0.5]


def test_an_index_out_of_range_is_still_an_error():
    flat = cc.flatten(cc.trace(lambda v, i: v[i], v=(3,), i=cc.Index()))
    with pytest.raises(IndexRangeError, match="index 3 is outside"):
        evaluate(flat, [1, 2, 3], 3)
    with pytest.raises(IndexRangeError, match=r"test_flatten.py:\d+: index 3 is outside"):
        cc.flatten(cc.trace(lambda v: v[cc.arange(3) + 1], v=(3,)))


def test_empty_axes_and_loops():
    def empty(v, x):
        return v[:0] * x, v[:0].sum() + x, *cc.scan(lambda c, _: (c * c, c), x, length=0)

    circuit = cc.trace(empty, v=(2,), x=())
    assert_same_values(circuit, cc.flatten(circuit))


@pytest.mark.parametrize(
    "function",
    [
        lambda m: m @ m,
        lambda m: cc.scan(lambda c, _: (c, None), m[0, 0], length=10**12)[0],
        lambda m: cc.broadcast_to(m, (10**6, 1000, 1000)),
    ],
)
def test_too_large_is_refused_with_the_size_and_an_alternative(function):
    with pytest.raises(LimitError, match=r"[\d,]{13,} scalar values.*5,000,000.*cc.compile"):
        cc.flatten(cc.trace(function, m=(1000, 1000)))
