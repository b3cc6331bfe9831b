"""Prime fields of 65 to 384 bits run natively, and agree with Python's integers."""

import itertools
import random

import numpy as np
import pytest
import sympy
from random_circuits import tensor_circuit
from ring_cases import check_against_interpreter, random_elements

import circuitc as cc
from circuitc.backends.rings.packed import PackedField
from circuitc.dsl.tensor import gate

BN254 = 21888242871839275222246405745257275088548364400416034343698204186575808495617
# 85 and 259 bits leave no spare room in the last limb.
PRIMES = [2**64 + 13, *(sympy.prevprime(2**bits) for bits in (85, 87, 259, 384)), BN254]


def operations(x, y):
    square = (x - y) * (x - y)
    return x + y, x - y, x * y, -x, square + square - square * x - 5


@pytest.mark.parametrize("modulus", PRIMES, ids=lambda p: p.bit_length())
def test_arithmetic_at_the_edges_of_limbs(modulus):
    ring, rng = cc.rings.PrimeField(modulus), random.Random(0)
    edges = [sign * (2**bits + step) for bits in (0, 29, 58) for step in (-1, 0) for sign in (1, -1)]
    edges += [n * pow(ring.radix, -1, modulus) for n in edges]  # so that the limbs themselves are extreme
    values = sorted({n % modulus for n in edges + [rng.getrandbits(400) for _ in range(30)]})
    pairs = list(itertools.product(values, values))
    run = cc.compile(cc.trace(operations, x=(), y=()), ring)
    assert run.tier == "tape"
    expected = [[result % modulus for result in operations(*pair)] for pair in pairs]
    assert np.stack(run(*(np.array(own, object) for own in zip(*pairs))), axis=1).tolist() == expected


@pytest.mark.parametrize("tier", ["tape", "compiled", "tensor"])
def test_division(tier):
    run = cc.compile(cc.trace(lambda x, y: 1 / (x + y), x=(), y=()), cc.rings.PrimeField(BN254), tier=tier)
    assert run([2, -1, 3**100], 0).tolist() == [pow(n, -1, BN254) for n in (2, -1, 3**100)]
    for zero in ((0, 0), (5, -5)):
        with pytest.raises(cc.CircuitError, match="division by zero"):
            run(*zero)


def test_lifted_indices():
    indices = [0, 5, -5, 2**63 - 1, -(2**63)]
    lifted = cc.compile(cc.trace(lambda x, i: x * i, x=(), i=cc.Index(5)), cc.rings.PrimeField(BN254))
    assert lifted(3, indices).tolist() == [3 * index % BN254 for index in indices]


@pytest.mark.parametrize("degree", [2, 9])
def test_series(degree):
    ring = cc.rings.Series(degree, cc.rings.PrimeField(2**127 - 1))
    arguments = [random_elements(ring, (3,), np.random.default_rng(0))]
    check_against_interpreter(cc.trace(lambda x: x * x / (1 - x), x=()), ring, None, arguments)


def test_tensors_and_loops():
    ring, circuit, rng = cc.rings.PrimeField(BN254), tensor_circuit(3), np.random.default_rng(0)
    arguments = [random_elements(ring, (5, *node.shape), rng) for node in circuit.inputs]
    check_against_interpreter(circuit, ring, "tensor", arguments)


def test_a_wider_field_runs_in_the_interpreter():
    run = cc.compile(cc.trace(lambda x: x * x, x=()), cc.rings.PrimeField(2**521 - 1))
    assert (run.tier, run(2**300)) == ("interpreter", 2**79)


@pytest.mark.parametrize("tier", ["tape", "tensor"])
@pytest.mark.parametrize(
    "modulus", [PRIMES[0], *PRIMES[-2:], 2**255 - 19, 2**256 - 189], ids=lambda p: p.bit_length()
)
def test_packed_words_and_parity(modulus, tier):
    ring, rng = PackedField(modulus), random.Random(0)
    edges = [sign * (2**bits + step) for bits in (0, 64) for step in (-1, 0) for sign in (1, -1)]
    edges += [n * pow(ring.radix, -1, modulus) for n in edges]
    values = sorted({n % modulus for n in edges + [rng.getrandbits(400) for _ in range(8)]})
    pairs = list(itertools.product(values, values))
    expected = [[own % modulus for own in (*operations(x, y), (x + y) % modulus % 2)] for x, y in pairs]
    circuit = cc.trace(lambda x, y: cc.stack([*operations(x, y), gate("parity", x + y)]), x=(), y=())
    arguments = [np.array(own, object) for own in zip(*pairs)]
    assert cc.compile(circuit, cc.rings.PrimeField(modulus), tier=tier)(*arguments).tolist() == expected
    run = cc.compile(circuit, ring, tier=tier)
    found = [[int.from_bytes(own, "little") for own in run(*pair).tolist()] for pair in pairs]
    assert found == [[own * ring.radix % modulus for own in row] for row in expected]
