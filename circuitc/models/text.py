"""Text files with one record on each line."""

import os
import unicodedata
from pathlib import Path

from circuitc.ir.errors import FormatError
from circuitc.tables.delimited import decode


def normalise(text: str, keep_case: bool = False) -> str:
    """Without surrounding space or invisible marks, with composed accents, and in lower case."""
    visible = text.replace("\ufeff", "").replace("\u200b", "").replace("\xa0", " ").strip()
    return unicodedata.normalize("NFC", visible if keep_case else visible.lower())


def read_lines(path: str | os.PathLike[str], keep_case: bool = False) -> list[str]:
    """The normalised lines that are not blank. The file may be UTF-8, UTF-16 or Windows-1252."""
    text = decode(Path(path).read_bytes(), str(path)).rstrip("\x1a")
    records = [record for line in text.splitlines() if (record := normalise(line, keep_case))]
    if not records:
        raise FormatError(f"{path} holds no text")
    return records
