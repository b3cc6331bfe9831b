"""while_loop and find_root, on every target and through every pass."""

import inspect
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from exported import CFault, built, needs_gcc
from scipy.special import binom

import circuitc as cc
from circuitc.derivatives import jvp
from circuitc.dsl.loops import while_loop
from circuitc.dsl.roots import find_root
from circuitc.ir.errors import InputError, NumericalError, ShapeError, UnsupportedError
from circuitc.ir.idle import idling
from circuitc.ir.passes.gradient import value_and_grad

SLOW = pytest.mark.slow
TIERS = ["interpreter", "tape", "tensor", pytest.param("numba", marks=SLOW), pytest.param("jax", marks=SLOW)]


def shrunk(x, steps=40):
    return while_loop(lambda v: v > 1, lambda v: np.sqrt(v) - 0.25, x, steps)


def by_hand(x):
    slope = 1.0
    while x > 1:
        x, slope = math.sqrt(x) - 0.25, slope / (2 * math.sqrt(x))
    return x, slope


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"test_loops.py:{first + next(n for n, line in enumerate(lines) if text in line)}:"


@pytest.mark.parametrize("tier", TIERS)
def test_each_point_ends_by_itself(tier):
    points = np.array([-3, 0.5, 1.01, 2, 50, 1e9, 1e200, 7, 3, 1])
    expected = np.array([by_hand(x) for x in points]).T
    circuit = cc.trace(shrunk, x=())
    np.testing.assert_allclose(cc.compile(circuit, tier=tier)(points), expected[0])
    np.testing.assert_allclose(cc.compile(value_and_grad(circuit), tier=tier)(points), expected)
    with pytest.raises(NumericalError, match=f"{line_of(shrunk, 'while_loop')} a while.*point 4 of"):
        cc.compile(cc.trace(lambda x: shrunk(x, 3), x=()), tier=tier)(points)


def test_passes_keep_the_early_end():
    circuit = cc.trace(lambda x: shrunk(x, 10**12), x=())
    mapped = cc.trace(cc.vmap(lambda x: shrunk(x, 10**12)), x=(3,))
    for each in (circuit, mapped, cc.series(circuit, 2), jvp(circuit), cc.optimize(circuit)):
        assert all(idling(node.attrs).is_final for node in each.walk() if node.op == "scan")
    np.testing.assert_allclose(cc.compile(mapped)([0, 2, 50]), [by_hand(x)[0] for x in (0, 2, 50)])
    np.testing.assert_allclose(cc.compile(circuit, cc.rings.Series(1))([50, 1]), by_hand(50))
    assert cc.parse(str(circuit)) == circuit
    reverse = value_and_grad(cc.trace(shrunk, x=()))
    assert all(idling(node.attrs) for node in reverse.walk() if node.op == "scan")


def test_second_derivatives_and_maps_of_a_loop():
    circuit = cc.trace(shrunk, x=())
    series = cc.compile(circuit, cc.rings.Series(2))([50, 1, 0])
    np.testing.assert_allclose(cc.compile(cc.hessian(circuit))(50), 2 * series[2])
    mapped = value_and_grad(cc.trace(lambda x: cc.vmap(shrunk)(x).sum(), x=(3,)))
    np.testing.assert_allclose(cc.compile(mapped)([0, 2, 50])[1], [by_hand(x)[1] for x in (0, 2, 50)])


def test_exact_rings_and_indices():
    halved = cc.trace(lambda x: while_loop(lambda v: v > 1, lambda v: v / 2, x, 9), x=())
    assert cc.compile(halved, cc.rings.Rationals())(Fraction(11, 3)) == Fraction(11, 12)
    assert np.allclose(cc.compile(halved, cc.rings.Interval())([2.5, 3]), [0.625, 0.75])

    def squared(x, n):
        return while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] ** 2), (cc.asindex(0), x), 9)[1]

    run = cc.compile(cc.trace(squared, x=(), n=cc.Index()), cc.rings.PrimeField(101))
    assert run(3, 4) == pow(3, 16, 101)
    with pytest.raises(NumericalError, match="has not ended"):
        run(3, 10)


