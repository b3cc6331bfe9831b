import itertools
import random
from fractions import Fraction

import numpy as np
import pytest
from ring_cases import BABY_BEAR, GOLDILOCKS, MERSENNE, TIERS, tiers_of

import circuitc as cc

PRIMES = [2, 3, BABY_BEAR, 2**31 - 1, 2**31 + 11, 2**32 + 15, MERSENNE, 2**63 - 25, 2**63 + 29, GOLDILOCKS]


def operations(x, y):
    return x + y, x - y, x * y, x * y + x, -x, x * x - 5


@pytest.mark.quick_one_in(4)
@pytest.mark.parametrize("modulus", [*PRIMES, 2**64 - 59, 2**64 + 13, 2**64])
def test_arithmetic_at_the_edges_of_words_matches_pythons(modulus):
    ring = cc.rings.UInt64() if modulus == 2**64 else cc.rings.PrimeField(modulus)
    edges = [
        sign * (2**bits + step) for bits in (0, 29, 31, 32, 48, 63) for step in (-1, 0, 1) for sign in (1, -1)
    ]
    values = sorted({n % modulus for n in edges + [random.Random(n).getrandbits(70) for n in range(8)]})
    pairs = list(itertools.product(values, values))
    expected = [[result % modulus for result in operations(*pair)] for pair in pairs]
    xs, ys = (np.array(column, ring.dtype) for column in zip(*pairs))
    for tier in tiers_of(ring)[:2]:
        run = cc.compile(cc.trace(operations, x=(), y=()), ring, tier=tier)
        assert np.stack(run(xs, ys), axis=1).tolist() == expected
        assert [[int(result) for result in run(*pair)] for pair in pairs] == expected
    whole = cc.compile(cc.trace(operations, x=xs.shape, y=ys.shape), ring, tier="interpreter")
    assert np.stack(whole(xs, ys), axis=1).tolist() == expected


@pytest.mark.parametrize("modulus", PRIMES)
def test_inverses_and_lifted_indices(modulus):
    ring, values = cc.rings.PrimeField(modulus), [1, modulus - 1, modulus // 2]
    for tier in ("tape", "interpreter"):
        inverses = cc.compile(cc.trace(lambda x: 1 / x, x=()), ring, tier=tier)(values)
        assert inverses.tolist() == [pow(value, -1, modulus) for value in values]
    indices = [0, 5, -5, 2**63 - 1, -(2**63)]
    lifted = cc.compile(cc.trace(lambda x, i: x * i, x=(), i=cc.Index(5)), ring)
    assert lifted(1, indices).tolist() == [index % modulus for index in indices]


@pytest.mark.parametrize("tier", TIERS)
def test_division_by_zero_is_an_error_and_leaves_the_evaluator_usable(tier):
    run = cc.compile(cc.trace(lambda x, y: x / y, x=(), y=()), cc.rings.PrimeField(7), tier=tier)
    for divisor, good in ((14, 3), ([1, 2, 0], [3, 3, 3])):
        with pytest.raises(cc.CircuitError, match="division by zero"):
            run(1, divisor)
        assert (run(1, good) == 5).all()


@pytest.mark.parametrize(
    "modulus", [0, 1, -7, 561, 3215031751, 2**64, (2**61 - 1) * (2**89 - 1), 7.0, "7", True]
)
def test_a_modulus_must_be_a_prime(modulus):
    with pytest.raises(cc.CircuitError, match="modulus"):
        cc.rings.PrimeField(modulus)


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x * 0.5, r"test_exact_rings.py:\d+: the float constant 0.5"),
        (lambda x: x * np.ones(2), "the float constant 1.0"),
        (lambda x: x / 14, "1/14 is a division by zero"),
        (lambda x: cc.exp(x), r"test_exact_rings.py:\d+: .* has no exp; cc.polynomialize"),
        (lambda x: cc.nn.relu(x), "relu"),
    ],
)
def test_what_has_no_meaning_in_a_field_is_refused_at_compile_time(function, message, tier):
    with pytest.raises(cc.CircuitError, match=message):
        cc.compile(cc.trace(function, x=()), cc.rings.PrimeField(7), tier=tier)


@pytest.mark.parametrize("value", [2.0, [1, 2.5], np.ones(2), "3", None, 1j])
def test_arguments_must_be_exact(value):
    with pytest.raises(cc.CircuitError, match="argument 'x'"):
        cc.compile(cc.trace(lambda x: x + 1, x=()), cc.rings.PrimeField(7))(value)


def test_integers_and_fractions_are_exact():
    power = cc.trace(lambda x: x**100 - 1, x=())
    assert cc.compile(power, cc.rings.Integers())([3, np.int64(-7)]).tolist() == [3**100 - 1, 7**100 - 1]
    ratio = cc.compile(cc.trace(lambda x: cc.maximum(abs(x), 0) / 3 + 1 / x, x=()), cc.rings.Rationals())
    assert ratio(Fraction(-2, 5)).item() == Fraction(2, 15) - Fraction(5, 2)
    with pytest.raises(cc.CircuitError, match="division by zero"):
        ratio(0)
    with pytest.raises(cc.CircuitError, match="Rationals"):
        cc.compile(cc.trace(lambda x: x / 2, x=()), cc.rings.Integers())
    with pytest.raises(cc.CircuitError, match="no native code"):
        cc.compile(power, cc.rings.Integers(), tier="tape")
