"""The permanent by Ryser's formula, and its gradient.

For a 0/1 matrix the permanent counts perfect matchings, and ∂per/∂a[i,j] counts those that would use (i, j).
"""

import math

import numpy as np

import circuitc as cc

SIZE = 8


def permanent(a: cc.Tensor) -> cc.Tensor:
    """Subsets of columns are visited in Gray-code order, so each one changes the row sums by one column."""
    n = len(a)
    sums = [a[row, 0] for row in range(n)]
    total = -math.prod(sums)
    for step in range(2, 2**n):
        column = (step & -step).bit_length() - 1
        joins = (step ^ step >> 1) >> column & 1
        sums = [old + a[row, column] if joins else old - a[row, column] for row, old in enumerate(sums)]
        total = total - math.prod(sums) if step % 2 else total + math.prod(sums)
    return cc.asarray(-total if n % 2 else total)


def main() -> None:
    circuit = cc.trace(permanent, a=(SIZE, SIZE))
    gradient = cc.value_and_grad(circuit)
    print(circuit.stats())
    print(f"with all {SIZE**2} partial derivatives: {gradient.stats().gates:,} gates")

    # Nobody may draw their own name from the hat: the matchings are the derangements.
    allowed = 1 - np.eye(SIZE, dtype=int)
    count, with_pair = cc.compile(gradient, ring=cc.rings.PrimeField(2**61 - 1))(allowed)
    print(f"derangements of {SIZE}: {count}; those that send 0 to 1: {with_pair[0, 1]}")


if __name__ == "__main__":
    main()
