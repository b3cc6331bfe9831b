import math
import sys
from concurrent.futures import ThreadPoolExecutor

import flint
import mpmath
import numpy as np
import pytest

import circuitc as cc
from circuitc.ir.passes.certify import CertificationError, NotConvexError, certify

LOGISTIC, COSH, HUBER = 1 / (6 * math.sqrt(3)), 4 / (3 * math.sqrt(3)), 1.5 / 1.25**2.5
SIGNS = (-1, 1)
sigmoid, softplus = cc.nn.sigmoid, cc.nn.softplus

# name: (loss, labels, C, M)
CONVEX = {
    "logistic": (lambda s, y: softplus(-y * s), SIGNS, 1, LOGISTIC),
    "logistic, spelled out": (lambda s, y: cc.log(1 + cc.exp(-y * s)), SIGNS, 1, LOGISTIC),
    "cross-entropy": (
        lambda s, y: -y * cc.log(sigmoid(s)) - (1 - y) * cc.log(1 - sigmoid(s)),
        (0, 1),
        1,
        LOGISTIC,
    ),
    "smooth hinge": (lambda s, y: softplus(3 * (1 - y * s)) / 3, SIGNS, 1, 9 * LOGISTIC),
    "logistic and a square": (lambda s, y: softplus(-y * s) + s * s, SIGNS, math.inf, LOGISTIC),
    "in a call": (cc.function(lambda s, y: 2 * softplus(-y * s)), SIGNS, 2, 2 * LOGISTIC),
    "with tensors": (lambda s, y: cc.log(cc.exp(cc.stack([0, -y * s])).sum()), SIGNS, 1, LOGISTIC),
    "squared": (lambda s, y: (s - y) ** 2, None, math.inf, 0),
    "squared, expanded": (lambda s, y: s * s / 2 - s * y, None, math.inf, 0),
    "pseudo-Huber": (lambda s, y: cc.sqrt(1 + (s - y) ** 2) - 1, None, 1, HUBER),
    "pseudo-Huber, as a quotient": (
        lambda s, y: (s - y) ** 2 / (1 + cc.sqrt(1 + (s - y) ** 2)),
        None,
        1,
        HUBER,
    ),
    "pseudo-Huber, irrational width": (lambda s, y: cc.sqrt(2 + (s - y) ** 2), None, 1, HUBER / 2),
    "squareplus": (lambda s, y: cc.sqrt(1 + s * s) - y * s, SIGNS, 2, HUBER),
    "log-cosh": (lambda s, y: cc.log((cc.exp(s - y) + cc.exp(y - s)) / 2), None, 1, COSH),
    "log-cosh by tanh": (lambda s, y: -cc.log(1 - cc.tanh(s - y) ** 2) / 2, None, 1, COSH),
}


def certified(loss, labels=SIGNS):
    return certify(cc.trace(loss, s=(), y=()), labels)


@pytest.mark.parametrize("name", CONVEX)
def test_constants(name):
    loss, labels, C, M = CONVEX[name]
    certificate = certified(loss, labels)
    assert pytest.approx((C, M), rel=1e-14) == (certificate.C, certificate.M)
    assert certificate.exact == (M == 0)


def test_a_constant_is_rounded_up():
    with mpmath.workprec(200):
        assert mpmath.mpf(certified(CONVEX["logistic"][0]).M) >= 1 / (6 * mpmath.sqrt(3))


@pytest.mark.parametrize("name", CONVEX)
def test_the_evaluator_is_the_gradient_passs_derivative(name):
    loss, labels, _, _ = CONVEX[name]
    certificate = certified(loss, labels)
    scores, labels = np.linspace(-3, 3, 12), np.resize(labels or (0.5, -2.0), 12).astype(float)
    derived, evaluated = (
        cc.compile(circuit, tier="interpreter")(scores, labels)
        for circuit in (certificate.derivatives, certificate.evaluator)
    )
    np.testing.assert_allclose(evaluated[:2], derived[:2], atol=1e-10)
    assert np.abs(derived[2]).max() <= certificate.M + 1e-9
    assert (np.abs(derived[2]) <= certificate.K * derived[1] + 1e-9).all()


@pytest.mark.parametrize(
    ("name", "K"), [("logistic", 1), ("log-cosh", 2), ("pseudo-Huber", 1.5), ("squared", 0)]
)
def test_the_third_derivative_against_the_second(name, K):
    certificate = certified(*CONVEX[name][:2])
    assert pytest.approx(K, rel=1e-14) == certificate.K


