"""Indexing and index arithmetic give NumPy's result, or our error."""

import operator
import random

import numpy as np
import pytest
from random_circuits import evaluate

import circuitc as cc


def random_key(rng, shape):
    """Mostly valid, with a share of wrong lengths and positions."""
    parts, axis = [], 0
    for _ in range(rng.randrange(len(shape) + 3)):
        size = shape[min(axis, len(shape) - 1)]
        slack = int(rng.random() < 0.05)
        lengths = rng.choice([(2,), (2,), (1,), (2, 1), (), (0,)])
        positions = np.reshape([rng.randrange(-size, size + slack) for _ in np.ndindex(lengths)], lengths)
        span = tuple(n + rng.choice([0] * 8 + [-1, 1]) for n in shape[axis : axis + rng.choice([1, 1, 2])])
        mask = np.reshape([rng.random() < 0.5 for _ in np.ndindex(span)], span).astype(bool)
        bounds = [rng.choice([None, None, *range(-4, 5)]) for _ in range(2)]
        part, axes = rng.choice(
            [
                (rng.randrange(-size, size + slack), 1),
                (slice(*bounds, rng.choice([None, 1, 2, -1, -2])), 1),
                (slice(None), 1),
                (positions.astype(rng.choice([np.int64, np.int8])), 1),
                (positions.astype(int).tolist(), 1),
                (rng.choice([mask, mask.tolist()]), mask.ndim),
                (rng.choice([True, True, False, np.True_]), 0),
                (None, 0),
                (Ellipsis, 0),
            ]
        )
        if axis + axes <= len(shape) or rng.random() < 0.1:
            parts.append(part)
            axis += axes
    return parts[0] if len(parts) == 1 and rng.random() < 0.5 else tuple(parts)


def cases(count):
    rng = random.Random(0)
    for _ in range(count):
        shape = tuple(rng.randint(2, 4) for _ in range(rng.randint(1, 4)))
        yield np.arange(1.0, 1 + np.prod(shape)).reshape(shape), random_key(rng, shape)


def traced_arrays(key):
    """The same key, with its arrays of positions from 0 up as traced indices."""

    def convert(part):
        is_positions = isinstance(part, np.ndarray) and part.dtype != bool and (part >= 0).all()
        return cc.asindex(part) if is_positions else part

    return tuple(map(convert, key)) if isinstance(key, tuple) else convert(key)


def run(function, x):
    return evaluate(cc.trace(function, x=x.shape), x)[0]


@pytest.mark.slow
def test_random_keys():
    agreed = 0
    for x, key in cases(4000):
        try:
            expected = x[key]
        except IndexError:
            with pytest.raises(cc.CircuitError):
                run(lambda x, key=key: x[key], x)
            continue
        for own in (key, traced_arrays(key)):
            try:
                found = run(lambda x, own=own: x[own], x)
            except cc.CircuitError:
                assert expected.size == 0, key  # NumPy skips its range check when it picks nothing
                continue
            np.testing.assert_array_equal(found, expected, strict=True, err_msg=repr(key))
            agreed += 1
    assert agreed > 5000


def test_random_updates():
    for x, key in cases(700):
        try:
            shape = x[key].shape
        except IndexError:
            continue
        if 0 in shape:
            continue
        values = 1000 * np.arange(1.0, 1 + np.prod(shape)).reshape(shape)
        replaced, added = x.copy(), x.copy()
        replaced[key] = values
        np.add.at(added.reshape(-1), np.arange(x.size).reshape(x.shape)[key], values)
        for own in (key, traced_arrays(key)):
            found = run(lambda x, own=own, new=values: cc.stack([x.at[own].set(new), x.at[own].add(new)]), x)
            np.testing.assert_array_equal(found, [replaced, added], err_msg=repr(key))


MASKED = [
    lambda v, i: v[i > 0],
    lambda v, i: v[(i > 0) & (i < 9)],
    lambda v, i: v[~(i > 0)[::-1].reshape(3)],
    lambda v, i: v[[i[0] > 0, i[1] > 0, i[2] > 0]],
    lambda v, i: v[cc.asindex([True, False, True])],
    lambda v, i: v.at[i > 0].set(0),
    lambda v, i: cc.vmap(lambda row: v[row])((i > 0)[None]),
    lambda v, i: cc.function(lambda mask: v[mask])(i > 0),
    lambda v, i: cc.scan(lambda mask, _: (mask, v[mask]), i > 0, length=1)[1],
]


