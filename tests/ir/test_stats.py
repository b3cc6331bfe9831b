import math

import numpy as np
import pytest
from random_circuits import flat_circuit, tensor_circuit

import circuitc as cc
from circuitc.ir.errors import LimitError


def figures(stats):
    return stats.adds, stats.muls, stats.depth, stats.mul_depth, stats.degree


def loop(step, length, carries=1):
    return cc.trace(
        lambda x: cc.scan(lambda c, _: (step(x, *c), None), (x,) * carries, length=length)[0], x=()
    )


@pytest.mark.parametrize("exact", [True, False])
def test_a_small_polynomial(exact):
    stats = cc.trace(lambda x, v: x * x + cc.sum(v * v) * x + 3, x=(), v=(3,)).stats(exact)
    assert figures(stats) == (4, 5, 6, 2, 3)
    assert (stats.gates, stats.by_kind, stats.exact) == (9, {"mul": 5, "add": 4}, exact)
    assert stats.peak_live == 8  # x, v, x·x and v·v
    assert ("≤ 9" in str(stats)) != exact


@pytest.mark.parametrize("seed", range(60))
def test_the_formulas_bound_the_flat_circuit(seed):
    circuit = tensor_circuit(seed, analytic=seed % 3 == 0, nonsmooth=seed % 5 == 0, indices=seed % 2)
    bounds, exact = circuit.stats(exact=False), circuit.stats(exact=True)
    assert figures(exact) == figures(cc.flatten(circuit).stats(exact=True))
    assert exact.by_kind == cc.flatten(circuit).stats(exact=False).by_kind
    assert all(bound >= value for bound, value in zip(figures(bounds), figures(exact)))
    assert exact.nonscalar_muls <= min(exact.muls, bounds.nonscalar_muls)
    assert exact.nonscalar_depth <= min(exact.mul_depth, bounds.nonscalar_depth)
    assert all(bounds.by_kind[kind] >= number for kind, number in exact.by_kind.items())


def test_the_formulas_are_tight_when_no_gates_merge():
    layer = cc.function(lambda w, h, row: (w @ h) * row + h)

    def network(w, h, rows):
        return cc.scan(lambda state, row: (layer(w, state, row), None), h, rows)[0].sum()

    circuit = cc.trace(network, w=(4, 4), h=(4,), rows=(50, 4))
    assert figures(circuit.stats(exact=False)) == figures(circuit.stats(exact=True))


@pytest.mark.parametrize("length", [0, 1, 2, 5, 33, 34, 90])
@pytest.mark.parametrize(
    "step",
    [
        lambda x, a, b: (b, a * x),
        lambda x, a, b: (a * x, a * b),
        lambda x, a, b: (b, a * b + a),
        lambda x, a, b: (a + b, x * x * x),
        lambda x, a, b: (x, a * a),
    ],
)
def test_loops_by_formula_against_unrolling(step, length):
    circuit = loop(step, length, carries=2)
    bounds, exact = circuit.stats(exact=False), circuit.stats(exact=True)
    assert (bounds.depth, bounds.mul_depth) == (exact.depth, exact.mul_depth)
    assert bounds.degree >= exact.degree
    assert bounds.degree == exact.degree or length > 33


def test_a_long_loop_is_never_unrolled():
    steps = 10**9
    assert figures(loop(lambda x, c: (c * x + 1,), steps).stats()) == (
        steps,
        steps,
        2 * steps,
        steps,
        steps + 1,
    )
    assert loop(lambda x, c: (c * c,), 1000).stats(exact=False).degree == 2**1000
    assert loop(lambda x, c: (c * c,), steps).stats().degree == math.inf
    with pytest.raises(LimitError, match="exact=False"):
        loop(lambda x, c: (c * c,), steps).stats(exact=True)


def test_a_long_training_is_counted_by_formula():
    gradient = cc.value_and_grad(cc.trace(lambda w, x: cc.nn.log_softmax(w @ x)[0], w=(30, 40), x=(40,)), "w")

    def training(steps):
        def train(w, x):
            return cc.scan(lambda now, _: (now - cc.call(gradient, now, x)[1] / 8, None), w, length=steps)[0]

        return cc.trace(train, w=(30, 40), x=(40,)).stats(exact=False)

    one, many = training(1), training(100_000)
    assert many.gates == 100_000 * one.gates > 10**8
    assert (many.depth, many.peak_live, many.degree) == (100_000 * one.depth, one.peak_live, math.inf)


def test_a_gate_on_a_constant_keeps_the_degree():
    assert cc.trace(lambda x: x * cc.exp(2), x=()).stats().degree == 1


@pytest.mark.parametrize("seed", range(5))
def test_peak_live_values_against_a_direct_count(seed):
    circuit = flat_circuit(seed)
    nodes = [node for node in circuit.nodes if node.operands]

    def held(position):
        made = {*circuit.inputs, *nodes[: position + 1]}
        wanted = {*circuit.outputs, *(operand for node in nodes[position:] for operand in node.operands)}
        return len(made & wanted)

    assert circuit.stats().peak_live == max(map(held, range(len(nodes))))


@pytest.mark.parametrize("exact", [True, False])
def test_products_with_a_constant_are_told_apart(exact):
    def rounds(state):
        def step(state, constants):
            return cc.asarray([[2, 3], [5, 7]]) @ (state * constants * 3 + constants * constants) ** 5, None

        return cc.scan(step, state, np.arange(1.0, 9).reshape(4, 2))[0]

    stats = cc.trace(rounds, state=(2,)).stats(exact)
    assert (stats.nonscalar_muls, stats.nonscalar_depth) == (4 * 2 * 3, 4 * 3)
    assert (stats.muls, stats.mul_depth) == (4 * (2 * 6 + 4), 4 * 6)
