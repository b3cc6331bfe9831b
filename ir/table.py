"""Array constants that can be hashed and compared."""

import hashlib
from typing import Any

import numpy as np


class Table:
    """A read-only copy of an array: int64, float64, complex128, or objects for ints and fractions."""

    __slots__ = ("array", "digest")

    def __init__(self, array: np.ndarray) -> None:
        self.array: np.ndarray = np.array(array, dtype=_storage_type(array), order="C")
        self.array.flags.writeable = False
        digest = hashlib.sha256(f"{self.array.dtype}{self.array.shape}".encode())
        if self.array.dtype == object:
            digest.update(repr(self.array.tolist()).encode())
        else:
            digest.update(self.array.reshape(-1).view(np.uint8).data)
        self.digest = digest.hexdigest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and self.digest == other.digest

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.array,)

    def __repr__(self) -> str:
        return f"Table({self.array.dtype}{list(self.array.shape)}, {self.digest[:12]})"


def _storage_type(array: np.ndarray) -> type:
    if array.dtype.kind == "u" and array.size and int(array.max()) >= 2**63:
        return object
    kinds = {"b": np.int64, "i": np.int64, "u": np.int64, "f": np.float64, "c": np.complex128}
    return kinds.get(array.dtype.kind, object)
