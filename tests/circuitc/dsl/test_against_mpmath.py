"""Values and Taylor coefficients at zeros, ties and extreme scales."""

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import circuitc as cc
from circuitc import rings
from circuitc.ir.digest import digest
from circuitc.ir.errors import TraceError
from circuitc.ir.gates import GATES
from circuitc.ir.gates.piecewise import GATES as PIECEWISE

ANY = [0, 1e-30, -1e-9, 0.11, -2.5, 30, -30]
POSITIVE = [1e-30, 1e-9, 0.11, 1, 2.5, 1e9, 1e30]
INSIDE = [0, 1e-30, -0.11, 0.999999]
FUNCTIONS = {
    **{
        name: (getattr(np, name), getattr(mp, name), ANY)
        for name in ["exp", "expm1", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
    },
    **{
        name: (getattr(np, name), getattr(mp, name), POSITIVE)
        for name in ["log", "log10", "log1p", "sqrt", "cbrt"]
    },
    **{name: (getattr(special, name), getattr(mp, name), [*ANY[:5], 8]) for name in ("erf", "erfc")},
    "arctan": (np.arctan, mp.atan, [*ANY, *POSITIVE[:-1], 1e20]),
    "arcsinh": (np.arcsinh, mp.asinh, ANY + POSITIVE),
    "arccosh": (np.arccosh, mp.acosh, [1.000001, *POSITIVE[4:]]),
    "arcsin": (np.arcsin, mp.asin, INSIDE),
    "arccos": (np.arccos, mp.acos, INSIDE),
    "arctanh": (np.arctanh, mp.atanh, INSIDE),
    "sinc": (np.sinc, mp.sincpi, [*ANY[:5], 0.95, 0.96, 30.5]),
    "expit": (special.expit, lambda x: 1 / (1 + mp.exp(-x)), ANY),
    "log_expit": (special.log_expit, lambda x: -mp.log1p(mp.exp(-x)), ANY),
    "logit": (special.logit, lambda x: mp.log(x / (1 - x)), [1e-30, 0.11, 0.5, 0.5 + 1e-9, 0.999999]),
    "ndtr": (special.ndtr, mp.ncdf, [*ANY[:5], -20]),
    "gelu": (cc.nn.gelu, lambda x: x * mp.ncdf(x), ANY[:5]),
    "gammaln": (special.gammaln, mp.loggamma, POSITIVE[1:]),
    "gamma": (special.gamma, mp.gamma, [0.11, 1, -2.5, 30]),
    "psi": (special.psi, mp.digamma, [*POSITIVE[1:], -2.5]),
    "betaln": (lambda x: special.betaln(3, x), lambda x: mp.log(mp.beta(3, x)), [0.11, 3, 29, 31, 1e17]),
    "betaln, tied": (lambda x: special.betaln(x, x), lambda x: mp.log(mp.beta(x, x)), [3, 40, 1e9]),
    "xlogy": (lambda x: special.xlogy(x - 1, 0.3 * x), lambda x: (x - 1) * mp.log(0.3 * x), [1, 2.5]),
    "entr": (special.entr, lambda x: -x * mp.log(x), POSITIVE),
    "rel_entr": (lambda x: special.rel_entr(x, 1), lambda x: x * mp.log(x), POSITIVE),
    "hypot": (lambda x: np.hypot(x, 2 * x), lambda x: x * mp.sqrt(5), [1e-200, 1, 1e200]),
    "arctan2": (lambda x: np.arctan2(x, 1e200), lambda x: mp.atan(x / 1e200), [1e200, -1e199]),
    "logaddexp": (lambda x: np.logaddexp(x, 0), lambda x: mp.log1p(mp.exp(x)), ANY),
    "logsumexp": (lambda x: cc.logsumexp([x, -x]), lambda x: mp.log(2 * mp.cosh(x)), ANY[:5]),
    "power": (lambda x: x**2.3, lambda x: x**2.3, POSITIVE),
    "whole power": (lambda x: x**5 + x**2, lambda x: x**5 + x**2, ANY),
    "negative power": (lambda x: x**-3, lambda x: x**-3, POSITIVE),
    "traced power": (lambda x: x**x, lambda x: x**x, [0.11, 1, 2.5, 30]),
    "exponential": (lambda x: np.float_power(0.3, x), lambda x: mp.mpf(0.3) ** x, ANY),
    "exp2": (np.exp2, lambda x: 2**x, ANY),
    "log2": (np.log2, lambda x: mp.log(x, 2), POSITIVE),
    "reciprocal": (np.reciprocal, lambda x: 1 / x, POSITIVE),
    "quotient": (lambda x: (x + 2) / (x * x + 1), lambda x: (x + 2) / (x * x + 1), ANY),
    "rsqrt": (cc.rsqrt, lambda x: 1 / mp.sqrt(x), POSITIVE),
    "negative cbrt": (np.cbrt, lambda x: -mp.cbrt(-x), [-0.11, -8, -1e30]),
    "softplus": (cc.nn.softplus, lambda x: mp.log1p(mp.exp(x)), [*ANY, 700, -700]),
    "xlog1py": (lambda x: special.xlog1py(x, x), lambda x: x * mp.log1p(x), INSIDE),
    "rel_entr by y": (lambda x: special.rel_entr(2.5, x), lambda x: 2.5 * mp.log(2.5 / x), POSITIVE),
    "gammaln, negative": (special.gammaln, lambda x: mp.log(abs(mp.gamma(x))), [-0.11, -2.5, -30.3]),
    "hypot, on an axis": (lambda x: np.hypot(x, 3), lambda x: mp.hypot(x, 3), ANY),
    "arctan2, by x": (lambda x: np.arctan2(2, x), lambda x: mp.atan2(2, x), ANY),
    "softmax": (lambda x: cc.nn.softmax([x, 0, -x])[0], lambda x: mp.exp(x) / (1 + 2 * mp.cosh(x)), ANY[:5]),
    "log_softmax": (lambda x: cc.nn.log_softmax([x, 0])[0], lambda x: -mp.log1p(mp.exp(-x)), ANY[:5]),
    "norm": (lambda x: np.linalg.norm(cc.stack([x, 3, x])), lambda x: mp.sqrt(2 * x * x + 9), ANY),
    "std": (lambda x: np.std(cc.stack([x, 1, -1])), lambda x: mp.sqrt(2 * x * x + 6) / 3, ANY),
    "prod": (lambda x: np.prod(x * np.arange(1, 4)), lambda x: 6 * x**3, ANY),
    "slogdet": (
        lambda x: np.linalg.slogdet(x + np.diag([40, 1]))[1],
        lambda x: mp.log(abs(41 * x + 40)),
        ANY,
    ),
    "inv": (lambda x: np.linalg.inv(x + np.diag([40, 1]))[0, 1], lambda x: -x / (41 * x + 40), ANY[:5]),
    "cholesky": (lambda x: np.linalg.cholesky(np.eye(2) + x)[1, 0], lambda x: x / mp.sqrt(1 + x), INSIDE),
    "expm": (lambda x: cc.expm(x * np.array([[0, 1], [-1, 0]]))[0, 1], mp.sin, ANY[:5]),
    "find_root": (lambda x: cc.find_root(lambda y: np.sinh(y) - x, 1), mp.asinh, ANY[:5]),
}


def test_the_sweep_reaches_every_smooth_gate():
    circuits = [cc.value_and_grad(lambda x, f=own[0]: f(x), x=()) for own in FUNCTIONS.values()]
    reached = {node.op for circuit in circuits for node in circuit.walk(special=True)}
    piecewise = {gate.name for gate in PIECEWISE}
    assert set(GATES) - piecewise - reached == {"unity", "unless_endless", "imag_adjoint"}  # tested elsewhere


@pytest.mark.quick_one_in(5)
@pytest.mark.parametrize(
    ("tier", "degree"), [("interpreter", 6), pytest.param("tensor", 9, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_series(name, tier, degree):
    function, reference, points = FUNCTIONS[name]
    circuit = cc.trace(lambda x: function(x), x=())
    series = cc.compile(circuit, rings.Series(degree), tier=tier)
    gradient = cc.compile(cc.value_and_grad(circuit), tier=tier)
    for point in points:
        # A step in proportion keeps the coefficients within the range of floats.
        step = point if point > 1e8 or point < -1e8 or (point in (1e-30, 1e-200) and 0 not in points) else 1
        with mp.workdps(120):
            expected = np.array(
                mp.taylor(lambda t, x=point, h=step: reference(x + t * h), 0, degree, chop=False), float
            )
        if (abs(point) < 1e100 and point != 1e-200) or name in ("hypot", "arctan2"):
            found = series([point, step, *[0] * (degree - 1)])
            slack = 1e-15 * abs(expected[1:]).max() + 1e-100 * (step == 1)
            np.testing.assert_allclose(found[1:], expected[1:], rtol=1e-10, atol=slack, err_msg=str(point))
        value, slope = gradient(point)
        assert value == pytest.approx(expected[0], rel=1e-12, abs=1e-300), point
        assert slope * step == pytest.approx(expected[1], rel=1e-11, abs=slack), point


def run(function, x, ring=None, tier=None):
    return cc.compile(cc.trace(function, x=np.shape(x)), ring, tier=tier)(x)


def test_a_high_coefficient_of_sinc():
    found = cc.compile(cc.trace(np.sinc, x=()), rings.Series(12), tier="interpreter")([0.11, 1, *[0] * 11])
    with mp.workdps(60):
        np.testing.assert_allclose(found, np.array(mp.taylor(mp.sincpi, 0.11, 12), float), rtol=1e-11)


def test_single_precision():
    single = rings.Float32()
    slope = cc.compile(cc.value_and_grad(cc.trace(np.arcsinh, x=())), single)(1e25)[1]
    assert slope == pytest.approx(1e-25, rel=1e-6, abs=0)
    assert run(np.nan_to_num, [np.inf, -np.inf], single).tolist() == [np.finfo("f").max, np.finfo("f").min]
    tenths = np.full((2, 1_000_003), 0.1, "f")
    totals = cc.compile(cc.trace(lambda x: (x.sum(), x @ x), x=tenths.shape[1:]), single)(tenths)
    np.testing.assert_allclose(totals, [[100_000.3] * 2, [10_000.03] * 2], rtol=1e-5)


def test_means_of_counts():
    assert run(lambda x: np.mean(x > 0) == 1, np.ones(49))
    x = np.array([1.9, 2.9, 2.9])
    assert run(lambda x: np.mean(x, dtype=int), x) == np.mean(x, dtype=int)
    with pytest.raises(TraceError, match="variance"):
        run(lambda x: np.var(x, dtype=int), x)


def test_shifts():
    i = np.array([-9, 0, 37])
    circuit = cc.trace(
        lambda i, k: (i >> 2, i << k, np.right_shift(i, k), 1 << k), i=cc.Index(3), k=cc.Index()
    )
    for found, expected in zip(cc.compile(circuit)(i, 3), (i >> 2, i << 3, i >> 3, 8)):
        np.testing.assert_array_equal(found, expected)
    with pytest.raises(TraceError, match="work on indices"):
        run(lambda x: x >> 2, 1.0)


def test_quotients_of_integers():
    circuit = cc.trace(lambda x, y: (x // y, x % y, x // 256), x=(), y=())
    for x, y in [(10**30 + 7, 3), (-7, 2), (7, -2), (-8, -2)]:
        assert [int(own) for own in cc.compile(circuit, rings.Integers())(x, y)] == [x // y, x % y, x // 256]


def test_stored_sketches_still_know_an_accuracy():
    accuracy = cc.trace(lambda x: (x.argmax(1) == np.arange(3)).mean(), x=(3, 3))
    assert digest(accuracy) == "818da0c51267484cef37851c2ab22d0034880835a9f6c77c095ee3f8075d6a80"
