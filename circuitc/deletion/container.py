"""A sketch's bytes, in memory or in one safetensors file.

All offsets are fixed in advance. A part is written first and its checksum after it, so a part that
was cut short or damaged later is simply missing, and can be computed again alone.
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
from circuitc.deletion.design import Design
from circuitc.ir.errors import FormatError

FORMAT = "circuitc sketch"
VERSION = 1
PRIVATE = 0o600  # a sketch is as sensitive as its training data

PartKey = tuple[str, int]
Part = Mapping[str, np.ndarray]

_DTYPES = {"F64": "<f8", "I64": "<i8", "U8": "u1"}
_BLANK = "0" * 64
_LONGEST_HEADER = 10**8  # safetensors' own limit


def _table(design: Design) -> dict[str, dict[str, Any]]:
    """The header's entry for each tensor, with bytes last so that every number is aligned."""
    tensors = [
        (f"{kind}.{name}", dtype, [design.parts(kind), *shape])
        for kind in design.kinds
        for name, (dtype, shape) in {**design.tensors(kind), "checksums": ("U8", (32,))}.items()
    ]
    table, start = {}, 0
    for name, dtype, shape in sorted(tensors, key=lambda tensor: tensor[1] == "U8"):
        end = start + math.prod(shape) * np.dtype(_DTYPES[dtype]).itemsize
        table[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
        start = end
    return table


def _header(design: Design, manifest: Mapping[str, Any]) -> bytes:
    described = json.dumps({**manifest, "design": asdict(design)}, sort_keys=True)
    metadata = {"checksum": _BLANK, "format": FORMAT, "version": str(VERSION), "manifest": described}
    text = json.dumps({"__metadata__": metadata, **_table(design)}).encode()
    text += b" " * (-(len(text) + 8) % 64)
    return struct.pack("<Q", len(text)) + text.replace(
        _BLANK.encode(), hashlib.sha256(text).hexdigest().encode(), 1
    )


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
        self.size = start + _data_bytes(design)
        self._checked: set[PartKey] = set()
        if not isinstance(storage, np.ndarray):
            weakref.finalize(self, storage.close)

    @classmethod
    def in_memory(cls, design: Design, manifest: Mapping[str, Any]) -> "Container":
        header = _header(design, manifest)
        storage = np.zeros(len(header) + _data_bytes(design), np.uint8)
        storage[: len(header)] = np.frombuffer(header, np.uint8)
        return cls(design, manifest, storage, len(header))

    @classmethod
    def create(cls, path: Path, design: Design, manifest: Mapping[str, Any]) -> "Container":
        """A new file in which every part is missing."""
        header = _header(design, manifest)
        with atomic_write(path, mode=PRIVATE) as file:
            file.write(header)
            file.truncate(len(header) + _data_bytes(design))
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

    def read(self, key: PartKey) -> Part:
        if not self.has(key):
            raise FormatError(
                f"{self.name} is damaged or unfinished: part {key[1]} of {key[0]!r} fails its checksum; "
                "build it again at the same path, which computes only the missing parts"
            )
        return self._unchecked(key)

    def write(self, key: PartKey, part: Part) -> None:
        tensors = self.design.tensors(key[0])
        arrays = {
            name: np.ascontiguousarray(part[name], _DTYPES[dtype]) for name, (dtype, _) in tensors.items()
        }
        for name, array in {**arrays, "checksums": np.frombuffer(_checksum(key, arrays), np.uint8)}.items():
            span, content = self._span(key, name), array.reshape(-1).view(np.uint8)
            assert len(content) == span.stop - span.start
            if isinstance(self._storage, np.ndarray):
                self._storage[span] = content
                continue
            while len(content):
                content = content[os.pwrite(self._storage.fileno(), content.data, span.stop - len(content)) :]
        self._checked.add(key)

    def flush(self) -> None:
        if not isinstance(self._storage, np.ndarray):
            os.fsync(self._storage.fileno())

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
        # A file is mapped a part at a time, so that reading all of it holds little memory.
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
        return np.frombuffer(mapped, np.uint8, offset=skipped)

    def _unchecked(self, key: PartKey) -> Part:
        return {
            name: self._bytes(self._span(key, name)).view(_DTYPES[dtype]).reshape(shape)
            for name, (dtype, shape) in self.design.tensors(key[0]).items()
        }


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
        if metadata["version"] != str(VERSION):
            raise FormatError(
                f"{path} has format version {metadata['version']}; this circuitc reads {VERSION}"
            )
        blanked = text.replace(metadata["checksum"].encode(), _BLANK.encode(), 1)
        manifest = json.loads(metadata["manifest"])
        design = Design(**manifest.pop("design"))
        intact = hashlib.sha256(blanked).hexdigest() == metadata["checksum"] and table == _table(design)
    except FormatError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError):
        intact = False
    if not intact:
        raise FormatError(f"{path} is damaged: its manifest fails its checksum")
    expected = 8 + length + _data_bytes(design)
    if size != expected:
        problem = "truncated" if size < expected else "too long"
        raise FormatError(f"{path} is {problem}: it has {size:,} bytes, and should have {expected:,}")
    return design, manifest, 8 + length
