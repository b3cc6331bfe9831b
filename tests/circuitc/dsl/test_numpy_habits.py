"""The DSL gives what NumPy gives for the same expression."""

import inspect
import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import signal, special

import circuitc as cc
from circuitc.backends.interpreter import interpret

nn = cc.nn
X = np.random.default_rng(0).normal(size=(3, 4, 5))
ROWS, COLUMNS = np.array([[2, 0], [1, -1]]), np.array([3, 1])

EXPRESSIONS = [
    lambda x: 2 - x * 3 / (1 + x**2) + -x[0] * x[:, :1],
    lambda x: (x * x + 1) ** -1.5 + (x * x + 1) ** 0.3 + 2**x + (x * x) ** 0.5 + x**0 + x**-2,
    lambda x: X[0, 0] + x / X - np.float32(0.5) * x,
    lambda x: x @ x[0].T,
    lambda x: x[0, 0] @ x.transpose(0, 2, 1),
    lambda x: x[:1] @ x.transpose((0, 2, 1)),
    lambda x: X[0] @ x[0, 0],
    lambda x: x.sum((0, -1), keepdims=True) + np.mean(x, axis=1, keepdims=True) + x.max(),
    lambda x: x[1, ..., None, -1],
    lambda x: x[::-2, 1:3, 4:1],
    lambda x: x[:, ROWS],
    lambda x: x[:, ROWS, COLUMNS],
    lambda x: x[ROWS, :, COLUMNS],
    lambda x: x[1, :, COLUMNS],
    lambda x: x[X > 0],
    lambda x: x.reshape(-1, 6).T.ravel(),
    lambda x: np.stack([x[0], X[1], x[2] * 2], axis=-1),
    lambda x: np.concatenate([x, x[:, :2]], axis=1),
    lambda x: np.einsum("abc,adc,a->db", x, x, X[:, 0, 0]),
    lambda x: np.einsum("aii", x[:, :, :4]),
    lambda x: np.einsum("...c,dc", x, x[0]),
    lambda x: np.where(X[0] > 0, np.exp(x), np.abs(x)) + np.minimum(x, 0.2) + np.sin(x) * np.cos(x),
    lambda x: np.outer(x[0, 0], x[1, 1]) + np.dot(x[0].T, x[1]),
    lambda x: sum(row * row for row in x) + math.prod(x),
]


def run(function, *arrays):
    names = list(inspect.signature(function).parameters)
    shapes = [cc.Index(a.shape) if a.dtype.kind == "i" else a.shape for a in arrays]
    circuit = cc.trace(function, **dict(zip(names, shapes)))
    cc.verify(circuit)
    outputs = interpret(circuit, cc.rings.Float64(), arrays)
    return outputs[0] if len(outputs) == 1 else outputs


def assert_close(found, expected):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(expression):
    assert_close(run(expression, X), expression(X))


