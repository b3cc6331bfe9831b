"""Small inputs that have tripped up other symbolic and numeric tools, in every ring and tier."""

import functools
import pickle

import numpy as np
import pytest
import sympy
from ring_cases import GOLDILOCKS, MERSENNE, RINGS, TIERS, elements, tiers_of

import circuitc as cc

every_ring = pytest.mark.parametrize("ring", RINGS.values(), ids=RINGS)


def evaluators(circuit, ring, tiers=None):
    for version in dict.fromkeys([circuit, optimized(circuit)]):
        for tier in tiers or tiers_of(ring):
            yield cc.compile(version, ring, tier=tier)


@functools.lru_cache(maxsize=2)
def optimized(circuit):
    return cc.optimize(circuit)


def assert_gives(run, arguments, expected):
    results = run(*(elements(run.ring, value) for value in arguments))
    for result, value in zip(results if isinstance(results, tuple) else [results], expected, strict=True):
        wanted = elements(run.ring, value)
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), run
        if run.ring == cc.rings.Interval():
            assert (result[..., 0] <= value).all() and (result[..., 1] >= value).all()
            assert np.ptp(result, axis=-1).max() < 1e-5
        else:
            assert result.tolist() == wanted.tolist(), run


def chain(length):
    def deep(x, y):
        for _ in range(length):
            x = x + y
        return x

    return cc.value_and_grad(cc.trace(deep, x=(), y=()))


def rotation(length):
    def rotate(x, y):
        for _ in range(length):
            x, y = y, y - x
        return x

    return cc.trace(rotate, x=(), y=())


@pytest.mark.slow
def test_a_deep_graph_is_evaluated_differentiated_printed_and_pickled():
    circuit = chain(50_000)
    assert cc.parse(str(circuit)) == circuit
    for run in evaluators(circuit, cc.rings.Float64(), [None, "interpreter"]):
        assert_gives(run, [1, 2], [100_001, 1, 50_000])
    run = pickle.loads(pickle.dumps(cc.compile(circuit)))
    assert run.source.count("\n") > 50_000
    assert_gives(run, [1, 2], [100_001, 1, 50_000])


def test_a_long_recurrence_starts_without_compiling():
    for run in evaluators(rotation(20_000), cc.rings.Float64(), [None]):
        assert run.tier == "tape"
        assert_gives(run, [1, 3], [2])


@pytest.mark.quick_one_in(5)
@every_ring
def test_graphs_deeper_than_pythons_stack(ring):
    for run in evaluators(chain(1100), ring):
        assert_gives(run, [1, 2], [2201, 1, 1100])


@every_ring
def test_a_recurrence(ring):
    # Interval widths grow like the Fibonacci numbers here, so this stops early in the period of 6.
    for run in evaluators(rotation(32), ring):
        assert_gives(run, [1, 3], [2])


@pytest.mark.quick_one_in(3)
@every_ring
def test_names_cannot_collide_with_generated_ones(ring):
    def named(t0, v1, x0):
        u = t0 * v1
        return u * u + u + x0

    a, b, c = symbols = [sympy.Symbol(name) for name in ("lambda", "α", "a b")]
    for circuit in (cc.trace(named, t0=(), v1=(), x0=()), cc.from_sympy(named(a, b, c), symbols)):
        for run in evaluators(circuit, ring):
            assert_gives(run, [2, 3, 5], [47])


@pytest.mark.quick_one_in(3)
@every_ring
def test_a_constant_derivative_keeps_the_batch_shape(ring):
    circuit = cc.value_and_grad(cc.trace(lambda x, y, z: 3 * x + y * y, x=(), y=(), z=()))
    for run in evaluators(circuit, ring):
        assert_gives(run, [5, [1, 2], 7], [[16, 19], [3, 3], [2, 4], [0, 0]])


@pytest.mark.quick_one_in(3)
@every_ring
def test_the_power_rule_at_zero(ring):
    def polynomial(x):
        return 4 * x**0 + 7 * x**1 + 2 * x**2

    first = cc.value_and_grad(cc.trace(polynomial, x=()))
    second = cc.value_and_grad(first.with_outputs(first.outputs[1:]))
    for run in evaluators(first.with_outputs(first.outputs + second.outputs[1:]), ring):
        assert_gives(run, [0], [4, 7, 4])


@pytest.mark.quick_one_in(3)
@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize(
    ("function", "modulus", "x", "y", "expected"),
    [
        (lambda x, y: x + y, MERSENNE, 2**60 + 1, 2**59 + 2, 1729382256910270467),
        (lambda x, y: x * y + x, GOLDILOCKS, GOLDILOCKS - 3, GOLDILOCKS - 5, 12),
        (lambda x, y: x ** (2**64 + 1), 7, 3, 0, 5),
    ],
)
def test_field_words_never_overflow_or_turn_into_floats(function, modulus, x, y, expected, tier):
    for run in evaluators(cc.trace(function, x=(), y=()), cc.rings.PrimeField(modulus), [tier]):
        assert int(run(x, y)) == expected
        assert int(run(np.uint64(x), np.int64(y - modulus))) == expected
        assert run([x, x - modulus, x + modulus, np.uint64(x)], y).tolist() == [expected] * 4


@pytest.mark.quick_one_in(3)
@every_ring
def test_an_exponent_wider_than_a_word(ring):
    for run in evaluators(cc.trace(lambda x: x ** (2**64 + 1), x=()), ring):
        if ring == cc.rings.Interval():  # 64 squarings widen it, but it must still enclose
            lower, upper = run([-1, -1])
            assert lower <= -1 <= upper <= 0
        else:
            assert_gives(run, [-1], [-1])