def test_a_step_past_the_end_raises_nothing():
    def descend(x):
        return while_loop(lambda v: v > 0, lambda v: find_root(lambda y: y * y - v, 1.0) - 2, x, 9)

    np.testing.assert_allclose(cc.compile(cc.trace(descend, x=()))([1.0, 121.0]), [-1, -1])


def test_a_loop_keeps_the_names():
    def decay(rate, start):
        return while_loop(lambda s: s["mass"] > 1, lambda s: {"mass": s["mass"] * rate}, {"mass": start}, 9)

    (body,) = cc.trace(decay, rate=(), start=()).bodies
    assert body.input_names == ("going", "s.mass", "rate")


def test_bad_loops():
    with pytest.raises(ShapeError, match="one truth value"):
        cc.trace(shrunk, x=(2,))
    with pytest.raises(InputError, match="max_steps"):
        cc.trace(lambda x: shrunk(x, 2.5), x=())
    with pytest.raises(ShapeError, match="as many equations"):
        cc.trace(lambda x: find_root(lambda y: y * x, 1.0), x=(2,))


def cube_root(a):
    return find_root(lambda x: x**3 - a, 1.0)


@pytest.mark.parametrize("tier", TIERS)
def test_a_root_and_its_series(tier):
    circuit = cc.trace(cube_root, a=())
    # At 1 the guess is the root, so the iterations have no derivative to give.
    for a in (1.0, 5.0):
        expected = binom(1 / 3, np.arange(4)) * a ** (1 / 3 - np.arange(4))
        np.testing.assert_allclose(cc.compile(value_and_grad(circuit), tier=tier)(a), expected[:2])
        if tier != "tape":
            series = cc.compile(circuit, cc.rings.Series(3), tier=tier)([a, 1, 0, 0])
            np.testing.assert_allclose(series, expected)


def test_every_way_to_a_root_s_derivatives():
    circuit = pickle.loads(pickle.dumps(cc.parse(str(cc.trace(cube_root, a=())))))
    expected = binom(1 / 3, np.arange(13))
    along = [1, 1, *[0] * 11]
    np.testing.assert_allclose(cc.compile(circuit, cc.rings.Series(12))(along), expected)
    np.testing.assert_allclose(cc.compile(cc.series(circuit, 4))(along[:5]), expected[:5])
    third = cc.jacobian(cc.hessian(cc.optimize(circuit)))
    np.testing.assert_allclose(cc.compile(third)(1), 6 * expected[3])
    mixed = cc.compile(cc.jacobian(circuit), cc.rings.Series(2))(along[:3])
    np.testing.assert_allclose(mixed, expected[1:4] * [1, 2, 3])
    mapped = cc.trace(cc.vmap(cube_root), a=(2,))
    np.testing.assert_allclose(cc.compile(cc.jacobian(mapped))([1, 8]), np.diag([1 / 3, 1 / 12]))
    assert np.isclose(cc.compile(circuit, cc.rings.Float32())(27), 3)
    assert np.isclose(cc.compile(circuit, cc.rings.Complex128())(2 + 1j) ** 3, 2 + 1j)
    for ring in (cc.rings.Interval(), cc.rings.Rationals()):
        with pytest.raises(UnsupportedError, match="find_root approximates"):
            cc.compile(circuit, ring)
    with pytest.raises(UnsupportedError, match="find_root"):
        cc.flatten(circuit)


@pytest.mark.parametrize("size", [3, 20])
def test_a_system(size):
    matrix = np.random.default_rng(size).normal(size=(size, size)) + size * np.eye(size)[::-1]
    circuit = cc.trace(lambda b: find_root(lambda x: matrix @ x + np.tanh(x) - b, np.zeros(size)), b=(size,))
    b = np.linspace(-9, 5, size)
    x = cc.compile(circuit)(b)
    np.testing.assert_allclose(matrix @ x + np.tanh(x), b, atol=1e-13)
    slopes = np.linalg.inv(matrix + np.diag(np.cosh(x) ** -2))
    np.testing.assert_allclose(cc.compile(cc.jacobian(circuit))(b), slopes, atol=1e-14)


