"""iden3's binary formats: version 1 of .r1cs, and version 2 of .wtns. Every number is little-endian."""

import itertools
import struct
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from circuitc.proofs.matrices import Matrices


class WireCounts(NamedTuple):
    """The wires are the constant 1, the outputs, the public inputs, the private inputs, and the rest."""

    total: int
    outputs: int
    public: int
    private: int


def _element_bytes(prime: int) -> int:
    return 8 * -(-prime.bit_length() // 64)


def _packed(numbers: Sequence[int], prime: int) -> bytes:
    sizes, order = itertools.repeat(_element_bytes(prime)), itertools.repeat("little")
    return b"".join(map(int.to_bytes, numbers, sizes, order))  # type: ignore[arg-type]


def _section(kind: int, size: int) -> bytes:
    return struct.pack("<IQ", kind, size)


def _header(prime: int, counts: bytes) -> bytes:
    body = struct.pack("<I", _element_bytes(prime)) + _packed([prime], prime) + counts
    return _section(1, len(body)) + body


def write_r1cs(file: BinaryIO, matrices: Matrices, wires: WireCounts) -> None:
    prime, rows = matrices.prime, matrices.rows
    file.write(b"r1cs" + struct.pack("<II", 1, 3))
    file.write(_header(prime, struct.pack("<IIIIQI", *wires, wires.total, len(matrices.row_labels))))

    # A sum is its length, and then a wire and a coefficient for each term.
    words = _element_bytes(prime) // 4
    table = np.frombuffer(_packed(matrices.coefficients.tolist(), prime), "<u4").reshape(-1, words)
    file.write(_section(2, 4 * (len(rows.lengths) + len(rows.wires) * (1 + words))))
    for lengths, own_wires, coefficients in matrices.blocks():
        terms = np.column_stack([own_wires, table[coefficients]]).astype("<u4", copy=False)
        file.write(np.insert(terms.ravel(), (np.cumsum(lengths) - lengths) * (1 + words), lengths).tobytes())

    # Each wire is its own label.
    file.write(_section(3, 8 * wires.total) + np.arange(wires.total, dtype="<u8").tobytes())


def witness_bytes(witness: np.ndarray | list[int], prime: int) -> bytes:
    """An array holds little-endian bytes already, or words."""
    if isinstance(witness, list):
        values = _packed(witness, prime)
    else:
        values = (witness if witness.dtype.kind == "V" else witness.astype("<u8")).tobytes()
    header = _header(prime, struct.pack("<I", len(witness)))
    return b"".join([b"wtns", struct.pack("<II", 2, 2), header, _section(2, len(values)), values])
