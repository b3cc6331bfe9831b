"""A chain of Poseidon hashes over BN254, equal to circomlib's, and its rank-one constraints.

Poseidon is by Grassi, Khovratovich, Rechberger, Roy and Schofnegger. Its constants are not stored here: they
come from the Grain shift register, as the paper prescribes.
"""

import itertools
from collections import deque
from collections.abc import Iterator

import numpy as np

import circuitc as cc

PRIME = 21888242871839275222246405745257275088548364400416034343698204186575808495617
WIDTH, FULL_ROUNDS, PARTIAL_ROUNDS = 3, 8, 57
HALF = FULL_ROUNDS // 2


def grain() -> Iterator[int]:
    """Numbers as long as the prime, from a register that starts as a description of the hash."""
    size = PRIME.bit_length()
    start = f"01{0:04b}{size:012b}{WIDTH:012b}{FULL_ROUNDS:010b}{PARTIAL_ROUNDS:010b}" + "1" * 30
    register = deque(map(int, start), maxlen=80)

    def stream() -> Iterator[int]:
        while True:
            register.append(sum(register[tap] for tap in (0, 13, 23, 38, 51, 62)) % 2)
            yield register[-1]

    raw = itertools.islice(stream(), 160, None)
    bits = (bit for keep, bit in zip(raw, raw) if keep)
    while True:
        yield int("".join(map(str, itertools.islice(bits, size))), 2)


def parameters() -> tuple[np.ndarray, np.ndarray]:
    """The round constants, and a Cauchy matrix."""
    numbers = grain()
    constants = itertools.islice((n for n in numbers if n < PRIME), (FULL_ROUNDS + PARTIAL_ROUNDS) * WIDTH)
    rounds = np.array(list(constants), object).reshape(-1, WIDTH)
    rows, columns = ([next(numbers) for _ in range(WIDTH)] for _ in range(2))
    return rounds, np.array([[pow(x + y, -1, PRIME) for y in columns] for x in rows], object)


def sparse_form(constants: np.ndarray, mix: np.ndarray) -> tuple[np.ndarray, ...]:
    """The same permutation, with one constant and five products in a partial round's linear layer.

    A partial round leaves all entries but the first alone, so their constants can move on to later rounds,
    and the part of the matrix that mixes only them can move back to earlier ones.
    """
    constants = constants.copy()
    for at in range(HALF, HALF + PARTIAL_ROUNDS):
        constants[at + 1] = (constants[at + 1] + mix[:, 1:] @ constants[at, 1:]) % PRIME
    rows, columns, dense = [], [], mix
    for _ in range(PARTIAL_ROUNDS):
        (a, b), (c, d) = corner = dense[1:, 1:]
        inverse = np.array([[d, -b], [-c, a]], object) * pow(a * d - b * c, -1, PRIME)
        rows.append([dense[0, 0], *(dense[0, 1:] @ inverse % PRIME)])
        columns.append(dense[1:, 0])
        dense = np.vstack([mix[:1], corner @ mix[1:] % PRIME])
    mixes = np.array([*[mix] * (HALF - 1), dense, *[mix] * HALF])
    return constants, mixes, np.array(rows[::-1], object), np.array(columns[::-1], object)


ROUND_CONSTANTS, MIX = parameters()
CONSTANTS, MIXES, ROWS, COLUMNS = sparse_form(ROUND_CONSTANTS, MIX)


def full_round(state: cc.Tensor, own: tuple[cc.Tensor, ...]) -> tuple[cc.Tensor, None]:
    constants, mix = own
    return mix @ (state + constants) ** 5, None


def partial_round(state: cc.Tensor, own: tuple[cc.Tensor, ...]) -> tuple[cc.Tensor, None]:
    constant, row, column = own
    first, rest = (state[:1] + constant) ** 5, state[1:]
    return cc.concatenate([first * row[0] + rest @ row[1:], rest + first * column]), None


def poseidon(left: cc.Tensor, right: cc.Tensor) -> cc.Tensor:
    state = cc.concatenate([np.zeros(1, int), cc.stack([left, right])])
    state, _ = cc.scan(full_round, state, (CONSTANTS[:HALF], MIXES[:HALF]))
    state, _ = cc.scan(partial_round, state, (CONSTANTS[HALF:-HALF, 0], ROWS, COLUMNS))
    state, _ = cc.scan(full_round, state, (CONSTANTS[-HALF:], MIXES[HALF:]))
    return state[0]


def chain(seed: cc.Tensor, items: cc.Tensor) -> cc.Tensor:
    return cc.scan(lambda digest, item: (poseidon(digest, item), None), seed, items)[0]


def main() -> None:
    field = cc.rings.PrimeField(PRIME)
    print("the hash of 1 and 2 is", cc.compile(cc.trace(poseidon, left=(), right=()), field)(1, 2))

    system = cc.r1cs(cc.trace(chain, seed=(), items=(20,)), field)
    print(system)
    witness = system.witness(0, range(1, 21))
    print(f"the chain ends in {system.outputs(witness)}; satisfied: {system.is_satisfied(witness)}")


if __name__ == "__main__":
    main()
