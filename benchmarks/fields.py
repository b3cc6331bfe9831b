"""Horner's rule over three prime fields, against python-flint and galois."""

import harness
import numpy as np
from flint import nmod_poly

import circuitc as cc

DEGREE, POINTS = 1000, 100_000
FIELDS = {"BabyBear": 2013265921, "2⁶¹−1": 2**61 - 1, "Goldilocks": 2**64 - 2**32 + 1}


def nanoseconds(seconds: float, points: int) -> float:
    return seconds / (points * DEGREE) * 1e9


def compare(name: str, modulus: int) -> None:
    import galois

    rng = np.random.default_rng(0)
    coefficients = rng.integers(0, modulus, DEGREE + 1, np.uint64).tolist()
    points = rng.integers(0, modulus, POINTS, np.uint64)

    def horner(x: cc.Tensor) -> cc.Tensor:
        total = coefficients[-1]
        for coefficient in coefficients[-2::-1]:
            total = total * x + coefficient
        return total

    run = cc.compile(cc.trace(horner, x=()), cc.rings.PrimeField(modulus), threads=1)
    ours, values = nanoseconds(harness.best_time(lambda: run(points)), POINTS), run(points).tolist()

    polynomial, listed = nmod_poly(coefficients, modulus), points.tolist()
    assert [int(polynomial(x)) for x in listed] == values
    seconds = harness.best_time(lambda: [polynomial(x) for x in listed])
    harness.row(name, ours, "python-flint", nanoseconds(seconds, POINTS), "ns")

    # galois holds the wider fields as Python's integers, so there it gets fewer points.
    field, count = galois.GF(modulus), POINTS // 10 if modulus < 2**32 else 100
    other, some = galois.Poly(coefficients, field, order="asc"), field(listed[:count])
    assert other(some).tolist() == values[:count]
    harness.row(name, ours, "galois", nanoseconds(harness.best_time(lambda: other(some)), count), "ns")


if __name__ == "__main__":
    harness.heading(f"Horner's rule, degree {DEGREE:,} at {POINTS:,} points: time a multiply-add")
    for field_name, prime in FIELDS.items():
        compare(field_name, prime)
