"""A Poseidon-style permutation over the Goldilocks field, on a batch of states.

It shows the structure. Its constants are made up here, so it is neither a standard hash nor a vetted one.
"""

import hashlib

import numpy as np

import circuitc as cc

PRIME = 2**64 - 2**32 + 1
WIDTH, FULL_ROUNDS, PARTIAL_ROUNDS = 8, 8, 22
POWER = 7  # the least that is coprime to PRIME − 1, so that x ↦ x^POWER can be undone

# A Cauchy matrix: every square submatrix is invertible.
MIX = np.array([[pow(i + j + WIDTH, -1, PRIME) for j in range(WIDTH)] for i in range(WIDTH)], dtype=object)
ROUND_CONSTANTS = np.array(
    [
        [int.from_bytes(hashlib.sha256(f"{round_} {i}".encode()).digest()) % PRIME for i in range(WIDTH)]
        for round_ in range(FULL_ROUNDS + PARTIAL_ROUNDS)
    ],
    dtype=object,
)


def full_round(state: cc.Tensor, constants: cc.Tensor) -> tuple[cc.Tensor, None]:
    return cc.asarray(MIX) @ (state + constants) ** POWER, None


def partial_round(state: cc.Tensor, constants: cc.Tensor) -> tuple[cc.Tensor, None]:
    state = state + constants
    return cc.asarray(MIX) @ cc.concatenate([state[:1] ** POWER, state[1:]]), None


def permutation(state: cc.Tensor) -> cc.Tensor:
    half = FULL_ROUNDS // 2
    state, _ = cc.scan(full_round, state, ROUND_CONSTANTS[:half])
    state, _ = cc.scan(partial_round, state, ROUND_CONSTANTS[half:-half])
    state, _ = cc.scan(full_round, state, ROUND_CONSTANTS[-half:])
    return state


def main() -> None:
    circuit = cc.trace(permutation, state=(WIDTH,))
    print(circuit.stats())

    field = cc.rings.PrimeField(PRIME)
    shallow = cc.optimize(cc.flatten(circuit), "depth", ring=field)
    print(f"multiplicative depth once optimised for depth: {shallow.stats().mul_depth}")
    print(cc.equivalent(circuit, shallow))

    states = np.arange(100 * WIDTH, dtype=np.uint64).reshape(100, WIDTH)
    print("the first of 100 states becomes", cc.compile(circuit, ring=field)(states)[0].tolist())


if __name__ == "__main__":
    main()
