import pytest
from random_circuits import evaluate

import circuitc as cc


def of_two(function):
    return cc.trace(function, x=(), y=())


def test_an_identity_comes_with_its_error_probability():
    square = of_two(lambda x, y: (x + y) ** 2 / 2)
    expanded = of_two(lambda y, x: 0.5 * x * x + x * y + y * y * cc.reciprocal(2))
    result = cc.equivalent(square, expanded, error=1e-100, seed=0)
    assert result and result.counterexample is None and result.trials == 3
    assert (2 / result.modulus) ** 3 == pytest.approx(result.error_probability, rel=1e-9, abs=0)
    assert result == cc.equivalent(square, expanded, error=1e-100, seed=0)


def test_a_difference_comes_with_a_point_that_shows_it():
    first, second = (cc.trace(f, m=(2, 2)) for f in (lambda m: (m, m @ m.T), lambda m: (m, m.T @ m)))
    result = cc.equivalent(first, second, seed=0)
    assert not result and result.output == 1 and "not equivalent" in str(result)
    assert (
        evaluate(first, result.counterexample["m"])[1] != evaluate(second, result.counterexample["m"])[1]
    ).any()


@pytest.mark.parametrize("prime", [2**61 - 1, 2**127 - 1])
def test_no_fixed_prime_fools_it(prime):
    assert not cc.equivalent(of_two(lambda x, y: x + prime * y), of_two(lambda x, y: x))
    assert not cc.equivalent(of_two(lambda x, y: x**prime), of_two(lambda x, y: x))


def test_a_float_is_its_exact_value():
    assert not cc.equivalent(of_two(lambda x, y: 0.1 * x), of_two(lambda x, y: x / 10))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (of_two(lambda x, y: cc.exp(x)), r"test_equivalence.py:\d+: .*exp.*polynomialize"),
        (of_two(lambda x, y: x / y), "div is not one"),
        (of_two(lambda x, y: (x, y)), "outputs of different shapes"),
        (of_two(lambda x, y: x**2**5000), "limit"),
        (cc.trace(lambda x, y: x * y, x=(), y=cc.Index()), "'y' is an index"),
    ],
)
def test_what_cannot_be_compared_is_refused(other, message):
    with pytest.raises(cc.CircuitError, match=message):
        cc.equivalent(of_two(lambda x, y: x), other)