def test_index_arithmetic():
    def function(i):
        return np.stack(
            [i // 3, i % -3, 1 * (i <= 2), 1 * ((i > -2) & (i != 1) | (i == -4)), 20 // (i * i + 1)]
        )

    assert_close(run(function, np.arange(-5, 6)), function(np.arange(-5, 6)))


def test_gates_are_stable_far_out():
    x = np.array([-800.0, -3.0, 0.0, 0.5, 800.0])
    assert_close(run(lambda x: nn.sigmoid(x), x), special.expit(x))
    assert_close(run(lambda x: nn.softplus(x), x), np.logaddexp(0, x))
    assert_close(run(lambda x: nn.gelu(x), x), x * special.ndtr(x))
    assert_close(run(lambda x: nn.log_softmax(x), x), special.log_softmax(x))
    assert_close(
        run(lambda x: nn.softmax(x, mask=[1, 1, 0, 1, 0]), x),
        special.softmax(np.where([1, 1, 0, 1, 0], x, -np.inf)),
    )


def test_norms_and_cross_entropy():
    centred = X - X.mean(-1, keepdims=True)
    assert_close(
        run(lambda x: nn.layer_norm(x, 2, 1), X), 2 * centred / np.sqrt(X.var(-1, keepdims=True) + 1e-5) + 1
    )
    assert_close(run(lambda x: nn.softmax(x, axis=0), X), special.softmax(X, axis=0))
    targets = np.array([4, 0, 2, 2])
    losses = -special.log_softmax(X[0], axis=1)[np.arange(4), targets]
    assert_close(run(lambda x, t: nn.cross_entropy(x, t), X[0], targets), losses.mean())
    assert_close(
        run(lambda x, t, n: nn.cross_entropy(x, t, n), X[0], targets, np.array(3)), losses[:3].mean()
    )


def test_attention_and_convolution():
    q, k, v = X.transpose(0, 2, 1)
    expected = np.empty((5, 4))
    for t in range(5):
        for head in (slice(0, 2), slice(2, 4)):
            expected[t, head] = special.softmax(k[: t + 1, head] @ q[t, head] / np.sqrt(2)) @ v[: t + 1, head]
    assert_close(run(lambda q, k, v: nn.causal_attention(q, k, v, heads=2), q, k, v), expected)
    kernel = X[None, :2, :2] + 1
    assert_close(
        run(lambda x: nn.conv2d(x, kernel, stride=2), X), signal.correlate(X, kernel[0], "valid")[::2, ::2]
    )


def test_scan_call_and_vmap():
    @cc.function
    def affine(state, x, gain=2):
        return {"sum": state["sum"] * gain + x, "steps": state["steps"] + 1}

    def function(x):
        final, seen = cc.scan(
            lambda s, row: (affine(s, row + x[0]), s["sum"]), {"sum": x[0], "steps": 0}, x, reverse=True
        )
        return (
            final["sum"],
            final["steps"],
            seen,
            cc.vmap(lambda row: cc.scan(lambda c, e: (c * e, None), x[0, 0], row)[0])(x),
        )

    total, seen = X[0], []
    for row in X[::-1]:
        seen.insert(0, total)
        total = total * 2 + row + X[0]
    for found, expected in zip(run(function, X), [total, 3, np.array(seen), X.prod(axis=1) * X[0, 0]]):
        assert_close(found, expected)


def test_pytree_inputs_follow_the_function_and_equal_traces_are_equal():
    def function(params, x):
        return params["layers"][1] @ x + params["b"]

    shapes = {"x": (2,), "params": {"b": (), "layers": [(1,), (3, 2)]}}
    circuit = cc.trace(function, **shapes)
    assert circuit.input_names == ("params.b", "params.layers.0", "params.layers.1", "x")
    assert circuit == cc.trace(function, **shapes)


MISTAKES = [
    (lambda x: x + x[0, :, 0], ValueError, r"\(3, 4, 5\) and \(4,\) do not broadcast"),
    (lambda x: x @ x, ValueError, "inner lengths 5 and 4"),
    (lambda x: x.reshape(7, -1), ValueError, "60 entries"),
    (lambda x: x.sum(3), ValueError, "axis 3"),
    (lambda x: x[3], IndexError, "index 3 is outside an axis of length 3"),
    (lambda x: x[:, [0, 4]], IndexError, "index 4"),
    (lambda x: x[x], TypeError, "cc.Index"),
    (lambda x: x if x.sum() > 0 else -x, TypeError, "cc.where"),
    (lambda x: x if x.sum() else -x, TypeError, "cc.where"),
    (lambda x: math.exp(x.sum()), TypeError, "no number yet"),
    (lambda x: np.linalg.eig(x), TypeError, "numpy.linalg.eig cannot be traced"),
    (lambda x: x + "1", TypeError, "got str"),
    (lambda x: x / 0, ArithmeticError, "constant zero"),
    (lambda x: cc.stack([x, x[0]]), ValueError, "cannot stack"),
    (lambda x: nn.linear(x, x[0].T), ValueError, r"\(outputs, inputs\)"),
    (lambda x: cc.scan(lambda c, row: (row, None), x[0, 0], x), ValueError, "enters the scan with shape"),
]


@pytest.mark.parametrize(("function", "kind", "message"), MISTAKES)
def test_a_mistake_names_the_line_and_the_fix(function, kind, message):
    with pytest.raises(kind, match=message) as caught:
        cc.trace(function, x=X.shape)
    assert isinstance(caught.value, cc.CircuitError)
    assert str(caught.value).startswith(f"{__file__}:{function.__code__.co_firstlineno}: ")
    assert str(caught.value).count(__file__) == 1


def test_a_value_that_leaks_out_of_a_scan_is_refused():
    leaked = []

    def function(x):
        cc.scan(lambda c, row: (c, leaked.append(row)), 0.0, x)
        return leaked[0]

    with pytest.raises(cc.CircuitError, match="inside a scan"):
        cc.trace(function, x=(3,))


def test_an_error_names_its_own_circuits_line_when_another_shares_the_node():
    def first(x):
        return cc.exp(x)

    circuits = [cc.trace(first, x=()), cc.trace(lambda x: cc.exp(x) + 1, x=())]
    with pytest.raises(cc.CircuitError, match=f":{first.__code__.co_firstlineno + 1}: "):
        cc.compile(circuits[0], cc.rings.PrimeField(7))


@pytest.mark.parametrize(
    "refuse",
    [
        lambda circuit: cc.equivalent(cc.trace(lambda x: x, x=()), circuit),
        lambda circuit: cc.compile(cc.value_and_grad(circuit), cc.rings.PrimeField(7)),
        lambda circuit: cc.compile(circuit, cc.rings.Rationals()),
    ],
)
def test_a_derived_circuit_keeps_its_lines(refuse):
    def first(x):
        return cc.exp(x)

    circuit = cc.trace(first, x=())
    cc.trace(lambda x: cc.exp(x), x=())
    with pytest.raises(cc.CircuitError, match=f"py:{first.__code__.co_firstlineno + 1}:"):
        refuse(circuit)


def test_functions_of_scipy_and_scikit_learn():
    script = Path(__file__).parents[2] / "support/library_functions.py"
    outcomes = json.loads(subprocess.check_output([sys.executable, script]))
    refused = {name: text for name, text in outcomes.items() if text != "traced"}
    assert len(outcomes) - len(refused) >= 24 and refused.keys().isdisjoint(
        ["logsumexp", "softmax", "zscore"]
    )
    for name, text in refused.items():
        assert "library_functions.py:" in text and f"{name} cannot be traced" in text
