import math

import flint
import numpy as np
import pytest
from ring_cases import BABY_BEAR, GOLDILOCKS, NATIVE_TIERS, UNARY_ANALYTIC, assert_agree, random_elements

import circuitc as cc
from circuitc.backends.rings.base import ANALYTIC_GATES
from circuitc.ir import build

Series = cc.rings.Series
PRODUCT = cc.trace(lambda x, y, z: x * y + z, x=(), y=(), z=())


@pytest.mark.parametrize("degree", [9, 15, 16, 63, 100, 300])
@pytest.mark.parametrize("base", [cc.rings.Float64(), cc.rings.Complex128()], ids=repr)
def test_products_are_truncated_convolutions(base, degree):
    ring, rng = Series(degree, base), np.random.default_rng(degree)
    x, y, z = random_elements(ring, (3,), rng)
    run, constant = cc.compile(PRODUCT, ring), ring.constant(3)
    assert_agree(ring, run(x, y, z), np.convolve(x, y)[: degree + 1] + z)
    assert_agree(ring, (run(constant, y, z), run(y, constant, z)), (3 * y + z, 3 * y + z))


@pytest.mark.parametrize("modulus", [BABY_BEAR, GOLDILOCKS])
def test_a_quotient_over_a_prime_field_matches_flint(modulus):
    ring = Series(40, cc.rings.PrimeField(modulus))
    x, y = random_elements(ring, (2,), np.random.default_rng(0))
    a, b = (flint.nmod_poly(own.tolist(), modulus) for own in (x, y))
    run = cc.compile(cc.trace(lambda x, y: x / y, x=(), y=()), ring)
    assert run(x, y).tolist() == [int(term) for term in (a * b.inverse_series_trunc(41)).coeffs()[:41]]
    with pytest.raises(cc.CircuitError, match="division by zero"):
        run(x, [0, *y[1:].tolist()])


@pytest.mark.parametrize("tier", NATIVE_TIERS)
@pytest.mark.parametrize("base", [cc.rings.Float64(), cc.rings.Complex128()], ids=repr)
def test_every_gate_matches_the_interpreter(base, tier):
    ring, node = Series(17, base), build.input_("x")
    below_one = dict.fromkeys(["arcsin", "arccos", "arctanh"], build.scale(0.125, node))
    names = [name for name in UNARY_ANALYTIC if name in ANALYTIC_GATES and name in ring.gates]
    circuit = cc.Circuit([node], [build.gate(name, below_one.get(name, node)) for name in names])
    x = np.stack([random_elements(ring, (), np.random.default_rng(0)) + ring.constant(2), ring.constant(2)])
    assert_agree(
        ring, cc.compile(circuit, ring, tier=tier)(x), cc.compile(circuit, ring, tier="interpreter")(x)
    )


def test_tiny_high_coefficients_keep_their_relative_accuracy():
    run = cc.compile(cc.trace(lambda x: (cc.exp(x), cc.log(1 + x), 1 / (2 - x)), x=()), Series(100))
    exponential, logarithm, geometric = run(np.eye(101)[1])
    orders = np.arange(101)
    np.testing.assert_allclose(exponential, [1 / math.factorial(k) for k in range(101)], rtol=1e-13)
    np.testing.assert_allclose(logarithm[1:], -((-1.0) ** orders[1:]) / orders[1:], rtol=1e-13)
    np.testing.assert_allclose(geometric, 0.5 ** (orders + 1), rtol=1e-13)


def test_an_overflow_in_a_high_coefficient_leaves_the_lower_ones_alone():
    x = np.ones(21)
    x[13:] = math.inf
    assert cc.compile(PRODUCT, Series(20))(x, x, 0 * np.ones(21))[:13].tolist() == list(range(1, 14))


@pytest.mark.parametrize(
    "ring", [Series(10, Series(1)), Series(1, Series(10)), Series(10, cc.rings.Interval())], ids=repr
)
def test_series_over_compound_rings(ring):
    arguments = np.sort(random_elements(ring, (3,), np.random.default_rng(0)))
    assert_agree(
        ring, cc.compile(PRODUCT, ring)(*arguments), cc.compile(PRODUCT, ring, tier="interpreter")(*arguments)
    )
