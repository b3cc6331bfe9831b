"""Compiled code on disk. An entry that is damaged or of another version is a miss, and gets rebuilt."""

import contextlib
import functools
import hashlib
import json
import os
from pathlib import Path
from typing import Any

from circuitc.backends.files import atomic_write
from circuitc.backends.rings.base import Ring

_MAGIC = b"circuitc cache 1\n"
_DIGEST_BYTES = 32
LIMIT_BYTES = 2**30


def folder() -> Path:
    chosen = os.environ.get("CIRCUITC_CACHE")
    return Path(chosen or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "circuitc")


@functools.cache
def compiler_digest() -> str:
    """A hash of the source that decides what code is generated."""
    package = Path(__file__).parents[2]
    digest = hashlib.sha256()
    # Every process waits for this, and with `Path.glob` it takes more than twice as long.
    for directory, _, names in sorted([*os.walk(package / "backends"), *os.walk(package / "ir")]):
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(directory, name), "rb", buffering=0) as file:
                digest.update(file.read())
    return digest.hexdigest()


def is_builtin(ring: Ring) -> bool:
    """The digest does not cover the source of a user's ring, so there the generated text must be the key."""
    inner = [value for value in vars(ring).values() if isinstance(value, Ring)]
    return type(ring).__module__.startswith("circuitc.backends.") and all(map(is_builtin, inner))


def read(name: str) -> tuple[dict[str, Any], bytes] | None:
    try:
        content = (folder() / f"{name}.bin").read_bytes()
    except OSError:
        return None
    start = len(_MAGIC) + _DIGEST_BYTES
    if content[:start] != _header(name, content[start:]):
        return None
    description, _, payload = content[start:].partition(b"\n")
    return json.loads(description), payload


def write(name: str, description: dict[str, Any], payload: bytes) -> None:
    body = json.dumps(description).encode() + b"\n" + payload
    # A cache that cannot be written only costs time.
    with contextlib.suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_write(folder() / f"{name}.bin", mode=0o600) as file:
            file.write(_header(name, body) + body)
        _evict_oldest()


def _header(name: str, body: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(name.encode() + body).digest()


def _evict_oldest() -> None:
    entries = [(path.stat(), path) for path in folder().glob("[0-9a-f]" * 64 + ".bin")]
    excess = sum(stat.st_size for stat, _ in entries) - LIMIT_BYTES
    for stat, path in sorted(entries, key=lambda entry: entry[0].st_mtime):
        if excess <= 0:
            return
        path.unlink()
        excess -= stat.st_size
