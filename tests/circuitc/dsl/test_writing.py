"""Item assignment and in-place operators give NumPy's results, or are refused."""

import numpy as np
import pytest

import circuitc as cc
from circuitc.ir.errors import TraceError

X = np.arange(-5.0, 7).reshape(3, 4)


def run(function, x=X):
    return cc.compile(cc.trace(function, x=x.shape), tier="interpreter")(x)


def halve(v):
    v *= 0.5


VIEWS = [
    *(
        lambda a: a,
        lambda a: a.T,
        lambda a: a[1:],
        lambda a: a[::-1],
        lambda a: a[..., ::2],
        lambda a: a[None],
    ),
    *(lambda a: a.reshape(-1), np.ravel, np.flip, np.atleast_2d, np.real, lambda a: np.array_split(a, 1)[0]),
    *(np.copy, lambda a: +a, lambda a: a.flatten(), lambda a: a * 1, lambda a: 0 + a, lambda a: a[[0]]),
    *(
        lambda a: a.conj(),
        np.zeros_like,
        lambda a: np.roll(a, 0),
        lambda a: a.astype(float),
        np.conj,
        lambda a: np.pad(a, 0),
        np.sort,
    ),
    *(lambda a: np.concatenate([a]), lambda a: a.astype(float, copy=False), lambda a: np.diff(a)),
]
WRITES = [
    halve,
    lambda a: a.__setitem__(0, 9),
    lambda a: a.__setitem__(a < 0, 3),
    lambda a: a.__iadd__(a[::-1]),
    lambda a: np.negative(a, out=a),
    lambda a: a.sort(),
]


def test_random_programs_of_views_and_writes():
    agreed = 0
    for seed in range(800):

        def program(x, seed=seed):
            generator, arrays = np.random.default_rng(seed), [x]
            for _ in range(7):
                array = arrays[generator.integers(len(arrays))]
                if generator.random() < 0.4:
                    WRITES[generator.integers(len(WRITES))](array)
                elif (view := VIEWS[generator.integers(len(VIEWS))](array)).size:
                    arrays.append(view)
            return np.concatenate([array.flatten() for array in arrays])

        try:
            found = run(program)
        except TraceError as error:
            assert "may share memory" in str(error)
            continue
        np.testing.assert_array_equal(found, program(X.copy()), err_msg=str(seed))
        agreed += 1
    assert agreed > 560


def through_rows(x):
    for row in x:
        row -= row.mean()
    x[1][2] += 4
    first = x[0, 0]
    first += 1  # a scalar is a copy
    np.add.at(x, ([0, 0], [1, 1]), 1)
    np.fill_diagonal(x, 7)
    return x


def integers_stay_integers(x):
    places = np.argmax(x, 1)
    places[0] = 1.9
    return places


@pytest.mark.parametrize("function", [through_rows, integers_stay_integers])
def test_habits(function):
    np.testing.assert_allclose(run(function), function(X.copy()))


@pytest.mark.parametrize("wrap", [cc.function, cc.vmap])
def test_a_subcircuit_changes_its_argument(wrap):
    def twice(v):
        v *= 2
        return v.sum()

    np.testing.assert_array_equal(run(lambda x: (wrap(twice)(x), x)[1]), 2 * X)


def test_what_cannot_be_as_in_numpy():
    def from_a_loop(x):
        return cc.scan(lambda total, _: (total, halve(x)), 0, length=2)[0]

    def one_each(x):
        x[x > 0] = np.arange(6)

    def through_objects(x):
        np.asarray(x)[0, 0] = 1
        return x

    with pytest.raises(TraceError, match=r"test_writing.py:\d+: this array was made outside"):
        run(from_a_loop)
    with pytest.raises(TraceError, match="all take one value"):
        run(one_each)
    with pytest.warns(UserWarning, match="numpy.asarray made a copy"):
        run(through_objects)


@pytest.mark.parametrize(
    "statements",
    [
        "x[x > 0] *= 2; x[x < -3] -= x[0, 0]; y = x",
        "rows = x[:, 0] > -2; x[rows] /= x[2]; y = x",
        "keep = x > 0; x[keep] += (x * x)[keep]; y = x * 3; y[keep] = x[keep]",
        "x[np.argmax(x[:, 0])] += 1; x[np.argmin(x[:, 0]), 1:] *= 2; y = x",
        "y = x.astype(int); z = y; z **= 2",
        "y = x[1, 2, ...]; y += 1",
        "y = x[0, :1].reshape(()); y += 1; z = x[1, :1].item(); z += 1",
        "y = x[0, 0]; z = y[None]; z += 1",
        "y = x[1].ravel(); y *= 2; z = x[1:].reshape(-1); z += 1",
        "y = np.diag(x[0]); y += 1; x *= 2",
        "y = np.einsum('ij->i', x); y += 1; x *= 2",
    ],
)
def test_writes_that_act_as_in_numpy(statements):
    def program(x):
        names = {"np": np, "x": x}
        exec(statements, names)
        return x, names["y"]

    for found, expected in zip(run(program), program(X.copy())):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: np.diff(x, 0),
        lambda x: np.linalg.matrix_power(x, 1),
        lambda x: np.einsum("ii->i", x),
        lambda x: np.einsum("ij->ji", x),
    ],
)
def test_a_write_to_what_numpy_does_not_copy_is_not_lost(view):
    def program(x):
        halve(view(x))
        return x

    with pytest.raises(TraceError, match="may share memory"):
        run(program, X[:, :3])


def test_the_picked_entries_have_no_shape():
    for program in (lambda x: x[x > 0], lambda x: x[x > 0].sum(), lambda x: x.__setitem__(x < 0, x[x > 0])):
        with pytest.raises(TraceError, match=r"test_writing.py:\d+: a traced mask cannot pick"):
            run(program)
    with pytest.raises(TraceError, match="one value"):
        run(lambda x: x[x > 0].__imul__(x[0]))


@pytest.mark.parametrize(
    "made",
    [
        lambda v: cc.broadcast_to(v, (2, 3, 4)),
        lambda v: np.broadcast_to(v, (2, 3, 4)),
        np.diagonal,
        lambda v: cc.function(lambda w: w.T.ravel().__iadd__(1))(v.copy()),
        lambda v: cc.nn.dropout(v, 0.5),
    ],
)
def test_released_programs_that_update_a_result_still_work(made):
    def program(x):
        y = made(x)
        y += 1
        return x, y

    same, updated = run(program)
    np.testing.assert_array_equal(same, X)
    np.testing.assert_array_equal(updated, run(lambda x: made(x)) + 1)
