"""A Chebyshev series as + and × gates, by baby-step giant-step splitting."""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction

from circuitc.ir.build import add, mul, sub
from circuitc.ir.node import Node
from circuitc.ir.polynomials.replacement import constant, times


def baby_sizes(degree: int) -> list[int]:
    """The numbers of baby steps that are worth trying: near the root of the degree, and powers of two."""
    root = math.isqrt(degree) + 1
    powers = (2**k for k in range(1, (4 * root).bit_length()))
    return sorted({*range(max(root // 2, 2), 2 * root + 2), *powers})


def evaluate(coefficients: Sequence[float], low: float, high: float, baby: int, x: Node) -> Node:
    """Σ coefficient[k] · Tₖ(t), where t is x with [low, high] mapped onto [−1, 1].

    The splitting is done in fractions, so the gates compute exactly this polynomial. A Tₖ is made only when
    it is read, which halves the work for an even function.
    """
    start, stop = Fraction(low), Fraction(high)
    t = times(2 / (stop - start), sub(x, constant((start + stop) / 2, x)) if start + stop else x)

    @functools.cache
    def basis(k: int) -> Node:
        if k < 2:
            return t if k else constant(1, x)
        larger = k // 2 if k % baby == 0 and k > baby else 1 << ((k - 1).bit_length() - 1)
        product = mul(basis(larger), basis(k - larger))
        return sub(add(product, product), basis(2 * larger - k))

    def split(terms: list[Fraction]) -> Node:
        degree = max((k for k, term in enumerate(terms) if term), default=0)
        if degree <= baby:
            scaled = (times(terms[k], basis(k)) for k in range(degree, 0, -1) if terms[k])
            parts = [*scaled, *[constant(terms[0], x)] * bool(terms[0] or not degree)]
            return functools.reduce(add, parts)
        giant = baby << (((degree - 1) // baby).bit_length() - 1)
        # T(giant + j) = 2 · T(giant) · T(j) − T(giant − j)
        quotient, rest = (
            [Fraction(0)] + [2 * term for term in terms[giant + 1 : degree + 1]],
            terms[: giant + 1],
        )
        quotient[0], rest[giant] = rest[giant], Fraction(0)
        for j in range(1, degree - giant + 1):
            rest[giant - j] -= terms[giant + j]
        return add(mul(split(quotient), basis(giant)), split(rest))

    return split([Fraction(coefficient) for coefficient in coefficients])
