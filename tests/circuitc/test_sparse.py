"""Sparse Jacobians and Hessians hold what the dense ones do, in few entries and few sweeps."""

import numpy as np
import pytest
from random_circuits import evaluate, flat_circuit, random_point, tensor_circuit

import circuitc as cc
from circuitc.ir.errors import LimitError


def dense_jacobian(circuit, point):
    blocks = iter(evaluate(cc.jacobian(circuit), *point))
    variables = [node for node in circuit.inputs if not node.control]
    return np.block(
        [[next(blocks).reshape(out.size, own.size) for own in variables] for out in circuit.outputs]
    )


def check(circuit, seed=0, tier="interpreter"):
    point = random_point(circuit, seed)
    matrix = cc.sparse_jacobian(circuit)
    np.testing.assert_allclose(
        matrix.compile(tier=tier)(*point).toarray(), dense_jacobian(circuit, point), 1e-9, 1e-10
    )
    return matrix


def check_hessian(circuit, seed=0):
    point, both = random_point(circuit, seed), cc.value_and_grad(circuit)
    matrix = cc.sparse_hessian(circuit)
    found = matrix.compile(tier="interpreter")(*point).toarray()
    np.testing.assert_allclose(found, dense_jacobian(both.with_outputs(both.outputs[1:]), point), 1e-9, 1e-9)
    assert (found == found.T).all()
    return matrix


@pytest.mark.parametrize("seed", range(25))
def test_random_circuits(seed):
    tensors = tensor_circuit(seed, steps=4, analytic=True, nonsmooth=seed % 2, indices=seed % 3 == 0)
    for circuit in (tensors, flat_circuit(seed, gates=15, inputs=8, outputs=4)):
        check(circuit, seed)
        check_hessian(circuit.with_outputs(circuit.outputs[:1]), seed)


BAND = np.eye(12) + 2 * np.eye(12, k=1)
step = cc.function(lambda a, b: cc.stack([a[0] * b[1], cc.sin(a[1])]))

EXACT = [
    lambda x: x[1:] * x[:-1],
    lambda x: BAND @ x**2 + x @ BAND,
    lambda x: np.cumsum(x)[::3] * np.arange(4),
    lambda x: np.where(cc.arange(12) % 3 == 0, x, np.roll(x, 1)),
    lambda x: x * np.floor(x[::-1] + 5) + cc.stop_gradient(x.sum()),
    lambda x: cc.nn.softmax(x.reshape(4, 3), mask=[1, 0, 1]),
    lambda x: cc.zeros(3).at[np.array([0, 0, 2])].add(x[:3] ** 2),
    lambda x: cc.stack([step(row, row[::-1]) for row in x.reshape(6, 2)]),
    lambda x: cc.scan(lambda last, row: (row, step(last, row)), x[:2], x.reshape(6, 2), reverse=True)[1],
    lambda x: cc.scan(lambda at, _: (at + 2, x[at] * x[at + 1]), cc.asindex(0), length=6)[1],
    lambda x: cc.vmap(lambda m: np.linalg.det(m))(x.reshape(3, 2, 2)),
    lambda x: cc.concatenate([x * x[0], (x * x).sum(keepdims=True)]),
    lambda x: cc.zeros(2),
]


@pytest.mark.parametrize("function", EXACT)
def test_the_pattern_is_no_larger_than_it_must_be(function):
    circuit = cc.trace(function, x=12)
    assert (
        check(circuit).pattern.toarray() == (dense_jacobian(circuit, random_point(circuit, 0)) != 0)
    ).all()


def test_a_full_row_and_a_full_column_take_few_sweeps():
    def arrow(x):
        return cc.concatenate([x[1:] * x[:-1] * x[0], (x**3).sum(keepdims=True)])

    for size, verify in ((9, True), (20_000, False)):
        circuit, scalar = cc.trace(arrow, x=size), cc.trace(lambda x: arrow(x).sum(), x=size)
        matrices = (
            (check(circuit, tier="tensor"), check_hessian(scalar))
            if verify
            else (cc.sparse_jacobian(circuit), cc.sparse_hessian(scalar))
        )
        for matrix in matrices:
            assert matrix.pattern.nnz < 5 * size and matrix.circuit.stats(exact=False).gates < 200 * size


@pytest.mark.parametrize("regular", [True, False])
def test_a_python_loop_gives_what_its_vector_form_does(regular):
    def term(a, b, scale, weight):
        return cc.sin(a * b) * weight + np.where(a > 0, b**3, a) / scale

    def written_out(x, scale):
        terms, chain = [term(x[k], x[k + 1], scale, k + 0.5) for k in range(99)], x[0]
        for _ in range(0 if regular else 500):
            chain = cc.sin(chain)
        return cc.stack([*terms, sum(terms) + 0 * chain, cc.asarray(2)])

    def whole(x, scale):
        terms = term(x[:-1], x[1:], scale, np.arange(99) + 0.5)
        return np.append(terms, [terms.sum(), 2])

    for derive, finish in ((cc.sparse_jacobian, cc.asarray), (cc.sparse_hessian, cc.sum)):
        circuits = [
            cc.trace(lambda x, scale, own=own, finish=finish: finish(own(x, scale)), x=100, scale=())
            for own in (written_out, whole)
        ]
        matrices, point = [derive(own, ["scale", "x"]) for own in circuits], random_point(circuits[0], 0)
        assert (len(matrices[0].circuit.nodes) < 500) == regular
        np.testing.assert_allclose(
            *(own.compile(tier="interpreter")(*point).toarray() for own in matrices), 1e-9
        )


def test_inputs_rings_and_batches():
    circuit = cc.trace(lambda p, y, i: (p["a"] * y, p["b"][i] ** 2), p={"a": 2, "b": 2}, y=(), i=cc.Index())
    matrix = cc.sparse_jacobian(circuit, "p")
    assert matrix.pattern.toarray().tolist() == [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1]]
    run = matrix.compile(cc.rings.PrimeField(7))
    first, second = run({"a": [1, 2], "b": [3, 4]}, [5, 6], 1)
    first.eliminate_zeros()
    assert (first.nnz, second.data.tolist()) == (3, [6, 6, 0, 1])
    with pytest.raises(cc.CircuitError, match="cannot hold elements of Series"):
        matrix.compile(cc.rings.Series(1))


def test_refusals(monkeypatch):
    with pytest.raises(cc.CircuitError, match="one scalar output"):
        cc.sparse_hessian(cc.trace(lambda x: x, x=2))
    with pytest.raises(cc.CircuitError, match="listed twice"):
        cc.sparse_jacobian(cc.trace(lambda x: x, x=2), ["x", "x"])
    with pytest.raises(LimitError, match="100,000,000 entries"):
        cc.sparse_jacobian(cc.trace(lambda x: cc.broadcast_to(x.sum(), 10_000), x=10_000))
    monkeypatch.setattr("circuitc.ir.passes.sparsity.MOST_ENTRIES", 1000)
    with pytest.raises(LimitError, match="not sparse"):
        cc.sparse_jacobian(cc.trace(lambda x: np.cumsum(x), x=100))
