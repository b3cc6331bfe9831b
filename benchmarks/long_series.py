"""Products of series of high degree, against this core's matrix-multiply rate and NumPy's convolution."""

import harness
import numpy as np

import circuitc as cc

SIZE, DEGREE = 32, 100


def main() -> None:
    rng, length = np.random.default_rng(0), DEGREE + 1
    a, b = rng.normal(size=(2, SIZE, SIZE, length)) + 1j * rng.normal(size=(2, SIZE, SIZE, length))
    circuit = cc.trace(lambda a, b: a @ b, a=(SIZE, SIZE), b=(SIZE, SIZE))
    run = cc.compile(circuit, cc.rings.Series(DEGREE, cc.rings.Complex128()), threads=1)

    def first_row() -> list[np.ndarray]:
        return [np.sum([np.convolve(x, y)[:length] for x, y in zip(a[0], b[:, j])], 0) for j in range(SIZE)]

    np.testing.assert_allclose(run(a, b)[0], first_row(), atol=1e-10)
    ours = harness.best_time(lambda: run(a, b)) / SIZE**3
    square = rng.normal(size=(1500, 1500))
    per_fma = harness.best_time(lambda: square @ square) / 1500**3
    needed = 4 * length * (length + 1) // 2

    case = f"complex, degree {DEGREE}"
    harness.heading("One multiply-add of series, within a matrix product")
    harness.row(case, ours * 1e6, "numpy.convolve", harness.best_time(first_row) / SIZE**2 * 1e6, "µs")
    harness.row(case, ours * 1e6, f"its {needed:,} FMAs at BLAS's rate", needed * per_fma * 1e6, "µs")


if __name__ == "__main__":
    main()
