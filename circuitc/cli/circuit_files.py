"""Circuit files: the text form, however an editor saved it."""

import codecs
import os
import sys
from pathlib import Path

from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import FormatError
from circuitc.ir.text import parse


def read_circuit(path: str | os.PathLike[str]) -> Circuit:
    """The circuit in a file, or on standard input if `path` is "-"."""
    data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    try:
        return parse(data.decode(encoding))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        message = f"line {line}: this is not {encoding.upper()} text; a circuit file holds str(circuit)"
        raise FormatError(f"{path}: {message}") from None
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
