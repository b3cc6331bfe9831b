"""Every traced call of NumPy and SciPy, against the call itself and against finite differences."""

import numpy as np
import pytest
from random_circuits import evaluate
from scipy import special

import circuitc as cc
from circuitc import pytree
from circuitc.dsl.dispatch import CALLS

# No two entries tie, and none is near a whole number, where a difference quotient would see a jump.
X = np.array([[0.31, -0.72, 1.43, 0.18], [-1.27, 0.86, 0.57, -0.39], [2.21, 0.64, -0.13, 1.12]])
K = np.array([[2, 0, 1, 1], [0, 0, 2, 1]])


def indices(x):
    """Integers that are traced when x is."""
    return cc.asindex(K) if isinstance(x, cc.Tensor) else K


def cube(x):
    return x.reshape(2, 3, 2)


ELEMENTWISE = {
    "add": lambda x: [np.add(x, x[0]), X + x],
    "subtract": lambda x: np.subtract(X[0], x),
    "multiply": lambda x: np.multiply(x, x[:, :1]),
    "divide": lambda x: np.divide(x, x[0]),
    "power": lambda x: np.power(x, 3),
    "negative": np.negative,
    "square": np.square,
    "absolute": np.abs,
    "reciprocal": np.reciprocal,
    "exp": np.exp,
    "log": lambda x: np.log(x * x),
    "sqrt": lambda x: np.sqrt(x + 2),
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "erf": special.erf,
    "maximum": lambda x: np.maximum(x, 0.4),
    "minimum": lambda x: np.minimum(x, x[::-1] + 0.1),
    "where": lambda x: np.where(X > 0, x, 2),
    "floor_divide": lambda x: np.floor_divide(indices(x), -2),
    "remainder": lambda x: np.mod(7, indices(x) + 2),
    "bitwise_and": lambda x: np.bitwise_and(indices(x), 2),
    "bitwise_or": lambda x: np.bitwise_or(5, indices(x)),
    "bitwise_xor": lambda x: np.bitwise_xor(indices(x), 3),
    "invert": lambda x: np.invert(indices(x) > 0),
    **{
        name: lambda x, name=name: getattr(np, name)(indices(x), 1)
        for name in ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
    },
}

REDUCTIONS = {
    "sum": lambda x: [
        np.sum(x),
        np.sum(x, 0, np.float64),
        np.sum(x, -1, None, None, True),
        x.sum(dtype=float),
    ],
    "mean": lambda x: [np.mean(x, 1, float), np.mean(cube(x), (0, 2), keepdims=True)],
    "max": lambda x: [np.max(x, 0, None), x.max(1, keepdims=True)],
    "amax": np.amax,
    "prod": lambda x: [np.prod(x), x.prod(0), np.prod(cube(x), (0, 2), keepdims=True), np.prod(x[:0], 0)],
    "cumsum": lambda x: [np.cumsum(x), x.cumsum(1), np.cumsum(indices(x) > 0, -1), np.cumsum(x[:1], 0)],
    "cumprod": lambda x: [np.cumprod(x, 0), x.cumprod()],
    "var": lambda x: [np.var(x), x.var(0, ddof=1), np.var(x, 1, keepdims=True)],
    "std": lambda x: [np.std(x, 1), x.std(ddof=1)],
    "average": lambda x: [np.average(x), np.average(x, 0, x[:, 1] ** 2), np.average(x, weights=X**2)],
    "cov": lambda x: [np.cov(x), np.cov(x, rowvar=False, bias=True), np.cov(x[0])],
    "diff": lambda x: [np.diff(x), np.diff(x, 2, 0), np.diff(x, prepend=0, append=x[:, :1])],
    "trapezoid": lambda x: [np.trapezoid(x, dx=0.1), np.trapezoid(x, x[:, 0], axis=0), np.trapezoid(X, x)],
    "add.reduce": np.add.reduce,
    "multiply.reduce": lambda x: np.multiply.reduce(x, axis=1),
    "add.accumulate": np.add.accumulate,
    "multiply.accumulate": np.multiply.accumulate,
}

