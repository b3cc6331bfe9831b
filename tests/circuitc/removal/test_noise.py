import math

import numpy as np
import pytest
from scipy import stats

from circuitc.removal.accounting.noise import Randomness, hidden_shift, keyed_uniform


@pytest.mark.parametrize(("epsilon", "delta"), [(1, 1e-4), (10, 1e-4), (0.01, 1e-9), (3, 0.5)])
def test_the_shift_is_the_longest_that_the_exact_condition_allows(epsilon, delta):
    def spent(r):
        return stats.norm.cdf(r / 2 - epsilon / r) - math.exp(epsilon) * stats.norm.cdf(-r / 2 - epsilon / r)

    r = hidden_shift(epsilon, delta, 7)
    assert spent(r) <= delta < spent(r * 1.0001)
    assert hidden_shift(1, 1e-4, 7) == pytest.approx(0.3139, abs=5e-5)


def test_gaussian_noise():
    assert stats.kstest(Randomness(0).noise((20000,), 3.0, pure=False), stats.norm(0, 3).cdf).pvalue > 0.01


def test_pure_noise_has_a_gamma_length_and_a_uniform_direction():
    randomness = Randomness(0)
    draws = np.array([randomness.noise((3,), 2.0, pure=True) for _ in range(3000)])
    lengths = np.linalg.norm(draws, axis=1)
    theta = 2.0 * hidden_shift(0.5, 0, 3) / 0.5  # the density is ∝ exp(−ε‖z‖/ρ)
    assert stats.kstest(lengths, stats.gamma(3, scale=theta).cdf).pvalue > 0.01
    assert stats.kstest(draws[:, 0] / lengths, stats.uniform(-1, 2).cdf).pvalue > 0.01


def test_without_a_seed_the_bytes_are_the_systems(monkeypatch):
    monkeypatch.setattr("os.urandom", lambda size: b"x" * size)
    assert Randomness().secret(3) == b"xxx" != Randomness(0).secret(3)


def test_a_negatives_fate_depends_on_its_own_id_alone():
    together = keyed_uniform(b"key", ["a", "b", "c"], 4)
    assert (keyed_uniform(b"key", ["c"], 4) == together[2]).all()
    assert (keyed_uniform(b"other", ["c"], 4) != together[2]).all()
