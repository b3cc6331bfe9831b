"""Reading the text form of a circuit, however an editor saved it, and writing what comes of it."""

import os
import sys
from pathlib import Path

from circuitc.backends.files import atomic_write
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import FormatError
from circuitc.ir.text import parse
from circuitc.tables.decoding import decode


def read_circuit(path: str | os.PathLike[str]) -> Circuit:
    """The circuit in a file, or on standard input if `path` is "-"."""
    data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    text = decode(data, str(path))
    try:
        return parse(text)
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None


def write_text(text: str, path: str | os.PathLike[str] | None) -> None:
    """As UTF-8, to a file or else to standard output."""
    if path is None:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
    else:
        with atomic_write(path) as file:
            file.write(text.encode())
