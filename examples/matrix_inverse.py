"""The inverse of a matrix, as the gradient of a determinant that never divides.

∂det(A)/∂A is the matrix of cofactors, and the gradient costs a small multiple of the determinant.
"""

from fractions import Fraction

import numpy as np

import circuitc as cc

SIZE = 6


def determinant(a: cc.Tensor) -> cc.Tensor:
    """Bird's algorithm: n − 1 matrix products, in any commutative ring."""
    n = len(a)
    identity = np.eye(n, dtype=int)
    above = np.triu(np.ones((n, n), dtype=int), 1)

    def step(x: cc.Tensor, _: None) -> tuple[cc.Tensor, None]:
        later_diagonal = cc.where(above, cc.where(identity, x, 0).sum(axis=0), 0).sum(axis=1)
        return (cc.where(above, x, 0) - cc.where(identity, later_diagonal, 0)) @ a, None

    corner = cc.scan(step, a, length=n - 1)[0][0, 0]
    return corner if n % 2 else -corner


def main() -> None:
    circuit = cc.trace(determinant, a=(SIZE, SIZE))
    gradient = cc.value_and_grad(circuit)
    print(f"products: {circuit.stats().muls} for the determinant, {gradient.stats().muls} with all cofactors")

    hilbert = np.array([[Fraction(1, i + j + 1) for j in range(SIZE)] for i in range(SIZE)])
    value, cofactors = cc.compile(gradient, ring=cc.rings.Rationals())(hilbert)
    inverse = cofactors.T / value
    print(f"the Hilbert matrix has determinant {value}, and its exact inverse is\n{inverse.astype(int)}")
    print("inverse × matrix is the identity:", np.array_equal(inverse @ hilbert, np.eye(SIZE)))

    matrix = np.random.default_rng(0).normal(size=(SIZE, SIZE))
    value, cofactors = cc.compile(gradient)(matrix)
    print("in float64 it agrees with NumPy:", np.allclose(cofactors.T / value, np.linalg.inv(matrix)))


if __name__ == "__main__":
    main()
