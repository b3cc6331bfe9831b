"""Powers, quotients, branches and functions where a careless formula goes wrong, on every tier."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy
from ring_cases import TIERS
from scipy import special

import circuitc as cc

rings = cc.rings
pytestmark = pytest.mark.parametrize("tier", TIERS)


def run(tier, function, *points, ring=None, slope=False):
    shapes = {f"x{n}": np.shape(point) for n, point in enumerate(points)}
    circuit = cc.trace(lambda *xs: function(*xs).sum() if slope else function(*xs), **shapes)
    result = cc.compile(cc.value_and_grad(circuit) if slope else circuit, ring, tier=tier)(*points)
    return np.array(result[1] if slope else result).tolist()


def test_powers(tier):
    def powers(x):
        return x[:, None] ** np.arange(3)

    assert run(tier, powers, [-2, 0]) == [[1, -2, 4], [1, 0, 0]]
    assert run(tier, powers, [-2, 0], ring=rings.PrimeField(7)) == [[1, 5, 4], [1, 0, 0]]
    assert run(tier, powers, [-2, 0], slope=True) == [-3, 1]
    assert run(tier, lambda x: x ** np.array([1, 9, -1]), [1e200, 2, 4], slope=True) == [1, 2304, -1 / 16]
    assert run(tier, lambda x: x ** np.array([2, -1]), [0, 2], ring=rings.PrimeField(7)) == [0, 4]
    assert run(tier, lambda x, y: x**y, [-2, 0, 10], [3, 0, 15]) == [-8, 1, 1e15]
    assert run(tier, lambda x: x**1.5, [0, 4], slope=True) == [0, 3]
    assert run(tier, lambda x: np.maximum(x, 0) ** 1.5, -1, slope=True) == 0


def test_quotients(tier):
    assert run(tier, lambda x, y: np.sqrt(1 - x / y), 5, 5) == 0
    assert run(tier, lambda x, y: x / y, [49, 1e-310], [49, 1e-310]) == [1, 1]
    assert run(tier, lambda x: x / 1e-310, 1e-310) == 1
    x, y = np.array([1.0, 1e17, -1.0, 5.5, -6.0]), np.array([0.1, 3.0, 3.0, -2.0, 3.0])
    assert run(tier, divmod, x, y) == np.array(divmod(x, y)).tolist()


def test_the_branch_that_is_not_chosen(tier):
    masks = [lambda x: np.array([True, False]), lambda x: cc.arange(2) < 1, lambda x: x > 0]
    for mask in masks:
        assert run(tier, lambda x, mask=mask: np.where(mask(x), np.sqrt(x), 0), [4, -1], slope=True) == [
            0.25,
            0,
        ]
    second = cc.hessian(cc.trace(lambda x: np.where(x > 0, np.log(x), x * x).sum(), x=(2,)))
    assert cc.compile(second, tier=tier)([2, -1]).tolist() == [[-0.25, 0], [0, 2]]
    series = cc.compile(
        cc.trace(lambda x: np.where(x > 0, np.sqrt(x), x * x), x=()), rings.Series(2), tier=tier
    )
    assert series([[4, 1, 0], [-1, 1, 0]]).tolist() == [[2, 0.25, -1 / 64], [1, -2, 1]]


def test_nan_and_infinity_go_where_numpy_puts_them(tier):
    x = np.array([1.0, np.nan, -np.inf, 1.0, np.inf, -0.5])

    def results(x):
        ordered = [
            np.sort(x),
            np.argsort(x, kind="stable"),
            np.sign(x),
            np.clip(x, 0, 1),
            np.round(x),
            x >= 1,
        ]
        return np.concatenate([*ordered, x != x, np.stack([np.argmax(x), x[2:].argmin(), np.median(x)])])

    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(run(tier, results, x), results(x))


def test_a_position_that_values_decide(tier):
    def moved(x):
        return x.at[x.argmax()].set(0), x.at[(x > 2).astype(int)].add(x), x.at[(x > 2).astype(int)].set(x)

    assert run(tier, moved, [1, 5, 3]) == [[1, 0, 3], [2, 13, 3], [1, 3, 3]]
    assert np.isnan(run(tier, lambda x: x[x.argmax() + 2], [1, 5, 3]))
    assert np.isnan(run(tier, lambda x: x.at[x.argmax() + 2].set(0), [1, 5, 3])).all()


HARD = [
    (np.log1p, mpmath.log1p, [1e-20, -1 + 2**-40]),
    (np.expm1, mpmath.expm1, [1e-20, -40]),
    (np.sinh, mpmath.sinh, [1e-20, 710.3]),
    (np.cosh, mpmath.cosh, [1e-9, 710.3]),
    (np.tan, mpmath.tan, [1e-20, 1.5707]),
    (np.arcsin, mpmath.asin, [1e-20, 1 - 2**-40]),
    (np.arccos, mpmath.acos, [1 - 2**-40, -1 + 2**-40]),
    (np.arcsinh, mpmath.asinh, [1e-20, -1e100]),
    (np.arccosh, mpmath.acosh, [1 + 2**-40, 1e200]),
    (np.arctanh, mpmath.atanh, [1e-20, 1 - 2**-40]),
    (special.erfc, mpmath.erfc, [1e-20, 6]),
    (special.expit, lambda x: 1 / (1 + mpmath.exp(-x)), [40, -40]),
    (
        special.gammaln,
        lambda x: mpmath.log(abs(mpmath.gamma(x))),
        [1e-20, 1 + 2**-30, 1e10, -2.5, -3 + 2**-30],
    ),
    (lambda x: np.hypot(x, 1e200), lambda x: mpmath.hypot(x, 1e200), [1e200, 3e199]),
    (lambda x: np.logaddexp(x, -1e20), lambda x: x, [1, -800]),
    (np.sinc, lambda x: mpmath.sinc(mpmath.pi * x), [1e-9, 0.079, 0.3]),
]


def test_functions_and_their_slopes(tier):
    def results(*xs):
        return [function(x) for (function, _, _), x in zip(HARD, xs)]

    points = [points for _, _, points in HARD]
    shapes = {f"x{n}": len(own) for n, own in enumerate(points)}
    values = cc.compile(cc.trace(results, **shapes), tier=tier)(*points)
    total = cc.trace(lambda *xs: cc.concatenate(results(*xs)).sum(), **shapes)
    slopes = cc.compile(cc.value_and_grad(total), tier=tier)(*points)[1:]
    with mpmath.workdps(300):
        for (function, exact, own), value, slope in zip(HARD, values, slopes):
            expected = [[float(mpmath.diff(exact, mpmath.mpf(x), order)) for x in own] for order in (0, 1)]
            # SciPy's gammaln, which the interpreter calls, is accurate near 1 only in absolute terms.
            slack = 1e-16 if function is special.gammaln and tier == "interpreter" else 0
            np.testing.assert_allclose([value, slope], expected, 2e-14, slack, err_msg=str(function))


def test_exact_and_infinite_values(tier):
    assert run(tier, lambda x: (np.log2(x[0]), np.log10(x[1]), np.exp2(x[2])), [2**29, 1000, 10]) == [
        29,
        3,
        1024,
    ]
    assert run(tier, np.logaddexp, [-np.inf, np.inf, 3], [-np.inf, np.inf, -np.inf]) == [-np.inf, np.inf, 3]
    assert run(tier, np.hypot, 0, 0, slope=True) == 0
    rows = np.array([[1000, 1000, -np.inf], [-np.inf] * 3, [np.inf, 0, 1]])
    assert run(tier, lambda x: cc.logsumexp(x, 1), rows) == [1000 + math.log(2), -np.inf, np.inf]
    assert run(tier, cc.logsumexp, rows[0], slope=True) == [0.5, 0.5, 0]
    x = sympy.Symbol("x")
    assert cc.compile(cc.from_sympy(sympy.cosh(x)), tier=tier)(710.3) == pytest.approx(math.cosh(710.3))


def test_complex_numbers(tier):
    z = np.array([1e-20 + 1e-20j, 0.3 - 2j, -2000 + 1j])

    def results(z):
        return np.stack([np.real(z), z.imag, z.conj(), np.expm1(z), z * np.linalg.norm(z), z * np.var(z)])

    np.testing.assert_allclose(run(tier, results, z, ring=rings.Complex128()), results(z), rtol=1e-14)


def test_only_ordered_rings_compare(tier):
    for ring in (rings.PrimeField(7), rings.Complex128(), rings.UInt64()):
        for function in (lambda x: np.where(x > 0, x, 0), np.floor, np.sort, np.argmax):
            with pytest.raises(cc.CircuitError, match=r"has no order|is not smooth"):
                run(tier, function, [1, 2], ring=ring)
    exact = run(None, lambda x: np.sort(x % 2), [Fraction(7, 2), Fraction(-5, 3)], ring=rings.Rationals())
    assert exact == [Fraction(1, 3), Fraction(3, 2)]
