"""Determinants and linear systems: pivoted in floats, and exact in exact rings."""

import numpy as np
import pytest
import sympy
from ring_cases import TIERS
from scipy.linalg import hilbert

import circuitc as cc

rings = cc.rings
INTEGERS = np.array([[0, 2, -1, 4], [0, 0, 3, 1], [5, 1, 1, -2], [7, -3, 2, 6]])


def compiled(function, order, ring=None, tier=None):
    return cc.compile(cc.trace(lambda a: function(a), a=(order, order)), ring, tier=tier)


@pytest.mark.parametrize("tier", TIERS)
def test_each_point_of_a_batch_has_its_own_pivots(tier):
    matrices = np.random.default_rng(0).normal(size=(9, 4, 4))
    matrices[0], matrices[1, 0, 0], matrices[2] = INTEGERS, 1e-20, np.diag([1, 1e-30, 1e30, 1])[::-1]
    determinants, inverses = compiled(lambda a: (np.linalg.det(a), np.linalg.inv(a)), 4, tier=tier)(matrices)
    np.testing.assert_allclose(determinants, np.linalg.det(matrices), rtol=1e-13)
    np.testing.assert_allclose(inverses, np.linalg.inv(matrices), rtol=1e-11, atol=1e-14)


def test_a_large_system_and_an_ill_conditioned_one_leave_small_residuals():
    for matrix in (np.random.default_rng(1).normal(size=(60, 60)), hilbert(11)):
        side = matrix.sum(1)
        solution = compiled(lambda a, side=side: np.linalg.solve(a, side), len(side))(matrix)
        assert abs(matrix @ solution - side).max() < 1e-13 * abs(solution).max() * len(side)


def test_complex_numbers_series_and_intervals():
    real, imaginary = np.random.default_rng(2).normal(size=(2, 4, 4))
    matrix = INTEGERS * 1j + 1e-9 * real
    np.testing.assert_allclose(compiled(np.linalg.inv, 4, rings.Complex128())(matrix), np.linalg.inv(matrix))
    hermitian = (real + 1j * imaginary) @ (real - 1j * imaginary).T
    factor = compiled(np.linalg.cholesky, 4, rings.Complex128(), "interpreter")(hermitian)
    np.testing.assert_allclose(factor, np.linalg.cholesky(hermitian), atol=1e-13)
    pencil = np.stack([-INTEGERS, np.eye(4), *np.zeros((3, 4, 4))], -1)
    series = compiled(np.linalg.det, 4, rings.Series(4), "interpreter")(pencil)
    np.testing.assert_allclose(series, np.poly(INTEGERS)[::-1])
    lower, upper = compiled(np.linalg.det, 4, rings.Interval(), "interpreter")(np.stack([real, real], -1))
    assert lower <= sympy.Matrix(real).applyfunc(sympy.Rational).det() <= upper < lower + 1e-11


def test_exact_rings():
    exact = sympy.Matrix(INTEGERS)
    circuit = cc.trace(lambda a: np.linalg.det(a), a=(4, 4))
    cc.verify(circuit, ring_only=True)
    assert cc.equivalent(circuit, cc.trace(lambda a: np.linalg.det(a.T), a=(4, 4)))
    for ring, modulus in ((rings.Integers(), 10**9), (rings.UInt64(), 2**64), (rings.PrimeField(3), 3)):
        value, gradient = cc.compile(cc.value_and_grad(circuit), ring)(INTEGERS)
        assert int(value) % modulus == exact.det() % modulus
        assert (gradient.astype(object) % modulus).tolist() == (exact.adjugate().T % modulus).tolist()
    assert compiled(np.linalg.inv, 4, rings.Rationals())(INTEGERS).tolist() == exact.inv().tolist()
    assert compiled(np.linalg.inv, 4, rings.PrimeField(101))(INTEGERS).tolist() == exact.inv_mod(101).tolist()
    assert compiled(np.linalg.inv, 1, rings.PrimeField(7))([[3]]).tolist() == [[5]]


def test_both_ways_survive_the_passes():
    def total(a):
        return cc.scan(lambda running, m: (running + np.linalg.det(m), None), 0, cc.stack([a, a.T]))[0]

    gradient = cc.value_and_grad(cc.trace(total, a=(3, 3)))
    cofactors = 2 * np.array(sympy.Matrix(INTEGERS[:3, :3]).adjugate().T, int)
    for circuit in (cc.optimize(gradient), cc.optimize(cc.flatten(gradient)), cc.parse(str(gradient))):
        assert cc.compile(circuit, rings.Integers())(INTEGERS[:3, :3])[1].tolist() == cofactors.tolist()
        np.testing.assert_allclose(
            cc.compile(circuit, tier="interpreter")(INTEGERS[:3, :3])[1], cofactors, atol=1e-12
        )
    series = cc.compile(cc.series(gradient, 1), rings.Integers())(
        np.stack([INTEGERS[:3, :3], np.eye(3, dtype=int)], -1)
    )
    assert series[0][1] == np.trace(cofactors)


def test_singular_matrices():
    rng = np.random.default_rng(3)
    for order, count in ((3, 2000), (8, 300)):
        matrices = rng.integers(-9, 10, (count, order, order - 1)) @ rng.integers(
            -9, 10, (count, order - 1, order)
        )
        matrices[0], matrices[1] = 0, np.arange(order**2).reshape(order, order)
        determinants, inverses = compiled(lambda a: (np.linalg.det(a), np.linalg.inv(a)), order)(matrices)
        assert not determinants.any() and not np.isfinite(inverses).all(axis=(1, 2)).any()
    for ring in (rings.Rationals(), rings.PrimeField(101)):
        with pytest.raises(cc.CircuitError, match="division by zero"):
            compiled(np.linalg.inv, 2, ring)([[1, 2], [2, 4]])
    for matrix in ([[1, 2], [2, 1]], [[0.1, 0.3], [0.3, 0.9]]):
        assert not np.isfinite(compiled(np.linalg.cholesky, 2)(matrix)).all()


@pytest.mark.parametrize("matrix", [[[1, 2, 3], [4, 5, 6], [7, 8, 9]], [[0, 1, 2], [0, 3, 4], [0, 5, 7]]])
def test_the_gradient_of_a_singular_determinant_is_its_cofactors(matrix):
    gradient = cc.compile(cc.value_and_grad(cc.trace(lambda a: np.linalg.det(a), a=(3, 3))))(matrix)[1]
    np.testing.assert_allclose(gradient, np.array(sympy.Matrix(matrix).adjugate().T, float), atol=1e-13)
