"""Every traced call of NumPy and SciPy, against the call itself and against finite differences.

Run as a script, this prints the list of calls for docs/dsl.md.
"""

from pathlib import Path

import numpy as np
import pytest
from random_circuits import evaluate
from scipy import linalg, special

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


def unit(x):
    return x / 3


def positive(x):
    return x * x + 1.01


def gaps(x):
    return x + np.array([0, np.inf, -np.inf, np.nan])


def square(x):
    return x[:, 1:]


def stack_of(x):
    return np.stack([x[:, 1:], x[:, :3] + 1])


def on(argument, *names, module=np):
    return {name: lambda x, name=name: getattr(module, name)(argument(x)) for name in names}


def on_pairs(*names):
    return {
        name: lambda x, name=name: [
            getattr(np, name)(*pair) for pair in [(x, x[::-1, ::-1]), (x, -0.7), (X[0] + 1, x)]
        ]
        for name in names
    }


SMOOTH = {
    **on_pairs("add", "subtract", "multiply", "divide", "arctan2", "hypot", "logaddexp"),
    "power": lambda x: [np.power(x, 3), x ** np.arange(-2, 2), positive(x) ** x, 2**x, positive(x) ** 1.5],
    "float_power": lambda x: np.float_power(indices(x) + 1, -2),
    **on(np.positive, "negative", "positive", "square", "reciprocal", "exp", "exp2", "expm1"),
    **on(positive, "sqrt", "log", "log2", "log10", "log1p"),
    **on(np.positive, "sin", "cos", "tan", "arctan", "sinh", "cosh", "tanh", "arcsinh"),
    **on(unit, "arcsin", "arccos", "arctanh", "sinc"),
    **on(positive, "arccosh"),
    **on(np.positive, "deg2rad", "rad2deg", "radians", "degrees", "real", "imag", "conjugate", "cbrt"),
}

SPECIAL = {
    **on(np.positive, "erf", "erfc", "expit", "log_expit", "gammaln", "gamma", "psi", "ndtr", module=special),
    "betaln": lambda x: special.betaln(x * x, 1.5),
    "logit": lambda x: special.logit(unit(x) ** 2),
    "xlogy": lambda x: special.xlogy(K[0], x * x * K[0]),
}

PIECEWISE = {
    **{
        name: lambda x, name=name: [
            getattr(np, name)(*pair) for pair in [(x, x[0]), (0.5, x), (indices(x), 1)]
        ]
        for name in ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "isclose")
    },
    **on(gaps, "isnan", "isinf", "isfinite"),
    **{
        name: lambda x, name=name: [
            getattr(np, name)(x > 0, other) for other in (x < 1, X < 1, indices(x)[0] > 0)
        ]
        for name in ("logical_and", "logical_or", "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor")
    },
    "logical_not": lambda x: [np.logical_not(x > 0), np.logical_not(indices(x))],
    "invert": lambda x: [np.invert(indices(x) > 0), ~(x > 0)],
    "where": lambda x: [np.where(X > 0, x, 2), np.where(x > 0, x, x * x), x[0][np.where(x > 0, 1, -1)]],
    "angle": np.angle,
    "piecewise": lambda x: [
        np.piecewise(x, [x > 0, x > 1], [np.sin, 2, np.cos]),
        np.piecewise(x[0], x[0] < 0, [np.exp]),
    ],
    "nan_to_num": lambda x: np.nan_to_num(gaps(x), posinf=7, neginf=-7),
    "select": lambda x: np.select([x > 1, x > 0], [x, x * x], -1),
    "clip": lambda x: [np.clip(x, -0.5, 1), x.clip(max=x[0] + 0.05), x[np.clip(indices(x) - 1, 0, None)]],
    **on_pairs(
        "maximum", "minimum", "fmax", "fmin", "copysign", "heaviside", "remainder", "floor_divide", "fmod"
    ),
    "divmod": lambda x: [divmod(x, 0.4), np.divmod(indices(x), -2)],
    **on(np.positive, "fabs", "floor", "ceil", "trunc", "rint"),
    "absolute": lambda x: [np.abs(x), x[abs(indices(x) - 1)]],
    "sign": lambda x: [np.sign(x), np.sign(indices(x) - 1)],
    "round": lambda x: [np.round(x, 1), (x * 100).round(-1), np.round(x * 0 + K[0] + 0.5)],
    "around": np.around,
}