PRODUCTS = {
    "matmul": lambda x: np.matmul(X, x.T),
    "einsum": lambda x: np.einsum("ij,kj->ik", x, x, optimize=True),
    "dot": lambda x: [np.dot(x, x[0]), x.dot(2), np.dot(x.T, cube(x))],
    "inner": lambda x: [np.inner(x, X), np.inner(x[0], x[1]), np.inner(3, x)],
    "outer": lambda x: np.outer(x, x[0]),
    "tensordot": lambda x: [np.tensordot(x, x), np.tensordot(x, cube(x), (0, 1)), np.tensordot(x, x.T, 1)],
    "kron": lambda x: [np.kron(x, x[:2, :3]), np.kron(x[0], np.eye(2))],
    "cross": lambda x: [np.cross(x[:, 0], x[:, 1]), np.cross(x, X**2, axis=0)],
    "linalg.cross": lambda x: np.linalg.cross(x.T, X[:, 0] ** 2),
    "trace": lambda x: [np.trace(x), x.trace(1), np.trace(cube(x), 0, 0, 2)],
    "polyval": lambda x: [np.polyval([1, 0, -2], x), np.polyval(x[0], 1.5), np.polyval(x[0, :1], x)],
    "convolve": lambda x: [
        np.convolve(a, v, mode)
        for mode in ("full", "same", "valid")
        for a, v in [(x.ravel(), x[0]), (x[:, 0], x.ravel()), (x[0], [1, -1, 2])]
    ],
    "linalg.multi_dot": lambda x: np.linalg.multi_dot([x, x.T, X]),
    "add.outer": lambda x: np.add.outer(x, x[0]),
    "subtract.outer": lambda x: np.subtract.outer(x[0], x[1]),
    "multiply.outer": lambda x: np.multiply.outer(X[0], x),
}

MOVEMENT = {
    "shape": lambda x: x * np.shape(x)[1],
    "ndim": lambda x: x * np.ndim(x),
    "size": lambda x: x * np.size(x) + np.size(x, 0),
    "copy": lambda x: np.copy(x) + x.copy(),
    "astype": lambda x: [np.astype(indices(x), float), indices(x).astype(bool)],
    "ravel": lambda x: [np.ravel(x), np.ravel(x, "F"), x.flatten("F")],
    "reshape": lambda x: [np.reshape(x, (2, -1)), np.reshape(x, (2, 6), "F")],
    "transpose": lambda x: [np.transpose(x), np.transpose(cube(x), np.array([1, 0, 2]))],
    "matrix_transpose": lambda x: np.matrix_transpose(cube(x)),
    "moveaxis": lambda x: [np.moveaxis(cube(x), 0, -1), np.moveaxis(cube(x), [0, 1], [2, 0])],
    "swapaxes": lambda x: cube(x).swapaxes(0, 1),
    "squeeze": lambda x: [np.squeeze(x[None, :1]), x[None, :1].squeeze(1)],
    "expand_dims": lambda x: np.expand_dims(x, (0, -1)),
    "atleast_1d": lambda x: np.atleast_1d(x[0, 0], x),
    "atleast_2d": lambda x: np.atleast_2d(x[0]),
    "atleast_3d": np.atleast_3d,
    "broadcast_to": lambda x: np.broadcast_to(x, (2, 3, 4)),
    "broadcast_arrays": lambda x: np.broadcast_arrays(x[0], x[:, :1]),
    "meshgrid": lambda x: [np.meshgrid(x[0], x[:, 0]), np.meshgrid(x[0], [1, 2], indexing="ij")],
    "concatenate": lambda x: [np.concatenate([x, X], 1), np.concatenate([x, x[0]], axis=None)],
    "append": lambda x: [np.append(x, 1), np.append(x, x[:1], 0)],
    "stack": lambda x: np.stack([x, X], 1),
    "unstack": lambda x: np.unstack(x, axis=1),
    "hstack": lambda x: [np.hstack([x, X]), np.hstack([0, x[0], x[1, 1]])],
    "vstack": lambda x: np.vstack([x, x[0]]),
    "dstack": lambda x: np.dstack([x, X]),
    "column_stack": lambda x: np.column_stack([x[:, 0], X]),
    "block": lambda x: [np.block([[x, np.eye(3)], [x[:1], x[0, :3]]]), np.block([x[0], 1])],
    "split": lambda x: [np.split(x, 2, 1), np.split(x, [1, 1, 7])],
    "array_split": lambda x: np.array_split(x, 3, axis=-1),
    "hsplit": lambda x: [np.hsplit(x, 2), np.hsplit(x[0], [1])],
    "vsplit": lambda x: np.vsplit(x, 3),
    "tile": lambda x: [np.tile(x, 2), np.tile(x, (2, 1, 3))],
    "repeat": lambda x: [np.repeat(x, 2), x.repeat([2, 0, 1], 0)],
    "delete": lambda x: [np.delete(x, 1, 0), np.delete(x, [0, -1])],
    "roll": lambda x: [np.roll(x, 5), np.roll(x, (1, -6), (0, 1)), np.roll(x, indices(x)[0, 2], 1)],
    "flip": lambda x: [np.flip(x), np.flip(x, -1)],
    "flipud": np.flipud,
    "fliplr": np.fliplr,
    "take": lambda x: [np.take(x, [7, -1]), x.take(indices(x), 1), np.take(x, 2, 0)],
    "take_along_axis": lambda x: np.take_along_axis(x, indices(x), 0),
    "pad": lambda x: [
        np.pad(x, 1),
        np.pad(x, ((0, 2), (1, 1)), constant_values=(7, -1.5)),
        np.pad(indices(x), (1, 0), constant_values=4),
        *(np.pad(x, (5, 2), mode) for mode in ("edge", "reflect", "symmetric", "wrap")),
    ],
    "diag": lambda x: [np.diag(x, 1), *(np.diag(x[0], k) for k in (-2, 0, 1))],
    "diagonal": lambda x: [x.diagonal(-1), np.diagonal(cube(x), 0, 2, 0)],
    "tril": lambda x: [np.tril(x, -1), np.tril(cube(x))],
    "triu": lambda x: np.triu(x, 1),
    "zeros_like": lambda x: [np.zeros_like(x), x[np.zeros_like(indices(x))]],
    "empty_like": lambda x: np.empty_like(x).size * x,
    "ones_like": lambda x: [np.ones_like(x, shape=2), x[np.ones_like(x, int)]],
    "full_like": lambda x: [np.full_like(x, 2.5), np.full_like(x, x[0, 0]), np.full_like(indices(x), 2.5)],
}

