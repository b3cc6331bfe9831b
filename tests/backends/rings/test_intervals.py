import itertools
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from ring_cases import TIERS

import circuitc as cc

RING = cc.rings.Interval()
GATES = {
    cc.exp: mpmath.exp,
    cc.log: mpmath.log,
    cc.sqrt: mpmath.sqrt,
    cc.rsqrt: lambda x: 1 / mpmath.sqrt(x),
    cc.reciprocal: lambda x: 1 / x,
    cc.sin: mpmath.sin,
    cc.cos: mpmath.cos,
    cc.erf: mpmath.erf,
    cc.tanh: mpmath.tanh,
    cc.nn.sigmoid: lambda x: 1 / (1 + mpmath.exp(-x)),
    cc.nn.softplus: lambda x: mpmath.log1p(mpmath.exp(x)),
    cc.nn.gelu: lambda x: x * mpmath.ncdf(x),
    cc.nn.relu: lambda x: max(x, 0),
    cc.abs: abs,
}


@pytest.mark.parametrize("tier", TIERS)
def test_arithmetic_encloses_exact_results_through_underflow_and_overflow(tier):
    def operations(x, y):
        return x + y, x - y, x * y, x * y - x * Fraction(1, 3)

    sizes = [5e-324, 1e-200, 0.1, 1 + 2**-52, 1.7e308]
    ends = sorted([0.0, *sizes, *(-size for size in sizes)])
    intervals = [*zip(ends, ends), *zip(ends, ends[3:])]
    pairs = np.array(list(itertools.product(intervals, intervals)))
    results = cc.compile(cc.trace(operations, x=(), y=()), RING, tier=tier)(pairs[:, 0], pairs[:, 1])
    for (xs, ys), enclosures in zip(pairs.tolist(), np.stack(results, axis=1).tolist()):
        for x, y in itertools.product(xs, ys):
            for exact, (lower, upper) in zip(operations(Fraction(x), Fraction(y)), enclosures):
                assert lower <= exact <= upper


@pytest.mark.parametrize("tier", TIERS)
def test_gates_enclose_their_range_and_are_tight_at_a_point(tier):
    run = cc.compile(cc.trace(lambda x: [gate(x) for gate in GATES], x=()), RING, tier=tier)
    intervals = [
        (0.3, 0.3),
        (40.0, 40.0),
        (1.0, 2.0),
        (3.0, 3.3),
        (4.5, 6.5),
        (1e-9, 700.0),
        (-2.0, -0.5),
        (-1.0, 2.0),
    ]
    with mpmath.workprec(200):
        for (gate, exact), results in zip(GATES.items(), run(np.array(intervals))):
            for (start, stop), (lower, upper) in zip(intervals, results.tolist()):
                if start < 0 and gate in (cc.log, cc.sqrt, cc.rsqrt):
                    assert math.isnan(lower) and math.isnan(upper)
                    continue
                assert all(lower <= exact(mpmath.mpf(x)) <= upper for x in np.linspace(start, stop, 21))
                assert start < stop or upper - lower <= 1e-14 * abs(upper)


@pytest.mark.parametrize("tier", ["tape", "interpreter"])
def test_infinities_zeros_and_nans(tier):
    run = cc.compile(cc.trace(lambda x, y: (x * y, 1 / x, cc.exp(y)), x=(), y=()), RING, tier=tier)
    whole = [-math.inf, math.inf]
    assert [own.tolist() for own in run([0, 0], whole)] == [[0, 0], whole, [0, math.inf]]
    assert np.isnan(run([1, math.nan], [0, 0])[:2]).all()
    assert run([0, 1], [0, 1e-300])[0][0] == 0


def test_arguments_round_outwards_and_must_be_in_order():
    run = cc.compile(cc.trace(lambda x: x, x=()), RING)
    for value in (2**60 + 1, Fraction(1, 10), 10**400):
        lower, upper = run([value, value]).tolist()
        assert lower < value < upper
    with pytest.raises(cc.CircuitError, match=r"argument 'x'.*lower end"):
        run([2, 1])
    with pytest.raises(cc.CircuitError, match=r"argument 'x' should have shape \(2,\)"):
        run(2.0)
