"""Array constants that can be hashed and compared."""

import hashlib
from typing import Any

import numpy as np

_SAMPLES = 64
_CHUNK = 2**16


class Table:
    """A read-only array: int64, float32, float64, complex128, or objects for ints and fractions.

    An array that nobody can change is kept as it is, and any other is copied. A float32 table equals the
    float64 one of the same numbers.
    """

    __slots__ = ("_digest", "_hash", "array")

    def __init__(self, array: np.ndarray) -> None:
        dtype = _storage_type(array)
        if not (array.dtype == dtype and array.flags.c_contiguous and _is_constant(array)):
            array = np.array(array, dtype, order="C")
            array.flags.writeable = False
        self.array: np.ndarray = array
        self._digest: str | None = None
        sample = array.reshape(-1)[:: max(array.size // _SAMPLES, 1)]
        self._hash = hash((array.shape, _content(sample)))

    @property
    def digest(self) -> str:
        if self._digest is None:
            dtype = np.dtype(np.float64) if self.array.dtype == np.float32 else self.array.dtype
            digest = hashlib.sha256(f"{dtype}{self.array.shape}".encode())
            flat = self.array.reshape(-1)
            pieces = [self.array] if dtype.hasobject else np.split(flat, range(_CHUNK, flat.size, _CHUNK))
            for piece in pieces:
                digest.update(_content(piece))
            self._digest = digest.hexdigest()
        return self._digest

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Table) or self._hash != other._hash:
            return False
        return self.array is other.array or self.digest == other.digest

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.array,)

    def __repr__(self) -> str:
        return f"Table({self.array.dtype}{list(self.array.shape)}, {self.digest[:12]})"


def _content(array: np.ndarray) -> bytes:
    if array.dtype == object:
        return repr(array.tolist()).encode()
    return (array.astype(np.float64) if array.dtype == np.float32 else array).tobytes()


def _is_constant(array: np.ndarray) -> bool:
    """A read-only view of an array that can be written would change with it."""
    return not array.flags.writeable and array.flags.owndata


def _storage_type(array: np.ndarray) -> type:
    if array.dtype.kind == "u" and array.size and int(array.max()) >= 2**63:
        return object
    if array.dtype == np.float32:
        return np.float32
    kinds = {"b": np.int64, "i": np.int64, "u": np.int64, "f": np.float64, "c": np.complex128}
    return kinds.get(array.dtype.kind, object)