# These go through NumPy's arrays of objects, which hold one traced scalar for each entry.
ARRAYS = {
    "array": lambda x: [
        np.array([x[0, 1], -np.sin(x[0, 0]), 2]),
        np.array([[x[0, 0], 1], [0, x[1, 1]]]) @ x[:2],
        X.T @ np.array([x[0, 0], x[1, 0], 1.5]),
        np.exp(np.array([x[0], x[1]])).sum(0),
    ],
    "asarray": lambda x: np.sqrt(np.asarray(x) ** 2 + 1).mean(),
}

GROUPS = {
    "entry by entry": ELEMENTWISE,
    "reductions": REDUCTIONS,
    "products": PRODUCTS,
    "data movement": MOVEMENT | ARRAYS,
}
TABLE = {name: case for group in GROUPS.values() for name, case in group.items()}


def test_the_table_holds_every_call():
    assert set(TABLE) == set(CALLS) | set(ARRAYS)


@pytest.mark.parametrize("name", TABLE)
def test_value_and_gradient(name):
    def results(x):
        return pytree.leaves(TABLE[name](x))

    circuit = cc.trace(results, x=X.shape)
    cc.verify(circuit)
    for found, expected in zip(evaluate(circuit, X), results(X), strict=True):
        assert found.shape == np.shape(expected)
        np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-14, equal_nan=False)

    def mixed(x):
        return sum((value * np.cos(np.arange(value.size)).reshape(value.shape)).sum() for value in results(x))

    steps = 1e-6 * np.eye(X.size).reshape(-1, *X.shape)
    quotients = [(mixed(X + step) - mixed(X - step)) / 2e-6 for step in steps]
    gradient = evaluate(cc.value_and_grad(cc.trace(mixed, x=X.shape)), X)[1]
    np.testing.assert_allclose(gradient.ravel(), quotients, rtol=1e-6, atol=1e-7)


REFUSED = [
    (lambda x: np.unique(x), "numpy.unique cannot be traced; the nearest call that can is numpy.sort"),
    (lambda x: np.nanmean(x), "numpy.nanmean cannot be traced; the nearest call that can is numpy.mean"),
    (lambda x: special.erfinv(x), "scipy.special.erfinv cannot be traced; the nearest .* scipy.special.erf"),
    (lambda x: np.emath.sqrt(x), "scimath.*sqrt cannot be traced"),
    (lambda x: np.sum(x, where=X > 0), r"numpy.sum is traced with the arguments \(a, axis.*'where'"),
    (lambda x: np.sum(x, 0, None, np.zeros(4)), "written into an array"),
    (lambda x: x.sum(0, np.float64), "keepdims here"),
    (lambda x: np.split(x, 2), "numpy.split: array split does not result in an equal division"),
    (lambda x: np.squeeze(x, 5), "numpy.squeeze: axis 5"),
    (lambda x: np.repeat(x, cc.asindex(2)), "decide the result's shape"),
    (lambda x: np.array([x[0, 0]], dtype=float), "leave out the dtype"),
    (lambda x: np.asarray(cc.zeros(10**6)), "limit is 100,000"),
    (lambda x: x.__setitem__(0, 1), r"x.at\[key\].set"),
]


@pytest.mark.parametrize(("function", "message"), REFUSED)
def test_a_refusal_names_the_call_and_the_line(function, message):
    with pytest.raises(cc.CircuitError, match=message) as caught:
        cc.trace(function, x=X.shape)
    assert str(caught.value).startswith(f"{__file__}:{function.__code__.co_firstlineno}: ")
