"""Interval analysis, and the end-to-end bound that rests on it."""

import numpy as np
import pytest
from precise import differences
from random_circuits import evaluate, random_point, tensor_circuit

import circuitc as cc
from circuitc.ir.polynomials.ranges import Analysis
from circuitc.ir.polynomials.replacement import UnreachableError
from circuitc.ir.polynomials.rewriting import gates_of, prepare
from circuitc.ir.polynomials.spans import Span, uniform


def analyse(circuit, low, high, errors=None):
    inputs = [uniform(node.shape, *((0, 2) if node.control else (low, high))) for node in circuit.inputs]
    return Analysis(circuit, inputs, errors or {})


@pytest.mark.parametrize("seed", range(60))
def test_ranges_hold_the_values_of_random_circuits(seed):
    circuit = tensor_circuit(seed, analytic=True, indices=True)
    centre = random_point(circuit, seed)
    boxes = [Span(x - 0.01, x + 0.01) if x.dtype.kind == "f" else uniform(x.shape, 0, 2) for x in centre]
    outputs, generator = Analysis(prepare(circuit), boxes, {}).outputs, np.random.default_rng(seed)
    for _ in range(5):
        point = [
            generator.integers(0, 3, node.shape)
            if node.control
            else np.where(generator.random(node.shape) < 0.5, *box[:2])
            for node, box in zip(circuit.inputs, boxes)
        ]
        for span, value in zip(outputs, evaluate(circuit, *point)):
            assert span.low.shape == value.shape and (span.low <= value).all() and (value <= span.high).all()


@pytest.mark.slow
def test_the_error_bound_holds_for_random_circuits():
    checked = 0
    for seed in range(40):
        circuit = tensor_circuit(seed, steps=5, analytic=True, indices=True)
        try:
            result = cc.polynomialize(circuit, {"x": (-1, 1), "v": (-1, 1), "m": (-1, 1), "i": (0, 2)}, 1e-2)
        except UnreachableError:
            continue  # nested loops of products have huge ranges
        cc.verify(result.circuit, ring_only=True)
        for point in range(3):
            seen = max(
                gap.max() for gap in differences(circuit, result.circuit, random_point(circuit, point))
            )
            assert seen <= result.error_bound <= 1e-2
        checked += bool(result.report.gates)
    assert checked >= 20


@pytest.mark.parametrize(
    ("function", "most"),
    [
        (cc.nn.rms_norm, 2),
        (cc.nn.layer_norm, 2),
        (lambda x: x / cc.sqrt((x * x).sum(0) + 1), 1),
        (lambda x: cc.nn.softmax(x) @ cc.tanh(x), 1),
        (lambda x: cc.nn.causal_attention(x, x, cc.tanh(x), heads=2), 1),
    ],
)
def test_norms_and_softmax_bound_their_results(function, most):
    (span,) = analyse(prepare(cc.trace(function, x=(4, 4))), -100, 100).outputs
    assert span.size.max() == pytest.approx(most)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * cc.rsqrt((x * x).sum(1) + 1e-3),  # the roots of the rows meet the columns
        lambda x: x * cc.rsqrt((x * x.T).sum(1, keepdims=True) + 1e-3),
        lambda x: x * cc.rsqrt((x * x).sum(1, keepdims=True) * 1e-2 + 1e-3),
    ],
)
def test_what_only_looks_like_a_norm_is_not_bounded_like_one(function):
    circuit, x = cc.trace(function, x=(2, 2)), np.array([[0.0, 3.0], [0.0, 0.0]])
    (span,) = analyse(circuit, 0, 3).outputs
    assert 2 < evaluate(circuit, x)[0].max() <= span.high.max()


@pytest.mark.parametrize(
    "function",
    [
        cc.nn.rms_norm,
        cc.nn.softmax,
        cc.nn.log_softmax,
        lambda x: cc.nn.softmax(x) @ x,
        lambda x: x @ x.T,
        cc.log,
    ],
)
def test_an_error_in_the_input_is_carried(function):
    circuit, generator = cc.trace(function, x=(3, 3)), np.random.default_rng(0)
    for _ in range(30):
        x, step = generator.uniform(0.1, 2, (3, 3)), generator.choice([-1e-3, 1e-3], (3, 3))
        (span,) = Analysis(circuit, [Span(x - 1e-3, x + 1e-3, np.abs(step))], {}).outputs
        assert (np.abs(evaluate(circuit, x + step)[0] - evaluate(circuit, x)[0]) <= span.error).all()


def test_a_loop_accumulates_its_gate_s_error():
    circuit = cc.trace(
        lambda x: cc.scan(lambda total, entry: (total + cc.sin(entry), None), x[0], x)[0], x=(7,)
    )
    assert analyse(circuit, -1, 1, dict.fromkeys(gates_of(circuit), 1e-3)).error == pytest.approx(7e-3)
