"""Fourier transforms, large and triangular systems, and the exponential of a matrix."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
import scipy.linalg

import circuitc as cc
from circuitc import rings
from circuitc.dsl.matrices import expm, solve_triangular
from circuitc.ir.errors import LimitError, NumericalError, UnsupportedError

BABY_BEAR = 2013265921


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def run(function, x, ring=None, tier="interpreter"):
    return cc.compile(cc.trace(lambda x: function(x), x=np.shape(x)), ring, tier=tier)(x)


@pytest.mark.parametrize("length", [1, 2, 7, 12, 64, 90, 101])
def test_complex_transforms(length):
    x = normal(2, length) + 1j * normal(2, length, 1)[..., 0]
    for call in (np.fft.fft, np.fft.ifft2, lambda x: np.fft.fft(x, 5, 0, "ortho"), np.fft.fftshift):
        np.testing.assert_allclose(run(call, x, rings.Complex128()), call(x), atol=1e-13)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: abs(np.fft.rfft(x)) ** 2,
        lambda x: np.angle(np.fft.fft(x, norm="forward")[:, 1:4]),
        lambda x: np.fft.ifft(1j * np.fft.fftfreq(10) * np.fft.fft(x)).real,
        lambda x: np.fft.irfft(np.fft.rfft(x) * np.fft.rfft(x[0]).conj() / (2 + np.fft.rfft(x[1])), 11),
        lambda x: np.fft.irfft2(np.fft.rfft2(x) * np.exp(-1j * x[0, 0] * np.arange(6)), x.shape),
        lambda x: np.imag((np.fft.fftn(x) ** 2).sum(0) @ normal(10, 2) / 50),
    ],
)
def test_a_real_circuit_uses_complex_results(function):
    x, direction = normal(3, 10), normal(3, 10, 1)[..., 0]
    np.testing.assert_allclose(run(function, x), function(x), atol=1e-11)
    gradient = cc.value_and_grad(cc.trace(lambda x: np.sin(function(x)).sum(), x=x.shape))
    above, below = (np.sin(function(x + step * direction)).sum() for step in (1e-7, -1e-7))
    slope = (cc.compile(gradient, tier="interpreter")(x)[1] * direction).sum()
    assert slope == pytest.approx((above - below) / 2e-7, rel=1e-5)


def test_transforms_in_other_rings():
    field, x = rings.PrimeField(BABY_BEAR), np.arange(24) ** 3
    root = pow(31, (BABY_BEAR - 1) // 24, BABY_BEAR)
    expected = [
        sum(int(x[j]) * pow(root, j * k, BABY_BEAR) for j in range(24)) % BABY_BEAR for k in range(24)
    ]
    assert run(np.fft.fft, x, field, "tensor").tolist() == expected
    square = run(lambda x: np.fft.ifft(np.fft.fft(x, 8) ** 2), [1, 2, 3], field)
    assert square.tolist() == [1, 4, 10, 12, 9, 0, 0, 0]
    bounds = cc.compile(cc.trace(lambda x: np.fft.fft(x).real, x=(6,)), rings.Interval())(
        [[0, 0], [1, 1]] + [[0, 0]] * 4
    )
    assert bounds[1, 0] < 0.5 < bounds[1, 1]
    for function, ring, message in [
        (lambda x: np.fft.fft(x, 7), field, "must divide"),
        (np.fft.fft, rings.Integers(), "needs floats"),
        (np.fft.rfft, field, "has no"),
        (np.fft.fft, rings.Float64(), "Complex128"),
    ]:
        with pytest.raises(UnsupportedError, match=message):
            run(function, x, ring)
    with pytest.raises(LimitError, match="prime factors"):
        cc.trace(np.fft.fft, a=(1_000_003,))


def test_a_large_system_and_its_derivatives():
    a, b = normal(20, 20), normal(20)
    circuit = cc.trace(np.linalg.solve, a=a.shape, b=b.shape)
    solver, x, inverse = cc.compile(circuit, tier="tensor"), np.linalg.solve(a, b), np.linalg.inv(a)
    assert "LAPACK" in solver.source
    np.testing.assert_allclose(solver([a, a.T], b), [x, np.linalg.solve(a.T, b)])
    np.testing.assert_allclose(cc.compile(circuit, rings.Float32(), tier="tensor")(a, b), x, atol=1e-3)
    by_a, by_b = cc.compile(cc.jacobian(circuit), tier="tensor")(a, b)
    np.testing.assert_allclose(by_b, inverse, atol=1e-11)
    np.testing.assert_allclose(by_a, -inverse[:, :, None] * x, atol=1e-10)
    assert not np.isfinite(solver(np.ones((20, 20)), b)).all()
    moved = cc.trace(lambda t: np.linalg.solve(a + t * np.eye(20), b)[0], t=())
    curvature = 2 * (inverse @ inverse @ x)[0]
    assert cc.compile(cc.hessian(moved), tier="tensor")(0) == pytest.approx(curvature)
    assert cc.compile(moved, rings.Series(2), tier="interpreter")([0, 1, 0])[2] == pytest.approx(
        curvature / 2
    )
    assert circuit.stats(ring=rings.Float64()).by_kind["mul"] < circuit.stats().by_kind["mul"]


@pytest.mark.parametrize("size", [1, 5, 37])
def test_triangular_systems(size):
    a, b = normal(size, size) / size + np.eye(size), normal(size, 2)
    for options in ({}, {"lower": True}, {"trans": "T", "unit_diagonal": True}):
        found = run(lambda x, options=options: solve_triangular(x, b, **options), a)
        np.testing.assert_allclose(found, scipy.linalg.solve_triangular(a, b, **options))


def test_the_exponential():
    stack = normal(4, 3, 3) * np.array([0, 1e-9, 1, 40])[:, None, None]
    np.testing.assert_allclose(run(expm, stack, tier="tensor"), scipy.linalg.expm(stack), rtol=1e-11)
    slopes = cc.compile(cc.jacobian(cc.trace(expm, a=(3, 3))), tier="interpreter")
    for a in stack:
        expected = scipy.linalg.expm_frechet(a, stack[2])[1]
        np.testing.assert_allclose(np.tensordot(slopes(a), stack[2]), expected, rtol=1e-9)
    with pytest.raises(NumericalError, match="too large for expm"):
        run(expm, np.eye(2) * 1e30)
    with pytest.raises(UnsupportedError, match="expm approximates"):
        cc.compile(cc.trace(expm, a=(2, 2)), rings.Interval())


@pytest.mark.parametrize(("size", "rank"), [(3, 1), (3, 0), (4, 2), (4, 3), (4, 4), (8, 5)])
def test_a_determinant_s_series_at_low_rank(size, rank):
    generator = np.random.default_rng(size + rank)
    start = generator.integers(-3, 4, (size, rank)) @ generator.integers(-3, 4, (rank, size))
    direction = generator.integers(-3, 4, (size, size))
    circuit = cc.trace(lambda z: np.linalg.det(start + z * direction), z=())
    line = [0, 1, *[0] * (size - 1)]
    exact = cc.compile(circuit, rings.Series(size, rings.Integers()))(line).tolist()
    assert cc.compile(circuit, rings.Series(size, rings.Rationals()))(line).tolist() == exact
    tier = "tensor" if size == 8 else "interpreter"
    np.testing.assert_allclose(cc.compile(circuit, rings.Series(size), tier=tier)(line), exact, atol=1e-7)
    assert cc.compile(cc.hessian(circuit), tier=tier)(0) == pytest.approx(2 * exact[2], abs=1e-7)


def test_derivatives_of_linear_algebra_in_a_prime_field():
    field, a = rings.PrimeField(101), [[2, 7, 1], [0, 3, 5], [4, 1, 9]]
    for derivative, function in [
        (cc.value_and_grad, lambda a: np.linalg.inv(a)[0, 1]),
        (cc.hessian, lambda a: np.linalg.solve(a, a[0] ** 2)[0]),
        (cc.hessian, np.linalg.det),
    ]:
        circuit = derivative(cc.trace(function, a=(3, 3)))
        exact, found = (
            cc.compile(circuit, ring, tier="interpreter")(a)[-1] for ring in (rings.Rationals(), field)
        )
        assert found.ravel().tolist() == [field.element(Fraction(entry)) for entry in exact.ravel()]


def test_a_transform_through_other_passes():
    circuit = cc.trace(lambda x: np.fft.fft(x).real, x=(4,))
    for each in (cc.flatten(circuit), cc.optimize(circuit), cc.parse(str(circuit))):
        assert cc.compile(each, rings.PrimeField(17), tier="interpreter")([1, 2, 3, 4]).tolist() == [
            10,
            6,
            15,
            7,
        ]
        assert cc.compile(each, tier="interpreter")([1, 2, 3, 4]).tolist() == [10, -2, -2, -2]
    with pytest.raises(UnsupportedError, match="SymPy"):
        circuit.to_sympy()


@pytest.mark.parametrize(
    "matrix",
    [[[1, 1e8], [0, -1]], [[1, 1e17], [0, -1]], [[-1e9, 0], [1e9, -1]], [[-50, 1], [0, -60]]],
)
def test_expm_keeps_each_entry_s_digits(matrix):
    with mpmath.workdps(80):
        expected = np.array(mpmath.expm(mpmath.matrix(matrix)).tolist(), float)
    found = cc.compile(cc.trace(cc.expm, a=(2, 2)), tier="interpreter")(matrix)
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("ring", [rings.Float64(), rings.Float32()])
def test_lapack_s_solution_of_a_singular_system_is_not_finite(ring):
    solve = cc.compile(cc.trace(np.linalg.solve, a=(20, 20), b=(20,)), ring, tier="tensor")
    regular = np.random.default_rng(0).normal(size=(50, 20, 20))
    singular = regular.copy()
    singular[:, 3] = singular[:, 1] + singular[:, 2]
    assert np.mean(np.isfinite(solve(singular, np.ones(20))).all(1)) <= 0.1
    scaled = regular * np.logspace(-8, 8, 20) * np.logspace(8, -8, 20)[:, None]
    assert np.isfinite(solve(np.concatenate([regular, scaled]), np.ones(20))).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.fft.irfftn(x, s=(-1, -1), axes=(0, 1)),
        lambda x: (1 / np.fft.fft(x * 1e200)).real * 1e200,
        lambda x: (np.fft.fft(x * 1e-170) / np.fft.fft(x[::-1] * 1e-170)).real,
    ],
)
def test_whole_lengths_and_extreme_quotients_of_spectra(function):
    x = normal(2, 5)
    np.testing.assert_allclose(run(function, x), function(x), atol=1e-12)


@pytest.mark.parametrize("function", [np.imag, np.conj, np.exp, lambda z: z.real * z])
def test_a_complex_jacobian_does_not_depend_on_the_mode(function):
    square, tall = (
        cc.compile(
            cc.jacobian(lambda x, n=n: np.tile(function(x), n), x=(2,)), rings.Complex128(), tier="tape"
        )
        for n in (1, 3)
    )
    np.testing.assert_allclose(tall([1 + 2j, -1j]), np.tile(square([1 + 2j, -1j]), (3, 1)), atol=1e-15)
