"""Circuit files: the text form, however an editor saved it."""

import os
import sys
from pathlib import Path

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
