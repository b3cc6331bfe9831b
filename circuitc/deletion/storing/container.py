"""A sketch's bytes, in memory or in one safetensors file.

All offsets are fixed in advance. A part is written first and its checksum after it, so a part that
was cut short or damaged later is simply missing, and can be computed again alone. The
manifest is the last tensor, as labels can pass the limit on a header; version 1 kept it in the header.
"""

import contextlib
import hashlib
import json
import math
import mmap
import os
import struct
import weakref
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from circuitc.backends.files import atomic_write
from circuitc.deletion.storing.design import DTYPES, VERSION, Design
from circuitc.ir.errors import FormatError

FORMAT = "circuitc sketch"
PRIVATE = 0o600  # a sketch is as sensitive as its training data

PartKey = tuple[str, int]
Part = Mapping[str, np.ndarray]

_BLANK = "0" * 64
_VERSION_1_DESIGN = ("units", "parameters", "degree", "directions", "own", "left_out", "calibrations", "seed")
_LONGEST_HEADER = 10**8  # safetensors' own limit


def _table(design: Design, manifest_bytes: int = 0) -> dict[str, dict[str, Any]]:
    """The header's entry for each tensor, the widest types first so that every number is aligned."""
    tensors = [
        (f"{kind}.{name}", dtype, [design.parts(kind), *shape])
        for kind in design.kinds
        for name, (dtype, shape) in {**design.tensors(kind), "checksums": ("U8", (32,))}.items()
    ]
    if manifest_bytes:
        tensors.append(("manifest", "U8", [manifest_bytes]))
    table, start = {}, 0
    for name, dtype, shape in sorted(tensors, key=lambda tensor: -np.dtype(DTYPES[tensor[1]]).itemsize):
        end = start + math.prod(shape) * np.dtype(DTYPES[dtype]).itemsize
        table[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
        start = end
    return table


def _frame(design: Design, manifest: Mapping[str, Any]) -> tuple[bytes, bytes]:
    """The bytes before the parts, and those after them."""
    metadata = {"checksum": _BLANK, "format": FORMAT, "version": str(design.version)}
    if design.version == 1:
        fields = {name: getattr(design, name) for name in _VERSION_1_DESIGN}
        metadata["manifest"], tail = json.dumps({**manifest, "design": fields}, sort_keys=True), b""
    else:
        metadata["design"] = json.dumps(asdict(design), sort_keys=True)
        tail = json.dumps(manifest, sort_keys=True).encode()
    text = json.dumps({"__metadata__": metadata, **_table(design, len(tail))}).encode()
    text += b" " * (-(len(text) + 8) % 64)
    checksum = hashlib.sha256(text + tail).hexdigest().encode()
    return struct.pack("<Q", len(text)) + text.replace(_BLANK.encode(), checksum, 1), tail


class Container:
    """`storage` is an array of bytes, or an open file."""

    def __init__(
        self, design: Design, manifest: Mapping[str, Any], storage: np.ndarray | BinaryIO, start: int
    ) -> None:
        self.design = design
        self.manifest = manifest
        self.name = "the sketch" if isinstance(storage, np.ndarray) else str(storage.name)
        self._storage = storage
        self._table = _table(design)
        self._start = start
        self.size = len(storage) if isinstance(storage, np.ndarray) else os.fstat(storage.fileno()).st_size
        self._checked: set[PartKey] = set()
        if not isinstance(storage, np.ndarray):
            weakref.finalize(self, storage.close)

    @classmethod
    def in_memory(cls, design: Design, manifest: Mapping[str, Any]) -> "Container":
        header, tail = _frame(design, manifest)
        storage = np.zeros(len(header) + _data_bytes(design) + len(tail), np.uint8)
        storage[len(storage) - len(tail) :] = np.frombuffer(tail, np.uint8)
        storage[: len(header)] = np.frombuffer(header, np.uint8)
        return cls(design, manifest, storage, len(header))

    @classmethod
    def create(cls, path: Path, design: Design, manifest: Mapping[str, Any]) -> "Container":
        """A new file in which every part is missing."""
        header, tail = _frame(design, manifest)
        with atomic_write(path, mode=PRIVATE) as file:
            file.write(header)
            file.truncate(len(header) + _data_bytes(design))
            file.seek(0, os.SEEK_END)
            file.write(tail)
        return cls.open(path, writable=True)

    @classmethod
    def open(cls, path: Path, writable: bool = False) -> "Container":
        with contextlib.ExitStack() as cleanup:
            file: Any = cleanup.enter_context(open(path, "r+b" if writable else "rb", buffering=0))
            design, manifest, start = _read_header(file, path)
            cleanup.pop_all()
        return cls(design, manifest, file, start)

    def parts(self) -> list[PartKey]:
        return [(kind, index) for kind in self.design.kinds for index in range(self.design.parts(kind))]

    def missing(self) -> list[PartKey]:
        return [key for key in self.parts() if not self.has(key)]

    def has(self, key: PartKey) -> bool:
        kind, index = key
        if key not in self._checked and index < self.design.parts(kind):
            stored = self._bytes(self._span(key, "checksums")).tobytes()
            if any(stored) and stored == _checksum(key, self._unchecked(key)):
                self._checked.add(key)
        return key in self._checked

    def require(self, key: PartKey) -> None:
        if not self.has(key):
            raise FormatError(
                f"{self.name} is damaged or unfinished: part {key[1]} of {key[0]!r} fails its checksum; "
                "build it again at the same path, which computes only the missing parts"
            )

    def read(self, key: PartKey) -> Part:
        self.require(key)
        return self._unchecked(key)

    def tensor(self, key: PartKey, name: str) -> np.ndarray:
        self.require(key)
        return self._array(key, name)

    def gathered(self, kind: str, name: str) -> np.ndarray:
        """One tensor of every part of a kind, on a first axis."""
        (dtype, shape), count = self.design.tensors(kind)[name], self.design.parts(kind)
        if isinstance(self._storage, np.ndarray) and count:
            begin, end = (self._start + offset for offset in self._table[f"{kind}.{name}"]["data_offsets"])
            return self._storage[begin:end].view(DTYPES[dtype]).reshape(count, *shape)
        result = np.empty((count, *shape), DTYPES[dtype])
        for index in range(count):
            result[index] = self.tensor((kind, index), name)
        return result

    def write(self, key: PartKey, part: Part) -> None:
        tensors = self.design.tensors(key[0])
        arrays = {
            name: np.ascontiguousarray(part[name], DTYPES[dtype]) for name, (dtype, _) in tensors.items()
        }
        for name, array in {**arrays, "checksums": np.frombuffer(_checksum(key, arrays), np.uint8)}.items():
            span, content = self._span(key, name), array.reshape(-1).view(np.uint8)
            assert len(content) == span.stop - span.start
            if isinstance(self._storage, np.ndarray):
                self._storage[span] = content
                continue
            self._storage.seek(span.start)
            while len(content):
                content = content[self._storage.write(content.data) :]
        self._checked.add(key)

    def flush(self) -> None:
        if not isinstance(self._storage, np.ndarray):
            os.fsync(self._storage.fileno())

    def close(self) -> None:
        if not isinstance(self._storage, np.ndarray):
            self._storage.close()

    def save(self, path: str | os.PathLike[str]) -> None:
        with atomic_write(path, mode=PRIVATE) as file:
            for start in range(0, self.size, 2**24):
                file.write(self._bytes(slice(start, min(start + 2**24, self.size))).data)

    def _span(self, key: PartKey, name: str) -> slice:
        kind, index = key
        entry = self._table[f"{kind}.{name}"]
        begin, end = entry["data_offsets"]
        size = (end - begin) // entry["shape"][0]
        return slice(self._start + begin + index * size, self._start + begin + (index + 1) * size)

    def _bytes(self, span: slice) -> np.ndarray:
        if isinstance(self._storage, np.ndarray):
            return self._storage[span]
        # A mapping has no position for threads and forks to share. It holds a file open, so it is let go.
        skipped = span.start % mmap.ALLOCATIONGRANULARITY
        try:
            mapped = mmap.mmap(
                self._storage.fileno(),
                span.stop - span.start + skipped,
                offset=span.start - skipped,
                access=mmap.ACCESS_READ,
            )
        except ValueError:
            raise FormatError(f"{self.name} was truncated after it was opened") from None
        with mapped:
            return np.frombuffer(mapped[skipped:], np.uint8)

    def _array(self, key: PartKey, name: str) -> np.ndarray:
        entry = self._table[f"{key[0]}.{name}"]
        return self._bytes(self._span(key, name)).view(DTYPES[entry["dtype"]]).reshape(entry["shape"][1:])

    def _unchecked(self, key: PartKey) -> Part:
        return {name: self._array(key, name) for name in self.design.tensors(key[0])}


def _checksum(key: PartKey, part: Part) -> bytes:
    digest = hashlib.sha256(f"{key[0]} {key[1]}".encode())
    for array in part.values():
        digest.update(array.data)
    return digest.digest()


def _data_bytes(design: Design) -> int:
    return max(entry["data_offsets"][1] for entry in _table(design).values())


def _read_header(file: BinaryIO, path: Path) -> tuple[Design, dict[str, Any], int]:
    """The design, the rest of the manifest, and where the tensors start."""
    size, length = os.fstat(file.fileno()).st_size, int.from_bytes(file.read(8), "little")
    text = file.read(min(length, size)) if length <= _LONGEST_HEADER else b""
    if f'"format": "{FORMAT}"'.encode() not in text[:200]:
        raise FormatError(f"{path} is not a circuitc sketch")
    if len(text) < length:
        raise FormatError(f"{path} is truncated: it ends inside its manifest")
    try:
        table = json.loads(text)
        metadata = table.pop("__metadata__")
        if metadata["version"] not in map(str, range(1, VERSION + 1)):
            raise FormatError(
                f"{path} has format version {metadata['version']}; this circuitc reads 1 to {VERSION}"
            )
        expected = 8 + length + max(entry["data_offsets"][1] for entry in table.values())
        if size != expected:
            problem = "truncated" if size < expected else "too long"
            raise FormatError(f"{path} is {problem}: it has {size:,} bytes, and should have {expected:,}")
        file.seek(size - (table["manifest"]["shape"][0] if "manifest" in table else 0))
        tail = file.read()
        if metadata["version"] == "1":
            manifest = json.loads(metadata["manifest"])
            design = Design(**manifest.pop("design"), version=1)
        else:
            manifest, design = json.loads(tail), Design(**json.loads(metadata["design"]))
        blanked = text.replace(metadata["checksum"].encode(), _BLANK.encode(), 1)
        checksum = hashlib.sha256(blanked + tail).hexdigest()
        intact = checksum == metadata["checksum"] and table == _table(design, len(tail))
    except FormatError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError):
        intact = False
    if not intact:
        raise FormatError(f"{path} is damaged: its manifest fails its checksum")
    return design, manifest, 8 + length