@pytest.mark.parametrize(
    ("function", "guess", "root"),
    [
        (lambda x: np.arctan(x - 1), 30.0, 1),  # plain Newton diverges
        (lambda x: np.log(x), 20.0, 1),  # it leaves the domain
        (lambda x: np.arctan(1e12 * x - 1), 5e-11, 1e-12),
        (lambda x: 1e-30 * (x * x - 1e40), 1e19, 1e20),
        (lambda x: np.exp(x) - 1, 1.0, 0),
        (lambda x: x * x, 1.0, 0),
    ],
)
def test_safeguards(function, guess, root):
    found = cc.compile(cc.trace(lambda x: find_root(function, x), x=()))(guess)
    assert found == pytest.approx(root, rel=1e-14, abs=0 if root else 1e-15)


def test_failures_name_the_line():
    def both(a, b):
        first = find_root(lambda x: x * x - a, 1.0)
        return first + find_root(lambda y: y * y - 2 * y + b, 3.0)

    run = cc.compile(value_and_grad(cc.trace(both, a=(), b=())))
    for a, b, text, fault in [
        (-1, 0, "x * x", "no root"),
        (1, 2, "y * y", "no root"),
        (np.nan, 0, "x * x", "no root"),
        (0, 0, "x * x", "singular"),
        (1, 1, "y * y", "singular"),
    ]:
        with pytest.raises(NumericalError, match=f"{line_of(both, text)}.*{fault}"):
            run(a, b)
        with pytest.raises(NumericalError, match=f"{line_of(both, text)}.*{fault}.*point 2 of"):
            run([4, 9, a, 1], [0, 0, b, 0])


@needs_gcc
def test_exported_c():
    circuit = value_and_grad(cc.trace(lambda a: cube_root(a) + shrunk(a, 3), a=()))
    run = built(circuit)
    np.testing.assert_allclose(run(np.array(8.0)), np.add(by_hand(8), [2, 1 / 12]))
    with pytest.raises(CFault, match="5"):
        run(np.array(1e9))


def root_of(function, guess):
    return cc.trace(lambda a: find_root(lambda x: function(x, a), guess).sum(), a=())


@pytest.mark.parametrize(
    ("function", "guess"),
    [
        (lambda x, a: (x * 1e15) ** 2 + a, 3e-15),
        (lambda x, a: x * x + a * 1e-40, 1.0),
        (lambda x, a: 1 / (x - a), 1 + 1e-13),
        (lambda x, a: np.tan(x) - a, np.pi / 2),
        (lambda x, a: np.log(x - 1) - a, 1 + 1e-14),
    ],
)
def test_short_steps_alone_make_no_root(function, guess):
    with pytest.raises(ArithmeticError, match="no root"):
        cc.compile(root_of(function, guess), tier="interpreter")(1)


@pytest.mark.parametrize(
    ("function", "guess"),
    [(lambda x, a: np.cos(x) - 1 + a, 1.0), (lambda x, a: x**3 - 3 * x * x + 3 * x - 1 - a, 2.0)],
)
def test_a_multiple_root_that_rounding_hides_has_no_derivative(function, guess):
    with pytest.raises(ArithmeticError, match="singular"):
        cc.compile(value_and_grad(root_of(function, guess)), tier="interpreter")(0)


@pytest.mark.parametrize(
    ("function", "a", "expected"),
    [
        (lambda x, a: [1e-9 * x[0] + x[1] ** 2 - a, x[0] - 1e9 * x[1]], 6, [2e9 + 2, (1e9 + 1) / 5]),
        (lambda x, a: [x[0] - 1e9 * x[1] ** 2, x[1] - a], 2, [4e9 + 2, 4e9 + 1]),
    ],
)
def test_a_system_in_very_different_units(function, a, expected):
    run = cc.compile(value_and_grad(root_of(function, np.array([1e9, 1]))), tier="interpreter")
    np.testing.assert_allclose(run(a), expected, rtol=1e-13)
