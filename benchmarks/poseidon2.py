"""The Poseidon2 permutation over BN254's scalar field, against python-flint's scalars and Python's integers.

It has Poseidon2's width, rounds and matrices. The round constants are random, which costs the same.
"""

import random
from collections.abc import Callable
from typing import Any

import harness
import numpy as np
from flint import fmpz_mod_ctx

import circuitc as cc

BN254 = 21888242871839275222246405745257275088548364400416034343698204186575808495617
FULL_ROUNDS, PARTIAL_ROUNDS, STATES, PEER_STATES = 8, 56, 20_000, 1_000


def permutation(state: Any, constants: list[list[Any]], fifth_power: Callable[[Any], Any]) -> list[Any]:
    a, b, c = state
    total = a + b + c
    a, b, c = a + total, b + total, c + total
    for number, (first, second, third) in enumerate(constants):
        a = fifth_power(a + first)
        if FULL_ROUNDS // 2 <= number < FULL_ROUNDS // 2 + PARTIAL_ROUNDS:
            total = a + b + c
            c = c + c
        else:
            b, c = fifth_power(b + second), fifth_power(c + third)
            total = a + b + c
        a, b, c = a + total, b + total, c + total
    return [a, b, c]


def by_products(x: Any) -> Any:
    square = x * x
    return square * square * x


def main() -> None:
    rng = random.Random(0)
    constants = [[rng.randrange(BN254) for _ in range(3)] for _ in range(FULL_ROUNDS + PARTIAL_ROUNDS)]
    states = np.array([[rng.randrange(BN254) for _ in range(3)] for _ in range(STATES)], object)
    circuit = cc.trace(lambda state: cc.stack(permutation(state, constants, by_products)), state=(3,))
    run = cc.compile(circuit, cc.rings.PrimeField(BN254), threads=1)
    expected, some = run(states)[:PEER_STATES].tolist(), states[:PEER_STATES].tolist()

    # flint's inputs are converted beforehand. Ours are Python's integers, and converting them is timed.
    field = fmpz_mod_ctx(BN254)
    flint_constants, flint_states = ([list(map(field, row)) for row in rows] for rows in (constants, some))

    def flint(fifth_power: Callable[[Any], Any]) -> Callable[[], list[list[Any]]]:
        return lambda: [permutation(state, flint_constants, fifth_power) for state in flint_states]

    def python() -> list[list[int]]:
        return [[x % BN254 for x in permutation(row, constants, lambda x: pow(x, 5, BN254))] for row in some]

    peers = [flint(by_products), flint(lambda x: x**5), python]
    for peer in peers:
        assert [list(map(int, row)) for row in peer()] == expected
    ours, *theirs = harness.best_in_turns(
        lambda: harness.timed(lambda: run(states)) / STATES * 1e6,
        *(lambda peer=peer: harness.timed(peer) / PEER_STATES * 1e6 for peer in peers),
    )
    harness.heading(f"Poseidon2 over BN254, width 3, in a batch of {STATES:,}: time a permutation")
    harness.row("BN254", ours, "python-flint", min(theirs[:2]), "µs")
    harness.row("BN254", ours, "Python's integers", theirs[2], "µs")


if __name__ == "__main__":
    main()