@pytest.mark.parametrize(
    ("name", "slope"),
    [
        ("logistic, spelled out", lambda t: -1 / (1 + mpmath.exp(t))),
        ("log-cosh", lambda t: mpmath.tanh(t - 1)),
        ("pseudo-Huber, as a quotient", lambda t: (t - 1) / mpmath.sqrt(1 + (t - 1) ** 2)),
    ],
)
def test_the_evaluator_bounds_its_rounding_and_never_overflows(name, slope):
    run = cc.compile(certified(*CONVEX[name][:2]).evaluator, tier="interpreter")
    with mpmath.workprec(300):
        for score in [0, 1, 1 + 2**-20, 0.375, -7.25, 30, -30, 800, -800, 2.0**40, -(2.0**40)]:
            value, _, error, _ = run(score, 1.0)
            assert abs(float(value) - slope(mpmath.mpf(score))) <= float(error) + 1e-300
            assert error < 1e-13


@pytest.mark.parametrize(
    "loss",
    [
        lambda s, y: cc.log(1 + (s - y) ** 2),
        lambda s, y: sigmoid(-y * s),
        lambda s, y: -s * s,
        lambda s, y: cc.cos(s - y),
        lambda s, y: cc.nn.gelu(-y * s),
        lambda s, y: y * softplus(s),  # convex for one label only
        lambda s, y: s * s - 1e-4 * cc.sqrt(1e-9 + (s - 12345.678) ** 2),  # a dip that no grid would find
    ],
)
def test_a_refusal_names_a_point_of_negative_curvature(loss):
    with pytest.raises(NotConvexError, match="not convex") as refusal:
        certified(loss)
    circuit = cc.trace(loss, s=(), y=())
    first = cc.value_and_grad(circuit, "s")
    second = cc.value_and_grad(first.with_outputs(first.outputs[1:]), "s")
    assert cc.compile(second, tier="interpreter")(refusal.value.score, refusal.value.label)[1] < 0


@pytest.mark.parametrize(
    ("loss", "labels", "message"),
    [
        (lambda s, y: s * s + cc.cos(s), SIGNS, "cannot prove"),
        (lambda s, y: softplus(s) + cc.sqrt(1 + s * s), SIGNS, "cannot prove"),
        (lambda s, y: softplus(-y * s), None, "cannot prove"),
        (lambda s, y: (y * s) ** 2, None, "cannot prove"),
        (lambda s, y: cc.exp(-y * s), SIGNS, "unbounded"),
        (lambda s, y: (s - y) ** 4, None, "unbounded"),
        # These have ℓ″ ≥ 0 wherever it exists.
        (lambda s, y: cc.sqrt((s - y) ** 2), None, "not smooth"),
        (lambda s, y: -cc.log(s * s), SIGNS, "not smooth"),
        (lambda s, y: 1 / (s * s), SIGNS, "not smooth"),
        (lambda s, y: -cc.log(-cc.exp(s)), SIGNS, "negative"),
        (lambda s, y: cc.nn.relu(1 - y * s), SIGNS, r"test_certify.py:\d+: relu is not smooth.*softplus"),
        (lambda s, y: math.inf * s * s, SIGNS, "not a real number"),
    ],
)
def test_refusals_say_why(loss, labels, message):
    with pytest.raises(CertificationError, match=message):
        certified(loss, labels)


@pytest.mark.parametrize("labels", [(), (math.nan,), ("a",), 3])
def test_bad_labels(labels):
    with pytest.raises(cc.CircuitError, match="labels"):
        certified(lambda s, y: s * s, labels)


def test_a_loss_takes_two_scalars():
    with pytest.raises(cc.CircuitError, match="two scalars"):
        certify(cc.trace(lambda s: s * s, s=()))


def test_threads_leave_flints_precision_as_it_was():
    def prove(scale):
        return certify(cc.trace(lambda s, y: softplus(-scale * y * s), s=(), y=())).M / scale**3

    before, interval = flint.ctx.prec, sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            constants = list(pool.map(prove, range(2, 14)))
    finally:
        sys.setswitchinterval(interval)
    assert flint.ctx.prec == before and constants == pytest.approx([1 / (6 * 3**0.5)] * 12)
