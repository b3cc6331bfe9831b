"""Readers of .r1cs and .wtns files that share no code with the writers."""

import io
from typing import NamedTuple


class R1CS(NamedTuple):
    prime: int
    wires: int
    outputs: int
    public: int
    private: int
    constraints: list  # three dicts each, from a wire to its coefficient


def number(stream, size):
    data = stream.read(size)
    assert len(data) == size
    return int.from_bytes(data, "little")


def sections(path, magic, version):
    stream = io.BytesIO(path.read_bytes())
    assert (stream.read(4), number(stream, 4)) == (magic, version)
    found = {number(stream, 4): io.BytesIO(stream.read(number(stream, 8))) for _ in range(number(stream, 4))}
    assert not stream.read()
    size = number(found[1], 4)
    return found, size, number(found[1], size)


def read_r1cs(path):
    found, size, prime = sections(path, b"r1cs", 1)
    *counts, labels, length = (number(found[1], own) for own in (4, 4, 4, 4, 8, 4))

    def terms():
        pairs = [(number(found[2], 4), number(found[2], size)) for _ in range(number(found[2], 4))]
        assert pairs == sorted(dict(pairs).items()) and all(w < counts[0] and 0 < c < prime for w, c in pairs)
        return dict(pairs)

    constraints = [(terms(), terms(), terms()) for _ in range(length)]
    assert all(number(found[3], 8) < labels for _ in range(counts[0]))
    assert not any(section.read() for section in found.values())
    return R1CS(prime, *counts, constraints)


def read_wtns(path):
    found, size, prime = sections(path, b"wtns", 2)
    values = [number(found[2], size) for _ in range(number(found[1], 4))]
    assert not found[2].read()
    return prime, values


def holds(system, witness):
    sums = ([sum(c * witness[w] for w, c in terms.items()) for terms in row] for row in system.constraints)
    return all((a * b - c) % system.prime == 0 for a, b, c in sums)
