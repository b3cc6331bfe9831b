"""Which callables trace, and what tracing warns of."""

import functools
import operator
import warnings

import numpy as np
import pytest
from random_circuits import evaluate

import circuitc as cc


def positional(a, scale=3, b=None, /, *, shift=0):
    return a * scale - b + shift


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (cc.vmap(lambda a, b: a - b), [-2, -3]),
        (cc.function(lambda a, b, /: a - b), [-2, -3]),
        (lambda b, a, /: a - b, [-2, -3]),
        (lambda *values: values[0] - values[1], [-2, -3]),
        (lambda a, *rest: a - rest[0], [-2, -3]),
        (operator.sub, [-2, -3]),
        (np.subtract, [-2, -3]),
        (functools.partial(positional, shift=1), [1, 2]),
    ],
)
def test_any_callable_traces(function, expected):
    circuit = cc.trace(function, a=(2,), b=(2,))
    values = {"a": [1, 2], "b": [3, 5]}
    assert evaluate(circuit, *map(values.get, circuit.input_names))[0].tolist() == expected


@pytest.mark.parametrize("shapes", [{"a": ()}, {"a": (), "b": (), "c": ()}])
def test_wrong_arguments_are_named(shapes):
    with pytest.raises(cc.CircuitError, match=r"cannot trace.*'[bc]'"):
        cc.trace(lambda a, b, /: a - b, **shapes)


def test_random_numbers_are_drawn_once_and_it_is_said():
    rng = np.random.default_rng(0)
    for draw in (lambda x: x * (np.random.rand(8) > 0.1), lambda x: x + rng.normal()):
        with pytest.warns(UserWarning, match="drawn once") as caught:
            cc.trace(draw, x=(8,))
        assert (caught[0].filename, caught[0].lineno) == (__file__, draw.__code__.co_firstlineno)
    with pytest.warns(UserWarning, match="drawn once"):
        cc.Learner(np.zeros(8), lambda p, e: p @ (e * np.random.rand(8)), np.ones((4, 8)), cc.optim.SGD(0.1))


def test_a_seeded_constant_is_not_warned_of():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        cc.trace(lambda x: x * np.random.default_rng(0).normal(size=8), x=(8,))