ORDERING = {
    "max": lambda x: [np.max(x, 0, None), x.max(1, keepdims=True)],
    "min": lambda x: [np.min(x), x.min(1, keepdims=True)],
    **on(np.positive, "amax", "amin", "ptp", "median"),
    "argmax": lambda x: [
        np.argmax(x),
        (x > 0).argmax(1),
        x[np.arange(3), x.argmax(1)],
        x[x[:, 0].argmax() - 3],
    ],
    "argmin": lambda x: [np.argmin(x, keepdims=True), np.take_along_axis(x, x.argmin(0, keepdims=True), 0)],
    "any": lambda x: [np.any(x > 2, 0), indices(x).any()],
    "all": lambda x: [np.all(x > -1, 1), indices(x).all(0)],
    "count_nonzero": lambda x: np.count_nonzero(x > 0, 1),
    "sort": lambda x: [np.sort(x), np.sort(x, 0), np.sort(x, None), np.sort(x[:1], 0)],
    "argsort": lambda x: [np.argsort(np.floor(x), None, kind="stable"), x[0][x[1].argsort()]],
    "quantile": lambda x: np.quantile(x, [0, 0.3, 1], 1),
    "percentile": lambda x: np.percentile(x, 30),
    **on(lambda x: gaps(x)[:, ::3], "nansum", "nanmean"),
    "searchsorted": lambda x: [np.searchsorted([-1, 0, 1], x), np.searchsorted([0, 1], indices(x), "right")],
    "interp": lambda x: [np.interp(x, [-1, 0, 0.5, 2], x[0]), np.interp(x, [0, 1], [1, 3], left=9)],
    "maximum.reduce": np.maximum.reduce,
    "minimum.reduce": np.minimum.reduce,
    "maximum.accumulate": np.maximum.accumulate,
    "minimum.accumulate": np.minimum.accumulate,
}

LINEAR_ALGEBRA = {
    "linalg.det": lambda x: [
        np.linalg.det(m) for m in (square(x), stack_of(x), x[:1, :1], x.T @ x + np.eye(4))
    ],
    "linalg.slogdet": lambda x: tuple(np.linalg.slogdet(stack_of(x))),
    "linalg.solve": lambda x: [np.linalg.solve(square(x), x[:, 0]), np.linalg.solve(stack_of(x), x)],
    "linalg.inv": lambda x: np.linalg.inv(square(x)),
    "linalg.cholesky": lambda x: np.linalg.cholesky(stack_of(x) + 5 * np.eye(3)),
    "linalg.matrix_power": lambda x: [np.linalg.matrix_power(square(x), n) for n in (-1, 0, 5)],
    "linalg.norm": lambda x: [
        *(np.linalg.norm(x, order) for order in (None, "fro", 1, -1, np.inf)),
        *(np.linalg.norm(x, order, 1, True) for order in (2, 0, 1, 3, np.inf, -np.inf)),
    ],
}