@pytest.mark.parametrize("function", MASKED)
def test_a_traced_mask_does_not_pass_for_positions(function):
    with pytest.raises(cc.CircuitError, match="traced mask cannot pick"):
        cc.trace(function, v=(3,), i=cc.Index(3))


def test_a_column_of_booleans_is_a_mask():
    data = (np.ones((4, 2)), np.ones((4, 2), bool))
    with pytest.raises(cc.CircuitError, match="traced mask cannot pick"):
        cc.Learner(np.zeros(2), lambda p, e: (p * e[0])[e[1]].sum(), data, cc.optim.SGD(0.1))


def test_a_mask_made_into_numbers_gives_positions():
    def function(v, i):
        count, _ = cc.scan(lambda total, flag: (total + 1 * flag, None), i[0] > 0, i > 0)
        return v[(i > 0).astype(int)], v[1 * (i > 0)], v[count]

    found = evaluate(cc.trace(function, v=(3,), i=cc.Index(3)), [1, 2, 3], [0, 0, 5])
    assert [value.tolist() for value in found] == [[1, 1, 2], [1, 1, 2], 2]


INTEGERS = np.array([-7, 0, 2, 5, 1, -1, 2**62 + 6, -(2**63), 2**63 - 1])


@pytest.mark.parametrize("tier", ["interpreter", "tensor"])
@pytest.mark.parametrize("op", [operator.and_, operator.or_, operator.xor])
def test_bitwise_operators(op, tier):
    def function(i):
        pairs = [(i, 1), (6, i), (i, -4), (i[:, None], i), (i, i > 0), (i > 0, i < 3), (INTEGERS[::-1], i)]
        return [op(*pair) for pair in pairs] + [op(i, i[::-1]) * 1.0]

    found = cc.compile(cc.trace(function, i=cc.Index(9)), tier=tier)(INTEGERS)
    for value, expected in zip(found, function(INTEGERS), strict=True):
        np.testing.assert_array_equal(value, expected)


def test_inverting_takes_an_input_for_a_mask_and_refuses_other_integers():
    flipped = cc.compile(cc.trace(lambda i: (~i, ~cc.arange(3)), i=cc.Index(2)))
    assert [value.tolist() for value in flipped([True, False])] == [[0, 1], [-1, -2, -3]]
    with pytest.raises(cc.CircuitError):
        flipped([5, 0])


@pytest.mark.parametrize("tier", ["interpreter", "tensor"])
def test_large_integers_do_not_wrap_on_their_way_into_the_ring(tier):
    def function(x, i):
        ten = cc.arange(11)[10]
        large = [ten**20, i**20, i**10 * i**10, i * 10**18 * 10, np.prod(cc.stack([i] * 20))]
        return [x * value for value in large] + [((cc.stack([i, i]) ** 20).sum() - 1) / 2 * x]

    circuit = cc.trace(function, x=(), i=cc.Index())
    np.testing.assert_allclose(cc.compile(circuit, tier=tier)(2.0, 10), 2e20, rtol=1e-15)
    assert list(cc.compile(circuit, cc.rings.Rationals())(2, 10)) == [2 * 10**20] * 5 + [2 * 10**20 - 1]


@pytest.mark.parametrize("tier", ["interpreter", "tensor"])
def test_a_power_that_stays_an_integer_is_refused_past_64_bits(tier):
    remainder = cc.compile(cc.trace(lambda i: i**20 % 7, i=cc.Index()), tier=tier)
    assert remainder(-8) == 8**20 % 7
    for base in (9, -9):
        with pytest.raises(cc.CircuitError):
            remainder(base)


def test_comparisons_of_indices_add_up_with_a_warning_and_those_of_values_as_in_numpy():
    with pytest.warns(UserWarning, match="counts them"):
        bucket = cc.trace(lambda v, i: v[(i > 0) + (i > 1)], v=(3,), i=cc.Index())
    assert cc.compile(bucket)([1.0, 2.0, 3.0], 2) == 3
    assert cc.compile(cc.trace(lambda x: ((x > 0) + (x > 1)) * x, x=()))(2.0) == 2