REDUCTIONS = {
    "sum": lambda x: [
        np.sum(x),
        np.sum(x, 0, np.float64),
        np.sum(x, -1, None, None, True),
        x.sum(dtype=float),
    ],
    "mean": lambda x: [np.mean(x, 1, float), np.mean(cube(x), (0, 2), keepdims=True)],
    "prod": lambda x: [np.prod(x), x.prod(0), np.prod(cube(x), (0, 2), keepdims=True), np.prod(x[:0], 0)],
    "cumsum": lambda x: [np.cumsum(x), x.cumsum(1), np.cumsum(indices(x) > 0, -1), np.cumsum(x[:1], 0)],
    "cumprod": lambda x: [np.cumprod(x, 0), x.cumprod()],
    "var": lambda x: [np.var(x), x.var(0, ddof=1), np.var(x, 1, keepdims=True)],
    "std": lambda x: [np.std(x, 1), x.std(ddof=1)],
    "average": lambda x: [np.average(x), np.average(x, 0, x[:, 1] ** 2), np.average(x, weights=X**2)],
    "cov": lambda x: [np.cov(x), np.cov(x, rowvar=False, bias=True), np.cov(x[0])],
    "corrcoef": np.corrcoef,
    "gradient": lambda x: [np.gradient(x), np.gradient(x, 0.1, axis=1)],
    "logaddexp.reduce": np.logaddexp.reduce,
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
    "vdot": lambda x: np.vdot(x, X),
    "vecdot": lambda x: np.vecdot(x, X[0]),
    "linspace": lambda x: [np.linspace(x[0], x[1, 1], 4), np.linspace(0, x[0, 0], 3, False)],
    "vander": lambda x: [np.vander(x[0]), np.vander(x[0], 2, True)],
    "correlate": lambda x: [
        np.correlate(*pair, mode)
        for mode in ("full", "same", "valid")
        for pair in [(x[0], x[1, :2]), (x[1, :2], x[0])]
    ],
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
    "astype": lambda x: [np.astype(indices(x), float), indices(x).astype(bool), x.astype(int)],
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
    "rot90": lambda x: [
        np.rot90(x),
        np.rot90(cube(x), -1, (2, 1)),
        x.mT,
        np.stack(x[0].tolist()),
        x * x[1, 2].item(),
    ],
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


def written(change):
    def case(x):
        copy = x.copy()
        change(copy, x)
        return copy

    return case


def spectrum(name, *arguments):
    def case(x):
        result = getattr(np.fft, name)(x, *arguments)
        return [result.real, result.imag]

    return case


SPECIAL |= {
    "entr": lambda x: special.entr(positive(x)),
    "rel_entr": lambda x: special.rel_entr(positive(x), positive(x[::-1, ::-1])),
    "xlog1py": lambda x: special.xlog1py(x, x * x),
}
PIECEWISE |= {
    "left_shift": lambda x: x[0, 0] * np.left_shift(indices(x), 3),
    "right_shift": lambda x: x[0, 0] * np.right_shift(indices(x) - 9, indices(x)),
    "signbit": lambda x: x * np.signbit(x),
}
REDUCTIONS |= {
    "cumulative_sum": lambda x: [
        np.cumulative_sum(x[0]),
        np.cumulative_sum(x, axis=-1, include_initial=True),
    ],
    "cumulative_prod": lambda x: np.cumulative_prod(x, axis=0, include_initial=True),
}
LINEAR_ALGEBRA |= {
    "linalg.vector_norm": lambda x: [
        np.linalg.vector_norm(x),
        np.linalg.vector_norm(x, axis=1, keepdims=True, ord=3),
    ],
    "linalg.matrix_norm": lambda x: np.linalg.matrix_norm(cube(x)),
}
MOVEMENT |= {
    "copyto": written(lambda copy, x: np.copyto(copy, x[0], where=x > 0)),
    "fill_diagonal": written(lambda copy, x: np.fill_diagonal(copy, x[2, :2])),
}
FOURIER = {
    f"fft.{name}": spectrum(name)
    for name in ["fftshift", "ifftshift"]
    + [kind + axes for kind in ("fft", "ifft", "rfft", "irfft") for axes in ("", "2", "n")]
}

GROUPS = {
    "smooth functions": SMOOTH,
    "`scipy.special`": SPECIAL,
    "comparing, choosing and rounding": PIECEWISE,
    "searching and sorting": ORDERING,
    "reductions": REDUCTIONS,
    "products": PRODUCTS,
    "linear algebra": LINEAR_ALGEBRA,
    "Fourier transforms": FOURIER,
    "data movement": MOVEMENT | ARRAYS,
}
TABLE = {name: case for group in GROUPS.values() for name, case in group.items()}


def test_the_table_holds_every_call():
    assert set(TABLE) == set(CALLS) | set(ARRAYS)


def listing():
    return "\n".join(f"| {title} | `{' '.join(sorted(group))}` |" for title, group in GROUPS.items())


def test_the_docs_list_the_table():
    assert listing() in (Path(__file__).parents[3] / "docs" / "dsl.md").read_text()


@pytest.mark.parametrize("name", TABLE)
def test_value_and_gradient(name):
    def results(x):
        return pytree.leaves(TABLE[name](x))

    circuit = cc.trace(results, x=X.shape)
    cc.verify(circuit)
    for found, expected in zip(evaluate(circuit, X), results(X), strict=True):
        assert found.shape == np.shape(expected)
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14, equal_nan=False)

    def mixed(x):
        return sum((value * np.cos(np.arange(value.size)).reshape(value.shape)).sum() for value in results(x))

    steps = 1e-6 * np.eye(X.size).reshape(-1, *X.shape)
    quotients = [(mixed(X + step) - mixed(X - step)) / 2e-6 for step in steps]
    gradient = evaluate(cc.value_and_grad(cc.trace(mixed, x=X.shape)), X)[1]
    np.testing.assert_allclose(gradient.ravel(), quotients, rtol=1e-6, atol=1e-7)


REFUSED = [
    (lambda x: np.unique(x), "numpy.unique cannot be traced; the nearest call that can is numpy.sort"),
    (lambda x: np.nanstd(x), "numpy.nanstd cannot be traced; the nearest call that can is numpy.std"),
    (lambda x: special.logsumexp(x), "SciPy's logsumexp cannot be traced; the nearest .* cc.logsumexp"),
    (lambda x: linalg.inv(x[:, 1:]), "SciPy's inv cannot be traced; the nearest .* numpy.linalg.inv"),
    (lambda x: np.linalg.inv(np.array([[x[0, 0]]])), "with cc.asarray first"),
    (lambda x: np.eye(4)[x.argmax(1)], "with cc.asarray first"),
    (lambda x: np.zeros(2).__setitem__(0, x[0, 0]), "with cc.asarray first"),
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
]


@pytest.mark.parametrize(("function", "message"), REFUSED)
def test_a_refusal_names_the_call_and_the_line(function, message):
    with pytest.raises(cc.CircuitError, match=message) as caught:
        cc.trace(function, x=X.shape)
    assert str(caught.value).startswith(f"{__file__}:{function.__code__.co_firstlineno}: ")


if __name__ == "__main__":
    print(listing())
